/* See threads_pthreads_mutex.h. */
#ifndef MISSING_THREADS_PTHREADS_THREADS_H
#define MISSING_THREADS_PTHREADS_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
