/* The origin's side: turns puts, gets and accumulations into orders. */
#include "osc.h"

#include <string.h>
#include <sys/param.h>

enum { TRANSFER_LIMIT = 256 }; /* per target; it bounds the memory that a long epoch takes */

struct access {
    enum order_kind kind;
    MPI_Op op;
    struct span origin, result; /* each with a NULL type if there is none */
    int rank;
    ptrdiff_t displacement;
    int count;
    ompi_datatype_t *type;
};

static int free_request(ompi_request_t **request)
{
    OMPI_REQUEST_FINI(*request);
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* One reference is the caller's, and one the answer's. */
static ompi_request_t *new_request(ompi_win_t *win)
{
    ompi_request_t *request = osc_allocate(sizeof *request);
    OBJ_CONSTRUCT(request, ompi_request_t);
    OBJ_RETAIN(request);
    OMPI_REQUEST_INIT(request, false);
    request->req_type = OMPI_REQUEST_WIN;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_status = ompi_status_empty;
    request->req_mpi_object.win = win;
    request->req_free = free_request;
    return request;
}

static void on_answer(struct transfer *transfer, const ompi_status_public_t *status)
{
    int error = status->MPI_ERROR;
    if (!error && !status->_ucount)
        error = MPI_ERR_RMA_RANGE;
    if (transfer->request) {
        transfer->request->req_status.MPI_ERROR = error;
        ompi_request_complete(transfer->request, true);
        OBJ_RELEASE(transfer->request);
    } else if (error) {
        transfer->window->error = error;
    }
    if (transfer->number && !error)
        transfer->window->targets[status->MPI_SOURCE].flushed = transfer->number;
}

/* Returns the ticket. An answer comes after every earlier order that had none has been carried out. */
static int expect_answer(struct window *window, int rank, struct span result, ompi_request_t *request)
{
    struct target *target = &window->targets[rank];
    int ticket = FIRST_TICKET + 2 * (int)(window->tickets++ % (1U << 29));
    struct transfer *answer = transfer_new(window, &target->transfers, 1);
    answer->done = on_answer;
    answer->request = request;
    answer->number = target->unanswered;
    transfer_receive(answer, result.type ? result : bytes_at(answer->space, 1), rank, ticket);
    return ticket;
}

static void send_header(struct window *window, int rank, const struct order *header)
{
    struct transfer *transfer = transfer_new(window, &window->targets[rank].transfers, sizeof *header);
    memcpy(transfer->space, header, sizeof *header);
    transfer_send(transfer, bytes_at(transfer->space, sizeof *header), rank, ORDER_TAG);
}

void send_signal(struct window *window, int rank, enum order_kind kind)
{
    send_header(window, rank,
                &(struct order){kind, .ticket = expect_answer(window, rank, (struct span){0}, NULL)});
}

static bool span_fits(struct span span, ptrdiff_t offset, ptrdiff_t size)
{
    const opal_datatype_t *type = &span.type->super;
    ptrdiff_t last = (ptrdiff_t)(span.count - 1) * (type->ub - type->lb);
    return offset >= -type->true_lb - MIN(last, 0) && offset <= size - type->true_ub - MAX(last, 0);
}

static int check(const struct window *window, const struct access *access, ptrdiff_t *offset)
{
    const struct target *target = &window->targets[access->rank];
    struct span remote = {NULL, (size_t)access->count, access->type};
    if (!window->fenced && target->access == CLOSED)
        return MPI_ERR_RMA_SYNC;
    if (access->origin.type && access->kind != COMPARE_SWAP &&
        packed_size(access->origin) != packed_size(remote))
        return MPI_ERR_TYPE;
    if (access->result.type && packed_size(access->result) < packed_size(remote))
        return MPI_ERR_TRUNCATE;
    if (!packed_size(remote))
        return MPI_SUCCESS;
    if (access->op && !ompi_datatype_get_single_predefined_type_from_args(access->type))
        return MPI_ERR_TYPE;
    if (__builtin_mul_overflow(access->displacement, target->unit, offset) ||
        (window->flavor != MPI_WIN_FLAVOR_DYNAMIC && !span_fits(remote, *offset, (ptrdiff_t)target->size)))
        return MPI_ERR_RMA_RANGE;
    return MPI_SUCCESS;
}

/* `request` may be NULL. */
static int send_access(ompi_win_t *win, const struct access *access, ompi_request_t **request)
{
    struct window *window = window_of(win);
    struct target *target = &window->targets[access->rank];
    struct order header = {access->kind, .count = access->count};
    if (request)
        *request = &ompi_request_empty;
    int error = check(window, access, &header.offset);
    if (error || !access->count || !access->type->super.size)
        return error;
    while (access->op && known_ops[header.op] != access->op)
        if (!known_ops[++header.op])
            return MPI_ERR_OP;
    const void *description;
    if (ompi_datatype_get_pack_description(access->type, &description) != OMPI_SUCCESS)
        return MPI_ERR_TYPE;
    await_at_most(&target->transfers, TRANSFER_LIMIT);

    size_t description_size = ompi_datatype_pack_description_length(access->type);
    header.description_size = roundup(description_size, _Alignof(max_align_t));
    header.data_size = access->origin.type ? packed_size(access->origin) : 0;
    size_t size = sizeof header + header.description_size;
    if (access->kind == PUT && size <= ORDER_LIMIT && size + header.data_size > ORDER_LIMIT)
        header.follows = DATA_FOLLOWS;
    else
        size += header.data_size;
    if (access->result.type || header.follows || size > ORDER_LIMIT ||
        window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        header.ticket =
            expect_answer(window, access->rank, access->result, request ? *request = new_request(win) : NULL);

    struct transfer *transfer = transfer_new(window, &target->transfers, size);
    struct order *order = memcpy(transfer->space, &header, sizeof header);
    memcpy(order->body, description, description_size);
    if (header.data_size && !header.follows)
        span_pack(access->origin, order->body + header.description_size);
    if (size > ORDER_LIMIT) {
        header.follows = WHOLE_ORDER_FOLLOWS;
        send_header(window, access->rank, &header);
    }
    transfer_send(transfer, bytes_at(order, size), access->rank,
                  size > ORDER_LIMIT ? header.ticket + 1 : ORDER_TAG);
    if (header.follows == DATA_FOLLOWS)
        transfer_send(transfer_new(window, &target->transfers, 0), access->origin, access->rank,
                      header.ticket + 1);

    if (!header.ticket)
        target->unanswered++;
    if (size > ORDER_LIMIT && access->op) /* or the next accumulation could overtake it */
        await_at_most(&target->transfers, 0);
    return MPI_SUCCESS;
}

static int rput(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
                ompi_request_t **request)
{
    struct span from = {(void *)origin, (size_t)origin_count, origin_type};
    return send_access(win, &(struct access){PUT, NULL, from, {0}, rank, displacement, count, type}, request);
}

static int rget(void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                ptrdiff_t displacement, int count, ompi_datatype_t *type, ompi_win_t *win,
                ompi_request_t **request)
{
    struct span into = {origin, (size_t)origin_count, origin_type};
    return send_access(win, &(struct access){GET, NULL, {0}, into, rank, displacement, count, type}, request);
}

/* Without a result type, it is a plain accumulation. */
static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                           int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                           int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win,
                           ompi_request_t **request)
{
    struct span from = {(void *)origin, (size_t)origin_count, op == MPI_NO_OP ? NULL : origin_type};
    struct span into = {result, (size_t)result_count, result_type};
    enum order_kind kind = result_type ? GET_ACCUMULATE : ACCUMULATE;
    return send_access(win, &(struct access){kind, op, from, into, rank, displacement, count, type}, request);
}

static int raccumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t *type, MPI_Op op, ompi_win_t *win,
                       ompi_request_t **request)
{
    return rget_accumulate(origin, origin_count, origin_type, NULL, 0, NULL, rank, displacement, count, type,
                           op, win, request);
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
    await_at_most(&window_of(win)->targets[rank].transfers, 0);
    return error;
}

static int compare_and_swap(const void *origin, const void *expected, void *result, ompi_datatype_t *type,
                            int rank, ptrdiff_t displacement, ompi_win_t *win)
{
    char both[2 * sizeof(long double _Complex)];
    size_t size = type->super.size;
    if (!ompi_datatype_is_predefined(type) || 2 * size > sizeof both)
        return MPI_ERR_TYPE;
    span_pack((struct span){(void *)origin, 1, type}, both);
    span_pack((struct span){(void *)expected, 1, type}, both + size);
    struct span from = bytes_at(both, 2 * size), into = {result, 1, type};
    int error = send_access(
        win, &(struct access){COMPARE_SWAP, MPI_REPLACE, from, into, rank, displacement, 1, type}, NULL);
    await_at_most(&window_of(win)->targets[rank].transfers, 0); /* as in fetch_and_op() */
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
