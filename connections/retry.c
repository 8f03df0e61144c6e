#include "connections/retry.h"

#include <stdlib.h>

/* How long a slow attempt runs alone before the next starts beside it. */
static const uint64_t STAGGER = 100 * MILLISECOND;
/* The longest pause between two evaluations while the deadline nears, and between two tries of an address. */
static const uint64_t HEARTBEAT = 250 * MILLISECOND;
/* How long to wait for other fabrics, or for the peer to connect, once every address that could refuse
 * has done so. */
static const uint64_t REFUSED_PATIENCE = 1500 * MILLISECOND;

/* How long a socket's connect() may go unanswered. The kernel's own retries come ever more seldom, and from
 * all ranks in step, which is no good against a full accept queue or at the end of an outage. */
static const uint64_t SOCKET_PATIENCE = 1500 * MILLISECOND;

enum {
    /* How long a better route may lag behind a worse one. The wait is counted in PONGs, so that time does not
     * count while the peer is not polling. */
    PONGS_UNREACHED = 40,
    PONGS_REACHED = 200,
    PONGS_BUSY = 1200,      /* the peer has asked us to retry */
    PONGS_FOR_LIVENESS = 4, /* for a fabric that can do without */
    /* How long a better address may lag behind a worse one of the same port. */
    PONGS_ADDRESS_UNREACHED = 4,
    PONGS_ADDRESS_REACHED = 40,
    /* An address that has hung up this often no longer holds up worse routes. It is still tried. */
    FAILURES_TO_YIELD = 6,
    FAILURES_TO_SLOW_DOWN = 16 /* about two seconds of tries */
};

void retry_init(struct retry_policy *policy, unsigned timeout_ms, unsigned seed)
{
    uint64_t patience = timeout_ms * MILLISECOND * 19 / 20; /* so that the error comes within the timeout */
    *policy = (struct retry_policy){.patience = patience, .time_left = patience, .seed = seed};
    TAILQ_INIT(&policy->attempts);
}

/* Noticing silence takes from a sixth to a third of the timeout. */
void retry_after_silence(struct retry_policy *policy)
{
    policy->time_left = policy->patience = policy->patience * 3 / 4;
}

void retry_briefly(struct retry_policy *policy)
{
    policy->time_left = policy->patience = MIN(policy->patience, SOCKET_PATIENCE);
}

static void wake_at(struct retry_policy *policy, uint64_t time)
{
    policy->wake_time = MIN(policy->wake_time, time);
}

/* The deadline counts only time spent trying. A gap much longer than a heartbeat means that this process was
 * suspended or did not poll. */
void retry_begin(struct retry_policy *policy, uint64_t now)
{
    uint64_t gap = policy->clock_running ? now - policy->last_time : 0;
    policy->time_left -= MIN(policy->time_left, gap > 2 * HEARTBEAT ? HEARTBEAT : gap);
    struct attempt_state *attempt;
    TAILQ_FOREACH (attempt, &policy->attempts, entry)
        attempt->slow_hello |= gap > 2 * HEARTBEAT && attempt->stage == ATTEMPT_CONNECTING;
    policy->last_time = now;
    policy->wake_time = NEVER;
}

struct attempt_state *retry_find(const struct retry_policy *policy, enum attempt_stage stage,
                                 unsigned port_flags, const struct attempt_state *except)
{
    struct attempt_state *attempt;
    TAILQ_FOREACH (attempt, &policy->attempts, entry) {
        if (attempt->stage == stage && (attempt->port_flags & port_flags) == port_flags && attempt != except)
            break;
    }
    return attempt;
}

/* For two attempts on one port. */
static bool is_better_address(const struct attempt_state *attempt, const struct attempt_state *other)
{
    return attempt->avoided != other->avoided ? other->avoided : attempt->preference < other->preference;
}

/* The best attempt that could be proposed now. */
static struct attempt_state *best_welcomed(const struct retry_policy *policy)
{
    struct attempt_state *attempt, *best = NULL;
    TAILQ_FOREACH (attempt, &policy->attempts, entry) {
        if (attempt->stage == ATTEMPT_WELCOMED && attempt->payload &&
            (!best || (attempt->order == best->order && is_better_address(attempt, best))))
            best = attempt;
    }
    return best;
}

static bool is_under_way(const struct attempt_state *attempt)
{
    return attempt->stage != ATTEMPT_QUEUED && attempt->stage != ATTEMPT_FAILED;
}

static bool keeps_hanging_up(const struct attempt_state *attempt)
{
    return attempt->last_failure == TP_ERR_PEER_CLOSED && attempt->failures >= FAILURES_TO_YIELD;
}

/* Whether the attempt needs a socket beside it: to detect a death, or to agree on meet(). */
static bool needs_socket(const struct attempt_state *attempt)
{
    return attempt->payload && ((attempt->port_flags & TP_PORT_NEEDS_WITNESS) || attempt->needs_meet);
}

/* ---- Starting and repeating ---- */

/* From half of the delay to all of it, so that ranks that failed together do not return together. */
static uint64_t with_jitter(struct retry_policy *policy, uint64_t delay)
{
    return delay / 2 + (uint64_t)rand_r(&policy->seed) % (delay / 2);
}

static unsigned pongs_allowed(const struct attempt_state *attempt)
{
    return attempt->last_failure == TP_RETRY ? PONGS_BUSY
           : attempt->reached                ? PONGS_REACHED
                                             : PONGS_UNREACHED;
}

/* Whether a fabric's silence may only mean that the peer is busy. Another fabric would then fare no
 * better, and would cost a queue pair and perhaps a path query. Once a socket can tell, the wait is
 * counted in PONGs. */
static bool may_wait_for_peer(const struct retry_policy *policy, const struct attempt_state *fabric)
{
    const struct attempt_state *socket;
    TAILQ_FOREACH (socket, &policy->attempts, entry) {
        if ((socket->port_flags & TP_PORT_WITNESS) && socket->reached)
            return needs_socket(fabric) && policy->pongs < pongs_allowed(fabric) / 2;
    }
    return false;
}

/* A queued attempt starts if it may beat the best answer so far or serve a better attempt as its socket, and
 * the attempts ahead of it have failed or are slow. */
static bool may_leave_queue(struct retry_policy *policy, const struct attempt_state *attempt, uint64_t now)
{
    const struct attempt_state *best = best_welcomed(policy), *ahead;
    bool is_socket = attempt->port_flags & TP_PORT_WITNESS, blocked = false, needed = false;
    for (ahead = TAILQ_FIRST(&policy->attempts); ahead != attempt; ahead = TAILQ_NEXT(ahead, entry)) {
        if (!is_under_way(ahead) || keeps_hanging_up(ahead))
            continue;
        bool found_on_host = (ahead->port_flags & TP_PORT_LOCAL) && ahead->payload;
        if (found_on_host || (ahead->stage >= ATTEMPT_WELCOMED && ahead->order == attempt->order))
            return false;
        if (!is_socket && ahead->order != attempt->order && may_wait_for_peer(policy, ahead))
            return false;
        needed |= is_socket && needs_socket(ahead);
        blocked |= ahead->order == attempt->order || !(is_socket && needs_socket(ahead));
    }
    if (best && attempt->order >= best->order && !(is_socket && needs_socket(best)))
        return false;
    if (!attempt->payload && !(needed || (is_socket && (!policy->routes_complete || policy->reconnecting))))
        return false;
    /* After a break, the address whose refusal would prove a death must not wait behind silent ones. */
    if (!blocked || (policy->reconnecting && is_socket) || now >= policy->next_start)
        return true;
    wake_at(policy, policy->next_start);
    return false;
}

bool retry_is_due(struct retry_policy *policy, struct attempt_state *attempt, uint64_t now)
{
    bool starts = attempt->stage == ATTEMPT_QUEUED && may_leave_queue(policy, attempt, now);
    if (starts)
        policy->next_start = now + STAGGER;
    if (starts || (attempt->stage == ATTEMPT_FAILED && attempt->start_time <= now && !best_welcomed(policy) &&
                   !retry_find(policy, ATTEMPT_PROPOSED, 0, NULL)))
        attempt->stage = ATTEMPT_SCHEDULED;
    if (attempt->stage != ATTEMPT_SCHEDULED || attempt->start_time > now)
        return false;
    if (attempt->port_flags & TP_PORT_WITNESS)
        attempt->start_time = now + with_jitter(policy, SOCKET_PATIENCE);
    return true;
}

bool retry_has_timed_out(const struct attempt_state *attempt, uint64_t now)
{
    return (attempt->port_flags & TP_PORT_WITNESS) && attempt->stage == ATTEMPT_CONNECTING &&
           !attempt->reached && !attempt->slow_hello && now >= attempt->start_time;
}

static uint64_t pause_after(int status, bool transient, unsigned failures)
{
    /* Thousands may be waiting for one busy peer, and must leave it the time to serve them. */
    if (status == TP_RETRY && failures >= FAILURES_TO_SLOW_DOWN)
        return MIN(HEARTBEAT * failures / FAILURES_TO_SLOW_DOWN * 2, SOCKET_PATIENCE);
    return transient ? MIN(MILLISECOND << MIN(failures, 16U), HEARTBEAT) : HEARTBEAT;
}

void retry_after_failure(struct retry_policy *policy, struct attempt_state *attempt, int status, uint64_t now)
{
    /* A crowded peer hangs up on slow connectors, and any peer does on the loser of two crossed proposals. */
    bool transient = status == TP_RETRY || status == TP_ERR_TIMEOUT || status == TP_ERR_PEER_CLOSED;
    attempt->hung_up |= attempt->reached && status == TP_ERR_PEER_CLOSED;
    if (attempt->slow_hello && attempt->reached) { /* our own fault, so it says nothing against the peer */
        policy->time_left = policy->patience;
        attempt->failures = 0;
    }
    /* The deadline's clock stops during a proposal. Charge for a lost proposal, or a path that loses them all
     * would be tried for very long. */
    if (attempt->stage == ATTEMPT_PROPOSED && status == TP_ERR_UNREACHABLE)
        policy->time_left -= MIN(policy->time_left, MIN(policy->patience / 4, SOCKET_PATIENCE));
    attempt->slow_hello = false;
    attempt->reached = status == TP_RETRY;
    attempt->last_failure = status;
    attempt->stage = transient ? ATTEMPT_SCHEDULED : ATTEMPT_FAILED;
    if (status == TP_RETRY && attempt->payload) /* the peer's host has answered */
        policy->time_left = policy->patience;
    attempt->start_time = now + with_jitter(policy, pause_after(status, transient, attempt->failures++));
    /* Only a route that has worked may come back after a hard error. */
    if (!transient && !policy->reconnecting)
        attempt->start_time = NEVER;
}

uint64_t retry_upgrade_delay(unsigned timeout_ms, unsigned searches)
{
    return timeout_ms * MILLISECOND / 6 << MIN(searches, 6U);
}

/* ---- Proposing and giving up ---- */

static bool address_is_worth_waiting(const struct retry_policy *policy, const struct attempt_state *attempt,
                                     const struct attempt_state *best)
{
    return attempt->order == best->order && attempt->payload && is_under_way(attempt) &&
           attempt->stage != ATTEMPT_WELCOMED && !policy->racing &&
           (is_better_address(attempt, best) || (attempt->tied && best->tied)) &&
           policy->pongs < (attempt->reached ? PONGS_ADDRESS_REACHED : PONGS_ADDRESS_UNREACHED);
}

/* Whether a better route than `best`, or the liveness link that `best` needs, may yet answer. */
static bool is_worth_waiting(const struct retry_policy *policy, const struct attempt_state *best)
{
    bool lacks_liveness = (best->port_flags & TP_PORT_NEEDS_WITNESS) && !best->spares_liveness &&
                          !(best->can_probe && policy->pongs >= PONGS_FOR_LIVENESS) &&
                          !retry_find(policy, ATTEMPT_WELCOMED, TP_PORT_WITNESS, best);
    const struct attempt_state *attempt;
    TAILQ_FOREACH (attempt, &policy->attempts, entry) {
        bool better = attempt->payload && attempt->order < best->order;
        bool liveness = lacks_liveness && attempt != best && (attempt->port_flags & TP_PORT_WITNESS);
        if ((better || liveness) && attempt->stage != ATTEMPT_FAILED &&
            policy->pongs < pongs_allowed(attempt))
            return true;
        if (address_is_worth_waiting(policy, attempt, best))
            return true;
    }
    return false;
}

/* What the attempts say about the peer while none can be proposed. */
struct evidence {
    bool may_succeed;         /* an attempt may still carry payload, or bring routes that the card lacks */
    bool may_return;          /* a route that is down now could carry payload */
    bool maybe_firewall;      /* a refusal may be a firewall's, so the peer may still connect to us */
    bool host_is_up;          /* the host has taken a connection, so the peer may only be busy */
    bool all_refused;         /* nobody listens at any address that could tell */
    bool refused_by_own_host; /* nobody listens where the peer used to */
};

static struct evidence gather_evidence(const struct retry_policy *policy)
{
    struct evidence found = {0};
    bool may_introduce = false, awaits_meet = false, refused = false, undecided = false, vanished = false;
    const struct attempt_state *attempt;
    TAILQ_FOREACH (attempt, &policy->attempts, entry) {
        bool failed = attempt->stage == ATTEMPT_FAILED;
        bool dead = attempt->last_failure == TP_ERR_PEER_DEAD && !attempt->reached;
        bool needs_introduction = attempt->needs_meet && attempt->stage <= ATTEMPT_SCHEDULED;
        bool brings_routes = !policy->routes_complete && (attempt->port_flags & TP_PORT_WITNESS);
        found.may_succeed |= !failed && !needs_introduction && (attempt->payload || brings_routes);
        found.may_return |= attempt->payload && !(dead && (attempt->port_flags & TP_PORT_LOCAL));
        found.maybe_firewall |= dead && attempt->maybe_firewall;
        awaits_meet |= needs_introduction && attempt->payload;
        may_introduce |= !needs_introduction && is_under_way(attempt);
        found.host_is_up |= attempt->reached;
        found.refused_by_own_host |= dead && attempt->same_host;
        /* A local port's refusal says only that the peer is on another host. */
        if (attempt->port_flags & TP_PORT_LOCAL ? !failed && !dead
                                                : !(attempt->port_flags & TP_PORT_NEEDS_WITNESS)) {
            refused |= dead;
            undecided |= !dead;
            vanished |= dead && attempt->hung_up;
        }
    }
    found.may_succeed |= awaits_meet && may_introduce;
    /* A fabric that cannot detect a death still counts as reached after its socket has seen the peer go. */
    found.host_is_up &= undecided || !vanished;
    found.all_refused = refused && !undecided && !found.host_is_up;
    return found;
}

enum retry_decision retry_decide(struct retry_policy *policy, uint64_t now, struct attempt_state **chosen)
{
    const struct attempt_state *attempt;
    TAILQ_FOREACH (attempt, &policy->attempts, entry) {
        if (attempt->start_time > now)
            wake_at(policy, attempt->start_time);
    }
    policy->clock_running = false;
    if (retry_find(policy, ATTEMPT_PROPOSED, 0, NULL))
        return RETRY_WAIT;
    if ((*chosen = best_welcomed(policy)))
        return is_worth_waiting(policy, *chosen) ? RETRY_PING : RETRY_PROPOSE;

    struct evidence found = gather_evidence(policy);
    bool hopeless = !found.may_succeed && !(policy->reconnecting && found.may_return) &&
                    !((policy->peer_connecting || found.maybe_firewall) && policy->time_left);
    /* A peer that answers on a link without payload is timed in PONGs, like a lagging route. */
    if ((*chosen = retry_find(policy, ATTEMPT_WELCOMED, 0, NULL)))
        return hopeless || policy->pongs * PING_INTERVAL >= policy->patience ? RETRY_UNREACHABLE : RETRY_PING;
    if (policy->reconnecting && (found.refused_by_own_host || found.all_refused))
        return RETRY_PEER_DEAD;
    if (hopeless || (policy->time_left == 0 && !found.host_is_up))
        return RETRY_UNREACHABLE;
    if (found.all_refused || (found.maybe_firewall && !found.may_succeed && !policy->reconnecting))
        policy->time_left = MIN(policy->time_left, REFUSED_PATIENCE);
    policy->clock_running = policy->time_left > 0 && (!found.host_is_up || !found.may_succeed);
    if (policy->clock_running)
        wake_at(policy, now + MIN(policy->time_left, HEARTBEAT));
    return RETRY_WAIT;
}
