/* The library as a guest in someone else's process. */
#include <fcntl.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/support/echo.h"
#include "tests/support/process_state.h"

enum { DESCRIPTORS_SEEN = 256 };

static int count_inheritable_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < DESCRIPTORS_SEEN; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

static void the_process_is_left_as_it_was(void **state)
{
    struct echo echo = {0};
    echo_start(&echo);
    static struct process_state before, during;
    read_process_state(&before);
    int descriptors = count_descriptors(0), inheritable = count_inheritable_descriptors();

    tp_endpoint *endpoint = open_endpoint(NULL);
    assert_echoes_via(endpoint, add_peer(endpoint, &echo.card), *state);
    void *memory;
    assert_status(tp_alloc(endpoint, 1 << 20, &memory), TP_OK);
    read_process_state(&during);
    assert_memory_equal(&before, &during, sizeof before);
    assert_int_equal(count_inheritable_descriptors(), inheritable);

    assert_status(tp_close(endpoint), TP_OK);
    assert_int_equal(count_descriptors(0), descriptors);
}

static void no_code_can_end_or_hook_the_process(void **state)
{
    (void)state;
    shell("cd " BUILD_DIR "/lib && symbols=$(nm -D libtransport.so transport/libtransport-s[ho]*.so) &&"
          "! echo \"$symbols\" | grep -E ' U "
          "(_?exit|abort|__assert_fail|signal|sigaction|setenv|putenv|puts|printf|"
          "sched_setaffinity)(@|$)| [TWi] (malloc|free|mmap|munmap|madvise|brk|sbrk)(@|$)'");
}

static volatile sig_atomic_t interruptions;

static void count_interruption(int number)
{
    (void)number;
    interruptions++;
}

static void work_under_a_profiler(struct child *parent, void *provider)
{
    (void)parent;
    struct echo echo = {0};
    echo_start(&echo);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_interruption}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    tp_endpoint *endpoint = open_endpoint(NULL);
    assert_echoes_via(endpoint, add_peer(endpoint, &echo.card), provider);
    tp_completion completion;
    double start = seconds_now();
    assert_int_equal(tp_wait(endpoint, &completion, 1, 100), 0);
    assert_true(seconds_now() - start >= 0.099);
    assert_status(tp_close(endpoint), TP_OK);
    assert_true(interruptions > 0);
}

static void signals_interrupt_nothing(void **state)
{
    child_join(child_start(NULL, work_under_a_profiler, *state));
}

static void write_to_the_dead(struct child *parent, void *argument)
{
    (void)parent, (void)argument;
    signal(SIGPIPE, SIG_DFL);
    struct echo echo = {0};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &echo.card);
    assert_echo(endpoint, peer, 8);
    sleep_ms(20); /* so that the peer dies asleep, and sends ring its doorbell */
    child_kill(echo.child);
    int status = TP_OK;
    for (int i = 0; i < 10 && status >= 0; i++, sleep_ms(1))
        status = tp_send(peer, "x", 1, 9, 0, TP_INJECT, NULL);
    assert_status(await_outcome(endpoint, tp_recv(endpoint, peer, NULL, 0, 0, 0, 0, NULL)).status,
                  TP_ERR_PEER_DEAD);
}

static void writing_to_a_dead_peer_raises_no_sigpipe(void **state)
{
    (void)state;
    child_join(child_start(NULL, write_to_the_dead, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        on_shm_and_sockets(the_process_is_left_as_it_was),
        support_test(no_code_can_end_or_hook_the_process),
        on_shm_and_sockets(signals_interrupt_nothing),
        on_shm_and_sockets(writing_to_a_dead_peer_raises_no_sigpipe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
