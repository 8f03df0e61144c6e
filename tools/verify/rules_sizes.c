/* Every length, alignment and layout arrives whole, and nothing beside the buffer is written. */
#include "side.h"

#include <stdio.h>
#include <string.h>

enum { GUARD = 64, GUARD_BYTE = 0xa5, LONGEST_HEADER = 64, MOST_PIECES = 1500 };

struct course {
    struct side *side;
    unsigned char *memory;
    uint64_t passes;
};

struct shape {
    size_t length, room;
    size_t send_offset, receive_offset;
};

static struct course start_course(struct side *side, size_t longest)
{
    return (struct course){.side = side, .memory = scratch(side, longest + 4 * GUARD)};
}

static void send_shape(struct course *course, struct shape shape, bool late)
{
    struct side *side = course->side;
    unsigned char *bytes = course->memory + shape.send_offset;
    struct op op;
    fill(bytes, shape.length, course->passes);
    if (!late)
        hear(side, side->peer);
    POST(side, &op, tp_send(side->peer, bytes, shape.length, course->passes, 0, 0, &op));
    if (late)
        tell(side, side->peer, 0);
    await(side, &op);
}

static void receive_shape(struct course *course, struct shape shape, bool late)
{
    struct side *side = course->side;
    unsigned char *buffer = course->memory + GUARD + shape.receive_offset;
    size_t kept = shape.length < shape.room ? shape.length : shape.room;
    struct op op;
    memset(buffer - GUARD, GUARD_BYTE, kept + 2 * GUARD);
    if (late)
        hear(side, side->peer);
    POST(side, &op, tp_recv(side->endpoint, side->peer, buffer, shape.room, course->passes, 0, 0, &op));
    if (!late)
        tell(side, side->peer, 0);
    await_status(side, &op, shape.length > shape.room ? TP_ERR_TRUNCATED : TP_OK);
    REQUIRE_EQUAL(side, op.result.length, shape.length);
    REQUIRE(side, op.result.buffer == buffer && op.result.tag == course->passes);
    require_filled(side, buffer, kept, course->passes);
    require_all(side, buffer - GUARD, GUARD, GUARD_BYTE);
    require_all(side, buffer + kept, GUARD, GUARD_BYTE);
}

/* Passes a message whose receive is posted first, and then one that arrives first. */
static void pass_shape(struct course *course, int sender, struct shape shape)
{
    for (int late = 0; late < 2; late++, course->passes++) {
        set_scene(course->side, "%zu bytes at offset %zu into %zu at offset %zu, receive posted %s",
                  shape.length, shape.send_offset, shape.room, shape.receive_offset, late ? "last" : "first");
        if (course->side->rank == sender)
            send_shape(course, shape, late);
        else
            receive_shape(course, shape, late);
    }
}

static void pass_around(struct course *course, int sender, size_t threshold, size_t below, size_t above)
{
    size_t step = course->side->plan->small && below > 2 ? 7 : 1;
    for (size_t length = threshold > below ? threshold - below : 0; length <= threshold + above;
         length += step)
        pass_shape(course, sender, (struct shape){.length = length, .room = length});
}

static void sizes(struct side *side)
{
    size_t longest = side->plan->small ? 256 * KIB : 4 * MIB;
    struct course course = start_course(side, longest + side->large);
    pass_around(&course, 0, TP_INJECT_MAX, TP_INJECT_MAX, LONGEST_HEADER);
    pass_around(&course, 1, side->frame_size, LONGEST_HEADER, 2);
    pass_around(&course, 0, 2 * side->frame_size, 2 * LONGEST_HEADER, 2);
    pass_around(&course, 1, side->eager_limit, 2, 2);
    for (size_t power = 512; power <= longest; power *= 2)
        pass_around(&course, 0, power, power <= 16 * KIB ? LONGEST_HEADER : 1, 1);
    for (size_t i = 0; i < scaled(side, 40); i++)
        pass_around(&course, 1, random_below(side, longest >> random_below(side, 8)), 0, 0);
}

static void unequal_limits(struct side *side)
{
    static const size_t limits[][2] = {{0, 70000}, {5000, 300}, {100000, 40000}};
    struct course course = start_course(side, 128 * KIB);
    for (size_t i = 0; i < LENGTH_OF(limits); i++) {
        char setting[64];
        snprintf(setting, sizeof setting, "TRANSPORT_EAGER_LIMIT=%zu", limits[i][side->rank]);
        open_endpoint(side, setting);
        connect_ranks(side);
        for (int sender = 0; sender < 2; sender++) {
            pass_around(&course, sender, limits[i][0], 2, 2);
            pass_around(&course, sender, limits[i][1], 2, 2);
            pass_around(&course, sender, TP_INJECT_MAX, 1, 1);
        }
        meet(side);
        close_endpoint(side);
    }
}

static void misaligned(struct side *side)
{
    struct course course = start_course(side, side->large);
    const size_t lengths[] = {1, 7, 33, 255, 4099, side->frame_size + 1, side->large};
    for (size_t i = 0; i < LENGTH_OF(lengths); i++)
        for (size_t offset = 1; offset <= scaled(side, 16); offset++)
            pass_shape(&course, 0, (struct shape){lengths[i], lengths[i], offset, random_below(side, GUARD)});
}

static void truncation(struct side *side)
{
    struct course course = start_course(side, side->large + 1);
    const size_t lengths[] = {1, 100, side->frame_size + 1, side->eager_limit + 1, side->large};
    for (size_t i = 0; i < LENGTH_OF(lengths); i++) {
        const size_t rooms[] = {0, 1, lengths[i] / 2, lengths[i] - 1, lengths[i] + 1};
        for (size_t j = 0; j < LENGTH_OF(rooms); j++)
            pass_shape(&course, 0, (struct shape){.length = lengths[i], .room = rooms[j]});
    }
}

/* A message spread over memory in one of three ways. */
enum spread { ONE_PIECE, MANY_PIECES, BY_FUNCTION, SPREADS };

struct spread_message {
    struct side *side;
    bool sending;
    size_t length, next_offset;
    unsigned char *packed, *memory;
    struct iovec pieces[MOST_PIECES], copied_list[MOST_PIECES];
    tp_layout layout;
};

static void copy_packed(void *state, size_t offset, void *bytes, size_t count)
{
    struct spread_message *message = state;
    REQUIRE(message->side, offset <= message->next_offset && count <= message->length - offset);
    message->next_offset = offset + count;
    if (message->sending)
        memcpy(bytes, message->packed + offset, count);
    else
        memcpy(message->packed + offset, bytes, count);
}

/* Cuts the message into pieces, some of them empty, with a guard byte after each. */
static void lay_out(struct spread_message *message, enum spread spread, uint64_t seed)
{
    size_t count = spread == MANY_PIECES ? 2 + next_random(&seed) % (MOST_PIECES - 1) : 1;
    unsigned char *next = memset(message->memory, GUARD_BYTE, message->length + count);
    for (size_t i = 0, left = message->length; i < count; i++) {
        size_t length = i + 1 < count ? next_random(&seed) % (2 * left / (count - i) + 1) : left;
        message->copied_list[i] = message->pieces[i] = (struct iovec){next, length};
        next += length + 1;
        left -= length;
    }
    message->next_offset = 0;
    message->layout = (tp_layout){.size = sizeof(tp_layout), .iov = message->copied_list, .iov_count = count};
    if (spread == BY_FUNCTION)
        message->layout = (tp_layout){
            .size = sizeof(tp_layout), .copy = copy_packed, .state = message, .length = message->length};
}

static void copy_pieces(struct spread_message *message)
{
    unsigned char *packed = message->packed;
    for (size_t i = 0; i < message->layout.iov_count; i++) {
        const struct iovec *piece = &message->pieces[i];
        memcpy(message->sending ? piece->iov_base : packed, message->sending ? packed : piece->iov_base,
               piece->iov_len);
        require_all(message->side, (char *)piece->iov_base + piece->iov_len, 1, GUARD_BYTE);
        packed += piece->iov_len;
    }
}

static void pass_spread(struct spread_message *message, bool late, uint64_t seed)
{
    struct side *side = message->side;
    struct op op;
    if (late != message->sending)
        hear(side, side->peer);
    if (message->sending) {
        fill(message->packed, message->length, seed);
        copy_pieces(message);
        POST(side, &op, tp_sendv(side->peer, &message->layout, 1, 0, 0, &op));
    } else {
        memset(message->packed, 0, message->length);
        POST(side, &op, tp_recvv(side->endpoint, side->peer, &message->layout, 1, 0, 0, &op));
    }
    memset(message->copied_list, 0, sizeof message->copied_list); /* the call has copied the list */
    if (late == message->sending)
        tell(side, side->peer, 0);
    await(side, &op);
    if (!message->sending) {
        REQUIRE_EQUAL(side, op.result.length, message->length);
        copy_pieces(message);
        require_filled(side, message->packed, message->length, seed);
    }
}

static void layouts(struct side *side)
{
    static const char *const names[] = {"one piece", "many pieces", "a function"};
    const size_t lengths[] = {0, 9, 3000, side->frame_size + 1, side->eager_limit, side->large};
    struct spread_message *message = scratch(side, sizeof *message);
    message->side = side;
    message->sending = side->rank == 0;
    message->packed = scratch(side, side->large);
    message->memory = scratch(side, side->large + MOST_PIECES);
    for (size_t i = 0; i < LENGTH_OF(lengths); i++)
        for (unsigned way = 0; way < 2 * SPREADS * SPREADS; way++) {
            enum spread from = way % SPREADS, into = way / SPREADS % SPREADS;
            uint64_t seed = next_random(&side->random);
            set_scene(side, "%zu bytes from %s into %s", lengths[i], names[from], names[into]);
            message->length = lengths[i];
            lay_out(message, message->sending ? from : into, seed + message->sending);
            pass_spread(message, way >= SPREADS * SPREADS, seed);
        }
}

const struct rule size_rules[] = {
    {"sizes", "every length around every threshold arrives whole", .play = sizes},
    {"unequal-limits", "so it does when the two sides' eager limits differ", unequal_limits,
     .starts_unopened = true},
    {"misaligned", "buffers may have any alignment", .play = misaligned},
    {"truncation", "a longer message fills the buffer and fails the receive alone", .play = truncation},
    {"layouts", "lists of pieces and copy functions mix freely", .play = layouts},
    {0}};
