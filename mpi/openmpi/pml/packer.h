/* Presents a buffer that has gaps, or is on a device, as a tp_layout. */
#ifndef PML_PACKER_H
#define PML_PACKER_H

#include "../common/typed_buffer.h"

#include <transport.h>

struct packer {
    union convertor convertor; /* constructed by the owner */
    size_t position;           /* packed bytes copied so far */
    /* The convertor packs whole elements, so one that a piece cuts through waits here. */
    unsigned char held[64];
    size_t held_start, held_end;
    struct iovec run; /* what unpack_by_runs() has yet to fill of one contiguous run */
};

/* The layout uses the packer and the datatype until its operation completes. */
tp_layout packer_for_send(struct packer *packer, const void *buffer, size_t count, ompi_datatype_t *type);
tp_layout packer_for_receive(struct packer *packer, void *buffer, size_t count, ompi_datatype_t *type);

#endif
