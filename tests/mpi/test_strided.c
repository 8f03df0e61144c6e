/* Regular layouts: which datatypes are recognised, and their copies against a loop over single bytes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "mpi/openmpi/common/strided.h"
#include "mpi/openmpi/common/typed_buffer.h"

enum { TRIALS = 4000, SPACE = 1 << 17, GUARD = 1 << 16, UNTOUCHED = 0xee };
static unsigned char *source, *target, *packed, expected[SPACE]; /* the first three between guard pages */

static int below(size_t limit)
{
    return (int)((size_t)random() % limit);
}

struct sample {
    struct strided layout; /* as it was built, with `offset` from its lowest byte */
    size_t size, span;
    MPI_Datatype type;
};

static struct sample random_sample(size_t block)
{
    struct sample sample = {{.block = block}, block, block, NULL};
    MPI_Type_contiguous((int)block, MPI_BYTE, &sample.type);
    for (int levels = below(STRIDED_LEVELS_MAX + 1); levels > 0; levels--) {
        size_t count = 2 + below(below(2) ? 3 : 200), distance = sample.span + below(below(2) ? 3 : 40);
        if (count * distance > SPACE)
            continue;
        ptrdiff_t stride = below(4) || distance == 1
                               ? (ptrdiff_t)distance
                               : -(ptrdiff_t)distance; /* Open MPI takes -1 for the extent */
        MPI_Datatype inner = sample.type;
        MPI_Type_create_hvector((int)count, 1, stride, inner, &sample.type);
        MPI_Type_free(&inner);
        sample.layout.levels[sample.layout.depth++] = (struct strided_level){count, stride};
        sample.layout.offset += stride < 0 ? (ptrdiff_t)((count - 1) * distance) : 0;
        sample.size *= count;
        sample.span += (count - 1) * distance;
    }
    MPI_Type_commit(&sample.type);
    return sample;
}

static size_t random_block(void)
{
    static const size_t limits[] = {4, 9, 70, 300, 1500};
    return 1 + below(limits[below(5)]);
}

static ptrdiff_t place_of(const struct strided *layout, size_t byte)
{
    ptrdiff_t place = (ptrdiff_t)(byte % layout->block);
    byte /= layout->block;
    for (size_t i = 0; i < layout->depth; byte /= layout->levels[i++].count)
        place += (ptrdiff_t)(byte % layout->levels[i].count) * layout->levels[i].stride;
    return place;
}

/* Puts it against one of the guards. */
static size_t random_start(size_t span)
{
    return below(2) ? 0 : SPACE - span;
}

static void any_range_copies_its_bytes_and_no_others(void **state)
{
    (void)state;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct sample sample = random_sample(random_block());
        struct strided layout;
        assert_true(strided_describe(sample.type, 1, &layout));
        size_t start = random_start(sample.span), base = start + sample.layout.offset;
        size_t offset = below(2) ? 0 : below(sample.size);
        size_t count = below(2) ? sample.size - offset : (size_t)below(sample.size - offset);
        unsigned char *bytes = packed + random_start(count);
        memset(target + start, UNTOUCHED, sample.span);
        memset(expected + start, UNTOUCHED, sample.span);

        strided_pack(&layout, source + base, offset, bytes, count);
        strided_unpack(&layout, target + base, offset, bytes, count);
        for (size_t i = 0; i < count; i++) {
            size_t place = base + place_of(&sample.layout, offset + i);
            if (bytes[i] != (expected[place] = source[place]))
                fail_msg("trial %d packs byte %zu wrongly", trial, i);
        }
        assert_int_equal(memcmp(target + start, expected + start, sample.span), 0);
        MPI_Type_free(&sample.type);
    }
}

static void buffers_copy_between_any_two_layouts(void **state)
{
    (void)state;
    for (int trial = 0; trial < TRIALS / 2; trial++) {
        size_t block = random_block();
        struct sample a = random_sample(block), b = random_sample(below(2) ? block : random_block());
        struct sample *from = a.size < b.size ? &a : &b, *to = a.size < b.size ? &b : &a;
        unsigned char *base = source + random_start(from->span) + from->layout.offset;
        memset(target, UNTOUCHED, to->span);
        memset(expected, UNTOUCHED, to->span);
        buffer_copy((struct typed_buffer){base, 1, from->type},
                    (struct typed_buffer){target + to->layout.offset, 1, to->type});
        for (size_t i = 0; i < from->size; i++)
            expected[to->layout.offset + place_of(&to->layout, i)] = base[place_of(&from->layout, i)];
        assert_int_equal(memcmp(target, expected, to->span), 0);
        MPI_Type_free(&a.type);
        MPI_Type_free(&b.type);
    }
}

/* Frees the type. NULL expects it to be refused. */
static void expect_layout(MPI_Datatype type, size_t count, const struct strided *wanted)
{
    struct strided layout;
    MPI_Type_commit(&type);
    assert_int_equal(strided_describe(type, count, &layout), wanted != NULL);
    if (wanted)
        assert_memory_equal(&layout, wanted, offsetof(struct strided, levels[wanted->depth]));
    MPI_Type_free(&type);
}

static void usual_datatypes_are_recognised(void **state)
{
    (void)state;
    MPI_Datatype type, fields;
    MPI_Type_create_subarray(3, (int[]){10, 10, 10}, (int[]){4, 3, 2}, (int[]){1, 2, 3}, MPI_ORDER_C,
                             MPI_DOUBLE, &type);
    expect_layout(type, 5, &(struct strided){984, 16, 3, {{3, 80}, {4, 800}, {5, 8000}}});
    MPI_Type_vector(3, 1, 2, MPI_INT, &type);
    expect_layout(type, 2, &(struct strided){0, 4, 2, {{3, 8}, {2, 20}}});
    MPI_Type_create_indexed_block(3, 2, (int[]){9, 5, 1}, MPI_INT, &type);
    expect_layout(type, 1, &(struct strided){36, 8, 1, {{3, -16}}});
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT},
                           &fields);
    MPI_Type_create_resized(fields, 0, 40, &type);
    MPI_Type_free(&fields);
    expect_layout(type, 7, &(struct strided){0, 12, 1, {{7, 40}}});

    MPI_Type_create_indexed_block(3, 1, (int[]){0, 2, 5}, MPI_INT, &type);
    expect_layout(type, 1, NULL);
    MPI_Type_vector(3, 1, 2, MPI_INT, &type);
    expect_layout(type, 0, NULL);
    MPI_Type_contiguous(0, MPI_INT, &type);
    expect_layout(type, 1, NULL);
}

static unsigned char *map_between_guards(void)
{
    unsigned char *start = mmap(NULL, SPACE + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + GUARD, SPACE, PROT_READ | PROT_WRITE) != 0)
        abort();
    return start + GUARD;
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(usual_datatypes_are_recognised),
                                       cmocka_unit_test(any_range_copies_its_bytes_and_no_others),
                                       cmocka_unit_test(buffers_copy_between_any_two_layouts)};
    source = map_between_guards();
    target = map_between_guards();
    packed = map_between_guards();
    MPI_Init(NULL, NULL);
    srandom(1);
    for (size_t i = 0; i < SPACE; i++)
        source[i] = below(UNTOUCHED);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
