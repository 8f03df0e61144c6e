/* The rendezvous, for payloads that wait for the other side (docs/protocol.md has the diagram).
 *
 *   push    RTS ->, <- CTS, DATA ... ->          the sender copies through the link
 *   fetch   RTS with a remote key ->, <- FIN     the receiver's provider copies, without the sender's help
 *   stripe  RTS ->, <- FIN                       a fetch over several links (stripe.h)
 *
 * A failed fetch becomes a push. A long PUT is an RTS to a region; a GET is served by the same two ways. */
#include "base/copy.h"
#include "engine/endpoint.h"

enum {
    /* From this size on, memory from tp_alloc() is faster by remote key than eagerly. */
    ALLOCATED_MINIMUM = 16 << 10,
    /* Within a host, a remote key for tp_alloc() memory gains only if both sides share the copying, and their
     * cores share a cache. So the key is offered only from this size on, and the receiver chooses. */
    LOCAL_ALLOCATED_MINIMUM = 128 << 10,
    /* Replies and other messages get their turn between the DATA records of a large payload. */
    DATA_SIZE = 4 << 20
};

enum { METHOD_FETCH, METHOD_PUSH };

void rendezvous_init(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    matching->cache_limit = copy_cache_limit();
    matching->push_or_fetch = (tp_choice){{"fetch", "push"},
                                          .trial = 2,
                                          .shortest_run = 16,
                                          .longest_run = 1024,
                                          .fixed = endpoint->context.settings.rendezvous};
}

/* ---- The side that starts it ---- */

static bool is_allocated(const struct request *request)
{
    return request->payload.bytes && allocation_contains(request->state->channel.endpoint,
                                                         request->payload.bytes, request->rendezvous.total);
}

static bool is_local_message(const struct request *request)
{
    return request->kind == REQUEST_SEND && (request->state->channel.link->port->flags & TP_PORT_LOCAL);
}

bool rendezvous_is_faster(const struct request *request)
{
    size_t total = request->rendezvous.total;
    return total >= ALLOCATED_MINIMUM && request->state->channel.provider->expose && is_allocated(request) &&
           (total >= LOCAL_ALLOCATED_MINIMUM || !is_local_message(request));
}

bool rendezvous_is_preferred_by_provider(const struct request *request)
{
    const struct channel *channel = &request->state->channel;
    size_t total = request->rendezvous.total;
    return channel->provider->prefers_rendezvous && request->payload.bytes && total > channel->frame_size &&
           channel->provider->prefers_rendezvous(channel->link, total);
}

bool rendezvous_gains_from_rails(const struct request *request)
{
    uint64_t minimum = request->state->stripes.outbound_minimum;
    return minimum && request->rendezvous.total >= minimum && request->payload.bytes;
}

void rendezvous_prepare(struct record *record, bool fetch)
{
    struct request *request = record->request;
    const struct channel *channel = &request->state->channel;
    struct header *header = &record->header;
    if (header->type != RECORD_GET) {
        header->flags =
            (header->flags & WIRE_MESSAGE_FLAGS) | (header->type == RECORD_PUT ? WIRE_RENDEZVOUS : 0);
        header->type = header->type == RECORD_PUT ? RECORD_PUT : RECORD_RTS;
        header->flags |= request->payload.bytes ? WIRE_CONTIGUOUS : 0;
        record->length = 0;
        request_expect(request, EXPECT_CTS | EXPECT_FIN);
        if (!channel->provider->expose)
            takeover_note_rts(channel->endpoint);
    }
    size_t total = request->rendezvous.total;
    if (!channel->provider->expose || !request->payload.bytes || total == 0 ||
        (total < channel->link->port->bulk_minimum && !fetch))
        return;
    record->remote_key = (tp_window){0};
    request->rendezvous.exposed =
        channel->provider->expose(channel->link, request->payload.bytes, total, request->kind == REQUEST_GET,
                                  &record->remote_key, &request->exposure) == TP_OK;
    bool receiver_chooses = !fetch || (is_local_message(request) && rendezvous_is_faster(request));
    if (request->rendezvous.exposed)
        header->flags |= receiver_chooses ? WIRE_REMOTE_KEY : WIRE_REMOTE_KEY | WIRE_FETCH;
}

void rendezvous_withdraw_key(struct request *request)
{
    const struct channel *channel = &request->state->channel;
    if (request->rendezvous.exposed)
        channel->provider->conceal(channel->link, request->exposure);
    request->rendezvous.exposed = false;
    struct rail *rail;
    LIST_FOREACH (rail, &request->state->stripes.rails, entry) {
        if (request->rendezvous.striped && !rail->inbound)
            stripe_withdraw(rail, request);
    }
}

void rendezvous_send_fin(struct peer_state *state, uint64_t id, bool refused, uint64_t value)
{
    if (id || refused)
        channel_send_control(&state->channel,
                             &(struct header){.type = RECORD_FIN, .data = refused, .tag = value, .id = id});
}

const char *rendezvous_on_fin(struct peer_state *state, const struct header *header)
{
    struct request *request = request_find(state, header->id, EXPECT_FIN);
    if (!request && header->id != 0)
        return "it replied to an operation that is not waiting";
    bool finished = (request && request->kind == REQUEST_SEND) || origin_on_reply(state, request, header);
    if (request && finished)
        request_expect(request, 0);
    return NULL;
}

/* ---- Push: the sending side ---- */

static void enqueue(struct request_queue *queue, struct request *request)
{
    request->references++;
    STAILQ_INSERT_TAIL(queue, request, in_rendezvous);
    channel_schedule(&request->state->channel);
}

const char *rendezvous_on_cts(struct peer_state *state, const struct header *header)
{
    struct request *request = request_find(state, header->id, EXPECT_CTS);
    if (!request || header->length > request->rendezvous.total)
        return "it asked for data that was not offered";
    rendezvous_withdraw_key(request);
    takeover_note_cts(state->channel.endpoint);
    request->rendezvous.total = header->length;
    request->remote_id = header->address;
    enqueue(&state->rendezvous.streams, request);
    request_expect(request, request->kind == REQUEST_PUT ? EXPECT_FIN : 0);
    return NULL;
}

static bool request_awaits_caller(const struct request *request)
{
    struct channel *channel = &request->state->channel;
    if (LIKELY(!channel->endpoint->in_background) || !request_needs_caller(request))
        return false;
    deferred_await_caller(channel);
    return true;
}

/* Removes the streams at the front that have sent everything, or whose region has been deregistered. */
static struct request *first_stream(struct peer_state *state)
{
    struct request *request;
    while ((request = STAILQ_FIRST(&state->rendezvous.streams)) &&
           (request->rendezvous.moved == request->rendezvous.total || request->result.status != TP_OK)) {
        STAILQ_REMOVE_HEAD(&state->rendezvous.streams, in_rendezvous);
        request_release(state->channel.endpoint, request);
    }
    return request;
}

struct record *rendezvous_next_data(struct peer_state *state)
{
    struct channel *channel = &state->channel;
    struct request *request = first_stream(state);
    if (!request || request_awaits_caller(request))
        return NULL;
    bool copied = request->kind == REQUEST_SERVE_GET && !region_waits_for(request);
    size_t at = request->rendezvous.moved, left = request->rendezvous.total - at;
    struct header header = {.type = RECORD_DATA,
                            .length = MIN(left, copied ? REGION_DATA_SIZE : DATA_SIZE),
                            .id = request->remote_id,
                            .address = at};
    if (!copied && (channel->breakable || (header.length == left && (request->flags & TP_DELIVERED))))
        header.flags = WIRE_ACK_NOW;
    struct record *record = record_new(channel, &header, copied ? NULL : request);
    if (record) {
        record->source = request->payload;
        record->offset = at;
        record->length = header.length;
    }
    if (!record || (copied && !record_reserve_copy(channel, record))) {
        if (record)
            record_free(channel, record);
        peer_fail_memory(channel->peer);
        return NULL;
    }
    record_fill_copy(record);
    request->rendezvous.moved += header.length;
    first_stream(state);
    return record;
}

/* ---- Push or fetch ----
 *
 * Within a host, pushing keeps two cores copying and is mostly the faster. Fetching wins when the sender is
 * busy, when both send at once, or when they share a core. So each peer's two ways are timed. */

static tp_chooser *chooser_of(const struct request *request)
{
    size_t total = request->rendezvous.total;
    return &request->state->rendezvous
                .choosers[is_allocated(request)][(total >= 512 << 10) + (total >= 4 << 20)];
}

static bool should_fetch(struct request *request, unsigned wire_flags)
{
    const struct channel *channel = &request->state->channel;
    tp_choice *choice = &channel->endpoint->matching.push_or_fetch;
    if (!(wire_flags & WIRE_REMOTE_KEY) || !request->payload.bytes)
        return false;
    /* An adapter's transfer costs no CPU, so there is nothing to weigh. */
    bool obvious =
        !channel->link || !(channel->link->port->flags & TP_PORT_LOCAL) || (wire_flags & WIRE_FETCH);
    if (request->kind == REQUEST_SERVE_GET || (obvious && !choice->fixed))
        return true;
    request->rendezvous.started = clock_now();
    return tp_choose(choice, chooser_of(request), 1) == METHOD_FETCH;
}

/* Between mapped buffers a fetch is always quick, but where the cores share no cache, both sides pay several
 * times as much when they next touch their buffers. So the time of a payload into tp_alloc() memory includes
 * the pause before the next payload, up to the time that touching its bytes could take. */
static void time_with_pause(struct transfer_timing *previous, struct transfer_timing next, uint64_t pause)
{
    enum { TOUCHED_BYTES_PER_NS = 2 };
    if (previous->cost)
        tp_cost_update(previous->cost,
                       previous->nanoseconds + MIN(pause, previous->length / TOUCHED_BYTES_PER_NS),
                       previous->length);
    *previous = next;
}

static void note_arrival(struct request *request, unsigned method)
{
    struct peer_state *state = request->state;
    if (request->kind != REQUEST_SERVE_GET)
        ++*(method == METHOD_FETCH ? &state->counters.fetched : &state->counters.pushed);
    if (!request->rendezvous.started)
        return;
    uint64_t now = clock_now(), previous = state->rendezvous.last_arrival;
    /* Time spent queueing behind the previous payload is not this one's. */
    uint64_t started = MAX(request->rendezvous.started, previous), time = now - started;
    state->rendezvous.last_arrival = now;
    /* A fetch leaves the sender's buffer in the receiver's cache, which later costs the sender time that we
     * cannot measure. So a fetch is charged a third more. */
    struct transfer_timing timing = {&chooser_of(request)->cost[method],
                                     method == METHOD_FETCH ? time * 4 / 3 : time, request->rendezvous.total};
    if (is_allocated(request))
        time_with_pause(&state->rendezvous.unfinished_timing, timing, started - previous);
    else
        tp_cost_update(timing.cost, timing.nanoseconds, timing.length);
}

/* ---- Push: the side that asks for it ---- */

static void start_push(struct request *request)
{
    struct peer_state *state = request->state;
    if (request->kind == REQUEST_SERVE_GET) {
        enqueue(&state->rendezvous.streams, request);
        return;
    }
    /* With more than `cache_limit` on its way, the first bytes would be evicted before the caller could read
     * them. So copy past the cache. */
    state->rendezvous.bytes_expected += request->rendezvous.total;
    request->rendezvous.past_cache =
        state->rendezvous.bytes_expected >= state->channel.endpoint->matching.cache_limit;
    request_expect(request, EXPECT_DATA);
    channel_send_control(&state->channel, &(struct header){.type = RECORD_CTS,
                                                           .length = request->rendezvous.total,
                                                           .id = request->remote_id,
                                                           .address = request->id});
}

const char *rendezvous_on_data(struct peer_state *state, const struct header *header)
{
    struct request *request = request_find(state, header->id, EXPECT_DATA);
    struct rendezvous *rendezvous = request ? &request->rendezvous : NULL;
    if (!request || header->address != rendezvous->moved ||
        header->length > rendezvous->total - rendezvous->moved)
        return "it sent data that was not asked for";
    state->channel.incoming = (struct incoming){.request = request, .offset = rendezvous->moved};
    request->references++;
    rendezvous->moved += header->length;
    if (!request_gets_reply(request))
        state->rendezvous.bytes_expected -= header->length;
    if (rendezvous->moved == rendezvous->total)
        request_expect(request, 0);
    return NULL;
}

void rendezvous_payload_arrived(struct request *request)
{
    if (request->rendezvous.moved > 0 && request->rendezvous.moved == request->rendezvous.total &&
        !request_gets_reply(request))
        note_arrival(request, METHOD_PUSH);
    request_release(request->state->channel.endpoint, request);
}

/* ---- Fetch ---- */

/* The payload has crossed without the peer's help, so the peer must be told. For a put, target_finish()
 * sends the FIN. */
static void finish_fetch(struct request *request)
{
    if (request->kind != REQUEST_SERVE_PUT)
        rendezvous_send_fin(request->state, request->remote_id, false, 0);
}

static bool may_stripe(const struct request *request, unsigned wire_flags)
{
    const struct channel *channel = &request->state->channel;
    return request->rendezvous.total >= STRIPE_MINIMUM && (wire_flags & WIRE_CONTIGUOUS) &&
           channel->breakable && request->kind != REQUEST_SERVE_GET && request->payload.bytes &&
           !request_needs_caller(request) && stripe_note_payload(request->state, request->rendezvous.total);
}

void rendezvous_start(struct request *request, size_t total, const struct header *header,
                      const tp_window *remote_key, uint64_t epoch)
{
    request->rendezvous.total = total;
    request->remote_id = header->id;
    if (total == 0) {
        finish_fetch(request);
        return;
    }
    bool fetches = should_fetch(request, header->flags);
    request->rendezvous.may_stripe = may_stripe(request, header->flags);
    if (fetches)
        request->remote_key = *remote_key;
    request->remote_key_epoch = fetches ? epoch : 0;
    if (fetches || request->rendezvous.may_stripe) {
        enqueue(&request->state->rendezvous.transfers, request);
    } else {
        start_push(request);
    }
}

void rendezvous_set_transferring(struct request *request, bool transferring)
{
    request->state->rendezvous.transferring += (int)transferring - (int)request->rendezvous.transferring;
    request->rendezvous.transferring = transferring;
}

bool rendezvous_is_transferring(const struct peer_state *state)
{
    return state->rendezvous.transferring > 0;
}

void rendezvous_transferred(void *token, int status)
{
    if ((uintptr_t)token & 1) {
        stripe_transferred(token, status);
        return;
    }
    struct request *request = token;
    rendezvous_set_transferring(request, false);
    if (request->kind == REQUEST_PUT || request->kind == REQUEST_GET) {
        direct_transferred(request, status);
        return;
    }
    if (status == TP_OK) {
        progress_count_bytes(request->state->channel.endpoint, request->rendezvous.total);
        note_arrival(request, METHOD_FETCH);
        finish_fetch(request);
    } else {
        request->rendezvous.started = 0;
        start_push(request);
    }
    request_release(request->state->channel.endpoint, request);
}

static int start_transfer(const struct channel *channel, struct request *request)
{
    int status =
        request->rendezvous.may_stripe && request->payload.bytes ? stripe_fetch(request) : TP_ERR_UNSUPPORTED;
    if (status != TP_ERR_UNSUPPORTED)
        return status;
    /* The key died with its link, or the region has been deregistered. */
    if (request->remote_key_epoch != channel->epoch || !channel->provider->get || !request->payload.bytes)
        return TP_ERR_UNSUPPORTED;
    if (request->kind == REQUEST_SERVE_GET)
        return channel->provider->put(channel->link, request->payload.bytes, request->rendezvous.total,
                                      &request->remote_key, request);
    return channel->provider->get(channel->link, request->payload.bytes, request->rendezvous.total,
                                  &request->remote_key, request);
}

static bool start_queued_transfers(struct peer_state *state, int *started)
{
    for (struct request *request; (request = STAILQ_FIRST(&state->rendezvous.transfers)); ++*started) {
        if (request_awaits_caller(request))
            break;
        int status = start_transfer(&state->channel, request);
        if (status == TP_RETRY)
            return false;
        STAILQ_REMOVE_HEAD(&state->rendezvous.transfers, in_rendezvous);
        if (request->rendezvous.striped)
            stripe_start(request);
        if (status == TP_PENDING)
            rendezvous_set_transferring(request, true);
        else
            rendezvous_transferred(request, status);
    }
    return true;
}

bool rendezvous_start_transfers(struct peer_state *state, int *started)
{
    /* The peer's SHUTDOWN waits for what it is fetching, so the rails are served even after ours. */
    bool all_started = state->channel.shutdown_sent || start_queued_transfers(state, started);
    return (LIKELY(LIST_EMPTY(&state->stripes.rails)) || stripes_progress(state)) && all_started;
}

static void end_transfers(struct request_list *list)
{
    struct request *request, *next;
    TAILQ_FOREACH_SAFE (request, list, entry, next) {
        rendezvous_withdraw_key(request);
        if (request->rendezvous.transferring)
            rendezvous_transferred(request, TP_ERR_PEER_CLOSED);
    }
}

void rendezvous_link_down(struct peer_state *state)
{
    end_transfers(&state->one_sided);
    end_transfers(&state->requests);
    state->stripes.outbound_minimum = 0; /* the peer's rails have ended too */
}
