/* Rails: further links beside a peer's active one, at most one each way over each local interface or adapter.
 *
 * A side that wants rails dials all of the peer's addresses at once, in a round, and keeps those that lead
 * over distinct and comparable paths. Rails end with the active link. */
#include <stdlib.h>
#include <string.h>

#include "connections/internal.h"

enum {
    RAILS_OF_ENDPOINT_MAX = 64,
    ROUNDS_MAX = 8,    /* under way at once, since each holds a link for every address */
    ADDRESSES_MAX = 8, /* of one route */
    SLOWEST_KEPT = 5   /* an interface that is over so many times slower than the best is left out */
};

/* How long a round waits for an answer, and how long a worse address waits for a better one. */
static const uint64_t ROUND_TIME = 5 * SECOND, HEAD_START = 20 * MILLISECOND;
static const uint64_t FIRST_PAUSE = 20 * MILLISECOND, LAST_PAUSE = 60 * SECOND;

struct rail_link {
    struct attempt attempt;
    LIST_ENTRY(rail_link) entry;
    bool dialled, active;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `rail` */
#define FOR_EACH_RAIL(rail, connection)                                                                      \
    for (struct rail_link *rail = LIST_FIRST(&(connection)->rails.links), *following;                        \
         rail && (following = LIST_NEXT(rail, entry), true); rail = following)
/* NOLINTEND(bugprone-macro-parentheses) */

static struct rail_link *add(struct connection *connection, struct port *port)
{
    struct rail_link *rail = calloc(1, sizeof *rail);
    if (rail) {
        rail->attempt.managed = (struct managed_link){.port = port, .connection = connection};
        LIST_INSERT_HEAD(&connection->rails.links, rail, entry);
    }
    return rail;
}

static void activate(struct rail_link *rail, const struct link_parameters *theirs)
{
    struct managed_link *managed = &rail->attempt.managed;
    struct connection *connection = managed->connection;
    tp_link *link = managed->link;
    rail->active = true;
    connection->manager->rail_count++;
    if (rail->dialled) {
        char ends[128] = "";
        if (managed->port->provider.describe)
            managed->port->provider.describe(link, ends, sizeof ends);
        context_log(managed->port->context, connection->rails.lost ? TP_LOG_DEBUG : TP_LOG_INFO,
                    "peer %s: large payloads may also come over %s", connection->name,
                    *ends ? ends : managed->port->public.description);
        connection->rails.pause = 0;
    }
    size_t frame_size = MAX(MIN(managed->port->public.frame_size, theirs->frame_size), TP_FRAME_MIN);
    connection->manager->callbacks->rail_up(connection->remote, link, link_provider(link),
                                            link_frame_size(link, frame_size), rail->dialled);
}

static void discard(struct rail_link *rail)
{
    struct managed_link *managed = &rail->attempt.managed;
    struct connection *connection = managed->connection;
    if (rail->active) {
        connection->manager->rail_count--;
        connection->manager->callbacks->rail_down(connection->remote, managed->link);
    }
    link_close(managed);
    LIST_REMOVE(rail, entry);
    free(rail);
}

static struct handshake message_for(const struct managed_link *managed, enum handshake_type type)
{
    return (struct handshake){.type = type,
                              .flags = HANDSHAKE_RAIL,
                              .epoch = managed->connection->active.epoch,
                              .parameters.frame_size = managed->port->public.frame_size};
}

static bool is_same_provider(const struct port *port, const struct connection *connection)
{
    return !port->auxiliary && strcmp(port->provider.name, connection->active.port->provider.name) == 0;
}

bool connections_are_short_of_rails(const struct connections *manager)
{
    return manager->rail_count > RAILS_OF_ENDPOINT_MAX / 2;
}

void connection_drop_rail(tp_link *link, const char *why)
{
    if (LINK_MANAGED(link))
        link_fail(LINK_MANAGED(link), TP_ERR_PEER_CLOSED, "%s", why);
}

/* ---- Accepting ---- */

void rails_accept(struct connection *connection, struct managed_link *link,
                  const struct link_parameters *theirs)
{
    const struct connections *manager = connection->manager;
    unsigned most = manager->context->settings.rails, count = 0;
    FOR_EACH_RAIL (rail, connection)
        count += !rail->dialled;
    /* Allow twice TRANSPORT_RAILS, since we may not yet have noticed that the rails being
     * replaced have failed. */
    bool allowed = most > 1 && count < 2 * most && manager->rail_count < RAILS_OF_ENDPOINT_MAX &&
                   connection->active.link && connection->active.status == TP_OK &&
                   link->epoch == connection->active.epoch && is_same_provider(link->port, connection);
    struct handshake acceptance = message_for(link, HANDSHAKE_ACCEPT);
    if (allowed)
        link_send(link, &acceptance);
    struct rail_link *rail = allowed && link->status == TP_OK ? add(connection, link->port) : NULL;
    if (!rail) {
        link_fail(link, TP_ERR_PEER_CLOSED, "no further rail is wanted");
        return;
    }
    link_move(&rail->attempt.managed, link);
    connection_schedule(connection, true);
    activate(rail, theirs);
}

/* ---- Dialling ---- */

static void receive_handshake(tp_link *link, const void *frame, size_t length)
{
    struct managed_link *managed = LINK_MANAGED(link);
    struct rail_link *rail = CONTAINER_OF(managed, struct rail_link, attempt.managed);
    enum attempt_stage *stage = &rail->attempt.state.stage;
    struct handshake message;
    enum handshake_result result;
    connection_schedule(managed->connection, true);
    if (link_read_reply(managed, frame, length, &message, &result))
        return;
    unsigned type = result == HANDSHAKE_GOOD ? message.type : 0;
    if (type == HANDSHAKE_WELCOME && *stage == ATTEMPT_HELLO_SENT)
        *stage = ATTEMPT_WELCOMED;
    else if (type == HANDSHAKE_ACCEPT && *stage == ATTEMPT_PROPOSED)
        activate(rail, &message.parameters);
    else
        link_fail(managed, TP_ERR_PROTOCOL, "the peer does not answer at that address");
}

static void dial(struct connection *connection, struct port *port, const struct route *route, unsigned index)
{
    tp_link *link;
    struct rail_link *rail = shortage_is_near(connection->manager) ? NULL : add(connection, port);
    int status = rail ? port->provider.connect(&port->public, connection->remote->identity, route->bytes,
                                               route->length, index, &link)
                      : TP_RETRY;
    connection->rails.incomplete |= status != TP_OK && status != TP_NONE;
    if (status != TP_OK) {
        if (rail)
            discard(rail);
        return;
    }
    rail->dialled = true;
    rail->attempt.state.stage = ATTEMPT_CONNECTING;
    link_attach(&rail->attempt.managed, link, receive_handshake);
    handshake_first_key(&connection->remote->card, rail->attempt.managed.key);
}

/* Our first port of the link's provider dials the peer's first, our second its second, and so on. The best
 * address is dialled last, which puts it first in the list. It is skipped if it is the only address, unless a
 * rail has been lost. */
static void start_round(struct connection *connection, uint64_t now)
{
    struct rails *rails = &connection->rails;
    struct port *ports[PORTS_MAX];
    struct route routes[PORTS_MAX];
    const char *provider = connection->active.port->provider.name;
    unsigned count = 0;
    size_t at = 0;
    FOR_EACH_PORT (port, connection->manager->context) {
        while (is_same_provider(port, connection) && routes_next(&connection->routes, &at, &routes[count])) {
            if (routes[count].tag == route_tag(provider) ||
                routes[count].tag == route_tag_of_rail(provider)) {
                ports[count++] = port;
                break;
            }
        }
    }
    const struct rail_link *first = LIST_FIRST(&rails->links);
    rails->incomplete = false;
    rails->round_start = now;
    for (unsigned place = count * ADDRESSES_MAX; place-- > 0;) {
        if (place > 0 || LIST_FIRST(&rails->links) != first || rails->lost)
            dial(connection, ports[place / ADDRESSES_MAX], &routes[place / ADDRESSES_MAX],
                 place % ADDRESSES_MAX);
    }
}

static bool is_same_path(const struct managed_link *a, const struct managed_link *b)
{
    return a->port == b->port && a->link->path == b->link->path;
}

bool connection_shares_path(tp_link *rail)
{
    const struct managed_link *managed = LINK_MANAGED(rail);
    return is_same_path(managed, &managed->connection->active);
}

static bool has_reached(const struct rail_link *rail, enum attempt_stage stage)
{
    return rail->dialled && rail->attempt.managed.status == TP_OK && rail->attempt.state.stage >= stage;
}

/* Whether the link's interface is known, and either is the active link's or is not much slower than the
 * other rails' interfaces. */
static bool is_worth_using(const struct managed_link *managed)
{
    bool slow = false;
    FOR_EACH_RAIL (other, managed->connection) {
        slow |= has_reached(other, ATTEMPT_WELCOMED) && managed->link->speed &&
                managed->link->speed < other->attempt.managed.link->speed / SLOWEST_KEPT;
    }
    return managed->link->path && (!slow || connection_shares_path(managed->link));
}

/* Proposes a link as a rail, or discards it, or leaves it to wait for a second path. */
static void consider(struct rail_link *rail)
{
    struct managed_link *managed = &rail->attempt.managed;
    struct connection *connection = managed->connection;
    bool duplicate = false, alone = true;
    unsigned on_other_paths = 0; /* rails off the active link's path; one place is kept for that path */
    FOR_EACH_RAIL (other, connection) {
        const struct managed_link *beside = &other->attempt.managed;
        if (other == rail || !has_reached(other, ATTEMPT_WELCOMED))
            continue;
        bool taken = has_reached(other, ATTEMPT_PROPOSED);
        duplicate |= taken && is_same_path(managed, beside);
        alone &= is_same_path(managed, beside) || !is_worth_using(beside);
        on_other_paths += taken && !connection_shares_path(beside->link);
    }
    bool surplus = on_other_paths + 1 >= connection->manager->context->settings.rails;
    if (duplicate || !is_worth_using(managed) || (surplus && !connection_shares_path(managed->link))) {
        discard(rail);
    } else if (!alone) {
        struct handshake proposal = message_for(managed, HANDSHAKE_PROPOSE);
        rail->attempt.state.stage = ATTEMPT_PROPOSED;
        link_send(managed, &proposal);
    }
}

static void pause_rounds(struct rails *rails, uint64_t now)
{
    rails->pause = MIN(MAX(2 * rails->pause, FIRST_PAUSE), LAST_PAUSE);
    rails->next_round = now + rails->pause;
}

static void end_round(struct connection *connection, uint64_t now)
{
    struct rails *rails = &connection->rails;
    FOR_EACH_RAIL (rail, connection) {
        rails->incomplete |= !rail->active && rail->attempt.state.stage != ATTEMPT_WELCOMED;
        if (!rail->active)
            discard(rail);
    }
    /* An address that never answers must not keep us dialling most of the time. */
    rails->pause = MAX(rails->pause, now - rails->round_start);
    pause_rounds(rails, now);
    rails->next_round = rails->incomplete ? rails->next_round : NEVER;
    rails->dialling = false;
    LIST_REMOVE(connection, in_dialling_rails);
}

static void advance_round(struct connection *connection)
{
    struct rails *rails = &connection->rails;
    uint64_t now = clock_now();
    if (!rails->round_start)
        start_round(connection, now);
    bool better_is_pending = false, pending = false;
    FOR_EACH_RAIL (rail, connection) {
        struct managed_link *managed = &rail->attempt.managed;
        enum attempt_stage *stage = &rail->attempt.state.stage;
        if (rail->active || managed->status != TP_OK)
            continue;
        if (*stage != ATTEMPT_CONNECTING)
            link_flush(managed);
        else if (link_try_send(managed, &(struct handshake){.type = HANDSHAKE_HELLO}))
            *stage = ATTEMPT_HELLO_SENT;
        else
            connection_schedule(connection, false);
        better_is_pending |= *stage < ATTEMPT_WELCOMED && now < rails->round_start + HEAD_START;
        if (*stage == ATTEMPT_WELCOMED && !better_is_pending)
            consider(rail);
    }
    FOR_EACH_RAIL (rail, connection)
        pending |= !rail->active && rail->attempt.state.stage != ATTEMPT_WELCOMED;
    rails->due = rails->round_start + (better_is_pending ? HEAD_START : ROUND_TIME);
    if (pending && now < rails->due)
        connection->manager->due = MIN(connection->manager->due, rails->due);
    else
        end_round(connection, now);
}

static bool has_room_for_round(const struct connections *manager)
{
    unsigned rounds = 0;
    const struct connection *connection;
    LIST_FOREACH (connection, &manager->dialling_rails, in_dialling_rails)
        rounds++;
    return rounds < ROUNDS_MAX && manager->rail_count + 2 * (rounds + 1) <= RAILS_OF_ENDPOINT_MAX;
}

bool connection_request_rails(struct remote *remote)
{
    struct connection *connection = remote->connection;
    if (!connection || !connection->active.link)
        return false;
    struct rails *rails = &connection->rails;
    if (rails->dialling || rails->next_round == NEVER)
        return rails->dialling;
    struct connections *manager = connection->manager;
    unsigned most = manager->context->settings.rails;
    if (most < 2 || connection->active.port->provider.abi_minor < 1 || !connection->active.link->path) {
        rails->next_round = NEVER;
    } else if (clock_now() >= rails->next_round && has_room_for_round(manager)) {
        rails->dialling = true;
        rails->round_start = 0;
        LIST_INSERT_HEAD(&manager->dialling_rails, connection, in_dialling_rails);
        connection_schedule(connection, true);
    }
    return rails->dialling;
}

/* ---- Upkeep ---- */

void rails_advance(struct connection *connection)
{
    struct rails *rails = &connection->rails;
    FOR_EACH_RAIL (rail, connection) {
        const struct managed_link *managed = &rail->attempt.managed;
        if (managed->status == TP_OK)
            continue;
        context_log(managed->port->context, TP_LOG_DEBUG, "peer %s: a rail of %s has ended: %s",
                    connection->name, managed->port->public.entry, managed->reason);
        rails->incomplete |= rail->dialled;
        rails->lost |= rail->dialled && rail->active;
        if (rail->dialled && rail->active && rails->next_round == NEVER)
            pause_rounds(rails, clock_now());
        discard(rail);
        links_disconnect(connection->manager); /* before its chunks go to another rail */
    }
    if (rails->dialling)
        advance_round(connection);
}

void rails_run_timers(struct connections *manager, uint64_t now)
{
    struct connection *connection;
    LIST_FOREACH (connection, &manager->dialling_rails, in_dialling_rails) {
        if (connection->rails.due <= now)
            connection_schedule(connection, true);
        else
            manager->due = MIN(manager->due, connection->rails.due);
    }
}

void rails_close(struct connection *connection)
{
    FOR_EACH_RAIL (rail, connection)
        discard(rail);
    if (connection->rails.dialling)
        LIST_REMOVE(connection, in_dialling_rails);
    connection->rails = (struct rails){0};
}
