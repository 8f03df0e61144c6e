/* A connection's life: connecting, noticing silence, and closing without loss. */
#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "sockets.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15 */
#endif

enum { CLOSING_MAX = 64, CLOSING_CHECK_MS = 50, KEEPALIVE_PROBES = 5, KEEPALIVE_SECONDS_MAX = 32767 };

/* The time between checks for silence. A silent link is given up after four, which is a third of the timeout
 * and so leaves time to connect again. */
static unsigned check_interval_ms(const tp_port *port)
{
    return MAX(port->timeout_ms / 12, 50U);
}

void socket_set(int fd, int level, int name, unsigned value)
{
    setsockopt(fd, level, name, &value, sizeof value);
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
    int fd = port->host->adopt(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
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
    if (connection->listed)
        TAILQ_REMOVE(&sockets_of(connection)->unacknowledged, connection, entry);
    connection->listed = connection->suspect = false;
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

static int status_of(const struct connection *connection, int error)
{
    switch (error) {
    case 0:
    case EPIPE:
    case ECONNRESET:
    case ECONNABORTED:
        return TP_ERR_PEER_CLOSED;
    case ECONNREFUSED:
        return connection->link.reached ? TP_ERR_PEER_CLOSED : TP_ERR_PEER_DEAD;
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
    connection_break(connection, status_of(connection, error),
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

bool socket_is_connected_to_itself(int fd, const union address *far)
{
    union address near = {0};
    socklen_t size = sizeof near;
    return getsockname(fd, &near.any, &size) == 0 && address_port(&near) == address_port(far) &&
           address_place(&near) == address_place(far);
}

static void finish_connect(struct connection *connection)
{
    backlog_forget(connection);
    socklen_t size = sizeof connection->error;
    if (!connection->error)
        getsockopt(connection->watch.fd, SOL_SOCKET, SO_ERROR, &connection->error, &size);
    if (!connection->error && socket_is_connected_to_itself(connection->watch.fd, &connection->far))
        connection->error = ECONNREFUSED;
    if (connection->error)
        connection_fail(connection, connection->error);
    else
        connection->link.reached = true;
}

static void ready(tp_watch *watch, uint32_t events)
{
    struct connection *connection = TP_CONTAINER_OF(watch, struct connection, watch);
    if (!connection->link.reached)
        finish_connect(connection);
    if (events & EPOLLOUT) {
        sockets_of(connection)->room_appeared = true;
        connection_watch(connection, EPOLLIN);
        send_flush(&connection->link);
        send_answer(connection);
    }
    if (events & ~(uint32_t)EPOLLOUT)
        receive_some(connection);
}

/* Takes the socket. Returns NULL and errno on failure. */
static struct connection *connection_new(tp_port *port, int fd, const union address *far, uint32_t events)
{
    struct connection *connection = malloc(sizeof *connection);
    if (connection) {
        *connection = (struct connection){.link = {.port = port, .place = address_place(far)},
                                          .watch = {.ready = ready, .fd = fd},
                                          .far = *far};
        if (port->host->watch(port, &connection->watch, events) == TP_OK) {
            sockets_of(connection)->link_count++;
            exit_track(connection);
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
    connection->link.reached = true;
    port->host->accepted(&connection->link);
}

int connection_connect(tp_port *port, const unsigned char *identity, const unsigned char *route,
                       size_t length, unsigned index, tp_link **link)
{
    (void)identity;
    union address far;
    int status = route_read(route, length, index, &far);
    if (status != TP_OK)
        return status == TP_NONE ? status : port->host->fail(port, status, "the card's route is malformed");

    int fd = socket_open(port, far.any.sa_family);
    if (fd >= 0) {
        /* A socket that failed at once is ready too, so ready() reports every outcome to the host. */
        int error = connect(fd, &far.any, address_size(&far)) == 0 || errno == EINPROGRESS ? 0 : errno;
        struct connection *connection = connection_new(port, fd, &far, EPOLLOUT);
        if (connection) {
            connection->error = error;
            backlog_suspect(connection);
            *link = &connection->link;
            return TP_OK;
        }
    }
    char text[ADDRESS_TEXT_SIZE], reason[REASON_SIZE];
    status = errno == EAFNOSUPPORT ? TP_ERR_UNREACHABLE : TP_ERR_SYSTEM;
    explain_errno(errno, reason);
    if (errno == EMFILE || errno == ENFILE)
        tp_report_shortage(port);
    return port->host->fail(port, status, "%s: %s", address_text(&far, text), reason);
}

/* ---- Silence ---- */

static bool all_acknowledged(const struct connection *connection)
{
    int queued;
    return ioctl(connection->watch.fd, SIOCOUTQ, &queued) == 0 && queued == 0;
}

bool connection_delivered(tp_link *link)
{
    const struct connection *connection = connection_of(link);
    return !connection->out.bytes && !connection->error && all_acknowledged(connection);
}

void connection_expect_acknowledgement(struct connection *connection)
{
    tp_port *port = connection->link.port;
    if (connection->ended)
        return;
    connection->listed = true;
    TAILQ_INSERT_TAIL(&sockets_of(connection)->unacknowledged, connection, entry);
    tp_timer_within(port, check_interval_ms(port) * TP_MILLISECOND);
}

/* Keepalive covers only a connection with nothing to send. A stopped peer's kernel answers retransmissions
 * and probes of its closed window, so a stopped peer never looks silent. */
static bool looks_silent(const struct connection *connection, unsigned for_ms)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    if (getsockopt(connection->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return false;
    bool resent_in_vain = info.tcpi_retransmits > 0 && info.tcpi_last_data_sent <= info.tcpi_last_ack_recv;
    return info.tcpi_last_ack_recv >= for_ms && (resent_in_vain || info.tcpi_probes > 1);
}

static void check_for_silence(tp_port *port)
{
    struct sockets *sockets = port->state;
    for (struct connection *next, *connection = TAILQ_FIRST(&sockets->unacknowledged); connection;
         connection = next) {
        next = TAILQ_NEXT(connection, entry);
        if (all_acknowledged(connection)) {
            stop_checking(connection);
            continue;
        }
        bool was_suspect = connection->suspect;
        connection->suspect = looks_silent(connection, 5 * check_interval_ms(port) / 2);
        if (was_suspect && connection->suspect && !receive_some(connection))
            connection_break(connection, TP_ERR_TIMEOUT, "the far host has stopped answering");
    }
}

/* ---- Closing ----
 *
 * Input that meets a closed socket makes the kernel reset the connection and drop what it has yet to
 * send. So a socket outlives its link, discarding input, until its output is acknowledged. */

/* Returns whether more input may come. */
static bool discard_input(const struct connection *connection)
{
    ssize_t count = recv(connection->watch.fd, NULL, INT_MAX, MSG_TRUNC | MSG_DONTWAIT);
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
    if (watch->fd >= 0 && (!discard_input(connection) || all_acknowledged(connection)))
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

    bool working = link->reached && !connection->ended;
    if (working && discard_input(connection) && !all_acknowledged(connection) &&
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

void connections_check(tp_port *port)
{
    struct sockets *sockets = port->state;
    uint64_t now_ns = port->host->now_ns();
    if (now_ns >= sockets->next_check_ns) {
        check_for_silence(port);
        sockets->next_check_ns = now_ns + check_interval_ms(port) * TP_MILLISECOND * 9 / 10;
    }
    reap_closing(sockets, now_ns);
    if (!TAILQ_EMPTY(&sockets->unacknowledged))
        tp_timer_within(port, check_interval_ms(port) * TP_MILLISECOND);
    if (sockets->closing_count)
        tp_timer_within(port, CLOSING_CHECK_MS * TP_MILLISECOND);
}

void connections_close(tp_port *port)
{
    reap_closing(port->state, UINT64_MAX);
}
