/* The sender's side of striping: answering each request for a chunk, with its bytes or with a remote key. */
#include <stdlib.h>

#include "engine/endpoint.h"

void stripe_serve_frame(tp_link *link, const void *frame, size_t length)
{
    struct rail *rail = LINK_CLIENT(link);
    struct header header = header_read(frame, MIN(length, header_size(RECORD_CTS)));
    struct request *request = request_find(rail->state, header.id, EXPECT_CTS);
    /* A rail that the receiver has given up may still bring requests for a payload that is complete. */
    bool valid = header.id ? request && request->payload.bytes &&
                                 range_is_within(header.address, header.length, request->rendezvous.total)
                           : header.address == 0 && header.length <= PROBE_CHUNK_SIZE;
    if (header.type != RECORD_CTS || !valid || header.length == 0 || rail->asked_count >= RAIL_CHUNKS_MAX) {
        rail_drop(rail, "the peer asked for data that is not on offer");
        return;
    }
    struct chunk *chunk = chunk_new(rail, (struct chunk){.request = request,
                                                         .offset = header.address,
                                                         .length = header.length,
                                                         .by_key = request && (header.flags & WIRE_FETCH)});
    if (!chunk)
        return;
    STAILQ_INSERT_TAIL(&rail->asked, chunk, entry);
    rail->asked_count++;
    if (request)
        request->rendezvous.striped = true;
    channel_schedule(&rail->state->channel);
}

/* A payload is exposed once on a rail, by its first chunk there. */
static bool find_remote_key(struct rail *rail, struct chunk *chunk)
{
    const struct request *request = chunk->request;
    const struct chunk *first;
    STAILQ_FOREACH (first, &rail->keyed, entry) {
        if (first->request == request) {
            chunk->remote_key = first->remote_key;
            return true;
        }
    }
    return chunk->exposed =
               rail->provider->expose &&
               rail->provider->expose(rail->link, request->payload.bytes, request->rendezvous.total, false,
                                      &chunk->remote_key, &chunk->exposure) == TP_OK;
}

/* This and the next return false if the link is full. */
static bool write_reply(struct rail *rail, struct chunk *chunk)
{
    struct header header = {.type = RECORD_DATA, .length = chunk->length, .address = chunk->offset};
    chunk->by_key = chunk->by_key && find_remote_key(rail, chunk);
    header.flags = chunk->by_key ? WIRE_REMOTE_KEY : 0;
    chunk->begun = rail_write(rail, &header, chunk->by_key ? &chunk->remote_key : NULL);
    if (!chunk->begun && chunk->exposed)
        rail->provider->conceal(rail->link, chunk->exposure);
    chunk->exposed &= chunk->begun;
    return chunk->begun;
}

static bool write_bytes(struct rail *rail, struct chunk *chunk)
{
    static char zeros[PROBE_CHUNK_SIZE];
    const char *bytes = chunk->request ? chunk->request->payload.bytes + chunk->offset : zeros;
    tp_endpoint *endpoint = rail->state->channel.endpoint;
    for (size_t part = 1; part > 0 && chunk->moved < chunk->length; chunk->moved += part) {
        part = chunk->length - chunk->moved;
        if (rail->provider->send_direct) {
            part = rail->provider->send_direct(rail->link, bytes + chunk->moved, part);
        } else {
            part = MIN(part, rail->frame_size);
            if (!link_send_frame(rail->link, bytes + chunk->moved, part))
                return false;
        }
        rail->dirty = true;
        endpoint->frames_written += part > 0;
        progress_count_bytes(endpoint, part);
    }
    return chunk->moved == chunk->length;
}

bool stripe_answer(struct rail *rail)
{
    for (struct chunk *chunk; (chunk = STAILQ_FIRST(&rail->asked));) {
        if (!(chunk->begun || write_reply(rail, chunk)) || !(chunk->by_key || write_bytes(rail, chunk)))
            return false;
        STAILQ_REMOVE_HEAD(&rail->asked, entry);
        rail->asked_count--;
        if (chunk->exposed)
            STAILQ_INSERT_TAIL(&rail->keyed, chunk, entry);
        else
            free(chunk);
    }
    return true;
}

void stripe_withdraw(struct rail *rail, const struct request *request)
{
    struct chunk *chunk;
    STAILQ_FOREACH (chunk, &rail->asked, entry) {
        if (chunk->request == request)
            rail_drop(rail, "the peer no longer wants what it asked for");
    }
    while ((!request || rail_has_failed(rail)) && (chunk = chunk_pop(&rail->asked)))
        free(chunk);
    struct chunk_queue all = STAILQ_HEAD_INITIALIZER(all);
    STAILQ_CONCAT(&all, &rail->keyed);
    while ((chunk = chunk_pop(&all))) {
        if (request && chunk->request != request) {
            STAILQ_INSERT_TAIL(&rail->keyed, chunk, entry);
            continue;
        }
        rail->provider->conceal(rail->link, chunk->exposure);
        free(chunk);
    }
}
