/* Decoding frames. Nothing in them is trusted, and they may be in memory that the peer can still change,
 * so a head is copied before it is checked. */
#include "base/copy.h"
#include "engine/internal.h"

enum { ACK_RECORDS = 512, ACK_BYTES = 1 << 20 };

static const char TOO_LONG[] = "a payload is longer than its record says";
static const char NO_CREDIT[] = "it sent more eager data than it had credit for";

static void reject(struct conn *conn, const char *what)
{
    conn_abandon(conn, TP_ERR_PROTOCOL, "sent nonsense over %s: %s", conn->provider->name, what);
}

static void count_record(struct conn *conn, size_t length, bool ack_now)
{
    conn->received++;
    if (LIKELY(!conn->breakable && !ack_now))
        return;
    conn->unacknowledged_bytes += length;
    if (ack_now || conn->received - conn->acknowledged >= ACK_RECORDS ||
        conn->unacknowledged_bytes >= ACK_BYTES) {
        conn->ack_due = true;
        transmit_schedule(conn);
    }
}

static void end_record(struct conn *conn)
{
    struct incoming ended = conn->incoming;
    conn->incoming = (struct incoming){0};
    count_record(conn, ended.received, ended.ack_now);
    if (ended.message)
        receive_message_ended(ended.message, true);
    if (ended.op && ended.op->started && ended.op->moved == ended.op->total)
        choice_learn(ended.op, false);
    if (ended.op)
        op_release(conn->endpoint, ended.op);
}

__attribute__((noinline)) static void take_payload(struct conn *conn, const char *bytes, size_t length)
{
    struct incoming *incoming = &conn->incoming;
    if (length > incoming->left) {
        reject(conn, TOO_LONG);
        return;
    }
    const struct op *op = incoming->op;
    size_t at = incoming->offset + incoming->received;
    if (op && op->past_cache && op->payload.bytes && op->payload.bytes + at != bytes)
        copy_past_cache(op->payload.bytes + at, bytes, length);
    else if (op)
        payload_write(&op->payload, at, bytes, length);
    else if (incoming->message)
        payload_write(&(struct payload){incoming->message->bytes, incoming->message->length, NULL, NULL},
                      incoming->received, bytes, length);
    incoming->received += length;
    incoming->left -= length;
    if (incoming->left == 0)
        end_record(conn);
}

void *inbound_landing(tp_link *link, size_t *room, bool hold)
{
    const struct conn *conn = LINK_CLIENT(link);
    if (!conn || conn->incoming.left == 0)
        return NULL;
    const struct incoming *incoming = &conn->incoming;
    *room = incoming->left;
    if (incoming->message)
        return incoming->message->bytes + incoming->received;
    const struct op *op = incoming->op;
    size_t at = incoming->offset + incoming->received;
    /* A region may be deregistered while the provider holds the place. */
    if (!op || !op->payload.bytes || at >= op->payload.length || (hold && op->region))
        return NULL;
    *room = MIN(*room, op->payload.length - at);
    return op->payload.bytes + at;
}

/* ---- One function for each reply; each returns what is wrong with it, or NULL ---- */

static const char *on_clear(struct conn *conn, const struct head *head)
{
    struct op *op = op_find(conn, head->id, EXPECT_CLEAR);
    if (!op || head->length > op->total)
        return "it asked for data that was not offered";
    bulk_conceal(op);
    op->total = head->length;
    op->remote_id = head->address;
    transmit_stream(op);
    op_expect(op, op->kind == OP_PUT ? EXPECT_DONE : 0);
    return NULL;
}

static const char *on_data(struct conn *conn, const struct head *head)
{
    struct op *op = op_find(conn, head->id, EXPECT_DATA);
    if (!op || head->address != op->moved || head->length > op->total - op->moved)
        return "it sent data that was not asked for";
    conn->incoming.op = op;
    conn->incoming.offset = op->moved;
    op->holds++;
    op->moved += head->length;
    if (op->kind != OP_GET)
        conn->asked_bytes -= head->length;
    if (op->moved == op->total)
        op_expect(op, 0);
    return NULL;
}

static const char *on_done(struct conn *conn, const struct head *head)
{
    if (head->id == 0) {
        conn->inject_status = TP_ERR_ACCESS;
        return NULL;
    }
    struct op *op = op_find(conn, head->id, EXPECT_DONE);
    if (!op)
        return "it replied to an operation that is not waiting";
    if (op->kind != OP_SEND)
        rma_replied(op, head);
    op_expect(op, 0);
    return NULL;
}

static const char *on_ack(struct conn *conn, const struct head *head)
{
    if (head->flags & WIRE_ACK_NOW) {
        conn->ack_due = true;
        transmit_schedule(conn);
    }
    return replay_acknowledged(conn, head->tag) ? NULL : "it acknowledged records that were never sent";
}

static const char *dispatch(struct conn *conn, const struct head *head, const tp_window *window)
{
    switch (head->type) {
    case RECORD_EAGER:
        if (!credit_spend(conn, head->length))
            return NO_CREDIT;
        receive_head(conn, head, NULL);
        return NULL;
    case RECORD_OFFER:
        if (conn->grant_refused && head->length <= conn->eager_limit)
            credit_wanted(conn, head->length, false);
        receive_head(conn, head, window);
        return NULL;
    case RECORD_CLEAR:
        return on_clear(conn, head);
    case RECORD_DATA:
        return on_data(conn, head);
    case RECORD_DONE:
        return on_done(conn, head);
    case RECORD_CREDIT:
        credit_received(conn, head);
        return NULL;
    case RECORD_WANT:
        credit_wanted(conn, head->tag, true);
        return NULL;
    case RECORD_ACK:
        return on_ack(conn, head);
    case RECORD_GOODBYE:
        conn_abandon(conn, TP_ERR_PEER_CLOSED, "has closed its endpoint");
        return NULL;
    default:
        rma_serve(conn, head, window);
        return NULL;
    }
}

static bool carries_payload(const struct head *head)
{
    return head->type == RECORD_EAGER || head->type == RECORD_DATA ||
           (head->type == RECORD_PUT && !(head->flags & WIRE_OFFERED));
}

static bool is_in_sequence(struct conn *conn, uint16_t sequence)
{
    if (LIKELY(sequence == (uint16_t)conn->received))
        return true;
    conn_abandon(conn, TP_ERR_PROTOCOL,
                 "sent nonsense over %s: record %u came where %u was due, so frames were lost, doubled or "
                 "reordered",
                 conn->provider->name, sequence, (uint16_t)conn->received);
    return false;
}

__attribute__((noinline)) static void take_record(struct conn *conn, uint8_t type, const char *frame,
                                                  size_t length)
{
    struct head head = {0};
    size_t size = head_size(type);
    memcpy(&head, frame, MIN(size, length));
    head = head_reorder(head);
    size_t window_size = head.flags & WIRE_WINDOW ? sizeof(tp_window) : 0;
    if (head.type != type || type <= RECORD_SHORT || type >= RECORD_TYPES || length < size + window_size) {
        reject(conn, "a record has an unknown type or is cut short");
        return;
    }
    if (type != RECORD_ACK && !is_in_sequence(conn, head.sequence))
        return;
    tp_window window;
    memcpy(&window, frame + size, window_size);
    size_t part = length - size - window_size, payload = carries_payload(&head) ? head.length : 0;
    const char *fault = part > payload ? TOO_LONG : dispatch(conn, &head, window_size ? &window : NULL);
    if (fault) {
        reject(conn, fault);
    } else if (type != RECORD_ACK) {
        conn->incoming.left = payload;
        conn->incoming.ack_now = head.flags & WIRE_ACK_NOW;
        take_payload(conn, frame + size + window_size, part);
    }
}

__attribute__((noinline, flatten)) static void take_frame(struct conn *conn, const char *frame, size_t length)
{
    if (conn->incoming.left > 0) {
        take_payload(conn, frame, length);
        return;
    }
    if (length < SHORT_HEAD_SIZE) {
        reject(conn, "a frame is shorter than any record");
        return;
    }
    struct head head = short_head_read(frame);
    if (head.type != RECORD_SHORT) {
        take_record(conn, head.type, frame, length);
        return;
    }
    if (!is_in_sequence(conn, head.sequence))
        return;
    length -= SHORT_HEAD_SIZE;
    if (!credit_spend(conn, length)) {
        reject(conn, NO_CREDIT);
        return;
    }
    count_record(conn, length, head.flags & WIRE_ACK_NOW);
    receive_short(conn, &head, frame + SHORT_HEAD_SIZE, length);
}

/* The commonest frame of all needs no credit, acknowledgement or search, and so no call. */
__attribute__((hot, flatten)) void inbound_frame(tp_link *link, const void *frame, size_t length)
{
    struct conn *conn = LINK_CLIENT(link);
    size_t payload = length - SHORT_HEAD_SIZE;
    if (LIKELY(payload <= ENVELOPE_PAYLOAD_MAX && conn->incoming.left == 0 && !conn->breakable)) {
        struct head head = short_head_read(frame);
        bool usual = head.type == RECORD_SHORT && !(head.flags & ~WIRE_DATA) &&
                     head.sequence == (uint16_t)conn->received;
        struct op *op = LIKELY(usual) ? receive_next_in_line(conn, head.tag, payload) : NULL;
        if (LIKELY(op)) {
            head.flags &= WIRE_DATA;
            conn->received++;
            receive_plainly(conn, op, &head, (const char *)frame + SHORT_HEAD_SIZE, payload);
            return;
        }
    }
    take_frame(conn, frame, length);
}
