/* The arithmetic of reductions and accumulations. */
#ifndef COMMON_REDUCE_H
#define COMMON_REDUCE_H

#include "versions.h"

#include <ompi/datatype/ompi_datatype.h>

#pragma GCC visibility push(hidden)

/* Sets out[i] = left[i] op right[i]. The operation is predefined, is neither MPI_REPLACE nor MPI_NO_OP, and
 * is defined on the element type, which is predefined too. Elements lie one extent apart in host memory, at
 * any alignment, and their gaps are not written. `out` may equal either operand, but not overlap it
 * otherwise. Any thread may call this: it changes none of MPI's state. */
void reduce_arrays(MPI_Op op, ompi_datatype_t *element, const void *left, const void *right, void *out,
                   size_t count);

static inline size_t element_extent(const ompi_datatype_t *element)
{
    return (size_t)(element->super.ub - element->super.lb);
}

/* The bytes from the start of an array to the end of its data. The padding of a last pair, as in
 * MPI_DOUBLE_INT, need not exist. */
static inline size_t array_span(const ompi_datatype_t *element, size_t count)
{
    return count ? (count - 1) * element_extent(element) + (size_t)element->super.true_ub : 0;
}

#pragma GCC visibility pop
#endif
