/* The arithmetic of accumulations, and the numbers by which ranks name operations and types to each other. */
#include "osc.h"

#include "../common/reduce.h"

#include <sched.h>

enum { SPINS_BEFORE_YIELD = 2000 };

static const MPI_Op ops[] = {MPI_SUM,  MPI_REPLACE, MPI_NO_OP, MPI_PROD, MPI_MAX,  MPI_MIN,    MPI_LAND,
                             MPI_BAND, MPI_LOR,     MPI_BOR,   MPI_LXOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
enum { OPS = sizeof ops / sizeof(MPI_Op) };

static ompi_datatype_t *elements[UINT8_MAX + 1];

/* Types that share an id, such as MPI_LONG and MPI_INT64_T, reduce alike. */
void accumulate_open(void)
{
    for (int i = opal_pointer_array_get_size(&ompi_datatype_f_to_c_table); i-- > 0;) {
        ompi_datatype_t *type = opal_pointer_array_get_item(&ompi_datatype_f_to_c_table, i);
        if (type && ompi_datatype_is_predefined(type) && type->super.size)
            elements[(uint8_t)type->id] = type;
    }
}

ompi_datatype_t *element_numbered(uint8_t id)
{
    return elements[id];
}

int op_number(MPI_Op op)
{
    int number = 0;
    while (number < OPS && ops[number] != op)
        number++;
    return number < OPS ? number : -1;
}

MPI_Op op_numbered(unsigned number)
{
    return number < OPS ? ops[number] : NULL;
}

/* Waits until the lock looks free. Its holder never waits for another rank, so no polling is needed, and the
 * library's thread may call this function too. */
__attribute__((noinline)) void accumulate_yield(struct locks *locks)
{
    for (unsigned spins = 0; atomic_load_explicit(&locks->accumulating, memory_order_relaxed); spins++) {
        if (spins >= SPINS_BEFORE_YIELD)
            sched_yield();
    }
}

/* A pair such as MPI_DOUBLE_INT has padding in an array, but none when it is packed. */
static void reduce_padded(MPI_Op op, ompi_datatype_t *element, const void *operands, void *values,
                          size_t size)
{
    size_t count = size / element->super.size, array_size = count * element_extent(element);
    char *arrays = allocate_or_abort(2 * array_size);
    struct typed_buffer left = {arrays, count, element}, right = {arrays + array_size, count, element};
    buffer_unpack(left, operands, size);
    buffer_unpack(right, values, size);
    reduce_arrays(op, element, left.base, right.base, right.base, count);
    buffer_pack(right, values);
    free(arrays);
}

void accumulate_packed(MPI_Op op, ompi_datatype_t *element, const void *operands, void *values, size_t size)
{
    if (op == MPI_NO_OP || !size)
        return;
    if (op == MPI_REPLACE)
        memmove(values, operands, size);
    else if (element->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS)
        reduce_arrays(op, element, operands, values, values,
                      size == element->super.size ? 1 : size / element->super.size);
    else
        reduce_padded(op, element, operands, values, size);
}
