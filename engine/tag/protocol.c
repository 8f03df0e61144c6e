/* Choosing between the eager protocol and the rendezvous. */
#include "engine/endpoint.h"

/* The most one-sided requests on the wire to one peer, which must keep state or a reply for each. Further
 * requests stay queued. */
enum { AWAITING_REPLY_MAX = 1024 };

size_t protocol_eager_limit(const tp_endpoint *endpoint, const tp_port *port)
{
    uint64_t setting = endpoint->context.settings.eager_limit;
    return setting == UINT64_MAX ? port->eager_limit : setting;
}

/* A SHORT record must fit one frame of any link that may retransmit it. */
static void send_eagerly(struct record *record)
{
    struct header *header = &record->header;
    if (!(header->flags & WIRE_SYNC) && SHORT_HEADER_SIZE + record->length <= LINK_FRAME_MIN)
        header->type = RECORD_SHORT;
}

static void choose_for_message(struct peer_state *state, struct record *record)
{
    struct request *request = record->request;
    size_t length = record->length;
    bool synchronous = record->header.flags & WIRE_SYNC;
    if (length <= SMALL_MESSAGE_MAX) {
        if (UNLIKELY(state->channel.peer_full) && !synchronous) {
            record->header.flags |= WIRE_SYNC | WIRE_THROTTLED;
            request->held_back = true;
            request_expect(request, EXPECT_FIN);
        }
        send_eagerly(record);
        return;
    }
    bool faster = rendezvous_is_faster(request),
         spares = !faster && rendezvous_is_preferred_by_provider(request);
    bool within_limit = length <= state->channel.eager_limit && !faster;
    if (within_limit && !spares && length <= state->credit.available &&
        !rendezvous_gains_from_rails(request)) {
        state->credit.available -= length;
        send_eagerly(record);
        return;
    }
    rendezvous_prepare(record, faster || spares);
    request->held_back = within_limit && !synchronous;
    if (request->held_back)
        record->header.flags |= WIRE_BUFFERABLE;
}

bool protocol_choose(struct peer_state *state, struct record *record)
{
    struct request *request = record->request;
    if (request->kind == REQUEST_SEND) {
        choose_for_message(state, record);
        return true;
    }
    if (state->awaiting_reply == AWAITING_REPLY_MAX)
        return false;
    state->awaiting_reply++;
    request->awaits_reply = true;
    request->remote_key_epoch = state->channel.epoch;
    if (request->kind == REQUEST_INVOKE ||
        (request->kind != REQUEST_GET && record->length <= SMALL_MESSAGE_MAX))
        return true;
    bool fetch = rendezvous_is_faster(request) ||
                 (request->kind == REQUEST_PUT && rendezvous_is_preferred_by_provider(request));
    if (fetch || request->kind == REQUEST_GET || record->length > state->channel.eager_limit ||
        rendezvous_gains_from_rails(request))
        rendezvous_prepare(record, fetch);
    return true;
}

void protocol_reply_arrived(struct peer_state *state)
{
    if (state->awaiting_reply-- == AWAITING_REPLY_MAX)
        channel_schedule(&state->channel);
}
