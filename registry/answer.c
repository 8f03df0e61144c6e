/* The answering side of the handshake: strangers, and the links that peers propose. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "registry/liaison.h"

/* A dialler that is dropped for being slow just dials again. */
enum { STRANGERS_MAX = 64 };
static const uint64_t STRANGER_PATIENCE = 10 * SECOND;

static void forget_stranger(struct channel *stranger)
{
    struct registry *registry = stranger->port->registry;
    TAILQ_REMOVE(&registry->strangers, stranger, entry);
    registry->stranger_count--;
}

void answer_drop_stranger(struct channel *stranger)
{
    forget_stranger(stranger);
    channel_free(stranger, NULL);
}

void answer_expire_strangers(struct registry *registry, uint64_t now)
{
    struct channel *stranger, *next;
    TAILQ_FOREACH_SAFE (stranger, &registry->strangers, entry, next) {
        if (stranger->time <= now)
            answer_drop_stranger(stranger);
        else
            registry->due = MIN(registry->due, stranger->time);
    }
}

/* Tells a dialler that it has the wrong endpoint or version, so that it tries elsewhere at once. */
static void refuse(struct channel *stranger)
{
    struct port *port = stranger->port;
    tp_link *link = stranger->link;
    struct greeting refusal = {.type = GREETING_REFUSE};
    answer_drop_stranger(stranger);
    unsigned char *frame = port->provider.reserve(link, greeting_size(&refusal));
    if (!frame)
        return;
    greeting_write(&refusal, NULL, frame);
    port->provider.commit(link, greeting_size(&refusal));
    if (!(port->public.flags & TP_PORT_IMMEDIATE))
        port->provider.flush(link);
}

static void make_room_for_answer(struct liaison *liaison)
{
    unsigned count = 0;
    struct channel *answer, *oldest = NULL;
    TAILQ_FOREACH (answer, &liaison->answers, entry) {
        if (answer->status == TP_OK && count++ == 0)
            oldest = answer;
    }
    if (count >= CHANNELS_MAX)
        channel_break(oldest, TP_ERR_PEER_CLOSED, "the peer has too many handshakes under way");
}

static void welcome(struct channel *channel, const struct greeting *hello)
{
    struct registry *registry = channel->port->registry;
    bool sound = card_check(&hello->card) == TP_OK &&
                 memcmp(card_secret(&hello->card), card_secret(&registry->card), CARD_SECRET_SIZE) != 0;
    struct contact *contact = sound ? registry->client->find(registry, &hello->card) : NULL;
    struct liaison *liaison = contact ? liaison_of(registry, contact) : NULL;
    if (!liaison) {
        answer_drop_stranger(channel);
        return;
    }
    forget_stranger(channel);
    make_room_for_answer(liaison);
    channel->liaison = liaison;
    channel->stage = STAGE_ANSWERED;
    TAILQ_INSERT_TAIL(&liaison->answers, channel, entry);
    liaison_learn(liaison, hello);
    channel_reply(channel, &(struct greeting){.type = GREETING_WELCOME,
                                              .epoch = liaison->epoch,
                                              .flags = liaison->status < 0 ? GREETING_GIVEN_UP : 0U});
}

static void hear_stranger(struct channel *stranger, enum greeting_verdict verdict,
                          const struct greeting *greeting)
{
    struct registry *registry = stranger->port->registry;
    if (verdict == GREETING_GOOD && greeting->type == GREETING_HELLO) {
        welcome(stranger, greeting);
        return;
    }
    log_line(registry->settings.log_level, TP_LOG_DEBUG, "%s: dropped a client that does not hold our card",
             stranger->port->public.entry);
    if (verdict == GREETING_OTHER_VERSION)
        log_line(registry->settings.log_level, TP_LOG_WARN,
                 "refused a peer that speaks protocol versions %u to %u, as this libtransport speaks "
                 "version %u; use the same release on both sides",
                 greeting->oldest_version, greeting->newest_version, PROTOCOL_VERSION);
    if (verdict == GREETING_GARBAGE)
        answer_drop_stranger(stranger);
    else
        refuse(stranger);
}

static void hear(tp_link *link, const void *frame, size_t length)
{
    struct channel *channel = LINK_CHANNEL(link);
    struct greeting greeting;
    enum greeting_verdict verdict = greeting_read(frame, length, channel->key, &greeting);
    if (channel->stage == STAGE_STRANGER) {
        hear_stranger(channel, verdict, &greeting);
        return;
    }
    switch (verdict == GREETING_GOOD && channel->stage == STAGE_ANSWERED ? greeting.type : GREETING_REFUSE) {
    case GREETING_PING:
        channel_reply(channel, &(struct greeting){.type = GREETING_PONG});
        break;
    case GREETING_MEET:
        channel->meet_tag = greeting.tag;
        break;
    case GREETING_WITNESS:
        channel->stage = STAGE_WITNESS;
        channel->dial = greeting.dial;
        break;
    case GREETING_PROPOSE:
        channel->stage = STAGE_OFFERED;
        channel->dial = greeting.dial;
        channel->epoch = greeting.epoch;
        channel->terms = greeting.terms;
        channel->witnessed = greeting.flags & GREETING_WITNESSED;
        break;
    default:
        channel_break(channel, TP_ERR_PROTOCOL, "the peer broke the handshake");
    }
    liaison_stir(channel->liaison);
}

void answer_accepted(tp_link *link)
{
    struct registry *registry = port_of(link->port)->registry;
    struct channel *stranger = channel_new(port_of(link->port));
    if (!stranger) {
        link_condemn(link);
        return;
    }
    if (registry->stranger_count == STRANGERS_MAX)
        answer_drop_stranger(TAILQ_FIRST(&registry->strangers));
    channel_attach(stranger, link, hear);
    stranger->stage = STAGE_STRANGER;
    stranger->time = clock_now() + STRANGER_PATIENCE;
    greeting_first_key(&registry->card, stranger->key);
    TAILQ_INSERT_TAIL(&registry->strangers, stranger, entry);
    registry->stranger_count++;
    registry->due = MIN(registry->due, stranger->time);
}

/* The reply goes first, because meet() may wait for the connect() that it prompts. */
static void meet(struct liaison *liaison, struct channel *channel)
{
    uint16_t tag = channel->meet_tag;
    channel->meet_tag = 0;
    channel_reply(channel, &(struct greeting){.type = GREETING_MEETING, .tag = tag});
    const struct ports *ports = &liaison->registry->ports;
    for (unsigned i = 0; i < ports->count; i++) {
        struct port *port = ports->list[i];
        struct route route;
        if (!port->provider.meet || route_tag(port->provider.name) != tag)
            continue;
        for (size_t cursor = 0; routes_next(&liaison->routes, &cursor, &route);) {
            if (route.tag == tag && port->provider.meet(&port->public, route.bytes, route.length) < 0)
                log_line(liaison->registry->settings.log_level, TP_LOG_WARN, "%s cannot meet peer %s: %s",
                         port->public.entry, liaison->name, port->reason);
        }
    }
}

static struct channel *find_witness(const struct liaison *liaison, uint64_t dial)
{
    struct channel *answer;
    TAILQ_FOREACH (answer, &liaison->answers, entry) {
        if (answer->stage == STAGE_WITNESS && answer->dial == dial && answer->status == TP_OK)
            return answer;
    }
    return NULL;
}

/* When proposals cross, the one from the lower identity wins. The loser's may arrive much later, and is
 * then known by its epoch. */
static bool is_superseded(const struct liaison *liaison, const struct channel *offer)
{
    bool we_lead = memcmp(liaison->registry->identity, liaison->contact->identity, TP_IDENTITY_SIZE) < 0;
    return offer->epoch <= liaison->epoch || (we_lead && dial_find(liaison, STAGE_PROPOSED));
}

static void consider(struct liaison *liaison, struct channel *offer)
{
    struct channel *witness = find_witness(liaison, offer->dial);
    /* A link that cannot break leaves nothing to replay, so nothing may replace it. */
    bool final = liaison->port && (liaison->port->public.flags & TP_PORT_UNBREAKABLE);
    if (liaison->status < 0 || final || offer->port->auxiliary || is_superseded(liaison, offer)) {
        channel_break(offer, TP_ERR_PEER_CLOSED, "another link won");
        return;
    }
    if (offer->witnessed && !witness)
        return;
    liaison_unlink(liaison);
    struct greeting acceptance = {.type = GREETING_ACCEPT, .epoch = offer->epoch};
    liaison->registry->client->terms(liaison->contact, &offer->port->public, &acceptance.terms);
    channel_reply(offer, &acceptance);
    if (offer->status != TP_OK) {
        if (liaison->epoch)
            dial_start(liaison, 0);
        return;
    }
    TAILQ_REMOVE(&liaison->answers, offer, entry);
    if (witness)
        TAILQ_REMOVE(&liaison->answers, witness, entry);
    liaison_activate(liaison, offer, witness, &offer->terms);
}

void answer_advance(struct liaison *liaison)
{
    struct channel *answer, *next;
    TAILQ_FOREACH_SAFE (answer, &liaison->answers, entry, next) {
        if (answer->status != TP_OK)
            channel_free(answer, &liaison->answers);
        else if (answer->meet_tag)
            meet(liaison, answer);
        else if (channel_flush(answer))
            liaison_await_room(liaison);
    }
    TAILQ_FOREACH (answer, &liaison->answers, entry) {
        if (answer->stage != STAGE_OFFERED || answer->status != TP_OK)
            continue;
        consider(liaison, answer);
        if (answer == liaison->active) {
            liaison_stir(liaison); /* for the offers behind it */
            return;
        }
    }
}
