/* Frames over an endpoint's byte stream. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "scif.h"

enum { PREFIX = sizeof(uint16_t) };

/* The driver wakes epoll only for the events that a descriptor was added with, so a change adds it anew. */
int link_watch(struct scif_link *link, uint32_t events)
{
    tp_port *port = link->port->base;
    if (events != link->watch.events)
        port->host->watch(port, &link->watch, 0);
    return port->host->watch(port, &link->watch, events);
}

static int status_of(int error)
{
    return error == ECONNREFUSED ? TP_ERR_PEER_DEAD
           : error == ECONNRESET ? TP_ERR_PEER_CLOSED
           : error == ETIMEDOUT  ? TP_RETRY /* a stopped peer has not accepted */
           : error == EPROTO     ? TP_ERR_PROTOCOL
                                 : TP_ERR_UNREACHABLE;
}

void link_end(struct scif_link *link, const char *call, int error)
{
    link->state = LINK_ENDED;
    link_watch(link, 0);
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

static void on_ready(tp_watch *ready, uint32_t events)
{
    struct scif_link *link = TP_CONTAINER_OF(ready, struct scif_link, watch);
    if (link->state == LINK_CONNECTING) {
        connect_finish(link);
    } else if (link->state == LINK_OPEN) {
        if (events & EPOLLOUT)
            link_flush(&link->base);
        if (events != EPOLLOUT)
            receive(link);
    }
}

struct scif_link *link_new(struct scif_port *port, int fd, struct scif_address peer, enum link_state state)
{
    struct scif_link *link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    /* Reached from the start: SCIF refuses at once if nobody listens, so any wait is for a busy peer. */
    link->base = (tp_link){.port = port->base, .place = peer.node + 1U, .reached = true};
    link->port = port;
    link->watch = (tp_watch){.ready = on_ready, .fd = fd};
    link->peer = peer;
    link->state = state;
    if (link_watch(link, EPOLLIN) != TP_OK) {
        free(link);
        return NULL;
    }
    LIST_INSERT_HEAD(&port->links, link, siblings);
    return link;
}

void link_disconnect(tp_link *base)
{
    struct scif_link *link = scif_link_of(base);
    link_watch(link, 0);
    if (link->connector)
        connect_release(link);
    else
        link->port->library.scif_close(link->watch.fd); /* also waits for the DMA of both sides */
    transfer_release(link);
    LIST_REMOVE(link, siblings);
    free(link);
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
    if (link_watch(link, out->length ? EPOLLIN | EPOLLOUT : EPOLLIN) != TP_OK)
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
