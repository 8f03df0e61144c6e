/* The PML's copy functions, with pieces that end anywhere and start again, against MPI_Pack. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mpi/openmpi/pml/packer.h"

enum { TRIALS = 3000, SPACE = 1 << 18 };
static unsigned char typed[SPACE], packed[SPACE], got[SPACE], expected[SPACE];

static int below(size_t limit)
{
    return (int)((size_t)random() % limit);
}

static MPI_Datatype random_type(int depth)
{
    MPI_Datatype plain[] = {MPI_CHAR,     MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX,
                            MPI_SHORT_INT},
                 type;
    if (depth == 0) {
        MPI_Type_dup(plain[below(sizeof plain / sizeof *plain)], &type);
        return type;
    }
    MPI_Datatype parts[] = {random_type(depth - 1), random_type(below(depth))};
    MPI_Aint lower, extent, other_lower, other_extent;
    MPI_Type_get_extent(parts[0], &lower, &extent);
    MPI_Type_get_extent(parts[1], &other_lower, &other_extent);
    int block = 1 + below(3), kind = below(3);
    if (kind == 0)
        MPI_Type_vector(1 + below(3), block, block + below(2), parts[0], &type);
    else if (kind == 1)
        MPI_Type_create_resized(parts[0], lower, extent + below(9), &type);
    else
        MPI_Type_create_struct(2, (int[]){block, 1}, (MPI_Aint[]){0, lower + block * extent + below(9)},
                               parts, &type);
    MPI_Type_free(&parts[0]);
    MPI_Type_free(&parts[1]);
    return type;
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

static void any_pieces_give_what_mpi_pack_does(void **state)
{
    (void)state;
    struct packer packer;
    OBJ_CONSTRUCT(&packer.convertor, opal_convertor_t);
    srandom(1);
    for (size_t i = 0; i < SPACE; i++)
        typed[i] = below(4) ? below(256) : 0x7f; /* the convertor marks partial elements with 0x7f */
    for (int trial = 0; trial < TRIALS; trial++) {
        MPI_Datatype type = random_type(1 + below(3));
        MPI_Aint lower, extent;
        int count = 1 + below(6), length = 0, position = 0;
        MPI_Type_commit(&type);
        MPI_Type_get_extent(type, &lower, &extent);
        size_t span = lower + count * extent;
        assert_true(span <= SPACE);

        MPI_Pack(typed, count, type, packed, SPACE, &length, MPI_COMM_SELF);
        copy_in_pieces(packer_for_send(&packer, typed, count, type), got, length, true);
        assert_memory_equal(got, packed, length);

        memset(got, 1, span);
        memset(expected, 1, span);
        MPI_Unpack(packed, length, &position, expected, count, type, MPI_COMM_SELF);
        copy_in_pieces(packer_for_receive(&packer, got, count, type), packed, length, false);
        assert_memory_equal(got, expected, span);
        MPI_Type_free(&type);
    }
    OBJ_DESTRUCT(&packer.convertor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_pieces_give_what_mpi_pack_does)};
    MPI_Init(NULL, NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
