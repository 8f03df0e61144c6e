/* The progress thread as the rest of the process sees it. test_overlap.c has what it does. */
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/echo.h"
#include "tests/support/user.h"

static int count_threads(void)
{
    glob_t tasks;
    assert_int_equal(glob("/proc/self/task/*", 0, NULL, &tasks), 0);
    int count = (int)tasks.gl_pathc;
    globfree(&tasks);
    return count;
}

/* A number from the status file of the one thread beside this one. */
static unsigned long long read_thread_status(const char *field, int base)
{
    glob_t tasks;
    char own[64], line[256];
    snprintf(own, sizeof own, "/proc/self/task/%d/status", gettid());
    assert_int_equal(glob("/proc/self/task/*/status", 0, NULL, &tasks), 0);
    assert_int_equal(tasks.gl_pathc, 2);
    FILE *status = fopen(tasks.gl_pathv[strcmp(tasks.gl_pathv[0], own) == 0], "r");
    globfree(&tasks);
    assert_non_null(status);
    do
        assert_non_null(fgets(line, sizeof line, status));
    while (strncmp(line, field, strlen(field)) != 0);
    fclose(status);
    return strtoull(line + strlen(field), NULL, base);
}

static struct echo echo;
static tp_endpoint *endpoint;
static tp_peer *peer;

static void open_and_talk(void)
{
    if (!echo.child)
        echo_start(&echo);
    endpoint = open_endpoint(NULL);
    peer = add_peer(endpoint, &echo.card);
    assert_echoes_via(endpoint, peer, getenv("TRANSPORT_PROVIDERS"));
}

static void there_is_none_when_turned_off(void)
{
    open_and_talk();
    sleep_ms(20);
    assert_int_equal(count_threads(), 1);
}

static void there_is_one_until_the_close(void)
{
    for (int round = 0; round < 3; round++) {
        open_and_talk();
        assert_int_equal(count_threads(), 2);
        assert_status(tp_close(endpoint), TP_OK);
        /* The kernel lists a thread for a moment after it has been joined. */
        for (double end = deadline(); count_threads() != 1; assert_before(end))
            sleep_ms(1);
    }
}

static void close_inherited_and_open_anew(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    assert_int_equal(count_threads(), 1);
    assert_status(tp_close(endpoint), TP_OK);
    assert_int_equal(count_threads(), 1);
    endpoint = open_endpoint(NULL);
    assert_echo(endpoint, add_peer(endpoint, &echo.card), 8);
    assert_int_equal(count_threads(), 2);
    assert_status(tp_close(endpoint), TP_OK);
}

/* The forks come at different points of a transfer that the parent's thread is carrying out. */
static void a_forked_child_has_none_until_it_opens_an_endpoint(void)
{
    enum { TAG = 100 };
    static char sent[ECHO_MAX], received[ECHO_MAX];
    open_and_talk();
    for (unsigned round = 0; round < 8; round++) {
        pattern_fill(sent, ECHO_MAX, round);
        assert_status(tp_recv(endpoint, peer, received, ECHO_MAX, TAG, 0, 0, NULL), TP_PENDING);
        assert_status(tp_send(peer, sent, ECHO_MAX, TAG, 0, TP_SILENT, NULL), TP_PENDING);
        sleep_ms(round / 2);
        struct child *child = child_start(NULL, close_inherited_and_open_anew, NULL);
        finish(endpoint, TP_PENDING);
        assert_pattern(received, ECHO_MAX, round);
        child_join(child);
    }
}

static void it_blocks_every_signal_but_memory_faults(void)
{
    open_and_talk();
    unsigned long long blocked = read_thread_status("SigBlk:", 16);
    sigset_t blockable;
    sigfillset(&blockable); /* which leaves out those that the C library keeps for itself */
    sigdelset(&blockable, SIGKILL);
    sigdelset(&blockable, SIGSTOP);
    for (int number = 1; number < NSIG; number++) {
        bool is_blocked = blocked >> (number - 1) & 1, is_fault = number == SIGSEGV || number == SIGBUS;
        if (sigismember(&blockable, number) && is_blocked == is_fault)
            fail_msg("signal %d is %s", number, is_blocked ? "blocked" : "not blocked");
    }
}

static unsigned long long count_context_switches(void)
{
    return read_thread_status("voluntary_ctxt_switches:", 10) +
           read_thread_status("nonvoluntary_ctxt_switches:", 10);
}

/* Acknowledgements and timers may take a few seconds to die down. After that the thread must not run at all.
 */
static void assert_a_second_passes_without_it(bool in_the_library)
{
    for (int second = 0; second < 10; second++) {
        unsigned long long before = count_context_switches();
        double cpu_before = cpu_seconds();
        if (in_the_library)
            assert_int_equal(tp_wait(endpoint, &(tp_completion){0}, 1, 1000), 0);
        else
            sleep_ms(1000);
        /* A caller that enters and leaves the library may wake it each time. One that spins is never
         * switched. */
        if (count_context_switches() - before <= (in_the_library ? 4 : 0) &&
            cpu_seconds() - cpu_before < 0.01)
            return;
    }
    fail_msg("the thread runs although there is nothing to do");
}

static void it_makes_no_context_switch_when_idle(void)
{
    open_and_talk();
    assert_status(tp_recv(endpoint, peer, NULL, 0, 1 << 30, 0, 0, NULL), TP_PENDING);
    assert_a_second_passes_without_it(false);
    assert_a_second_passes_without_it(true);
}

static void everything_works_where_it_cannot_be_started(void)
{
    echo_start(&echo);
    refuse_system_call(SYS_clone3, EAGAIN);
    refuse_system_call(SYS_clone, EAGAIN);
    open_and_talk();
    assert_int_equal(count_threads(), 1);
    assert_status(tp_close(endpoint), TP_OK);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        without_thread(there_is_none_when_turned_off),
        with_thread(there_is_one_until_the_close),
        with_thread(a_forked_child_has_none_until_it_opens_an_endpoint),
        user_test(it_blocks_every_signal_but_memory_faults, "shm", "on"),
        with_thread(it_makes_no_context_switch_when_idle),
        with_thread(everything_works_where_it_cannot_be_started),
    };
    return run_tests_matching(tests, argc, argv);
}
