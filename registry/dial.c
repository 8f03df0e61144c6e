/* The dialling side of the handshake: tries a peer's routes, and proposes the best one that works. */
#include <sodium.h>
#include <string.h>

#include "base/clock.h"
#include "registry/liaison.h"

static const uint64_t STAGGER = 100 * MILLISECOND;      /* before the next route starts alongside */
static const uint64_t REDIAL_PAUSE = 200 * MILLISECOND; /* between rounds, after a link broke */
static const uint64_t HEARTBEAT = 250 * MILLISECOND;
static const uint64_t PING_INTERVAL = 50 * MILLISECOND;
static const uint64_t REFUSED_PATIENCE = 1500 * MILLISECOND;

enum {
    /* How long a better route may lag behind a worse one, counted in answers, so that it stands still
     * while the peer is busy. */
    PONGS_UNREACHED = 40,
    PONGS_REACHED = 200,
    /* A crowded peer hangs up on slow diallers, and a crossed proposal is hung up on. */
    HANG_UPS_UNPROVEN = 6,
    HANG_UPS_PROVEN = 200
};

static bool has_flag(const struct channel *attempt, unsigned flag)
{
    return attempt->port->public.flags & flag;
}

static bool is_under_way(const struct channel *attempt)
{
    return attempt->stage != STAGE_FAILED && (attempt->stage != STAGE_PLANNED || attempt->time != NEVER);
}

static bool has_reached(const struct channel *attempt)
{
    if (attempt->link)
        return attempt->link->reached || attempt->stage >= STAGE_WELCOMED;
    return attempt->stage == STAGE_PLANNED && attempt->busy;
}

struct channel *dial_find(const struct liaison *liaison, enum stage stage)
{
    struct channel *attempt;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        if (attempt->stage == stage && attempt->status == TP_OK)
            return attempt;
    }
    return NULL;
}

/* Half of the timeout: noticing that a link has gone silent takes most of the rest. */
static uint64_t patience(const struct liaison *liaison)
{
    return liaison->registry->settings.timeout_ms * MILLISECOND / 2;
}

static void look_again_at(struct liaison *liaison, uint64_t time)
{
    liaison->due = MIN(liaison->due, time);
    liaison->registry->due = MIN(liaison->registry->due, time);
}

/* ---- Planning ---- */

/* Adds an attempt behind those on ports that are as good. Its turn to start has yet to come. */
static void plan(struct liaison *liaison, struct port *port, const struct route *route, unsigned index)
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

/* Pairs each of our ports with the peer's routes of that provider, unless it has been paired. */
static void plan_ports(struct liaison *liaison)
{
    const struct ports *ports = &liaison->registry->ports;
    for (unsigned i = 0; i < ports->count; i++) {
        if (liaison->planned_ports >> i & 1)
            continue;
        uint16_t tag = route_tag(ports->list[i]->provider.name);
        struct route route;
        for (size_t cursor = 0; routes_next(&liaison->routes, &cursor, &route);) {
            if (route.tag != tag)
                continue;
            plan(liaison, ports->list[i], &route, 0);
            liaison->planned_ports |= 1U << i;
            liaison->next_start = 0;
        }
    }
}

/* ---- One attempt ---- */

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

static void retry(struct channel *attempt, uint64_t time)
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
        plan(liaison, port, &route, attempt->index + 1);
    }
    attempt->tries++;
    attempt->busy = status == TP_RETRY;
    if (status == TP_OK) {
        channel_attach(attempt, link, hear);
        attempt->stage = STAGE_CONNECTING;
        greeting_first_key(&liaison->contact->card, attempt->key);
    } else if (attempt->busy) {
        attempt->tries = 1;
        retry(attempt, now + 5 * MILLISECOND);
    } else {
        channel_break(attempt, status, "%s", port->reason);
    }
    return true;
}

/* Decides whether an attempt whose link broke is worth repeating. */
static void bury(struct channel *attempt, uint64_t now)
{
    struct liaison *liaison = attempt->liaison;
    bool proven = attempt->stage >= STAGE_WELCOMED, reached = has_reached(attempt);
    struct channel *other;
    channel_hang_up(attempt);
    attempt->stage = STAGE_FAILED;
    attempt->hung_up |= reached && attempt->status == TP_ERR_PEER_CLOSED;
    /* However long the wait has been, it was for a peer that was there. */
    if (reached && attempt->status == TP_ERR_PEER_CLOSED && (proven || now >= liaison->deadline) &&
        liaison->extensions++ < HANG_UPS_UNPROVEN)
        liaison->deadline = now + patience(liaison);
    if (proven) {
        /* What was asked over this link will not be answered. */
        liaison->awaiting_pong = false;
        TAILQ_FOREACH (other, &liaison->attempts, entry) {
            if (other->stage == STAGE_MEETING)
                retry(other, now);
        }
    }
    if (attempt->status == TP_ERR_TIMEOUT)
        retry(attempt, now + 10 * MILLISECOND);
    else if (attempt->status == TP_ERR_PEER_CLOSED &&
             attempt->tries < (proven ? HANG_UPS_PROVEN : HANG_UPS_UNPROVEN))
        retry(attempt, now + (MILLISECOND << MIN(attempt->tries, 6)) / 2);
}

/* Takes one attempt as far as it goes. Returns false if it is to be dropped. */
static bool drive(struct channel *attempt, uint64_t now)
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
        look_again_at(liaison, attempt->time);
    return true;
}

/* ---- All attempts together ---- */

static struct channel *best_welcomed(const struct liaison *liaison)
{
    struct channel *attempt;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        if (attempt->stage == STAGE_WELCOMED && attempt->payload && attempt->status == TP_OK)
            return attempt;
    }
    return NULL;
}

static bool wants_witness(const struct channel *attempt)
{
    return attempt->payload && (has_flag(attempt, TP_PORT_NEEDS_WITNESS) || attempt->port->provider.meet);
}

/* Whether a waiting attempt should start now: it may beat the best answer so far, or serve another as
 * witness, or those ahead of it have failed or are slow. */
static bool is_turn_of(struct liaison *liaison, const struct channel *attempt, uint64_t now)
{
    const struct channel *best = best_welcomed(liaison), *ahead;
    bool may_witness = has_flag(attempt, TP_PORT_WITNESS), blocked = false, wanted = false;
    TAILQ_FOREACH (ahead, &liaison->attempts, entry) {
        if (ahead == attempt)
            break;
        if (!is_under_way(ahead))
            continue;
        if (has_flag(ahead, TP_PORT_LOCAL) && ahead->payload)
            return false;
        wanted |= wants_witness(ahead);
        /* A witness need not wait for what it witnesses. */
        blocked |= ahead->rank == attempt->rank || !(may_witness && wants_witness(ahead));
        if (ahead->stage >= STAGE_WELCOMED && ahead->port == attempt->port)
            return false;
    }
    if (best && attempt->rank >= best->rank && !(may_witness && wants_witness(best)))
        return false;
    if (!attempt->payload && !(may_witness && (wanted || !liaison->routes_complete || liaison->epoch)))
        return false;
    /* After a break, the address that would tell of a death must not wait behind silent ones. */
    if (!blocked || liaison->epoch || now >= liaison->next_start)
        return true;
    look_again_at(liaison, liaison->next_start);
    return false;
}

static void drive_all(struct liaison *liaison, uint64_t now)
{
    for (struct channel *attempt = TAILQ_FIRST(&liaison->attempts), *next; attempt; attempt = next) {
        if (attempt->stage == STAGE_PLANNED && attempt->time == NEVER && is_turn_of(liaison, attempt, now)) {
            attempt->time = now;
            liaison->next_start = now + STAGGER;
        }
        bool keep = drive(attempt, now);
        next = TAILQ_NEXT(attempt, entry);
        if (!keep)
            channel_free(attempt, &liaison->attempts);
    }
}

static struct channel *welcomed_witness(const struct liaison *liaison, const struct channel *best)
{
    struct channel *attempt;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        if (attempt != best && attempt->stage == STAGE_WELCOMED && attempt->status == TP_OK &&
            has_flag(attempt, TP_PORT_WITNESS))
            return attempt;
    }
    return NULL;
}

/* Whether a better route, or a witness for this one, may yet answer. */
static bool is_worth_waiting(const struct liaison *liaison, const struct channel *best)
{
    bool lacks_witness = has_flag(best, TP_PORT_NEEDS_WITNESS) && !welcomed_witness(liaison, best);
    const struct channel *attempt;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        bool better = attempt->payload && attempt->rank < best->rank;
        bool witness = lacks_witness && attempt != best && has_flag(attempt, TP_PORT_WITNESS);
        if ((better || witness) && attempt->stage != STAGE_FAILED &&
            liaison->pongs < (has_reached(attempt) ? PONGS_REACHED : PONGS_UNREACHED))
            return true;
    }
    return false;
}

static void ping(struct liaison *liaison, struct channel *welcomed, uint64_t now)
{
    if (liaison->awaiting_pong)
        return;
    if (liaison->next_ping && now >= liaison->next_ping) {
        liaison->awaiting_pong = true;
        channel_reply(welcomed, &(struct greeting){.type = GREETING_PING});
    }
    if (now >= liaison->next_ping)
        liaison->next_ping = now + PING_INTERVAL;
    look_again_at(liaison, liaison->next_ping);
}

static void propose(struct liaison *liaison, struct channel *best)
{
    struct channel *witness = has_flag(best, TP_PORT_NEEDS_WITNESS) ? welcomed_witness(liaison, best) : NULL;
    best->stage = STAGE_PROPOSED;
    best->epoch = MAX(best->epoch, liaison->epoch) + 1;
    best->witnessed = witness != NULL;
    randombytes_buf(&best->dial, sizeof best->dial);
    if (witness) {
        witness->stage = STAGE_WITNESS;
        channel_reply(witness, &(struct greeting){.type = GREETING_WITNESS, .dial = best->dial});
    }
    struct greeting proposal = {.type = GREETING_PROPOSE,
                                .flags = witness ? GREETING_WITNESSED : 0,
                                .epoch = best->epoch,
                                .dial = best->dial};
    liaison->registry->client->terms(liaison->contact, &best->port->public, &proposal.terms);
    channel_reply(best, &proposal);
}

/* What the attempts say while none has been welcomed for payload. */
struct outlook {
    bool hopeful;      /* one may still carry payload, or tell of routes that the card lacks */
    bool reached;      /* the peer's host has taken a connection */
    bool all_refused;  /* nobody listens at any address that could tell */
    bool refused_home; /* nobody listens where the peer used to */
};

static struct outlook survey(const struct liaison *liaison)
{
    struct outlook outlook = {0};
    bool go_between = false, meeting = false, refused = false, other = false, vanished = false;
    const struct channel *attempt;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        bool failed = attempt->stage == STAGE_FAILED, dead = failed && attempt->status == TP_ERR_PEER_DEAD;
        bool waits_to_meet = attempt->port->provider.meet && attempt->stage == STAGE_PLANNED;
        bool informs = !liaison->routes_complete && has_flag(attempt, TP_PORT_WITNESS);
        outlook.hopeful |= !failed && !waits_to_meet && (attempt->payload || informs);
        meeting |= waits_to_meet && attempt->payload;
        go_between |= !waits_to_meet && is_under_way(attempt);
        outlook.reached |= has_reached(attempt);
        outlook.refused_home |= dead && attempt->place && attempt->place == liaison->place;
        /* A local port has only one place, and refuses before there is a link to name it. */
        outlook.refused_home |= dead && attempt->port == liaison->port && has_flag(attempt, TP_PORT_LOCAL);
        if (has_flag(attempt, TP_PORT_LOCAL) ? !failed : !has_flag(attempt, TP_PORT_NEEDS_WITNESS)) {
            refused |= dead;
            other |= !dead;
            vanished |= dead && attempt->hung_up;
        }
    }
    outlook.hopeful |= meeting && go_between;
    /* A fabric that needs a witness does not tell when a peer that it has reached dies. */
    outlook.reached &= other || !vanished;
    outlook.all_refused = refused && !other && !outlook.reached;
    return outlook;
}

static void judge(struct liaison *liaison, uint64_t now)
{
    struct outlook outlook = survey(liaison);
    struct channel *welcomed = dial_find(liaison, STAGE_WELCOMED);
    bool was_linked = liaison->epoch > 0;
    if (was_linked && !welcomed && (outlook.refused_home || outlook.all_refused)) {
        report_no_route(liaison, TP_ERR_PEER_DEAD);
        return;
    }
    if (outlook.all_refused)
        liaison->deadline = MIN(liaison->deadline, now + REFUSED_PATIENCE);
    /* A peer that only a go-between reaches gets as long as a deadline's worth of answers. */
    if (welcomed)
        ping(liaison, welcomed, now);
    bool expired = welcomed ? liaison->pongs * PING_INTERVAL >= patience(liaison)
                            : now >= liaison->deadline && !outlook.reached;
    /* The peer's own dial may still bring a link. */
    bool answering = !TAILQ_EMPTY(&liaison->answers) && now < liaison->deadline;
    if (expired || (!outlook.hopeful && !was_linked && !answering)) {
        report_no_route(liaison, TP_ERR_UNREACHABLE);
        return;
    }
    if (now < liaison->deadline && (!outlook.reached || !outlook.hopeful))
        look_again_at(liaison, MIN(liaison->deadline, now + HEARTBEAT));
    if (was_linked && liaison->next_round > now)
        look_again_at(liaison, liaison->next_round);
}

/* A route that has worked may come back, so after a break the failed attempts are tried in rounds. */
static void start_round(struct liaison *liaison, uint64_t now)
{
    struct channel *attempt;
    liaison->next_round = now + REDIAL_PAUSE;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        if (attempt->stage == STAGE_FAILED) {
            attempt->tries = 1;
            retry(attempt, now);
        }
    }
}

void dial_advance(struct liaison *liaison)
{
    uint64_t now = clock_now();
    liaison->due = NEVER;
    if (now < liaison->start) {
        look_again_at(liaison, liaison->start);
        return;
    }
    /* Only time spent trying counts. A dial that is running out of it steps with every heartbeat, so a longer
     * gap was spent by a caller that did not poll, or waiting for a peer that was there. */
    if (!liaison->deadline) {
        liaison->deadline = now + patience(liaison);
        liaison->next_round = now + REDIAL_PAUSE;
    } else if (now - liaison->last_step > 2 * HEARTBEAT) {
        liaison->deadline += now - liaison->last_step - HEARTBEAT;
    }
    liaison->last_step = now;
    plan_ports(liaison);
    if (liaison->epoch && now >= liaison->next_round && now < liaison->deadline && !best_welcomed(liaison) &&
        !dial_find(liaison, STAGE_PROPOSED))
        start_round(liaison, now);
    drive_all(liaison, now);

    struct channel *best = dial_find(liaison, STAGE_PROPOSED), *witness = dial_find(liaison, STAGE_WITNESS);
    if (best) {
        if (best->witnessed && !witness)
            channel_break(best, TP_ERR_PEER_CLOSED, "its witness was lost");
    } else if (witness) { /* it is tied to that proposal, so the next one needs another */
        channel_break(witness, TP_ERR_PEER_CLOSED, "the link that it witnessed was not accepted");
    } else if (!(best = best_welcomed(liaison))) {
        judge(liaison, now);
    } else if (is_worth_waiting(liaison, best)) {
        ping(liaison, best, now);
    } else {
        propose(liaison, best);
    }
}

void dial_start(struct liaison *liaison, uint64_t delay)
{
    uint64_t start = delay ? clock_now() + delay : 0;
    if (liaison->dialling && start >= liaison->start)
        return;
    if (!liaison->dialling) {
        TAILQ_INSERT_TAIL(&liaison->registry->dialling, liaison, in_dialling);
        liaison->dialling = true;
        liaison->deadline = liaison->next_start = liaison->next_ping = 0;
        liaison->planned_ports = liaison->pongs = liaison->extensions = 0;
        liaison->awaiting_pong = false;
    }
    liaison->start = start;
    liaison_stir(liaison);
}

void dial_stop(struct liaison *liaison)
{
    struct channel *attempt, *next;
    if (!liaison->dialling)
        return;
    TAILQ_FOREACH_SAFE (attempt, &liaison->attempts, entry, next)
        channel_free(attempt, &liaison->attempts);
    TAILQ_REMOVE(&liaison->registry->dialling, liaison, in_dialling);
    liaison->dialling = false;
}
