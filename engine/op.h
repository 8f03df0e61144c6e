/* An operation: one that the caller posted, or the serving of a peer's put or get.
 *
 * Whatever it waits for (a reply, a record that refers to its buffer, a flush, the posting call itself)
 * holds it. It finishes when the last hold is released, or when its peer fails. */
#ifndef ENGINE_OP_H
#define ENGINE_OP_H

#include <transport/provider.h>

#include "engine/match.h"

enum op_kind {
    OP_RECEIVE,
    OP_MULTI_RECEIVE,
    OP_SEND,
    OP_CONNECT,
    OP_EVENT,
    OP_SERVE_PUT,
    OP_SERVE_GET,
    /* These are ordered by tp_flush(). */
    OP_PUT,
    OP_GET,
    OP_ATOMIC,
    OP_FLUSH
};

/* The records that may name an operation. */
enum { EXPECT_CLEAR = 1 << 0, EXPECT_DATA = 1 << 1, EXPECT_DONE = 1 << 2 };

/* The caller's bytes. */
struct payload {
    char *bytes; /* NULL with `copy` */
    size_t length;
    void (*copy)(void *state, size_t offset, void *bytes, size_t count);
    void *state;
};

struct op {
    TAILQ_ENTRY(op) entry; /* in its connection, then among the finished, then among the spare */
    tp_completion result;
    struct payload payload;
    size_t express_below; /* a waiting receive: a shorter message needs only a copy and a completion */
    enum op_kind kind;
    unsigned flags; /* the caller's */
    unsigned holds;
    struct posted posted; /* last of what a plain receive touches */
    uint64_t id;          /* names it on the wire: a count of reuses above its place in the table */

    /* From here to `exposure`, all is zero in a spare operation and stays so in a plain receive. */
    struct conn *conn;
    struct op *parent; /* the multi-receive that it is a piece of */
    unsigned expects;
    bool unflushed, exposed, transferring, behind, past_cache;
    size_t moved, total; /* of the payload */
    tp_region *region;
    uint64_t started; /* if it is being timed */

    void *exposure;
    size_t min_free;
    uint64_t remote_id;
    STAILQ_ENTRY(op) in_turn, in_unflushed;
    tp_window window;      /* the peer's */
    uint64_t window_epoch; /* the link that it came on */
};
TAILQ_HEAD(op_list, op);
STAILQ_HEAD(op_queue, op);

struct op_table {
    struct op *spare;
    struct op_list finished;
    tp_completion *next_out, *end_out; /* the room in the array of the poll under way */
    struct op **slabs;
    size_t slab_count;
};

/* NULL if memory is short. It starts with one hold, an empty payload and a clean result. */
struct op *op_new(tp_endpoint *endpoint, enum op_kind kind, unsigned flags, void *context);

/* Takes back one that has no connection and is in no list. */
void op_free(tp_endpoint *endpoint, struct op *op);

/* The same, for one whose payload is in one piece and whose result is untouched. */
void op_recycle(tp_endpoint *endpoint, struct op *op);

/* Ties it to a peer, whose failure then ends it. */
void op_attach(struct op *op, struct conn *conn);

/* The operation of this connection with this id that expects this record, or NULL. */
struct op *op_find(struct conn *conn, uint64_t id, unsigned expected);

/* Changes what it expects. Expecting anything is one hold. */
void op_expect(struct op *op, unsigned records);

void op_release(tp_endpoint *endpoint, struct op *op);

/* Whether the array of the poll under way has a place left, and that place, for the caller to fill. */
bool op_has_room(const tp_endpoint *endpoint);
tp_completion *op_claim_completion(tp_endpoint *endpoint);

/* Reports one that has no connection, is in no list and is no piece of another. */
void op_complete(tp_endpoint *endpoint, struct op *op);

/* Ends it whatever holds it. Whatever does must be dropped without touching it. */
void op_abort(tp_endpoint *endpoint, struct op *op, int status, const char *error);

/* Releases the posting call's hold, and returns TP_OK if that finished it well, or else TP_PENDING. */
int op_posted(tp_endpoint *endpoint, struct op *op);

/* Between these two, completions go straight into this array while it has room, the waiting ones first.
 * The second returns how many it holds. */
void op_collect_begin(tp_endpoint *endpoint, tp_completion *completions, int capacity);
int op_collect_end(tp_endpoint *endpoint, const tp_completion *completions);

void op_table_free(struct op_table *table);

/* Describes a layout, which may be NULL. Fails through error_set(); payload_free() undoes success. */
int payload_from_layout(struct payload *payload, const tp_layout *layout, bool receiving);
void payload_free(struct payload *payload);

/* payload_write() drops what lies beyond the payload. */
void payload_read(const struct payload *payload, size_t offset, void *bytes, size_t count);
void payload_write(const struct payload *payload, size_t offset, const void *bytes, size_t count);

#endif
