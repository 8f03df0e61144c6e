/* What people are told about routes: which one was taken, why not a better one, and why none. */
#include <stdlib.h>
#include <string.h>

#include "conf/text.h"
#include "connections/internal.h"

enum { TEXT_SIZE = ERROR_SIZE * 3 / 4 };
#define add_clause(text, ...) text_append(text, TEXT_SIZE, "; ", __VA_ARGS__)

/* The link's two ends or, from a provider that cannot tell them, its port's description. */
static const char *describe_link(const struct managed_link *managed, char text[REASON_SIZE])
{
    if (!managed->port->provider.describe)
        return managed->port->public.description;
    managed->port->provider.describe(managed->link, text, REASON_SIZE);
    return text;
}

void diagnosis_wrong_listener(struct managed_link *managed, int status, const char *reason)
{
    char ends[REASON_SIZE];
    if (managed->port->provider.describe)
        link_fail(managed, status, "%s: %s (a peer in a container or behind NAT needs TRANSPORT_ADVERTISE)",
                  describe_link(managed, ends), reason);
    else
        link_fail(managed, status, "%s", reason);
}

void diagnosis_no_answer(struct managed_link *managed)
{
    char ends[REASON_SIZE];
    if (!managed->reason[0] && managed->port->provider.describe)
        text_append(managed->reason, REASON_SIZE, "",
                    "%s: no answer came (a firewall drops it, or its host is down)",
                    describe_link(managed, ends));
}

static const char *outcome(struct attempt *attempt)
{
    const struct attempt_state *state = &attempt->state;
    if (state->stage == ATTEMPT_FAILED)
        return attempt->managed.reason;
    if (!state->payload)
        return attempt->managed.port->auxiliary ? "not enabled for payload here"
                                                : "the peer has not enabled it";
    if (state->stage <= ATTEMPT_SCHEDULED && state->needs_meet)
        return "it needs another link to agree over, and none came up";
    if (attempt->managed.link)
        diagnosis_no_answer(&attempt->managed);
    return attempt->managed.reason[0] ? attempt->managed.reason : "no answer came";
}

/* Describes the attempts on each port that ranks above `limit`. Returns whether both sides have one of those
 * fabrics and it failed, as opposed to the peer being elsewhere or without it. */
static bool describe_ports(const struct connection *connection, unsigned limit, char *text)
{
    bool fabric_failed = false;
    FOR_EACH_PORT (port, connection->manager->context) {
        const char *entry = port->public.entry;
        struct attempt_state *state;
        if (port->order >= limit)
            break;
        if (port->rail_only)
            continue;
        if (connection->disabled_ports >> port->order & 1) {
            add_clause(text,
                       "%s: its links went silent again and again, as behind a wrong MTU or a firewall that "
                       "cuts connections",
                       entry);
            fabric_failed = true;
            continue;
        }
        if (!(connection->connector.planned_ports >> port->order & 1) && !port->auxiliary)
            add_clause(text, "%s: the peer does not offer it", entry);
        TAILQ_FOREACH (state, &connection->connector.policy.attempts, entry) {
            struct attempt *attempt = attempt_of(state);
            if (state->order != port->order || (attempt->address_index > 0 && !attempt->tried))
                continue;
            add_clause(text, "%s: %s", entry, outcome(attempt));
            fabric_failed |= state->payload && !((state->port_flags & TP_PORT_LOCAL) &&
                                                 state->last_failure == TP_ERR_PEER_DEAD);
        }
    }
    return fabric_failed;
}

/* Names the peer's routes that we have no port for, as far as their tags are known. */
static void describe_unusable_routes(const struct connection *connection, char *text)
{
    struct route route;
    for (size_t at = 0; routes_next(&connection->routes, &at, &route);) {
        const char *name = "a provider of its own";
        bool have = route.auxiliary;
        FOR_EACH_PORT (port, connection->manager->context)
            have |= route_tag(port->provider.name) == route.tag;
        for (const struct built_in *known = built_ins; known->name; known++) {
            name = route_tag(known->name) == route.tag ? known->name : name;
            have |= route_tag_of_rail(known->name) == route.tag;
        }
        if (!have)
            add_clause(text, "the peer offers %s, which is not open here", name);
    }
}

void diagnosis_give_up(struct connection *connection, int status)
{
    const struct ports *ports = &connection->manager->context->ports;
    char tried[TEXT_SIZE] = "";
    describe_ports(connection, ports->count, tried);
    describe_unusable_routes(connection, tried);
    if (ports->failures[0])
        add_clause(tried, "%s", ports->failures);
    if (status == TP_ERR_PEER_DEAD)
        connection_fail(
            connection->remote, status,
            "has died, or ended without tp_close(): its %s link broke (%s) and it no longer listens",
            connection->active.port->provider.name, connection->active.reason);
    else if (connection->active.epoch)
        connection_fail(connection->remote, status,
                        "is unreachable: its %s link broke (%s) and no route came back within "
                        "TRANSPORT_TIMEOUT: %s",
                        connection->active.port->provider.name, connection->active.reason, tried);
    else
        connection_fail(connection->remote, status,
                        "is unreachable, as no route works: %s. Compare `transportctl info` on both hosts, "
                        "and their TRANSPORT_PROVIDERS and TRANSPORT_INTERFACES",
                        tried);
}

/* Describes the failed attempts at better addresses than the proposed one. Returns whether there are any, or
 * whether an equally good address answered too late for the race. */
static bool describe_better_addresses(const struct attempt *proposed, char *text)
{
    bool any = false;
    struct attempt_state *state;
    TAILQ_FOREACH (state, &proposed->managed.connection->connector.policy.attempts, entry) {
        any |= state->tied && proposed->state.tied && state->stage < ATTEMPT_WELCOMED;
        if (state->order != proposed->state.order || state->preference >= proposed->state.preference)
            continue;
        add_clause(text, "%s: %s", proposed->managed.port->public.entry,
                   state->avoided ? proposed->managed.connection->active.reason : outcome(attempt_of(state)));
        any = true;
    }
    return any;
}

struct route_verdict diagnosis_new_route(struct connection *connection, const struct managed_link *link)
{
    const struct ports *ports = &connection->manager->context->ports;
    const struct port *port = link->port;
    const struct attempt *proposed = connector_find(connection, ATTEMPT_PROPOSED);
    char better[TEXT_SIZE] = "", text[REASON_SIZE];
    const char *ends = describe_link(link, text);
    struct route_verdict verdict = {.degraded = connection->degraded,
                                    .on_worse_address = proposed && &proposed->managed == link &&
                                                        describe_better_addresses(proposed, better)};
    bool moved = port != connection->active.port ||
                 (port->provider.describe && link->link->place != connection->link_place);
    if (moved)
        context_log(port->context, TP_LOG_INFO, "peer %s via %s%s%s%s%s%s", connection->name,
                    port->provider.name, ends[0] ? " (" : "", ends, ends[0] ? ")" : "",
                    connection->cipher ? ", encrypted with " : "", cipher_name(connection->cipher));
    if (moved && better[0])
        context_log(port->context, TP_LOG_WARN, "falling back to a worse address for peer %s (%s): %s",
                    connection->name, ends, better);
    if (port == connection->active.port)
        return verdict;

    char passed[TEXT_SIZE] = "";
    bool fallback = connection->active.port && connection->active.port->order < port->order;
    if (fallback)
        add_clause(passed, "the %s link broke: %s", connection->active.port->provider.name,
                   connection->active.status != TP_OK ? connection->active.reason : "the peer replaced it");
    if (proposed && proposed->managed.port == port)
        fallback |= describe_ports(connection, port->order, passed);
    verdict.degraded = fallback;
    if (ports->failures[0] && port->order >= ports->ahead_of_failure) {
        add_clause(passed, "%s", ports->failures);
        fallback = true;
    }
    if (better[0])
        add_clause(passed, "%s", better);
    free(connection->passed_over);
    connection->passed_over = strdup(passed);
    connection->fallbacks += fallback;
    if (fallback)
        incidents_add(connection->manager->incidents, INCIDENT_FALLBACK, connection->name, passed);
    if (fallback)
        context_log(port->context, TP_LOG_WARN, "falling back to %s, which is slower, for peer %s: %s",
                    port->provider.name, connection->name, passed);
    return verdict;
}
