/* A message meets its receive: at once as it arrives, or after a wait among the unexpected. */
#include "base/copy.h"
#include "engine/receive.h"

void receive_describe(tp_completion *result, tp_peer *peer, uint64_t tag, size_t length, uint32_t data,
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
    receive_describe(&op->result, peer, tag, length, data, wire_flags);
    op->result.buffer = op->payload.bytes;
    if (UNLIKELY(length > op->payload.length) && !(op->flags & TP_CLAIM)) /* which marks a discard */
        op->result.status = TP_ERR_TRUNCATED;
}

static void count_message(struct conn *conn, size_t length)
{
    conn->counters.messages_received++;
    conn->counters.bytes_received += length;
}

/* The oldest receive that a message matches, or NULL. */
static struct op *find_receive(struct conn *conn, const struct head *head)
{
    struct posted *posted =
        posted_find(&conn->endpoint->posted[head->flags & WIRE_UNTAGGED], conn->peer, head->tag);
    return posted ? op_of(posted) : NULL;
}

/* Takes what find_receive() found, and returns the receive that the message is for, or NULL. */
static struct op *take_receive(struct conn *conn, struct op *op, const struct head *head, size_t length)
{
    count_message(conn, length);
    if (op && op->kind == OP_MULTI_RECEIVE)
        op = receive_take_multi(conn, op, length);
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

static bool is_plain(const tp_endpoint *endpoint, const struct op *op, size_t length)
{
    return length < op->express_below && op_has_room(endpoint);
}

struct op *receive_next_in_line(struct conn *conn, uint64_t tag, size_t length)
{
    struct posted *posted = posted_find_first(&conn->endpoint->posted[0], conn->peer, tag);
    return posted && is_plain(conn->endpoint, op_of(posted), length) ? op_of(posted) : NULL;
}

void receive_plainly(struct conn *conn, struct op *op, const struct head *head, const void *bytes,
                     size_t length)
{
    tp_endpoint *endpoint = conn->endpoint;
    posted_remove(&endpoint->posted[head->flags & WIRE_UNTAGGED], &op->posted);
    tp_completion *out = op_claim_completion(endpoint);
    *out = (tp_completion){.context = op->result.context, .buffer = op->payload.bytes};
    receive_describe(out, conn->peer, head->tag, length, head->data, head->flags);
    count_message(conn, length);
    credit_release(endpoint, length);
    op_recycle(endpoint, op);
    copy_bytes(out->buffer, bytes, length);
}

void receive_short(struct conn *conn, const struct head *head, const void *bytes, size_t length)
{
    struct op *op = find_receive(conn, head);
    if (op && is_plain(conn->endpoint, op, length))
        receive_plainly(conn, op, head, bytes, length);
    else
        receive_short_in_general(
            conn, op,
            &(struct head){.type = RECORD_SHORT, .flags = head->flags, .data = head->data, .tag = head->tag},
            bytes, length);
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
    struct op *op = take_receive(conn, find_receive(conn, head), head, head->length);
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

__attribute__((noinline)) void receive_kept(tp_endpoint *endpoint, struct op *op, tp_message *message)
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
