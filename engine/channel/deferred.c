/* The progress thread may not call a layout's copy function, or touch a region without TP_ASYNC_ACCESS. When
 * a record would need that, its frames and all later ones from that peer are kept for the caller's next poll.
 * Other peers go on until DEFERRED_BYTES_MAX are kept in all; the thread then reads nothing more. */
#include <stdlib.h>

#include "engine/endpoint.h"

enum { DEFERRED_BYTES_MAX = 4 << 20 };

void deferred_await_caller(struct channel *channel)
{
    if (!channel->awaits_caller)
        TAILQ_INSERT_TAIL(&channel->endpoint->awaiting_caller, channel, in_awaiting_caller);
    channel->awaits_caller = true;
}

static void keep_frame(tp_link *link, const void *frame, size_t length)
{
    deferred_add_frame(LINK_CLIENT(link), frame, length);
}

void deferred_begin(struct channel *channel)
{
    deferred_await_caller(channel);
    /* The peer may close behind these frames, which must not fail it before they are delivered. */
    connection_pause(&channel->peer->remote, true);
    if (channel->link && LINK_CLIENT(channel->link))
        link_set_receive(channel->link, keep_frame);
}

void deferred_add_frame(struct channel *channel, const void *frame, size_t length)
{
    struct deferred_frame *kept = malloc(sizeof *kept + length);
    if (!kept) {
        peer_fail_memory(channel->peer);
        return;
    }
    kept->length = length;
    memcpy(kept->bytes, frame, length);
    STAILQ_INSERT_TAIL(&channel->deferred, kept, entry);
    channel->endpoint->deferred_bytes += sizeof *kept + length;
    deferred_begin(channel);
}

bool deferred_limit_reached(const tp_endpoint *endpoint)
{
    return endpoint->deferred_bytes > DEFERRED_BYTES_MAX;
}

/* Takes the channel off the list and frees its frames, handling each first if `handling`. */
static void drain(struct channel *channel, bool handling)
{
    if (channel->awaits_caller)
        TAILQ_REMOVE(&channel->endpoint->awaiting_caller, channel, in_awaiting_caller);
    channel->awaits_caller = false;
    for (struct deferred_frame *kept; (kept = STAILQ_FIRST(&channel->deferred)); free(kept)) {
        STAILQ_REMOVE_HEAD(&channel->deferred, entry);
        channel->endpoint->deferred_bytes -= sizeof *kept + kept->length;
        if (handling && !channel->failed)
            channel_receive_frame(channel, kept->bytes, kept->length);
    }
}

__attribute__((noinline)) int deferred_resume(tp_endpoint *endpoint)
{
    if (endpoint->in_background)
        return 0;
    for (struct channel *channel; (channel = TAILQ_FIRST(&endpoint->awaiting_caller));) {
        if (channel->link && LINK_CLIENT(channel->link))
            link_set_receive(channel->link, channel_receive);
        unexpected_deliver_deferred(state_of(channel));
        drain(channel, true);
        connection_pause(&channel->peer->remote, false);
        channel_schedule(channel);
    }
    return 1;
}

void deferred_discard(struct channel *channel)
{
    drain(channel, false);
}
