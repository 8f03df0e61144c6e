/* Which handler gets each type of record. A new type needs a line here, and its header in channel/wire.h. */
#include "engine/endpoint.h"

const char *dispatch_record(struct peer_state *state, const struct header *header,
                            const tp_window *remote_key)
{
    switch (header->type) {
    case RECORD_EAGER:
    case RECORD_RTS:
        return deliver_header(state, header, remote_key);
    case RECORD_CTS:
        return rendezvous_on_cts(state, header);
    case RECORD_DATA:
        return rendezvous_on_data(state, header);
    case RECORD_FIN:
        return rendezvous_on_fin(state, header);
    case RECORD_STRIPING:
        state->stripes.outbound_minimum = header->tag;
        return NULL;
    case RECORD_CREDIT:
        state->credit.available += header->tag;
        return NULL;
    case RECORD_CREDIT_RECALL:
        credit_return(state);
        return NULL;
    case RECORD_CREDIT_RETURN:
        return credit_on_return(state, header->tag);
    case RECORD_INJECT_BLOCKED:
        state->throttle.blocks_inject = state->throttle.active;
        return NULL;
    case RECORD_GOODBYE:
        goodbye_received(&state->channel);
        return NULL;
    case RECORD_GRANT:
        direct_on_grant(state, header, remote_key);
        return NULL;
    default:
        return target_serve(state, header, remote_key);
    }
}

bool dispatch_needs_caller(struct peer_state *state, const struct header *header)
{
    const struct request *request;
    switch (header->type) {
    case RECORD_SHORT:
    case RECORD_EAGER:
    case RECORD_RTS:
        return deliver_needs_caller(state, header);
    case RECORD_DATA:
        request = request_find(state, header->id, EXPECT_DATA);
        return request && request_needs_caller(request);
    case RECORD_PUT:
    case RECORD_GET:
    case RECORD_ATOMIC:
    case RECORD_INVOKE:
    case RECORD_MAP:
        return region_needs_caller(state->channel.endpoint, header->tag);
    default:
        return false;
    }
}
