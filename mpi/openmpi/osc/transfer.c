/* The origin's side: cuts an access into the library's operations, and posts them. */
#include "completion.h"

enum {
    LONG_RUN = 8 << 10, /* a run of this length is worth a put or get of its own */
    FEW_RUNS = 8,       /* within a host, so is a run of at least 1/FEW_RUNS of its access */
    COPIED_PUT_MAX =
        8 << 10,        /* a put that has to wait is copied up to this length, to complete locally at once */
    SEGMENTS_MAX = 512, /* in one invocation */
    OPERANDS_MAX = 48 << 10 /* bytes in one invocation */
};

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

/* Asks the target of a dynamic window for the region that holds this address. */
static struct region find_region(struct target *target, ptrdiff_t address)
{
    struct {
        _Alignas(max_align_t) char header[sizeof(struct invocation)];
        struct segment run;
    } request = {.run = {.offset = address, .length = 1, .count = 1}};
    memcpy(request.header, &(struct invocation){.kind = FIND_REGION, .segment_count = 1},
           sizeof request.header);
    struct region region = {0};
    struct waiter waiter;
    pml_await(&waiter, tp_invoke(peer_at(target), target->window->key + CONTROL_REGION, &request,
                                 sizeof request.header + sizeof request.run, &region, sizeof region, 0,
                                 waiter_context(&waiter)));
    return region;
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

/* A dynamic window's region is remembered for this access only, since the target may detach it afterwards.
 * Once a run has no region, invocations carry the rest without further round trips. */
static void post_all(struct transfer *transfer, const struct access *access, size_t size, size_t least)
{
    const struct window *window = transfer->target->window;
    struct region region = {0};
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
        region = (struct region){window->key + MEMORY_REGION, 0, UINT64_MAX};
    struct segment_cursor cursor;
    cursor_open(&cursor, access->remote);
    for (size_t position = 0; position < size && !transfer->error;) {
        size_t length = MIN(MIN(cursor_run_length(&cursor), size - position), INT32_MAX);
        uint64_t offset = (uint64_t)cursor.offset + cursor.used;
        if (length >= least && (offset < region.start || offset >= region.end)) {
            region = find_region(transfer->target, (ptrdiff_t)offset);
            if (offset >= region.end)
                least = SIZE_MAX;
        }
        if (length >= least) {
            length = MIN(length, region.end - offset);
            post_run(transfer, region.key, position, cursor_take(&cursor, length));
            position += length;
        } else {
            position += post_invocation(transfer, access, &cursor, position, size - position);
        }
    }
    cursor_close(&cursor);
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
        *request = transfer_add_request(transfer, win);
    transfer_release(transfer);
}
