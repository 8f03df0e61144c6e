/* The scif provider: a host and its Xeon Phi cards, over PCIe. This file has its table and the listener. */
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "scif.h"

/* A full backlog refuses a connection just as a dead peer does, so BACKLOG is larger than any job that fits
 * on one host. */
enum { BACKLOG = 4096, IDLE_POLLS_MAX = 1000, FENCE_POLL_NS = 100000 };

static const tp_setting settings[] = {{"TRANSPORT_SCIF_BULK_MINIMUM", TP_SETTING_NUMBER, "16K", 1024,
                                       UINT64_MAX, "the least payload that scif moves by DMA"},
                                      {0}};

static void on_listener(tp_watch *listener, uint32_t events)
{
    (void)events;
    struct scif_port *port = TP_CONTAINER_OF(listener, struct scif_port, listener);
    for (int i = 0; i < TP_ACCEPT_BATCH; i++) {
        struct scif_address peer;
        int endpoint;
        if (port->library.scif_accept(listener->fd, &peer, &endpoint, 0) != 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
                tp_accept_pause(port->base, listener);
            return;
        }
        struct scif_link *link = link_new(port, endpoint, peer, LINK_OPEN);
        if (link)
            port->base->host->accepted(&link->base);
        else
            port->library.scif_close(endpoint);
    }
}

static int start_listening(struct scif_port *port)
{
    tp_port *base = port->base;
    const struct scif_library *library = &port->library;
    int endpoint = library->scif_open();
    if (endpoint < 0)
        return base->host->fail(base, errno == ENOENT || errno == ENODEV ? TP_ERR_ABSENT : TP_ERR_SYSTEM,
                                "cannot open the SCIF device: %s", strerror(errno));
    port->listener = (tp_watch){.ready = on_listener, .fd = endpoint};
    uint16_t first_node;
    int number = library->scif_bind(endpoint, 0);
    if (number < 0 || library->scif_get_nodeIDs(&first_node, 1, &port->address.node) < 0 ||
        library->scif_listen(endpoint, BACKLOG) < 0 ||
        base->host->watch(base, &port->listener, EPOLLIN) != TP_OK) {
        int error = errno;
        library->scif_close(endpoint);
        return base->host->fail(base, TP_ERR_SYSTEM, "cannot listen on SCIF: %s; check micctrl --status",
                                strerror(error));
    }
    port->address.port = (uint16_t)number;
    return TP_OK;
}

static int open_port(tp_port *base)
{
    struct scif_port *port = calloc(1, sizeof *port);
    if (!port)
        return base->host->fail(base, TP_ERR_MEMORY, "out of memory");
    port->base = base;
    int status = library_load(base, &port->library);
    if (status == TP_OK)
        status = start_listening(port);
    if (status != TP_OK) {
        free(port);
        return status;
    }
    base->state = port;
    base->frame_size = FRAME_SIZE;
    base->eager_limit = FRAME_SIZE;
    base->bulk_minimum = base->host->number(base, "TRANSPORT_SCIF_BULK_MINIMUM");
    snprintf(base->description, sizeof base->description, "SCIF node %u port %u", port->address.node,
             port->address.port);
    return TP_OK;
}

static void close_port(tp_port *base)
{
    struct scif_port *port = base->state;
    base->host->watch(base, &port->listener, 0);
    port->library.scif_close(port->listener.fd);
    free(port);
}

static int write_route(tp_port *base, unsigned char *route, size_t room)
{
    const struct scif_port *port = base->state;
    struct scif_address wire = {htole16(port->address.node), htole16(port->address.port)};
    if (room < sizeof wire)
        return -1;
    memcpy(route, &wire, sizeof wire);
    return sizeof wire;
}

static int progress(tp_port *base)
{
    struct scif_port *port = base->state;
    struct scif_link *link;
    int ended = 0;
    if (port->transfer_count) {
        LIST_FOREACH (link, &port->links, siblings)
            ended += transfer_progress(link);
    } else if (++port->idle_polls > IDLE_POLLS_MAX) {
        base->polling = 0;
    }
    return ended;
}

/* A fence makes no descriptor ready, so transfers under way are polled by the timer. */
static int arm(tp_port *base)
{
    struct scif_port *port = base->state;
    if (port->transfer_count)
        tp_timer_within(base, FENCE_POLL_NS);
    int status = port->room_appeared ? TP_RETRY : TP_OK;
    port->room_appeared = false;
    return status;
}

static void on_timer(tp_port *base)
{
    struct scif_port *port = base->state;
    tp_accept_resume(base, &port->listener);
}

const tp_provider tp_provider_entry = {
    .size = sizeof(tp_provider),
    .abi_major = TP_PROVIDER_ABI_MAJOR,
    .abi_minor = TP_PROVIDER_ABI_MINOR,
    .name = "scif",
    .settings = settings,
    .open = open_port,
    .close = close_port,
    .route = write_route,
    .connect = connect_start,
    .disconnect = link_disconnect,
    .reserve = link_reserve,
    .commit = link_commit,
    .flush = link_flush,
    .progress = progress,
    .arm = arm,
    .timer = on_timer,
    .delivered = link_delivered,
    .expose = transfer_expose,
    .conceal = transfer_conceal,
    .get = transfer_get,
    .put = transfer_put,
};
