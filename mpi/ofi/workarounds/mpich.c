/* Faults of MPICH and of Intel MPI, which derives from it. */
#include "../fabric.h"
#include "library.h"
#include "workarounds.h"

enum {
    MPICH_TAG_BITS = 31, /* the context id follows */
    INTEL_TAG_BITS = 20,
    MPICH_ACK_BIT = 51,
    INTEL_ACK_BIT = 60,
    COLLECTIVE_CONTEXT = 1, /* in a context id: no user's probe has it */
    INCOMING_EDGES_TAG = 26,
    OUTGOING_EDGES_TAG = 27, /* MPIR_TOPO_A_TAG and MPIR_TOPO_B_TAG */
    MISSES = 64
};

struct mpich_caller mpich_identify(const void *caller)
{
    if (!in_same_library(caller, library_symbol(caller, "MPIR_Err_create_code")))
        return (struct mpich_caller){0};
    bool is_intel = library_symbol(caller, "I_MPI_Check_image_status");
    return (struct mpich_caller){.tag_bits = is_intel ? INTEL_TAG_BITS : MPICH_TAG_BITS};
}

/* A context id has 16 bits, of which the low four tell a communicator's uses apart. */
tp_tag_format mpich_tag_format(const struct mpich_caller *mpich)
{
    if (!mpich->tag_bits)
        return (tp_tag_format){0};
    return (tp_tag_format){.tag = (UINT64_C(1) << mpich->tag_bits) - 1,
                           .communicator = UINT64_C(0xfff0) << mpich->tag_bits,
                           .collective = (uint64_t)COLLECTIVE_CONTEXT << mpich->tag_bits,
                           .acknowledgement =
                               UINT64_C(1)
                               << (mpich->tag_bits == INTEL_TAG_BITS ? INTEL_ACK_BIT : MPICH_ACK_BIT)};
}

/* MPI_Dist_graph_create probes for a message from any source, and then receives from any source with the
 * probed length. Between the two it polls its shared memory once. If the probe found a message of ours and
 * that poll finds a local one, such as the rank's own, the receive takes the local one, and edges are
 * miscounted. So these probes miss for a while, during which the MPI empties its shared-memory queue. */
bool mpich_delays_peek(struct mpich_caller *mpich, uint64_t tag, uint64_t ignore)
{
    uint64_t mpi_tag = (tag | ignore) & ((UINT64_C(1) << mpich->tag_bits) - 1);
    if ((mpi_tag != INCOMING_EDGES_TAG && mpi_tag != OUTGOING_EDGES_TAG) ||
        !(tag >> mpich->tag_bits & COLLECTIVE_CONTEXT))
        return false;
    mpich->misses = (mpich->misses + 1) % (MISSES + 1);
    return mpich->misses != 0;
}

/* On libfabric's RMA, a put that is shorter than its target type sends bytes from beyond the origin's buffer.
 * MPICH falls back to messages for a window that cannot be registered, though Intel MPI does not. Only
 * windows ask for both kinds of access, so long messages are still read directly. */
bool mpich_refuses_region(const struct mpich_caller *mpich, uint64_t access)
{
    return mpich->tag_bits == MPICH_TAG_BITS && (access & FI_REMOTE_READ) && (access & FI_REMOTE_WRITE) &&
           !info_allows_mpich_rma();
}
