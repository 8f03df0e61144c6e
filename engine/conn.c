/* A connection's life, as the registry reports it: links come and go, and at last the peer fails. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "engine/internal.h"

static tp_peer *peer_of(struct contact *contact)
{
    return CONTAINER_OF(contact, tp_peer, contact);
}

static bool make_conn(tp_peer *peer)
{
    if (peer->conn)
        return true;
    struct conn *conn = calloc(1, sizeof *conn);
    if (!conn)
        return false;
    conn->endpoint = peer->endpoint;
    conn->peer = peer;
    conn->burst = UINT64_MAX;
    STAILQ_INIT(&conn->replay);
    STAILQ_INIT(&conn->control);
    STAILQ_INIT(&conn->ordered);
    STAILQ_INIT(&conn->kept);
    STAILQ_INIT(&conn->streams);
    STAILQ_INIT(&conn->unflushed);
    STAILQ_INIT(&conn->transfers);
    TAILQ_INIT(&conn->ops);
    TAILQ_INIT(&conn->one_sided);
    TAILQ_INSERT_TAIL(&peer->endpoint->conns, conn, in_all);
    peer->conn = conn;
    return true;
}

__attribute__((noinline)) int conn_need(tp_peer *peer, uint64_t delay)
{
    if (peer->status < 0)
        return error_set(peer->status, "%s", peer->failure);
    if (peer->conn && peer->conn->link)
        return TP_OK;
    int status = TP_ERR_MEMORY;
    if (make_conn(peer))
        status = peer_is_self(peer) ? self_connect(peer->conn)
                                    : registry_reach(&peer->endpoint->registry, &peer->contact, delay);
    return status == TP_OK ? TP_OK : error_set(status, "no memory for another connection");
}

void conn_abandon(struct conn *conn, int status, const char *format, ...)
{
    if (peer_is_self(conn->peer)) {
        self_abandon(conn->endpoint, status);
        return;
    }
    char cause[REASON_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    registry_abandon(&conn->peer->contact, status, "%s", cause);
}

void conn_out_of_memory(struct conn *conn)
{
    conn_abandon(conn, TP_ERR_MEMORY, "was given up, because this process ran out of memory for its traffic");
}

static void drop_traffic(struct conn *conn)
{
    if (conn->incoming.message)
        receive_message_ended(conn->incoming.message, false);
    conn->incoming = (struct incoming){0};
    replay_discard(conn);
    STAILQ_INIT(&conn->streams);
    STAILQ_INIT(&conn->unflushed);
    STAILQ_INIT(&conn->transfers);
}

/* Ends all that involves the peer, and returns how many of the caller's operations that was. */
static unsigned end_everything(struct conn *conn)
{
    tp_endpoint *endpoint = conn->endpoint;
    unsigned told = 0;
    replay_conclude(conn);
    drop_traffic(conn);
    for (struct op *op; (op = TAILQ_FIRST(&conn->ops)) || (op = TAILQ_FIRST(&conn->one_sided));) {
        told += op->kind != OP_SERVE_PUT && op->kind != OP_SERVE_GET;
        op_abort(endpoint, op, conn->peer->status, conn->peer->failure);
    }
    endpoint->unexpected_room += conn->granted;
    conn->granted = 0;
    return told + receive_fail_posted(conn->peer);
}

void conn_free(struct conn *conn)
{
    drop_traffic(conn);
    free(conn);
}

/* ---- The registry's calls ---- */

static struct contact *find(struct registry *registry, const tp_card *card)
{
    tp_peer *peer = peer_find(CONTAINER_OF(registry, tp_endpoint, registry), card);
    return peer && make_conn(peer) ? &peer->contact : NULL;
}

static void terms(struct contact *contact, const tp_port *port, struct terms *ours)
{
    const struct conn *conn = peer_of(contact)->conn;
    uint64_t chosen = conn->endpoint->registry.settings.eager_limit;
    *ours = (struct terms){.records = conn->received,
                           .partial = conn->incoming.left ? 1 + conn->incoming.received : 0,
                           .eager_limit = chosen == UINT64_MAX ? port->eager_limit : chosen,
                           .frame_size = port->frame_size};
}

static void linked(struct contact *contact, tp_link *link, const tp_provider *provider,
                   const struct terms *theirs)
{
    struct conn *conn = peer_of(contact)->conn;
    const tp_port *port = link->port;
    struct terms ours;
    terms(contact, port, &ours);
    link->receive = inbound_frame;
    LINK_CLIENT(link) = conn;
    conn->provider = provider;
    if (theirs->frame_size < TP_FRAME_MIN || !replay_resume(conn, theirs)) {
        conn_abandon(conn, TP_ERR_PROTOCOL,
                     "sent nonsense over %s: it asked to resume from where it cannot be", provider->name);
        return;
    }
    conn->link = link;
    conn->breakable = !(port->flags & TP_PORT_UNBREAKABLE);
    conn->immediate = port->flags & TP_PORT_IMMEDIATE;
    conn->frame_size = MIN(ours.frame_size, theirs->frame_size);
    conn->eager_limit = MAX(MIN(ours.eager_limit, theirs->eager_limit), ENVELOPE_PAYLOAD_MAX);
    conn->express_limit = MIN(conn->frame_size - SHORT_HEAD_SIZE, conn->eager_limit);
    if (provider->send_direct)
        conn->express_limit = MIN(conn->express_limit, MAX(port->direct_minimum, TP_FRAME_MIN) - 1);
    conn->dirty = true; /* the handshake's last frame may not have left yet */
    conn->acknowledged = conn->received;
    conn->unacknowledged_bytes = conn->asked_after = 0;
    if (conn->epoch++ == 0) {
        struct op *op, *next;
        credit_open(conn);
        TAILQ_FOREACH_SAFE (op, &conn->ops, entry, next) {
            if (op->kind == OP_CONNECT)
                op_release(conn->endpoint, op);
        }
    }
    transmit_schedule(conn);
}

static void unlinked(struct contact *contact)
{
    struct conn *conn = peer_of(contact)->conn;
    bulk_unlink(conn);
    conn->link = NULL;
    conn->express_below = 0;
    conn->dirty = conn->stalled = false;
}

static void failed(struct contact *contact, int status, const char *reason)
{
    tp_peer *peer = peer_of(contact);
    tp_endpoint *endpoint = peer->endpoint;
    if (endpoint->closing && status != TP_ERR_PEER_CLOSED && status != TP_ERR_PEER_DEAD &&
        replay_owes(peer->conn))
        endpoint->stranded = peer->conn;
    peer->status = status;
    peer->failure = reason;
    unsigned told = end_everything(peer->conn);
    struct op *event = endpoint->flags & TP_PEER_EVENTS ? op_new(endpoint, OP_EVENT, 0, NULL) : NULL;
    if (event) {
        event->result =
            (tp_completion){.peer = peer, .error = reason, .flags = TP_PEER_GONE, .status = status};
        op_complete(endpoint, event);
    }
    /* With no operation to carry the news, a wildcard receive could wait for ever without a word. */
    bool unheard = !told && !event && status != TP_ERR_PEER_CLOSED && !endpoint->closing;
    tp_log_level threshold = endpoint->registry.settings.log_level;
    if (unheard)
        log_line(threshold, TP_LOG_WARN, "%s; what was sent to it may be lost", reason);
    else
        log_line(threshold, status == TP_ERR_PEER_CLOSED || endpoint->closing ? TP_LOG_DEBUG : TP_LOG_INFO,
                 "%s", reason);
}

const struct registry_client conn_client = {.find = find,
                                            .terms = terms,
                                            .linked = linked,
                                            .unlinked = unlinked,
                                            .failed = failed,
                                            .landing = inbound_landing,
                                            .transferred = bulk_transferred};
