/* What the ranks do in one round of each pattern. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

enum { RATE_WINDOW = 64, STREAM_WINDOW = 16, SMALL = 8, CROWD_MAX = 4096, DEPTH_MAX = 1 << 24 };
#define BYTES_MAX ((size_t)1 << 36)
#define DATA_TAG 1
#define SIGNAL_TAG UINT64_MAX

static void post_send(struct rank *rank, const void *bytes, size_t length, uint64_t tag)
{
    posted(rank, tp_send(rank->peer, bytes, length, tag, 0, 0, NULL));
}

static void post_receive(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
    posted(rank, tp_recv(rank->endpoint, rank->peer, bytes, length, tag, 0, 0, NULL));
}

/* Moves one message from `sender` to the other rank, and completes all that is pending. */
static void pass(struct rank *rank, unsigned sender, size_t length, uint64_t tag)
{
    if (rank->number == sender)
        post_send(rank, rank->out, length, tag);
    else
        post_receive(rank, rank->in, length, tag);
    complete(rank);
}

static void round_trip(struct rank *rank, size_t length)
{
    pass(rank, 0, length, DATA_TAG);
    pass(rank, 1, length, DATA_TAG);
}

/* ---- Messages ---- */

static void latency(struct rank *rank)
{
    round_trip(rank, rank->n);
}

static void touched(struct rank *rank)
{
    static unsigned char stamp;
    stamp++;
    for (unsigned sender = 0; sender < 2; sender++) {
        if (rank->number == sender)
            memset(rank->out, stamp, rank->n);
        pass(rank, sender, rank->n, DATA_TAG);
        int differs = 0;
        for (size_t i = 0; rank->number != sender && i < rank->n; i += 64)
            differs |= rank->in[i] ^ stamp;
        require(!differs, "a payload is wrong");
    }
}

static void window(struct rank *rank, size_t count, bool both_ways)
{
    for (size_t i = 0; i < count; i++) {
        if (both_ways || rank->number == 1)
            post_receive(rank, rank->in + i * rank->n, rank->n, DATA_TAG);
        if (both_ways || rank->number == 0)
            post_send(rank, rank->out + i * rank->n, rank->n, DATA_TAG);
    }
    complete(rank);
    if (!both_ways)
        pass(rank, 1, 0, SIGNAL_TAG);
}

static void rate(struct rank *rank)
{
    window(rank, RATE_WINDOW, false);
}

static void stream(struct rank *rank)
{
    window(rank, STREAM_WINDOW, false);
}

static void both(struct rank *rank)
{
    window(rank, STREAM_WINDOW, true);
}

/* Rank 0 sends each tag, last first, as its own payload. */
static void send_tags(struct rank *rank)
{
    for (uint32_t tag = (uint32_t)rank->n; tag-- > 0;) {
        post_send(rank, &tag, sizeof tag, tag);
        complete(rank);
    }
}

static void post_tag_receives(struct rank *rank)
{
    memset(rank->in, 0xff, rank->n * sizeof(uint32_t));
    for (uint32_t tag = 0; tag < rank->n; tag++)
        post_receive(rank, rank->in + tag * sizeof tag, sizeof tag, tag);
}

static void check_tags(const struct rank *rank)
{
    for (uint32_t tag = 0; tag < rank->n; tag++)
        require(memcmp(rank->in + tag * sizeof tag, &tag, sizeof tag) == 0, "a message matched wrongly");
}

static void match(struct rank *rank)
{
    if (rank->number == 1)
        post_tag_receives(rank);
    pass(rank, 1, 0, SIGNAL_TAG);
    if (rank->number == 0)
        send_tags(rank);
    else
        check_tags(rank);
}

static void unexpected(struct rank *rank)
{
    if (rank->number == 0)
        send_tags(rank);
    pass(rank, 0, 0, SIGNAL_TAG);
    if (rank->number == 1) {
        post_tag_receives(rank);
        complete(rank);
        check_tags(rank);
    }
    pass(rank, 1, 0, SIGNAL_TAG);
}

static void many_to_one(struct rank *rank)
{
    if (rank->number > 0) {
        for (int i = 0; i < RATE_WINDOW; i++)
            post_send(rank, rank->out, SMALL, DATA_TAG);
        pass(rank, 0, 0, SIGNAL_TAG);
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
        posted(rank, tp_peer_connect(add_peer(crowd[i], &rank->board->cards[0]), NULL));
    while (rank->pending)
        for (size_t i = 0; i < rank->n; i++)
            advance(rank, crowd[i]);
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

static void startup(struct rank *rank)
{
    struct rank fresh = *rank;
    fresh.endpoint = open_endpoint(rank);
    rank->board->cards[rank->number] = *tp_endpoint_card(fresh.endpoint);
    barrier(&fresh);
    fresh.peer = add_peer(fresh.endpoint, &rank->board->cards[1 - rank->number]);
    round_trip(&fresh, rank->n);
    checked(tp_close(fresh.endpoint));
}

/* ---- Figures ---- */

#define FIGURE(name, expression)                                                                             \
    static double name(double seconds, double n)                                                             \
    {                                                                                                        \
        (void)n;                                                                                             \
        return expression;                                                                                   \
    }

FIGURE(whole_us, seconds * 1e6)
FIGURE(whole_ms, seconds * 1e3)
FIGURE(half_us, seconds / 2 * 1e6)
FIGURE(each_us, seconds / n * 1e6)
FIGURE(per_second, n / seconds)
FIGURE(window_rate, RATE_WINDOW / seconds / 1e6)
FIGURE(windows_rate, n *RATE_WINDOW / seconds / 1e6)
FIGURE(one_way_gbs, n *STREAM_WINDOW / seconds / 1e9)
FIGURE(two_way_gbs, 2 * n * STREAM_WINDOW / seconds / 1e9)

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

#define PATTERN(label, what, least_n, most_n, units, ...)                                                    \
    {                                                                                                        \
        .name = label, .help = what, .least = least_n, .most = most_n, .unit = units, __VA_ARGS__            \
    }

const struct pattern patterns[] = {
    PATTERN("latency", "half a round trip of N bytes", 0, BYTES_MAX, "us", .round = latency,
            .figure = half_us, .bytes_per_n = 1),
    PATTERN("touched", "the same, with the payload written before and read after", 0, BYTES_MAX, "us",
            .round = touched, .figure = half_us, .bytes_per_n = 1),
    PATTERN("rate", "windows of 64 sends of N bytes", 0, BYTES_MAX, "Mmsg/s", .round = rate,
            .figure = window_rate, .bytes_per_n = RATE_WINDOW),
    PATTERN("stream", "windows of 16 sends of N bytes, into distinct buffers", 0, BYTES_MAX, "GB/s",
            .round = stream, .figure = one_way_gbs, .bytes_per_n = STREAM_WINDOW),
    PATTERN("both", "that stream both ways at once, in sum", 0, BYTES_MAX, "GB/s", .round = both,
            .figure = two_way_gbs, .bytes_per_n = STREAM_WINDOW),
    PATTERN("match", "a message for one of N posted receives, in reverse order", 1, DEPTH_MAX, "us",
            .round = match, .figure = each_us, .bytes_per_n = sizeof(uint32_t)),
    PATTERN("unexpected", "one of N messages that arrive before their receives", 1, DEPTH_MAX, "us",
            .round = unexpected, .figure = each_us, .bytes_per_n = sizeof(uint32_t)),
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
    PATTERN("connect", "N endpoints connect to one at once", 1, CROWD_MAX, "links/s", .round = connect_crowd,
            .figure = per_second, .prepare = open_crowd, .one_round = true),
    PATTERN("cards", "adding N cards; making them first opens N endpoints", 1, DEPTH_MAX, "ms",
            .round = add_cards, .figure = whole_ms, .ranks = alone, .prepare = prepare_cards,
            .one_round = true),
    PATTERN("startup", "open, connect, a round trip of N bytes, and close", 0, BYTES_MAX, "us",
            .round = startup, .figure = whole_us, .bytes_per_n = 1),
    {0},
};
