/* See threads_pthreads_mutex.h. */
#ifndef MISSING_THREADS_PTHREADS_TSD_H
#define MISSING_THREADS_PTHREADS_TSD_H

#include <pthread.h>

typedef pthread_key_t opal_tsd_key_t;

#define opal_tsd_get(key, value) (*(value) = pthread_getspecific(key))

#endif
