/* What belongs to a process's owner, and a library must leave alone. */
#ifndef TESTS_SUPPORT_PROCESS_STATE_H
#define TESTS_SUPPORT_PROCESS_STATE_H

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

struct process_state {
    void (*handlers[NSIG])(int);
    sigset_t blocked;
    cpu_set_t cpus;
    struct rlimit limits[RLIM_NLIMITS];
    char *environment[1024];
};

/* Two results can be compared as memory. */
void read_process_state(struct process_state *state);

#endif
