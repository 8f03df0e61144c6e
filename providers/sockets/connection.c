/* A connection's life: starting, breaking, and closing without loss. */
#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "sockets.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15 */
#endif

enum { CLOSING_MAX = 64, CLOSING_CHECK_MS = 50, KEEPALIVE_PROBES = 5, KEEPALIVE_SECONDS_MAX = 32767 };

void socket_set(int fd, int level, int name, unsigned value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

void socket_reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

/* BBR paces bursts, which costs a large message much of its speed. Any other choice is the site's. */
static void avoid_bbr(int fd)
{
    char name[16] = "";
    socklen_t size = sizeof name;
    if (getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &size) == 0 && strncmp(name, "bbr", 3) == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "cubic", sizeof "cubic") != 0)
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
}

int socket_open(tp_port *port, int family)
{
    int fd = tp_adopt(port, socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return fd;
    unsigned interval_ms = check_interval_ms(port);
    socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, MIN(MAX(interval_ms / 500, 1U), KEEPALIVE_SECONDS_MAX));
    socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, MIN(MAX(interval_ms / 2000, 1U), KEEPALIVE_SECONDS_MAX));
    socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, MIN(MAX(interval_ms / 500, 1U), KEEPALIVE_PROBES));
    /* Keeps probes of a closed window frequent. Older kernels back off to two minutes. */
    socket_set(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, MAX(interval_ms, 1000U));
    avoid_bbr(fd);
    return fd;
}

/* ---- Breaking ---- */

static void stop_checking(struct connection *connection)
{
    backlog_forget(connection);
    silence_forget(connection);
    greeting_forget(connection);
}

void connection_break(struct connection *connection, int status, const char *reason)
{
    tp_port *port = connection->link.port;
    char far[ADDRESS_TEXT_SIZE];
    if (connection->ended)
        return;
    connection->ended = true;
    stop_checking(connection);
    port->host->watch(port, &connection->watch, 0);
    port->host->broken(&connection->link, status, "%s: %s", address_text(&connection->far, far), reason);
}

int connection_status(const struct connection *connection, int error)
{
    switch (error) {
    case 0:
    case EPIPE:
    case ECONNRESET:
    case ECONNABORTED:
        return TP_ERR_PEER_CLOSED;
    case ECONNREFUSED:
        return connection->connected ? TP_ERR_PEER_CLOSED : TP_ERR_PEER_DEAD;
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case EHOSTDOWN:
        return TP_ERR_TIMEOUT;
    default:
        return TP_ERR_UNREACHABLE;
    }
}

void connection_fail(struct connection *connection, int error)
{
    char reason[REASON_SIZE];
    connection_break(connection, connection_status(connection, error),
                     error ? explain_errno(error, reason) : "the far side closed the connection");
}

void connection_watch(struct connection *connection, uint32_t events)
{
    tp_port *port = connection->link.port;
    if (!connection->ended && connection->watch.events != events &&
        port->host->watch(port, &connection->watch, events) != TP_OK)
        connection_fail(connection, errno);
}

/* ---- Starting ---- */

static void ready(tp_watch *watch, uint32_t events)
{
    struct connection *connection = TP_CONTAINER_OF(watch, struct connection, watch);
    if (!connection->connected)
        connect_finish(connection);
    if (events & EPOLLOUT) {
        sockets_of(connection)->room_appeared = true;
        connection_watch(connection, EPOLLIN);
        send_flush(&connection->link);
        send_answer(connection);
    }
    if (events & ~(uint32_t)EPOLLOUT)
        receive_some(connection);
}

static void find_near_end(struct connection *connection)
{
    const struct interfaces *interfaces = &sockets_of(connection)->interfaces;
    getsockname(connection->watch.fd, &connection->near.any, &(socklen_t){sizeof connection->near});
    if (address_is_loopback(&connection->far) || address_place(&connection->near) == connection->link.place)
        return;
    connection->greeting_due = true;
    const struct local_address *near = interfaces_own(interfaces, &connection->near);
    if (near) {
        connection->interface = near->interface;
        connection->link.path = (uint16_t)(1 + near->interface - interfaces->list);
    }
}

struct connection *connection_new(tp_port *port, int fd, const union address *far, uint32_t events)
{
    struct connection *connection = malloc(sizeof *connection);
    if (connection) {
        *connection = (struct connection){.link = {.port = port, .place = address_place(far)},
                                          .watch = {.ready = ready, .fd = fd},
                                          .far = address_unmapped(far)};
        if (port->host->watch(port, &connection->watch, events) == TP_OK) {
            sockets_of(connection)->link_count++;
            exit_track(connection);
            find_near_end(connection);
            return connection;
        }
    }
    int error = errno;
    free(connection);
    port->host->release(fd);
    errno = error;
    return NULL;
}

void connection_accept(tp_port *port, int fd, const struct sockaddr_storage *far)
{
    union address address;
    memcpy(&address, far, sizeof address);
    struct connection *connection = connection_new(port, fd, &address, EPOLLIN);
    if (!connection)
        return;
    connection->connected = connection->link.reached = true;
    port->host->accepted(&connection->link);
}

void connection_describe(tp_link *link, char *text, size_t size)
{
    const struct connection *connection = connection_of(link);
    char near[ADDRESS_TEXT_SIZE], far[ADDRESS_TEXT_SIZE];
    snprintf(text, size, "%s%s%s to %s", address_text(&connection->near, near),
             connection->interface ? " on " : "", connection->interface ? connection->interface->name : "",
             address_text(&connection->far, far));
}

bool connection_delivered(tp_link *link)
{
    const struct connection *connection = connection_of(link);
    return !connection->out.bytes && !connection->error && !socket_unacknowledged(connection);
}

/* ---- Closing ----
 *
 * Input that meets a closed socket makes the kernel reset the connection and drop what it has yet to
 * send. So a socket outlives its link, discarding input, until its output is acknowledged. */

/* Returns whether more input may come. */
static bool discard_input(const struct connection *connection)
{
    /* With MSG_TRUNC nothing is stored in the buffer, but checkers such as valgrind want a real buffer. */
    static char untouched[1 << 20];
    ssize_t count = recv(connection->watch.fd, untouched, sizeof untouched, MSG_TRUNC | MSG_DONTWAIT);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

static void close_socket(struct connection *connection)
{
    tp_port *port = connection->link.port;
    if (connection->watch.fd < 0)
        return;
    exit_untrack(connection);
    port->host->watch(port, &connection->watch, 0);
    port->host->release(connection->watch.fd);
    connection->watch.fd = -1;
}

static void close_if_done(tp_watch *watch, uint32_t events)
{
    (void)events;
    struct connection *connection = TP_CONTAINER_OF(watch, struct connection, watch);
    if (watch->fd >= 0 && (!discard_input(connection) || !socket_unacknowledged(connection)))
        close_socket(connection);
}

/* Frees the closing connections that are done, and those that were to close by `now_ns`. */
static void reap_closing(struct sockets *sockets, uint64_t now_ns)
{
    for (struct connection *next, *connection = TAILQ_FIRST(&sockets->closing); connection;
         connection = next) {
        next = TAILQ_NEXT(connection, entry);
        close_if_done(&connection->watch, 0);
        if (connection->watch.fd >= 0 && now_ns < connection->close_by_ns)
            continue;
        close_socket(connection);
        TAILQ_REMOVE(&sockets->closing, connection, entry);
        sockets->closing_count--;
        free(connection);
    }
}

void connection_disconnect(tp_link *link)
{
    struct connection *connection = connection_of(link);
    struct sockets *sockets = sockets_of(connection);
    tp_port *port = link->port;
    sockets->link_count--;
    receive_deactivate(connection);
    zero_copy_abandon(connection);
    stop_checking(connection);
    buffer_release(sockets, &connection->in);
    buffer_release(sockets, &connection->out);
    proxy_forget(connection);
    if (sockets->racer == connection)
        sockets->racer = NULL;
    if (connection->raced)
        socket_reset_on_close(connection->watch.fd);

    bool working = connection->connected && !connection->ended && !connection->raced;
    if (working && discard_input(connection) && socket_unacknowledged(connection) &&
        sockets->closing_count < CLOSING_MAX &&
        port->host->watch(port, &connection->watch, EPOLLIN) == TP_OK) {
        shutdown(connection->watch.fd, SHUT_WR);
        connection->watch.ready = close_if_done;
        connection->close_by_ns = port->host->now_ns() + port->timeout_ms * TP_MILLISECOND;
        TAILQ_INSERT_TAIL(&sockets->closing, connection, entry);
        sockets->closing_count++;
        tp_timer_within(port, CLOSING_CHECK_MS * TP_MILLISECOND);
        return;
    }
    close_socket(connection);
    free(connection);
}

void connections_timer(tp_port *port)
{
    struct sockets *sockets = port->state;
    reap_closing(sockets, port->host->now_ns());
    if (sockets->closing_count)
        tp_timer_within(port, CLOSING_CHECK_MS * TP_MILLISECOND);
}

void connections_close(tp_port *port)
{
    reap_closing(port->state, UINT64_MAX);
}
