/* The psm provider: Omni-Path through libpsm2. This file has its table, and polling and sleeping. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "psm.h"

enum { PACKETS_PER_POLL = 16, NAP_MIN_NS = 50000, ANSWER_INTERVAL_NS = 1000000 };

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
    int status = hub_join(base, &port->hub, &port->slot);
    if (status != TP_OK) {
        free(port);
        return status;
    }
    port->base = base;
    port->nap_max_ns = base->host->number(base, "TRANSPORT_PSM_NAP_US") * 1000;
    base->state = port;
    base->flags = TP_PORT_NEEDS_WITNESS;
    base->frame_size = port->hub->packet_size - FRAME_PREFIX;
    base->eager_limit = base->host->number(base, "TRANSPORT_PSM_EAGER_LIMIT");
    base->direct_minimum = base->bulk_minimum = base->host->number(base, "TRANSPORT_PSM_DIRECT_MINIMUM");
    snprintf(base->description, sizeof base->description, "PSM2 endpoint %#" PRIx64, port->hub->epid);
    return TP_OK;
}

/* On one host, a caller waits in psm2_ep_connect() until this process enters libpsm2, and the program may
 * be computing by then. Between hosts, the library's own thread answers. */
static void *answer_callers(void *argument)
{
    struct psm_port *port = argument;
    uint64_t (*now_ns)(void) = port->base->host->now_ns;
    uint64_t deadline = now_ns() + port->base->timeout_ms * UINT64_C(1000000);
    for (uint64_t next; (next = now_ns() + ANSWER_INTERVAL_NS) < deadline;) {
        struct timespec until = {(time_t)(next / 1000000000), (long)(next % 1000000000)};
        if (sem_clockwait(&port->answerer_stop, CLOCK_MONOTONIC, &until) == 0)
            break;
        port->hub->psm.poll(port->hub->endpoint);
    }
    return NULL;
}

static bool start_answerer(struct psm_port *port)
{
    sigset_t all, before;
    sigfillset(&all);
    sem_init(&port->answerer_stop, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&port->answerer, NULL, answer_callers, port);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !error;
}

static void stop_answerer(struct psm_port *port)
{
    sem_post(&port->answerer_stop);
    pthread_join(port->answerer, NULL);
}

void port_caller_arrived(struct psm_port *port)
{
    if (port->awaited && --port->awaited == 0)
        stop_answerer(port);
}

static int meet(tp_port *base, const unsigned char *route, size_t length)
{
    struct psm_port *port = base->state;
    struct wire_route caller;
    if (length != sizeof caller)
        return base->host->fail(base, TP_ERR_PROTOCOL, "the peer's psm route is malformed");
    memcpy(&caller, route, sizeof caller);
    base->polling = TP_POLL_PROGRESS;
    port->active = true;
    if (hub_is_local(port->hub, &caller)) {
        if (port->awaited)
            stop_answerer(port); /* its time may have run out */
        port->awaited = start_answerer(port) ? port->awaited + 1 : 0;
    }
    return TP_OK;
}

static void close_port(tp_port *base)
{
    struct psm_port *port = base->state;
    if (port->awaited)
        stop_answerer(port);
    hub_leave(port->slot);
    free(port);
}

struct wire_route port_route(const struct psm_port *port)
{
    return (struct wire_route){htole64(port->hub->epid), htole16(port->hub->incarnation),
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

static int progress(tp_port *base)
{
    struct psm_port *port = base->state;
    port->hub->psm.poll(port->hub->endpoint);
    int events = 0;
    for (const struct packet *packet; events < PACKETS_PER_POLL && (packet = inbox_take(&port->slot->inbox));
         events++)
        link_dispatch(port, packet);
    if (port->requests)
        for (struct psm_link *link = port->links; link; link = link->hh.next)
            events += tagged_progress(link);
    port->active |= events > 0;
    return events;
}

/* libpsm2 has no descriptor. Napping for an eighth of the idle time delays a message by as little. */
static int arm(tp_port *base)
{
    struct psm_port *port = base->state;
    if (!base->polling)
        return TP_OK;
    port->hub->psm.poll(port->hub->endpoint);
    if (!inbox_is_empty(&port->slot->inbox))
        return TP_RETRY;
    uint64_t now = base->host->now_ns();
    if (port->active) { /* credits may have come since the host last looked */
        port->active = false;
        port->idle_since_ns = now;
        return TP_RETRY;
    }
    uint64_t nap = NAP_MIN_NS + (now - port->idle_since_ns) / 8;
    base->due_ns = now + (nap < port->nap_max_ns ? nap : port->nap_max_ns);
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
