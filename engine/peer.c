/* The table of peers. One that is never used costs only its entry, and one that has failed little more. */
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
    if (peer->hh.tbl) {
        connections_expect(&endpoint->connections, &peer->remote);
        return peer;
    }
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

bool peer_fails_receives(const tp_peer *peer)
{
    return peer->status < 0 &&
           !(peer->status == TP_ERR_PEER_CLOSED && (peer->endpoint->flags & TP_IGNORE_CLOSED));
}

tp_counters peer_counters(const struct peer_state *state)
{
    tp_counters counters = state->counters;
    struct volume sent = volume_sum(state->sent, SIZE_CLASSES);
    counters.messages_sent = sent.count;
    counters.bytes_sent = sent.bytes;
    return counters;
}

void peer_query(tp_peer *peer, tp_peer_info *info)
{
    const struct peer_state *state = peer->state;
    const struct peer_summary *summary = peer->summary;
    *info = (tp_peer_info){.status = peer->status < 0 ? peer->status : TP_NONE};
    if (state) {
        info->frame_size = state->channel.frame_size;
        info->eager_limit = state->channel.eager_limit;
        info->counters = peer_counters(state);
    }
    connection_describe(&peer->remote, info);
    if (summary) {
        info->frame_size = summary->frame_size;
        info->eager_limit = summary->eager_limit;
        info->counters = summary->counters;
        snprintf(info->name, sizeof info->name, "%s", summary->strings[SUMMARY_NAME]);
        snprintf(info->provider, sizeof info->provider, "%s", summary->strings[SUMMARY_PROVIDER]);
        snprintf(info->entry, sizeof info->entry, "%s", summary->strings[SUMMARY_ENTRY]);
        snprintf(info->cipher, sizeof info->cipher, "%s", summary->strings[SUMMARY_CIPHER]);
    }
    if (peer->status < 0)
        snprintf(info->detail, sizeof info->detail, "%s", peer->failure);
    if (peer_is_self(peer)) {
        snprintf(info->provider, sizeof info->provider, "self");
        info->status = state ? TP_OK : info->status;
    }
}

void peer_mark_failed(tp_peer *peer, int status, const char *reason)
{
    tp_peer_info info;
    peer_query(peer, &info);
    const char *strings[SUMMARY_STRINGS] = {[SUMMARY_NAME] = info.name,
                                            [SUMMARY_PROVIDER] = info.provider,
                                            [SUMMARY_ENTRY] = info.entry,
                                            [SUMMARY_CIPHER] = info.cipher,
                                            [SUMMARY_FAILURE] = reason};
    size_t size = sizeof(struct peer_summary);
    for (int i = 0; i < SUMMARY_STRINGS; i++)
        size += strlen(strings[i]) + 1;
    struct peer_summary *summary = malloc(size);
    peer->status = status;
    peer->failure = error_meaning(status);
    peer->summary = summary;
    if (!summary)
        return;
    *summary = (struct peer_summary){
        .counters = info.counters, .frame_size = info.frame_size, .eager_limit = info.eager_limit};
    char *end = summary->text;
    for (int i = 0; i < SUMMARY_STRINGS; i++) {
        summary->strings[i] = end;
        end = stpcpy(end, strings[i]) + 1;
    }
    peer->failure = summary->strings[SUMMARY_FAILURE];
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

/* ---- Removing ---- */

static bool has_callers_request(const struct peer_state *state)
{
    const struct request *request = TAILQ_FIRST(&state->requests);
    while (request && !request_is_callers(request))
        request = TAILQ_NEXT(request, entry);
    return request || !TAILQ_EMPTY(&state->one_sided);
}

static void free_peer(tp_peer *peer)
{
    free(peer->summary);
    free(peer);
}

int peer_remove(tp_peer *peer)
{
    tp_endpoint *endpoint = peer->endpoint;
    if ((peer->state && has_callers_request(peer->state)) || receive_names_peer(peer) ||
        receive_has_claimed_from(peer) || completions_name_peer(endpoint, peer) || !goodbye_advance(peer))
        return TP_RETRY;
    int status = goodbye_outcome(peer);
    if (peer_is_self(peer))
        self_close(endpoint);
    peer->status = TP_ERR_PEER_CLOSED;
    connection_remove(&peer->remote);
    peer_end_traffic(peer);
    unexpected_discard_from(peer);
    HASH_DEL(endpoint->peers, peer);
    free_peer(peer);
    return status;
}

void peers_free(tp_endpoint *endpoint)
{
    tp_peer *peer = endpoint->peers;
    HASH_CLEAR(hh, endpoint->peers);
    for (tp_peer *next; peer; peer = next) {
        next = peer->hh.next;
        free_peer(peer);
    }
}
