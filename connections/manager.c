/* Opening and closing the connection manager, and advancing the connections that need it. */
#include <sodium.h>

#include "connections/internal.h"

int connections_open(struct connections *manager, struct context *context,
                     const struct connection_callbacks *callbacks, tp_visitor *visit, void *state)
{
    *manager = (struct connections){.context = context, .callbacks = callbacks, .due = NEVER};
    TAILQ_INIT(&manager->scheduled);
    TAILQ_INIT(&manager->connecting);
    TAILQ_INIT(&manager->all);
    TAILQ_INIT(&manager->linked);
    TAILQ_INIT(&manager->unauthenticated);
    TAILQ_INIT(&manager->authenticated);
    if (sodium_init() < 0)
        return error_set(TP_ERR_SYSTEM, "libsodium cannot start");
    if (context->settings.encrypt)
        cipher_best(); /* loads a library, which is better done here than in a poll */
    context->connections = manager;
    context->host.accepted = accept_link;
    context->host.broken = link_broken;
    context->host.shortage = shortage_report;
    card_begin(&manager->card);
    card_identity(&manager->card, context->identity);
    int status = ports_open(context, visit, state);
    if (status != TP_OK)
        return status;
    if (!card_finish(&manager->card, &context->ports)) {
        ports_add_auxiliary(context);
        card_finish(&manager->card, &context->ports);
    }
    routes_of_ports(&context->ports, &manager->routes);
    return TP_OK;
}

void connections_close(struct connections *manager)
{
    struct connection *connection, *next;
    accept_expire(manager, NEVER);
    TAILQ_FOREACH_SAFE (connection, &manager->all, in_all, next)
        connection_free(connection);
    links_disconnect(manager);
    encryption_close(&manager->encryption);
}

const tp_card *connections_card(const struct connections *manager)
{
    return &manager->card;
}

static void check_for_firewall_later(struct connections *manager, uint64_t now)
{
    manager->next_firewall_check = now + manager->context->settings.timeout_ms * MILLISECOND / 6;
    manager->due = MIN(manager->due, manager->next_firewall_check);
}

void connections_expect(struct connections *manager, const struct remote *remote)
{
    if (!manager->next_firewall_check && cards_are_of_two_hosts(&manager->card, &remote->card))
        check_for_firewall_later(manager, clock_now());
}

static void check_for_firewall(struct connections *manager, uint64_t now)
{
    if (!manager->next_firewall_check)
        return;
    if (manager->next_firewall_check > now)
        manager->due = MIN(manager->due, manager->next_firewall_check);
    else if (manager->callbacks->none_has_connected(manager))
        check_for_firewall_later(manager, now);
    else
        manager->next_firewall_check = 0;
}

__attribute__((noinline)) static void run_timers(struct connections *manager)
{
    uint64_t now = clock_now();
    if (manager->due > now)
        return;
    manager->due = NEVER;
    accept_expire(manager, now);
    shortage_relieve(manager, now);
    liveness_probe(manager, now);
    check_for_firewall(manager, now);
    rails_run_timers(manager, now);
    encryption_check(manager, now);
    struct connection *connection;
    TAILQ_FOREACH (connection, &manager->connecting, in_connecting) {
        if (connection->connector.due <= now)
            connection_schedule(connection, true);
        else
            manager->due = MIN(manager->due, connection->connector.due);
    }
    /* Waiting a millisecond lets one walk of the list serve many timers. */
    manager->due = MAX(manager->due, now + MILLISECOND);
}

/* A connection that is scheduled again meanwhile waits for the next poll. */
__attribute__((noinline)) static int advance_scheduled(struct connections *manager)
{
    int work = 0;
    struct connection_list batch = TAILQ_HEAD_INITIALIZER(batch);
    TAILQ_CONCAT(&batch, &manager->scheduled, in_scheduled);
    for (struct connection *connection; (connection = TAILQ_FIRST(&batch));) {
        TAILQ_REMOVE(&batch, connection, in_scheduled);
        work += connection->has_news;
        connection->scheduled = connection->has_news = false;
        connection_advance(connection);
    }
    links_disconnect(manager);
    return work;
}

int connections_progress(struct connections *manager, bool thorough)
{
    if (UNLIKELY(thorough))
        run_timers(manager);
    return UNLIKELY(!TAILQ_EMPTY(&manager->scheduled) || manager->to_disconnect) ? advance_scheduled(manager)
                                                                                 : 0;
}

bool connections_are_in_handshake(const struct connections *manager)
{
    return manager->link_count > manager->linked_count + manager->liveness_count + manager->rail_count;
}

uint64_t connections_due(const struct connections *manager)
{
    const struct connection *connection;
    TAILQ_FOREACH (connection, &manager->scheduled, in_scheduled) {
        if (connection->has_news)
            return 0;
    }
    return manager->to_disconnect ? 0 : manager->due;
}
