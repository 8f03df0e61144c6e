/* Noticing a dead host behind a transparent proxy, which acknowledges everything in that host's place.
 *
 * A quiet link is pinged. If no answer comes, the peer may only be stopped, so its kernel is asked, with two
 * more connections through the proxy. One to a closed port ends at once only while the host is up. One to the
 * peer's port stays open unless the proxy cannot reach the host. Each sign counts only if it was seen to work
 * while the peer was answering, since a firewall can spoil either. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "sockets.h"

enum { DISCARD_PORT = 9, TRIALS_MAX = 4, BAD_ROUNDS_MAX = 3, ROUND_MS_MIN = 250 };

/* A connection that says nothing, and only waits for its end. */
struct test_connection {
    tp_watch watch;
    tp_port *port;
    bool ended;
    bool by_icmp; /* ended by ICMP, which is rate-limited and may come from any router, so proves nothing */
    bool works;   /* it has behaved as it should for a live host */
};

struct proxied {
    struct connection *connection;
    LIST_ENTRY(proxied) entry;
    union address listener;
    struct test_connection to_closed_port, to_listener;
    bool asking, pinged, listener_is_new;
    unsigned trials, bad_rounds;
};

static unsigned round_ms(const tp_port *port)
{
    return MAX(check_interval_ms(port), ROUND_MS_MIN);
}

static void test_close(struct test_connection *test)
{
    if (test->watch.fd < 0)
        return;
    test->port->host->watch(test->port, &test->watch, 0);
    test->port->host->release(test->watch.fd);
    test->watch.fd = -1;
}

static void test_ended(tp_watch *watch, uint32_t events)
{
    (void)events;
    struct test_connection *test = TP_CONTAINER_OF(watch, struct test_connection, watch);
    int error = 0;
    getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    test->by_icmp =
        error == EHOSTUNREACH || error == ENETUNREACH || socket_was_rejected_by_firewall(watch->fd);
    test->ended = true;
    test_close(test);
}

/* Returns false if this host cannot start the connection, which says nothing about the far host. */
static bool test_open(struct test_connection *test, union address address, uint16_t port_number)
{
    test_close(test);
    test->ended = false;
    test->watch.fd = socket_open(test->port, address.any.sa_family);
    address_set_port(&address, port_number);
    socket_queue_icmp_errors(test->watch.fd, &address, true);
    return test->watch.fd >= 0 &&
           (connect(test->watch.fd, &address.any, address_size(&address)) == 0 || errno == EINPROGRESS) &&
           test->port->host->watch(test->port, &test->watch, EPOLLRDHUP) == TP_OK;
}

static void stop_asking(struct proxied *proxied)
{
    test_close(&proxied->to_closed_port);
    test_close(&proxied->to_listener);
    proxied->asking = false;
}

/* One connection to the listener is kept, since each stays in a stopped peer's accept queue. */
static void ask(struct proxied *proxied)
{
    const union address *listener = &proxied->listener;
    proxied->listener_is_new = proxied->to_listener.watch.fd < 0;
    proxied->asking =
        test_open(&proxied->to_closed_port, *listener, DISCARD_PORT) &&
        (!proxied->listener_is_new || test_open(&proxied->to_listener, *listener, address_port(listener)));
    if (!proxied->asking)
        stop_asking(proxied);
}

void proxy_suspect(struct connection *connection, const union address *listener)
{
    tp_port *port = connection->link.port;
    if (connection->proxied || connection->ended ||
        !(connection->proxied = malloc(sizeof *connection->proxied)))
        return;
    struct test_connection unopened = {.watch = {.ready = test_ended, .fd = -1}, .port = port};
    *connection->proxied = (struct proxied){
        .connection = connection, .listener = *listener, .to_closed_port = unopened, .to_listener = unopened};
    LIST_INSERT_HEAD(&sockets_of(connection)->proxied, connection->proxied, entry);
    tp_timer_within(port, 0);
}

bool proxy_hides_host(struct connection *connection)
{
    const struct sockets *sockets = sockets_of(connection);
    uint64_t now_ns = connection->link.port->host->now_ns();
    for (unsigned i = 0; i < HIDDEN_HOSTS_MAX && !connection->proxied; i++) {
        if (sockets->hidden[i].place == connection->link.place && now_ns < sockets->hidden[i].until_ns)
            proxy_suspect(connection, &connection->far);
    }
    if (connection->proxied) {
        connection->proxied->to_closed_port.works = true;
        connection->proxied->trials = TRIALS_MAX;
    }
    return connection->proxied;
}

void proxy_forget(struct connection *connection)
{
    if (!connection->proxied)
        return;
    stop_asking(connection->proxied);
    LIST_REMOVE(connection->proxied, entry);
    free(connection->proxied);
    connection->proxied = NULL;
}

static void give_up(struct proxied *proxied)
{
    tp_port *port = proxied->connection->link.port;
    struct sockets *sockets = port->state;
    if (proxied->to_closed_port.works)
        sockets->hidden[sockets->hidden_count++ % HIDDEN_HOSTS_MAX] =
            (struct hidden_host){address_place(&proxied->listener),
                                 port->host->now_ns() + 2 * (port->timeout_ms * TP_MILLISECOND)};
    connection_break(proxied->connection, TP_ERR_TIMEOUT,
                     "a proxy keeps the connection open, but the host behind it has stopped answering");
}

/* Finds out, while the peer is answering, which of the two test connections behave as for a live host. */
static void try_signs(struct proxied *proxied)
{
    if (proxied->asking) {
        proxied->to_listener.works = !proxied->to_listener.ended;
        /* If both test connections end, the address may not be the peer's host at all. */
        proxied->to_closed_port.works =
            proxied->to_listener.works && proxied->to_closed_port.ended && !proxied->to_closed_port.by_icmp;
        proxied->trials = proxied->to_closed_port.works ? TRIALS_MAX : proxied->trials + 1;
        stop_asking(proxied);
    }
    if (proxied->trials < TRIALS_MAX)
        ask(proxied);
}

static void judge_round(struct proxied *proxied)
{
    bool bad = (proxied->to_closed_port.works && !proxied->to_closed_port.ended) ||
               (proxied->to_listener.works && proxied->listener_is_new && proxied->to_listener.ended);
    proxied->bad_rounds = bad ? proxied->bad_rounds + 1 : 0;
    proxied->connection->link.reached |= !bad;
}

static void next_round(struct proxied *proxied)
{
    struct connection *connection = proxied->connection;
    if (connection->ended || (!connection->outgoing && !connection->greeting_size))
        return; /* a client that has not been answered may be anybody, and name any address */
    if (proxied->trials < TRIALS_MAX) {
        try_signs(proxied);
    } else if (connection->link.reached &&
               socket_state(connection).quiet_ms <
                   (proxied->pinged ? 2U : 1U) * round_ms(connection->link.port)) {
        stop_asking(proxied);
        proxied->pinged = false;
        proxied->bad_rounds = 0;
    } else if (connection->link.reached && !proxied->pinged) {
        proxied->pinged = true;
        send_prefix(connection, PREFIX_PING);
    } else {
        if (proxied->asking)
            judge_round(proxied);
        if (proxied->bad_rounds >= BAD_ROUNDS_MAX && connection->link.reached)
            give_up(proxied);
        else if (proxied->to_closed_port.works || proxied->to_listener.works)
            ask(proxied);
    }
}

void proxy_timer(tp_port *port)
{
    struct sockets *sockets = port->state;
    uint64_t now_ns = port->host->now_ns();
    if (LIST_EMPTY(&sockets->proxied))
        return;
    if (now_ns >= sockets->next_proxy_round_ns) {
        sockets->next_proxy_round_ns = now_ns + round_ms(port) * TP_MILLISECOND;
        struct proxied *proxied;
        LIST_FOREACH (proxied, &sockets->proxied, entry)
            next_round(proxied);
    }
    tp_timer_by(port, sockets->next_proxy_round_ns);
}
