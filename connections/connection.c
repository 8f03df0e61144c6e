/* The life of one peer's link: activating it, losing it, and giving the peer up. */
#include <stdlib.h>
#include <string.h>

#include "connections/internal.h"

/* A route whose handshake works but whose links then go silent, as with a wrong MTU, is disabled. */
enum { SILENT_LINKS_MAX = 3 };
/* After this many links have gone silent soon after coming up, we stop looking for a better address. */
enum { STALLS_MAX = 2 };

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
    describe_name(remote, NULL, connection->name);
    TAILQ_INSERT_TAIL(&manager->all, connection, in_all);
    return remote->connection = connection;
}

int connection_request(struct connections *manager, struct remote *remote, uint64_t delay, bool optional)
{
    struct connection *connection = connection_of(manager, remote);
    if (!connection)
        return TP_ERR_MEMORY;
    bool linked = connection->active.link && connection->active.status == TP_OK;
    if (!linked && connection->status == TP_OK && !(optional && connection->optional_failed))
        connector_start(connection, delay, optional);
    return TP_OK;
}

void connection_pause(struct remote *remote, bool paused)
{
    struct connection *connection = remote->connection;
    if (!connection || connection->paused == paused)
        return;
    connection->paused = paused;
    if (!paused)
        connection_schedule(connection, true);
}

void connection_release_link(struct remote *remote)
{
    struct connection *connection = remote->connection;
    connection->released = true;
    connection_schedule(connection, true);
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
    if (!connection->remote->rank_plus_1)
        connection->remote->rank_plus_1 = message->rank_plus_1;
    memcpy(connection->process.host, message->host, sizeof connection->process.host);
    connection->process.pid = message->pid;
    describe_name(connection->remote, &connection->process, connection->name);
}

void connection_peer_resumes(struct connection *connection)
{
    if (!connection->has_offered_link)
        connection_fail(connection->remote, TP_ERR_UNREACHABLE,
                        "was removed, and has not removed this endpoint");
}

void connection_activate(struct connection *connection, struct managed_link *link,
                         struct managed_link *liveness, const struct link_parameters *theirs)
{
    const struct connection_callbacks *callbacks = connection->manager->callbacks;
    struct port *port = link->port;
    struct link_parameters ours;
    connection->cipher = link_cipher(link->link);
    struct route_verdict verdict = diagnosis_new_route(connection, link);
    connection->degraded = verdict.degraded;
    connection->on_worse_address = verdict.on_worse_address;
    connection->link_place = link->link->place;
    const struct attempt *proposed = connector_find(connection, ATTEMPT_PROPOSED);
    if ((!proposed || &proposed->managed != link) &&
        cards_are_of_two_hosts(&connection->manager->card, &connection->remote->card))
        connection->manager->next_firewall_check = NEVER;
    connection->firewalled |= connector_was_refused(connection, link->link->place);
    callbacks->parameters(connection->remote, &port->public, &ours);
    uint64_t records = ours.records + ours.partial + theirs->records + theirs->partial;
    if (records != connection->records_at_start || port != connection->active.port)
        connection->silent_links = connection->damaged_links = 0;
    connection->records_at_start = records;
    if (connection->active.epoch > 0 && !connection->released) {
        connection->reconnects++;
        incidents_add(connection->manager->incidents, INCIDENT_RECONNECT, connection->name,
                      connection->active.status != TP_OK ? connection->active.reason
                                                         : "the peer replaced the link");
    }
    connection->released = connection->upgrading = false;
    TAILQ_INSERT_TAIL(&connection->manager->linked, connection, in_linked);
    connection->manager->linked_count++;
    connection->manager->liveness_count += liveness != NULL;
    connection->place = (liveness ? liveness : link)->link->place;
    connection->linked_at = clock_now();
    link_move(&connection->active, link);
    if (liveness)
        link_move(&connection->liveness, liveness);
    else
        liveness_probe_later(connection);
    connector_stop(connection);
    if (connection->degraded || (connection->on_worse_address && connection->stalls < STALLS_MAX))
        connector_seek_upgrade_later(connection);
    connection_schedule(connection, true); /* the liveness link may have failed already */
    callbacks->link_up(connection->remote, connection->active.link, link_provider(connection->active.link),
                       theirs);
}

void connection_close_link(struct connection *connection)
{
    if (!connection->active.link)
        return;
    if (connection->connector.seeks_upgrade)
        connector_stop(connection);
    TAILQ_REMOVE(&connection->manager->linked, connection, in_linked);
    connection->manager->linked_count--;
    connection->manager->liveness_count -= connection->liveness.link != NULL;
    rails_close(connection);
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
    if (status != TP_ERR_PEER_CLOSED)
        incidents_add(connection->manager->incidents, INCIDENT_FAILURE, connection->name, cause);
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
    if (silent && clock_now() - connection->linked_at < port->public.timeout_ms * MILLISECOND) {
        connection->avoided_place = connection->link_place;
        connection->stalls++;
        if (++connection->silent_links >= SILENT_LINKS_MAX)
            connection->disabled_ports |= 1U << port->order;
    }

    connection_close_link(connection);
    if (connection->released) {
        if (connection->upgrading)
            connection_request(connection->manager, connection->remote, 0, false);
    } else if (active->status == TP_ERR_PROTOCOL) {
        connection_fail(connection->remote, TP_ERR_PROTOCOL, "sent nonsense over %s: %s", port->provider.name,
                        active->reason);
    } else if (port->public.flags & TP_PORT_UNBREAKABLE) {
        connection_fail(connection->remote, TP_ERR_PEER_DEAD, "has died, or ended without tp_close(): %s: %s",
                        port->provider.name, active->reason);
    } else if (connection->status == TP_OK) {
        context_log(port->context, TP_LOG_DEBUG, "peer %s: the %s link broke: %s", connection->name,
                    port->provider.name, active->reason);
        connector_start(connection, 0, false);
    }
}

void connection_advance(struct connection *connection)
{
    if (!connection->paused)
        liveness_check(connection);
    if (connection->paused)
        return;
    if (connection->released && connection->active.link && connection->active.status == TP_OK) {
        link_poll(&connection->active); /* a goodbye may lie behind the peer's last frame */
        if (connection->paused)
            return;
        link_fail(&connection->active, TP_ERR_PEER_CLOSED, "it was closed while idle");
    }
    if (connection->active.link && connection->active.status != TP_OK)
        handle_broken_link(connection);
    rails_advance(connection);
    accept_advance(connection);
    if (connection->connector.running && connection->status == TP_OK)
        connector_advance(connection);
    if (connection->status == TP_OK || connection->paused)
        return;
    connection_close_link(connection);
    connection->remote->failed = true;
    connection->manager->callbacks->failed(connection->remote, connection->status,
                                           connection->failure ? connection->failure
                                                               : error_meaning(connection->status));
    connection_free(connection);
}

void connection_free(struct connection *connection)
{
    struct connections *manager = connection->manager;
    connection_close_link(connection);
    connector_stop(connection);
    accept_drop_all(connection);
    if (connection->scheduled)
        TAILQ_REMOVE(&manager->scheduled, connection, in_scheduled);
    TAILQ_REMOVE(&manager->all, connection, in_all);
    connection->remote->connection = NULL;
    free(connection->passed_over);
    free(connection->failure);
    free(connection);
}

void connection_remove(struct remote *remote)
{
    if (!remote->connection)
        return;
    struct connections *manager = remote->connection->manager;
    connection_free(remote->connection);
    links_disconnect(manager);
}
