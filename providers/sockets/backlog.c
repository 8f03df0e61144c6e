/* Telling a full accept queue from a host that is down: both drop a SYN in silence.
 *
 * Each listener has a second socket on the same port, whose queue never fills because it defers accepting
 * until data comes. A filter in the kernel steers a SYN there if it announces PROBE_MSS. A link that gets no
 * answer sends such a probe and resets it at once, so the far process takes no part and may be stopped. */
#include <linux/filter.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>

#include "sockets.h"

enum { PROBE_MSS = 537, DEFER_SECONDS = 600 };
/* How long a connect() goes unanswered before its probe starts, and a probe before it is given up. */
static const uint64_t PROBE_DELAY = 20 * TP_MILLISECOND, PROBE_PATIENCE = 400 * TP_MILLISECOND;

/* ---- The listening side ---- */

/* Attaches the filter, which returns 1 for the probes' socket and 0 for the real listener. Linux puts the MSS
 * first among a SYN's options. */
static bool steer_probes(int fd)
{
    const uint32_t ip_header = (uint32_t)SKF_NET_OFF;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LDX | BPF_IMM, sizeof(struct ip6_hdr)),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ip_header),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 6 << 4, 1, 0), /* the IP version */
        BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, ip_header),    /* the length of an IPv4 header */
        BPF_STMT(BPF_LD | BPF_W | BPF_IND, ip_header + sizeof(struct tcphdr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TCPOPT_MAXSEG << 24 | TCPOLEN_MAXSEG << 16 | PROBE_MSS, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program;
    memset(&program, 0, sizeof program); /* valgrind checks the padding too */
    program.len = sizeof code / sizeof *code;
    program.filter = code;
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) == 0;
}

/* SO_REUSEPORT comes only after the first listen(), so that two endpoints still cannot share a port. */
int backlog_answer_probes(tp_port *port, int listener, const union address *address)
{
    int fd = listener_socket(port, address->any.sa_family);
    if (fd < 0)
        return fd;
    socket_set(listener, SOL_SOCKET, SO_REUSEPORT, 1);
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    socket_set(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_SECONDS);
    if (bind(fd, &address->any, address_size(address)) == 0 && listen(fd, SOMAXCONN) == 0 && steer_probes(fd))
        return fd;
    port->host->release(fd);
    return -1;
}

/* ---- The connecting side ---- */

static void end_probe(struct probe *probe)
{
    tp_port *port = probe->connection->link.port;
    port->host->watch(port, &probe->watch, 0);
    port->host->release(probe->watch.fd);
    probe->connection = NULL;
    if (!TAILQ_EMPTY(&((struct sockets *)port->state)->unanswered))
        tp_timer_within(port, 0);
}

static bool is_connected(int fd)
{
    union address far;
    return getpeername(fd, &far.any, &(socklen_t){sizeof far}) == 0;
}

static void probe_ready(tp_watch *watch, uint32_t events)
{
    (void)events;
    struct probe *probe = TP_CONTAINER_OF(watch, struct probe, watch);
    struct connection *connection = probe->connection;
    if (!connection)
        return;
    bool answered = is_connected(watch->fd) && !socket_is_connected_to_itself(watch->fd, &connection->far);
    end_probe(probe);
    if (answered && !is_connected(connection->watch.fd))
        connection_break(connection, TP_RETRY, "its accept queue is full");
}

/* From another address or interface, the probe might pass a firewall that stops the connection. */
static void bind_like(int fd, int model)
{
    char device[IF_NAMESIZE];
    union address near;
    socklen_t size = sizeof device;
    if (getsockopt(model, SOL_SOCKET, SO_BINDTODEVICE, device, &size) == 0 && size > 0)
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, size);
    if (getsockname(model, &near.any, &(socklen_t){sizeof near}) != 0)
        return;
    address_set_port(&near, 0);
    socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    (void)bind(fd, &near.any, address_size(&near));
}

static void start_probe(struct probe *probe, struct connection *connection, uint64_t now_ns)
{
    tp_port *port = connection->link.port;
    const union address *far = &connection->far;
    int fd = socket_open(port, far->any.sa_family);
    if (fd < 0)
        return;
    *probe = (struct probe){{.ready = probe_ready, .fd = fd}, connection, now_ns + PROBE_PATIENCE};
    socket_set(fd, IPPROTO_TCP, TCP_MAXSEG, PROBE_MSS);
    socket_reset_on_close(fd);
    bind_like(fd, connection->watch.fd);
    if ((connect(fd, &far->any, address_size(far)) != 0 && errno != EINPROGRESS) ||
        port->host->watch(port, &probe->watch, EPOLLOUT) != TP_OK)
        end_probe(probe);
    else if (is_connected(fd)) /* within a host, without waiting for the caller's next poll */
        probe_ready(&probe->watch, EPOLLOUT);
}

void backlog_suspect(struct connection *connection)
{
    tp_port *port = connection->link.port;
    connection->probe_at_ns = port->host->now_ns() + PROBE_DELAY;
    TAILQ_INSERT_TAIL(&sockets_of(connection)->unanswered, connection, entry);
    tp_timer_by(port, connection->probe_at_ns);
}

void backlog_forget(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    if (connection->probe_at_ns)
        TAILQ_REMOVE(&sockets->unanswered, connection, entry);
    connection->probe_at_ns = 0;
    for (struct probe *probe = sockets->probes; probe < sockets->probes + PROBES_MAX; probe++) {
        if (probe->connection == connection)
            end_probe(probe);
    }
}

void backlog_timer(tp_port *port)
{
    struct sockets *sockets = port->state;
    uint64_t now_ns = port->host->now_ns();
    for (struct probe *probe = sockets->probes; probe < sockets->probes + PROBES_MAX; probe++) {
        if (probe->connection && now_ns >= probe->end_ns)
            end_probe(probe);
        struct connection *oldest;
        while (!probe->connection && (oldest = TAILQ_FIRST(&sockets->unanswered)) &&
               oldest->probe_at_ns <= now_ns) {
            backlog_forget(oldest);
            start_probe(probe, oldest, now_ns);
        }
        if (probe->connection)
            tp_timer_by(port, probe->end_ns);
        else if (oldest)
            tp_timer_by(port, oldest->probe_at_ns);
    }
}
