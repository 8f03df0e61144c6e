/* The caller's side of receiving: posting, probing and cancelling. */
#include "engine/receive.h"
#include "base/clock.h"
#include "base/error.h"

/* A directed receive that has waited this long connects, so that it can learn of a death. */
static const uint64_t LINGER = 10 * MILLISECOND;

static bool is_linked(const tp_peer *peer)
{
    return !peer || (peer->conn && peer->conn->link);
}

int receive_may_wait(tp_peer *peer)
{
    return is_linked(peer) ? TP_OK : conn_need(peer, LINGER);
}

int receive_no_memory(struct payload *payload)
{
    if (payload)
        payload_free(payload);
    return error_set(TP_ERR_MEMORY, "no memory for another receive");
}

void receive_start_waiting(tp_endpoint *endpoint, struct op *op, const struct pattern *pattern)
{
    bool plain = op->kind == OP_RECEIVE && op->payload.bytes && !(op->flags & TP_SILENT);
    op->express_below = plain ? op->payload.length + 1 : 0;
    op->posted.pattern = (struct pattern){pattern->peer, pattern->tag, pattern->ignore};
    posted_add(&endpoint->posted[op->flags & TP_UNTAGGED], &op->posted);
}

bool receive_express(tp_endpoint *endpoint, const struct pattern *pattern, void *buffer, size_t length,
                     unsigned flags, void *context)
{
    if (UNLIKELY(!endpoint->ops.spare || endpoint->arrivals[flags & TP_UNTAGGED].count > 0 ||
                 !is_linked(pattern->peer)))
        return false;
    struct op *op = op_new(endpoint, OP_RECEIVE, flags, context);
    op->payload.bytes = buffer;
    op->payload.length = length;
    receive_start_waiting(endpoint, op, pattern);
    return true;
}

int receive_post(tp_endpoint *endpoint, const struct pattern *pattern, struct payload *payload,
                 unsigned flags, void *context)
{
    struct op *op = op_new(endpoint, OP_RECEIVE, flags, context);
    if (!op)
        return receive_no_memory(payload);
    op->payload = (struct payload){payload->bytes, payload->length, payload->copy, payload->state};
    struct arrival_queue *arrivals = &endpoint->arrivals[flags & TP_UNTAGGED];
    struct arrival *arrival = arrival_find(arrivals, pattern);
    if (arrival) {
        arrival_remove(arrivals, arrival);
        receive_kept(endpoint, op, message_of(arrival));
        return TP_PENDING;
    }
    int status = receive_may_wait(pattern->peer);
    if (status != TP_OK) {
        op_free(endpoint, op);
        return status;
    }
    receive_start_waiting(endpoint, op, pattern);
    return TP_PENDING;
}

void receive_withdraw(tp_endpoint *endpoint, struct op *op, int status, const char *error)
{
    posted_remove(&endpoint->posted[op->flags & TP_UNTAGGED], &op->posted);
    op->result.peer = op->posted.pattern.peer;
    op->result.status = status;
    op->result.error = error;
    op->result.flags |= (op->flags & TP_UNTAGGED) | (op->kind == OP_RECEIVE ? TP_RECEIVED : 0);
    op_release(endpoint, op);
}

int receive_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                  tp_message **claimed)
{
    struct arrival_queue *arrivals = &endpoint->arrivals[flags & TP_UNTAGGED];
    struct arrival *arrival = arrival_find(arrivals, pattern);
    if (!arrival) {
        int status = receive_may_wait(pattern->peer);
        return status == TP_OK ? TP_NONE : status;
    }
    tp_message *message = message_of(arrival);
    *found = (tp_completion){0};
    receive_describe(found, arrival->peer, arrival->tag, message->length, message->data, message->flags);
    if (flags & TP_CLAIM) {
        arrival_remove(arrivals, arrival);
        TAILQ_INSERT_TAIL(&endpoint->claimed, arrival, by_age);
        *claimed = message;
    }
    return TP_OK;
}

int receive_claimed(tp_message *message, struct payload *payload, unsigned flags, void *context)
{
    tp_endpoint *endpoint = message->arrival.peer->endpoint;
    struct op *op = op_new(endpoint, OP_RECEIVE, flags | (payload ? 0 : TP_CLAIM), context);
    if (!op)
        return receive_no_memory(payload);
    if (payload)
        op->payload = *payload;
    TAILQ_REMOVE(&endpoint->claimed, &message->arrival, by_age);
    receive_kept(endpoint, op, message);
    return TP_PENDING;
}

const void *posted_context(const struct posted *posted)
{
    return CONTAINER_OF(posted, const struct op, posted)->result.context;
}

static struct op *look_up(tp_endpoint *endpoint, enum posted_key key, const void *value)
{
    for (size_t space = 0; space < COUNT_OF(endpoint->posted); space++) {
        struct posted *posted = posted_look_up(&endpoint->posted[space], key, value);
        if (posted)
            return op_of(posted);
    }
    return NULL;
}

int receive_cancel(tp_endpoint *endpoint, void *context)
{
    struct op *op = look_up(endpoint, POSTED_BY_CONTEXT, context);
    if (!op)
        return TP_NONE;
    receive_withdraw(endpoint, op, TP_ERR_CANCELLED, NULL);
    return TP_OK;
}

unsigned receive_fail_posted(tp_peer *peer)
{
    unsigned count = 0;
    for (struct op *op; (op = look_up(peer->endpoint, POSTED_BY_PEER, peer)); count++)
        receive_withdraw(peer->endpoint, op, peer->status, peer->failure);
    return count;
}
