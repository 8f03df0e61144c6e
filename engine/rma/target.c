/* One-sided operations at their target, which checks and serves each one, on every provider alike. */
#include "engine/endpoint.h"
#include "engine/rma/arithmetic.h"

static void serve_atomic(struct peer_state *state, const struct header *header)
{
    bool fetches = header->flags & WIRE_DATA;
    char *target = NULL;
    tp_region *region = region_resolve(state->channel.endpoint, header->tag, header->address, header->length,
                                       atomic_access(header->data, fetches), &target);
    bool allowed =
        region && atomic_is_valid(header->data, header->length) && (uintptr_t)target % header->length == 0;
    if (region)
        grant_offer(state, region);
    uint64_t old = allowed ? atomic_apply(target, header->data, (unsigned)header->length, header->operand,
                                          header->expected)
                           : 0;
    rendezvous_send_fin(state, header->id, !allowed, fetches ? old : 0);
}

/* NULL, with the peer refused or given up, if there is no region or no memory. */
static struct request *start_serving(struct peer_state *state, enum request_kind kind, tp_region *region,
                                     const struct header *header)
{
    if (!region) {
        rendezvous_send_fin(state, header->id, true, 0);
        return NULL;
    }
    struct request *request = request_new(state->channel.endpoint, kind, 0, region->spec.context);
    if (!request) {
        peer_fail_memory(state->channel.peer);
        return NULL;
    }
    request_attach(request, state);
    request->remote_id = header->id;
    request->region = region;
    LIST_INSERT_HEAD(&region->requests, request, in_region);
    return request;
}

static void serve_transfer(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    bool put = header->type == RECORD_PUT;
    char *bytes = NULL;
    tp_region *region = region_resolve(state->channel.endpoint, header->tag, header->address, header->length,
                                       put ? TP_REMOTE_WRITE : TP_REMOTE_READ, &bytes);
    struct request *request =
        start_serving(state, put ? REQUEST_SERVE_PUT : REQUEST_SERVE_GET, region, header);
    if (!request)
        return;
    grant_offer(state, region);
    request->payload = (struct payload){.bytes = bytes, .length = header->length};
    request->result.length = header->length;
    request->result.buffer = bytes;
    request->result.data = header->data;
    request->result.flags = put && (header->flags & WIRE_DATA) ? TP_REMOTE_PUT | TP_DATA : 0;
    if (put && !(header->flags & WIRE_RENDEZVOUS)) {
        state->channel.incoming.request = request;
        return;
    }
    rendezvous_start(request, header->length, header, remote_key, state->channel.epoch);
    request_release(state->channel.endpoint, request);
}

/* ---- Invocations ---- */

static const char *receive_invocation(struct peer_state *state, const struct header *header)
{
    tp_endpoint *endpoint = state->channel.endpoint;
    if (header->length > TP_INVOKE_MAX || header->address > TP_INVOKE_MAX)
        return "an invocation or its reply is too long";
    tp_region *region = region_find(endpoint, header->tag);
    struct request *request =
        start_serving(state, REQUEST_SERVE_INVOKE, region && region->spec.handler ? region : NULL, header);
    if (!request)
        return NULL;
    request->address = header->address;
    if (header->length > 0 && !(request->payload.bytes = pool_alloc(&endpoint->pool, header->length)))
        request->result.status = TP_ERR_MEMORY;
    else
        request->payload.length = header->length;
    state->channel.incoming.request = request;
    return NULL;
}

/* Returns false if the invocation is refused. */
static bool run_handler(const struct request *request)
{
    struct channel *channel = &request->state->channel;
    const tp_region_spec *spec = &request->region->spec;
    struct header header = {.type = request->address ? RECORD_DATA : RECORD_FIN,
                            .length = request->address,
                            .id = request->remote_id};
    struct record *reply = record_new(channel, &header, NULL);
    if (!reply)
        return false;
    reply->length = header.length;
    if (!record_reserve_copy(channel, reply) ||
        spec->handler(spec->context, request->payload.bytes, request->payload.length, reply->copy,
                      reply->length) < 0) {
        record_free(channel, reply);
        return false;
    }
    reply->source = (struct payload){.bytes = reply->copy, .length = reply->length};
    channel_queue_control(channel, reply);
    return true;
}

static void finish_invocation(struct request *request)
{
    if (request->result.status != TP_OK || !run_handler(request))
        rendezvous_send_fin(request->state, request->remote_id, true, 0);
    region_leave(request);
    if (request->payload.bytes)
        pool_free(&request->state->channel.endpoint->pool, request->payload.bytes, request->payload.length);
}

/* ---- All kinds ---- */

const char *target_serve(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    if (header->type == RECORD_INVOKE)
        return receive_invocation(state, header);
    if (header->type == RECORD_ATOMIC) {
        serve_atomic(state, header);
    } else if (header->type == RECORD_PUT || header->type == RECORD_GET) {
        serve_transfer(state, header, remote_key);
    } else {
        tp_region *to_map =
            header->type == RECORD_MAP ? region_find(state->channel.endpoint, header->tag) : NULL;
        if (to_map)
            grant_offer(state, to_map);
        rendezvous_send_fin(state, header->id, header->type == RECORD_MAP && !to_map, 0);
    }
    return NULL;
}

bool target_finish(struct request *request)
{
    if (request->kind == REQUEST_SERVE_INVOKE) {
        finish_invocation(request);
        return false;
    }
    struct peer_state *state = request->state;
    bool refused = request->result.status != TP_OK,
         reported = !refused && (request->result.flags & TP_REMOTE_PUT);
    region_leave(request);
    /* A queued completion counts as an unexpected message. Past the limit, the origin's FIN is held back
     * until the caller takes the completion: see target_collected(). */
    if (reported && !completions_have_room(&state->channel.endpoint->completions)) {
        throttle_hold(state->channel.peer, sizeof *request);
        if (state->throttle.active)
            return true;
    }
    if (request->kind == REQUEST_SERVE_PUT || refused)
        rendezvous_send_fin(state, request->remote_id, refused, 0);
    request->remote_id = 0;
    return reported;
}

void target_collected(struct request *request)
{
    tp_peer *peer = request->result.peer;
    if (peer->state)
        rendezvous_send_fin(peer->state, request->remote_id, false, 0);
    throttle_release(peer, sizeof *request);
}
