/* Long payloads between hosts, as tagged messages, which the adapter places by DMA. The sender offers one,
 * and the receiver posts its receive first, because only a receive that has not matched can be withdrawn. */
#include <string.h>
#include <sys/param.h>

#include "psm.h"

/* One piece takes far less than SETTLE_NS to cross a fabric. */
enum { PIECE_MAX = 4 << 20, SETTLE_NS = 250000000 };

static void send_length(struct psm_link *link, enum kind kind, size_t length)
{
    uint32_t wire = htole32((uint32_t)length);
    link_send(link, kind, &wire, sizeof wire);
}

static void offer(struct psm_link *link, const void *bytes, size_t length)
{
    struct outgoing *out = &link->outgoing;
    out->bytes = bytes;
    out->length = MIN(length, PIECE_MAX);
    out->answered = false;
    send_length(link, KIND_OFFER, out->length);
}

static size_t send_packets(struct psm_link *link, const unsigned char *bytes, size_t length)
{
    size_t sent = 0;
    while (sent < length && link->credits) {
        size_t piece = MIN(length - sent, link->port->hub->packet_size);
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
        if (!out->answered || out->request)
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
        offer(link, rest, length);
    return done;
}

static bool post_receive(struct psm_link *link, void *place, size_t length)
{
    struct hub *hub = link->port->hub;
    struct incoming *in = &link->incoming;
    psm2_mq_tag_t tag = {.tag = {link->number, in->count}}, mask = {.tag = {~0U, ~0U, ~0U}};
    in->place = place;
    in->length = (uint32_t)length;
    if (hub->psm.mq_irecv2(hub->queue, link->address, &tag, &mask, 0, place, in->length, NULL,
                           &in->request)) {
        in->request = NULL;
        return false;
    }
    in->count++;
    link->port->requests++;
    return true;
}

static void take_offer(struct psm_link *link, size_t offered)
{
    size_t room = 0;
    void *place = link->attaches ? NULL : link->base.port->host->landing(&link->base, &room, true);
    size_t length = place ? MIN(room, MIN(offered, PIECE_MAX)) : 0;
    /* On one host a tagged message passes through 256 more buffers that all senders share. */
    if (link->local)
        length = MIN(length, link->window * link->port->hub->packet_size);
    if (length && post_receive(link, place, length))
        send_length(link, KIND_READY, length);
    else
        send_length(link, KIND_TAKEN, 0);
}

static void post_send(struct psm_link *link, uint32_t length)
{
    struct hub *hub = link->port->hub;
    struct outgoing *out = &link->outgoing;
    psm2_mq_tag_t tag = {.tag = {link->far_number, out->count++}};
    psm2_error_t error =
        hub->psm.mq_isend2(hub->queue, link->address, 0, &tag, out->bytes, length, NULL, &out->request);
    if (error) {
        out->request = NULL;
        link_end(link, TP_ERR_UNREACHABLE, hub->psm.error_get_string(error));
    } else {
        link->port->requests++;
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
    if (kind == KIND_OFFER && !link->incoming.request) {
        take_offer(link, length);
        return true;
    }
    if (!out->bytes || out->answered || length > out->length)
        return false;
    if (kind == KIND_READY && !out->request) {
        post_send(link, length);
        return true;
    }
    out->taken = length;
    out->answered = true;
    return kind == KIND_TAKEN;
}

/* Whether a request ended in this call; it is then NULL. */
static bool reap(struct psm_link *link, psm2_mq_req_t *request, psm2_mq_status2_t *status)
{
    if (!*request || link->port->hub->psm.mq_test2(request, status) != PSM2_OK)
        return false;
    link->port->requests--;
    return true;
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
        send_length(link, KIND_TAKEN, in->length);
        link->base.receive(&link->base, in->place, in->length);
    }
    return finished + 1;
}

/* A tagged message that has matched cannot be stopped. A live peer's ends within the wait; a dead peer's
 * never does, but touches nothing either. */
void tagged_abandon(struct psm_link *link)
{
    struct hub *hub = link->port->hub;
    psm2_mq_req_t *sending = &link->outgoing.request, *receiving = &link->incoming.request;
    if (*receiving)
        hub->psm.mq_cancel(receiving);
    uint64_t (*now_ns)(void) = link->base.port->host->now_ns;
    for (uint64_t deadline = now_ns() + SETTLE_NS; (*sending || *receiving) && now_ns() < deadline;) {
        hub->psm.poll(hub->endpoint);
        reap(link, sending, NULL);
        reap(link, receiving, NULL);
    }
    link->port->requests -= (unsigned)(*sending != NULL) + (unsigned)(*receiving != NULL);
}
