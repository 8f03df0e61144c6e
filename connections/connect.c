/* The connecting side of the handshake: tries a peer's routes as retry.c decides, and proposes the best. */
#include <sodium.h>

#include "connections/internal.h"

struct attempt *connector_find(const struct connection *connection, enum attempt_stage stage)
{
    return attempt_of(retry_find(&connection->connector.policy, stage, 0, NULL));
}

bool connection_is_proposing(const struct remote *remote)
{
    return remote->connection && connector_find(remote->connection, ATTEMPT_PROPOSED);
}

bool connector_was_refused(const struct connection *connection, uint64_t place)
{
    struct attempt_state *state;
    TAILQ_FOREACH (state, &connection->connector.policy.attempts, entry) {
        if (state->maybe_firewall && state->stage == ATTEMPT_FAILED && attempt_of(state)->place == place)
            return true;
    }
    return false;
}

static void wake_at(struct connection *connection, uint64_t time)
{
    connection->connector.due = time;
    connection->manager->due = MIN(connection->manager->due, time);
}

/* Adds an attempt for each of the peer's routes that one of our ports serves. A handshake may bring more. */
static void plan_attempts(struct connection *connection)
{
    struct connector *connector = &connection->connector;
    FOR_EACH_PORT (port, connection->manager->context) {
        if (port->rail_only || connector->planned_ports >> port->order & 1)
            continue;
        uint16_t tag = route_tag(port->provider.name);
        struct route route;
        for (size_t at = 0; routes_next(&connection->routes, &at, &route);) {
            if (route.tag != tag)
                continue;
            attempt_add(connection, port, &route, 0);
            connector->planned_ports |= 1U << port->order;
            connector->policy.next_start = 0;
        }
    }
}

/* Keeps one PING under way, at most every PING_INTERVAL. */
static void ping(struct connector *connector, struct attempt *attempt, uint64_t now)
{
    if (connector->awaiting_pong)
        return;
    if (now >= connector->next_ping) {
        connector->awaiting_pong = connector->next_ping != 0; /* most waits end before the first is due */
        connector->next_ping = now + PING_INTERVAL;
    }
    if (connector->awaiting_pong)
        link_send(&attempt->managed, &(struct handshake){.type = HANDSHAKE_PING});
    connector->policy.wake_time = MIN(connector->policy.wake_time, connector->next_ping);
}

static void propose(struct connection *connection, struct attempt *best)
{
    struct managed_link *link = &best->managed;
    struct attempt *liveness = attempt_of(
        retry_find(&connection->connector.policy, ATTEMPT_WELCOMED, TP_PORT_WITNESS, &best->state));
    best->state.stage = ATTEMPT_PROPOSED;
    link->epoch = MAX(link->epoch, connection->active.epoch) + 1;
    link->with_liveness =
        liveness && (best->state.port_flags & TP_PORT_NEEDS_WITNESS) && !best->state.spares_liveness;
    struct handshake proposal = {.type = HANDSHAKE_PROPOSE,
                                 .flags = connection->active.epoch > 0 ? HANDSHAKE_RESUMES : 0,
                                 .epoch = link->epoch};
    if (link->with_liveness) {
        proposal.flags |= HANDSHAKE_WITH_LIVENESS;
        randombytes_buf(&proposal.pairing, sizeof proposal.pairing);
        liveness->state.stage = ATTEMPT_LIVENESS;
        link_send(&liveness->managed,
                  &(struct handshake){.type = HANDSHAKE_LIVENESS, .pairing = proposal.pairing});
    }
    connection->manager->callbacks->parameters(connection->remote, &link->port->public, &proposal.parameters);
    connection->has_offered_link = true;
    link_send(link, &proposal);
}

/* The fastest of the attempts that tie with `best`, or NULL while they are racing. */
static struct attempt *race(struct connection *connection, struct attempt *best)
{
    struct connector *connector = &connection->connector;
    tp_link *links[HANDSHAKES_PER_PEER_MAX];
    struct attempt *rivals[HANDSHAKES_PER_PEER_MAX];
    unsigned count = 0;
    struct attempt_state *state;
    TAILQ_FOREACH (state, &connector->policy.attempts, entry) {
        if (state->tied && state->stage == ATTEMPT_WELCOMED && state->order == best->state.order &&
            state->preference == best->state.preference && state->avoided == best->state.avoided) {
            rivals[count] = attempt_of(state);
            links[count++] = attempt_of(state)->managed.link;
        }
    }
    int winner = best->managed.port->provider.race(links, count);
    connector->policy.racing = winner < 0;
    if (winner >= 0)
        return rivals[winner];
    connection_schedule(connection, false);
    wake_at(connection, clock_now() + MILLISECOND);
    return NULL;
}

/* A proposal and its liveness link fail together. The peer may have accepted, sent and closed before we
 * looked, so its ACCEPT gets a chance first. Returns false if that has activated the link. */
static bool check_proposal(struct connection *connection)
{
    struct attempt *proposed = connector_find(connection, ATTEMPT_PROPOSED);
    struct attempt *liveness = connector_find(connection, ATTEMPT_LIVENESS);
    if (proposed && proposed->managed.with_liveness && (!liveness || liveness->managed.status != TP_OK)) {
        link_drain(&proposed->managed);
        if (connection->active.link)
            return false;
        link_fail(&proposed->managed, TP_ERR_PEER_CLOSED, "its liveness socket was lost");
    }
    if (liveness && (!proposed || proposed->managed.status != TP_OK))
        link_fail(&liveness->managed, TP_ERR_PEER_CLOSED, "the link proposed with it was not accepted");
    return true;
}

static void conclude(struct connection *connection, enum retry_decision decision, struct attempt *chosen)
{
    if (connection->connector.seeks_upgrade) {
        /* Closing the link and connecting afresh moves to the better route with nothing in flight. */
        if (decision == RETRY_PROPOSE) {
            connection->upgrading |= connection->manager->callbacks->shut_down(connection->remote, false);
            connection->avoided_place = 0;
        }
        connector_stop(connection);
        connector_seek_upgrade_later(connection);
    } else if (decision == RETRY_PROPOSE) {
        if (!chosen->state.tied || (chosen = race(connection, chosen)))
            propose(connection, chosen);
    } else if (connection->connector.optional) {
        connection->optional_failed = true;
        connector_stop(connection);
    } else {
        diagnosis_give_up(connection, decision == RETRY_PEER_DEAD ? TP_ERR_PEER_DEAD : TP_ERR_UNREACHABLE);
    }
}

void connector_advance(struct connection *connection)
{
    struct connector *connector = &connection->connector;
    struct retry_policy *policy = &connector->policy;
    uint64_t now = clock_now();
    if (now < connector->start_time) {
        wake_at(connection, connector->start_time);
        return;
    }
    if (!check_proposal(connection))
        return;
    policy->reconnecting = connection->active.epoch > 0 && !connector->seeks_upgrade;
    policy->routes_complete = connection->routes_complete;
    policy->peer_connecting = !TAILQ_EMPTY(&connection->accepted);
    retry_begin(policy, now);
    plan_attempts(connection);
    struct attempt_state *state, *next, *chosen = NULL;
    TAILQ_FOREACH (state, &policy->attempts, entry)
        attempt_check(attempt_of(state), now);
    for (state = TAILQ_FIRST(&policy->attempts); state; state = next) {
        bool exists = attempt_advance(attempt_of(state), now);
        next = TAILQ_NEXT(state, entry); /* only now, as the attempt may have added the next address */
        if (!exists)
            attempt_free(attempt_of(state));
    }
    enum retry_decision decision = retry_decide(policy, now, &chosen);
    if (decision == RETRY_PING)
        ping(connector, attempt_of(chosen), now);
    wake_at(connection, policy->wake_time);
    if (decision != RETRY_PING && decision != RETRY_WAIT)
        conclude(connection, decision, attempt_of(chosen));
}

void connector_start(struct connection *connection, uint64_t delay, bool optional)
{
    struct connector *connector = &connection->connector;
    uint64_t start_time = delay ? clock_now() + delay : 0;
    if (connector->seeks_upgrade)
        connector_stop(connection);
    connector->optional &= optional;
    if (connector->running && start_time >= connector->start_time)
        return;
    if (!connector->running) {
        TAILQ_INSERT_TAIL(&connection->manager->connecting, connection, in_connecting);
        *connector = (struct connector){.running = true, .optional = optional};
        retry_init(&connector->policy, connection->manager->context->settings.timeout_ms,
                   randombytes_random());
        if (!connection->active.link && !connection->released && connection->active.status == TP_ERR_TIMEOUT)
            retry_after_silence(&connector->policy);
    }
    connector->start_time = start_time;
    connection_schedule(connection, true);
}

void connector_seek_upgrade_later(struct connection *connection)
{
    connector_start(connection,
                    retry_upgrade_delay(connection->manager->context->settings.timeout_ms,
                                        connection->upgrade_searches++),
                    false);
    connection->connector.seeks_upgrade = true;
    if (!connection->degraded)
        retry_briefly(&connection->connector.policy);
}

void connector_stop(struct connection *connection)
{
    struct attempt_state *state, *next;
    if (!connection->connector.running)
        return;
    TAILQ_FOREACH_SAFE (state, &connection->connector.policy.attempts, entry, next)
        attempt_free(attempt_of(state));
    TAILQ_REMOVE(&connection->manager->connecting, connection, in_connecting);
    connection->connector.running = connection->connector.seeks_upgrade = false;
}
