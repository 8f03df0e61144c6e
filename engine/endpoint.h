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
    int64_t until_clock_read; /* polls until the next takeover_postpone() */
    bool infrequent;    /* the kernel's tick had moved when it was last read, so the caller polls seldom */
    bool caller_polled; /* since the last sweep */
    uint64_t tick;
    uint64_t next_sweep; /* 0 if nothing has asked for one */
};

/* wait.c: how an idle caller yields and sleeps. */
struct wait_state {
    uint64_t spin_began;       /* about when the present spin began */
    atomic_uint spin_polls;    /* idle polls between yields: a power of two */
    atomic_bool spin_rewarded; /* since the last yield, work has come while we spun */
    _Atomic uint64_t time_off_cpu, time_off_cpu_until;
    _Atomic uint64_t contended_until;
    bool armed;            /* a thread may be asleep on the descriptor */
    bool descriptor_armed; /* the caller has called tp_arm() since the progress thread last woke it */
    sem_t waiter;          /* only one thread at a time polls and sleeps in tp_wait() */
    atomic_uint wakes;
};

/* progress_thread.c and takeover.c */
struct progress_thread {
    bool running;
    atomic_bool awake; /* the thread has come for the lock since the caller last took it back */
    atomic_bool stopping;
    bool watching; /* the thread's epoll set watches the event loop */
    int epoll, timer;
    _Atomic uint64_t takeover_time;
    uint64_t hurried_until, backed_off_until, caller_watches_until, last_clock_read, last_takeover;
    unsigned polls_per_clock_read, useless_takeovers;
    uint64_t first_work;    /* when this takeover first filled a receive or helped a peer; 0 if it has not */
    bool helped_peer;       /* it has written a frame or moved a large payload */
    uint64_t last_rts;      /* 0 once a CTS has followed it */
    bool caller_awaits_cts; /* it took the previous CTS sooner than the thread could have */
    uint64_t spin_until;
    pthread_t id;
};

struct tp_endpoint {
    unsigned flags;
    bool closing;
    /* Work is being done outside a poll, mostly by the thread. No `copy` function may be called then, and no
     * region touched without TP_ASYNC_ACCESS. */
    bool in_background;
    struct lock lock;
    struct request_table requests;
    struct completion_queue completions;
    struct channel_list sending;         /* channels with something to send */
    struct channel_list awaiting_caller; /* channels with work that the progress thread may not do */
    uint64_t polls, frames_written;
    struct poll_state poll;
    struct wait_state wait;
    struct self_link *self;
    struct matching matching;
    struct channel_list owing_ack; /* channels to acknowledge at the next sweep */
    size_t deferred_bytes;
    struct progress_thread thread;
    struct connections connections;
    struct context context;
    struct pool pool;
    tp_peer *peers; /* a hash by identity */
    struct peer_state_list states;
    unsigned link_count;

    tp_region *regions; /* a hash by key */
    struct allocations allocations;
    struct ages ages;
    struct report *report; /* NULL without TRANSPORT_REPORT */
    LIST_ENTRY(tp_endpoint) in_directory;
    tp_tag_format tag_format;
    int rank;
    unsigned generation; /* see descriptor_generation() */
};

/* ---- endpoint.c ---- */

/* The visitor is as in tp_survey(), or NULL. */
int endpoint_open(const tp_options *options, tp_visitor *visit, void *state, tp_endpoint **endpoint);
int endpoint_close(tp_endpoint *endpoint);

/* ---- goodbye.c ---- */

/* Advances the close of one peer: delivers the completed sends, then the goodbye. Returns true when done. */
bool goodbye_advance(tp_peer *peer);
/* Afterwards: TP_OK, or TP_ERR_TIMEOUT with an error message if the peer may lack a completed send, and the
 * caller has taken no completion that told of its failure. */
int goodbye_outcome(const tp_peer *peer);
/* Takes leave of every peer, as tp_close() promises, and returns its status. */
int goodbye_to_all(tp_endpoint *endpoint);
void goodbye_received(struct channel *channel);

/* ---- progress.c ---- */

/* Advances everything once. `thorough` includes every descriptor and timer. Returns 0 if nothing happened. */
int progress_once(tp_endpoint *endpoint, bool thorough);
/* One poll of the caller's: stores completions, and returns how many. */
int progress_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity);
/* TP_OK: the event loop's descriptor will become readable when there is work. TP_RETRY: there is some now. */
int progress_arm(tp_endpoint *endpoint);
/* One thorough poll and, if that finds nothing, a sleep until there is work, of at most `longest`. */
void progress_or_sleep(tp_endpoint *endpoint, uint64_t longest);
/* Writes what every channel has to send. Returns 0 if nothing happened. */
int progress_send(tp_endpoint *endpoint);
/* Has the slow housekeeping run once, in a fraction of a second. */
void progress_request_sweep(tp_endpoint *endpoint);
void progress_sweep_by(tp_endpoint *endpoint, uint64_t time);

/* Copying so many bytes takes about as long as a poll. */
enum { BYTES_PER_POLL = 256 };
/* Notes that this call has copied so many bytes, which takes time that the count of polls does not show. */
static inline void progress_count_bytes(tp_endpoint *endpoint, size_t bytes)
{
    endpoint->poll.until_clock_read -= (int64_t)(bytes / BYTES_PER_POLL);
}

/* ---- progress_thread.c ---- */

/* Failure is no error: the endpoint then works without a thread. */
void progress_thread_start(tp_endpoint *endpoint);
void progress_thread_stop(tp_endpoint *endpoint);

/* ---- takeover.c, for the thread ---- */

void takeover_start(struct progress_thread *thread);
void takeover_now(struct progress_thread *thread);
bool takeover_is_due(struct progress_thread *thread);

/* ---- takeover.c, for the caller: these need the lock, and do nothing without a thread ---- */

/* The caller is polling, so the thread need not take over yet. */
void takeover_postpone(tp_endpoint *endpoint);
/* The caller is back after a takeover. Judges whether that was of use, and postpones the next. */
void takeover_end(tp_endpoint *endpoint);
/* The caller has sent by a system call. A run of those takes long enough to look like an absence, so they
 * postpone the thread too, but only for one period after the latest poll, since they read no input. */
void takeover_note_send(tp_endpoint *endpoint);
/* For work that should not wait long: the thread takes over within 200 us unless the caller polls. */
void takeover_hurry(tp_endpoint *endpoint);
/* An RTS has gone out, or a CTS has come. The caller may compute between the two, so an RTS hurries the
 * thread. That can cost a quarter of the transfer's time, so it is left out if the caller took the previous
 * CTS promptly. */
void takeover_note_rts(tp_endpoint *endpoint);
void takeover_note_cts(tp_endpoint *endpoint);
/* Stops the thread's timer while the caller sleeps on the event loop. The caller's next poll restarts it. */
void takeover_stand_by(tp_endpoint *endpoint);

/* ---- wait.c ---- */

void wait_init(tp_endpoint *endpoint);
/* With the lock held, after a poll: whether the caller should wait_yield() once it has let go of the lock. */
bool wait_should_yield(tp_endpoint *endpoint);
void wait_yield(tp_endpoint *endpoint);
/* How long the caller may have to wait for its CPU, judging by its recent yields; 0 if no other task
 * shares that CPU. */
uint64_t wait_time_off_cpu(const tp_endpoint *endpoint, uint64_t now);
/* As tp_wait(), after its first poll. It takes the lock itself, in between its sleeps. */
int wait_for_completions(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms);
/* As tp_arm(). It takes the lock itself. */
int wait_arm_descriptor(tp_endpoint *endpoint);
/* As tp_wake(). It needs no lock. */
void wait_wake(tp_endpoint *endpoint);
/* Wakes a thread that sleeps on the descriptor. */
void wait_rouse_sleeper(tp_endpoint *endpoint);
/* Wakes a caller who may be asleep, if the progress thread has `worked`. */
void wait_after_background_poll(tp_endpoint *endpoint, bool worked);

/* ---- The lock, which brackets every call into an endpoint ---- */

void endpoint_lock_slowly(tp_endpoint *endpoint);

static inline void endpoint_lock(tp_endpoint *endpoint)
{
    if (UNLIKELY(!lock_enter_biased(&endpoint->lock)))
        endpoint_lock_slowly(endpoint);
}

static inline void endpoint_unlock(tp_endpoint *endpoint)
{
    /* This call may have used up the event that a sleeping thread counts on, or made work for it. */
    if (UNLIKELY(endpoint->wait.armed))
        wait_rouse_sleeper(endpoint);
    lock_leave(&endpoint->lock);
}

#endif
