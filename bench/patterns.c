/* What the ranks do in one round of each pattern that only libtransport runs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "native.h"

enum { SMALL = 8, CROWD_MAX = 4096 };

static void many_to_one(struct rank *rank)
{
    if (rank->number > 0) {
        for (int i = 0; i < RATE_WINDOW; i++)
            post_send(rank, rank->out, SMALL, DATA_TAG);
        receive_now(rank, NULL, 0, SIGNAL_TAG);
        return;
    }
    for (size_t i = 0; i < RATE_WINDOW * rank->n; i++)
        posted(rank, tp_recv(rank->endpoint, NULL, rank->in + i * SMALL, SMALL, DATA_TAG, 0, 0, NULL));
    complete(rank);
    for (tp_peer *peer = NULL; (peer = tp_peer_next(rank->endpoint, peer));)
        posted(rank, tp_send(peer, NULL, 0, SIGNAL_TAG, 0, 0, NULL));
    complete(rank);
}

/* ---- One-sided operations: rank 1 only polls, in the barrier that ends the trial ---- */

static void put(struct rank *rank)
{
    if (rank->number == 0)
        posted(rank, tp_put(rank->peer, rank->out, rank->n, REGION_KEY, 0, 0, 0, NULL));
    complete(rank);
}

static void get(struct rank *rank)
{
    if (rank->number == 0)
        posted(rank, tp_get(rank->peer, rank->in, rank->n, REGION_KEY, 0, 0, NULL));
    complete(rank);
}

static void atomic(struct rank *rank)
{
    uint64_t previous;
    tp_atomic_spec spec = {.size = sizeof spec,
                           .kind = TP_ATOMIC_ADD,
                           .width = (unsigned)rank->n,
                           .key = REGION_KEY,
                           .address = -rank->options->misalignment % sizeof previous,
                           .operand = 1,
                           .previous = &previous};
    if (rank->number == 0)
        posted(rank, tp_atomic(rank->peer, &spec, 0, NULL));
    complete(rank);
}

/* ---- Many peers: the last rank holds a crowd of endpoints ---- */

static tp_endpoint *crowd[CROWD_MAX];

static void open_crowd(struct rank *rank)
{
    for (size_t i = 0; rank->number == rank->count - 1 && i < rank->n; i++) {
        tp_close(crowd[i]);
        crowd[i] = open_endpoint(rank);
    }
}

static void connect_crowd(struct rank *rank)
{
    for (size_t i = 0; crowd[0] && i < rank->n; i++)
        posted(rank, tp_peer_connect(add_peer(crowd[i], card_of(rank, 0)), NULL));
    while (rank->pending)
        for (size_t i = 0; i < rank->n; i++)
            advance_endpoint(rank, crowd[i]);
}

static void gather_idle_peers(struct rank *rank)
{
    if (rank->number < 2)
        return;
    open_crowd(rank);
    connect_crowd(rank);
}

static void small_latency(struct rank *rank)
{
    round_trip(rank, SMALL);
}

static void gather_quiet_peers(struct rank *rank)
{
    if (rank->number == 1 && !crowd[0]) {
        /* They stand for ranks that poll, but share one thread, so progress threads would take them over. */
        setenv("TRANSPORT_PROGRESS", "off", 1);
        open_crowd(rank);
        connect_crowd(rank);
    }
}

/* Each of the crowd takes its turn, so all the others have been heard from since its last message. */
static void quiet_round_trip(struct rank *rank)
{
    static size_t turn;
    tp_endpoint *endpoint = rank->number == 0 ? rank->endpoint : crowd[turn++ % rank->n];
    tp_completion received = {0};
    checked(tp_recv(endpoint, NULL, rank->in, SMALL, DATA_TAG, 0, 0, NULL));
    if (rank->number == 1)
        checked(tp_send(tp_peer_next(endpoint, NULL), rank->out, SMALL, DATA_TAG, 0, TP_SILENT, NULL));
    while (checked(tp_poll(endpoint, &received, 1)) == 0) {
    }
    require(received.status == TP_OK, received.error);
    if (rank->number == 0)
        checked(tp_send(received.peer, rank->out, SMALL, DATA_TAG, 0, TP_SILENT, NULL));
}

/* ---- Starting ---- */

static tp_card *cards;

static double resident_bytes(void)
{
    double pages = 0;
    FILE *file = fopen("/proc/self/statm", "re");
    require(file && fscanf(file, "%*s %lf", &pages) == 1 && fclose(file) == 0,
            "cannot read /proc/self/statm");
    return pages * getpagesize();
}

static void add_cards(struct rank *rank)
{
    for (size_t i = 0; i < rank->n; i++)
        add_peer(rank->endpoint, &cards[i]);
}

static void prepare_cards(struct rank *rank)
{
    if (!cards) {
        require((cards = calloc(rank->n, sizeof *cards)), "out of memory");
        for (size_t i = 0; i < rank->n; i++) {
            tp_endpoint *endpoint = open_endpoint(rank);
            cards[i] = *tp_endpoint_card(endpoint);
            tp_close(endpoint);
        }
        double before = resident_bytes();
        add_cards(rank);
        rank->board->result.resident_each = (resident_bytes() - before) / (double)rank->n;
    }
    tp_close(rank->endpoint);
    rank->endpoint = open_endpoint(rank);
}

/* Runs one round between two new endpoints, which have no link yet. */
static void on_new_endpoints(struct rank *rank, void (*round)(struct rank *rank))
{
    struct rank fresh = *rank;
    fresh.endpoint = open_endpoint(rank);
    *card_of(rank, rank->number) = *tp_endpoint_card(fresh.endpoint);
    barrier(&fresh);
    fresh.peer = add_peer(fresh.endpoint, card_of(rank, 1 - rank->number));
    round(&fresh);
    rank->arrivals_due = fresh.arrivals_due;
    checked(tp_close(fresh.endpoint));
}

static void round_trip_of_n(struct rank *rank)
{
    round_trip(rank, rank->n);
}

static void startup(struct rank *rank)
{
    on_new_endpoints(rank, round_trip_of_n);
}

static void first_overlap_sender(struct rank *rank)
{
    on_new_endpoints(rank, overlap_sender);
}

static void first_overlap_receiver(struct rank *rank)
{
    on_new_endpoints(rank, overlap_receiver);
}

/* ---- Figures ---- */

FIGURE(whole_ms, seconds * 1e3)
FIGURE(per_second, n / seconds)
FIGURE(windows_rate, n *RATE_WINDOW / seconds / 1e6)

static unsigned alone(size_t n)
{
    (void)n;
    return 1;
}

static unsigned pair_and_crowd(size_t n)
{
    (void)n;
    return 3;
}

static unsigned senders_and_one(size_t n)
{
    return (unsigned)n + 1;
}

const struct pattern own_patterns[] = {
    PATTERN("many", "8-byte messages from N senders to one wildcard receiver", 1, RANKS_MAX - 1, "Mmsg/s",
            .round = many_to_one, .figure = windows_rate, .bytes_per_n = RATE_WINDOW * SMALL,
            .ranks = senders_and_one),
    PATTERN("put", "a put of N bytes, until it has arrived", 0, BYTES_MAX, "us", .round = put,
            .figure = whole_us, .bytes_per_n = 1, .one_sided = true),
    PATTERN("get", "a get of N bytes", 0, BYTES_MAX, "us", .round = get, .figure = whole_us, .bytes_per_n = 1,
            .one_sided = true),
    PATTERN("atomic", "a fetch-and-add of 4 or 8 bytes", 4, 8, "us", .round = atomic, .figure = whole_us,
            .one_sided = true),
    PATTERN("idle", "latency:8 beside N idle, connected peers", 0, CROWD_MAX, "us", .round = small_latency,
            .figure = half_us, .ranks = pair_and_crowd, .prepare = gather_idle_peers, .bystanders = true),
    PATTERN("quiet", "latency:8 with each of N peers in turn", 1, CROWD_MAX, "us", .round = quiet_round_trip,
            .figure = half_us, .prepare = gather_quiet_peers),
    PATTERN("connect", "N endpoints connect to one at once", 1, CROWD_MAX, "links/s", .round = connect_crowd,
            .figure = per_second, .prepare = open_crowd, .one_round = true),
    PATTERN("cards", "adding N cards; making them first opens N endpoints", 1, DEPTH_MAX, "ms",
            .round = add_cards, .figure = whole_ms, .ranks = alone, .prepare = prepare_cards,
            .one_round = true),
    PATTERN("startup", "open, connect, a round trip of N bytes, and close", 0, BYTES_MAX, "us",
            .round = startup, .figure = whole_us, .bytes_per_n = 1),
    OVERLAP_PATTERN("overlap-cold", "overlap:N for a first message, connecting included",
                    first_overlap_sender, 1),
    OVERLAP_PATTERN("overlap-recv-cold", "overlap-recv:N for a first message", first_overlap_receiver, 1),
    {0},
};
