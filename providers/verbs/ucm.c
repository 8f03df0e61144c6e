/* verbs-ucm: connects queue pairs by datagrams on one UD queue pair, with no address or route query.
 *
 * The connecting side retransmits a REQUEST until a REPLY comes. It then shows that it is ready with a first
 * packet on the new queue pair, which the adapter itself retransmits. The accepting side answers every
 * REQUEST, but makes a link only for the first. Each end of a link is named by its queue pair's number and
 * its first PSN, which is random, so a late datagram never matches a newer link. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "ucm_address.h"

enum {
    QUEUE_KEY = 0x74707563,
    NUMBER_SIZE = 3, /* queue pair numbers and PSNs have 24 bits */
    NUMBER_MASK = 0xffffff,
    GRH_SIZE = 40, /* precedes every datagram received */
    SEND_SLOTS = 32,
    RECEIVE_SLOTS_MAX = 992,
    UNHEARD_MAX = 48, /* accepted links that have sent nothing yet; the host would drop some of many more */
    UNREACHABLE_MS = 5000,
    SHORT_WAIT_MS = 20,
    FIRST_PAUSE_MS = 150,
    LAST_PAUSE_MS = 1000
};

enum datagram_type { REQUEST = 1, REPLY, CLOSE, WAIT /* the request will be taken later */ };

/* A route, an end and an origin are stored as on the wire, little-endian. */
struct __attribute__((packed)) route {
    uint32_t number; /* of the UD queue pair */
    struct address address;
};

struct __attribute__((packed)) end {
    uint32_t number, psn;
};

struct __attribute__((packed)) origin {
    struct route route;
    struct end end;
};

struct __attribute__((packed)) datagram {
    uint8_t type;
    uint8_t refusal; /* a CLOSE's */
    struct link_parameters parameters;
    struct origin from;
    struct end to;
    unsigned char identity[TP_IDENTITY_SIZE]; /* a REQUEST's: whom it is for */
};

struct slot {
    _Alignas(128) unsigned char header[GRH_SIZE];
    struct datagram datagram;
};

struct ucm_link {
    struct verbs_link base;
    struct end near;
    struct origin far;
    UT_hash_handle by_origin; /* accepted links */

    bool connecting;            /* we have asked, and may have to retransmit */
    bool unheard;               /* we have accepted, and no packet has come on it yet */
    LIST_ENTRY(ucm_link) entry; /* in the port's `connecting` or `unheard` list */
    unsigned char identity[TP_IDENTITY_SIZE];
    uint64_t due_ns, pause_ns;
};

struct handle {
    struct address address;
    struct ibv_ah *ah; /* NULL if the address did not answer */
    uint64_t retry_ns; /* and is not to be tried before this */
    UT_hash_handle hh;
};

struct ucm_port {
    struct verbs_port base;
    struct local_address local;
    struct ibv_qp *qp;
    struct slot
        *slots; /* for sending and then for receiving, since links may hold every one of the port's buffers */
    struct registration *registration;
    unsigned slot_count, sends, next_slot;
    LIST_HEAD(, ucm_link) unheard;
    bool halted;            /* a send failed, and took the queue pair out of RTS */
    struct handle *handles; /* by address; dropped when no send uses them */
    uint64_t keep_handles_ns;
    struct ucm_link *accepted;
    LIST_HEAD(, ucm_link) connecting;
    unsigned short random[3];
};

static uint64_t now_ns(const struct ucm_port *port)
{
    return port->base.outer->host->now_ns();
}

/* ---- Sending datagrams ---- */

static struct handle *add_handle(struct ucm_port *port, const struct address *address)
{
    struct handle *handle = calloc(1, sizeof *handle);
    if (!handle)
        return NULL;
    handle->address = *address;
    HASH_ADD(hh, port->handles, address, sizeof *address, handle);
    tp_timer_within(port->base.outer, LAST_PAUSE_MS * TP_MILLISECOND);
    if (handle->hh.tbl)
        return handle;
    free(handle);
    return NULL;
}

static struct ibv_ah *find_handle(struct ucm_port *port, const struct address *address)
{
    struct handle *handle;
    struct ibv_ah_attr path;
    HASH_FIND(hh, port->handles, address, sizeof *address, handle);
    if (handle && (handle->ah || now_ns(port) < handle->retry_ns))
        return handle->ah;
    if (!address_path(&port->local, address, &path) || (!handle && !(handle = add_handle(port, address))))
        return NULL;
    /* On RoCE, each try of an address that does not answer blocks for a second. One lost
     * lookup proves nothing. */
    handle->ah = ibv_create_ah(port->base.pd, &path);
    if (!handle->ah)
        port->keep_handles_ns = handle->retry_ns =
            now_ns(port) + (handle->retry_ns ? UNREACHABLE_MS * TP_MILLISECOND : 1);
    return handle->ah;
}

static void drop_handles(struct ucm_port *port)
{
    struct handle *handle = port->handles;
    HASH_CLEAR(hh, port->handles);
    for (struct handle *next; handle; handle = next) {
        next = handle->hh.next;
        if (handle->ah)
            ibv_destroy_ah(handle->ah);
        free(handle);
    }
}

/* A datagram that cannot be sent now is dropped, and retransmitted as a lost one is. */
static void send_datagram(struct ucm_port *port, struct datagram datagram, const struct origin *to)
{
    datagram.from.route = (struct route){htole32(port->qp->qp_num), port->local.address};
    datagram.to = to->end;
    struct ibv_ah *ah = port->sends < SEND_SLOTS ? find_handle(port, &to->route.address) : NULL;
    if (!ah)
        return;
    struct datagram *slot = &port->slots[port->next_slot].datagram;
    *slot = datagram;
    struct ibv_sge piece = {(uintptr_t)slot, sizeof *slot, port->registration->region->lkey};
    struct ibv_send_wr *refused,
        request = {.wr_id = REQUEST_DATAGRAM,
                   .sg_list = &piece,
                   .num_sge = 1,
                   .opcode = IBV_WR_SEND,
                   .send_flags = IBV_SEND_SIGNALED,
                   .wr.ud = {ah, le32toh(to->route.number) & NUMBER_MASK, QUEUE_KEY}};
    if (ibv_post_send(port->qp, &request, &refused) == 0) {
        port->sends++;
        port->next_slot = (port->next_slot + 1) % SEND_SLOTS;
    }
}

static void send_for_link(struct ucm_link *link, enum datagram_type type)
{
    struct datagram datagram = {
        .type = (uint8_t)type, .parameters = parameters_of(&link->base), .from.end = link->near};
    memcpy(datagram.identity, link->identity, TP_IDENTITY_SIZE);
    send_datagram((struct ucm_port *)link->base.port, datagram, &link->far);
}

static void refuse(struct ucm_port *port, const struct datagram *received, enum refusal refusal)
{
    send_datagram(port,
                  (struct datagram){.type = CLOSE, .refusal = (uint8_t)refusal, .from.end = received->to},
                  &received->from);
}

/* post_receive() and start_datagrams() return 0 or an errno value. */
static int post_receive(struct ucm_port *port, uint64_t slot)
{
    struct ibv_sge piece = {(uintptr_t)&port->slots[slot], sizeof *port->slots,
                            port->registration->region->lkey};
    struct ibv_recv_wr *refused,
        request = {.wr_id = slot * REQUEST_KINDS + REQUEST_DATAGRAM_RECEIVE, .sg_list = &piece, .num_sge = 1};
    return ibv_post_recv(port->qp, &request, &refused);
}

static int start_datagrams(struct ucm_port *port)
{
    struct ibv_qp_attr change = {.qp_state = IBV_QPS_INIT,
                                 .pkey_index = port->local.pkey_index,
                                 .port_num = port->base.adapter.number,
                                 .qkey = QUEUE_KEY};
    int error =
        ibv_modify_qp(port->qp, &change, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (unsigned slot = SEND_SLOTS; slot < port->slot_count && !error; slot++)
        error = post_receive(port, slot);
    change.qp_state = IBV_QPS_RTR;
    error = error ? error : ibv_modify_qp(port->qp, &change, IBV_QP_STATE);
    change.qp_state = IBV_QPS_RTS;
    return error ? error : ibv_modify_qp(port->qp, &change, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

/* A failed send leaves the UD queue pair in the state SQE, or on Soft-RoCE in ERR. It must be restarted
 * rather than replaced, because its number is in the card. */
static void restart_datagrams(struct ucm_port *port)
{
    struct ibv_qp_attr change = {.cur_qp_state = IBV_QPS_SQE};
    struct ibv_qp_init_attr unused;
    struct ibv_qp_attr now;
    port->halted = false;
    if (ibv_query_qp(port->qp, &now, IBV_QP_STATE, &unused) != 0 || now.qp_state == IBV_QPS_RTS)
        return;
    change.qp_state = now.qp_state == IBV_QPS_SQE ? IBV_QPS_RTS : IBV_QPS_RESET;
    if (ibv_modify_qp(port->qp, &change,
                      IBV_QP_STATE | (now.qp_state == IBV_QPS_SQE ? IBV_QP_CUR_STATE : 0)) == 0 &&
        change.qp_state == IBV_QPS_RESET)
        start_datagrams(port);
}

/* ---- Links ---- */

static void assign_local_end(struct ucm_port *port, struct ucm_link *link)
{
    link->near =
        (struct end){htole32(link->base.number), htole32((uint32_t)nrand48(port->random) & NUMBER_MASK)};
}

static int connect_qp(struct ucm_port *port, struct ucm_link *link, const struct datagram *datagram)
{
    link->far.end = datagram->from.end;
    struct ibv_qp_attr path = {.pkey_index = port->local.pkey_index,
                               .path_mtu = IBV_MTU_4096,
                               .dest_qp_num = le32toh(link->far.end.number) & NUMBER_MASK,
                               .rq_psn = le32toh(link->far.end.psn) & NUMBER_MASK,
                               .sq_psn = le32toh(link->near.psn)};
    if (!address_path(&port->local, &link->far.route.address, &path.ah_attr))
        return EAFNOSUPPORT;
    link->base.outer.reached = true;
    return link_connect_qp(&link->base, path, &datagram->parameters);
}

static void request(struct ucm_port *port, struct ucm_link *link)
{
    send_for_link(link, REQUEST);
    /* Jitter, so that a job's ranks do not all retransmit at once. */
    link->due_ns = now_ns(port) + link->pause_ns / 2 + (uint64_t)nrand48(port->random) % (link->pause_ns / 2);
    link->pause_ns = MIN(2 * link->pause_ns, LAST_PAUSE_MS * TP_MILLISECOND);
}

static void stop_connecting(struct ucm_link *link)
{
    if (link->connecting)
        LIST_REMOVE(link, entry);
    link->connecting = false;
}

/* Retransmits the REQUEST or, once connected, makes sure that the accepting side gets a first packet. That is
 * usually the host's first frame, and otherwise an empty packet. */
static void advance_connect(struct ucm_port *port, struct ucm_link *link)
{
    if (link->base.state == LINK_CONNECTING) {
        if (port->sends < SEND_SLOTS)
            request(port, link);
        return;
    }
    stop_connecting(link);
    if (link->base.state == LINK_READY && link->base.planned == 0)
        link_send_empty(&link->base);
}

static void accept_request(struct ucm_port *port, const struct datagram *datagram)
{
    struct ucm_link *link = (struct ucm_link *)link_create(&port->base, sizeof *link);
    int error = ENOMEM;
    enum refusal refusal = link ? REFUSAL_RESOURCES : refusal_for_shortage(&port->base);
    if (link) {
        assign_local_end(port, link);
        link->far = datagram->from;
        if ((error = connect_qp(port, link, datagram)) == 0)
            HASH_ADD(by_origin, port->accepted, far, sizeof link->far, link);
        if (link->by_origin.tbl) {
            link->unheard = true;
            LIST_INSERT_HEAD(&port->unheard, link, entry);
            send_for_link(link, REPLY);
            port->base.outer->host->accepted(&link->base.outer);
            return;
        }
        link_destroy(&link->base);
    }
    /* ETIMEDOUT is a lost neighbour lookup, which the retransmitted request will repeat. */
    if (error != ETIMEDOUT && !port->base.closed)
        refuse(port, datagram, refusal);
}

static void stop_awaiting(struct ucm_link *link)
{
    if (link->unheard)
        LIST_REMOVE(link, entry);
    link->unheard = false;
}

static unsigned count_unheard(struct ucm_port *port)
{
    unsigned count = 0;
    for (struct ucm_link *link = LIST_FIRST(&port->unheard), *next; link; link = next) {
        next = LIST_NEXT(link, entry);
        if (link->base.state != LINK_CONNECTING)
            stop_awaiting(link);
        count += link->unheard;
    }
    return count;
}

static void take_request(struct ucm_port *port, const struct datagram *datagram)
{
    enum refusal refusal = check_connect_request(&port->base, datagram->identity, &datagram->parameters);
    struct ucm_link *link;
    HASH_FIND(by_origin, port->accepted, &datagram->from, sizeof datagram->from, link);
    if (link)
        send_for_link(link, link->base.state == LINK_DRAINING ? CLOSE : REPLY);
    else if (refusal)
        refuse(port, datagram, refusal);
    else if (count_unheard(port) >= UNHEARD_MAX)
        send_datagram(port, (struct datagram){.type = WAIT}, &datagram->from);
    else
        accept_request(port, datagram);
}

static void take_answer(struct ucm_port *port, struct ucm_link *link, const struct datagram *datagram)
{
    struct verbs_link *base = &link->base;
    int error;
    if (datagram->type == CLOSE) {
        link_refused(base, datagram->refusal);
    } else if (datagram->type == WAIT) {
        base->outer.reached = true;
    } else if (datagram->type != REPLY || !parameters_acceptable(&datagram->parameters)) {
        link_refused(base, REFUSAL_VERSION);
    } else if ((error = connect_qp(port, link, datagram))) {
        link_break(base, error == ETIMEDOUT ? TP_ERR_TIMEOUT : TP_ERR_UNREACHABLE, "cannot connect",
                   strerror(error));
    } else {
        base->state = LINK_READY;
        link->due_ns = MIN(link->due_ns, now_ns(port) + SHORT_WAIT_MS * TP_MILLISECOND);
        tp_timer_by(port->base.outer, link->due_ns);
    }
}

static void take_datagram(struct ucm_port *port, const struct datagram *datagram)
{
    if (datagram->type == REQUEST) {
        take_request(port, datagram);
        return;
    }
    struct ucm_link *link = (struct ucm_link *)link_find(&port->base, le32toh(datagram->to.number));
    if (link && link->near.psn != datagram->to.psn)
        link = NULL;
    bool matches_far_end = link && memcmp(&link->far.end, &datagram->from.end, sizeof link->far.end) == 0;
    if (link && link->connecting && link->base.state == LINK_CONNECTING)
        take_answer(port, link, datagram);
    else if (matches_far_end && datagram->type == CLOSE)
        link_refused(&link->base, REFUSAL_NONE);
    else if (!matches_far_end && datagram->type == REPLY)
        refuse(port, datagram, REFUSAL_NONE);
}

/* ---- The data path's calls ---- */

static void take_completion(struct verbs_port *base, const struct ibv_wc *completion)
{
    struct ucm_port *port = (struct ucm_port *)base;
    bool good = completion->status == IBV_WC_SUCCESS;
    if (completion->wr_id % REQUEST_KINDS == REQUEST_DATAGRAM) {
        port->sends--;
    } else if (completion->status !=
               IBV_WC_WR_FLUSH_ERR) { /* flushed receives are posted again at the restart */
        struct datagram datagram = port->slots[completion->wr_id / REQUEST_KINDS].datagram;
        post_receive(port, completion->wr_id / REQUEST_KINDS);
        if (good && completion->byte_len >= GRH_SIZE + sizeof datagram)
            take_datagram(port, &datagram);
    }
    port->halted |= !good;
    if (port->halted && port->sends == 0)
        restart_datagrams(port);
}

static void send_close(struct verbs_link *base)
{
    struct ucm_link *link = (struct ucm_link *)base;
    stop_connecting(link);
    if (base->connected)
        send_for_link(link, CLOSE);
}

static void remove_accepted(struct verbs_link *base)
{
    struct ucm_link *link = (struct ucm_link *)base;
    stop_awaiting(link);
    if (link->by_origin.tbl)
        HASH_DELETE(by_origin, ((struct ucm_port *)base->port)->accepted, link);
}

static void advance_connects(struct verbs_port *base, uint64_t now)
{
    struct ucm_port *port = (struct ucm_port *)base;
    if (port->sends == 0 && LIST_EMPTY(&port->connecting) && LIST_EMPTY(&base->closing) &&
        now >= port->keep_handles_ns)
        drop_handles(port);
    for (struct ucm_link *link = LIST_FIRST(&port->connecting), *next; link; link = next) {
        next = LIST_NEXT(link, entry);
        if (link->due_ns <= now)
            advance_connect(port, link);
        if (link->connecting)
            tp_timer_by(base->outer, MAX(link->due_ns, now + TP_MILLISECOND));
    }
    if (port->handles)
        tp_timer_by(base->outer, now + LAST_PAUSE_MS * TP_MILLISECOND);
}

static void close_datagrams(struct verbs_port *base)
{
    struct ucm_port *port = (struct ucm_port *)base;
    /* Give the last CLOSE datagrams time to leave. */
    uint64_t deadline = now_ns(port) + SHORT_WAIT_MS * TP_MILLISECOND;
    while (port->sends > 0 && now_ns(port) < deadline)
        port_progress(base->outer);
    if (port->qp)
        ibv_destroy_qp(port->qp);
    drop_handles(port);
    registration_release(port->registration);
    free(port->slots);
}

const struct connector connector = {send_close, remove_accepted, close_datagrams, take_completion,
                                    advance_connects};

/* ---- The host's calls ---- */

static int choose_adapter(struct ucm_port *port, struct adapters *adapters)
{
    tp_port *outer = port->base.outer;
    adapters_match(adapters, outer->device, outer->device_port);
    int status = adapters_assess(outer, adapters);
    if (status == TP_OK)
        status = buffers_check_limit(outer);
    while (status == TP_OK && (status = port_open_device(&port->base, adapters)) == TP_OK) {
        if ((status = address_choose(&port->base, &port->local)) != TP_NONE)
            return status;
        status = TP_OK;
    }
    if (status == TP_NONE)
        return outer->host->fail(outer, TP_ERR_ABSENT,
                                 "%s has no IP address that TRANSPORT_INTERFACES allows",
                                 port->base.adapter.name);
    return status;
}

static int open_on_adapter(struct verbs_port *base, struct adapters *adapters)
{
    struct ucm_port *port = (struct ucm_port *)base;
    int status = choose_adapter(port, adapters);
    if (status != TP_OK || (status = port_configure(base)) != TP_OK)
        return status;
    /* The datagram slots take a thirty-second of the memory that the port's buffers may. */
    size_t room = base->buffers.most * base->buffers.packet_size / 32 / sizeof *port->slots;
    base->datagram_completions = port->slot_count =
        SEND_SLOTS + (unsigned)MIN(MAX(room, SEND_SLOTS), RECEIVE_SLOTS_MAX);
    if ((status = port_open_queues(base)) != TP_OK)
        return status;
    memcpy(port->random, base->outer->identity, sizeof port->random);
    size_t size = roundup(port->slot_count * sizeof *port->slots, tp_page_size());
    port->slots = aligned_alloc(tp_page_size(), size);
    if (!port->slots ||
        !(port->registration = registration_create(base, port->slots, size, IBV_ACCESS_LOCAL_WRITE)))
        return port_fail(base, "register datagrams", errno);
    port->qp = ibv_create_qp(base->pd,
                             &(struct ibv_qp_init_attr){.send_cq = base->cq,
                                                        .recv_cq = base->cq,
                                                        .cap = {.max_send_wr = SEND_SLOTS,
                                                                .max_recv_wr = port->slot_count - SEND_SLOTS,
                                                                .max_send_sge = 1,
                                                                .max_recv_sge = 1},
                                                        .qp_type = IBV_QPT_UD});
    int error = port->qp ? start_datagrams(port) : errno;
    return error ? port_fail(base, "make a UD queue pair", error) : TP_OK;
}

static int ucm_open(tp_port *outer)
{
    return port_create(outer, sizeof(struct ucm_port), open_on_adapter);
}

static int ucm_route(tp_port *outer, unsigned char *route, size_t room)
{
    const struct ucm_port *port = outer->state;
    const struct address *address = &port->local.address;
    uint32_t number = htole32(port->qp->qp_num);
    if (room < (size_t)NUMBER_SIZE + address->length)
        return -1;
    memcpy(route, &number, NUMBER_SIZE);
    memcpy(route + NUMBER_SIZE, address->bytes, address->length);
    return NUMBER_SIZE + address->length;
}

static int ucm_connect(tp_port *outer, const unsigned char *identity, const unsigned char *route,
                       size_t length, unsigned index, tp_link **made)
{
    struct ucm_port *port = outer->state;
    if (index > 0)
        return TP_NONE;
    if (length != (size_t)NUMBER_SIZE + port->local.address.length)
        return outer->host->fail(outer, TP_ERR_UNREACHABLE,
                                 "the peer's adapter is on another kind of network than %s",
                                 outer->description);
    struct verbs_link *base;
    int status = link_create_outgoing(&port->base, sizeof(struct ucm_link), &base);
    if (status != TP_OK)
        return status;
    struct ucm_link *link = (struct ucm_link *)base;
    assign_local_end(port, link);
    memcpy(&link->far.route, route, NUMBER_SIZE);
    link->far.route.address.length = port->local.address.length;
    memcpy(link->far.route.address.bytes, route + NUMBER_SIZE, length - NUMBER_SIZE);
    memcpy(link->identity, identity, TP_IDENTITY_SIZE);
    link->connecting = true;
    LIST_INSERT_HEAD(&port->connecting, link, entry);
    link->pause_ns = FIRST_PAUSE_MS * TP_MILLISECOND;
    advance_connect(port, link);
    tp_timer_by(port->base.outer, MAX(link->due_ns, 1));
    *made = &base->outer;
    return TP_OK;
}

const tp_provider tp_provider_entry = {
    DATAPATH_OPERATIONS, .name = "verbs-ucm", .open = ucm_open, .route = ucm_route, .connect = ucm_connect,
};
