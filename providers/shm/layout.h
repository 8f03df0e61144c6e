/* What lies in shared memory. docs/shm.md draws it.
 *
 * An endpoint owns a segment, which its peers map:
 *
 *     doorbell | a channel for each link | the pool | a reserve for each link
 *
 * All that an endpoint sends is in its own segment. A peer may write anything there at any time, so each
 * value is read once and checked before it is used. */
#ifndef PROVIDERS_SHM_LAYOUT_H
#define PROVIDERS_SHM_LAYOUT_H

#include <stdatomic.h>
#include <stdint.h>

enum {
    LAYOUT_VERSION = 2, /* changes with this file and with struct control */
    LINE = 64,
    LINE_PAIR = 128, /* CPUs fetch adjacent cache lines together */
    FRAME_SIZE = 6 << 10,
    HOME_SLOTS = 16, /* in a channel's own ring; a busy link moves to a longer one in the pool */
    SLOTS_MAX = 256,
    DOORBELL_WORDS = 4,
    CHANNELS_PER_WORD = 63,
    CHANNELS_MAX = DOORBELL_WORDS * CHANNELS_PER_WORD
};

/* In each word of a doorbell, above the channels' bits: the owner may be asleep. */
#define DOORBELL_ARMED (UINT64_C(1) << CHANNELS_PER_WORD)

/* A stamp's low byte is the length of the frame in the slot, or one of these. */
enum { STAMP_JUMP = 0xfe, STAMP_ELSEWHERE = 0xff, STAMP_KIND_BITS = 8 };

/* One entry of a ring. A frame that fits shares its cache line with the stamp that announces it. */
struct slot {
    _Atomic uint32_t stamp; /* see stamp_of() */
    union {
        char frame[LINE - sizeof(uint32_t)];
        /* With STAMP_ELSEWHERE, the frame's place and length. With STAMP_JUMP, the next ring's place and its
         * number of slots. */
        struct {
            _Atomic uint32_t offset, length;
            _Atomic uint32_t timed; /* 0, or 1 plus the index in read_cost that the receiver is to measure */
        };
    };
};

enum { IN_SLOT_MAX = sizeof((struct slot *)0)->frame };

/* The stamp of a link's slot number `count`, without its low byte. */
static inline uint32_t stamp_of(uint32_t count)
{
    return (count + 1) << STAMP_KIND_BITS;
}

enum store_kind { STORE_PLAIN, STORE_STRING, STORE_STREAMING, STORE_KINDS };
/* Packing costs more than copying, so the stores of the two are timed apart. */
enum source_kind { SOURCE_BYTES, SOURCE_PACKED, SOURCE_KINDS };

/* The events for which a channel's owner wants its doorbell rung. */
enum { RING_FOR_FRAMES = 1 << 0, RING_FOR_ROOM = 1 << 1 };

/* How to open a memory file through its owner's /proc/PID/fd. */
struct file_name {
    int32_t fd;     /* -1 if it is not on offer that way */
    uint32_t inode; /* its low bits, which show that the descriptor has not been reused */
};

/* Names memory of a process, and travels as a tp_window. */
struct remote_key {
    uint64_t buffer;  /* the id of an exported buffer, or 0 */
    uint64_t address; /* in that buffer, or else in the process */
    struct file_name file;
};

enum { COPY_NONE, COPY_OFFERED, COPY_TAKEN, COPY_DONE, COPY_REFUSED };

/* The half of a copy that its owner offers to the peer: see cooperative.c. */
struct shared_copy {
    _Atomic uint32_t state;
    uint32_t to_helper; /* the direction */
    struct remote_key owners, helpers;
    uint64_t length;
};

/* One side's half of a link. The peer writes only `attachment` and `copy.state`. */
struct channel {
    _Alignas(LINE_PAIR) _Atomic uint32_t consumed; /* how many of the peer's slots */

    /* The peer reads this line with every frame, so it seldom changes. */
    _Alignas(LINE_PAIR) _Atomic uint32_t ring_for;
    _Atomic uint32_t said_goodbye;
    _Atomic uint32_t revocations; /* of direct access */
    _Atomic uint32_t read_cost[SOURCE_KINDS * STORE_KINDS];
    _Atomic uint32_t cma_fails; /* this side cannot use cross-memory attach */
    /* A value in this side's own memory, which proves that a pid is still its process; 0 once closed. */
    _Atomic uint64_t pid_proof_address, pid_proof;
    /* An even serial number while the channel is on offer; the peer adds 1 when it maps the segment, and
     * stores 0 when it is done with the channel. */
    _Atomic uint64_t attachment;

    _Alignas(LINE_PAIR) struct shared_copy copy;
    _Atomic uint32_t writing; /* this side is writing to the peer's memory */

    _Alignas(LINE_PAIR) struct slot home_ring[HOME_SLOTS];
};

struct segment_head {
    _Alignas(LINE_PAIR) _Atomic uint64_t doorbell[DOORBELL_WORDS];
    struct channel channels[];
};

#endif
