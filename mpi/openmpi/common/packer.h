/* Presents a buffer that has gaps, or is on a device, as a tp_layout. */
#ifndef COMMON_PACKER_H
#define COMMON_PACKER_H

#include "strided.h"
#include "typed_buffer.h"

#include <transport.h>

struct packer {
    /* A regular layout in host memory needs only these. */
    struct strided strided;
    void *base;

    union convertor convertor; /* constructed by the owner */
    size_t position;           /* packed bytes copied so far */
    /* The convertor packs whole elements, so one that a piece cuts through waits here. */
    unsigned char held[64];
    size_t held_start, held_end;
    /* For datatypes that the convertor gets wrong, it only lists the contiguous runs, and we copy those. */
    bool by_runs;
    struct iovec run; /* what is left of the present one */
};

#pragma GCC visibility push(hidden)

/* The layout uses the packer and the datatype until its operation completes. */
tp_layout packer_for_send(struct packer *packer, const void *buffer, size_t count, ompi_datatype_t *type);
tp_layout packer_for_receive(struct packer *packer, void *buffer, size_t count, ompi_datatype_t *type);

#pragma GCC visibility pop
#endif
