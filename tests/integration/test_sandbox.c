/* Seccomp filters that refuse a system call, or kill the process for it. */
#include <errno.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sandbox.h"
#include "habit.h"

static const int optional_calls[] = {
    SYS_process_vm_readv, SYS_process_vm_writev, SYS_vmsplice,      SYS_splice,
    SYS_membarrier,       SYS_userfaultfd,       SYS_sched_getattr, SYS_sched_setattr,
    SYS_pidfd_open,       SYS_pidfd_getfd,       SYS_ptrace,        SYS_io_uring_setup};

static void filter_optional_calls(unsigned action)
{
    for (size_t i = 0; i < sizeof optional_calls / sizeof *optional_calls; i++)
        filter_system_call(optional_calls[i], action);
}

static void kill_on_optional_calls(void)
{
    filter_optional_calls(SECCOMP_RET_KILL_PROCESS);
}

static void trap_optional_calls(void)
{
    filter_optional_calls(SECCOMP_RET_TRAP);
}

static void refuse_optional_calls(void)
{
    filter_optional_calls(SECCOMP_RET_ERRNO | EPERM);
}

static void kill_on_prctl(void)
{
    filter_system_call(SYS_prctl, SECCOMP_RET_KILL_PROCESS);
}

static void kill_on_memory_files(void)
{
    filter_system_call(SYS_memfd_create, SECCOMP_RET_KILL_PROCESS);
}

static void refuse_memory_files(void)
{
    refuse_system_call(SYS_memfd_create, ENOSYS);
}

static void kill_on_clone3(void)
{
    filter_system_call(SYS_clone3, SECCOMP_RET_KILL_PROCESS);
}

/* No child can then try the calls. */
static void refuse_clone_and_kill_on_optional_calls(void)
{
    refuse_system_call(SYS_clone, EPERM);
    refuse_system_call(SYS_clone3, ENOSYS);
    kill_on_optional_calls();
}

static void kill_on_clone_and_on_optional_calls(void)
{
    filter_system_call(SYS_clone, SECCOMP_RET_KILL_PROCESS);
    kill_on_clone3();
    kill_on_optional_calls();
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static void examine_a_filter(struct child *parent, void *argument)
{
    (void)parent, (void)argument;
    signal(SIGCHLD, count_signal);
    signal(SIGSYS, count_signal);
    sandbox_examine(true);
    assert_true(sandbox_allows(SYS_vmsplice));

    filter_system_call(SYS_vmsplice, SECCOMP_RET_KILL_PROCESS);
    filter_system_call(SYS_userfaultfd, SECCOMP_RET_TRAP);
    refuse_system_call(SYS_splice, EPERM);
    assert_false(sandbox_allows(SYS_process_vm_readv));
    sandbox_examine(true);
    assert_false(sandbox_allows(SYS_vmsplice) || sandbox_allows(SYS_userfaultfd));
    assert_true(sandbox_allows(SYS_process_vm_readv) && sandbox_allows(SYS_membarrier) &&
                sandbox_allows(SYS_splice) && sandbox_allows(SYS_clone));
    assert_int_equal(signals, 0);
    assert_true(waitpid(-1, NULL, __WALL) < 0 && errno == ECHILD);
}

/* Containers have a filter by default, and must keep the fast paths that it allows. */
static void only_fatal_calls_are_given_up_and_the_program_sees_no_child(void **state)
{
    (void)state;
    child_join(child_start(NULL, examine_a_filter, NULL));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        support_test(only_fatal_calls_are_given_up_and_the_program_sees_no_child),
        habit_test(kill_on_optional_calls, AT_ANY_TIME),
        habit_test(trap_optional_calls, BEFORE_OPEN),
        habit_test(refuse_optional_calls, AT_ANY_TIME),
        habit_test(kill_on_prctl, BEFORE_OPEN),
        habit_test(kill_on_memory_files, BEFORE_OPEN, .instead_of_shm = "sockets"),
        habit_test(refuse_memory_files, BEFORE_OPEN, .instead_of_shm = "sockets"),
        habit_test(refuse_memory_files, AFTER_OPEN),
        habit_test(kill_on_clone3, BEFORE_OPEN),
        habit_test(refuse_clone_and_kill_on_optional_calls, BEFORE_OPEN),
        habit_test(kill_on_clone_and_on_optional_calls, BEFORE_OPEN, .setting = NO_THREAD),
    };
    return run_tests_matching(tests, argc, argv);
}
