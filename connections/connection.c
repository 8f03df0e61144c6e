/* The life of one peer's link: activating it, losing it, and giving the peer up. */
#include <stdlib.h>

#include "connections/internal.h"

/* A route whose handshake works but whose links then go silent, as with a wrong MTU, is disabled. */
enum { SILENT_LINKS_MAX = 3 };

struct connection *connection_of(struct connections *manager, struct remote *remote)
{
    if (remote->connection)
        return remote->connection;
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->manager = manager;
    connection->remote = remote;
    TAILQ_INIT(&connection->accepted);
    card_routes(&remote->card, &connection->routes);
    diagnosis_name(remote, NULL, connection->name);
    TAILQ_INSERT_TAIL(&manager->all, connection, in_all);
    return remote->connection = connection;
}

int connection_request(struct connections *manager, struct remote *remote, uint64_t delay)
{
    struct connection *connection = connection_of(manager, remote);
    if (connection && !connection->active.link && connection->status == TP_OK)
        connector_start(connection, delay);
    return connection ? TP_OK : TP_ERR_MEMORY;
}

void connection_schedule(struct connection *connection, bool has_news)
{
    if (!connection->scheduled)
        TAILQ_INSERT_TAIL(&connection->manager->scheduled, connection, in_scheduled);
    connection->scheduled = true;
    connection->has_news |= has_news;
}

void connection_learn(struct connection *connection, const struct handshake *message)
{
    connection->routes = message->routes;
    connection->routes_complete = true;
    diagnosis_name(connection->remote, message, connection->name);
}

void connection_activate(struct connection *connection, struct managed_link *link,
                         struct managed_link *liveness, const struct link_parameters *theirs)
{
    const struct connection_callbacks *callbacks = connection->manager->callbacks;
    struct port *port = link->port;
    struct link_parameters ours;
    diagnosis_new_route(connection, port);
    callbacks->parameters(connection->remote, &port->public, &ours);
    uint64_t records = ours.records + ours.partial + theirs->records + theirs->partial;
    if (records != connection->records_at_start || port != connection->active.port)
        connection->silent_links = 0;
    connection->records_at_start = records;
    connection->reconnects += connection->active.epoch > 0;
    connection->place = (liveness ? liveness : link)->link->place;
    connection->linked_at = clock_now();
    link_move(&connection->active, link);
    if (liveness)
        link_move(&connection->liveness, liveness);
    connector_stop(connection);
    connection_schedule(connection, true); /* the liveness link may have failed already */
    callbacks->link_up(connection->remote, connection->active.link, &port->provider, theirs);
}

void connection_close_link(struct connection *connection)
{
    if (!connection->active.link)
        return;
    connection->manager->callbacks->link_down(connection->remote);
    link_close(&connection->active);
    link_close(&connection->liveness);
    links_disconnect(connection->manager);
}

void connection_fail(struct remote *remote, int status, const char *format, ...)
{
    struct connection *connection = remote->connection;
    if (connection->status < 0)
        return;
    char cause[ERROR_SIZE];
    FORMAT_INTO(cause, format);
    connection->status = status;
    if (asprintf(&connection->failure, "peer %s %s", connection->name, cause) < 0)
        connection->failure = NULL;
    if (connection->active.link)
        link_fail(&connection->active, status, "the peer was given up");
    connection_schedule(connection, true);
}

static void handle_broken_link(struct connection *connection)
{
    const struct managed_link *active = &connection->active;
    const struct port *port = active->port;
    bool silent = active->status == TP_ERR_TIMEOUT || active->status == TP_ERR_UNREACHABLE;
    if (silent && clock_now() - connection->linked_at < port->public.timeout_ms * MILLISECOND &&
        ++connection->silent_links >= SILENT_LINKS_MAX)
        connection->disabled_ports |= 1U << port->rank;

    if (active->status == TP_ERR_PROTOCOL) {
        connection_fail(connection->remote, TP_ERR_PROTOCOL, "sent nonsense over %s: %s", port->provider.name,
                        active->reason);
    } else if (port->public.flags & TP_PORT_UNBREAKABLE) {
        connection_fail(connection->remote, TP_ERR_PEER_DEAD, "has died, or ended without tp_close(): %s: %s",
                        port->provider.name, active->reason);
    } else if (connection->status == TP_OK) {
        context_log(port->context, TP_LOG_DEBUG, "peer %s: the %s link broke: %s", connection->name,
                    port->provider.name, active->reason);
        connector_start(connection, 0);
    }
    connection_close_link(connection);
}

void connection_advance(struct connection *connection)
{
    const struct managed_link *liveness = &connection->liveness;
    if (liveness->link && liveness->status != TP_OK && connection->active.status == TP_OK) {
        link_drain(&connection->active);
        link_fail(&connection->active, liveness->status, "%s", liveness->reason);
    }
    if (connection->active.link && connection->active.status != TP_OK)
        handle_broken_link(connection);
    accept_advance(connection);
    if (connection->connector.running && connection->status == TP_OK)
        connector_advance(connection);
    if (connection->status < 0 && !connection->reported) {
        connection->reported = true;
        connector_stop(connection);
        connection_close_link(connection);
        connection->manager->callbacks->failed(connection->remote, connection->status,
                                               connection->failure ? connection->failure
                                                                   : error_meaning(connection->status));
    }
}

void connection_free(struct connection *connection)
{
    connector_stop(connection);
    connection_close_link(connection);
    accept_drop_all(connection);
    connection->remote->connection = NULL;
    free(connection->passed_over);
    free(connection->failure);
    free(connection);
}
