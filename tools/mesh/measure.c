/* Times round trips between two nodes. */
#include "mesh.h"

#include <math.h>
#include <stdlib.h>

enum { SMALL = 8, LARGE = 1 << 20, FEWEST_TRIPS = 3 };
enum { FIRST_TRIP_SIZE = 16 << 10 }; /* more than a packet, so that a path which drops full ones fails too */
enum { ECHO, GOODBYE };
static const double SECONDS_PER_SIZE = 0.005;

/* Static, since an operation that timed out still refers to them. */
static char outgoing[LARGE], incoming[LARGE];

struct pair {
    tp_endpoint *endpoint;
    tp_peer *peer;
    double timeout;
    tp_completion done;
    json_t *error;
};

static bool give_up(struct pair *pair, const char *why)
{
    pair->error = json_text(why);
    return false;
}

static bool time_out(struct pair *pair)
{
    tp_cancel(pair->endpoint, pair->peer);
    return give_up(pair, "no answer in time: look for a firewall, or give a longer --timeout");
}

static bool add_peer(struct pair *pair, const char *card_text)
{
    tp_card card;
    return (tp_card_parse(card_text, &card) == TP_OK &&
            tp_peer_add(pair->endpoint, &card, &pair->peer) == TP_OK) ||
           give_up(pair, tp_last_error());
}

/* Each operation's context is its peer, so that late completions from pairs that timed out are ignored. */
static int post_send(const struct pair *pair, size_t size, uint64_t tag)
{
    return tp_send(pair->peer, outgoing, size, tag, 0, 0, pair->peer);
}

static int post_receive(const struct pair *pair)
{
    return tp_recv(pair->endpoint, pair->peer, incoming, LARGE, 0, UINT64_MAX, 0, pair->peer);
}

/* ---- All of a node's pairs at once ---- */

/* The leader sends and then receives, and the other node does the reverse. */
struct round_trip {
    struct pair pair;
    bool leads, pending;
    int posted; /* of its two operations */
};

static void advance_trip(struct round_trip *trip)
{
    struct pair *pair = &trip->pair;
    while (!trip->pending && !pair->error && trip->posted < 2) {
        bool sends = trip->leads == (trip->posted++ == 0);
        int status = sends ? post_send(pair, FIRST_TRIP_SIZE, ECHO) : post_receive(pair);
        trip->pending = status == TP_PENDING;
        if (status != TP_OK && status != TP_PENDING)
            give_up(pair, tp_last_error());
    }
}

/* Returns false if none is pending, or all have been silent for the timeout. */
static bool await_any_trip(tp_endpoint *endpoint, struct round_trip *trips, size_t count, double timeout)
{
    struct round_trip *trip = trips, *end = trips + count;
    while (trip < end && !trip->pending)
        trip++;
    tp_completion done;
    if (trip == end || tp_wait(endpoint, &done, 1, (int)(timeout * 1000)) != 1)
        return false;
    for (; trip < end; trip++) {
        if (!trip->pending || trip->pair.peer != done.context)
            continue;
        trip->pending = false;
        if (done.status != TP_OK)
            give_up(&trip->pair, done.error);
        advance_trip(trip);
    }
    return true;
}

json_t *try_pairs(tp_endpoint *endpoint, const json_t *nodes, size_t place, double timeout)
{
    size_t count = json_array_size(nodes);
    struct round_trip *trips = calloc(count, sizeof *trips);
    if (!trips)
        exit(command_failed("out of memory"));
    for (size_t other = 0; other < count; other++) {
        const char *card = member(json_array_get(nodes, other), "card");
        trips[other] = (struct round_trip){.pair.endpoint = endpoint, .leads = place < other};
        if (other != place && *card && add_peer(&trips[other].pair, card))
            advance_trip(&trips[other]);
    }
    while (await_any_trip(endpoint, trips, count, timeout)) {
    }
    json_t *errors = json_object();
    for (size_t other = 0; other < count; other++) {
        if (trips[other].pending)
            time_out(&trips[other].pair);
        if (trips[other].pair.error)
            json_object_set_new(errors, member(json_array_get(nodes, other), "name"),
                                trips[other].pair.error);
    }
    free(trips);
    return errors;
}

/* ---- One pair ---- */

static bool await(struct pair *pair, int posted)
{
    if (posted != TP_PENDING)
        return posted == TP_OK || give_up(pair, tp_last_error());
    while (tp_wait(pair->endpoint, &pair->done, 1, (int)(pair->timeout * 1000)) == 1)
        if (pair->done.context == pair->peer)
            return pair->done.status == TP_OK || give_up(pair, pair->done.error);
    return time_out(pair);
}

static bool say(struct pair *pair, size_t size, uint64_t tag)
{
    return await(pair, post_send(pair, size, tag));
}

static bool hear(struct pair *pair)
{
    return await(pair, post_receive(pair));
}

/* The fastest trip, one way, since whatever else the nodes are doing only ever adds time. */
static double best_time(struct pair *pair, size_t size)
{
    double best = INFINITY, begun = seconds_now(), start = begun;
    for (int trips = 0; trips < FEWEST_TRIPS || start - begun < SECONDS_PER_SIZE; trips++) {
        if (pair->error || !say(pair, size, ECHO) || !hear(pair))
            break;
        double end = seconds_now();
        best = end - start < best ? end - start : best;
        start = end;
    }
    return best / 2;
}

json_t *measure_pair(tp_endpoint *endpoint, const char *card_text, bool leads, double timeout)
{
    struct pair pair = {endpoint, .timeout = timeout};
    if (!add_peer(&pair, card_text))
        return json_pack("{so}", "error", pair.error);
    if (!leads) {
        while (hear(&pair) && pair.done.tag == ECHO && say(&pair, pair.done.length, ECHO))
            continue;
        return json_pack("{so*}", "error", pair.error);
    }
    double latency = best_time(&pair, SMALL), large_time = best_time(&pair, LARGE);
    if (pair.error || !say(&pair, 0, GOODBYE))
        return json_pack("{so}", "error", pair.error);
    tp_peer_info info = {.size = sizeof info};
    tp_peer_query(pair.peer, &info);
    return json_pack("{so sf sf sb so}", "provider", json_text(info.provider), "latency_us", latency * 1e6,
                     "bandwidth_gbs", LARGE / large_time / 1e9, "fell_back", info.counters.fallbacks > 0,
                     "detail", json_text(info.detail));
}
