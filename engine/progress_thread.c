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

/* Setting the timer costs microseconds, so a polling caller does it once a period, with a margin to spare.
 * Their sum is the longest absence before the thread takes over. Periods start at whole multiples of their
 * length, so that ranks that wait for each other pay at the same moment and not in turn. */
static const uint64_t PERIOD = 750 * MICROSECOND, MARGIN = 75 * MICROSECOND;
/* The period and margin while sends are being coalesced, and how long that lasts after each burst. */
static const uint64_t HURRIED_PERIOD = 125 * MICROSECOND, HURRIED_MARGIN = 60 * MICROSECOND,
                      HURRY_LENGTH = MILLISECOND;
/* A takeover costs the caller tens of microseconds. When several come in quick succession and help nobody, as
 * in a program of short steps, the thread allows a long absence for a while. */
static const uint64_t QUICK_SUCCESSION = 4 * MILLISECOND, LONG_ABSENCE = 6 * MILLISECOND,
                      BACK_OFF_LENGTH = 128 * MILLISECOND;
enum { USELESS_TAKEOVERS_MAX = 8, USEFUL_BYTES = 16 << 10 };
/* The caller looks at the clock about this often, and at least once in so many polls. */
static const uint64_t CLOCK_READ_INTERVAL = 15 * MICROSECOND;
enum { POLLS_PER_CLOCK_READ_MAX = 1024 };
/* Once asleep, the thread gets the CPU back only after the caller's time slice. So in the middle of a
 * handshake or a transfer, it spins this long for the peer before it sleeps. */
static const uint64_t SPIN = 150 * MICROSECOND;
/* The pauses of a thread that finds the caller in a call. */
static const uint64_t SHORTEST_PAUSE = 50 * MICROSECOND, LONGEST_PAUSE = 32 * MILLISECOND;

/* ---- The caller's side ---- */

static void set_timer(struct progress_thread *thread, uint64_t time)
{
    atomic_store_explicit(&thread->takeover_time, time, memory_order_relaxed);
    struct itimerspec timer = {.it_value = clock_timespec(time == NEVER ? 0 : time)};
    timerfd_settime(thread->timer, TFD_TIMER_ABSTIME, &timer, NULL);
}

/* Edge-triggered, because the descriptor may stay readable for a caller who has yet to look at it. */
static int watch_event_loop(tp_endpoint *endpoint, int operation, bool watching)
{
    int result = epoll_ctl(endpoint->thread.epoll, operation, endpoint->context.events.fd,
                           &(struct epoll_event){.events = watching ? EPOLLIN | EPOLLET : 0});
    endpoint->thread.watching = watching && result == 0;
    return result;
}

/* Returns what is left of the present period. */
static uint64_t push_timer(tp_endpoint *endpoint, uint64_t now)
{
    struct progress_thread *thread = &endpoint->thread;
    uint64_t period = PERIOD, margin = MARGIN;
    if (now < thread->hurried_until) {
        period = HURRIED_PERIOD;
        margin = HURRIED_MARGIN;
    } else {
        bool backed_off = now < atomic_load_explicit(&thread->backed_off_until, memory_order_relaxed);
        /* A caller that waits for its turn on a shared CPU is not away, and waking one more thread would only
         * slow everyone. So lengthen the period. */
        uint64_t patience = MAX(backed_off ? LONG_ABSENCE : 0, wait_time_off_cpu(endpoint, now));
        while (period < patience)
            margin = period *= 2;
    }
    uint64_t left = period - now % period;
    if (now + left + margin != atomic_load_explicit(&thread->takeover_time, memory_order_relaxed))
        set_timer(thread, now + left + margin);
    return left;
}

__attribute__((noinline)) void progress_thread_postpone(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    endpoint->poll.until_clock_read = POLLS_PER_CLOCK_READ_MAX;
    if (!thread->running)
        return;
    uint64_t now = clock_now(), left = push_timer(endpoint, now);
    uint64_t fitting =
        thread->polls_per_clock_read * MIN(left, CLOCK_READ_INTERVAL) / (now - thread->last_clock_read + 1);
    thread->polls_per_clock_read =
        (unsigned)MIN(MIN(fitting + 1, 8 * thread->polls_per_clock_read + 1), POLLS_PER_CLOCK_READ_MAX);
    thread->last_clock_read = now;
    endpoint->poll.until_clock_read = thread->polls_per_clock_read;
}

void progress_thread_note_send(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running || endpoint->in_background || !TAILQ_EMPTY(&endpoint->sending))
        return;
    uint64_t now = clock_now(), takeover = atomic_load_explicit(&thread->takeover_time, memory_order_relaxed);
    if (now + MARGIN > takeover && now - thread->last_clock_read < PERIOD)
        push_timer(endpoint, now);
}

void progress_thread_hurry(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running)
        return;
    uint64_t now = clock_now();
    thread->hurried_until = now + HURRY_LENGTH;
    uint64_t latest = now - now % HURRIED_PERIOD + HURRIED_PERIOD + HURRIED_MARGIN;
    if (atomic_load_explicit(&thread->takeover_time, memory_order_relaxed) > latest)
        set_timer(thread, latest);
}

void progress_thread_stand_by(tp_endpoint *endpoint)
{
    if (endpoint->thread.running)
        set_timer(&endpoint->thread, NEVER);
}

static void send_coalesced(tp_endpoint *endpoint)
{
    endpoint->in_background = true; /* so that no `copy` function is called */
    progress_send(endpoint);
    endpoint->in_background = false;
}

__attribute__((noinline)) void endpoint_lock_slowly(tp_endpoint *endpoint)
{
    lock_enter_slowly(&endpoint->lock);
    report_wake(endpoint);
    if (!atomic_load_explicit(&endpoint->thread.awake, memory_order_relaxed))
        return;
    atomic_store_explicit(&endpoint->thread.awake, false, memory_order_relaxed);
    if (endpoint->thread.watching) /* or the thread would wake for each packet that the caller reads */
        watch_event_loop(endpoint, EPOLL_CTL_MOD, false);
    /* The thread may have found the caller in a call, and so left coalesced sends that are now due. */
    send_coalesced(endpoint);
    progress_thread_postpone(endpoint);
}

/* ---- The thread's side ---- */

/* No thread may be in a provider at exit, when fabric libraries tear themselves down, nor at a fork, when the
 * child would keep a descriptor that is not yet adopted. */
static atomic_uint holds, threads_working;

static void hold_threads(void)
{
    atomic_fetch_add(&holds, 1);
    /* Bounded, because a thread may be waiting for a lock that the caller has. */
    for (int round = 0; round < 100 && atomic_load(&threads_working) > 0; round++)
        poll(NULL, 0, 1);
}

static void release_threads(void)
{
    atomic_fetch_sub(&holds, 1);
}

static void forget_threads(void)
{
    atomic_store(&holds, 0);
    atomic_store(&threads_working, 0);
}

static void follow_exit_and_forks(void)
{
    atexit(hold_threads);
    pthread_atfork(hold_threads, release_threads, forget_threads);
}

enum next_step { SLEEP, PAUSE, GO_ON };

static enum next_step poll_for_caller(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (deferred_limit_reached(endpoint)) {
        send_coalesced(endpoint);
        watch_event_loop(endpoint, EPOLL_CTL_MOD, false);
        return SLEEP;
    }
    report_wake(endpoint);
    uint64_t frames = endpoint->frames_written;
    size_t posted = endpoint->matching.posted[0].count;
    endpoint->poll.until_clock_read = 0;
    endpoint->in_background = true;
    bool worked = progress_once(endpoint, true) > 0;
    endpoint->in_background = false;
    wait_after_background_poll(endpoint, worked || !TAILQ_EMPTY(&endpoint->awaiting_caller));
    bool moved_payload = -endpoint->poll.until_clock_read >= USEFUL_BYTES / BYTES_PER_POLL;
    /* Queueing a few small unexpected messages spares nobody a wait. */
    if (moved_payload || endpoint->frames_written != frames || endpoint->matching.posted[0].count != posted)
        thread->useless_takeovers = 0;
    if (worked) {
        bool in_mid_exchange =
            !TAILQ_EMPTY(&endpoint->sending) || connections_are_in_handshake(&endpoint->connections);
        thread->spin_until = in_mid_exchange ? clock_now() + SPIN : 0;
    }
    if (worked || clock_now() < thread->spin_until || progress_arm(endpoint) != TP_OK)
        return GO_ON;
    return thread->watching || watch_event_loop(endpoint, EPOLL_CTL_MOD, true) == 0 ? SLEEP : PAUSE;
}

static bool caller_is_away(struct progress_thread *thread)
{
    return clock_now() >= atomic_load_explicit(&thread->takeover_time, memory_order_relaxed);
}

/* Counts each expiry of the timer as useless, until a poll shows otherwise. */
static void count_takeover(struct progress_thread *thread)
{
    uint64_t time = atomic_load_explicit(&thread->takeover_time, memory_order_relaxed);
    if (time == thread->last_takeover || time == NEVER)
        return;
    thread->useless_takeovers =
        time - thread->last_takeover < QUICK_SUCCESSION ? thread->useless_takeovers + 1 : 0;
    thread->last_takeover = time;
    if (thread->useless_takeovers > USELESS_TAKEOVERS_MAX)
        atomic_store_explicit(&thread->backed_off_until, time + BACK_OFF_LENGTH, memory_order_relaxed);
}

static enum next_step take_turn(tp_endpoint *endpoint)
{
    if (!caller_is_away(&endpoint->thread))
        return SLEEP;
    count_takeover(&endpoint->thread);
    enum next_step next = PAUSE;
    atomic_fetch_add(&threads_working, 1);
    if (!atomic_load(&holds)) {
        next = SLEEP;
        bool borrowed = lock_borrow(&endpoint->lock);
        if (caller_is_away(&endpoint->thread)) {
            atomic_store_explicit(&endpoint->thread.awake, true, memory_order_relaxed);
            next = borrowed ? poll_for_caller(endpoint) : PAUSE;
        }
        if (lock_give_back(&endpoint->lock) && next == GO_ON)
            next = PAUSE;
    }
    atomic_fetch_sub(&threads_working, 1);
    return next;
}

static void run(void *argument)
{
    tp_endpoint *endpoint = argument;
    struct progress_thread *thread = &endpoint->thread;
    for (uint64_t pause = SHORTEST_PAUSE; !atomic_load(&thread->stopping);) {
        enum next_step next = take_turn(endpoint);
        struct timespec timeout = clock_timespec(pause);
        struct epoll_event ready[2];
        if (next == SLEEP && epoll_wait(thread->epoll, ready, COUNT_OF(ready), -1) < 0 && errno != EINTR)
            return; /* the program has closed our descriptors */
        if (next == PAUSE && ppoll(&(struct pollfd){thread->timer, POLLIN, 0}, 1, &timeout, NULL) > 0)
            eventfd_read(thread->timer, &(eventfd_t){0});
        pause = next == PAUSE ? MIN(2 * pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
    }
}

static void close_descriptors(struct progress_thread *thread)
{
    descriptor_release(thread->epoll);
    descriptor_release(thread->timer);
    thread->running = false;
}

void progress_thread_start(tp_endpoint *endpoint)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct progress_thread *thread = &endpoint->thread;
    pthread_once(&once, follow_exit_and_forks);
    thread->timer = descriptor_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    thread->epoll = descriptor_adopt(epoll_create1(EPOLL_CLOEXEC));
    if (thread->timer >= 0 && thread->epoll >= 0 && watch_event_loop(endpoint, EPOLL_CTL_ADD, false) == 0 &&
        epoll_ctl(thread->epoll, EPOLL_CTL_ADD, thread->timer,
                  &(struct epoll_event){.events = EPOLLIN | EPOLLET}) == 0) {
        thread->running = true;
        set_timer(thread, clock_now() + PERIOD);
        if ((errno = thread_start(&thread->id, "libtransport", run, endpoint)) == 0)
            return;
    }
    context_log(&endpoint->context, TP_LOG_INFO, "no progress thread, so only calls move data: %m");
    close_descriptors(thread);
}

void progress_thread_stop(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running)
        return;
    atomic_store(&thread->stopping, true);
    set_timer(thread, 1);
    pthread_join(thread->id, NULL);
    close_descriptors(thread);
}
