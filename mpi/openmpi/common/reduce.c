#include "reduce.h"

#include <ompi/mca/coll/base/coll_base_functions.h>
#include <ompi/op/op.h>
#include <string.h>
#include <sys/param.h>

typedef void kernel(const void *left, const void *right, void *out, size_t count);

#ifdef __x86_64__
#define FOR_EACH_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and operators */

/* An element is `parts` numbers, each of which becomes `result` of the operands a and b. */
#define KERNEL(name, type, parts, result)                                                                    \
    FOR_EACH_CPU static void name(const void *left, const void *right, void *out, size_t count)              \
    {                                                                                                        \
        typedef type __attribute__((aligned(1), may_alias)) number;                                          \
        _Pragma("omp simd") for (size_t i = 0; i < count * parts; i++)                                       \
        {                                                                                                    \
            type a = ((const number *)left)[i], b = ((const number *)right)[i];                              \
            ((number *)out)[i] = (number)(result);                                                           \
        }                                                                                                    \
    }

#define ORDER_KERNELS(name, type)                                                                            \
    KERNEL(max_##name, type, 1, a > b ? a : b)                                                               \
    KERNEL(min_##name, type, 1, a < b ? a : b)

/* Signed integers share the unsigned kernels where the bits are the same, and so wrap around. */
#define INTEGER_KERNELS(bits)                                                                                \
    ORDER_KERNELS(int##bits, int##bits##_t)                                                                  \
    ORDER_KERNELS(uint##bits, uint##bits##_t)                                                                \
    KERNEL(sum_##bits, uint##bits##_t, 1, a + b)                                                             \
    KERNEL(product_##bits, uint##bits##_t, 1, 1U * a * b)                                                    \
    KERNEL(logical_and_##bits, uint##bits##_t, 1, (a != 0) & (b != 0))                                       \
    KERNEL(logical_or_##bits, uint##bits##_t, 1, (a | b) != 0)                                               \
    KERNEL(logical_xor_##bits, uint##bits##_t, 1, (a != 0) ^ (b != 0))                                       \
    KERNEL(and_##bits, uint##bits##_t, 1, (a & b))                                                           \
    KERNEL(or_##bits, uint##bits##_t, 1, a | b)                                                              \
    KERNEL(xor_##bits, uint##bits##_t, 1, a ^ b)

#define FLOAT_KERNELS(type)                                                                                  \
    ORDER_KERNELS(type, type)                                                                                \
    KERNEL(sum_##type, type, 1, a + b)                                                                       \
    KERNEL(product_##type, type, 1, (a * b))                                                                 \
    KERNEL(sum_complex_##type, type, 2, a + b)

#define LOCATION_KERNEL(name, type, beats)                                                                   \
    static void name(const void *left, const void *right, void *out, size_t count)                           \
    {                                                                                                        \
        struct pair {                                                                                        \
            type value;                                                                                      \
            int index;                                                                                       \
        } a, b;                                                                                              \
        const size_t index_at = offsetof(struct pair, index);                                                \
        for (size_t at = 0; at < count * sizeof a; at += sizeof a) {                                         \
            memcpy(&a, (const char *)left + at, index_at + sizeof a.index);                                  \
            memcpy(&b, (const char *)right + at, index_at + sizeof b.index);                                 \
            bool b_wins = b.value beats a.value || (b.value == a.value && b.index < a.index);                \
            memcpy((char *)out + at, b_wins ? &b.value : &a.value, sizeof a.value);                          \
            memcpy((char *)out + at + index_at, b_wins ? &b.index : &a.index, sizeof a.index);               \
        }                                                                                                    \
    }

#define LOCATION_KERNELS(name, type)                                                                         \
    LOCATION_KERNEL(maxloc_##name, type, >) LOCATION_KERNEL(minloc_##name, type, <)

/* NOLINTEND(bugprone-macro-parentheses) */

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(float)
FLOAT_KERNELS(double)
LOCATION_KERNELS(short, short)
LOCATION_KERNELS(int, int)
LOCATION_KERNELS(long, long)
LOCATION_KERNELS(float, float)
LOCATION_KERNELS(double, double)
LOCATION_KERNELS(long_double, long double)

#define OP(name) [OMPI_OP_BASE_FORTRAN_##name]
#define TYPE(name) [OMPI_OP_BASE_TYPE_##name]
#define INTEGER_ROW(sign, bits)                                                                              \
    OP(MAX) = max_##sign##bits, OP(MIN) = min_##sign##bits, OP(SUM) = sum_##bits, OP(PROD) = product_##bits, \
    OP(LAND) = logical_and_##bits, OP(LOR) = logical_or_##bits, OP(LXOR) = logical_xor_##bits,               \
    OP(BAND) = and_##bits, OP(BOR) = or_##bits, OP(BXOR) = xor_##bits
#define FLOAT_ROW(type)                                                                                      \
    OP(MAX) = max_##type, OP(MIN) = min_##type, OP(SUM) = sum_##type, OP(PROD) = product_##type
#define LOCATION_ROW(name) OP(MAXLOC) = maxloc_##name, OP(MINLOC) = minloc_##name

/* Every type that has gaps is here. Fortran's default kinds are not, since a compiler's option sets them. */
static kernel *const kernels[OMPI_OP_BASE_TYPE_MAX][OMPI_OP_BASE_FORTRAN_OP_MAX] = {
    TYPE(INT8_T) = {INTEGER_ROW(int, 8)},
    TYPE(UINT8_T) = {INTEGER_ROW(uint, 8)},
    TYPE(BYTE) = {INTEGER_ROW(uint, 8)},
    TYPE(INT16_T) = {INTEGER_ROW(int, 16)},
    TYPE(UINT16_T) = {INTEGER_ROW(uint, 16)},
    TYPE(INT32_T) = {INTEGER_ROW(int, 32)},
    TYPE(UINT32_T) = {INTEGER_ROW(uint, 32)},
    TYPE(INT64_T) = {INTEGER_ROW(int, 64)},
    TYPE(UINT64_T) = {INTEGER_ROW(uint, 64)},
    TYPE(FLOAT) = {FLOAT_ROW(float)},
    TYPE(DOUBLE) = {FLOAT_ROW(double)},
    TYPE(C_FLOAT_COMPLEX) = {OP(SUM) = sum_complex_float},
    TYPE(C_DOUBLE_COMPLEX) = {OP(SUM) = sum_complex_double},
    TYPE(SHORT_INT) = {LOCATION_ROW(short)},
    TYPE(2INT) = {LOCATION_ROW(int)},
    TYPE(LONG_INT) = {LOCATION_ROW(long)},
    TYPE(FLOAT_INT) = {LOCATION_ROW(float)},
    TYPE(DOUBLE_INT) = {LOCATION_ROW(double)},
    TYPE(LONG_DOUBLE_INT) = {LOCATION_ROW(long_double)},
};

/* The row for a type that is known only by its kind and size, like `long` or Fortran's REAL; or -1. */
static int row_by_size(const ompi_datatype_t *element)
{
    size_t size = element->super.size;
    if (size != 4 && size != 8)
        return -1;
    if (element == MPI_UNSIGNED_LONG)
        return size == 4 ? OMPI_OP_BASE_TYPE_UINT32_T : OMPI_OP_BASE_TYPE_UINT64_T;
    switch (element == MPI_LONG ? OMPI_OP_BASE_TYPE_INTEGER : ompi_op_ddt_map[element->id]) {
    case OMPI_OP_BASE_TYPE_INTEGER:
        return size == 4 ? OMPI_OP_BASE_TYPE_INT32_T : OMPI_OP_BASE_TYPE_INT64_T;
    case OMPI_OP_BASE_TYPE_REAL:
    case OMPI_OP_BASE_TYPE_DOUBLE_PRECISION:
        return size == 4 ? OMPI_OP_BASE_TYPE_FLOAT : OMPI_OP_BASE_TYPE_DOUBLE;
    default:
        return -1;
    }
}

static kernel *kernel_in(int row, MPI_Op op)
{
    return (unsigned)row < OMPI_OP_BASE_TYPE_MAX ? kernels[row][op->o_f_to_c_index] : NULL;
}

/* Open MPI's functions need aligned arrays, and overwrite one. MPI_Reduce_local would need MPI_COMM_SELF,
 * which a program of sessions lacks. */
__attribute__((noinline)) static void reduce_by_open_mpi(MPI_Op op, ompi_datatype_t *element,
                                                         const char *left, const char *right, char *out,
                                                         size_t count)
{
    _Alignas(64) char operands[2048], results[sizeof operands];
    size_t extent = element_extent(element), most = sizeof operands / extent;
    for (size_t done = 0; done < count; done += most) {
        size_t piece = MIN(most, count - done), at = done * extent;
        memcpy(results, left + at, piece * extent);
        memcpy(operands, right + at, piece * extent);
        mca_coll_base_reduce_local(operands, results, (int)piece, element, op, NULL);
        memcpy(out + at, results, piece * extent);
    }
}

void reduce_arrays(MPI_Op op, ompi_datatype_t *element, const void *left, const void *right, void *out,
                   size_t count)
{
    kernel *own = kernel_in(ompi_op_ddt_map[element->id], op);
    if (own || (own = kernel_in(row_by_size(element), op)))
        own(left, right, out, count);
    else
        reduce_by_open_mpi(op, element, left, right, out, count);
}
