/* Records after they are written: kept until the peer acknowledges them, and resumed on a new link. */
#include "engine/internal.h"

static void drop(struct conn *conn, struct record *record)
{
    struct op *op = record->op;
    record_free(conn, record);
    if (op)
        op_release(conn->endpoint, op);
}

/* A send is complete only once the provider has no more need of a call to get it across. */
static void release_after_flush(struct conn *conn, struct op *op)
{
    if (conn->immediate || op->unflushed) {
        op_release(conn->endpoint, op);
        return;
    }
    op->unflushed = true;
    STAILQ_INSERT_TAIL(&conn->unflushed, op, in_unflushed);
}

void replay_flushed(struct conn *conn)
{
    for (struct op *op; (op = STAILQ_FIRST(&conn->unflushed));) {
        STAILQ_REMOVE_HEAD(&conn->unflushed, in_unflushed);
        op->unflushed = false;
        op_release(conn->endpoint, op);
    }
}

void replay_written(struct conn *conn, struct record *record)
{
    bool awaited = record->head.flags & WIRE_ACK_NOW;
    /* A provider may let go of send_direct()'s bytes only after the peer has acknowledged them. */
    if (record->number < conn->retired) {
        drop(conn, record);
        return;
    }
    if (record->op && !awaited) {
        release_after_flush(conn, record->op);
        record->op = NULL;
    }
    if (conn->breakable || awaited)
        STAILQ_INSERT_TAIL(&conn->kept, record, entry);
    else
        record_free(conn, record);
}

bool replay_acknowledged(struct conn *conn, uint64_t count)
{
    for (struct record *record; (record = STAILQ_FIRST(&conn->kept)) && record->number < count;) {
        STAILQ_REMOVE_HEAD(&conn->kept, entry);
        drop(conn, record);
    }
    conn->retired = count;
    return count <= conn->sent;
}

bool replay_resume(struct conn *conn, const struct terms *theirs)
{
    struct record *record = conn->current;
    conn->current = NULL;
    if (record && record->begun)
        STAILQ_INSERT_TAIL(&conn->kept, record, entry);
    else if (record)
        STAILQ_INSERT_HEAD(&conn->replay, record, entry);
    if (!replay_acknowledged(conn, theirs->records))
        return false;
    STAILQ_CONCAT(&conn->kept, &conn->replay);
    STAILQ_CONCAT(&conn->replay, &conn->kept);

    struct record *first = STAILQ_FIRST(&conn->replay);
    bool was_begun = first && first->begun;
    if ((was_begun ? first->number : conn->sent) != theirs->records ||
        (theirs->partial && (!was_begun || theirs->partial > first->length)))
        return false;
    STAILQ_FOREACH (record, &conn->replay, entry) {
        record->head.flags &= (uint8_t)~WIRE_WINDOW; /* it was the old link's */
        record->begun = record->direct = false;
        record->replayed = true;
        record->written = 0;
    }
    conn->sent = theirs->records;
    if (theirs->partial) {
        STAILQ_REMOVE_HEAD(&conn->replay, entry);
        conn->current = first;
        first->begun = true;
        first->written = theirs->partial - 1;
        conn->sent++;
    }
    return true;
}

/* A record whose operation is still pending promises nothing yet. */
static bool is_promised(const struct record *record)
{
    enum record_type type = record->head.type;
    return !record->op && (type == RECORD_SHORT || type == RECORD_EAGER || type == RECORD_PUT ||
                           type == RECORD_DATA || type == RECORD_DONE);
}

static bool any_promised(const struct record_queue *queue)
{
    const struct record *record;
    STAILQ_FOREACH (record, queue, entry) {
        if (is_promised(record))
            return true;
    }
    return false;
}

bool replay_owes(struct conn *conn)
{
    if ((conn->current && is_promised(conn->current)) || any_promised(&conn->replay) ||
        any_promised(&conn->control))
        return true;
    bool delivered =
        conn->link && !conn->dirty && conn->provider->delivered && conn->provider->delivered(conn->link);
    return !delivered && (conn->breakable ? any_promised(&conn->kept) : conn->link && conn->stalled);
}

void replay_conclude(struct conn *conn)
{
    struct record *record = conn->current;
    if (record && record->begun && record->number < conn->retired) {
        conn->current = NULL;
        drop(conn, record);
    }
    if (conn->breakable && STAILQ_EMPTY(&conn->kept) && STAILQ_EMPTY(&conn->replay) && !conn->current)
        replay_flushed(conn);
}

void replay_discard(struct conn *conn)
{
    struct record_queue *queues[] = {&conn->kept, &conn->replay, &conn->control, &conn->ordered};
    if (conn->current)
        record_free(conn, conn->current);
    conn->current = NULL;
    for (size_t i = 0; i < COUNT_OF(queues); i++) { // NOLINT(bugprone-sizeof-expression): of pointers
        for (struct record *record; (record = STAILQ_FIRST(queues[i]));) {
            STAILQ_REMOVE_HEAD(queues[i], entry);
            record_free(conn, record);
        }
    }
}
