/* The library as a guest in someone else's process. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "echo.h"

enum { DESCRIPTORS_SEEN = 256, POLLED_ROUNDS = 200 };

/* All that belongs to the process's owner. */
struct household {
    void (*handlers[NSIG])(int);
    sigset_t blocked;
    cpu_set_t cpus;
    struct rlimit limits[RLIM_NLIMITS];
    char *environment[1024];
};

static void survey_household(struct household *household)
{
    memset(household, 0, sizeof *household);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0)
            household->handlers[number] = action.sa_handler;
    }
    sigprocmask(SIG_BLOCK, NULL, &household->blocked);
    sched_getaffinity(0, sizeof household->cpus, &household->cpus);
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        getrlimit(resource, &household->limits[resource]);
    for (size_t i = 0; environ[i] && i < sizeof household->environment / sizeof *environ; i++)
        household->environment[i] = environ[i];
}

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
    static struct household before, during;
    survey_household(&before);
    int descriptors = count_descriptors(0), inheritable = count_inheritable_descriptors();

    tp_endpoint *endpoint = open_endpoint(NULL);
    assert_echoes_via(endpoint, add_peer(endpoint, &echo.card), *state);
    void *memory;
    assert_status(tp_alloc(endpoint, 1 << 20, &memory), TP_OK);
    survey_household(&during);
    assert_memory_equal(&before, &during, sizeof before);
    assert_int_equal(count_inheritable_descriptors(), inheritable);
    shell("grep -qx 'Threads:.1' /proc/%d/status", getpid());

    assert_status(tp_close(endpoint), TP_OK);
    assert_int_equal(count_descriptors(0), descriptors);
}

static void log_with_stdout_captured(struct child *parent, void *echo)
{
    (void)parent;
    FILE *output = tmpfile();
    dup2(fileno(output), STDOUT_FILENO);
    capture_begin();
    const tp_card *card = &((struct echo *)echo)->card;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_LOG=debug"));
    char own[TP_CARD_TEXT_SIZE], other[TP_CARD_TEXT_SIZE];
    tp_card_format(tp_endpoint_card(endpoint), own);
    tp_card_format(card, other);
    assert_echo(endpoint, add_peer(endpoint, card), 8);
    tp_close(endpoint);
    const char *log = capture_end();
    assert_contains(log, "via ");
    assert_false(strstr(log, own) || strstr(log, other));
    assert_int_equal(lseek(STDOUT_FILENO, 0, SEEK_END), 0);
}

static void the_log_keeps_off_stdout_and_holds_no_card(void **state)
{
    (void)state;
    struct echo echo = {0};
    echo_start(&echo);
    child_join(child_start(NULL, log_with_stdout_captured, &echo));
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
    sleep_ms(20); /* a peer that died asleep is still rung for */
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
        on_shm_and_sockets(the_process_is_left_as_it_was),
        on_shm_and_sockets(the_log_keeps_off_stdout_and_holds_no_card),
        support_test(no_code_can_end_or_hook_the_process),
        on_shm_and_sockets(signals_interrupt_nothing),
        on_shm_and_sockets(writing_to_a_dead_peer_raises_no_sigpipe),
        on_shm_and_sockets(a_forked_child_harms_nothing_and_opens_its_own),
        on_shm_and_sockets(a_surviving_child_does_not_hide_a_death),
        on_shm_and_sockets(a_sleeping_waiter_uses_under_a_hundredth_of_a_cpu),
        on_shm_and_sockets(a_caller_that_only_polls_gives_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
