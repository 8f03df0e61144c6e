/* A caller with nothing to do leaves the CPU to others. */
#include <sched.h>

#include "tests/support/echo.h"

enum { POLLED_ROUNDS = 200 };

static void a_sleeping_waiter_uses_under_a_hundredth_of_a_cpu(void **state)
{
    (void)state;
    struct echo echo = {0};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &echo.card);
    assert_echo(endpoint, peer, 8);
    assert_status(tp_recv(endpoint, peer, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    tp_completion completion;
    double before = cpu_seconds();
    assert_int_equal(tp_wait(endpoint, &completion, 1, 1000), 0);
    assert_true(cpu_seconds() - before < 0.01);
    tp_close(endpoint);
}

static void poll_until_finished(tp_endpoint *endpoint, int posted)
{
    tp_completion completion = {.status = posted};
    while (completion.status == TP_PENDING)
        tp_poll(endpoint, &completion, 1);
    assert_status(completion.status, TP_OK);
}

static void poll_on_one_cpu(struct child *parent, void *argument)
{
    (void)parent, (void)argument;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    struct echo echo = {0};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &echo.card);
    assert_echo(endpoint, peer, 8);
    double before = cpu_seconds();
    for (int i = 0; i < POLLED_ROUNDS; i++) {
        poll_until_finished(endpoint, tp_send(peer, NULL, 0, 9, 0, 0, NULL));
        poll_until_finished(endpoint, tp_recv(endpoint, peer, NULL, 0, 9, 0, 0, NULL));
    }
    /* One that kept the CPU would burn a time slice, of most of a millisecond at least, in each round. */
    assert_true((cpu_seconds() - before) / POLLED_ROUNDS < 300e-6);
}

static void a_caller_that_only_polls_gives_way(void **state)
{
    (void)state;
    child_join(child_start(NULL, poll_on_one_cpu, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        on_shm_and_sockets(a_sleeping_waiter_uses_under_a_hundredth_of_a_cpu),
        on_shm_and_sockets(a_caller_that_only_polls_gives_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
