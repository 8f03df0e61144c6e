/* One attempt to connect: one address of one route, from connect() to the peer's ACCEPT. */
#include <stdlib.h>
#include <string.h>

#include "connections/internal.h"

struct attempt *attempt_add(struct connection *connection, struct port *port, const struct route *route,
                            unsigned index)
{
    struct retry_policy *policy = &connection->connector.policy;
    struct attempt_state *other, *worse = NULL;
    unsigned count = 0;
    TAILQ_FOREACH (other, &policy->attempts, entry) {
        if (++count == HANDSHAKES_PER_PEER_MAX)
            return NULL;
        if (!worse && other->order > port->order)
            worse = other;
    }
    struct attempt *attempt = malloc(sizeof *attempt);
    if (!attempt) {
        connection_fail(connection->remote, TP_ERR_MEMORY, "cannot be connected to: out of memory");
        return NULL;
    }
    bool better = connection->connector.seeks_upgrade &&
                  (port->order < connection->active.port->order ||
                   (port == connection->active.port && index == 0 && connection->on_worse_address));
    bool payload = !port->auxiliary && !route->auxiliary &&
                   !(connection->disabled_ports >> port->order & 1) &&
                   (!connection->connector.seeks_upgrade || better);
    *attempt = (struct attempt){.state = {.order = port->order,
                                          .port_flags = port->public.flags,
                                          .needs_meet = port->provider.meet,
                                          .can_probe = port->provider.probe,
                                          .preference = UINT8_MAX,
                                          .payload = payload},
                                .managed = {.port = port, .connection = connection},
                                .address_index = index,
                                .route_length = route->length};
    memcpy(attempt->route, route->bytes, route->length);
    if (worse)
        TAILQ_INSERT_BEFORE(worse, &attempt->state, entry);
    else
        TAILQ_INSERT_TAIL(&policy->attempts, &attempt->state, entry);
    return attempt;
}

void attempt_free(struct attempt *attempt)
{
    TAILQ_REMOVE(&attempt->managed.connection->connector.policy.attempts, &attempt->state, entry);
    link_close(&attempt->managed);
    free(attempt);
}

static void receive_handshake(tp_link *link, const void *frame, size_t length)
{
    struct managed_link *managed = LINK_MANAGED(link);
    struct connection *connection = managed->connection;
    struct attempt_state *state = &CONTAINER_OF(managed, struct attempt, managed)->state;
    struct handshake message;
    enum handshake_result result;
    connection_schedule(connection, true);
    if (link_read_reply(managed, frame, length, &message, &result))
        return;
    unsigned type = result == HANDSHAKE_GOOD ? message.type : 0;
    if (type == HANDSHAKE_WELCOME && state->stage == ATTEMPT_HELLO_SENT) {
        state->stage = ATTEMPT_WELCOMED;
        managed->epoch = message.epoch;
        state->spares_liveness = state->can_probe && ((message.flags & HANDSHAKE_NO_LIVENESS) ||
                                                      liveness_is_scarce(connection->manager));
        connection_learn(connection, &message);
        if (message.flags & HANDSHAKE_GIVEN_UP)
            connection_fail(connection->remote, TP_ERR_UNREACHABLE,
                            "has given this endpoint up, after a failure of its own to reach it");
        if (message.epoch > 0)
            connection_peer_resumes(connection);
    } else if (type == HANDSHAKE_ACCEPT && state->stage == ATTEMPT_PROPOSED) {
        struct attempt *liveness = connector_find(connection, ATTEMPT_LIVENESS);
        if (connection->status < 0 || (managed->with_liveness && !liveness))
            link_fail(managed, TP_ERR_PEER_CLOSED, "its liveness socket was lost");
        else
            connection_activate(connection, managed, liveness ? &liveness->managed : NULL,
                                &message.parameters);
    } else if (type == HANDSHAKE_PONG) {
        connection->connector.policy.pongs++;
        connection->connector.awaiting_pong = false;
    } else if (type == HANDSHAKE_MEETING) {
        TAILQ_FOREACH (state, &connection->connector.policy.attempts, entry) {
            if (state->stage == ATTEMPT_MEET_SENT &&
                route_tag(attempt_of(state)->managed.port->provider.name) == message.tag)
                state->stage = ATTEMPT_MET;
        }
    } else if (type == HANDSHAKE_REFUSE && state->stage == ATTEMPT_HELLO_SENT) {
        diagnosis_wrong_listener(managed, TP_ERR_PEER_DEAD, "another endpoint answers at that address");
    } else if (result == HANDSHAKE_OTHER_VERSION) {
        link_fail(managed, TP_ERR_UNSUPPORTED,
                  "the peer speaks protocol versions %u to %u, but this libtransport speaks version %u; "
                  "use the same release on both sides",
                  message.oldest_version, message.newest_version, PROTOCOL_VERSION);
    } else {
        diagnosis_wrong_listener(managed, TP_ERR_PROTOCOL,
                                 "what answers at that address does not follow the handshake");
    }
}

/* As the provider's connect(), but a shortage that closing our other links can relieve gives TP_RETRY. */
static int connect_within_limits(struct attempt *attempt, tp_link **link)
{
    struct port *port = attempt->managed.port;
    struct connection *connection = attempt->managed.connection;
    struct connections *manager = connection->manager;
    bool earlier_shortage = manager->shortage;
    if (shortage_report_if_near(port))
        return port->public.host->fail(&port->public, TP_RETRY, "descriptors are short; raise `ulimit -n`");
    port->reason[0] = '\0';
    manager->shortage = false;
    int status = port->provider.connect(&port->public, connection->remote->identity, attempt->route,
                                        attempt->route_length, attempt->address_index, link);
    if (status == TP_ERR_SYSTEM && manager->shortage && manager->linked_count > 0)
        status = TP_RETRY;
    manager->shortage |= earlier_shortage;
    return status;
}

/* A race is wasted on a port that only stands by for a better one. */
static bool has_best_port_left(const struct attempt *attempt)
{
    const struct attempt_state *ahead = TAILQ_FIRST(&attempt->managed.connection->connector.policy.attempts);
    while (ahead->order < attempt->state.order && (ahead->stage == ATTEMPT_FAILED || !ahead->payload))
        ahead = TAILQ_NEXT(ahead, entry);
    return ahead->order == attempt->state.order;
}

/* Notes what the provider thinks of the new link's address. `next` is the route's next address, or NULL. */
static void rank_address(struct attempt *attempt, const tp_link *link, struct attempt *next)
{
    attempt->state.preference = link->preference;
    attempt->state.avoided = link->place && link->place == attempt->managed.connection->avoided_place;
    if (link->tied && next && next->state.payload && has_best_port_left(attempt)) {
        attempt->state.tied = next->state.tied = true;
        next->state.stage = ATTEMPT_SCHEDULED;
    }
}

/* Returns false if the route has no such address. */
static bool call_connect(struct attempt *attempt, uint64_t now)
{
    struct managed_link *managed = &attempt->managed;
    struct connection *connection = managed->connection;
    struct port *port = managed->port;
    bool local = port->public.flags & TP_PORT_LOCAL;
    tp_link *link = NULL;
    int status = connect_within_limits(attempt, &link);
    if (status == TP_NONE)
        return false;
    struct attempt *next = NULL;
    /* Only connect() knows how many addresses a route has, so each address adds the next. */
    if (!attempt->tried && status != TP_RETRY && !port->provider.meet && !local) {
        struct route route = {
            .auxiliary = !attempt->state.payload, .length = attempt->route_length, .bytes = attempt->route};
        next = attempt_add(connection, port, &route, attempt->address_index + 1);
    }
    attempt->tried |= status != TP_RETRY;
    if (status == TP_OK) {
        link_attach(managed, link, receive_handshake);
        handshake_first_key(&connection->remote->card, managed->key);
        attempt->state.stage = ATTEMPT_CONNECTING;
        attempt->place = managed->link->place;
        if (port->provider.race)
            rank_address(attempt, managed->link, next);
    } else {
        memcpy(managed->reason, port->reason, REASON_SIZE);
        attempt->state.same_host = local && port == connection->active.port;
        retry_after_failure(&connection->connector.policy, &attempt->state, status, now);
    }
    return true;
}

void attempt_check(struct attempt *attempt, uint64_t now)
{
    struct managed_link *managed = &attempt->managed;
    struct connection *connection = managed->connection;
    if (!managed->link)
        return;
    bool welcomed = attempt->state.stage >= ATTEMPT_WELCOMED;
    attempt->state.reached = managed->link->reached || welcomed;
    if (managed->status == TP_OK && retry_has_timed_out(&attempt->state, now)) {
        managed->status = TP_ERR_TIMEOUT;
        diagnosis_no_answer(managed);
    }
    if (managed->status == TP_OK)
        return;
    attempt->state.maybe_firewall = managed->status == TP_ERR_PEER_DEAD && !attempt->state.reached &&
                                    managed->port->provider.abi_minor >= 1 && managed->link->path;
    if (attempt->state.maybe_firewall && connection->firewalled)
        managed->status = TP_ERR_TIMEOUT; /* which is no evidence of a death */
    attempt->state.same_host = managed->port->public.flags & TP_PORT_LOCAL
                                   ? managed->port == connection->active.port
                                   : managed->link->place && managed->link->place == connection->place;
    link_close(managed);
    retry_after_failure(&connection->connector.policy, &attempt->state, managed->status, now);
    /* A PING or MEET that went over this link will never be answered. */
    connection->connector.awaiting_pong &= !welcomed;
    for (struct attempt *other; welcomed && (other = connector_find(connection, ATTEMPT_MEET_SENT));)
        other->state.stage = ATTEMPT_SCHEDULED;
}

bool attempt_advance(struct attempt *attempt, uint64_t now)
{
    struct managed_link *managed = &attempt->managed;
    struct connection *connection = managed->connection;
    struct attempt_state *state = &attempt->state;
    bool due = retry_is_due(&connection->connector.policy, state, now);
    if (due && state->needs_meet) {
        struct attempt *introducer = connector_find(connection, ATTEMPT_WELCOMED);
        if (introducer) {
            state->stage = ATTEMPT_MEET_SENT;
            link_send(
                &introducer->managed,
                &(struct handshake){.type = HANDSHAKE_MEET, .tag = route_tag(managed->port->provider.name)});
        }
    } else if ((due || state->stage == ATTEMPT_MET) && !call_connect(attempt, now)) {
        return false;
    }
    if (state->stage != ATTEMPT_CONNECTING || managed->status != TP_OK)
        link_flush(managed);
    else if (link_try_send(managed, &(struct handshake){.type = HANDSHAKE_HELLO}))
        state->stage = ATTEMPT_HELLO_SENT;
    else
        connection_schedule(connection, false);
    attempt_check(attempt, now);
    return true;
}
