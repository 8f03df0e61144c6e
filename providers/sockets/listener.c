/* Listening, on one port number, and accepting. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/epoll.h>

#include "sockets.h"

enum { EPHEMERAL_TRIES = 64 };

static bool watch_listeners(tp_port *port, uint32_t events)
{
    struct sockets *sockets = port->state;
    bool all = true;
    for (unsigned i = 0; i < sockets->listener_count; i++)
        all &= port->host->watch(port, &sockets->listeners[i].watch, events) == TP_OK;
    return all;
}

void listeners_resume(tp_port *port)
{
    struct sockets *sockets = port->state;
    for (unsigned i = 0; i < sockets->listener_count; i++)
        tp_accept_resume(port, &sockets->listeners[i].watch);
}

static void accept_some(tp_watch *watch, uint32_t events)
{
    (void)events;
    tp_accept(TP_CONTAINER_OF(watch, struct listener, watch)->port, watch, connection_accept);
}

void listeners_close(tp_port *port)
{
    struct sockets *sockets = port->state;
    watch_listeners(port, 0);
    while (sockets->listener_count) {
        const struct listener *listener = &sockets->listeners[--sockets->listener_count];
        port->host->release(listener->for_probes);
        port->host->release(listener->watch.fd);
    }
}

int listener_socket(tp_port *port, int family)
{
    int fd = socket_open(port, family);
    if (fd >= 0 && port->first_port) /* the last job's connections may still be in TIME_WAIT */
        socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (fd >= 0 && family == AF_INET6) {
        socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1); /* a new address is tentative at first */
    }
    return fd;
}

/* Returns an errno. A `*number` of 0 becomes the kernel's choice. */
static int add_listener(tp_port *port, union address address, uint16_t *number)
{
    struct sockets *sockets = port->state;
    int fd = listener_socket(port, address.any.sa_family);
    if (fd < 0)
        return errno;
    struct listener *listener = &sockets->listeners[sockets->listener_count++];
    *listener = (struct listener){.watch = {.ready = accept_some, .fd = fd}, .port = port, .for_probes = -1};
    socklen_t size = address_size(&address);
    address_set_port(&address, *number);
    if (bind(fd, &address.any, size) != 0 || listen(fd, INT_MAX) != 0 ||
        getsockname(fd, &address.any, &size) != 0)
        return errno;
    *number = address_port(&address);
    listener->for_probes = backlog_answer_probes(port, fd, &address);
    return 0;
}

/* Listens on every allowed address, or on none if one fails. Returns an errno. */
static int listen_on(tp_port *port, uint16_t number)
{
    struct interfaces *interfaces = &((struct sockets *)port->state)->interfaces;
    int error = 0;
    if (interfaces->confined) {
        for (unsigned i = 0; i < interfaces->offered_count && !error; i++)
            error = add_listener(port, interfaces->offered[i]->address, &number);
    } else {
        error = add_listener(port, (union address){.v6 = {.sin6_family = AF_INET6}}, &number);
        if (error == EAFNOSUPPORT)
            error = add_listener(port, (union address){.v6 = {.sin6_family = AF_INET}}, &number);
    }
    if (!error && !watch_listeners(port, EPOLLIN))
        error = errno;
    if (error)
        listeners_close(port);
    interfaces->port_number = number;
    return error;
}

int listeners_open(tp_port *port)
{
    /* Ranks start at different port numbers. They go round twice, since two that race for a number may both
     * fail to get it. */
    unsigned span = port->last_port - port->first_port + 1U;
    unsigned tries = port->first_port ? 2 * span : EPHEMERAL_TRIES;
    unsigned start = port->identity[0] | (unsigned)port->identity[1] << 8;
    int error = EADDRINUSE;
    for (unsigned i = 0; i < tries && (error == EADDRINUSE || error == EACCES); i++)
        error = listen_on(port, (uint16_t)(port->first_port + (start + i) % span));
    if (!error)
        return TP_OK;

    char reason[REASON_SIZE];
    if (!port->first_port)
        return port->host->fail(port, TP_ERR_SYSTEM, "cannot listen: %s",
                                explain_errno(error == EADDRINUSE ? EADDRNOTAVAIL : error, reason));
    return port->host->fail(port, TP_ERR_SYSTEM, "cannot listen in TRANSPORT_PORT_RANGE=%u-%u: %s",
                            port->first_port, port->last_port,
                            error == EADDRINUSE
                                ? "every port is in use; widen it to one for each endpoint on a host"
                                : explain_errno(error, reason));
}
