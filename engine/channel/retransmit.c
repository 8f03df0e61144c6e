/* Reliability: acknowledging the peer's records, and keeping ours until it has them, to resume on a new link.
 */
#include "engine/endpoint.h"

/* How much may be received before an ACK is sent: along with another record; by itself; or after a pause. */
enum {
    PIGGYBACK_RECORDS = 128,
    PIGGYBACK_BYTES = 128 << 10,
    ACK_RECORDS = 512,
    ACK_BYTES = 1 << 20,
    LEFTOVER_BYTES = 4096
};

/* ---- Acknowledging ---- */

static void schedule_ack(struct channel *channel)
{
    channel->ack_due = true;
    channel_schedule(channel);
}

void ack_count_record(struct channel *channel, size_t length, bool ack_now)
{
    channel->received++;
    if (LIKELY(!channel->breakable && !ack_now))
        return;
    channel->ack_bytes += length;
    if (ack_now || channel->received - channel->ack_sent >= ACK_RECORDS || channel->ack_bytes >= ACK_BYTES)
        schedule_ack(channel);
}

void ack_leftovers(struct channel *channel)
{
    if (channel->link && channel->ack_bytes >= LEFTOVER_BYTES)
        schedule_ack(channel);
}

bool ack_should_piggyback(const struct channel *channel)
{
    return channel->breakable && (channel->received - channel->ack_sent >= PIGGYBACK_RECORDS ||
                                  channel->ack_bytes >= PIGGYBACK_BYTES);
}

bool ack_prepare(struct channel *channel, bool before_record, struct header *ack)
{
    bool closing = channel->endpoint->closing && channel->breakable;
    /* A closing endpoint acknowledges all that it has, and asks for an ACK behind its last record. */
    bool asks =
        closing && !before_record && channel->ack_requested != channel->sent && retransmit_owes_peer(channel);
    bool piggybacks = before_record &&
                      (ack_should_piggyback(channel) || (closing && channel->received != channel->ack_sent));
    if (!channel->ack_due && !asks && !piggybacks)
        return false;
    *ack = (struct header){.type = RECORD_ACK, .flags = asks ? WIRE_ACK_NOW : 0, .tag = channel->received};
    return true;
}

void ack_sent(struct channel *channel, const struct header *ack)
{
    channel->ack_sent = ack->tag;
    channel->ack_bytes = 0;
    channel->ack_due = false;
    if (ack->flags & WIRE_ACK_NOW)
        channel->ack_requested = channel->sent;
}

/* ---- Keeping records ---- */

static void drop(struct channel *channel, struct record *record)
{
    struct request *request = record->request;
    record_free(channel, record);
    if (request)
        request_release(channel->endpoint, request);
}

/* The peer has `count` records. Returns false if it cannot have. */
static bool drop_acknowledged(struct channel *channel, uint64_t count)
{
    for (struct record *first; (first = STAILQ_FIRST(&channel->unacknowledged)) && first->number < count;)
        drop(channel, record_queue_pop(&channel->unacknowledged));
    channel->acknowledged = count;
    return count <= channel->sent;
}

const char *ack_received(struct channel *channel, const struct header *ack)
{
    if (ack->flags & WIRE_ACK_NOW)
        schedule_ack(channel);
    return drop_acknowledged(channel, ack->tag) ? NULL : "it acknowledged records that were never sent";
}

/* A send is complete only once the provider needs no further call to get it across. */
static void release_after_flush(struct channel *channel, struct request *request)
{
    if (channel->immediate || request->awaits_flush) {
        request_release(channel->endpoint, request);
        return;
    }
    request->awaits_flush = true;
    STAILQ_INSERT_TAIL(&channel->unflushed, request, in_unflushed);
}

void retransmit_flushed(struct channel *channel)
{
    for (struct request *request; (request = STAILQ_FIRST(&channel->unflushed));) {
        STAILQ_REMOVE_HEAD(&channel->unflushed, in_unflushed);
        request->awaits_flush = false;
        request_release(channel->endpoint, request);
    }
}

void retransmit_keep(struct channel *channel, struct record *record)
{
    bool awaits_ack = record->header.flags & WIRE_ACK_NOW;
    /* The ACK can come first: a provider may finish with send_direct()'s bytes only after the peer has them.
     */
    if (record->number < channel->acknowledged) {
        drop(channel, record);
        return;
    }
    record_fill_copy(record);
    if (record->request && !awaits_ack) {
        release_after_flush(channel, record->request);
        record->request = NULL;
    }
    if (channel->breakable || awaits_ack)
        STAILQ_INSERT_TAIL(&channel->unacknowledged, record, entry);
    else
        record_free(channel, record);
}

bool retransmit_resume(struct channel *channel, const struct link_parameters *theirs)
{
    struct record *record = channel->current;
    channel->current = NULL;
    if (record && record->begun)
        STAILQ_INSERT_TAIL(&channel->unacknowledged, record, entry);
    else if (record)
        STAILQ_INSERT_HEAD(&channel->retransmit, record, entry);
    if (!drop_acknowledged(channel, theirs->records))
        return false;
    STAILQ_CONCAT(&channel->unacknowledged, &channel->retransmit);
    STAILQ_CONCAT(&channel->retransmit, &channel->unacknowledged);

    struct record *first = STAILQ_FIRST(&channel->retransmit);
    bool was_begun = first && first->begun;
    if ((was_begun ? first->number : channel->sent) != theirs->records ||
        (theirs->partial && (!was_begun || theirs->partial > first->length)))
        return false;
    STAILQ_FOREACH (record, &channel->retransmit, entry) {
        record->header.flags &= (uint8_t)~WIRE_REMOTE_KEY; /* the key died with the old link */
        record->begun = record->direct = false;
        record->retransmitted = true;
        record->written = 0;
    }
    channel->sent = theirs->records;
    if (theirs->partial) {
        channel->current = record_queue_pop(&channel->retransmit);
        first->begun = true;
        first->written = theirs->partial - 1;
        channel->sent++;
    }
    return true;
}

/* ---- Closing ---- */

/* A record whose request is still pending promises nothing yet. */
static bool is_promised(const struct record *record)
{
    enum record_type type = record->header.type;
    return !record->request && (type == RECORD_SHORT || type == RECORD_EAGER || type == RECORD_PUT ||
                                type == RECORD_DATA || type == RECORD_FIN);
}

static bool any_promised(const struct record_queue *queue)
{
    const struct record *record = STAILQ_FIRST(queue);
    while (record && !is_promised(record))
        record = STAILQ_NEXT(record, entry);
    return record;
}

bool retransmit_owes_peer(struct channel *channel)
{
    if ((channel->current && is_promised(channel->current)) || any_promised(&channel->retransmit) ||
        any_promised(&channel->control))
        return true;
    bool at_risk = channel->breakable ? any_promised(&channel->unacknowledged) : channel->stalled;
    return at_risk && !(channel->link && !channel->dirty && channel->provider->delivered &&
                        channel->provider->delivered(channel->link));
}

void retransmit_conclude(struct channel *channel)
{
    struct record *record = channel->current;
    if (record && record->begun && record->number < channel->acknowledged) {
        channel->current = NULL;
        drop(channel, record);
    }
    if (channel->breakable && STAILQ_EMPTY(&channel->unacknowledged) && STAILQ_EMPTY(&channel->retransmit) &&
        !channel->current)
        retransmit_flushed(channel);
}
