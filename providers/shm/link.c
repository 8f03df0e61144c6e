/* A link's socket and life: connecting, accepting, breaking and closing. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "shm.h"

enum {
    SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC,
    UNREAD_SLOTS_MAX = 2 * SLOTS_MAX /* in all the rings that a link grows through */
};

static socklen_t address_of(const unsigned char *identity, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *end = stpcpy(address->sun_path + 1, "libtransport-");
    for (int i = 0; i < TP_IDENTITY_SIZE; i++)
        end += sprintf(end, "%02x", identity[i]);
    return (socklen_t)(end - (char *)address);
}

/* ---- Breaking ---- */

/* Only a shortage that closing other links can cure is TP_ERR_SYSTEM. */
static int status_of(tp_port *port, int error)
{
    if (error == EMFILE || error == ENFILE) {
        tp_report_shortage(port);
        return TP_ERR_SYSTEM;
    }
    if (error == EPIPE || error == ECONNRESET)
        return TP_ERR_PEER_CLOSED;
    return error == ENOMEM || error == ENOBUFS ? TP_ERR_MEMORY : TP_ERR_UNSUPPORTED;
}

static void close_socket(struct shm_link *link)
{
    tp_port *port = link->link.port;
    port->host->watch(port, &link->socket, 0);
    port->host->release(link->socket.fd);
    link->socket.fd = -1;
}

/* The link stays on the port's lists, which a caller may be walking. */
__attribute__((cold, noinline)) void link_break(struct shm_link *link, int status, const char *reason)
{
    tp_port *port = link->link.port;
    if (link->broken)
        return;
    link->broken = true;
    link->out.limit = link->out.sent;
    receive_stop(link);
    port->host->watch(port, &link->socket, 0);
    port->host->broken(&link->link, status, "%s", reason);
}

void link_fail(struct shm_link *link, const char *what, int error)
{
    char reason[160];
    snprintf(reason, sizeof reason, "%s: %s%s", what, strerror(error), tp_limit_remedy(error));
    link_break(link, status_of(link->link.port, error), reason);
}

/* ---- Crossing connections ----
 *
 * When two endpoints connect to each other at once, the connection of the lower identity is kept, and the
 * other is closed by whichever side sees that first. The link that loses its socket is parked: to the host it
 * is a connection to a busy peer, which the host drops once the other link is up. */

static bool leads_to(const struct shm_link *link, const unsigned char *identity)
{
    return !link->broken && link->same_user && memcmp(link->identity, identity, TP_IDENTITY_SIZE) == 0;
}

static bool has_accepted_link(const struct shm_port *port, const unsigned char *identity)
{
    const struct shm_link *link;
    LIST_FOREACH (link, &port->all, in_all) {
        if (link->accepted && leads_to(link, identity))
            return true;
    }
    return false;
}

static const uint64_t PARKED_CHECK_NS = 100 * TP_MILLISECOND;

void link_park(struct shm_link *link)
{
    close_socket(link);
    link->parked_until_ns = now_ns(shm_port_of(link)) + PARKED_CHECK_NS;
    tp_timer_by(link->link.port, link->parked_until_ns);
}

bool link_resolve_crossing(struct shm_link *link)
{
    struct shm_link *ours;
    LIST_FOREACH (ours, &shm_port_of(link)->connecting, in_connecting) {
        if (!link->same_user || ours->parked_until_ns || !leads_to(ours, link->identity))
            continue;
        if (memcmp(link->link.port->identity, link->identity, TP_IDENTITY_SIZE) > 0) {
            link_park(ours);
            return true;
        }
        control_send(link, (struct control){.type = CONTROL_CROSSED}, -1);
        link_break(link, TP_ERR_PEER_CLOSED, "it crossed our own connection");
        close_socket(link);
        return false;
    }
    return true;
}

/* A parked link whose rival has gone must break, so that the host connects again. */
void links_timer(struct shm_port *port, uint64_t now)
{
    struct shm_link *link;
    LIST_FOREACH (link, &port->connecting, in_connecting) {
        if (!link->parked_until_ns || link->broken)
            continue;
        if (now >= link->parked_until_ns && !has_accepted_link(port, link->identity))
            link_break(link, TP_ERR_PEER_CLOSED, "the peer's own connection did not last");
        else if (now >= link->parked_until_ns)
            link->parked_until_ns = now + PARKED_CHECK_NS;
        if (!link->broken)
            tp_timer_by(port->port, link->parked_until_ns);
    }
}

/* ---- Opening ---- */

static void socket_ready(tp_watch *watch, uint32_t events)
{
    struct shm_link *link = TP_CONTAINER_OF(watch, struct shm_link, socket);
    (void)events;
    control_read(link);
    doorbell_serve(link);
    if (!link->peer_gone)
        return;
    if (receive_is_due(link))
        receive_frames(link, UNREAD_SLOTS_MAX);
    bool orderly = link->theirs && atomic_load(&link->theirs->said_goodbye);
    link_break(link, orderly ? TP_OK : TP_ERR_PEER_CLOSED, "its end of the link closed");
    close_socket(link);
}

/* Takes the socket over, also when it fails. NULL with errno. */
static struct shm_link *link_new(tp_port *base, int fd)
{
    struct shm_port *port = base->state;
    struct shm_link *link = calloc(1, sizeof *link);
    if (link)
        link->socket = (tp_watch){socket_ready, fd, 0};
    if (!link || base->host->watch(base, &link->socket, EPOLLIN) != TP_OK) {
        base->host->release(fd);
        free(link);
        return NULL;
    }
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    link->pid = peer.pid;
    link->same_user = peer.uid == geteuid();
    link->link.port = base;
    link->link.reached = true;
    receive_stop(link);
    LIST_INSERT_HEAD(&port->all, link, in_all);
    port->link_count++;
    base->polling = TP_POLL_PROGRESS;
    return link;
}

int link_connect(tp_port *base, const unsigned char *identity, const unsigned char *route, size_t length,
                 unsigned index, tp_link **made)
{
    struct shm_port *port = base->state;
    const tp_host *host = base->host;
    (void)route, (void)length;
    if (index > 0)
        return TP_NONE;
    if (has_accepted_link(port, identity))
        return host->fail(base, TP_RETRY, "the peer's own connection is under way");
    struct sockaddr_un address;
    socklen_t address_length = address_of(identity, &address);
    int fd = tp_adopt(base, socket(AF_UNIX, SOCKET_TYPE, 0));
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, address_length) < 0) {
        host->release(fd);
        if (errno == ECONNREFUSED)
            return host->fail(base, TP_ERR_PEER_DEAD, "the peer is not on this host, or has ended");
        if (errno == EAGAIN || errno == EINTR)
            return host->fail(base, TP_RETRY, "the peer's queue of connections is full");
        fd = -1;
    }
    struct shm_link *link = fd >= 0 ? link_new(base, fd) : NULL;
    if (link && setup_offer(link)) {
        memcpy(link->identity, identity, TP_IDENTITY_SIZE);
        link->connecting = true;
        LIST_INSERT_HEAD(&port->connecting, link, in_connecting);
        *made = &link->link;
        return TP_OK;
    }
    int error = errno;
    if (link)
        link_disconnect(&link->link);
    return host->fail(base, status_of(base, error), "cannot connect: %s%s", strerror(error),
                      tp_limit_remedy(error));
}

void link_mark_answered(struct shm_link *link)
{
    if (link->connecting)
        LIST_REMOVE(link, in_connecting);
    link->connecting = false;
}

static void accepted(tp_port *port, int fd, const struct sockaddr_storage *far)
{
    (void)far;
    struct shm_link *link = link_new(port, fd);
    if (!link)
        return;
    link->accepted = true;
    port->host->accepted(&link->link);
    /* Read at once, so that a connection that crossed ours, or was abandoned, gives up its descriptor before
     * the next is accepted. */
    if (link->link.receive)
        socket_ready(&link->socket, EPOLLIN);
}

static void listener_ready(tp_watch *watch, uint32_t events)
{
    (void)events;
    tp_accept(TP_CONTAINER_OF(watch, struct shm_port, listener)->port, watch, accepted);
}

bool listener_open(struct shm_port *port)
{
    tp_port *base = port->port;
    struct sockaddr_un address;
    socklen_t length = address_of(base->identity, &address);
    port->listener = (tp_watch){listener_ready, tp_adopt(base, socket(AF_UNIX, SOCKET_TYPE, 0)), 0};
    return port->listener.fd >= 0 && bind(port->listener.fd, (struct sockaddr *)&address, length) == 0 &&
           listen(port->listener.fd, SOMAXCONN) == 0 &&
           base->host->watch(base, &port->listener, EPOLLIN) == TP_OK;
}

/* ---- Closing ---- */

void link_goodbye(tp_link *base)
{
    struct shm_link *link = shm_link_of(base);
    if (link->ours)
        atomic_store(&link->ours->said_goodbye, true);
}

static void link_free(struct shm_link *link)
{
    segment_leave(link);
    free(link->early_frame);
    free(link);
}

void link_disconnect(tp_link *base)
{
    struct shm_link *link = shm_link_of(base);
    struct shm_port *port = shm_port_of(link);
    bulk_close(link);
    exports_close(link);
    link_mark_answered(link);
    doorbell_deactivate(link);
    send_unblock(link);
    link->broken = true;
    setup_detach(link);
    close_socket(link); /* last, for the peer takes it to mean that we no longer touch its segment */
    LIST_REMOVE(link, in_all);
    if (--port->link_count == 0)
        base->port->polling = 0;
    if (setup_peer_is_attached(link)) {
        LIST_INSERT_HEAD(&port->closed, link, in_all);
        pool_request_trim(port);
    } else {
        link_free(link);
    }
    segments_destroy_unused(port);
}

void links_reap(struct shm_port *port, enum reap which)
{
    for (struct shm_link *next, *link = LIST_FIRST(&port->closed); link; link = next) {
        next = LIST_NEXT(link, in_all);
        if (which == REAP_ALL || !setup_peer_is_attached(link) ||
            (which == REAP_DEAD && kill(link->pid, 0) < 0 && errno == ESRCH)) {
            LIST_REMOVE(link, in_all);
            link_free(link);
        }
    }
}
