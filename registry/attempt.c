/* One attempt of a dial: one address of one route, from connect() to the peer's acceptance. */
#include <string.h>

#include "registry/dial.h"

enum {
    /* A crowded peer hangs up on slow diallers, and a crossed proposal is hung up on. */
    HANG_UPS_UNPROVEN = 6,
    HANG_UPS_PROVEN = 200
};

bool attempt_is_under_way(const struct channel *attempt)
{
    return attempt->stage != STAGE_FAILED && (attempt->stage != STAGE_PLANNED || attempt->time != NEVER);
}

bool attempt_has_reached(const struct channel *attempt)
{
    if (attempt->link)
        return attempt->link->reached || attempt->stage >= STAGE_WELCOMED;
    return attempt->stage == STAGE_PLANNED && attempt->busy;
}

void attempt_plan(struct liaison *liaison, struct port *port, const struct route *route, unsigned index)
{
    struct channel *attempt = channel_new(port), *other, *worse = NULL;
    unsigned count = 0;
    if (!attempt) {
        registry_abandon(liaison->contact, TP_ERR_MEMORY, "cannot be dialled: out of memory");
        return;
    }
    TAILQ_FOREACH (other, &liaison->attempts, entry) {
        count++;
        if (!worse && other->rank > attempt->rank)
            worse = other;
    }
    if (count >= CHANNELS_MAX) {
        channel_free(attempt, NULL);
        return;
    }
    attempt->liaison = liaison;
    attempt->time = NEVER;
    attempt->payload =
        !port->auxiliary && !route->auxiliary && !(liaison->shunned_ports >> attempt->rank & 1);
    attempt->index = index;
    attempt->route_length = route->length;
    memcpy(attempt->route, route->bytes, route->length);
    if (worse)
        TAILQ_INSERT_BEFORE(worse, attempt, entry);
    else
        TAILQ_INSERT_TAIL(&liaison->attempts, attempt, entry);
}

static void hear_verdict(struct channel *attempt, enum greeting_verdict verdict,
                         const struct greeting *greeting)
{
    if (verdict == GREETING_OTHER_VERSION)
        channel_break(attempt, TP_ERR_UNSUPPORTED,
                      "the peer speaks protocol versions %u to %u, but this libtransport speaks version %u; "
                      "use the same release on both sides",
                      greeting->oldest_version, greeting->newest_version, PROTOCOL_VERSION);
    else if (verdict == GREETING_GOOD && greeting->type == GREETING_REFUSE && attempt->stage == STAGE_GREETED)
        channel_break(attempt, TP_ERR_PEER_DEAD, "another endpoint answers at that address");
    else
        channel_break(attempt, TP_ERR_PROTOCOL, "what answers at that address does not follow the handshake");
}

static void hear_welcome(struct channel *attempt, const struct greeting *welcome)
{
    struct liaison *liaison = attempt->liaison;
    attempt->stage = STAGE_WELCOMED;
    attempt->epoch = welcome->epoch;
    liaison_learn(liaison, welcome);
    if (welcome->flags & GREETING_GIVEN_UP)
        registry_abandon(liaison->contact, TP_ERR_UNREACHABLE,
                         "has given this endpoint up, after a failure of its own to reach it");
}

static void hear_acceptance(struct channel *attempt, const struct greeting *acceptance)
{
    struct liaison *liaison = attempt->liaison;
    struct channel *witness = dial_find(liaison, STAGE_WITNESS);
    if (liaison->status < 0 || (attempt->witnessed && !witness)) {
        channel_break(attempt, TP_ERR_PEER_CLOSED, "its witness was lost");
        return;
    }
    TAILQ_REMOVE(&liaison->attempts, attempt, entry);
    if (witness)
        TAILQ_REMOVE(&liaison->attempts, witness, entry);
    liaison_activate(liaison, attempt, witness, &acceptance->terms);
}

static void hear(tp_link *link, const void *frame, size_t length)
{
    struct channel *attempt = LINK_CHANNEL(link), *other;
    struct liaison *liaison = attempt->liaison;
    struct greeting greeting;
    enum greeting_verdict verdict = greeting_read(frame, length, attempt->key, &greeting);
    enum greeting_type type = verdict == GREETING_GOOD ? greeting.type : GREETING_REFUSE;
    liaison_stir(liaison);
    if (type == GREETING_WELCOME && attempt->stage == STAGE_GREETED) {
        hear_welcome(attempt, &greeting);
    } else if (type == GREETING_ACCEPT && attempt->stage == STAGE_PROPOSED) {
        hear_acceptance(attempt, &greeting);
    } else if (type == GREETING_PONG) {
        liaison->pongs++;
        liaison->awaiting_pong = false;
    } else if (type == GREETING_MEETING) {
        TAILQ_FOREACH (other, &liaison->attempts, entry) {
            if (other->stage == STAGE_MEETING && route_tag(other->port->provider.name) == greeting.tag)
                other->stage = STAGE_MET;
        }
    } else {
        hear_verdict(attempt, verdict, &greeting);
    }
}

void attempt_retry(struct channel *attempt, uint64_t time)
{
    attempt->stage = STAGE_PLANNED;
    attempt->status = TP_OK;
    attempt->time = time;
}

/* Returns false if the route turns out to have no such address. */
static bool connect_attempt(struct channel *attempt, uint64_t now)
{
    struct liaison *liaison = attempt->liaison;
    struct port *port = attempt->port;
    tp_link *link = NULL;
    port->reason[0] = '\0';
    int status = port->provider.connect(&port->public, liaison->contact->identity, attempt->route,
                                        attempt->route_length, attempt->index, &link);
    if (status == TP_NONE)
        return false;
    /* Only connect() knows how many addresses a route has, so each one plans the next. */
    if (attempt->tries == 0 && !port->provider.meet && !has_flag(attempt, TP_PORT_LOCAL)) {
        struct route route = {
            .auxiliary = !attempt->payload, .length = attempt->route_length, .bytes = attempt->route};
        attempt_plan(liaison, port, &route, attempt->index + 1);
    }
    attempt->tries++;
    attempt->kept_waiting = false;
    attempt->busy = status == TP_RETRY;
    if (status == TP_OK) {
        channel_attach(attempt, link, hear);
        attempt->stage = STAGE_CONNECTING;
        greeting_first_key(&liaison->contact->card, attempt->key);
    } else if (attempt->busy) {
        attempt->tries = 1;
        attempt_retry(attempt, now + 5 * MILLISECOND);
    } else {
        channel_break(attempt, status, "%s", port->reason);
    }
    return true;
}

/* Decides whether an attempt whose link broke is worth repeating. */
static void bury(struct channel *attempt, uint64_t now)
{
    struct liaison *liaison = attempt->liaison;
    bool proven = attempt->stage >= STAGE_WELCOMED, reached = attempt_has_reached(attempt);
    struct channel *other;
    channel_hang_up(attempt);
    attempt->stage = STAGE_FAILED;
    attempt->hung_up |= reached && attempt->status == TP_ERR_PEER_CLOSED;
    /* However long the wait has been, it was for a peer that was there. */
    if (reached && attempt->status == TP_ERR_PEER_CLOSED && (proven || now >= liaison->deadline) &&
        liaison->extensions++ < HANG_UPS_UNPROVEN)
        liaison->deadline = now + dial_patience(liaison);
    /* The peer hangs up on a client that says nothing, which is no fault of the route. */
    if (attempt->kept_waiting && !proven && attempt->status == TP_ERR_PEER_CLOSED) {
        attempt->tries = 1;
        liaison->deadline = now + dial_patience(liaison);
    }
    if (proven) {
        /* What was asked over this link will not be answered. */
        liaison->awaiting_pong = false;
        TAILQ_FOREACH (other, &liaison->attempts, entry) {
            if (other->stage == STAGE_MEETING)
                attempt_retry(other, now);
        }
    }
    if (attempt->status == TP_ERR_TIMEOUT)
        attempt_retry(attempt, now + 10 * MILLISECOND);
    else if (attempt->status == TP_ERR_PEER_CLOSED &&
             attempt->tries < (proven ? HANG_UPS_PROVEN : HANG_UPS_UNPROVEN))
        attempt_retry(attempt, now + (MILLISECOND << MIN(attempt->tries, 6)) / 2);
}

bool attempt_drive(struct channel *attempt, uint64_t now)
{
    struct liaison *liaison = attempt->liaison;
    bool ripe = attempt->stage == STAGE_PLANNED && attempt->time <= now;
    if (ripe && attempt->port->provider.meet) {
        struct channel *go_between = dial_find(liaison, STAGE_WELCOMED);
        if (go_between) {
            attempt->stage = STAGE_MEETING;
            channel_reply(go_between, &(struct greeting){.type = GREETING_MEET,
                                                         .tag = route_tag(attempt->port->provider.name)});
        }
    } else if ((ripe || attempt->stage == STAGE_MET) && !connect_attempt(attempt, now)) {
        return false;
    }
    if (attempt->stage == STAGE_CONNECTING && attempt->status == TP_OK) {
        struct greeting hello = {.type = GREETING_HELLO};
        memcpy(hello.identity, liaison->contact->identity, TP_IDENTITY_SIZE);
        if (channel_send(attempt, &hello))
            attempt->stage = STAGE_GREETED;
        else
            liaison_await_room(liaison);
    } else if (channel_flush(attempt)) {
        liaison_await_room(liaison);
    }
    if (attempt->status != TP_OK && attempt->stage != STAGE_FAILED)
        bury(attempt, now);
    if (attempt->stage == STAGE_PLANNED && attempt->time > now)
        dial_look_again_at(liaison, attempt->time);
    return true;
}
