/* Noticing, from the kernel's view of a connection, that what is written no longer gets through. */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "sockets.h"

enum { STUCK_CHECKS_MAX = 3, STUCK_LOSSES_MIN = 3 };

unsigned check_interval_ms(const tp_port *port)
{
    return MAX(port->timeout_ms / 12, 50U);
}

/* What an old kernel does not report stays 0. */
static struct tcp_info tcp_info_of(const struct connection *connection)
{
    struct tcp_info info = {0};
    getsockopt(connection->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

struct socket_state socket_state(const struct connection *connection)
{
    struct tcp_info info = tcp_info_of(connection);
    return (struct socket_state){info.tcpi_bytes_acked, info.tcpi_snd_mss, info.tcpi_retransmits,
                                 info.tcpi_last_data_recv};
}

unsigned socket_unacknowledged(const struct connection *connection)
{
    int queued;
    return ioctl(connection->watch.fd, SIOCOUTQ, &queued) == 0 ? (unsigned)queued : 1;
}

void silence_watch(struct connection *connection)
{
    tp_port *port = connection->link.port;
    if (connection->ended)
        return;
    connection->awaits_ack = true;
    TAILQ_INSERT_TAIL(&sockets_of(connection)->unacknowledged, connection, entry);
    tp_timer_within(port, check_interval_ms(port) * TP_MILLISECOND);
}

void silence_forget(struct connection *connection)
{
    if (connection->awaits_ack)
        TAILQ_REMOVE(&sockets_of(connection)->unacknowledged, connection, entry);
    connection->awaits_ack = connection->suspect = false;
    connection->stuck_checks = 0;
}

/* Keepalive covers only a connection with nothing to send. A stopped peer's kernel answers retransmissions
 * and probes of its closed window, so a stopped peer never looks silent. */
static bool looks_silent(const struct tcp_info *info, unsigned for_ms)
{
    /* Both are ages in whole ticks, and a closed window answers in the tick of the retransmission. */
    bool answered = info->tcpi_last_ack_recv < info->tcpi_last_data_sent ||
                    (info->tcpi_last_ack_recv == info->tcpi_last_data_sent && info->tcpi_snd_wnd == 0);
    bool resent_in_vain = info->tcpi_retransmits > 0 && !answered;
    return info->tcpi_last_ack_recv >= for_ms && (resent_in_vain || info->tcpi_probes > 1);
}

/* The far host is heard and has room, yet one packet is lost again and again. */
static bool is_stuck(struct connection *connection, const struct tcp_info *info)
{
    bool stuck = info->tcpi_retransmits > 0 && info->tcpi_snd_wnd >= info->tcpi_snd_mss &&
                 info->tcpi_bytes_acked == connection->acknowledged;
    connection->acknowledged = info->tcpi_bytes_acked;
    connection->stuck_checks = stuck ? connection->stuck_checks + 1 : 0;
    return connection->stuck_checks >= STUCK_CHECKS_MAX && info->tcpi_retransmits >= STUCK_LOSSES_MIN;
}

static void check(struct connection *connection)
{
    struct tcp_info info = tcp_info_of(connection);
    bool was_suspect = connection->suspect;
    connection->suspect = looks_silent(&info, 5 * check_interval_ms(connection->link.port) / 2);
    const char *reason = NULL;
    if (is_stuck(connection, &info) && !connection->suspect)
        reason = "the far host answers, but data does not reach it; look for a wrong MTU or a firewall on "
                 "the path";
    else if (was_suspect && connection->suspect && !receive_some(connection))
        reason = "the far host has stopped answering";
    if (reason && !greeting_blame_mtu(connection))
        connection_break(connection, TP_ERR_TIMEOUT, reason);
}

void silence_timer(tp_port *port)
{
    struct sockets *sockets = port->state;
    uint64_t now_ns = port->host->now_ns(), interval_ns = check_interval_ms(port) * TP_MILLISECOND;
    if (now_ns >= sockets->next_check_ns) {
        for (struct connection *next, *connection = TAILQ_FIRST(&sockets->unacknowledged); connection;
             connection = next) {
            next = TAILQ_NEXT(connection, entry);
            if (socket_unacknowledged(connection))
                check(connection);
            else
                silence_forget(connection);
        }
        sockets->next_check_ns = now_ns + interval_ns * 9 / 10;
    }
    if (!TAILQ_EMPTY(&sockets->unacknowledged))
        tp_timer_by(port, sockets->next_check_ns + interval_ns / 10);
}
