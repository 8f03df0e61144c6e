/* Presents a buffer whose datatype has gaps as a tp_layout. */
#ifndef PML_PACKER_H
#define PML_PACKER_H

#include <ompi_config.h>

#include <ompi/datatype/ompi_datatype.h>
#include <opal/datatype/opal_convertor.h>
#include <transport.h>

struct packer {
    opal_convertor_t convertor; /* constructed by the owner */
    size_t position;            /* packed bytes copied so far */
    /* The convertor packs whole elements, so one that a piece cuts through waits here. */
    unsigned char held[64];
    size_t held_start, held_end;
    struct iovec run; /* what unpack_by_runs() has yet to fill of one gapless stretch */
};

/* The layout uses the packer and the datatype until its operation completes. */
tp_layout packer_for_send(struct packer *packer, const void *buffer, size_t count, ompi_datatype_t *type);
tp_layout packer_for_receive(struct packer *packer, void *buffer, size_t count, ompi_datatype_t *type);

static inline bool is_one_piece(const ompi_datatype_t *type, size_t count)
{
    return (type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
           ((type->super.flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) && count == 1) || !count || !type->super.size;
}

/* In integers, because MPI_BOTTOM is NULL. */
static inline void *first_byte(const void *buffer, const ompi_datatype_t *type)
{
    return (void *)((uintptr_t)buffer + (uintptr_t)type->super.true_lb);
}

#endif
