/* A buffer with its count and datatype, in host memory or on a device. */
#ifndef COMMON_TYPED_BUFFER_H
#define COMMON_TYPED_BUFFER_H

#include "strided.h"
#include "versions.h"

#include <ompi/datatype/ompi_datatype.h>
#include <opal/datatype/opal_convertor.h>

#pragma GCC visibility push(hidden)

struct typed_buffer {
    void *base;
    size_t count;
    ompi_datatype_t *type;
};

/* A CUDA-aware build of Open MPI 4.1 adds two pointers to the end of a convertor. */
union convertor {
    opal_convertor_t opal;
    char room[sizeof(opal_convertor_t) + 2 * sizeof(void *)];
};

/* has_device_support(), as it was when the PML opened. */
extern bool devices_in_use;

static inline struct typed_buffer bytes_at(const void *base, size_t size)
{
    return (struct typed_buffer){(void *)base, size, MPI_BYTE};
}

static inline size_t packed_size(struct typed_buffer buffer)
{
    return buffer.count * buffer.type->super.size;
}

static inline bool is_contiguous(const ompi_datatype_t *type, size_t count)
{
    return (type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
           ((type->super.flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) && count == 1) || !count || !type->super.size;
}

/* In integers, because MPI_BOTTOM is NULL. */
static inline void *first_byte(const void *base, const ompi_datatype_t *type)
{
    return (void *)((uintptr_t)base + (uintptr_t)type->super.true_lb);
}

bool is_on_device(const void *base);

/* Whether the CPU may copy the buffer as one piece, from first_byte() on. */
static inline bool is_plain_memory(const void *base, size_t count, const ompi_datatype_t *type)
{
    return is_contiguous(type, count) && !(devices_in_use && count && is_on_device(base));
}

/* Whether the buffer is a regular layout in host memory. If so, fills in `layout`. */
static inline bool buffer_is_strided(struct typed_buffer buffer, struct strided *layout)
{
    return strided_describe(buffer.type, buffer.count, layout) &&
           !(devices_in_use && is_on_device(first_byte(buffer.base, buffer.type)));
}

/* Readies a constructed convertor. */
void convertor_prepare(opal_convertor_t *convertor, struct typed_buffer buffer, bool packing);

void buffer_pack(struct typed_buffer buffer, void *packed);

/* `size` may be less than the buffer holds. */
void buffer_unpack(struct typed_buffer buffer, const void *packed, size_t size);

/* `from` may have less than `to` holds. */
void buffer_copy(struct typed_buffer from, struct typed_buffer to);

#pragma GCC visibility pop
#endif
