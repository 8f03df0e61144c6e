/* Three processes whose pairs each share a different provider, as a host and its coprocessors do. */
#include <stdlib.h>

#include "tests/support/endpoint.h"

enum { MESSAGES = 300 };

struct role {
    const char *providers, *node;
    const char *to_receiver, *to_sender;
};

static size_t length_of(uint64_t index)
{
    return index % 50 == 49 ? 200000 : index * 37 % 9000;
}

static void send_stream(struct child *parent, void *argument)
{
    const struct role *role = argument;
    setenv("SCIF_MOCK_NODE", role->node, 1);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(role->providers));
    tp_peer *receiver = swap_cards(parent, endpoint);
    tp_peer *sender = hear_card(parent, endpoint);
    send_pattern(endpoint, sender, 100, 0);
    receive_pattern(endpoint, sender, 100, 0);
    for (uint64_t index = 0; index < MESSAGES; index++)
        send_pattern(endpoint, receiver, length_of(index), index);
    serve_until_step(parent, endpoint);
    assert_string_equal(query_peer(sender).provider, role->to_sender);
    assert_string_equal(query_peer(receiver).provider, role->to_receiver);
    tp_close(endpoint);
}

static void a_wildcard_keeps_each_senders_order(void **state)
{
    (void)state;
    static struct role roles[2] = {{"TRANSPORT_PROVIDERS=shm,psm", "1", "psm", "shm"},
                                   {"TRANSPORT_PROVIDERS=shm,scif", "2", "scif", "shm"}};
    struct child *children[2] = {child_start(NULL, send_stream, &roles[0]),
                                 child_start(NULL, send_stream, &roles[1])};
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=scif,psm"));
    tp_peer *senders[2] = {swap_cards(children[0], endpoint), swap_cards(children[1], endpoint)};
    for (int i = 0; i < 2; i++) {
        tp_card card = query_peer(senders[!i]).card;
        tell(children[i], &card, sizeof card);
    }

    static char buffer[200000];
    uint64_t next[2] = {0, 0};
    for (int count = 0; count < 2 * MESSAGES; count++) {
        tp_completion message =
            finish(endpoint, tp_recv(endpoint, NULL, buffer, sizeof buffer, 0, ~UINT64_C(0), 0, NULL));
        int from = message.peer == senders[1];
        assert_ptr_equal(message.peer, senders[from]);
        assert_int_equal(message.tag, next[from]++);
        assert_int_equal(message.length, length_of(message.tag));
        assert_pattern(buffer, message.length, message.tag);
    }
    for (int i = 0; i < 2; i++) {
        assert_string_equal(query_peer(senders[i]).provider, roles[i].to_receiver);
        signal_step(children[i]);
    }
    assert_status(tp_close(endpoint), TP_OK);
    child_join(children[0]);
    child_join(children[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {support_test(a_wildcard_keeps_each_senders_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
