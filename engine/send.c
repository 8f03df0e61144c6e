/* Posting a message: straight onto the link if it is small and nothing is ahead of it, or else queued. */
#include "base/error.h"
#include "engine/internal.h"

/* The replies that an operation starts out expecting. bulk.c adds those of an offer. */
static unsigned first_expectation(enum op_kind kind, unsigned flags)
{
    if (kind == OP_SEND)
        return flags & TP_SYNC ? EXPECT_DONE : 0;
    return kind == OP_GET ? EXPECT_DATA | EXPECT_DONE : EXPECT_DONE;
}

int send_request(tp_peer *peer, enum op_kind kind, const struct head *head, struct payload *payload,
                 unsigned flags, void *context)
{
    tp_endpoint *endpoint = peer->endpoint;
    int status = conn_need(peer, 0);
    if (status != TP_OK || (flags & TP_INJECT)) {
        if (status == TP_OK)
            status = transmit_inject(peer->conn, head, payload);
        payload_free(payload);
        return status;
    }
    struct conn *conn = peer->conn;
    struct op *op = op_new(endpoint, kind, flags, context);
    struct record *record = op ? record_new(conn, head, op) : NULL;
    if (!record) {
        if (op)
            op_free(endpoint, op);
        payload_free(payload);
        return error_set(TP_ERR_MEMORY, "no memory for another operation");
    }
    op->payload = *payload;
    op->total = op->result.length = payload->length;
    op->result.flags = flags & TP_UNTAGGED;
    if (kind == OP_FLUSH && !TAILQ_EMPTY(&conn->one_sided)) {
        op->behind = true;
        op->holds++;
    }
    op_attach(op, conn);
    op_expect(op, first_expectation(kind, flags));
    record->head.id = op->id;
    if (kind == OP_SEND || kind == OP_PUT) {
        record->source = *payload;
        record->length = payload->length;
    }
    transmit_ordered(conn, record);
    return op_posted(endpoint, op);
}

/* The message has left already, so that this work overlaps its flight. */
static int account_for(struct conn *conn, const struct head *head, const struct payload *payload,
                       unsigned flags, void *context)
{
    bool waits = conn->stalled && !(flags & TP_INJECT);
    struct op *op = waits ? op_new(conn->endpoint, OP_SEND, flags, context) : NULL;
    if (op) {
        op->total = op->result.length = payload->length;
        op->result.flags = flags & TP_UNTAGGED;
        op_attach(op, conn);
    } else if (waits) {
        conn_out_of_memory(conn);
    }
    transmit_keep(conn, head, payload, op);
    if (op)
        return op_posted(conn->endpoint, op);
    return waits ? error_set(TP_ERR_MEMORY, "no memory for another operation") : TP_OK;
}

__attribute__((noinline)) int send_queued(tp_peer *peer, struct payload *payload, uint64_t tag, uint32_t data,
                                          unsigned flags, void *context)
{
    struct head head = {.type = RECORD_EAGER,
                        .flags = (uint8_t)((flags & WIRE_MESSAGE_FLAGS) | (flags & TP_SYNC ? WIRE_SYNC : 0) |
                                           (flags & TP_DELIVERED ? WIRE_ACK_NOW : 0)),
                        .data = data,
                        .tag = tag,
                        .length = payload->length};
    bool ahead = peer->conn && peer->status == TP_OK && payload->bytes &&
                 payload->length <= ENVELOPE_PAYLOAD_MAX && !(flags & (TP_SYNC | TP_DELIVERED)) &&
                 transmit_ahead(peer->conn, &head, payload);
    int status = ahead ? account_for(peer->conn, &head, payload, flags, context)
                       : send_request(peer, OP_SEND, &head, payload, flags, context);
    if (status == TP_OK || status == TP_PENDING) {
        peer->conn->counters.messages_sent++;
        peer->conn->counters.bytes_sent += head.length;
    }
    return status;
}

bool send_express(tp_peer *peer, const struct payload *payload, uint64_t tag, uint32_t data, unsigned flags)
{
    struct conn *conn = peer->conn;
    size_t length = payload->length;
    if (UNLIKELY(!conn || length >= conn->express_below || (flags & (TP_SYNC | TP_DELIVERED)) ||
                 (length > ENVELOPE_PAYLOAD_MAX && length > conn->credit)))
        return false;
    char *frame = conn->provider->reserve(conn->link, SHORT_HEAD_SIZE + length);
    if (UNLIKELY(!frame))
        return false;
    short_head_write(frame, &(struct head){.type = RECORD_SHORT,
                                           .flags = flags & WIRE_MESSAGE_FLAGS,
                                           .sequence = (uint16_t)conn->sent++,
                                           .data = data,
                                           .tag = tag});
    payload_read(payload, 0, frame + SHORT_HEAD_SIZE, length);
    conn->provider->commit(conn->link, SHORT_HEAD_SIZE + length);
    if (length > ENVELOPE_PAYLOAD_MAX)
        conn->credit -= length;
    conn->counters.messages_sent++;
    conn->counters.bytes_sent += length;
    return true;
}
