/* Closing a working link, to free its descriptor or queue pair or to move to a better route.
 *
 * Each side sends a SHUTDOWN as its last frame, and lets the link go once it has also read the peer's. So
 * every frame is read, even on a link that keeps no copies to retransmit. Whichever side next has a record to
 * send connects again. */
#include "engine/endpoint.h"

/* A side that is asked to shut down first sends up to this many records, so that repeated shutdowns
 * cannot starve it. */
enum { RECORDS_BEFORE_SHUTDOWN = 256 };

static void make_due(struct channel *channel)
{
    credit_return(state_of(channel)); /* the peer cannot recall it once the link is gone */
    channel->shutdown_due = true;
    channel->shutdown_by = channel->sent + RECORDS_BEFORE_SHUTDOWN;
    channel->inline_below = 0;
    channel_schedule(channel);
}

bool shutdown_begin(struct channel *channel, bool only_if_idle)
{
    uint64_t traffic = channel->sent + channel->received;
    bool idle = traffic == channel->traffic_mark && !channel->scheduled && channel->incoming.left == 0;
    channel->traffic_mark = traffic;
    if (channel->shutdown_due || channel->closing || (only_if_idle && !idle))
        return false;
    make_due(channel);
    return true;
}

bool shutdown_is_ready(struct channel *channel, bool queues_empty)
{
    return UNLIKELY(channel->shutdown_due) && (queues_empty || channel->sent >= channel->shutdown_by) &&
           !rendezvous_is_transferring(state_of(channel));
}

void shutdown_received(struct channel *channel)
{
    channel->shutdown_received = true;
    if (!channel->shutdown_due)
        make_due(channel);
    shutdown_check(channel);
}

void shutdown_check(struct channel *channel)
{
    if (channel->shutdown_sent && channel->shutdown_received && !channel->stalled)
        connection_release_link(&channel->peer->remote);
}

void shutdown_append_goodbye(struct channel *channel)
{
    if (channel->shutdown_received || STAILQ_EMPTY(&channel->control))
        return;
    if (channel->provider->goodbye)
        channel->provider->goodbye(channel->link);
    if (!channel_write_inline(channel, &(struct header){.type = RECORD_GOODBYE}, &(struct payload){0}))
        return;
    channel->sent--; /* the queued GOODBYE keeps the number, in case another link comes up */
    if (!channel->immediate)
        channel->provider->flush(channel->link);
}
