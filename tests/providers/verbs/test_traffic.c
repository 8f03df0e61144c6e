/* Traffic over the verbs providers, and what it survives. Runs in the virtual machine.
 * Usage: verbs_test_traffic [PROVIDER [TEST-PATTERN]]; STOP_SECONDS sets how long peers stay stopped. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sides.h"

BOTH_SIDES(sizes_around_each_threshold_arrive_with_unequal_packets)
{
    struct side side = meet(other, other->pid ? NULL : SETTINGS("TRANSPORT_VERBS_PACKET_SIZE=2K"));
    for (size_t length = 0; length < 2100; length += length < 160 || (length > 230 && length < 1970) ? 13 : 1)
        pass_pattern(side, length, length);
    const size_t thresholds[] = {32 * KIB, 256 * KIB, MIB};
    for (int i = 0; i < 9; i++)
        pass_pattern(side, thresholds[i / 3] - 1 + i % 3, i);
    pass_pattern(side, 17 * MIB, 0); /* more pieces than a send queue holds */
    assert_first_link(side.peer);
    part(side);
}

BOTH_SIDES(a_small_message_costs_one_work_request)
{
    enum { ROUNDS = 200 };
    struct side side = meet(other, NULL);
    long before = 0;
    for (int round = -1; round < ROUNDS; round++) {
        pass_pattern(side, 8, 0);
        if (is_parent(side))
            receive_pattern(side.endpoint, side.peer, 8, 0);
        else
            send_pattern(side.endpoint, side.peer, 8, 0);
        before = round < 0 && is_parent(side) ? sends_received(1) : before;
    }
    if (is_parent(side)) {
        long requests = sends_received(1) - before;
        print_message("%d messages took %ld work requests\n", ROUNDS, requests);
        assert_in_range(requests, ROUNDS, ROUNDS + ROUNDS / 20);
    }
    part(side);
}

BOTH_SIDES(two_adapters_both_carry_a_message)
{
    tp_endpoint *endpoint =
        open_endpoint(SETTINGS("TRANSPORT_CONF=/dev/null", "TRANSPORT_PROVIDERS=verbs-ucm"));
    struct side side = {other, endpoint, swap_cards(other, endpoint)};
    char *buffer = malloc(4 * MIB);
    bool both = false;
    for (double end = deadline(); !both; assert_before(end)) {
        long before[] = {rail_counter(0, "sent_pkts"), rail_counter(1, "sent_pkts")};
        pass_buffer(side, buffer, 4 * MIB, 1);
        if (is_parent(side)) {
            await_step(other);
            /* The message is 1024 packets, and a rail's probe 256. */
            both = rail_counter(0, "sent_pkts") - before[0] > 350 &&
                   rail_counter(1, "sent_pkts") - before[1] > 350;
            tell(other, &both, sizeof both);
        } else {
            signal_step(other);
            hear(other, &both, sizeof both);
        }
    }
    free(buffer);
    part(side);
}

static void echo(struct child *parent, void *settings)
{
    struct side side = meet(parent, settings);
    for (uint64_t tag = 0;; tag++) {
        receive_pattern(side.endpoint, side.peer, 20 * KIB, tag);
        send_pattern(side.endpoint, side.peer, 20 * KIB, tag);
    }
}

static void assert_echo(struct side side, uint64_t tag)
{
    send_pattern(side.endpoint, side.peer, 20 * KIB, tag);
    receive_pattern(side.endpoint, side.peer, 20 * KIB, tag);
}

static void a_killed_peer_gives_an_error_within_two_seconds(void **state)
{
    (void)state;
    struct side side = meet(child_start(NULL, echo, NULL), NULL);
    assert_echo(side, 0);
    assert_status(tp_recv(side.endpoint, side.peer, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    child_kill(side.other);
    double start = seconds_now();
    assert_status(await_completion(side.endpoint).status, TP_ERR_PEER_DEAD);
    print_message("the error came after %.3f s\n", seconds_now() - start);
    assert_true(seconds_now() - start < 2);
    tp_close(side.endpoint);
}

enum { STOPPED_PEERS = 4, BACKLOG = 40, BACKLOG_LENGTH = 1000 };
#define FEW_BUFFERS                                                                                          \
    SETTINGS("TRANSPORT_VERBS_MEMORY=16K", "TRANSPORT_VERBS_RETRY_MS=1000", "TRANSPORT_TIMEOUT=4")

static void stop_then_receive(struct child *parent, void *argument)
{
    (void)argument;
    struct side side = meet(parent, FEW_BUFFERS);
    pass_pattern(side, 8, 0);
    serve_until_step(parent, side.endpoint);
    raise(SIGSTOP);
    for (int i = 0; i < BACKLOG; i++)
        pass_pattern(side, BACKLOG_LENGTH, 1);
    serve_until_step(parent, side.endpoint);
}

/* The stopped peers' receive queues run dry, and their links keep all three send buffers. Soft-RoCE
 * spends its retries meanwhile, so a link may be replaced. */
static void stopped_peers_give_no_error_and_starve_nobody(void **state)
{
    (void)state;
    struct child *stopped[STOPPED_PEERS];
    for (int i = 0; i < STOPPED_PEERS; i++)
        stopped[i] = child_start(NULL, stop_then_receive, NULL);
    struct side live = meet(child_start(NULL, echo, NULL), FEW_BUFFERS);
    char payload[BACKLOG_LENGTH];
    pattern_fill(payload, sizeof payload, 1);
    for (int i = 0; i < STOPPED_PEERS; i++) {
        tp_peer *peer = swap_cards(stopped[i], live.endpoint);
        send_pattern(live.endpoint, peer, 8, 0);
        signal_step(stopped[i]);
        assert_int_equal(waitpid(stopped[i]->pid, NULL, WUNTRACED), stopped[i]->pid);
        for (int sent = 0; sent < BACKLOG; sent++) {
            unsigned flags = sent < BACKLOG - 1 ? TP_SILENT : TP_SYNC;
            assert_true(tp_send(peer, payload, sizeof payload, 1, 0, flags, NULL) >= 0);
            assert_int_equal(tp_poll(live.endpoint, NULL, 0), 0);
        }
    }
    const char *seconds = getenv("STOP_SECONDS");
    double end = seconds_now() + (seconds ? strtod(seconds, NULL) : 3);
    tp_completion completion;
    for (uint64_t tag = 0; seconds_now() < end; tag++) {
        assert_echo(live, tag);
        assert_int_equal(tp_wait(live.endpoint, &completion, 1, 300), 0);
    }
    for (int i = 0; i < STOPPED_PEERS; i++) {
        kill(stopped[i]->pid, SIGCONT);
        assert_string_equal(query_peer(finish(live.endpoint, TP_PENDING).peer).provider, provider);
    }
    for (int i = 0; i < STOPPED_PEERS; i++) {
        signal_step(stopped[i]);
        child_join(stopped[i]);
    }
    child_kill(live.other);
    tp_close(live.endpoint);
}

static void the_same_holds_on_an_adapter_with_no_inline_sends(void **state)
{
    adapter_profile("hfi1");
    stopped_peers_give_no_error_and_starve_nobody(state);
}

static void close_inherited_and_open_anew(struct child *parent, void *inherited)
{
    tp_close(inherited);
    struct side side = meet(parent, NULL);
    pass_pattern(side, MIB, 0);
    assert_first_link(side.peer);
    part(side);
}

static void a_forked_child_leaves_its_parent_unharmed(void **state)
{
    (void)state;
    struct side first = meet(child_start(NULL, echo, NULL), NULL);
    assert_echo(first, 0);
    struct child *forked = child_start(NULL, close_inherited_and_open_anew, first.endpoint);
    struct side second = {forked, first.endpoint, swap_cards(forked, first.endpoint)};
    pass_pattern(second, MIB, 0);
    signal_step(forked);
    serve_until_step(forked, first.endpoint);
    assert_echo(first, 1);
    child_join(forked);
    assert_echo(first, 2);
    assert_first_link(first.peer);
    child_kill(first.other);
    tp_close(first.endpoint);
}

/* Both verbs providers are open, as they are by default. */
static void talk_under_limit(struct child *parent, size_t limit, size_t length, const char *expected)
{
    limit_memlock(limit);
    capture_begin();
    tp_endpoint *endpoint =
        open_endpoint(SETTINGS("TRANSPORT_CONF=/dev/null", "TRANSPORT_PROVIDERS=verbs-ucm,verbs-cm,sockets"));
    bool sends;
    hear(parent, &sends, sizeof sends);
    tp_peer *peer = swap_cards(parent, endpoint);
    /* A few small buffers are slow on a loaded host, and complete_all() is the most patient. */
    void *buffer = calloc(length, 1);
    if (sends)
        pattern_fill(buffer, length, 0);
    int posted = sends ? tp_send(peer, buffer, length, 0, 0, TP_SYNC, NULL)
                       : tp_recv(endpoint, peer, buffer, length, 0, 0, 0, NULL);
    assert_status(posted, TP_PENDING);
    complete_all(&endpoint, 1, 1);
    assert_pattern(buffer, length, 0);
    free(buffer);
    assert_string_equal(query_peer(peer).provider, expected);
    signal_step(parent);
    serve_until_step(parent, endpoint);
    tp_close(endpoint);
}

static void talk_under_64_kib(struct child *parent, void *argument)
{
    (void)argument;
    talk_under_limit(parent, 64 * KIB, 64 * MIB, "verbs-ucm");
    assert_string_equal(capture_end(), "");
}

static void talk_under_zero(struct child *parent, void *argument)
{
    (void)argument;
    talk_under_limit(parent, 0, MIB, "sockets");
    const char *said = capture_end();
    print_message("%s", said);
    assert_int_equal(count_occurrences(said, "\n"), 1);
    assert_contains(said, "the memlock limit is 0 KiB and verbs needs 64 KiB");
    assert_contains(said, "ulimit -l");
}

static void run_pair(child_main *talk)
{
    struct child *pair[] = {child_start(NULL, talk, NULL), child_start(NULL, talk, NULL)};
    tp_card cards[2];
    for (int i = 0; i < 2; i++) {
        tell(pair[i], &(bool){i}, sizeof(bool));
        hear(pair[i], &cards[i], sizeof *cards);
    }
    for (int i = 0; i < 2; i++)
        tell(pair[i], &cards[1 - i], sizeof *cards);
    while (!has_told(pair[0]) && !has_told(pair[1]))
        sleep_ms(50);
    for (int i = 0; i < 2; i++)
        await_step(pair[i]);
    for (int i = 0; i < 2; i++)
        signal_step(pair[i]);
    for (int i = 0; i < 2; i++)
        child_join(pair[i]);
}

static void with_memlock_at_64_kib_64_mib_arrive(void **state)
{
    (void)state;
    run_pair(talk_under_64_kib);
}

static void with_memlock_at_0_one_line_says_why_sockets_take_over(void **state)
{
    (void)state;
    run_pair(talk_under_zero);
}

BOTH_SIDES(a_stream_outlives_its_link_going_down)
{
    capture_begin();
    struct side side =
        meet(other, SETTINGS("TRANSPORT_VERBS_RETRY_MS=1000", "TRANSPORT_PROVIDERS=fabric,sockets"));
    for (uint64_t tag = 0; tag < 60; tag++) {
        if (tag == 25 && is_parent(side)) {
            assert_first_link(side.peer);
            shell("ip link set rail1 down");
        }
        pass_pattern(side, tag % 10 == 9 ? MIB : 100 * tag, tag);
    }
    assert_string_equal(query_peer(side.peer).provider, "sockets");
    const char *said = capture_end();
    print_message("%s", said);
    assert_int_equal(count_occurrences(said, "\n"), 1);
    assert_contains(said, "sockets");
    part(side);
}

static int restore_rail(void **state)
{
    raise_rail();
    return support_teardown(state);
}

int main(int argc, char **argv)
{
    cmocka_set_test_filter(argc > 2 ? argv[2] : "*");
    const struct CMUnitTest for_each[] = {
        support_test(sizes_around_each_threshold_arrive_with_unequal_packets),
        support_test(a_killed_peer_gives_an_error_within_two_seconds),
        support_test(stopped_peers_give_no_error_and_starve_nobody),
        support_test(a_forked_child_leaves_its_parent_unharmed),
        cmocka_unit_test_teardown(a_stream_outlives_its_link_going_down, restore_rail),
    };
    const struct CMUnitTest once[] = {
        profile_test(the_same_holds_on_an_adapter_with_no_inline_sends),
        support_test(two_adapters_both_carry_a_message),
        support_test(a_small_message_costs_one_work_request),
        support_test(with_memlock_at_64_kib_64_mib_arrive),
        support_test(with_memlock_at_0_one_line_says_why_sockets_take_over),
    };
    provider = argc > 1 ? argv[1] : "verbs-ucm";
    /* A warning is printed only once in a process and the children that it forks later, so the test that
     * takes the link down runs last. */
    int failures = strcmp(provider, "verbs-ucm") == 0 ? cmocka_run_group_tests(once, NULL, NULL) : 0;
    return failures + cmocka_run_group_tests_name(provider, for_each, NULL, NULL);
}
