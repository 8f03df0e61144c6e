/* Links break, and fabrics go down, under checked traffic.
 *
 * The long form: test_breaks BREAKS [SEED], for each of the soaks. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traffic.h"

#define FAULTY BUILD_DIR "/test-modules/libtransport-faulty.so"

static unsigned long breaks_wanted = 400, first_seed = 1;

struct weather {
    const char *providers, *over;
    unsigned long seed, break_every, stall_every, down_after;
    const char *more; /* another setting, or NULL */
};

static tp_endpoint *open_in(const struct weather *weather, bool leads)
{
    char settings[6][512];
    snprintf(settings[0], sizeof *settings, "TRANSPORT_PROVIDERS=%s", weather->providers);
    snprintf(settings[1], sizeof *settings, "TRANSPORT_FAULTY_OVER=%s", weather->over);
    snprintf(settings[2], sizeof *settings, "TRANSPORT_FAULTY_SEED=%lu", 2 * weather->seed + leads);
    snprintf(settings[3], sizeof *settings, "TRANSPORT_FAULTY_BREAK_EVERY=%lu", weather->break_every);
    snprintf(settings[4], sizeof *settings, "TRANSPORT_FAULTY_STALL_EVERY=%lu", weather->stall_every);
    snprintf(settings[5], sizeof *settings, "TRANSPORT_FAULTY_DOWN_AFTER=%lu",
             leads ? weather->down_after : 0);
    return open_endpoint(SETTINGS(settings[0], settings[1], settings[2], settings[3], settings[4],
                                  settings[5], weather->more));
}

static void follow(struct child *parent, void *argument)
{
    const struct weather *weather = argument;
    tp_endpoint *endpoint = open_in(weather, false);
    struct traffic *traffic = traffic_start(endpoint, swap_cards(parent, endpoint), weather->seed, false);
    while (traffic_round(traffic, true)) {
    }
    traffic_end(traffic, parent);
}

/* Keeps the traffic up until the link has been replaced so often, and a little longer. */
static tp_peer_info lead(struct weather weather, uint64_t reconnects)
{
    struct child *child = child_start(NULL, follow, &weather);
    tp_endpoint *endpoint = open_in(&weather, true);
    tp_peer *peer = swap_cards(child, endpoint);
    struct traffic *traffic = traffic_start(endpoint, peer, weather.seed, true);
    while (traffic_round(traffic, query_peer(peer).counters.reconnects < reconnects)) {
    }
    tp_peer_info info = query_peer(peer);
    traffic_end(traffic, child);
    child_join(child);
    return info;
}

static void soak(const char *over, unsigned long break_every, const char *more)
{
    tp_peer_info info =
        lead((struct weather){FAULTY, over, first_seed, break_every, 60, 0, more}, breaks_wanted);
    assert_string_equal(info.provider, "faulty");
    print_message("%lu links replaced; %lu messages and %lu bytes received\n", info.counters.reconnects,
                  info.counters.messages_received, info.counters.bytes_received);
}

static void shm_traffic_survives_breaks(void **state)
{
    (void)state;
    soak("shm", 50, NULL);
}

static void socket_traffic_survives_breaks(void **state)
{
    (void)state;
    soak("sockets", 50, NULL);
}

static void traffic_past_the_cap_survives_breaks(void **state)
{
    (void)state;
    soak("shm", 100, "TRANSPORT_UNEXPECTED_LIMIT=16K");
}

static void witnessed_links_survive_breaks(void **state)
{
    (void)state;
    soak("shm", 50, "TRANSPORT_FAULTY_WITNESSED=on");
}

static void fail_over(const char *providers, const char *over, const char *next)
{
    static int warnings_so_far; /* a process gives one in its life */
    char own_warning[64];
    snprintf(own_warning, sizeof own_warning, ":%d] warning: falling back to", getpid());
    for (unsigned long seed = first_seed; seed < first_seed + 1 + breaks_wanted / 50; seed++) {
        capture_begin();
        tp_peer_info info =
            lead((struct weather){providers, over, seed, 0, 0, 12 + seed * 37 % 400, NULL}, 1);
        const char *warnings = capture_end();
        assert_string_equal(info.provider, next);
        assert_int_equal(info.counters.fallbacks, 1);
        assert_contains(info.detail, "the faulty link broke");
        warnings_so_far += count_occurrences(warnings, own_warning);
        assert_int_equal(warnings_so_far, 1);
    }
}

static void traffic_moves_to_sockets(void **state)
{
    (void)state;
    fail_over(FAULTY ",sockets", "shm", "sockets");
}

static void traffic_moves_to_a_link_that_cannot_break(void **state)
{
    (void)state;
    fail_over(FAULTY ",shm", "sockets", "shm");
}

static const struct weather last_route = {FAULTY ",sockets", "shm", 1, 0, 0, 200, "TRANSPORT_TIMEOUT=1"};

static void be_cut_off(struct child *parent, void *argument)
{
    struct weather weather = last_route;
    (void)argument;
    weather.providers = FAULTY;
    weather.more = "TRANSPORT_INTERFACES=203.0.113.0/24"; /* so that no socket can serve */
    tp_endpoint *endpoint = open_in(&weather, false);
    swap_cards(parent, endpoint);
    serve_until_step(parent, endpoint);
    tp_close(endpoint);
}

static void stand_by(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=sockets"));
    tp_peer *peer = swap_cards(parent, endpoint);
    receive_pattern(endpoint, peer, 100, 1);
    send_pattern(endpoint, peer, 300000, 2);
    assert_status(tp_close(endpoint), TP_OK);
}

static void with_no_route_left_only_that_peer_fails(void **state)
{
    static char bytes[100000];
    (void)state;
    struct child *lost = child_start(NULL, be_cut_off, NULL), *other = child_start(NULL, stand_by, NULL);
    tp_endpoint *endpoint = open_in(&last_route, true);
    tp_peer *peer = swap_cards(lost, endpoint), *bystander = swap_cards(other, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    assert_status(tp_recv(endpoint, peer, NULL, 0, 1, 0, 0, NULL), TP_PENDING);
    assert_status(tp_send(peer, bytes, sizeof bytes, 1, 0, 0, NULL), TP_PENDING);
    int pending = 2;
    for (unsigned i = 0; i < last_route.down_after; i++, pending++)
        assert_status(tp_send(peer, bytes, 8, 1, 0, TP_SYNC, NULL), TP_PENDING);
    assert_status(tp_flush(peer, 0, NULL), TP_PENDING);
    for (pending++; pending > 0; pending--) {
        tp_completion completion = await_completion(endpoint);
        assert_status(completion.status, TP_ERR_UNREACHABLE);
        assert_contains(completion.error, "faulty: the fabric is down");
    }
    assert_status(tp_send(peer, bytes, 8, 1, 0, 0, NULL), TP_ERR_UNREACHABLE);
    send_pattern(endpoint, bystander, 100, 1);
    receive_pattern(endpoint, bystander, 300000, 2);
    assert_status(tp_close(endpoint), TP_OK);
    signal_step(lost);
    child_join(lost);
    child_join(other);
}

/* The sends complete, but the peer is stopped, and the fabric may go down too. */
static void close_with_sends_under_way(unsigned long down_after)
{
    struct weather weather = last_route;
    weather.down_after = down_after;
    struct child *child = child_start(NULL, be_cut_off, NULL);
    tp_endpoint *endpoint = open_in(&weather, true);
    tp_peer *peer = swap_cards(child, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    assert_status(await_outcome(endpoint, tp_send(peer, NULL, 0, 1, 0, TP_DELIVERED, NULL)).status, TP_OK);
    assert_int_equal(kill(child->pid, SIGSTOP), 0);
    assert_int_equal(waitpid(child->pid, NULL, WUNTRACED), child->pid);
    for (int i = 0; i < 100; i++)
        assert_true(tp_send(peer, NULL, 0, 1, 0, 0, NULL) >= 0);
    capture_begin();
    int status = tp_close(endpoint);
    assert_contains(capture_end(), "may be lost");
    assert_status(status, TP_ERR_TIMEOUT);
    child_kill(child);
}

static void close_tells_if_a_completed_send_may_be_lost(void **state)
{
    (void)state;
    close_with_sends_under_way(0);
    close_with_sends_under_way(50);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        breaks_wanted = strtoul(argv[1], NULL, 10);
    if (argc > 2)
        first_seed = strtoul(argv[2], NULL, 10);
    const struct CMUnitTest tests[] = {
        support_test(shm_traffic_survives_breaks),
        support_test(socket_traffic_survives_breaks),
        support_test(traffic_past_the_cap_survives_breaks),
        support_test(witnessed_links_survive_breaks),
        support_test(traffic_moves_to_sockets),
        support_test(traffic_moves_to_a_link_that_cannot_break),
        support_test(with_no_route_left_only_that_peer_fails),
        support_test(close_tells_if_a_completed_send_may_be_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
