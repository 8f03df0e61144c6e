/* What many peers and long bursts cost an adapter, by count. Runs in the virtual machine.
 * DIALLERS and RANKS set the sizes. */
#include <stdlib.h>
#include <string.h>

#include "sides.h"

enum { PEERS_MAX = 1000, RANKS_MAX = 64 };

#define SMALL "TRANSPORT_VERBS_MEMORY=256K", NO_THREAD
#define EVERY_ROUTE "TRANSPORT_CONF=/dev/null", "TRANSPORT_PROVIDERS=verbs-ucm,verbs-cm,sockets"

struct crowd {
    int count;
    const char *const *settings;
    bool may_fall_back;
};

static tp_endpoint *members[PEERS_MAX];
static tp_peer *peers[PEERS_MAX];

/* Many endpoints in one process. Each sends to the parent at its first step, and polls until its second. */
static void be_crowd(struct child *parent, void *argument)
{
    const struct crowd *crowd = argument;
    tp_card card;
    hear(parent, &card, sizeof card);
    for (int i = 0; i < crowd->count; i++)
        members[i] = crowd->settings
                         ? open_endpoint(crowd->settings)
                         : open_rail(1, SETTINGS(SMALL, "TRANSPORT_PROVIDERS=fabric,sockets",
                                                 crowd->may_fall_back ? "TRANSPORT_TIMEOUT=6" : NULL));
    adapter_counts = (struct adapter_counts){0};
    signal_step(parent);
    for (int i = 0; i < crowd->count; i++)
        assert_true(tp_send(add_peer(members[i], &card), "", 1, 0, 0, TP_SILENT, NULL) >= 0);
    while (!has_told(parent)) {
        for (int i = 0; i < crowd->count; i++)
            assert_int_equal(tp_poll(members[i], NULL, 0), 0);
    }
    await_step(parent);
    tell(parent, &adapter_counts, sizeof adapter_counts);
    await_step(parent);
}

/* Is busy while the crowd connects, and then hears from each of it. */
static struct child *gather(tp_endpoint **endpoint, struct crowd crowd, const char *const *settings)
{
    struct child *child = child_start(NULL, be_crowd, &crowd);
    *endpoint = crowd.settings ? open_endpoint(settings) : open_rail(0, settings);
    adapter_counts = (struct adapter_counts){0};
    tell_card(child, *endpoint);
    while (!has_told(child))
        sleep_ms(50);
    await_step(child);
    sleep_ms(1000);
    for (int i = 0; i < crowd.count; i++) {
        char byte;
        peers[i] = finish(*endpoint, tp_recv(*endpoint, NULL, &byte, 1, 0, 0, 0, NULL)).peer;
        if (!crowd.may_fall_back)
            assert_first_link(peers[i]);
    }
    return child;
}

/* Returns the crowd's counts. */
static struct adapter_counts dismiss(struct child *child, tp_endpoint *endpoint)
{
    struct adapter_counts counts;
    signal_step(child);
    hear(child, &counts, sizeof counts);
    child_kill(child);
    tp_close(endpoint);
    return counts;
}

#define TARGET SETTINGS(NO_THREAD, "TRANSPORT_PROVIDERS=fabric,sockets", "TRANSPORT_TIMEOUT=120")

/* The profile is one that cannot resize its completion queue. */
static void a_crowd_makes_one_queue_pair_each_and_a_burst_to_it_one_request_each(void **state)
{
    (void)state;
    const char *text = getenv("DIALLERS");
    int count = text ? (int)strtol(text, NULL, 10) : 112, descriptors = count_descriptors(0);
    tp_endpoint *endpoint;
    adapter_profile("bnxt_re");
    struct child *child = gather(&endpoint, (struct crowd){.count = count}, TARGET);
    print_message("%d diallers made %ld queue pairs\n", count, adapter_counts.queue_pairs);
    assert_int_equal(adapter_counts.queue_pairs, count);
    for (double end = deadline(); count_descriptors(0) > descriptors + 100; assert_before(end))
        tp_wait(endpoint, NULL, 0, 50);

    static char payload[16000];
    adapter_counts.requests = 0;
    for (int i = 0; i < 100; i++)
        assert_true(tp_send(peers[i], payload, sizeof payload, 0, 0, TP_SILENT, NULL) >= 0);
    tp_poll(endpoint, NULL, 0);
    print_message("100 sends took %ld work requests\n", adapter_counts.requests);
    assert_in_range(adapter_counts.requests, 100, 110);
    assert_int_equal(dismiss(child, endpoint).queue_pairs, count);
}

static void a_busy_peer_is_not_dialled_over_a_second_fabric(void **state)
{
    (void)state;
    tp_endpoint *endpoint;
    const char *const *settings = SETTINGS(SMALL, EVERY_ROUTE);
    struct child *child = gather(&endpoint, (struct crowd){4, .settings = settings}, settings);
    struct adapter_counts counts = dismiss(child, endpoint);
    assert_int_equal(counts.queue_pairs, 4);
    assert_int_equal(counts.path_queries, 0);
}

/* The kernel drops the requests beyond the backlog in silence, and repeats them only after seconds. Sockets
 * serve until the next look at the better route, which is after a sixth of the timeout. */
static void cm_outlasts_a_full_backlog(void **state)
{
    (void)state;
    tp_endpoint *endpoint;
    provider = "verbs-cm";
    shell("echo 2 >/proc/sys/net/rdma_ucm/max_backlog");
    struct child *child = gather(&endpoint, (struct crowd){4, .may_fall_back = true}, TARGET);
    for (int i = 0; i < 4; i++) {
        for (double end = deadline(); strcmp(query_peer(peers[i]).provider, provider) != 0;
             assert_before(end))
            tp_wait(endpoint, NULL, 0, 50);
    }
    dismiss(child, endpoint);
}

static int restore_backlog(void **state)
{
    provider = "verbs-ucm";
    shell("echo 1024 >/proc/sys/net/rdma_ucm/max_backlog");
    return support_teardown(state);
}

/* It ends without closing, since each close would wait for peers that this same thread must poll. */
static void exchange_all_to_all(struct child *parent, void *argument)
{
    (void)parent, (void)argument;
    const char *text = getenv("RANKS");
    int count = text ? (int)strtol(text, NULL, 10) : 12, pending = 0;
    adapter_room = (unsigned)count / 4;
    adapter_counts = (struct adapter_counts){0};
    capture_begin();
    for (int i = 0; i < count; i++)
        members[i] = open_rail(i % 2, SETTINGS(SMALL, "TRANSPORT_PROVIDERS=fabric,sockets"));
    static int received[RANKS_MAX][RANKS_MAX], numbers[RANKS_MAX];
    for (int i = 0; i < count; i++) {
        numbers[i] = i + 1;
        for (int step = 1; step < count; step++) {
            int other = (i + step) % count;
            tp_peer *peer = add_peer(members[i], tp_endpoint_card(members[other]));
            pending +=
                tp_recv(members[i], peer, &received[i][other], sizeof(int), 0, 0, 0, NULL) == TP_PENDING;
            pending += tp_send(peer, &numbers[i], sizeof(int), 0, 0, 0, NULL) == TP_PENDING;
        }
    }
    complete_all(members, count, pending);
    for (int i = 0; i < count * count; i++)
        assert_int_equal(received[i / count][i % count], i / count == i % count ? 0 : i % count + 1);
    assert_string_equal(capture_end(), ""); /* a fallback would have said so */
    print_message("%d ranks made %ld queue pairs\n", count, adapter_counts.queue_pairs);
    assert_true(adapter_counts.refused_queue_pairs > 0 && adapter_counts.queue_pairs >= count * (count - 1));
}

static void an_all_to_all_stays_on_verbs_with_room_for_few_queue_pairs(void **state)
{
    (void)state;
    child_join_within(child_start(NULL, exchange_all_to_all, NULL), 6 * PATIENCE_MS);
}

BOTH_SIDES(a_burst_to_a_busy_peer_is_never_turned_away)
{
    enum { BURST = 300 };
    struct side side = meet(other, SETTINGS(NO_THREAD));
    pass_pattern(side, 8, 0);
    long before = rail_counter(0, "rcvd_rnr_err");
    char payload[8];
    pattern_fill(payload, sizeof payload, 1);
    if (is_parent(side)) {
        await_step(other);
        for (int i = 0; i < BURST; i++) {
            assert_true(tp_send(side.peer, payload, sizeof payload, 1, 0, TP_SILENT, NULL) >= 0);
            tp_poll(side.endpoint, NULL, 0);
        }
        tp_wait(side.endpoint, NULL, 0, 200);
        assert_int_equal(rail_counter(0, "rcvd_rnr_err"), before);
        signal_step(other);
    } else {
        signal_step(other);
        await_step(other);
        for (int i = 0; i < BURST; i++)
            pass_pattern(side, sizeof payload, 1);
    }
    part(side);
}

/* Sockets between the two addresses use the loopback interface, and the fabric does not. */
BOTH_SIDES(an_outage_of_the_liveness_network_leaves_the_link_alone)
{
    struct side side = meet(other, SETTINGS("TRANSPORT_TIMEOUT=3"));
    pass_pattern(side, 8, 0);
    if (is_parent(side)) {
        int descriptors = count_descriptors(0);
        shell("tc qdisc add dev lo root netem loss 100%%");
        for (double end = deadline(); count_descriptors(0) >= descriptors; assert_before(end))
            tp_wait(side.endpoint, NULL, 0, 100);
    }
    pass_pattern(side, 8, 1);
    assert_first_link(side.peer);
    if (!is_parent(side)) {
        signal_step(other);
        await_step(other);
        return;
    }
    /* With no socket left, a probe finds the death. */
    await_step(other);
    shell("tc qdisc del dev lo root");
    int posted = tp_recv(side.endpoint, side.peer, NULL, 0, 0, 0, 0, NULL);
    child_kill(other);
    assert_status(await_outcome(side.endpoint, posted).status, TP_ERR_PEER_DEAD);
    tp_close(side.endpoint);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        profile_test(a_crowd_makes_one_queue_pair_each_and_a_burst_to_it_one_request_each),
        support_test(a_busy_peer_is_not_dialled_over_a_second_fabric),
        cmocka_unit_test_teardown(cm_outlasts_a_full_backlog, restore_backlog),
        profile_test(an_all_to_all_stays_on_verbs_with_room_for_few_queue_pairs),
        support_test(a_burst_to_a_busy_peer_is_never_turned_away),
        support_test(an_outage_of_the_liveness_network_leaves_the_link_alone),
    };
    provider = "verbs-ucm";
    limit_descriptors(-1);
    return run_tests_matching(tests, argc, argv);
}
