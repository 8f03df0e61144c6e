#include "segment.h"

#include "../pml/pml.h"

#include <inttypes.h>
#include <ompi/mca/coll/base/coll_tags.h>
#include <sched.h>
#include <stdio.h>
#include <sys/sysinfo.h>

enum {
    LOADS_BEFORE_POLLING = 2048, /* longer than a line takes from a distant cache */
    YIELDS_BEFORE_POLLING = 4,
    POLLS_PER_PROBE = 512,
    POLLS_PER_CHECK = 1 << 16
};

int segment_open(struct segment *segment, ompi_communicator_t *comm)
{
    *segment = (struct segment){.comm = comm, .oldest = 1};
    int error = node_find(comm, &segment->node);
    if (error)
        return error;
    size_t ranks = (size_t)segment->node.size, counters = 1 + ranks + ROWS * ranks,
           slots = ROWS * slots_per_row(segment);
    segment->is_crowded = MAX(segment->node.size, (int)opal_process_info.num_local_peers + 1) > get_nprocs();
    segment->ring_size = ranks * RING_PER_RANK;
    segment->memory = node_share_memory(comm, &segment->node,
                                        counters * sizeof(struct counter) + slots * sizeof(struct slot) +
                                            segment->ring_size);
    if (segment->memory) {
        segment->failed = segment->memory;
        segment->finished = segment->failed + 1;
        segment->arrivals = segment->finished + ranks;
        segment->slots = (struct slot *)(segment->failed + counters);
        segment->ring = (char *)(segment->slots + slots);
    }
    return MPI_SUCCESS;
}

void segment_close(struct segment *segment)
{
    if (segment->memory && pml_endpoint)
        tp_free(pml_endpoint, segment->memory);
    node_free(&segment->node);
    *segment = (struct segment){0};
}

void segment_fail(struct segment *segment, int error)
{
    if (error && !segment->error) {
        segment->error = error;
        segment->failed->value = 1;
    }
}

void segment_fail_on_length(struct segment *segment, uint64_t ours, uint64_t theirs)
{
    if (segment->error)
        return;
    char sentence[200];
    snprintf(sentence, sizeof sentence,
             "the ranks disagree on a collective: this one gave %" PRIu64 " bytes, and another %" PRIu64,
             ours, theirs);
    pml_report(sentence);
    segment_fail(segment, MPI_ERR_TRUNCATE);
}

/* A probe that names a dead rank fails. The node's leader has a link to every rank, and tells the others. */
static void look_for_dead_ranks(struct segment *segment)
{
    if (segment->failed->value)
        segment_fail(segment, MPI_ERR_OTHER);
    for (int i = 0; i < segment->node.size && !segment->error; i++) {
        int rank = segment->node.ranks[i];
        if (i != segment->node.index && known_peer(segment->comm, rank))
            segment_fail(segment, pml_iprobe(rank, MCA_COLL_BASE_TAG_BARRIER, segment->comm, &(int){0},
                                             MPI_STATUS_IGNORE));
    }
}

static bool has_reached(const _Atomic uint64_t *value, uint64_t least)
{
    return atomic_load_explicit(value, memory_order_acquire) >= least;
}

void segment_await(struct segment *segment, const _Atomic uint64_t *value, uint64_t least)
{
    for (int tries = segment->is_crowded ? YIELDS_BEFORE_POLLING : LOADS_BEFORE_POLLING; tries; tries--) {
        if (has_reached(value, least))
            return;
        __builtin_prefetch((const char *)value + CACHE_LINE); /* the rest of a slot */
        if (segment->is_crowded)
            sched_yield();
    }
    for (unsigned polls = 1; !segment->error && !has_reached(value, least); polls++) {
        pml_spin();
        if (polls % POLLS_PER_CHECK == 0)
            look_for_dead_ranks(segment);
        if (polls % POLLS_PER_PROBE == 0) /* by which `transportctl status` sees the collective */
            pml_iprobe(MPI_ANY_SOURCE, MCA_COLL_BASE_TAG_BARRIER, segment->comm, &(int){0},
                       MPI_STATUS_IGNORE);
    }
}

void segment_await_room(struct segment *segment)
{
    while (!segment->error && !step_has_room(segment)) {
        uint64_t least = UINT64_MAX;
        for (int i = 0; i < segment->node.size; i++) {
            segment_await(segment, &segment->finished[i].value, segment->oldest);
            uint64_t finished = atomic_load_explicit(&segment->finished[i].value, memory_order_acquire);
            least = MIN(least, finished);
        }
        segment->oldest = least + 1;
    }
}
