/* MPI's puts, gets and accumulations: their arguments and errors. */
#include "osc.h"

#include <sys/param.h>

static bool buffer_fits(struct typed_buffer buffer, ptrdiff_t offset, ptrdiff_t size)
{
    const opal_datatype_t *type = &buffer.type->super;
    ptrdiff_t last = (ptrdiff_t)(buffer.count - 1) * (type->ub - type->lb);
    return offset >= -type->true_lb - MIN(last, 0) && offset <= size - type->true_ub - MAX(last, 0);
}

static bool is_known(MPI_Op op)
{
    const MPI_Op *known = known_ops;
    while (*known && *known != op)
        known++;
    return *known;
}

/* As with a message, the data may be less than their destination holds. */
static int check(const struct window *window, const struct access *access, ptrdiff_t *offset)
{
    const struct target *target = &window->targets[access->rank];
    struct typed_buffer remote = {NULL, (size_t)access->count, access->type};
    bool writes = access->kind != GET;
    bool reads = access->kind != PUT && access->kind != ACCUMULATE;
    if (writes && access->kind != COMPARE_SWAP && packed_size(access->origin) > packed_size(remote))
        return MPI_ERR_TYPE;
    if (reads && packed_size(access->result) < packed_size(remote))
        return MPI_ERR_TRUNCATE;
    if (!packed_size(remote))
        return MPI_SUCCESS;
    if (access->op && !is_known(access->op))
        return MPI_ERR_OP;
    if (access->op && !ompi_datatype_get_single_predefined_type_from_args(access->type))
        return MPI_ERR_TYPE;
    if (__builtin_mul_overflow(access->displacement, target->unit, offset) ||
        (window->flavor != MPI_WIN_FLAVOR_DYNAMIC && !buffer_fits(remote, *offset, (ptrdiff_t)target->size)))
        return MPI_ERR_RMA_RANGE;
    return MPI_SUCCESS;
}

/* `request` may be NULL. */
static int start_access(ompi_win_t *win, const struct access *access, ompi_request_t **request)
{
    struct window *window = window_of(win);
    ptrdiff_t offset = 0;
    if (request)
        *request = &ompi_request_empty;
    if (!enter_epoch(window, access->rank))
        return MPI_ERR_RMA_SYNC;
    int error = check(window, access, &offset);
    if (error || !access->count || !access->type->super.size)
        return error;
    if (!window->shared)
        return send_access(win, access, offset, request);
    access_mapped(window, access, offset);
    return MPI_SUCCESS;
}

static int rput(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
                ompi_request_t **request)
{
    struct typed_buffer from = {(void *)origin, (size_t)origin_count, origin_type};
    return start_access(win, &(struct access){PUT, NULL, from, {0}, rank, displacement, count, type},
                        request);
}

static int rget(void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
                ompi_request_t **request)
{
    struct typed_buffer into = {origin, (size_t)origin_count, origin_type};
    return start_access(win, &(struct access){GET, NULL, {0}, into, rank, displacement, count, type},
                        request);
}

/* MPI_NO_OP ignores the origin's arguments, which may then be anything. */
static struct typed_buffer operand_of(MPI_Op op, const void *origin, int count, ompi_datatype_t *type)
{
    return op == MPI_NO_OP ? bytes_at(NULL, 0) : (struct typed_buffer){(void *)origin, (size_t)count, type};
}

static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                           int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                           int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win,
                           ompi_request_t **request)
{
    struct typed_buffer from = operand_of(op, origin, origin_count, origin_type);
    struct typed_buffer into = {result, (size_t)result_count, result_type};
    return start_access(
        win, &(struct access){GET_ACCUMULATE, op, from, into, rank, displacement, count, type}, request);
}

static int raccumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win,
                       ompi_request_t **request)
{
    struct typed_buffer from = operand_of(op, origin, origin_count, origin_type);
    return start_access(win, &(struct access){ACCUMULATE, op, from, {0}, rank, displacement, count, type},
                        request);
}

static int put(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
               ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win)
{
    return rput(origin, origin_count, origin_type, rank, displacement, count, type, win, NULL);
}

static int get(void *origin, int origin_count, ompi_datatype_t *origin_type, int rank, ptrdiff_t displacement,
               int count, ompi_datatype_t *type, ompi_win_t *win)
{
    return rget(origin, origin_count, origin_type, rank, displacement, count, type, win, NULL);
}

static int accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                      ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win)
{
    return raccumulate(origin, origin_count, origin_type, rank, displacement, count, type, op, win, NULL);
}

static int get_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                          int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                          int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win)
{
    return rget_accumulate(origin, origin_count, origin_type, result, result_count, result_type, rank,
                           displacement, count, type, op, win, NULL);
}

/* It waits for its result, as Open MPI's own does; programs have come to rely on that. */
static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                        ptrdiff_t displacement, MPI_Op op, ompi_win_t *win)
{
    int error = get_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op, win);
    await_at_most(&window_of(win)->targets[rank].messages, 0);
    return error;
}

static int compare_and_swap(const void *origin, const void *expected, void *result, ompi_datatype_t *type,
                            int rank, ptrdiff_t displacement, ompi_win_t *win)
{
    char both[2 * sizeof(long double _Complex)];
    size_t size = type->super.size;
    if (!ompi_datatype_is_predefined(type) || 2 * size > sizeof both)
        return MPI_ERR_TYPE;
    buffer_pack((struct typed_buffer){(void *)origin, 1, type}, both);
    buffer_pack((struct typed_buffer){(void *)expected, 1, type}, both + size);
    struct typed_buffer from = bytes_at(both, 2 * size), into = {result, 1, type};
    int error = start_access(
        win, &(struct access){COMPARE_SWAP, MPI_REPLACE, from, into, rank, displacement, 1, type}, NULL);
    await_at_most(&window_of(win)->targets[rank].messages, 0); /* as in fetch_and_op() */
    return error;
}

void fill_in_accesses(ompi_osc_base_module_t *module)
{
    module->osc_put = put;
    module->osc_get = get;
    module->osc_accumulate = accumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
    module->osc_rput = rput;
    module->osc_rget = rget;
    module->osc_raccumulate = raccumulate;
    module->osc_rget_accumulate = rget_accumulate;
}
