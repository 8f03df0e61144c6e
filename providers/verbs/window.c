/* Receive buffers, and the window that keeps a peer from sending more packets than they hold.
 *
 * A link's window is how many packets the peer may have sent that we have not handled. It starts small, and
 * grows for a link that streams. Links share one receive queue, which grows to cover their windows. Only when
 * it can grow no more, and too many peers send at once, does the adapter have to turn packets away for a
 * while. On an adapter with no shared queue, each link has its own buffers and a fixed window. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "datapath.h"

enum {
    WINDOW_LEAST = 2,
    WINDOW_FIRST = 4,
    WINDOW_MOST = 64,
    EARLY_LINKS = 16,             /* so many links start with twice the window */
    OWN_WINDOW = OWN_RECEIVES - 3 /* the rest are for empty packets, which take no credit */
};

static int post_receives(struct verbs_port *port, struct ibv_qp *own_queue, struct work_queue *buffers)
{
    int error = 0;
    for (struct work *buffer = STAILQ_FIRST(buffers); buffer && !error;) {
        struct ibv_recv_wr requests[BATCH], *refused;
        struct ibv_sge pieces[BATCH];
        unsigned count = 0;
        for (; count < BATCH && buffer; count++, buffer = STAILQ_NEXT(buffer, next)) {
            pieces[count] = (struct ibv_sge){(uintptr_t)buffer->bytes, (uint32_t)port->buffers.packet_size,
                                             buffer->local_key};
            requests[count] = (struct ibv_recv_wr){.wr_id = (uintptr_t)buffer | REQUEST_RECEIVE,
                                                   .next = &requests[count + 1],
                                                   .sg_list = &pieces[count],
                                                   .num_sge = 1};
        }
        requests[count - 1].next = NULL;
        error = own_queue ? ibv_post_recv(own_queue, requests, &refused)
                          : ibv_post_srq_recv(port->receives.shared, requests, &refused);
    }
    return error;
}

/* A buffer for receiving, or NULL. A quarter of the pool is left for sending. */
static struct work *take_for_receiving(struct verbs_port *port)
{
    struct receives *receives = &port->receives;
    if (receives->count >= receives->most ||
        (4 * (receives->count + 1) > 3 * port->buffers.count && !buffers_grow(port)))
        return NULL;
    struct work *buffer = buffers_take(port);
    receives->count += buffer != NULL;
    return buffer;
}

/* ---- The shared queue ---- */

int receives_post_consumed(struct verbs_port *port)
{
    struct receives *receives = &port->receives;
    int error = post_receives(port, NULL, &receives->consumed);
    STAILQ_INIT(&receives->consumed);
    receives->consumed_count = 0;
    return error;
}

/* Consumed buffers go back in batches, so there must be a batch to spare. Returns whether all is covered. */
static bool cover(struct verbs_port *port, unsigned promised)
{
    struct receives *receives = &port->receives;
    for (struct work *buffer; receives->count < promised + 2 * BATCH && (buffer = take_for_receiving(port));)
        STAILQ_INSERT_TAIL(&receives->consumed, buffer, next);
    int error = receives_post_consumed(port);
    if (error)
        port_break(port, strerror(error));
    return receives->count >= promised + 2 * BATCH;
}

int receives_open(struct verbs_port *port)
{
    struct receives *receives = &port->receives;
    STAILQ_INIT(&receives->consumed);
    if (!port->has_shared_queues)
        return TP_OK;
    receives->shared = ibv_create_srq(
        port->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = receives->most, .max_sge = 1}});
    if (!receives->shared)
        return port_fail(port, "make a shared receive queue", errno);
    cover(port, 0);
    return TP_OK;
}

/* ---- A link's window ---- */

bool window_open(struct verbs_link *link)
{
    struct verbs_port *port = link->port;
    struct receives *receives = &port->receives;
    STAILQ_INIT(&link->own_receives);
    if (receives->shared) {
        unsigned wanted = HASH_COUNT(port->links) <= EARLY_LINKS ? 2 * WINDOW_FIRST : WINDOW_FIRST;
        cover(port, receives->promised + wanted);
        link->window = MAX(MIN(wanted, receives->count / 2), WINDOW_LEAST);
        receives->promised += link->window;
        return true;
    }
    unsigned count = 0;
    for (struct work *buffer; count < OWN_RECEIVES && (buffer = take_for_receiving(port)); count++)
        STAILQ_INSERT_TAIL(&link->own_receives, buffer, next);
    link->window =
        count >= OWN_RECEIVES - OWN_WINDOW + WINDOW_LEAST ? count - (OWN_RECEIVES - OWN_WINDOW) : 0;
    return link->window;
}

int window_post_own(struct verbs_link *link)
{
    return post_receives(link->port, link->qp, &link->own_receives);
}

void window_close(struct verbs_link *link)
{
    struct verbs_port *port = link->port;
    if (port->receives.shared)
        port->receives.promised -= link->window;
    for (struct work *buffer; (buffer = STAILQ_FIRST(&link->own_receives)); port->receives.count--) {
        STAILQ_REMOVE_HEAD(&link->own_receives, next);
        buffers_give(&port->buffers, buffer);
    }
}

void window_recycle(struct verbs_port *port, struct verbs_link *link, struct work *buffer)
{
    if (port->receives.shared) {
        STAILQ_INSERT_TAIL(&port->receives.consumed, buffer, next);
        port->receives.consumed_count++;
    } else if (link && link->state <= LINK_LINGERING && link->state != LINK_BROKEN) {
        /* The buffer stays on the link's list, which is in no order. */
        struct work *following = STAILQ_NEXT(buffer, next);
        STAILQ_NEXT(buffer, next) = NULL;
        int error = post_receives(port, link->qp, &(struct work_queue){buffer, NULL});
        STAILQ_NEXT(buffer, next) = following;
        if (error)
            link_break(link, TP_ERR_UNREACHABLE, "cannot post a receive", strerror(error));
    }
}

bool window_credit_is_due(const struct verbs_link *link)
{
    return 2 * link->credit_owed >= link->window;
}

/* Grows the window of a link that streams, which is one that uses half of its window before a reply can
 * return the credit. Streams get half of the queue at most. */
void window_note_packet(struct verbs_link *link)
{
    struct receives *receives = &link->port->receives;
    link->credit_owed++;
    if (!window_credit_is_due(link))
        return;
    unsigned extra = link->window;
    if (receives->shared && link->window + extra <= WINDOW_MOST &&
        receives->promised + extra <= receives->most / 2 && cover(link->port, receives->promised + extra)) {
        receives->promised += extra;
        link->window += extra;
        link->credit_owed += extra;
    }
    link_post_waiting(link);
}
