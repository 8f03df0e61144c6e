/* One-sided operations and the memory that they reach. A function that is named like a tp_ function keeps
 * that function's contract. */
#ifndef ENGINE_RMA_RMA_H
#define ENGINE_RMA_RMA_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "engine/channel/channel.h"

struct tp_region {
    tp_endpoint *endpoint;
    tp_region_spec spec;
    LIST_HEAD(, request) requests; /* the peers' puts and gets that are being served from it */
    LIST_HEAD(, offer) offers;     /* of direct access */
    bool pinned;
    UT_hash_handle hh;
};

/* Direct access between us and one peer, over the present link. */
struct direct {
    struct grant *grants, *latest; /* from the peer: a hash by key, and the one last used */
    uint32_t revocations;          /* how many have arrived from the peer */
    unsigned served;               /* our unfinished requests that the peer is to serve */
    bool injected;                 /* a put has left with TP_INJECT since the last flush */
    struct offer *offers;          /* to the peer: a hash by region */
};

struct allocations {
    void *tree;                               /* for tsearch(), by address */
    TAILQ_HEAD(, allocation) with_descriptor; /* oldest first */
    size_t descriptors;
};

/* A get is served from copies of this size, so that its region can be deregistered at any time. */
enum { REGION_DATA_SIZE = 64 << 10 };

static inline bool range_is_within(uint64_t offset, uint64_t length, uint64_t whole)
{
    return offset <= whole && length <= whole - offset;
}

/* ---- allocation.c ---- */

int allocation_new(tp_endpoint *endpoint, size_t length, void **memory);
int allocation_free(tp_endpoint *endpoint, void *memory);
void allocation_free_all(tp_endpoint *endpoint);
/* Takes over a mapping of a peer's memory, so that allocation_free() can free it. If out of memory, unmaps it
 * and returns false. */
bool allocation_adopt(tp_endpoint *endpoint, char *bytes, size_t length);
/* Unmaps the pages that hold these bytes. */
void allocation_unmap_pages(char *bytes, size_t length);
/* Whether these bytes lie within one allocation that peers can map. */
bool allocation_contains(const tp_endpoint *endpoint, const void *bytes, size_t length);

/* ---- region.c ---- */

int region_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **region);
void region_deregister(tp_region *region);
tp_region *region_find(const tp_endpoint *endpoint, uint64_t key);
/* The address by which peers name the region's first byte. */
uint64_t region_first_address(const tp_region *region);
/* Whether deregistering would wait for this served request, which may therefore use the memory in place. */
bool region_waits_for(const struct request *request);
/* The region that allows this access to these bytes, with their address in `*bytes`; or NULL. */
tp_region *region_resolve(tp_endpoint *endpoint, uint64_t key, uint64_t address, uint64_t length,
                          unsigned access, char **bytes);
/* Whether an access to this key must wait for the owner's next call: the region lacks TP_ASYNC_ACCESS, or
 * does not exist, and the owner may register it before it polls. */
bool region_needs_caller(const tp_endpoint *endpoint, uint64_t key);
/* Unties a request from its region, if it has one. */
void region_leave(struct request *request);

/* ---- grant.c ---- */

/* Grants the peer direct access, if the region and the link allow it and that has not been tried. */
void grant_offer(struct peer_state *state, tp_region *region);
void grant_revoke_region(tp_region *region);
void grant_link_down(struct peer_state *state);

/* ---- direct.c ---- */

/* Handles a GRANT. One without a remote key was meant for an earlier link. */
void direct_on_grant(struct peer_state *state, const struct header *header, const tp_window *remote_key);
void direct_link_down(struct peer_state *state);
/* These run the operation in the header without the target's help. They return TP_NONE or false if the target
 * must serve it. */
int direct_put_or_get(struct peer_state *state, const struct header *header, const struct payload *payload,
                      unsigned flags, void *context);
bool direct_atomic(struct peer_state *state, const struct header *header, void *previous);
int direct_flush(struct peer_state *state, unsigned flags, void *context);
/* A provider's transfer() has ended. */
void direct_transferred(struct request *request, int status);
/* Makes the mapping for tp_map(), and returns its status. */
int direct_map_for_caller(struct peer_state *state, uint64_t key, void **memory);

/* ---- origin.c ---- */

int origin_put(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, uint32_t data,
               unsigned flags, void *context);
int origin_get(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, unsigned flags,
               void *context);
int origin_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context);
int origin_invoke(tp_peer *peer, uint64_t key, const struct payload *request, struct payload *reply,
                  unsigned flags, void *context);
int origin_map(tp_peer *peer, uint64_t key, void **memory, void *context);
int origin_flush(tp_peer *peer, unsigned flags, void *context);
/* The target's FIN for one of our requests or, with a NULL request, its refusal of an injected put.
 * Returns false if the request has been sent again. */
bool origin_on_reply(struct peer_state *state, struct request *request, const struct header *fin);

/* ---- target.c ---- */

/* Handles the header of a one-sided operation. Returns what is wrong with it, or NULL. */
const char *target_serve(struct peer_state *state, const struct header *header, const tp_window *remote_key);
/* A put or get has been served, or an invocation has arrived. Replies, and returns whether the caller
 * gets a completion. */
bool target_finish(struct request *request);
/* The caller has taken a put's completion that had been queued. */
void target_collected(struct request *request);

#endif
