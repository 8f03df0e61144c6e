/* Connecting, and frames over an endpoint's byte stream. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "scif.h"

enum { PREFIX = sizeof(uint16_t) };

static int watch(struct scif_link *link, uint32_t events)
{
    tp_port *port = link->port->base;
    return port->host->watch(port, &link->watch, events);
}

static int status_of(int error)
{
    return error == ECONNREFUSED ? TP_ERR_PEER_DEAD
           : error == ECONNRESET ? TP_ERR_PEER_CLOSED
           : error == EPROTO     ? TP_ERR_PROTOCOL
                                 : TP_ERR_UNREACHABLE;
}

void link_end(struct scif_link *link, const char *call, int error)
{
    link->state = LINK_ENDED;
    watch(link, 0);
    link->base.port->host->broken(&link->base, status_of(error), "%s, node %u port %u: %s", call,
                                  link->peer.node, link->peer.port, strerror(error));
}

static void deliver_frames(struct scif_link *link)
{
    struct stream_buffer *in = &link->in;
    size_t start = 0;
    while (in->length - start >= PREFIX) {
        size_t length = in->bytes[start] | (size_t)in->bytes[start + 1] << 8;
        if (length == 0 || length > FRAME_SIZE) {
            link_end(link, "a frame's length", EPROTO);
            return;
        }
        if (in->length - start < PREFIX + length)
            break;
        link->base.receive(&link->base, in->bytes + start + PREFIX, length);
        start += PREFIX + length;
    }
    in->length -= start;
    memmove(in->bytes, in->bytes + start, in->length);
}

/* A count of 0 means that nothing is there yet; the end of the stream is ECONNRESET. */
static void receive(struct scif_link *link)
{
    struct stream_buffer *in = &link->in;
    int count = link->port->library.scif_recv(link->watch.fd, in->bytes + in->length,
                                              (int)(sizeof in->bytes - in->length), 0);
    if (count > 0) {
        in->length += (size_t)count;
        port_expect_traffic(link->port);
        deliver_frames(link);
    } else if (count < 0 && errno != EINTR && errno != EAGAIN) {
        link_end(link, "scif_recv", errno);
    }
}

static void finish_connect(struct scif_link *link)
{
    if (link->port->library.scif_connect(link->watch.fd, &link->peer) < 0) {
        if (errno != EINPROGRESS && errno != EINTR)
            link_end(link, "scif_connect", errno);
    } else if (watch(link, EPOLLIN) != TP_OK) {
        link_end(link, "epoll_ctl", errno);
    } else {
        link->state = LINK_OPEN;
        link->port->room_appeared = true;
    }
}

static void on_ready(tp_watch *ready, uint32_t events)
{
    struct scif_link *link = TP_CONTAINER_OF(ready, struct scif_link, watch);
    if (link->state == LINK_CONNECTING) {
        finish_connect(link);
    } else if (link->state == LINK_ABANDONED) {
        watch(link, 0);
        tp_timer_within(link->port->base, 0); /* a watch may not free itself, so the timer does */
    } else if (link->state == LINK_OPEN) {
        if (events & EPOLLOUT)
            link_flush(&link->base);
        if (events != EPOLLOUT)
            receive(link);
    }
}

struct scif_link *link_new(struct scif_port *port, int endpoint, struct scif_address peer,
                           enum link_state state)
{
    struct scif_link *link = calloc(1, sizeof *link);
    if (!link) {
        port->library.scif_close(endpoint);
        return NULL;
    }
    /* Reached from the start: SCIF refuses at once if nobody listens, so any wait is for a busy peer. */
    link->base = (tp_link){.port = port->base, .place = peer.node + 1U, .reached = true};
    link->port = port;
    link->watch = (tp_watch){.ready = on_ready, .fd = endpoint};
    link->peer = peer;
    link->state = state;
    LIST_INSERT_HEAD(&port->links, link, siblings);
    if (watch(link, state == LINK_CONNECTING ? EPOLLOUT : EPOLLIN) == TP_OK)
        return link;
    link_free(link);
    return NULL;
}

void link_free(struct scif_link *link)
{
    struct scif_port *port = link->port;
    watch(link, 0);
    port->library.scif_close(link->watch.fd); /* also waits for the DMA of both sides */
    transfer_release(link);
    LIST_REMOVE(link, siblings);
    free(link);
}

int link_connect(tp_port *base, const unsigned char *identity, const unsigned char *route, size_t length,
                 unsigned index, tp_link **made)
{
    (void)identity;
    struct scif_port *port = base->state;
    struct scif_address peer;
    if (index > 0 || length != sizeof peer)
        return TP_NONE;
    memcpy(&peer, route, sizeof peer);
    peer = (struct scif_address){le16toh(peer.node), le16toh(peer.port)};

    int endpoint = port->library.scif_open();
    if (endpoint < 0) {
        int status = base->host->fail(base, TP_ERR_SYSTEM, "scif_open: %m%s", tp_limit_remedy(errno));
        tp_report_shortage(base);
        return status;
    }
    int result = fcntl(endpoint, F_SETFL, O_NONBLOCK);
    if (result == 0)
        result = port->library.scif_connect(endpoint, &peer);
    if (result < 0 && errno != EINPROGRESS) {
        int error = errno;
        port->library.scif_close(endpoint);
        return base->host->fail(base, status_of(error), "scif_connect, node %u port %u: %s", peer.node,
                                peer.port, strerror(error));
    }
    struct scif_link *link = link_new(port, endpoint, peer, result < 0 ? LINK_CONNECTING : LINK_OPEN);
    if (!link)
        return base->host->fail(base, TP_ERR_SYSTEM, "cannot keep a link: %s", strerror(errno));
    *made = &link->base;
    return TP_OK;
}

void link_disconnect(tp_link *base)
{
    struct scif_link *link = scif_link_of(base);
    if (link->state == LINK_CONNECTING)
        link->state = LINK_ABANDONED;
    else
        link_free(link);
}

int link_flush(tp_link *base)
{
    struct scif_link *link = scif_link_of(base);
    struct stream_buffer *out = &link->out;
    if (link->state != LINK_OPEN)
        return out->length ? TP_PENDING : TP_OK;
    if (out->length && !link->send_failed) {
        int count = link->port->library.scif_send(link->watch.fd, out->bytes, (int)out->length, 0);
        if (count > 0) {
            out->length -= (size_t)count;
            memmove(out->bytes, out->bytes + count, out->length);
            port_expect_traffic(link->port);
            link->port->room_appeared |= link->full;
        } else if (count < 0 && errno == ECONNRESET) {
            link->send_failed = true;
        } else if (count < 0 && errno != EINTR && errno != EAGAIN) {
            link_end(link, "scif_send", errno);
            return TP_PENDING;
        }
    }
    if (watch(link, out->length ? EPOLLIN | EPOLLOUT : EPOLLIN) != TP_OK)
        link_end(link, "epoll_ctl", errno);
    return out->length ? TP_PENDING : TP_OK;
}

/* What scif_send() has taken is in the far side's ring, which it can read after this side closes. */
bool link_delivered(tp_link *base)
{
    const struct scif_link *link = scif_link_of(base);
    return link->state == LINK_OPEN && !link->out.length;
}

void *link_reserve(tp_link *base, size_t length)
{
    struct scif_link *link = scif_link_of(base);
    struct stream_buffer *out = &link->out;
    if (sizeof out->bytes - out->length < PREFIX + length)
        link_flush(base);
    link->full = link->state != LINK_OPEN || sizeof out->bytes - out->length < PREFIX + length;
    return link->full ? NULL : out->bytes + out->length + PREFIX;
}

void link_commit(tp_link *base, size_t length)
{
    struct stream_buffer *out = &scif_link_of(base)->out;
    uint16_t prefix = htole16((uint16_t)length);
    memcpy(out->bytes + out->length, &prefix, PREFIX);
    out->length += PREFIX + length;
}
