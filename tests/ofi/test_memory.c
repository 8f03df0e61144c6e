/* Regions, RMA and atomics. `b` is the target. */
#include "sides.h"

#include <string.h>

enum { LARGE = 3 << 20, KEY = 77, READ_WRITE = FI_REMOTE_READ | FI_REMOTE_WRITE };
static char local[LARGE];
static union {
    char bytes[LARGE];
    uint32_t narrow[8];
    uint64_t wide[8];
} target;
static struct fid_mr *region;
static struct fi_context context;

static void expose(uint64_t access)
{
    memset(&target, 0, sizeof target);
    assert_ok(fi_mr_reg(b.domain, &target, sizeof target, access, 0, KEY, 0, &region, NULL));
}

static int close_all(void **state)
{
    if (region)
        assert_ok(fi_close(&region->fid));
    region = NULL;
    return close_sides(state);
}

static void writes_and_reads_in_every_addressing_mode(void **state)
{
    const int modes[] = {0, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY, DEPRECATED_MR_BASIC};
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        open_sides((struct choices){.mr_mode = modes[i]});
        expose(READ_WRITE);
        uint64_t address = (modes[i] ? (uintptr_t)&target : 0) + 3, key = fi_mr_key(region);
        assert_true(modes[i] || key == KEY);
        pattern_fill(local, LARGE - 3, i);
        post(fi_write(a.ep, local, LARGE - 3, NULL, OTHER, address, key, &context));
        assert_int_equal(expect_entry(&a, &context).flags, FI_RMA | FI_WRITE);
        assert_pattern(target.bytes + 3, LARGE - 3, i);
        memset(local, 0, LARGE);
        post(fi_read(a.ep, local, LARGE - 3, NULL, OTHER, address, key, &context));
        assert_int_equal(expect_entry(&a, &context).flags, FI_RMA | FI_READ);
        assert_pattern(local, LARGE - 3, i);
        close_all(state);
    }
}

static void a_region_is_open_through_older_and_newer_endpoints(void **state)
{
    open_sides((struct choices){0});
    expose(READ_WRITE);
    struct fid_ep *newer = open_endpoint(&b, 0);
    fi_addr_t addresses[] = {OTHER, insert_name(&a, newer)};
    for (int i = 0; i < 2; i++) {
        post(fi_write(a.ep, &"ab"[i], 1, NULL, addresses[i], i, KEY, &context));
        expect_entry(&a, &context);
    }
    assert_string_equal(target.bytes, "ab");
    assert_ok(fi_close(&region->fid));
    region = NULL;
    for (int i = 0; i < 2; i++) {
        post(fi_read(a.ep, local, 1, NULL, addresses[i], 0, KEY, &context));
        expect_error(&a, &context, FI_EACCES);
    }
    close_endpoint(newer, &a);
}

static void regions_are_checked_even_without_an_endpoint(void **state)
{
    open_side(&b, (struct choices){0});
    assert_ok(fi_close(&b.ep->fid));
    b.ep = NULL;
    expose(READ_WRITE);
    struct fid_mr *refused;
    assert_int_equal(fi_mr_reg(b.domain, local, 8, READ_WRITE, 0, KEY, 0, &refused, NULL), -FI_ENOKEY);
    assert_int_equal(fi_mr_reg(b.domain, NULL, SIZE_MAX, READ_WRITE, 0, 1, 0, &refused, NULL), -FI_EINVAL);
}

static void a_refused_access_fails_alone(void **state)
{
    open_sides((struct choices){0});
    expose(FI_REMOTE_READ);
    bind_counter(&a, FI_READ | FI_WRITE);
    post(fi_write(a.ep, "x", 1, NULL, OTHER, 0, KEY, &context));
    expect_error(&a, &context, FI_EACCES);
    struct iovec pieces[] = {{local, 4}, {local + 4, 4}, {local + 8, 4}};
    post(fi_readv(a.ep, pieces, NULL, 3, OTHER, LARGE - 6, KEY, &context));
    expect_error(&a, &context, FI_EACCES);
    post(fi_read(a.ep, local, 1, NULL, OTHER, 0, KEY, &context));
    expect_entry(&a, &context);
    assert_int_equal(fi_cntr_read(a.counter), 1);
    assert_int_equal(fi_cntr_readerr(a.counter), 2);
    assert_int_equal(target.bytes[0], 0);
}

static void pieces_give_one_entry_and_data_comes_last(void **state)
{
    open_sides((struct choices){0});
    expose(READ_WRITE);
    pattern_fill(local, LARGE, 2);
    struct iovec pieces[] = {{local, LARGE - 1}, {local + LARGE - 1, 1}};
    struct fi_msg_rma write = {pieces, NULL, 2, OTHER, &(struct fi_rma_iov){0, LARGE, KEY}, 1, &context, 42};
    post(fi_writemsg(a.ep, &write, FI_REMOTE_CQ_DATA));
    struct fi_cq_tagged_entry entry = expect_entry(&b, NULL);
    assert_pattern(target.bytes, LARGE, 2);
    assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    assert_int_equal(entry.data, 42);
    assert_int_equal(entry.len, LARGE);
    expect_entry(&a, &context);

    memset(local, 0, LARGE);
    post(fi_readv(a.ep, pieces, NULL, 2, OTHER, 0, KEY, &context));
    expect_entry(&a, &context);
    assert_pattern(local, LARGE, 2);
    expect_silence(&a);
    expect_silence(&b);
}

/* MPICH flushes a window by waiting for this count. */
static void an_injected_write_counts_only_once_it_has_landed(void **state)
{
    open_sides((struct choices){0});
    expose(READ_WRITE);
    post(fi_inject_writedata(a.ep, "a", 1, 5, OTHER, 0, KEY));
    assert_int_equal(expect_entry(&b, NULL).data, 5);

    bind_counter(&a, FI_WRITE);
    char byte = 'b';
    post(fi_inject_write(a.ep, &byte, 1, OTHER, 1, KEY));
    byte = 0;
    await(fi_cntr_read(a.counter) == 1 || target.bytes[1]);
    assert_string_equal(target.bytes, "ab");
    await(fi_cntr_read(a.counter) == 1);
    expect_silence(&a);
}

/* What fi_atomic(3) says of each operation, in the C type itself. `BITS` is an integer type. */
#define DEFINE_CHECK(name, TYPE, BITS)                                                                       \
    static TYPE after_##name(enum fi_op op, TYPE old, TYPE operand, TYPE compare)                            \
    {                                                                                                        \
        switch (op) {                                                                                        \
        case FI_MIN:                                                                                         \
            return operand < old ? operand : old;                                                            \
        case FI_MAX:                                                                                         \
            return operand > old ? operand : old;                                                            \
        case FI_SUM:                                                                                         \
            return (TYPE)(old + operand);                                                                    \
        case FI_PROD:                                                                                        \
            return (TYPE)(old * operand);                                                                    \
        case FI_LOR:                                                                                         \
            return old != 0 || operand != 0;                                                                 \
        case FI_LAND:                                                                                        \
            return old != 0 && operand != 0;                                                                 \
        case FI_LXOR:                                                                                        \
            return (old != 0) != (operand != 0);                                                             \
        case FI_BOR:                                                                                         \
            return (TYPE)((BITS)old | (BITS)operand);                                                        \
        case FI_BAND:                                                                                        \
            return (TYPE)((BITS)old & (BITS)operand);                                                        \
        case FI_BXOR:                                                                                        \
            return (TYPE)((BITS)old ^ (BITS)operand);                                                        \
        case FI_ATOMIC_WRITE:                                                                                \
            return operand;                                                                                  \
        case FI_CSWAP:                                                                                       \
            return compare == old ? operand : old;                                                           \
        case FI_CSWAP_NE:                                                                                    \
            return compare != old ? operand : old;                                                           \
        case FI_CSWAP_LE:                                                                                    \
            return compare <= old ? operand : old;                                                           \
        case FI_CSWAP_LT:                                                                                    \
            return compare < old ? operand : old;                                                            \
        case FI_CSWAP_GE:                                                                                    \
            return compare >= old ? operand : old;                                                           \
        case FI_CSWAP_GT:                                                                                    \
            return compare > old ? operand : old;                                                            \
        case FI_MSWAP:                                                                                       \
            return (TYPE)(((BITS)operand & (BITS)compare) | ((BITS)old & ~(BITS)compare));                   \
        default:                                                                                             \
            return old;                                                                                      \
        }                                                                                                    \
    }                                                                                                        \
    static void check_##name(enum fi_op op, const TYPE values[VALUES])                                       \
    {                                                                                                        \
        for (int i = 0; i < VALUES * VALUES * VALUES; i++) {                                                 \
            TYPE old = values[i % VALUES], operand = values[i / VALUES % VALUES],                            \
                 compare = values[i / VALUES / VALUES];                                                      \
            TYPE after = after_##name(op, old, operand, compare);                                            \
            check_atomic(FI_##name, op, sizeof old, &old, &operand, &compare, &after);                       \
        }                                                                                                    \
    }

enum { VALUES = 4 };

/* The element lies between two others, which must not change. */
static void check_atomic(enum fi_datatype type, enum fi_op op, size_t width, const void *old,
                         const void *operand, const void *compare, const void *after)
{
    unsigned char expected[3 * sizeof(uint64_t)], previous[sizeof(uint64_t) + 1];
    memset(previous, 0x5a, sizeof previous);
    memset(expected, 0xa5, sizeof expected);
    memcpy(expected + width, old, width);
    memcpy(&target, expected, sizeof expected);
    memcpy(expected + width, after, width);
    if (op >= FI_CSWAP)
        post(fi_compare_atomic(a.ep, operand, 1, NULL, compare, NULL, previous, NULL, OTHER, width, KEY, type,
                               op, &context));
    else
        post(fi_fetch_atomic(a.ep, operand, 1, NULL, previous, NULL, OTHER, width, KEY, type, op, &context));
    assert_int_equal(expect_entry(&a, &context).flags, FI_ATOMIC | FI_READ);
    assert_memory_equal(previous, old, width);
    assert_int_equal(previous[width], 0x5a);
    assert_memory_equal(&target, expected, sizeof expected);
}

DEFINE_CHECK(INT8, int8_t, int8_t)
DEFINE_CHECK(UINT8, uint8_t, uint8_t)
DEFINE_CHECK(INT16, int16_t, int16_t)
DEFINE_CHECK(UINT16, uint16_t, uint16_t)
DEFINE_CHECK(INT32, int32_t, int32_t)
DEFINE_CHECK(UINT32, uint32_t, uint32_t)
DEFINE_CHECK(INT64, int64_t, int64_t)
DEFINE_CHECK(UINT64, uint64_t, uint64_t)
DEFINE_CHECK(FLOAT, float, int)
DEFINE_CHECK(DOUBLE, double, int)

static void every_atomic_works_on_integers_and_floats(void **state)
{
    open_sides((struct choices){0});
    expose(READ_WRITE);
    for (int op = FI_MIN; op <= FI_MSWAP; op++) {
        check_INT8(op, (int8_t[]){0, 5, -7, 100});
        check_UINT8(op, (uint8_t[]){0, 5, 249, 100});
        check_INT16(op, (int16_t[]){0, 5, -7, 30000});
        check_UINT16(op, (uint16_t[]){0, 5, 40000, 256});
        check_INT32(op, (int32_t[]){0, 5, -7, 40000});
        check_UINT32(op, (uint32_t[]){0, 5, UINT32_MAX - 6, 65536});
        check_INT64(op, (int64_t[]){0, 5, -7, 3000000000});
        check_UINT64(op, (uint64_t[]){0, 5, UINT64_MAX - 6, UINT64_C(1) << 32});
        if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP) {
            assert_int_equal(
                fi_query_atomic(a.domain, FI_DOUBLE, op, NULL, op == FI_MSWAP ? FI_COMPARE_ATOMIC : 0),
                -FI_EOPNOTSUPP);
            continue;
        }
        check_FLOAT(op, (float[]){0, -0.0F, -7.3F, 1e-3F});
        check_DOUBLE(op, (double[]){0, -0.0, -7.3, 1e100});
    }
}

static void atomics_that_are_not_offered_are_refused(void **state)
{
    open_sides((struct choices){0});
    struct fi_atomic_attr attr;
    assert_int_equal(fi_query_atomic(a.domain, FI_DOUBLE_COMPLEX, FI_SUM, &attr, 0), -FI_EOPNOTSUPP);
    assert_int_equal(fi_query_atomic(a.domain, FI_INT32, FI_CSWAP, &attr, FI_FETCH_ATOMIC), -FI_EOPNOTSUPP);
    assert_int_equal(fi_query_atomic(a.domain, FI_INT32, FI_SUM, &attr, FI_COMPARE_ATOMIC), -FI_EOPNOTSUPP);
    assert_int_equal(fi_atomic(a.ep, local, 1, NULL, OTHER, 0, KEY, FI_INT32, FI_ATOMIC_READ, NULL),
                     -FI_EOPNOTSUPP);
    assert_ok(fi_query_atomic(a.domain, FI_INT16, FI_SUM, &attr, 0));
    assert_int_equal(attr.size, 2);
    assert_int_equal(fi_atomic(a.ep, local, attr.count + 1, NULL, OTHER, 0, KEY, FI_INT16, FI_SUM, NULL),
                     -FI_EMSGSIZE);
}

static void atomics_on_several_elements_apply_in_order(void **state)
{
    open_sides((struct choices){0});
    expose(READ_WRITE);
    uint32_t values[] = {1, 2, 3}, expected[] = {2, 0, 6}, previous[3];
    struct fi_ioc runs[] = {{values, 1}, {NULL, 0}, {values + 1, 2}};
    post(fi_inject_atomic(a.ep, values, 3, OTHER, 0, KEY, FI_UINT32, FI_SUM));
    post(fi_atomicv(a.ep, runs, NULL, 3, OTHER, 0, KEY, FI_UINT32, FI_SUM, &context));
    post(fi_compare_atomic(a.ep, values, 3, NULL, expected, NULL, previous, NULL, OTHER, 0, KEY, FI_UINT32,
                           FI_CSWAP, previous));
    assert_int_equal(expect_entry(&a, &context).flags, FI_ATOMIC | FI_WRITE);
    expect_entry(&a, previous);
    assert_memory_equal(previous, ((uint32_t[]){2, 4, 6}), sizeof previous);
    assert_memory_equal(target.narrow, ((uint32_t[]){1, 4, 3}), sizeof previous);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(writes_and_reads_in_every_addressing_mode, close_all),
        cmocka_unit_test_teardown(a_region_is_open_through_older_and_newer_endpoints, close_all),
        cmocka_unit_test_teardown(regions_are_checked_even_without_an_endpoint, close_all),
        cmocka_unit_test_teardown(a_refused_access_fails_alone, close_all),
        cmocka_unit_test_teardown(pieces_give_one_entry_and_data_comes_last, close_all),
        cmocka_unit_test_teardown(an_injected_write_counts_only_once_it_has_landed, close_all),
        cmocka_unit_test_teardown(every_atomic_works_on_integers_and_floats, close_all),
        cmocka_unit_test_teardown(atomics_that_are_not_offered_are_refused, close_all),
        cmocka_unit_test_teardown(atomics_on_several_elements_apply_in_order, close_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
