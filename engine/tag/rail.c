/* The rails to one peer, as they come and go. */
#include <stdlib.h>

#include "engine/endpoint.h"

void stripes_init(struct stripes *stripes)
{
    STAILQ_INIT(&stripes->requests[0]);
    STAILQ_INIT(&stripes->requests[1]);
    STAILQ_INIT(&stripes->lost);
}

void rail_up(struct peer_state *state, tp_link *link, const tp_provider *provider, size_t frame_size,
             bool inbound)
{
    struct rail *rail = malloc(sizeof *rail);
    if (!rail) {
        connection_drop_rail(link, "out of memory");
        return;
    }
    *rail = (struct rail){.state = state,
                          .link = link,
                          .provider = provider,
                          .frame_size = frame_size,
                          .inbound = inbound,
                          .dirty = true}; /* the handshake's last frame may not have left yet */
    STAILQ_INIT(&rail->asked);
    STAILQ_INIT(&rail->keyed);
    STAILQ_INIT(&rail->fetching);
    LIST_INSERT_HEAD(&state->stripes.rails, rail, entry);
    if (inbound && !state->stripes.listed)
        LIST_INSERT_HEAD(&state->channel.endpoint->matching.striping, &state->stripes, entry);
    state->stripes.listed |= inbound;
    link_set_receive(link, inbound ? stripe_receive_frame : stripe_serve_frame);
    LINK_CLIENT(link) = rail;
    channel_schedule(&state->channel);
}

void rail_down(struct peer_state *state, tp_link *link)
{
    struct rail *rail = LIST_FIRST(&state->stripes.rails);
    while (rail && rail->link != link)
        rail = LIST_NEXT(rail, entry);
    if (!rail)
        return;
    LIST_REMOVE(rail, entry);
    if (rail->inbound)
        stripe_recover(rail);
    else
        stripe_withdraw(rail, NULL);
    free(rail);
}

bool rail_write(struct rail *rail, const struct header *header, const tp_window *remote_key)
{
    size_t size = header_size(header->type), key_size = remote_key ? sizeof *remote_key : 0;
    char *frame = rail->provider->reserve(rail->link, size + key_size);
    if (!frame)
        return false;
    header_write(frame, header, 0);
    if (remote_key)
        memcpy(frame + size, remote_key, key_size);
    rail->provider->commit(rail->link, size + key_size);
    rail->dirty = true;
    rail->state->channel.endpoint->frames_written++;
    return true;
}

bool stripes_progress(struct peer_state *state)
{
    struct rail *rail;
    bool done = stripe_ask(state);
    LIST_FOREACH (rail, &state->stripes.rails, entry) {
        if (rail_has_failed(rail))
            continue;
        done &= rail->inbound || stripe_answer(rail);
        if (rail->dirty)
            rail->dirty =
                !(rail->link->port->flags & TP_PORT_IMMEDIATE) && rail->provider->flush(rail->link) != TP_OK;
        done &= !rail->dirty;
    }
    return done;
}

struct chunk *chunk_new(struct rail *rail, struct chunk chunk)
{
    struct chunk *copy = malloc(sizeof *copy);
    if (copy)
        *copy = chunk;
    else
        rail_drop(rail, "out of memory");
    return copy;
}

struct chunk *chunk_pop(struct chunk_queue *queue)
{
    struct chunk *chunk = STAILQ_FIRST(queue);
    if (chunk)
        STAILQ_REMOVE_HEAD(queue, entry);
    return chunk;
}
