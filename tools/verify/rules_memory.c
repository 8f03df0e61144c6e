/* Memory that a provider may map, register or remember. */
#include "side.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Rank 0 sends from `memory`, and rank 1 receives into its own. */
static void pass_through(struct side *side, unsigned char *memory, size_t length, uint64_t seed)
{
    struct op op;
    set_scene(side, "%zu bytes", length);
    if (side->rank == 0) {
        fill(memory, length, seed);
        FINISH(side, TP_OK, &op, tp_send(side->peer, memory, length, seed, 0, 0, &op));
        memset(memory, 0, length);
    } else {
        FINISH(side, TP_OK, &op, tp_recv(side->endpoint, side->peer, memory, length, seed, 0, 0, &op));
        require_filled(side, memory, length, seed);
    }
}

static void pass_parts(struct side *side, unsigned char *memory, size_t size)
{
    pass_through(side, memory, size, next_random(&side->random));
    for (size_t i = 0; i < scaled(side, 12); i++) {
        size_t length = random_below(side, size >> random_below(side, 6));
        size_t offset = random_below(side, size - length);
        pass_through(side, memory + offset, length, next_random(&side->random));
    }
}

static size_t bulk_size(const struct side *side)
{
    return side->large + scaled(side, 512 * KIB);
}

static void allocator(struct side *side)
{
    size_t size = bulk_size(side);
    unsigned char *plain = scratch(side, size);
    for (unsigned round = 0; round < 6; round++) {
        void *memory, *neighbour;
        bool allocated = (round % 3 + 1) >> side->rank & 1;
        EXPECT(side, TP_OK, tp_alloc(side->endpoint, size, &memory));
        EXPECT(side, TP_OK, tp_alloc(side->endpoint, 1, &neighbour));
        REQUIRE_EQUAL(side, (uintptr_t)memory % (uintptr_t)sysconf(_SC_PAGESIZE), 0);
        require_all(side, memory, size, 0);
        pass_parts(side, allocated ? memory : plain, size);
        EXPECT(side, TP_OK, tp_free(side->endpoint, memory));
    }
}

static void *map_at(struct side *side, void *address, size_t size)
{
    void *memory = mmap(address, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    REQUIRE(side, memory != MAP_FAILED);
    return memory;
}

static void remapped(struct side *side)
{
    size_t size = bulk_size(side);
    unsigned char *memory = map_at(side, NULL, size);
    for (unsigned round = 0; round < 6; round++) {
        tp_region_spec spec = {.size = sizeof spec, .base = memory, .length = size, .flags = TP_KEEP_PINNED};
        tp_region *region = NULL;
        if (round % 3)
            EXPECT(side, TP_OK, tp_register(side->endpoint, &spec, &region));
        pass_parts(side, memory, size);
        if (region)
            EXPECT(side, TP_OK, tp_deregister(region));
        map_at(side, memory, size);
    }
    munmap(memory, size);
}

static void read_only(struct side *side)
{
    size_t size = bulk_size(side);
    struct op op;
    if (side->rank == 1) {
        receive_filled(side, side->peer, size, 1);
        return;
    }
    void *memory = map_at(side, NULL, size);
    fill(memory, size, 1);
    REQUIRE_EQUAL(side, mprotect(memory, size, PROT_READ), 0);
    FINISH(side, TP_OK, &op, tp_send(side->peer, memory, size, 1, 0, 0, &op));
    munmap(memory, size);
}

const struct rule memory_rules[] = {
    {"allocator", "tp_alloc's memory is zeroed and aligned, and any part of it travels", .play = allocator},
    {"remapped", "new memory at an old address is never sent stale, pinned or not", .play = remapped},
    {"read-only", "memory that cannot be written can be sent", .play = read_only},
    {0}};
