/* The thread that makes progress while the caller is away.
 *
 * The caller's polls keep pushing a timer forward, so the thread sleeps undisturbed for as long as they go
 * on. When the timer expires, the thread borrows the lock, polls, and sleeps on the event loop as tp_wait()
 * does. The caller's next call takes the lock back and sets the timer again. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/descriptors.h"
#include "base/thread.h"
#include "engine/endpoint.h"

/* The longest absence of the caller before the thread takes over. The timer is set again after half of it. */
static const uint64_t ABSENCE = 500 * MICROSECOND;
static const uint64_t HURRIED_ABSENCE = 140 * MICROSECOND;
/* A caller that shares its CPU is often just not running, and one more thread would only slow the others. */
static const uint64_t SHARED_CPU_ABSENCE = 10 * MILLISECOND;
/* How long a hurry lasts, so that a stream of bursts need not set the timer for each. */
static const uint64_t HURRY_LENGTH = MILLISECOND;
/* The pauses of a thread that has no event to sleep on. */
static const uint64_t SHORTEST_PAUSE = 50 * MICROSECOND, LONGEST_PAUSE = 32 * MILLISECOND;

/* ---- The caller's side ---- */

static void set_timer(struct progress_thread *thread, uint64_t time)
{
    atomic_store_explicit(&thread->takeover_time, time, memory_order_relaxed);
    struct itimerspec timer = {.it_value = clock_timespec(time == NEVER ? 0 : time)};
    timerfd_settime(thread->timer, TFD_TIMER_ABSTIME, &timer, NULL);
}

__attribute__((noinline)) void progress_thread_postpone(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running)
        return;
    uint64_t now = clock_now(), time = atomic_load_explicit(&thread->takeover_time, memory_order_relaxed);
    uint64_t absence = now < thread->hurried_until ? HURRIED_ABSENCE
                       : wait_shares_cpu(endpoint) ? SHARED_CPU_ABSENCE
                                                   : ABSENCE;
    if (time < now + absence / 2 || time > now + absence)
        set_timer(thread, now + absence);
}

void progress_thread_hurry(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running)
        return;
    uint64_t now = clock_now();
    thread->hurried_until = now + HURRY_LENGTH;
    if (atomic_load_explicit(&thread->takeover_time, memory_order_relaxed) > now + HURRIED_ABSENCE)
        set_timer(thread, now + HURRIED_ABSENCE);
}

void progress_thread_stand_by(tp_endpoint *endpoint)
{
    if (endpoint->thread.running)
        set_timer(&endpoint->thread, NEVER);
}

__attribute__((noinline)) void endpoint_lock_slowly(tp_endpoint *endpoint)
{
    lock_enter_slowly(&endpoint->lock);
    if (!atomic_load_explicit(&endpoint->thread.awake, memory_order_relaxed))
        return;
    atomic_store_explicit(&endpoint->thread.awake, false, memory_order_relaxed);
    /* The thread may have found the caller in a call, and so left coalesced sends that are now due. */
    endpoint->in_background = true;
    progress_send(endpoint);
    endpoint->in_background = false;
    progress_thread_postpone(endpoint);
}

/* ---- The thread's side ---- */

/* At exit, fabric libraries tear themselves down, so no thread may be in a provider by then. */
static atomic_bool exiting;
static atomic_uint threads_working;

static void stop_work_at_exit(void)
{
    atomic_store(&exiting, true);
    /* Bounded, because a forked child inherits the count without the threads. */
    for (int round = 0; round < 100 && atomic_load(&threads_working) > 0; round++)
        poll(NULL, 0, 1);
}

static void register_at_exit(void)
{
    atexit(stop_work_at_exit);
}

enum next_step { AWAIT_TIMER, AWAIT_EVENTS, PAUSE, GO_ON };

static enum next_step poll_for_caller(tp_endpoint *endpoint)
{
    if (deferred_limit_reached(endpoint))
        return AWAIT_TIMER;
    endpoint->in_background = true;
    bool worked = progress_once(endpoint, true) > 0;
    endpoint->in_background = false;
    bool may_sleep = wait_after_background_poll(endpoint, worked);
    if (worked || progress_arm(endpoint) != TP_OK)
        return GO_ON;
    return may_sleep ? AWAIT_EVENTS : PAUSE;
}

static bool caller_is_away(struct progress_thread *thread)
{
    return clock_now() >= atomic_load_explicit(&thread->takeover_time, memory_order_relaxed);
}

static enum next_step take_turn(tp_endpoint *endpoint)
{
    enum next_step next = AWAIT_TIMER;
    atomic_fetch_add(&threads_working, 1);
    if (!atomic_load(&exiting) && caller_is_away(&endpoint->thread)) {
        bool borrowed = lock_borrow(&endpoint->lock);
        if (caller_is_away(&endpoint->thread)) {
            atomic_store_explicit(&endpoint->thread.awake, true, memory_order_relaxed);
            next = borrowed ? poll_for_caller(endpoint) : PAUSE;
        }
        if (lock_give_back(&endpoint->lock) && next != AWAIT_TIMER)
            next = PAUSE;
    }
    atomic_fetch_sub(&threads_working, 1);
    return next;
}

static void *run(void *argument)
{
    tp_endpoint *endpoint = argument;
    struct progress_thread *thread = &endpoint->thread;
    pthread_setname_np(pthread_self(), "libtransport");
    thread_prefer_short_slices();
    for (uint64_t pause = SHORTEST_PAUSE; !atomic_load(&thread->stopping);) {
        enum next_step next = take_turn(endpoint);
        struct timespec timeout = clock_timespec(pause);
        struct pollfd watched[] = {{thread->timer, POLLIN, 0}, {endpoint->context.events.fd, POLLIN, 0}};
        if (next != GO_ON &&
            ppoll(watched, next == AWAIT_EVENTS ? 2 : 1, next == PAUSE ? &timeout : NULL, NULL) > 0 &&
            watched[0].revents)
            eventfd_read(thread->timer, &(eventfd_t){0});
        pause = next == PAUSE ? MIN(2 * pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
    }
    return NULL;
}

void progress_thread_start(tp_endpoint *endpoint)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct progress_thread *thread = &endpoint->thread;
    pthread_once(&once, register_at_exit);
    thread->timer = descriptor_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (thread->timer >= 0) {
        thread->running = true;
        set_timer(thread, clock_now() + ABSENCE);
        if ((errno = thread_start(&thread->id, run, endpoint)) == 0)
            return;
    }
    context_log(&endpoint->context, TP_LOG_INFO, "no progress thread, so only calls move data: %m");
    thread->running = false;
    descriptor_release(thread->timer);
}

void progress_thread_stop(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running)
        return;
    atomic_store(&thread->stopping, true);
    set_timer(thread, 1);
    pthread_join(thread->id, NULL);
    descriptor_release(thread->timer);
    thread->running = false;
}
