/* Opening and closing an adapter, with the queues that all links share. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "datapath.h"

enum { INLINE_WANTED = 220, READS_WANTED = 8, EAGER_LIMIT = 32 << 10, CLOSE_WAIT_MS = 100 };

/* Inline sends save a DMA read, which Soft-RoCE does not have, and a larger size would double its queue
 * slots. */
enum { SOFT_ROCE_VENDOR = 0xffffff, SOFT_ROCE_INLINE = 48 };

const tp_setting port_settings[] = {
    {"TRANSPORT_VERBS_MEMORY", TP_SETTING_NUMBER, "4M", 16 << 10, 1 << 30,
     "Bytes of registered buffers for each verbs entry; fewer are used under a low memlock limit"},
    {"TRANSPORT_VERBS_PACKET_SIZE", TP_SETTING_NUMBER, "16K", PACKET_MIN, 64 << 10, "Bytes in each buffer"},
    {"TRANSPORT_VERBS_REGISTER_MIN", TP_SETTING_NUMBER, "256K", 0, UINT64_MAX,
     "The shortest transfer worth registering its memory for; shorter ones are copied unless pinned"},
    {"TRANSPORT_VERBS_RETRY_MS", TP_SETTING_NUMBER, "7000", 1, 3600000,
     "The least time for which the adapter retransmits to a silent peer before the link counts as broken"},
    {"TRANSPORT_VERBS_TRAFFIC_CLASS", TP_SETTING_NUMBER, "0", 0, 255,
     "The traffic class of RoCE packets (four times the DSCP), and the type of service of verbs-cm"},
    {"TRANSPORT_VERBS_SERVICE_LEVEL", TP_SETTING_NUMBER, "0", 0, 15, "The service level of verbs-ucm"},
    {"TRANSPORT_VERBS_MTU", TP_SETTING_NUMBER, "4K", 256, 4096,
     "The largest path MTU, for a switch that carries less than the adapters do"},
    {"TRANSPORT_VERBS_PKEY", TP_SETTING_TEXT, "auto", 0, 0,
     "The partition key of verbs-ucm, such as 0x8001; auto is the first in the port's table"},
    {"TRANSPORT_VERBS_GID_INDEX", TP_SETTING_TEXT, "auto", 0, 0,
     "The GID of verbs-ucm; auto prefers RoCE v2, then IPv4, and on InfiniBand uses the LID alone"},
    {0},
};

int port_fail(struct verbs_port *port, const char *what, int error)
{
    return port->outer->host->fail(port->outer, TP_ERR_SYSTEM, "%s: cannot %s: %s%s", port->adapter.name,
                                   what, strerror(error),
                                   error == ENOMEM ? " (is the memlock limit, `ulimit -l`, used up?)" : "");
}

int port_create(tp_port *outer, size_t size, int (*open)(struct verbs_port *, struct adapters *))
{
    struct adapters adapters;
    int status = adapters_list(outer, &adapters);
    if (status != TP_OK)
        return status;
    struct verbs_port *port = outer->state = calloc(1, size);
    if (!port)
        return outer->host->fail(outer, TP_ERR_MEMORY, "out of memory");
    port->outer = outer;
    port->claim = -1;
    TAILQ_INIT(&port->pins);
    status = open(port, &adapters);
    if (status != TP_OK)
        port_close(outer);
    return status;
}

/* Both the host and libibverbs want to close this descriptor. The host gets the original, and the library a
 * duplicate. */
static void release_keeping_copy(const tp_host *host, int *fd)
{
    int copy = fcntl(*fd, F_DUPFD_CLOEXEC, 0);
    host->release(*fd);
    *fd = copy;
}

int port_watch(struct verbs_port *port, tp_watch *watch, int fd, void (*ready)(tp_watch *, uint32_t))
{
    const tp_host *host = port->outer->host;
    *watch = (tp_watch){.ready = ready, .fd = host->adopt(fd)};
    if (fcntl(watch->fd, F_SETFL, O_NONBLOCK) != 0 || host->watch(port->outer, watch, EPOLLIN) != TP_OK)
        return port_fail(port, "watch for events", errno);
    return TP_OK;
}

void port_unwatch(struct verbs_port *port, tp_watch *watch, int *fd)
{
    if (!watch->ready)
        return;
    port->outer->host->watch(port->outer, watch, 0);
    release_keeping_copy(port->outer->host, fd);
}

static void close_device(struct verbs_port *port)
{
    if (port->context) {
        release_keeping_copy(port->outer->host, &port->context->cmd_fd);
        ibv_close_device(port->context);
    }
    port->context = NULL;
    port->outer->host->release(port->claim);
    port->claim = -1;
}

int port_open_device(struct verbs_port *port, struct adapters *adapters)
{
    close_device(port);
    const struct adapter *adapter =
        adapters_choose(port->outer, adapters, tp_provider_entry.name, &port->claim);
    if (!adapter)
        return TP_NONE;
    port->adapter = *adapter;
    /* ibv_fork_init() does nothing from Linux 5.12 on, where a child gets copies of registered pages. */
    port->fork_safe = ibv_fork_init() == 0;
    if (!port->fork_safe)
        port->outer->host->log(port->outer, TP_LOG_WARN,
                               "verbs copies every message, since a fork could corrupt "
                               "registered memory on this kernel; set RDMAV_FORK_SAFE=1");

    struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
    if (!devices)
        return port_fail(port, "list the adapters", errno);
    while (*device && strcmp(ibv_get_device_name(*device), adapter->name) != 0)
        device++;
    int status = TP_OK;
    if (!*device)
        status = port->outer->host->fail(port->outer, TP_ERR_SYSTEM,
                                         "libibverbs has no driver for %s; install ibverbs-providers",
                                         adapter->name);
    else if (!(port->context = ibv_open_device(*device)))
        status = port_fail(port, "open its file in /dev/infiniband", errno);
    ibv_free_device_list(devices);
    if (status != TP_OK)
        return status;
    port->outer->host->adopt(port->context->cmd_fd);
    int error = ibv_query_port(port->context, adapter->number, &port->attributes);
    return error ? port_fail(port, "query the port", error) : TP_OK;
}

/* The adapter sends a packet seven times in all, and waits 4.096 us << ack_timeout after each. */
static uint8_t ack_timeout_for(uint64_t budget_ms)
{
    uint8_t exponent = 1;
    while (7 * (UINT64_C(4096) << exponent) < budget_ms * TP_MILLISECOND)
        exponent++;
    return exponent;
}

static void advertise(struct verbs_port *port)
{
    tp_port *outer = port->outer;
    outer->flags = TP_PORT_NEEDS_WITNESS;
    outer->frame_size = port->buffers.packet_size - LENGTH_SIZE;
    outer->eager_limit = EAGER_LIMIT;
    outer->bulk_minimum = BULK_MINIMUM;
    outer->distance = port->adapter.distance;
    snprintf(outer->description, sizeof outer->description, "%s port %u", port->adapter.name,
             port->adapter.number);
}

int port_configure(struct verbs_port *port)
{
    tp_port *outer = port->outer;
    struct ibv_device_attr device;
    int error = ibv_query_device(port->context, &device);
    if (error)
        return port_fail(port, "query the device", error);
    if (device.max_srq == 0)
        return outer->host->fail(outer, TP_ERR_UNSUPPORTED, "%s has no shared receive queues",
                                 port->adapter.name);
    port->most_completions = device.max_cqe;
    port->most_receives = (unsigned)MIN(device.max_srq_wr - 1, device.max_cqe / 4);
    port->inline_size = device.vendor_id == SOFT_ROCE_VENDOR ? SOFT_ROCE_INLINE : INLINE_WANTED;
    port->reads = (uint8_t)MIN(READS_WANTED, MIN(device.max_qp_rd_atom, device.max_qp_init_rd_atom));
    port->ack_timeout = ack_timeout_for(outer->host->number(outer, "TRANSPORT_VERBS_RETRY_MS"));
    port->mtu = port->attributes.active_mtu;
    while (128U << port->mtu > outer->host->number(outer, "TRANSPORT_VERBS_MTU"))
        port->mtu--;
    port->register_minimum = outer->host->number(outer, "TRANSPORT_VERBS_REGISTER_MIN");
    buffers_plan(port);
    advertise(port);

    if (!(port->pd = ibv_alloc_pd(port->context)))
        return port_fail(port, "make a protection domain", errno);
    if (!(port->channel = ibv_create_comp_channel(port->context)))
        return port_fail(port, "make a completion channel", errno);
    int status = port_watch(port, &port->completion_watch, port->channel->fd, port_completion_ready);
    return status == TP_OK ? port_watch(port, &port->event_watch, port->context->async_fd, port_event_ready)
                           : status;
}

int port_open_queues(struct verbs_port *port)
{
    int status = port->buffers.all ? TP_OK : buffers_open(port, port->most_receives);
    if (status != TP_OK || port->srq)
        return status;
    /* Room for as many links as half the receive buffers. It grows, on adapters that can resize it. */
    unsigned receives = port->buffers.receive_count;
    int entries = MIN(port_completions_for(port, receives / 2), port->most_completions);
    if (!port->cq && !(port->cq = ibv_create_cq(port->context, entries, NULL, port->channel, 0)))
        return port_fail(port, "make a completion queue", errno);
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = receives, .max_sge = 1}};
    port->srq = ibv_create_srq(port->pd, &attributes);
    int error = port->srq ? buffers_post_receives(port) : errno;
    if (error)
        return port_fail(port, "make a shared receive queue", error);
    port_arm(port->outer);
    return TP_OK;
}

int port_completions_for(const struct verbs_port *port, unsigned links)
{
    return (int)(2 * port->buffers.receive_count + links * SEND_DEPTH);
}

static bool any_lingering(const struct verbs_port *port)
{
    const struct verbs_link *link;
    LIST_FOREACH (link, &port->closing, closing)
        if (link->state == LINK_LINGERING)
            return true;
    return false;
}

void port_close(tp_port *outer)
{
    struct verbs_port *port = outer->state;
    /* Destroying a queue pair discards what it has yet to send, so give the last frames a moment. */
    port->closed = true;
    uint64_t deadline = outer->host->now_ns() + CLOSE_WAIT_MS * TP_MILLISECOND;
    while (any_lingering(port) && outer->host->now_ns() < deadline)
        if (!port_progress(outer))
            sched_yield();
    while (!LIST_EMPTY(&port->closing)) {
        link_stop(LIST_FIRST(&port->closing));
        link_destroy(LIST_FIRST(&port->closing));
    }
    connector.close(port);

    if (port->srq)
        ibv_destroy_srq(port->srq);
    if (port->cq)
        ibv_destroy_cq(port->cq);
    if (port->channel) {
        port_unwatch(port, &port->completion_watch, &port->channel->fd);
        ibv_destroy_comp_channel(port->channel);
    }
    buffers_close(&port->buffers);
    if (port->pd)
        ibv_dealloc_pd(port->pd);
    if (port->context)
        port_unwatch(port, &port->event_watch, &port->context->async_fd);
    close_device(port);
    free(port);
    outer->state = NULL;
}
