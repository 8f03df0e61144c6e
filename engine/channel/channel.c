/* A channel's links as they come and go, and its records. */
#include "engine/endpoint.h"

void channel_init(struct channel *channel, tp_peer *peer)
{
    *channel = (struct channel){.endpoint = peer->endpoint, .peer = peer};
    STAILQ_INIT(&channel->retransmit);
    STAILQ_INIT(&channel->control);
    STAILQ_INIT(&channel->ordered);
    STAILQ_INIT(&channel->unacknowledged);
    STAILQ_INIT(&channel->unflushed);
    STAILQ_INIT(&channel->deferred);
}

void channel_parameters(const struct channel *channel, const tp_port *port, struct link_parameters *ours)
{
    *ours = (struct link_parameters){.records = channel->received,
                                     .partial = channel->incoming.left ? 1 + channel->incoming.received : 0,
                                     .frame_size = port->frame_size,
                                     .window = throttle_window(channel->endpoint)};
}

bool channel_link_up(struct channel *channel, tp_link *link, const tp_provider *provider,
                     const struct link_parameters *theirs, size_t eager_limit)
{
    const tp_port *port = link->port;
    link_set_receive(link, channel_receive);
    LINK_CLIENT(link) = channel;
    channel->provider = provider;
    if (theirs->frame_size < TP_FRAME_MIN || !retransmit_resume(channel, theirs)) {
        peer_fail_protocol(channel, "it asked to resume from where it cannot be");
        return false;
    }
    channel->link = link;
    channel->epoch++;
    channel->closing |= channel->endpoint->closing;
    channel->breakable = !(port->flags & TP_PORT_UNBREAKABLE);
    channel->immediate = port->flags & TP_PORT_IMMEDIATE;
    channel->frame_size = link_frame_size(link, MIN(port->frame_size, theirs->frame_size));
    channel->encrypted = link_cipher(link);
    channel->eager_limit = eager_limit;
    channel->inline_limit = MIN(channel->frame_size - SHORT_HEADER_SIZE, eager_limit);
    if (provider->send_direct)
        channel->inline_limit = MIN(channel->inline_limit, MAX(port->direct_minimum, TP_FRAME_MIN) - 1);
    /* An inline record that may be retransmitted must fit one frame of any link. */
    channel->commit_suffices = channel->immediate && !channel->breakable;
    if (!channel->commit_suffices)
        channel->inline_limit = SMALL_MESSAGE_MAX;
    channel->dirty = true; /* the handshake's last frame may not have left yet */
    channel->endpoint->link_count++;
    ack_link_up(channel, theirs);
    channel_schedule(channel);
    return true;
}

void channel_link_down(struct channel *channel)
{
    if (!channel->link)
        return;
    if (channel->goodbye_sent && channel->shutdown_sent)
        shutdown_append_goodbye(channel);
    else if (channel->goodbye_sent && channel->provider->goodbye)
        channel->provider->goodbye(channel->link);
    channel->endpoint->link_count--;
    channel->link = NULL;
    channel->shutdown_due = channel->shutdown_sent = channel->shutdown_received = false;
    channel->inline_below = 0;
    channel->dirty = channel->stalled = false;
}

void channel_discard(struct channel *channel)
{
    deferred_discard(channel);
    if (channel->scheduled)
        TAILQ_REMOVE(&channel->endpoint->sending, channel, in_scheduled);
    if (channel->owes_ack)
        TAILQ_REMOVE(&channel->endpoint->owing_ack, channel, in_owing_ack);
    channel->owes_ack = false;
    channel->scheduled = true; /* so that nothing puts it on the list again */
    channel->incoming = (struct incoming){0};
    if (channel->current)
        record_free(channel, channel->current);
    channel->current = NULL;
    STAILQ_CONCAT(&channel->ordered, &channel->control);
    STAILQ_CONCAT(&channel->ordered, &channel->retransmit);
    STAILQ_CONCAT(&channel->ordered, &channel->unacknowledged);
    for (struct record *record; (record = record_queue_pop(&channel->ordered));)
        record_free(channel, record);
    STAILQ_INIT(&channel->unflushed);
}

struct record *record_new(struct channel *channel, const struct header *header, struct request *request)
{
    struct record *record = pool_alloc(&channel->endpoint->pool, sizeof *record);
    if (!record)
        return NULL;
    record->header = *header;
    record->request = request;
    record->source = (struct payload){0};
    record->offset = record->length = record->written = 0;
    record->copy = NULL;
    record->begun = record->direct = record->retransmitted = false;
    if (request)
        request->references++;
    return record;
}

bool record_reserve_copy(struct channel *channel, struct record *record)
{
    if (record->length > 0)
        record->copy = pool_alloc(&channel->endpoint->pool, record->length);
    return record->copy || record->length == 0;
}

void record_fill_copy(struct record *record)
{
    if (!record->copy || record->source.bytes == record->copy)
        return;
    payload_read(&record->source, record->offset, record->copy, record->length);
    record->source = (struct payload){.bytes = record->copy, .length = record->length};
    record->offset = 0;
}

void record_free(struct channel *channel, struct record *record)
{
    if (record->copy)
        pool_free(&channel->endpoint->pool, record->copy, record->length);
    pool_free(&channel->endpoint->pool, record, sizeof *record);
}

struct record *record_queue_pop(struct record_queue *queue)
{
    struct record *record = STAILQ_FIRST(queue);
    if (record)
        STAILQ_REMOVE_HEAD(queue, entry);
    return record;
}
