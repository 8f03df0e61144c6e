/* Pairing a peer's addresses with ours, and putting the pairs in order of what they are worth. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "sockets.h"

enum { GUESSED_LINKS_MAX = 8 };

/* What orders candidates, the weightiest first. In each, lower is better. */
enum criterion {
    BY_REACH,
    BY_OUR_SETTING,
    BY_THEIR_SETTING,
    BY_KIND,
    BY_SPEED,
    BY_SUBNET,
    BY_RACE,
    /* The rest only put equals in order. */
    BY_REPETITION,    /* a second way through one interface comes after the other interfaces */
    BY_DEFAULT_ROUTE, /* which on a cluster is the management network's */
    BY_POSITION,
    CRITERIA
};

struct ranked {
    struct candidate candidate;
    bool on_link;
    unsigned marks[CRITERIA];
};

struct ranking {
    tp_port *port;
    const struct interfaces *interfaces;
    struct ranked list[CANDIDATES_MAX];
    unsigned count;
};

/* ---- Pairing ---- */

static bool shares_subnet(const struct local_address *local, const union address *far)
{
    if (local->address.any.sa_family != far->any.sa_family)
        return false;
    const unsigned char *ours = address_ip(&local->address), *mask = address_ip(&local->netmask);
    for (size_t i = 0; i < address_ip_size(far); i++) {
        if ((ours[i] ^ address_ip(far)[i]) & mask[i])
            return false;
    }
    return true;
}

/* Our address in the far address's subnet, or NULL. Where we have several, takes the interface that the
 * fewest candidates use so far. */
static const struct local_address *find_neighbour(const struct ranking *ranking, struct candidate *candidate)
{
    const struct interfaces *interfaces = ranking->interfaces;
    const struct local_address *best = NULL;
    unsigned matches = 0, fewest_uses = 0;
    for (size_t i = 0; i < interfaces->address_count; i++) {
        const struct local_address *local = &interfaces->addresses[i];
        if (!shares_subnet(local, &candidate->far.address))
            continue;
        matches++;
        unsigned uses = local->allowed && local->interface->kind != KIND_NO_CARRIER ? 0 : CANDIDATES_MAX;
        for (unsigned j = 0; j < ranking->count; j++)
            uses += ranking->list[j].candidate.near &&
                    ranking->list[j].candidate.near->interface == local->interface;
        if (!best || uses < fewest_uses) {
            best = local;
            fewest_uses = uses;
        }
    }
    candidate->must_bind = matches > 1 && (interfaces->confined || best->alias == 0);
    return best;
}

/* Connecting a datagram socket consults the routing table, and sends nothing. */
static void ask_routing_table(const struct ranking *ranking, struct candidate *candidate)
{
    const tp_host *host = ranking->port->host;
    const union address *far = &candidate->far.address;
    union address near = {0};
    int fd = tp_adopt(ranking->port, socket(far->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return;
    if (connect(fd, &far->any, address_size(far)) != 0)
        candidate->reach = REACH_NO_ROUTE;
    else if (getsockname(fd, &near.any, &(socklen_t){sizeof near}) == 0)
        candidate->near = interfaces_own(ranking->interfaces, &near);
    host->release(fd);
}

static void add(struct ranking *ranking, struct candidate candidate, bool on_link)
{
    union address *far = &candidate.far.address;
    if (candidate.near && address_is_v6(far) && address_is_link_local(far))
        far->v6.sin6_scope_id = candidate.near->address.v6.sin6_scope_id;
    if (candidate.near && !candidate.near->allowed && candidate.reach != REACH_OWN)
        candidate.reach = REACH_EXCLUDED;
    if (ranking->count < CANDIDATES_MAX)
        ranking->list[ranking->count++] = (struct ranked){.candidate = candidate, .on_link = on_link};
}

static void add_routable(struct ranking *ranking, const struct far_address *far)
{
    struct candidate candidate = {.far = *far, .near = interfaces_own(ranking->interfaces, &far->address)};
    if (candidate.near || address_is_loopback(&far->address))
        candidate.reach = REACH_OWN;
    else
        candidate.near = find_neighbour(ranking, &candidate);
    bool on_link = candidate.near;
    if (!on_link && candidate.reach == REACH_NETWORK)
        ask_routing_table(ranking, &candidate);
    add(ranking, candidate, on_link);
}

/* Adds a try of the address on each of our links. Returns how many. */
static unsigned add_guesses(struct ranking *ranking, const struct far_address *far, enum reach reach)
{
    const struct interfaces *interfaces = ranking->interfaces;
    unsigned added = 0;
    for (size_t i = 0; i < interfaces->address_count && added < GUESSED_LINKS_MAX; i++) {
        const struct local_address *local = &interfaces->addresses[i];
        bool link_local = address_is_link_local(&local->address);
        if (!local->allowed || local->address.any.sa_family != far->address.any.sa_family ||
            address_is_loopback(&local->address) || link_local != (reach == REACH_LINK_LOCAL) ||
            (local->alias && !link_local))
            continue;
        add(ranking, (struct candidate){.far = *far, .near = local, .reach = reach, .must_bind = true}, true);
        added++;
    }
    return added;
}

static bool needs_guessing(const struct ranking *ranking, const struct far_address *far)
{
    return address_is_link_local(&far->address) && !interfaces_own(ranking->interfaces, &far->address);
}

/* A wrong guess is silent, and would delay the news that a peer has gone. So guesses are a last resort. */
static void pair_up(struct ranking *ranking, const struct route *route)
{
    const struct far_address *far, *end = route->addresses + route->count;
    bool any_routed = false, any_on_link = false, all_own = true;
    for (far = route->addresses; far < end; far++) {
        if (!address_is_link_local(&far->address))
            add_routable(ranking, far);
    }
    for (const struct ranked *next = ranking->list; next < ranking->list + ranking->count; next++) {
        any_routed |= next->candidate.reach == REACH_NETWORK;
        any_on_link |= next->candidate.reach == REACH_NETWORK && next->on_link;
        all_own &= next->candidate.reach == REACH_OWN;
    }
    bool guessed_neighbour = !route->incomplete || any_on_link || all_own;
    for (far = route->addresses; far < end; far++) {
        if (needs_guessing(ranking, far)) {
            if (!any_routed && !add_guesses(ranking, far, REACH_LINK_LOCAL) && !ranking->count)
                add(ranking, (struct candidate){.far = *far, .reach = REACH_NO_ROUTE}, false);
        } else if (address_is_link_local(&far->address)) {
            if (!ranking->count && far + 1 == end)
                add_routable(ranking, far);
        } else if (!guessed_neighbour && !interfaces_own(ranking->interfaces, &far->address)) {
            guessed_neighbour = add_guesses(ranking, far, REACH_NEIGHBOUR) > 0;
        }
    }
}

/* ---- Ordering ---- */

/* What the ends that know their speed allow; 0 if neither does. */
static uint32_t speed_limit(const struct candidate *candidate)
{
    uint32_t ours = candidate->near ? candidate->near->interface->speed : 0, theirs = candidate->far.speed;
    return ours && theirs ? MIN(ours, theirs) : MAX(ours, theirs);
}

static void mark(struct ranking *ranking, struct ranked *ranked, uint32_t fastest)
{
    struct candidate *candidate = &ranked->candidate;
    unsigned *marks = ranked->marks;
    marks[BY_REACH] = candidate->reach;
    marks[BY_POSITION] = (unsigned)(ranked - ranking->list);
    if (candidate->reach == REACH_OWN)
        return;
    marks[BY_THEIR_SETTING] = candidate->far.preference;
    marks[BY_SPEED] = UINT32_MAX;
    marks[BY_SUBNET] = 1;
    if (!candidate->near)
        return;
    const struct interface *interface = candidate->near->interface;
    marks[BY_OUR_SETTING] = candidate->near->preference;
    marks[BY_KIND] = interface->kind >= KIND_BRIDGE ? interface->kind : 0;
    /* A specific route to the address is as good a sign as a shared subnet. The default route is no sign,
     * since it matches any address. */
    marks[BY_SUBNET] = !ranked->on_link && interface->has_default_route;
    /* An unknown speed ties with the best, so that a race measures it. */
    if (!marks[BY_SUBNET] || candidate->far.speed)
        marks[BY_SPEED] -= speed_limit(candidate) ? speed_limit(candidate) : fastest;
    marks[BY_RACE] = race_mark(interface);
    marks[BY_DEFAULT_ROUTE] = interface->has_default_route;
    for (const struct ranked *other = ranking->list; other < ranked; other++)
        marks[BY_REPETITION] += other->candidate.near && other->candidate.near->interface == interface &&
                                memcmp(other->marks, marks, BY_REPETITION * sizeof *marks) == 0;
    if (interface->speed && candidate->far.speed)
        candidate->speed = speed_limit(candidate);
}

/* The first criterion on which they differ, or CRITERIA. */
static enum criterion first_difference(const struct ranked *a, const struct ranked *b)
{
    enum criterion criterion = 0;
    while (criterion < CRITERIA && a->marks[criterion] == b->marks[criterion])
        criterion++;
    return criterion;
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    enum criterion criterion = first_difference(a, b);
    return criterion == CRITERIA ? 0 : a->marks[criterion] < b->marks[criterion] ? -1 : 1;
}

/* Whether the two are equals on different interfaces, which have yet to be raced. */
static bool are_tied(const struct ranked *a, const struct ranked *b)
{
    const struct local_address *ours = a->candidate.near, *other = b->candidate.near;
    return a->candidate.reach == REACH_NETWORK && first_difference(a, b) > BY_REPETITION &&
           !b->marks[BY_REPETITION] && ours && other && !race_mark(ours->interface) &&
           !(ours->interface->measured && other->interface->measured);
}

bool candidate_find(tp_port *port, const struct interfaces *interfaces, const struct route *route,
                    unsigned index, struct candidate *candidate)
{
    struct ranking ranking;
    ranking.port = port;
    ranking.interfaces = interfaces;
    ranking.count = 0;
    pair_up(&ranking, route);
    if (index >= ranking.count)
        return false;
    struct ranked *list = ranking.list;
    uint32_t fastest = 1;
    for (unsigned i = 0; i < ranking.count; i++) {
        if (list[i].candidate.reach == REACH_NETWORK)
            fastest = MAX(fastest, speed_limit(&list[i].candidate));
    }
    for (unsigned i = 0; i < ranking.count; i++)
        mark(&ranking, &list[i], fastest);
    qsort(list, ranking.count, sizeof *list, compare_ranked);

    *candidate = list[index].candidate;
    /* An address of this host, or a guess, is less likely to work, but no worse if it does. */
    for (unsigned i = 0; i < index && candidate->reach == REACH_NETWORK; i++) {
        if (first_difference(&list[i], &list[i + 1]) < BY_REPETITION)
            candidate->preference++;
    }
    candidate->tied = index + 1 < ranking.count && are_tied(&list[index], &list[index + 1]);
    if (candidate->tied)
        list[index].candidate.near->interface->in_race = list[index + 1].candidate.near->interface->in_race =
            true;
    return true;
}
