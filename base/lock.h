/* An endpoint's lock, which is biased towards one calling thread: its owner.
 *
 * An atomic instruction would wait for the store that carries the previous message to reach the peer's cache.
 * So the owner enters with plain stores, and anyone else takes a mutex and revokes the bias with a
 * membarrier(). The progress thread only borrows the lock: the owner's next call restores the bias. A second
 * calling thread becomes the owner, or, if the endpoint is thread-safe, ends the bias for good. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/util.h"

/* Tells threads apart in one instruction. On x86-64, gcc has the built-in only from version 11. */
static inline void *thread_pointer(void)
{
#ifdef __x86_64__
    void *pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return __builtin_thread_pointer();
#endif
}

struct lock {
    _Atomic(void *) owner; /* a thread pointer; NULL while the bias is revoked */
    atomic_bool owner_inside;
    atomic_bool wanted; /* a caller is waiting for the mutex */
    bool mutex_held;    /* a caller is inside, and holds the mutex */
    bool unbiased;      /* the bias has ended for good, so all callers take the mutex */
    void *opener;       /* the only thread that may be the owner; NULL if any may */
    pthread_mutex_t mutex;
};

void lock_init(struct lock *lock, bool thread_safe, bool borrowed);

/* The owner's way in. If it returns false, lock_enter_slowly() must follow. */
static inline bool lock_enter_biased(struct lock *lock)
{
    void *self = thread_pointer();
    if (UNLIKELY(atomic_load_explicit(&lock->owner, memory_order_relaxed) != self))
        return false;
    atomic_store_explicit(&lock->owner_inside, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (LIKELY(atomic_load_explicit(&lock->owner, memory_order_acquire) == self))
        return true;
    atomic_store_explicit(&lock->owner_inside, false, memory_order_release);
    return false;
}

void lock_enter_slowly(struct lock *lock);

static inline void lock_leave_biased(struct lock *lock)
{
    atomic_store_explicit(&lock->owner_inside, false, memory_order_release);
}

/* Undoes lock_enter_biased() or lock_enter_slowly(). */
static inline void lock_leave(struct lock *lock)
{
    if (LIKELY(!lock->mutex_held)) {
        lock_leave_biased(lock);
        return;
    }
    lock->mutex_held = false;
    pthread_mutex_unlock(&lock->mutex);
}

/* Revokes the bias, and returns whether that gave the borrower the lock: false if the owner is in a call.
 * Either way lock_give_back() must follow, which returns whether a caller is waiting. */
bool lock_borrow(struct lock *lock);
bool lock_give_back(struct lock *lock);
/* As lock_borrow(), but waits for the owner's call to end. */
void lock_borrow_patiently(struct lock *lock);

#endif
