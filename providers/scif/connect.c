/* Connecting, by a blocking scif_connect() on a thread of its own. The non-blocking form is of no use: one
 * kernel thread makes all of a node's connections in turn, each waiting for its accept, and collecting a
 * result waits for them all. Two processes that connect to each other would deadlock there. */
#include <endian.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>

#include "scif.h"

/* The driver says ENODEV at once of an absent node, but also after waiting whole seconds for an accept. */
static const uint64_t DRIVER_TIMEOUT_MIN = 500 * TP_MILLISECOND;

/* Shared by a link and its thread. The call cannot be interrupted, so the thread may outlive the port, and
 * uses nothing of the host. */
struct connector {
    atomic_int references;
    struct scif_library library;
    struct scif_address peer;
    int endpoint; /* -1 once the link has taken it */
    int finished; /* an eventfd */
    atomic_int error;
};

static void destroy(struct connector *connector)
{
    if (connector->endpoint >= 0)
        connector->library.scif_close(connector->endpoint);
    if (connector->finished >= 0)
        close(connector->finished);
    free(connector);
}

static void release(struct connector *connector)
{
    if (--connector->references == 0)
        destroy(connector);
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * TP_SECOND + (uint64_t)now.tv_nsec;
}

static void *run_connector(void *argument)
{
    struct connector *connector = argument;
    uint64_t start = now_ns();
    int error = connector->library.scif_connect(connector->endpoint, &connector->peer) < 0 ? errno : 0;
    bool waited = now_ns() - start >= DRIVER_TIMEOUT_MIN;
    connector->error = error == EINTR || (error == ENODEV && waited) ? ETIMEDOUT : error;
    eventfd_write(connector->finished, 1);
    release(connector);
    return NULL;
}

static int start_thread(struct connector *connector)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_connector, connector);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_detach(thread);
    return error;
}

/* Returns NULL and sets errno on failure. */
static struct connector *new_connector(struct scif_port *port, struct scif_address peer)
{
    struct connector *connector = malloc(sizeof *connector);
    if (!connector)
        return NULL;
    *connector = (struct connector){1, port->library, peer, port->library.scif_open(), -1, EINPROGRESS};
    if (connector->endpoint >= 0 && (connector->finished = eventfd(0, EFD_CLOEXEC)) >= 0)
        return connector;
    int error = errno;
    destroy(connector);
    errno = error;
    return NULL;
}

int connect_start(tp_port *base, const unsigned char *identity, const unsigned char *route, size_t length,
                  unsigned index, tp_link **made)
{
    (void)identity;
    struct scif_port *port = base->state;
    struct scif_address peer;
    if (index > 0 || length != sizeof peer)
        return TP_NONE;
    if (port->connector_count == CONNECTORS_MAX)
        return base->host->fail(base, TP_RETRY, "%d other peers have yet to accept", CONNECTORS_MAX);
    memcpy(&peer, route, sizeof peer);
    peer = (struct scif_address){le16toh(peer.node), le16toh(peer.port)};

    struct connector *connector = new_connector(port, peer);
    if (!connector) {
        int status = base->host->fail(base, TP_ERR_SYSTEM, "scif_open: %m%s", tp_limit_remedy(errno));
        tp_report_shortage(base);
        return status;
    }
    struct scif_link *link = link_new(port, connector->finished, peer, LINK_CONNECTING);
    if (!link) {
        int status = base->host->fail(base, TP_ERR_SYSTEM, "cannot keep a link: %m");
        destroy(connector);
        return status;
    }
    link->connector = connector;
    port->connector_count++;
    connector->references++;
    int error = start_thread(connector);
    if (error) {
        connector->references--;
        link_disconnect(&link->base);
        return base->host->fail(base, port->connector_count ? TP_RETRY : TP_ERR_SYSTEM,
                                "cannot start a thread to connect: %s; raise `ulimit -u`", strerror(error));
    }
    *made = &link->base;
    return TP_OK;
}

void connect_finish(struct scif_link *link)
{
    struct connector *connector = link->connector;
    int error = connector->error;
    if (error) {
        link->base.reached = error != ETIMEDOUT; /* the host retries only a link that never came up */
        link_end(link, "scif_connect", error);
        return;
    }
    link_watch(link, 0);
    link->watch.fd = connector->endpoint;
    connector->endpoint = -1;
    connect_release(link);
    link->state = LINK_OPEN;
    link->port->room_appeared = true;
    if (link_watch(link, EPOLLIN) != TP_OK)
        link_end(link, "epoll_ctl", errno);
}

void connect_release(struct scif_link *link)
{
    release(link->connector);
    link->connector = NULL;
    link->port->connector_count--;
}
