/* Regular layouts: one block of bytes, repeated at a few nested strides. Vectors, subarrays and resized types
 * are regular. Everything here is for host memory, keeps no state, and may run on any thread. */
#ifndef COMMON_STRIDED_H
#define COMMON_STRIDED_H

#include <ompi/datatype/ompi_datatype.h>

enum { STRIDED_LEVELS_MAX = 4 };

/* A layout holds no pointer, so it may be sent to another process. */
struct strided {
    ptrdiff_t offset; /* of the first byte packed, from the buffer's base */
    size_t block;     /* bytes; never 0 */
    size_t depth;     /* levels in use; 0 for a contiguous buffer */
    struct strided_level {
        size_t count;             /* at least 2 */
        ptrdiff_t stride;         /* bytes; may be negative or 0 */
    } levels[STRIDED_LEVELS_MAX]; /* the innermost first */
};

#pragma GCC visibility push(hidden)

/* Describes `count` elements of a committed datatype. False if they are empty or not regular. */
bool strided_describe(const ompi_datatype_t *type, size_t count, struct strided *out);

/* These copy `count` bytes, from `offset` of the packed data on, which must all lie within the layout. They
 * write no gap, and read nothing outside the span of the blocks concerned. */
void strided_pack(const struct strided *layout, const void *base, size_t offset, void *bytes, size_t count);
void strided_unpack(const struct strided *layout, void *base, size_t offset, const void *bytes, size_t count);

/* Copies the first `count` packed bytes between two layouts whose blocks are of one length. */
void strided_copy(const struct strided *from, const void *from_base, const struct strided *to, void *to_base,
                  size_t count);

#pragma GCC visibility pop
#endif
