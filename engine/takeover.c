/* When the progress thread takes over.
 *
 * The caller's polls keep pushing a timer forward, so the thread sleeps undisturbed for as long as they go
 * on. */
#include <sys/timerfd.h>

#include "engine/endpoint.h"

/* Setting the timer costs microseconds, so a polling caller does it once a period, with a margin to spare.
 * Their sum is the longest absence before the thread takes over. Periods start at whole multiples of their
 * length, so that ranks that wait for each other pay at the same moment and not in turn. */
static const uint64_t PERIOD = 750 * MICROSECOND, MARGIN = 75 * MICROSECOND;
/* The period and margin while sends are being coalesced, and how long that lasts after each burst. */
static const uint64_t HURRIED_PERIOD = 125 * MICROSECOND, HURRIED_MARGIN = 60 * MICROSECOND,
                      HURRY_LENGTH = MILLISECOND;
/* A takeover costs the caller and its peer tens of microseconds each. It is useless unless it helps a peer
 * well before the caller would have. When several useless ones come in quick succession, as in a program of
 * short steps, the thread allows a long absence for a while. */
static const uint64_t USEFUL_LEAD = 400 * MICROSECOND, QUICK_SUCCESSION = 4 * MILLISECOND,
                      LONG_ABSENCE = 6 * MILLISECOND, BACK_OFF_LENGTH = 128 * MILLISECOND;
enum { USELESS_TAKEOVERS_MAX = 8 };
/* A caller may come back at once because it was watching its memory for the thread's work. Backing off
 * reveals that, since the caller then stays away until the takeover. All work then counts as useful for this
 * long. */
static const uint64_t WATCHING_LENGTH = 4 * SECOND;
/* The caller looks at the clock about this often, and at least once in so many polls. */
static const uint64_t CLOCK_READ_INTERVAL = 15 * MICROSECOND;
enum { POLLS_PER_CLOCK_READ_MAX = 1024 };

static void set_timer(struct progress_thread *thread, uint64_t time)
{
    atomic_store_explicit(&thread->takeover_time, time, memory_order_relaxed);
    struct itimerspec timer = {.it_value = clock_timespec(time == NEVER ? 0 : time)};
    timerfd_settime(thread->timer, TFD_TIMER_ABSTIME, &timer, NULL);
}

void takeover_start(struct progress_thread *thread)
{
    set_timer(thread, clock_now() + PERIOD);
}

void takeover_now(struct progress_thread *thread)
{
    set_timer(thread, 1);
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
        bool backed_off = now < thread->backed_off_until;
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

__attribute__((noinline)) void takeover_postpone(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    endpoint->poll.until_clock_read = POLLS_PER_CLOCK_READ_MAX;
    if (!thread->running)
        return;
    uint64_t now = clock_now(), left = push_timer(endpoint, now);
    /* Read the clock next after as many polls as fit, at the caller's recent pace, into CLOCK_READ_INTERVAL
     * or the rest of the period. The count grows at most eightfold, as a few quick polls prove little. */
    uint64_t fitting =
        thread->polls_per_clock_read * MIN(left, CLOCK_READ_INTERVAL) / (now - thread->last_clock_read + 1);
    thread->polls_per_clock_read =
        (unsigned)MIN(MIN(fitting + 1, 8 * thread->polls_per_clock_read + 1), POLLS_PER_CLOCK_READ_MAX);
    thread->last_clock_read = now;
    endpoint->poll.until_clock_read = thread->polls_per_clock_read;
}

void takeover_note_send(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running || endpoint->in_background || !TAILQ_EMPTY(&endpoint->sending))
        return;
    uint64_t now = clock_now(), takeover = atomic_load_explicit(&thread->takeover_time, memory_order_relaxed);
    if (now + MARGIN > takeover && now - thread->last_clock_read < PERIOD)
        push_timer(endpoint, now);
}

void takeover_hurry(tp_endpoint *endpoint)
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

void takeover_note_rts(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->running || endpoint->in_background)
        return;
    thread->last_rts = clock_now();
    if (!thread->caller_awaits_cts)
        takeover_hurry(endpoint);
}

void takeover_note_cts(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    if (!thread->last_rts)
        return;
    thread->caller_awaits_cts =
        !endpoint->in_background && clock_now() - thread->last_rts < HURRIED_PERIOD + HURRIED_MARGIN;
    thread->last_rts = 0;
}

void takeover_stand_by(tp_endpoint *endpoint)
{
    if (endpoint->thread.running)
        set_timer(&endpoint->thread, NEVER);
}

bool takeover_is_due(struct progress_thread *thread)
{
    return clock_now() >= atomic_load_explicit(&thread->takeover_time, memory_order_relaxed);
}

/* Whether the first absence since the previous takeover has outlasted the back-off's patience. */
static bool stayed_away_at_once(const struct progress_thread *thread, uint64_t now)
{
    return now < thread->backed_off_until && now - thread->last_clock_read >= LONG_ABSENCE &&
           thread->last_clock_read < thread->last_takeover + QUICK_SUCCESSION;
}

void takeover_end(tp_endpoint *endpoint)
{
    struct progress_thread *thread = &endpoint->thread;
    uint64_t now = clock_now();
    bool barely_ahead = thread->first_work && now - thread->first_work < USEFUL_LEAD;
    if (barely_ahead && stayed_away_at_once(thread, now)) {
        thread->backed_off_until = 0;
        thread->caller_watches_until = now + WATCHING_LENGTH;
    }
    bool useful =
        thread->first_work && ((thread->helped_peer && !barely_ahead) || now < thread->caller_watches_until);
    thread->useless_takeovers =
        !useful && now - thread->last_takeover < QUICK_SUCCESSION ? thread->useless_takeovers + 1 : 0;
    thread->last_takeover = now;
    thread->first_work = 0;
    thread->helped_peer = false;
    if (thread->useless_takeovers > USELESS_TAKEOVERS_MAX)
        thread->backed_off_until = now + BACK_OFF_LENGTH;
    takeover_postpone(endpoint);
}
