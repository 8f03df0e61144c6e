/* Matching and cancelling stay cheap when the queue of posted receives is very long. */
#include "tests/support/endpoint.h"

/* Searching the whole queue each time would take this test and the next many minutes. */
enum { MANY = 500000, STRIDE = 104729 };

static void many_receives_are_cancelled_in_any_order(void **state)
{
    (void)state;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM));
    tp_peer *self = add_peer(endpoint, tp_endpoint_card(endpoint));
    char *contexts = test_malloc(MANY);
    for (size_t i = 0; i < MANY; i++) {
        assert_status(tp_recv(endpoint, NULL, NULL, 0, i, 0, 0, contexts + i), TP_PENDING);
        if (i % 1000 == 0) /* so that the index is in use while the queue grows */
            assert_status(tp_cancel(endpoint, NULL), TP_NONE);
    }
    for (size_t i = 0; i < MANY; i++) {
        size_t chosen = i * STRIDE % MANY;
        bool matched = i % 16 == 0;
        if (matched)
            assert_status(tp_send(self, NULL, 0, chosen, 0, 0, NULL), TP_OK);
        else
            assert_status(tp_cancel(endpoint, contexts + chosen), TP_OK);
        tp_completion completion = await_completion(endpoint);
        assert_ptr_equal(completion.context, contexts + chosen);
        assert_status(completion.status, matched ? TP_OK : TP_ERR_CANCELLED);
        assert_status(tp_cancel(endpoint, contexts + chosen), TP_NONE);
    }
    assert_status(tp_close(endpoint), TP_OK);
    test_free(contexts);
}

static void many_peers_fail_beside_many_receives(void **state)
{
    (void)state;
    enum { PEERS = 10000, EACH = 3 };
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM));
    for (size_t i = 0; i < MANY; i++)
        assert_status(tp_recv(endpoint, NULL, NULL, 0, i, 0, 0, NULL), TP_PENDING);
    for (int i = 0; i < PEERS; i++) {
        tp_endpoint *gone = open_endpoint(SETTINGS(ONLY_SHM));
        tp_peer *peer = add_peer(endpoint, tp_endpoint_card(gone));
        assert_status(tp_close(gone), TP_OK);
        for (int j = 0; j < EACH; j++)
            assert_status(tp_recv(endpoint, peer, NULL, 0, 0, 0, j ? 0 : TP_UNTAGGED, peer), TP_PENDING);
    }
    for (int i = 0; i < PEERS * EACH; i++) {
        tp_completion completion = await_completion(endpoint);
        assert_status(completion.status, TP_ERR_UNREACHABLE);
        assert_ptr_equal(completion.context, completion.peer);
    }
    assert_int_equal(tp_poll(endpoint, &(tp_completion){0}, 1), 0);
    assert_status(tp_close(endpoint), TP_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(many_receives_are_cancelled_in_any_order),
        support_test(many_peers_fail_beside_many_receives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
