/* The memory through which a communicator's ranks on one node run their collectives.
 *
 * The ranks go through the same numbered steps. A step has a row of slots, each with one writer, who fills
 * in a payload and then stamps the slot with the step's number. A short payload shares the stamp's cache
 * line. Longer ones lie in a ring, from which every rank computes the same place for the step. Ranks need
 * not be in the same step: a writer waits only until all have left the steps whose memory it reuses.
 *
 * After a failure, waits return at once, nothing more is stamped, and `error` stays set. */
#ifndef COLL_SEGMENT_H
#define COLL_SEGMENT_H

#include "../common/node.h"

#include <stdatomic.h>
#include <sys/param.h>

enum {
    LINE_PAIR = 2 * CACHE_LINE, /* CPUs fetch lines in pairs */
    ROWS = 64,                  /* and so the most steps by which a rank can run ahead */
    SHORT_PAYLOAD = LINE_PAIR - 2 * sizeof(uint64_t),
    RING_PER_RANK = 256 << 10,
    STEP_PER_RANK = RING_PER_RANK / 4, /* a step's payloads should average no more, so that steps overlap */
    RING_LEAST = 64 << 10,             /* see step_reserve() */
    STEPS_IN_RING = 16
};

struct slot {
    _Alignas(LINE_PAIR) _Atomic uint64_t step;
    uint64_t length; /* of the whole operation, as the writer sees it */
    char payload[SHORT_PAYLOAD];
};

struct counter {
    _Alignas(LINE_PAIR) _Atomic uint64_t value;
};

struct segment {
    ompi_communicator_t *comm;
    struct node node;
    int error;
    bool is_crowded; /* the host's ranks outnumber its CPUs */

    /* Shared. */
    void *memory;
    struct counter *failed;   /* nonzero once any rank has an error */
    struct counter *finished; /* by index in the node: the last step that the rank has left */
    struct counter *arrivals; /* ROWS rows of node.size, for the steps' own use; they leave them zero */
    struct slot *slots;       /* ROWS rows of slots_per_row() */
    char *ring;
    size_t ring_size;

    /* The present step. */
    uint64_t step;
    struct slot *row;
    char *payloads; /* slot 0's */
    ptrdiff_t stride;

    /* A position in the ring counts on from lap to lap. */
    uint64_t lap, head;    /* the position of the ring's first byte, and of the first free one */
    uint64_t oldest;       /* every rank is known to have left the steps before this one */
    uint64_t starts[ROWS]; /* of the latest steps */
};

#pragma GCC visibility push(hidden)

/* Collective over the communicator. Returns an MPI error code, and leaves `memory` NULL if the node's ranks
 * cannot share memory. segment_close() undoes it either way, and is not collective. */
int segment_open(struct segment *segment, ompi_communicator_t *comm);
void segment_close(struct segment *segment);

/* Ends this and all later collectives, on every rank of the node. Does nothing for MPI_SUCCESS. */
void segment_fail(struct segment *segment, int error);

/* The slow paths of the functions below. */
void segment_await(struct segment *segment, const _Atomic uint64_t *value, uint64_t least);
void segment_await_room(struct segment *segment);
void segment_fail_on_length(struct segment *segment, uint64_t ours, uint64_t theirs);

#pragma GCC visibility pop

/* Slot i is for the rank with that index. The others are for what a step derives from those. */
static inline size_t slots_per_row(const struct segment *segment)
{
    return 2 * (size_t)segment->node.size + 1;
}

static inline void step_begin(struct segment *segment)
{
    size_t row = ++segment->step % ROWS;
    if (OPAL_UNLIKELY(row == 0)) /* quick steps never poll, which would starve other operations */
        opal_progress();
    segment->row = &segment->slots[row * slots_per_row(segment)];
    segment->starts[row] = segment->head;
}

/* Gives `count` slots from `first` on a payload of `size` bytes each. All ranks call it alike, once a step.
 * Small steps use only the start of the ring, so that its other pages are never made. */
static inline void step_reserve(struct segment *segment, int first, int count, size_t size)
{
    if (size <= SHORT_PAYLOAD) {
        segment->payloads = (char *)segment->row + offsetof(struct slot, payload);
        segment->stride = sizeof(struct slot);
        return;
    }
    segment->stride = (ptrdiff_t)roundup(size, (size_t)LINE_PAIR);
    size_t total = (size_t)(count * segment->stride);
    if (segment->head - segment->lap + total >
        MIN(segment->ring_size, MAX(RING_LEAST, STEPS_IN_RING * total))) {
        /* Back to the ring's start. A short lap counts as a whole one. */
        segment->lap += segment->ring_size;
        segment->starts[segment->step % ROWS] = segment->head = segment->lap;
    }
    segment->payloads = segment->ring + (segment->head - segment->lap) - first * segment->stride;
    segment->head += total;
}

/* As step_reserve(), for slots whose writers all read each other. Two ranks trade places on each lap, so that
 * each writes the lines that it read last, which its cache already holds. */
static inline void step_reserve_for_exchange(struct segment *segment, int count, size_t size)
{
    step_reserve(segment, 0, count, size);
    if (count == 2 && size > SHORT_PAYLOAD && segment->lap / segment->ring_size % 2) {
        segment->payloads += segment->stride;
        segment->stride = -segment->stride;
    }
}

static inline char *step_payload(const struct segment *segment, int slot)
{
    return segment->payloads + slot * segment->stride;
}

static inline bool step_has_room(const struct segment *segment)
{
    return segment->step - segment->oldest < ROWS &&
           segment->head - segment->starts[segment->oldest % ROWS] <= segment->ring_size;
}

/* Comes before a rank's first write in a step. False after a failure, when it must not write. */
static inline bool step_may_write(struct segment *segment)
{
    if (OPAL_UNLIKELY(!step_has_room(segment)))
        segment_await_room(segment);
    return !segment->error;
}

static inline void step_stamp(struct segment *segment, int slot, size_t length)
{
    if (OPAL_UNLIKELY(segment->error))
        return;
    segment->row[slot].length = length;
    atomic_store_explicit(&segment->row[slot].step, segment->step, memory_order_release);
}

/* Waits for a slot's stamp, and returns its length. */
static inline size_t step_await_any(struct segment *segment, int slot)
{
    if (atomic_load_explicit(&segment->row[slot].step, memory_order_acquire) < segment->step)
        segment_await(segment, &segment->row[slot].step, segment->step);
    return segment->row[slot].length;
}

/* Waits for a slot's stamp, which must be for this length, and returns its payload. */
static inline const char *step_await(struct segment *segment, int slot, size_t length)
{
    size_t theirs = step_await_any(segment, slot);
    if (OPAL_UNLIKELY(theirs != length))
        segment_fail_on_length(segment, length, theirs);
    return step_payload(segment, slot);
}

/* A rank that has learnt that all have begun this step says so, and need not read their counters. */
static inline void step_end(struct segment *segment, bool all_have_begun)
{
    if (all_have_begun)
        segment->oldest = segment->step;
    atomic_store_explicit(&segment->finished[segment->node.index].value, segment->step, memory_order_release);
}

#endif
