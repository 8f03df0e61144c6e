/* The target's side: carries out orders. */
#include "osc.h"

#include <string.h>
#include <sys/param.h>

const MPI_Op known_ops[] = {MPI_SUM,  MPI_REPLACE, MPI_NO_OP,  MPI_PROD,   MPI_MAX,
                            MPI_MIN,  MPI_LAND,    MPI_BAND,   MPI_LOR,    MPI_BOR,
                            MPI_LXOR, MPI_BXOR,    MPI_MAXLOC, MPI_MINLOC, NULL};

struct lock_waiter {
    int rank, ticket;
    bool exclusive;
    STAILQ_ENTRY(lock_waiter) link;
};

static void answer(struct window *window, int rank, int ticket, struct span span)
{
    if (ticket)
        transfer_send(transfer_new(window, &window->serving, 0), span, rank, ticket);
}

static void acknowledge(struct window *window, int rank, int ticket)
{
    answer(window, rank, ticket, bytes_at("", 1));
}

static void grant_locks(struct window *window)
{
    struct lock_waiter *first;
    while ((first = STAILQ_FIRST(&window->lock_waiters)) &&
           !(window->lock_holders && (first->exclusive || window->lock_exclusive))) {
        STAILQ_REMOVE_HEAD(&window->lock_waiters, link);
        window->lock_holders++;
        window->lock_exclusive = first->exclusive;
        acknowledge(window, first->rank, first->ticket);
        free(first);
    }
}

static bool is_run_attached(struct window *window, struct iovec run)
{
    ptrdiff_t start = (ptrdiff_t)run.iov_base, end = start + (ptrdiff_t)run.iov_len;
    for (struct attachment *attachment = LIST_FIRST(&window->attachments); attachment && start < end;) {
        if (attachment->start <= start && start < attachment->end) {
            start = attachment->end;
            attachment = LIST_FIRST(&window->attachments);
        } else {
            attachment = LIST_NEXT(attachment, link);
        }
    }
    return start >= end;
}

/* One access may touch several attachments, and skip what lies between them. */
static bool is_attached(struct window *window, struct span span)
{
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &span.type->super, span.count,
                                             span.base, 0, &convertor);
    bool attached = true;
    OPAL_THREAD_LOCK(&window->mutex);
    for (int done = false; attached && !done;) {
        struct iovec run;
        done = opal_convertor_raw(&convertor, &run, &(uint32_t){1}, &(size_t){0});
        attached = is_run_attached(window, run);
    }
    OPAL_THREAD_UNLOCK(&window->mutex);
    OBJ_DESTRUCT(&convertor);
    return attached;
}

static void reduce_array(MPI_Op op, const char *operands, struct span array)
{
    mca_coll_base_comm_coll_t *coll = ompi_mpi_comm_self.comm.c_coll;
    size_t extent = (size_t)(array.type->super.ub - array.type->super.lb);
    for (size_t done = 0; done < array.count; done += INT_MAX)
        coll->coll_reduce_local(operands + done * extent, (char *)array.base + done * extent,
                                (int)MIN(array.count - done, INT_MAX), array.type, op,
                                coll->coll_reduce_local_module);
}

/* Open MPI reduces only arrays of a predefined type, and some of those, like MPI_DOUBLE_INT, have gaps. */
static void reduce(MPI_Op op, const void *operand, struct span target)
{
    ompi_datatype_t *element = ompi_datatype_get_single_predefined_type_from_args(target.type);
    size_t size = packed_size(target), count = size / element->super.size;
    size_t array_size = count * (size_t)(element->super.ub - element->super.lb);
    if (target.type == element && array_size == size) {
        reduce_array(op, operand, target);
        return;
    }
    char *scratch = osc_allocate(2 * array_size + size), *packed = scratch + 2 * array_size;
    struct span operands = {scratch, count, element}, results = {scratch + array_size, count, element};
    span_unpack(operands, operand);
    span_pack(target, packed);
    span_unpack(results, packed);
    reduce_array(op, scratch, results);
    span_pack(results, packed);
    span_unpack(target, packed);
    free(scratch);
}

static void accumulate(struct window *window, const struct order *order, int rank, struct span target)
{
    const char *data = order->body + order->description_size;
    MPI_Op op = known_ops[order->op];
    size_t size = packed_size(target);
    struct transfer *earlier =
        order->kind == ACCUMULATE ? NULL : transfer_new(window, &window->serving, size);

    OPAL_THREAD_LOCK(&window->mutex);
    if (earlier)
        span_pack(target, earlier->space);
    if (earlier && order->kind == COMPARE_SWAP) {
        if (memcmp(earlier->space, data + size, size) == 0)
            span_unpack(target, data);
    } else if (op == MPI_REPLACE) {
        span_unpack(target, data);
    } else if (op != MPI_NO_OP) {
        reduce(op, data, target);
    }
    OPAL_THREAD_UNLOCK(&window->mutex);

    if (earlier)
        transfer_send(earlier, bytes_at(earlier->space, size), rank, order->ticket);
    else
        acknowledge(window, rank, order->ticket);
}

static void on_put_data(struct transfer *transfer, const ompi_status_public_t *status)
{
    if (status->MPI_SOURCE >= 0)
        answer(transfer->window, status->MPI_SOURCE, (int)transfer->number, bytes_at("", !status->MPI_ERROR));
}

static void access_memory(struct window *window, const struct order *order, int rank)
{
    void *description = (void *)order->body;
    struct span target = {(void *)((uintptr_t)window->base + (uintptr_t)order->offset), (size_t)order->count,
                          ompi_datatype_create_from_packed_description(&description, ompi_proc_local())};
    /* The origin has checked the range, except in a dynamic window. */
    bool allowed = target.type && (window->flavor != MPI_WIN_FLAVOR_DYNAMIC || is_attached(window, target));
    if (order->follows == DATA_FOLLOWS) {
        struct transfer *data = transfer_new(window, &window->serving, 0);
        data->done = on_put_data;
        data->number = (size_t)order->ticket;
        transfer_receive(data, allowed ? target : bytes_at(NULL, 0), rank, order->ticket + 1);
    } else if (!allowed) {
        answer(window, rank, order->ticket, bytes_at(NULL, 0));
    } else if (order->kind == PUT) {
        span_unpack(target, order->body + order->description_size);
        acknowledge(window, rank, order->ticket);
    } else if (order->kind == GET) {
        answer(window, rank, order->ticket, target);
    } else {
        accumulate(window, order, rank, target);
    }
    if (target.type && !ompi_datatype_is_predefined(target.type))
        OBJ_RELEASE(target.type);
}

static void on_long_order(struct transfer *transfer, const ompi_status_public_t *status)
{
    if (!status->MPI_ERROR)
        access_memory(transfer->window, (struct order *)transfer->space, status->MPI_SOURCE);
}

/* Only one thread at a time is in here, because the next order is asked for last. */
static void on_order(struct transfer *transfer, const ompi_status_public_t *status)
{
    struct window *window = transfer->window;
    const struct order *order = (struct order *)transfer->space;
    int rank = status->MPI_SOURCE;
    if (status->MPI_ERROR) {
        /* Its sender died part of the way through. */
    } else if (order->kind == STOP) {
        acknowledge(window, rank, order->ticket);
        return;
    } else if (order->kind == LOCK_SHARED || order->kind == LOCK_EXCLUSIVE) {
        struct lock_waiter *waiter = osc_allocate(sizeof *waiter);
        *waiter = (struct lock_waiter){rank, order->ticket, .exclusive = order->kind == LOCK_EXCLUSIVE};
        STAILQ_INSERT_TAIL(&window->lock_waiters, waiter, link);
        grant_locks(window);
    } else if (order->kind == FLUSH || order->kind == UNLOCK) {
        window->lock_holders -= order->kind == UNLOCK;
        acknowledge(window, rank, order->ticket);
        grant_locks(window);
    } else if (order->follows == WHOLE_ORDER_FOLLOWS) {
        size_t size = sizeof *order + order->description_size + order->data_size;
        struct transfer *whole = transfer_new(window, &window->serving, size);
        whole->done = on_long_order;
        transfer_receive(whole, bytes_at(whole->space, size), rank, order->ticket + 1);
    } else {
        access_memory(window, order, rank);
    }
    serve(window);
}

void serve(struct window *window)
{
    struct transfer *next = transfer_new(window, &window->serving, ORDER_LIMIT);
    next->done = on_order;
    transfer_receive(next, bytes_at(next->space, ORDER_LIMIT), MPI_ANY_SOURCE, ORDER_TAG);
}
