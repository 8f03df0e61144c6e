/* Payloads that wait for the other side: they cross through a provider's window where there is one, and
 * as DATA records where there is none or it fails. */
#include "engine/internal.h"

/* From this size on, memory from tp_alloc() is faster through a window than eagerly. */
enum { ALLOCATED_MINIMUM = 16 << 10 };

static bool is_allocated(const struct conn *conn, const struct op *op)
{
    return op->total >= ALLOCATED_MINIMUM && conn->provider->expose && op->payload.bytes &&
           memory_is_allocated(conn->endpoint, op->payload.bytes, op->total);
}

static void expose(struct conn *conn, struct record *record)
{
    struct op *op = record->op;
    if (!conn->provider->expose || !op->payload.bytes || op->total == 0 ||
        (op->total < conn->link->port->bulk_minimum && !is_allocated(conn, op)))
        return;
    memset(&record->window, 0, sizeof record->window);
    op->exposed = conn->provider->expose(conn->link, op->payload.bytes, op->total, op->kind == OP_GET,
                                         &record->window, &op->exposure) == TP_OK;
    if (op->exposed)
        record->head.flags |= is_allocated(conn, op) ? WIRE_WINDOW | WIRE_ALLOCATED : WIRE_WINDOW;
}

void bulk_conceal(struct op *op)
{
    if (op->exposed)
        op->conn->provider->conceal(op->conn->link, op->exposure);
    op->exposed = false;
}

bool bulk_prepare(struct conn *conn, struct record *record)
{
    enum record_type type = record->head.type;
    if (type == RECORD_GET)
        expose(conn, record);
    if (record->length <= ENVELOPE_PAYLOAD_MAX)
        return true;
    if (record->length <= conn->eager_limit && !is_allocated(conn, record->op)) {
        enum credit_verdict verdict = type == RECORD_PUT ? CREDIT_TAKEN : credit_take(conn, record->length);
        if (verdict != CREDIT_NONE)
            return verdict == CREDIT_TAKEN;
    }
    if (type == RECORD_PUT)
        record->head.flags |= WIRE_OFFERED;
    else
        record->head.type = RECORD_OFFER;
    record->head.flags &= (uint8_t) ~(WIRE_SYNC | WIRE_ACK_NOW);
    record->length = 0;
    op_expect(record->op, EXPECT_CLEAR | EXPECT_DONE);
    expose(conn, record);
    return true;
}

static void go_by_records(struct op *op)
{
    if (op->kind == OP_SERVE_GET) {
        transmit_stream(op);
        return;
    }
    /* With this much on its way, the start would leave the cache before anyone could read it. */
    op->conn->asked_bytes += op->total;
    op->past_cache = op->conn->asked_bytes >= op->conn->endpoint->cache_limit;
    op_expect(op, EXPECT_DATA);
    transmit_control(
        op->conn,
        &(struct head){.type = RECORD_CLEAR, .length = op->total, .id = op->remote_id, .address = op->id});
}

/* The payload has crossed without the peer's help, so the peer must be told. rma.c does that for puts. */
static void crossed(struct op *op)
{
    if (op->kind != OP_SERVE_PUT)
        transmit_control(op->conn, &(struct head){.type = RECORD_DONE, .id = op->remote_id});
}

/* An adapter's transfer costs no CPU, and allocated memory no system call: neither needs weighing. */
static bool takes_window(struct op *op, unsigned wire_flags)
{
    const tp_link *link = op->conn->link;
    if (!(wire_flags & WIRE_WINDOW) || !op->payload.bytes)
        return false;
    return !link || !(link->port->flags & TP_PORT_LOCAL) || (wire_flags & WIRE_ALLOCATED) ||
           op->kind == OP_SERVE_GET || choice_fetches(op);
}

void bulk_start(struct op *op, unsigned wire_flags, const tp_window *window, uint64_t epoch)
{
    if (op->total == 0) {
        crossed(op);
    } else if (takes_window(op, wire_flags)) {
        op->window = *window;
        op->window_epoch = epoch;
        op->holds++;
        STAILQ_INSERT_TAIL(&op->conn->transfers, op, in_turn);
        transmit_schedule(op->conn);
    } else {
        go_by_records(op);
    }
}

void bulk_transferred(void *token, int status)
{
    struct op *op = token;
    op->transferring = false;
    if (op->started && status == TP_OK)
        choice_learn(op, true);
    op->started = 0;
    if (status == TP_OK)
        crossed(op);
    else
        go_by_records(op);
    op_release(op->conn->endpoint, op);
}

static int transfer(struct conn *conn, struct op *op)
{
    /* The window died with its link, or the region was deregistered meanwhile. */
    if (op->window_epoch != conn->epoch || !conn->provider->get || !op->payload.bytes)
        return TP_ERR_UNSUPPORTED;
    if (op->kind == OP_SERVE_GET)
        return conn->provider->put(conn->link, op->payload.bytes, op->total, &op->window, op);
    return conn->provider->get(conn->link, op->payload.bytes, op->total, &op->window, op);
}

int bulk_pump(struct conn *conn)
{
    int started = 0;
    for (struct op *op; (op = STAILQ_FIRST(&conn->transfers)); started++) {
        int status = transfer(conn, op);
        if (status == TP_RETRY)
            break;
        STAILQ_REMOVE_HEAD(&conn->transfers, in_turn);
        if (status == TP_PENDING)
            op->transferring = true;
        else
            bulk_transferred(op, status);
    }
    return started;
}

void bulk_unlink(struct conn *conn)
{
    struct op *op, *next;
    TAILQ_FOREACH (op, &conn->one_sided, entry)
        bulk_conceal(op);
    TAILQ_FOREACH_SAFE (op, &conn->ops, entry, next) {
        bulk_conceal(op);
        if (op->transferring)
            bulk_transferred(op, TP_ERR_PEER_CLOSED);
    }
}
