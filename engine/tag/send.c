/* Posting a send, or the request of a one-sided operation. */
#include "engine/endpoint.h"

static struct request *start_request(struct peer_state *state, enum request_kind kind, uint64_t tag,
                                     size_t length, unsigned flags, void *context)
{
    struct request *request = request_new(state->channel.endpoint, kind, flags, context);
    if (!request)
        return NULL;
    request->rendezvous.total = request->result.length = length;
    request->result.flags = flags & TP_UNTAGGED;
    request->key = tag;
    request->awaits_earlier = kind == REQUEST_FLUSH && !TAILQ_EMPTY(&state->one_sided);
    request->references += request->awaits_earlier;
    request_attach(request, state);
    return request;
}

static void count_message(struct peer_state *state, size_t length)
{
    volume_add(&state->sent[size_class(length)], length);
}

static bool may_bypass_queues(const struct peer_state *state, size_t length, unsigned flags)
{
    return state && length < state->channel.inline_below && state->channel.sent < state->channel.send_limit &&
           !(flags & (TP_SYNC | TP_DELIVERED)) &&
           (length <= SMALL_MESSAGE_MAX || length <= state->credit.available);
}

static struct header short_header(uint64_t tag, uint32_t data, unsigned flags)
{
    return (struct header){
        .type = RECORD_SHORT, .flags = flags & WIRE_MESSAGE_FLAGS, .data = data, .tag = tag};
}

bool send_short(tp_peer *peer, const struct payload *payload, uint64_t tag, uint32_t data, unsigned flags)
{
    struct peer_state *state = peer->state;
    struct header header = short_header(tag, data, flags);
    size_t length = payload->length;
    if (UNLIKELY(!may_bypass_queues(state, length, flags) || !state->channel.commit_suffices ||
                 !channel_write_inline(&state->channel, &header, payload)))
        return false;
    if (length > SMALL_MESSAGE_MAX)
        state->credit.available -= length;
    count_message(state, length);
    return true;
}

/* As send_short(), for a link that needs a flush or a copy to retransmit. Returns TP_NONE if the send must be
 * queued. The request finishes within the call unless the flush stalls. */
static int send_short_and_flush(struct peer_state *state, const struct header *header,
                                const struct payload *payload, unsigned flags, void *context)
{
    if (!may_bypass_queues(state, payload->length, flags) || state->channel.commit_suffices)
        return TP_NONE;
    struct channel *channel = &state->channel;
    if (!channel_may_inline(channel, payload) || !channel->endpoint->requests.free_list ||
        !channel_write_inline(channel, header, payload))
        return TP_NONE;
    struct request *request =
        flags & TP_INJECT ? NULL
                          : start_request(state, REQUEST_SEND, header->tag, payload->length, flags, context);
    channel_finish_inline(channel, header, payload, request);
    return request ? request_posted(channel->endpoint, request) : TP_OK;
}

/* TP_INJECT never queues: it clears the way if it can, and then writes the record inline. */
static int inject(struct channel *channel, struct header *header, const struct payload *payload)
{
    char bytes[TP_INJECT_MAX];
    struct payload packed = {.bytes = bytes, .length = payload->length};
    if (channel->scheduled)
        channel_progress(channel);
    if (channel->peer_full && (header->type == RECORD_EAGER || (header->flags & WIRE_DATA))) {
        throttle_inject_blocked(state_of(channel));
        return TP_RETRY;
    }
    if (!channel_is_clear(channel))
        return TP_RETRY;
    payload_read(payload, 0, bytes, packed.length);
    header->type = header->type == RECORD_EAGER ? RECORD_SHORT : header->type;
    if (!channel_write_inline(channel, header, &packed))
        return TP_RETRY;
    channel_finish_inline(channel, header, &packed, NULL);
    return TP_OK;
}

static void start_with(struct request *request, struct record *record, const struct payload *source)
{
    request->references++;
    record->request = request;
    record->header.id = request->id;
    record->source = *source;
    record->length = source->length;
    if (request->kind != REQUEST_SEND && !request->is_served) {
        request->is_served = true;
        request->state->direct.served++;
    }
    if (request->kind != REQUEST_SEND || (request->flags & TP_SYNC))
        request_expect(request, request_gets_reply(request) ? EXPECT_DATA | EXPECT_FIN : EXPECT_FIN);
}

int send_request_from(tp_peer *peer, enum request_kind kind, struct header *header,
                      const struct payload *source, struct payload *payload, unsigned flags, void *context)
{
    int status = peer_need_link(peer, 0);
    if (status != TP_OK || (flags & TP_INJECT)) {
        if (status == TP_OK)
            status = inject(&peer->state->channel, header, payload);
        payload_free(payload);
        return status;
    }
    struct channel *channel = &peer->state->channel;
    struct record *record = record_new(channel, header, NULL);
    struct request *request =
        record ? start_request(peer->state, kind, header->tag, payload->length, flags, context) : NULL;
    if (!request) {
        if (record)
            record_free(channel, record);
        return request_no_memory(payload);
    }
    request->payload = *payload;
    start_with(request, record, source);
    channel_send_ordered(channel, record);
    return request_posted(peer->endpoint, request);
}

static const struct payload *source_of(enum request_kind kind, const struct payload *payload)
{
    static const struct payload none;
    return kind == REQUEST_SEND || kind == REQUEST_PUT ? payload : &none;
}

int send_request(tp_peer *peer, enum request_kind kind, struct header *header, struct payload *payload,
                 unsigned flags, void *context)
{
    return send_request_from(peer, kind, header, source_of(kind, payload), payload, flags, context);
}

bool send_again(struct request *request, const struct header *header)
{
    struct channel *channel = &request->state->channel;
    struct record *record = record_new(channel, header, NULL);
    if (!record) {
        request->result.status = TP_ERR_MEMORY;
        return false;
    }
    if (request->awaits_reply)
        protocol_reply_arrived(request->state);
    request->awaits_reply = false;
    start_with(request, record, source_of(request->kind, &request->payload));
    channel_queue_ordered(channel, record);
    return true;
}

int send_message(tp_peer *peer, struct payload *payload, uint64_t tag, uint32_t data, unsigned flags,
                 void *context)
{
    if (send_short(peer, payload, tag, data, flags)) {
        payload_free(payload);
        return TP_OK;
    }
    struct header header = short_header(tag, data, flags);
    header.length = payload->length;
    int status = send_short_and_flush(peer->state, &header, payload, flags, context);
    if (status == TP_NONE) {
        header.type = RECORD_EAGER;
        header.flags |=
            (uint8_t)((flags & TP_SYNC ? WIRE_SYNC : 0) | (flags & TP_DELIVERED ? WIRE_ACK_NOW : 0));
        status = send_request(peer, REQUEST_SEND, &header, payload, flags, context);
    }
    if (status == TP_OK || status == TP_PENDING)
        count_message(peer->state, header.length);
    return status;
}
