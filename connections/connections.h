/* The connection manager: an endpoint's card, and one working link to each peer that needs one.
 *
 * It connects, accepts, authenticates, chooses among routes and replaces broken links. Its client, the
 * engine, hears only that a link is up, that it is down, or that the peer has failed for good. */
#ifndef CONNECTIONS_CONNECTIONS_H
#define CONNECTIONS_CONNECTIONS_H

#include "base/util.h"
#include "connections/encryption.h"
#include "connections/handshake.h"
#include "connections/incidents.h"
#include "registry/context.h"

/* Another endpoint. The client owns it, and keeps it until connection_remove() or connections_close(). */
struct remote {
    tp_card card;
    unsigned char identity[TP_IDENTITY_SIZE];
    struct connection *connection; /* NULL until either side first connects, and once failed */
    bool failed;
    uint32_t rank_plus_1; /* 0 until its handshake or tp_peer_set_rank() gives one */
};

/* Its MPI rank, or -1. */
static inline int remote_rank(const struct remote *remote)
{
    return remote->rank_plus_1 <= INT32_MAX ? (int)remote->rank_plus_1 - 1 : -1;
}

struct connection_callbacks {
    /* The remote endpoint with this valid card, made if need be; NULL if memory is short. */
    struct remote *(*find)(struct connections *manager, const tp_card *card);
    /* What to tell the peer about a new link on this port. Called only while there is no link. */
    void (*parameters)(struct remote *remote, const tp_port *port, struct link_parameters *ours);
    /* The peer has a new link. The client must call link_set_receive() and set LINK_CLIENT(link). May come
     * from within a provider's call. */
    void (*link_up)(struct remote *remote, tp_link *link, const tp_provider *provider,
                    const struct link_parameters *theirs);
    /* The link is about to be disconnected. Neither this nor failed() comes from within a provider's call. */
    void (*link_down)(struct remote *remote);
    /* Asks the client to agree with the peer on closing the link, and then to call connection_release_link().
     * Returns false if the client declines. With `only_if_idle`, it declines a link that has had traffic
     * since the previous call. */
    bool (*shut_down)(struct remote *remote, bool only_if_idle);
    /* Whether the client waits for something that the peer's death would end. */
    bool (*is_awaited)(struct remote *remote);
    /* As link_up() and link_down(), for a rail. Rails go down before the link that they are beside. */
    void (*rail_up)(struct remote *remote, tp_link *link, const tp_provider *provider, size_t frame_size,
                    bool dialled);
    void (*rail_down)(struct remote *remote, tp_link *link);
    /* There will never be a link again. connection_describe() works for the last time within this call. */
    void (*failed)(struct remote *remote, int status, const char *reason);
    /* No other host has connected to us for a while, so a firewall may be keeping peers out. The client may
     * request links to those that could be trying. Returns whether to ask again later. */
    bool (*none_has_connected)(struct connections *manager);
};

/* The client's own pointer in a link; NULL once the link has failed or is closing. */
#define LINK_CLIENT(link) ((link)->host_state[0])

TAILQ_HEAD(accepted_list, accepted);
TAILQ_HEAD(connection_list, connection);

/* Private to connections/. It is declared here so that an endpoint can hold it. */
struct connections {
    struct connection_list scheduled; /* for the next poll to advance */
    tp_link *to_disconnect;           /* links to disconnect once no provider's call is under way */
    uint64_t due;                     /* the earliest timer of a connector or an accepted link */
    struct connection_list connecting, all;
    struct connection_list linked; /* the next to be considered for closing comes first */
    struct accepted_list unauthenticated, authenticated; /* links in the handshake, by their latest message */
    unsigned unauthenticated_counts[PORTS_MAX]; /* by port, so that a crowd on one port troubles no other */
    unsigned linked_count, liveness_count, rail_count;
    LIST_HEAD(, connection) dialling_rails;
    uint64_t next_probing; /* of links without a liveness link; 0 if there are none */
    unsigned link_count;   /* of all kinds */
    bool shortage;         /* of descriptors or queue pairs, since idle links were last closed */
    uint64_t next_closing;
    uint64_t next_firewall_check; /* 0 before there is a peer on another host; NEVER once there is no need */
    struct encryption encryption;
    struct incidents *incidents; /* the client's, or NULL */
    struct context *context;
    const struct connection_callbacks *callbacks;
    tp_card card;
    struct routes routes;
};

/* Opens the context's ports and makes the card. The visitor is as in tp_survey(), or NULL. Fails through
 * error_set(), with no port open. */
int connections_open(struct connections *manager, struct context *context,
                     const struct connection_callbacks *callbacks, tp_visitor *visit, void *state);
/* Disconnects every link, with link_down() for those in use. */
void connections_close(struct connections *manager);
const tp_card *connections_card(const struct connections *manager);

/* Acts on what providers have reported and, with `thorough`, on timers. Returns 0 if nothing happened. */
int connections_progress(struct connections *manager, bool thorough);
/* When connections_progress() next has work that no descriptor announces: 0 for now, or NEVER. */
uint64_t connections_due(const struct connections *manager);

/* Whether a peer's next handshake message may be only moments away. */
bool connections_are_in_handshake(const struct connections *manager);

/* Tells of a new peer, which may connect to us. */
void connections_expect(struct connections *manager, const struct remote *remote);
/* Starts connecting within `delay`, unless there is a link. TP_OK or TP_ERR_MEMORY. If only `optional`
 * requests have been made, finding no route does not fail the peer, and is not tried again for them. */
int connection_request(struct connections *manager, struct remote *remote, uint64_t delay, bool optional);
/* Whether we have proposed a link and had no answer yet, so that the peer may already be using it. */
bool connection_is_proposing(const struct remote *remote);
/* Closes the link without connecting again, once both sides have read each other's last frame. Allowed even
 * within a provider's call. */
void connection_release_link(struct remote *remote);
/* While a connection is paused, the client hears of no change: neither link_down() nor failed() is called. */
void connection_pause(struct remote *remote, bool paused);
/* Disconnects the peer's links and forgets it. Not from within a provider's call. */
void connection_remove(struct remote *remote);
/* Gives up a peer that has a connection: no more frames come, and failed() follows from a poll. Allowed even
 * within a provider's call. The format continues the sentence "peer NAME ". */
void connection_fail(struct remote *remote, int status, const char *format, ...) TP_PRINTF(3);
/* Starts making rails to a linked peer, if it may have some that we lack and it is time to try. Returns
 * whether that is under way. Like connection_drop_rail(), it is allowed even within a provider's call. */
bool connection_request_rails(struct remote *remote);
void connection_drop_rail(tp_link *link, const char *why);
/* Whether a working rail uses the same local interface as the link that it is beside. */
bool connection_shares_path(tp_link *rail);
/* Whether idle rails should be dropped, to leave room for other peers'. */
bool connections_are_short_of_rails(const struct connections *manager);
/* As tp_peer_set_rank(). */
void connection_set_rank(struct remote *remote, int rank);
/* Fills in the card and the name and, if there is a connection, what is known of it. */
void connection_describe(const struct remote *remote, tp_peer_info *info);
/* As connection_describe(), without the card, for a copy of another process's `remote`. `memory` is
 * as in process_read(). */
void connection_describe_in(int memory, const struct remote *remote, tp_peer_info *info);
/* The size of the private struct that connection_describe_in() reads. */
size_t connection_size(void);

#endif
