/* Keeping our records until the peer has acknowledged them, to resume on a new link. */
#include "engine/endpoint.h"

static void drop(struct channel *channel, struct record *record)
{
    struct request *request = record->request;
    record_free(channel, record);
    if (request)
        request_release(channel->endpoint, request);
}

bool retransmit_acknowledged(struct channel *channel, uint64_t count)
{
    for (struct record *first; (first = STAILQ_FIRST(&channel->unacknowledged)) && first->number < count;)
        drop(channel, record_queue_pop(&channel->unacknowledged));
    channel->acknowledged = count;
    return count <= channel->sent;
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
    /* The ACK may have come already, since a provider may finish with send_direct()'s bytes only after the
     * peer has them. */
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
    if (!retransmit_acknowledged(channel, theirs->records))
        return false;
    STAILQ_CONCAT(&channel->unacknowledged, &channel->retransmit);
    STAILQ_CONCAT(&channel->retransmit, &channel->unacknowledged);

    struct record *first = STAILQ_FIRST(&channel->retransmit);
    bool was_begun = first && first->begun;
    if ((was_begun ? first->number : channel->sent) != theirs->records ||
        (theirs->partial && (!was_begun || theirs->partial > first->length)))
        return false;
    STAILQ_FOREACH (record, &channel->control, entry)
        record->header.flags &= (uint8_t)~WIRE_REMOTE_KEY;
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

/* Whether a close must still deliver the record, because its operation has been reported as done. A record
 * whose request is pending promises nothing yet. */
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

bool retransmit_has_work(struct channel *channel)
{
    const struct record *record = STAILQ_FIRST(&channel->unacknowledged);
    while (record && !record->request && !is_promised(record))
        record = STAILQ_NEXT(record, entry);
    return record || channel->current || !STAILQ_EMPTY(&channel->retransmit) ||
           !STAILQ_EMPTY(&channel->control) || !STAILQ_EMPTY(&channel->ordered);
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
