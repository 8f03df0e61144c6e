/* Noticing a peer's death on a fabric that does not report it.
 *
 * A socket beside the link closes at once when the peer dies, but costs a descriptor and keepalives. So
 * where the provider can probe, only some links have one. The others are probed, and only while something
 * waits for them. */
#include "connections/internal.h"

enum { LIVENESS_LINKS_MAX = 64, PROBES_PER_TIMEOUT = 10 };

/* Handshakes under way count too: about half of their links are sockets that would become liveness links. */
bool liveness_is_scarce(const struct connections *manager)
{
    unsigned in_handshake =
        manager->link_count - manager->linked_count - manager->liveness_count - manager->rail_count;
    return manager->liveness_count + in_handshake / 2 >= LIVENESS_LINKS_MAX;
}

void liveness_probe_later(struct connection *connection)
{
    struct connections *manager = connection->manager;
    if (!connection->active.port->provider.probe || manager->next_probing)
        return;
    manager->next_probing =
        clock_now() + manager->context->settings.timeout_ms * MILLISECOND / PROBES_PER_TIMEOUT;
    manager->due = MIN(manager->due, manager->next_probing);
}

static void probe(struct connection *connection)
{
    const struct managed_link *active = &connection->active;
    if (connection->liveness.link || !active->port->provider.probe || active->status != TP_OK)
        return;
    if (connection->manager->callbacks->is_awaited(connection->remote))
        active->port->provider.probe(active->link);
    liveness_probe_later(connection);
}

void liveness_probe(struct connections *manager, uint64_t now)
{
    if (manager->next_probing > now)
        manager->due = MIN(manager->due, manager->next_probing);
    if (!manager->next_probing || manager->next_probing > now)
        return;
    manager->next_probing = 0;
    struct connection *connection;
    TAILQ_FOREACH (connection, &manager->linked, in_linked)
        probe(connection);
}

void liveness_check(struct connection *connection)
{
    struct managed_link *liveness = &connection->liveness;
    if (!liveness->link || liveness->status == TP_OK || connection->active.status != TP_OK)
        return;
    /* Perhaps only the socket's network is down, so probe the fabric before failing its link. */
    if ((liveness->status == TP_ERR_TIMEOUT || liveness->status == TP_ERR_UNREACHABLE) &&
        connection->active.port->provider.probe) {
        link_close(liveness);
        connection->manager->liveness_count--;
        probe(connection);
        return;
    }
    link_drain(&connection->active);
    if (!connection->paused)
        link_fail(&connection->active, liveness->status, "%s", liveness->reason);
}
