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
    case RECORD_CREDIT:
        credit_received(state, header);
        return NULL;
    case RECORD_CREDIT_REQUEST:
        credit_requested(state, header->tag, true);
        return NULL;
    case RECORD_GOODBYE:
        peer_fail(state->channel.peer, TP_ERR_PEER_CLOSED, "has closed its endpoint");
        return NULL;
    default: /* PUT, GET, ATOMIC and FLUSH */
        target_serve(state, header, remote_key);
        return NULL;
    }
}
