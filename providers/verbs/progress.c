/* Completions, asynchronous events, the timer, and sleeping. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "datapath.h"

static void deliver_frames(struct verbs_link *link, const unsigned char *packet, size_t length)
{
    while (length > 0 && link->state == LINK_READY) {
        uint16_t prefix = 0;
        if (length > LENGTH_SIZE)
            memcpy(&prefix, packet, LENGTH_SIZE);
        size_t frame_length = le16toh(prefix);
        if (frame_length == 0 || frame_length > length - LENGTH_SIZE) {
            link_break(link, TP_ERR_PROTOCOL, "bad packet", "a frame's length does not fit it");
            return;
        }
        link->outer.receive(&link->outer, packet + LENGTH_SIZE, frame_length);
        packet += LENGTH_SIZE + frame_length;
        length -= LENGTH_SIZE + frame_length;
    }
}

static void reassemble(struct verbs_link *link, const unsigned char *piece, size_t length, bool last)
{
    if (length > link->packet_size - link->partial_length) {
        link_break(link, TP_ERR_PROTOCOL, "bad packet", "it is longer than agreed");
        return;
    }
    if (!link->partial && !(link->partial = malloc(link->packet_size))) {
        link_break(link, TP_ERR_MEMORY, "cannot gather a packet", "out of memory");
        return;
    }
    memcpy(link->partial + link->partial_length, piece, length);
    link->partial_length += length;
    if (last) {
        deliver_frames(link, link->partial, link->partial_length);
        free(link->partial);
        link->partial = NULL;
        link->partial_length = 0;
    }
}

static void receive(struct verbs_link *link, const struct ibv_wc *completion, struct work *buffer)
{
    /* The first packet can overtake the connection manager's event, and proves as well that the far queue
     * pair is ready. */
    if (link->state == LINK_CONNECTING)
        link->state = LINK_READY;
    uint32_t immediate = be32toh(completion->imm_data), length = completion->byte_len;
    bool more = immediate & IMMEDIATE_MORE, was_starved = link->credit == 0;
    if (completion->opcode != IBV_WC_RECV || !(completion->wc_flags & IBV_WC_WITH_IMM))
        link_break(link, TP_ERR_PROTOCOL, "bad packet", "it is not a send with immediate data");
    link->credit += immediate & IMMEDIATE_CREDITS;
    if (link->state == LINK_READY && length && (more || link->partial))
        reassemble(link, buffer->bytes, length, !more);
    else
        deliver_frames(link, buffer->bytes, length);
    window_recycle(link->port, link, buffer);
    if (link->state == LINK_READY && length)
        window_note_packet(link);
    if (was_starved && (link->state == LINK_READY || link->state == LINK_LINGERING))
        link_post_waiting(link);
}

static void fail_request(struct verbs_link *link, enum ibv_wc_status status)
{
    if (status == IBV_WC_RETRY_EXC_ERR)
        link_break(link, TP_ERR_TIMEOUT, "no answer from the far adapter",
                   "check the fabric, or raise TRANSPORT_VERBS_RETRY_MS");
    else
        link_break(link, TP_ERR_UNREACHABLE, "a request failed", ibv_wc_status_str(status));
}

/* Of a failed completion, only wr_id, status and qp_num hold anything. */
static void handle(struct verbs_port *port, const struct ibv_wc *completion)
{
    enum request_kind kind = completion->wr_id % REQUEST_KINDS;
    if (kind >= REQUEST_DATAGRAM) {
        connector.completion(port, completion);
        return;
    }
    struct work *buffer =
        kind == REQUEST_RECEIVE ? (struct work *)(uintptr_t)(completion->wr_id - kind) : NULL;
    struct verbs_link *link = link_find(port, completion->qp_num);
    bool good = link && completion->status == IBV_WC_SUCCESS;
    if (link && !good)
        fail_request(link, completion->status);
    if (good && buffer)
        receive(link, completion, buffer);
    else if (good)
        link_complete(link, completion->wr_id / REQUEST_KINDS);
    else if (buffer)
        window_recycle(port, link, buffer);
}

void port_break(struct verbs_port *port, const char *why)
{
    port->failed = true;
    for (struct verbs_link *link = port->links; link; link = link->hh.next)
        link_break(link, TP_ERR_UNREACHABLE, "the adapter failed", why);
}

/* Completions wait in the port, because arm() may find some but must not deliver them. */
static bool fetch_completions(struct verbs_port *port)
{
    if (port->completion_count == 0 && port->cq)
        port->completion_count = ibv_poll_cq(port->cq, BATCH, port->completions);
    return port->completion_count != 0;
}

int port_progress(tp_port *outer)
{
    struct verbs_port *port = outer->state;
    if (!fetch_completions(port)) {
        /* With no link open, stop polling: the completion channel wakes the host. */
        if (port->open_links == 0 && port_arm(outer) == TP_OK)
            outer->polling = 0;
        return 0;
    }
    int count = port->completion_count;
    for (int i = 0; i < count; i++)
        handle(port, &port->completions[i]);
    port->completion_count = 0;
    if (count < 0) {
        port_break(port, "its completion queue cannot be read");
        return 0;
    }
    if (port->receives.consumed_count >
        (port->receives.count >= port->receives.promised + 2 * BATCH ? BATCH - 1 : 0)) {
        int error = receives_post_consumed(port);
        if (error)
            port_break(port, strerror(error));
    }
    return count;
}

void port_drain(struct verbs_port *port)
{
    int rounds = port->cq ? port->cq->cqe / BATCH + 2 : 0;
    while (rounds-- > 0 && port_progress(port->outer) > 0)
        continue;
}

int port_arm(tp_port *outer)
{
    struct verbs_port *port = outer->state;
    if (!port->armed && port->cq)
        port->armed = ibv_req_notify_cq(port->cq, 0) == 0;
    if (!fetch_completions(port))
        return TP_OK;
    outer->polling = TP_POLL_PROGRESS;
    return TP_RETRY;
}

void port_completion_ready(tp_watch *watch, uint32_t events)
{
    struct verbs_port *port = TP_CONTAINER_OF(watch, struct verbs_port, completion_watch);
    struct ibv_cq *cq;
    void *context;
    (void)events;
    if (ibv_get_cq_event(port->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        port->armed = false;
    }
    port->outer->polling = TP_POLL_PROGRESS;
    port_progress(port->outer);
}

static void handle_event(struct verbs_port *port, const struct ibv_async_event *event)
{
    const char *text = ibv_event_type_str(event->event_type);
    struct verbs_link *link;
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        port_drain(port);
        if ((link = link_find(port, event->element.qp->qp_num)))
            link_break(link, TP_ERR_UNREACHABLE, "the queue pair failed", text);
        break;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        port_drain(port);
        port_break(port, text);
        break;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
        /* No link is broken here: the adapter retransmits, and so rides out a short outage. */
        if (event->element.port_num != port->adapter.number)
            break;
        if (event->event_type == IBV_EVENT_PORT_ERR || event->event_type == IBV_EVENT_PORT_ACTIVE)
            port->down = event->event_type == IBV_EVENT_PORT_ERR;
        port->outer->host->log(port->outer, TP_LOG_INFO, "%s: %s", port->outer->description, text);
        break;
    default:
        break;
    }
}

void port_event_ready(tp_watch *watch, uint32_t events)
{
    struct verbs_port *port = TP_CONTAINER_OF(watch, struct verbs_port, event_watch);
    struct ibv_async_event event;
    if (ibv_get_async_event(port->context, &event) == 0) {
        handle_event(port, &event);
        ibv_ack_async_event(&event);
    } else if (events & (EPOLLERR | EPOLLHUP) || errno == EIO) {
        /* The descriptors of a removed device stay ready for ever. */
        port->outer->host->watch(port->outer, &port->event_watch, 0);
        port->outer->host->watch(port->outer, &port->completion_watch, 0);
        port_break(port, "it was removed");
    }
}

void port_timer(tp_port *outer)
{
    struct verbs_port *port = outer->state;
    uint64_t now = outer->host->now_ns();
    port_drain(port);
    for (struct verbs_link *link = LIST_FIRST(&port->closing), *next; link; link = next) {
        next = LIST_NEXT(link, closing);
        link_advance_closing(link, now);
    }
    cache_timer(port, now);
    if (connector.timer)
        connector.timer(port, now);
}
