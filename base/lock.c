#include "base/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/sandbox.h"

static long membarrier(int command)
{
    return sandbox_allows(SYS_membarrier) ? syscall(SYS_membarrier, command, 0, 0) : -1;
}

void lock_init(struct lock *lock, bool thread_safe, bool borrowed)
{
    void *self = thread_pointer();
    /* Registering for membarrier() takes milliseconds in a process with threads, so do it now and not
     * under the lock. */
    bool unbiased = (thread_safe || borrowed) && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) < 0;
    *lock = (struct lock){.owner = unbiased ? NULL : self,
                          .unbiased = unbiased,
                          .opener = thread_safe ? self : NULL,
                          .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (thread_safe) /* calls are short, so spinning beats sleeping */
        lock->mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

/* On return, the owner either will see that it has lost the bias, or has visibly set `owner_inside`. */
static void revoke_bias(struct lock *lock)
{
    if (!atomic_load_explicit(&lock->owner, memory_order_relaxed))
        return;
    atomic_store(&lock->owner, NULL);
    /* A sandbox entered since lock_init() may refuse membarrier(). Then wait 20 ms instead, by which time
     * every CPU's stores are visible. */
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) < 0) {
        lock->unbiased = true;
        for (uint64_t end = clock_now() + 20 * MILLISECOND; clock_now() < end;)
            sched_yield();
    }
}

void lock_enter_slowly(struct lock *lock)
{
    void *self = thread_pointer();
    if (pthread_mutex_trylock(&lock->mutex) != 0) {
        atomic_store_explicit(&lock->wanted, true, memory_order_relaxed);
        pthread_mutex_lock(&lock->mutex);
        atomic_store_explicit(&lock->wanted, false, memory_order_relaxed);
    }
    lock->unbiased |= lock->opener && lock->opener != self;
    if (lock->unbiased) {
        revoke_bias(lock);
        while (atomic_load_explicit(&lock->owner_inside, memory_order_acquire))
            sched_yield();
        lock->mutex_held = true;
        return;
    }
    atomic_store_explicit(&lock->owner_inside, true, memory_order_relaxed);
    atomic_store_explicit(&lock->owner, self, memory_order_relaxed);
    pthread_mutex_unlock(&lock->mutex);
}

bool lock_borrow(struct lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    revoke_bias(lock);
    return !atomic_load_explicit(&lock->owner_inside, memory_order_acquire);
}

void lock_borrow_patiently(struct lock *lock)
{
    enum { SPINS = 4096 }; /* longer than most calls, unless the owner is waiting for this CPU */
    lock_borrow(lock);
    for (unsigned looks = 0; atomic_load_explicit(&lock->owner_inside, memory_order_acquire); looks++) {
        if (looks >= SPINS)
            nanosleep(&(struct timespec){.tv_nsec = 20 * MICROSECOND}, NULL);
    }
}

bool lock_give_back(struct lock *lock)
{
    bool wanted = atomic_load_explicit(&lock->wanted, memory_order_relaxed);
    pthread_mutex_unlock(&lock->mutex);
    return wanted;
}
