/* One-sided operations and the memory that they reach. A function that is named like a tp_ function keeps its
 * contract. */
#ifndef ENGINE_RMA_RMA_H
#define ENGINE_RMA_RMA_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "engine/channel/channel.h"

struct tp_region {
    tp_endpoint *endpoint;
    tp_region_spec spec;
    LIST_HEAD(, request) requests; /* the peers' puts and gets that are being served from it */
    UT_hash_handle hh;
};

/* ---- allocation.c ---- */

int allocation_new(tp_endpoint *endpoint, size_t length, void **memory);
int allocation_free(tp_endpoint *endpoint, void *memory);
void allocation_free_all(tp_endpoint *endpoint);
/* Whether these bytes lie within one allocation that peers can map. */
bool allocation_contains(const tp_endpoint *endpoint, const void *bytes, size_t length);

/* ---- region.c ---- */

int region_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **region);
void region_deregister(tp_region *region);
/* The region that allows this access to these bytes, with their address in `*bytes`; or NULL. */
tp_region *region_resolve(tp_endpoint *endpoint, uint64_t key, uint64_t address, uint64_t length,
                          unsigned access, char **bytes);
/* Whether an access to this key must wait for the owner's next call: the region lacks TP_ASYNC_ACCESS, or
 * does not exist, and the owner may register it before it polls. */
bool region_needs_caller(const tp_endpoint *endpoint, uint64_t key);
/* Unties a request from its region, if it has one. */
void region_leave(struct request *request);

/* ---- origin.c ---- */

int origin_put(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, uint32_t data,
               unsigned flags, void *context);
int origin_get(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, unsigned flags,
               void *context);
int origin_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context);
int origin_flush(tp_peer *peer, unsigned flags, void *context);
/* The target's FIN for one of our requests or, with a NULL request, its refusal of an injected put. */
void origin_on_reply(struct peer_state *state, struct request *request, const struct header *fin);

/* ---- target.c ---- */

/* Handles a PUT, GET, ATOMIC or FLUSH header. */
void target_serve(struct peer_state *state, const struct header *header, const tp_window *remote_key);
/* A put or get has been served. Replies, and returns whether the caller gets a completion. */
bool target_finish(struct request *request);
/* The caller has taken a put's completion that had been queued. */
void target_collected(struct request *request);

#endif
