/* Messages that are sent and received in the background. */
#include "osc.h"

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

struct message *message_new(struct window *window, atomic_int *pending, size_t space)
{
    struct message *message = osc_allocate(sizeof *message + space);
    *message = (struct message){.window = window, .pending = pending};
    ++*pending;
    return message;
}

static int finish(ompi_request_t *request)
{
    struct message *message = request->req_complete_cb_data;
    int error = request->req_status.MPI_ERROR;
    if (error && error != MPI_ERR_TRUNCATE) /* which is how refused data is discarded */
        message->window->error = error;
    if (message->done)
        message->done(message, &request->req_status);
    ompi_request_free(&request);
    --*message->pending;
    free(message);
    return true; /* the request is gone */
}

/* Only a persistent request can be given its callback before another thread might complete it. */
static void start(struct message *message, int error, ompi_request_t *request)
{
    if (error)
        out_of_memory();
    request->req_complete_cb = finish;
    request->req_complete_cb_data = message;
    request->req_start(1, &request);
}

void message_send(struct message *message, struct typed_buffer buffer, int rank, int tag)
{
    ompi_request_t *request = NULL;
    int error = MCA_PML_CALL(isend_init(buffer.base, buffer.count, buffer.type, rank, tag,
                                        MCA_PML_BASE_SEND_STANDARD, message->window->comm, &request));
    start(message, error, request);
}

void message_receive(struct message *message, struct typed_buffer buffer, int rank, int tag)
{
    ompi_request_t *request = NULL;
    int error = MCA_PML_CALL(
        irecv_init(buffer.base, buffer.count, buffer.type, rank, tag, message->window->comm, &request));
    start(message, error, request);
}

void await_at_most(atomic_int *pending, int limit)
{
    while (*pending > limit)
        opal_progress();
}
