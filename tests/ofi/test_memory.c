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
    const int modes[] = {0, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY, FI_MR_BASIC};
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

static void every_advertised_atomic_works(void **state)
{
    open_sides((struct choices){0});
    expose(READ_WRITE);
    const uint64_t start = 0xc0000000ffffffff, operand = 0x5000000000000003;
    const uint64_t after[FI_ATOMIC_OP_LAST] = {
        [FI_SUM] = start + operand,  [FI_BOR] = start | operand, [FI_BAND] = start & operand,
        [FI_BXOR] = start ^ operand, [FI_ATOMIC_READ] = start,   [FI_ATOMIC_WRITE] = operand};
    for (int op = 0; op < FI_ATOMIC_OP_LAST; op++) {
        size_t count;
        uint64_t wide = 0;
        uint32_t narrow = 0;
        assert_int_equal(fi_fetch_atomicvalid(a.ep, FI_UINT64, op, &count), after[op] ? 0 : -FI_EOPNOTSUPP);
        if (!after[op])
            continue;
        target.wide[0] = start;
        target.narrow[2] = (uint32_t)start;
        post(fi_fetch_atomic(a.ep, &operand, 1, NULL, &wide, NULL, OTHER, 0, KEY, FI_UINT64, op, &context));
        post(fi_fetch_atomic(a.ep, &(uint32_t){(uint32_t)operand}, 1, NULL, &narrow, NULL, OTHER, 8, KEY,
                             FI_INT32, op, &context));
        assert_int_equal(expect_entry(&a, &context).flags, FI_ATOMIC | FI_READ);
        expect_entry(&a, &context);
        assert_int_equal(wide, start);
        assert_int_equal(narrow, (uint32_t)start);
        assert_int_equal(target.wide[0], after[op]);
        assert_int_equal(target.narrow[2], (uint32_t)after[op]);
        assert_int_equal(target.narrow[3], 0);
    }
    struct fi_atomic_attr attr;
    assert_int_equal(fi_query_atomic(a.domain, FI_DOUBLE, FI_SUM, &attr, 0), -FI_EOPNOTSUPP);
    assert_int_equal(fi_atomic(a.ep, local, 1, NULL, OTHER, 0, KEY, FI_UINT8, FI_SUM, NULL), -FI_EOPNOTSUPP);
    assert_ok(fi_query_atomic(a.domain, FI_INT32, FI_SUM, &attr, 0));
    assert_int_equal(fi_atomic(a.ep, local, attr.count + 1, NULL, OTHER, 0, KEY, FI_INT32, FI_SUM, NULL),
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
        cmocka_unit_test_teardown(every_advertised_atomic_works, close_all),
        cmocka_unit_test_teardown(atomics_on_several_elements_apply_in_order, close_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
