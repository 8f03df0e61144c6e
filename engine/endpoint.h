/* The engine: every protocol, written once over the providers' frames. docs/architecture.md follows a message
 * through it. An endpoint holds the state of each part; the api layer calls the parts with its lock held. */
#ifndef ENGINE_ENDPOINT_H
#define ENGINE_ENDPOINT_H

#include <semaphore.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/pool.h"
#include "engine/peer.h"

/* progress.c: when to ask the kernel for events. */
struct poll_state {
    unsigned idle_polls;
    bool seldom; /* the kernel's tick had moved when it was last read, so the caller polls seldom */
    uint64_t tick, next_sweep;
};

/* wait.c: how an idle caller yields and sleeps. */
struct wait_state {
    atomic_uint spin_polls;    /* idle polls between yields: a power of two */
    atomic_bool spin_rewarded; /* since the last yield, work has come while we spun */
    _Atomic uint64_t contended_until;
    bool armed;   /* a thread may be asleep on the descriptor */
    sem_t waiter; /* only one thread at a time polls and sleeps in tp_wait() */
    atomic_uint wakes;
};

struct tp_endpoint {
    unsigned flags;
    bool closing;
    struct lock lock;
    struct request_table requests;
    struct completion_queue completions;
    struct channel_list sending; /* channels with something to send */
    uint64_t polls, frames_written;
    struct poll_state poll;
    struct wait_state wait;
    struct self_link *self;
    struct matching matching;
    struct connections connections;
    struct context context;
    struct pool pool;
    tp_peer *peers; /* a hash by identity */
    struct peer_state_list states;
    tp_peer *lost_at_close; /* failed during the close, while it may have been alive and lacked a message */
    tp_region *regions;     /* a hash by key */
    void *allocations;      /* a tsearch() tree */
    unsigned generation;    /* see descriptor_generation() */
};

/* ---- endpoint.c ---- */

/* The visitor is as in tp_survey(), or NULL. */
int endpoint_open(const tp_options *options, tp_visitor *visit, void *state, tp_endpoint **endpoint);
int endpoint_close(tp_endpoint *endpoint);

/* ---- progress.c ---- */

/* Advances everything once. `thorough` includes every descriptor and timer. Returns 0 if nothing happened. */
int progress_once(tp_endpoint *endpoint, bool thorough);
/* One poll of the caller's: stores completions, and returns how many. */
int progress_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity);
/* TP_OK: the event loop's descriptor will become readable when there is work. TP_RETRY: there is some now. */
int progress_arm(tp_endpoint *endpoint);

/* ---- wait.c ---- */

void wait_init(tp_endpoint *endpoint);
/* With the lock held, after a poll: whether the caller should wait_yield() once it has let go of the lock. */
bool wait_should_yield(const tp_endpoint *endpoint);
void wait_yield(tp_endpoint *endpoint);
/* As tp_wait(), after its first poll. It takes the lock itself, in between its sleeps. */
int wait_for_completions(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms);
/* As tp_arm(). It too takes the lock itself. */
int wait_arm(tp_endpoint *endpoint);
/* As tp_wake(). It needs no lock. */
void wait_wake(tp_endpoint *endpoint);
/* Wakes a thread that sleeps on the descriptor. */
void wait_rouse_sleeper(tp_endpoint *endpoint);

/* These bracket every call into an endpoint. */
static inline void endpoint_lock(tp_endpoint *endpoint)
{
    if (endpoint->flags & TP_THREAD_SAFE)
        lock_enter(&endpoint->lock);
}

static inline void endpoint_unlock(tp_endpoint *endpoint)
{
    if (!(endpoint->flags & TP_THREAD_SAFE))
        return;
    /* This call may have used up the event that a sleeping thread counts on, or made work for it. */
    if (UNLIKELY(endpoint->wait.armed))
        wait_rouse_sleeper(endpoint);
    lock_leave(&endpoint->lock);
}

#endif
