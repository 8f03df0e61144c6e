/* What two ranks do in one round of each pattern that any library can run. */
#include <string.h>

#include "bench.h"

enum { STREAM_WINDOW = 16 };

/* Moves one message from `sender` to the other rank, and completes all that is pending. */
static void pass(struct rank *rank, unsigned sender, size_t length, uint64_t tag)
{
    if (rank->number == sender)
        send_now(rank, rank->out, length, tag);
    else
        receive_now(rank, rank->in, length, tag);
}

void round_trip(struct rank *rank, size_t length)
{
    pass(rank, 0, length, DATA_TAG);
    pass(rank, 1, length, DATA_TAG);
}

static void latency(struct rank *rank)
{
    round_trip(rank, rank->n);
}

void check_stamps(const struct rank *rank, size_t length)
{
    int differs = 0;
    for (size_t i = 0; i < length; i += 64)
        differs |= rank->in[i] ^ rank->stamp;
    require(!differs, "a payload is wrong");
}

void touch_in_turn(struct rank *rank, void (*move)(struct rank *rank, unsigned sender, size_t length))
{
    rank->stamp++;
    for (unsigned sender = 0; sender < 2; sender++) {
        if (rank->number == sender)
            memset(rank->out, rank->stamp, rank->n);
        move(rank, sender, rank->n);
        if (rank->number != sender)
            check_stamps(rank, rank->n);
    }
}

static void pass_data(struct rank *rank, unsigned sender, size_t length)
{
    pass(rank, sender, length, DATA_TAG);
}

void touched(struct rank *rank)
{
    touch_in_turn(rank, pass_data);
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

static void halo(struct rank *rank)
{
    memset(rank->out, ++rank->stamp, rank->n);
    window(rank, 1, true);
    check_stamps(rank, rank->n);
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
    for (uint32_t tag = (uint32_t)rank->n; tag-- > 0;)
        send_now(rank, &tag, sizeof tag, tag);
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

FIGURE(each_us, seconds / n * 1e6)
FIGURE(window_rate, RATE_WINDOW / seconds / 1e6)
FIGURE(one_way_gbs, n *STREAM_WINDOW / seconds / 1e9)
FIGURE(two_way_gbs, 2 * n * STREAM_WINDOW / seconds / 1e9)

const struct pattern message_patterns[] = {
    PATTERN("latency", "half a round trip of N bytes", 0, BYTES_MAX, "us", .round = latency,
            .figure = half_us, .bytes_per_n = 1),
    PATTERN("touched", "the same, with the payload written before and read after", 0, BYTES_MAX, "us",
            .round = touched, .figure = half_us, .bytes_per_n = 1),
    PATTERN("halo", "both ranks write, swap and read N bytes", 0, BYTES_MAX, "us", .round = halo,
            .figure = whole_us, .bytes_per_n = 1),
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
    {0},
};
