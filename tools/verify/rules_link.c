/* What every link owes: frames arrive whole, once and in order, and no call blocks. */
#include "side.h"

#include <inttypes.h>
#include <string.h>

/* Messages this short are one frame each, and cause no other traffic than acknowledgements. */
enum { LONGEST = TP_INJECT_MAX };
enum { WINDOW = 64, SHAKE_AFTER_MS = 500, MOST_SHAKES = 2 };

static void connects(struct side *side)
{
    tp_peer_info info = query(side, side->peer);
    REQUIRE_EQUAL(side, info.status, TP_OK);
    REQUIRE(side, info.frame_size > TP_INJECT_MAX && info.name[0] && info.entry[0]);
    REQUIRE(side, memcmp(&info.card, &side->stage->ranks[!side->rank].card, sizeof info.card) == 0);
    require_routes(side, side->endpoint);
}

static size_t numbered_length(size_t number)
{
    return 1 + number * 37 % LONGEST;
}

/* The number travels as tag and as data, so a damaged one differs from a misplaced one. */
static void require_numbered(struct side *side, const struct op *ops, size_t index, size_t count,
                             uint64_t number)
{
    const tp_completion *got = &ops[index].result;
    if (got->tag != got->data || got->length != numbered_length(got->data))
        fail(side, CORRUPTS, "message %" PRIu64 " came with tag %" PRIu64 ", data %u and length %zu", number,
             got->tag, got->data, got->length);
    require_filled(side, got->buffer, got->length, got->tag);
    if (got->tag == number)
        return;
    for (size_t later = index + 1; later < count; later++)
        if (ops[later].result.tag == number)
            fail(side, REORDERS, "message %" PRIu64 " overtook message %" PRIu64, got->tag, number);
    fail(side, got->tag < number ? REORDERS : DROPS, "message %" PRIu64 " came in place of message %" PRIu64,
         got->tag, number);
}

static void post_numbered(struct side *side, bool sending, unsigned char *bytes, size_t number, struct op *op)
{
    size_t length = numbered_length(number);
    if (sending) {
        fill(bytes, length, number);
        POST(side, op, tp_send(side->peer, bytes, length, number, (uint32_t)number, 0, op));
    } else {
        POST(side, op, tp_recv(side->endpoint, side->peer, bytes, LONGEST, 0, ANY_TAG, 0, op));
    }
}

/* Moves up to WINDOW numbered messages from one rank to the other. */
static void pass_numbered(struct side *side, bool sending, unsigned char *buffers, size_t first, size_t count)
{
    struct op ops[WINDOW];
    for (size_t i = 0; i < count; i++)
        post_numbered(side, sending, buffers + i * LONGEST, first + i, &ops[i]);
    await_all(side, ops, count);
    for (size_t i = 0; i < count && !sending; i++)
        require_numbered(side, ops, i, count, first + i);
}

/* A faulty provider may hold a frame back until another overtakes it, which is reordering and not loss. So
 * while waiting, this provokes an acknowledgement, which releases such a frame but is not itself numbered. */
static void await_lone_message(struct side *side, struct op *op)
{
    while (op->pending)
        if (!advance(side, SHAKE_AFTER_MS) && side->stage->notes[side->rank]++ < MOST_SHAKES)
            POST(side, &(struct op){0},
                 tp_send(side->peer, NULL, 0, 0, 0, TP_UNTAGGED | TP_DELIVERED | TP_SILENT, NULL));
    side->stage->notes[side->rank] = 0;
    await(side, op);
}

/* With one frame under way, none can be overtaken, so a gap is a loss. */
static void one_at_a_time(struct side *side)
{
    unsigned char bytes[LONGEST];
    linger(side, 5);
    for (size_t number = 0; number < scaled(side, 6000); number++) {
        struct op op;
        post_numbered(side, number % 2 == (size_t)side->rank, bytes, number, &op);
        await_lone_message(side, &op);
        if (number % 2 != (size_t)side->rank)
            require_numbered(side, &op, 0, 1, number);
    }
}

/* No link fills here, and the previous rule passed more frames without loss. So a gap in the numbers means
 * that a frame was overtaken. */
static void few_at_a_time(struct side *side)
{
    enum { FEW = 5 };
    unsigned char buffers[FEW * LONGEST];
    for (size_t round = 0; round < scaled(side, 800); round++)
        pass_numbered(side, round % 2 == (size_t)side->rank, buffers, round * FEW, FEW);
}

static void streams(struct side *side)
{
    unsigned char *buffers = scratch(side, (size_t)WINDOW * LONGEST);
    for (int sender = 0; sender < 2; sender++)
        for (size_t first = 0; first < scaled(side, 20000); first += WINDOW)
            pass_numbered(side, side->rank == sender, buffers, first, WINDOW);
}

static void sends_promptly(struct side *side)
{
    unsigned char buffers[WINDOW * LONGEST];
    for (size_t count = 1; count <= WINDOW; count++) {
        pass_numbered(side, side->rank == 0, buffers, 0, count);
        meet_idle(side);
    }
}

static void never_blocks(struct side *side)
{
    meet_idle(side);
    struct flood flood = side->rank == 0 ? start_flood(side) : (struct flood){0};
    meet_idle(side);
    await_all(side, flood.sends, flood.count);
    if (side->rank == 1)
        receive_flood(side);
}

static void exchanges(struct side *side)
{
    enum { AT_ONCE = 24 };
    struct op sends[AT_ONCE], receives[AT_ONCE];
    const void *bytes = filled(side, side->large, (uint64_t)side->rank);
    unsigned char *buffers = scratch(side, AT_ONCE * side->large);
    size_t lengths[AT_ONCE];
    for (size_t round = 0; round < scaled(side, 16); round++) {
        for (size_t i = 0; i < AT_ONCE; i++) {
            lengths[i] = random_below(side, side->large >> random_below(side, 8));
            POST(side, &sends[i], tp_send(side->peer, bytes, lengths[i], i, 0, 0, &sends[i]));
        }
        for (size_t i = 0; i < AT_ONCE; i++) {
            unsigned char *buffer = memset(buffers + i * side->large, 0, lengths[i]);
            POST(side, &receives[i],
                 tp_recv(side->endpoint, side->peer, buffer, side->large, 0, ANY_TAG, 0, &receives[i]));
        }
        await_all(side, receives, AT_ONCE);
        await_all(side, sends, AT_ONCE);
        for (size_t i = 0; i < AT_ONCE; i++) {
            if (receives[i].result.tag != i)
                fail(side, REORDERS, "message %" PRIu64 " matched in place of message %zu",
                     receives[i].result.tag, i);
            REQUIRE_EQUAL(side, receives[i].result.length, lengths[i]);
            require_filled(side, buffers + i * side->large, lengths[i], (uint64_t)!side->rank);
        }
    }
}

const struct rule link_rules[] = {
    {"connect", "two processes connect by their cards, over this provider", connects, .basic = true},
    {"once", "each message arrives, once and unchanged", one_at_a_time, .basic = true, .silence = DROPS},
    {"order", "messages arrive in the order sent", few_at_a_time, .basic = true, .gap = REORDERS,
     .silence = REORDERS},
    {"stream", "all of that holds at full speed", streams, .basic = true, .silence = DROPS},
    {"prompt", "a completed send arrives with no further call by its sender", sends_promptly, .basic = true,
     .without_thread = true},
    {"nonblocking", "no call blocks while the peer takes nothing", never_blocks, .basic = true,
     .without_thread = true},
    {"exchange", "short and long messages keep their order, both ways at once", exchanges, .basic = true},
    {0}};
