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

enum {
    INLINE_WANTED = 220,
    READS_WANTED = 8,
    EAGER_LIMIT = 32 << 10,
    CLOSE_WAIT_MS = 100,
    SIBLINGS_MEMLOCK = 256 << 20
};

/* Inline sends save a DMA read, which Soft-RoCE does not have. There, a larger inline size would only double
 * the size of each queue slot. */
enum { SOFT_ROCE_VENDOR = 0xffffff, SOFT_ROCE_INLINE = 48 };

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
    rlim_t limit = memlock_limit();
    port->memlock_share =
        limit / 4 / (limit < SIBLINGS_MEMLOCK ? 1 : MIN(MAX(adapters.count, 1), 1 + TP_SIBLINGS_MAX));
    port->claim = -1;
    TAILQ_INIT(&port->cache.pins);
    status = open(port, &adapters);
    /* Under a low memlock limit, another port's buffers would take what this one needs. */
    if (status != TP_OK)
        port_close(outer);
    else if (outer->size > offsetof(tp_port, siblings) && limit >= SIBLINGS_MEMLOCK)
        adapters_name_siblings(&adapters, &port->adapter, outer->siblings);
    return status;
}

/* Both the host and libibverbs want to close this descriptor. The host gets the original, and the
 * library a duplicate. */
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
    /* From Linux 5.12 on, a forked child gets copies of registered pages. ibv_fork_init() would hide those
     * pages from the child, so it is called only where needed. */
    port->fork_safe = ibv_is_fork_initialized() != IBV_FORK_DISABLED || ibv_fork_init() == 0;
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
    port->has_shared_queues = device.max_srq > 0;
    port->most_completions = device.max_cqe;
    port->most_queue_pairs = device.max_qp;
    port->inline_size = device.vendor_id == SOFT_ROCE_VENDOR ? SOFT_ROCE_INLINE : INLINE_WANTED;
    port->reads = (uint8_t)MIN(READS_WANTED, MIN(device.max_qp_rd_atom, device.max_qp_init_rd_atom));
    port->ack_timeout = ack_timeout_for(outer->host->number(outer, "TRANSPORT_VERBS_RETRY_MS"));
    port->mtu = port->attributes.active_mtu;
    while (128U << port->mtu > outer->host->number(outer, "TRANSPORT_VERBS_MTU"))
        port->mtu--;
    port->register_minimum = outer->host->number(outer, "TRANSPORT_VERBS_REGISTER_MIN");
    port->ordering =
        outer->host->number(outer, "TRANSPORT_VERBS_RELAXED_ORDERING") ? IBV_ACCESS_RELAXED_ORDERING : 0;
    buffers_plan(port);
    cache_open(port);
    port->receives.most = MIN(port->buffers.most * 3 / 4, (unsigned)device.max_cqe / 4);
    if (port->has_shared_queues)
        port->receives.most = MIN(port->receives.most, (unsigned)device.max_srq_wr - 1);
    advertise(port);

    if (!(port->pd = ibv_alloc_pd(port->context)))
        return port_fail(port, "make a protection domain", errno);
    if (!(port->channel = ibv_create_comp_channel(port->context)))
        return port_fail(port, "make a completion channel", errno);
    int status = port_watch(port, &port->completion_watch, port->channel->fd, port_completion_ready);
    return status == TP_OK ? port_watch(port, &port->event_watch, port->context->async_fd, port_event_ready)
                           : status;
}

static struct ibv_cq *create_cq(struct verbs_port *port, unsigned links)
{
    /* Ranks spread their interrupts over the adapter's vectors. */
    int vector = getpid() % MAX(port->context->num_comp_vectors, 1);
    return ibv_create_cq(port->context, MIN(port_completions_for(port, links), port->most_completions), NULL,
                         port->channel, vector);
}

/* A queue that can grow starts small. One that cannot is as large as the memlock limit allows. */
static int open_completion_queue(struct verbs_port *port)
{
    enum { FIRST_LINKS = 16, FIXED_LINKS = 2048, COMPLETION_SIZE = 64 };
    port->cq = create_cq(port, FIRST_LINKS / 2);
    if (port->cq && ibv_resize_cq(port->cq, port_completions_for(port, FIRST_LINKS)) != 0) {
        ibv_destroy_cq(port->cq);
        port->cq = create_cq(
            port,
            (unsigned)MIN(FIXED_LINKS, MAX(memlock_limit() / 8 / COMPLETION_SIZE / SEND_DEPTH, FIRST_LINKS)));
    }
    return port->cq ? TP_OK : port_fail(port, "make a completion queue", errno);
}

int port_open_queues(struct verbs_port *port)
{
    if (port->cq && (port->receives.shared || !port->has_shared_queues))
        return TP_OK;
    int status = buffers_open(port);
    if (status == TP_OK && !port->cq)
        status = open_completion_queue(port);
    if (status == TP_OK && (status = receives_open(port)) == TP_OK)
        port_arm(port->outer);
    return status;
}

int port_completions_for(const struct verbs_port *port, unsigned links)
{
    return (int)(port->receives.most + port->datagram_completions + links * SEND_DEPTH);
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

    cache_empty(&port->cache);
    if (port->receives.shared)
        ibv_destroy_srq(port->receives.shared);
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
