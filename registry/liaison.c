/* The life of a contact's link: taking one up, losing it, and giving the contact up. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "registry/liaison.h"

/* A route whose handshake works but whose links then go silent, as with a wrong MTU, is given up. */
enum { FRUITLESS_LINKS_MAX = 3 };

struct liaison *liaison_of(struct registry *registry, struct contact *contact)
{
    if (contact->liaison)
        return contact->liaison;
    struct liaison *liaison = calloc(1, sizeof *liaison);
    if (!liaison)
        return NULL;
    liaison->registry = registry;
    liaison->contact = contact;
    TAILQ_INIT(&liaison->attempts);
    TAILQ_INIT(&liaison->answers);
    card_routes(&contact->card, &liaison->routes);
    report_name(contact, NULL, liaison->name);
    TAILQ_INSERT_TAIL(&registry->all, liaison, in_all);
    return contact->liaison = liaison;
}

void liaison_stir(struct liaison *liaison)
{
    liaison->news = true;
    liaison_await_room(liaison);
}

void liaison_await_room(struct liaison *liaison)
{
    if (!liaison->stirred)
        TAILQ_INSERT_TAIL(&liaison->registry->stirred, liaison, in_stirred);
    liaison->stirred = true;
}

void liaison_learn(struct liaison *liaison, const struct greeting *greeting)
{
    liaison->routes = greeting->routes;
    liaison->routes_complete = true;
    report_name(liaison->contact, greeting, liaison->name);
}

void liaison_activate(struct liaison *liaison, struct channel *channel, struct channel *witness,
                      const struct terms *theirs)
{
    const struct registry_client *client = liaison->registry->client;
    report_route(liaison, channel);
    dial_stop(liaison);
    struct terms ours;
    client->terms(liaison->contact, &channel->port->public, &ours);
    uint64_t progress_mark = ours.records + ours.partial + theirs->records + theirs->partial;
    if (progress_mark != liaison->progress_mark || channel->port != liaison->port)
        liaison->fruitless = 0;
    liaison->progress_mark = progress_mark;
    liaison->reconnects += liaison->epoch > 0;
    liaison->epoch = channel->epoch;
    liaison->port = channel->port;
    liaison->place = (witness ? witness : channel)->link->place;
    liaison->linked_at = clock_now();
    liaison->active = channel;
    liaison->witness = witness;
    channel->stage = STAGE_ACTIVE;
    if (witness)
        witness->link->receive = link_ignore;
    client->linked(liaison->contact, channel->link, &channel->port->provider, theirs);
}

void liaison_unlink(struct liaison *liaison)
{
    if (!liaison->active)
        return;
    liaison->registry->client->unlinked(liaison->contact);
    channel_free(liaison->active, NULL);
    if (liaison->witness)
        channel_free(liaison->witness, NULL);
    liaison->active = liaison->witness = NULL;
    channels_reap(liaison->registry);
}

void registry_abandon(struct contact *contact, int status, const char *format, ...)
{
    struct liaison *liaison = contact->liaison;
    if (liaison->status < 0)
        return;
    char cause[ERROR_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    liaison->status = status;
    if (asprintf(&liaison->failure, "peer %s %s", liaison->name, cause) < 0)
        liaison->failure = NULL;
    if (liaison->active)
        channel_break(liaison->active, status, "the peer was given up");
    liaison_stir(liaison);
}

/* The witness may tell of a death before the fabric has handed over the peer's last frames. */
static void drain(struct channel *active)
{
    enum { ROUNDS_MAX = 1024 };
    struct port *port = active->port;
    for (int round = 0; round < ROUNDS_MAX && active->status == TP_OK; round++) {
        if (port->provider.progress(&port->public) == 0)
            break;
    }
}

static void lose_link(struct liaison *liaison, const struct channel *cause)
{
    const struct registry *registry = liaison->registry;
    const struct port *port = liaison->port;
    bool silent = cause->status == TP_ERR_TIMEOUT || cause->status == TP_ERR_UNREACHABLE;
    if (silent && clock_now() - liaison->linked_at < registry->settings.timeout_ms * MILLISECOND &&
        ++liaison->fruitless >= FRUITLESS_LINKS_MAX)
        liaison->shunned_ports |= 1U << liaison->active->rank;
    snprintf(liaison->lost, sizeof liaison->lost, "%s", cause->reason);

    if (cause->status == TP_ERR_PROTOCOL) {
        registry_abandon(liaison->contact, TP_ERR_PROTOCOL, "sent nonsense over %s: %s", port->provider.name,
                         cause->reason);
    } else if (port->public.flags & TP_PORT_UNBREAKABLE) {
        registry_abandon(liaison->contact, TP_ERR_PEER_DEAD, "has died, or ended without tp_close(): %s: %s",
                         port->provider.name, cause->reason);
    } else if (liaison->status == TP_OK) {
        log_line(registry->settings.log_level, TP_LOG_DEBUG, "peer %s: the %s link broke: %s", liaison->name,
                 port->provider.name, cause->reason);
        dial_start(liaison, 0);
    }
    liaison_unlink(liaison);
}

static void check_link(struct liaison *liaison)
{
    struct channel *active = liaison->active, *witness = liaison->witness;
    bool witness_broke = witness && witness->status != TP_OK;
    if (witness_broke)
        drain(active);
    if (active->status != TP_OK)
        lose_link(liaison, active);
    else if (witness_broke)
        lose_link(liaison, witness);
}

void liaison_advance(struct liaison *liaison)
{
    if (liaison->active)
        check_link(liaison);
    answer_advance(liaison);
    if (liaison->dialling && liaison->status == TP_OK)
        dial_advance(liaison);
    if (liaison->status < 0 && !liaison->buried) {
        liaison->buried = true;
        dial_stop(liaison);
        liaison_unlink(liaison);
        liaison->registry->client->failed(liaison->contact, liaison->status,
                                          liaison->failure ? liaison->failure
                                                           : error_meaning(liaison->status));
    }
}

void liaison_free(struct liaison *liaison)
{
    struct channel *answer, *next;
    dial_stop(liaison);
    liaison_unlink(liaison);
    TAILQ_FOREACH_SAFE (answer, &liaison->answers, entry, next)
        channel_free(answer, &liaison->answers);
    liaison->contact->liaison = NULL;
    free(liaison->passed_over);
    free(liaison->failure);
    free(liaison);
}
