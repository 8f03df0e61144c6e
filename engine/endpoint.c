/* Opening an endpoint, and closing it without losing what it has sent. */
#include <stdlib.h>

#include "base/descriptors.h"
#include "engine/endpoint.h"

/* A peer that misses the goodbye only takes us for dead, so it is not worth a long wait. */
static const uint64_t GOODBYE_PATIENCE = 500 * MILLISECOND;

int endpoint_open(const tp_options *options, tp_visitor *visit, void *state, tp_endpoint **opened)
{
    tp_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return error_set(TP_ERR_MEMORY, "no memory for an endpoint");
    struct context *context = &endpoint->context;
    int status = context_open(context, options->settings, visit, state);
    context->host.landing = channel_landing;
    context->host.transferred = rendezvous_transferred;
    if (status == TP_OK &&
        (status = connections_open(&endpoint->connections, context, &peer_callbacks, visit, state)) != TP_OK)
        context_close(context);
    if (status != TP_OK) {
        free(endpoint);
        return status;
    }
    endpoint->flags = options->flags;
    endpoint->generation = descriptor_generation();
    if (endpoint->flags & TP_THREAD_SAFE)
        lock_init(&endpoint->lock);
    TAILQ_INIT(&endpoint->completions.finished);
    TAILQ_INIT(&endpoint->sending);
    TAILQ_INIT(&endpoint->states);
    receive_init(endpoint);
    rendezvous_init(endpoint);
    wait_init(endpoint);
    *opened = endpoint;
    return TP_OK;
}

static bool is_live(const struct channel *channel)
{
    return channel->epoch > 0 && channel->peer->status == TP_OK && !peer_is_self(channel->peer);
}

static bool has_unsent(struct channel *channel)
{
    return channel->link && (channel->scheduled ||
                             (channel->provider->delivered && !channel->provider->delivered(channel->link)));
}

/* Polls until no live channel is `busy`, or the time is up. Returns a peer whose channel still is, or NULL.
 */
static tp_peer *drain(tp_endpoint *endpoint, bool (*busy)(struct channel *), uint64_t patience)
{
    uint64_t deadline = clock_now() + patience;
    for (uint64_t pause = 50 * MICROSECOND;;) {
        int work = progress_once(endpoint, true);
        struct peer_state *state = TAILQ_FIRST(&endpoint->states);
        while (state && !(is_live(&state->channel) && busy(&state->channel)))
            state = TAILQ_NEXT(state, entry);
        uint64_t now = clock_now();
        if (!state || now >= deadline)
            return state ? state->channel.peer : NULL;
        event_loop_clear_wakeup(&endpoint->context.events);
        /* No event tells when delivered() changes its answer. */
        if (work == 0 && progress_arm(endpoint) == TP_OK) {
            event_loop_sleep(&endpoint->context.events, MIN(deadline, now + pause));
            pause = MIN(2 * pause, 20 * MILLISECOND);
        }
    }
}

static int say_goodbye(tp_endpoint *endpoint)
{
    struct peer_state *state;
    progress_once(endpoint, false);
    endpoint->closing = true;
    TAILQ_FOREACH (state, &endpoint->states, entry)
        channel_schedule(&state->channel);
    tp_peer *lost =
        drain(endpoint, retransmit_owes_peer, endpoint->context.settings.timeout_ms * MILLISECOND);
    if (lost || (lost = endpoint->lost_at_close)) {
        tp_peer_info info;
        peer_query(lost, &info);
        error_set(TP_ERR_TIMEOUT,
                  "peer %s did not take what was sent to it over %s within TRANSPORT_TIMEOUT, so some "
                  "of it may be lost; keep the endpoint open until the peer has received everything",
                  info.name, info.provider);
        context_log(&endpoint->context, TP_LOG_ERROR, "%s", error_last());
    }
    TAILQ_FOREACH (state, &endpoint->states, entry) {
        if (is_live(&state->channel) && state->channel.link)
            channel_send_control(&state->channel, &(struct header){.type = RECORD_GOODBYE});
    }
    drain(endpoint, has_unsent, GOODBYE_PATIENCE);
    return lost ? TP_ERR_TIMEOUT : TP_OK;
}

int endpoint_close(tp_endpoint *endpoint)
{
    /* In a forked child the descriptors are closed already, and the rest is the parent's to undo. */
    if (endpoint->generation != descriptor_generation())
        return TP_OK;
    int status = say_goodbye(endpoint);
    peers_log_counters(endpoint);
    connections_close(&endpoint->connections);
    self_close(endpoint);
    while (endpoint->regions)
        region_deregister(endpoint->regions); // NOLINT(clang-analyzer-unix.Malloc): it moves the head on
    allocation_free_all(endpoint);
    context_close(&endpoint->context);
    peers_free(endpoint);
    deliver_free_all(endpoint);
    request_table_free(&endpoint->requests);
    pool_empty(&endpoint->pool);
    free(endpoint);
    return status;
}
