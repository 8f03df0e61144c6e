/* The scif provider, on the mock of libscif. */
#include <errno.h>
#include <fcntl.h>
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(messages_cross_between_nodes),
        support_test(a_killed_peer_is_an_error),
        support_test(frames_take_over_where_memory_cannot_be_pinned),
        support_test(a_reset_loses_nothing),
        support_test(an_impossible_frame_length_ends_that_link),
        support_test(a_library_without_a_device_is_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
