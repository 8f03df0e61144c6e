/* Opening and closing links, frames, and the credits that keep libpsm2 from ever waiting for room. */
#include <stdlib.h>
#include <string.h>

#include "psm.h"

enum { WINDOW_MIN = 4, WINDOW_MAX = 32 };

/* A peer on this host gets an eighth of the buffers that are left, so that late ones find some too. */
static uint8_t grant_window(struct hub *hub, bool local)
{
    if (!local)
        return WINDOW_MAX;
    int share = hub->local_credits / 8;
    share = share < WINDOW_MIN ? WINDOW_MIN : share;
    hub->local_credits -= share;
    return (uint8_t)share;
}

static struct psm_link *new_link(struct psm_port *port, const struct wire_route *route, psm2_epaddr_t address)
{
    struct psm_link *link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    link->number = port->hub->next_link++;
    HASH_ADD(hh, port->links, number, sizeof link->number, link);
    if (!link->hh.tbl) {
        free(link);
        return NULL;
    }
    link->public.port = port->public;
    link->public.reached = true;
    link->port = port;
    link->address = address;
    link->far_slot = le16toh(route->slot) % SLOTS_MAX;
    link->local = hub_is_local(port->hub, route);
    link->owed = link->window = grant_window(port->hub, link->local);
    port->public->polling = TP_POLL_PROGRESS;
    port->active = true;
    return link;
}

static psm2_error_t send_packet(struct hub *hub, psm2_epaddr_t address, struct header header,
                                const void *payload, size_t length)
{
    psm2_amarg_t argument = {.u64 = header_pack(header)};
    return hub->psm.am_request_short(address, (psm2_handler_t)hub->handler, &argument, 1, (void *)payload,
                                     length, PSM2_AM_FLAG_NOREPLY, NULL, NULL);
}

void link_send(struct psm_link *link, enum kind kind, const void *payload, size_t length)
{
    if (link->ended)
        return;
    struct hub *hub = link->port->hub;
    struct header header = {kind, link->far_slot, link->next_sent++, link->owed, link->far_number};
    link->owed = 0;
    psm2_error_t error = send_packet(hub, link->address, header, payload, length);
    if (error)
        link_end(link, TP_ERR_UNREACHABLE, hub->psm.error_get_string(error));
}

void link_end(struct psm_link *link, int status, const char *why)
{
    link->ended = true;
    link->credits = 0;
    link->public.port->host->broken(&link->public, status, "%s", why);
}

int link_connect(tp_port *public, const unsigned char *identity, const unsigned char *route, size_t length,
                 unsigned index, tp_link **made)
{
    struct psm_port *port = public->state;
    struct wire_route callee;
    if (index > 0 || length != sizeof callee)
        return TP_NONE;
    memcpy(&callee, route, sizeof callee);
    psm2_epaddr_t address;
    int status = hub_connect(port->hub, public, &callee, &address);
    if (status != TP_OK)
        return status;
    struct psm_link *link = new_link(port, &callee, address);
    if (!link)
        return public->host->fail(public, TP_ERR_MEMORY, "out of memory");

    struct wire_open open = {.caller = port_route(port), .link = htole32(link->number)};
    memcpy(open.identity, identity, sizeof open.identity);
    struct header header = {KIND_OPEN, link->far_slot, link->next_sent++, link->window, 0};
    link->owed = 0;
    psm2_error_t error = send_packet(port->hub, address, header, &open, sizeof open);
    if (error) {
        link_disconnect(&link->public);
        return public->host->fail(public, TP_ERR_UNREACHABLE, "psm2_am_request_short: %s",
                                  port->hub->psm.error_get_string(error));
    }
    *made = &link->public;
    return TP_OK;
}

void link_disconnect(tp_link *public)
{
    struct psm_link *link = psm_link_of(public);
    struct psm_port *port = link->port;
    if (!port->hub->inherited) {
        if (link->accepted)
            send_packet(port->hub, link->address,
                        (struct header){KIND_CLOSE, link->far_slot, link->next_sent, 0, link->far_number},
                        NULL, 0);
        direct_abandon(link);
    }
    if (link->local)
        port->hub->local_credits += link->window;
    HASH_DEL(port->links, link);
    port->latest = NULL;
    free(link);
}

void *link_reserve(tp_link *public, size_t length)
{
    (void)length;
    struct psm_link *link = psm_link_of(public);
    return link->credits ? link->port->staging : NULL;
}

void link_commit(tp_link *public, size_t length)
{
    struct psm_link *link = psm_link_of(public);
    link->credits--;
    link_send(link, KIND_FRAME, link->port->staging, length);
}

static void refuse(struct psm_port *port, const struct packet *packet, unsigned slot, uint32_t far_number)
{
    struct header header = {.kind = KIND_CLOSE, .slot = slot % SLOTS_MAX, .link = far_number};
    send_packet(port->hub, packet->source, header, NULL, 0);
}

static void accept_link(struct psm_port *port, struct header header, const struct packet *packet)
{
    struct wire_open open;
    if (packet->length != sizeof open)
        return;
    memcpy(&open, packet->payload, sizeof open);
    struct psm_link *link = NULL;
    if (memcmp(open.identity, port->public->identity, sizeof open.identity) == 0)
        link = new_link(port, &open.caller, packet->source);
    if (!link) {
        refuse(port, packet, le16toh(open.caller.slot), le32toh(open.link));
        return;
    }
    hub_remember(port->hub, &open.caller, packet->source);
    link->accepted = true;
    link->far_number = le32toh(open.link);
    link->credits = header.credits;
    link->next_received = 1;
    if (link->local)
        port_caller_arrived(port);
    port->public->host->accepted(&link->public);
    struct wire_accept accept = {htole32(link->number), htole16((uint16_t)port->slot->index)};
    link_send(link, KIND_ACCEPT, &accept, sizeof accept);
}

static struct psm_link *find_link(struct psm_port *port, uint32_t number)
{
    if (!port->latest || port->latest->number != number)
        HASH_FIND(hh, port->links, &number, sizeof number, port->latest);
    return port->latest;
}

static bool take_frame(struct psm_link *link, const struct packet *packet)
{
    if (!packet->length || link->owed >= link->window || link->incoming.request)
        return false;
    link->owed++;
    link->public.receive(&link->public, packet->payload, packet->length);
    if (2 * link->owed >= link->window)
        link_send(link, KIND_CREDIT, NULL, 0);
    return true;
}

/* False if the packet makes no sense. */
static bool take_packet(struct psm_link *link, enum kind kind, const struct packet *packet)
{
    if (kind == KIND_CLOSE) {
        link->accepted = false; /* nobody is left to tell */
        link_end(link, TP_ERR_PEER_CLOSED, "the peer closed the link");
        return true;
    }
    if (link->accepted)
        return kind == KIND_FRAME ? take_frame(link, packet)
                                  : kind == KIND_CREDIT || direct_dispatch(link, kind, packet);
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
        /* The dial was given up before the far number was known. */
        const struct wire_accept *accept = (const struct wire_accept *)packet->payload;
        refuse(port, packet, le16toh(accept->slot), le32toh(accept->link));
    }
    if (!link || link->ended || link->address != packet->source)
        return;
    link->credits += header.credits;
    if (header.kind != KIND_CLOSE && header.sequence != link->next_received++)
        link_end(link, TP_ERR_PEER_CLOSED, "a packet was dropped for want of memory");
    else if (link->credits > WINDOW_MAX || !take_packet(link, header.kind, packet))
        link_end(link, TP_ERR_PROTOCOL, "the peer sent a malformed PSM2 packet");
}
