/* Starting a helper thread that stays out of the program's way. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>

/* Starts a named thread with a small stack and all signals but memory faults blocked, which the scheduler
 * runs soon after it wakes, even on a CPU where another thread computes. Returns an errno. */
int thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument);

#endif
