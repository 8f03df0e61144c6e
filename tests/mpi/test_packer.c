/* The components' copy functions, with pieces that end anywhere and start again, against a list of where each
 * packed byte lies. */
#include <float.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mpi/openmpi/common/packer.h"

enum { TRIALS = 3000, SPACE = 1 << 18 };
static unsigned char typed[SPACE], packed[SPACE], got[SPACE], expected[SPACE];

static int below(size_t limit)
{
    return (int)((size_t)random() % limit);
}

/* A datatype, and the offset of each byte that it packs. */
struct shape {
    MPI_Datatype type;
    size_t size, extent;
    struct place {
        size_t offset;
        bool padding; /* within a long double; Open MPI 5 may or may not copy it */
    } * places;
};

static void append(struct shape *shape, struct place place)
{
    shape->places = realloc(shape->places, (shape->size + 1) * sizeof place);
    assert_non_null(shape->places);
    shape->places[shape->size++] = place;
}

static void append_copies(struct shape *shape, const struct shape *part, size_t start, int count)
{
    for (int copy = 0; copy < count; copy++)
        for (const struct place *place = part->places; place < part->places + part->size; place++)
            append(shape, (struct place){start + copy * part->extent + place->offset, place->padding});
}

static void free_shape(struct shape *shape)
{
    MPI_Type_free(&shape->type);
    free(shape->places);
}

static void make_element(struct shape *shape)
{
    MPI_Datatype elements[] = {MPI_CHAR,     MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX,
                               MPI_SHORT_INT};
    MPI_Datatype element = elements[below(sizeof elements / sizeof *elements)];
    bool has_x87_padding = element == MPI_C_LONG_DOUBLE_COMPLEX && LDBL_MANT_DIG == 64;
    int size;
    MPI_Type_dup(element, &shape->type);
    MPI_Type_size(element, &size);
    for (size_t i = 0; i < (size_t)size; i++) {
        size_t gap = element == MPI_SHORT_INT && i >= sizeof(short) ? sizeof(int) - sizeof(short) : 0;
        append(shape, (struct place){i + gap, has_x87_padding && i % sizeof(long double) >= 10});
    }
}

static struct shape random_shape(int depth)
{
    struct shape shape = {0};
    if (depth == 0) {
        make_element(&shape);
    } else {
        struct shape first = random_shape(depth - 1), second = random_shape(below(depth));
        int block = 1 + below(3), kind = below(3), blocks = 1 + below(3), stride = block + below(2);
        MPI_Aint second_start = block * first.extent + below(9);
        if (kind == 0) {
            MPI_Type_vector(blocks, block, stride, first.type, &shape.type);
            for (int i = 0; i < blocks; i++)
                append_copies(&shape, &first, i * stride * first.extent, block);
        } else if (kind == 1) {
            MPI_Type_create_resized(first.type, 0, first.extent + below(9), &shape.type);
            append_copies(&shape, &first, 0, 1);
        } else {
            MPI_Datatype both;
            MPI_Type_create_struct(2, (int[]){block, 1}, (MPI_Aint[]){0, second_start},
                                   (MPI_Datatype[]){first.type, second.type}, &both);
            MPI_Type_create_resized(both, 0, second_start + second.extent, &shape.type);
            MPI_Type_free(&both);
            append_copies(&shape, &first, 0, block);
            append_copies(&shape, &second, second_start, 1);
        }
        free_shape(&first);
        free_shape(&second);
    }
    MPI_Aint lower, extent;
    MPI_Type_get_extent(shape.type, &lower, &extent);
    shape.extent = extent;
    return shape;
}

static void copy_in_pieces(tp_layout layout, unsigned char *bytes, size_t length, bool packing)
{
    for (size_t offset = 0, restarts = 0; offset < length;) {
        size_t count = 1 + below(below(2) ? 9 : 300);
        count = count < length - offset ? count : length - offset;
        if (packing)
            memset(bytes + offset, 0, count);
        layout.copy(layout.state, offset, bytes + offset, count);
        offset += count;
        if (below(8) == 0 && restarts++ < 3)
            offset = below(offset);
    }
}

static void any_pieces_copy_the_right_bytes(void **state)
{
    (void)state;
    struct packer packer;
    OBJ_CONSTRUCT(&packer.convertor.opal, opal_convertor_t);
    srandom(1);
    for (size_t i = 0; i < SPACE; i++)
        typed[i] = below(4) ? below(256) : 0x7f; /* the convertor marks partial elements with 0x7f */
    for (int trial = 0; trial < TRIALS; trial++) {
        struct shape shape = random_shape(1 + below(3)), all = {0};
        int count = 1 + below(6);
        size_t extent = count * shape.extent;
        assert_true(extent <= SPACE);
        MPI_Type_commit(&shape.type);
        append_copies(&all, &shape, 0, count);

        copy_in_pieces(packer_for_send(&packer, typed, count, shape.type), packed, all.size, true);
        memset(got, 1, extent);
        memset(expected, 1, extent);
        copy_in_pieces(packer_for_receive(&packer, got, count, shape.type), packed, all.size, false);
        for (size_t i = 0; i < all.size; i++) {
            struct place place = all.places[i];
            assert_true(place.padding || packed[i] == typed[place.offset]);
            expected[place.offset] = (place.padding ? got : typed)[place.offset];
        }
        assert_memory_equal(got, expected, extent);
        free_shape(&shape);
        free(all.places);
    }
    OBJ_DESTRUCT(&packer.convertor.opal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_pieces_copy_the_right_bytes)};
    MPI_Init(NULL, NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
