/* Multi-receive buffers, from which a receive is carved for each message. */
#include "engine/endpoint.h"

static void retire(tp_endpoint *endpoint, struct request *multi)
{
    match_remove(&endpoint->matching.posted[TP_UNTAGGED], &multi->posted);
    request_release(endpoint, multi);
}

bool multi_receive_fits(const struct request *multi, size_t length)
{
    return multi->used == 0 || length <= multi->payload.length - multi->used;
}

/* Makes a receive of the next `length` bytes of the buffer; NULL without memory. */
static struct request *carve(tp_endpoint *endpoint, struct request *multi, size_t length, bool *retired)
{
    struct request *piece = request_new(endpoint, REQUEST_RECEIVE, 0, multi->result.context);
    if (!piece)
        return NULL;
    piece->payload.bytes = multi->payload.bytes + multi->used;
    piece->payload.length = MIN(length, multi->payload.length - multi->used);
    piece->parent = multi;
    multi->references++;
    multi->used += piece->payload.length;
    *retired = multi->payload.length - multi->used < MAX(multi->min_free, 1);
    if (*retired)
        retire(endpoint, multi);
    return piece;
}

struct request *multi_receive_take(tp_peer *peer, struct request *request, size_t length)
{
    tp_endpoint *endpoint = peer->endpoint;
    struct match_queue *queue = &endpoint->matching.posted[TP_UNTAGGED];
    while (request->kind == REQUEST_MULTI_RECEIVE && !multi_receive_fits(request, length)) {
        retire(endpoint, request);
        struct match_entry *next = match_find_receive(queue, peer, 0);
        if (!next)
            return NULL;
        request = request_of(next);
    }
    if (request->kind != REQUEST_MULTI_RECEIVE) {
        match_remove(queue, &request->posted);
        return request;
    }
    bool retired;
    struct request *piece = carve(endpoint, request, length, &retired);
    if (!piece)
        peer_fail_memory(peer);
    return piece;
}

/* TP_RELEASED goes on the last piece of a retired buffer, unless the buffer has an error of its
 * own to report. */
void multi_receive_finish_piece(tp_endpoint *endpoint, struct request *piece)
{
    struct request *multi = piece->parent;
    bool last = --multi->references == 0, releases = last && multi->result.status == TP_OK;
    piece->parent = NULL;
    piece->result.flags |= releases ? TP_RELEASED : 0;
    completion_report(endpoint, piece);
    if (releases)
        request_free(endpoint, multi);
    else if (last)
        completion_report(endpoint, multi);
}

int multi_receive_post(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, size_t min_free,
                       void *context)
{
    struct match_queue *queue = &endpoint->matching.unexpected[TP_UNTAGGED];
    struct pattern pattern = {peer, 0, UINT64_MAX};
    struct match_entry *unexpected = match_find_message(queue, &pattern);
    int status = unexpected ? TP_OK : receive_may_wait(peer);
    if (status != TP_OK)
        return status;
    struct request *multi = request_new(endpoint, REQUEST_MULTI_RECEIVE, TP_UNTAGGED, context);
    if (!multi)
        return request_no_memory(NULL);
    multi->payload = (struct payload){.bytes = buffer, .length = length};
    multi->used = 0;
    multi->min_free = min_free;
    multi->result.flags = TP_UNTAGGED | TP_RELEASED;
    receive_enqueue(endpoint, multi, &pattern);
    bool retired = false;
    for (; unexpected && !retired; unexpected = match_find_message(queue, &pattern)) {
        tp_message *message = message_of(unexpected);
        if (!multi_receive_fits(multi, message->length)) {
            retire(endpoint, multi);
            return TP_PENDING;
        }
        struct request *piece = carve(endpoint, multi, message->length, &retired);
        if (!piece) {
            receive_withdraw(endpoint, multi, TP_ERR_MEMORY, NULL);
            return TP_PENDING;
        }
        match_remove(queue, unexpected);
        unexpected_deliver(endpoint, piece, message);
    }
    if (!retired && (status = receive_may_wait(peer)) != TP_OK)
        receive_withdraw(endpoint, multi, status, peer->failure);
    return TP_PENDING;
}
