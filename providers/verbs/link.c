/* The life of a link's queue pair. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "datapath.h"

enum {
    WIRE_VERSION = 2,
    RETRIES = 6,            /* Soft-RoCE takes 7 to mean for ever */
    RNR_RETRY_INFINITE = 7, /* a receiver may be busy for hours */
    RNR_PAUSE = 12,         /* 0.64 ms */
    LINGER_MS = 5000,
    DISCONNECT_REPEATS = 3,
    DISCONNECT_PAUSE_MS = 40
};

/* An overflow of the completion queue is fatal to every link, so it is kept large enough for all work
 * requests that could complete. */
static int make_room_for_link(struct verbs_port *port)
{
    int needed = port_completions_for(port, HASH_COUNT(port->links) + 1);
    bool fits = needed <= port->cq->cqe || ibv_resize_cq(port->cq, 2 * needed) == 0 ||
                ibv_resize_cq(port->cq, needed) == 0;
    return fits ? 0 : ENOMEM;
}

/* No call tells how much an adapter can send inline, and not all say why they refuse. So until one queue pair
 * has been made, every failure is followed by a try with less. */
static struct ibv_qp *create_qp(struct verbs_port *port)
{
    for (uint32_t size = port->inline_size;; size = size > 32 ? (size + 4) / 2 - 4 : 0) {
        struct ibv_qp_init_attr attributes = {.send_cq = port->cq,
                                              .recv_cq = port->cq,
                                              .srq = port->receives.shared,
                                              .cap = {.max_send_wr = SEND_DEPTH,
                                                      .max_recv_wr = port->receives.shared ? 0 : OWN_RECEIVES,
                                                      .max_send_sge = 1,
                                                      .max_recv_sge = !port->receives.shared,
                                                      .max_inline_data = size},
                                              .qp_type = IBV_QPT_RC};
        errno = ENOMEM;
        struct ibv_qp *qp = ibv_create_qp(port->pd, &attributes);
        if (qp) {
            port->inline_size = MIN(size, attributes.cap.max_inline_data);
            port->inline_size_known = true;
        }
        if (qp || port->inline_size_known || size == 0)
            return qp;
    }
}

/* Returns 0 or an errno value, with nothing left made. */
static int start_link(struct verbs_link *link)
{
    struct verbs_port *port = link->port;
    int error = make_room_for_link(port);
    if (error)
        return error;
    error = !window_open(link) ? ENOMEM : (link->qp = create_qp(port)) ? 0 : errno;
    if (link->qp) {
        link->number = link->qp->qp_num;
        HASH_ADD(hh, port->links, number, sizeof link->number, link);
        if (link->hh.tbl)
            return 0;
        ibv_destroy_qp(link->qp);
    }
    window_close(link);
    return error ? error : ENOMEM;
}

struct verbs_link *link_create(struct verbs_port *port, size_t size)
{
    struct verbs_link *link = port->closed || port->failed ? NULL : calloc(1, size);
    if (link)
        *link = (struct verbs_link){.outer = {.port = port->outer, .path = 1}, .port = port};
    int error = link ? start_link(link) : ENOMEM;
    if (error) {
        free(link);
        port->links_at_shortage = HASH_COUNT(port->links);
        tp_report_shortage(port->outer);
        errno = error;
        return NULL;
    }
    STAILQ_INIT(&link->waiting);
    STAILQ_INIT(&link->in_flight);
    port->open_links++;
    port->outer->polling = TP_POLL_PROGRESS;
    return link;
}

/* The shortage may pass if this port has links, since the host closes idle ones. */
enum refusal refusal_for_shortage(const struct verbs_port *port)
{
    return port->links ? REFUSAL_BUSY : REFUSAL_RESOURCES;
}

/* If every rank spent its last queue pairs on connecting, none could accept. */
static bool too_many_connecting(const struct verbs_port *port)
{
    unsigned unconnected = 0;
    for (const struct verbs_link *link = port->links; link && port->links_at_shortage; link = link->hh.next)
        unconnected += !link->connected;
    return unconnected > port->links_at_shortage / 4;
}

int link_create_outgoing(struct verbs_port *port, size_t size, struct verbs_link **link)
{
    tp_port *outer = port->outer;
    if (port->down || port->failed)
        return outer->host->fail(outer, TP_ERR_UNREACHABLE, "%s is down", outer->description);
    int status = port_open_queues(port);
    if (status != TP_OK)
        return status;
    errno = ENOMEM;
    if (!too_many_connecting(port) && (*link = link_create(port, size)))
        return TP_OK;
    return outer->host->fail(
        outer, refusal_for_shortage(port) == REFUSAL_BUSY ? TP_RETRY : TP_ERR_SYSTEM,
        "%s: cannot make a queue pair: %s; all of the adapter's users share %d (max_qp), and "
        "each counts against `ulimit -l`",
        port->adapter.name, strerror(errno), port->most_queue_pairs);
}

struct verbs_link *link_find(struct verbs_port *port, uint32_t number)
{
    struct verbs_link *link;
    HASH_FIND(hh, port->links, &number, sizeof number, link);
    return link;
}

struct link_parameters parameters_of(const struct verbs_link *link)
{
    const struct verbs_port *port = link->port;
    return (struct link_parameters){WIRE_VERSION, port->reads, (uint8_t)port->mtu, (uint8_t)link->window,
                                    htole16((uint16_t)port->outer->frame_size)};
}

bool parameters_acceptable(const struct link_parameters *parameters)
{
    return parameters->version == WIRE_VERSION && parameters->reads > 0 && parameters->window > 0 &&
           parameters->mtu >= IBV_MTU_256 && le16toh(parameters->frame_size) >= TP_FRAME_MIN;
}

enum refusal check_connect_request(const struct verbs_port *port, const unsigned char *identity,
                                   const struct link_parameters *parameters)
{
    if (memcmp(identity, port->outer->identity, TP_IDENTITY_SIZE) != 0)
        return REFUSAL_WRONG_IDENTITY;
    return parameters_acceptable(parameters) ? REFUSAL_NONE : REFUSAL_VERSION;
}

int link_connect_qp(struct verbs_link *link, struct ibv_qp_attr path, const struct link_parameters *far)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT},
    };
    struct verbs_port *port = link->port;
    link->connected = true;
    link->credit = far->window;
    link->packet_size = MIN(port->outer->frame_size, le16toh(far->frame_size)) + LENGTH_SIZE;
    path.path_mtu = MIN(path.path_mtu, MIN(port->mtu, (enum ibv_mtu)far->mtu));
    path.port_num = port->adapter.number;
    path.qp_access_flags = 0; /* none until the host has authenticated the peer and exposes memory */
    path.max_rd_atomic = path.max_dest_rd_atomic = MIN(port->reads, far->reads);
    path.min_rnr_timer = RNR_PAUSE;
    path.rnr_retry = RNR_RETRY_INFINITE;
    path.retry_cnt = RETRIES;
    path.timeout = port->ack_timeout;
    int error = 0;
    for (size_t i = 0; i < sizeof steps / sizeof *steps && !error; i++) {
        path.qp_state = steps[i].state;
        error = ibv_modify_qp(link->qp, &path, IBV_QP_STATE | steps[i].mask);
        if (!error && path.qp_state == IBV_QPS_INIT)
            error = window_post_own(link);
    }
    return error;
}

int link_allow_access(struct verbs_link *link, bool allowed)
{
    if (link->exposed == allowed)
        return 0;
    struct ibv_qp_attr change = {.qp_state = IBV_QPS_RTS,
                                 .qp_access_flags =
                                     allowed ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0};
    int error = ibv_modify_qp(link->qp, &change, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
    if (!error)
        link->exposed = allowed;
    return error;
}

void link_break(struct verbs_link *link, int status, const char *what, const char *why)
{
    if (link->state == LINK_LINGERING) {
        link_stop(link);
    } else if (link->state < LINK_BROKEN) {
        link->state = LINK_BROKEN;
        link->outer.port->host->broken(&link->outer, status, "%s: %s: %s", link->port->adapter.name, what,
                                       why);
    }
}

void link_refused(struct verbs_link *link, enum refusal refusal)
{
    if (refusal == REFUSAL_NONE)
        link_break(link, TP_ERR_PEER_CLOSED, "disconnected", "the peer closed the link");
    else if (refusal == REFUSAL_WRONG_IDENTITY)
        link_break(link, TP_ERR_PEER_DEAD, "refused", "the peer does not listen at that address");
    else if (refusal == REFUSAL_BUSY)
        link_break(link, TP_RETRY, "refused", "the peer has no queue pair to spare");
    else if (refusal == REFUSAL_RESOURCES)
        link_break(link, TP_ERR_UNREACHABLE, "refused",
                   "the peer cannot make a queue pair; check its memlock limit and its adapter's max_qp");
    else
        link_break(link, TP_ERR_PROTOCOL, "refused", "the peer has another version of this provider");
}

static void advance_closing_after(struct verbs_link *link, unsigned milliseconds)
{
    link->closing_due_ns = link->outer.port->host->now_ns() + milliseconds * TP_MILLISECOND;
    tp_timer_by(link->outer.port, link->closing_due_ns);
}

void link_stop(struct verbs_link *link)
{
    if (link->state == LINK_DRAINING)
        return;
    link->state = LINK_DRAINING;
    ibv_modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    link_drop_work(link);
    connector.send_disconnect(link);
    advance_closing_after(link, DISCONNECT_PAUSE_MS);
}

void link_disconnect(tp_link *outer)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    bool linger = link->transfers == 0 && !link_delivered(outer) && link->state == LINK_READY &&
                  link_allow_access(link, false) == 0;
    link->port->open_links--;
    LIST_INSERT_HEAD(&link->port->closing, link, closing);
    if (linger) {
        link->state = LINK_LINGERING;
        advance_closing_after(link, LINGER_MS);
    } else {
        link_stop(link);
        if (!link->connected)
            link_destroy(link);
    }
}

/* On some adapters, destroying a queue pair discards its completions, and the shared receive buffers that
 * they name are lost. Not all adapters report the last completion. So a queue pair is destroyed only after
 * the repeated disconnects, and after the timer has drained the completion queue. */
void link_advance_closing(struct verbs_link *link, uint64_t now)
{
    if (now < link->closing_due_ns) {
        tp_timer_by(link->outer.port, link->closing_due_ns);
    } else if (link->state == LINK_LINGERING) {
        link_stop(link);
    } else if (++link->disconnects_sent < DISCONNECT_REPEATS) {
        connector.send_disconnect(link);
        advance_closing_after(link, DISCONNECT_PAUSE_MS);
    } else {
        link_destroy(link);
    }
}

void link_destroy(struct verbs_link *link)
{
    if (link->state == LINK_DRAINING)
        LIST_REMOVE(link, closing);
    else
        link->port->open_links--;
    connector.free_link(link);
    HASH_DEL(link->port->links, link);
    ibv_destroy_qp(link->qp);
    window_close(link);
    free(link->partial);
    free(link);
}
