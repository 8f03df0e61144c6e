/* Handshakes with other versions, with programs that have no card, and with slow peers. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/echo.h"
#include "tests/support/pair.h"

/* The part of a HELLO that every release keeps in place, from one that speaks versions 200 to 201. */
static const unsigned char FUTURE_HELLO[4 + 100] = {100, 0, 0, 0, 'T', 'P', 'h', 's', 1, 200, 201};

static void a_client_of_another_version_is_refused_by_name(void **state)
{
    (void)state;
    capture_begin();
    struct echo echo = {.settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&echo);
    int fd = connect_raw(FUTURE_HELLO, sizeof FUTURE_HELLO);
    unsigned char reply[11];
    hear(&(struct child){.socket = fd}, reply, sizeof reply);
    close(fd);
    assert_contains(capture_end(), "protocol versions 200 to 201");
    assert_memory_equal(reply + 4, "TPhs", 4);
    assert_in_range(reply[10], 1, 199);
    echo.settings = NULL;
    visit_from(NULL, &echo, "sockets");
}

static void accept_as_a_future_version(struct child *parent, void *argument)
{
    (void)argument;
    struct sockaddr_in address = known_port();
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    signal_step(parent);
    struct child client = {.socket = accept(listener, NULL, NULL)};
    await_step(&client);
    tell(&client, FUTURE_HELLO, sizeof FUTURE_HELLO);
    pause();
}

static void a_listener_of_another_version_is_named(void **state)
{
    (void)state;
    struct echo former = {.settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&former);
    child_kill(former.child);
    await_step(child_start(NULL, accept_as_a_future_version, NULL));
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_completion outcome = await_outcome(endpoint, tp_peer_connect(add_peer(endpoint, &former.card), NULL));
    assert_status(outcome.status, TP_ERR_UNREACHABLE);
    assert_contains(outcome.error, "protocol versions 200 to 201");
    assert_contains(outcome.error, "same release");
    tp_close(endpoint);
}

enum { SILENT_CLIENTS = 600 };

static void assert_dropped(int fd)
{
    char reply[4096];
    do
        assert_int_equal(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_MS), 1);
    while (recv(fd, reply, sizeof reply, 0) > 0);
    close(fd);
}

static void health_checks_are_dropped_and_cost_little(void **state)
{
    (void)state;
    capture_begin();
    struct echo echo = {.settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&echo);
    tp_endpoint *early = open_endpoint(NULL), *late = open_endpoint(NULL);
    tp_peer *peer = add_peer(early, &echo.card);
    assert_echo(early, peer, 8);

    close(connect_raw("", 0));
    assert_dropped(connect_raw("GET /\n", 6));
    assert_dropped(connect_raw("\4\0\0\0ping", 8));   /* by chance, a frame */
    assert_dropped(connect_raw("\4\0\0\x80ping", 8)); /* by chance, a payload */

    limit_descriptors(-1);
    int silent[SILENT_CLIENTS];
    for (int i = 0; i < SILENT_CLIENTS; i++)
        silent[i] = connect_raw("\x10", i % 2);
    assert_echoes_via(late, add_peer(late, &echo.card), "sockets");
    assert_echoes_via(early, peer, "sockets");
    assert_int_equal(query_peer(peer).counters.reconnects, 0);
    assert_in_range(count_descriptors(echo.child->pid), 1, SILENT_CLIENTS / 2);
    for (int i = 0; i < SILENT_CLIENTS; i++)
        close(silent[i]);
    tp_close(early);
    tp_close(late);
    assert_string_equal(capture_end(), "");
}

enum { CROWDED_PORT = 40123 };

/* Connects so many silent clients that the endpoint may drop the connections that have yet to send a
 * HELLO. */
static void connect_silent_clients(tp_endpoint *endpoint)
{
    struct sockaddr_in address = {AF_INET, htons(CROWDED_PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    int clients[80];
    for (size_t i = 0; i < sizeof clients / sizeof *clients; i++) {
        clients[i] = socket(AF_INET, SOCK_STREAM, 0);
        assert_int_equal(connect(clients[i], (struct sockaddr *)&address, sizeof address), 0);
    }
    tp_wait(endpoint, NULL, 0, LONG_ENOUGH_TO_SLEEP_MS);
    for (size_t i = 0; i < sizeof clients / sizeof *clients; i++)
        close(clients[i]);
}

static void a_peer_that_is_slow_to_send_its_hello_is_not_cut_off(void **state)
{
    (void)state;
    char range[64];
    snprintf(range, sizeof range, "TRANSPORT_PORT_RANGE=%d-%d", CROWDED_PORT, CROWDED_PORT);
    tp_endpoint *theirs = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=sockets", range, NO_THREAD));
    struct pair pair = pair_up(
        open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=sockets", "TRANSPORT_TIMEOUT=2", NO_THREAD)), theirs);
    assert_status(tp_recv(pair.ours, pair.them, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    for (int round = 0; round < 7; round++) {
        while (tp_arm(theirs) != TP_OK)
            tp_poll(theirs, NULL, 0);
        for (int i = 0; i < 200 && !becomes_readable(theirs, 1); i++)
            tp_poll(pair.ours, NULL, 0); /* until it has connected, and no further */
        connect_silent_clients(theirs);
        sleep_ms(500);
    }
    assert_true(query_peer(pair.them).status >= 0);
    assert_true(tp_send(pair.us, NULL, 0, 0, 0, TP_SILENT, NULL) >= 0);
    await_at(pair.ours, theirs);
    close_pair(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        on_provider(a_client_of_another_version_is_refused_by_name, "sockets"),
        on_provider(a_listener_of_another_version_is_named, "sockets"),
        on_provider(health_checks_are_dropped_and_cost_little, "sockets"),
        support_test(a_peer_that_is_slow_to_send_its_hello_is_not_cut_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
