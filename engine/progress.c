/* One poll: what is looked at every time, and when the kernel is asked as well. */
#include "engine/endpoint.h"

enum {
    /* Idle polls after which the kernel's tick is read on every poll. */
    TICK_AFTER = 128,
    /* Idle polls after which the kernel is asked about descriptors, and between such questions. */
    DESCRIPTORS_AFTER = 512,
    DESCRIPTOR_INTERVAL = 128
};

static const uint64_t SWEEP_INTERVAL = 200 * MILLISECOND;

__attribute__((noinline)) static int send_all(tp_endpoint *endpoint)
{
    int work = 0;
    struct channel *channel, *next;
    TAILQ_FOREACH_SAFE (channel, &endpoint->sending, in_scheduled, next)
        work += channel_progress(channel);
    return work;
}

int progress_once(tp_endpoint *endpoint, bool thorough)
{
    endpoint->polls++;
    /* Coalesced sends go first, rather than after a system call that looks for input. */
    int work = UNLIKELY(!TAILQ_EMPTY(&endpoint->sending)) ? send_all(endpoint) : 0;
    int arrived = context_poll(&endpoint->context, thorough);
    arrived += connections_progress(&endpoint->connections, thorough);
    if (endpoint->self)
        arrived += self_progress(endpoint);
    if (UNLIKELY(!TAILQ_EMPTY(&endpoint->sending)) && (arrived || thorough))
        work += send_all(endpoint);
    return work + arrived;
}

/* A thorough poll at each tick of the kernel serves descriptors and timers, however the caller polls. */
static bool tick_has_passed(struct poll_state *poll)
{
    uint64_t tick = clock_tick();
    poll->seldom = tick != poll->tick;
    poll->tick = tick;
    return poll->seldom;
}

__attribute__((noinline)) static int poll_thoroughly(tp_endpoint *endpoint)
{
    struct peer_state *state;
    if (endpoint->poll.tick >= endpoint->poll.next_sweep) {
        endpoint->poll.next_sweep = endpoint->poll.tick + SWEEP_INTERVAL;
        TAILQ_FOREACH (state, &endpoint->states, entry)
            ack_leftovers(&state->channel);
    }
    return progress_once(endpoint, true);
}

int progress_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity)
{
    struct poll_state *poll = &endpoint->poll;
    completions_begin(endpoint, completions, capacity);
    bool busy = progress_once(endpoint, false) > 0 || endpoint->completions.next != completions;
    if (busy &&
        poll->idle_polls - 1 < atomic_load_explicit(&endpoint->wait.spin_polls, memory_order_relaxed) - 1)
        atomic_store_explicit(&endpoint->wait.spin_rewarded, true, memory_order_relaxed);
    unsigned idle = poll->idle_polls = busy ? 0 : poll->idle_polls + 1;
    /* Even the tick is too slow to read on each poll while messages fly. */
    bool reads_tick = idle >= TICK_AFTER || poll->seldom || endpoint->polls % 8 == 0;
    bool asks = idle >= DESCRIPTORS_AFTER && idle % DESCRIPTOR_INTERVAL == 0;
    if (UNLIKELY(asks || (reads_tick && tick_has_passed(poll))) && poll_thoroughly(endpoint) > 0)
        poll->idle_polls = 0;
    return completions_end(endpoint, completions);
}

int progress_arm(tp_endpoint *endpoint)
{
    uint64_t due = connections_due(&endpoint->connections);
    /* The poll after the sleep must ask the kernel why the sleep ended. */
    endpoint->poll.seldom = true;
    endpoint->poll.tick = 0;
    return due == 0 ? TP_RETRY : context_arm(&endpoint->context, due);
}
