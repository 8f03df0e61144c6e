/* A fabric goes down: traffic moves to the next route, or else that peer alone fails.
 *
 * The long form: test_fallback ROUNDS [SEED]. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/faults.h"
#include "tests/support/traffic.h"

static unsigned long rounds = 9, first_seed = 1;

static void fail_over(const char *providers, const char *over, const char *next)
{
    static int warnings_so_far; /* a process gives one in its life */
    char own_warning[64];
    snprintf(own_warning, sizeof own_warning, ":%d] warning: falling back to", getpid());
    for (unsigned long seed = first_seed; seed < first_seed + rounds; seed++) {
        capture_begin();
        tp_peer_info info =
            run_faulty_traffic((struct faults){providers, over, seed, 0, 0, 12 + seed * 37 % 400, NULL}, 1);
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
    tp_endpoint *endpoint = open_faulty(&LAST_ROUTE, true);
    tp_peer *peer = swap_cards(lost, endpoint), *bystander = swap_cards(other, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    assert_status(tp_recv(endpoint, peer, NULL, 0, 1, 0, 0, NULL), TP_PENDING);
    assert_status(tp_send(peer, bytes, sizeof bytes, 1, 0, 0, NULL), TP_PENDING);
    int pending = 2;
    for (unsigned i = 0; i < LAST_ROUTE.down_after; i++, pending++)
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

static void keep_traffic_up_until_it_is_on(const char *provider, struct traffic *traffic, tp_peer *peer)
{
    double end = deadline();
    do {
        if (seconds_now() > end)
            fail_msg("the traffic stays on %s", query_peer(peer).provider);
        traffic_round(traffic, true);
    } while (strcmp(query_peer(peer).provider, provider) != 0);
}

static void traffic_returns_to_the_better_route(void **state)
{
    (void)state;
    char setting[] = "TRANSPORT_FAULTY_DOWN_WHILE=/tmp/fabric-down-XXXXXX", *flag = strchr(setting, '/');
    close(mkstemp(flag));
    unlink(flag);
    setenv("TRANSPORT_TIMEOUT", "3", 1);
    struct faults faults = {FAULTY ",sockets", "shm", first_seed, .more = setting};
    struct child *child = child_start(NULL, follow_faulty_traffic, &faults);
    tp_endpoint *endpoint = open_faulty(&faults, true);
    unsetenv("TRANSPORT_TIMEOUT");
    tp_peer *peer = swap_cards(child, endpoint);
    struct traffic *traffic = traffic_start(endpoint, peer, faults.seed, child);
    keep_traffic_up_until_it_is_on("faulty", traffic, peer);
    for (unsigned outages = 1; outages <= 2; outages++) {
        close(creat(flag, 0600));
        keep_traffic_up_until_it_is_on("sockets", traffic, peer);
        unlink(flag);
        keep_traffic_up_until_it_is_on("faulty", traffic, peer);
        assert_int_equal(query_peer(peer).counters.fallbacks, outages);
    }
    traffic_round(traffic, false);
    traffic_end(traffic, child);
    child_join(child);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        rounds = strtoul(argv[1], NULL, 10);
    if (argc > 2)
        first_seed = strtoul(argv[2], NULL, 10);
    const struct CMUnitTest tests[] = {
        support_test(traffic_moves_to_sockets),
        support_test(traffic_moves_to_a_link_that_cannot_break),
        support_test(with_no_route_left_only_that_peer_fails),
        support_test(traffic_returns_to_the_better_route),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
