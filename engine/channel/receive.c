/* Decoding frames into records. Nothing in them is trusted, and they may be in memory that the peer can still
 * change, so a header is copied before it is checked. */
#include "base/copy.h"
#include "engine/endpoint.h"

static const char TOO_LONG[] = "a payload is longer than its record says";

__attribute__((noinline)) static void receive_payload(struct channel *channel, const char *bytes,
                                                      size_t length)
{
    struct incoming *incoming = &channel->incoming;
    if (length > incoming->left) {
        peer_fail_protocol(channel, TOO_LONG);
        return;
    }
    const struct request *request = incoming->request;
    size_t at = incoming->offset + incoming->received;
    if (request && request->rendezvous.past_cache && request->payload.bytes &&
        request->payload.bytes + at != bytes)
        copy_past_cache(request->payload.bytes + at, bytes, length);
    else if (request)
        payload_write(&request->payload, at, bytes, length);
    else if (incoming->message && incoming->message->payload + at != bytes)
        copy_bytes(incoming->message->payload + at, bytes, length);
    progress_count_bytes(channel->endpoint, length);
    incoming->received += length;
    incoming->left -= length;
    if (incoming->left > 0)
        return;
    struct incoming ended = *incoming;
    *incoming = (struct incoming){0};
    ack_count_record(channel, ended.received, ended.ack_now);
    if (ended.message)
        unexpected_payload_ended(ended.message, true);
    if (ended.request)
        rendezvous_payload_arrived(ended.request);
}

static bool must_defer_payload(const struct channel *channel)
{
    const struct request *request = channel->incoming.request;
    return UNLIKELY(channel->endpoint->in_background) && request && request_needs_caller(request);
}

/* Keeps a record's first frame for the caller, if the progress thread may not handle it. */
static bool defer_record(struct channel *channel, const struct header *header, const char *frame,
                         size_t length)
{
    if (LIKELY(!channel->endpoint->in_background) || !dispatch_needs_caller(state_of(channel), header))
        return false;
    deferred_add_frame(channel, frame, length);
    return true;
}

void *channel_landing(tp_link *link, size_t *room, bool hold)
{
    if (link->receive == stripe_receive_frame)
        return stripe_landing(link, room);
    const struct channel *channel = LINK_CLIENT(link);
    if (!channel || link->receive != channel_receive || channel->incoming.left == 0 ||
        must_defer_payload(channel))
        return NULL;
    const struct incoming *incoming = &channel->incoming;
    const struct request *request = incoming->request;
    size_t at = incoming->offset + incoming->received;
    *room = incoming->left;
    if (incoming->message)
        return incoming->message->payload + at;
    /* A region may be deregistered while the provider holds the address. */
    if (!request || !request->payload.bytes || at >= request->payload.length || (hold && request->region))
        return NULL;
    *room = MIN(*room, request->payload.length - at);
    return request->payload.bytes + at;
}

static bool is_in_sequence(struct channel *channel, uint16_t sequence)
{
    if (LIKELY(sequence == (uint16_t)channel->received))
        return true;
    peer_fail(
        channel->peer, TP_ERR_PROTOCOL,
        "sent nonsense over %s: record %u came where %u was due, so frames were lost, doubled or reordered",
        channel->provider->name, sequence, (uint16_t)channel->received);
    return false;
}

/* This function and receive_first_frame() return what is wrong with the record, or NULL. */
__attribute__((noinline)) static const char *receive_record(struct channel *channel, uint8_t type,
                                                            const char *frame, size_t length)
{
    size_t size = header_size(type);
    struct header header = header_read(frame, MIN(size, length));
    size_t key_size = header.flags & WIRE_REMOTE_KEY ? sizeof(tp_window) : 0;
    if (header.type != type || type <= RECORD_SHORT || type >= RECORD_TYPES || length < size + key_size)
        return "a record has an unknown type or is cut short";
    size_t part = length - size - key_size, payload = header_has_payload(&header) ? header.length : 0;
    if (part > payload)
        return TOO_LONG;
    if (type == RECORD_ACK || type == RECORD_SHUTDOWN)
        return ack_received(channel, &header);
    if (!is_in_sequence(channel, header.sequence) || defer_record(channel, &header, frame, length))
        return NULL;
    tp_window remote_key;
    if (key_size)
        memcpy(&remote_key, frame + size, sizeof remote_key);
    const char *fault = dispatch_record(state_of(channel), &header, key_size ? &remote_key : NULL);
    if (fault)
        return fault;
    channel->incoming.left = payload;
    channel->incoming.ack_now = header.flags & WIRE_ACK_NOW;
    receive_payload(channel, frame + size + key_size, part);
    return NULL;
}

static const char *receive_first_frame(struct channel *channel, const char *frame, size_t length)
{
    if (length < SHORT_HEADER_SIZE)
        return "a frame is shorter than any record";
    struct header header = header_read(frame, SHORT_HEADER_SIZE);
    if (header.type != RECORD_SHORT)
        return receive_record(channel, header.type, frame, length);
    header.length = length - SHORT_HEADER_SIZE;
    if (!is_in_sequence(channel, header.sequence) || defer_record(channel, &header, frame, length))
        return NULL;
    ack_count_record(channel, header.length, header.flags & WIRE_ACK_NOW);
    return deliver_short(state_of(channel), &header, frame + SHORT_HEADER_SIZE);
}

__attribute__((noinline, flatten)) void channel_receive_frame(struct channel *channel, const char *frame,
                                                              size_t length)
{
    const char *fault = NULL;
    if (channel->incoming.left == 0)
        fault = receive_first_frame(channel, frame, length);
    else if (must_defer_payload(channel))
        deferred_add_frame(channel, frame, length);
    else
        receive_payload(channel, frame, length);
    if (UNLIKELY(fault))
        peer_fail_protocol(channel, fault);
}

/* The fast path, inlined whole: a small tagged message that needs no ACK and matches the oldest receive. */
__attribute__((hot, flatten)) void channel_receive(tp_link *link, const void *frame, size_t length)
{
    struct channel *channel = LINK_CLIENT(link);
    if (LIKELY(length - SHORT_HEADER_SIZE <= SMALL_MESSAGE_MAX && channel->incoming.left == 0 &&
               channel->received + 1 < channel->ack_at && !channel->breakable)) {
        struct header header = header_read(frame, SHORT_HEADER_SIZE);
        header.length = length - SHORT_HEADER_SIZE;
        bool usual = header.type == RECORD_SHORT && !(header.flags & ~WIRE_DATA) &&
                     header.sequence == (uint16_t)channel->received;
        header.flags &= WIRE_DATA; /* a constant queue index, so the CPU need not wait for the frame */
        if (LIKELY(usual &&
                   deliver_to_oldest(state_of(channel), &header, (const char *)frame + SHORT_HEADER_SIZE)))
            return;
    }
    channel_receive_frame(channel, frame, length);
}
