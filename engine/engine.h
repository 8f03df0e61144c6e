/* The engine: every protocol, written once over the providers' frames.
 *
 * A message's way out:  send.c -> transmit.c -> the provider's reserve and commit.
 * Its way in:           the provider's progress -> inbound.c -> deliver.c -> op.c -> tp_poll().
 * Large payloads go by bulk.c, one-sided operations by rma.c, and conn.c follows the links.
 *
 * The api layer checks arguments and holds the lock. Functions that are named like a tp_ function keep
 * its contract. Handlers of incoming records only queue what they have to send. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include <semaphore.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "engine/lock.h"
#include "engine/op.h"
#include "engine/pool.h"
#include "engine/wire.h"
#include "registry/registry.h"

/* A message this short counts as envelope: it needs no credit. */
enum { ENVELOPE_PAYLOAD_MAX = TP_INJECT_MAX };

/* A record on its way out. */
struct record {
    STAILQ_ENTRY(record) entry;
    struct head head;
    tp_window window;
    struct op *op;         /* held, or NULL */
    struct payload source; /* the op's payload, or `copy` */
    size_t offset, length; /* the part of `source` that it carries */
    size_t written;
    char *copy; /* its own, once it must outlive the op */
    uint64_t number;
    bool begun, direct, replayed;
};
STAILQ_HEAD(record_queue, record);

/* The payload that is arriving. It goes to one of `op` and `message`, or nowhere. */
struct incoming {
    size_t left, received, offset;
    struct op *op;
    tp_message *message;
    bool ack_now;
};

/* See choice.c. */
enum { CHOICE_RANGES = 3 };
struct choice {
    uint64_t cost[2]; /* of pushing and of fetching, in nanoseconds a KiB; 0 if not tried */
    unsigned retrials, since_retrial;
};

/* All the traffic with one peer. It outlives links. */
struct conn {
    tp_endpoint *endpoint;
    tp_peer *peer;
    tp_link *link; /* NULL between links */
    const tp_provider *provider;
    size_t express_below;    /* a shorter message may go straight to the link, bypassing the queues */
    uint64_t sent, received; /* records */
    bool breakable, immediate;
    struct incoming incoming;
    tp_counters counters;

    uint64_t credit; /* what we may send eagerly */
    bool credit_asked, credit_dry;
    uint64_t granted, grant_target; /* what the peer may, and how much we try to keep that at */
    bool grant_refused;

    /* Records go out in the order of the first five. */
    struct record *current;
    struct record_queue replay, control, ordered;
    struct op_queue streams;   /* have DATA records to make */
    struct record_queue kept;  /* written, and not yet acknowledged */
    struct op_queue unflushed; /* written, and complete at the next flush that succeeds */
    struct op_queue transfers; /* have a get() or put() to start */
    bool scheduled, dirty, stalled;
    unsigned overtakers; /* turns that `ordered` has had ahead of `streams` */
    uint64_t retired;    /* records that the peer has acknowledged */
    uint64_t burst;      /* the poll after which a send was last posted */
    unsigned followers;  /* sends since the first after that poll */

    uint64_t acknowledged, unacknowledged_bytes; /* of what we received */
    bool ack_due;
    uint64_t asked_after; /* the record after which we last asked for one, on this link */

    size_t frame_size, eager_limit, express_limit;
    uint64_t epoch; /* links so far */
    struct choice choices[CHOICE_RANGES];
    uint64_t last_payload_end;
    struct op_list ops, one_sided;
    int inject_status; /* of injected puts since the last flush */
    TAILQ_ENTRY(conn) in_all, in_busy;
};
TAILQ_HEAD(conn_list, conn);

struct tp_peer {
    tp_endpoint *endpoint;
    struct conn *conn; /* NULL until first used */
    _Atomic(void *) context;
    int status; /* below zero once failed */
    const char *failure;
    struct contact contact;
    UT_hash_handle hh;
};

/* A message that came before its receive. */
struct tp_message {
    struct arrival arrival;
    size_t length;
    uint64_t id;         /* the sender's operation */
    struct op *receiver; /* matched while the payload was still arriving */
    uint32_t data;
    uint8_t type, flags;
    bool whole;
    uint64_t epoch;
    char bytes[]; /* the payload, or an offer's window */
};

struct tp_region {
    tp_endpoint *endpoint;
    tp_region_spec spec;
    unsigned users; /* operations that are being served from it */
    UT_hash_handle hh;
};

/* How an idle caller gives way: see progress.c. */
struct pace {
    unsigned idle_polls;
    bool seldom;          /* the tick had moved when it was last read */
    atomic_uint patience; /* idle polls between yields: a power of two */
    uint64_t tick, next_sweep;
};

struct tp_endpoint {
    unsigned flags;
    bool armed, closing;
    struct conn
        *stranded; /* given up during the close, while its peer may be alive and still lack something */
    struct lock lock;
    struct op_table ops;
    struct conn_list busy;  /* have something to send */
    uint64_t polls, frames; /* made, and written, so far */
    struct pace pace;
    struct self_link *self;
    uint64_t unexpected_room; /* neither holding a payload nor promised to a peer */
    size_t cache_limit;
    struct registry registry;
    struct posted_queue posted[2]; /* indexed by TP_UNTAGGED, like the next */
    struct arrival_queue arrivals[2];
    struct arrival_list claimed;
    struct pool pool;
    tp_peer *peers;
    struct conn_list conns;
    tp_region *regions;
    void *allocations; /* a tsearch() tree */
    sem_t waiter;      /* one thread at a time waits in earnest */
    atomic_uint wakes;
    unsigned generation;
};

/* Brackets every call into an endpoint. */
static inline void endpoint_enter(tp_endpoint *endpoint)
{
    if (endpoint->flags & TP_THREAD_SAFE)
        lock_enter(&endpoint->lock);
}

void endpoint_rouse(tp_endpoint *endpoint);

static inline void endpoint_leave(tp_endpoint *endpoint)
{
    if (!(endpoint->flags & TP_THREAD_SAFE))
        return;
    if (UNLIKELY(endpoint->armed))
        endpoint_rouse(endpoint);
    lock_leave(&endpoint->lock);
}

/* ---- endpoint.c ---- */

/* The visitor is as in tp_survey(), or NULL. */
int endpoint_open(const tp_options *options, tp_visitor *visit, void *state, tp_endpoint **endpoint);
int endpoint_close(tp_endpoint *endpoint);

/* ---- progress.c: these take the lock themselves, except the first two ---- */

void progress_init(tp_endpoint *endpoint);
/* Advances everything once; returns 0 if nothing happened. */
int progress_once(tp_endpoint *endpoint, bool thorough);
int progress_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity);
int progress_wait(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms);
int progress_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                   tp_message **claimed);
int progress_arm(tp_endpoint *endpoint);
void progress_wake(tp_endpoint *endpoint);

/* ---- peer.c ---- */

tp_peer *peer_find(tp_endpoint *endpoint, const tp_card *card); /* made if need be; NULL without memory */
bool peer_is_self(const tp_peer *peer);
int peer_connect(tp_peer *peer, void *context);
void peer_query(tp_peer *peer, tp_peer_info *info);
void peers_log_counters(tp_endpoint *endpoint);
void peers_free(tp_endpoint *endpoint);

/* ---- conn.c ---- */

extern const struct registry_client conn_client;

/* Sees to it that the peer has a connection, and a link or a dial that starts within `delay`. Fails
 * through error_set(), also if the peer has failed. */
int conn_need(tp_peer *peer, uint64_t delay);
/* As registry_abandon(). */
__attribute__((cold)) void conn_abandon(struct conn *conn, int status, const char *format, ...) TP_PRINTF(3);
void conn_out_of_memory(struct conn *conn);
void conn_free(struct conn *conn);

/* ---- self.c: the link from an endpoint to itself ---- */

int self_connect(struct conn *conn);
int self_progress(tp_endpoint *endpoint);
void self_abandon(tp_endpoint *endpoint, int status);
void self_close(tp_endpoint *endpoint);

/* ---- transmit.c ---- */

/* A record with this head and no payload, which holds `op` unless that is NULL. NULL without memory. */
struct record *record_new(struct conn *conn, const struct head *head, struct op *op);
/* Frees it, without releasing its op. */
void record_free(struct conn *conn, struct record *record);

/* Queues a reply, which overtakes messages. Failing to gives the peer up. */
void transmit_control(struct conn *conn, const struct head *head);
/* Queues a message or a one-sided request, and unless it can wait for company sends it at once. */
void transmit_ordered(struct conn *conn, struct record *record);
/* Writes and flushes a message of at most ENVELOPE_PAYLOAD_MAX bytes, if the link is breakable and idle.
 * transmit_keep() must then follow. */
bool transmit_ahead(struct conn *conn, const struct head *head, const struct payload *payload);
/* Makes the record to replay that message from. `op` may be NULL; otherwise it waits for the next flush. */
void transmit_keep(struct conn *conn, const struct head *head, const struct payload *payload, struct op *op);
/* Sends a record whose payload is at most TP_INJECT_MAX bytes. TP_OK, TP_RETRY or an error. */
int transmit_inject(struct conn *conn, const struct head *head, const struct payload *payload);
/* Queues op->total bytes of its payload, for the peer's operation op->remote_id. */
void transmit_stream(struct op *op);
/* Has the next poll pump it. */
void transmit_schedule(struct conn *conn);
/* Writes and flushes what the link takes; returns 0 if nothing happened. */
int transmit_pump(struct conn *conn);

/* ---- replay.c ---- */

/* A record has been written whole. */
void replay_written(struct conn *conn, struct record *record);
/* The peer has received `count` records. False if it cannot have. */
bool replay_acknowledged(struct conn *conn, uint64_t count);
/* Prepares to go on, over a new link, from where the peer is. False if it cannot be there. */
bool replay_resume(struct conn *conn, const struct terms *theirs);
/* Whether the peer may still lack something that it, or our caller, is entitled to count on. */
bool replay_owes(struct conn *conn);
/* Drops every record. */
void replay_discard(struct conn *conn);

/* ---- credit.c ---- */

enum credit_verdict { CREDIT_TAKEN, CREDIT_WAIT, CREDIT_NONE };

/* Sender: takes credit for an eager payload, asking for more if need be. */
enum credit_verdict credit_take(struct conn *conn, size_t length);
void credit_received(struct conn *conn, const struct head *head);
/* Receiver: the first grant; a WANT, or an offer that would have been eager; an eager payload's arrival,
 * which is false if the peer had no credit for it; and its leaving. */
void credit_open(struct conn *conn);
void credit_wanted(struct conn *conn, uint64_t length, bool asked);
bool credit_spend(struct conn *conn, size_t length);
void credit_release(tp_endpoint *endpoint, size_t length);

/* ---- send.c: the last two take the payload over, also when they fail ---- */

/* Puts a message straight onto the link, or returns false if it must take send_queued(). */
bool send_express(tp_peer *peer, const struct payload *payload, uint64_t tag, uint32_t data, unsigned flags);
int send_queued(tp_peer *peer, struct payload *payload, uint64_t tag, uint32_t data, unsigned flags,
                void *context);
/* Posts a caller's operation that starts with this record. */
int send_request(tp_peer *peer, enum op_kind kind, const struct head *head, struct payload *payload,
                 unsigned flags, void *context);

/* ---- inbound.c ---- */

void inbound_frame(tp_link *link, const void *frame, size_t length);
void *inbound_landing(tp_link *link, size_t *room, bool hold);

/* ---- receive.c: those with a payload take it over, also when they fail ---- */

/* Posts a receive that has nothing to match or to connect, or returns false if it must take receive_post().
 */
bool receive_express(tp_endpoint *endpoint, const struct pattern *pattern, void *buffer, size_t length,
                     unsigned flags, void *context);
int receive_post(tp_endpoint *endpoint, const struct pattern *pattern, struct payload *payload,
                 unsigned flags, void *context);
int receive_multi(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, size_t min_free,
                  void *context);
int receive_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                  tp_message **claimed);
/* A NULL payload discards. */
int receive_claimed(tp_message *message, struct payload *payload, unsigned flags, void *context);
int receive_cancel(tp_endpoint *endpoint, void *context);

/* A SHORT record has come, whole. */
void receive_short(struct conn *conn, const struct head *head, const void *bytes, size_t length);
/* An EAGER or OFFER head has come: points conn->incoming at where its payload belongs. */
void receive_head(struct conn *conn, const struct head *head, const tp_window *window);
/* The payload of an unexpected message has all come, or never will. */
void receive_message_ended(tp_message *message, bool whole);
/* Fails the receives that name a failed peer, and returns how many. */
unsigned receive_fail_posted(tp_peer *peer);
void receive_free_messages(tp_endpoint *endpoint);

/* ---- bulk.c ---- */

/* Decides, as its turn comes, whether an EAGER or PUT record carries its payload or offers it, and gives
 * offers and GETs their window. False if it must wait for credit. */
bool bulk_prepare(struct conn *conn, struct record *record);
/* Moves op->total bytes between its payload and the peer's operation op->remote_id: through the window
 * if there is one that works, or else as DATA records. */
void bulk_start(struct op *op, unsigned wire_flags, const tp_window *window, uint64_t epoch);
int bulk_pump(struct conn *conn);
void bulk_transferred(void *token, int status);
void bulk_conceal(struct op *op);
/* Conceals windows and restarts transfers, since the link is going. */
void bulk_unlink(struct conn *conn);

/* ---- choice.c ---- */

/* Whether to fetch this payload. It notes the time in op->started, for choice_learn() at the end. */
bool choice_fetches(struct op *op);
void choice_learn(struct op *op, bool fetched);

/* ---- rma.c ---- */

int rma_put(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, uint32_t data,
            unsigned flags, void *context);
int rma_get(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, unsigned flags,
            void *context);
int rma_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context);
int rma_flush(tp_peer *peer, unsigned flags, void *context);
/* A PUT, GET, ATOMIC or FLUSH head has come. */
void rma_serve(struct conn *conn, const struct head *head, const tp_window *window);
/* A put or get has been served. Replies, and returns whether the caller gets a completion. */
bool rma_served(struct op *op);
/* The peer's DONE for one of ours. */
void rma_replied(struct op *op, const struct head *done);

/* ---- memory.c ---- */

int memory_alloc(tp_endpoint *endpoint, size_t length, void **memory);
int memory_free(tp_endpoint *endpoint, void *memory);
bool memory_is_allocated(const tp_endpoint *endpoint, const void *bytes, size_t length);
int memory_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **region);
void memory_deregister(tp_region *region);
/* The region that allows this access to these bytes, with their place in `*bytes`; or NULL. */
tp_region *memory_resolve(tp_endpoint *endpoint, uint64_t key, uint64_t address, uint64_t length,
                          unsigned access, char **bytes);
void memory_close(tp_endpoint *endpoint);

#endif
