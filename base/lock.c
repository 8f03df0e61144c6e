#include "base/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

static long membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0);
}

void lock_init(struct lock *lock)
{
    long commands = membarrier(MEMBARRIER_CMD_QUERY);
    *lock = (struct lock){.owner = __builtin_thread_pointer(),
                          .shared = commands < 0 || !(commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED),
                          .mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP};
}

static void revoke_bias(struct lock *lock)
{
    atomic_store(&lock->shared, true);
    /* A sandbox entered since lock_init() may refuse the call; no store stays unseen for this long. */
    if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) < 0 ||
        membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) < 0) {
        for (uint64_t end = clock_now() + 20 * MILLISECOND; clock_now() < end;)
            sched_yield();
    }
    while (atomic_load_explicit(&lock->owner_inside, memory_order_acquire))
        sched_yield();
}

__attribute__((noinline)) void lock_enter_shared(struct lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    if (!atomic_load_explicit(&lock->shared, memory_order_relaxed))
        revoke_bias(lock);
    lock->mutex_held = true;
}
