/* The engine: every protocol, written once over the providers' frames.
 *
 * A message's way out:  send.c -> transmit.c -> the provider's reserve and commit.
 * Its way in:           the provider's progress -> inbound.c -> deliver.c -> op.c -> tp_poll().
 * Large payloads go by bulk.c, one-sided operations by rma.c, and conn.c follows the links.
 *
 * Here is what the api layer calls, having checked the arguments and taken the lock. Functions that are
 * named like a tp_ function keep its contract. The data is in state.h, and the rest in internal.h. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "engine/state.h"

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

/* ---- progress.c: these take the lock themselves ---- */

int progress_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity);
int progress_wait(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms);
int progress_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                   tp_message **claimed);
int progress_arm(tp_endpoint *endpoint);
void progress_wake(tp_endpoint *endpoint);

/* ---- peer.c ---- */

tp_peer *peer_find(tp_endpoint *endpoint, const tp_card *card); /* made if need be; NULL without memory */
int peer_connect(tp_peer *peer, void *context);
void peer_query(tp_peer *peer, tp_peer_info *info);

/* ---- send.c: the second takes the payload over, also when it fails ---- */

/* Puts a message straight onto the link, or returns false if it must take send_queued(). */
bool send_express(tp_peer *peer, const struct payload *payload, uint64_t tag, uint32_t data, unsigned flags);
int send_queued(tp_peer *peer, struct payload *payload, uint64_t tag, uint32_t data, unsigned flags,
                void *context);

/* ---- receive.c and multi.c: those with a payload take it over, also when they fail ---- */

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

/* ---- rma.c ---- */

int rma_put(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, uint32_t data,
            unsigned flags, void *context);
int rma_get(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, unsigned flags,
            void *context);
int rma_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context);
int rma_flush(tp_peer *peer, unsigned flags, void *context);

/* ---- memory.c ---- */

int memory_alloc(tp_endpoint *endpoint, size_t length, void **memory);
int memory_free(tp_endpoint *endpoint, void *memory);
int memory_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **region);
void memory_deregister(tp_region *region);

#endif
