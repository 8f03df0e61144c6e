/* Broadcast, allgather and alltoall. Payloads are packed, so each rank may have a datatype of its own. */
#include "coll.h"

#include "../common/packer.h"

/* In bytes. Past the limits, messages are the faster, since they are copied only once. */
enum {
    BCAST_PIECE = 32 << 10,
    PAIR_BCAST_MAX = 16 << 10,
    BLOCK_MAX = STEP_PER_RANK,
    MANY_BLOCKS_MAX = 32 << 10 /* in an alltoall of over FEW_RANKS */
};

enum { FEW_RANKS = 16 };

/* ---- Broadcast ---- */

/* A buffer that is copied piece by piece. */
struct stream {
    char *bytes; /* if it has no gaps */
    size_t size;
    bool packing;
    tp_layout layout;
    struct packer packer;
};

static inline void stream_open(struct stream *stream, struct typed_buffer buffer, bool packing)
{
    stream->size = packed_size(buffer);
    stream->packing = packing;
    stream->bytes = first_byte(buffer.base, buffer.type);
    stream->layout.copy = NULL;
    if (is_contiguous(buffer.type, buffer.count))
        return;
    OBJ_CONSTRUCT(&stream->packer.convertor.opal, opal_convertor_t);
    stream->layout = packing ? packer_for_send(&stream->packer, buffer.base, buffer.count, buffer.type)
                             : packer_for_receive(&stream->packer, buffer.base, buffer.count, buffer.type);
}

/* Leaves out what lies past the buffer's end. */
static inline void stream_copy(struct stream *stream, size_t offset, char *piece, size_t size)
{
    if (offset >= stream->size)
        return;
    size = MIN(size, stream->size - offset);
    if (stream->layout.copy)
        stream->layout.copy(stream->layout.state, offset, piece, size);
    else if (stream->packing)
        copy_bytes(piece, stream->bytes + offset, size);
    else
        copy_bytes(stream->bytes + offset, piece, size);
}

static inline void stream_close(struct stream *stream)
{
    if (stream->layout.copy)
        OBJ_DESTRUCT(&stream->packer.convertor.opal);
}

enum { DECLINED = INT_MIN }; /* no MPI error: the call is left to Open MPI */

/* The readers go by the writer's length, since programs get away with a larger count on them. */
static int bcast_in_node(struct segment *segment, struct typed_buffer buffer, int writer)
{
    bool writes = writer == segment->node.index, declines = false;
    struct stream stream;
    stream_open(&stream, buffer, writes);
    size_t length = stream.size, done = 0;
    do {
        step_begin(segment);
        if (!writes)
            length = step_await_any(segment, writer);
        if (segment->error)
            break;
        declines = segment->node.size == 2 && length > PAIR_BCAST_MAX;
        size_t size = declines ? 0 : MIN(length - done, BCAST_PIECE);
        step_reserve(segment, writer, 1, size);
        if (!writes || step_may_write(segment))
            stream_copy(&stream, done, step_payload(segment, writer), size);
        if (writes)
            step_stamp(segment, writer, length);
        step_end(segment, false);
        done += size;
    } while (done < length && !declines);
    stream_close(&stream);
    if (segment->error)
        return segment->error;
    return declines ? DECLINED : length > stream.size ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
}

__attribute__((noinline)) static int bcast_across_nodes(coll_module *module, struct typed_buffer buffer,
                                                        int root)
{
    struct segment *segment = &module->segment;
    int writer = leaders_index(module, root);
    if (writer != segment->node.index)
        return bcast_in_node(segment, buffer, writer);
    _Alignas(CACHE_LINE) char data[ACROSS_NODES_MAX];
    size_t room = packed_size(buffer), size = room;
    bool is_root = root == ompi_comm_rank(segment->comm);
    if (is_root)
        buffer_pack(buffer, data);
    if (!segment->error)
        segment_fail(segment, leaders_bcast(module, root, data, &size));
    int error = bcast_in_node(segment, bytes_at(data, size), writer);
    if (!error && !is_root)
        buffer_unpack(buffer, data, MIN(size, room));
    return !error && size > room ? MPI_ERR_TRUNCATE : error;
}

int coll_bcast(void *data, int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
               mca_coll_base_module_t *base)
{
    coll_module *module = (coll_module *)base;
    struct typed_buffer buffer = {data, (size_t)count, type};
    size_t size = packed_size(buffer);
    if (!size) /* a rank whose count is 0 does not even get here */
        return MPI_SUCCESS;
    if (!coll_is_ready(module, comm, false) || (module->nodes.count > 1 && size > ACROSS_NODES_MAX))
        return CALL_STOCK(module, bcast, data, count, type, root, comm);
    int result = module->nodes.count > 1 ? bcast_across_nodes(module, buffer, root)
                                         : bcast_in_node(&module->segment, buffer, root);
    return result == DECLINED ? CALL_STOCK(module, bcast, data, count, type, root, comm) : result;
}

/* ---- Allgather and alltoall, on one node ---- */

/* Given the first block of an array of them. In integers, because MPI_BOTTOM is NULL. */
static inline struct typed_buffer block_at(struct typed_buffer first, int rank)
{
    first.base = (void *)((uintptr_t)first.base + (size_t)rank * first.count * element_extent(first.type));
    return first;
}

static inline void pack_block(struct typed_buffer block, char *payload)
{
    if (is_contiguous(block.type, block.count))
        copy_bytes(payload, first_byte(block.base, block.type), packed_size(block));
    else
        buffer_pack(block, payload);
}

static inline void unpack_block(struct typed_buffer block, const char *payload, size_t size)
{
    if (is_contiguous(block.type, block.count))
        copy_bytes(first_byte(block.base, block.type), payload, size);
    else
        buffer_unpack(block, payload, size);
}

/* Blocks that do not fit are Open MPI's to report. */
static inline bool is_ours(coll_module *module, ompi_communicator_t *comm, struct typed_buffer from,
                           struct typed_buffer to, size_t limit, bool urgent)
{
    size_t size = packed_size(from);
    return size && size <= MIN(limit, packed_size(to)) && coll_is_ready(module, comm, urgent) &&
           module->nodes.count == 1;
}

int coll_allgather(const void *in, int in_count, ompi_datatype_t *in_type, void *out, int out_count,
                   ompi_datatype_t *out_type, ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    coll_module *module = (coll_module *)base;
    struct segment *segment = &module->segment;
    int rank = ompi_comm_rank(comm), ranks = ompi_comm_size(comm);
    struct typed_buffer to = {out, (size_t)out_count, out_type},
                        from = {(void *)in, (size_t)in_count, in_type};
    if (in == MPI_IN_PLACE)
        from = block_at(to, rank);
    if (!is_ours(module, comm, from, to, BLOCK_MAX, false))
        return CALL_STOCK(module, allgather, in, in_count, in_type, out, out_count, out_type, comm);
    size_t size = packed_size(from);
    step_begin(segment);
    step_reserve_for_exchange(segment, ranks, size);
    if (step_may_write(segment))
        pack_block(from, step_payload(segment, rank));
    step_stamp(segment, rank, size);
    if (in != MPI_IN_PLACE)
        buffer_copy(from, block_at(to, rank));
    for (int i = 1; i < ranks; i++) {
        int peer = rank + i - (rank + i < ranks ? 0 : ranks);
        unpack_block(block_at(to, peer), step_await(segment, peer, size), size);
    }
    step_end(segment, true);
    return segment->error;
}

/* In each turn, the two ranks whose sum is the turn swap blocks. That also works in place. */
static inline int partner_in(const struct segment *segment, int turn)
{
    return turn - segment->node.index + (turn < segment->node.index ? segment->node.size : 0);
}

static void swap_blocks(struct segment *segment, struct typed_buffer from, struct typed_buffer to,
                        int first_turn, int turns, bool in_place)
{
    int rank = segment->node.index;
    size_t size = packed_size(from);
    bool meets_itself = false;
    step_begin(segment);
    step_reserve_for_exchange(segment, segment->node.size, (size_t)turns * size);
    if (!step_may_write(segment))
        return;
    for (int i = 0; i < turns; i++) {
        int peer = partner_in(segment, first_turn + i);
        if (peer == rank)
            meets_itself = true;
        else
            pack_block(block_at(from, peer), step_payload(segment, rank) + (size_t)i * size);
    }
    step_stamp(segment, rank, size);
    if (meets_itself && !in_place)
        buffer_copy(block_at(from, rank), block_at(to, rank));
    for (int i = 0; i < turns; i++) {
        int peer = partner_in(segment, first_turn + i);
        if (peer != rank)
            unpack_block(block_at(to, peer), step_await(segment, peer, size) + (size_t)i * size, size);
    }
    step_end(segment, turns == segment->node.size);
}

int coll_alltoall(const void *in, int in_count, ompi_datatype_t *in_type, void *out, int out_count,
                  ompi_datatype_t *out_type, ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    coll_module *module = (coll_module *)base;
    struct typed_buffer to = {out, (size_t)out_count, out_type},
                        from = {(void *)in, (size_t)in_count, in_type};
    if (in == MPI_IN_PLACE)
        from = to;
    int ranks = ompi_comm_size(comm);
    bool many = ranks > FEW_RANKS; /* if so, set up at once: that costs less than linking every pair */
    if (!is_ours(module, comm, from, to, many ? MANY_BLOCKS_MAX : BLOCK_MAX, many))
        return CALL_STOCK(module, alltoall, in, in_count, in_type, out, out_count, out_type, comm);
    int turns = (int)(STEP_PER_RANK / packed_size(from));
    for (int turn = 0; turn < ranks && !module->segment.error; turn += turns)
        swap_blocks(&module->segment, from, to, turn, MIN(turns, ranks - turn), in == MPI_IN_PLACE);
    return module->segment.error;
}
