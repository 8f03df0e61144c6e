/* Gives each MPI_Comm_idup of Open MPI tags of its own, on the components and on the libfabric provider.
 *
 * Open MPI tags a communicator's nonblocking collectives in the order in which they start. An idup starts
 * several on its parent, each when the last has ended. So if it overlaps another idup or nonblocking
 * collective, the ranks number them differently, and hang. Here each idup runs on a shallow copy of its
 * parent instead, and the PML or provider replaces the upper half of that copy's tags. */
#ifndef IDUP_IDUP_H
#define IDUP_IDUP_H

#include <stddef.h>
#include <stdint.h>

/* The upper 16 bits of a tag. */
#define IDUP_PREFIX_MASK 0xffff0000U

struct idup_copy {
    void *original;
    uint32_t tag_prefix; /* the same on every rank, and used by nothing else on the original */
    size_t local_comm_offset;
};

/* What the components and the provider each do their own way. */
struct idup_hooks {
    /* Where an intercommunicator keeps the intracommunicator of its local group; 0 for any other. */
    size_t (*local_comm_offset)(void *comm);
    /* Both may be NULL. The first runs on each new copy, and the second before it is freed. */
    void (*prepare)(void *copy, uint32_t tag_prefix);
    void (*dispose)(void *copy);
};

/* Takes effect for the life of the process, and only the first time. The classes are those of
 * ompi_comm_idup_with_info_context_t and ompi_communicator_t. Does nothing if the first is NULL or has an
 * unknown layout, as in a debugging build. */
void idup_install(void *idup_class, void *communicator_class, const struct idup_hooks *hooks);

/* NULL unless `comm` is a copy. */
const struct idup_copy *idup_as_copy(const void *comm);

#endif
