/* What tp_close() promises about completed sends. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "tests/support/faults.h"
#include "tests/support/pair.h"
#include "tests/support/user.h"

/* The sends complete, but the peer is stopped, and then the fabric goes down. */
static void assert_loss_is_told(bool removes, bool fails_first)
{
    struct faults faults = LAST_ROUTE;
    faults.down_after = 50;
    struct child *child = child_start(NULL, be_cut_off, NULL);
    tp_endpoint *endpoint = open_faulty(&faults, true);
    tp_peer *peer = swap_cards(child, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    assert_status(await_outcome(endpoint, tp_send(peer, NULL, 0, 1, 0, TP_DELIVERED, NULL)).status, TP_OK);
    child_stop(child);
    /* A pending send would hold the removal up, and then tell of the failure itself. */
    for (int i = 0; i < 100; i++)
        assert_true(tp_send(peer, NULL, 0, 1, 0, removes ? TP_INJECT : 0, NULL) >= 0);
    capture_begin();
    for (double end = deadline(); fails_first && query_peer(peer).status >= 0; assert_before(end))
        tp_wait(endpoint, NULL, 0, 1);
    int status = removes ? tp_peer_remove(peer) : tp_close(endpoint);
    for (double end = deadline(); status == TP_RETRY; assert_before(end)) {
        tp_wait(endpoint, &(tp_completion){0}, 1, 1);
        status = tp_peer_remove(peer);
    }
    assert_contains(capture_end(), "may be lost");
    assert_status(status, TP_ERR_TIMEOUT);
    child_kill(child);
    if (removes)
        assert_status(tp_close(endpoint), TP_OK);
}

static void close_tells_if_a_completed_send_may_be_lost(void **state)
{
    (void)state;
    assert_loss_is_told(false, false);
}

static void so_does_removing_the_peer(void **state)
{
    (void)state;
    assert_loss_is_told(true, false);
}

static void both_tell_of_an_earlier_loss_that_the_caller_has_not_seen(void **state)
{
    (void)state;
    assert_loss_is_told(false, true);
    assert_loss_is_told(true, true);
}

/* So that what a receiver has not read stays at the sender, where closing can lose it. */
#define SMALL_RECEIVE_BUFFERS "net.ipv4.tcp_rmem='4096 8192 8192'"

enum { LENGTH = 200, UNTIL_FULL = 15000, TIMEOUT_MS = 2000 };
#define SHORT_TIMEOUT SETTINGS("TRANSPORT_TIMEOUT=2")

/* Completes up to `*count` sends, or fewer if the link fills. Tells how many, closes, and tells the result.
 */
static void send_and_close(struct child *parent, void *count)
{
    static char bytes[LENGTH];
    tp_endpoint *endpoint = open_endpoint(SHORT_TIMEOUT);
    tp_peer *peer = hear_card(parent, endpoint);
    finish(endpoint, tp_send(peer, NULL, 0, 1, 0, TP_SYNC, NULL));
    signal_step(parent);
    await_step(parent);
    int completed = 0;
    for (tp_completion completion; completed < *(int *)count; completed++) {
        completion.status = tp_send(peer, bytes, LENGTH, 0, completed, 0, NULL);
        if (completion.status == TP_PENDING && tp_wait(endpoint, &completion, 1, 100) == 0)
            break;
        assert_status(completion.status, TP_OK);
    }
    tell(parent, &completed, sizeof completed);
    int status = tp_close(endpoint);
    tell(parent, &status, sizeof status);
}

/* Once told how many sends completed, receives them all, and then learns that their sender closed. */
static void receive_until_closed(struct child *parent, void *unused)
{
    char bytes[LENGTH];
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SHORT_TIMEOUT);
    tell_card(parent, endpoint);
    tp_peer *peer = receive_pattern(endpoint, NULL, 0, 1);
    serve_until_step(parent, endpoint);
    signal_step(parent);
    int completed, received = 0;
    hear(parent, &completed, sizeof completed);
    tp_completion outcome;
    while (
        (outcome = await_outcome(endpoint, tp_recv(endpoint, peer, bytes, LENGTH, 0, 0, 0, NULL))).status ==
        TP_OK)
        assert_int_equal(outcome.data, received++);
    assert_in_range(received, completed, completed + 1); /* an abandoned send may arrive too */
    assert_status_at(outcome.status, TP_ERR_PEER_CLOSED, outcome.error, __FILE__, __LINE__);
    assert_status(tp_close(endpoint), TP_OK);
}

struct closing {
    struct child *sender, *receiver;
    int completed;
};

/* Returns with the sender about to close, and the receiver computing or else stopped. */
static struct closing begin_closing_on(struct node *from, struct node *to, int count, bool stop_receiver)
{
    struct closing closing = {child_start(from, send_and_close, &count),
                              child_start(to, receive_until_closed, NULL), 0};
    tp_card card;
    hear(closing.receiver, &card, sizeof card);
    tell(closing.sender, &card, sizeof card);
    await_step(closing.sender);
    signal_step(closing.receiver);
    await_step(closing.receiver);
    if (stop_receiver)
        child_stop(closing.receiver);
    signal_step(closing.sender);
    hear(closing.sender, &closing.completed, sizeof closing.completed);
    return closing;
}

static struct closing begin_closing(int count, bool stop_receiver)
{
    return begin_closing_on(NULL, NULL, count, stop_receiver);
}

/* Waits until the sender's tp_close() has returned, or for so long. */
static void give_close_time(const struct closing *closing, int timeout_ms)
{
    poll(&(struct pollfd){closing->sender->socket, POLLIN, 0}, 1, timeout_ms);
}

static void assert_nothing_is_lost(const struct closing *closing)
{
    int status;
    tell(closing->receiver, &closing->completed, sizeof closing->completed);
    hear(closing->sender, &status, sizeof status);
    assert_int_equal(status, TP_OK);
    child_join(closing->sender);
    child_join(closing->receiver);
}

static void time_spent_suspended_does_not_count_against_a_close(void)
{
    struct closing closing = begin_closing(UNTIL_FULL, true);
    give_close_time(&closing, 100);
    assert_false(has_told(closing.sender));
    child_stop(closing.sender);
    sleep_ms(TIMEOUT_MS + 200);
    kill(closing.sender->pid, SIGCONT);
    give_close_time(&closing, 200);
    kill(closing.receiver->pid, SIGCONT);
    assert_nothing_is_lost(&closing);
}

static void a_receiver_that_computes_past_the_timeout_loses_nothing(void)
{
    struct closing closing = begin_closing(UNTIL_FULL, false);
    give_close_time(&closing, TIMEOUT_MS + 500);
    assert_nothing_is_lost(&closing);
}

/* As in two containers that have PID namespaces of their own, but the host's name. */
static void a_busy_peer_with_our_pid_and_host_name_is_waited_for(void **state)
{
    (void)state;
    struct node *nodes[] = {node_create(1), node_create(2)};
    for (int i = 0; i < 2; i++)
        node_shell(nodes[i], "sysctl -qw kernel.hostname=twin " SMALL_RECEIVE_BUFFERS);
    struct closing closing = begin_closing_on(nodes[0], nodes[1], UNTIL_FULL, true);
    give_close_time(&closing, TIMEOUT_MS + 500);
    kill(closing.receiver->pid, SIGCONT);
    assert_nothing_is_lost(&closing);
}

/* The counts leave the link empty, nearly full and full when the goodbye is to be sent. */
static void a_close_is_not_taken_for_a_death_however_full_the_link(void)
{
    static const int counts[] = {0, 1, 255, 256, UNTIL_FULL};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        struct closing closing = begin_closing(counts[i], false);
        give_close_time(&closing, 700);
        assert_nothing_is_lost(&closing);
    }
}

static void send_one_and_close(struct child *parent, void *faults)
{
    tp_endpoint *endpoint = open_faulty(faults, true);
    send_pattern(endpoint, hear_card(parent, endpoint), LENGTH, 1);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_close_is_not_taken_for_a_death_when_the_link_breaks_meanwhile(void)
{
    for (unsigned long seed = 1; seed <= 40; seed++) {
        struct faults faults = {FAULTY, getenv("TRANSPORT_PROVIDERS"), seed, .break_every = 10};
        struct child *child = child_start(NULL, send_one_and_close, &faults);
        faults.break_every = 0;
        tp_endpoint *endpoint = open_faulty(&faults, false);
        tell_card(child, endpoint);
        tp_peer *peer = receive_pattern(endpoint, NULL, LENGTH, 1);
        tp_completion outcome = await_outcome(endpoint, tp_recv(endpoint, peer, NULL, 0, 0, 0, 0, NULL));
        assert_status_at(outcome.status, TP_ERR_PEER_CLOSED, outcome.error, __FILE__, __LINE__);
        for (double end = deadline(); !has_told(child); assert_before(end)) /* until it ends */
            tp_wait(endpoint, NULL, 0, 1);
        child_join(child);
        assert_status(tp_close(endpoint), TP_OK);
    }
}

static void a_close_does_not_wait_for_ever_for_an_endpoint_of_the_same_thread(void)
{
    tp_endpoint *closing = open_endpoint(SHORT_TIMEOUT), *unpolled = open_endpoint(NULL);
    tp_peer *peer = add_peer(closing, tp_endpoint_card(unpolled));
    assert_status(tp_peer_connect(peer, NULL), TP_PENDING);
    for (double end = deadline(); tp_poll(closing, &(tp_completion){0}, 1) == 0; assert_before(end))
        tp_poll(unpolled, NULL, 0);
    static const char message[LENGTH];
    for (int i = 0; i < UNTIL_FULL; i++) {
        tp_send(peer, message, LENGTH, 0, 0, TP_INJECT, NULL);
        tp_poll(closing, NULL, 0);
    }
    capture_begin();
    int status = tp_close(closing);
    assert_contains(capture_end(), "nobody polls");
    assert_status(status, TP_ERR_TIMEOUT);
    assert_status(tp_close(unpolled), TP_OK);
}

/* We propose a link and go to compute. The peer accepts it, sends and closes, so that we come back to find
 * the liveness socket closed, with the ACCEPT and the message still unread on the link. */
static void a_last_message_is_not_lost_behind_a_closed_liveness_socket(void)
{
    const char *const *settings =
        SETTINGS("TRANSPORT_PROVIDERS=" BUILD_DIR "/test-modules/liveness/libtransport-example.so");
    struct pair pair = pair_up(open_endpoint(settings), open_endpoint(settings));
    char received[LENGTH];
    assert_status(tp_recv(pair.ours, pair.them, received, LENGTH, 1, 0, 0, NULL), TP_PENDING);
    for (double end = deadline(); query_peer(pair.us).status != TP_OK; assert_before(end)) {
        tp_poll(pair.ours, NULL, 0);
        tp_wait(pair.theirs, NULL, 0, 5);
    }
    send_pattern(pair.theirs, pair.us, LENGTH, 1);
    assert_string_equal(query_peer(pair.us).provider, "example");
    assert_status(tp_close(pair.theirs), TP_OK);
    finish(pair.ours, TP_PENDING);
    assert_pattern(received, LENGTH, 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        support_test(close_tells_if_a_completed_send_may_be_lost),
        support_test(so_does_removing_the_peer),
        support_test(both_tell_of_an_earlier_loss_that_the_caller_has_not_seen),
        on_provider(a_busy_peer_with_our_pid_and_host_name_is_waited_for, "sockets"),
        user_test(time_spent_suspended_does_not_count_against_a_close, "sockets", "on",
                  SMALL_RECEIVE_BUFFERS),
        user_test(time_spent_suspended_does_not_count_against_a_close, "sockets", "off",
                  SMALL_RECEIVE_BUFFERS),
        with_thread(a_receiver_that_computes_past_the_timeout_loses_nothing, SMALL_RECEIVE_BUFFERS),
        with_and_without_thread(a_close_is_not_taken_for_a_death_however_full_the_link,
                                SMALL_RECEIVE_BUFFERS),
        with_and_without_thread(a_close_is_not_taken_for_a_death_when_the_link_breaks_meanwhile),
        user_test(a_close_does_not_wait_for_ever_for_an_endpoint_of_the_same_thread, "sockets", "off",
                  SMALL_RECEIVE_BUFFERS),
        user_test(a_last_message_is_not_lost_behind_a_closed_liveness_socket, "example", "on"),
        user_test(a_last_message_is_not_lost_behind_a_closed_liveness_socket, "example", "off"),
    };
    return run_tests_matching(tests, argc, argv);
}
