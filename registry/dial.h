/* What the parts of a dial share: dial.c schedules attempts and proposes the best, attempt.c takes each
 * through the handshake, and outlook.c decides when to give up. */
#ifndef REGISTRY_DIAL_H
#define REGISTRY_DIAL_H

#include "base/clock.h"
#include "registry/liaison.h"

/* A dial that is running out of time steps at least this often. */
#define HEARTBEAT (250 * MILLISECOND)
#define PING_INTERVAL (50 * MILLISECOND)

static inline bool has_flag(const struct channel *attempt, unsigned flag)
{
    return attempt->port->public.flags & flag;
}

/* dial.c */
/* Half of the timeout: noticing that a link has gone silent takes most of the rest. */
uint64_t dial_patience(const struct liaison *liaison);
void dial_look_again_at(struct liaison *liaison, uint64_t time);
/* Keeps one PING under way, at most every PING_INTERVAL. */
void dial_ping(struct liaison *liaison, struct channel *welcomed, uint64_t now);

/* attempt.c */
/* Adds an attempt behind those on ports that are as good. Its turn to start has yet to come. */
void attempt_plan(struct liaison *liaison, struct port *port, const struct route *route, unsigned index);
/* Has it start over at `time`. */
void attempt_retry(struct channel *attempt, uint64_t time);
/* Takes it as far as it goes. Returns false if it is to be dropped. */
bool attempt_drive(struct channel *attempt, uint64_t now);
bool attempt_is_under_way(const struct channel *attempt);
/* Whether the peer's host has taken the connection. */
bool attempt_has_reached(const struct channel *attempt);

/* outlook.c */
/* While no attempt has been welcomed for payload: gives the peer up, or says when to look again. */
void outlook_judge(struct liaison *liaison, uint64_t now);

#endif
