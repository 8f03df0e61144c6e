/* Multi-receive buffers, from which a receive is carved for each message. */
#include "engine/receive.h"

static void retire(tp_endpoint *endpoint, struct op *multi)
{
    posted_remove(&endpoint->posted[TP_UNTAGGED], &multi->posted);
    op_release(endpoint, multi);
}

static bool fits(const struct op *multi, size_t length)
{
    return multi->moved == 0 || length <= multi->payload.length - multi->moved;
}

/* Makes a receive of the next `length` bytes of the buffer; NULL without memory. */
static struct op *carve(tp_endpoint *endpoint, struct op *multi, size_t length, bool *retired)
{
    struct op *piece = op_new(endpoint, OP_RECEIVE, 0, multi->result.context);
    if (!piece)
        return NULL;
    piece->payload.bytes = multi->payload.bytes + multi->moved;
    piece->payload.length = MIN(length, multi->payload.length - multi->moved);
    piece->parent = multi;
    multi->holds++;
    multi->moved += piece->payload.length;
    *retired = multi->payload.length - multi->moved < MAX(multi->min_free, 1);
    if (*retired)
        retire(endpoint, multi);
    return piece;
}

struct op *receive_take_multi(struct conn *conn, struct op *op, size_t length)
{
    tp_endpoint *endpoint = conn->endpoint;
    struct posted_queue *queue = &endpoint->posted[TP_UNTAGGED];
    while (op->kind == OP_MULTI_RECEIVE && !fits(op, length)) {
        retire(endpoint, op);
        struct posted *next = posted_find(queue, conn->peer, 0);
        if (!next)
            return NULL;
        op = op_of(next);
    }
    if (op->kind != OP_MULTI_RECEIVE) {
        posted_remove(queue, &op->posted);
        return op;
    }
    bool retired;
    struct op *piece = carve(endpoint, op, length, &retired);
    if (!piece)
        conn_out_of_memory(conn);
    return piece;
}

int receive_multi(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, size_t min_free,
                  void *context)
{
    struct arrival_queue *arrivals = &endpoint->arrivals[TP_UNTAGGED];
    struct pattern pattern = {peer, 0, UINT64_MAX};
    struct arrival *arrival = arrival_find(arrivals, &pattern);
    int status = arrival ? TP_OK : receive_may_wait(peer);
    if (status != TP_OK)
        return status;
    struct op *multi = op_new(endpoint, OP_MULTI_RECEIVE, TP_UNTAGGED, context);
    if (!multi)
        return receive_no_memory(NULL);
    multi->payload = (struct payload){.bytes = buffer, .length = length};
    multi->min_free = min_free;
    multi->result.flags = TP_UNTAGGED | TP_RELEASED;
    receive_start_waiting(endpoint, multi, &pattern);
    bool retired = false;
    for (; arrival && !retired; arrival = arrival_find(arrivals, &pattern)) {
        tp_message *message = message_of(arrival);
        if (!fits(multi, message->length)) {
            retire(endpoint, multi);
            return TP_PENDING;
        }
        struct op *piece = carve(endpoint, multi, message->length, &retired);
        if (!piece) {
            receive_withdraw(endpoint, multi, TP_ERR_MEMORY, NULL);
            return TP_PENDING;
        }
        arrival_remove(arrivals, arrival);
        receive_kept(endpoint, piece, message);
    }
    if (!retired && peer && peer->status < 0)
        receive_withdraw(endpoint, multi, peer->status, peer->failure);
    return TP_PENDING;
}
