/* Cutting outgoing records into frames, and coalescing short ones into one system call. */
#include "engine/endpoint.h"

enum {
    /* Rendezvous data gets a turn after this many other records have gone ahead of it. */
    DATA_INTERVAL = 256,
    /* So many sends with no poll between them leave at once. Later ones wait for the next poll, to share a
     * system call, if they are short enough. */
    UNHELD_SENDS = 8,
    COALESCE_MAX = 4096,
    DIRECT_COALESCE_MAX = 64 << 10 /* with send_direct(), which holds back only the last packet */
};

/* A burst that starts this soon after a long one continues it, and is coalesced from its first send. */
static const uint64_t STREAM_GAP = 100 * MICROSECOND;

void channel_schedule(struct channel *channel)
{
    if (!channel->scheduled)
        TAILQ_INSERT_TAIL(&channel->endpoint->sending, channel, in_scheduled);
    channel->scheduled = true;
}

/* ---- Choosing the next record ---- */

static bool record_awaits_caller(struct channel *channel, const struct record *record)
{
    if (LIKELY(!channel->endpoint->in_background) || !payload_needs_caller(&record->source))
        return false;
    deferred_await_caller(channel);
    return true;
}

static struct record *next_ordered(struct channel *channel)
{
    struct record *record = STAILQ_FIRST(&channel->ordered);
    if (!record || channel->sent >= channel->send_limit || record_awaits_caller(channel, record) ||
        !protocol_choose(state_of(channel), record))
        return NULL;
    STAILQ_REMOVE_HEAD(&channel->ordered, entry);
    /* Without a copy to retransmit from, the request waits for the acknowledgement instead. */
    if (channel->breakable && !record_reserve_copy(channel, record))
        record->header.flags |= WIRE_ACK_NOW;
    /* A layout is packed into the copy now, so that it is packed only once. Contiguous bytes are copied after
     * they are sent, while the peer receives them. */
    if (!record->source.bytes)
        record_fill_copy(record);
    return record;
}

static struct record *next_record(struct channel *channel)
{
    struct record *record = record_queue_pop(&channel->retransmit);
    if (!record)
        record = record_queue_pop(&channel->control);
    if (record || channel->closing)
        return record;
    if (++channel->since_data < DATA_INTERVAL && (record = next_ordered(channel)))
        return record;
    channel->since_data = 0;
    record = rendezvous_next_data(state_of(channel));
    if (!record)
        record = next_ordered(channel);
    return record;
}

/* ---- Writing ---- */

static void count_frame(struct channel *channel)
{
    channel->dirty = true;
    channel->endpoint->frames_written++;
}

static void commit(struct channel *channel, size_t length)
{
    channel->provider->commit(channel->link, length);
    count_frame(channel);
}

static bool goes_direct(const struct channel *channel, const struct record *record)
{
    const tp_provider *provider = channel->provider;
    return (record->source.bytes ? provider->send_direct != NULL : provider->send_packed != NULL) &&
           record->length - record->written >= MAX(channel->link->port->direct_minimum, TP_FRAME_MIN);
}

/* The write_ functions from here to write_records() return false if the link fills up before
 * they are done. */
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
    if (key_size)
        memcpy(frame + size, &record->remote_key, sizeof(tp_window));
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
            const struct payload *source = &record->source;
            size_t taken =
                source->bytes
                    ? channel->provider->send_direct(channel->link, source->bytes + at, part)
                    : channel->provider->send_packed(channel->link, source->copy, source->state, at, part);
            record->written += taken;
            channel->dirty = true;
            channel->endpoint->frames_written += taken > 0;
            return taken == part;
        }
        part = MIN(part, channel->frame_size);
        if (UNLIKELY(channel->encrypted) && record->source.bytes) {
            if (!link_send_frame(channel->link, record->source.bytes + at, part))
                return false;
            count_frame(channel);
        } else {
            char *frame = channel->provider->reserve(channel->link, part);
            if (!frame)
                return false;
            payload_read(&record->source, at, frame, part);
            commit(channel, part);
        }
        record->written += part;
    }
    return true;
}

static bool write_unnumbered(struct channel *channel, const struct header *ack)
{
    char *frame = channel->provider->reserve(channel->link, SHORT_HEADER_SIZE);
    if (!frame)
        return false;
    header_write(frame, ack, 0);
    commit(channel, SHORT_HEADER_SIZE);
    ack_sent(channel, ack);
    return true;
}

static bool write_ack(struct channel *channel, bool before_record)
{
    struct header ack;
    if (LIKELY(!channel->ack_due && !channel->breakable && !channel->shutdown_due))
        return true;
    return !ack_prepare(channel, before_record, &ack) || write_unnumbered(channel, &ack);
}

static bool write_records(struct channel *channel)
{
    while (!channel->shutdown_sent) {
        if (!channel->current && !shutdown_is_ready(channel, false))
            channel->current = next_record(channel);
        struct record *record = channel->current;
        if (!record)
            return write_ack(channel, false);
        if (record_awaits_caller(channel, record))
            break;
        if (!record->begun && !(write_ack(channel, true) && write_header(channel, record)))
            return false;
        if (!write_payload(channel, record))
            return false;
        channel->current = NULL;
        progress_count_bytes(channel->endpoint, record->length);
        retransmit_keep(channel, record);
    }
    return true;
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

void channel_ack_now(struct channel *channel)
{
    ack_schedule(channel);
    bool between_records = !channel->current || !channel->current->begun;
    if (channel->link && between_records && !channel->shutdown_sent && write_ack(channel, true))
        flush(channel);
}

bool channel_is_clear(const struct channel *channel)
{
    return channel->link && !channel->current && !channel->stalled && STAILQ_EMPTY(&channel->ordered) &&
           channel->sent < channel->send_limit && !channel->shutdown_due && !channel->closing;
}

/* Flushes, and returns whether that has finished one-sided requests, which queued ones may be waiting for. */
static bool flush_frees_requests(struct channel *channel)
{
    unsigned before = state_of(channel)->awaiting_reply;
    flush(channel);
    return state_of(channel)->awaiting_reply < before;
}

/* Returns whether nothing is left that another poll could send. */
static bool write_and_flush(struct channel *channel, int *work)
{
    bool all_started = rendezvous_start_transfers(state_of(channel), work);
    bool all_written = write_records(channel);
    bool held = channel->dirty && !channel->immediate && channel->burst_length >= UNHELD_SENDS;
    bool writes_again = flush_frees_requests(channel);
    if (held)
        channel->burst_end = clock_now();
    writes_again |= !all_written && !channel->immediate && !channel->stalled; /* the flush has made room */
    while (writes_again) {
        all_written = write_records(channel);
        writes_again = flush_frees_requests(channel);
    }
    channel->inline_below = channel_is_clear(channel) && !channel->peer_full ? channel->inline_limit + 1 : 0;
    if (UNLIKELY(channel->shutdown_due))
        shutdown_check(channel);
    if (channel->shutdown_sent)
        return all_started && !channel->stalled;
    return all_started && all_written && !channel->stalled && !channel->shutdown_due &&
           STAILQ_EMPTY(&channel->control);
}

__attribute__((noinline)) int channel_progress(struct channel *channel)
{
    tp_endpoint *endpoint = channel->endpoint;
    uint64_t frames = endpoint->frames_written;
    int work = 0;
    if (!channel->link)
        peer_reopen_link(state_of(channel));
    if (channel->link && !write_and_flush(channel, &work)) {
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
    bool first_in_line = channel->link && !channel->current && !channel->shutdown_sent &&
                         STAILQ_EMPTY(&channel->control) && STAILQ_EMPTY(&channel->retransmit);
    if (first_in_line && channel->commit_suffices &&
        channel_write_inline(channel, header, &(struct payload){0})) {
        channel->endpoint->frames_written++;
        return;
    }
    struct record *record = record_new(channel, header, NULL);
    if (record)
        channel_queue_control(channel, record);
    else
        peer_fail_memory(channel->peer);
}

void channel_queue_control(struct channel *channel, struct record *record)
{
    STAILQ_INSERT_TAIL(&channel->control, record, entry);
    channel_schedule(channel);
}

void channel_queue_ordered(struct channel *channel, struct record *record)
{
    STAILQ_INSERT_TAIL(&channel->ordered, record, entry);
    channel->inline_below = 0;
    channel_schedule(channel);
}

static bool should_coalesce(struct channel *channel)
{
    if (channel->immediate)
        return false;
    if (channel->burst_poll != channel->endpoint->polls) {
        channel->streaming =
            channel->burst_length >= UNHELD_SENDS && clock_now() - channel->burst_end < STREAM_GAP;
        channel->burst_poll = channel->endpoint->polls;
        channel->burst_length = 0;
    }
    return channel->streaming || channel->burst_length >= UNHELD_SENDS;
}

void channel_send_ordered(struct channel *channel, struct record *record)
{
    bool blocked = !STAILQ_EMPTY(&channel->ordered), holding = channel->scheduled && channel->dirty;
    bool coalesces = channel->link && should_coalesce(channel) &&
                     record->length <= (channel->provider->send_direct ? DIRECT_COALESCE_MAX : COALESCE_MAX);
    bool direct = coalesces && goes_direct(channel, record);
    STAILQ_INSERT_TAIL(&channel->ordered, record, entry);
    channel->inline_below = 0;
    channel->burst_length++;
    if (blocked && !channel->immediate) {
        channel_schedule(channel);
    } else if (coalesces && write_records(channel)) {
        channel_schedule(channel);
        if (!holding)
            takeover_hurry(channel->endpoint);
        /* A direct send has pushed out all that was held before it. */
        else if (direct && TAILQ_FIRST(&channel->endpoint->sending) == channel &&
                 !TAILQ_NEXT(channel, in_scheduled))
            takeover_postpone(channel->endpoint);
    } else {
        channel_progress(channel);
        if (!channel->immediate)
            takeover_note_send(channel->endpoint);
    }
}

/* ---- Bypassing the queues ---- */

bool channel_may_inline(struct channel *channel, const struct payload *payload)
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
    channel->burst_length++;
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
    if (!channel->immediate)
        takeover_note_send(channel->endpoint);
}
