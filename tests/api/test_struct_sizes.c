/* A program built for 1.0 passes each struct with the size that it had then. The library must accept that,
 * and touch nothing beyond it. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/endpoint.h"

/* On 64-bit Linux. */
enum { OPTIONS_1_0 = 24, LAYOUT_1_0 = 48, REGION_SPEC_1_0 = 48, ATOMIC_SPEC_1_0 = 56, PEER_INFO_1_0 = 1568 };

/* Copies the start of a struct to just before an inaccessible page, and sets its size. */
static void *as_in_1_0(const void *today, size_t size)
{
    size_t page = sysconf(_SC_PAGESIZE);
    char *end = (char *)map_shared(2 * page) + page;
    assert_int_equal(mprotect(end, page, PROT_NONE), 0);
    memcpy(end - size, today, size);
    return memcpy(end - size, &size, sizeof size);
}

static void every_struct_is_accepted_with_its_first_size(void **state)
{
    (void)state;
    tp_endpoint *endpoint;
    tp_options options = {.flags = TP_THREAD_SAFE, .settings = SETTINGS(ONLY_SHM)};
    assert_status(tp_open(as_in_1_0(&options, OPTIONS_1_0), &endpoint), TP_OK);
    tp_peer *self = add_peer(endpoint, tp_endpoint_card(endpoint));

    uint64_t sent = 5, received = 0, previous = 0;
    tp_layout from = {.iov = &(struct iovec){&sent, sizeof sent}, .iov_count = 1};
    tp_layout to = {.iov = &(struct iovec){&received, sizeof received}, .iov_count = 1};
    finish(endpoint, tp_sendv(self, as_in_1_0(&from, LAYOUT_1_0), 0, 0, 0, NULL));
    finish(endpoint, tp_recvv(endpoint, self, as_in_1_0(&to, LAYOUT_1_0), 0, 0, 0, NULL));
    assert_int_equal(received, sent);

    tp_region *region;
    tp_region_spec spec = {
        .base = &received, .length = sizeof received, .flags = TP_REMOTE_READ | TP_REMOTE_WRITE};
    char *old_spec = as_in_1_0(&spec, REGION_SPEC_1_0);
    assert_status(tp_register(endpoint, (tp_region_spec *)old_spec, &region), TP_OK);
    memcpy(&spec, old_spec, REGION_SPEC_1_0);
    tp_atomic_spec add = {
        .kind = TP_ATOMIC_ADD, .width = 8, .key = spec.key, .operand = 2, .previous = &previous};
    finish(endpoint, tp_atomic(self, as_in_1_0(&add, ATOMIC_SPEC_1_0), 0, NULL));
    assert_int_equal(previous, 5);
    assert_int_equal(received, 7);

    tp_peer_info info = {0};
    void *old_info = as_in_1_0(&info, PEER_INFO_1_0);
    assert_status(tp_peer_query(self, old_info), TP_OK);
    memcpy(&info, old_info, PEER_INFO_1_0);
    assert_int_equal(info.size, PEER_INFO_1_0);
    assert_string_equal(info.provider, "self");
    assert_int_equal(info.counters.bytes_received, sizeof received);
    assert_status(tp_close(endpoint), TP_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {support_test(every_struct_is_accepted_with_its_first_size)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
