/* A message meets its receive: as it arrives, or after a wait in the unexpected queue. */
#include "base/copy.h"
#include "engine/endpoint.h"

static const char NO_CREDIT[] = "it sent more eager data than it had credit for";

static void describe(tp_completion *result, tp_peer *peer, const struct header *header)
{
    result->peer = peer;
    result->tag = header->tag;
    result->length = header->length;
    result->data = header->data;
    result->flags = TP_RECEIVED | (header->flags & WIRE_MESSAGE_FLAGS);
}

/* Notes in a receive which message it has got. */
static void record_match(struct request *request, tp_peer *peer, const struct header *header)
{
    describe(&request->result, peer, header);
    request->result.buffer = request->payload.bytes;
    if (UNLIKELY(header->length > request->payload.length) &&
        !(request->flags & TP_CLAIM)) /* which marks a discard */
        request->result.status = TP_ERR_TRUNCATED;
}

static void count_message(struct peer_state *state, size_t length)
{
    state->counters.messages_received++;
    state->counters.bytes_received += length;
}

static void accept_rts(struct request *request, struct peer_state *state, const struct header *header,
                       const tp_window *remote_key, uint64_t epoch)
{
    request_attach(request, state);
    rendezvous_start(request, MIN(header->length, request->payload.length), header, remote_key, epoch);
    request_release(state->channel.endpoint, request);
}

/* ---- The unexpected queue ---- */

static size_t message_size(const struct header *header)
{
    size_t key_size = header->flags & WIRE_REMOTE_KEY ? sizeof(tp_window) : 0;
    return sizeof(tp_message) + (header->type == RECORD_RTS ? key_size : header->length);
}

static struct header header_of(const tp_message *message)
{
    return (struct header){message->type,   message->flags,   0, message->data, message->entry.pattern.tag,
                           message->length, .id = message->id};
}

/* Queues a message that nothing matches, without its payload. Without memory: NULL, and the peer is given up.
 */
static tp_message *add_unexpected(struct peer_state *state, const struct header *header)
{
    const struct channel *channel = &state->channel;
    tp_message *message = pool_alloc(&channel->endpoint->pool, message_size(header));
    if (!message) {
        peer_fail_memory(channel->peer);
        return NULL;
    }
    message->entry.pattern.peer = channel->peer;
    message->entry.pattern.tag = header->tag;
    message->length = header->length;
    message->id = header->id;
    message->receiver = NULL;
    message->data = header->data;
    message->type = header->type;
    message->flags = header->type == RECORD_SHORT ? header->flags & WIRE_MESSAGE_FLAGS : header->flags;
    message->whole = header->type != RECORD_EAGER;
    message->epoch = channel->epoch;
    match_add(&channel->endpoint->matching.unexpected[header->flags & WIRE_UNTAGGED], &message->entry);
    state->counters.unexpected_messages++;
    state->counters.unexpected_bytes += header->length;
    return message;
}

static void free_message(tp_endpoint *endpoint, tp_message *message)
{
    struct header header = header_of(message);
    if (message->type != RECORD_RTS)
        credit_release(endpoint, message->length);
    pool_free(&endpoint->pool, message, message_size(&header));
}

void deliver_describe(const tp_message *message, tp_completion *result)
{
    struct header header = header_of(message);
    describe(result, message->entry.pattern.peer, &header);
}

void deliver_payload_ended(tp_message *message, bool whole)
{
    tp_endpoint *endpoint = message->entry.pattern.peer->endpoint;
    struct request *request = message->receiver;
    message->whole = whole;
    if (!request)
        return;
    if (whole) {
        payload_write(&request->payload, 0, message->bytes, message->length);
        request_release(endpoint, request);
    }
    free_message(endpoint, message);
}

__attribute__((noinline)) void deliver_unexpected(tp_endpoint *endpoint, struct request *request,
                                                  tp_message *message)
{
    tp_peer *peer = message->entry.pattern.peer;
    struct header header = header_of(message);
    bool rts = header.type == RECORD_RTS,
         replies = peer->status == TP_OK && (rts || (header.flags & WIRE_SYNC));
    record_match(request, peer, &header);
    if (replies && !rts)
        rendezvous_send_fin(peer->state, header.id, false, 0);
    if (peer->status < 0 && (rts || !message->whole)) {
        request_abort(endpoint, request, peer->status, peer->failure);
        free_message(endpoint, message);
    } else if (rts) {
        accept_rts(request, peer->state, &header, (tp_window *)message->bytes, message->epoch);
        free_message(endpoint, message);
    } else {
        message->receiver = request;
        if (message->whole)
            deliver_payload_ended(message, true);
        else
            request_attach(request, peer->state);
    }
    if (replies) /* the sender is waiting, and the caller may not poll for a while */
        channel_progress(&peer->state->channel);
}

void deliver_free_all(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    struct match_entry *message, *next;
    for (size_t space = 0; space < COUNT_OF(matching->posted); space++) {
        TAILQ_CONCAT(&matching->claimed, &matching->unexpected[space].all, by_age);
        match_free(&matching->unexpected[space]);
        match_free(&matching->posted[space]);
    }
    TAILQ_FOREACH_SAFE (message, &matching->claimed, by_age, next)
        free_message(endpoint, message_of(message));
}

/* ---- Arriving messages ---- */

static struct match_queue *queue_for(const struct peer_state *state, const struct header *header)
{
    return &state->channel.endpoint->matching.posted[header->flags & WIRE_UNTAGGED];
}

/* Takes the oldest matching receive out of its queue, and returns the receive that the message is for, or
 * NULL. */
static struct request *take_receive(struct peer_state *state, struct request *oldest,
                                    const struct header *header)
{
    count_message(state, header->length);
    if (oldest && oldest->kind == REQUEST_MULTI_RECEIVE)
        oldest = multi_receive_take(state->channel.peer, oldest, header->length);
    else if (oldest)
        match_remove(queue_for(state, header), &oldest->posted);
    if (oldest)
        record_match(oldest, state->channel.peer, header);
    return oldest;
}

const char *deliver_header(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    struct channel *channel = &state->channel;
    bool rts = header->type == RECORD_RTS;
    if (!rts && !credit_spend(state, header->length))
        return NO_CREDIT;
    if (rts && state->credit.refused && header->length <= channel->eager_limit)
        credit_requested(state, header->length, false);
    struct request *request = take_receive(
        state, request_of(match_find_receive(queue_for(state, header), channel->peer, header->tag)), header);
    if (!request) {
        tp_message *message = add_unexpected(state, header);
        if (!rts)
            channel->incoming.message = message;
        else if (message && remote_key)
            memcpy(message->bytes, remote_key, sizeof *remote_key);
    } else if (rts) {
        accept_rts(request, state, header, remote_key, channel->epoch);
    } else {
        credit_release(channel->endpoint, header->length);
        request_attach(request, state);
        channel->incoming.request = request;
        if (header->flags & WIRE_SYNC)
            rendezvous_send_fin(state, header->id, false, 0);
    }
    return NULL;
}

__attribute__((noinline)) static void deliver_short_in_general(struct peer_state *state,
                                                               struct request *oldest, struct header header,
                                                               const void *bytes)
{
    struct request *request = take_receive(state, oldest, &header);
    tp_message *message = request ? NULL : add_unexpected(state, &header);
    if (message)
        memcpy(message->bytes, bytes, header.length);
    if (!request)
        return;
    credit_release(state->channel.endpoint, header.length);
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
    describe(out, state->channel.peer, header);
    count_message(state, header->length);
    credit_release(endpoint, header->length);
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
