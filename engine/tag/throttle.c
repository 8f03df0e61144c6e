/* Flow control for what needs no credit: small messages, and the completions of puts.
 *
 * Past the limit, the receiver's ACKs tell a peer with a long backlog to throttle. The peer's small
 * messages still travel, so a program that waits for a later one cannot deadlock, but each send completes
 * only when it is matched or there is room again. An injected message has no completion to hold back, so
 * it gets TP_RETRY. */
#include "engine/endpoint.h"

enum {
    /* Whatever the limit, a peer is throttled only with more than PEER_ALLOWANCE messages waiting, and only
     * while all peers' messages together take more than LEAST_THRESHOLD bytes. */
    PEER_ALLOWANCE = 256,
    LEAST_THRESHOLD = 4 << 20,
    WINDOW_MAX = 16384,
    /* So many sweeps without a message being received mean that the program is stuck. */
    STUCK_SWEEPS = 10
};

static uint64_t threshold(const struct matching *matching)
{
    return MAX(MAX(matching->limit, LEAST_THRESHOLD), matching->raised_limit);
}

/* A peer overshoots by up to a window before it hears of the throttle. So all peers' windows together cover a
 * quarter of the limit. */
uint32_t throttle_window(const tp_endpoint *endpoint)
{
    uint64_t records = threshold(&endpoint->matching) / 4 / (sizeof(tp_message) + SMALL_MESSAGE_MAX) /
                       MAX(endpoint->link_count, 1U);
    return (uint32_t)MIN(MAX(records, WINDOW_MIN), WINDOW_MAX);
}

static void set_active(struct peer_state *state, bool active)
{
    state->throttle.active = active;
    state->throttle.blocks_inject = false;
    ack_schedule(&state->channel);
}

void throttle_hold(tp_peer *peer, size_t bytes)
{
    struct matching *matching = &peer->endpoint->matching;
    matching->held += bytes;
    if (UNLIKELY(++peer->backlog > PEER_ALLOWANCE) && matching->held > threshold(matching) &&
        !peer->state->throttle.active) {
        matching->throttling = true;
        set_active(peer->state, true);
        progress_request_sweep(peer->endpoint);
    }
}

__attribute__((noinline)) static void lift_all(tp_endpoint *endpoint)
{
    struct peer_state *state;
    endpoint->matching.throttling = false;
    TAILQ_FOREACH (state, &endpoint->states, entry) {
        if (state->throttle.active)
            set_active(state, false);
    }
    unexpected_release_senders(endpoint);
}

void throttle_release(tp_peer *peer, size_t bytes)
{
    struct matching *matching = &peer->endpoint->matching;
    matching->held -= bytes;
    matching->idle_sweeps = 0;
    peer->backlog--;
    if (matching->held == 0)
        matching->raised_limit = 0;
    if (LIKELY(!matching->throttling))
        return;
    if (matching->held <= threshold(matching) / 4 * 3)
        lift_all(peer->endpoint);
    else if (peer->state && peer->state->throttle.active && peer->backlog <= PEER_ALLOWANCE / 2)
        set_active(peer->state, false);
}

void throttle_inject_blocked(struct peer_state *state)
{
    /* Report again only after the peer has acknowledged more records. By then it may have lifted and renewed
     * the throttle, which clears our earlier report. */
    if (state->throttle.reported_at != state->channel.acknowledged + 1)
        channel_send_control(&state->channel, &(struct header){.type = RECORD_INJECT_BLOCKED});
    state->throttle.reported_at = state->channel.acknowledged + 1;
}

/* ---- When the limit stops the program ---- */

static bool has_send_held_back(const struct peer_state *state)
{
    const struct request *request = TAILQ_FIRST(&state->requests);
    while (request && !request->held_back)
        request = TAILQ_NEXT(request, entry);
    return request;
}

static void report_stuck(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    bool waits = matching->probed || matching->posted[0].count + matching->posted[TP_UNTAGGED].count > 0;
    struct peer_state *state;
    TAILQ_FOREACH (state, &endpoint->states, entry) {
        /* A valid MPI program may need a message that lies behind any number of injected ones. */
        if (state->throttle.blocks_inject && waits) {
            context_log(&endpoint->context, TP_LOG_WARN,
                        "holding more than TRANSPORT_UNEXPECTED_LIMIT of unreceived messages, because the "
                        "program waits for one that comes behind them");
            matching->raised_limit = matching->held / 2 * 3;
            lift_all(endpoint);
            return;
        }
        if (has_send_held_back(state)) {
            tp_peer_info info;
            peer_query(state->channel.peer, &info);
            context_log(&endpoint->context, TP_LOG_WARN,
                        "this process and peer %s may be deadlocked: each has sends waiting, and has no room "
                        "for more unreceived messages. Post the receives before the sends, or raise "
                        "TRANSPORT_UNEXPECTED_LIMIT",
                        info.name);
            return;
        }
    }
}

void throttle_sweep(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    bool full = matching->throttling || !TAILQ_EMPTY(&matching->to_buffer);
    if (full)
        progress_request_sweep(endpoint);
    /* A program that computes is not stuck. */
    matching->idle_sweeps = full && endpoint->poll.caller_polled ? matching->idle_sweeps + 1 : 0;
    if (matching->idle_sweeps > 0 && matching->idle_sweeps % STUCK_SWEEPS == 0)
        report_stuck(endpoint);
    matching->probed = endpoint->poll.caller_polled = false;
}
