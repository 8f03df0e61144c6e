/* A forked child keeps none of the library's descriptors. */
#include <unistd.h>

#include "tests/support/echo.h"

struct inheritance {
    tp_endpoint *endpoint;
    struct echo echo;
    const char *provider;
    int descriptors;
};

static void use_the_library_after_fork(struct child *parent, void *argument)
{
    (void)parent;
    struct inheritance *inherited = argument;
    assert_int_equal(count_descriptors(0), inherited->descriptors);
    /* The new endpoint takes the old one's descriptor numbers, which closing the old one must leave alone. */
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &inherited->echo.card);
    assert_echo(endpoint, peer, 8);
    assert_status(tp_close(inherited->endpoint), TP_OK);
    assert_echoes_via(endpoint, peer, inherited->provider);
    assert_int_equal(query_peer(peer).counters.reconnects, 0);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_forked_child_harms_nothing_and_opens_its_own(void **state)
{
    struct inheritance inheritance = {.provider = *state};
    echo_start(&inheritance.echo);
    inheritance.descriptors = count_descriptors(0);
    tp_endpoint *endpoint = inheritance.endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &inheritance.echo.card);
    assert_echo(endpoint, peer, 8);
    send_pattern(endpoint, peer, 100, 1000);
    child_join(child_start(NULL, use_the_library_after_fork, &inheritance));
    shell("true");
    receive_pattern(endpoint, peer, 100, 1000);
    assert_echoes_via(endpoint, peer, *state);
    assert_int_equal(query_peer(peer).counters.reconnects, 0);
    tp_close(endpoint);
}

static int lifeline[2];

static void fork_a_daemon(void)
{
    char nothing;
    close(lifeline[1]);
    if (fork() == 0)
        _exit(read(lifeline[0], &nothing, 1) != 0);
}

static void a_surviving_child_does_not_hide_a_death(void **state)
{
    (void)state;
    assert_int_equal(pipe(lifeline), 0);
    struct echo echo = {.on_demand = fork_a_daemon};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &echo.card);
    echo_demand(endpoint, peer);
    child_kill(echo.child);
    assert_status(await_outcome(endpoint, tp_recv(endpoint, peer, NULL, 0, 0, 0, 0, NULL)).status,
                  TP_ERR_PEER_DEAD);
    close(lifeline[0]);
    close(lifeline[1]);
    tp_close(endpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        on_shm_and_sockets(a_forked_child_harms_nothing_and_opens_its_own),
        on_shm_and_sockets(a_surviving_child_does_not_hide_a_death),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
