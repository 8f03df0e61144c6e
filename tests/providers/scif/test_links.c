/* The scif provider's links, driven by the mock host, on the mock of libscif. */
#include <string.h>

#include "tests/support/mock_host.h"
#include "tests/support/support.h"

/* Nobody calls flush() again, so only the provider's watch can send what did not fit the ring. */
static void assert_backlog_drains(tp_link *from, tp_link *to)
{
    size_t sent = 0, length = from->port->frame_size;
    do {
        void *frame = provider->reserve(from, length);
        assert_non_null(frame);
        memset(frame, 1, length);
        provider->commit(from, length);
        sent += length;
    } while (provider->flush(from) == TP_OK);
    for (double end = deadline(); host_record(to)->length < sent; assert_before(end))
        host_poll(10);
}

static void both_ends_are_woken_for_frames_and_for_room(void **state)
{
    (void)state;
    tp_port caller = {0}, callee = {0};
    assert_int_equal(host_open(&caller), TP_OK);
    assert_int_equal(host_open(&callee), TP_OK);
    tp_link *out = host_connect(&caller, &callee, 0);
    for (double end = deadline(); !host_accepted || !provider->delivered(out); assert_before(end))
        host_poll(10);
    assert_backlog_drains(out, host_accepted);
    assert_backlog_drains(host_accepted, out);
    host_disconnect(out);
    host_disconnect(host_accepted);
    host_close(&caller);
    host_close(&callee);
}

int main(void)
{
    const struct CMUnitTest tests[] = {support_test(both_ends_are_woken_for_frames_and_for_room)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
