/* Times round trips between two nodes. */
#include "mesh.h"

#include <math.h>

enum { SMALL = 8, LARGE = 1 << 20, FEWEST_TRIPS = 3 };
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

/* Each operation's context is its peer, so that late completions from pairs that timed out are ignored. */
static bool await(struct pair *pair, int posted)
{
    if (posted != TP_PENDING)
        return posted == TP_OK || give_up(pair, tp_last_error());
    while (tp_wait(pair->endpoint, &pair->done, 1, (int)(pair->timeout * 1000)) == 1)
        if (pair->done.context == pair->peer)
            return pair->done.status == TP_OK || give_up(pair, pair->done.error);
    tp_cancel(pair->endpoint, pair->peer);
    return give_up(pair, "no answer in time: look for a firewall, or give a longer --timeout");
}

static bool say(struct pair *pair, size_t size, uint64_t tag)
{
    return await(pair, tp_send(pair->peer, outgoing, size, tag, 0, 0, pair->peer));
}

static bool hear(struct pair *pair)
{
    return await(pair, tp_recv(pair->endpoint, pair->peer, incoming, LARGE, 0, UINT64_MAX, 0, pair->peer));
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
    tp_card card;
    if (tp_card_parse(card_text, &card) != TP_OK || tp_peer_add(endpoint, &card, &pair.peer) != TP_OK)
        return json_pack("{so}", "error", json_text(tp_last_error()));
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
