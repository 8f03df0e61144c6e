#include "process_state.h"

#include <string.h>
#include <unistd.h>

void read_process_state(struct process_state *state)
{
    memset(state, 0, sizeof *state);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0)
            state->handlers[number] = action.sa_handler;
    }
    sigprocmask(SIG_BLOCK, NULL, &state->blocked);
    sched_getaffinity(0, sizeof state->cpus, &state->cpus);
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        getrlimit(resource, &state->limits[resource]);
    for (size_t i = 0; environ[i] && i < sizeof state->environment / sizeof *environ; i++)
        state->environment[i] = environ[i];
}
