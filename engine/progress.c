/* Polling, and what to do when polling finds nothing: ask the kernel, give way, sleep. */
#include <errno.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/internal.h"

enum {
    /* Idle polls before the tick is read every time; before the kernel is asked about descriptors; and
       between such questions. */
    BRISK_POLLS = 128,
    QUIET_POLLS = 512,
    DESCRIPTOR_INTERVAL = 128,
    /* Idle polls between yields: with the CPU to ourselves; shared with other pollers, who may compute
     * between polls; and shared with tasks that keep it for long. A yield then costs a whole turn, so
     * spinning lasts long while it is rewarded. */
    PATIENCE_ALONE = 1024,
    PATIENCE_CROWDED = 4,
    PATIENCE_HOGGED_LEAST = 128,
    PATIENCE_HOGGED_MOST = 8192,
    YIELDS_PER_CENSUS = 32
};

static const uint64_t HOG_TURN = 500 * MICROSECOND;
static const uint64_t HOG_MEMORY = 100 * MILLISECOND;
static const uint64_t YIELD_AFTER = 20 * MICROSECOND;
static const uint64_t SLEEP_AFTER = 250 * MICROSECOND;
static const uint64_t SWEEP_INTERVAL = 200 * MILLISECOND;

/* Bits of tp_endpoint.wakes. */
enum { WAKE_WAITER = 1 << 0, WAKE_DESCRIPTOR = 1 << 1 };

/* Lets senders free the copies that they keep for peers who have gone quiet. */
static void acknowledge_leftovers(tp_endpoint *endpoint)
{
    enum { WORTH_A_FRAME = 4096 };
    struct conn *conn;
    TAILQ_FOREACH (conn, &endpoint->conns, in_all) {
        if (conn->link && conn->unacknowledged_bytes >= WORTH_A_FRAME) {
            conn->ack_due = true;
            transmit_schedule(conn);
        }
    }
}

__attribute__((noinline)) static int pump_all(tp_endpoint *endpoint)
{
    int work = 0;
    struct conn *conn, *next;
    TAILQ_FOREACH_SAFE (conn, &endpoint->busy, in_busy, next)
        work += transmit_pump(conn);
    return work;
}

int progress_once(tp_endpoint *endpoint, bool thorough)
{
    int work = 0;
    endpoint->polls++;
    /* What the caller gathered goes first, rather than after a system call that looks for input. */
    if (UNLIKELY(!TAILQ_EMPTY(&endpoint->busy)))
        work = pump_all(endpoint);
    int arrived = registry_poll(&endpoint->registry, thorough);
    if (endpoint->self)
        arrived += self_progress(endpoint);
    if (UNLIKELY(!TAILQ_EMPTY(&endpoint->busy)) && (arrived || thorough))
        work += pump_all(endpoint);
    return work + arrived;
}

/* The kernel's tick sees to it that descriptors and timers are served however seldom or busily the caller
 * polls. */
static bool tick_has_passed(tp_endpoint *endpoint)
{
    struct pace *pace = &endpoint->pace;
    uint64_t tick = clock_tick();
    pace->seldom = tick != pace->tick;
    if (LIKELY(!pace->seldom))
        return false;
    pace->tick = tick;
    if (tick >= pace->next_sweep) {
        pace->next_sweep = tick + SWEEP_INTERVAL;
        acknowledge_leftovers(endpoint);
    }
    return true;
}

__attribute__((noinline)) static int look_everywhere(tp_endpoint *endpoint)
{
    return progress_once(endpoint, true);
}

/* One poll, which stores completions and returns how many. Sets `*yields` if the caller should give way,
 * once it has let go of the lock. */
static int step(tp_endpoint *endpoint, tp_completion *completions, int capacity, bool *yields)
{
    struct pace *pace = &endpoint->pace;
    op_collect_begin(endpoint, completions, capacity);
    bool busy = progress_once(endpoint, false) > 0 || endpoint->ops.next_out != completions;
    unsigned patience = atomic_load_explicit(&pace->patience, memory_order_relaxed);
    if (busy && pace->idle_polls - 1 < patience - 1)
        atomic_store_explicit(&pace->spin_rewarded, true, memory_order_relaxed);
    unsigned idle = pace->idle_polls = busy ? 0 : pace->idle_polls + 1;
    /* Even the tick is too slow to read on each poll while messages fly. */
    bool reads_tick = idle >= BRISK_POLLS || pace->seldom || endpoint->polls % 8 == 0;
    bool asks = idle >= QUIET_POLLS && idle % DESCRIPTOR_INTERVAL == 0;
    if (UNLIKELY(asks || (reads_tick && tick_has_passed(endpoint))) && look_everywhere(endpoint) > 0)
        idle = pace->idle_polls = 0;
    *yields = idle > 0 && (idle & (patience - 1)) == 0;
    return op_collect_end(endpoint, completions);
}

static long involuntary_switches(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nivcsw : 0;
}

/* Yields, and learns from the kernel's count of switches whether anyone took the turn. */
__attribute__((noinline)) static void give_way(struct pace *pace)
{
    static _Thread_local struct {
        unsigned yields;
        long switches;
        uint64_t time;
    } census;
    unsigned patience = atomic_load_explicit(&pace->patience, memory_order_relaxed);
    if (census.yields++ == 0) {
        census.switches = involuntary_switches();
        census.time = clock_now();
    }
    sched_yield();
    if (patience == PATIENCE_CROWDED && census.yields < YIELDS_PER_CENSUS)
        return;
    long taken = involuntary_switches() - census.switches;
    bool shared = taken * 4 >= (long)census.yields;
    bool hogged = shared && clock_now() - census.time > HOG_TURN * census.yields;
    census.yields = 0;
    bool rewarded = atomic_exchange_explicit(&pace->spin_rewarded, false, memory_order_relaxed);
    if (hogged) {
        patience = rewarded ? PATIENCE_HOGGED_MOST : MAX(patience / 2, PATIENCE_HOGGED_LEAST);
        atomic_store_explicit(&pace->hogged_until, clock_now() + HOG_MEMORY, memory_order_relaxed);
    } else {
        patience = shared ? PATIENCE_CROWDED : PATIENCE_ALONE;
    }
    atomic_store_explicit(&pace->patience, patience, memory_order_relaxed);
}

void progress_init(tp_endpoint *endpoint)
{
    atomic_init(&endpoint->pace.patience, PATIENCE_ALONE);
    sem_init(&endpoint->waiter, 0, 1);
}

int progress_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity)
{
    endpoint_enter(endpoint);
    bool yields;
    int count = step(endpoint, completions, capacity, &yields);
    endpoint_leave(endpoint);
    if (UNLIKELY(yields))
        give_way(&endpoint->pace);
    return count;
}

int progress_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                   tp_message **claimed)
{
    endpoint_enter(endpoint);
    bool yields;
    step(endpoint, NULL, 0, &yields);
    int status = receive_probe(endpoint, pattern, flags, found, claimed);
    endpoint_leave(endpoint);
    if (yields && status == TP_NONE)
        give_way(&endpoint->pace);
    return status;
}

/* ---- Sleeping ---- */

/* Another thread's call may have used up the event that a sleeper counts on, or made work for it. */
__attribute__((noinline)) void endpoint_rouse(tp_endpoint *endpoint)
{
    endpoint->armed = false;
    events_ring(&endpoint->registry.events);
}

/* Whether a thread in tp_wait() has yet to see a tp_wake(), and so needs the bell to go on ringing. */
static bool wake_is_owed(tp_endpoint *endpoint)
{
    int vacancies;
    return (atomic_load(&endpoint->wakes) & WAKE_WAITER) &&
           sem_getvalue(&endpoint->waiter, &vacancies) == 0 && vacancies <= 0;
}

int progress_arm(tp_endpoint *endpoint)
{
    endpoint_enter(endpoint);
    int work = look_everywhere(endpoint);
    bool others_may_sleep = events_hush(&endpoint->registry.events) || endpoint->armed;
    bool idle = work == 0 && TAILQ_EMPTY(&endpoint->ops.finished) &&
                !(atomic_fetch_and(&endpoint->wakes, ~(unsigned)WAKE_DESCRIPTOR) & WAKE_DESCRIPTOR) &&
                !wake_is_owed(endpoint) && registry_arm(&endpoint->registry) == TP_OK;
    if (!idle && others_may_sleep)
        events_ring(&endpoint->registry.events);
    endpoint->pace.seldom = true;
    endpoint->pace.tick = 0; /* so that the poll after the sleep asks the kernel why it ended */
    if (endpoint->flags & TP_THREAD_SAFE) {
        endpoint->armed = idle;
        lock_leave(&endpoint->lock);
    }
    return idle ? TP_OK : TP_RETRY;
}

void progress_wake(tp_endpoint *endpoint)
{
    atomic_store(&endpoint->wakes, WAKE_WAITER | WAKE_DESCRIPTOR);
    events_ring(&endpoint->registry.events);
}

static bool was_woken(tp_endpoint *endpoint)
{
    return (atomic_load_explicit(&endpoint->wakes, memory_order_relaxed) & WAKE_WAITER) &&
           (atomic_exchange(&endpoint->wakes, 0) & WAKE_WAITER);
}

static int wait_until(tp_endpoint *endpoint, tp_completion *completions, int capacity, uint64_t deadline)
{
    enum { POLLS_PER_CLOCK = 64 };
    uint64_t idle_since = 0;
    for (unsigned round = 1;; round++) {
        endpoint_enter(endpoint);
        bool yields;
        int count = step(endpoint, completions, capacity, &yields);
        bool ready = count > 0 || !TAILQ_EMPTY(&endpoint->ops.finished);
        if (endpoint->pace.idle_polls == 0)
            idle_since = 0;
        endpoint_leave(endpoint);
        if (ready || was_woken(endpoint))
            return count;
        if (!yields && round % POLLS_PER_CLOCK != 0)
            continue;
        uint64_t now = clock_now();
        if (now >= deadline)
            return 0;
        if (!idle_since)
            idle_since = now;
        /* Beside a hog, a sleeper gets the CPU back at once, and one that yields only after a whole turn. */
        bool hogged = now < atomic_load_explicit(&endpoint->pace.hogged_until, memory_order_relaxed);
        /* Polls that are system calls would take until the sleep to count up to their first yield. */
        if (!hogged && (yields || now - idle_since >= YIELD_AFTER))
            give_way(&endpoint->pace);
        if (now - idle_since >= (hogged ? YIELD_AFTER : SLEEP_AFTER) && progress_arm(endpoint) == TP_OK &&
            !atomic_load(&endpoint->wakes))
            events_sleep(&endpoint->registry.events, deadline);
    }
}

/* Two sleepers would keep rousing each other, so further threads queue behind the first. */
static bool become_waiter(tp_endpoint *endpoint, uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    return TEMP_FAILURE_RETRY(deadline == NEVER
                                  ? sem_wait(&endpoint->waiter)
                                  : sem_clockwait(&endpoint->waiter, CLOCK_MONOTONIC, &until)) == 0;
}

int progress_wait(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms)
{
    int count = progress_poll(endpoint, completions, capacity);
    if (count > 0 || was_woken(endpoint) || timeout_ms == 0)
        return count;
    uint64_t deadline = timeout_ms < 0 ? NEVER : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
    if (!(endpoint->flags & TP_THREAD_SAFE))
        return wait_until(endpoint, completions, capacity, deadline);
    if (!become_waiter(endpoint, deadline))
        return 0;
    count = wait_until(endpoint, completions, capacity, deadline);
    sem_post(&endpoint->waiter);
    return count;
}
