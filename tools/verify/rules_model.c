/* Random sends, receives, probes and cancels, checked against two plain lists.
 *
 * Rank 0 receives. In each round it acts, and then one rank sends a burst that ends with a delivered
 * message, so the order of all events is known. */
#include "side.h"

#include <inttypes.h>

enum { ANYONE = -1, NO_MATCH = -1, LONGEST_BURST = 96, MASKS = 48, TAG_BITS = 7, ROOM = 200 };

struct message {
    int sender;
    unsigned space;
    uint64_t tag;
    size_t length;
    bool waiting; /* has arrived, and is not matched yet */
    struct op send;
};

struct receive {
    int source;
    unsigned space;
    uint64_t tag, ignore;
    bool waiting;
    long message;
    struct op op;
    unsigned char buffer[ROOM];
};

struct model {
    struct side *side;
    uint64_t script; /* random numbers that only the receiver draws */
    uint64_t tag_bits[TAG_BITS], masks[MASKS];
    struct message *messages;
    struct receive *receives;
    size_t message_count, receive_count;
};

/* Tags vary in a few scattered bits, so that masks often decide a match. */
static uint64_t draw_tag(const struct model *model, uint64_t *random)
{
    uint64_t choice = next_random(random), tag = 0;
    for (size_t i = 0; i < TAG_BITS; i++)
        tag |= choice >> i & 1 ? model->tag_bits[i] : 0;
    return tag;
}

static void draw_masks(struct model *model)
{
    struct side *side = model->side;
    uint64_t varying = 0;
    for (size_t i = 0; i < TAG_BITS; i++)
        varying |= model->tag_bits[i] = UINT64_C(1) << (i ? 9 * i - random_below(side, 9) : 63);
    for (size_t i = 0; i < MASKS; i++) {
        uint64_t sparse = draw_tag(model, &side->random);
        sparse &= draw_tag(model, &side->random);
        model->masks[i] = i < MASKS / 3 ? 0 : sparse | (next_random(&side->random) & ~varying);
    }
    model->masks[MASKS - 1] = ANY_TAG;
}

static bool matches(const struct receive *receive, const struct message *message)
{
    return receive->space == message->space &&
           (receive->source == ANYONE || receive->source == message->sender) &&
           (receive->space == TP_UNTAGGED || ((receive->tag ^ message->tag) & ~receive->ignore) == 0);
}

static long first_waiting(const struct model *model, const struct receive *receive, int sender)
{
    for (size_t i = 0; i < model->message_count; i++) {
        const struct message *message = &model->messages[i];
        if (message->waiting && (sender == ANYONE || sender == message->sender) && matches(receive, message))
            return (long)i;
    }
    return NO_MATCH;
}

/* No order holds between senders, so any sender's first matching message is right. */
static long require_first(const struct model *model, const struct receive *receive, const tp_completion *got)
{
    long wanted = got->data < model->message_count
                      ? first_waiting(model, receive, model->messages[got->data].sender)
                      : NO_MATCH;
    if (wanted != (long)got->data)
        fail(model->side, MISBEHAVES, "tag %#" PRIx64 ", ignoring %#" PRIx64 ", matched message %u, not %ld",
             receive->tag, receive->ignore, got->data, wanted);
    return wanted;
}

static struct receive *draw_receive(struct model *model)
{
    struct receive *receive = &model->receives[model->receive_count];
    uint64_t *random = &model->script;
    receive->source = (int)(next_random(random) % (uint64_t)(model->side->ranks + 1)) - 1;
    receive->space = next_random(random) % 8 ? 0 : TP_UNTAGGED;
    receive->ignore = model->masks[next_random(random) % MASKS];
    receive->tag = draw_tag(model, random);
    receive->tag ^= next_random(random) & receive->ignore;
    receive->message = NO_MATCH;
    return receive;
}

static tp_peer *source_of(const struct model *model, const struct receive *receive)
{
    return receive->source == ANYONE ? NULL : model->side->peers[receive->source];
}

static void take_waiting(struct model *model, struct receive *receive)
{
    await_end(model->side, &receive->op);
    if (receive->op.result.status != TP_ERR_TRUNCATED)
        await(model->side, &receive->op);
    receive->message = require_first(model, receive, &receive->op.result);
    model->messages[receive->message].waiting = false;
}

static void post_receive(struct model *model, struct receive *receive)
{
    struct side *side = model->side;
    model->receive_count++;
    POST(side, &receive->op,
         tp_recv(side->endpoint, source_of(model, receive), receive->buffer, ROOM, receive->tag,
                 receive->ignore, receive->space, &receive->op));
    receive->waiting = first_waiting(model, receive, ANYONE) == NO_MATCH;
    if (!receive->waiting)
        take_waiting(model, receive);
}

static void probe(struct model *model, struct receive *receive, unsigned claim)
{
    struct side *side = model->side;
    bool present = first_waiting(model, receive, ANYONE) != NO_MATCH;
    tp_completion found;
    tp_message *claimed = NULL;
    EXPECT(side, present ? TP_OK : TP_NONE,
           tp_probe(side->endpoint, source_of(model, receive), receive->tag, receive->ignore,
                    receive->space | claim, &found, &claimed));
    if (!present)
        return;
    REQUIRE_EQUAL(side, found.length, model->messages[require_first(model, receive, &found)].length);
    if (claim) {
        struct iovec piece = {receive->buffer, ROOM};
        tp_layout layout = {.size = sizeof layout, .iov = &piece, .iov_count = 1};
        model->receive_count++;
        POST(side, &receive->op, tp_recv_claimed(claimed, &layout, 0, &receive->op));
        take_waiting(model, receive);
    }
}

static void cancel(struct model *model, struct receive *receive)
{
    EXPECT(model->side, receive->waiting ? TP_OK : TP_NONE, tp_cancel(model->side->endpoint, &receive->op));
    receive->waiting = false;
}

static void act(struct model *model)
{
    uint64_t choice = next_random(&model->script) % 16;
    if (choice == 0 && model->receive_count)
        cancel(model, &model->receives[next_random(&model->script) % model->receive_count]);
    else if (choice < 5)
        probe(model, draw_receive(model), choice < 3 ? TP_CLAIM : 0);
    else
        post_receive(model, draw_receive(model));
}

static void note_arrival(struct model *model, struct message *message)
{
    for (size_t i = 0; i < model->receive_count; i++) {
        struct receive *receive = &model->receives[i];
        if (receive->waiting && matches(receive, message)) {
            receive->waiting = false;
            receive->message = message - model->messages;
            return;
        }
    }
    message->waiting = true;
}

/* Every rank draws the same burst; one sends it. */
static void burst(struct model *model, size_t count)
{
    struct side *side = model->side;
    int sender = (int)random_below(side, (size_t)side->ranks);
    while (count--) {
        uint32_t number = (uint32_t)model->message_count++;
        struct message *message = &model->messages[number];
        size_t kind = random_below(side, 32);
        unsigned flags = !count ? TP_DELIVERED : kind < 4 ? TP_SYNC : 0;
        message->sender = sender;
        message->space = random_below(side, 8) ? 0 : TP_UNTAGGED;
        message->tag = draw_tag(model, &side->random);
        message->length = !count ? 0 : random_below(side, kind % 16 ? ROOM + 20 : 2 * side->large);
        if (side->rank == 0)
            note_arrival(model, message);
        if (side->rank != sender)
            continue;
        const void *bytes = filled(side, message->length, number);
        POST(side, &message->send,
             tp_send(side->peers[0], bytes, message->length, message->tag, number, message->space | flags,
                     &message->send));
        if (!count)
            await(side, &message->send);
    }
}

static void settle(struct model *model)
{
    struct side *side = model->side;
    for (size_t i = 0; i < model->message_count; i++)
        while (model->messages[i].waiting) {
            struct receive *receive = &model->receives[model->receive_count];
            *receive =
                (struct receive){.source = ANYONE, .space = model->messages[i].space, .ignore = ANY_TAG};
            post_receive(model, receive);
        }
    for (size_t i = 0; i < model->receive_count; i++) {
        struct receive *receive = &model->receives[i];
        const tp_completion *got = &receive->op.result;
        set_scene(side, "receive %zu, of tag %#" PRIx64 " ignoring %#" PRIx64, i, receive->tag,
                  receive->ignore);
        cancel(model, receive);
        if (receive->message == NO_MATCH) {
            await_status(side, &receive->op, TP_ERR_CANCELLED);
            continue;
        }
        const struct message *message = &model->messages[receive->message];
        await_status(side, &receive->op, message->length > ROOM ? TP_ERR_TRUNCATED : TP_OK);
        REQUIRE_EQUAL(side, got->data, receive->message);
        REQUIRE_EQUAL(side, got->length, message->length);
        REQUIRE(side,
                got->peer == side->peers[message->sender] && (message->space || got->tag == message->tag));
        require_filled(side, receive->buffer, got->length < ROOM ? got->length : ROOM, got->data);
    }
}

static void follows_model(struct side *side)
{
    size_t rounds = scaled(side, 96), most = rounds * LONGEST_BURST;
    struct model model = {.side = side,
                          .script = next_random(&side->random),
                          .messages = scratch(side, most * sizeof(struct message)),
                          .receives = scratch(side, (2 * most + 1) * sizeof(struct receive))};
    draw_masks(&model);
    for (size_t round = 0; round < rounds; round++) {
        /* Receives pile up in one third of the rounds, and messages in another. */
        size_t era = 3 * round / rounds;
        size_t actions = random_below(side, era == 1 ? LONGEST_BURST / 8 : LONGEST_BURST);
        set_scene(side, "round %zu", round);
        while (side->rank == 0 && actions--)
            act(&model);
        meet(side);
        burst(&model, 1 + random_below(side, era == 0 ? LONGEST_BURST / 8 : LONGEST_BURST));
        meet(side);
    }
    if (side->rank == 0)
        settle(&model);
    for (size_t i = 0; i < model.message_count; i++)
        await(side, &model.messages[i].send);
}

const struct rule model_rules[] = {
    {"model", "random receives, probes and cancels match as a plain list would", follows_model, .ranks = 3},
    {0}};
