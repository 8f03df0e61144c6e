/* A complete provider, in the fewest steps: links between the processes of one host, on UNIX sockets that
 * keep frames apart (SOCK_SEQPACKET). docs/providers.md walks through it. */
#define _GNU_SOURCE 1
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <transport/provider_util.h>

enum { FRAME_MAX = 32768, BATCH = 16 };

struct example_port {
    tp_port *base;
    tp_watch listener;
    bool room_appeared;
    unsigned char received[FRAME_MAX];
};

struct example_link {
    tp_link base; /* first, as the host requires */
    tp_watch socket;
    bool broken;
    size_t unsent; /* the length of `frame` while the socket has no room for it */
    unsigned char frame[];
};

static const tp_setting settings[] = {{"TRANSPORT_EXAMPLE_FRAME_SIZE", TP_SETTING_NUMBER, "16K", TP_FRAME_MIN,
                                       FRAME_MAX, "the longest frame of the example provider"},
                                      {0}};

/* ---- Links ---- */

static void break_link(struct example_link *link, int status, const char *why)
{
    tp_port *port = link->base.port;
    link->broken = true;
    port->host->watch(port, &link->socket, 0);
    port->host->broken(&link->base, status, "%s", why);
}

static int flush(tp_link *base)
{
    struct example_link *link = (struct example_link *)base;
    if (!link->unsent || link->broken)
        return TP_OK;
    if (send(link->socket.fd, link->frame, link->unsent, MSG_NOSIGNAL) >= 0) {
        link->unsent = 0;
        if (link->socket.events & EPOLLOUT)
            ((struct example_port *)base->port->state)->room_appeared = true;
    } else if (errno != EAGAIN && errno != EPIPE &&
               errno != ECONNRESET) { /* recv() reports a close, after the last frame */
        break_link(link, TP_ERR_SYSTEM, strerror(errno));
    }

    /* While a frame waits, room in the socket must wake a sleeping host. */
    uint32_t events = link->unsent ? EPOLLIN | EPOLLOUT : EPOLLIN;
    if (!link->broken && events != link->socket.events &&
        base->port->host->watch(base->port, &link->socket, events) != TP_OK)
        break_link(link, TP_ERR_SYSTEM, strerror(errno));
    return link->unsent ? TP_PENDING : TP_OK;
}

/* What the socket has taken is already in the peer's queue. */
static bool delivered(tp_link *base)
{
    return !((struct example_link *)base)->unsent;
}

static void *reserve(tp_link *base, size_t length)
{
    (void)length;
    struct example_link *link = (struct example_link *)base;
    return flush(base) == TP_OK && !link->broken ? link->frame : NULL;
}

static void commit(tp_link *base, size_t length)
{
    ((struct example_link *)base)->unsent = length;
}

static void on_socket(tp_watch *socket, uint32_t events)
{
    struct example_link *link = TP_CONTAINER_OF(socket, struct example_link, socket);
    struct example_port *port = link->base.port->state;
    if (events & EPOLLOUT)
        flush(&link->base);
    for (int i = 0; i < BATCH && !link->broken; i++) {
        ssize_t length = recv(socket->fd, port->received, FRAME_MAX, MSG_TRUNC);
        if (length > FRAME_MAX)
            break_link(link, TP_ERR_PROTOCOL, "the frame is too long");
        else if (length > 0)
            link->base.receive(&link->base, port->received, (size_t)length);
        else if (length == 0)
            break_link(link, TP_ERR_PEER_CLOSED, "the peer closed the socket");
        else if (errno == EAGAIN)
            return;
        else if (errno != ECONNRESET) /* a reset is reported before the frames that are left */
            break_link(link, TP_ERR_SYSTEM, strerror(errno));
    }
}

/* Takes over the socket, and closes it on failure. */
static tp_link *new_link(tp_port *port, int fd)
{
    struct example_link *link = calloc(1, sizeof *link + port->frame_size);
    if (link) {
        link->base = (tp_link){.port = port, .reached = true};
        link->socket = (tp_watch){.ready = on_socket, .fd = fd};
        if (port->host->watch(port, &link->socket, EPOLLIN) == TP_OK)
            return &link->base;
    }
    free(link);
    port->host->release(fd);
    return NULL;
}

static void disconnect(tp_link *base)
{
    struct example_link *link = (struct example_link *)base;
    base->port->host->watch(base->port, &link->socket, 0);
    base->port->host->release(link->socket.fd);
    free(link);
}

/* ---- Finding each other ---- */

static int new_socket(const tp_port *port)
{
    return tp_adopt(port, socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/* An abstract name, which leaves no file behind, made from an endpoint's identity. */
static struct sockaddr_un name_of(const unsigned char *identity)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX, .sun_path = "\0transport-example/"};
    memcpy(name.sun_path + sizeof "transport-example/", identity, TP_IDENTITY_SIZE);
    return name;
}

/* The identity is address enough, so the route has no bytes. */
static int route(tp_port *port, unsigned char *bytes, size_t room)
{
    (void)port, (void)bytes, (void)room;
    return 0;
}

static int connect_link(tp_port *port, const unsigned char *identity, const unsigned char *route,
                        size_t length, unsigned index, tp_link **link)
{
    (void)route, (void)length;
    if (index > 0)
        return TP_NONE;
    int fd = new_socket(port);
    if (fd < 0)
        return port->host->fail(port, TP_ERR_SYSTEM, "socket: %s", strerror(errno));
    struct sockaddr_un name = name_of(identity);
    if (connect(fd, (struct sockaddr *)&name, sizeof name) != 0) {
        int error = errno;
        port->host->release(fd);
        if (error == EAGAIN)
            return TP_RETRY;
        return port->host->fail(port, error == ECONNREFUSED ? TP_ERR_PEER_DEAD : TP_ERR_SYSTEM, "connect: %s",
                                strerror(error));
    }
    *link = new_link(port, fd);
    return *link ? TP_OK : port->host->fail(port, TP_ERR_SYSTEM, "cannot keep a link: %s", strerror(errno));
}

static void on_accepted(tp_port *port, int fd, const struct sockaddr_storage *far)
{
    (void)far;
    tp_link *link = new_link(port, fd);
    if (link)
        port->host->accepted(link);
}

static void on_listener(tp_watch *listener, uint32_t events)
{
    (void)events;
    tp_accept(TP_CONTAINER_OF(listener, struct example_port, listener)->base, listener, on_accepted);
}

/* tp_accept() pauses the listener when descriptors run out, and asks for this call. */
static void timer(tp_port *port)
{
    tp_accept_resume(port, &((struct example_port *)port->state)->listener);
}

/* ---- The port ---- */

static void close_port(tp_port *base)
{
    struct example_port *port = base->state;
    base->host->watch(base, &port->listener, 0);
    base->host->release(port->listener.fd);
    free(port);
}

static int open_port(tp_port *base)
{
    struct example_port *port = base->state = calloc(1, sizeof *port);
    if (!port)
        return base->host->fail(base, TP_ERR_MEMORY, "out of memory");
    port->base = base;
    port->listener = (tp_watch){.ready = on_listener, .fd = new_socket(base)};
    struct sockaddr_un name = name_of(base->identity);
    if (port->listener.fd < 0 || bind(port->listener.fd, (struct sockaddr *)&name, sizeof name) != 0 ||
        listen(port->listener.fd, SOMAXCONN) != 0 ||
        base->host->watch(base, &port->listener, EPOLLIN) != TP_OK) {
        int status = base->host->fail(base, TP_ERR_SYSTEM, "cannot listen: %s", strerror(errno));
        close_port(base);
        return status;
    }
    base->flags = TP_PORT_LOCAL;
    base->frame_size = base->host->number(base, "TRANSPORT_EXAMPLE_FRAME_SIZE");
    base->eager_limit = base->frame_size;
    snprintf(base->description, sizeof base->description, "UNIX sockets");
    return TP_OK;
}

/* Watches do all of the work, so there is nothing to poll. */
static int progress(tp_port *port)
{
    (void)port;
    return 0;
}

/* A link that was full and has emptied wakes nobody, so the host must look at it before it sleeps. */
static int arm(tp_port *base)
{
    struct example_port *port = base->state;
    int status = port->room_appeared ? TP_RETRY : TP_OK;
    port->room_appeared = false;
    return status;
}

const tp_provider tp_provider_entry = {
    .size = sizeof(tp_provider),
    .abi_major = TP_PROVIDER_ABI_MAJOR,
    .abi_minor = TP_PROVIDER_ABI_MINOR,
    .name = "example",
    .settings = settings,
    .open = open_port,
    .close = close_port,
    .route = route,
    .connect = connect_link,
    .disconnect = disconnect,
    .reserve = reserve,
    .commit = commit,
    .flush = flush,
    .progress = progress,
    .arm = arm,
    .delivered = delivered,
    .timer = timer,
};
