/* Messages that came before their receives: keeping them, buffering their payloads, and handing them over. */
#include "engine/endpoint.h"

/* An RTS that asks for a fetch is buffered once the endpoint has sent nothing for STALLED_SWEEPS, or once the
 * RTS is OLDEST_SWEEPS old. A stall means that the program relies on buffering, so for BUFFERING_PERIOD every
 * RTS is then buffered at once. */
enum { STALLED_SWEEPS = 4, OLDEST_SWEEPS = 25 };
static const uint64_t BUFFERING_PERIOD = 20 * SECOND;

/* What follows the tp_message of an RTS. */
struct rts {
    tp_window remote_key;
    uint64_t epoch; /* of the link that it came on */
    unsigned age;   /* in sweeps */
    TAILQ_ENTRY(rts) entry;
};

static struct rts *rts_of(tp_message *message)
{
    return (struct rts *)message->bytes;
}

static struct header header_of(const tp_message *message)
{
    return (struct header){message->type,   message->flags,   0, message->data, message->entry.pattern.tag,
                           message->length, .id = message->id};
}

static bool awaits_buffering(const tp_message *message)
{
    return message->type == RECORD_RTS && (message->flags & WIRE_BUFFERABLE);
}

static void stop_awaiting_buffering(struct matching *matching, tp_message *message)
{
    if (awaits_buffering(message))
        TAILQ_REMOVE(&matching->to_buffer, rts_of(message), entry);
    message->flags &= (uint8_t)~WIRE_BUFFERABLE;
}

static void free_message(tp_endpoint *endpoint, tp_message *message)
{
    bool buffered = message->payload != message->bytes;
    size_t size =
        sizeof *message + (buffered || message->type == RECORD_RTS ? sizeof(struct rts) : message->length);
    stop_awaiting_buffering(&endpoint->matching, message);
    throttle_release(message->entry.pattern.peer, size + (buffered ? message->length : 0));
    if (buffered)
        pool_free(&endpoint->pool, message->payload, message->length);
    pool_free(&endpoint->pool, message, size);
}

/* ---- Buffering the payload of an RTS that would have been eager ---- */

uint64_t unexpected_room(const struct matching *matching)
{
    return matching->limit - MIN(matching->limit, matching->held + matching->granted);
}

/* Returns false if there is no room or no memory. From here on the message counts as an eager one. */
static bool start_buffering(tp_endpoint *endpoint, tp_message *message)
{
    struct matching *matching = &endpoint->matching;
    struct header header = header_of(message);
    char *bytes =
        header.length <= unexpected_room(matching) ? pool_alloc(&endpoint->pool, header.length) : NULL;
    struct request *request = bytes ? request_new(endpoint, REQUEST_BUFFER, 0, message) : NULL;
    if (!request) {
        if (bytes)
            pool_free(&endpoint->pool, bytes, header.length);
        return false;
    }
    stop_awaiting_buffering(matching, message);
    matching->held += header.length;
    message->type = RECORD_EAGER;
    message->flags &= WIRE_MESSAGE_FLAGS;
    message->whole = false;
    request->payload.bytes = message->payload = bytes;
    request->payload.length = header.length;
    deliver_accept_rts(request, message->entry.pattern.peer->state, &header, &rts_of(message)->remote_key,
                       rts_of(message)->epoch);
    return true;
}

void unexpected_buffered(tp_endpoint *endpoint, struct request *request)
{
    unexpected_payload_ended(request->result.context, request->result.status == TP_OK);
    request_free(endpoint, request);
}

/* A sender that talks to many peers at once asks for a fetch. Buffering all those payloads would cost each
 * rank megabytes, so they wait for their receives. */
static bool waits_for_receive(const struct matching *matching, const tp_message *message)
{
    return (message->flags & WIRE_FETCH) && clock_now() >= matching->buffers_all_until;
}

void unexpected_sweep(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    struct rts *rts, *next;
    bool quiet = endpoint->frames_written == matching->frames_at_sweep && endpoint->poll.caller_polled;
    matching->frames_at_sweep = endpoint->frames_written;
    matching->quiet_sweeps = quiet && !TAILQ_EMPTY(&matching->to_buffer) ? matching->quiet_sweeps + 1 : 0;
    if (matching->quiet_sweeps >= STALLED_SWEEPS)
        matching->buffers_all_until = clock_now() + BUFFERING_PERIOD;
    TAILQ_FOREACH_SAFE (rts, &matching->to_buffer, entry, next) {
        tp_message *message = CONTAINER_OF(rts, tp_message, bytes);
        if (!message->entry.pattern.peer->state) {
            stop_awaiting_buffering(matching, message);
        } else if ((++rts->age >= OLDEST_SWEEPS || !waits_for_receive(matching, message)) &&
                   !start_buffering(endpoint, message)) {
            credit_recall_idle(endpoint);
            break;
        }
    }
}

__attribute__((noinline)) static void add_rts(struct peer_state *state, tp_message *message,
                                              const tp_window *remote_key)
{
    tp_endpoint *endpoint = state->channel.endpoint;
    struct rts *rts = rts_of(message);
    *rts = (struct rts){.epoch = state->channel.epoch};
    if (remote_key)
        rts->remote_key = *remote_key;
    if (message->length <= SMALL_MESSAGE_MAX)
        message->flags &= (uint8_t)~WIRE_BUFFERABLE;
    if (!awaits_buffering(message))
        return;
    TAILQ_INSERT_TAIL(&endpoint->matching.to_buffer, rts, entry);
    if (waits_for_receive(&endpoint->matching, message) || !start_buffering(endpoint, message))
        progress_request_sweep(endpoint);
}

/* ---- The queue ---- */

/* Completes a throttled send without waiting for its receive. */
static void release_sender(tp_message *message)
{
    struct peer_state *state = message->entry.pattern.peer->state;
    if (message->type != RECORD_EAGER || !(message->flags & WIRE_THROTTLED))
        return;
    message->flags &= (uint8_t) ~(WIRE_THROTTLED | WIRE_SYNC);
    if (state)
        rendezvous_send_fin(state, message->id, false, 0);
}

void unexpected_release_senders(tp_endpoint *endpoint)
{
    struct match_entry *entry;
    for (size_t space = 0; space < COUNT_OF(endpoint->matching.unexpected); space++) {
        TAILQ_FOREACH (entry, &endpoint->matching.unexpected[space].all, by_age)
            release_sender(message_of(entry));
    }
}

tp_message *unexpected_add(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    const struct channel *channel = &state->channel;
    size_t size = sizeof(tp_message) + (header->type == RECORD_RTS ? sizeof(struct rts) : header->length);
    tp_message *message = pool_alloc(&channel->endpoint->pool, size);
    if (!message) {
        peer_fail_memory(channel->peer);
        return NULL;
    }
    message->entry.pattern.peer = channel->peer;
    message->entry.pattern.tag = header->tag;
    message->length = header->length;
    message->payload = message->bytes;
    message->id = header->id;
    message->receiver = NULL;
    message->since = 0;
    message->data = header->data;
    message->type = header->type;
    message->flags = header->type == RECORD_SHORT ? header->flags & WIRE_MESSAGE_FLAGS : header->flags;
    message->whole = header->type != RECORD_EAGER;
    match_add(&channel->endpoint->matching.unexpected[header->flags & WIRE_UNTAGGED], &message->entry);
    state->counters.unexpected_messages++;
    state->counters.unexpected_bytes += header->length;
    throttle_hold(channel->peer, size);
    if (header->type == RECORD_RTS)
        add_rts(state, message, remote_key);
    else if (header->type == RECORD_EAGER && !state->throttle.active)
        release_sender(message);
    return message;
}

void unexpected_describe(const tp_message *message, tp_completion *result)
{
    struct header header = header_of(message);
    deliver_describe(result, message->entry.pattern.peer, &header);
}

void unexpected_payload_ended(tp_message *message, bool whole)
{
    tp_peer *peer = message->entry.pattern.peer;
    struct request *request = message->receiver;
    message->whole = whole;
    if (!request)
        return;
    if (whole && UNLIKELY(peer->endpoint->in_background) && request_needs_caller(request)) {
        TAILQ_INSERT_TAIL(&peer->state->undelivered, &message->entry, by_age);
        deferred_begin(&peer->state->channel);
        return;
    }
    if (whole) {
        payload_write(&request->payload, 0, message->payload, message->length);
        request_release(peer->endpoint, request);
    }
    free_message(peer->endpoint, message);
}

void unexpected_deliver_deferred(struct peer_state *state)
{
    for (struct match_entry *entry; (entry = TAILQ_FIRST(&state->undelivered));) {
        TAILQ_REMOVE(&state->undelivered, entry, by_age);
        unexpected_payload_ended(message_of(entry), state->channel.peer->status == TP_OK);
    }
}

__attribute__((noinline, flatten)) void unexpected_deliver(tp_endpoint *endpoint, struct request *request,
                                                           tp_message *message)
{
    tp_peer *peer = message->entry.pattern.peer;
    struct peer_state *state = peer->state;
    struct header header = header_of(message);
    bool rts = header.type == RECORD_RTS, replies = state && (rts || (header.flags & WIRE_SYNC));
    deliver_note_match(request, peer, &header);
    if (replies && !rts)
        rendezvous_send_fin(state, header.id, false, 0);
    if (!state && (rts || !message->whole)) {
        request_abort(endpoint, request, peer->status, peer->failure);
        free_message(endpoint, message);
    } else if (rts) {
        deliver_accept_rts(request, state, &header, &rts_of(message)->remote_key, rts_of(message)->epoch);
        free_message(endpoint, message);
    } else {
        message->receiver = request;
        if (message->whole)
            unexpected_payload_ended(message, true);
        else
            request_attach(request, state);
    }
    if (replies) /* the sender is waiting, and the caller may not poll for a while */
        channel_progress(&state->channel);
}

void unexpected_discard_from(tp_peer *peer)
{
    const struct pattern anything = {peer, 0, UINT64_MAX};
    for (size_t space = 0; space < COUNT_OF(peer->endpoint->matching.unexpected); space++) {
        struct match_queue *queue = &peer->endpoint->matching.unexpected[space];
        for (struct match_entry *entry;
             peer->backlog > 0 && (entry = match_find_message(queue, &anything));) {
            match_remove(queue, entry);
            free_message(peer->endpoint, message_of(entry));
        }
    }
}

void unexpected_free_all(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    struct match_entry *entry, *next;
    for (size_t space = 0; space < COUNT_OF(matching->posted); space++) {
        TAILQ_CONCAT(&matching->claimed, &matching->unexpected[space].all, by_age);
        match_free(&matching->unexpected[space]);
        match_free(&matching->posted[space]);
    }
    TAILQ_FOREACH_SAFE (entry, &matching->claimed, by_age, next)
        free_message(endpoint, message_of(entry));
}
