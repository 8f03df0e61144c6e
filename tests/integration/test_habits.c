/* What programs do to their own process, before they open an endpoint and after. */
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "habit.h"
#include "tests/support/echo.h"

/* ---- Descriptors ---- */

static void close_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
}

static void print_to_them(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        assert_true(write(fd, "still working\n", 14) < 0 && errno == EBADF);
}

enum { FIRST_OWN = 10, DESCRIPTORS_SEEN = 64 };

static void close_all_but_the_first(void)
{
    for (int fd = FIRST_OWN; fd < DESCRIPTORS_SEEN; fd++)
        close(fd);
}

static void assert_own_files_are_untouched(struct child *parent, void *argument)
{
    (void)parent, (void)argument;
    for (int fd = FIRST_OWN; fd < DESCRIPTORS_SEEN; fd++)
        assert_int_equal(lseek(fd, 0, SEEK_END), 0);
}

static void close_the_librarys_descriptors(struct child *parent, void *provider)
{
    (void)parent;
    struct echo echo = {0};
    echo_start(&echo);
    while (open("/dev/null", O_RDONLY) < FIRST_OWN - 1) {
    }
    assert_status(tp_close(open_endpoint(NULL)), TP_OK);
    close_all_but_the_first();
    tp_endpoint *endpoint = open_endpoint(NULL);
    assert_echoes_via(endpoint, add_peer(endpoint, &echo.card), provider);

    /* The numbers pass to a file of the program's. */
    int file = fcntl(memfd_create("own", 0), F_DUPFD, DESCRIPTORS_SEEN);
    for (int fd = FIRST_OWN; fd < DESCRIPTORS_SEEN; fd++)
        assert_int_equal(dup2(file, fd), fd);
    assert_status(tp_wait(endpoint, &(tp_completion){0}, 1, PATIENCE_MS), TP_ERR_SYSTEM);
    assert_contains(tp_last_error(), "has closed the endpoint's descriptors");
    assert_status(tp_close(endpoint), TP_ERR_SYSTEM);
    assert_own_files_are_untouched(NULL, NULL);
    child_join(child_start(NULL, assert_own_files_are_untouched, NULL));

    endpoint = open_endpoint(NULL);
    assert_echoes_via(endpoint, add_peer(endpoint, &echo.card), provider);
    assert_status(tp_close(endpoint), TP_OK);
}

static void closing_all_descriptors_is_named_and_harms_no_file(void **state)
{
    child_join(child_start(NULL, close_the_librarys_descriptors, *state));
}

static void close_the_reports_descriptor(struct child *parent, void *folder)
{
    (void)parent;
    while (open("/dev/null", O_RDONLY) < FIRST_OWN - 1) {
    }
    close_all_but_the_first();
    setenv("TRANSPORT_REPORT", folder, true);
    tp_endpoint *endpoint = open_endpoint(NULL);
    usleep(100000); /* the next snapshot is then still some way off */
    assert_true(tp_send(add_peer(endpoint, tp_endpoint_card(endpoint)), "", 1, 0, 0, 0, NULL) >= 0);
    int file = fcntl(memfd_create("own", 0), F_DUPFD, DESCRIPTORS_SEEN);
    for (int fd = FIRST_OWN; fd < DESCRIPTORS_SEEN; fd++)
        assert_int_equal(dup2(file, fd), fd);
    sleep(1);
    assert_own_files_are_untouched(NULL, NULL);
    assert_status(tp_close(endpoint), TP_ERR_SYSTEM);
}

static void the_report_harms_no_file_that_took_its_number(void **state)
{
    (void)state;
    char folder[] = "/tmp/transport-report-XXXXXX";
    assert_non_null(mkdtemp(folder));
    child_join(child_start(NULL, close_the_reports_descriptor, folder));
    shell("rm -r %s", folder);
}

/* ---- Limits ---- */

static void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    assert_int_equal(setrlimit(resource, &limit), 0);
    drop_root();
}

static void allow_nothing_that_is_optional(void)
{
    static const int resources[] = {RLIMIT_CORE,   RLIMIT_LOCKS,     RLIMIT_MEMLOCK, RLIMIT_MSGQUEUE,
                                    RLIMIT_NICE,   RLIMIT_NPROC,     RLIMIT_RSS,     RLIMIT_RTPRIO,
                                    RLIMIT_RTTIME, RLIMIT_SIGPENDING};
    for (size_t i = 0; i < sizeof resources / sizeof *resources; i++)
        set_limit(resources[i], 0);
}

static void allow_few_descriptors(void)
{
    limit_descriptors(24);
}

/* The log then goes to a file that is at the limit. */
static void allow_no_file_to_grow(void)
{
    assert_int_equal(dup2(memfd_create("log", 0), STDERR_FILENO), STDERR_FILENO);
    set_limit(RLIMIT_FSIZE, 0);
}

static rlim_t address_space_in_use(void)
{
    char pages[32] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_non_null(fgets(pages, sizeof pages, file));
    fclose(file);
    return strtoul(pages, NULL, 10) * getpagesize();
}

/* It measures again, since the progress thread's first malloc() may reserve 64 MiB just then. */
static void allow_little_memory(void)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_AS, &limit), 0);
    for (rlim_t measured = 0, used; (used = address_space_in_use()) > measured; measured = used) {
        limit.rlim_cur = used + 48 * MIB;
        assert_int_equal(setrlimit(RLIMIT_AS, &limit), 0);
    }
    set_limit(RLIMIT_DATA, limit.rlim_cur);
}

static void allow_a_huge_stack(void)
{
    set_limit(RLIMIT_STACK, RLIM_INFINITY);
}

static void lock_all_memory(void)
{
    /* An ordinary user's `ulimit -l` is too low for this, and then nothing is locked. */
    assert_true(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 || errno == ENOMEM || errno == EPERM);
}

static void have_a_small_stack(void)
{
}

/* ---- The file system ---- */

static void hide_proc(void)
{
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    assert_int_equal(mount("tmpfs", "/proc", "tmpfs", 0, NULL), 0);
}

static void enter_an_empty_root(void)
{
    char folder[] = "/tmp/empty.XXXXXX";
    assert_int_equal(chdir(mkdtemp(folder)), 0);
    assert_int_equal(rmdir(folder), 0);
    assert_int_equal(chroot("."), 0);
}

static void work_in_a_removed_folder_and_mask_all_modes(void)
{
    char folder[] = "/tmp/removed.XXXXXX";
    assert_int_equal(chdir(mkdtemp(folder)), 0);
    assert_int_equal(rmdir(folder), 0);
    umask(0777);
    drop_root();
}

/* ---- Identity ---- */

static void become_undumpable(void)
{
    drop_root();
    assert_int_equal(prctl(PR_SET_DUMPABLE, 0), 0);
}

static void become_another_user(void)
{
    /* In a user namespace there is no other, and this leaves what a change of user also does. */
    if (setuid(60000 + getpid() % 2) != 0)
        become_undumpable();
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a change of user clears it */
}

/* ---- Signals, and the C library's state ---- */

static void block_and_ignore_all_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (int number = 1; number < NSIG; number++) {
        if (number != SIGABRT)
            signal(number, SIG_IGN);
    }
}

static void do_nothing(int number)
{
    (void)number;
}

static void run_timers_that_interrupt_calls(void)
{
    static const int timers[][2] = {{ITIMER_REAL, SIGALRM}, {ITIMER_PROF, SIGPROF}};
    for (size_t i = 0; i < 2; i++) {
        sigaction(timers[i][1], &(struct sigaction){.sa_handler = do_nothing}, NULL);
        setitimer(timers[i][0], &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    }
}

static void clear_the_environment(void)
{
    clearenv();
}

static void speak_turkish(void)
{
    setenv("LOCPATH", BUILD_DIR "/tests/locales", 1);
    assert_non_null(setlocale(LC_ALL, "tr_TR"));
}

static void trap_floating_point_errors(void)
{
    feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW);
}

/* ---- Unloading ---- */

static void load_and_unload(void **state)
{
    (void)state;
    shell(BUILD_DIR "/tests/bin/unloader " BUILD_DIR "/lib/libtransport.so");
}

/* The sanitizers need more. */
#ifdef SANITIZED
enum { SMALL_STACK = 256 * KIB };
#else
enum { SMALL_STACK = 64 * KIB };
#endif

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        habit_test(close_standard_descriptors, AT_ANY_TIME, .between = print_to_them, .setting = NO_THREAD),
        on_shm_and_sockets(closing_all_descriptors_is_named_and_harms_no_file),
        support_test(the_report_harms_no_file_that_took_its_number),
        habit_test(allow_nothing_that_is_optional, AT_ANY_TIME),
        habit_test(allow_few_descriptors, AT_ANY_TIME),
        habit_test(allow_no_file_to_grow, BEFORE_OPEN, .instead_of_shm = "sockets"),
        habit_test(allow_no_file_to_grow, AFTER_OPEN, .setting = "TRANSPORT_LOG=INFO"),
        habit_test(allow_little_memory, AT_ANY_TIME),
        habit_test(allow_a_huge_stack, BEFORE_OPEN),
        habit_test(lock_all_memory, BEFORE_OPEN | WHEN_CONNECTED),
        habit_test(have_a_small_stack, BEFORE_OPEN, .stack_size = SMALL_STACK,
                   .setting = "TRANSPORT_ENCRYPT=on"),
        habit_test(hide_proc, AT_ANY_TIME),
        habit_test(enter_an_empty_root, AFTER_OPEN),
        habit_test(work_in_a_removed_folder_and_mask_all_modes, AT_ANY_TIME),
        habit_test(become_undumpable, AT_ANY_TIME),
        habit_test(become_another_user, AFTER_OPEN),
        habit_test(block_and_ignore_all_signals, AT_ANY_TIME),
        habit_test(run_timers_that_interrupt_calls, BEFORE_OPEN),
        habit_test(clear_the_environment, BEFORE_OPEN | BEFORE_CONNECTING),
        habit_test(speak_turkish, BEFORE_OPEN),
        habit_test(trap_floating_point_errors, BEFORE_OPEN | WHEN_CONNECTED),
        support_test(load_and_unload),
    };
    return run_tests_matching(tests, argc, argv);
}
