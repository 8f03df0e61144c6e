/* More peers than descriptors: idle links close and reopen, and neither side's caller sees it. */
#include "tests/support/crowd.h"
#include "tests/support/user.h"

enum { PEERS = 200, SPARE_DESCRIPTORS = 64 };

/* A peer that seemed to fail or close would give a completion, which no test here expects. */
static tp_endpoint *open_short_of_descriptors(void)
{
    limit_descriptors(SPARE_DESCRIPTORS);
    return open_endpoint_with(TP_PEER_EVENTS, NULL);
}

static void end_unnoticed(struct crowd *crowd, tp_endpoint *endpoint)
{
    for (int i = 0; i < crowd->size; i++) {
        tp_peer_info info = query_peer(add_peer(endpoint, &crowd->cards[i]));
        assert_true(info.status >= 0);
        assert_int_equal(info.counters.reconnects, 0);
        assert_int_equal(info.counters.fallbacks, 0);
    }
    assert_int_equal(tp_poll(endpoint, &(tp_completion){0}, 1), 0);
    crowd_end(crowd, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
}

static void echo_with_all_at_once(const struct crowd *crowd, tp_endpoint *endpoint, uint64_t offset)
{
    static uint64_t numbers[PEERS];
    for (int i = 0; i < PEERS; i++) {
        numbers[i] = offset + i;
        tp_peer *peer = add_peer(endpoint, &crowd->cards[i]);
        assert_true(tp_send(peer, &numbers[i], sizeof *numbers, 0, 0, TP_SILENT, NULL) >= 0);
    }
    crowd_receive_all(crowd, endpoint, offset);
}

static void a_rank_reaches_more_peers_than_it_has_descriptors(void)
{
    static struct crowd crowd = {.size = PEERS, .pause_ms = 1};
    crowd_start(&crowd);
    tp_endpoint *endpoint = open_short_of_descriptors();
    for (uint64_t i = 0, echoed; i < PEERS; i++) {
        tp_peer *peer = add_peer(endpoint, &crowd.cards[i]);
        finish(endpoint, tp_send(peer, &i, sizeof i, 0, 0, 0, NULL));
        finish(endpoint, tp_recv(endpoint, peer, &echoed, sizeof echoed, 0, 0, 0, NULL));
        assert_int_equal(echoed, i);
    }
    echo_with_all_at_once(&crowd, endpoint, PEERS);
    end_unnoticed(&crowd, endpoint);
}

static void a_rank_is_reached_by_more_peers_than_it_has_descriptors(void)
{
    tp_endpoint *endpoint = open_short_of_descriptors();
    tp_card card = *tp_endpoint_card(endpoint);
    static struct crowd crowd = {.size = PEERS, .pause_ms = 1};
    crowd.root = &card;
    crowd_start(&crowd);
    crowd_receive_all(&crowd, endpoint, 0);
    crowd_await_sends(&crowd);
    echo_with_all_at_once(&crowd, endpoint, PEERS);
    end_unnoticed(&crowd, endpoint);
}

enum { CLIENTS = 16 };

/* Sends one message of each kind, computes until the server's step, and then removes the server. */
static void be_client(struct child *server, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = hear_card(server, endpoint);
    finish(endpoint, tp_send(peer, NULL, 0, 0, 0, TP_UNTAGGED, NULL));
    finish(endpoint, tp_send(peer, NULL, 0, 0, 0, TP_SYNC, NULL));
    signal_step(server);
    await_step(server);
    for (double end = deadline(); tp_peer_remove(peer) == TP_RETRY; assert_before(end))
        tp_wait(endpoint, NULL, 0, 1);
    assert_status(tp_close(endpoint), TP_OK);
}

/* Returns once all clients compute, and the server has begun to close the links of some. */
static tp_endpoint *serve_clients(struct child *clients[CLIENTS], child_main *run, unsigned flags)
{
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = child_start(NULL, run, NULL);
    tp_endpoint *endpoint = open_endpoint_with(flags, SETTINGS("TRANSPORT_TIMEOUT=2"));
    for (int i = 0; i < CLIENTS; i++) {
        if (i == CLIENTS - 1)
            limit_descriptors(4);
        tell_card(clients[i], endpoint);
        finish(endpoint, tp_recv(endpoint, NULL, NULL, 0, 0, 0, 0, NULL));
        serve_until_step(clients[i], endpoint);
    }
    assert_int_equal(tp_wait(endpoint, &(tp_completion){0}, 1, 200), 0);
    limit_descriptors(-1);
    return endpoint;
}

static void assert_all_clients_gone(tp_endpoint *endpoint, int status)
{
    for (int i = 0; i < CLIENTS; i++) {
        tp_completion event = await_outcome(endpoint, TP_PENDING);
        assert_true(event.flags & TP_PEER_GONE);
        assert_status(event.status, status);
    }
}

static void a_peer_can_leave_while_its_idle_link_is_being_closed(void)
{
    struct child *clients[CLIENTS];
    tp_endpoint *endpoint = serve_clients(clients, be_client, TP_PEER_EVENTS);
    for (int i = 0; i < CLIENTS; i++)
        signal_step(clients[i]);
    assert_all_clients_gone(endpoint, TP_ERR_PEER_CLOSED);
    for (int i = 0; i < CLIENTS; i++)
        child_join(clients[i]);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_death_is_reported_though_the_idle_link_was_closed(void)
{
    struct child *clients[CLIENTS];
    tp_endpoint *endpoint = serve_clients(clients, be_client, TP_PEER_EVENTS);
    for (int i = 0; i < CLIENTS; i++)
        child_kill(clients[i]);
    assert_all_clients_gone(endpoint, TP_ERR_PEER_DEAD);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_multi_receive_that_took_a_waiting_message_learns_of_a_death(void)
{
    static char buffer[8];
    struct child *clients[CLIENTS];
    tp_endpoint *endpoint = serve_clients(clients, be_client, 0);
    for (tp_peer *peer = NULL; (peer = tp_peer_next(endpoint, peer));)
        finish(endpoint, tp_recv_multi(endpoint, peer, buffer, sizeof buffer, 1, NULL));
    for (int i = 0; i < CLIENTS; i++)
        child_kill(clients[i]);
    for (int i = 0; i < CLIENTS; i++)
        assert_status(await_completion(endpoint).status, TP_ERR_PEER_DEAD);
    assert_status(tp_close(endpoint), TP_OK);
}

/* Its endpoint has no thread, so the SHUTDOWN that it is sent stays unanswered. */
static void compute_through_the_close(struct child *server, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(NO_THREAD));
    tp_peer *peer = hear_card(server, endpoint);
    finish(endpoint, tp_send(peer, NULL, 0, 0, 0, TP_SYNC, NULL));
    signal_step(server);
    await_step(server);
    tp_completion outcome = await_outcome(endpoint, tp_recv(endpoint, peer, NULL, 0, 0, 0, 0, NULL));
    assert_status_at(outcome.status, TP_ERR_PEER_CLOSED, outcome.error, __FILE__, __LINE__);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_close_behind_an_unanswered_shutdown_is_not_taken_for_a_death(void)
{
    struct child *clients[CLIENTS];
    assert_status(tp_close(serve_clients(clients, compute_through_the_close, TP_PEER_EVENTS)), TP_OK);
    for (int i = 0; i < CLIENTS; i++) {
        signal_step(clients[i]);
        child_join(clients[i]);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        with_and_without_thread(a_rank_reaches_more_peers_than_it_has_descriptors),
        with_and_without_thread(a_rank_is_reached_by_more_peers_than_it_has_descriptors),
        with_and_without_thread(a_peer_can_leave_while_its_idle_link_is_being_closed),
        with_and_without_thread(a_death_is_reported_though_the_idle_link_was_closed),
        with_thread(a_multi_receive_that_took_a_waiting_message_learns_of_a_death),
        with_and_without_thread(a_close_behind_an_unanswered_shutdown_is_not_taken_for_a_death),
    };
    return run_tests_matching(tests, argc, argv);
}
