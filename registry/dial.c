/* The dialling side of the handshake: tries a peer's routes, and proposes the best one that works. */
#include <sodium.h>

#include "registry/dial.h"

static const uint64_t STAGGER = 100 * MILLISECOND;      /* before the next route starts alongside */
static const uint64_t REDIAL_PAUSE = 200 * MILLISECOND; /* between rounds, after a link broke */

enum {
    /* How long a better route may lag behind a worse one, counted in answers, so that it stands still
     * while the peer is busy. */
    PONGS_UNREACHED = 40,
    PONGS_REACHED = 200
};

struct channel *dial_find(const struct liaison *liaison, enum stage stage)
{
    struct channel *attempt;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        if (attempt->stage == stage && attempt->status == TP_OK)
            return attempt;
    }
    return NULL;
}

uint64_t dial_patience(const struct liaison *liaison)
{
    return liaison->registry->settings.timeout_ms * MILLISECOND / 2;
}

void dial_look_again_at(struct liaison *liaison, uint64_t time)
{
    liaison->due = MIN(liaison->due, time);
    liaison->registry->due = MIN(liaison->registry->due, time);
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
            attempt_plan(liaison, ports->list[i], &route, 0);
            liaison->planned_ports |= 1U << i;
            liaison->next_start = 0;
        }
    }
}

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
        if (!attempt_is_under_way(ahead))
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
    dial_look_again_at(liaison, liaison->next_start);
    return false;
}

static void drive_all(struct liaison *liaison, uint64_t now)
{
    for (struct channel *attempt = TAILQ_FIRST(&liaison->attempts), *next; attempt; attempt = next) {
        if (attempt->stage == STAGE_PLANNED && attempt->time == NEVER && is_turn_of(liaison, attempt, now)) {
            attempt->time = now;
            liaison->next_start = now + STAGGER;
        }
        bool keep = attempt_drive(attempt, now);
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
            liaison->pongs < (attempt_has_reached(attempt) ? PONGS_REACHED : PONGS_UNREACHED))
            return true;
    }
    return false;
}

void dial_ping(struct liaison *liaison, struct channel *welcomed, uint64_t now)
{
    if (liaison->awaiting_pong)
        return;
    if (liaison->next_ping && now >= liaison->next_ping) {
        liaison->awaiting_pong = true;
        channel_reply(welcomed, &(struct greeting){.type = GREETING_PING});
    }
    if (now >= liaison->next_ping)
        liaison->next_ping = now + PING_INTERVAL;
    dial_look_again_at(liaison, liaison->next_ping);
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

/* A route that has worked may come back, so after a break the failed attempts are tried in rounds. */
static void start_round(struct liaison *liaison, uint64_t now)
{
    struct channel *attempt;
    liaison->next_round = now + REDIAL_PAUSE;
    TAILQ_FOREACH (attempt, &liaison->attempts, entry) {
        if (attempt->stage == STAGE_FAILED) {
            attempt->tries = 1;
            attempt_retry(attempt, now);
        }
    }
}

/* Only time spent trying counts. A dial that is running out of it steps with every heartbeat, so a longer
 * gap was spent by a caller that did not poll, or waiting for a peer that was there. */
static void keep_time(struct liaison *liaison, uint64_t now)
{
    struct channel *attempt;
    if (!liaison->deadline) {
        liaison->deadline = now + dial_patience(liaison);
        liaison->next_round = now + REDIAL_PAUSE;
    } else if (now - liaison->last_step > 2 * HEARTBEAT) {
        liaison->deadline += now - liaison->last_step - HEARTBEAT;
        TAILQ_FOREACH (attempt, &liaison->attempts, entry)
            attempt->kept_waiting |= attempt->stage == STAGE_CONNECTING;
    }
    liaison->last_step = now;
}

void dial_advance(struct liaison *liaison)
{
    uint64_t now = clock_now();
    liaison->due = NEVER;
    if (now < liaison->start) {
        dial_look_again_at(liaison, liaison->start);
        return;
    }
    keep_time(liaison, now);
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
        outlook_judge(liaison, now);
    } else if (is_worth_waiting(liaison, best)) {
        dial_ping(liaison, best, now);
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
