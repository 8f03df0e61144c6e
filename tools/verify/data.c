/* Seeded numbers, and payloads that can be checked. */
#include "side.h"

#include <stdlib.h>
#include <string.h>

enum { SMALL_SCALE_DIVISOR = 8, FLOOD_COUNT = 32000, FLOOD_TAG = 0xf100d };

static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;

size_t scaled(const struct side *side, size_t count)
{
    return side->plan->small ? (count + SMALL_SCALE_DIVISOR - 1) / SMALL_SCALE_DIVISOR : count;
}

uint64_t next_random(uint64_t *state)
{
    unsigned short words[4];
    *state += GOLDEN_RATIO;
    uint64_t spread = (*state ^ *state >> 32) * GOLDEN_RATIO;
    memcpy(words, &spread, sizeof words);
    uint64_t high = (uint32_t)jrand48(words + 1);
    return high << 32 | (uint32_t)jrand48(words + 1);
}

size_t random_below(struct side *side, size_t bound)
{
    return (size_t)(next_random(&side->random) % bound);
}

void fill(void *bytes, size_t length, uint64_t seed)
{
    unsigned char *next = bytes;
    uint64_t word = next_random(&seed);
    for (; length >= sizeof word; length -= sizeof word, next += sizeof word, word += GOLDEN_RATIO)
        memcpy(next, &word, sizeof word);
    if (length)
        memcpy(next, &word, length);
}

void *filled(struct side *side, size_t length, uint64_t seed)
{
    void *bytes = scratch(side, length);
    fill(bytes, length, seed);
    return bytes;
}

void require_filled(struct side *side, const void *bytes, size_t length, uint64_t seed)
{
    const unsigned char *actual = bytes;
    uint64_t word = next_random(&seed);
    size_t offset = 0;
    for (; length - offset >= sizeof word && memcmp(actual + offset, &word, sizeof word) == 0;
         offset += sizeof word)
        word += GOLDEN_RATIO;
    for (const unsigned char *wanted = (const unsigned char *)&word; offset < length; offset++, wanted++)
        if (actual[offset] != *wanted)
            fail(side, CORRUPTS, "byte %zu of %zu is 0x%02x, not 0x%02x", offset, length, actual[offset],
                 *wanted);
}

void require_all(struct side *side, const void *bytes, size_t length, unsigned char value)
{
    const unsigned char *actual = bytes;
    for (size_t offset = 0; offset < length; offset++)
        if (actual[offset] != value)
            fail(side, CORRUPTS, "memory that had to stay untouched was written, at byte %zu of %zu", offset,
                 length);
}

void send_filled(struct side *side, tp_peer *peer, size_t length, uint64_t seed, unsigned flags)
{
    struct op op;
    void *bytes = malloc(length + 1);
    REQUIRE(side, bytes != NULL);
    fill(bytes, length, seed);
    FINISH(side, TP_OK, &op, tp_send(peer, bytes, length, seed, 0, flags, &op));
    explicit_bzero(bytes, length);
    free(bytes);
}

tp_completion receive_filled(struct side *side, tp_peer *peer, size_t length, uint64_t seed)
{
    struct op op;
    void *bytes = calloc(1, length + 1);
    REQUIRE(side, bytes != NULL);
    FINISH(side, TP_OK, &op, tp_recv(side->endpoint, peer, bytes, length, seed, 0, 0, &op));
    REQUIRE_EQUAL(side, op.result.length, length);
    require_filled(side, bytes, length, seed);
    free(bytes);
    return op.result;
}

struct flood start_flood(struct side *side)
{
    struct flood flood = {.count = scaled(side, FLOOD_COUNT)};
    const void *bytes = filled(side, TP_INJECT_MAX, FLOOD_TAG);
    flood.sends = scratch(side, flood.count * sizeof *flood.sends);
    for (struct op *op = flood.sends; op < flood.sends + flood.count; op++) {
        POST(side, op, tp_send(side->peer, bytes, TP_INJECT_MAX, FLOOD_TAG, 0, 0, op));
        if ((op - flood.sends) % 64 == 0)
            advance(side, 0);
    }
    return flood;
}

void receive_flood(struct side *side)
{
    for (size_t i = 0; i < scaled(side, FLOOD_COUNT); i++)
        receive_filled(side, side->peer, TP_INJECT_MAX, FLOOD_TAG);
}
