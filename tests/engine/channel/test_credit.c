/* Flow control: the bound on unexpected messages, and how peers share it. */
#include "tests/support/pair.h"

enum { FLOOD = 20000, FLOOD_LENGTH = 16000, DEFAULT_CAP = 64 * MIB, ENVELOPE = 256 };

static void flood(struct child *parent, void *providers)
{
    static char bytes[FLOOD_LENGTH];
    tp_endpoint *endpoint = open_endpoint(SETTINGS(providers));
    tp_peer *peer = swap_cards(parent, endpoint);
    pattern_fill(bytes, sizeof bytes, 1);
    for (int i = 0; i < FLOOD; i++)
        assert_true(tp_send(peer, bytes, sizeof bytes, 1, 0, TP_SILENT, NULL) >= 0);
    send_pattern(endpoint, peer, 0, 2);
    receive_pattern(endpoint, peer, 0, 3);
    assert_status(tp_close(endpoint), TP_OK);
}

static void withstand_flood(char *providers)
{
    static char bytes[FLOOD_LENGTH];
    struct child *child = child_start(NULL, flood, providers);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(providers));
    tp_peer *peer = swap_cards(child, endpoint);
    long before = resident_after_trim();
    receive_pattern(endpoint, peer, 0, 2);
    long grown = resident_bytes() - before;
    print_message("%s: %d MiB sent, and %ld MiB held\n", providers, FLOOD * FLOOD_LENGTH / MIB, grown / MIB);
    assert_in_range(grown, DEFAULT_CAP / 2, DEFAULT_CAP + DEFAULT_CAP / 8 + FLOOD * ENVELOPE);
    for (int i = 0; i < FLOOD; i++)
        assert_int_equal(finish(endpoint, tp_recv(endpoint, peer, bytes, sizeof bytes, 1, 0, 0, NULL)).length,
                         sizeof bytes);
    assert_pattern(bytes, sizeof bytes, 1);
    send_pattern(endpoint, peer, 0, 3);
    child_join(child);
    assert_status(tp_close(endpoint), TP_OK);
}

static void unexpected_messages_stay_within_the_default_cap(void **state)
{
    (void)state;
    withstand_flood("TRANSPORT_PROVIDERS=shm");
    withstand_flood("TRANSPORT_PROVIDERS=sockets");
}

static void idle_peers_do_not_use_up_the_room_for_unexpected_messages(void **state)
{
    (void)state;
    enum { PEERS = 150 };
    static const char message[4096];
    limit_descriptors(-1);
    tp_endpoint *hub = open_endpoint(SETTINGS(ONLY_SHM, "TRANSPORT_UNEXPECTED_LIMIT=32K")), *spokes[PEERS];
    tp_peer *peer = NULL;
    for (int i = 0; i < PEERS; i++) {
        spokes[i] = open_endpoint(SETTINGS(ONLY_SHM));
        peer = add_peer(spokes[i], tp_endpoint_card(hub));
        assert_status(tp_peer_connect(peer, NULL), TP_PENDING);
        await_at(spokes[i], hub);
    }
    assert_status(tp_send(peer, message, sizeof message, 0, 0, TP_DELIVERED, NULL), TP_PENDING);
    await_at(spokes[PEERS - 1], hub); /* though no receive is posted */
    for (int i = 0; i < PEERS; i++)
        assert_status(tp_close(spokes[i]), TP_OK);
    assert_status(tp_close(hub), TP_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(unexpected_messages_stay_within_the_default_cap),
        support_test(idle_peers_do_not_use_up_the_room_for_unexpected_messages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
