/* One-sided operations at their origin: posting them, and reading the replies. */
#include "engine/endpoint.h"
#include "engine/rma/arithmetic.h"

static bool has_grants(const tp_peer *peer)
{
    return peer->state && peer->state->direct.grants;
}

static int counted(tp_peer *peer, size_t length, int status)
{
    if ((status == TP_OK || status == TP_PENDING) && peer->state)
        volume_add(&peer->state->one_sided_posted, length);
    return status;
}

int origin_put(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, uint32_t data,
               unsigned flags, void *context)
{
    struct header header = {.type = RECORD_PUT,
                            .flags = flags & WIRE_DATA,
                            .data = data,
                            .tag = key,
                            .length = payload->length,
                            .address = address};
    int status =
        has_grants(peer) ? direct_put_or_get(peer->state, &header, payload, flags, context) : TP_NONE;
    if (status != TP_NONE)
        return counted(peer, header.length, status);
    status = send_request(peer, REQUEST_PUT, &header, payload, flags, context);
    if (status == TP_OK && (flags & TP_INJECT))
        peer->state->direct.injected = true;
    return counted(peer, header.length, status);
}

int origin_get(tp_peer *peer, struct payload *payload, uint64_t key, uint64_t address, unsigned flags,
               void *context)
{
    struct header header = {.type = RECORD_GET, .tag = key, .length = payload->length, .address = address};
    int status =
        has_grants(peer) ? direct_put_or_get(peer->state, &header, payload, flags, context) : TP_NONE;
    if (status == TP_NONE)
        status = send_request(peer, REQUEST_GET, &header, payload, flags, context);
    return counted(peer, header.length, status);
}

int origin_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context)
{
    struct header header = {.type = RECORD_ATOMIC,
                            .flags = spec->previous ? WIRE_DATA : 0,
                            .data = spec->kind,
                            .tag = spec->key,
                            .length = spec->width,
                            .address = spec->address,
                            .operand = spec->operand,
                            .expected = spec->expected};
    if (has_grants(peer) && direct_atomic(peer->state, &header, spec->previous))
        return counted(peer, spec->width, TP_OK);
    struct payload previous = {.bytes = spec->previous, .length = spec->previous ? spec->width : 0};
    return counted(peer, spec->width, send_request(peer, REQUEST_ATOMIC, &header, &previous, flags, context));
}

int origin_invoke(tp_peer *peer, uint64_t key, const struct payload *request, struct payload *reply,
                  unsigned flags, void *context)
{
    struct header header = {
        .type = RECORD_INVOKE, .tag = key, .length = request->length, .address = reply->length};
    return counted(peer, header.length + header.address,
                   send_request_from(peer, REQUEST_INVOKE, &header, request, reply, flags, context));
}

int origin_map(tp_peer *peer, uint64_t key, void **memory, void *context)
{
    return send_request(peer, REQUEST_MAP, &(struct header){.type = RECORD_MAP, .tag = key},
                        &(struct payload){.bytes = (char *)memory}, 0, context);
}

int origin_flush(tp_peer *peer, unsigned flags, void *context)
{
    int status = has_grants(peer) ? direct_flush(peer->state, flags, context) : TP_NONE;
    if (status != TP_NONE)
        return status;
    status = send_request(peer, REQUEST_FLUSH, &(struct header){.type = RECORD_FLUSH}, &(struct payload){0},
                          flags, context);
    if (status >= 0)
        peer->state->direct.injected = false;
    return status;
}

bool origin_on_reply(struct peer_state *state, struct request *request, const struct header *fin)
{
    if (!request) {
        state->inject_status = TP_ERR_ACCESS;
    } else if (fin->data != 0) {
        request->result.status = TP_ERR_ACCESS;
    } else if (request->kind == REQUEST_ATOMIC) {
        if (request->payload.length)
            atomic_copy_out(request->payload.bytes, (unsigned)request->payload.length, fin->tag);
    } else if (request->kind == REQUEST_MAP) {
        if (request->remote_key_epoch != state->channel.epoch) /* the grant may have died with its link */
            return !send_again(request, &(struct header){.type = RECORD_MAP, .tag = request->key});
        request->result.status = direct_map_for_caller(state, request->key, (void **)request->payload.bytes);
    } else if (request->kind == REQUEST_FLUSH) {
        request->result.status = state->inject_status;
        state->inject_status = TP_OK;
    }
    return true;
}
