/* What the engine's files call in each other. Handlers of incoming records only queue what they have to
 * send. */
#ifndef ENGINE_INTERNAL_H
#define ENGINE_INTERNAL_H

#include "engine/engine.h"

/* ---- progress.c ---- */

void progress_init(tp_endpoint *endpoint);
/* Advances everything once; returns 0 if nothing happened. */
int progress_once(tp_endpoint *endpoint, bool thorough);

/* ---- peer.c ---- */

bool peer_is_self(const tp_peer *peer);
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
/* Completes the sends that waited only for a flush. */
void replay_flushed(struct conn *conn);
/* The last link is gone: completes the sends that the peer acknowledged before the provider was done. */
void replay_conclude(struct conn *conn);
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

/* ---- send.c ---- */

/* Posts a caller's operation that starts with this record. Takes the payload over, also when it fails. */
int send_request(tp_peer *peer, enum op_kind kind, const struct head *head, struct payload *payload,
                 unsigned flags, void *context);

/* ---- inbound.c ---- */

void inbound_frame(tp_link *link, const void *frame, size_t length);
void *inbound_landing(tp_link *link, size_t *room, bool hold);

/* ---- receive.c ---- */

/* Fails the receives that name a failed peer, and returns how many. */
unsigned receive_fail_posted(tp_peer *peer);

/* ---- deliver.c ---- */

/* A SHORT record has come, whole. */
void receive_short(struct conn *conn, const struct head *head, const void *bytes, size_t length);
/* The oldest tagged receive, if it matches a whole message and needs only a copy and a completion. */
struct op *receive_next_in_line(struct conn *conn, uint64_t tag, size_t length);
/* Gives such a receive its message. */
void receive_plainly(struct conn *conn, struct op *op, const struct head *head, const void *bytes,
                     size_t length);
/* An EAGER or OFFER head has come: points conn->incoming at where its payload belongs. */
void receive_head(struct conn *conn, const struct head *head, const tp_window *window);
/* The payload of an unexpected message has all come, or never will. */
void receive_message_ended(tp_message *message, bool whole);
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

/* A PUT, GET, ATOMIC or FLUSH head has come. */
void rma_serve(struct conn *conn, const struct head *head, const tp_window *window);
/* A put or get has been served. Replies, and returns whether the caller gets a completion. */
bool rma_served(struct op *op);
/* The peer's DONE for one of ours. */
void rma_replied(struct op *op, const struct head *done);

/* ---- memory.c ---- */

bool memory_is_allocated(const tp_endpoint *endpoint, const void *bytes, size_t length);
/* The region that allows this access to these bytes, with their place in `*bytes`; or NULL. */
tp_region *memory_resolve(tp_endpoint *endpoint, uint64_t key, uint64_t address, uint64_t length,
                          unsigned access, char **bytes);
void memory_close(tp_endpoint *endpoint);

#endif
