/* Messages: matching, the eager protocol with its credit, and the rendezvous.
 *
 * A function that is named like a tp_ function keeps its contract. One that gets a payload takes it over,
 * also when it fails. A handler of a record returns what is wrong with the record, or NULL. */
#ifndef ENGINE_TAG_TAG_H
#define ENGINE_TAG_TAG_H

#include <transport/chooser.h>

#include "engine/channel/channel.h"

/* A message that came before its receive. */
struct tp_message {
    struct match_entry entry;
    size_t length;
    uint64_t id;              /* the sender's request */
    struct request *receiver; /* matched while the payload was still arriving */
    uint32_t data;
    uint8_t type, flags;
    bool whole;
    uint64_t epoch; /* of the link that it came on */
    char bytes[];   /* the payload, or an RTS's remote key */
};

/* An endpoint's state. Both arrays are indexed by TP_UNTAGGED. */
struct matching {
    struct match_queue posted[2];
    struct match_queue unexpected[2];
    struct match_list claimed;
    uint64_t room;      /* of TRANSPORT_UNEXPECTED_LIMIT: neither holding a payload nor promised to a peer */
    size_t cache_limit; /* see copy_cache_limit() */
    tp_choice push_or_fetch;
};

/* Bytes of eager payload, between us and one peer. */
struct credit {
    uint64_t available; /* that we may send */
    bool requested, denied;
    uint64_t granted, target; /* that the peer may send, and what we try to keep that at */
    bool refused;             /* our latest grant was a denial */
};

enum { RENDEZVOUS_SIZE_CLASSES = 3 };

/* The rendezvous with one peer. */
struct rendezvous_state {
    struct request_queue streams;   /* have DATA records to send */
    struct request_queue transfers; /* have a provider's get() or put() to start */
    size_t bytes_expected;          /* asked for by CTS, and yet to come */
    tp_chooser choosers[RENDEZVOUS_SIZE_CLASSES];
    uint64_t last_arrival; /* when the latest timed payload ended */
};

/* ---- send.c ---- */

/* The eager limit that we would like on this port. A link uses the lower of its two ends' limits. */
size_t send_eager_limit(const tp_endpoint *endpoint, const tp_port *port);
/* The short path: writes the message straight onto the link. TP_NONE, with the payload untouched, if it must
 * take send_message(). */
int send_short(tp_peer *peer, const struct payload *payload, uint64_t tag, uint32_t data, unsigned flags,
               void *context);
int send_message(tp_peer *peer, struct payload payload, uint64_t tag, uint32_t data, unsigned flags,
                 void *context);
/* Posts a message or a one-sided operation that starts with this record. */
int send_request(tp_peer *peer, enum request_kind kind, struct header header, struct payload *payload,
                 unsigned flags, void *context);
/* Chooses eager or rendezvous for a queued record whose turn has come. False if it must wait for credit. */
bool send_choose_protocol(struct peer_state *state, struct record *record);

/* ---- receive.c ---- */

void receive_init(tp_endpoint *endpoint);
/* The short path: posts a receive with nothing to match or to connect. False if it must take receive_post().
 */
bool receive_post_short(tp_endpoint *endpoint, const struct pattern *pattern, void *buffer, size_t length,
                        unsigned flags, void *context);
int receive_post(tp_endpoint *endpoint, struct pattern pattern, struct payload payload, unsigned flags,
                 void *context);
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
/* The receive for a message that has matched this buffer: a piece of it, or the next receive if the message
 * does not fit. It is in no queue. NULL if there is none. */
struct request *multi_receive_take(tp_peer *peer, struct request *request, size_t length);
void multi_receive_finish_piece(tp_endpoint *endpoint, struct request *piece);

/* ---- deliver.c ---- */

/* Handles a SHORT record, whose `length` has been filled in. */
const char *deliver_short(struct peer_state *state, const struct header *header, const void *bytes);
/* The fast path of the same, which also counts the record. Returns false, having done nothing, unless the
 * oldest tagged receive matches and needs only a copy and a completion. */
bool deliver_to_oldest(struct peer_state *state, const struct header *header, const void *bytes);
/* Handles an EAGER or RTS header, and tells the channel where the payload goes. */
const char *deliver_header(struct peer_state *state, const struct header *header,
                           const tp_window *remote_key);
/* An unexpected message's payload has all come, or never will. */
void deliver_payload_ended(tp_message *message, bool whole);
/* Gives a receive an unexpected message that is in no queue any more. */
void deliver_unexpected(tp_endpoint *endpoint, struct request *request, tp_message *message);
/* Fills in what a completion or a probe says of an unexpected message. */
void deliver_describe(const tp_message *message, tp_completion *result);
/* Frees both queues, with the messages that were never received. */
void deliver_free_all(tp_endpoint *endpoint);

/* ---- credit.c ---- */

enum credit_verdict { CREDIT_TAKEN, CREDIT_WAIT, CREDIT_DENIED };

/* Sender: takes credit for an eager payload, asking for more if need be. */
enum credit_verdict credit_take(struct peer_state *state, size_t length);
void credit_received(struct peer_state *state, const struct header *header);
/* Receiver: makes the first grant. */
void credit_open(struct peer_state *state);
/* The peer lacks credit for `length` bytes: it has `asked`, or has sent an RTS instead. */
void credit_requested(struct peer_state *state, uint64_t length, bool asked);
/* An eager payload has come. Returns false if the peer had no credit for it. */
bool credit_spend(struct peer_state *state, size_t length);
/* An eager payload no longer takes room. */
void credit_release(tp_endpoint *endpoint, size_t length);

/* ---- rendezvous.c ---- */

void rendezvous_init(tp_endpoint *endpoint);
/* Whether the provider moves this payload faster by remote key than eagerly. */
bool rendezvous_is_preferred(const struct request *request);
/* Turns a queued EAGER or PUT record into its rendezvous form, and opens a GET's buffer to the target. */
void rendezvous_prepare(struct record *record);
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
/* As tp_host's transferred(). */
void rendezvous_transferred(void *token, int status);
/* Closes the request's memory to the peer, if it is open. */
void rendezvous_withdraw_key(struct request *request);
/* Remote keys die with their link, so transfers start again as DATA records. */
void rendezvous_link_down(struct peer_state *state);

#endif
