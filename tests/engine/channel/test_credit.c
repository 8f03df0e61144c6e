/* Flow control: the bound on unexpected messages, and how peers share it. */
#include "tests/support/pair.h"
#include "tests/support/user.h"

enum { FLOOD = 20000, FLOOD_LENGTH = 16000, DEFAULT_CAP = 64 * MIB, HEADER_COST = 256 };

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
    /* The last message may overtake payloads that are still being buffered. */
    for (double end = deadline(); resident_bytes() - before < DEFAULT_CAP / 2; assert_before(end))
        tp_wait(endpoint, NULL, 0, 10);
    tp_wait(endpoint, NULL, 0, 500);
    long grown = resident_bytes() - before;
    print_message("%s: %d MiB sent, and %ld MiB held\n", providers, FLOOD * FLOOD_LENGTH / MIB, grown / MIB);
    assert_in_range(grown, DEFAULT_CAP / 2, DEFAULT_CAP + DEFAULT_CAP / 8 + FLOOD * HEADER_COST);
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

#define SMALL_CAP SETTINGS("TRANSPORT_UNEXPECTED_LIMIT=4M")

enum { CAP = 4 * MIB, PIECE = 32 * KIB, QUIET_MS = 300 };

static const char outgoing[PIECE];

/* Returns how many are pending. */
static int post_sends(tp_peer *peer, int count, size_t length)
{
    int pending = 0;
    for (int i = 0; i < count; i++) {
        int status = tp_send(peer, outgoing, length, 0, 0, 0, NULL);
        assert_true(status >= 0);
        pending += status == TP_PENDING;
    }
    return pending;
}

/* Returns how many are pending: all. */
static int post_receives(tp_endpoint *endpoint, int count)
{
    static char incoming[PIECE];
    for (int i = 0; i < count; i++)
        assert_status(tp_recv(endpoint, NULL, incoming, PIECE, 0, 0, 0, NULL), TP_PENDING);
    return count;
}

/* Polls every endpoint until `pending` operations have completed, or none has for `quiet_ms`. Returns how
 * many are left. */
static int drive(tp_endpoint **endpoints, int count, int pending, int quiet_ms)
{
    for (double latest = seconds_now(); pending && seconds_now() < latest + quiet_ms / 1e3;) {
        for (int i = 0; i < count; i++) {
            tp_completion completion;
            if (tp_poll(endpoints[i], &completion, 1) == 0)
                continue;
            assert_status(completion.status, TP_OK);
            pending--;
            latest = seconds_now();
        }
    }
    return pending;
}

static void credit_is_recalled_from_idle_peers(void)
{
    enum { PEERS = 40, BURST = 64, HALF_THE_CAP = CAP / 2 / PIECE };
    tp_endpoint *all[1 + PEERS], *hub = all[0] = open_endpoint(SMALL_CAP);
    tp_peer *newest = NULL;
    for (int i = 1; i <= PEERS; i++) {
        newest = add_peer(all[i] = open_endpoint(NULL), tp_endpoint_card(hub));
        for (int count = BURST; count > 0; count /= 8) {
            int pending = post_sends(newest, count, PIECE) + post_receives(hub, count);
            assert_int_equal(drive(all, 1 + i, pending, PATIENCE_MS), 0);
        }
    }
    /* Recall may take a while, and a message that found no credit waits for its receive. So try again. */
    for (int attempt = 0, waiting = 1; waiting; attempt++) {
        if (attempt == 10)
            fail_msg("%d of %d sends that fill half the cap wait for their receives", waiting, HALF_THE_CAP);
        waiting = drive(all, 1 + PEERS, post_sends(newest, HALF_THE_CAP, PIECE), QUIET_MS);
        assert_int_equal(drive(all, 1 + PEERS, waiting + post_receives(hub, HALF_THE_CAP), PATIENCE_MS), 0);
    }
}

/* Both sides post sends, and must see them complete before either posts a receive. */
static void exchange_sending_first(const struct pair *pair, size_t length)
{
    tp_endpoint *both[] = {pair->ours, pair->theirs};
    int pending = post_sends(pair->them, 1, length) + post_sends(pair->us, 1, length);
    assert_int_equal(drive(both, 2, pending, PATIENCE_MS / 3), 0);
    assert_int_equal(drive(both, 2, post_receives(both[0], 1) + post_receives(both[1], 1), PATIENCE_MS), 0);
}

enum { TWICE_THE_CAP = 2 * CAP / PIECE };

/* Returns how many sends are left waiting for their receives. */
static int overflow_both_caps(const struct pair *pair)
{
    int pending = post_sends(pair->them, TWICE_THE_CAP, PIECE) + post_sends(pair->us, TWICE_THE_CAP, PIECE);
    pending = drive((tp_endpoint *[]){pair->ours, pair->theirs}, 2, pending, QUIET_MS);
    assert_true(pending >= TWICE_THE_CAP);
    return pending;
}

static void receive_overflow(const struct pair *pair, int pending_sends)
{
    int pending = post_receives(pair->ours, TWICE_THE_CAP) + post_receives(pair->theirs, TWICE_THE_CAP);
    assert_int_equal(
        drive((tp_endpoint *[]){pair->ours, pair->theirs}, 2, pending + pending_sends, PATIENCE_MS), 0);
}

static void a_refusal_of_credit_does_not_outlast_the_burst(void)
{
    struct pair pair = link_pair(0, SETTINGS("TRANSPORT_UNEXPECTED_LIMIT=4M", "TRANSPORT_LOG=error"));
    exchange_sending_first(&pair, KIB);
    receive_overflow(&pair, overflow_both_caps(&pair));
    exchange_sending_first(&pair, 0); /* as a barrier would */
    exchange_sending_first(&pair, KIB);
    exchange_sending_first(&pair, PIECE);
}

static void peers_that_block_each_other_on_the_cap_get_one_line(void)
{
    struct pair pair = link_pair(0, SMALL_CAP);
    tp_endpoint *both[] = {pair.ours, pair.theirs};
    capture_begin();
    int pending = overflow_both_caps(&pair);
    for (double end = deadline(); !captured_so_far()[0]; assert_before(end))
        pending = drive(both, 2, pending, QUIET_MS);
    receive_overflow(&pair, drive(both, 2, pending, QUIET_MS));
    const char *log = capture_end();
    assert_contains(log, "TRANSPORT_UNEXPECTED_LIMIT");
    assert_int_equal(count_occurrences(log, "\n"), 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        support_test(unexpected_messages_stay_within_the_default_cap),
        support_test(idle_peers_do_not_use_up_the_room_for_unexpected_messages),
        with_and_without_thread(credit_is_recalled_from_idle_peers),
        with_and_without_thread(a_refusal_of_credit_does_not_outlast_the_burst),
        with_and_without_thread(peers_that_block_each_other_on_the_cap_get_one_line),
    };
    return run_tests_matching(tests, argc, argv);
}
