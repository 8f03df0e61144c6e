/* verbs-cm: connects queue pairs through librdmacm, by IP address.
 *
 * The provider makes the queue pairs itself. librdmacm would make them on one device context for the whole
 * process, where two endpoints would take each other's asynchronous events, and which a forked child would
 * share with its parent. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "cm_listener.h"

enum {
    PORT_SIZE = sizeof(in_port_t),
    ADDRESS_MS = 200,
    ROUTE_MS = 4000,
    EVENTS_AT_ONCE = 16,
    REJECTED_NO_LISTENER = 8, /* the InfiniBand CM's "invalid service ID" */
    REJECTED_BY_CONSUMER = 28,
    TRIES = 7
};

/* The private data of a request, a reply and a rejection. */
struct __attribute__((packed)) private_data {
    uint8_t refusal;
    struct link_parameters parameters;
    unsigned char identity[TP_IDENTITY_SIZE]; /* a request's: whom it is for */
};

struct cm_link {
    struct verbs_link base;
    struct rdma_cm_id *id;
    union ip_address far; /* of an outgoing link */
    unsigned char identity[TP_IDENTITY_SIZE];
};

struct cm_port {
    struct verbs_port base;
    struct listener listener;
    tp_watch watch;
    uint8_t traffic_class;
};

/* Sends the request or the reply, by rdma_connect() or rdma_accept(). Returns 0 or an errno value. */
static int send_private_data(struct cm_link *link, uint8_t reads,
                             int (*send)(struct rdma_cm_id *, struct rdma_conn_param *))
{
    struct private_data private_data = {.parameters = parameters_of(&link->base)};
    memcpy(private_data.identity, link->identity, TP_IDENTITY_SIZE);
    struct rdma_conn_param connection = {.private_data = &private_data,
                                         .private_data_len = sizeof private_data,
                                         .responder_resources = reads,
                                         .initiator_depth = reads,
                                         .retry_count = TRIES,
                                         .rnr_retry_count = TRIES,
                                         .srq = link->base.port->has_shared_queues,
                                         .qp_num = link->base.number};
    return send(link->id, &connection) == 0 ? 0 : errno;
}

static int connect_qp(struct cm_link *link, const struct link_parameters *parameters)
{
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT}, path = {.qp_state = IBV_QPS_RTR},
                       sending = {.qp_state = IBV_QPS_RTS};
    int mask;
    if (rdma_init_qp_attr(link->id, &initial, &mask) != 0 || rdma_init_qp_attr(link->id, &path, &mask) != 0 ||
        rdma_init_qp_attr(link->id, &sending, &mask) != 0)
        return errno;
    path.pkey_index = initial.pkey_index;
    path.sq_psn = sending.sq_psn;
    link->base.outer.reached = true;
    return link_connect_qp(&link->base, path, parameters);
}

static void take_request(struct cm_port *port, struct rdma_cm_id *id, const struct private_data *private_data)
{
    enum refusal refusal =
        check_connect_request(&port->base, private_data->identity, &private_data->parameters);
    struct cm_link *link = NULL;
    if (!refusal && port_open_queues(&port->base) == TP_OK)
        link = (struct cm_link *)link_create(&port->base, sizeof *link);
    if (link) {
        link->id = id;
        id->context = link;
        uint8_t reads = MIN(port->base.reads, private_data->parameters.reads);
        if (connect_qp(link, &private_data->parameters) == 0 &&
            send_private_data(link, reads, rdma_accept) == 0) {
            port->base.outer->host->accepted(&link->base.outer);
            return;
        }
    }
    struct private_data rejection = {.refusal = (uint8_t)(refusal ? refusal
                                                          : link  ? REFUSAL_RESOURCES
                                                                  : refusal_for_shortage(&port->base))};
    rdma_reject(id, &rejection, sizeof rejection);
    if (link)
        link_destroy(&link->base);
    else
        rdma_destroy_id(id);
}

static void take_rejection(struct verbs_link *link, int reason, enum refusal refusal)
{
    if (reason == REJECTED_NO_LISTENER)
        link_refused(link, REFUSAL_WRONG_IDENTITY);
    else if (reason == REJECTED_BY_CONSUMER && refusal)
        link_refused(link, refusal);
    else
        link_break(link, TP_ERR_TIMEOUT, "rejected", "the peer gave up waiting");
}

/* The kernel can miss a neighbour's answer that comes at once, and then looks again only at the timeout. So
 * the timeout is short, and the lookup is repeated until the host gives up. Returns 0 or an errno value. */
static int resolve_address(struct cm_link *link)
{
    union ip_address near = ((struct cm_port *)link->base.port)->listener.address;
    return rdma_resolve_addr(link->id, &near.any, &link->far.any, ADDRESS_MS) == 0 ? 0 : errno;
}

static int error_of(const struct rdma_cm_event *event)
{
    return event->status < 0 ? -event->status : EHOSTUNREACH;
}

/* Takes the next step of a connection. Returns 0 or an errno value. */
static int advance(struct cm_link *link, const struct rdma_cm_event *event,
                   const struct private_data *private_data)
{
    struct verbs_link *base = &link->base;
    int error;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_ERROR:
        return event->status == -ETIMEDOUT ? resolve_address(link) : error_of(event);
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return rdma_resolve_route(link->id, ROUTE_MS) == 0 ? 0 : errno;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return send_private_data(link, base->port->reads, rdma_connect);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        if ((error = parameters_acceptable(&private_data->parameters)
                         ? connect_qp(link, &private_data->parameters)
                         : EPROTO))
            return error;
        base->state = LINK_READY;
        return rdma_establish(link->id) == 0 ? 0 : errno;
    case RDMA_CM_EVENT_ESTABLISHED: /* the first packet may have overtaken it, and the link be closing */
        if (base->state == LINK_CONNECTING)
            base->state = LINK_READY;
        return 0;
    case RDMA_CM_EVENT_REJECTED:
        take_rejection(base, event->status, private_data->refusal);
        return 0;
    case RDMA_CM_EVENT_DISCONNECTED:
        port_drain(base->port);
        link_refused(base, REFUSAL_NONE);
        return 0;
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return 0;
    default:
        return error_of(event);
    }
}

static void event_ready(tp_watch *watch, uint32_t events)
{
    struct cm_port *port = TP_CONTAINER_OF(watch, struct cm_port, watch);
    struct rdma_cm_event *held;
    (void)events;
    for (int i = 0; i < EVENTS_AT_ONCE && rdma_get_cm_event(port->listener.channel, &held) == 0; i++) {
        /* Destroying an ID waits until its events are acknowledged, so work from a copy. */
        struct rdma_cm_event event = *held;
        struct private_data private_data = {0};
        if (event.param.conn.private_data && event.param.conn.private_data_len >= sizeof private_data)
            memcpy(&private_data, event.param.conn.private_data, sizeof private_data);
        rdma_ack_cm_event(held);

        struct cm_link *link = event.id->context;
        int error;
        port->base.outer->host->log(port->base.outer, TP_LOG_DEBUG, "queue pair %u: %s, status %d",
                                    link ? link->base.number : 0, rdma_event_str(event.event), event.status);
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            take_request(port, event.id, &private_data);
        else if (link && link->base.state != LINK_BROKEN && link->base.state != LINK_DRAINING &&
                 (error = advance(link, &event, &private_data)))
            link_break(&link->base, error == ETIMEDOUT ? TP_ERR_TIMEOUT : TP_ERR_UNREACHABLE,
                       rdma_event_str(event.event), strerror(error));
    }
}

/* ---- The data path's calls ---- */

/* Destroying the ID has the kernel tell the far side, and repeat it as needed. */
static void destroy_id(struct verbs_link *base)
{
    struct cm_link *link = (struct cm_link *)base;
    if (link->id)
        rdma_destroy_id(link->id);
    link->id = NULL;
}

static void close_listener(struct verbs_port *base)
{
    struct cm_port *port = (struct cm_port *)base;
    if (port->listener.id)
        rdma_destroy_id(port->listener.id);
    if (port->listener.channel) {
        port_unwatch(base, &port->watch, &port->listener.channel->fd);
        rdma_destroy_event_channel(port->listener.channel);
    }
}

const struct connector connector = {
    .send_disconnect = destroy_id, .free_link = destroy_id, .close = close_listener};

/* ---- The host's calls ---- */

static void *host_part(union ip_address *address, size_t *size)
{
    bool v4 = address->any.sa_family == AF_INET;
    *size = v4 ? sizeof address->v4.sin_addr : sizeof address->v6.sin6_addr;
    return v4 ? (void *)&address->v4.sin_addr : (void *)&address->v6.sin6_addr;
}

/* The queues are made at the first link, so that verbs-cm locks no memory in a job that verbs-ucm serves. */
static int open_on_adapter(struct verbs_port *base, struct adapters *adapters)
{
    struct cm_port *port = (struct cm_port *)base;
    int status = listener_open(base, adapters, &port->listener);
    if (status != TP_OK || (status = port_configure(base)) != TP_OK)
        return status;
    port->traffic_class = port_traffic_class(base);
    char text[INET6_ADDRSTRLEN], *description = base->outer->description;
    size_t size, used = strlen(description);
    inet_ntop(port->listener.address.any.sa_family, host_part(&port->listener.address, &size), text,
              sizeof text);
    snprintf(description + used, sizeof base->outer->description - used, ", %s port %u", text,
             ntohs(rdma_get_src_port(port->listener.id)));
    return port_watch(base, &port->watch, port->listener.channel->fd, event_ready);
}

static int cm_open(tp_port *outer)
{
    return port_create(outer, sizeof(struct cm_port), open_on_adapter);
}

static int cm_route(tp_port *outer, unsigned char *route, size_t room)
{
    struct cm_port *port = outer->state;
    size_t size;
    const void *host = host_part(&port->listener.address, &size);
    uint16_t number = htole16(ntohs(rdma_get_src_port(port->listener.id)));
    if (room < PORT_SIZE + size)
        return -1;
    memcpy(route, &number, PORT_SIZE);
    memcpy(route + PORT_SIZE, host, size);
    return (int)(PORT_SIZE + size);
}

static int cm_connect(tp_port *outer, const unsigned char *identity, const unsigned char *route,
                      size_t length, unsigned index, tp_link **made)
{
    struct cm_port *port = outer->state;
    union ip_address far = port->listener.address;
    size_t size;
    void *host = host_part(&far, &size);
    if (index > 0)
        return TP_NONE;
    if (length != PORT_SIZE + size)
        return outer->host->fail(outer, TP_ERR_UNREACHABLE,
                                 "the peer's address is of another IP version than that of %s",
                                 port->base.adapter.name);
    far.v4.sin_port = htons((uint16_t)(route[0] | route[1] << 8)); /* and sin6_port */
    memcpy(host, route + PORT_SIZE, size);

    struct verbs_link *base;
    int status = link_create_outgoing(&port->base, sizeof(struct cm_link), &base);
    if (status != TP_OK)
        return status;
    struct cm_link *link = (struct cm_link *)base;
    link->far = far;
    memcpy(link->identity, identity, TP_IDENTITY_SIZE);
    uint8_t service = port->traffic_class;
    if (rdma_create_id(port->listener.channel, &link->id, link, RDMA_PS_TCP) != 0 ||
        (service &&
         rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, sizeof service) != 0) ||
        resolve_address(link) != 0) {
        status = port_fail(&port->base, "resolve the peer's address", errno);
        link_destroy(base);
        return status;
    }
    *made = &base->outer;
    return TP_OK;
}

const tp_provider tp_provider_entry = {
    DATAPATH_OPERATIONS, .name = "verbs-cm", .open = cm_open, .route = cm_route, .connect = cm_connect,
};
