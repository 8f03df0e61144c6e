/* The item that follows each side's first frame to another host.
 *
 * The greeting has the port numbers as its sender sees them, so a mismatch reveals a proxy (proxy.c). It also
 * fills a whole packet, which reveals a path that silently drops large packets. New connections then
 * use smaller packets. */
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "sockets.h"

/* As on the wire. */
struct greeting {
    /* The sender's own, with IPv4 mapped. The accepting side leaves it out, since anyone may connect. */
    struct in6_addr address;
    uint16_t near_port, far_port, listening_port;
};
enum { GREETING_SIZE = offsetof(struct greeting, listening_port) + sizeof(uint16_t) };

/* Segments that fit IPv6's least MTU, and IPv4's. */
enum { SMALL_SEGMENT = 1200, SMALLEST_SEGMENT = 536 };
enum { LOSSES_MAX = 3, TIMEOUTS_WITH_LIMIT = 10 };
static const uint64_t CHECK_INTERVAL = 250 * TP_MILLISECOND;

void greeting_send(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    union address near = address_unmapped(&connection->near);
    struct greeting greeting = {.address.s6_addr16[5] = 0xffff,
                                .near_port = htole16(address_port(&near)),
                                .far_port = htole16(address_port(&connection->far)),
                                .listening_port = htole16(sockets->interfaces.port_number)};
    if (connection->outgoing)
        memcpy(greeting.address.s6_addr + sizeof greeting.address - address_ip_size(&near), address_ip(&near),
               address_ip_size(&near));
    struct socket_state state = socket_state(connection);
    unsigned size = MIN(MAX(state.segment_size, GREETING_SIZE), FRAME_SIZE);
    uint64_t start = state.acknowledged + socket_unacknowledged(connection);
    if (!send_own_item(connection, PREFIX_GREETING, &greeting, GREETING_SIZE, size))
        return;
    connection->greeting_due = false;
    connection->greeting_start = start;
    connection->greeting_size = size;
    connection->greeting_in_flight = true;
    LIST_INSERT_HEAD(&sockets->greeting, connection, in_greeting);
    tp_timer_within(connection->link.port, CHECK_INTERVAL);
    send_flush(&connection->link);
}

void greeting_receive(struct connection *connection, const void *bytes, size_t length)
{
    struct greeting greeting;
    if (length < GREETING_SIZE)
        return;
    memcpy(&greeting, bytes, GREETING_SIZE);
    connection->link.reached = true;
    connection->greeting_due = !connection->greeting_size; /* a proxy on this host made it look local */
    if (le16toh(greeting.near_port) == address_port(&connection->far) &&
        le16toh(greeting.far_port) == address_port(&connection->near))
        return;
    union address listener = {.v6 = {.sin6_family = AF_INET6, .sin6_addr = greeting.address}};
    address_set_port(&listener, le16toh(greeting.listening_port));
    listener = address_unmapped(&listener);
    proxy_suspect(connection, connection->outgoing ? &connection->far : &listener);
}

void greeting_forget(struct connection *connection)
{
    if (connection->greeting_in_flight)
        LIST_REMOVE(connection, in_greeting);
    connection->greeting_in_flight = false;
}

/* Listeners announce the limit too, so that it holds whichever side connects. 0 lifts it. */
static void limit_segments(tp_port *port, unsigned size)
{
    struct sockets *sockets = port->state;
    sockets->segment_limit = size;
    sockets->segment_limit_end_ns =
        port->host->now_ns() + TIMEOUTS_WITH_LIMIT * (port->timeout_ms * TP_MILLISECOND);
    if (size)
        tp_timer_by(port, sockets->segment_limit_end_ns);
    for (unsigned i = 0; i < sockets->listener_count; i++)
        socket_set(sockets->listeners[i].watch.fd, IPPROTO_TCP, TCP_MAXSEG, size);
}

bool greeting_blame_mtu(struct connection *connection)
{
    tp_port *port = connection->link.port;
    const struct sockets *sockets = port->state;
    uint64_t acknowledged = socket_state(connection).acknowledged;
    unsigned size = connection->greeting_size;
    /* A full accept queue, or a host that is down, loses the small frame before it as well. */
    if (!connection->greeting_in_flight || acknowledged <= 1 || acknowledged < connection->greeting_start ||
        acknowledged >= connection->greeting_start + size)
        return false;
    char reason[REASON_SIZE], far[ADDRESS_TEXT_SIZE];
    snprintf(
        reason, sizeof reason,
        "small packets arrive, but those with %u bytes are lost; compare the MTU of the hosts and of every "
        "switch between them",
        size);
    unsigned smaller = size > SMALL_SEGMENT ? SMALL_SEGMENT : size > SMALLEST_SEGMENT ? SMALLEST_SEGMENT : 0;
    if (smaller) {
        limit_segments(port, sockets->segment_limit ? MIN(smaller, sockets->segment_limit) : smaller);
        port->host->log(port, TP_LOG_WARN, "using smaller packets, which is slower, because of %s: %s",
                        address_text(&connection->far, far), reason);
    }
    socket_reset_on_close(connection->watch.fd); /* the end of the stream would wait behind the greeting */
    connection_break(connection, smaller ? TP_ERR_PEER_CLOSED : TP_ERR_UNREACHABLE, reason);
    return true;
}

void greeting_timer(tp_port *port)
{
    struct sockets *sockets = port->state;
    uint64_t now_ns = port->host->now_ns();
    if (sockets->segment_limit && now_ns >= sockets->segment_limit_end_ns)
        limit_segments(port, 0);
    else if (sockets->segment_limit)
        tp_timer_by(port, sockets->segment_limit_end_ns);
    if (now_ns >= sockets->next_greeting_check_ns) {
        sockets->next_greeting_check_ns = now_ns + CHECK_INTERVAL;
        for (struct connection *next, *connection = LIST_FIRST(&sockets->greeting); connection;
             connection = next) {
            next = LIST_NEXT(connection, in_greeting);
            struct socket_state state = socket_state(connection);
            if (state.acknowledged >= connection->greeting_start + connection->greeting_size ||
                !state.segment_size)
                greeting_forget(connection);
            else if (state.losses >= LOSSES_MAX)
                greeting_blame_mtu(connection);
        }
    }
    if (!LIST_EMPTY(&sockets->greeting))
        tp_timer_by(port, sockets->next_greeting_check_ns);
}
