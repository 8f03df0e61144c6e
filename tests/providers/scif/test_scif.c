/* The scif provider, on the mock of libscif. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "mock/mock.h"
#include "tests/support/provider_checks.h"

static void move_to_a_card(void)
{
    setenv("SCIF_MOCK_NODE", "1", 1);
}

static const char *const only_scif[] = {"TRANSPORT_PROVIDERS=scif", NULL};
static const struct provider_setup scif = {"scif", only_scif, move_to_a_card};

static void messages_cross_between_nodes(void **state)
{
    (void)state;
    echo_sizes(&scif);
}

static void a_killed_peer_is_an_error(void **state)
{
    (void)state;
    kill_peer_at_each_stage(&scif);
}

static void frames_take_over_where_memory_cannot_be_pinned(void **state)
{
    (void)state;
    setenv("SCIF_MOCK_PIN_LIMIT", "100000", 1);
    echo_sizes(&scif);
    unsetenv("SCIF_MOCK_PIN_LIMIT");
}

static void a_reset_loses_nothing(void **state)
{
    (void)state;
    setenv("SCIF_MOCK_RESET_AFTER", "70000", 1);
    traffic_across_breaks(&scif, NULL);
    unsetenv("SCIF_MOCK_RESET_AFTER");
}

static void a_library_without_a_device_is_absent(void **state)
{
    (void)state;
    assert_status(entry_status("scif"), TP_OK);
    setenv("SCIF_MOCK_NODE", "9", 1);
    assert_status(entry_status("scif"), TP_ERR_ABSENT);
    unsetenv("SCIF_MOCK_NODE");
}

static void an_impossible_frame_length_ends_that_link(void **state)
{
    (void)state;
    tp_endpoint *endpoint = open_endpoint(only_scif);
    int client = scif_open();
    fcntl(client, F_SETFL, O_NONBLOCK);
    while (scif_connect(client, &(struct scif_address){0, FIRST_FREE_PORT}) < 0) {
        assert_int_equal(errno, EINPROGRESS);
        tp_wait(endpoint, NULL, 0, 1);
    }
    for (int sent = 0; sent < 2;)
        sent += scif_send(client, "\xff", 1, 0);
    char byte;
    /* Sooner than the host would drop a client for its silence. */
    for (double end = seconds_now() + 8; scif_recv(client, &byte, 1, 0) == 0; tp_wait(endpoint, NULL, 0, 1))
        assert_true(seconds_now() < end);
    assert_int_equal(errno, ECONNRESET);
    scif_close(client);
    assert_status(tp_close(endpoint), TP_OK);
}

static void receive_one(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(only_scif);
    tell_card(parent, endpoint);
    receive_pattern(endpoint, NULL, 8, 0);
    assert_status(tp_close(endpoint), TP_OK);
}

/* Another program's connect, which nobody accepts, holds the node's one connecting thread. */
static void connecting_does_not_wait_for_other_connects(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, receive_one, NULL);
    int listener = scif_open(), caller = scif_open();
    struct scif_address address = {0, scif_bind(listener, 2000)};
    assert_int_equal(scif_listen(listener, 1), 0);
    fcntl(caller, F_SETFL, O_NONBLOCK);
    assert_int_equal(scif_connect(caller, &address), -1);
    assert_int_equal(poll(&(struct pollfd){listener, POLLIN, 0}, 1, PATIENCE_MS), 1);

    tp_endpoint *endpoint = open_endpoint(only_scif);
    send_pattern(endpoint, hear_card(child, endpoint), 8, 0);
    assert_status(tp_close(endpoint), TP_OK);
    child_join(child);
    assert_true(scif_connect(caller, &address) == -1 && errno == EINPROGRESS);
    scif_close(listener);
    scif_close(caller);
}

static void a_peer_may_be_stopped_for_longer_than_the_driver_waits(void **state)
{
    (void)state;
    setenv("SCIF_MOCK_TIMEOUT_MS", "600", 1);
    struct child *child = child_start(NULL, receive_one, NULL);
    tp_endpoint *endpoint = open_endpoint(only_scif);
    tp_peer *peer = hear_card(child, endpoint);
    child_stop(child);
    assert_status(tp_peer_connect(peer, NULL), TP_PENDING);
    assert_int_equal(tp_wait(endpoint, &(tp_completion){0}, 1, 1500), 0);
    kill(child->pid, SIGCONT);
    finish(endpoint, TP_PENDING);
    send_pattern(endpoint, peer, 8, 0);
    assert_status(tp_close(endpoint), TP_OK);
    child_join(child);
    unsetenv("SCIF_MOCK_TIMEOUT_MS");
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        support_test(messages_cross_between_nodes),
        support_test(a_killed_peer_is_an_error),
        support_test(frames_take_over_where_memory_cannot_be_pinned),
        support_test(a_reset_loses_nothing),
        support_test(an_impossible_frame_length_ends_that_link),
        support_test(connecting_does_not_wait_for_other_connects),
        support_test(a_peer_may_be_stopped_for_longer_than_the_driver_waits),
        support_test(a_library_without_a_device_is_absent),
    };
    return run_tests_matching(tests, count, arguments);
}
