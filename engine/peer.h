/* A peer: its entry in the endpoint's table, and the state of each protocol with it. */
#ifndef ENGINE_PEER_H
#define ENGINE_PEER_H

#include "engine/rma/rma.h"
#include "engine/tag/tag.h"

/* Made when a peer is first used. It outlives links, and is freed when the peer fails. */
struct peer_state {
    struct channel channel;
    tp_counters counters; /* except the counts of sends: see peer_counters() */
    struct volume sent[SIZE_CLASSES], one_sided_posted;
    struct credit credit;
    struct throttle throttle;
    struct rendezvous_state rendezvous;
    struct stripes stripes;
    struct request_list requests, one_sided; /* those tied to this peer, oldest first */
    struct match_list undelivered; /* whole messages that only the caller may copy to their receives */
    unsigned awaiting_reply;       /* one-sided requests on the wire */
    int inject_status;             /* of the puts injected since the last flush */
    struct direct direct;
    size_t row, last_row; /* in the report: its present route's, and its newest */
    TAILQ_ENTRY(peer_state) entry;
};
TAILQ_HEAD(peer_state_list, peer_state);

enum summary_string {
    SUMMARY_NAME,
    SUMMARY_PROVIDER,
    SUMMARY_ENTRY,
    SUMMARY_CIPHER,
    SUMMARY_FAILURE,
    SUMMARY_STRINGS
};

/* What is left of a failed peer. */
struct peer_summary {
    tp_counters counters;
    size_t frame_size, eager_limit;
    const char *strings[SUMMARY_STRINGS]; /* they point into `text` */
    char text[];
};

struct tp_peer {
    tp_endpoint *endpoint;
    struct peer_state *state; /* NULL until first used, and once failed */
    _Atomic(void *) context;
    int status;       /* below zero once failed */
    unsigned backlog; /* its unexpected messages, and the completions of its puts, that wait for the caller */
    bool lost_sends;  /* it failed while it may have been alive, and lacked a completed send */
    bool failure_reported; /* in a completion, which the caller may have yet to take */
    const char *failure;
    struct peer_summary *summary; /* of a failed peer */
    struct remote remote;
    UT_hash_handle hh;
};

static inline struct peer_state *state_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct peer_state, channel);
}

/* ---- peer.c: the table ---- */

/* The peer with this card, made if need be; NULL without memory. */
tp_peer *peer_find(tp_endpoint *endpoint, const tp_card *card);
bool peer_is_self(const tp_peer *peer);
tp_counters peer_counters(const struct peer_state *state);
/* Whether the peer has failed in a way that fails the receives that name it. */
bool peer_fails_receives(const tp_peer *peer);
/* As tp_peer_next(), tp_peer_query() and tp_peer_remove(). */
tp_peer *peer_next(tp_endpoint *endpoint, tp_peer *previous);
void peer_query(tp_peer *peer, tp_peer_info *info);
int peer_remove(tp_peer *peer);
/* Marks the peer as failed, and keeps what peer_query() needs in one small block, so that its state
 * can be freed. */
void peer_mark_failed(tp_peer *peer, int status, const char *reason);
void peers_log_counters(tp_endpoint *endpoint);
void peers_free(tp_endpoint *endpoint);

/* ---- peer_state.c: from first use to failure ---- */

extern const struct connection_callbacks peer_callbacks;

/* As tp_peer_connect(). */
int peer_connect(tp_peer *peer, void *context);
/* Ensures that the peer has its state, and either a link or a connection that starts within `delay`.
 * With a delay, the link is wanted only to learn of a death. Fails through error_set(), also if the
 * peer has failed. */
int peer_need_link(tp_peer *peer, uint64_t delay);
/* Connects again if there is no link and something to send. */
void peer_reopen_link(struct peer_state *state);
/* As connection_fail(), and two common causes. */
__attribute__((cold)) void peer_fail(tp_peer *peer, int status, const char *format, ...) TP_PRINTF(3);
__attribute__((cold)) void peer_fail_protocol(struct channel *channel, const char *fault);
__attribute__((cold)) void peer_fail_memory(tp_peer *peer);
/* Aborts the requests of a failed peer that has no link, and frees its state. Returns how many of them the
 * caller had posted. */
unsigned peer_end_traffic(tp_peer *peer);
/* The same for every peer, at close. */
void peers_end_traffic(tp_endpoint *endpoint);

/* ---- dispatch.c ---- */

/* Handles a numbered record's header, other than SHORT. Returns what is wrong with it, or NULL. */
const char *dispatch_record(struct peer_state *state, const struct header *header,
                            const tp_window *remote_key);

/* Whether handling the record would touch memory that the progress thread may not. */
bool dispatch_needs_caller(struct peer_state *state, const struct header *header);

/* ---- self.c: the link from an endpoint to itself ---- */

int self_connect(tp_peer *peer);
int self_progress(tp_endpoint *endpoint);
void self_fail(tp_endpoint *endpoint, int status);
void self_close(tp_endpoint *endpoint);

#endif
