/* The regions that peers may reach. */
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>

#include "engine/endpoint.h"

tp_region *region_find(const tp_endpoint *endpoint, uint64_t key)
{
    tp_region *region;
    HASH_FIND(hh, endpoint->regions, &key, sizeof key, region);
    return region;
}

uint64_t region_first_address(const tp_region *region)
{
    return region->spec.flags & TP_VIRTUAL ? (uintptr_t)region->spec.base : 0;
}

int region_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **registered)
{
    if (!(spec->flags & TP_CHOSEN_KEY)) {
        do
            randombytes_buf(&spec->key, sizeof spec->key);
        while (region_find(endpoint, spec->key));
    } else if (region_find(endpoint, spec->key)) {
        return error_set(TP_ERR_KEY_IN_USE, "another region has the key %" PRIu64, spec->key);
    }
    tp_region *region = malloc(sizeof *region);
    if (region) {
        *region = (tp_region){.endpoint = endpoint, .spec = *spec};
        HASH_ADD(hh, endpoint->regions, spec.key, sizeof region->spec.key, region);
    }
    if (!region || !region->hh.tbl) {
        free(region);
        return error_set(TP_ERR_MEMORY, "no memory for another region");
    }
    if (spec->flags & TP_DIRECT_ACCESS)
        region->spec.flags |= TP_ASYNC_ACCESS;
    region->pinned = (spec->flags & TP_KEEP_PINNED) && spec->length > 0 &&
                     !allocation_contains(endpoint, spec->base, spec->length);
    if (region->pinned)
        context_pin(&endpoint->context, spec->base, spec->length, -1);
    *registered = region;
    return TP_OK;
}

bool region_needs_caller(const tp_endpoint *endpoint, uint64_t key)
{
    const tp_region *region = region_find(endpoint, key);
    return !region || !(region->spec.flags & TP_ASYNC_ACCESS);
}

void region_leave(struct request *request)
{
    if (request->region)
        LIST_REMOVE(request, in_region);
    request->region = NULL;
}

bool region_waits_for(const struct request *request)
{
    return request->rendezvous.transferring ||
           (request->kind == REQUEST_SERVE_GET && request->rendezvous.total > REGION_DATA_SIZE &&
            request->region && (request->region->spec.flags & TP_DIRECT_ACCESS));
}

/* A closing channel finishes the DATA records that it has begun, each of which holds a reference, but begins
 * no more. So a request that only its queue holds will never touch the region again. */
static bool will_never_resume(const struct request *request)
{
    return request->state->channel.closing && !request->rendezvous.transferring && request->references == 1 &&
           request->rendezvous.moved < request->rendezvous.total;
}

/* Refuses what is left of each request on the region. Returns false if some must be waited for. */
static bool evict_requests(tp_region *region)
{
    for (struct request *request = LIST_FIRST(&region->requests), *next; request; request = next) {
        next = LIST_NEXT(request, in_region);
        if (request->rendezvous.striped) /* striping could wait for a stopped peer */
            stripe_abandon(request->state);
        if (region_waits_for(request) && !will_never_resume(request))
            continue;
        region_leave(request);
        if (request->kind != REQUEST_SERVE_INVOKE) /* an invocation has its own buffer */
            request->payload = (struct payload){0};
        request->result.status = TP_ERR_ACCESS;
    }
    return LIST_EMPTY(&region->requests);
}

void region_deregister(tp_region *region)
{
    tp_endpoint *endpoint = region->endpoint;
    HASH_DEL(endpoint->regions, region);
    grant_revoke_region(region);
    while (!evict_requests(region))
        progress_or_sleep(endpoint, 100 * MICROSECOND);
    if (region->pinned)
        context_unpin(&endpoint->context, region->spec.base, region->spec.length);
    free(region);
}

tp_region *region_resolve(tp_endpoint *endpoint, uint64_t key, uint64_t address, uint64_t length,
                          unsigned access, char **bytes)
{
    tp_region *region = region_find(endpoint, key);
    if (!region || (region->spec.flags & access) != access)
        return NULL;
    const tp_region_spec *spec = &region->spec;
    uint64_t offset = address - region_first_address(region);
    if (!range_is_within(offset, length, spec->length))
        return NULL;
    *bytes = spec->base ? (char *)spec->base + offset : NULL;
    return region;
}
