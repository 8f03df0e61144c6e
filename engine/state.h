/* The engine's data: an endpoint, its peers, and the traffic with each. */
#ifndef ENGINE_STATE_H
#define ENGINE_STATE_H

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
    size_t asked_bytes; /* by CLEAR records, and yet to come */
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
    bool seldom;               /* the tick had moved when it was last read */
    atomic_uint patience;      /* idle polls between yields: a power of two */
    atomic_bool spin_rewarded; /* since the last yield, work has come while we spun */
    _Atomic uint64_t hogged_until;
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

#endif
