/* A request: an operation that the caller posted, or the serving of a peer's put or get.
 *
 * Whatever it waits for (a reply, a record that refers to its buffer, a flush, the posting call itself) holds
 * a reference. It finishes when the last reference is released, or when its peer fails. */
#ifndef ENGINE_REQUEST_H
#define ENGINE_REQUEST_H

#include "engine/observe/observe.h"
#include "engine/payload.h"
#include "engine/tag/match.h"

enum request_kind {
    REQUEST_RECEIVE,
    REQUEST_MULTI_RECEIVE,
    REQUEST_SEND,
    REQUEST_CONNECT,
    REQUEST_EVENT,
    REQUEST_BUFFER, /* brings an unexpected message's payload over; `result.context` is the message */
    REQUEST_SERVE_PUT,
    REQUEST_SERVE_INVOKE,
    REQUEST_SERVE_GET,
    /* The rest are one-sided, and tp_flush() orders them. */
    REQUEST_PUT,
    REQUEST_GET,
    REQUEST_ATOMIC,
    REQUEST_INVOKE,
    REQUEST_MAP, /* `payload.bytes` is where the caller wants the address */
    REQUEST_FLUSH
};

/* The records that may name a request. */
enum { EXPECT_CTS = 1 << 0, EXPECT_DATA = 1 << 1, EXPECT_FIN = 1 << 2 };

/* A request's part in the rendezvous. It is zero in a free request. */
struct rendezvous {
    size_t moved, total;      /* bytes of the payload */
    size_t asked;             /* bytes asked for over the rails */
    uint64_t started;         /* when the transfer began; 0 if it is not timed */
    bool exposed;             /* our memory is open to the peer, under `exposure` */
    bool transferring;        /* the provider's get() or put() is under way */
    bool may_stripe, striped; /* the sender allows it; rails use the payload */
    bool past_cache;
};

struct request {
    /* All that a small receive touches comes first, to share cache lines. */
    TAILQ_ENTRY(request) entry; /* in its peer's list, then the completion queue, then the free list */
    tp_completion result;
    struct payload payload;
    size_t fast_below; /* a posted receive takes the fast path for a message shorter than this */
    enum request_kind kind;
    unsigned flags; /* the caller's */
    unsigned references;
    age_stamp since;
    struct match_entry posted;

    uint64_t id;              /* its name on the wire: a count of reuses above its place in the table */
    struct peer_state *state; /* NULL unless it is tied to a peer */
    unsigned expects;
    bool awaits_flush;      /* it is in its channel's `unflushed` queue */
    bool awaits_earlier;    /* a tp_flush() behind one-sided requests that have not finished */
    bool is_served;         /* a one-sided request that goes to the peer as a record */
    bool awaits_reply;      /* a one-sided request that is on the wire */
    bool held_back;         /* a send that waits because the peer's unexpected queue has no room */
    struct request *parent; /* the multi-receive that it is a piece of */
    size_t used, min_free;  /* of a multi-receive's buffer */
    tp_region *region;      /* the region that a peer's operation is served from */
    LIST_ENTRY(request) in_region;
    STAILQ_ENTRY(request) in_rendezvous, in_unflushed;
    struct rendezvous rendezvous;
    void *exposure;
    uint64_t remote_id; /* the peer's request */
    /* Of a one-sided operation. `key` is also a send's tag, and `address` an invocation's reply length. */
    uint64_t key, address;
    tp_window remote_key;
    uint64_t remote_key_epoch; /* of the link that the key came on, or that a MAP left on */
};
TAILQ_HEAD(request_list, request);
STAILQ_HEAD(request_queue, request);

struct request_table {
    struct request *free_list;
    struct request **slabs;
    size_t slab_count;
};

struct completion_queue {
    struct request_list finished;
    tp_completion *next, *end; /* the room left in the array of the poll under way */
};

/* ---- request.c ---- */

/* A new request has one reference, an empty payload and a clean result. NULL if memory is short. */
struct request *request_new(tp_endpoint *endpoint, enum request_kind kind, unsigned flags, void *context);
/* Frees the payload, which may be NULL, and fails through error_set(). */
int request_no_memory(struct payload *payload);
/* Frees a request that is tied to no peer and is in no list. */
void request_free(tp_endpoint *endpoint, struct request *request);
/* As request_free(), for a request whose payload is in one piece and whose result is untouched. */
void request_recycle(tp_endpoint *endpoint, struct request *request);
void request_table_free(struct request_table *table);

/* Whether the caller posted the request, rather than the engine for a peer. */
static inline bool request_is_callers(const struct request *request)
{
    return request->kind < REQUEST_BUFFER || request->kind > REQUEST_SERVE_GET;
}

/* Whether the request's payload is a reply that the peer sends unasked, as DATA. */
static inline bool request_gets_reply(const struct request *request)
{
    return request->kind == REQUEST_GET || request->kind == REQUEST_INVOKE;
}

/* Whether only the caller's own calls may touch the request's payload. */
bool request_needs_caller(const struct request *request);
/* Ties the request to a peer, whose failure then ends it, and gives it a fresh id. */
void request_attach(struct request *request, struct peer_state *state);
/* This peer's request with this id, if it expects that record; otherwise NULL. */
struct request *request_find(struct peer_state *state, uint64_t id, unsigned expected);
/* Changes which records the request expects. Expecting any holds one reference. */
void request_expect(struct request *request, unsigned records);
void request_release(tp_endpoint *endpoint, struct request *request);
/* Releases the posting call's reference. TP_OK if that finished the request without
 * error; otherwise TP_PENDING. */
int request_posted(tp_endpoint *endpoint, struct request *request);
/* Finishes the request with an error, ignoring its references. Their holders must forget it
 * without releasing it. */
void request_abort(tp_endpoint *endpoint, struct request *request, int status, const char *error);

/* ---- completion.c ---- */

/* From completions_begin() to completions_end(), completions go straight into the caller's array while it has
 * room, the queued ones first. completions_end() returns how many were stored. */
void completions_begin(tp_endpoint *endpoint, tp_completion *completions, int capacity);
int completions_end(tp_endpoint *endpoint, const tp_completion *completions);
/* Reports and frees a request that is tied to no peer and is in no list. */
void completion_report(tp_endpoint *endpoint, struct request *request);

/* Whether a queued completion names the peer. */
bool completions_name_peer(const tp_endpoint *endpoint, const tp_peer *peer);

static inline bool completions_have_room(const struct completion_queue *queue)
{
    return queue->next != queue->end;
}

#endif
