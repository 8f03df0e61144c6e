/* Starting a helper thread that stays out of the program's way. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>

/* Starts a thread with a small stack and all signals blocked. Returns an errno. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* Asks the scheduler to run the calling thread soon after it wakes, even on a CPU where another thread
 * computes. */
void thread_prefer_short_slices(void);

#endif
