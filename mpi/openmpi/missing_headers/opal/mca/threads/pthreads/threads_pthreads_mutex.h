/* Open MPI 5 leaves this folder out when it installs its internal headers, though those include it. These
 * files give the names that they use, on POSIX threads. A tree that has the real ones is searched first. */
#ifndef MISSING_THREADS_PTHREADS_MUTEX_H
#define MISSING_THREADS_PTHREADS_MUTEX_H

#include <opal/class/opal_object.h>
#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_cond_destroy pthread_cond_destroy
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, NULL)
#define opal_thread_internal_mutex_init(mutex, recursive)                                                    \
    (*(mutex) = (recursive) ? (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP                        \
                            : (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER)

#endif
