/* A peer's state from first use to failure, as the connection manager reports its links. */
#include <stdlib.h>

#include "engine/endpoint.h"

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
    stripes_init(&state->stripes);
    TAILQ_INIT(&state->requests);
    TAILQ_INIT(&state->one_sided);
    TAILQ_INIT(&state->undelivered);
    TAILQ_INSERT_TAIL(&peer->endpoint->states, state, entry);
    return true;
}

__attribute__((noinline)) int peer_need_link(tp_peer *peer, uint64_t delay)
{
    tp_endpoint *endpoint = peer->endpoint;
    if (peer->status < 0)
        return error_set(peer->status, "%s", peer->failure);
    if (peer->state && peer->state->channel.closing)
        return error_set(TP_ERR_PEER_CLOSED, "the peer is being removed");
    if (peer->state && peer->state->channel.link)
        return TP_OK;
    int status = TP_ERR_MEMORY;
    if (make_state(peer)) {
        /* A closing peer says goodbye only to those that it has had a link to. So a peer that never had one
         * and cannot be reached may have closed, which TP_IGNORE_CLOSED makes no error. */
        bool optional = delay && (endpoint->flags & TP_IGNORE_CLOSED) && peer->state->channel.epoch == 0;
        status = peer_is_self(peer)
                     ? self_connect(peer)
                     : connection_request(&endpoint->connections, &peer->remote, delay, optional);
    }
    if (!delay)
        takeover_hurry(endpoint);
    return status == TP_OK ? TP_OK : error_set(status, "no memory for another connection");
}

void peer_reopen_link(struct peer_state *state)
{
    struct channel *channel = &state->channel;
    bool has_payload =
        !STAILQ_EMPTY(&state->rendezvous.streams) || !STAILQ_EMPTY(&state->rendezvous.transfers);
    if (channel->epoch > 0 && !peer_is_self(channel->peer) && (retransmit_has_work(channel) || has_payload))
        connection_request(&channel->endpoint->connections, &channel->peer->remote, 0, false);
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

/* ---- Failing ---- */

void peer_fail(tp_peer *peer, int status, const char *format, ...)
{
    char cause[REASON_SIZE];
    FORMAT_INTO(cause, format);
    peer->state->channel.failed = true;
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

unsigned peer_end_traffic(tp_peer *peer)
{
    struct peer_state *state = peer->state;
    unsigned callers = 0;
    if (!state)
        return 0;
    retransmit_conclude(&state->channel);
    if (state->channel.incoming.message)
        unexpected_payload_ended(state->channel.incoming.message, false);
    unexpected_deliver_deferred(state);
    channel_discard(&state->channel);
    for (struct request *request;
         (request = TAILQ_FIRST(&state->requests)) || (request = TAILQ_FIRST(&state->one_sided));) {
        callers += request_is_callers(request);
        request_abort(peer->endpoint, request, peer->status, peer->failure);
    }
    credit_close(state);
    report_peer_ended(state);
    TAILQ_REMOVE(&peer->endpoint->states, state, entry);
    peer->state = NULL;
    free(state);
    return callers;
}

void peers_end_traffic(tp_endpoint *endpoint)
{
    for (tp_peer *peer = endpoint->peers; peer; peer = peer_next(endpoint, peer)) {
        peer->status = TP_ERR_PEER_CLOSED;
        peer_end_traffic(peer);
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
    return peer && (peer->status < 0 || make_state(peer)) ? &peer->remote : NULL;
}

static void parameters(struct remote *remote, const tp_port *port, struct link_parameters *ours)
{
    channel_parameters(&peer_of(remote)->state->channel, port, ours);
    ours->eager_limit = protocol_eager_limit(peer_of(remote)->endpoint, port);
}

static void link_up(struct remote *remote, tp_link *link, const tp_provider *provider,
                    const struct link_parameters *theirs)
{
    tp_peer *peer = peer_of(remote);
    struct peer_state *state = peer->state;
    report_route(state, provider->name);
    size_t eager_limit = MIN(protocol_eager_limit(peer->endpoint, link->port), theirs->eager_limit);
    if (!channel_link_up(&state->channel, link, provider, theirs, MAX(eager_limit, SMALL_MESSAGE_MAX)))
        return;
    if (!state->channel.closing)
        credit_link_up(state);
    if (state->channel.epoch > 1)
        return;
    struct request *request, *next;
    TAILQ_FOREACH_SAFE (request, &state->requests, entry, next) {
        if (request->kind == REQUEST_CONNECT)
            request_release(peer->endpoint, request);
    }
}

static void add_rail(struct remote *remote, tp_link *link, const tp_provider *provider, size_t frame_size,
                     bool dialled)
{
    rail_up(peer_of(remote)->state, link, provider, frame_size, dialled);
}

static void remove_rail(struct remote *remote, tp_link *link)
{
    rail_down(peer_of(remote)->state, link);
}

static bool is_awaited(struct remote *remote)
{
    tp_peer *peer = peer_of(remote);
    const struct channel *channel = &peer->state->channel;
    return !TAILQ_EMPTY(&peer->state->requests) || !TAILQ_EMPTY(&peer->state->one_sided) ||
           receive_names_peer(peer) || (peer->endpoint->flags & TP_PEER_EVENTS) ||
           (channel->link && (channel->scheduled || channel->shutdown_due || channel->closing));
}

static void link_down(struct remote *remote)
{
    tp_peer *peer = peer_of(remote);
    struct peer_state *state = peer->state;
    bool orderly = state->channel.shutdown_sent && state->channel.shutdown_received;
    rendezvous_link_down(state);
    grant_link_down(state);
    direct_link_down(state);
    channel_link_down(&state->channel);
    if (!orderly || state->channel.failed)
        return;
    /* A GOODBYE that crossed the peer's SHUTDOWN was read, but cannot be acknowledged. */
    if (state->channel.goodbye_sent && !retransmit_has_work(&state->channel)) {
        peer_fail(peer, TP_ERR_PEER_CLOSED, "has been told that we are leaving");
        return;
    }
    channel_schedule(&state->channel);
    /* Without a link a death goes unnoticed, so whatever waits for the peer connects again after a while. */
    if (is_awaited(remote))
        connection_request(&peer->endpoint->connections, remote,
                           peer->endpoint->context.settings.timeout_ms * MILLISECOND / 2, false);
}

static bool shut_down(struct remote *remote, bool only_if_idle)
{
    struct channel *channel = &peer_of(remote)->state->channel;
    return channel->link && shutdown_begin(channel, only_if_idle);
}

static void failed(struct remote *remote, int status, const char *reason)
{
    tp_peer *peer = peer_of(remote);
    tp_endpoint *endpoint = peer->endpoint;
    struct channel *channel = &peer->state->channel;
    bool leaving = channel->closing || endpoint->closing, expected = leaving || status == TP_ERR_PEER_CLOSED;
    peer->lost_sends = !channel->goodbye_sent && status != TP_ERR_PEER_CLOSED && status != TP_ERR_PEER_DEAD &&
                       retransmit_owes_peer(channel);
    peer_mark_failed(peer, status, reason);
    unsigned told = peer_end_traffic(peer);
    if (peer_fails_receives(peer))
        told += receive_fail_posted(peer);
    struct request *event =
        (endpoint->flags & TP_PEER_EVENTS) && !leaving ? request_new(endpoint, REQUEST_EVENT, 0, NULL) : NULL;
    if (event) {
        event->result =
            (tp_completion){.peer = peer, .error = peer->failure, .flags = TP_PEER_GONE, .status = status};
        completion_report(endpoint, event);
    }
    peer->failure_reported = !leaving && (told || event);
    /* With no completion to carry the news, a wildcard receive could wait for ever without a word. */
    if (!peer->failure_reported && !expected)
        context_log(&endpoint->context, TP_LOG_WARN, "%s; what was sent to it may be lost", reason);
    else
        context_log(&endpoint->context, expected ? TP_LOG_DEBUG : TP_LOG_INFO, "%s", reason);
}

/* A wildcard receive starts no connection, so it would wait for ever for a sender that our firewall keeps
 * out. So connect to the peers on other hosts, but only in a small job, where that is cheap. */
static bool none_has_connected(struct connections *manager)
{
    enum { PEERS_MAX = 32 };
    tp_endpoint *endpoint = CONTAINER_OF(manager, tp_endpoint, connections);
    if (HASH_COUNT(endpoint->peers) > PEERS_MAX || endpoint->closing)
        return false;
    bool receives = receive_awaits_anyone(endpoint), any_left = false;
    for (tp_peer *peer = endpoint->peers; peer; peer = peer->hh.next) {
        if (peer->status < 0 || peer->remote.connection ||
            !cards_are_of_two_hosts(connections_card(manager), &peer->remote.card))
            continue;
        if (!receives || !make_state(peer) || connection_request(manager, &peer->remote, 0, true) != TP_OK)
            any_left = true;
    }
    return any_left;
}

const struct connection_callbacks peer_callbacks = {find,      parameters,        link_up,  link_down,
                                                    shut_down, is_awaited,        add_rail, remove_rail,
                                                    failed,    none_has_connected};
