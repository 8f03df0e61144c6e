/* What people are told about routes: which one was taken, why not a better one, and why none. */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"
#include "registry/liaison.h"

struct text {
    char bytes[ERROR_SIZE * 3 / 4];
    size_t length;
};

TP_PRINTF(2) static void add_clause(struct text *text, const char *format, ...)
{
    char clause[4 * REASON_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(clause, sizeof clause, format, arguments);
    va_end(arguments);
    snprintf(text->bytes + text->length, sizeof text->bytes - text->length, "%s%s", text->length ? "; " : "",
             clause);
    text->length = strlen(text->bytes);
}

void report_name(const struct contact *contact, const struct greeting *greeting, char name[NAME_SIZE])
{
    char digits[9];
    sodium_bin2hex(digits, sizeof digits, contact->identity, sizeof digits / 2);
    if (greeting)
        snprintf(name, NAME_SIZE, "%s:%u (%s)", greeting->host, greeting->pid, digits);
    else
        snprintf(name, NAME_SIZE, "%s", digits);
}

static const char *outcome(const struct channel *attempt)
{
    if (attempt->stage == STAGE_FAILED)
        return attempt->reason;
    if (!attempt->payload)
        return attempt->port->auxiliary ? "not enabled for payload here" : "the peer has not enabled it";
    if (attempt->stage == STAGE_PLANNED && attempt->port->provider.meet)
        return "it needs another link to agree over, and none came up";
    return attempt->stage == STAGE_PLANNED && attempt->reason[0] ? attempt->reason : "no answer came";
}

/* Describes the dial on each port that ranks above `limit`. Returns whether both sides have one of those
 * fabrics and it failed, as opposed to the peer being elsewhere or without it. */
static bool describe_ports(const struct liaison *liaison, unsigned limit, struct text *text)
{
    const struct ports *ports = &liaison->registry->ports;
    bool fabric_failed = false;
    for (unsigned rank = 0; rank < limit; rank++) {
        const struct port *port = ports->list[rank];
        const char *entry = port->public.entry;
        const struct channel *attempt;
        if (liaison->shunned_ports >> rank & 1) {
            add_clause(text, "%s: its links went silent again and again", entry);
            fabric_failed = true;
            continue;
        }
        if (!(liaison->planned_ports >> rank & 1) && !port->auxiliary)
            add_clause(text, "%s: the peer does not offer it", entry);
        TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
            if (attempt->port != port || (attempt->index > 0 && attempt->tries == 0))
                continue;
            add_clause(text, "%s: %s", entry, outcome(attempt));
            fabric_failed |= attempt->payload &&
                             !((port->public.flags & TP_PORT_LOCAL) && attempt->status == TP_ERR_PEER_DEAD);
        }
    }
    return fabric_failed;
}

/* Names the routes of the peer's that we have no port for, as far as their tags are known. */
static void describe_their_others(const struct liaison *liaison, struct text *text)
{
    static const char *const known[] = {"shm", "scif", "psm", "verbs-ucm", "verbs-cm", "sockets"};
    const struct ports *ports = &liaison->registry->ports;
    struct route route;
    for (size_t cursor = 0; routes_next(&liaison->routes, &cursor, &route);) {
        const char *name = "a provider of its own";
        bool have = route.auxiliary;
        for (unsigned i = 0; i < ports->count; i++)
            have |= route_tag(ports->list[i]->provider.name) == route.tag;
        for (size_t i = 0; i < COUNT_OF(known); i++)
            name = route_tag(known[i]) == route.tag ? known[i] : name;
        if (!have)
            add_clause(text, "the peer offers %s, which is not open here", name);
    }
}

void report_no_route(struct liaison *liaison, int status)
{
    const struct ports *ports = &liaison->registry->ports;
    struct text tried = {0};
    describe_ports(liaison, ports->count, &tried);
    describe_their_others(liaison, &tried);
    if (ports->failures[0])
        add_clause(&tried, "%s", ports->failures);
    if (status == TP_ERR_PEER_DEAD)
        registry_abandon(
            liaison->contact, status,
            "has died, or ended without tp_close(): its %s link broke (%s) and it no longer listens",
            liaison->port->provider.name, liaison->lost);
    else if (liaison->epoch)
        registry_abandon(liaison->contact, status,
                         "is unreachable: its %s link broke (%s) and no route came back within "
                         "TRANSPORT_TIMEOUT: %s",
                         liaison->port->provider.name, liaison->lost, tried.bytes);
    else
        registry_abandon(liaison->contact, status,
                         "is unreachable, as no route works: %s. Check that it is running, and compare "
                         "`transportctl info` and TRANSPORT_PROVIDERS on both hosts",
                         tried.bytes);
}

static unsigned rank_of(const struct ports *ports, const struct port *port)
{
    unsigned rank = 0;
    while (rank < ports->count && ports->list[rank] != port)
        rank++;
    return rank;
}

void report_route(struct liaison *liaison, const struct channel *chosen)
{
    const struct ports *ports = &liaison->registry->ports;
    tp_log_level threshold = liaison->registry->settings.log_level;
    const struct port *port = chosen->port;
    if (port == liaison->port)
        return;

    struct text passed = {0};
    bool fallback = rank_of(ports, liaison->port) < chosen->rank;
    if (fallback)
        add_clause(&passed, "the %s link broke: %s", liaison->port->provider.name,
                   liaison->lost[0] ? liaison->lost : "the peer replaced it");
    if (chosen->stage == STAGE_PROPOSED)
        fallback |= describe_ports(liaison, chosen->rank, &passed);
    if (ports->failures[0] && chosen->rank >= ports->ahead_of_failure) {
        add_clause(&passed, "%s", ports->failures);
        fallback = true;
    }
    free(liaison->passed_over);
    liaison->passed_over = strdup(passed.bytes);
    liaison->fallbacks += fallback;

    log_line(threshold, TP_LOG_INFO, "peer %s via %s%s%s%s", liaison->name, port->provider.name,
             port->public.description[0] ? " (" : "", port->public.description,
             port->public.description[0] ? ")" : "");
    if (fallback)
        log_line(threshold, TP_LOG_WARN, "falling back to %s, which is slower, for peer %s: %s",
                 port->provider.name, liaison->name, passed.bytes);
}

void registry_describe(const struct contact *contact, tp_peer_info *info)
{
    const struct liaison *liaison = contact->liaison;
    info->card = contact->card;
    report_name(contact, NULL, info->name);
    if (!liaison)
        return;
    memcpy(info->name, liaison->name, NAME_SIZE);
    if (liaison->port) {
        snprintf(info->provider, sizeof info->provider, "%s", liaison->port->provider.name);
        snprintf(info->entry, sizeof info->entry, "%s", liaison->port->public.entry);
    }
    const char *detail = liaison->failure ? liaison->failure : liaison->passed_over;
    snprintf(info->detail, sizeof info->detail, "%s", detail ? detail : "");
    info->counters.reconnects = liaison->reconnects;
    info->counters.fallbacks = liaison->fallbacks;
}
