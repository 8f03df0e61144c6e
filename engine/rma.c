/* One-sided operations. The target's engine checks and serves each one, on every provider alike. */
#include "engine/internal.h"
#include "engine/rma/arithmetic.h"

int rma_put(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, uint32_t data,
            unsigned flags, void *context)
{
    struct head head = {.type = RECORD_PUT,
                        .flags = flags & WIRE_DATA,
                        .data = data,
                        .tag = key,
                        .length = payload->length,
                        .address = address};
    return send_request(peer, OP_PUT, &head, payload, flags, context);
}

int rma_get(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, unsigned flags,
            void *context)
{
    struct head head = {.type = RECORD_GET, .tag = key, .length = payload->length, .address = address};
    return send_request(peer, OP_GET, &head, payload, flags, context);
}

int rma_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context)
{
    struct head head = {.type = RECORD_ATOMIC,
                        .flags = spec->previous ? WIRE_DATA : 0,
                        .data = spec->kind,
                        .tag = spec->key,
                        .length = spec->width,
                        .address = spec->address,
                        .operand = spec->operand,
                        .expected = spec->expected};
    struct payload previous = {.bytes = spec->previous, .length = spec->previous ? spec->width : 0};
    return send_request(peer, OP_ATOMIC, &head, &previous, flags, context);
}

int rma_flush(tp_peer *peer, unsigned flags, void *context)
{
    return send_request(peer, OP_FLUSH, &(struct head){.type = RECORD_FLUSH}, &(struct payload){0}, flags,
                        context);
}

void rma_replied(struct op *op, const struct head *done)
{
    if (done->data != 0) {
        op->result.status = TP_ERR_ACCESS;
    } else if (op->kind == OP_ATOMIC) {
        if (op->total)
            atomic_copy_out(op->payload.bytes, (unsigned)op->total, done->tag);
    } else if (op->kind == OP_FLUSH) {
        op->result.status = op->conn->inject_status;
        op->conn->inject_status = TP_OK;
    }
}

/* ---- The target's side ---- */

/* An injected put has no id, and hears only of a refusal. */
static void reply(struct conn *conn, uint64_t id, bool refused, uint64_t value)
{
    if (id || refused)
        transmit_control(conn, &(struct head){.type = RECORD_DONE, .data = refused, .tag = value, .id = id});
}

static void serve_atomic(struct conn *conn, const struct head *head)
{
    bool fetches = head->flags & WIRE_DATA, reads_only = atomic_only_reads(head->data);
    unsigned access = (fetches || reads_only ? TP_REMOTE_READ : 0U) | (reads_only ? 0U : TP_REMOTE_WRITE);
    char *target = NULL;
    bool allowed = atomic_is_valid(head->data, head->length) &&
                   memory_resolve(conn->endpoint, head->tag, head->address, head->length, access, &target) &&
                   (uintptr_t)target % head->length == 0;
    uint64_t old =
        allowed ? atomic_apply(target, head->data, (unsigned)head->length, head->operand, head->expected) : 0;
    reply(conn, head->id, !allowed, fetches ? old : 0);
}

static void serve_transfer(struct conn *conn, const struct head *head, const tp_window *window)
{
    bool put = head->type == RECORD_PUT;
    char *bytes;
    tp_region *region = memory_resolve(conn->endpoint, head->tag, head->address, head->length,
                                       put ? TP_REMOTE_WRITE : TP_REMOTE_READ, &bytes);
    if (!region) {
        reply(conn, head->id, true, 0);
        return;
    }
    struct op *op = op_new(conn->endpoint, put ? OP_SERVE_PUT : OP_SERVE_GET, 0, region->spec.context);
    if (!op) {
        conn_out_of_memory(conn);
        return;
    }
    op_attach(op, conn);
    op->payload = (struct payload){.bytes = bytes, .length = head->length};
    op->total = op->result.length = head->length;
    op->remote_id = head->id;
    op->region = region;
    region->users++;
    op->result.buffer = bytes;
    op->result.data = head->data;
    op->result.flags = put && (head->flags & WIRE_DATA) ? TP_REMOTE_PUT | TP_DATA : 0;
    if (put && !(head->flags & WIRE_OFFERED)) {
        conn->incoming.op = op;
        return;
    }
    bulk_start(op, head->flags, window, conn->epoch);
    op_release(conn->endpoint, op);
}

void rma_serve(struct conn *conn, const struct head *head, const tp_window *window)
{
    if (head->type == RECORD_FLUSH)
        reply(conn, head->id, false, 0);
    else if (head->type == RECORD_ATOMIC)
        serve_atomic(conn, head);
    else
        serve_transfer(conn, head, window);
}

bool rma_served(struct op *op)
{
    bool refused = op->result.status != TP_OK;
    if (op->kind == OP_SERVE_PUT || refused)
        reply(op->conn, op->remote_id, refused, 0);
    return !refused && (op->result.flags & TP_REMOTE_PUT);
}
