/* The psm provider: Omni-Path through libpsm2. This file has its table, and polling and sleeping. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "psm.h"

enum { PACKETS_PER_POLL = 16, NAP_MIN_NS = 50000, ACCEPT_POLL_NS = 1000000 };

static const tp_setting settings[] = {
    {"TRANSPORT_PSM_EAGER_LIMIT", TP_SETTING_NUMBER, "32K", 256, 1 << 20,
     "the longest message that psm sends before its receive is known"},
    {"TRANSPORT_PSM_DIRECT_MINIMUM", TP_SETTING_NUMBER, "32K", 1024, UINT32_MAX,
     "the least payload that psm moves between the callers' buffers without frames"},
    {"TRANSPORT_PSM_NAP_US", TP_SETTING_NUMBER, "10000", 50, 1000000,
     "the longest that an idle waiter sleeps between looks at libpsm2, in microseconds"},
    {0}};

static int open_port(tp_port *base)
{
    struct psm_port *port = calloc(1, sizeof *port);
    if (!port)
        return base->host->fail(base, TP_ERR_MEMORY, "out of memory");
    int status = context_join(base, &port->context, &port->slot);
    if (status != TP_OK) {
        free(port);
        return status;
    }
    port->base = base;
    TAILQ_INIT(&port->pending);
    port->nap_max_ns = base->host->number(base, "TRANSPORT_PSM_NAP_US") * TP_MICROSECOND;
    base->state = port;
    base->flags = TP_PORT_NEEDS_WITNESS;
    base->frame_size = port->context->packet_size - FRAME_PREFIX;
    base->eager_limit = base->host->number(base, "TRANSPORT_PSM_EAGER_LIMIT");
    base->direct_minimum = base->bulk_minimum = base->host->number(base, "TRANSPORT_PSM_DIRECT_MINIMUM");
    snprintf(base->description, sizeof base->description, "PSM2 endpoint %#" PRIx64, port->context->epid);
    return TP_OK;
}

/* A peer blocks in psm2_ep_connect() until this process enters libpsm2, and the program may be computing by
 * then. So a thread polls libpsm2 while a connect is expected. libpsm2's own thread serves only other hosts,
 * and looks as seldom as every 0.1 s. */
static void *poll_for_connects(void *argument)
{
    struct psm_port *port = argument;
    uint64_t (*now_ns)(void) = port->base->host->now_ns;
    uint64_t deadline = now_ns() + port->base->timeout_ms * TP_MILLISECOND;
    while (now_ns() + ACCEPT_POLL_NS < deadline) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += ACCEPT_POLL_NS;
        until.tv_sec += until.tv_nsec / (long)TP_SECOND;
        until.tv_nsec %= (long)TP_SECOND;
        if (sem_timedwait(&port->accept_thread_stop, &until) == 0)
            break;
        port->context->psm.poll(port->context->endpoint);
    }
    return NULL;
}

static bool start_accept_thread(struct psm_port *port)
{
    sigset_t all, before;
    sigfillset(&all);
    sem_init(&port->accept_thread_stop, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&port->accept_thread, NULL, poll_for_connects, port);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !error;
}

static void stop_accept_thread(struct psm_port *port)
{
    sem_post(&port->accept_thread_stop);
    pthread_join(port->accept_thread, NULL);
}

void port_connect_arrived(struct psm_port *port)
{
    if (port->expected_connects && --port->expected_connects == 0)
        stop_accept_thread(port);
}

static int meet(tp_port *base, const unsigned char *route, size_t length)
{
    struct psm_port *port = base->state;
    (void)route;
    if (length != sizeof(struct wire_route))
        return base->host->fail(base, TP_ERR_PROTOCOL, "the peer's psm route is malformed");
    base->polling = TP_POLL_PROGRESS;
    port->active = true;
    if (port->expected_connects)
        stop_accept_thread(port); /* it may have timed out, so it is started afresh below */
    port->expected_connects = start_accept_thread(port) ? port->expected_connects + 1 : 0;
    return TP_OK;
}

static void close_port(tp_port *base)
{
    struct psm_port *port = base->state;
    if (port->expected_connects)
        stop_accept_thread(port);
    context_leave(port->slot);
    free(port);
}

struct wire_route port_route(const struct psm_port *port)
{
    return (struct wire_route){htole64(port->context->epid), htole16(port->context->incarnation),
                               htole16((uint16_t)port->slot->index)};
}

static int write_route(tp_port *base, unsigned char *route, size_t room)
{
    struct wire_route own = port_route(base->state);
    if (room < sizeof own)
        return -1;
    memcpy(route, &own, sizeof own);
    return sizeof own;
}

void port_add_pending(struct psm_link *link)
{
    if (!link->pending)
        TAILQ_INSERT_TAIL(&link->port->pending, link, in_pending);
    link->pending = true;
}

void port_remove_pending(struct psm_link *link)
{
    if (link->pending)
        TAILQ_REMOVE(&link->port->pending, link, in_pending);
    link->pending = false;
}

static int progress_pending(struct psm_port *port)
{
    int events = 0;
    for (struct psm_link *link = TAILQ_FIRST(&port->pending), *next; link; link = next) {
        events += tagged_progress(link);
        events += send_backlog(link);
        next = TAILQ_NEXT(link, in_pending);
        if (!link->backlog_length && !link->outgoing.request && !link->incoming.request)
            port_remove_pending(link);
    }
    return events;
}

static int progress(tp_port *base)
{
    struct psm_port *port = base->state;
    port->context->psm.poll(port->context->endpoint);
    send_check_exhaustion(port);
    int events = 0;
    for (const struct packet *packet; events < PACKETS_PER_POLL && (packet = inbox_take(&port->slot->inbox));
         events++)
        link_dispatch(port, packet);
    events += progress_pending(port);
    port->active |= events > 0;
    return events;
}

/* libpsm2 has no descriptor to sleep on, so the timer polls it. Sleeping for an eighth of the time spent idle
 * adds at most an eighth to any wait. */
static int arm(tp_port *base)
{
    struct psm_port *port = base->state;
    if (!base->polling)
        return TP_OK;
    port->context->psm.poll(port->context->endpoint);
    if (!inbox_is_empty(&port->slot->inbox))
        return TP_RETRY;
    uint64_t now = base->host->now_ns();
    if (port->active) { /* credits may have come since the host last looked */
        port->active = false;
        port->idle_since_ns = now;
        return TP_RETRY;
    }
    uint64_t nap = NAP_MIN_NS + (now - port->idle_since_ns) / 8;
    base->due_ns = now + MIN(nap, port->nap_max_ns);
    return TP_OK;
}

const tp_provider tp_provider_entry = {
    .size = sizeof(tp_provider),
    .abi_major = TP_PROVIDER_ABI_MAJOR,
    .abi_minor = TP_PROVIDER_ABI_MINOR,
    .name = "psm",
    .settings = settings,
    .open = open_port,
    .close = close_port,
    .route = write_route,
    .connect = link_connect,
    .disconnect = link_disconnect,
    .reserve = link_reserve,
    .commit = link_commit,
    .flush = link_flush,
    .progress = progress,
    .arm = arm,
    .delivered = link_delivered,
    .meet = meet,
    .send_direct = tagged_send,
    .expose = attach_expose,
    .conceal = attach_conceal,
    .get = attach_get,
    .put = attach_put,
};
