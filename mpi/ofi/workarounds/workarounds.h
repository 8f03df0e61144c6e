/* Workarounds for faults in the MPIs' libfabric layers, which a job meets only because it uses this provider.
 * Each one applies only if that MPI is the provider's caller. docs/libfabric.md lists the faults. */
#ifndef OFI_WORKAROUNDS_H
#define OFI_WORKAROUNDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <transport.h>

struct domain;

/* ---- Open MPI 5 ---- */

/* Starts Open MPI's BTLs if `caller` is an address in a libfabric MTL that is starting without them. */
void openmpi_start_btls(const void *caller);

/* Wraps some of Open MPI's function tables, if `caller` is an address in its libfabric MTL. The MTL must
 * have been selected already. Calling again is harmless. */
void openmpi_install_workarounds(const void *caller, struct domain *domain);

/* How the libfabric MTL fills a tag, if `caller` is an address in it; otherwise all zero. */
tp_tag_format openmpi_tag_format(const void *caller);

/* Must precede the end of any domain. */
void openmpi_forget_domain(const struct domain *domain);

/* What the Open MPI call that this thread is in needs from the provider. */
extern _Thread_local struct openmpi_call {
    void *convertor;     /* the receive of a claimed message must end with openmpi_unpack() into this */
    bool discards;       /* a peek must drop every match, and then fail at once */
    bool signed_extrema; /* FI_MIN and FI_MAX must compare signed integers, though unsigned ones are named */
} openmpi_call;

void openmpi_unpack(void *convertor, void *bytes, size_t length);

/* ---- MPICH and Intel MPI ---- */

/* What a domain keeps about its caller. */
struct mpich_caller {
    unsigned tag_bits; /* the low bits of a libfabric tag that hold MPI's; 0 for any other caller */
    unsigned misses;
};

struct mpich_caller mpich_identify(const void *caller);

/* All zero for any other caller. */
tp_tag_format mpich_tag_format(const struct mpich_caller *mpich);

/* Whether this peek, which is for any source, must find nothing. */
bool mpich_delays_peek(struct mpich_caller *mpich, uint64_t tag, uint64_t ignore);

/* Whether a registration with this access must fail, so that the MPI runs its window on messages. */
bool mpich_refuses_region(const struct mpich_caller *mpich, uint64_t access);

#endif
