/* Packets on their way from libpsm2's handler to one port. The handler runs on any thread, under the
 * library's lock, and may not send; so it only queues, and the port's own thread does the rest. */
#ifndef PSM_INBOX_H
#define PSM_INBOX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PACKET_MAX = 8192 }; /* payload bytes */

struct packet {
    uint64_t header;
    void *source; /* a psm2_epaddr_t */
    size_t length;
    unsigned char payload[];
};

struct chunk;

/* One writer and one reader at a time, without a lock. */
struct inbox {
    struct chunk *writing, *reading;
    size_t read_offset;
    _Atomic(struct chunk *) spare;
    atomic_size_t chunk_count;
};

bool inbox_init(struct inbox *inbox);

/* Drops the packet where memory is short, which its link then sees as a gap. */
void inbox_put(struct inbox *inbox, uint64_t header, void *source, const void *payload, size_t length);

bool inbox_is_empty(const struct inbox *inbox);

/* The oldest packet, valid until the next call, or NULL. */
const struct packet *inbox_take(struct inbox *inbox);

#endif
