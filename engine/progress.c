/* One poll: what is looked at every time, and when the kernel and the clock are asked as well. */
#include "engine/endpoint.h"

enum {
    /* Even the coarse clock would add a third to an idle poll, so a caller that polls often skips it. */
    POLLS_PER_TICK_READ = 8,
    /* Idle polls between questions to the kernel about descriptors. */
    DESCRIPTOR_INTERVAL = 512,
    /* The most polls in a row that hand out queued completions without looking for input. */
    SKIPS_MAX = 256
};

static const uint64_t SWEEP_INTERVAL = 200 * MILLISECOND;

__attribute__((noinline)) int progress_send(tp_endpoint *endpoint)
{
    int work = 0;
    struct channel *channel, *next;
    TAILQ_FOREACH_SAFE (channel, &endpoint->sending, in_scheduled, next)
        work += channel_progress(channel);
    return work;
}

void progress_request_sweep(tp_endpoint *endpoint)
{
    if (!endpoint->poll.next_sweep)
        endpoint->poll.next_sweep = clock_now() + SWEEP_INTERVAL;
}

void progress_sweep_by(tp_endpoint *endpoint, uint64_t time)
{
    progress_request_sweep(endpoint);
    endpoint->poll.next_sweep = MIN(endpoint->poll.next_sweep, time);
}

__attribute__((noinline)) static void sweep(tp_endpoint *endpoint)
{
    endpoint->poll.caller_polled |= !endpoint->in_background;
    if (clock_now() < endpoint->poll.next_sweep)
        return;
    endpoint->poll.next_sweep = 0;
    ack_sweep(endpoint);
    unexpected_sweep(endpoint);
    throttle_sweep(endpoint);
    stripe_sweep(endpoint);
}

int progress_once(tp_endpoint *endpoint, bool thorough)
{
    endpoint->polls++;
    int arrived = UNLIKELY(!TAILQ_EMPTY(&endpoint->awaiting_caller)) ? deferred_resume(endpoint) : 0;
    /* Coalesced sends go first, rather than after a system call that looks for input. */
    int work = UNLIKELY(!TAILQ_EMPTY(&endpoint->sending)) ? progress_send(endpoint) : 0;
    arrived += context_poll(&endpoint->context, thorough);
    arrived += connections_progress(&endpoint->connections, thorough);
    if (endpoint->self)
        arrived += self_progress(endpoint);
    if (thorough && endpoint->poll.next_sweep)
        sweep(endpoint);
    if (UNLIKELY(!TAILQ_EMPTY(&endpoint->sending)) && (arrived || thorough))
        work += progress_send(endpoint);
    if (thorough)
        ages_stamp(endpoint);
    return work + arrived;
}

/* A thorough poll at each tick of the kernel serves descriptors and timers, however the caller polls. */
static bool tick_has_passed(struct poll_state *poll)
{
    uint64_t tick = clock_tick();
    poll->infrequent = tick != poll->tick;
    poll->tick = tick;
    return poll->infrequent;
}

/* Out of line, to keep tp_poll() short. */
__attribute__((noinline)) static int poll_thoroughly(tp_endpoint *endpoint)
{
    /* A count that was set during a spin would outlast many steps of a caller that now polls seldom. */
    if (endpoint->poll.infrequent)
        endpoint->poll.until_clock_read = 0;
    return progress_once(endpoint, true);
}

/* A poll that has completions to hand out reads no input. Otherwise a slow receiver's unexpected queue would
 * grow; input that is left on the link holds the sender back instead. */
static void poll_without_input(tp_endpoint *endpoint)
{
    endpoint->polls++;
    if (!TAILQ_EMPTY(&endpoint->sending))
        progress_send(endpoint);
}

int progress_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity)
{
    struct poll_state *poll = &endpoint->poll;
    completions_begin(endpoint, completions, capacity);
    bool busy = true;
    if (endpoint->completions.next != completions && endpoint->polls % SKIPS_MAX != 0)
        poll_without_input(endpoint);
    else
        busy = progress_once(endpoint, false) > 0 || endpoint->completions.next != completions;
    /* Work has come in mid-spin: 0 < idle_polls < spin_polls, in one comparison, as 0 - 1 wraps round. */
    if (busy &&
        poll->idle_polls - 1 < atomic_load_explicit(&endpoint->wait.spin_polls, memory_order_relaxed) - 1)
        atomic_store_explicit(&endpoint->wait.spin_rewarded, true, memory_order_relaxed);
    unsigned idle = poll->idle_polls = busy ? 0 : poll->idle_polls + 1;
    bool reads_tick = poll->infrequent || endpoint->polls % POLLS_PER_TICK_READ == 0;
    bool descriptors_due = idle > 0 && idle % DESCRIPTOR_INTERVAL == 0;
    if (UNLIKELY(descriptors_due || (reads_tick && tick_has_passed(poll))) && poll_thoroughly(endpoint) > 0)
        poll->idle_polls = 0;
    if (UNLIKELY(--poll->until_clock_read <= 0))
        takeover_postpone(endpoint);
    return completions_end(endpoint, completions);
}

int progress_arm(tp_endpoint *endpoint)
{
    uint64_t due = connections_due(&endpoint->connections), sweep_time = endpoint->poll.next_sweep;
    /* The poll after the sleep must ask the kernel why the sleep ended. */
    endpoint->poll.infrequent = true;
    endpoint->poll.tick = 0;
    endpoint->poll.until_clock_read = 0;
    return due == 0 ? TP_RETRY : context_arm(&endpoint->context, sweep_time ? MIN(due, sweep_time) : due);
}

void progress_or_sleep(tp_endpoint *endpoint, uint64_t longest)
{
    if (progress_once(endpoint, true) > 0)
        return;
    if (event_loop_clear_wakeup(&endpoint->context.events))
        endpoint->wait.armed = endpoint->flags & TP_THREAD_SAFE; /* so that unlocking wakes a sleeper again */
    if (progress_arm(endpoint) == TP_OK)
        event_loop_sleep(&endpoint->context.events, clock_now() + longest);
}
