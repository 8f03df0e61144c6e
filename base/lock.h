/* The lock of a thread-safe endpoint.
 *
 * An atomic instruction would wait for the store that carries the previous message to reach the peer's
 * cache. So the thread that opened the endpoint enters with plain stores, until a second thread appears
 * and, with one membarrier(), turns this into an ordinary mutex for good. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/util.h"

struct lock {
    void *owner; /* a thread pointer */
    atomic_bool owner_inside, shared;
    bool mutex_held;
    pthread_mutex_t mutex;
};

void lock_init(struct lock *lock);
void lock_enter_shared(struct lock *lock);

static inline void lock_enter(struct lock *lock)
{
    if (LIKELY(lock->owner == __builtin_thread_pointer())) {
        atomic_store_explicit(&lock->owner_inside, true, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        if (LIKELY(!atomic_load_explicit(&lock->shared, memory_order_acquire)))
            return;
        atomic_store_explicit(&lock->owner_inside, false, memory_order_release);
    }
    lock_enter_shared(lock);
}

static inline void lock_leave(struct lock *lock)
{
    if (LIKELY(!lock->mutex_held)) {
        atomic_store_explicit(&lock->owner_inside, false, memory_order_release);
        return;
    }
    lock->mutex_held = false;
    pthread_mutex_unlock(&lock->mutex);
}

#endif
