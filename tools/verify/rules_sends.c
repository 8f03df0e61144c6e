/* The kinds of send, and what happens to messages that nobody has asked for yet. */
#include "side.h"

#include <string.h>

enum { SETTLE_MS = 15 };

static void envelopes(struct side *side)
{
    const size_t lengths[] = {0, 40, side->eager_limit, side->large};
    const unsigned kinds[] = {0, TP_DATA, TP_UNTAGGED, TP_UNTAGGED | TP_DATA};
    void *bytes = scratch(side, side->large);
    uint64_t total = 0;
    for (size_t i = 0; i < LENGTH_OF(lengths) * LENGTH_OF(kinds); i++) {
        size_t length = lengths[i / LENGTH_OF(kinds)];
        unsigned flags = kinds[i % LENGTH_OF(kinds)], space = flags & TP_UNTAGGED;
        uint64_t tag = next_random(&side->random);
        uint32_t data = (uint32_t)next_random(&side->random);
        struct op op;
        total += length;
        set_scene(side, "%zu bytes with flags %#x", length, flags);
        if (side->rank == 0) {
            POST(side, &op, tp_send(side->peer, length ? bytes : NULL, length, tag, data, flags, &op));
            bool completes = op.pending;
            await(side, &op);
            REQUIRE(side, !completes || (op.result.peer == side->peer && !(op.result.flags & TP_RECEIVED)));
            continue;
        }
        EXPECT(side, TP_PENDING,
               tp_recv(side->endpoint, NULL, length ? bytes : NULL, length, space ? ~tag : tag, 0, space,
                       side->events));
        tp_completion got = await_event(side);
        require_status(side, got.status, TP_OK, "tp_recv", got.error);
        REQUIRE(side, got.peer == side->peer && got.error == NULL && (space || got.tag == tag));
        REQUIRE_EQUAL(side, got.flags, flags | TP_RECEIVED);
        REQUIRE_EQUAL(side, got.data, data);
        REQUIRE_EQUAL(side, got.length, length);
    }
    tp_counters counted = query(side, side->peer).counters;
    REQUIRE_EQUAL(side, side->rank ? counted.messages_received : counted.messages_sent,
                  LENGTH_OF(lengths) * LENGTH_OF(kinds));
    REQUIRE_EQUAL(side, side->rank ? counted.bytes_received : counted.bytes_sent, total);
}

/* Requires that a send with `flags` stays pending while the receiver only polls, or does not even that. */
static void require_held(struct side *side, unsigned flags, size_t length,
                         void (*receiver_waits)(struct side *))
{
    set_scene(side, "%zu bytes", length);
    meet(side);
    meet_idle(side);
    if (side->rank == 1) {
        receiver_waits(side);
        if (flags & TP_DELIVERED && length <= side->eager_limit)
            meet(side);
        receive_filled(side, side->peer, length, length);
        return;
    }
    struct op op;
    const void *bytes = filled(side, length, length);
    POST(side, &op, tp_send(side->peer, bytes, length, length, 0, flags, &op));
    linger(side, SETTLE_MS);
    if (!op.pending)
        fail(side, MISBEHAVES, "the send ended too early, with \"%s\"", tp_status_text(op.result.status));
    meet(side);
    await(side, &op);
    if (flags & TP_DELIVERED && length <= side->eager_limit)
        meet(side);
}

static void synchronous(struct side *side)
{
    const size_t lengths[] = {0, 8, side->eager_limit, side->large};
    for (size_t i = 0; i < LENGTH_OF(lengths); i++)
        require_held(side, TP_SYNC, lengths[i], meet);
    require_held(side, 0, side->eager_limit + 1, meet);
}

static void delivered(struct side *side)
{
    const size_t lengths[] = {0, 8, side->eager_limit, side->large};
    for (size_t i = 0; i < LENGTH_OF(lengths); i++)
        require_held(side, TP_DELIVERED, lengths[i], meet_idle);
}

static void injects(struct side *side)
{
    unsigned char bytes[TP_INJECT_MAX + 1];
    size_t count = scaled(side, 20000);
    if (side->rank == 1) {
        meet_idle(side);
        for (size_t i = 0; i < count; i++)
            receive_filled(side, side->peer, i % sizeof bytes, i);
        return;
    }
    EXPECT(side, TP_ERR_ARGUMENT, tp_send(side->peer, bytes, sizeof bytes, 0, 0, TP_INJECT, NULL));
    bool receiver_idle = true;
    for (size_t i = 0; i < count;) {
        fill(bytes, i % sizeof bytes, i);
        int status = CALL(side, tp_send(side->peer, bytes, i % sizeof bytes, i, 0, TP_INJECT, NULL));
        if (status != TP_RETRY) {
            expect_result(side, status, TP_OK, "tp_send with TP_INJECT");
            i++;
        } else {
            advance(side, 0);
        }
        if (receiver_idle && (status == TP_RETRY || i == count)) {
            receiver_idle = false;
            meet_idle(side);
        }
    }
}

static void silent(struct side *side)
{
    const size_t lengths[] = {8, side->eager_limit, side->large};
    for (size_t i = 0; i < LENGTH_OF(lengths); i++) {
        size_t length = lengths[i];
        struct op op;
        set_scene(side, "%zu bytes", length);
        if (side->rank == 0) {
            const void *bytes = filled(side, length, 1);
            EXPECT(side, TP_PENDING, tp_send(side->peer, bytes, length, 1, 0, TP_SILENT | TP_SYNC, NULL));
            send_filled(side, side->peer, length, 2, 0);
        } else {
            void *buffer = scratch(side, length), *tiny = scratch(side, 1);
            EXPECT(side, TP_PENDING,
                   tp_recv(side->endpoint, side->peer, buffer, length, 1, 0, TP_SILENT, NULL));
            FINISH(side, TP_ERR_TRUNCATED, &op,
                   tp_recv(side->endpoint, side->peer, tiny, 1, 2, 0, TP_SILENT, &op));
            /* No completion tells when the bytes are there. */
            const void *wanted = filled(side, length, 1);
            while (memcmp(buffer, wanted, length) != 0)
                advance(side, 1);
        }
    }
    linger(side, SETTLE_MS);
}

static void to_self(struct side *side)
{
    tp_peer *self = side->peers[side->rank];
    const size_t lengths[] = {0, 8, 5000, side->large, scaled(side, 2 * MIB)};
    for (size_t i = 0; i < 3 * LENGTH_OF(lengths); i++) {
        size_t length = lengths[i / 3];
        bool receive_first = i % 3 == 0, synchronous = i % 3 == 2;
        void *buffer = scratch(side, length);
        const void *bytes = filled(side, length, i);
        struct op send, receive;
        set_scene(side, "%zu bytes", length);
        if (receive_first)
            POST(side, &receive, tp_recv(side->endpoint, NULL, buffer, length, i, 0, 0, &receive));
        POST(side, &send, tp_send(self, bytes, length, i, 7, synchronous ? TP_SYNC : 0, &send));
        advance(side, 0);
        REQUIRE(side, send.pending || !synchronous);
        if (!receive_first)
            POST(side, &receive, tp_recv(side->endpoint, self, buffer, length, i, 0, 0, &receive));
        await(side, &receive);
        await(side, &send);
        REQUIRE(side, receive.result.peer == self && receive.result.data == 7);
        require_filled(side, buffer, length, i);
    }
}

/* Two senders post far more than the cap, and the receiver asks for the last message first. */
static void capped(struct side *side)
{
    enum { CAP = 256 * 1024, LENGTH = 4000 };
    size_t count = 4 * CAP / LENGTH + scaled(side, 800);
    open_endpoint(side, side->rank == 0 ? "TRANSPORT_UNEXPECTED_LIMIT=256K" : NULL);
    connect_ranks(side);
    if (side->rank == 0) {
        for (int rank = 1; rank < side->ranks; rank++)
            hear(side, side->peers[rank]);
        meet(side);
        meet(side);
        uint64_t accepted = side->stage->notes[0];
        if (accepted * LENGTH > CAP)
            fail(side, MISBEHAVES, "%d sends of %d bytes completed, with no receive and a cap of %d",
                 (int)accepted, LENGTH, CAP);
        for (size_t i = count; i-- > 0;)
            for (int rank = 1; rank < side->ranks; rank++)
                receive_filled(side, side->peers[rank], LENGTH, i);
        return;
    }
    struct op *ops = scratch(side, count * sizeof *ops);
    for (size_t i = 0; i < count; i++) {
        const void *bytes = filled(side, LENGTH, i);
        POST(side, &ops[i], tp_send(side->peer, bytes, LENGTH, i, 0, 0, &ops[i]));
    }
    tell(side, side->peer, 0);
    meet(side);
    linger(side, SETTLE_MS);
    for (size_t i = 0; i < count; i++)
        side->stage->notes[0] += !ops[i].pending;
    meet(side);
    await_all(side, ops, count);
}

const struct rule send_rules[] = {
    {"envelope", "tag, data, flags and length arrive as sent, and are counted", .play = envelopes},
    {"sync", "a synchronous or long send completes only once it is matched", .play = synchronous},
    {"delivered", "TP_DELIVERED waits for the peer's endpoint, but not for a receive", .play = delivered,
     .without_thread = true},
    {"inject", "an inject is done at once or says to retry, and frees its buffer", .play = injects,
     .without_thread = true},
    {"silent", "a silent operation has no completion, unless it fails", .play = silent},
    {"self", "an endpoint can send to itself", .play = to_self},
    {"unexpected-cap", "past the cap, data waits at the sender and nothing deadlocks", capped, .ranks = 3,
     .starts_unopened = true},
    {0}};
