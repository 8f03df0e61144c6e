/* Moving bytes: in background messages, and in and out of typed buffers. */
#include "osc.h"

#include <ompi/runtime/mpiruntime.h>
#include <stdio.h>

static _Noreturn void out_of_memory(void)
{
    fputs("libtransport: out of memory in a window operation\n", stderr);
    ompi_mpi_abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    abort();
}

void *osc_allocate(size_t size)
{
    void *memory = malloc(size);
    if (!memory)
        out_of_memory();
    return memory;
}

struct transfer *transfer_new(struct window *window, atomic_int *pending, size_t space)
{
    struct transfer *transfer = osc_allocate(sizeof *transfer + space);
    *transfer = (struct transfer){.window = window, .pending = pending};
    ++*pending;
    return transfer;
}

static int finish(ompi_request_t *request)
{
    struct transfer *transfer = request->req_complete_cb_data;
    int error = request->req_status.MPI_ERROR;
    if (error && error != MPI_ERR_TRUNCATE) /* which is how refused data is discarded */
        transfer->window->error = error;
    if (transfer->done)
        transfer->done(transfer, &request->req_status);
    ompi_request_free(&request);
    --*transfer->pending;
    free(transfer);
    return true; /* the request is gone */
}

/* Only a persistent request can be given its callback before another thread might complete it. */
static void start(struct transfer *transfer, int error, ompi_request_t *request)
{
    if (error)
        out_of_memory();
    request->req_complete_cb = finish;
    request->req_complete_cb_data = transfer;
    request->req_start(1, &request);
}

void transfer_send(struct transfer *transfer, struct span span, int rank, int tag)
{
    ompi_request_t *request = NULL;
    int error = MCA_PML_CALL(isend_init(span.base, span.count, span.type, rank, tag,
                                        MCA_PML_BASE_SEND_STANDARD, transfer->window->comm, &request));
    start(transfer, error, request);
}

void transfer_receive(struct transfer *transfer, struct span span, int rank, int tag)
{
    ompi_request_t *request = NULL;
    int error = MCA_PML_CALL(
        irecv_init(span.base, span.count, span.type, rank, tag, transfer->window->comm, &request));
    start(transfer, error, request);
}

void await_at_most(atomic_int *pending, int limit)
{
    while (*pending > limit)
        opal_progress();
}

static void convert(struct span span, void *packed, bool packing)
{
    opal_convertor_t convertor;
    size_t size = packed_size(span);
    struct iovec piece = {packed, size};
    uint32_t pieces = 1;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    (packing ? opal_convertor_copy_and_prepare_for_send : opal_convertor_copy_and_prepare_for_recv)(
        ompi_mpi_local_convertor, &span.type->super, span.count, span.base, 0, &convertor);
    (packing ? opal_convertor_pack : opal_convertor_unpack)(&convertor, &piece, &pieces, &size);
    OBJ_DESTRUCT(&convertor);
}

void span_pack(struct span span, void *packed)
{
    convert(span, packed, true);
}

void span_unpack(struct span span, const void *packed)
{
    convert(span, (void *)packed, false);
}
