/* Acknowledgements. They free the sender's copies, and move its window: the number of records that it may
 * send before it must poll, and so learn whether the receiver is throttling it. */
#include "engine/endpoint.h"

/* How much may be received on a link that can break before an ACK is sent: along with another record; by
 * itself; or at the next sweep. */
enum {
    PIGGYBACK_RECORDS = 128,
    PIGGYBACK_BYTES = 128 << 10,
    ACK_RECORDS = 512,
    ACK_BYTES = 1 << 20,
    SWEEP_RECORDS = 32,
    SWEEP_BYTES = 4096
};

static void count_from(struct channel *channel, uint64_t acknowledged, uint64_t window)
{
    channel->ack_sent = acknowledged;
    channel->ack_at = acknowledged + (channel->breakable ? MIN(window / 2, ACK_RECORDS) : window / 2);
    channel->ack_bytes = 0;
    channel->ack_due = false;
}

void ack_link_up(struct channel *channel, const struct link_parameters *theirs)
{
    /* We may have promised any window in the handshake, so assume the least. */
    count_from(channel, channel->received, WINDOW_MIN);
    channel->ack_due = state_of(channel)->throttle.active;
    channel->ack_requested = 0;
    channel->send_limit = theirs->records + theirs->window;
    channel->peer_full = false;
}

void ack_schedule(struct channel *channel)
{
    channel->ack_due = true;
    channel_schedule(channel);
}

void ack_count_record(struct channel *channel, size_t length, bool ack_now)
{
    if (++channel->received >= channel->ack_at || ack_now)
        ack_schedule(channel);
    if (LIKELY(!channel->breakable))
        return;
    channel->ack_bytes += length;
    if (channel->ack_bytes >= ACK_BYTES)
        ack_schedule(channel);
    if (!channel->owes_ack &&
        (channel->ack_bytes >= SWEEP_BYTES || channel->received - channel->ack_sent >= SWEEP_RECORDS)) {
        channel->owes_ack = true;
        TAILQ_INSERT_TAIL(&channel->endpoint->owing_ack, channel, in_owing_ack);
        progress_request_sweep(channel->endpoint);
    }
}

void ack_sweep(tp_endpoint *endpoint)
{
    for (struct channel *channel; (channel = TAILQ_FIRST(&endpoint->owing_ack));) {
        TAILQ_REMOVE(&endpoint->owing_ack, channel, in_owing_ack);
        channel->owes_ack = false;
        if (channel->link && channel->received != channel->ack_sent)
            ack_schedule(channel);
    }
}

bool ack_should_piggyback(const struct channel *channel)
{
    return channel->breakable && (channel->received - channel->ack_sent >= PIGGYBACK_RECORDS ||
                                  channel->ack_bytes >= PIGGYBACK_BYTES);
}

bool ack_prepare(struct channel *channel, bool before_record, struct header *ack)
{
    bool closing = channel->closing && channel->breakable;
    /* A closing endpoint acknowledges all that it has, and asks for an ACK behind its last record. */
    bool asks =
        closing && !before_record && channel->ack_requested != channel->sent && retransmit_owes_peer(channel);
    bool piggybacks = before_record &&
                      (ack_should_piggyback(channel) || (closing && channel->received != channel->ack_sent));
    bool shuts_down = !before_record && shutdown_is_ready(channel, true);
    if (!channel->ack_due && !asks && !piggybacks && !shuts_down)
        return false;
    *ack = (struct header){.type = shuts_down ? RECORD_SHUTDOWN : RECORD_ACK,
                           .flags = (uint8_t)((asks ? WIRE_ACK_NOW : 0) |
                                              (state_of(channel)->throttle.active ? WIRE_QUEUE_FULL : 0)),
                           .data = throttle_window(channel->endpoint),
                           .tag = channel->received};
    return true;
}

void ack_sent(struct channel *channel, const struct header *ack)
{
    count_from(channel, ack->tag, ack->data);
    if (ack->flags & WIRE_ACK_NOW)
        channel->ack_requested = channel->sent;
    channel->shutdown_sent = ack->type == RECORD_SHUTDOWN;
}

const char *ack_received(struct channel *channel, const struct header *ack)
{
    if (!retransmit_acknowledged(channel, ack->tag))
        return "it acknowledged records that were never sent";
    channel->send_limit = ack->tag + ack->data;
    channel->peer_full = ack->flags & WIRE_QUEUE_FULL;
    channel->ack_due |= ack->flags & WIRE_ACK_NOW;
    channel->inline_below = 0; /* until channel_progress() has looked at the new window */
    channel_schedule(channel);
    if (channel->goodbye_sent && channel->acknowledged == channel->sent)
        peer_fail(channel->peer, TP_ERR_PEER_CLOSED, "has been told that we are leaving");
    else if (ack->type == RECORD_SHUTDOWN)
        shutdown_received(channel);
    return NULL;
}
