/* Direct access at the origin: the grants that a peer has sent, and operations that use them. */
#include <stdlib.h>

#include "base/copy.h"
#include "engine/endpoint.h"
#include "engine/rma/arithmetic.h"

enum { GRANTS_MAX = 1 << 14 }; /* from one peer; operations on its further regions are served */

struct grant {
    uint64_t key, first_address, length;
    unsigned access;
    char *mapping; /* NULL unless the provider can map it */
    tp_window remote_key;
    UT_hash_handle hh;
};

static struct grant *find_grant(struct direct *direct, uint64_t key)
{
    if (!direct->latest || direct->latest->key != key)
        HASH_FIND(hh, direct->grants, &key, sizeof key, direct->latest);
    return direct->latest;
}

static void forget(struct direct *direct, struct grant *grant)
{
    if (grant->mapping)
        allocation_unmap_pages(grant->mapping, grant->length);
    HASH_DEL(direct->grants, grant); // NOLINT(clang-analyzer-unix.Malloc): it moves the head on
    direct->latest = NULL;
    free(grant);
}

static char *map_grant(const struct channel *channel, const struct grant *grant)
{
    return channel->provider->map && (grant->access & TP_REMOTE_READ)
               ? channel->provider->map(channel->link, &grant->remote_key, grant->length,
                                        grant->access & TP_REMOTE_WRITE)
               : NULL;
}

void direct_on_grant(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    struct direct *direct = &state->direct;
    if (!remote_key || !state->channel.link || !state->channel.provider->transfer)
        return;
    struct grant *grant = find_grant(direct, header->tag);
    if (grant)
        forget(direct, grant);
    direct->revocations += header->data == 0;
    if (header->data == 0 || HASH_COUNT(direct->grants) == GRANTS_MAX || !(grant = malloc(sizeof *grant)))
        return;
    *grant =
        (struct grant){header->tag, header->address, header->length, header->data, .remote_key = *remote_key};
    HASH_ADD(hh, direct->grants, key, sizeof grant->key, grant);
    if (grant->hh.tbl)
        grant->mapping = map_grant(&state->channel, grant);
    else
        free(grant);
}

int direct_map_for_caller(struct peer_state *state, uint64_t key, void **memory)
{
    const struct grant *grant = find_grant(&state->direct, key);
    char *mapping = grant && grant->mapping ? map_grant(&state->channel, grant) : NULL;
    if (!mapping)
        return TP_ERR_UNSUPPORTED;
    if (!allocation_adopt(state->channel.endpoint, mapping, grant->length))
        return TP_ERR_MEMORY;
    *memory = mapping;
    return TP_OK;
}

void direct_link_down(struct peer_state *state)
{
    struct grant *grant, *next;
    HASH_ITER (hh, state->direct.grants, grant, next)
        forget(&state->direct, grant);
    state->direct.revocations = 0;
}

/* ---- Operations ---- */

/* A direct operation must not overtake one that the target has yet to serve. */
static bool is_behind_served(const struct peer_state *state)
{
    return state->direct.injected || state->direct.served > 0;
}

/* The grant that allows the operation now, or NULL. Without one the target decides, and gives any refusal. */
static const struct grant *usable_grant(struct peer_state *state, const struct header *header,
                                        unsigned access)
{
    const struct channel *channel = &state->channel;
    const struct grant *grant = find_grant(&state->direct, header->tag);
    if (!grant || (grant->access & access) != access || channel->shutdown_due || channel->closing ||
        is_behind_served(state) ||
        !range_is_within(header->address - grant->first_address, header->length, grant->length))
        return NULL;
    /* A revocation that is still on its way may be this grant's. */
    return !channel->provider->revocations ||
                   channel->provider->revocations(channel->link) == state->direct.revocations
               ? grant
               : NULL;
}

static int start_transfer(struct peer_state *state, const struct grant *grant, const struct header *header,
                          const struct payload *payload, unsigned flags, void *context)
{
    const struct channel *channel = &state->channel;
    bool writes = header->type == RECORD_PUT;
    struct request *request =
        request_new(channel->endpoint, writes ? REQUEST_PUT : REQUEST_GET, flags, context);
    if (!request)
        return TP_NONE;
    int status =
        channel->provider->transfer(channel->link, payload->bytes, payload->length, &grant->remote_key,
                                    header->address - grant->first_address, writes, request);
    if (status != TP_PENDING) {
        request_free(channel->endpoint, request);
        return status == TP_OK ? TP_OK : TP_NONE;
    }
    request->payload = *payload;
    request->rendezvous.total = request->result.length = payload->length;
    request->key = header->tag;
    request->address = header->address;
    request_attach(request, state);
    rendezvous_set_transferring(request, true);
    return TP_PENDING;
}

int direct_put_or_get(struct peer_state *state, const struct header *header, const struct payload *payload,
                      unsigned flags, void *context)
{
    bool writes = header->type == RECORD_PUT;
    const struct grant *grant = usable_grant(state, header, writes ? TP_REMOTE_WRITE : TP_REMOTE_READ);
    if (!grant || (flags & TP_DATA))
        return TP_NONE;
    if (payload->length == 0)
        return TP_OK;
    if (!grant->mapping)
        return flags & TP_INJECT ? TP_NONE : start_transfer(state, grant, header, payload, flags, context);
    char *target = grant->mapping + (header->address - grant->first_address);
    copy_bytes(writes ? target : payload->bytes, writes ? payload->bytes : target, payload->length);
    if (writes) /* the put is complete, so no later load may pass it */
        atomic_thread_fence(memory_order_seq_cst);
    return TP_OK;
}

void direct_transferred(struct request *request, int status)
{
    struct header header = {.type = request->kind == REQUEST_PUT ? RECORD_PUT : RECORD_GET,
                            .tag = request->key,
                            .length = request->payload.length,
                            .address = request->address};
    if (status != TP_OK)
        send_again(request, &header);
    request_release(request->state->channel.endpoint, request);
}

bool direct_atomic(struct peer_state *state, const struct header *header, void *previous)
{
    const struct grant *grant = usable_grant(state, header, atomic_access(header->data, previous));
    char *target = grant && grant->mapping ? grant->mapping + (header->address - grant->first_address) : NULL;
    if (!target || (uintptr_t)target % header->length != 0)
        return false;
    uint64_t old =
        atomic_apply(target, header->data, (unsigned)header->length, header->operand, header->expected);
    if (previous)
        atomic_copy_out(previous, (unsigned)header->length, old);
    return true;
}

int direct_flush(struct peer_state *state, unsigned flags, void *context)
{
    if (state->direct.injected || state->inject_status != TP_OK)
        return TP_NONE;
    if (TAILQ_EMPTY(&state->one_sided))
        return TP_OK;
    struct request *request = request_new(state->channel.endpoint, REQUEST_FLUSH, flags, context);
    if (!request)
        return TP_NONE;
    request->awaits_earlier = true;
    request_attach(request, state);
    return TP_PENDING;
}
