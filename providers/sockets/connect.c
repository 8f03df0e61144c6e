/* Connecting to one of a peer's addresses, and saying why that failed. */
#include <errno.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <linux/errqueue.h> /* needs struct timespec */

#include "sockets.h"

bool socket_is_connected_to_itself(int fd, const union address *far)
{
    union address near = {0};
    socklen_t size = sizeof near;
    return getsockname(fd, &near.any, &size) == 0 && address_port(&near) == address_port(far) &&
           address_place(&near) == address_place(far);
}

void socket_queue_icmp_errors(int fd, const union address *far, bool on)
{
    if (address_is_v6(far))
        socket_set(fd, IPPROTO_IPV6, IPV6_RECVERR, on);
    else
        socket_set(fd, IPPROTO_IP, IP_RECVERR, on);
}

bool socket_was_rejected_by_firewall(int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct sock_extended_err) + sizeof(union address))];
    } control;
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    struct sock_extended_err error;
    if (recvmsg(fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0 || !CMSG_FIRSTHDR(&message))
        return false;
    memcpy(&error, CMSG_DATA(&control.header), sizeof error);
    return error.ee_errno == ECONNREFUSED || error.ee_errno == EACCES ||
           (error.ee_origin == SO_EE_ORIGIN_ICMP && error.ee_type == ICMP_DEST_UNREACH &&
            error.ee_code >= ICMP_NET_ANO);
}

static const char *likely_cause(const struct connection *connection)
{
    if (address_is_loopback(&connection->far))
        return " (if the peer is on another host, that has no usable address: its card holds the loopback "
               "address)";
    if (interfaces_own(&sockets_of(connection)->interfaces, &connection->far))
        return " (this host has that address too; a peer in a container or behind NAT needs "
               "TRANSPORT_ADVERTISE)";
    switch (connection->error) {
    case ECONNREFUSED:
        return " (the peer has ended, or a firewall rejects the port)";
    case ENETUNREACH:
        return " (the address is not usable from this host)";
    case EHOSTUNREACH:
    case ETIMEDOUT:
        return " (its host is down, or not on this network)";
    default:
        return "";
    }
}

void connect_finish(struct connection *connection)
{
    int fd = connection->watch.fd;
    backlog_forget(connection);
    if (!connection->error)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &connection->error, &(socklen_t){sizeof connection->error});
    if (!connection->error && socket_is_connected_to_itself(fd, &connection->far))
        connection->error = ECONNREFUSED;
    if (!connection->error) {
        socket_queue_icmp_errors(fd, &connection->far, false);
        connection->connected = true;
        connection->link.reached = !proxy_hides_host(connection);
    } else if (socket_was_rejected_by_firewall(fd)) {
        connection_break(connection, TP_ERR_TIMEOUT,
                         "a firewall rejects the connection; open the ports that TRANSPORT_PORT_RANGE gives");
    } else {
        char error[REASON_SIZE], reason[2 * REASON_SIZE];
        snprintf(reason, sizeof reason, "%s%s", explain_errno(connection->error, error),
                 likely_cause(connection));
        connection_break(connection, connection_status(connection, connection->error), reason);
    }
}

/* Returns an errno. */
static int start_connect(const struct sockets *sockets, int fd, const struct candidate *candidate)
{
    const union address *far = &candidate->far.address;
    if (candidate->reach == REACH_NO_ROUTE && address_is_link_local(far))
        return ENETUNREACH;
    if (sockets->segment_limit && candidate->reach != REACH_OWN)
        socket_set(fd, IPPROTO_TCP, TCP_MAXSEG, sockets->segment_limit);
    if (candidate->must_bind) {
        const struct local_address *near = candidate->near;
        if (candidate->reach != REACH_NETWORK)
            setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, near->interface->name, IF_NAMESIZE);
        socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
        if (bind(fd, &near->address.any, address_size(&near->address)) != 0 && sockets->interfaces.confined)
            return errno;
    }
    socket_queue_icmp_errors(fd, far, true);
    return connect(fd, &far->any, address_size(far)) == 0 || errno == EINPROGRESS ? 0 : errno;
}

static int fail_to_start(tp_port *port, const union address *far)
{
    char text[ADDRESS_TEXT_SIZE], reason[REASON_SIZE];
    int status = errno == EAFNOSUPPORT ? TP_ERR_UNREACHABLE : TP_ERR_SYSTEM;
    explain_errno(errno, reason);
    if (errno == EMFILE || errno == ENFILE)
        tp_report_shortage(port);
    return port->host->fail(port, status, "%s: %s", address_text(far, text), reason);
}

int connect_link(tp_port *port, const unsigned char *identity, const unsigned char *bytes, size_t length,
                 unsigned index, tp_link **link)
{
    (void)identity;
    struct sockets *sockets = port->state;
    struct route route;
    struct candidate candidate;
    char text[ADDRESS_TEXT_SIZE];
    if (!route_read(bytes, length, &route))
        return index ? TP_NONE : port->host->fail(port, TP_ERR_CARD, "the card's route is malformed");
    if (!candidate_find(port, &sockets->interfaces, &route, index, &candidate))
        return TP_NONE;
    const union address *far = &candidate.far.address;
    if (candidate.reach == REACH_EXCLUDED)
        return port->host->fail(port, TP_ERR_UNREACHABLE, "%s: the way there is %s, which %s does not allow",
                                address_text(far, text), candidate.near->interface->name,
                                port->device[0] ? "the entry" : "TRANSPORT_INTERFACES");
    int fd = socket_open(port, far->any.sa_family);
    if (fd < 0)
        return fail_to_start(port, far);
    /* A socket that failed at once is ready too, so its watch reports every outcome to the host. */
    int error = start_connect(sockets, fd, &candidate);
    struct connection *connection = connection_new(port, fd, far, EPOLLOUT);
    if (!connection)
        return fail_to_start(port, far);
    connection->error = error;
    connection->outgoing = true;
    connection->link.speed = candidate.speed;
    connection->link.preference = candidate.preference;
    connection->link.tied = candidate.tied;
    backlog_suspect(connection);
    *link = &connection->link;
    return TP_OK;
}
