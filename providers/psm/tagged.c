/* Long payloads between hosts, as tagged messages, which the adapter places by DMA. The sender sends an RTS;
 * the receiver posts its receive and answers CTS, and sends FIN once the bytes are there. The receive is
 * posted before the send, because only a receive that has not matched can be cancelled. */
#include <string.h>
#include <sys/param.h>

#include "psm.h"

/* One piece takes far less than DRAIN_NS to cross a fabric. */
enum { PIECE_MAX = 4 << 20, DRAIN_NS = 250000000 };

static void send_length(struct psm_link *link, enum kind kind, size_t length)
{
    uint32_t wire = htole32((uint32_t)length);
    link_send(link, kind, &wire, sizeof wire);
}

static void send_rts(struct psm_link *link, const void *bytes, size_t length)
{
    struct outgoing *out = &link->outgoing;
    out->bytes = bytes;
    out->length = MIN(length, PIECE_MAX);
    out->finished = false;
    send_length(link, KIND_RTS, out->length);
}

static size_t send_packets(struct psm_link *link, const unsigned char *bytes, size_t length)
{
    size_t sent = 0;
    while (sent < length && link_has_room(link)) {
        size_t piece = MIN(length - sent, link->port->context->packet_size);
        link->credits--;
        link_send(link, KIND_BYTES, bytes + sent, piece);
        sent += piece;
    }
    link->outgoing.declined -= MIN(sent, link->outgoing.declined);
    return sent;
}

size_t tagged_send(tp_link *base, const void *bytes, size_t length)
{
    struct psm_link *link = psm_link_of(base);
    struct outgoing *out = &link->outgoing;
    if (link->ended || !link->accepted)
        return 0;
    link_flush(base);
    size_t done = 0;
    if (out->bytes) {
        if (!out->finished || out->request)
            return 0;
        out->bytes = NULL;
        done = out->taken;
        out->declined = done ? 0 : out->length;
    }
    const unsigned char *rest = (const unsigned char *)bytes + done;
    length -= done;
    if (out->declined)
        done += send_packets(link, rest, MIN(length, out->declined));
    else if (link->attaches || length < link->base.port->direct_minimum)
        done += send_packets(link, rest, length);
    else
        send_rts(link, rest, length);
    return done;
}

static bool post_receive(struct psm_link *link, void *place, size_t length)
{
    struct context *context = link->port->context;
    struct incoming *in = &link->incoming;
    psm2_mq_tag_t tag = {.tag = {link->number, in->count}}, mask = {.tag = {~0U, ~0U, ~0U}};
    in->place = place;
    in->length = (uint32_t)length;
    if (context->psm.mq_irecv2(context->queue, link->address, &tag, &mask, 0, place, in->length, NULL,
                               &in->request)) {
        in->request = NULL;
        return false;
    }
    in->count++;
    port_add_pending(link);
    return true;
}

static void on_rts(struct psm_link *link, size_t announced)
{
    size_t room = 0;
    void *place = link->attaches ? NULL : link->base.port->host->landing(&link->base, &room, true);
    size_t length = place ? MIN(room, MIN(announced, PIECE_MAX)) : 0;
    /* On one host a tagged message passes through 256 more buffers that all senders share. */
    if (link->local)
        length = MIN(length, link->window * link->port->context->packet_size);
    if (length && post_receive(link, place, length))
        send_length(link, KIND_CTS, length);
    else
        send_length(link, KIND_FIN, 0);
}

static void post_send(struct psm_link *link, uint32_t length)
{
    struct context *context = link->port->context;
    struct outgoing *out = &link->outgoing;
    psm2_mq_tag_t tag = {.tag = {link->far_number, out->count++}};
    psm2_error_t error = context->psm.mq_isend2(context->queue, link->address, 0, &tag, out->bytes, length,
                                                NULL, &out->request);
    if (error) {
        out->request = NULL;
        link_end(link, TP_ERR_UNREACHABLE, context->psm.error_get_string(error));
    } else {
        port_add_pending(link);
    }
}

bool tagged_dispatch(struct psm_link *link, enum kind kind, const struct packet *packet)
{
    struct outgoing *out = &link->outgoing;
    uint32_t length;
    if (packet->length != sizeof length)
        return false;
    memcpy(&length, packet->payload, sizeof length);
    length = le32toh(length);
    if (kind == KIND_RTS && !link->incoming.request) {
        on_rts(link, length);
        return true;
    }
    if (!out->bytes || out->finished || length > out->length)
        return false;
    if (kind == KIND_CTS && !out->request) {
        post_send(link, length);
        return true;
    }
    out->taken = length;
    out->finished = true;
    return kind == KIND_FIN;
}

/* Whether a request ended in this call; it is then NULL. */
static bool reap(struct psm_link *link, psm2_mq_req_t *request, psm2_mq_status2_t *status)
{
    return *request && link->port->context->psm.mq_test2(request, status) == PSM2_OK;
}

int tagged_progress(struct psm_link *link)
{
    struct incoming *in = &link->incoming;
    psm2_mq_status2_t status;
    int finished = reap(link, &link->outgoing.request, &status);
    if (!reap(link, &in->request, &status))
        return finished;
    if (status.error_code != PSM2_OK || status.nbytes != in->length) {
        link_end(link, TP_ERR_PROTOCOL, "a tagged PSM2 message came with the wrong length");
    } else if (!link->ended) {
        send_length(link, KIND_FIN, in->length);
        link->base.receive(&link->base, in->place, in->length);
    }
    return finished + 1;
}

/* A tagged message that has matched cannot be cancelled, so wait up to DRAIN_NS for it. That is enough if the
 * peer is running. If the peer is dead the message never ends, but touches no memory either. */
void tagged_abandon(struct psm_link *link)
{
    struct context *context = link->port->context;
    psm2_mq_req_t *sending = &link->outgoing.request, *receiving = &link->incoming.request;
    if (*receiving)
        context->psm.mq_cancel(receiving);
    uint64_t (*now_ns)(void) = link->base.port->host->now_ns;
    for (uint64_t deadline = now_ns() + DRAIN_NS; (*sending || *receiving) && now_ns() < deadline;) {
        context->psm.poll(context->endpoint);
        reap(link, sending, NULL);
        reap(link, receiving, NULL);
    }
}
