#include "base/sandbox.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/util.h"

#ifndef SYS_clone3
#define SYS_clone3 435 /* on every architecture, since Linux 5.3 */
#endif

/* Each call is tried with this first argument and zeros, which does nothing outside the child. */
static const struct optional_call {
    long number, argument;
    enum { ASSUMED_FATAL, ASSUMED_SAFE } untried;
} calls[] = {
    {SYS_prctl, PR_SET_DUMPABLE, ASSUMED_FATAL}, /* first, so that a child that is killed leaves no core */
    {SYS_clone, CLONE_THREAD, ASSUMED_SAFE},
    {SYS_clone3, 0, ASSUMED_SAFE},
    {SYS_memfd_create, 0, ASSUMED_SAFE},
    {SYS_membarrier, 0, ASSUMED_FATAL},
    {SYS_process_vm_readv, 0, ASSUMED_FATAL},
    {SYS_process_vm_writev, 0, ASSUMED_FATAL},
    {SYS_sched_getattr, 0, ASSUMED_FATAL},
    {SYS_sched_setattr, 0, ASSUMED_FATAL},
    {SYS_splice, -1, ASSUMED_FATAL},
    {SYS_userfaultfd, -1, ASSUMED_FATAL},
    {SYS_vmsplice, -1, ASSUMED_FATAL},
};

/* A set of calls has a bit for each index above. */
static atomic_uint avoided;
static atomic_bool filter_examined;

static unsigned bit_of(long number)
{
    for (unsigned i = 0; i < COUNT_OF(calls); i++) {
        if (calls[i].number == number)
            return 1U << i;
    }
    return 0;
}

static unsigned assumed_fatal(void)
{
    unsigned set = 0;
    for (unsigned i = 0; i < COUNT_OF(calls); i++)
        set |= (unsigned)(calls[i].untried == ASSUMED_FATAL) << i;
    return set;
}

static bool kernel_reports_filter(void)
{
    int saved_errno = errno;
    int mode = prctl(PR_GET_SECCOMP, 0, 0, 0, 0);
    bool filtered = mode > 0 || (mode < 0 && errno != EINVAL); /* EINVAL: the kernel has no seccomp */
    errno = saved_errno;
    return filtered;
}

/* /proc comes first, because the filter may kill on prctl() too. */
static bool has_filter(void)
{
    FILE *status = fopen("/proc/thread-self/status", "re");
    if (!status)
        return kernel_reports_filter();
    bool filtered = false;
    for (char line[128]; !filtered && fgets(line, sizeof line, status);)
        filtered = strcmp(line, "Seccomp:\t2\n") == 0;
    fclose(status);
    return filtered;
}

/* In the child. `fatal` has the bit of each call that has not returned. */
static _Noreturn void try_calls(unsigned skipped, atomic_uint *fatal)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for (unsigned i = 0; i < COUNT_OF(calls); i++) {
        if (skipped >> i & 1)
            continue;
        atomic_fetch_or(fatal, 1U << i);
        syscall(calls[i].number, calls[i].argument, 0L, 0L, 0L, 0L, 0L);
        atomic_fetch_and(fatal, ~(1U << i));
    }
    for (;;)
        syscall(SYS_exit_group, 0);
}

/* Unlike fork(), a bare clone() runs none of the program's fork handlers, sends it no SIGCHLD, and hides the
 * child from its wait(). Returns the child's status, or -1. */
static int run_child(unsigned skipped, atomic_uint *fatal)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = (pid_t)syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (child == 0)
        try_calls(skipped, fatal);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    int status;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, (int)__WALL)) == child ? status : -1;
}

static unsigned find_fatal_calls(void)
{
    atomic_uint *fatal = mmap(NULL, sizeof *fatal, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fatal == MAP_FAILED)
        return assumed_fatal();
    unsigned found = 0;
    int status;
    while ((status = run_child(found, fatal)) > 0 && *fatal != found)
        found = *fatal;
    munmap(fatal, sizeof *fatal);
    return status == 0 ? found : found | assumed_fatal();
}

/* Valgrind does not see what another process writes into this one, and would report those bytes as
 * uninitialised. It does not know userfaultfd. */
static unsigned hidden_from_valgrind(void)
{
    const char *preloaded = getenv("LD_PRELOAD");
    return preloaded && strstr(preloaded, "/vgpreload_")
               ? bit_of(SYS_process_vm_writev) | bit_of(SYS_userfaultfd)
               : 0;
}

void sandbox_examine(bool may_fork)
{
    atomic_fetch_or(&avoided, hidden_from_valgrind());
    if (!has_filter())
        return;
    atomic_fetch_or(&avoided, may_fork ? find_fatal_calls() : assumed_fatal());
    filter_examined = true;
}

bool sandbox_allows(long system_call)
{
    unsigned wanted = bit_of(system_call) | (system_call == SYS_clone ? bit_of(SYS_clone3) : 0);
    if (avoided & wanted)
        return false;
    return filter_examined || !(assumed_fatal() & wanted) || !kernel_reports_filter();
}
