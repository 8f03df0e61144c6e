/* Two faults of Open MPI's accumulations.
 *
 * The libfabric BTL calls every integer unsigned, so MPI_MIN and MPI_MAX go wrong on negative ones.
 *
 * osc/rdma takes an array of MPI_DOUBLE_INT, or of another pair with padding, to have none. Here the origin's
 * pairs are set apart, so that it handles one at a time, and it is given a user-defined operation, which it
 * applies to the fetched value before the call returns. */
#include "openmpi.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { SPACING = 64 }; /* from one pair to the next in our copies: more than any pair's extent */

struct pair_type {
    void *const *handle;
    size_t value_size, index_offset;
    bool (*is_less)(const void *a, const void *b); /* of two values, which need not be aligned */
};

#define DEFINE_IS_LESS(name, TYPE)                                                                           \
    static bool name(const void *a, const void *b)                                                           \
    {                                                                                                        \
        TYPE first, second;                                                                                  \
        memcpy(&first, a, sizeof first);                                                                     \
        memcpy(&second, b, sizeof second);                                                                   \
        return first < second;                                                                               \
    }
DEFINE_IS_LESS(short_is_less, short)
DEFINE_IS_LESS(int_is_less, int)
DEFINE_IS_LESS(long_is_less, long)
DEFINE_IS_LESS(double_is_less, double)
DEFINE_IS_LESS(long_double_is_less, long double)

static const struct pair_type padded_pairs[] = {
    {&openmpi.ompi_mpi_short_int, sizeof(short), sizeof(int), short_is_less},
    {&openmpi.ompi_mpi_long_int, sizeof(long), sizeof(long), long_is_less},
    {&openmpi.ompi_mpi_double_int, sizeof(double), sizeof(double), double_is_less},
    {&openmpi.ompi_mpi_longdbl_int, sizeof(long double), sizeof(long double), long_double_is_less},
};

/* What combine_pair() is to do. */
static _Thread_local struct {
    const struct pair_type *pair;
    const void *op;
} current;

static size_t size_of_pair(const struct pair_type *pair)
{
    return pair->value_size + sizeof(int);
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature
static void combine_pair(void *in, void *inout, int *count, void **type)
{
    const struct pair_type *pair = current.pair;
    char *in_index = (char *)in + pair->index_offset, *inout_index = (char *)inout + pair->index_offset;
    bool less = pair->is_less(in, inout), greater = pair->is_less(inout, in);
    bool wins = current.op == openmpi.ompi_mpi_op_replace ||
                (current.op == openmpi.ompi_mpi_op_minloc ? less : greater);
    if (wins)
        memcpy(inout, in, pair->value_size);
    if (wins || (!less && !greater && int_is_less(in_index, inout_index)))
        memcpy(inout_index, in_index, sizeof(int));
}

static long long count_pairs(const struct pair_type *pair, int count, void *type)
{
    long long size;
    openmpi.PMPI_Type_size_x(type, &size);
    return size * count / (long long)size_of_pair(pair);
}

/* Finds where the target's first `count` pairs start. False if memory ran out. */
static bool locate_pairs(const struct pair_type *pair, const struct target *target, int count,
                         ptrdiff_t *offsets)
{
    void *convertor = openmpi.opal_convertor_create(*(int32_t *)openmpi.opal_local_arch, 0);
    if (!convertor)
        return false;
    openmpi.opal_convertor_prepare_for_send(convertor, target->type, (size_t)target->count, NULL);
    size_t piece_start = 0, pair_start = 0; /* in the packed data */
    for (int found = 0; found < count;) {
        struct iovec piece = {0};
        openmpi.opal_convertor_raw(convertor, &piece, &(uint32_t){1}, &(size_t){0});
        for (; found < count && pair_start < piece_start + piece.iov_len; pair_start += size_of_pair(pair))
            offsets[found++] = (ptrdiff_t)((uintptr_t)piece.iov_base + pair_start - piece_start);
        piece_start += piece.iov_len;
    }
    opal_release(convertor);
    return true;
}

/* `copies` has room for the origin's pairs, and then for the results. */
static int accumulate_copies(const struct access *access, const struct pair_type *pair, int count,
                             const ptrdiff_t *offsets, char *copies)
{
    /* MPI_SHORT_INT has its padding in the middle, where osc/rdma would cut it, so it travels as one word. */
    void *element = pair->index_offset > pair->value_size ? openmpi.ompi_mpi_uint64_t : *pair->handle;
    void *spaced_pairs = NULL, *spaced_elements = NULL, *target_elements = NULL, *op = NULL;
    void **types[] = {&spaced_pairs, &spaced_elements, &target_elements};
    int error =
        openmpi.PMPI_Type_create_hvector(count, 1, SPACING, *pair->handle, &spaced_pairs) ||
                openmpi.PMPI_Type_create_hvector(count, 1, SPACING, element, &spaced_elements) ||
                openmpi.PMPI_Type_create_hindexed_block(count, 1, offsets, element, &target_elements) ||
                openmpi.PMPI_Type_commit(&spaced_pairs) || openmpi.PMPI_Type_commit(&spaced_elements) ||
                openmpi.PMPI_Type_commit(&target_elements) || openmpi.PMPI_Op_create(combine_pair, true, &op)
            ? MPI_ERR_NO_MEM
            : MPI_SUCCESS;
    if (!error) {
        struct access spaced = *access;
        spaced.origin = (struct typed_buffer){copies, 1, spaced_elements};
        spaced.target.count = 1;
        spaced.target.type = target_elements;
        if (access->result.type)
            spaced.result = (struct typed_buffer){copies + (size_t)count * SPACING, 1, spaced_elements};
        if (access->op != openmpi.ompi_mpi_op_no_op) {
            spaced.op = op;
            openmpi.ompi_datatype_sndrcv(access->origin.bytes, access->origin.count, access->origin.type,
                                         copies, 1, spaced_pairs);
        }
        current.pair = pair;
        current.op = access->op;
        error = windows_issue(&spaced);
        if (!error && access->result.type)
            openmpi.ompi_datatype_sndrcv(spaced.result.bytes, 1, spaced_pairs, access->result.bytes,
                                         access->result.count, access->result.type);
        openmpi.PMPI_Op_free(&op);
    }
    for (size_t i = 0; i < sizeof types / sizeof *types && *types[i]; i++)
        openmpi.PMPI_Type_free(types[i]);
    return error;
}

static int accumulate_pairs(const struct access *access, const struct pair_type *pair)
{
    long long count = count_pairs(pair, access->target.count, access->target.type);
    if (access->op != openmpi.ompi_mpi_op_no_op) {
        long long sent = count_pairs(pair, access->origin.count, access->origin.type);
        count = sent < count ? sent : count;
    }
    if (count == 0)
        return windows_issue(access);
    ptrdiff_t *offsets = count <= INT_MAX ? calloc((size_t)count, sizeof *offsets) : NULL;
    char *copies = offsets ? calloc(2 * (size_t)count, SPACING) : NULL;
    int error = copies && locate_pairs(pair, &access->target, (int)count, offsets)
                    ? accumulate_copies(access, pair, (int)count, offsets, copies)
                    : MPI_ERR_NO_MEM;
    free(offsets);
    free(copies);
    return error;
}

/* Of the integers of 4 and 8 bytes, which are all that reach the provider's atomics. */
static bool is_unsigned(const void *type)
{
    return type == openmpi.ompi_mpi_unsigned || type == openmpi.ompi_mpi_unsigned_long ||
           type == openmpi.ompi_mpi_unsigned_long_long || type == openmpi.ompi_mpi_uint32_t ||
           type == openmpi.ompi_mpi_uint64_t;
}

int accumulate_correctly(const struct access *access)
{
    const void *element = openmpi.ompi_datatype_get_single_predefined_type_from_args(access->target.type);
    for (size_t i = 0; i < sizeof padded_pairs / sizeof *padded_pairs; i++)
        if (element == *padded_pairs[i].handle)
            return accumulate_pairs(access, &padded_pairs[i]);
    openmpi_call.signed_extrema = !is_unsigned(element);
    int error = windows_issue(access);
    openmpi_call.signed_extrema = false;
    return error;
}
