/* Large payloads, from the sender's memory to the receiver's without a copy between. The sender offers,
 * and the receiver chooses the way:
 * - Between hosts, a tagged message, which the adapter places by DMA. The receive is posted first,
 *   because only a receive that has not matched can be withdrawn.
 * - On one host, cross-memory attach. libpsm2 would do the same, but aborts if the sender has died.
 * - Frames, where neither works. */
#include <string.h>
#include <sys/uio.h>

#include "psm.h"

/* One piece takes well under a millisecond to copy, and far less than SETTLE_NS to cross a fabric. */
enum { PIECE_MAX = 4 << 20, SETTLE_NS = 250000000 };

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static uint64_t proof_of(uint32_t sender, uint32_t receiver)
{
    return ~((uint64_t)sender << 32 | receiver);
}

static void answer(struct psm_link *link, enum kind kind, size_t length)
{
    uint32_t wire = htole32((uint32_t)length);
    link_send(link, kind, &wire, sizeof wire);
}

static void offer(struct psm_link *link, const void *bytes, size_t length)
{
    struct outgoing *out = &link->outgoing;
    out->bytes = bytes;
    out->length = least(length, PIECE_MAX);
    out->answered = false;
    out->proof = proof_of(link->number, link->far_number);
    struct wire_offer wire = {.length = htole32((uint32_t)out->length)};
    if (link->local) {
        wire.pid = htole32((uint32_t)link->port->hub->pid);
        wire.address = htole64((uintptr_t)bytes);
        wire.proof_address = htole64((uintptr_t)&out->proof);
    }
    link_send(link, KIND_OFFER, &wire, sizeof wire);
}

static size_t send_frames(struct psm_link *link, const unsigned char *bytes, size_t length)
{
    size_t sent = 0;
    while (sent < length && link->credits) {
        size_t piece = least(length - sent, link->port->hub->frame_size);
        link->credits--;
        link_send(link, KIND_FRAME, bytes + sent, piece);
        sent += piece;
    }
    link->outgoing.declined -= least(sent, link->outgoing.declined);
    return sent;
}

size_t direct_send(tp_link *public, const void *bytes, size_t length)
{
    struct psm_link *link = psm_link_of(public);
    struct outgoing *out = &link->outgoing;
    if (link->ended || !link->accepted)
        return 0;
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
        done += send_frames(link, rest, least(length, out->declined));
    else if (length < link->port->offer_minimum)
        done += send_frames(link, rest, length);
    else
        offer(link, rest, length);
    return done;
}

/* The proof is read first to know the process, since a pid may mean another here, and last to know that
 * the offer stood throughout. */
static bool attach(struct psm_link *link, const struct wire_offer *wire, void *place, size_t length)
{
    uint64_t before = 0, after = 0, expected = proof_of(link->far_number, link->number);
    struct iovec proof = {(void *)(uintptr_t)le64toh(wire->proof_address), sizeof before};
    struct iovec here[] = {{&before, sizeof before}, {place, length}, {&after, sizeof after}};
    struct iovec there[] = {proof, {(void *)(uintptr_t)le64toh(wire->address), length}, proof};
    ssize_t count = process_vm_readv((pid_t)le32toh(wire->pid), here, 3, there, 3, 0);
    return count == (ssize_t)(length + 2 * sizeof before) && before == expected && after == expected;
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

static void take_offer(struct psm_link *link, const struct wire_offer *wire)
{
    const struct hub *hub = link->port->hub;
    bool tagged = !link->local || !hub->may_attach;
    size_t room = 0;
    void *place = NULL;
    if (tagged || !link->attach_refused)
        place = link->public.port->host->landing(&link->public, &room, tagged);
    size_t length = place ? least(least(room, le32toh(wire->length)), PIECE_MAX) : 0;
    /* On one host a tagged message passes through 256 more buffers that all senders share. */
    if (tagged && link->local)
        length = least(length, link->window * hub->frame_size);

    if (length && tagged && post_receive(link, place, length)) {
        answer(link, KIND_READY, length);
    } else if (length && !tagged && attach(link, wire, place, length)) {
        answer(link, KIND_TAKEN, length);
        link->public.receive(&link->public, place, length);
    } else {
        link->attach_refused |= length > 0;
        answer(link, KIND_TAKEN, 0);
    }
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

bool direct_dispatch(struct psm_link *link, enum kind kind, const struct packet *packet)
{
    if (kind == KIND_OFFER) {
        if (packet->length != sizeof(struct wire_offer) || link->incoming.request)
            return false;
        take_offer(link, (const struct wire_offer *)packet->payload);
        return true;
    }
    struct outgoing *out = &link->outgoing;
    uint32_t length;
    if (packet->length != sizeof length || !out->bytes || out->answered)
        return false;
    memcpy(&length, packet->payload, sizeof length);
    length = le32toh(length);
    if (length > out->length)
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

int direct_progress(struct psm_link *link)
{
    struct incoming *in = &link->incoming;
    psm2_mq_status2_t status;
    int finished = reap(link, &link->outgoing.request, &status);
    if (!reap(link, &in->request, &status))
        return finished;
    if (status.error_code != PSM2_OK || status.nbytes != in->length) {
        link_end(link, TP_ERR_PROTOCOL, "a tagged PSM2 message came with the wrong length");
    } else if (!link->ended) {
        answer(link, KIND_TAKEN, in->length);
        link->public.receive(&link->public, in->place, in->length);
    }
    return finished + 1;
}

/* A tagged message that has matched cannot be stopped. A live peer's ends within the wait; a dead peer's
 * never does, but touches nothing either. */
void direct_abandon(struct psm_link *link)
{
    struct hub *hub = link->port->hub;
    psm2_mq_req_t *sending = &link->outgoing.request, *receiving = &link->incoming.request;
    link->outgoing.proof = 0;
    if (*receiving)
        hub->psm.mq_cancel(receiving);
    uint64_t (*now_ns)(void) = link->public.port->host->now_ns;
    for (uint64_t deadline = now_ns() + SETTLE_NS; (*sending || *receiving) && now_ns() < deadline;) {
        hub->psm.poll(hub->endpoint);
        reap(link, sending, NULL);
        reap(link, receiving, NULL);
    }
    link->port->requests -= (unsigned)(*sending != NULL) + (unsigned)(*receiving != NULL);
}
