/* The arithmetic of accumulations. */
#include "osc.h"

#include <limits.h>
#include <ompi/mca/coll/base/coll_base_functions.h>
#include <string.h>
#include <sys/param.h>

const MPI_Op known_ops[] = {MPI_SUM,  MPI_REPLACE, MPI_NO_OP,  MPI_PROD,   MPI_MAX,
                            MPI_MIN,  MPI_LAND,    MPI_BAND,   MPI_LOR,    MPI_BOR,
                            MPI_LXOR, MPI_BXOR,    MPI_MAXLOC, MPI_MINLOC, NULL};

static size_t extent_of(const ompi_datatype_t *type)
{
    return (size_t)(type->super.ub - type->super.lb);
}

/* Not MPI_Reduce_local, which needs MPI_COMM_SELF: a program of sessions has none. */
static void reduce_array(MPI_Op op, const char *operands, struct typed_buffer array)
{
    size_t extent = extent_of(array.type);
    for (size_t done = 0; done < array.count; done += INT_MAX)
        mca_coll_base_reduce_local(operands + done * extent, (char *)array.base + done * extent,
                                   (int)MIN(array.count - done, INT_MAX), array.type, op, NULL);
}

/* Open MPI reduces only arrays of a predefined type in host memory, and some of those, like MPI_DOUBLE_INT,
 * have gaps. Anything else is copied into such an array and back. */
static void reduce(MPI_Op op, const void *operand, size_t size, struct typed_buffer target)
{
    ompi_datatype_t *element = ompi_datatype_get_single_predefined_type_from_args(target.type);
    size_t count = size / element->super.size, array_size = count * extent_of(element);
    if (array_size == size && is_plain_memory(target.base, target.count, target.type)) {
        reduce_array(op, operand,
                     (struct typed_buffer){first_byte(target.base, target.type), count, element});
        return;
    }
    char *scratch = osc_allocate(2 * array_size + packed_size(target)), *packed = scratch + 2 * array_size;
    struct typed_buffer operands = {scratch, count, element},
                        results = {scratch + array_size, count, element};
    buffer_unpack(operands, operand, size);
    buffer_pack(target, packed);
    buffer_unpack(results, packed, packed_size(results));
    reduce_array(op, scratch, results);
    buffer_pack(results, packed);
    buffer_unpack(target, packed, packed_size(results));
    free(scratch);
}

void accumulate_into(struct typed_buffer target, enum request_kind kind, MPI_Op op, const char *operand,
                     size_t size, char *previous)
{
    if (previous)
        buffer_pack(target, previous);
    if (previous && kind == COMPARE_SWAP) {
        if (memcmp(previous, operand + size / 2, size / 2) == 0)
            buffer_unpack(target, operand, size / 2);
    } else if (op == MPI_REPLACE) {
        buffer_unpack(target, operand, size);
    } else if (size) {
        reduce(op, operand, size, target);
    }
}
