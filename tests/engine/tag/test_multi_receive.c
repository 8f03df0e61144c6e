/* tp_recv_multi(): when a buffer is released, and which receive gets the next message. */
#include "tests/support/endpoint.h"

static tp_endpoint *endpoint;
static tp_peer *self;
static char buffers[3][100];

static int open_alone(void **state)
{
    (void)state;
    tp_options options = {sizeof options, TP_THREAD_SAFE, SETTINGS("TRANSPORT_PROVIDERS=shm")};
    assert_status(tp_open(&options, &endpoint), TP_OK);
    self = add_peer(endpoint, tp_endpoint_card(endpoint));
    return 0;
}

static int close_idle(void **state)
{
    tp_completion completion;
    assert_int_equal(tp_poll(endpoint, &completion, 1), 0);
    return tp_close(endpoint) | support_teardown(state);
}

static void send_untagged(tp_peer *peer, size_t length)
{
    static const char bytes[TP_INJECT_MAX];
    assert_true(tp_send(peer, bytes, length, 0, 0, TP_UNTAGGED | TP_SILENT, NULL) >= 0);
}

static void post_multi(tp_peer *peer, int index)
{
    assert_status(tp_recv_multi(endpoint, peer, buffers[index], sizeof *buffers, 10, buffers[index]),
                  TP_PENDING);
}

static tp_completion expect(void *context, int status, unsigned flags)
{
    tp_completion completion = await_completion(endpoint);
    assert_ptr_equal(completion.context, context);
    assert_status(completion.status, status);
    assert_int_equal(completion.flags & (TP_RECEIVED | TP_RELEASED), flags);
    return completion;
}

static void a_message_that_does_not_fit_goes_to_the_next_receive(void **state)
{
    (void)state;
    post_multi(NULL, 0);
    post_multi(self, 1);
    assert_status(tp_recv(endpoint, NULL, buffers[2], sizeof *buffers, 0, 0, TP_UNTAGGED, buffers[2]),
                  TP_PENDING);
    for (int i = 0; i < 3; i++) {
        send_untagged(self, 60);
        if (i > 0)
            expect(buffers[i - 1], TP_OK, TP_RELEASED);
        assert_ptr_equal(expect(buffers[i], TP_OK, TP_RECEIVED).buffer, buffers[i]);
    }
}

static void a_message_longer_than_a_whole_buffer_is_truncated(void **state)
{
    (void)state;
    post_multi(NULL, 0);
    send_untagged(self, 101);
    assert_int_equal(expect(buffers[0], TP_ERR_TRUNCATED, TP_RECEIVED | TP_RELEASED).length, 101);
}

static void a_cancelled_buffer_is_released(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        post_multi(NULL, i);
    send_untagged(self, 20);
    expect(buffers[0], TP_OK, TP_RECEIVED);
    for (int i = 3; i-- > 0;) {
        assert_status(tp_cancel(endpoint, buffers[i]), TP_OK);
        expect(buffers[i], TP_ERR_CANCELLED, TP_RELEASED);
    }
}

static void send_and_close(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *own = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
    tp_peer *peer = swap_cards(parent, own);
    finish(own, tp_peer_connect(peer, NULL));
    send_untagged(peer, 30);
    assert_status(tp_close(own), TP_OK);
}

static void a_buffer_takes_what_a_closed_peer_left(void **state)
{
    tp_completion found;
    (void)state;
    struct child *child = child_start(NULL, send_and_close, NULL);
    tp_peer *peer = swap_cards(child, endpoint);
    assert_status(await_outcome(endpoint, tp_recv(endpoint, peer, NULL, 0, 1, 0, 0, NULL)).status,
                  TP_ERR_PEER_CLOSED);
    child_join(child);
    post_multi(peer, 0);
    assert_int_equal(expect(buffers[0], TP_OK, TP_RECEIVED).length, 30);
    expect(buffers[0], TP_ERR_PEER_CLOSED, TP_RELEASED);
    assert_status(tp_recv_multi(endpoint, peer, buffers[0], 1, 1, NULL), TP_ERR_PEER_CLOSED);
    assert_status(tp_probe(endpoint, peer, 0, 0, 0, &found, NULL), TP_ERR_PEER_CLOSED);
}

#define lone_test(function) cmocka_unit_test_setup_teardown(function, open_alone, close_idle)

int main(void)
{
    const struct CMUnitTest tests[] = {
        lone_test(a_message_that_does_not_fit_goes_to_the_next_receive),
        lone_test(a_message_longer_than_a_whole_buffer_is_truncated),
        lone_test(a_cancelled_buffer_is_released),
        lone_test(a_buffer_takes_what_a_closed_peer_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
