/* The port, and the making and ending of links. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#include "shm.h"

enum { SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, ACCEPTS_PER_CALL = 16 };
static const uint64_t ACCEPT_PAUSE_NS = 100000000;

static const tp_setting settings[] = {
    {"TRANSPORT_SHM_ATTACH", TP_SETTING_NUMBER, "on", 0, 1,
     "whether large messages may be copied by cross-memory attach, where the kernel allows it"},
    {"TRANSPORT_SHM_GROWTH", TP_SETTING_NUMBER, "32M", 0, UINT64_C(1) << 40,
     "the bytes by which the rings to all busy peers together may grow"},
    {"TRANSPORT_SHM_STORES", TP_SETTING_TEXT, "auto", 0, 0,
     "the CPU instructions that copy large payloads into shared memory: plain, string, streaming, or auto "
     "for "
     "whichever measure fastest"},
    {0}};

static socklen_t address_of(const unsigned char *identity, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *end = stpcpy(address->sun_path + 1, "libtransport-");
    for (int i = 0; i < TP_IDENTITY_SIZE; i++)
        end += sprintf(end, "%02x", identity[i]);
    return (socklen_t)(end - (char *)address);
}

static const char *remedy(void)
{
    return errno == EMFILE ? "; raise the limit on descriptors (ulimit -n)" : "";
}

/* ---- Links ---- */

static void socket_ready(tp_watch *watch, uint32_t events)
{
    struct shm_link *link = (struct shm_link *)(void *)((char *)watch - offsetof(struct shm_link, watch));
    bool open = notes_read(link);
    (void)events;
    polling_warm(link);
    if (link->segment && !link->broken)
        ring_receive(link, SLOTS);
    if (!open && !link->broken)
        link_break(link, TP_ERR_PEER_CLOSED, "its end of the link closed");
}

/* Takes the socket over, also when it fails. */
static struct shm_link *link_new(tp_port *public, int fd)
{
    struct shm_port *port = public->state;
    struct shm_link *link = calloc(1, sizeof *link);
    if (link)
        link->watch = (tp_watch){socket_ready, fd, 0};
    if (!link || public->host->watch(public, &link->watch, EPOLLIN) != TP_OK) {
        public->host->release(fd);
        free(link);
        return NULL;
    }
    struct ucred peer = {0};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    link->pid = peer.pid;
    link->link.port = public;
    link->link.reached = true;
    link->out.sent = SLOTS; /* so that it has no room until its rings come */
    LIST_INSERT_HEAD(&port->all, link, in_all);
    return link;
}

static void link_free(tp_link *public)
{
    struct shm_link *link = shm_link_of(public);
    windows_close(link);
    polling_forget(link);
    public->port->host->watch(public->port, &link->watch, 0);
    public->port->host->release(link->watch.fd);
    if (link->segment)
        ring_detach(link);
    LIST_REMOVE(link, in_all);
    free(link);
}

/* Makes the rings and sends them to the listener. False with errno. */
static bool share_segment(struct shm_link *link)
{
    size_t size;
    void *segment = NULL;
    int fd = memfd_create("libtransport-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return false;
    if (ftruncate(fd, sizeof(struct segment)) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        segment = map_sealed(fd, &size);
    if (segment)
        ring_attach(link, segment, 0);
    bool sent = segment && note_send(link, NOTE_SEGMENT, 0, fd);
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
    return sent;
}

static int dial(tp_port *port, const unsigned char *identity, const unsigned char *route, size_t length,
                unsigned index, tp_link **made)
{
    const tp_host *host = port->host;
    (void)route, (void)length;
    if (index > 0)
        return TP_NONE;
    int fd = host->adopt(socket(AF_UNIX, SOCKET_TYPE, 0));
    if (fd < 0)
        return host->fail(port, TP_ERR_SYSTEM, "cannot make a socket: %m%s", remedy());
    struct sockaddr_un address;
    socklen_t address_length = address_of(identity, &address);
    if (connect(fd, (struct sockaddr *)&address, address_length) < 0) {
        host->release(fd);
        if (errno == ECONNREFUSED)
            return host->fail(port, TP_ERR_PEER_DEAD, "the peer is not on this host");
        return host->fail(port, errno == EAGAIN || errno == EINTR ? TP_RETRY : TP_ERR_SYSTEM,
                          "cannot connect: %m");
    }
    struct shm_link *link = link_new(port, fd);
    if (link && share_segment(link)) {
        *made = &link->link;
        return TP_OK;
    }
    /* Descriptors in flight to busy peers count against a limit of their own. */
    int status = errno == ETOOMANYREFS                   ? TP_RETRY
                 : errno == EPIPE || errno == ECONNRESET ? TP_ERR_PEER_CLOSED
                                                         : TP_ERR_SYSTEM;
    host->fail(port, status, "cannot share memory: %m%s", remedy());
    if (link)
        link_free(&link->link);
    return status;
}

/* ---- The port ---- */

static void listener_ready(tp_watch *watch, uint32_t events)
{
    struct shm_port *port = (struct shm_port *)(void *)((char *)watch - offsetof(struct shm_port, listener));
    const tp_host *host = port->port->host;
    (void)events;
    for (int i = 0; i < ACCEPTS_PER_CALL; i++) {
        int fd = host->adopt(accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (fd < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
            host->log(port->port, TP_LOG_WARN, "shm: peers must wait, as no link can be accepted: %m%s",
                      remedy());
            host->watch(port->port, watch, 0);
            port->listen_again = host->now_ns() + ACCEPT_PAUSE_NS;
            polling_wake_within(port, ACCEPT_PAUSE_NS);
        }
        if (fd < 0)
            return;
        struct shm_link *link = link_new(port->port, fd);
        if (!link)
            continue;
        host->accepted(&link->link);
        socket_ready(&link->watch, EPOLLIN);
    }
}

static void timer(tp_port *public)
{
    struct shm_port *port = public->state;
    if (!port->listener.events && (public->host->now_ns() < port->listen_again ||
                                   public->host->watch(public, &port->listener, EPOLLIN) != TP_OK))
        polling_wake_within(port, ACCEPT_PAUSE_NS);
    polling_timer(port);
}

static void close_port(tp_port *public)
{
    struct shm_port *port = public->state;
    char counts[128];
    if (tp_choice_describe(&port->store_choice, counts, sizeof counts))
    public->host->log(public, TP_LOG_INFO, "shm: pieces of large payloads stored by %s", counts);
    public->host->watch(public, &port->listener, 0);
    public->host->release(port->listener.fd);
    free(port);
}

static int open_port(tp_port *public)
{
    const tp_host *host = public->host;
    tp_choice store_choice = STORE_CHOICE;
    const char *stores = host->setting(public, "TRANSPORT_SHM_STORES");
    if (!tp_choice_fix(&store_choice, stores))
        return host->fail(public, TP_ERR_CONFIG,
                          "TRANSPORT_SHM_STORES is \"%s\", but must be auto, plain, string or streaming",
                          stores);
    struct shm_port *port = public->state = calloc(1, sizeof *port);
    if (!port)
        return host->fail(public, TP_ERR_MEMORY, "out of memory");
    port->port = public;
    port->store_choice = store_choice;
    port->may_attach = host->number(public, "TRANSPORT_SHM_ATTACH");
    port->growth_left = host->number(public, "TRANSPORT_SHM_GROWTH");
    port->listener = (tp_watch){listener_ready, host->adopt(socket(AF_UNIX, SOCKET_TYPE, 0)), 0};
    struct sockaddr_un address;
    socklen_t length = address_of(public->identity, &address);
    if (port->listener.fd < 0 || bind(port->listener.fd, (struct sockaddr *)&address, length) < 0 ||
        listen(port->listener.fd, SOMAXCONN) < 0 || host->watch(public, &port->listener, EPOLLIN) != TP_OK) {
        host->fail(public, TP_ERR_SYSTEM, "cannot listen on a Unix socket: %m%s", remedy());
        close_port(public);
        return TP_ERR_SYSTEM;
    }
    public->flags = TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE | TP_PORT_LOCAL;
    public->frame_size = FRAME_SIZE;
    public->eager_limit = 256 << 10;
    public->direct_minimum = FRAME_SIZE - LINE;
    public->bulk_minimum = 256 << 10;
    return TP_OK;
}

/* The identity is the address. */
static int route(tp_port *port, unsigned char *bytes, size_t room)
{
    (void)port, (void)bytes, (void)room;
    return 0;
}

const tp_provider tp_provider_entry = {.size = sizeof(tp_provider),
                                       .abi_major = TP_PROVIDER_ABI_MAJOR,
                                       .abi_minor = TP_PROVIDER_ABI_MINOR,
                                       .name = "shm",
                                       .settings = settings,
                                       .open = open_port,
                                       .close = close_port,
                                       .route = route,
                                       .connect = dial,
                                       .disconnect = link_free,
                                       .reserve = ring_reserve,
                                       .commit = ring_commit,
                                       .progress = polling_progress,
                                       .arm = polling_arm,
                                       .timer = timer,
                                       .send_direct = ring_send_direct,
                                       .expose = window_expose,
                                       .conceal = window_conceal,
                                       .get = window_get,
                                       .put = window_put,
                                       .pin = window_pin,
                                       .unpin = window_unpin};
