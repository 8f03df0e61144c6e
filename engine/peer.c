/* The table of peers, and a peer's life as the connection manager reports it. */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/endpoint.h"

tp_peer *peer_find(tp_endpoint *endpoint, const tp_card *card)
{
    struct remote remote = {.card = *card};
    card_identity(card, remote.identity);
    tp_peer *peer;
    HASH_FIND(hh, endpoint->peers, remote.identity, TP_IDENTITY_SIZE, peer);
    if (peer || !(peer = malloc(sizeof *peer)))
        return peer;
    *peer = (tp_peer){.endpoint = endpoint, .remote = remote};
    HASH_ADD(hh, endpoint->peers, remote.identity, TP_IDENTITY_SIZE, peer);
    if (peer->hh.tbl)
        return peer;
    free(peer);
    return NULL;
}

tp_peer *peer_next(tp_endpoint *endpoint, tp_peer *previous)
{
    return previous ? previous->hh.next : endpoint->peers;
}

bool peer_is_self(const tp_peer *peer)
{
    return memcmp(peer->remote.identity, peer->endpoint->context.identity, TP_IDENTITY_SIZE) == 0;
}

static bool make_state(tp_peer *peer)
{
    if (peer->state)
        return true;
    struct peer_state *state = peer->state = calloc(1, sizeof *state);
    if (!state)
        return false;
    channel_init(&state->channel, peer);
    STAILQ_INIT(&state->rendezvous.streams);
    STAILQ_INIT(&state->rendezvous.transfers);
    TAILQ_INIT(&state->requests);
    TAILQ_INIT(&state->one_sided);
    TAILQ_INSERT_TAIL(&peer->endpoint->states, state, entry);
    return true;
}

__attribute__((noinline)) int peer_need_link(tp_peer *peer, uint64_t delay)
{
    if (peer->status < 0)
        return error_set(peer->status, "%s", peer->failure);
    if (peer->state && peer->state->channel.link)
        return TP_OK;
    int status = TP_ERR_MEMORY;
    if (make_state(peer))
        status = peer_is_self(peer) ? self_connect(peer)
                                    : connection_request(&peer->endpoint->connections, &peer->remote, delay);
    return status == TP_OK ? TP_OK : error_set(status, "no memory for another connection");
}

int peer_connect(tp_peer *peer, void *context)
{
    int status = peer_need_link(peer, 0);
    if (status != TP_OK || peer->state->channel.epoch > 0)
        return status;
    struct request *request = request_new(peer->endpoint, REQUEST_CONNECT, 0, context);
    if (!request)
        return request_no_memory(NULL);
    request_attach(request, peer->state);
    return TP_PENDING;
}

void peer_query(tp_peer *peer, tp_peer_info *info)
{
    const struct peer_state *state = peer->state;
    *info = (tp_peer_info){.status = TP_NONE};
    if (state) {
        info->status = peer->status < 0 ? peer->status : state->channel.link ? TP_OK : TP_PENDING;
        info->frame_size = state->channel.frame_size;
        info->eager_limit = state->channel.eager_limit;
        info->counters = state->counters;
    }
    connection_describe(&peer->remote, info);
    if (peer_is_self(peer))
        snprintf(info->provider, sizeof info->provider, "self");
}

void peers_log_counters(tp_endpoint *endpoint)
{
    if (endpoint->context.settings.log_level < TP_LOG_INFO)
        return;
    for (tp_peer *peer = endpoint->peers; peer; peer = peer->hh.next) {
        tp_peer_info info;
        peer_query(peer, &info);
        const tp_counters *count = &info.counters;
        if (info.frame_size > 0)
            context_log(
                &endpoint->context, TP_LOG_INFO,
                "peer %s on %s: sent %" PRIu64 " messages (%" PRIu64 " bytes), received %" PRIu64 " (%" PRIu64
                " bytes), unexpected %" PRIu64 " (%" PRIu64 " bytes), reconnects %" PRIu64
                ", fallbacks %" PRIu64 ", pushed %" PRIu64 ", fetched %" PRIu64,
                info.name, info.provider, count->messages_sent, count->bytes_sent, count->messages_received,
                count->bytes_received, count->unexpected_messages, count->unexpected_bytes, count->reconnects,
                count->fallbacks, count->pushed, count->fetched);
    }
}

/* ---- Failing ---- */

void peer_fail(tp_peer *peer, int status, const char *format, ...)
{
    char cause[REASON_SIZE];
    FORMAT_INTO(cause, format);
    if (peer_is_self(peer))
        self_fail(peer->endpoint, status);
    else
        connection_fail(&peer->remote, status, "%s", cause);
}

void peer_fail_protocol(struct channel *channel, const char *fault)
{
    peer_fail(channel->peer, TP_ERR_PROTOCOL, "sent nonsense over %s: %s", channel->provider->name, fault);
}

void peer_fail_memory(tp_peer *peer)
{
    peer_fail(peer, TP_ERR_MEMORY, "was given up, because this process ran out of memory for its traffic");
}

static void drop_traffic(struct peer_state *state)
{
    if (state->channel.incoming.message)
        deliver_payload_ended(state->channel.incoming.message, false);
    channel_discard(&state->channel);
    STAILQ_INIT(&state->rendezvous.streams);
    STAILQ_INIT(&state->rendezvous.transfers);
}

/* Ends every request that involves a failed peer, and returns how many were the caller's. */
static unsigned abort_requests(tp_peer *peer)
{
    struct peer_state *state = peer->state;
    unsigned callers = 0;
    retransmit_conclude(&state->channel);
    drop_traffic(state);
    for (struct request *request;
         (request = TAILQ_FIRST(&state->requests)) || (request = TAILQ_FIRST(&state->one_sided));) {
        callers += request->kind != REQUEST_SERVE_PUT && request->kind != REQUEST_SERVE_GET;
        request_abort(peer->endpoint, request, peer->status, peer->failure);
    }
    peer->endpoint->matching.room += state->credit.granted;
    state->credit.granted = 0;
    return callers + receive_fail_posted(peer);
}

void peers_free(tp_endpoint *endpoint)
{
    tp_peer *peer = endpoint->peers;
    HASH_CLEAR(hh, endpoint->peers);
    for (tp_peer *next; peer; peer = next) {
        next = peer->hh.next;
        if (peer->state)
            drop_traffic(peer->state);
        free(peer->state);
        free(peer);
    }
}

/* ---- The connection manager's callbacks ---- */

static tp_peer *peer_of(struct remote *remote)
{
    return CONTAINER_OF(remote, tp_peer, remote);
}

static struct remote *find(struct connections *manager, const tp_card *card)
{
    tp_peer *peer = peer_find(CONTAINER_OF(manager, tp_endpoint, connections), card);
    return peer && make_state(peer) ? &peer->remote : NULL;
}

static void parameters(struct remote *remote, const tp_port *port, struct link_parameters *ours)
{
    channel_parameters(&peer_of(remote)->state->channel, port, ours);
    ours->eager_limit = send_eager_limit(peer_of(remote)->endpoint, port);
}

static void link_up(struct remote *remote, tp_link *link, const tp_provider *provider,
                    const struct link_parameters *theirs)
{
    tp_peer *peer = peer_of(remote);
    struct peer_state *state = peer->state;
    size_t eager_limit = MIN(send_eager_limit(peer->endpoint, link->port), theirs->eager_limit);
    if (!channel_link_up(&state->channel, link, provider, theirs, MAX(eager_limit, SMALL_MESSAGE_MAX)) ||
        state->channel.epoch > 1)
        return;
    struct request *request, *next;
    credit_open(state);
    TAILQ_FOREACH_SAFE (request, &state->requests, entry, next) {
        if (request->kind == REQUEST_CONNECT)
            request_release(peer->endpoint, request);
    }
}

static void link_down(struct remote *remote)
{
    rendezvous_link_down(peer_of(remote)->state);
    channel_link_down(&peer_of(remote)->state->channel);
}

static void failed(struct remote *remote, int status, const char *reason)
{
    tp_peer *peer = peer_of(remote);
    tp_endpoint *endpoint = peer->endpoint;
    if (endpoint->closing && status != TP_ERR_PEER_CLOSED && status != TP_ERR_PEER_DEAD &&
        retransmit_owes_peer(&peer->state->channel))
        endpoint->lost_at_close = peer;
    peer->status = status;
    peer->failure = reason;
    bool told = abort_requests(peer) > 0, expected = status == TP_ERR_PEER_CLOSED || endpoint->closing;
    struct request *event =
        endpoint->flags & TP_PEER_EVENTS ? request_new(endpoint, REQUEST_EVENT, 0, NULL) : NULL;
    if (event) {
        event->result =
            (tp_completion){.peer = peer, .error = reason, .flags = TP_PEER_GONE, .status = status};
        completion_report(endpoint, event);
    }
    /* With no completion to carry the news, a wildcard receive could wait for ever without a word. */
    if (!told && !event && !expected)
        context_log(&endpoint->context, TP_LOG_WARN, "%s; what was sent to it may be lost", reason);
    else
        context_log(&endpoint->context, expected ? TP_LOG_DEBUG : TP_LOG_INFO, "%s", reason);
}

const struct connection_callbacks peer_callbacks = {find, parameters, link_up, link_down, failed};
