/* Messages: matching, the eager protocol with its credit, and the rendezvous.
 *
 * A function that is named like a tp_ function keeps that function's contract. A function that gets a payload
 * takes it over, even on failure. A handler of a record returns what is wrong with the record, or NULL. */
#ifndef ENGINE_TAG_TAG_H
#define ENGINE_TAG_TAG_H

#include <transport/chooser.h>

#include "engine/channel/channel.h"
#include "engine/tag/stripe.h"

/* A message that came before its receive. */
struct tp_message {
    struct match_entry entry;
    size_t length;
    char *payload;            /* `bytes`, or a buffer of its own if the message came as an RTS */
    uint64_t id;              /* the sender's request */
    struct request *receiver; /* matched while the payload was still arriving */
    uint32_t data;
    age_stamp since;
    uint8_t type, flags;
    bool whole;
    _Alignas(uint64_t) char bytes[]; /* the payload, or what is known of an RTS */
};

/* Bytes of eager payload, between us and one peer. */
struct credit {
    uint64_t available;       /* that we may send */
    uint64_t granted, target; /* that the peer may send, and what we try to keep that at */
    bool in_use, listed;      /* the peer has spent some lately; it is among the credit holders */
    uint64_t looked_at;       /* the poll in which it was last considered for a recall */
    TAILQ_ENTRY(credit) entry;
};

struct throttle {
    bool active;        /* we are throttling the peer */
    bool blocks_inject; /* the peer has said that the throttle blocks an injected message */
    /* The channel's `acknowledged` plus 1 when we last sent INJECT_BLOCKED; 0 if we never have. */
    uint64_t reported_at;
};

/* The least window of an ACK, in records. */
enum { WINDOW_MIN = 256 };

/* The latest probe, if it found nothing. A caller that keeps probing waits for such a message. */
struct missed_probe {
    struct pattern pattern;
    unsigned flags;
    age_stamp since; /* 0 if there is none */
    uint64_t poll;
};

static inline bool probe_is_recent(const struct missed_probe *probe, uint64_t polls)
{
    return probe->since && polls - probe->poll < 4096;
}

/* An endpoint's state. Both arrays are indexed by TP_UNTAGGED. */
struct matching {
    struct match_queue posted[2], unexpected[2];
    struct match_list claimed;
    uint64_t limit;         /* TRANSPORT_UNEXPECTED_LIMIT */
    uint64_t held, granted; /* bytes in unexpected messages, and bytes promised to peers as credit */
    TAILQ_HEAD(, credit) credit_holders; /* by the age of their latest grant */
    TAILQ_HEAD(, rts) to_buffer;         /* unexpected RTSs that would have been eager */
    uint64_t buffers_all_until; /* until then, even those that ask for a fetch are buffered at once */
    uint64_t frames_at_sweep;
    unsigned quiet_sweeps;   /* in a row, in which the caller polled and nothing was sent */
    bool throttling, probed; /* some peer is throttled; a probe has found nothing since the last sweep */
    uint64_t raised_limit;   /* a higher limit, while the program cannot go on within its own */
    unsigned idle_sweeps;    /* since an unexpected message was last received */
    size_t cache_limit;      /* see copy_cache_limit() */
    tp_choice push_or_fetch;
    LIST_HEAD(, stripes) striping; /* of the peers that we have inbound rails from */
    struct missed_probe missed_probe;
};

enum { RENDEZVOUS_SIZE_CLASSES = 3 };

/* The rendezvous with one peer. */
struct rendezvous_state {
    struct request_queue streams;   /* requests with DATA records to send */
    struct request_queue transfers; /* requests with a provider's get() or put() to start */
    int transferring;               /* how many requests have a transfer under way */
    size_t bytes_expected;          /* asked for by CTS, and yet to come */
    struct transfer_timing {
        uint32_t *cost; /* in a chooser, or NULL */
        uint64_t nanoseconds;
        size_t length;
    } unfinished_timing;
    tp_chooser choosers[2][RENDEZVOUS_SIZE_CLASSES]; /* by whether the buffer is from tp_alloc() */
    uint64_t last_arrival;                           /* when the latest timed payload ended */
};

/* ---- protocol.c ---- */

/* The eager limit that we would like on this port. A link uses the lower of its two ends' limits. */
size_t protocol_eager_limit(const tp_endpoint *endpoint, const tp_port *port);
/* Chooses eager or rendezvous for a queued record whose turn has come. False if it must wait for replies. */
bool protocol_choose(struct peer_state *state, struct record *record);
/* A one-sided request that was on the wire has finished. */
void protocol_reply_arrived(struct peer_state *state);

/* ---- send.c ---- */

/* The short path: writes the message straight onto a link that needs neither a flush nor a copy to
 * retransmit. Returns false, with the payload untouched, if it must take send_message(). */
bool send_short(tp_peer *peer, const struct payload *payload, uint64_t tag, uint32_t data, unsigned flags);
int send_message(tp_peer *peer, struct payload *payload, uint64_t tag, uint32_t data, unsigned flags,
                 void *context);
/* Posts a message or a one-sided operation that starts with this record. */
int send_request(tp_peer *peer, enum request_kind kind, struct header *header, struct payload *payload,
                 unsigned flags, void *context);
/* The same, where the record carries `source`, and the payload is for the reply. */
int send_request_from(tp_peer *peer, enum request_kind kind, struct header *header,
                      const struct payload *source, struct payload *payload, unsigned flags, void *context);
/* Queues a new record for a one-sided request whose first try has failed. Without memory: false, and the
 * request is to fail. */
bool send_again(struct request *request, const struct header *header);

/* ---- receive.c ---- */

void receive_init(tp_endpoint *endpoint);
/* The short path: posts a receive that has no message to match and no peer to connect to. Returns false if
 * receive_post() is needed. */
bool receive_post_short(tp_endpoint *endpoint, const struct pattern *pattern, void *buffer, size_t length,
                        unsigned flags, void *context);
int receive_post(tp_endpoint *endpoint, const struct pattern *pattern, struct payload *payload,
                 unsigned flags, void *context);
int receive_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                  tp_message **claimed);
/* A NULL payload discards the message. */
int receive_claimed(tp_message *message, struct payload *payload, unsigned flags, void *context);
int receive_cancel(tp_endpoint *endpoint, void *context);
/* TP_OK if a receive from this peer, which may be NULL, may wait. Fails through error_set(). */
int receive_may_wait(tp_peer *peer);
/* Adds a receive to the posted queue. */
void receive_enqueue(tp_endpoint *endpoint, struct request *request, const struct pattern *pattern);
/* Ends a receive that is still posted. A multi-receive lets its pieces finish first. */
void receive_withdraw(tp_endpoint *endpoint, struct request *request, int status, const char *error);
/* Whether a posted receive names the peer. */
bool receive_names_peer(tp_peer *peer);
/* Whether a receive that names no peer is posted, or a probe has found nothing. */
bool receive_awaits_anyone(tp_endpoint *endpoint);
/* Whether a claimed message is from the peer. */
bool receive_has_claimed_from(const tp_peer *peer);
/* Fails the receives that name a failed peer, and returns how many there were. */
unsigned receive_fail_posted(tp_peer *peer);

static inline struct request *request_of(struct match_entry *posted)
{
    return posted ? CONTAINER_OF(posted, struct request, posted) : NULL;
}

static inline tp_message *message_of(struct match_entry *unexpected)
{
    return (tp_message *)unexpected;
}

/* ---- multi_receive.c ---- */

int multi_receive_post(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, size_t min_free,
                       void *context);
bool multi_receive_fits(const struct request *multi, size_t length);
/* The receive for a message that has matched this buffer: a piece of it, or the next receive if the message
 * does not fit. It is in no queue. NULL if there is none. */
struct request *multi_receive_take(tp_peer *peer, struct request *request, size_t length);
void multi_receive_finish_piece(tp_endpoint *endpoint, struct request *piece);

/* ---- deliver.c ---- */

/* Handles a SHORT record, whose `length` has been filled in. */
const char *deliver_short(struct peer_state *state, const struct header *header, const void *bytes);
/* The fast path of deliver_short(), which also counts the record. Returns false, having done nothing, unless
 * the oldest tagged receive matches and needs only a copy and a completion. */
bool deliver_to_oldest(struct peer_state *state, const struct header *header, const void *bytes);
/* Handles an EAGER or RTS header, and tells the channel where the payload goes. */
const char *deliver_header(struct peer_state *state, const struct header *header,
                           const tp_window *remote_key);
/* Whether the message may go to a receive that only the caller's own calls may touch. */
bool deliver_needs_caller(struct peer_state *state, const struct header *header);
/* Fills in what a completion or a probe says of a message. */
void deliver_describe(tp_completion *result, tp_peer *peer, const struct header *header);
/* Notes in a receive which message it has got. */
void deliver_note_match(struct request *request, tp_peer *peer, const struct header *header);
/* Starts the rendezvous of a receive, and releases the caller's reference to it. */
void deliver_accept_rts(struct request *request, struct peer_state *state, const struct header *header,
                        const tp_window *remote_key, uint64_t epoch);

/* ---- unexpected.c ---- */

/* Queues a message that no receive matches, without its payload. If out of memory, gives the peer up
 * and returns NULL. */
tp_message *unexpected_add(struct peer_state *state, const struct header *header,
                           const tp_window *remote_key);
/* The message's payload has all come, or never will. */
void unexpected_payload_ended(tp_message *message, bool whole);
/* Gives a receive a message that is in no queue any more. */
void unexpected_deliver(tp_endpoint *endpoint, struct request *request, tp_message *message);
/* Copies to their receives the messages that the progress thread finished, but was not allowed to copy. */
void unexpected_deliver_deferred(struct peer_state *state);
void unexpected_describe(const tp_message *message, tp_completion *result);
/* The part of the limit that is neither held nor promised. */
uint64_t unexpected_room(const struct matching *matching);
/* Ends and frees a REQUEST_BUFFER. */
void unexpected_buffered(tp_endpoint *endpoint, struct request *request);
/* Buffers the payloads that have waited long, as far as there is room. */
void unexpected_sweep(tp_endpoint *endpoint);
/* Completes every throttled send. */
void unexpected_release_senders(tp_endpoint *endpoint);
void unexpected_discard_from(tp_peer *peer);
/* Frees both kinds of queue, with the messages that were never received. */
void unexpected_free_all(tp_endpoint *endpoint);

/* ---- credit.c ---- */

/* Makes the first grant on a link. */
void credit_link_up(struct peer_state *state);
/* An eager payload has come. Returns false if the peer had no credit for it. */
bool credit_spend(struct peer_state *state, size_t length);
/* Grants more if need be, once an eager payload has been matched or queued. */
void credit_replenish(struct peer_state *state, size_t length);
/* The peer has sent an RTS for lack of credit. */
void credit_ran_short(struct peer_state *state, size_t length);
void credit_recall_idle(tp_endpoint *endpoint);
/* Gives the peer back all the credit that we have from it. */
void credit_return(struct peer_state *state);
const char *credit_on_return(struct peer_state *state, uint64_t amount);
/* Takes back the credit of a failed peer. */
void credit_close(struct peer_state *state);

/* ---- throttle.c ---- */

/* An unexpected message or a put's completion has begun, or ceased, to wait for the caller. */
void throttle_hold(tp_peer *peer, size_t bytes);
void throttle_release(tp_peer *peer, size_t bytes);
/* The window for the next ACK. */
uint32_t throttle_window(const tp_endpoint *endpoint);
/* Tells a peer that throttles us that an injected message has been turned away. */
void throttle_inject_blocked(struct peer_state *state);
/* Looks for a program that the limit has stopped. */
void throttle_sweep(tp_endpoint *endpoint);

/* ---- rendezvous.c ---- */

void rendezvous_init(tp_endpoint *endpoint);
/* Whether this payload, being from tp_alloc(), moves faster by remote key than eagerly. */
bool rendezvous_is_faster(const struct request *request);
/* Whether the provider would rather have this payload fetched, to spare its buffers. Ask only once
 * for each payload. */
bool rendezvous_is_preferred_by_provider(const struct request *request);
/* Whether the peer has said that a payload of this length is faster striped than eagerly. */
bool rendezvous_gains_from_rails(const struct request *request);
/* Turns a queued EAGER or PUT record into its rendezvous form, and opens a GET's buffer to the target.
 * `fetch` tells the peer to use the remote key. */
void rendezvous_prepare(struct record *record, bool fetch);
/* Moves `total` bytes between the request's payload and the peer's request `remote_id`. `header` is the
 * peer's RTS, PUT or GET. `remote_key` may be NULL, and came on the link of this epoch. */
void rendezvous_start(struct request *request, size_t total, const struct header *header,
                      const tp_window *remote_key, uint64_t epoch);
const char *rendezvous_on_cts(struct peer_state *state, const struct header *header);
const char *rendezvous_on_data(struct peer_state *state, const struct header *header);
const char *rendezvous_on_fin(struct peer_state *state, const struct header *header);
/* Tells the peer that its request has finished. An injected put has no id, and hears only of a refusal. */
void rendezvous_send_fin(struct peer_state *state, uint64_t id, bool refused, uint64_t value);
/* A record's payload has all been written to this request. Releases the channel's reference. */
void rendezvous_payload_arrived(struct request *request);
/* The next DATA record to send, or NULL. */
struct record *rendezvous_next_data(struct peer_state *state);
/* Starts queued transfers, and adds their number to `*started`. Returns false if some must wait. */
bool rendezvous_start_transfers(struct peer_state *state, int *started);
void rendezvous_set_transferring(struct request *request, bool transferring);
bool rendezvous_is_transferring(const struct peer_state *state);
/* As tp_host's transferred(). */
void rendezvous_transferred(void *token, int status);
/* Closes the request's memory to the peer, if it is open. */
void rendezvous_withdraw_key(struct request *request);
/* Remote keys die with their link, so transfers start again as DATA records. */
void rendezvous_link_down(struct peer_state *state);

#endif
