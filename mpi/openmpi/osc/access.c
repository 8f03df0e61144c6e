/* MPI's puts, gets and accumulations: their arguments and errors, and the short way through a mapping. */
#include "base/copy.h"
#include "osc.h"

#include <ompi/op/op.h>

/* ---- The short way ---- */

/* Where `count` of a type without gaps lie in a target that is mapped and open, in host memory; or NULL. */
ALWAYS_INLINE char *find_mapped(struct window *window, int rank, ptrdiff_t displacement, int count,
                                const ompi_datatype_t *type)
{
    const struct target *target = atomic_load_explicit(&window->targets[rank], memory_order_acquire);
    ptrdiff_t offset;
    if (OPAL_UNLIKELY(!target || !target->is_mapped || (target->state == CLOSED && !window->all_open) ||
                      !(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) || type->super.true_lb ||
                      devices_in_use || __builtin_mul_overflow(displacement, target->unit, &offset) ||
                      offset < 0 || offset > target->size - count * (ptrdiff_t)type->super.size))
        return NULL;
    return byte_at(target->mapping, offset);
}

ALWAYS_INLINE void copy(void *to, const void *from, size_t size)
{
    if (size == sizeof(uint64_t))
        memmove(to, from, sizeof(uint64_t));
    else if (size == sizeof(uint32_t))
        memmove(to, from, sizeof(uint32_t));
    else if (size)
        memmove(to, from, size);
}

/* `to` and `from` may overlap, since a rank may access its own window. */
ALWAYS_INLINE void copy_payload(void *to, const void *from, size_t size)
{
    if (size >= COPY_LONG_MINIMUM && !ranges_overlap(to, from, size))
        copy_long(to, from, size);
    else
        copy(to, from, size);
}

ALWAYS_INLINE void note_possible_store(struct window *window)
{
    atomic_store_explicit(&window->may_have_stored, true, memory_order_relaxed);
}

/* `result` may be NULL. Returns false, having done nothing, if the accumulation must take the general way. */
ALWAYS_INLINE bool accumulate_mapped(struct window *window, const void *origin, void *result, int rank,
                                     ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op)
{
    char *values = find_mapped(window, rank, displacement, count, type);
    if (OPAL_UNLIKELY(!values || !ompi_datatype_is_predefined(type) || !ompi_op_is_intrinsic(op) ||
                      origin == result))
        return false;
    struct locks *locks = atomic_load_explicit(&window->targets[rank], memory_order_relaxed)->locks;
    size_t size = (size_t)count * type->super.size;
    accumulate_lock(locks);
    if (result)
        copy(result, values, size);
    accumulate_packed(op, type, origin, values, size);
    note_possible_store(window);
    accumulate_unlock(locks);
    return true;
}

/* ---- The general way ---- */

static bool buffer_fits(struct typed_buffer buffer, ptrdiff_t offset, ptrdiff_t size)
{
    const opal_datatype_t *type = &buffer.type->super;
    ptrdiff_t last = (ptrdiff_t)(buffer.count - 1) * (type->ub - type->lb);
    return offset >= -type->true_lb - MIN(last, 0) && offset <= size - type->true_ub - MAX(last, 0);
}

/* Checks an access, and sets its offset in the target's part. As with a message, the data may be shorter
 * than their destination. */
static int check(const struct target *target, struct access *access, ptrdiff_t displacement)
{
    size_t size = packed_size(access->remote);
    if (access->origin.type && access->kind != COMPARE_SWAP && packed_size(access->origin) > size)
        return MPI_ERR_TYPE;
    if (access->result.type && packed_size(access->result) < size)
        return MPI_ERR_TRUNCATE;
    if (!size)
        return MPI_SUCCESS;
    if (access->op && op_number(access->op) < 0)
        return MPI_ERR_OP;
    if (access->op && !ompi_datatype_get_single_predefined_type_from_args(access->remote.type))
        return MPI_ERR_TYPE;
    ptrdiff_t offset;
    if (__builtin_mul_overflow(displacement, target->unit, &offset) ||
        (target->window->flavor != MPI_WIN_FLAVOR_DYNAMIC &&
         !buffer_fits(access->remote, offset, target->size)))
        return MPI_ERR_RMA_RANGE;
    access->remote.base = byte_at(NULL, offset);
    return MPI_SUCCESS;
}

/* Puts and gets, and the accumulations that are their atomic forms. */
static bool is_copy(const struct access *access)
{
    return !access->op || (access->kind == ACCUMULATE && access->op == MPI_REPLACE) ||
           (access->kind == GET_ACCUMULATE && access->op == MPI_NO_OP);
}

/* `request` may be NULL. */
__attribute__((noinline)) static int start_access(ompi_win_t *win, int rank, ptrdiff_t displacement,
                                                  struct access *access, ompi_request_t **request)
{
    struct window *window = window_of(win);
    struct target *target = target_of(window, rank);
    if (request)
        *request = &ompi_request_empty;
    if (target->state == CLOSED && !window->all_open)
        return MPI_ERR_RMA_SYNC;
    int error = check(target, access, displacement);
    if (error || !packed_size(access->remote))
        return error;
    note_possible_store(window);
    if (!target->is_mapped || !is_copy(access)) {
        transfer_start(win, target, access, request);
        return MPI_SUCCESS;
    }
    access->remote.base = byte_at(target->mapping, (ptrdiff_t)access->remote.base);
    if (access->op)
        accumulate_lock(target->locks);
    if (access->result.type)
        buffer_copy(access->remote, access->result);
    else
        buffer_copy(access->origin, access->remote);
    if (access->op)
        accumulate_unlock(target->locks);
    return MPI_SUCCESS;
}

static struct typed_buffer buffer_of(const void *base, int count, ompi_datatype_t *type)
{
    return (struct typed_buffer){(void *)base, (size_t)count, type};
}

/* MPI_NO_OP ignores the origin's arguments, which may then be anything. */
static struct typed_buffer operand_of(MPI_Op op, const void *origin, int count, ompi_datatype_t *type)
{
    return op == MPI_NO_OP ? bytes_at(NULL, 0) : buffer_of(origin, count, type);
}

ALWAYS_INLINE int finished(ompi_request_t **request)
{
    if (request)
        *request = &ompi_request_empty;
    return MPI_SUCCESS;
}

/* ---- Open MPI's entry points ---- */

ALWAYS_INLINE int rput(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
                       ompi_request_t **request)
{
    char *mapped = find_mapped(window_of(win), rank, displacement, count, type);
    if (OPAL_UNLIKELY(!mapped || origin_type != type || origin_count != count))
        return start_access(
            win, rank, displacement,
            &(struct access){
                PUT, NULL, buffer_of(origin, origin_count, origin_type), {0}, buffer_of(NULL, count, type)},
            request);
    note_possible_store(window_of(win));
    copy_payload(mapped, origin, (size_t)count * type->super.size);
    return finished(request);
}

ALWAYS_INLINE int rget(void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
                       ompi_request_t **request)
{
    const char *mapped = find_mapped(window_of(win), rank, displacement, count, type);
    if (OPAL_UNLIKELY(!mapped || origin_type != type || origin_count != count))
        return start_access(
            win, rank, displacement,
            &(struct access){
                GET, NULL, {0}, buffer_of(origin, origin_count, origin_type), buffer_of(NULL, count, type)},
            request);
    copy_payload(origin, mapped, (size_t)count * type->super.size);
    return finished(request);
}

static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                           int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                           int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win,
                           ompi_request_t **request)
{
    if (result_type == type && result_count == count &&
        (op == MPI_NO_OP || (origin_type == type && origin_count == count)) &&
        accumulate_mapped(window_of(win), origin, result, rank, displacement, count, type, op))
        return finished(request);
    struct access access = {GET_ACCUMULATE, op, operand_of(op, origin, origin_count, origin_type),
                            buffer_of(result, result_count, result_type), buffer_of(NULL, count, type)};
    return start_access(win, rank, displacement, &access, request);
}

static int raccumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win,
                       ompi_request_t **request)
{
    if (origin_type == type && origin_count == count &&
        accumulate_mapped(window_of(win), origin, NULL, rank, displacement, count, type, op))
        return finished(request);
    struct access access = {
        ACCUMULATE, op, operand_of(op, origin, origin_count, origin_type), {0}, buffer_of(NULL, count, type)};
    return start_access(win, rank, displacement, &access, request);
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

/* Open MPI's own fetch of one element waits for its result, and programs have come to rely on that. */
static int fetch_one(ompi_win_t *win, int rank, ptrdiff_t displacement, struct access *access)
{
    ompi_request_t *request;
    int error = start_access(win, rank, displacement, access, &request);
    while (!REQUEST_COMPLETE(request))
        pml_spin();
    if (request == &ompi_request_empty)
        return error;
    error = request->req_status.MPI_ERROR;
    ompi_request_free(&request);
    return error;
}

static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                        ptrdiff_t displacement, MPI_Op op, ompi_win_t *win)
{
    if (OPAL_LIKELY(accumulate_mapped(window_of(win), origin, result, rank, displacement, 1, type, op)))
        return MPI_SUCCESS;
    return fetch_one(win, rank, displacement,
                     &(struct access){GET_ACCUMULATE, op, operand_of(op, origin, 1, type),
                                      buffer_of(result, 1, type), buffer_of(NULL, 1, type)});
}

static int compare_and_swap(const void *origin, const void *expected, void *result, ompi_datatype_t *type,
                            int rank, ptrdiff_t displacement, ompi_win_t *win)
{
    char both[2 * sizeof(long double _Complex)];
    size_t size = type->super.size;
    if (!ompi_datatype_is_predefined(type) || 2 * size > sizeof both)
        return MPI_ERR_TYPE;
    buffer_pack(buffer_of(origin, 1, type), both);
    buffer_pack(buffer_of(expected, 1, type), both + size);
    char *value = find_mapped(window_of(win), rank, displacement, 1, type);
    if (!value)
        return fetch_one(win, rank, displacement,
                         &(struct access){COMPARE_SWAP, MPI_REPLACE, bytes_at(both, 2 * size),
                                          buffer_of(result, 1, type), buffer_of(NULL, 1, type)});
    struct locks *locks = target_of(window_of(win), rank)->locks;
    accumulate_lock(locks);
    copy(result, value, size);
    if (swap_is_due(result, both, size))
        copy(value, both, size);
    note_possible_store(window_of(win));
    accumulate_unlock(locks);
    return MPI_SUCCESS;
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
