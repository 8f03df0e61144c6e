/* Direct access at the region's owner: granting it over a link, and taking it back. */
#include <stdlib.h>

#include "engine/endpoint.h"

/* A note that a region has been offered to a peer over its present link. */
struct offer {
    tp_region *region;
    struct peer_state *state;
    bool granted; /* otherwise the provider refused, and is not asked again */
    void *handle;
    LIST_ENTRY(offer) in_region;
    UT_hash_handle hh;
};

static void send_grant(const struct offer *offer, unsigned access, const tp_window *remote_key)
{
    struct channel *channel = &offer->state->channel;
    const tp_region_spec *spec = &offer->region->spec;
    struct header header = {.type = RECORD_GRANT,
                            .flags = WIRE_REMOTE_KEY,
                            .data = access,
                            .tag = spec->key,
                            .length = spec->length,
                            .address = region_first_address(offer->region)};
    struct record *record = record_new(channel, &header, NULL);
    if (!record) {
        peer_fail_memory(channel->peer);
        return;
    }
    record->remote_key = *remote_key;
    channel_queue_control(channel, record);
}

static void *handle_on_port(const tp_region *region, const tp_port *port)
{
    const struct offer *offer = LIST_FIRST(&region->offers);
    while (offer && !(offer->granted && offer->state->channel.link->port == port))
        offer = LIST_NEXT(offer, in_region);
    return offer ? offer->handle : NULL;
}

void grant_offer(struct peer_state *state, tp_region *region)
{
    const struct channel *channel = &state->channel;
    const tp_region_spec *spec = &region->spec;
    if (!(spec->flags & TP_DIRECT_ACCESS) || !channel->provider->grant || !channel->link)
        return;
    struct offer *offer;
    HASH_FIND_PTR(state->direct.offers, &region, offer);
    if (offer || !(offer = malloc(sizeof *offer)))
        return;
    *offer = (struct offer){
        .region = region, .state = state, .handle = handle_on_port(region, channel->link->port)};
    HASH_ADD_PTR(state->direct.offers, region, offer);
    if (!offer->hh.tbl) {
        free(offer);
        return;
    }
    LIST_INSERT_HEAD(&region->offers, offer, in_region);
    unsigned access = spec->flags & (TP_REMOTE_READ | TP_REMOTE_WRITE);
    tp_window remote_key = {0};
    offer->granted = access && spec->length &&
                     channel->provider->grant(channel->link, spec->base, spec->length, access, &remote_key,
                                              &offer->handle) == TP_OK;
    if (offer->granted)
        send_grant(offer, access, &remote_key);
}

static void withdraw(struct offer *offer)
{
    const struct channel *channel = &offer->state->channel;
    if (offer->granted)
        channel->provider->revoke(channel->link, offer->handle);
    HASH_DEL(offer->state->direct.offers, offer);
    LIST_REMOVE(offer, in_region);
    free(offer);
}

void grant_revoke_region(tp_region *region)
{
    for (struct offer *offer = LIST_FIRST(&region->offers), *next; offer; offer = next) {
        next = LIST_NEXT(offer, in_region);
        if (offer->granted)
            send_grant(offer, 0, &(tp_window){0});
        withdraw(offer);
    }
}

void grant_link_down(struct peer_state *state)
{
    struct offer *offer, *next;
    HASH_ITER (hh, state->direct.offers, offer, next)
        withdraw(offer);
}
