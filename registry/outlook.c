/* Judging a dial that has no route to propose: whether to wait, or to give the peer up, and as what. */
#include "registry/dial.h"

static const uint64_t REFUSED_PATIENCE = 1500 * MILLISECOND;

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
        go_between |= !waits_to_meet && attempt_is_under_way(attempt);
        outlook.reached |= attempt_has_reached(attempt);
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

void outlook_judge(struct liaison *liaison, uint64_t now)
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
        dial_ping(liaison, welcomed, now);
    bool expired = welcomed ? liaison->pongs * PING_INTERVAL >= dial_patience(liaison)
                            : now >= liaison->deadline && !outlook.reached;
    /* The peer's own dial may still bring a link. */
    bool answering = !TAILQ_EMPTY(&liaison->answers) && now < liaison->deadline;
    if (expired || (!outlook.hopeful && !was_linked && !answering)) {
        report_no_route(liaison, TP_ERR_UNREACHABLE);
        return;
    }
    if (now < liaison->deadline && (!outlook.reached || !outlook.hopeful))
        dial_look_again_at(liaison, MIN(liaison->deadline, now + HEARTBEAT));
    if (was_linked && liaison->next_round > now)
        dial_look_again_at(liaison, liaison->next_round);
}
