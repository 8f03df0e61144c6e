/* An arriving message meets its receive, or goes to the unexpected queue. */
#include "base/copy.h"
#include "engine/endpoint.h"

static const char NO_CREDIT[] = "it sent more eager data than it had credit for";

void deliver_describe(tp_completion *result, tp_peer *peer, const struct header *header)
{
    result->peer = peer;
    result->tag = header->tag;
    result->length = header->length;
    result->data = header->data;
    result->flags = TP_RECEIVED | (header->flags & WIRE_MESSAGE_FLAGS);
}

void deliver_note_match(struct request *request, tp_peer *peer, const struct header *header)
{
    deliver_describe(&request->result, peer, header);
    request->result.buffer = request->payload.bytes;
    if (UNLIKELY(header->length > request->payload.length) &&
        !(request->flags & TP_CLAIM)) /* on a receive, TP_CLAIM marks a discard */
        request->result.status = TP_ERR_TRUNCATED;
}

static void count_message(struct peer_state *state, size_t length)
{
    state->counters.messages_received++;
    state->counters.bytes_received += length;
}

__attribute__((noinline)) void deliver_accept_rts(struct request *request, struct peer_state *state,
                                                  const struct header *header, const tp_window *remote_key,
                                                  uint64_t epoch)
{
    request_attach(request, state);
    rendezvous_start(request, MIN(header->length, request->payload.length), header, remote_key, epoch);
    request_release(state->channel.endpoint, request);
}

static struct match_queue *queue_for(const struct peer_state *state, const struct header *header)
{
    return &state->channel.endpoint->matching.posted[header->flags & WIRE_UNTAGGED];
}

/* Takes `oldest`, the oldest matching receive or NULL, out of its queue. Returns the receive that gets the
 * message, which differs for a multi-receive; or NULL. */
static struct request *take_receive(struct peer_state *state, struct request *oldest,
                                    const struct header *header)
{
    count_message(state, header->length);
    if (oldest && oldest->kind == REQUEST_MULTI_RECEIVE)
        oldest = multi_receive_take(state->channel.peer, oldest, header->length);
    else if (oldest)
        match_remove(queue_for(state, header), &oldest->posted);
    if (oldest)
        deliver_note_match(oldest, state->channel.peer, header);
    return oldest;
}

bool deliver_needs_caller(struct peer_state *state, const struct header *header)
{
    struct request *oldest =
        request_of(match_find_receive(queue_for(state, header), state->channel.peer, header->tag));
    if (!oldest || oldest->kind != REQUEST_MULTI_RECEIVE || multi_receive_fits(oldest, header->length))
        return oldest && request_needs_caller(oldest);
    /* The message passes this buffer by, and may go to any later receive. */
    for (struct match_entry *entry = &oldest->posted; entry; entry = TAILQ_NEXT(entry, by_age)) {
        if (request_needs_caller(request_of(entry)))
            return true;
    }
    return false;
}

const char *deliver_header(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    struct channel *channel = &state->channel;
    bool rts = header->type == RECORD_RTS;
    if (!rts && !credit_spend(state, header->length))
        return NO_CREDIT;
    struct request *request = take_receive(
        state, request_of(match_find_receive(queue_for(state, header), channel->peer, header->tag)), header);
    if (!request) {
        tp_message *message = unexpected_add(state, header, remote_key);
        channel->incoming.message = rts ? NULL : message;
    } else if (rts) {
        deliver_accept_rts(request, state, header, remote_key, channel->epoch);
    } else {
        request_attach(request, state);
        channel->incoming.request = request;
        if (header->flags & WIRE_SYNC)
            rendezvous_send_fin(state, header->id, false, 0);
    }
    if (!rts && header->length >= STRIPE_MINIMUM && channel->breakable)
        stripe_note_payload(state, header->length);
    if (!rts)
        credit_replenish(state, header->length);
    else if ((header->flags & (WIRE_BUFFERABLE | WIRE_FETCH)) == WIRE_BUFFERABLE)
        credit_ran_short(state, header->length);
    return NULL;
}

__attribute__((noinline, flatten)) static void deliver_short_in_general(struct peer_state *state,
                                                                        struct request *oldest,
                                                                        struct header header,
                                                                        const void *bytes)
{
    struct request *request = take_receive(state, oldest, &header);
    tp_message *message = request ? NULL : unexpected_add(state, &header, NULL);
    if (message)
        memcpy(message->bytes, bytes, header.length);
    if (!request)
        return;
    payload_write(&request->payload, 0, bytes, header.length);
    request_release(state->channel.endpoint, request);
}

static bool needs_only_copy(const struct peer_state *state, const struct request *request, size_t length)
{
    return request && length < request->fast_below &&
           completions_have_room(&state->channel.endpoint->completions);
}

/* Writes the completion straight into the caller's array, and leaves the request's result untouched. */
static void copy_and_complete(struct peer_state *state, struct request *request, const struct header *header,
                              const void *bytes)
{
    tp_endpoint *endpoint = state->channel.endpoint;
    match_remove(queue_for(state, header), &request->posted);
    tp_completion *out = endpoint->completions.next++;
    *out = (tp_completion){.context = request->result.context, .buffer = request->payload.bytes};
    deliver_describe(out, state->channel.peer, header);
    count_message(state, header->length);
    request_recycle(endpoint, request);
    copy_bytes(out->buffer, bytes, header->length);
}

const char *deliver_short(struct peer_state *state, const struct header *header, const void *bytes)
{
    if (!credit_spend(state, header->length))
        return NO_CREDIT;
    struct request *oldest =
        request_of(match_find_receive(queue_for(state, header), state->channel.peer, header->tag));
    if (needs_only_copy(state, oldest, header->length))
        copy_and_complete(state, oldest, header, bytes);
    else
        deliver_short_in_general(state, oldest, *header, bytes);
    credit_replenish(state, header->length);
    return NULL;
}

bool deliver_to_oldest(struct peer_state *state, const struct header *header, const void *bytes)
{
    struct request *oldest =
        request_of(match_first_receive(queue_for(state, header), state->channel.peer, header->tag));
    if (UNLIKELY(!needs_only_copy(state, oldest, header->length)))
        return false;
    state->channel.received++;
    copy_and_complete(state, oldest, header, bytes);
    return true;
}
