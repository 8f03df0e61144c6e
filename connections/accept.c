/* The accepting side of the handshake: authenticates links that peers make, and answers their proposals. */
#include <stdlib.h>
#include <string.h>

#include "connections/internal.h"

/* How long a handshake may be silent. A connector that is dropped for being slow just connects again. While
 * many links have not sent their HELLO, which health checks and port scans never do, those get less time. */
static const uint64_t SILENCE_MAX = 10 * SECOND, CROWDED_SILENCE_MAX = SECOND;
enum { CROWD = 64 };

enum accepted_stage {
    ACCEPTED_UNAUTHENTICATED,
    ACCEPTED_WELCOMED,
    ACCEPTED_PROPOSED,
    ACCEPTED_RAIL,
    ACCEPTED_LIVENESS
};

/* A link that a peer has made. */
struct accepted {
    struct managed_link managed;
    TAILQ_ENTRY(accepted) entry, by_age; /* in its connection, and in the manager */
    enum accepted_stage stage;
    uint64_t last_heard;
    bool demanded;                     /* a KEY_DEMAND or KEY_ANSWER has been sent */
    bool resumes;                      /* its proposal has HANDSHAKE_RESUMES */
    uint16_t meet_tag;                 /* of a MEET that has yet to be answered */
    struct link_parameters parameters; /* of its proposal */
};

static struct connections *manager_of(const struct accepted *accepted)
{
    return accepted->managed.port->context->connections;
}

static struct accepted_list *age_list_of(const struct accepted *accepted)
{
    return accepted->managed.connection ? &manager_of(accepted)->authenticated
                                        : &manager_of(accepted)->unauthenticated;
}

static unsigned *unauthenticated_beside(const struct managed_link *managed)
{
    return &managed->port->context->connections->unauthenticated_counts[managed->port->order];
}

static uint64_t deadline_of(const struct accepted *accepted)
{
    bool crowded = !accepted->managed.connection && *unauthenticated_beside(&accepted->managed) > CROWD;
    return accepted->last_heard + (crowded ? CROWDED_SILENCE_MAX : SILENCE_MAX);
}

static void start_timing(struct accepted *accepted)
{
    struct connections *manager = manager_of(accepted);
    accepted->last_heard = clock_now();
    TAILQ_INSERT_TAIL(age_list_of(accepted), accepted, by_age);
    *unauthenticated_beside(&accepted->managed) += !accepted->managed.connection;
    manager->due = MIN(manager->due, deadline_of(accepted));
}

static void stop_timing(struct accepted *accepted)
{
    TAILQ_REMOVE(age_list_of(accepted), accepted, by_age);
    *unauthenticated_beside(&accepted->managed) -= !accepted->managed.connection;
}

void accept_drop(struct managed_link *managed)
{
    struct accepted *accepted = (struct accepted *)managed;
    stop_timing(accepted);
    if (managed->connection)
        TAILQ_REMOVE(&managed->connection->accepted, accepted, entry);
    link_close(managed);
    free(accepted);
}

void accept_drop_all(struct connection *connection)
{
    struct accepted *accepted, *next;
    TAILQ_FOREACH_SAFE (accepted, &connection->accepted, entry, next)
        accept_drop(&accepted->managed);
}

static void expire_list(struct connections *manager, struct accepted_list *list, uint64_t now)
{
    struct accepted *accepted, *next;
    TAILQ_FOREACH_SAFE (accepted, list, by_age, next) {
        uint64_t deadline = deadline_of(accepted);
        if (deadline <= now) {
            accept_drop(&accepted->managed);
            continue;
        }
        manager->due = MIN(manager->due, deadline);
        if (list == &manager->authenticated) /* whose deadlines are in order */
            break;
        if (accepted->managed.unflushed)
            link_flush(&accepted->managed);
    }
}

void accept_expire(struct connections *manager, uint64_t now)
{
    expire_list(manager, &manager->unauthenticated, now);
    expire_list(manager, &manager->authenticated, now);
}

static void limit_handshakes(struct connection *connection)
{
    unsigned count = 0;
    struct accepted *accepted, *oldest = NULL;
    TAILQ_FOREACH (accepted, &connection->accepted, entry) {
        if (accepted->managed.status == TP_OK && count++ == 0)
            oldest = accepted;
    }
    if (count >= HANDSHAKES_PER_PEER_MAX)
        link_fail(&oldest->managed, TP_ERR_PEER_CLOSED, "the peer has too many handshakes under way");
}

/* Drops before sending, because a failure during the send would free `accepted`. The provider's link stays
 * usable until links_disconnect(). */
static void send_and_drop(struct accepted *accepted, struct handshake *message)
{
    struct managed_link last = accepted->managed;
    accept_drop(&accepted->managed);
    link_try_send(&last, message);
}

static void welcome(struct accepted *accepted, const struct handshake *hello)
{
    struct connections *manager = manager_of(accepted);
    bool valid = card_check(&hello->card) == TP_OK &&
                 memcmp(card_secret(&hello->card), card_secret(&manager->card), CARD_SECRET_SIZE) != 0;
    struct remote *remote = valid ? manager->callbacks->find(manager, &hello->card) : NULL;
    if (remote && (remote->failed || (remote->connection && remote->connection->status < 0))) {
        send_and_drop(accepted, &(struct handshake){.type = HANDSHAKE_WELCOME, .flags = HANDSHAKE_GIVEN_UP});
        return;
    }
    struct connection *connection = remote ? connection_of(manager, remote) : NULL;
    if (!connection) {
        accept_drop(&accepted->managed);
        return;
    }
    limit_handshakes(connection);
    stop_timing(accepted);
    accepted->managed.connection = connection;
    accepted->stage = ACCEPTED_WELCOMED;
    start_timing(accepted);
    TAILQ_INSERT_TAIL(&connection->accepted, accepted, entry);
    connection_learn(connection, hello);
    link_send(&accepted->managed,
              &(struct handshake){.type = HANDSHAKE_WELCOME,
                                  .flags = liveness_is_scarce(manager) ? HANDSHAKE_NO_LIVENESS : 0,
                                  .epoch = connection->active.epoch});
}

/* A REFUSE tells a connector that it has the wrong endpoint or version, so it can try elsewhere at once. */
static void refuse(struct accepted *accepted, enum handshake_result result, const struct handshake *message)
{
    struct context *context = accepted->managed.port->context;
    context_log(context, TP_LOG_DEBUG, "%s: dropped a client that does not hold our card",
                accepted->managed.port->public.entry);
    if (result == HANDSHAKE_OTHER_VERSION)
        context_log(context, TP_LOG_WARN,
                    "refused a peer that speaks protocol versions %u to %u, as this libtransport speaks "
                    "version %u; use the same release on both sides",
                    message->oldest_version, message->newest_version, PROTOCOL_VERSION);
    if (result == HANDSHAKE_GARBAGE)
        accept_drop(&accepted->managed);
    else
        send_and_drop(accepted, &(struct handshake){.type = HANDSHAKE_REFUSE});
}

static void exchange_keys(struct accepted *accepted, const struct handshake *message)
{
    bool repeats =
        message->type == HANDSHAKE_HELLO ? accepted->demanded : link_cipher(accepted->managed.link);
    if (repeats) {
        accept_drop(&accepted->managed);
        return;
    }
    accepted->demanded = true;
    stop_timing(accepted);
    start_timing(accepted);
    accepted->managed.held = true; /* the provider may report a break from within the reply */
    key_exchange_answer(&accepted->managed, message);
    accepted->managed.held = false;
    if (accepted->managed.status != TP_OK)
        accept_drop(&accepted->managed);
}

static void receive_handshake(tp_link *link, const void *frame, size_t length)
{
    struct accepted *accepted = LINK_MANAGED(link);
    struct managed_link *managed = &accepted->managed;
    struct handshake message;
    enum handshake_result result = handshake_read(frame, length, managed->key, &message);
    unsigned type = result == HANDSHAKE_GOOD ? message.type : 0;
    if (accepted->stage == ACCEPTED_UNAUTHENTICATED) {
        if (type == HANDSHAKE_KEY_OFFER || (type == HANDSHAKE_HELLO && key_exchange_is_owed(managed)))
            exchange_keys(accepted, &message);
        else if (type == HANDSHAKE_HELLO)
            welcome(accepted, &message);
        else
            refuse(accepted, result, &message);
        return;
    }
    stop_timing(accepted);
    start_timing(accepted);
    switch (accepted->stage == ACCEPTED_WELCOMED ? type : 0) {
    case HANDSHAKE_PING:
        link_send(managed, &(struct handshake){.type = HANDSHAKE_PONG});
        break;
    case HANDSHAKE_MEET:
        accepted->meet_tag = message.tag;
        break;
    case HANDSHAKE_LIVENESS:
    case HANDSHAKE_PROPOSE:
        accepted->stage = type == HANDSHAKE_LIVENESS       ? ACCEPTED_LIVENESS
                          : message.flags & HANDSHAKE_RAIL ? ACCEPTED_RAIL
                                                           : ACCEPTED_PROPOSED;
        accepted->parameters = message.parameters;
        managed->pairing = message.pairing;
        managed->epoch = message.epoch;
        managed->with_liveness = message.flags & HANDSHAKE_WITH_LIVENESS;
        accepted->resumes = message.flags & HANDSHAKE_RESUMES;
        break;
    default:
        link_fail(managed, TP_ERR_PROTOCOL, "the peer broke the handshake");
    }
    connection_schedule(managed->connection, true);
}

void accept_link(tp_link *link)
{
    struct managed_link managed = {.link = link, .port = port_of(link->port)};
    struct connections *manager = managed.port->context->connections;
    shortage_report_if_near(managed.port);
    /* The newest is turned away, so that those who came first can finish however many follow. */
    unsigned waiting = *unauthenticated_beside(&managed);
    bool has_room = waiting < CROWD || waiting < shortage_unauthenticated_max();
    struct accepted *accepted = has_room ? malloc(sizeof *accepted) : NULL;
    if (!accepted) {
        link_close(&managed);
        return;
    }
    *accepted = (struct accepted){.managed = managed};
    link_attach(&accepted->managed, link, receive_handshake);
    handshake_first_key(&manager->card, accepted->managed.key);
    start_timing(accepted);
}

/* The reply goes first, because meet() may wait for the connect() that the reply prompts. */
static void meet(struct connection *connection, struct accepted *accepted)
{
    uint16_t tag = accepted->meet_tag;
    accepted->meet_tag = 0;
    link_send(&accepted->managed, &(struct handshake){.type = HANDSHAKE_MEETING, .tag = tag});
    FOR_EACH_PORT (port, connection->manager->context) {
        struct route route;
        if (!port->provider.meet || route_tag(port->provider.name) != tag)
            continue;
        for (size_t at = 0; routes_next(&connection->routes, &at, &route);) {
            if (route.tag == tag && port->provider.meet(&port->public, route.bytes, route.length) < 0)
                context_log(port->context, TP_LOG_WARN, "%s cannot meet peer %s: %s", port->public.entry,
                            connection->name, port->reason);
        }
    }
}

static struct accepted *find_liveness(const struct connection *connection, uint64_t pairing)
{
    struct accepted *accepted;
    TAILQ_FOREACH (accepted, &connection->accepted, entry) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): accept_drop() unlinks what it frees
        if (accepted->stage == ACCEPTED_LIVENESS && accepted->managed.pairing == pairing &&
            accepted->managed.status == TP_OK)
            break;
    }
    return accepted;
}

static bool must_reject(const struct connection *connection, const struct managed_link *proposed)
{
    /* Nothing is kept for retransmission on a link that cannot break, so no other link may replace it. */
    bool irreplaceable =
        connection->active.link && (connection->active.port->public.flags & TP_PORT_UNBREAKABLE);
    /* Of two crossed proposals, the one from the lower identity wins. A loser that arrives late is recognised
     * by its old epoch. */
    bool ours_wins =
        connector_find(connection, ATTEMPT_PROPOSED) &&
        memcmp(proposed->port->context->identity, connection->remote->identity, TP_IDENTITY_SIZE) < 0;
    return connection->status < 0 || irreplaceable || proposed->port->auxiliary ||
           (connection->disabled_ports >> proposed->port->order & 1) || ours_wins ||
           proposed->epoch <= connection->active.epoch;
}

static void answer_proposal(struct connection *connection, struct accepted *accepted)
{
    struct managed_link *link = &accepted->managed;
    struct accepted *liveness = link->with_liveness ? find_liveness(connection, link->pairing) : NULL;
    if (accepted->resumes)
        connection_peer_resumes(connection);
    if (must_reject(connection, link))
        link_fail(link, TP_ERR_PEER_CLOSED, "another link won");
    if (link->status != TP_OK || (link->with_liveness && !liveness))
        return;
    connection_close_link(connection);
    struct handshake acceptance = {.type = HANDSHAKE_ACCEPT, .epoch = link->epoch};
    connection->manager->callbacks->parameters(connection->remote, &link->port->public,
                                               &acceptance.parameters);
    connection->has_offered_link = true;
    link_send(link, &acceptance);
    if (link->status == TP_OK)
        connection_activate(connection, link, liveness ? &liveness->managed : NULL, &accepted->parameters);
    else if (connection->active.epoch)
        connector_start(connection, 0, false);
}

void accept_advance(struct connection *connection)
{
    struct accepted *accepted, *next;
    TAILQ_FOREACH_SAFE (accepted, &connection->accepted, entry, next) {
        if (!accepted->managed.link || accepted->managed.status != TP_OK) /* activated, or failed */
            accept_drop(&accepted->managed);
        else if (accepted->meet_tag)
            meet(connection, accepted);
        else if (accepted->stage == ACCEPTED_PROPOSED)
            answer_proposal(connection, accepted);
        else if (accepted->stage == ACCEPTED_RAIL)
            rails_accept(connection, &accepted->managed, &accepted->parameters);
        else
            link_flush(&accepted->managed);
    }
}
