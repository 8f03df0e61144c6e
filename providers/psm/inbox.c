#include "inbox.h"

#include <stdlib.h>
#include <string.h>

/* Credits bound what a correct peer can queue. The limit of 1 GiB guards against the others. */
enum { CHUNK_BYTES = 2 * PACKET_MAX + 256, CHUNKS_MAX = 65536 };

struct chunk {
    atomic_size_t filled;
    _Atomic(struct chunk *) next; /* once set, `filled` is final */
    _Alignas(struct packet) unsigned char bytes[CHUNK_BYTES];
};

static size_t packet_size(size_t length)
{
    return sizeof(struct packet) + ((length + 7) & ~(size_t)7);
}

static struct chunk *new_chunk(struct inbox *inbox)
{
    struct chunk *chunk = atomic_exchange(&inbox->spare, NULL);
    if (!chunk) {
        if (inbox->chunk_count >= CHUNKS_MAX || !(chunk = malloc(sizeof *chunk)))
            return NULL;
        inbox->chunk_count++;
    }
    atomic_init(&chunk->filled, 0);
    atomic_init(&chunk->next, NULL);
    return chunk;
}

static void retire_chunk(struct inbox *inbox, struct chunk *chunk)
{
    struct chunk *surplus = atomic_exchange(&inbox->spare, chunk);
    if (surplus) {
        free(surplus);
        inbox->chunk_count--;
    }
}

bool inbox_init(struct inbox *inbox)
{
    inbox->reading = inbox->writing = new_chunk(inbox);
    return inbox->reading;
}

void inbox_put(struct inbox *inbox, uint64_t header, void *source, const void *payload, size_t length)
{
    if (length > PACKET_MAX)
        return;
    struct chunk *chunk = inbox->writing;
    size_t offset = atomic_load_explicit(&chunk->filled, memory_order_relaxed);
    if (offset + packet_size(length) > CHUNK_BYTES) {
        if (!(chunk = new_chunk(inbox)))
            return;
        atomic_store_explicit(&inbox->writing->next, chunk, memory_order_release);
        inbox->writing = chunk;
        offset = 0;
    }
    struct packet *packet = (struct packet *)(chunk->bytes + offset);
    *packet = (struct packet){header, source, length};
    if (length)
        memcpy(packet->payload, payload, length);
    atomic_store_explicit(&chunk->filled, offset + packet_size(length), memory_order_release);
}

const struct packet *inbox_take(struct inbox *inbox)
{
    for (;;) {
        struct chunk *chunk = inbox->reading;
        struct chunk *next = atomic_load_explicit(&chunk->next, memory_order_acquire);
        if (inbox->read_offset < atomic_load_explicit(&chunk->filled, memory_order_acquire)) {
            const struct packet *packet = (const struct packet *)(chunk->bytes + inbox->read_offset);
            inbox->read_offset += packet_size(packet->length);
            return packet;
        }
        if (!next)
            return NULL;
        inbox->reading = next;
        inbox->read_offset = 0;
        retire_chunk(inbox, chunk);
    }
}

bool inbox_is_empty(const struct inbox *inbox)
{
    return inbox->read_offset == inbox->reading->filled && !inbox->reading->next;
}
