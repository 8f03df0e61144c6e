/* Which peers count as dead: the killed and the silent, and never the stopped. */
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/echo.h"

enum { UNUSED_TAG = 1 << 30, SHORT_TIMEOUT = 6, SLACK_SECONDS = 1 };
#define SHORT_TIMEOUT_SETTING "TRANSPORT_TIMEOUT=6"
/* Only evidence can end a test that has this, never a deadline. */
#define ENDLESS_TIMEOUT_SETTING "TRANSPORT_TIMEOUT=3600"

static unsigned char large[ECHO_MAX];

static void assert_peer_died(tp_completion completion, pid_t pid)
{
    char number[16];
    snprintf(number, sizeof number, "%d", pid);
    assert_status(completion.status, TP_ERR_PEER_DEAD);
    assert_contains(completion.error, number);
}

static void a_death_fails_what_names_the_peer_and_nothing_else(void **state)
{
    struct echo victim = {0}, survivor = {0};
    echo_start(&victim);
    echo_start(&survivor);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ENDLESS_TIMEOUT_SETTING));
    tp_peer *peer = add_peer(endpoint, &victim.card);
    assert_echo(endpoint, peer, 8);

    pid_t pid = victim.child->pid;
    kill(pid, SIGSTOP);
    waitpid(pid, NULL, WUNTRACED);
    assert_status(tp_recv(endpoint, peer, NULL, 0, UNUSED_TAG, 0, 0, NULL), TP_PENDING);
    assert_status(tp_send(peer, large, sizeof large, UNUSED_TAG, 0, TP_SYNC, NULL), TP_PENDING);
    double start = seconds_now();
    child_kill(victim.child);
    assert_peer_died(await_completion(endpoint), pid);
    assert_peer_died(await_completion(endpoint), pid);
    print_message("reported after %.1f ms\n", (seconds_now() - start) * 1e3);
    assert_peer_died(await_outcome(endpoint, tp_send(peer, "x", 1, 0, 0, 0, NULL)), pid);

    assert_echoes_via(endpoint, add_peer(endpoint, &survivor.card), *state);
    tp_close(endpoint);
}

static void a_receive_learns_of_a_death_before_any_traffic(void **state)
{
    (void)state;
    struct echo victim = {0};
    echo_start(&victim);
    child_kill(victim.child);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ENDLESS_TIMEOUT_SETTING));
    tp_peer *peer = add_peer(endpoint, &victim.card);
    tp_completion outcome = await_outcome(endpoint, tp_recv(endpoint, peer, NULL, 0, 0, 0, 0, NULL));
    assert_true(outcome.status == TP_ERR_PEER_DEAD || outcome.status == TP_ERR_UNREACHABLE);
    assert_contains(outcome.error, *state);
    tp_close(endpoint);
}

static void a_silent_link_is_an_error_within_the_timeout(void **state)
{
    (void)state;
    struct echo echo = {.node = node_create(1)};
    echo_start(&echo);
    tp_endpoint *sender = open_endpoint(SETTINGS(SHORT_TIMEOUT_SETTING));
    tp_endpoint *receiver = open_endpoint(SETTINGS(SHORT_TIMEOUT_SETTING));
    tp_peer *to = add_peer(sender, &echo.card), *from = add_peer(receiver, &echo.card);
    assert_echo(sender, to, 8);
    assert_echo(receiver, from, 8);

    node_set_connected(echo.node, false);
    double start = seconds_now();
    assert_status(tp_send(to, "x", 1, UNUSED_TAG, 0, TP_SYNC, NULL), TP_PENDING);
    assert_status(tp_recv(receiver, from, NULL, 0, UNUSED_TAG, 0, 0, NULL), TP_PENDING);
    for (int failed = 0, turn = 0; failed < 2; turn++) {
        tp_completion completion;
        assert_true(seconds_now() - start < SHORT_TIMEOUT + SLACK_SECONDS);
        if (tp_wait(turn % 2 ? sender : receiver, &completion, 1, 5) == 0)
            continue;
        print_message("after %.1f s: %s\n", seconds_now() - start, completion.error);
        assert_true(completion.status < 0);
        assert_contains(completion.error, "node1");
        assert_contains(completion.error, "10.77.0.1");
        failed++;
    }
    tp_close(sender);
    tp_close(receiver);
}

static void a_silent_link_gives_way_to_another_network(void **state)
{
    (void)state;
    struct echo echo = {.node = node_create(1), .settings = SETTINGS("TRANSPORT_TIMEOUT=4")};
    node_add_link(echo.node, "spare");
    node_shell(echo.node,
               "ip route add default dev eth0; ip link set spare up; ip address add 10.78.0.1/24 dev spare");
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(echo.settings);
    tp_peer *peer = add_peer(endpoint, &echo.card);
    assert_echo(endpoint, peer, 8);

    shell("ip address add 10.78.0.2/24 dev spare && ip link set spare up");
    node_set_connected(echo.node, false);
    assert_echoes_via(endpoint, peer, "sockets");
    assert_int_equal(query_peer(peer).counters.reconnects, 1);
    tp_close(endpoint);
    shell("ip link delete spare"); /* the kernel would take it away only during a later test */
}

enum { BACKLOG = 128, BACKLOG_BYTES = 100000 };

static void stop_then_receive(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_TIMEOUT=1"));
    tell_card(parent, endpoint);
    tp_peer *peer = receive_pattern(endpoint, NULL, 8, 0);
    send_pattern(endpoint, peer, 8, 0); /* brings the credit with which the sender fills the buffers */
    raise(SIGSTOP);
    for (int i = 0; i < BACKLOG; i++)
        receive_pattern(endpoint, peer, BACKLOG_BYTES, 1);
    send_pattern(endpoint, peer, 0, 2);
    tp_close(endpoint);
}

static void assert_no_completion(tp_endpoint *endpoint, int for_ms)
{
    tp_completion completion;
    if (tp_wait(endpoint, &completion, 1, for_ms))
        fail_msg("while the peer was stopped: %s", completion.error);
}

static void a_stopped_peer_with_full_buffers_is_not_dead(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, stop_then_receive, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_TIMEOUT=1"));
    tp_peer *peer = hear_card(child, endpoint);
    send_pattern(endpoint, peer, 8, 0);
    receive_pattern(endpoint, peer, 8, 0);
    waitpid(child->pid, NULL, WUNTRACED);

    pattern_fill(large, BACKLOG_BYTES, 1);
    for (int i = 0; i < BACKLOG; i++)
        assert_true(tp_send(peer, large, BACKLOG_BYTES, 1, 0, TP_SILENT, NULL) >= 0);
    assert_no_completion(endpoint, 2200);
    kill(child->pid, SIGCONT);
    receive_pattern(endpoint, peer, 0, 2);
    assert_int_equal(query_peer(peer).counters.reconnects, 0);
    tp_close(endpoint);
    child_join(child);
}

/* A kernel that is short of memory drops what it had offered room for, and closes the window. */
static void stop_short_of_memory(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ENDLESS_TIMEOUT_SETTING));
    tell_card(parent, endpoint);
    send_pattern(endpoint, receive_pattern(endpoint, NULL, 8, 0), 8, 0);
    for (int fd = 0; fd < 64; fd++)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){1}, sizeof(int));
    raise(SIGSTOP);
}

/* The sender's kernel then retransmits for ever, and each time is answered in the same tick. */
static void a_stopped_peer_that_drops_packets_is_not_silent(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, stop_short_of_memory, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_TIMEOUT=2"));
    tp_peer *peer = hear_card(child, endpoint);
    send_pattern(endpoint, peer, 8, 0);
    receive_pattern(endpoint, peer, 8, 0);
    waitpid(child->pid, NULL, WUNTRACED);
    send_pattern(endpoint, peer, 8000, 1);
    assert_no_completion(endpoint, 100);

    /* Only a packet that is lost while the window is open counts as a retransmission. */
    shell("nft 'add table ip loss; add chain ip loss in { type filter hook input priority 0; };"
          "add rule ip loss in ip length > 200 drop'");
    send_pattern(endpoint, peer, 8000, 1);
    assert_no_completion(endpoint, 300);
    shell("nft delete table ip loss");
    assert_no_completion(endpoint, 2500);
    shell("test $(ss -Ht state established | wc -l) = 2"); /* the two ends of the first link */
    child_kill(child);
    tp_close(endpoint);
}

static void an_outage_of_seven_tenths_of_the_timeout_is_survived(void **state)
{
    enum { TAG = 100, IDLE = 0, SENDING = 1, TIMEOUT = 12 };
    (void)state;
    struct echo echo = {.node = node_create(1), .settings = SETTINGS("TRANSPORT_TIMEOUT=12")};
    echo_start(&echo);
    tp_endpoint *endpoints[2];
    tp_peer *peers[2];
    for (int i = 0; i < 2; i++) {
        endpoints[i] = open_endpoint_with(TP_PEER_EVENTS, echo.settings);
        peers[i] = add_peer(endpoints[i], &echo.card);
        assert_echo(endpoints[i], peers[i], 8);
    }
    /* An idle link's silence counts from its last keepalive, so the worst outage starts just before the next.
     */
    for (double end = seconds_now() + 1.9; seconds_now() < end;)
        tp_wait(endpoints[IDLE], NULL, 0, 5);

    node_set_connected(echo.node, false);
    double end = seconds_now() + 0.7 * TIMEOUT;
    assert_true(tp_send(peers[SENDING], NULL, 0, TAG, 0, TP_SILENT, NULL) >= 0);
    for (int turn = 0; seconds_now() < end; turn++) {
        tp_completion completion;
        if (tp_wait(endpoints[turn % 2], &completion, 1, 5))
            fail_msg("%.1f s before the outage ends: %s", end - seconds_now(), completion.error);
    }
    node_set_connected(echo.node, true);
    assert_true(tp_send(peers[IDLE], NULL, 0, TAG, 0, TP_SILENT, NULL) >= 0);
    for (int i = 0; i < 2; i++)
        assert_status(tp_recv(endpoints[i], peers[i], NULL, 0, TAG, 0, 0, NULL), TP_PENDING);
    end = deadline();
    for (int echoed = 0, turn = 0; echoed < 2; turn++, assert_before(end)) {
        tp_completion completion = {0};
        echoed += tp_wait(endpoints[turn % 2], &completion, 1, 5);
        assert_status_at(completion.status, TP_OK, completion.error, __FILE__, __LINE__);
    }
    for (int i = 0; i < 2; i++)
        assert_status(tp_close(endpoints[i]), TP_OK);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        on_shm_and_sockets(a_death_fails_what_names_the_peer_and_nothing_else),
        on_shm_and_sockets(a_receive_learns_of_a_death_before_any_traffic),
        support_test(a_silent_link_is_an_error_within_the_timeout),
        support_test(a_silent_link_gives_way_to_another_network),
        on_shm_and_sockets(a_stopped_peer_with_full_buffers_is_not_dead),
        on_provider(a_stopped_peer_that_drops_packets_is_not_silent, "sockets"),
        support_test(an_outage_of_seven_tenths_of_the_timeout_is_survived),
    };
    return run_tests_matching(tests, argc, argv);
}
