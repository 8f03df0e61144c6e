/* What the files of the connection manager share.
 *
 * Providers call in at any time. Those calls only take notes and schedule the connection; whatever connects
 * or disconnects happens later, in connection_advance(). */
#ifndef CONNECTIONS_INTERNAL_H
#define CONNECTIONS_INTERNAL_H

#include "base/error.h"
#include "connections/connections.h"
#include "connections/retry.h"

enum { NAME_SIZE = sizeof((tp_peer_info *)0)->name, HANDSHAKES_PER_PEER_MAX = 48 };

/* A provider's link, and what the manager knows of it. */
struct managed_link {
    tp_link *link; /* NULL when closed */
    struct port *port;
    struct connection *connection; /* NULL until an accepted link is authenticated */
    unsigned char key[HANDSHAKE_KEY_SIZE];
    uint64_t epoch, pairing;
    bool held;          /* link_fail() must not free this struct yet */
    bool unflushed;     /* its latest flush left frames unsent */
    bool with_liveness; /* it was proposed together with a liveness link */
    int status;         /* TP_OK until it has failed */
    char reason[REASON_SIZE];
};

/* A link that we make: one address of one route. */
struct attempt {
    struct attempt_state state;
    struct managed_link managed;
    unsigned address_index;
    bool tried;
    uint64_t place; /* of its latest link */
    size_t route_length;
    unsigned char route[TP_ROUTE_MAX];
};

/* Our side's effort to make a link. */
struct connector {
    bool running, awaiting_pong;
    bool optional;      /* see connection_request() */
    bool seeks_upgrade; /* beside a working link, for a better route that has failed before */
    struct retry_policy policy;
    uint64_t start_time, next_ping, due;
    unsigned planned_ports; /* a bit for each, by its order */
};

struct rails {
    LIST_HEAD(, rail_link) links;
    bool dialling;   /* a round is under way */
    bool incomplete; /* the latest round has met a failure, so another is worth trying */
    bool lost;       /* a rail that we dialled has failed */
    uint64_t round_start, due, next_round, pause;
};

/* As a peer's handshake gives it; zero before that. */
struct peer_process {
    char host[HANDSHAKE_HOST_SIZE];
    uint32_t pid;
};

/* All that the manager knows of one peer. */
struct connection {
    struct connections *manager;
    struct remote *remote;
    TAILQ_ENTRY(connection) in_all, in_scheduled, in_connecting, in_linked;
    bool scheduled, has_news, paused;
    bool optional_failed; /* an optional request has found no route */
    struct managed_link active, liveness;
    struct connector connector;
    struct rails rails;
    LIST_ENTRY(connection) in_dialling_rails;
    struct accepted_list accepted; /* authenticated, and still in the handshake */
    struct routes routes;
    bool routes_complete; /* from the peer itself, and not only from its card */
    struct peer_process process;
    char name[NAME_SIZE];

    /* The latest link. `active` keeps its port and epoch after it has closed; the epoch is 0
     * before the first. */
    uint64_t place, linked_at, records_at_start;
    unsigned silent_links, disabled_ports;
    unsigned damaged_links; /* since a record last got through */
    enum cipher_kind cipher;
    bool has_offered_link; /* we have sent the peer a PROPOSE or an ACCEPT */
    bool released;         /* the latest link was closed by agreement, and did not break */
    bool degraded;         /* a better route that both sides have has failed */
    bool upgrading;        /* that route has answered again, so the link is being closed to make way for it */
    unsigned upgrade_searches; /* how often we have looked for that route */
    bool on_worse_address;     /* an address of the link's own port that is, or may be, better has failed */
    bool firewalled;           /* the peer has connected from an address that refused us */
    uint64_t link_place;       /* as `place`, but never the liveness link's */
    uint64_t avoided_place;    /* where the latest link soon went silent; or 0 */
    unsigned stalls;           /* how many links have gone silent soon after coming up */
    char *passed_over;         /* why each better route was not taken */

    uint64_t reconnects, fallbacks;
    int status; /* below zero once given up */
    char *failure;
};

/* As tp_peer_info's status. A link that was closed while idle still counts, as it opens again unseen. */
static inline int connection_link_status(const struct connection *connection)
{
    if (connection->active.link || connection->released)
        return TP_OK;
    return !connection->optional_failed || connection->connector.running ? TP_PENDING : TP_NONE;
}

static inline struct attempt *attempt_of(struct attempt_state *state)
{
    return (struct attempt *)state;
}

/* ---- link.c ---- */

/* The manager's pointers in a link. */
#define LINK_MANAGED(link) ((link)->host_state[1])
#define LINK_NEXT_TO_DISCONNECT(link) ((link)->host_state[2])

void link_attach(struct managed_link *managed, tp_link *link,
                 void (*receive)(tp_link *, const void *, size_t));
/* Hands the link over from one holder to another. */
void link_move(struct managed_link *to, struct managed_link *from);
/* Marks the link as failed, unless it is already. An unauthenticated link is freed at once, unless
 * it is `held`. */
void link_fail(struct managed_link *managed, int status, const char *format, ...) TP_PRINTF(3);
/* As tp_host's broken(). */
void link_broken(tp_link *link, int status, const char *format, ...) TP_PRINTF(3);
/* Fails a link whose data was altered in transit, so that another is tried. `managed` may be NULL. */
void link_damaged(struct managed_link *managed, const char *symptom);
/* Lets go of the link, if there is one. links_disconnect() then disconnects it. */
void link_close(struct managed_link *managed);
void links_disconnect(struct connections *manager);
/* Completes and sends a handshake message. Returns false if the link has no room. */
bool link_try_send(struct managed_link *managed, struct handshake *message);
/* As link_try_send(), for a link that has already worked: having no room fails the link. */
void link_send(struct managed_link *managed, struct handshake *message);
/* Flushes the link, and has the next poll advance the connection if frames remain unsent. */
void link_flush(struct managed_link *managed);
/* Polls the link's port until nothing more arrives, since a liveness link can report a close ahead of
 * the last frames. */
void link_drain(struct managed_link *managed);
/* Polls the link's port once. */
void link_poll(struct managed_link *managed);

/* Takes a frame on a link that we have made, if it belongs to the key exchange or shows damage. Otherwise
 * returns false, with what handshake_read() gives. */
bool link_read_reply(struct managed_link *managed, const void *frame, size_t length,
                     struct handshake *message, enum handshake_result *result);

/* ---- key_exchange.c ---- */

/* Begins the Noise handshake of a link to the endpoint with this card. */
void key_exchange_begin(struct noise *noise, bool initiator, const tp_card *acceptor);
/* Whether our settings forbid a HELLO on this link as it is. */
bool key_exchange_is_owed(const struct managed_link *managed);
/* Offers keys, and has the HELLO follow. Returns false if the link has no room. */
bool key_exchange_offer(struct managed_link *managed);
/* Handles an authentic reply to a KEY_OFFER or a HELLO. Returns false if it is the caller's to handle. */
bool key_exchange_continue(struct managed_link *managed, const struct handshake *message);
/* Replies to a KEY_OFFER, or to a HELLO that came too soon. */
void key_exchange_answer(struct managed_link *managed, const struct handshake *message);

/* ---- connection.c ---- */

/* The peer's connection, made if need be; NULL without memory. */
struct connection *connection_of(struct connections *manager, struct remote *remote);
/* Has the next poll advance the connection. The endpoint may sleep before then, unless `has_news`. */
void connection_schedule(struct connection *connection, bool has_news);
/* Acts on all that has been noted about the connection. Frees the connection if the peer has failed. */
void connection_advance(struct connection *connection);
/* Notes the peer's name and routes from a HELLO or a WELCOME. */
void connection_learn(struct connection *connection, const struct handshake *message);
/* The peer says that it has had a link to us. If we know of none, tp_peer_remove() has erased it, and the
 * peer fails: it would send again what has been delivered. */
void connection_peer_resumes(struct connection *connection);
/* Takes over a link that both sides have agreed on, and stops connecting. `liveness` may be NULL. */
void connection_activate(struct connection *connection, struct managed_link *link,
                         struct managed_link *liveness, const struct link_parameters *theirs);
void connection_close_link(struct connection *connection);
void connection_free(struct connection *connection);

/* ---- connect.c and attempt.c ---- */

void connector_start(struct connection *connection, uint64_t delay, bool optional);
/* Looks for a better route than the working link's, after a pause that grows with each look. */
void connector_seek_upgrade_later(struct connection *connection);
void connector_advance(struct connection *connection);
void connector_stop(struct connection *connection);
/* The best attempt at this stage, or NULL. */
struct attempt *connector_find(const struct connection *connection, enum attempt_stage stage);
/* Whether an attempt at this place has been refused. */
bool connector_was_refused(const struct connection *connection, uint64_t place);
/* Queues an attempt behind those on ports that are as good. NULL if there are too many. */
struct attempt *attempt_add(struct connection *connection, struct port *port, const struct route *route,
                            unsigned index);
/* Tells the policy what has become of the attempt's link. */
void attempt_check(struct attempt *attempt, uint64_t now);
/* Takes the attempt as far as it goes. Returns false if its route has no such address. */
bool attempt_advance(struct attempt *attempt, uint64_t now);
void attempt_free(struct attempt *attempt);

/* ---- accept.c ---- */

/* As tp_host's accepted(). */
void accept_link(tp_link *link);
void accept_advance(struct connection *connection);
/* Drops the links whose handshake has been silent for too long at `now`. */
void accept_expire(struct connections *manager, uint64_t now);
/* Closes and frees a link that accept_link() took. */
void accept_drop(struct managed_link *managed);
void accept_drop_all(struct connection *connection);

/* ---- liveness.c ---- */

/* Whether new links should do without a liveness link, if they can. */
bool liveness_is_scarce(const struct connections *manager);
/* Acts on the failure of the connection's liveness link, if it has failed. */
void liveness_check(struct connection *connection);
/* Has liveness_probe() look after a link that has no liveness link, if its provider can probe. */
void liveness_probe_later(struct connection *connection);
void liveness_probe(struct connections *manager, uint64_t now);

/* ---- rails.c ---- */

/* Answers a proposal of a rail, and takes the link over or makes it fail. */
void rails_accept(struct connection *connection, struct managed_link *link,
                  const struct link_parameters *theirs);
void rails_advance(struct connection *connection);
void rails_run_timers(struct connections *manager, uint64_t now);
void rails_close(struct connection *connection);

/* ---- shortage.c ---- */

/* As tp_host's shortage(). */
void shortage_report(tp_port *port);
/* Whether the process is near its limit on descriptors, and we hold many. */
bool shortage_is_near(const struct connections *manager);
/* Reports a shortage, which has idle links closed, if shortage_is_near(). Returns whether it did. */
bool shortage_report_if_near(struct port *port);
/* The most links that may wait for their HELLO. */
unsigned shortage_unauthenticated_max(void);
/* Starts closing some idle links, if a shortage has been reported. */
void shortage_relieve(struct connections *manager, uint64_t now);

/* ---- describe.c ---- */

/* `process` may be NULL. */
void describe_name(const struct remote *remote, const struct peer_process *process, char name[NAME_SIZE]);

/* ---- diagnosis.c ---- */

/* How a new link falls short of the best route. The members are as in struct connection. */
struct route_verdict {
    bool degraded, on_worse_address;
};

/* Gives the peer up, naming every route that was tried and why it failed. */
void diagnosis_give_up(struct connection *connection, int status);
/* Logs the route of the link that is about to be activated, and warns if it is a fallback. */
struct route_verdict diagnosis_new_route(struct connection *connection, const struct managed_link *link);
/* Fails a link that has reached something other than the peer, and names the address. */
void diagnosis_wrong_listener(struct managed_link *managed, int status, const char *reason);
/* Records "no answer" as the link's reason for failing, unless an earlier try has left a reason. */
void diagnosis_no_answer(struct managed_link *managed);

#endif
