/* Opening and closing links, frames, and the credits that bound what a receiver has to queue. */
#include <stdlib.h>
#include <string.h>

#include "psm.h"

enum { WINDOW_MIN = 4, WINDOW_MAX = 32 };

/* A peer on this host gets an eighth of the buffers that are left, so that late ones find some too. */
static uint8_t grant_window(struct context *context, bool local)
{
    if (!local)
        return WINDOW_MAX;
    int share = context->local_credits / 8;
    share = share < WINDOW_MIN ? WINDOW_MIN : share;
    context->local_credits -= share;
    return (uint8_t)share;
}

static struct psm_link *new_link(struct psm_port *port, const struct wire_route *route,
                                 struct connection *connection)
{
    struct psm_link *link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    link->number = port->context->next_link++;
    HASH_ADD(hh, port->links, number, sizeof link->number, link);
    if (!link->hh.tbl) {
        free(link);
        return NULL;
    }
    link->base.port = port->base;
    link->base.reached = true;
    link->port = port;
    link->connection = connection;
    link->address = connection->address;
    STAILQ_INIT(&link->backlog);
    link->far_slot = le16toh(route->slot) % SLOTS_MAX;
    link->local = context_is_local(port->context, route);
    link->attaches = link->local && port->context->may_attach;
    link->owed = link->window = grant_window(port->context, link->local);
    port->base->polling = TP_POLL_PROGRESS;
    port->active = true;
    return link;
}

static psm2_error_t send_next(struct psm_link *link, enum kind kind, const void *payload, size_t length)
{
    struct header header = {kind, link->far_slot, link->next_sent++, link->owed, link->far_number};
    link->owed = 0;
    return send_packet(link, header, payload, length);
}

void link_send(struct psm_link *link, enum kind kind, const void *payload, size_t length)
{
    psm2_error_t error = link->ended ? PSM2_OK : send_next(link, kind, payload, length);
    if (error)
        link_end(link, TP_ERR_UNREACHABLE, link->port->context->psm.error_get_string(error));
}

void link_end(struct psm_link *link, int status, const char *why)
{
    link->ended = true;
    link->credits = 0;
    send_discard_backlog(link);
    link->base.port->host->broken(&link->base, status, "%s", why);
}

int link_connect(tp_port *base, const unsigned char *identity, const unsigned char *route, size_t length,
                 unsigned index, tp_link **made)
{
    struct psm_port *port = base->state;
    struct wire_route target;
    if (index > 0 || length != sizeof target)
        return TP_NONE;
    memcpy(&target, route, sizeof target);
    if (port->context->free_descriptors <= 0 && !context_is_local(port->context, &target))
        return base->host->fail(base, port->exhausted ? TP_ERR_UNREACHABLE : TP_RETRY, DESCRIPTORS_EXHAUSTED);
    struct connection *connection;
    int status = context_connect(port->context, base, &target, &connection);
    if (status != TP_OK)
        return status;
    struct psm_link *link = new_link(port, &target, connection);
    if (!link)
        return base->host->fail(base, TP_ERR_MEMORY, "out of memory");

    struct wire_open open = {.source = port_route(port), .link = htole32(link->number)};
    memcpy(open.identity, identity, sizeof open.identity);
    psm2_error_t error = send_next(link, KIND_OPEN, &open, sizeof open);
    if (error) {
        link_disconnect(&link->base);
        return base->host->fail(base, TP_ERR_UNREACHABLE, "psm2_am_request_short: %s",
                                port->context->psm.error_get_string(error));
    }
    *made = &link->base;
    return TP_OK;
}

void link_disconnect(tp_link *base)
{
    struct psm_link *link = psm_link_of(base);
    struct psm_port *port = link->port;
    link_flush(base);
    send_discard_backlog(link);
    if (link->accepted)
        send_close(port->context, link->address, link->far_slot, link->far_number);
    tagged_abandon(link);
    port_remove_pending(link);
    if (link->local)
        port->context->local_credits += link->window;
    HASH_DEL(port->links, link);
    port->latest = NULL;
    free(link);
}

int link_flush(tp_link *base)
{
    struct psm_link *link = psm_link_of(base);
    struct psm_port *port = link->port;
    if (port->staging_link == link) {
        port->staging_link = NULL;
        if (port->staged_frames == 1)
            link_send(link, KIND_BYTES, port->staging + FRAME_PREFIX, port->staged - FRAME_PREFIX);
        else
            link_send(link, KIND_FRAMES, port->staging, port->staged);
    }
    return link->backlog_length ? TP_PENDING : TP_OK;
}

/* On one host, a packet that has been sent is in the far side's queue. */
bool link_delivered(tp_link *base)
{
    const struct psm_link *link = psm_link_of(base);
    return !link->ended && !link->outgoing.bytes && !link->backlog_length &&
           !link->connection->unacknowledged;
}

void *link_reserve(tp_link *base, size_t length)
{
    struct psm_link *link = psm_link_of(base);
    struct psm_port *port = link->port;
    if (port->staging_link != link || port->staged + FRAME_PREFIX + length > port->context->packet_size) {
        if (port->staging_link)
            link_flush(&port->staging_link->base);
        if (!link_has_room(link))
            return NULL;
        link->credits--;
        port->staging_link = link;
        port->staged = port->staged_frames = 0;
    }
    return port->staging + port->staged + FRAME_PREFIX;
}

void link_commit(tp_link *base, size_t length)
{
    struct psm_port *port = psm_link_of(base)->port;
    uint16_t prefix = htole16((uint16_t)length);
    memcpy(port->staging + port->staged, &prefix, FRAME_PREFIX);
    port->staged += FRAME_PREFIX + (uint32_t)length;
    port->staged_frames++;
}

static void accept_link(struct psm_port *port, struct header header, const struct packet *packet)
{
    struct wire_open open;
    if (packet->length != sizeof open)
        return;
    memcpy(&open, packet->payload, sizeof open);
    struct connection *connection = memcmp(open.identity, port->base->identity, sizeof open.identity) == 0
                                        ? context_remember(port->context, &open.source, packet->source)
                                        : NULL;
    struct psm_link *link = connection ? new_link(port, &open.source, connection) : NULL;
    if (!link) {
        send_close(port->context, packet->source, le16toh(open.source.slot), le32toh(open.link));
        return;
    }
    link->accepted = true;
    link->far_number = le32toh(open.link);
    link->credits = header.credits;
    link->next_received = 1;
    port_connect_arrived(port);
    port->base->host->accepted(&link->base);
    struct wire_accept accept = {htole32(link->number), htole16((uint16_t)port->slot->index)};
    link_send(link, KIND_ACCEPT, &accept, sizeof accept);
}

static struct psm_link *find_link(struct psm_port *port, uint32_t number)
{
    if (!port->latest || port->latest->number != number)
        HASH_FIND(hh, port->links, &number, sizeof number, port->latest);
    return port->latest;
}

static bool deliver_frames(struct psm_link *link, const unsigned char *bytes, size_t left)
{
    while (left > FRAME_PREFIX) {
        size_t length = bytes[0] | (size_t)bytes[1] << 8;
        if (length == 0 || length > left - FRAME_PREFIX)
            return false;
        link->base.receive(&link->base, bytes + FRAME_PREFIX, length);
        bytes += FRAME_PREFIX + length;
        left -= FRAME_PREFIX + length;
    }
    return left == 0;
}

static bool take_data(struct psm_link *link, enum kind kind, const struct packet *packet)
{
    if (!packet->length || link->owed >= link->window || link->incoming.request)
        return false;
    link->owed++;
    if (kind == KIND_BYTES)
        link->base.receive(&link->base, packet->payload, packet->length);
    else if (!deliver_frames(link, packet->payload, packet->length))
        return false;
    if (2 * link->owed >= link->window)
        link_send(link, KIND_CREDIT, NULL, 0);
    return true;
}

/* False if the packet breaks the protocol. */
static bool take_packet(struct psm_link *link, enum kind kind, const struct packet *packet)
{
    if (kind == KIND_CLOSE) {
        link->accepted = false; /* so that disconnect() sends no KIND_CLOSE back */
        link_end(link, TP_ERR_PEER_CLOSED, "the peer closed the link");
        return true;
    }
    if (link->accepted)
        return kind <= KIND_BYTES ? take_data(link, kind, packet)
                                  : kind == KIND_CREDIT || tagged_dispatch(link, kind, packet);
    if (kind != KIND_ACCEPT || packet->length != sizeof(struct wire_accept))
        return false;
    link->far_number = le32toh(((const struct wire_accept *)packet->payload)->link);
    link->accepted = true;
    return true;
}

void link_dispatch(struct psm_port *port, const struct packet *packet)
{
    struct header header = header_unpack(packet->header);
    if (header.kind == KIND_OPEN) {
        accept_link(port, header, packet);
        return;
    }
    struct psm_link *link = find_link(port, header.link);
    if (!link && header.kind == KIND_ACCEPT && packet->length == sizeof(struct wire_accept)) {
        /* This side disconnected before it knew the far number, so the far side has yet to be told. */
        const struct wire_accept *accept = (const struct wire_accept *)packet->payload;
        send_close(port->context, packet->source, le16toh(accept->slot), le32toh(accept->link));
    }
    if (!link || link->ended || link->address != packet->source)
        return;
    link->credits += header.credits;
    if (header.kind != KIND_CLOSE && header.sequence != link->next_received++)
        link_end(link, TP_ERR_PEER_CLOSED, "a packet was dropped for want of memory");
    else if (link->credits > WINDOW_MAX || !take_packet(link, header.kind, packet))
        link_end(link, TP_ERR_PROTOCOL, "the peer sent a malformed PSM2 packet");
}
