/* Open MPI's blocking collectives, through memory that the ranks of a node share.
 *
 * Whether a call is ours or goes to Open MPI's module depends only on what all its ranks have in common.
 * Functions that return an int return an MPI error code. */
#ifndef COLL_COLL_H
#define COLL_COLL_H

#include "segment.h"

#include "../common/reduce.h"
#include "../common/typed_buffer.h"

#include "base/copy.h"

#include <ompi/mca/coll/coll.h>

enum {
    ACROSS_NODES_MAX = 8 << 10, /* bytes; Open MPI's algorithms for more spread the load over all ranks */
    EVERY_RANK = -1             /* as a root */
};

/* The groups into which a large node is split, so that no rank reads a slot of every other. */
struct groups {
    int count;    /* 0 if the node is not split */
    int own;      /* the index of this rank's group */
    int size;     /* of this rank's group */
    int *members; /* of this rank's group: indexes in the node, rising */
};

struct nodes {
    int count, own;
    int *leaders; /* their ranks, rising */
    int *of_rank;
};

#define FOR_EACH_COLLECTIVE(DO) DO(allgather) DO(allreduce) DO(alltoall) DO(barrier) DO(bcast) DO(reduce)
#define DECLARE_STOCK(name)                                                                                  \
    mca_coll_base_module_##name##_fn_t stock_##name;                                                         \
    mca_coll_base_module_t *stock_##name##_module;

/* One for each communicator. */
typedef struct coll_module {
    union {
        mca_coll_base_module_t base;
        char room[sizeof(mca_coll_base_module_t) + 8 * sizeof(void *)]; /* `base` grew within Open MPI 5.0 */
    };
    enum { UNTRIED, STOCK_ONLY, READY } state;
    unsigned calls;   /* while UNTRIED */
    uint64_t id;      /* of the set-up, the same on all its ranks */
    uint64_t members; /* a hash of the ranks' process names */
    struct segment segment;
    struct groups groups;
    struct nodes nodes;
    FOR_EACH_COLLECTIVE(DECLARE_STOCK)
} coll_module;

/* Calls the module that ours has displaced. */
#define CALL_STOCK(module, name, ...) (module)->stock_##name(__VA_ARGS__, (module)->stock_##name##_module)

struct reduction {
    MPI_Op op;
    ompi_datatype_t *element;
    const char *in;
    char *out;    /* may equal `in`; NULL on a rank that gets no result */
    size_t count; /* 0 for a barrier, which has neither operation nor element */
    size_t size;  /* as array_span() gives it */
    int root;
};

#pragma GCC visibility push(hidden)

/* ---- setup.c ---- */

/* Collective. Leaves the module READY on all ranks, or STOCK_ONLY on all. */
void coll_set_up(coll_module *module, ompi_communicator_t *comm);

/* Keeps what was set up as a spare, for a later communicator of the same ranks. */
void coll_retire(coll_module *module);

/* For the PML, before it closes its endpoint. */
void coll_free_spares(void);

/* Setting up costs as much as some dozens of small collectives, which most communicators never see. */
enum { CALLS_BEFORE_SETUP = 32 };

/* Counts a call that could be ours, and says whether it is. */
static inline bool coll_is_ready(coll_module *module, ompi_communicator_t *comm, bool urgent)
{
    if (OPAL_UNLIKELY(module->state == UNTRIED) && (urgent || ++module->calls > CALLS_BEFORE_SETUP))
        coll_set_up(module, comm);
    return module->state == READY;
}

/* ---- leaders.c: messages between one rank of each node, of at most ACROSS_NODES_MAX bytes ---- */

/* The index of the rank that acts for this node: the root if it is here, and otherwise the leader. */
int leaders_index(const coll_module *module, int root);

/* Replaces the node's result in `data` by that of all nodes, on the root's node or on every one. */
int leaders_reduce(const coll_module *module, const struct reduction *reduction, char *data);

/* The root gives `*size`, and the others get it. */
int leaders_bcast(const coll_module *module, int root, char *data, size_t *size);

/* ---- reductions.c and copies.c: as in ompi/mca/coll/coll.h ---- */

int coll_barrier(ompi_communicator_t *comm, mca_coll_base_module_t *base);
int coll_reduce(const void *in, void *out, int count, ompi_datatype_t *type, MPI_Op op, int root,
                ompi_communicator_t *comm, mca_coll_base_module_t *base);
int coll_allreduce(const void *in, void *out, int count, ompi_datatype_t *type, MPI_Op op,
                   ompi_communicator_t *comm, mca_coll_base_module_t *base);
int coll_bcast(void *buffer, int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
               mca_coll_base_module_t *base);
int coll_allgather(const void *in, int in_count, ompi_datatype_t *in_type, void *out, int out_count,
                   ompi_datatype_t *out_type, ompi_communicator_t *comm, mca_coll_base_module_t *base);
int coll_alltoall(const void *in, int in_count, ompi_datatype_t *in_type, void *out, int out_count,
                  ompi_datatype_t *out_type, ompi_communicator_t *comm, mca_coll_base_module_t *base);

#pragma GCC visibility pop
#endif
