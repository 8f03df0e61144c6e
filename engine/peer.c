/* The table of peers. One that is never used costs only its entry here. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "engine/internal.h"

tp_peer *peer_find(tp_endpoint *endpoint, const tp_card *card)
{
    unsigned char identity[TP_IDENTITY_SIZE];
    card_identity(card, identity);
    tp_peer *peer;
    HASH_FIND(hh, endpoint->peers, identity, sizeof identity, peer);
    if (peer)
        return peer;
    peer = malloc(sizeof *peer);
    if (!peer)
        return NULL;
    *peer = (tp_peer){.endpoint = endpoint, .contact.card = *card};
    memcpy(peer->contact.identity, identity, sizeof identity);
    HASH_ADD(hh, endpoint->peers, contact.identity, sizeof identity, peer);
    if (peer->hh.tbl)
        return peer;
    free(peer);
    return NULL;
}

bool peer_is_self(const tp_peer *peer)
{
    return memcmp(peer->contact.identity, peer->endpoint->registry.identity, TP_IDENTITY_SIZE) == 0;
}

int peer_connect(tp_peer *peer, void *context)
{
    int status = conn_need(peer, 0);
    if (status != TP_OK || peer->conn->epoch > 0)
        return status;
    struct op *op = op_new(peer->endpoint, OP_CONNECT, 0, context);
    if (!op)
        return error_set(TP_ERR_MEMORY, "no memory for another operation");
    op_attach(op, peer->conn);
    return TP_PENDING;
}

void peer_query(tp_peer *peer, tp_peer_info *info)
{
    const struct conn *conn = peer->conn;
    *info = (tp_peer_info){.size = info->size, .status = TP_NONE};
    if (conn) {
        info->status = peer->status < 0 ? peer->status : conn->link ? TP_OK : TP_PENDING;
        info->frame_size = conn->frame_size;
        info->eager_limit = conn->eager_limit;
        info->counters = conn->counters;
    }
    registry_describe(&peer->contact, info);
    if (peer_is_self(peer))
        snprintf(info->provider, sizeof info->provider, "self");
}

void peers_log_counters(tp_endpoint *endpoint)
{
    tp_log_level threshold = endpoint->registry.settings.log_level;
    const struct conn *conn;
    if (threshold < TP_LOG_INFO)
        return;
    TAILQ_FOREACH (conn, &endpoint->conns, in_all) {
        tp_peer_info info = {.size = sizeof info};
        peer_query(conn->peer, &info);
        const tp_counters *counted = &info.counters;
        if (conn->epoch > 0)
            log_line(threshold, TP_LOG_INFO,
                     "peer %s on %s: sent %" PRIu64 " messages (%" PRIu64 " bytes), received %" PRIu64
                     " (%" PRIu64 " bytes), unexpected %" PRIu64 " (%" PRIu64 " bytes), reconnects %" PRIu64
                     ", fallbacks %" PRIu64,
                     info.name, info.provider, counted->messages_sent, counted->bytes_sent,
                     counted->messages_received, counted->bytes_received, counted->unexpected_messages,
                     counted->unexpected_bytes, counted->reconnects, counted->fallbacks);
    }
}

void peers_free(tp_endpoint *endpoint)
{
    tp_peer *peer = endpoint->peers;
    HASH_CLEAR(hh, endpoint->peers);
    while (peer) {
        tp_peer *next = peer->hh.next;
        free(peer);
        peer = next;
    }
}
