/* What a caller does when its polls find nothing: spin, yield, and at last sleep. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "engine/endpoint.h"

/* Idle polls between yields, by who else wants this CPU. */
enum {
    SPIN_ALONE = 2048,
    SPIN_SHARED = 4, /* others that poll, and so yield soon */
    /* Beside tasks that keep the CPU for a whole time slice, a yield is costly. So spin long, as long as
     * spinning finds work or costs little beside their turns. */
    SPIN_CONTENDED_LEAST = 128,
    SPIN_CONTENDED_MOST = 32768,
    YIELDS_PER_SAMPLE = 32
};

static const uint64_t LONG_TIME_SLICE = 500 * MICROSECOND;
static const uint64_t CONTENTION_MEMORY = 100 * MILLISECOND;
static const uint64_t TIME_OFF_CPU_MAX = 90 * MILLISECOND;
/* Well under LONG_TIME_SLICE, or ranks that spin would take each other for tasks that never yield. */
static const uint64_t SPIN_TIME_MAX = 200 * MICROSECOND;
/* Beside turns this long, even the longest spin wastes under a tenth of the CPU. */
static const uint64_t VERY_LONG_TIME_SLICE = 2400 * MICROSECOND;
static const uint64_t YIELD_AFTER = 20 * MICROSECOND;
static const uint64_t SLEEP_AFTER = 250 * MICROSECOND;

/* Bits of wait_state.wakes: who has yet to see a tp_wake(). */
enum { WAKE_WAITER = 1 << 0, WAKE_DESCRIPTOR = 1 << 1 };

void wait_init(tp_endpoint *endpoint)
{
    atomic_init(&endpoint->wait.spin_polls, SPIN_ALONE);
    sem_init(&endpoint->wait.waiter, 0, 1);
}

/* ---- Yielding ---- */

bool wait_should_yield(tp_endpoint *endpoint)
{
    enum { POLLS_PER_CLOCK = 64 };
    struct wait_state *wait = &endpoint->wait;
    unsigned idle = endpoint->poll.idle_polls;
    if (idle == 0)
        return false;
    if ((idle & (atomic_load_explicit(&wait->spin_polls, memory_order_relaxed) - 1)) == 0)
        return true;
    if (idle % POLLS_PER_CLOCK != 0)
        return false;
    /* Polls that are system calls count up slowly, so time limits a spin too. */
    uint64_t now = clock_now();
    bool is_over = idle > POLLS_PER_CLOCK && now - wait->spin_began >= SPIN_TIME_MAX;
    if (is_over || idle == POLLS_PER_CLOCK)
        wait->spin_began = now;
    return is_over;
}

uint64_t wait_time_off_cpu(const tp_endpoint *endpoint, uint64_t now)
{
    const struct wait_state *wait = &endpoint->wait;
    return now < atomic_load_explicit(&wait->time_off_cpu_until, memory_order_relaxed)
               ? atomic_load_explicit(&wait->time_off_cpu, memory_order_relaxed)
               : 0;
}

/* Other tasks' turns vary widely, so the estimate is a generous multiple of the longest seen lately. */
static void note_time_off_cpu(tp_endpoint *endpoint, uint64_t per_yield, uint64_t now)
{
    uint64_t before = wait_time_off_cpu(endpoint, now),
             estimate = per_yield ? MAX(MIN(32 * per_yield, TIME_OFF_CPU_MAX), before / 8 * 7) : before / 4;
    atomic_store_explicit(&endpoint->wait.time_off_cpu, estimate, memory_order_relaxed);
    atomic_store_explicit(&endpoint->wait.time_off_cpu_until, now + 8 * estimate, memory_order_relaxed);
}

static long involuntary_switches(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nivcsw : 0;
}

static unsigned online_cpus(void)
{
    static _Thread_local unsigned count; /* get_nprocs() reads a file */
    if (!count)
        count = (unsigned)get_nprocs();
    return count;
}

/* How many others want each CPU of this host just now; at least 1. */
static uint64_t rivals_per_cpu(void)
{
    char runnable[16];
    FILE *load = fopen("/proc/loadavg", "re");
    if (!load)
        return 1;
    bool known = fscanf(load, "%*s %*s %*s %15[0-9]", runnable) == 1;
    fclose(load);
    return known ? MAX(strtoull(runnable, NULL, 10) / online_cpus(), 2) - 1 : 1;
}

static bool is_bound(void)
{
    cpu_set_t allowed[TP_CPU_SETS];
    return sched_getaffinity(0, sizeof allowed, allowed) == 0 &&
           (unsigned)CPU_COUNT_S(sizeof allowed, allowed) < online_cpus();
}

static bool is_contended(const struct wait_state *wait, uint64_t now)
{
    return now < atomic_load_explicit(&wait->contended_until, memory_order_relaxed);
}

/* The kernel's count of context switches around a yield tells whether another task took the CPU. */
__attribute__((noinline)) void wait_yield(tp_endpoint *endpoint)
{
    static _Thread_local struct {
        unsigned yields;
        long switches;
        uint64_t time;
        bool sleeps_instead;
    } sample;
    struct wait_state *wait = &endpoint->wait;
    unsigned spin = atomic_load_explicit(&wait->spin_polls, memory_order_relaxed);
    /* Beside one task that never yields, a yield forfeits our share of the CPU, and a short sleep keeps it.
     */
    if (sample.sleeps_instead && is_contended(wait, clock_now())) {
        nanosleep(&(struct timespec){.tv_nsec = 1}, NULL); /* for the timer's slack, usually 50 us */
        return;
    }
    if (sample.yields++ == 0) {
        sample.switches = involuntary_switches();
        sample.time = clock_now();
    }
    sched_yield();
    if (spin == SPIN_SHARED && sample.yields < YIELDS_PER_SAMPLE)
        return;
    bool shared = (involuntary_switches() - sample.switches) * 4 >= (long)sample.yields;
    uint64_t now = clock_now(), per_yield = (now - sample.time) / sample.yields;
    /* Many ranks' short turns also add up to a long yield. Spinning beside them would lengthen it further. */
    uint64_t rivals = shared && per_yield > LONG_TIME_SLICE ? rivals_per_cpu() : 0;
    uint64_t turn = rivals ? per_yield / rivals : 0;
    /* Time off the CPU counts only from the second sample in a row that finds the CPU shared. */
    note_time_off_cpu(endpoint, shared && spin != SPIN_ALONE ? per_yield : 0, now);
    sample.yields = 0;
    bool rewarded = atomic_exchange_explicit(&wait->spin_rewarded, false, memory_order_relaxed);
    if (turn > LONG_TIME_SLICE) {
        spin = rewarded || turn > VERY_LONG_TIME_SLICE ? SPIN_CONTENDED_MOST
                                                       : MAX(spin / 2, SPIN_CONTENDED_LEAST);
        atomic_store_explicit(&wait->contended_until, now + CONTENTION_MEMORY, memory_order_relaxed);
    } else if (shared || !is_contended(wait, now)) {
        spin = shared ? SPIN_SHARED : SPIN_ALONE;
    }
    /* Ranks that outnumber the CPUs are unbound, and there the rival is a rank that we are waiting for. */
    sample.sleeps_instead = rivals == 1 && spin == SPIN_CONTENDED_MOST && is_bound();
    atomic_store_explicit(&wait->spin_polls, spin, memory_order_relaxed);
}

/* ---- Sleeping ---- */

__attribute__((noinline)) void wait_rouse_sleeper(tp_endpoint *endpoint)
{
    endpoint->wait.armed = false;
    event_loop_wake(&endpoint->context.events);
}

static bool has_waiter(struct wait_state *wait)
{
    int vacancies;
    return sem_getvalue(&wait->waiter, &vacancies) == 0 && vacancies <= 0;
}

void wait_after_background_poll(tp_endpoint *endpoint, bool worked)
{
    if (worked && (endpoint->wait.armed || endpoint->wait.descriptor_armed))
        wait_rouse_sleeper(endpoint);
    endpoint->wait.descriptor_armed &= !worked;
}

static int arm(tp_endpoint *endpoint, bool for_descriptor)
{
    struct wait_state *wait = &endpoint->wait;
    endpoint_lock(endpoint);
    int work = progress_once(endpoint, true);
    bool others_may_sleep = event_loop_clear_wakeup(&endpoint->context.events) || wait->armed;
    bool idle = work == 0 && TAILQ_EMPTY(&endpoint->completions.finished) &&
                !(atomic_fetch_and(&wait->wakes, ~(unsigned)WAKE_DESCRIPTOR) & WAKE_DESCRIPTOR) &&
                !((atomic_load(&wait->wakes) & WAKE_WAITER) && has_waiter(wait)) &&
                progress_arm(endpoint) == TP_OK;
    if (!idle && others_may_sleep)
        event_loop_wake(&endpoint->context.events);
    if (idle && !for_descriptor)
        takeover_stand_by(endpoint);
    wait->descriptor_armed |= for_descriptor;
    endpoint->ages.caller_asleep = idle;
    wait->armed = idle && (endpoint->flags & TP_THREAD_SAFE);
    lock_leave(&endpoint->lock); /* endpoint_unlock() would wake the sleeper that we are about to be */
    return idle ? TP_OK : TP_RETRY;
}

int wait_arm_descriptor(tp_endpoint *endpoint)
{
    return arm(endpoint, true);
}

void wait_wake(tp_endpoint *endpoint)
{
    atomic_store(&endpoint->wait.wakes, WAKE_WAITER | WAKE_DESCRIPTOR);
    event_loop_wake(&endpoint->context.events);
}

static bool was_woken(struct wait_state *wait)
{
    return (atomic_load_explicit(&wait->wakes, memory_order_relaxed) & WAKE_WAITER) &&
           (atomic_exchange(&wait->wakes, 0) & WAKE_WAITER);
}

static int wait_until(tp_endpoint *endpoint, tp_completion *completions, int capacity, uint64_t deadline)
{
    enum { POLLS_PER_CLOCK = 64 };
    uint64_t idle_since = 0;
    for (unsigned round = 1;; round++) {
        endpoint_lock(endpoint);
        int count = progress_poll(endpoint, completions, capacity);
        bool ready = count > 0 || !TAILQ_EMPTY(&endpoint->completions.finished),
             yields = wait_should_yield(endpoint);
        bool failed = endpoint->context.events.failed;
        if (endpoint->poll.idle_polls == 0)
            idle_since = 0;
        endpoint_unlock(endpoint);
        if (ready || was_woken(&endpoint->wait))
            return count;
        if (failed && event_loop_check(&endpoint->context.events) != TP_OK)
            return TP_ERR_SYSTEM;
        if (!yields && round % POLLS_PER_CLOCK != 0)
            continue;
        uint64_t now = clock_now();
        if (now >= deadline)
            return 0;
        if (!idle_since)
            idle_since = now;
        /* On a contended CPU, sleep rather than yield: a woken sleeper runs at once, but a thread that yields
         * waits a whole time slice. */
        bool contended = is_contended(&endpoint->wait, now);
        /* Yield by time as well as by count, since polls that are system calls count up slowly. */
        if (!contended && (yields || now - idle_since >= YIELD_AFTER))
            wait_yield(endpoint);
        if (now - idle_since >= (contended ? YIELD_AFTER : SLEEP_AFTER) && arm(endpoint, false) == TP_OK &&
            !atomic_load(&endpoint->wait.wakes))
            event_loop_sleep(&endpoint->context.events, deadline);
    }
}

/* As sem_clockwait(), which glibc lacks before 2.30. The wall clock may be set meanwhile, so it never decides
 * that the time is up. */
static bool take_by(sem_t *semaphore, uint64_t deadline)
{
    for (uint64_t now; (now = clock_now()) < deadline;) {
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        wall = clock_timespec((uint64_t)wall.tv_sec * SECOND + (uint64_t)wall.tv_nsec +
                              MIN(deadline - now, 3600 * SECOND));
        if (sem_timedwait(semaphore, &wall) == 0)
            return true;
    }
    return false;
}

int wait_for_completions(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms)
{
    sem_t *waiter = &endpoint->wait.waiter;
    if (was_woken(&endpoint->wait) || timeout_ms == 0)
        return 0;
    uint64_t deadline = timeout_ms < 0 ? NEVER : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
    if (!(endpoint->flags & TP_THREAD_SAFE))
        return wait_until(endpoint, completions, capacity, deadline);
    /* Two sleepers would keep waking each other, so further threads queue behind the first. */
    if (!take_by(waiter, deadline))
        return 0;
    int count = wait_until(endpoint, completions, capacity, deadline);
    sem_post(waiter);
    return count;
}
