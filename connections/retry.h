/* The policy of connecting: when an attempt starts or is repeated, which route is proposed, and when the peer
 * is given up. It is a function of the attempts and the time alone: it does no I/O and reads no clock. */
#ifndef CONNECTIONS_RETRY_H
#define CONNECTIONS_RETRY_H

#include <transport/provider.h>

#include "base/clock.h"
#include "base/util.h"

#define PING_INTERVAL (50 * MILLISECOND)

/* An attempt takes one address of one route through these. */
enum attempt_stage {
    ATTEMPT_QUEUED,    /* behind better attempts */
    ATTEMPT_SCHEDULED, /* starts, or starts again, at `start_time` */
    ATTEMPT_FAILED,    /* when reconnecting, starts again at `start_time` */
    ATTEMPT_MEET_SENT, /* waits for the peer to call meet() */
    ATTEMPT_MET,
    ATTEMPT_CONNECTING, /* the link has no room for the HELLO yet */
    ATTEMPT_HELLO_SENT,
    ATTEMPT_WELCOMED,
    ATTEMPT_PROPOSED,
    ATTEMPT_LIVENESS /* stays open beside the proposed link, to detect the peer's death */
};

/* What the policy knows of an attempt. */
struct attempt_state {
    TAILQ_ENTRY(attempt_state) entry;
    enum attempt_stage stage;
    unsigned order, port_flags; /* of its port */
    bool needs_meet;            /* the provider has meet() */
    bool can_probe;             /* it has probe() */
    bool spares_liveness;       /* rely on probe(), and make no liveness link */
    bool payload;               /* false if it can only carry the handshake and detect a death */
    bool reached;               /* the peer's host has taken the connection, or has said that it is busy */
    bool hung_up;               /* an earlier link to this address was taken and then closed */
    bool slow_hello;            /* we were away between its connect() and its HELLO */
    bool same_host;             /* the latest failure came from where the peer used to answer */
    bool maybe_firewall;        /* the failure was another host's refusal, perhaps a firewall's */
    bool tied;                  /* races with equally good addresses before one is proposed */
    bool avoided;               /* the latest link to its address soon went silent */
    unsigned preference;        /* among its port's addresses, as in tp_link */
    int last_failure;           /* a status of tp_host's broken(), or TP_OK */
    unsigned failures;
    uint64_t start_time; /* of its next try */
};

struct retry_policy {
    TAILQ_HEAD(, attempt_state) attempts; /* best first */
    bool reconnecting;                    /* the peer has had a link */
    bool routes_complete;                 /* the routes came from the peer, not only from its card */
    bool peer_connecting;                 /* the peer has a handshake of its own under way */
    bool racing;                          /* a race is under way, so no other answer is waited for */
    unsigned pongs;

    uint64_t wake_time; /* output: when to evaluate again, if nothing else happens first */
    uint64_t patience, time_left, last_time, next_start;
    bool clock_running;
    unsigned seed;
};

enum retry_decision {
    RETRY_WAIT,
    RETRY_PING,    /* wait, and ping the peer over the chosen attempt, to learn whether it is polling */
    RETRY_PROPOSE, /* the chosen attempt */
    RETRY_PEER_DEAD,
    RETRY_UNREACHABLE
};

/* `seed` must differ between processes, so that their retries spread out. */
void retry_init(struct retry_policy *policy, unsigned timeout_ms, unsigned seed);
/* The link that is to be replaced went silent, so part of the timeout has passed. */
void retry_after_silence(struct retry_policy *policy);
/* Shortens the deadline of a search for a better address, which answers at once if at all. */
void retry_briefly(struct retry_policy *policy);

/* One evaluation is retry_begin(), then retry_is_due() for each attempt in order, then retry_decide(). */
void retry_begin(struct retry_policy *policy, uint64_t now);
/* Whether the attempt is to start now. */
bool retry_is_due(struct retry_policy *policy, struct attempt_state *attempt, uint64_t now);
enum retry_decision retry_decide(struct retry_policy *policy, uint64_t now, struct attempt_state **chosen);

/* Whether a connect() that nothing has answered is to be ended with TP_ERR_TIMEOUT, and so tried afresh. */
bool retry_has_timed_out(const struct attempt_state *attempt, uint64_t now);
/* Notes how an attempt ended: with a status of tp_host's broken(), or with TP_RETRY from connect(). */
void retry_after_failure(struct retry_policy *policy, struct attempt_state *attempt, int status,
                         uint64_t now);

/* How long to stay on a slower route before the next search for a better one, after so many searches. */
uint64_t retry_upgrade_delay(unsigned timeout_ms, unsigned searches);

/* The best attempt at this stage whose port has these flags, other than `except`; or NULL. */
struct attempt_state *retry_find(const struct retry_policy *policy, enum attempt_stage stage,
                                 unsigned port_flags, const struct attempt_state *except);

#endif
