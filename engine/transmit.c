/* Turning queued records into frames. */
#include "base/error.h"
#include "engine/internal.h"

enum {
    /* Replies and other messages get their turn between the slices of a large payload. */
    SLICE_SIZE = 4 << 20,
    REGION_SLICE_SIZE = 64 << 10,
    /* A slice gets its own after this many have gone ahead of it. */
    OVERTAKERS_MAX = 256,
    /* A send this short that follows another with no poll between them waits for company. */
    GATHER_MAX = 4096,
    DIRECT_GATHER_MAX = 64 << 10, /* with send_direct(), which holds back only the last packet */
    /* After a burst with this many, so does the first send of the next. */
    BURST_FOLLOWERS = 8,
    /* An acknowledgement rides along once this much is owed; inbound.c forces one later. */
    RIDE_RECORDS = 128,
    RIDE_BYTES = 128 << 10
};

struct record *record_new(struct conn *conn, const struct head *head, struct op *op)
{
    struct record *record = pool_take(&conn->endpoint->pool, sizeof *record);
    if (!record)
        return NULL;
    record->head = *head;
    record->op = op;
    record->source = (struct payload){0};
    record->offset = record->length = record->written = 0;
    record->copy = NULL;
    record->begun = record->direct = record->replayed = false;
    if (op)
        op->holds++;
    return record;
}

void record_free(struct conn *conn, struct record *record)
{
    if (record->copy)
        pool_give(&conn->endpoint->pool, record->copy, record->length);
    pool_give(&conn->endpoint->pool, record, sizeof *record);
}

void transmit_schedule(struct conn *conn)
{
    if (!conn->scheduled)
        TAILQ_INSERT_TAIL(&conn->endpoint->busy, conn, in_busy);
    conn->scheduled = true;
}

/* ---- Choosing the next record ---- */

/* Reads the payload into the record's own copy, which then stands for it. */
static void read_into_copy(struct record *record)
{
    payload_read(&record->source, record->offset, record->copy, record->length);
    record->source = (struct payload){.bytes = record->copy, .length = record->length};
    record->offset = 0;
}

/* Returns false if there is no memory for one. */
static bool give_copy(struct conn *conn, struct record *record)
{
    record->copy = pool_take(&conn->endpoint->pool, record->length);
    /* Bytes in one piece are copied after they are sent, while the peer is busy receiving them. */
    if (record->copy && (!record->source.bytes || record->head.type == RECORD_DATA))
        read_into_copy(record);
    return record->copy != NULL;
}

static struct record *next_ordered(struct conn *conn)
{
    struct record *record = STAILQ_FIRST(&conn->ordered);
    if (!record || !bulk_prepare(conn, record))
        return NULL;
    STAILQ_REMOVE_HEAD(&conn->ordered, entry);
    if (record->head.type == RECORD_EAGER && !(record->head.flags & WIRE_SYNC) &&
        SHORT_HEAD_SIZE + record->length <= TP_FRAME_MIN) /* so it fits any link that may replay it */
        record->head.type = RECORD_SHORT;
    /* Without a copy to replay from, the operation waits for the acknowledgement instead. */
    if (conn->breakable && record->length > 0 && !record->copy && !give_copy(conn, record))
        record->head.flags |= WIRE_ACK_NOW;
    return record;
}

static void end_stream(struct conn *conn, struct op *op)
{
    STAILQ_REMOVE_HEAD(&conn->streams, in_turn);
    op_release(conn->endpoint, op);
}

/* A region may be deregistered at any time, so its slices are copies, and its stream may be cut short. */
static struct record *next_slice(struct conn *conn)
{
    struct op *op;
    while ((op = STAILQ_FIRST(&conn->streams)) && (op->moved == op->total || op->result.status != TP_OK))
        end_stream(conn, op);
    if (!op)
        return NULL;
    bool copied = op->kind == OP_SERVE_GET;
    size_t length = MIN(op->total - op->moved, copied ? REGION_SLICE_SIZE : SLICE_SIZE);
    struct head head = {.type = RECORD_DATA, .length = length, .id = op->remote_id, .address = op->moved};
    bool last = op->moved + length == op->total;
    if (!copied && (conn->breakable || (last && (op->flags & TP_DELIVERED))))
        head.flags = WIRE_ACK_NOW;
    struct record *record = record_new(conn, &head, copied ? NULL : op);
    if (record) {
        record->source = op->payload;
        record->offset = op->moved;
        record->length = length;
    }
    if (!record || (copied && !give_copy(conn, record))) {
        if (record)
            record_free(conn, record);
        conn_out_of_memory(conn);
        return NULL;
    }
    op->moved += length;
    if (last)
        end_stream(conn, op);
    return record;
}

static struct record *take_first(struct record_queue *queue)
{
    struct record *record = STAILQ_FIRST(queue);
    if (record)
        STAILQ_REMOVE_HEAD(queue, entry);
    return record;
}

static struct record *next_record(struct conn *conn)
{
    struct record *record = take_first(&conn->replay);
    if (!record)
        record = take_first(&conn->control);
    if (record || conn->endpoint->closing)
        return record;
    if (!STAILQ_EMPTY(&conn->streams) && ++conn->overtakers % OVERTAKERS_MAX == 0)
        record = next_slice(conn);
    if (!record)
        record = next_ordered(conn);
    if (!record)
        record = next_slice(conn);
    return record ? record : take_first(&conn->control); /* these may have queued one */
}

/* ---- Writing ---- */

static void commit(struct conn *conn, size_t length)
{
    conn->provider->commit(conn->link, length);
    conn->dirty = true;
    conn->endpoint->frames++;
}

static bool goes_direct(const struct conn *conn, const struct record *record)
{
    return conn->provider->send_direct && record->source.bytes &&
           record->length - record->written >= MAX(conn->link->port->direct_minimum, TP_FRAME_MIN);
}

static bool write_head(struct conn *conn, struct record *record)
{
    size_t size = head_size(record->head.type),
           window = record->head.flags & WIRE_WINDOW ? sizeof(tp_window) : 0;
    size_t part = goes_direct(conn, record) ? 0 : MIN(record->length, conn->frame_size - size - window);
    char *frame = conn->provider->reserve(conn->link, size + window + part);
    if (!frame)
        return false;
    record->number = conn->sent++;
    record->head.sequence = (uint16_t)record->number;
    struct head head = head_reorder(record->head);
    memcpy(frame, &head, size);
    memcpy(frame + size, &record->window, window);
    payload_read(&record->source, record->offset, frame + size + window, part);
    commit(conn, size + window + part);
    record->begun = true;
    record->written = part;
    return true;
}

/* Returns false if the link is full before the end. */
static bool write_payload(struct conn *conn, struct record *record)
{
    while (record->written < record->length) {
        size_t at = record->offset + record->written, part = record->length - record->written;
        record->direct = record->direct || goes_direct(conn, record);
        if (record->direct) {
            size_t taken = conn->provider->send_direct(conn->link, record->source.bytes + at, part);
            record->written += taken;
            conn->dirty = true;
            conn->endpoint->frames += taken > 0;
            return taken == part;
        }
        part = MIN(part, conn->frame_size);
        char *frame = conn->provider->reserve(conn->link, part);
        if (!frame)
            return false;
        payload_read(&record->source, at, frame, part);
        commit(conn, part);
        record->written += part;
    }
    return true;
}

static bool ack_is_worth_a_ride(const struct conn *conn)
{
    return conn->breakable &&
           (conn->received - conn->acknowledged >= RIDE_RECORDS || conn->unacknowledged_bytes >= RIDE_BYTES);
}

/* Returns false if one is needed and the link is full. */
static bool write_ack(struct conn *conn, bool with_company)
{
    /* A closing endpoint asks for one in return, behind its last record. */
    bool asks = !with_company && conn->endpoint->closing && conn->breakable &&
                conn->asked_after != conn->sent && replay_owes(conn);
    if (!conn->ack_due && !asks && !(with_company && ack_is_worth_a_ride(conn)))
        return true;
    char *frame = conn->provider->reserve(conn->link, SHORT_HEAD_SIZE);
    if (!frame)
        return false;
    short_head_write(
        frame, &(struct head){.type = RECORD_ACK, .flags = asks ? WIRE_ACK_NOW : 0, .tag = conn->received});
    commit(conn, SHORT_HEAD_SIZE);
    conn->acknowledged = conn->received;
    conn->unacknowledged_bytes = 0;
    conn->ack_due = false;
    if (asks)
        conn->asked_after = conn->sent;
    return true;
}

/* Returns false if the link is full before the queues are empty. */
static bool write_records(struct conn *conn)
{
    for (;;) {
        struct record *record = conn->current ? conn->current : next_record(conn);
        conn->current = record;
        if (!record)
            return write_ack(conn, false);
        if (!record->begun && !(write_ack(conn, true) && write_head(conn, record)))
            return false;
        if (!write_payload(conn, record))
            return false;
        conn->current = NULL;
        if (record->copy && record->source.bytes != record->copy)
            read_into_copy(record);
        replay_written(conn, record);
    }
}

static void flush(struct conn *conn)
{
    if (conn->dirty && !conn->immediate)
        conn->stalled = conn->provider->flush(conn->link) != TP_OK;
    conn->dirty = conn->stalled;
    /* On a new link, their records may be among those still to be replayed. */
    if (!conn->stalled && !(conn->current && conn->current->replayed))
        replay_flushed(conn);
}

__attribute__((noinline)) int transmit_pump(struct conn *conn)
{
    tp_endpoint *endpoint = conn->endpoint;
    uint64_t frames = endpoint->frames;
    bool idle = true;
    int work = 0;
    if (conn->link) {
        work = bulk_pump(conn);
        bool all_written = write_records(conn);
        flush(conn);
        if (!all_written && !conn->immediate && !conn->stalled) { /* the flush has made room */
            all_written = write_records(conn);
            flush(conn);
        }
        idle =
            all_written && !conn->stalled && STAILQ_EMPTY(&conn->transfers) && STAILQ_EMPTY(&conn->control);
        bool express = conn->immediate && !conn->breakable && !conn->current && STAILQ_EMPTY(&conn->ordered);
        conn->express_below = express ? conn->express_limit + 1 : 0;
    }
    if (!idle) {
        transmit_schedule(conn);
    } else if (conn->scheduled) {
        TAILQ_REMOVE(&endpoint->busy, conn, in_busy);
        conn->scheduled = false;
    }
    return work + (endpoint->frames != frames);
}

/* ---- Queueing ---- */

__attribute__((noinline)) void transmit_control(struct conn *conn, const struct head *head)
{
    if (conn->peer->status < 0)
        return;
    struct record *record = record_new(conn, head, NULL);
    if (!record) {
        conn_out_of_memory(conn);
        return;
    }
    STAILQ_INSERT_TAIL(&conn->control, record, entry);
    transmit_schedule(conn);
}

void transmit_stream(struct op *op)
{
    op->holds++;
    STAILQ_INSERT_TAIL(&op->conn->streams, op, in_turn);
    transmit_schedule(op->conn);
}

static bool expects_company(const struct conn *conn)
{
    return !conn->immediate && (conn->burst == conn->endpoint->polls || conn->followers >= BURST_FOLLOWERS);
}

static void note_send(struct conn *conn)
{
    conn->followers = conn->burst == conn->endpoint->polls ? conn->followers + 1 : 0;
    conn->burst = conn->endpoint->polls;
}

void transmit_ordered(struct conn *conn, struct record *record)
{
    bool blocked = !STAILQ_EMPTY(&conn->ordered);
    bool gathers = conn->link && expects_company(conn) &&
                   record->length <= (conn->provider->send_direct ? DIRECT_GATHER_MAX : GATHER_MAX);
    STAILQ_INSERT_TAIL(&conn->ordered, record, entry);
    conn->express_below = 0;
    note_send(conn);
    if ((blocked && !conn->immediate) || (gathers && write_records(conn)))
        transmit_schedule(conn);
    else
        transmit_pump(conn);
}

bool transmit_ahead(struct conn *conn, const struct head *head, const struct payload *payload)
{
    if (!conn->link || !conn->breakable || conn->scheduled || !STAILQ_EMPTY(&conn->ordered) ||
        expects_company(conn) || ack_is_worth_a_ride(conn))
        return false;
    char *frame = conn->provider->reserve(conn->link, SHORT_HEAD_SIZE + payload->length);
    if (!frame)
        return false;
    short_head_write(frame, &(struct head){.type = RECORD_SHORT,
                                           .flags = head->flags,
                                           .sequence = (uint16_t)conn->sent++,
                                           .data = head->data,
                                           .tag = head->tag});
    payload_read(payload, 0, frame + SHORT_HEAD_SIZE, payload->length);
    commit(conn, SHORT_HEAD_SIZE + payload->length);
    flush(conn);
    note_send(conn);
    if (conn->stalled)
        transmit_schedule(conn);
    return true;
}

void transmit_keep(struct conn *conn, const struct head *head, const struct payload *payload, struct op *op)
{
    struct record *record = record_new(conn, head, op);
    if (!record) {
        conn_out_of_memory(conn);
        return;
    }
    record->head.type = RECORD_SHORT;
    record->number = conn->sent - 1;
    record->begun = true;
    record->source = *payload;
    record->written = record->length = payload->length;
    if (record->length > 0 && give_copy(conn, record))
        read_into_copy(record);
    else if (record->length > 0)
        conn_out_of_memory(conn);
    replay_written(conn, record);
}

int transmit_inject(struct conn *conn, const struct head *head, const struct payload *payload)
{
    if (conn->scheduled)
        transmit_pump(conn);
    if (!conn->link || conn->scheduled || !STAILQ_EMPTY(&conn->ordered))
        return TP_RETRY;
    struct record *record = record_new(conn, head, NULL);
    if (record) {
        record->source = *payload;
        record->length = payload->length;
    }
    if (!record || (conn->breakable && record->length > 0 && !give_copy(conn, record))) {
        if (record)
            record_free(conn, record);
        return error_set(TP_ERR_MEMORY, "no memory for another message");
    }
    STAILQ_INSERT_TAIL(&conn->ordered, record, entry);
    transmit_pump(conn);
    if (conn->current != record)
        return TP_OK;
    conn->current = NULL;
    record_free(conn, record);
    return TP_RETRY;
}
