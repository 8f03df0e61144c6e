/* Where operations come from, and how they finish. */
#include <stdlib.h>

#include "base/error.h"
#include "engine/internal.h"

enum { SLAB_OPS = 64 };
static const uint64_t ID_REUSE = UINT64_C(1) << 32;

__attribute__((noinline)) static bool add_slab(struct op_table *table)
{
    size_t count = table->slab_count;
    if ((count & (count - 1)) == 0) {
        struct op **slabs = reallocarray(table->slabs, MAX(2 * count, 1), sizeof(struct op *));
        if (!slabs)
            return false;
        table->slabs = slabs;
    }
    struct op *slab = (count + 1) * SLAB_OPS <= ID_REUSE ? calloc(SLAB_OPS, sizeof *slab) : NULL;
    if (!slab)
        return false;
    table->slabs[table->slab_count++] = slab;
    for (size_t i = SLAB_OPS; i-- > 0;) {
        slab[i].id = count * SLAB_OPS + i;
        TAILQ_NEXT(&slab[i], entry) = table->spare;
        table->spare = &slab[i];
    }
    return true;
}

void op_table_free(struct op_table *table)
{
    for (size_t i = 0; i < table->slab_count; i++) {
        for (size_t j = 0; j < SLAB_OPS; j++)
            payload_free(&table->slabs[i][j].payload);
        free(table->slabs[i]);
    }
    free(table->slabs);
}

struct op *op_new(tp_endpoint *endpoint, enum op_kind kind, unsigned flags, void *context)
{
    struct op_table *table = &endpoint->ops;
    if (UNLIKELY(!table->spare) && !add_slab(table))
        return NULL;
    struct op *op = table->spare;
    table->spare = TAILQ_NEXT(op, entry);
    op->result.context = context;
    op->payload.bytes = NULL;
    op->payload.length = 0;
    op->kind = kind;
    op->flags = flags;
    op->holds = 1;
    return op;
}

void op_recycle(tp_endpoint *endpoint, struct op *op)
{
    TAILQ_NEXT(op, entry) = endpoint->ops.spare;
    endpoint->ops.spare = op;
}

void op_free(tp_endpoint *endpoint, struct op *op)
{
    payload_free(&op->payload);
    op->result = (tp_completion){0};
    op_recycle(endpoint, op);
}

static struct op_list *list_of(const struct op *op)
{
    return op->kind >= OP_PUT ? &op->conn->one_sided : &op->conn->ops;
}

void op_attach(struct op *op, struct conn *conn)
{
    op->conn = conn;
    op->id = MAX(op->id + ID_REUSE, op->id % ID_REUSE + ID_REUSE); /* never 0, which means none */
    op->result.peer = conn->peer;
    TAILQ_INSERT_TAIL(list_of(op), op, entry);
}

/* Leaves it as op_new() expects to find it. */
static void detach(struct op *op)
{
    if (op->conn) {
        bulk_conceal(op);
        TAILQ_REMOVE(list_of(op), op, entry);
    }
    if (op->region)
        op->region->users--;
    memset((char *)op + offsetof(struct op, conn), 0,
           offsetof(struct op, exposure) - offsetof(struct op, conn));
}

struct op *op_find(struct conn *conn, uint64_t id, unsigned expected)
{
    const struct op_table *table = &conn->endpoint->ops;
    uint64_t place = id % ID_REUSE;
    if (place / SLAB_OPS >= table->slab_count)
        return NULL;
    struct op *op = &table->slabs[place / SLAB_OPS][place % SLAB_OPS];
    return op->id == id && op->conn == conn && (op->expects & expected) ? op : NULL;
}

void op_expect(struct op *op, unsigned records)
{
    unsigned before = op->expects;
    op->expects = records;
    if (records && !before)
        op->holds++;
    else if (before && !records)
        op_release(op->conn->endpoint, op);
}

bool op_has_room(const tp_endpoint *endpoint)
{
    return endpoint->ops.next_out != endpoint->ops.end_out;
}

tp_completion *op_claim_completion(tp_endpoint *endpoint)
{
    return endpoint->ops.next_out++;
}

/* Field by field, as they were stored: see transport_optimise() in the build. */
static void hand_out(tp_endpoint *endpoint, struct op *op)
{
    tp_completion *out = op_claim_completion(endpoint);
    out->context = op->result.context;
    out->peer = op->result.peer;
    out->tag = op->result.tag;
    out->length = op->result.length;
    out->buffer = op->result.buffer;
    out->error = op->result.error;
    out->data = op->result.data;
    out->flags = op->result.flags;
    out->status = op->result.status;
    out->reserved = 0;
    op_free(endpoint, op);
}

void op_complete(tp_endpoint *endpoint, struct op *op)
{
    if (UNLIKELY(op->result.status != TP_OK) && !op->result.error)
        op->result.error = error_meaning(op->result.status);
    if (UNLIKELY(op->flags & TP_SILENT) && op->result.status == TP_OK)
        op_free(endpoint, op);
    else if (op_has_room(endpoint))
        hand_out(endpoint, op);
    else
        TAILQ_INSERT_TAIL(&endpoint->ops.finished, op, entry);
}

/* The last piece of a retired multi-receive tells of the release too, unless that has an error to tell. */
static void finish_piece(tp_endpoint *endpoint, struct op *piece, struct op *parent)
{
    bool last = --parent->holds == 0, speaks_for_parent = last && parent->result.status == TP_OK;
    if (speaks_for_parent)
        piece->result.flags |= TP_RELEASED;
    op_complete(endpoint, piece);
    if (last)
        detach(parent);
    if (speaks_for_parent)
        op_free(endpoint, parent);
    else if (last)
        op_complete(endpoint, parent);
}

__attribute__((noinline)) static void finish(tp_endpoint *endpoint, struct op *op)
{
    struct op *parent = op->parent;
    bool reported = (op->kind != OP_SERVE_PUT && op->kind != OP_SERVE_GET) || rma_served(op);
    detach(op);
    if (parent)
        finish_piece(endpoint, op, parent);
    else if (reported)
        op_complete(endpoint, op);
    else
        op_free(endpoint, op);
}

void op_release(tp_endpoint *endpoint, struct op *op)
{
    if (--op->holds > 0)
        return;
    struct conn *conn = op->kind >= OP_PUT ? op->conn : NULL;
    finish(endpoint, op);
    /* A flush is held for as long as it is not the oldest. */
    while (conn && (op = TAILQ_FIRST(&conn->one_sided)) && op->behind) {
        op->behind = false;
        if (--op->holds == 0)
            finish(endpoint, op);
    }
}

void op_abort(tp_endpoint *endpoint, struct op *op, int status, const char *error)
{
    op->result.status = status;
    op->result.error = error;
    finish(endpoint, op);
}

int op_posted(tp_endpoint *endpoint, struct op *op)
{
    bool done = op->holds == 1 && op->result.status == TP_OK;
    if (done)
        op->flags |= TP_SILENT;
    op_release(endpoint, op);
    return done ? TP_OK : TP_PENDING;
}

void op_collect_begin(tp_endpoint *endpoint, tp_completion *completions, int capacity)
{
    struct op_table *table = &endpoint->ops;
    table->next_out = completions;
    table->end_out = capacity > 0 ? completions + capacity : completions;
    for (struct op *op; (op = TAILQ_FIRST(&table->finished)) && table->next_out != table->end_out;) {
        TAILQ_REMOVE(&table->finished, op, entry);
        hand_out(endpoint, op);
    }
}

int op_collect_end(tp_endpoint *endpoint, const tp_completion *completions)
{
    struct op_table *table = &endpoint->ops;
    table->end_out = table->next_out;
    return table->next_out == completions ? 0 : (int)(table->next_out - completions);
}
