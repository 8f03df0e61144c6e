/* Pairing receives with messages, whichever comes first. */
#include "base/clock.h"
#include "base/copy.h"
#include "base/error.h"
#include "engine/engine.h"

/* A directed receive that has waited this long connects, so that it can learn of a death. */
static const uint64_t LINGER = 10 * MILLISECOND;

static struct op *op_of(struct posted *posted)
{
    return CONTAINER_OF(posted, struct op, posted);
}

static tp_message *message_of(struct arrival *arrival)
{
    return CONTAINER_OF(arrival, tp_message, arrival);
}

static void describe(tp_completion *result, tp_peer *peer, uint64_t tag, size_t length, uint32_t data,
                     unsigned wire_flags)
{
    result->peer = peer;
    result->tag = tag;
    result->length = length;
    result->data = data;
    result->flags = TP_RECEIVED | (wire_flags & WIRE_MESSAGE_FLAGS);
}

/* Notes in a receive which message it has got. */
static void pair(struct op *op, tp_peer *peer, uint64_t tag, size_t length, uint32_t data,
                 unsigned wire_flags)
{
    describe(&op->result, peer, tag, length, data, wire_flags);
    op->result.buffer = op->payload.bytes;
    if (UNLIKELY(length > op->payload.length) && !(op->flags & TP_CLAIM)) /* which marks a discard */
        op->result.status = TP_ERR_TRUNCATED;
}

/* ---- Multi-receive buffers ---- */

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

/* ---- A message arrives ---- */

static struct op *take_multi_receive(struct conn *conn, struct op *op, size_t length)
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

/* The oldest receive that a message matches, or NULL. */
static struct op *find_receive(struct conn *conn, const struct head *head, size_t length)
{
    conn->counters.messages_received++;
    conn->counters.bytes_received += length;
    struct posted *posted =
        posted_find(&conn->endpoint->posted[head->flags & WIRE_UNTAGGED], conn->peer, head->tag);
    return posted ? op_of(posted) : NULL;
}

/* Takes what find_receive() found, and returns the receive that the message is for, or NULL. */
static struct op *take_receive(struct conn *conn, struct op *op, const struct head *head, size_t length)
{
    if (op && op->kind == OP_MULTI_RECEIVE)
        op = take_multi_receive(conn, op, length);
    else if (op)
        posted_remove(&conn->endpoint->posted[head->flags & WIRE_UNTAGGED], &op->posted);
    if (op)
        pair(op, conn->peer, head->tag, length, head->data, head->flags);
    return op;
}

static size_t message_size(unsigned type, unsigned wire_flags, size_t length)
{
    size_t window = wire_flags & WIRE_WINDOW ? sizeof(tp_window) : 0;
    return sizeof(tp_message) + (type == RECORD_OFFER ? window : length);
}

/* Queues a message that nothing matches, without its payload. NULL if the peer is given up instead. */
static tp_message *keep_message(struct conn *conn, const struct head *head, size_t length)
{
    tp_endpoint *endpoint = conn->endpoint;
    tp_message *message = pool_take(&endpoint->pool, message_size(head->type, head->flags, length));
    if (!message) {
        conn_out_of_memory(conn);
        return NULL;
    }
    message->arrival.peer = conn->peer;
    message->arrival.tag = head->tag;
    message->length = length;
    message->id = head->id;
    message->receiver = NULL;
    message->data = head->data;
    message->type = head->type;
    message->flags = head->type == RECORD_SHORT ? head->flags & WIRE_MESSAGE_FLAGS : head->flags;
    message->whole = head->type != RECORD_EAGER;
    message->epoch = conn->epoch;
    arrival_add(&endpoint->arrivals[head->flags & WIRE_UNTAGGED], &message->arrival);
    conn->counters.unexpected_messages++;
    conn->counters.unexpected_bytes += length;
    return message;
}

static void free_message(tp_endpoint *endpoint, tp_message *message)
{
    if (message->type != RECORD_OFFER)
        credit_release(endpoint, message->length);
    pool_give(&endpoint->pool, message, message_size(message->type, message->flags, message->length));
}

__attribute__((noinline)) static void receive_short_in_general(struct conn *conn, struct op *op,
                                                               const struct head *head, const void *bytes,
                                                               size_t length)
{
    op = take_receive(conn, op, head, length);
    if (!op) {
        tp_message *message = keep_message(conn, head, length);
        if (message)
            memcpy(message->bytes, bytes, length);
        return;
    }
    credit_release(conn->endpoint, length);
    payload_write(&op->payload, 0, bytes, length);
    op_release(conn->endpoint, op);
}

void receive_short(struct conn *conn, const struct head *head, const void *bytes, size_t length)
{
    tp_endpoint *endpoint = conn->endpoint;
    struct op *op = find_receive(conn, head, length);
    tp_completion *out = LIKELY(op && length < op->express_below) ? op_claim_completion(endpoint) : NULL;
    if (UNLIKELY(!out)) {
        receive_short_in_general(
            conn, op,
            &(struct head){.type = RECORD_SHORT, .flags = head->flags, .data = head->data, .tag = head->tag},
            bytes, length);
        return;
    }
    *out = (tp_completion){.context = op->result.context, .buffer = op->payload.bytes};
    describe(out, conn->peer, head->tag, length, head->data, head->flags);
    posted_remove(&endpoint->posted[head->flags & WIRE_UNTAGGED], &op->posted);
    credit_release(endpoint, length);
    op_recycle(endpoint, op);
    copy_bytes(out->buffer, bytes, length);
}

static void tell_matched(struct conn *conn, uint64_t id)
{
    transmit_control(conn, &(struct head){.type = RECORD_DONE, .id = id});
}

static void accept_offer(struct op *op, struct conn *conn, uint64_t id, unsigned wire_flags,
                         const tp_window *window, uint64_t epoch)
{
    op_attach(op, conn);
    op->total = MIN(op->result.length, op->payload.length);
    op->remote_id = id;
    bulk_start(op, wire_flags, window, epoch);
    op_release(conn->endpoint, op);
}

void receive_head(struct conn *conn, const struct head *head, const tp_window *window)
{
    struct op *op = take_receive(conn, find_receive(conn, head, head->length), head, head->length);
    if (!op) {
        tp_message *message = keep_message(conn, head, head->length);
        if (head->type == RECORD_EAGER)
            conn->incoming.message = message;
        else if (message && window)
            memcpy(message->bytes, window, sizeof *window);
    } else if (head->type == RECORD_OFFER) {
        accept_offer(op, conn, head->id, head->flags, window, conn->epoch);
    } else {
        credit_release(conn->endpoint, head->length);
        op_attach(op, conn);
        conn->incoming.op = op;
        if (head->flags & WIRE_SYNC)
            tell_matched(conn, head->id);
    }
}

void receive_message_ended(tp_message *message, bool whole)
{
    tp_endpoint *endpoint = message->arrival.peer->endpoint;
    struct op *op = message->receiver;
    message->whole = whole;
    if (!op)
        return;
    if (whole) {
        payload_write(&op->payload, 0, message->bytes, message->length);
        op_release(endpoint, op);
    }
    free_message(endpoint, message);
}

/* ---- A receive is posted ---- */

/* Gives a receive a message that is in no queue any more. */
__attribute__((noinline)) static void consume(tp_endpoint *endpoint, struct op *op, tp_message *message)
{
    tp_peer *peer = message->arrival.peer;
    struct conn *conn = peer->conn;
    bool offered = message->type == RECORD_OFFER, replies = offered || (message->flags & WIRE_SYNC);
    pair(op, peer, message->arrival.tag, message->length, message->data, message->flags);
    if (!offered && replies)
        tell_matched(conn, message->id);
    if (peer->status < 0 && (offered || !message->whole)) {
        op_abort(endpoint, op, peer->status, peer->failure);
        free_message(endpoint, message);
    } else if (offered) {
        accept_offer(op, conn, message->id, message->flags, (tp_window *)message->bytes, message->epoch);
        free_message(endpoint, message);
    } else {
        message->receiver = op;
        if (message->whole)
            receive_message_ended(message, true);
        else
            op_attach(op, conn);
    }
    if (replies) /* the sender is waiting, and the caller may not poll for a while */
        transmit_pump(conn);
}

static bool is_linked(const tp_peer *peer)
{
    return !peer || (peer->conn && peer->conn->link);
}

/* Whether a receive from this peer, which may be NULL, may wait. */
static int may_wait_for(tp_peer *peer)
{
    return is_linked(peer) ? TP_OK : conn_need(peer, LINGER);
}

static int no_memory(struct payload *payload)
{
    if (payload)
        payload_free(payload);
    return error_set(TP_ERR_MEMORY, "no memory for another receive");
}

static void start_waiting(tp_endpoint *endpoint, struct op *op, const struct pattern *pattern)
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
    start_waiting(endpoint, op, pattern);
    return true;
}

int receive_post(tp_endpoint *endpoint, const struct pattern *pattern, struct payload *payload,
                 unsigned flags, void *context)
{
    struct op *op = op_new(endpoint, OP_RECEIVE, flags, context);
    if (!op)
        return no_memory(payload);
    op->payload = (struct payload){payload->bytes, payload->length, payload->copy, payload->state};
    struct arrival_queue *arrivals = &endpoint->arrivals[flags & TP_UNTAGGED];
    struct arrival *arrival = arrival_find(arrivals, pattern);
    if (arrival) {
        arrival_remove(arrivals, arrival);
        consume(endpoint, op, message_of(arrival));
        return TP_PENDING;
    }
    int status = may_wait_for(pattern->peer);
    if (status != TP_OK) {
        op_free(endpoint, op);
        return status;
    }
    start_waiting(endpoint, op, pattern);
    return TP_PENDING;
}

/* Ends a receive that is still waiting. A multi-receive lets its pieces finish first. */
static void withdraw(tp_endpoint *endpoint, struct op *op, int status, const char *error)
{
    posted_remove(&endpoint->posted[op->flags & TP_UNTAGGED], &op->posted);
    op->result.peer = op->posted.pattern.peer;
    op->result.status = status;
    op->result.error = error;
    op->result.flags |= (op->flags & TP_UNTAGGED) | (op->kind == OP_RECEIVE ? TP_RECEIVED : 0);
    op_release(endpoint, op);
}

int receive_multi(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, size_t min_free,
                  void *context)
{
    struct arrival_queue *arrivals = &endpoint->arrivals[TP_UNTAGGED];
    struct pattern pattern = {peer, 0, UINT64_MAX};
    struct arrival *arrival = arrival_find(arrivals, &pattern);
    int status = arrival ? TP_OK : may_wait_for(peer);
    if (status != TP_OK)
        return status;
    struct op *multi = op_new(endpoint, OP_MULTI_RECEIVE, TP_UNTAGGED, context);
    if (!multi)
        return no_memory(NULL);
    multi->payload = (struct payload){.bytes = buffer, .length = length};
    multi->min_free = min_free;
    multi->result.flags = TP_UNTAGGED | TP_RELEASED;
    start_waiting(endpoint, multi, &pattern);
    bool retired = false;
    for (; arrival && !retired; arrival = arrival_find(arrivals, &pattern)) {
        tp_message *message = message_of(arrival);
        if (!fits(multi, message->length)) {
            retire(endpoint, multi);
            return TP_PENDING;
        }
        struct op *piece = carve(endpoint, multi, message->length, &retired);
        if (!piece) {
            withdraw(endpoint, multi, TP_ERR_MEMORY, NULL);
            return TP_PENDING;
        }
        arrival_remove(arrivals, arrival);
        consume(endpoint, piece, message);
    }
    if (!retired && peer && peer->status < 0)
        withdraw(endpoint, multi, peer->status, peer->failure);
    return TP_PENDING;
}

int receive_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                  tp_message **claimed)
{
    struct arrival_queue *arrivals = &endpoint->arrivals[flags & TP_UNTAGGED];
    struct arrival *arrival = arrival_find(arrivals, pattern);
    if (!arrival) {
        int status = may_wait_for(pattern->peer);
        return status == TP_OK ? TP_NONE : status;
    }
    tp_message *message = message_of(arrival);
    *found = (tp_completion){0};
    describe(found, arrival->peer, arrival->tag, message->length, message->data, message->flags);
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
        return no_memory(payload);
    if (payload)
        op->payload = *payload;
    TAILQ_REMOVE(&endpoint->claimed, &message->arrival, by_age);
    consume(endpoint, op, message);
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
    withdraw(endpoint, op, TP_ERR_CANCELLED, NULL);
    return TP_OK;
}

unsigned receive_fail_posted(tp_peer *peer)
{
    unsigned count = 0;
    for (struct op *op; (op = look_up(peer->endpoint, POSTED_BY_PEER, peer)); count++)
        withdraw(peer->endpoint, op, peer->status, peer->failure);
    return count;
}

void receive_free_messages(tp_endpoint *endpoint)
{
    struct arrival *arrival, *next;
    for (size_t space = 0; space < COUNT_OF(endpoint->arrivals); space++) {
        TAILQ_CONCAT(&endpoint->claimed, &endpoint->arrivals[space].all, by_age);
        arrival_free(&endpoint->arrivals[space]);
    }
    TAILQ_FOREACH_SAFE (arrival, &endpoint->claimed, by_age, next)
        free_message(endpoint, message_of(arrival));
}
