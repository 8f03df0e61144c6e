/* The thread that makes progress while the caller is away.
 *
 * When the timer of takeover.c expires, the thread borrows the lock, polls, and sleeps on the event loop
 * as tp_wait() does. The caller's next call takes the lock back and sets the timer again. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/descriptors.h"
#include "base/thread.h"
#include "engine/endpoint.h"

/* Once asleep, the thread gets the CPU back only after the caller's time slice. So in the middle of a
 * handshake or a transfer, it spins this long for the peer before it sleeps. */
static const uint64_t SPIN = 150 * MICROSECOND;
/* The pauses of a thread that finds the caller in a call. */
static const uint64_t SHORTEST_PAUSE = 50 * MICROSECOND, LONGEST_PAUSE = 32 * MILLISECOND;
/* Moving this much payload helps the peer, whose sends may be waiting for room. */
enum { USEFUL_BYTES = 16 << 10 };

/* Edge-triggered, because the descriptor may stay readable for a caller who has yet to look at it. */
static int watch_event_loop(tp_endpoint *endpoint, int operation, bool watching)
{
    int result = epoll_ctl(endpoint->thread.epoll, operation, endpoint->context.events.fd,
                           &(struct epoll_event){.events = watching ? EPOLLIN | EPOLLET : 0});
    endpoint->thread.watching = watching && result == 0;
    return result;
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
    takeover_end(endpoint);
}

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
    uint64_t began = clock_now(), frames = endpoint->frames_written;
    size_t posted = endpoint->matching.posted[0].count;
    endpoint->poll.until_clock_read = 0;
    endpoint->in_background = true;
    bool worked = progress_once(endpoint, true) > 0;
    endpoint->in_background = false;
    bool caller_has_work =
        !TAILQ_EMPTY(&endpoint->completions.finished) || !TAILQ_EMPTY(&endpoint->awaiting_caller);
    wait_after_background_poll(endpoint, worked || caller_has_work);
    bool moved_payload = -endpoint->poll.until_clock_read >= USEFUL_BYTES / BYTES_PER_POLL;
    thread->helped_peer |= moved_payload || endpoint->frames_written != frames;
    if (!thread->first_work && (thread->helped_peer || endpoint->matching.posted[0].count != posted))
        thread->first_work = began;
    if (worked) {
        bool in_mid_exchange =
            !TAILQ_EMPTY(&endpoint->sending) || connections_are_in_handshake(&endpoint->connections);
        thread->spin_until = in_mid_exchange ? clock_now() + SPIN : 0;
    }
    if (worked || clock_now() < thread->spin_until || progress_arm(endpoint) != TP_OK)
        return GO_ON;
    return thread->watching || watch_event_loop(endpoint, EPOLL_CTL_MOD, true) == 0 ? SLEEP : PAUSE;
}

static enum next_step take_turn(tp_endpoint *endpoint)
{
    if (!takeover_is_due(&endpoint->thread))
        return SLEEP;
    enum next_step next = PAUSE;
    atomic_fetch_add(&threads_working, 1);
    if (!atomic_load(&holds)) {
        next = SLEEP;
        bool borrowed = lock_borrow(&endpoint->lock);
        if (takeover_is_due(&endpoint->thread)) {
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
        takeover_start(thread);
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
    takeover_now(thread);
    pthread_join(thread->id, NULL);
    close_descriptors(thread);
}
