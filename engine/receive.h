/* What the parts of receiving share: receive.c posts, deliver.c pairs, and multi.c carves. */
#ifndef ENGINE_RECEIVE_H
#define ENGINE_RECEIVE_H

#include "engine/internal.h"

static inline struct op *op_of(struct posted *posted)
{
    return CONTAINER_OF(posted, struct op, posted);
}

static inline tp_message *message_of(struct arrival *arrival)
{
    return CONTAINER_OF(arrival, tp_message, arrival);
}

/* ---- receive.c ---- */

/* TP_OK if a receive from this peer, which may be NULL, may wait. Fails through error_set(). */
int receive_may_wait(tp_peer *peer);
/* Frees the payload, which may be NULL, and fails through error_set(). */
int receive_no_memory(struct payload *payload);
void receive_start_waiting(tp_endpoint *endpoint, struct op *op, const struct pattern *pattern);
/* Ends a receive that is still waiting. A multi-receive lets its pieces finish first. */
void receive_withdraw(tp_endpoint *endpoint, struct op *op, int status, const char *error);

/* ---- deliver.c ---- */

void receive_describe(tp_completion *result, tp_peer *peer, uint64_t tag, size_t length, uint32_t data,
                      unsigned wire_flags);
/* Gives a receive an unexpected message that is in no queue any more. */
void receive_kept(tp_endpoint *endpoint, struct op *op, tp_message *message);

/* ---- multi.c ---- */

/* The receive for a message that has matched this buffer: a piece of it, or whatever is next if the
 * message does not fit. It is in no queue. NULL if there is none. */
struct op *receive_take_multi(struct conn *conn, struct op *op, size_t length);

#endif
