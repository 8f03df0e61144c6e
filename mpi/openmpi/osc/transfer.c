/* The origin's side: cuts an access into the library's operations, and keeps count until they complete. */
#include "osc.h"

enum {
    LONG_RUN = 8 << 10, /* a run of this length is worth a put or get of its own */
    FEW_RUNS = 8,       /* within a host, so is a run of at least 1/FEW_RUNS of its access */
    COPIED_PUT_MAX =
        8 << 10,        /* a put that has to wait is copied up to this length, to complete locally at once */
    SEGMENTS_MAX = 512, /* in one invocation */
    OPERANDS_MAX = 48 << 10,     /* bytes in one invocation */
    BYTES_PENDING_MAX = 8 << 20, /* for one window; it bounds the memory that a long epoch takes */
    PIECE_OVERHEAD = 1 << 10     /* the bytes that a piece takes beyond its data, here and in the library */
};

/* An access under way. It is freed once it is wholly posted and its last piece is complete. */
struct transfer {
    struct target *target;
    atomic_int references, error;
    bool holds_buffer; /* it uses a buffer of the program's until it is complete */
    bool has_invocation;
    bool ignores_errors;               /* nobody waits for a lock's release, so its rank may have finalized */
    unsigned halves[2][PENDING_KINDS]; /* the half that counts it: [0] at the target, [1] at the window */
    const char *operands;              /* packed; NULL if there are none */
    size_t operand_size;
    char *results;                   /* packed; NULL if there are none */
    struct typed_buffer unpack_into; /* has a type, retained, if the results are in `space` */
    size_t result_size, space_size;
    ompi_request_t *request;
    _Alignas(max_align_t) char space[];
};

/* One of the library's operations. */
struct piece {
    struct callback callback;
    struct transfer *transfer;
    size_t size;
    _Alignas(max_align_t) char invocation[];
};

static int error_of(tp_peer *peer, int status, const char *sentence)
{
    return status == TP_ERR_ACCESS ? MPI_ERR_RMA_RANGE : pml_failure(peer, status, sentence);
}

void window_fail(struct window *window, tp_peer *peer, int status, const char *sentence)
{
    window->error = error_of(peer, status, sentence);
}

/* ---- Counting ---- */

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

static struct transfer *transfer_new(struct target *target, size_t space_size, bool holds_buffer)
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

static void transfer_release(struct transfer *transfer)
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

static struct piece *piece_new(struct transfer *transfer, size_t size)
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

static void piece_posted(struct piece *piece, tp_peer *peer, int status)
{
    if (status != TP_PENDING)
        finish_piece(
            &piece->callback,
            &(tp_completion){.peer = peer, .status = status, .error = status ? tp_last_error() : NULL});
}

/* NULL, with the cause printed, if the rank's card cannot be had. The library's calls refuse a NULL peer, so
 * callers need not check. */
static tp_peer *peer_at(const struct target *target)
{
    return peer_of(target->window->comm, target->rank);
}

int transfer_add(struct target *target, size_t word, uint64_t addend, uint64_t *previous,
                 struct waiter *waiter)
{
    tp_atomic_spec spec = {
        sizeof spec, TP_ATOMIC_ADD, sizeof addend,       target->window->key + CONTROL_REGION,
        word,        addend,        .previous = previous};
    if (waiter)
        return tp_atomic(peer_at(target), &spec, 0, waiter_context(waiter));
    struct transfer *transfer = transfer_new(target, 0, false);
    transfer->ignores_errors = true;
    struct piece *piece = piece_new(transfer, 0);
    int status = tp_atomic(peer_at(target), &spec, 0, callback_context(&piece->callback));
    piece_posted(piece, NULL, status);
    transfer_release(transfer);
    return status;
}

/* ---- Contiguous runs ---- */

static void post_run(struct transfer *transfer, uint64_t key, size_t position, struct segment run)
{
    struct piece *piece = piece_new(transfer, 0);
    tp_peer *peer = peer_at(transfer->target);
    void *context = callback_context(&piece->callback);
    int status = transfer->results ? tp_get(peer, transfer->results + position, run.length, key,
                                            (uint64_t)run.offset, 0, context)
                                   : tp_put(peer, transfer->operands + position, run.length, key,
                                            (uint64_t)run.offset, 0, 0, context);
    __atomic_store_n(&transfer->target->was_direct, status == TP_OK, __ATOMIC_RELAXED);
    piece_posted(piece, peer, status);
}

/* The key of the region in a dynamic window that holds the run, or 0. */
static uint64_t find_region(struct target *target, struct segment run)
{
    struct {
        _Alignas(max_align_t) char header[sizeof(struct invocation)];
        struct segment run;
    } request = {.run = run};
    memcpy(request.header, &(struct invocation){.kind = FIND_REGION, .segment_count = 1},
           sizeof request.header);
    uint64_t key = 0;
    struct waiter waiter;
    pml_await(&waiter,
              tp_invoke(peer_at(target), target->window->key + CONTROL_REGION, &request,
                        sizeof request.header + sizeof run, &key, sizeof key, 0, waiter_context(&waiter)));
    return key;
}

/* ---- Invocations ---- */

/* Takes segments for one invocation, and returns their size, which is a whole number of elements. */
static size_t take_segments(struct segment_cursor *cursor, size_t left, size_t element_size,
                            struct segment *segments, uint32_t *count)
{
    enum { SEGMENTS_TO_END_AN_ELEMENT = 4 };
    size_t size = 0, most = MIN(left, OPERANDS_MAX / element_size * element_size);
    while (size < most) {
        struct segment segment = segments[(*count)++] = cursor_take(cursor, most - size);
        size += (size_t)segment.length * segment.count;
        if (*count >= SEGMENTS_MAX - SEGMENTS_TO_END_AN_ELEMENT)
            most = MIN(most, roundup(size, element_size));
    }
    return size;
}

/* Posts one invocation, and returns how many of the target's bytes it covers. */
static size_t post_invocation(struct transfer *transfer, const struct access *access,
                              struct segment_cursor *cursor, size_t position, size_t left)
{
    struct target *target = transfer->target;
    ompi_datatype_t *element =
        access->op ? ompi_datatype_get_single_predefined_type_from_args(access->remote.type) : MPI_BYTE;
    struct segment segments[SEGMENTS_MAX];
    transfer->has_invocation = true;
    struct invocation header = {.kind = (uint8_t)access->kind,
                                .op = access->op ? (uint8_t)op_number(access->op) : 0,
                                .element = (uint8_t)element->id};
    size_t size = take_segments(cursor, left, element->super.size, segments, &header.segment_count);
    size_t operands_left = transfer->operand_size - MIN(position, transfer->operand_size);
    header.operand_size = (uint32_t)(access->kind == COMPARE_SWAP ? operands_left : MIN(size, operands_left));

    size_t at = segments_offset(header.operand_size), segments_size = header.segment_count * sizeof *segments;
    struct piece *piece = piece_new(transfer, at + segments_size);
    memset(piece->invocation + at - sizeof(uint64_t), 0, sizeof(uint64_t)); /* the padding */
    memcpy(piece->invocation, &header, sizeof header);
    if (header.operand_size)
        memcpy(piece->invocation + sizeof header, transfer->operands + position, header.operand_size);
    memcpy(piece->invocation + at, segments, segments_size);

    char *reply = transfer->results ? transfer->results + position : NULL;
    size_t reply_length = reply ? size : 0;
    if (target->is_mapped || target == target->window->own) {
        int status = invocation_serve(target, piece->invocation, piece->size, reply, reply_length);
        piece_posted(piece, NULL, status == TP_OK ? TP_OK : TP_ERR_ACCESS);
    } else {
        tp_peer *peer = peer_at(target);
        piece_posted(piece, peer,
                     tp_invoke(peer, target->window->key + CONTROL_REGION, piece->invocation, piece->size,
                               reply, reply_length, 0, callback_context(&piece->callback)));
    }
    return size;
}

/* ---- Accesses ---- */

/* The least length of a run that is put or got by itself. */
static size_t least_run(const struct target *target, const struct access *access, size_t size)
{
    const struct window *window = target->window;
    if (access->op || window->only_invocations || target == window->own)
        return SIZE_MAX;
    return window->flavor == MPI_WIN_FLAVOR_DYNAMIC
               ? DYNAMIC_REGION_MIN
               : MIN(target->locks ? howmany(size, FEW_RUNS) : size, LONG_RUN);
}

static void post_all(struct transfer *transfer, const struct access *access, size_t size, size_t least)
{
    struct window *window = transfer->target->window;
    struct segment_cursor cursor;
    cursor_open(&cursor, access->remote);
    for (size_t position = 0; position < size && !transfer->error;) {
        size_t length = MIN(MIN(cursor_run_length(&cursor), size - position), INT32_MAX);
        uint64_t key =
            length < least ? 0
            : window->flavor != MPI_WIN_FLAVOR_DYNAMIC
                ? window->key + MEMORY_REGION
                : find_region(transfer->target, (struct segment){cursor.offset + (ptrdiff_t)cursor.used, 0,
                                                                 (uint32_t)length, 1});
        if (key) {
            post_run(transfer, key, position, cursor_take(&cursor, length));
            position += length;
        } else {
            position += post_invocation(transfer, access, &cursor, position, size - position);
        }
    }
    cursor_close(&cursor);
}

static int free_request(ompi_request_t **request)
{
    OMPI_REQUEST_FINI(*request);
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* One reference is the caller's, and one the transfer's. */
static ompi_request_t *request_new(ompi_win_t *win)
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
    return request;
}

static bool is_plain(struct typed_buffer buffer)
{
    return is_plain_memory(buffer.base, buffer.count, buffer.type);
}

void transfer_start(ompi_win_t *win, struct target *target, const struct access *access,
                    ompi_request_t **request)
{
    size_t operand_size = access->origin.type ? packed_size(access->origin) : 0;
    size_t result_size = access->result.type ? packed_size(access->remote) : 0;
    size_t size = result_size ? result_size : operand_size, least = least_run(target, access, size);
    if (!size)
        return;
    bool lends_operands = operand_size >= least; /* otherwise invocations copy them */
    bool packs = operand_size &&
                 (!is_plain(access->origin) || (lends_operands && operand_size <= COPIED_PUT_MAX &&
                                                !__atomic_load_n(&target->was_direct, __ATOMIC_RELAXED)));
    bool unpacks = result_size && !is_plain(access->result);
    size_t operand_space = packs ? roundup(operand_size, _Alignof(max_align_t)) : 0;
    bool holds_buffer = result_size || (lends_operands && !packs);
    struct transfer *transfer =
        transfer_new(target, operand_space + (unpacks ? result_size : 0), holds_buffer);

    transfer->operand_size = operand_size;
    if (packs)
        buffer_pack(access->origin, transfer->space);
    if (operand_size)
        transfer->operands = packs ? transfer->space : first_byte(access->origin.base, access->origin.type);
    transfer->result_size = result_size;
    if (result_size)
        transfer->results =
            unpacks ? transfer->space + operand_space : first_byte(access->result.base, access->result.type);
    if (unpacks) {
        transfer->unpack_into = access->result;
        OBJ_RETAIN(access->result.type);
    }
    post_all(transfer, access, size, least);
    /* Open MPI's own puts and gets within a host finish in the call, and programs have come to rely on that.
     * So a put or get that uses the program's buffer waits here too, unless it needed an invocation. A short
     * put that was copied does not wait, as happens until the target has granted direct access. */
    while (holds_buffer && target->locks && !transfer->has_invocation && transfer->references > 1)
        pml_spin();
    if (request && (transfer->error || (holds_buffer && transfer->references > 1)))
        *request = transfer->request = request_new(win);
    transfer_release(transfer);
}
