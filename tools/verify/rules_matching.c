/* Probing, cancelling, multi-message buffers, deep queues and many senders. */
#include "side.h"

static void probe_one(struct side *side, size_t length)
{
    void *buffer = scratch(side, length);
    struct iovec piece = {buffer, length};
    tp_layout layout = {.size = sizeof layout, .iov = &piece, .iov_count = 1};
    tp_message *first, *second;
    tp_completion found;
    struct op op;
    for (int look = 0; look < 2; look++) {
        found = await_probe(side, NULL, 0, 3, 0, NULL);
        REQUIRE(side, found.peer == side->peer && found.tag == 1 && found.length == length);
        REQUIRE(side, found.data == 101 && found.flags & TP_DATA);
    }
    EXPECT(side, TP_NONE, tp_probe(side->endpoint, NULL, 4, 0, 0, &found, NULL));
    EXPECT(side, TP_NONE, tp_probe(side->endpoint, NULL, 1, 0, TP_UNTAGGED, &found, NULL));
    EXPECT(side, TP_NONE, tp_probe(side->endpoint, side->peers[side->rank], 1, 0, 0, &found, NULL));
    REQUIRE_EQUAL(side, await_probe(side, side->peer, 0, 3, TP_CLAIM, &first).tag, 1);
    REQUIRE_EQUAL(side, await_probe(side, NULL, 0, 3, TP_CLAIM, &second).tag, 2);
    FINISH(side, TP_OK, &op, tp_recv(side->endpoint, NULL, buffer, length, 0, 3, 0, &op));
    require_filled(side, buffer, length, 3);
    FINISH(side, TP_OK, &op, tp_recv_claimed(second, NULL, 0, &op));
    FINISH(side, TP_OK, &op, tp_recv_claimed(first, &layout, 0, &op));
    REQUIRE(side, op.result.tag == 1 && op.result.length == length && op.result.data == 101);
    require_filled(side, buffer, length, 1);
    EXPECT(side, TP_NONE, tp_probe(side->endpoint, NULL, 0, 3, 0, &found, NULL));
}

static void probes(struct side *side)
{
    const size_t lengths[] = {0, 50, side->eager_limit, side->large};
    for (size_t i = 0; i < 2 * LENGTH_OF(lengths); i++) {
        size_t length = lengths[i / 2];
        unsigned flags = i % 2 ? TP_DATA | TP_SYNC : TP_DATA;
        struct op ops[3];
        set_scene(side, "%zu bytes with flags %#x", length, flags);
        if (side->rank == 1) {
            probe_one(side, length);
        } else {
            for (uint32_t tag = 1; tag <= LENGTH_OF(ops); tag++) {
                const void *bytes = filled(side, length, tag);
                POST(side, &ops[tag - 1],
                     tp_send(side->peer, bytes, length, tag, 100 + tag, flags, &ops[tag - 1]));
            }
            await_all(side, ops, LENGTH_OF(ops));
        }
        meet(side);
    }
}

static void cancels(struct side *side)
{
    struct op ops[3];
    if (side->rank == 0) {
        const void *bytes = filled(side, side->large, 1);
        hear(side, side->peer);
        POST(side, &ops[0], tp_send(side->peer, bytes, side->large, 1, 0, 0, &ops[0]));
        EXPECT(side, TP_NONE, tp_cancel(side->endpoint, &ops[0]));
        tell(side, side->peer, 0);
        await(side, &ops[0]);
        return;
    }
    unsigned char *buffers = scratch(side, 3 * side->large);
    tp_peer *sources[] = {side->peer, NULL, side->peer};
    for (size_t i = 0; i < LENGTH_OF(ops); i++)
        POST(side, &ops[i],
             tp_recv(side->endpoint, sources[i], buffers + i * side->large, side->large, 1, 0, 0, &ops[i]));
    for (size_t i = 0; i < 2; i++) {
        EXPECT(side, TP_OK, tp_cancel(side->endpoint, &ops[i]));
        EXPECT(side, TP_NONE, tp_cancel(side->endpoint, &ops[i]));
        await_status(side, &ops[i], TP_ERR_CANCELLED);
        REQUIRE(side, ops[i].result.peer == sources[i]);
    }
    tell(side, side->peer, 0);
    hear(side, side->peer);
    EXPECT(side, TP_NONE, tp_cancel(side->endpoint, &ops[2]));
    await(side, &ops[2]);
    require_all(side, buffers, 2 * side->large, 0);
    require_filled(side, buffers + 2 * side->large, side->large, 1);
}

/* One multi-message buffer, the messages that must land in it, and how it must retire. */
struct multi_case {
    size_t room, min_free;
    size_t lengths[4], count;
    size_t misfit; /* the length of a last message that does not fit, or 0 */
};

static void require_multi(struct side *side, const struct multi_case *trial, unsigned char *buffer)
{
    size_t completions = trial->count + (trial->misfit != 0), received = 0;
    for (size_t i = 1; i <= completions; i++) {
        tp_completion got = await_event(side);
        require_status(side, got.status, TP_OK, "tp_recv_multi", got.error);
        if (got.flags & TP_RECEIVED) {
            REQUIRE(side, got.data < trial->count && got.length == trial->lengths[got.data]);
            size_t offset = 0;
            for (size_t earlier = 0; earlier < got.data; earlier++)
                offset += trial->lengths[earlier];
            REQUIRE(side, got.buffer == buffer + offset && got.flags & TP_UNTAGGED);
            require_filled(side, got.buffer, got.length, got.data);
            received++;
        }
        if (got.flags & TP_RELEASED) {
            REQUIRE_EQUAL(side, received, trial->count);
            return;
        }
    }
    fail(side, MISBEHAVES, "the buffer's last completion lacks TP_RELEASED");
}

static void pass_multi(struct side *side, const struct multi_case *trial, bool late)
{
    struct op ops[LENGTH_OF(trial->lengths) + 1];
    size_t count = trial->count + (trial->misfit != 0);
    unsigned char *buffer = scratch(side, trial->room + trial->misfit);
    if (late != (side->rank == 0))
        hear(side, side->peer);
    if (side->rank == 1)
        EXPECT(side, TP_PENDING,
               tp_recv_multi(side->endpoint, NULL, buffer, trial->room, trial->min_free, side->events));
    for (uint32_t i = 0; i < count && side->rank == 0; i++) {
        size_t length = i < trial->count ? trial->lengths[i] : trial->misfit;
        const void *bytes = filled(side, length, i);
        POST(side, &ops[i], tp_send(side->peer, bytes, length, 0, i, TP_UNTAGGED, &ops[i]));
    }
    if (late == (side->rank == 0))
        tell(side, side->peer, 0);
    if (side->rank == 0) {
        await_all(side, ops, count);
        hear(side, side->peer);
        return;
    }
    require_multi(side, trial, buffer);
    if (trial->misfit) {
        FINISH(side, TP_OK, ops,
               tp_recv(side->endpoint, NULL, buffer, trial->misfit, 0, 0, TP_UNTAGGED, ops));
        require_filled(side, buffer, trial->misfit, trial->count);
    }
    tell(side, side->peer, 0);
}

static void multi_receives(struct side *side)
{
    const struct multi_case cases[] = {
        {1000, 100, {301, 0, 599, 1}, 4, 0},
        {1000, 1, {500, 500}, 2, 0},
        {1000, 10, {7, 700}, 2, 294},
        {2 * side->large + 20, 16, {side->large, 9, side->large, 0}, 3, 0},
        {side->large + 100, 16, {side->large, 3}, 2, side->large},
    };
    for (size_t i = 0; i < 2 * LENGTH_OF(cases); i++) {
        set_scene(side, "a buffer of %zu bytes, posted %s", cases[i / 2].room, i % 2 ? "last" : "first");
        pass_multi(side, &cases[i / 2], i % 2);
    }
}

/* The receives run against the order of the sends, so each match passes all that is queued. */
static void deep_queues(struct side *side)
{
    size_t count = scaled(side, 20000);
    struct op *ops = scratch(side, count * sizeof *ops);
    for (int late = 0; late < 2; late++) {
        if (late != (side->rank == 0))
            hear(side, side->peer);
        for (uint32_t i = 0; i < count; i++) {
            uint64_t wanted = (uint64_t)(count - 1 - i) << 8;
            if (side->rank == 0)
                POST(side, &ops[i], tp_send(side->peer, NULL, 0, (uint64_t)i << 8, i, 0, &ops[i]));
            else
                POST(side, &ops[i],
                     tp_recv(side->endpoint, i % 2 ? NULL : side->peer, NULL, 0, wanted, i % 3 ? 0 : 0xff, 0,
                             &ops[i]));
        }
        if (late == (side->rank == 0))
            tell(side, side->peer, 0);
        await_all(side, ops, count);
        for (size_t i = 0; i < count && side->rank == 1; i++)
            REQUIRE_EQUAL(side, ops[i].result.data, count - 1 - i);
    }
}

static size_t crowd_length(size_t number)
{
    return number % 50 ? number % 700 : 150 * KIB;
}

static void many_senders(struct side *side)
{
    size_t count = scaled(side, 1000), next[MOST_RANKS] = {0};
    if (side->rank != 0) {
        for (size_t i = 0; i < count; i++)
            send_filled(side, side->peer, crowd_length(i), i * MOST_RANKS + (size_t)side->rank, 0);
        return;
    }
    void *buffer = scratch(side, crowd_length(0));
    for (size_t i = 0; i < count * (size_t)(side->ranks - 1); i++) {
        struct op op;
        FINISH(side, TP_OK, &op, tp_recv(side->endpoint, NULL, buffer, crowd_length(0), 0, ANY_TAG, 0, &op));
        size_t rank = op.result.tag % MOST_RANKS, number = op.result.tag / MOST_RANKS;
        REQUIRE(side, op.result.peer == side->peers[rank]);
        if (number != next[rank]++)
            fail(side, REORDERS, "rank %zu's message %zu came as its number %zu", rank, number,
                 next[rank] - 1);
        REQUIRE_EQUAL(side, op.result.length, crowd_length(number));
        require_filled(side, buffer, op.result.length, op.result.tag);
    }
}

const struct rule matching_rules[] = {
    {"probe", "a probe sees a message; a claim keeps it for receiving or discarding", .play = probes},
    {"cancel", "an unmatched receive can be cancelled, and no other", .play = cancels},
    {"multi-receive", "messages fill a buffer without gaps until it retires", .play = multi_receives},
    {"deep-queues", "matching holds with thousands of receives or messages queued", .play = deep_queues},
    {"senders", "a wildcard receive keeps each sender's order", many_senders, .ranks = 4},
    {0}};
