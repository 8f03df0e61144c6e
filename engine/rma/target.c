/* One-sided operations at their target, which checks and serves each one, on every provider alike. */
#include "engine/endpoint.h"
#include "engine/rma/arithmetic.h"

static void serve_atomic(struct peer_state *state, const struct header *header)
{
    bool fetches = header->flags & WIRE_DATA, reads_only = atomic_only_reads(header->data);
    unsigned access = (fetches || reads_only ? TP_REMOTE_READ : 0U) | (reads_only ? 0U : TP_REMOTE_WRITE);
    char *target = NULL;
    bool allowed = atomic_is_valid(header->data, header->length) &&
                   region_resolve(state->channel.endpoint, header->tag, header->address, header->length,
                                  access, &target) &&
                   (uintptr_t)target % header->length == 0;
    uint64_t old = allowed ? atomic_apply(target, header->data, (unsigned)header->length, header->operand,
                                          header->expected)
                           : 0;
    rendezvous_send_fin(state, header->id, !allowed, fetches ? old : 0);
}

static void serve_transfer(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    bool put = header->type == RECORD_PUT;
    char *bytes;
    tp_region *region = region_resolve(state->channel.endpoint, header->tag, header->address, header->length,
                                       put ? TP_REMOTE_WRITE : TP_REMOTE_READ, &bytes);
    if (!region) {
        rendezvous_send_fin(state, header->id, true, 0);
        return;
    }
    struct request *request = request_new(
        state->channel.endpoint, put ? REQUEST_SERVE_PUT : REQUEST_SERVE_GET, 0, region->spec.context);
    if (!request) {
        peer_fail_memory(state->channel.peer);
        return;
    }
    request_attach(request, state);
    request->payload = (struct payload){.bytes = bytes, .length = header->length};
    request->result.length = header->length;
    request->remote_id = header->id;
    request->region = region;
    LIST_INSERT_HEAD(&region->requests, request, in_region);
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

void target_serve(struct peer_state *state, const struct header *header, const tp_window *remote_key)
{
    if (header->type == RECORD_FLUSH)
        rendezvous_send_fin(state, header->id, false, 0);
    else if (header->type == RECORD_ATOMIC)
        serve_atomic(state, header);
    else
        serve_transfer(state, header, remote_key);
}

bool target_finish(struct request *request)
{
    struct peer_state *state = request->state;
    bool refused = request->result.status != TP_OK,
         reported = !refused && (request->result.flags & TP_REMOTE_PUT);
    region_leave(request);
    /* A completion that must wait counts as an unexpected message. Past the limit, so does its origin. */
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
