/* Regions, puts, gets, atomics and flushes. Rank 0 is the target. */
#include "side.h"

#include <string.h>

enum { READ_WRITE = TP_REMOTE_READ | TP_REMOTE_WRITE, GUARD = 64 };

/* A region of rank 0, as every rank knows it. */
struct target {
    unsigned char *memory; /* in the other ranks, a buffer of the same size */
    tp_region *region;
    uint64_t key, start;
};

static struct target expose(struct side *side, void *memory, size_t length, unsigned flags)
{
    struct target target = {.memory = memory};
    if (side->rank != 0) {
        target.key = hear(side, side->peer);
        target.start = hear(side, side->peer);
        return target;
    }
    tp_region_spec spec = {sizeof spec, memory, length, flags, .key = 42, .context = side->events};
    EXPECT(side, TP_OK, tp_register(side->endpoint, &spec, &target.region));
    REQUIRE(side, spec.key == 42 || !(flags & TP_CHOSEN_KEY));
    target.key = spec.key;
    target.start = flags & TP_VIRTUAL ? (uintptr_t)memory : 0;
    for (int rank = 1; rank < side->ranks; rank++) {
        tell(side, side->peers[rank], target.key);
        tell(side, side->peers[rank], target.start);
    }
    return target;
}

static void put_then_get(struct side *side, const struct target *target, size_t offset, size_t length)
{
    unsigned char *bytes = target->memory + offset;
    uint64_t seed = next_random(&side->random), address = target->start + offset;
    struct op op;
    set_scene(side, "%zu bytes at offset %zu", length, offset);
    if (side->rank == 0) {
        memset(bytes - GUARD, 0, length + 2 * GUARD);
        tell(side, side->peer, 0);
        hear(side, side->peer);
        require_filled(side, bytes, length, seed);
        require_all(side, bytes - GUARD, GUARD, 0);
        require_all(side, bytes + length, GUARD, 0);
        fill(bytes, length, ~seed);
        tell(side, side->peer, 0);
        hear(side, side->peer);
        return;
    }
    fill(bytes, length, seed);
    hear(side, side->peer);
    FINISH(side, TP_OK, &op, tp_put(side->peer, bytes, length, target->key, address, 0, 0, &op));
    memset(bytes, 0, length + GUARD);
    tell(side, side->peer, 0);
    hear(side, side->peer);
    FINISH(side, TP_OK, &op, tp_get(side->peer, bytes, length, target->key, address, 0, &op));
    require_filled(side, bytes, length, ~seed);
    require_all(side, bytes + length, GUARD, 0);
    tell(side, side->peer, 0);
}

static void puts_and_gets(struct side *side)
{
    const unsigned kinds[] = {
        0, TP_VIRTUAL, TP_CHOSEN_KEY | TP_KEEP_PINNED, TP_DIRECT_ACCESS | TP_VIRTUAL, TP_DIRECT_ACCESS, 0};
    size_t longest = side->large + scaled(side, 512 * KIB), size = longest + 3 * GUARD;
    const size_t lengths[] = {0, 1, 8, TP_INJECT_MAX + 1, 5000, side->eager_limit + 1, longest};
    for (size_t kind = 0; kind < LENGTH_OF(kinds); kind++) {
        void *memory = scratch(side, size);
        if (kind >= LENGTH_OF(kinds) - 2)
            EXPECT(side, TP_OK, tp_alloc(side->endpoint, size, &memory));
        struct target target = expose(side, memory, size, READ_WRITE | kinds[kind]);
        for (size_t i = 0; i < LENGTH_OF(lengths); i++)
            put_then_get(side, &target, GUARD + random_below(side, GUARD), lengths[i]);
        for (size_t below = 0; kind == 0 && below <= GUARD; below += side->plan->small ? 8 : 1)
            put_then_get(side, &target, GUARD, side->frame_size - below);
    }
}

static void require_refused(struct side *side, void *bytes, size_t length, uint64_t key, uint64_t address)
{
    struct op op;
    FINISH(side, TP_ERR_ACCESS, &op, tp_put(side->peer, bytes, length, key, address, 0, TP_SILENT, &op));
    FINISH(side, TP_ERR_ACCESS, &op, tp_get(side->peer, bytes, length, key, address, 0, &op));
}

static void try_access(struct side *side, const struct target *open, const struct target *readable,
                       const struct target *writable, size_t size)
{
    void *bytes = filled(side, size, 1);
    const size_t lengths[] = {8, size};
    uint64_t previous;
    struct op op;
    const struct target *const all[] = {open, readable, writable};
    /* A first use brings direct access, where there is any. */
    for (size_t i = 0; i < LENGTH_OF(all); i++) // NOLINT(bugprone-sizeof-expression)
        FINISH(side, TP_OK, &op,
               all[i] == writable ? tp_put(side->peer, bytes, 0, writable->key, 0, 0, 0, &op)
                                  : tp_get(side->peer, bytes, 0, all[i]->key, all[i]->start, 0, &op));
    for (size_t i = 0; i < LENGTH_OF(lengths); i++) {
        size_t length = lengths[i];
        set_scene(side, "%zu bytes", length);
        require_refused(side, bytes, length, open->key + 1, open->start);
        require_refused(side, bytes, length, open->key, open->start - 1);
        require_refused(side, bytes, length, open->key, open->start + size - length + 1);
        require_refused(side, bytes, length, readable->key, UINT64_MAX - length + 2);
        FINISH(side, TP_ERR_ACCESS, &op, tp_put(side->peer, bytes, length, readable->key, 0, 0, 0, &op));
        FINISH(side, TP_ERR_ACCESS, &op, tp_get(side->peer, bytes, length, writable->key, 0, 0, &op));
        require_filled(side, bytes, size, 1);
    }
    const tp_atomic_spec atomics[] = {
        {sizeof *atomics, TP_ATOMIC_ADD, 8, open->key + 1, open->start, .operand = 1},
        {sizeof *atomics, TP_ATOMIC_ADD, 8, open->key, open->start + size, .operand = 1},
        {sizeof *atomics, TP_ATOMIC_ADD, 8, readable->key, 0, .operand = 1},
        {sizeof *atomics, TP_ATOMIC_SWAP, 8, writable->key, 0, .operand = 1, .previous = &previous},
    };
    for (size_t i = 0; i < LENGTH_OF(atomics); i++)
        FINISH(side, TP_ERR_ACCESS, &op, tp_atomic(side->peer, &atomics[i], 0, &op));

    set_scene(side, "after a refused inject");
    INJECT(side, tp_put(side->peer, bytes, 8, readable->key, 0, 0, TP_INJECT, NULL));
    FINISH(side, TP_ERR_ACCESS, &op, tp_flush(side->peer, 0, &op));
    FINISH(side, TP_OK, &op, tp_flush(side->peer, 0, &op));
    FINISH(side, TP_OK, &op, tp_get(side->peer, bytes, size, readable->key, 0, 0, &op));
    require_all(side, bytes, size, 0);
}

static void guard_regions(struct side *side, unsigned flags)
{
    size_t size = side->large / 8 * 8;
    unsigned char *memory = scratch(side, size + 2 * GUARD);
    struct target open = expose(side, memory + GUARD, size, flags | READ_WRITE | TP_VIRTUAL | TP_CHOSEN_KEY);
    struct target readable = expose(side, memory + GUARD, size, flags | TP_REMOTE_READ);
    struct target writable = expose(side, memory + GUARD, size, flags | TP_REMOTE_WRITE);
    if (side->rank == 1) {
        try_access(side, &open, &readable, &writable, size);
        tell(side, side->peer, 0);
        return;
    }
    tp_region *region;
    tp_region_spec twin = {sizeof twin, memory, 1, READ_WRITE | TP_CHOSEN_KEY, .key = open.key};
    tp_region_spec everything = {sizeof everything, NULL, SIZE_MAX, .flags = READ_WRITE | TP_VIRTUAL};
    EXPECT(side, TP_ERR_KEY_IN_USE, tp_register(side->endpoint, &twin, &region));
    REQUIRE(side, tp_register(side->endpoint, &everything, &region) < 0);
    hear(side, side->peer);
    require_all(side, memory, size + 2 * GUARD, 0);
    EXPECT(side, TP_OK, tp_deregister(open.region));
}

static void guards_regions(struct side *side)
{
    guard_regions(side, 0);
    guard_regions(side, TP_DIRECT_ACCESS);
}

static void notifies(struct side *side)
{
    const size_t lengths[] = {0, 8, TP_INJECT_MAX, 5000, side->large};
    struct target target = expose(side, scratch(side, side->large + 8), side->large + 8, TP_REMOTE_WRITE);
    for (uint32_t i = 0; i < LENGTH_OF(lengths); i++) {
        size_t length = lengths[i];
        struct op op;
        set_scene(side, "%zu bytes", length);
        if (side->rank == 0) {
            tp_completion got = await_event(side);
            REQUIRE(side, got.flags & TP_REMOTE_PUT && got.context == side->events && got.peer == side->peer);
            REQUIRE(side, got.status == TP_OK && got.data == i && got.length == length);
            REQUIRE(side, got.buffer == target.memory + 8);
            require_filled(side, got.buffer, length, i);
            tell(side, side->peer, 0);
            continue;
        }
        fill(target.memory, length, i);
        if (length == TP_INJECT_MAX)
            INJECT(side,
                   tp_put(side->peer, target.memory, length, target.key, 8, i, TP_DATA | TP_INJECT, NULL));
        else
            FINISH(side, TP_OK, &op,
                   tp_put(side->peer, target.memory, length, target.key, 8, i, TP_DATA, &op));
        hear(side, side->peer);
    }
}

/* The target looks at its memory without polling again, so the flush alone must have put the bytes there. */
static void flushes(struct side *side)
{
    enum { PIECES = 24, INJECTED = 100 };
    size_t half = PIECES * side->large;
    struct target target = expose(side, scratch(side, 2 * half), 2 * half, READ_WRITE);
    unsigned char *own = target.memory + (side->rank ? 0 : half),
                  *other = target.memory + (side->rank ? half : 0);
    struct op op;
    fill(own, half, (uint64_t)side->rank);
    meet(side);
    for (size_t offset = 0; offset < half && side->rank == 1; offset += side->large) {
        INJECT(side, tp_put(side->peer, own + offset, INJECTED, target.key, offset, 0, TP_INJECT, NULL));
        POST(side, &op,
             tp_put(side->peer, own + offset + INJECTED, side->large - INJECTED, target.key,
                    offset + INJECTED, 0, TP_SILENT, NULL));
        POST(side, &op,
             tp_get(side->peer, other + offset, side->large, target.key, half + offset, TP_SILENT, NULL));
    }
    if (side->rank == 1)
        FINISH(side, TP_OK, &op, tp_flush(side->peer, 0, &op));
    meet(side);
    require_filled(side, other, half, (uint64_t)!side->rank);
}

static uint64_t model_atomic(const tp_atomic_spec *spec, uint64_t value)
{
    const uint64_t results[] = {
        [TP_ATOMIC_READ] = value,
        [TP_ATOMIC_ADD] = value + spec->operand,
        [TP_ATOMIC_SWAP] = spec->operand,
        [TP_ATOMIC_COMPARE_SWAP] = value == spec->expected ? spec->operand : value,
        [TP_ATOMIC_AND] = value & spec->operand,
        [TP_ATOMIC_OR] = value | spec->operand,
        [TP_ATOMIC_XOR] = value ^ spec->operand,
    };
    return results[spec->kind];
}

union word {
    uint32_t narrow;
    uint64_t wide;
};

/* Posts them all before awaiting any, so they are right only if they apply in order. */
static void apply_atomics(struct side *side, uint64_t key, unsigned width, uint64_t address)
{
    size_t count = scaled(side, 400);
    struct op *ops = scratch(side, count * sizeof *ops);
    union word *previous = scratch(side, count * sizeof *previous);
    union word *wanted = scratch(side, count * sizeof *wanted);
    uint64_t mask = UINT64_MAX >> (64 - 8 * width), value = 0;
    set_scene(side, "atomics of %u bytes", width);
    for (size_t i = 0; i < count; i++) {
        tp_atomic_spec spec = {.size = sizeof spec, .width = width, .key = key, .address = address};
        spec.kind = (tp_atomic_kind)random_below(side, TP_ATOMIC_XOR + 1);
        spec.operand = next_random(&side->random) & mask;
        spec.expected = value ^ random_below(side, 2);
        spec.previous = spec.kind == TP_ATOMIC_READ || random_below(side, 4) ? &previous[i] : NULL;
        POST(side, &ops[i], tp_atomic(side->peers[0], &spec, 0, &ops[i]));
        if (spec.previous && width == 4)
            wanted[i].narrow = (uint32_t)value;
        else if (spec.previous)
            wanted[i].wide = value;
        value = model_atomic(&spec, value) & mask;
    }
    await_all(side, ops, count);
    for (size_t i = 0; i < count; i++)
        REQUIRE_EQUAL(side, previous[i].wide, wanted[i].wide);
}

static void atomics(struct side *side)
{
    enum { STRIDE = 32 };
    struct target target = expose(side, scratch(side, 2 * STRIDE), 2 * STRIDE, READ_WRITE);
    uint64_t own = (uint64_t)side->rank * STRIDE;
    apply_atomics(side, target.key, 4, own + 4);
    apply_atomics(side, target.key, 8, own + 16);

    struct op op;
    tp_atomic_spec misaligned = {sizeof misaligned, TP_ATOMIC_ADD, 8, target.key, own + 9, .operand = 1};
    int status = CALL(side, tp_atomic(side->peers[0], &misaligned, 0, &op));
    if (status >= 0) {
        note_posted(side, &op, status, "a misaligned atomic");
        await_end(side, &op);
        REQUIRE(side, op.result.status < 0);
    }
    meet(side);
    for (size_t offset = 0; offset < 2 * STRIDE; offset += STRIDE) {
        require_all(side, target.memory + offset, 4, 0);
        require_all(side, target.memory + offset + 8, 8, 0);
        require_all(side, target.memory + offset + 24, 8, 0);
    }
}

static void contended(struct side *side)
{
    size_t count = scaled(side, 1000);
    atomic_ullong *counter;
    EXPECT(side, TP_OK, tp_alloc(side->endpoint, sizeof *counter, (void **)&counter));
    struct target target = expose(side, counter, sizeof *counter, READ_WRITE | TP_DIRECT_ACCESS);
    uint64_t previous = 0, least = 0;
    tp_atomic_spec spec = {sizeof spec, TP_ATOMIC_ADD, 8, target.key, .operand = 1, .previous = &previous};
    for (size_t i = 0; i < count; i++, least = previous + 1) {
        struct op op;
        FINISH(side, TP_OK, &op, tp_atomic(side->peers[0], &spec, 0, &op));
        REQUIRE(side, previous >= least);
        side->stage->notes[0] += previous;
    }
    for (int rank = 1; rank < side->ranks; rank++)
        if (side->rank == 0)
            hear(side, side->peers[rank]);
        else if (side->rank == rank)
            tell(side, side->peer, 0);
    if (side->rank == 0) {
        uint64_t total = count * (size_t)side->ranks;
        REQUIRE_EQUAL(side, *counter, total);
        REQUIRE_EQUAL(side, side->stage->notes[0], total * (total - 1) / 2);
    }
}

static void withdraw(struct side *side, struct target *target, size_t size, size_t polls)
{
    hear(side, side->peer);
    while (polls--)
        advance(side, 0);
    EXPECT(side, TP_OK, tp_deregister(target->region));
    memset(target->memory, 0xdd, size);
    tell(side, side->peer, 0);
    hear(side, side->peer);
    require_all(side, target->memory, size, 0xdd);
}

static void besiege(struct side *side, struct target *target, size_t size, unsigned char *fetched)
{
    enum { AT_ONCE = 6 };
    struct op ops[AT_ONCE];
    size_t piece = size / AT_ONCE;
    for (size_t i = 0; i < AT_ONCE; i++) {
        if (i % 2)
            POST(side, &ops[i],
                 tp_get(side->peer, fetched + i * piece, piece, target->key, i * piece, 0, &ops[i]));
        else
            POST(side, &ops[i],
                 tp_put(side->peer, target->memory, piece, target->key, i * piece, 0, 0, &ops[i]));
        if (i == 1)
            tell(side, side->peer, 0);
    }
    for (size_t i = 0; i < AT_ONCE; i++) {
        await_end(side, &ops[i]);
        if (ops[i].result.status != TP_OK)
            await_status(side, &ops[i], TP_ERR_ACCESS);
        else if (i % 2)
            require_all(side, fetched + i * piece, piece, 0x11);
    }
    hear(side, side->peer);
    require_refused(side, fetched, 8, target->key, 0);
    tell(side, side->peer, 0);
}

static void deregisters(struct side *side)
{
    size_t size = 6 * side->large + scaled(side, 2 * MIB);
    unsigned char *memory = scratch(side, size), *fetched = scratch(side, size);
    for (size_t round = 0; round < scaled(side, 16); round++) {
        memset(memory, side->rank ? 0x22 : 0x11, size);
        struct target target = expose(side, memory, size, READ_WRITE);
        set_scene(side, "deregistered after %zu polls", round * round / 4);
        if (side->rank == 0)
            withdraw(side, &target, size, round * round / 4);
        else
            besiege(side, &target, size, fetched);
    }
}

/* Each region lies in other memory than the last, under the same key. */
static void reuses_keys(struct side *side)
{
    enum { LENGTH = 5000, SIZE = LENGTH + 2 * GUARD };
    for (int round = 0; round < 4; round++) {
        void *memory = scratch(side, SIZE);
        if (round % 2)
            EXPECT(side, TP_OK, tp_alloc(side->endpoint, SIZE, &memory));
        struct target target = expose(side, memory, SIZE, READ_WRITE | TP_DIRECT_ACCESS | TP_CHOSEN_KEY);
        put_then_get(side, &target, GUARD, LENGTH);
        put_then_get(side, &target, GUARD, LENGTH);
        if (side->rank == 0) {
            withdraw(side, &target, SIZE, 0);
            continue;
        }
        tell(side, side->peer, 0);
        hear(side, side->peer);
        require_refused(side, memory, LENGTH, target.key, 0);
        tell(side, side->peer, 0);
    }
}

/* Replies with the request's bytes, over and over, plus the count of calls so far. Refuses
 * an empty request. */
static int count_and_echo(void *calls, const void *request, size_t length, void *reply, size_t reply_length)
{
    if (length == 0)
        return TP_ERR_ARGUMENT;
    unsigned char count = (*(unsigned char *)calls)++;
    for (size_t i = 0; i < reply_length; i++)
        ((unsigned char *)reply)[i] = (unsigned char)(((const unsigned char *)request)[i % length] + count);
    return TP_OK;
}

static void invokes(struct side *side)
{
    enum { KEY = 7, COUNT = 5 };
    const size_t lengths[COUNT] = {1, 300, side->frame_size, TP_INVOKE_MAX, 8};
    const size_t reply_lengths[COUNT] = {TP_INVOKE_MAX, 0, side->frame_size, TP_INVOKE_MAX, 1};
    tp_region *region;
    tp_region_spec spec = {sizeof spec, .flags = TP_CHOSEN_KEY, .key = KEY, .context = scratch(side, 1),
                           .handler = count_and_echo};
    EXPECT(side, TP_OK, tp_register(side->endpoint, &spec, &region));
    struct target plain = expose(side, NULL, 0, READ_WRITE);
    meet(side);
    struct op ops[COUNT];
    unsigned char *request = filled(side, TP_INVOKE_MAX, 1), *replies = scratch(side, COUNT * TP_INVOKE_MAX);
    for (size_t i = 0; i < COUNT; i++)
        POST(side, &ops[i],
             tp_invoke(side->peers[0], KEY, request, lengths[i], replies + i * TP_INVOKE_MAX,
                       reply_lengths[i], 0, &ops[i]));
    await_all(side, ops, COUNT);
    /* Both ranks call rank 0, so the count may rise by more than one. */
    for (size_t i = 0, least = 0; i < COUNT; i++, least++) {
        const unsigned char *reply = replies + i * TP_INVOKE_MAX;
        if (reply_lengths[i] == 0)
            continue;
        size_t count = (unsigned char)(reply[0] - request[0]);
        REQUIRE(side, count >= least && count < 2 * COUNT);
        least = count;
        for (size_t at = 0; at < reply_lengths[i]; at++)
            REQUIRE_EQUAL(side, reply[at], (unsigned char)(request[at % lengths[i]] + count));
    }
    FINISH(side, TP_ERR_ACCESS, ops, tp_invoke(side->peers[0], KEY, NULL, 0, replies, 8, 0, ops));
    FINISH(side, TP_ERR_ACCESS, ops, tp_invoke(side->peers[0], plain.key, request, 8, NULL, 0, 0, ops));
    meet(side);
    if (side->rank == 0)
        REQUIRE_EQUAL(side, *(unsigned char *)spec.context, 2 * COUNT);
}

const struct rule one_sided_rules[] = {
    {"put-get", "puts and gets of any length reach every kind of region", .play = puts_and_gets},
    {"access", "a wrong key, range or access fails that operation alone", .play = guards_regions},
    {"remote-put", "a put with data tells the target, once the bytes are there", .play = notifies},
    {"flush", "a flush completes after every earlier put and get", .play = flushes},
    {"atomics", "atomics of each kind and width apply in order", .play = atomics},
    {"contention", "several peers' atomics on one word each apply once", contended, .ranks = 3},
    {"deregister", "a deregistered region is never touched, even by transfers under way",
     .play = deregisters},
    {"revoke", "direct access ends with its region, and a reused key reaches the new one",
     .play = reuses_keys},
    {"invoke", "invocations run once and in order, and bring their replies", .play = invokes},
    {0}};
