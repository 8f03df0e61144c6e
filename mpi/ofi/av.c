/* Address vectors. An address is a card. An endpoint adds the peer only at first use, so a rank that is
 * never spoken to costs its card alone. A peer's context is its address plus one. */
#include "operation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct av_slot {
    tp_card card;
    bool used;
};

static bool holds(const struct av *av, fi_addr_t address)
{
    return address < av->count && av->slots[address].used;
}

int av_add_peer(struct endpoint *endpoint, fi_addr_t address, tp_peer **peer)
{
    struct av *av = endpoint->av;
    if (!av)
        return -FI_ENOAV;
    if (!holds(av, address))
        return -FI_EINVAL;
    if (address >= endpoint->peer_capacity) {
        tp_peer **peers = reallocarray(endpoint->peers, av->capacity, sizeof(tp_peer *));
        if (!peers)
            return -FI_ENOMEM;
        while (endpoint->peer_capacity < av->capacity)
            peers[endpoint->peer_capacity++] = NULL;
        endpoint->peers = peers;
    }
    int status = tp_peer_add(endpoint->native, &av->slots[address].card, peer);
    if (status != TP_OK)
        return endpoint_refusal(endpoint, status);
    endpoint->peers[address] = *peer;
    endpoint_mark_in_use(endpoint);
    tp_peer_set_context(*peer, (void *)(uintptr_t)(address + 1));
    return 0;
}

fi_addr_t av_address_of(struct endpoint *endpoint, const tp_peer *peer)
{
    while (!tp_peer_context(peer) && endpoint->av && endpoint->first_unresolved < endpoint->av->count) {
        tp_peer *added;
        av_add_peer(endpoint, endpoint->first_unresolved++, &added);
    }
    uintptr_t context = (uintptr_t)tp_peer_context(peer);
    return context ? context - 1 : FI_ADDR_NOTAVAIL;
}

/* Drops what the endpoints remember about an address that was just filled or emptied. */
static void forget_address(struct av *av, fi_addr_t address)
{
    struct endpoint *endpoint;
    LIST_FOREACH (endpoint, &av->domain->endpoints, link) {
        if (endpoint->av != av)
            continue;
        if (address < endpoint->first_unresolved)
            endpoint->first_unresolved = address;
        if (address < endpoint->peer_capacity && endpoint->peers[address]) {
            tp_peer_set_context(endpoint->peers[address], NULL);
            endpoint->peers[address] = NULL;
            endpoint->first_unresolved = 0; /* the same card may be at another address too */
        }
    }
}

/* Returns 0 or a positive libfabric error. */
static int insert_card(struct av *av, const tp_card *card, fi_addr_t *address)
{
    char text[TP_CARD_TEXT_SIZE];
    struct av_slot slot = {.used = true};
    tp_card_format(card, text);
    if (tp_card_parse(text, &slot.card) != TP_OK) {
        explain(tp_last_error());
        return FI_EINVAL;
    }
    while (holds(av, av->first_free))
        av->first_free++;
    if (av->first_free == av->capacity) {
        size_t capacity = 2 * av->capacity + 16;
        struct av_slot *slots = reallocarray(av->slots, capacity, sizeof *slots);
        if (!slots)
            return FI_ENOMEM;
        av->slots = slots;
        av->capacity = capacity;
    }
    if (av->first_free == av->count)
        av->count++;
    *address = av->first_free;
    av->slots[*address] = slot;
    forget_address(av, *address);
    return 0;
}

static int av_insert(struct fid_av *fid, const void *cards, size_t count, fi_addr_t *addresses,
                     uint64_t flags, void *context)
{
    struct av *av = (struct av *)fid;
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    if ((count && !cards) || ((flags & FI_SYNC_ERR) && !context))
        return -FI_EINVAL;
    /* Open MPI inserts its first address once it has chosen its components, and before any message. */
    if (av->count == 0)
        openmpi_install_workarounds(__builtin_return_address(0), av->domain);
    int inserted = 0;
    domain_lock(av->domain);
    for (size_t i = 0; i < count; i++) {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        int error = insert_card(av, (const tp_card *)cards + i, &address);
        inserted += !error;
        if (addresses)
            addresses[i] = address;
        if (flags & FI_SYNC_ERR)
            ((int *)context)[i] = error;
    }
    domain_unlock(av->domain);
    return inserted;
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *address,
                        uint64_t flags, void *context)
{
    tp_card card;
    if (!node || tp_card_parse(node, &card) != TP_OK)
        return -FI_EINVAL;
    return av_insert(fid, &card, 1, address, flags, context);
}

static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
    struct av *av = (struct av *)fid;
    if (flags)
        return -FI_EBADFLAGS;
    int error = 0;
    domain_lock(av->domain);
    for (size_t i = 0; i < count; i++) {
        if (!holds(av, addresses[i])) {
            error = -FI_EINVAL;
            continue;
        }
        av->slots[addresses[i]].used = false;
        if (addresses[i] < av->first_free)
            av->first_free = addresses[i];
        forget_address(av, addresses[i]);
    }
    domain_unlock(av->domain);
    return error;
}

void card_copy_out(const tp_card *card, void *buffer, size_t *size)
{
    if (buffer)
        memcpy(buffer, card, *size < sizeof *card ? *size : sizeof *card);
    *size = sizeof *card;
}

static int av_lookup(struct fid_av *fid, fi_addr_t address, void *buffer, size_t *size)
{
    struct av *av = (struct av *)fid;
    domain_lock(av->domain);
    bool found = holds(av, address);
    if (found)
        card_copy_out(&av->slots[address].card, buffer, size);
    domain_unlock(av->domain);
    return found ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid, const void *card, char *buffer, size_t *size)
{
    char text[TP_CARD_TEXT_SIZE];
    tp_card_format(card, text);
    *size = (size_t)snprintf(buffer, *size, "%s", text) + 1;
    return buffer;
}

static int av_close(struct fid *fid)
{
    struct av *av = (struct av *)fid;
    if (av->users)
        return -FI_EBUSY;
    av->domain->users--;
    free(av->slots);
    free(av);
    return 0;
}

int av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result, void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(av_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_av ops = {.size = sizeof ops,
                                   .insert = av_insert,
                                   .insertsvc = av_insertsvc,
                                   .insertsym = UNSUPPORTED,
                                   .remove = av_remove,
                                   .lookup = av_lookup,
                                   .straddr = av_straddr,
                                   .av_set = UNSUPPORTED};
    if (!attr || attr->type > FI_AV_TABLE)
        return -FI_EINVAL;
    if (attr->name || (attr->flags & ~FI_SYMMETRIC))
        return -FI_ENOSYS;
    struct av *av = calloc(1, sizeof *av);
    if (!av)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    av->fid = (struct fid_av){{FI_CLASS_AV, context, &object_ops}, &ops};
    av->domain = (struct domain *)domain;
    av->domain->users++;
    *result = &av->fid;
    return 0;
}
