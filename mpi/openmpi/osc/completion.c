/* Keeps count of an origin's accesses until they complete, and delivers their results and errors. */
#include "completion.h"

enum {
    BYTES_PENDING_MAX = 8 << 20, /* for one window; it bounds the memory that a long epoch takes */
    PIECE_OVERHEAD = 1 << 10     /* the bytes that a piece takes beyond its data, here and in the library */
};

static int error_of(tp_peer *peer, int status, const char *sentence)
{
    return status == TP_ERR_ACCESS ? MPI_ERR_RMA_RANGE : pml_failure(peer, status, sentence);
}

void window_fail(struct window *window, tp_peer *peer, int status, const char *sentence)
{
    window->error = error_of(peer, status, sentence);
}

static unsigned pending_add(struct pending *pending)
{
    unsigned half = atomic_load_explicit(&pending->growing, memory_order_relaxed);
    pending->halves[half]++;
    return half;
}

__attribute__((noinline)) void pending_await_slowly(struct pending *pending)
{
    for (bool emptied[2] = {false, false};; pml_spin()) {
        emptied[0] |= pending->halves[0] == 0;
        emptied[1] |= pending->halves[1] == 0;
        if (emptied[0] && emptied[1])
            return;
        if (emptied[0] != emptied[1])
            atomic_store_explicit(&pending->growing, emptied[1], memory_order_relaxed);
    }
}

static void start_counting(struct transfer *transfer)
{
    for (int kind = transfer->holds_buffer ? WITH_BUFFER : ALL_ACCESSES; kind >= ALL_ACCESSES; kind--) {
        transfer->halves[0][kind] = pending_add(&transfer->target->pending[kind]);
        transfer->halves[1][kind] = pending_add(&transfer->target->window->pending[kind]);
    }
}

/* The window's count of all accesses comes last, because at zero the window may be freed. */
static void stop_counting(const struct transfer *transfer)
{
    for (int kind = transfer->holds_buffer ? WITH_BUFFER : ALL_ACCESSES; kind >= ALL_ACCESSES; kind--) {
        transfer->target->pending[kind].halves[transfer->halves[0][kind]]--;
        transfer->target->window->pending[kind].halves[transfer->halves[1][kind]]--;
    }
}

struct transfer *transfer_new(struct target *target, size_t space_size, bool holds_buffer)
{
    while (target->window->bytes_pending > BYTES_PENDING_MAX)
        pml_spin();
    struct transfer *transfer = allocate_or_abort(sizeof *transfer + space_size);
    *transfer = (struct transfer){
        .target = target, .references = 1, .holds_buffer = holds_buffer, .space_size = space_size};
    target->window->bytes_pending += space_size;
    start_counting(transfer);
    return transfer;
}

void transfer_release(struct transfer *transfer)
{
    if (--transfer->references > 0)
        return;
    struct window *window = transfer->target->window;
    if (transfer->unpack_into.type) {
        if (!transfer->error)
            buffer_unpack(transfer->unpack_into, transfer->results, transfer->result_size);
        OBJ_RELEASE(transfer->unpack_into.type);
    }
    if (transfer->request) {
        transfer->request->req_status.MPI_ERROR = transfer->error;
        ompi_request_complete(transfer->request, true);
        OBJ_RELEASE(transfer->request);
    } else if (transfer->error) {
        window->error = transfer->error;
    }
    window->bytes_pending -= transfer->space_size;
    stop_counting(transfer);
    free(transfer);
}

static void finish_piece(struct callback *callback, const tp_completion *completion)
{
    struct piece *piece = (struct piece *)callback;
    struct transfer *transfer = piece->transfer;
    if (completion->status != TP_OK && !transfer->ignores_errors)
        transfer->error = error_of(completion->peer, completion->status, completion->error);
    transfer->target->window->bytes_pending -= piece->size + PIECE_OVERHEAD;
    free(piece);
    transfer_release(transfer);
}

struct piece *piece_new(struct transfer *transfer, size_t size)
{
    struct window *window = transfer->target->window;
    while (window->bytes_pending > BYTES_PENDING_MAX + transfer->space_size && transfer->references > 1)
        pml_spin();
    struct piece *piece = allocate_or_abort(sizeof *piece + size);
    *piece = (struct piece){{finish_piece}, transfer, size};
    window->bytes_pending += size + PIECE_OVERHEAD;
    transfer->references++;
    return piece;
}

void piece_posted(struct piece *piece, tp_peer *peer, int status)
{
    if (status != TP_PENDING)
        finish_piece(
            &piece->callback,
            &(tp_completion){.peer = peer, .status = status, .error = status ? tp_last_error() : NULL});
}

static int free_request(ompi_request_t **request)
{
    OMPI_REQUEST_FINI(*request);
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* One reference is the caller's, and one the transfer's. */
ompi_request_t *transfer_add_request(struct transfer *transfer, ompi_win_t *win)
{
    ompi_request_t *request = allocate_or_abort(sizeof *request);
    OBJ_CONSTRUCT(request, ompi_request_t);
    OBJ_RETAIN(request);
    OMPI_REQUEST_INIT(request, false);
    request->req_type = OMPI_REQUEST_WIN;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_status = ompi_status_empty;
    request->req_mpi_object.win = win;
    request->req_free = free_request;
    return transfer->request = request;
}
