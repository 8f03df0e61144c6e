/* Cutting outgoing records into frames, and coalescing short ones into one system call. */
#include "engine/endpoint.h"

enum {
    /* Rendezvous data gets a turn after this many other records have gone ahead of it. */
    DATA_INTERVAL = 256,
    /* A send up to this long waits for the next poll, if another send has come since the last poll. */
    COALESCE_MAX = 4096,
    DIRECT_COALESCE_MAX = 64 << 10, /* with send_direct(), which holds back only the last packet */
    /* After this many sends between two polls, the sender is streaming: the next send waits too. */
    LONG_BURST = 8
};

void channel_schedule(struct channel *channel)
{
    if (!channel->scheduled)
        TAILQ_INSERT_TAIL(&channel->endpoint->sending, channel, in_scheduled);
    channel->scheduled = true;
}

/* ---- Choosing the next record ---- */

static struct record *next_ordered(struct channel *channel)
{
    struct record *record = STAILQ_FIRST(&channel->ordered);
    if (!record || !send_choose_protocol(state_of(channel), record))
        return NULL;
    STAILQ_REMOVE_HEAD(&channel->ordered, entry);
    /* Without a copy to retransmit from, the request waits for the acknowledgement instead. */
    if (channel->breakable && !record_reserve_copy(channel, record))
        record->header.flags |= WIRE_ACK_NOW;
    /* A layout is packed once. Contiguous bytes are copied after they are sent, while the peer receives them.
     */
    if (!record->source.bytes)
        record_fill_copy(record);
    return record;
}

static struct record *next_record(struct channel *channel)
{
    struct record *record = record_queue_pop(&channel->retransmit);
    if (!record)
        record = record_queue_pop(&channel->control);
    if (record || channel->endpoint->closing)
        return record;
    if (++channel->since_data < DATA_INTERVAL && (record = next_ordered(channel)))
        return record;
    channel->since_data = 0;
    record = rendezvous_next_data(state_of(channel));
    if (!record)
        record = next_ordered(channel);
    return record ? record : record_queue_pop(&channel->control); /* those calls may have queued one */
}

/* ---- Writing ---- */

static void commit(struct channel *channel, size_t length)
{
    channel->provider->commit(channel->link, length);
    channel->dirty = true;
    channel->endpoint->frames_written++;
}

static bool goes_direct(const struct channel *channel, const struct record *record)
{
    return channel->provider->send_direct && record->source.bytes &&
           record->length - record->written >= MAX(channel->link->port->direct_minimum, TP_FRAME_MIN);
}

/* This and the next three return false if the link is full before they are done. */
static bool write_header(struct channel *channel, struct record *record)
{
    size_t size = header_size(record->header.type);
    size_t key_size = record->header.flags & WIRE_REMOTE_KEY ? sizeof(tp_window) : 0;
    size_t part =
        goes_direct(channel, record) ? 0 : MIN(record->length, channel->frame_size - size - key_size);
    char *frame = channel->provider->reserve(channel->link, size + key_size + part);
    if (!frame)
        return false;
    record->number = channel->sent++;
    header_write(frame, &record->header, record->number);
    memcpy(frame + size, &record->remote_key, key_size);
    payload_read(&record->source, record->offset, frame + size + key_size, part);
    commit(channel, size + key_size + part);
    record->begun = true;
    record->written = part;
    return true;
}

static bool write_payload(struct channel *channel, struct record *record)
{
    while (record->written < record->length) {
        size_t at = record->offset + record->written, part = record->length - record->written;
        record->direct = record->direct || goes_direct(channel, record);
        if (record->direct) {
            size_t taken = channel->provider->send_direct(channel->link, record->source.bytes + at, part);
            record->written += taken;
            channel->dirty = true;
            channel->endpoint->frames_written += taken > 0;
            return taken == part;
        }
        part = MIN(part, channel->frame_size);
        char *frame = channel->provider->reserve(channel->link, part);
        if (!frame)
            return false;
        payload_read(&record->source, at, frame, part);
        commit(channel, part);
        record->written += part;
    }
    return true;
}

static bool write_ack(struct channel *channel, bool before_record)
{
    struct header ack;
    if (!ack_prepare(channel, before_record, &ack))
        return true;
    char *frame = channel->provider->reserve(channel->link, SHORT_HEADER_SIZE);
    if (!frame)
        return false;
    header_write(frame, &ack, 0);
    commit(channel, SHORT_HEADER_SIZE);
    ack_sent(channel, &ack);
    return true;
}

static bool write_records(struct channel *channel)
{
    for (;;) {
        struct record *record = channel->current ? channel->current : next_record(channel);
        channel->current = record;
        if (!record)
            return write_ack(channel, false);
        if (!record->begun && !(write_ack(channel, true) && write_header(channel, record)))
            return false;
        if (!write_payload(channel, record))
            return false;
        channel->current = NULL;
        retransmit_keep(channel, record);
    }
}

static void flush(struct channel *channel)
{
    if (channel->dirty && !channel->immediate)
        channel->stalled = channel->provider->flush(channel->link) != TP_OK;
    channel->dirty = channel->stalled;
    /* On a new link, an unflushed send's record may be among those still to be retransmitted. */
    if (!channel->stalled && !(channel->current && channel->current->retransmitted))
        retransmit_flushed(channel);
}

__attribute__((noinline)) int channel_progress(struct channel *channel)
{
    tp_endpoint *endpoint = channel->endpoint;
    uint64_t frames = endpoint->frames_written;
    bool idle = true;
    int work = 0;
    if (channel->link) {
        bool all_started = rendezvous_start_transfers(state_of(channel), &work),
             all_written = write_records(channel);
        flush(channel);
        if (!all_written && !channel->immediate && !channel->stalled) { /* the flush has made room */
            all_written = write_records(channel);
            flush(channel);
        }
        idle = all_started && all_written && !channel->stalled && STAILQ_EMPTY(&channel->control);
        bool clear = !channel->current && !channel->stalled && STAILQ_EMPTY(&channel->ordered);
        channel->inline_below = clear ? channel->inline_limit + 1 : 0;
    }
    if (!idle) {
        channel_schedule(channel);
    } else if (channel->scheduled) {
        TAILQ_REMOVE(&endpoint->sending, channel, in_scheduled);
        channel->scheduled = false;
    }
    return work + (endpoint->frames_written != frames);
}

/* ---- Queueing and coalescing ---- */

__attribute__((noinline)) void channel_send_control(struct channel *channel, const struct header *header)
{
    if (channel->peer->status < 0)
        return;
    struct record *record = record_new(channel, header, NULL);
    if (!record) {
        peer_fail_memory(channel->peer);
        return;
    }
    STAILQ_INSERT_TAIL(&channel->control, record, entry);
    channel_schedule(channel);
}

static bool should_coalesce(const struct channel *channel)
{
    return !channel->immediate &&
           (channel->burst_poll == channel->endpoint->polls || channel->burst_length >= LONG_BURST);
}

static void count_burst(struct channel *channel)
{
    channel->burst_length = channel->burst_poll == channel->endpoint->polls ? channel->burst_length + 1 : 0;
    channel->burst_poll = channel->endpoint->polls;
}

void channel_send_ordered(struct channel *channel, struct record *record)
{
    bool blocked = !STAILQ_EMPTY(&channel->ordered);
    bool coalesces = channel->link && should_coalesce(channel) &&
                     record->length <= (channel->provider->send_direct ? DIRECT_COALESCE_MAX : COALESCE_MAX);
    STAILQ_INSERT_TAIL(&channel->ordered, record, entry);
    channel->inline_below = 0;
    count_burst(channel);
    if ((blocked && !channel->immediate) || (coalesces && write_records(channel)))
        channel_schedule(channel);
    else
        channel_progress(channel);
}

/* ---- Bypassing the queues ---- */

bool channel_may_inline(const struct channel *channel, const struct payload *payload)
{
    return !payload->copy && !channel->scheduled && !should_coalesce(channel) &&
           !ack_should_piggyback(channel);
}

bool channel_write_inline(struct channel *channel, const struct header *header, const struct payload *payload)
{
    size_t size = header_size(header->type);
    char *frame = channel->provider->reserve(channel->link, size + payload->length);
    if (UNLIKELY(!frame))
        return false;
    header_write(frame, header, channel->sent++);
    payload_read(payload, 0, frame + size, payload->length);
    channel->provider->commit(channel->link, size + payload->length);
    return true;
}

/* The flush comes first, so that the bookkeeping overlaps the message's flight. */
void channel_finish_inline(struct channel *channel, const struct header *header,
                           const struct payload *payload, struct request *request)
{
    channel->dirty = true;
    flush(channel);
    count_burst(channel);
    if (channel->stalled) {
        channel->inline_below = 0;
        channel_schedule(channel);
    }
    struct record *record = record_new(channel, header, channel->stalled ? request : NULL);
    if (record) {
        record->number = channel->sent - 1;
        record->begun = true;
        record->source = *payload;
        record->written = record->length = payload->length;
    }
    if (!record || !record_reserve_copy(channel, record))
        peer_fail_memory(channel->peer);
    if (record)
        retransmit_keep(channel, record);
}
