/* Barrier, reduce and allreduce. The order in which operands are combined depends on the call's arguments
 * and the ranks' places, and never on who arrives first. */
#include "coll.h"

#include <ompi/op/op.h>
#include <string.h>

/* In bytes. */
enum {
    WHOLE_READS_MAX = 64 << 10, /* what each rank may read, before splitting pays for its second wait */
    ROOT_READS_MAX = 256 << 10, /* the same, if only a root reads */
    PART_LEAST = 2 << 10
};

/* Leaves the gaps in `to` unwritten. Only the pairs of MINLOC and MAXLOC have gaps, and reducing a pair with
 * itself copies it. */
static void copy_result(const struct reduction *reduction, const char *from, char *to, size_t count)
{
    const ompi_datatype_t *element = reduction->element;
    if (count && element->super.size == element_extent(element))
        copy_bytes(to, from, count * element->super.size);
    else if (count)
        reduce_arrays(reduction->op, reduction->element, from, from, to, count);
}

/* `count` elements of a reduction, from `first` on. */
static struct reduction slice(const struct reduction *whole, size_t first, size_t count)
{
    struct reduction part = *whole;
    size_t offset = first * element_extent(whole->element);
    part.in += offset;
    part.out = whole->out ? whole->out + offset : NULL;
    part.count = MIN(count, whole->count - first);
    part.size = array_span(whole->element, part.count);
    return part;
}

/* Slots whose payloads are to be combined. */
struct operands {
    int first, count;
    const int *list; /* NULL for consecutive slots from `first` on */
    size_t length;   /* as stamped */
    size_t offset;   /* in each payload */
    const char *own; /* NULL, or what stands for this rank's slot */
};

static inline void combine(struct segment *segment, const struct reduction *reduction,
                           struct operands operands, char *out)
{
    const char *left = NULL;
    for (int i = 0; i < operands.count; i++) {
        int slot = operands.list ? operands.list[i] : operands.first + i;
        const char *right = operands.own && slot == segment->node.index
                                ? operands.own
                                : step_await(segment, slot, operands.length) + operands.offset;
        if (i && reduction->count)
            reduce_arrays(reduction->op, reduction->element, left, right, out, reduction->count);
        left = i ? out : right;
    }
    if (operands.count == 1)
        copy_result(reduction, left, out, reduction->count);
}

/* ---- Whole arrays: each rank that needs the result reads those of all ranks, or of all groups ---- */

/* The last rank of a group to arrive combines the group's arrays. A fixed rank might, on a shared CPU, have
 * to be scheduled once more. */
static void combine_group_if_last(coll_module *module, const struct reduction *reduction)
{
    struct segment *segment = &module->segment;
    const struct groups *groups = &module->groups;
    size_t row = segment->step % ROWS;
    _Atomic uint64_t *arrivals = &segment->arrivals[row * (size_t)groups->count + (size_t)groups->own].value;
    if (atomic_fetch_add_explicit(arrivals, 1, memory_order_acq_rel) + 1 < (uint64_t)groups->size)
        return;
    atomic_store_explicit(arrivals, 0, memory_order_relaxed);
    int slot = segment->node.size + groups->own;
    combine(segment, reduction,
            (struct operands){.count = groups->size, .list = groups->members, .length = reduction->size},
            step_payload(segment, slot));
    step_stamp(segment, slot, reduction->size);
}

/* Begins the step and adds this rank's array. Returns the operands of the node's result. */
static inline struct operands contribute(coll_module *module, const struct reduction *reduction,
                                         bool is_sole_reader)
{
    struct segment *segment = &module->segment;
    int ranks = segment->node.size, index = segment->node.index, groups = module->groups.count;
    step_begin(segment);
    int slots = ranks + groups + (module->nodes.count > 1);
    if (reduction->root == EVERY_RANK)
        step_reserve_for_exchange(segment, slots, reduction->size);
    else
        step_reserve(segment, 0, slots, reduction->size);
    /* With MPI_IN_PLACE, combining the first two operands overwrites `in`. So the ranks after the second read
     * their operand from the slot. */
    bool reads_own = !groups && (reduction->in != reduction->out || index <= 1);
    if (!(is_sole_reader && reads_own) && step_may_write(segment)) {
        if (reduction->size)
            copy_bytes(step_payload(segment, index), reduction->in, reduction->size);
        step_stamp(segment, index, reduction->size);
        if (groups)
            combine_group_if_last(module, reduction);
    }
    return (struct operands){groups ? ranks : 0, groups ? groups : ranks, .length = reduction->size,
                             .own = reads_own ? reduction->in : NULL};
}

static inline void reduce_whole(coll_module *module, const struct reduction *reduction)
{
    bool is_root = reduction->root == module->segment.node.index,
         reads = is_root || reduction->root == EVERY_RANK;
    struct operands operands = contribute(module, reduction, is_root);
    if (reads)
        combine(&module->segment, reduction, operands, reduction->out);
    step_end(&module->segment, reads);
}

__attribute__((noinline)) static void reduce_across_nodes(coll_module *module,
                                                          const struct reduction *reduction)
{
    struct segment *segment = &module->segment;
    bool leads = segment->node.index == leaders_index(module, reduction->root),
         for_all = reduction->root == EVERY_RANK;
    int result_slot = segment->node.size + module->groups.count;
    struct operands operands = contribute(module, reduction, leads);
    _Alignas(CACHE_LINE) char data[ACROSS_NODES_MAX];
    const char *result = data;
    if (leads) {
        memset(data, 0, reduction->size); /* its gaps are sent too */
        combine(segment, reduction, operands, data);
        if (!segment->error)
            segment_fail(segment, leaders_reduce(module, reduction, data));
        if (for_all && step_may_write(segment)) {
            copy_bytes(step_payload(segment, result_slot), data, reduction->size);
            step_stamp(segment, result_slot, reduction->size);
        }
    } else if (for_all) {
        result = step_await(segment, result_slot, reduction->size);
    }
    if (reduction->out)
        copy_result(reduction, result, reduction->out, reduction->count);
    step_end(segment, leads || for_all);
}

/* ---- Split arrays: each rank combines one part of all the arrays, and then collects the other parts ---- */

/* A part's result overwrites its first operand in the segment, whose lines the part's owner has just read. */
static char *result_of_part(const struct segment *segment, int owner, size_t offset)
{
    return step_payload(segment, owner == 0 ? 1 : 0) + offset;
}

/* A rank's payload is its array, without its own part. */
static void reduce_split(struct segment *segment, const struct reduction *reduction)
{
    int ranks = segment->node.size, index = segment->node.index;
    size_t extent = element_extent(reduction->element), size = reduction->size;
    size_t per_part = MAX(howmany(reduction->count, (size_t)ranks), PART_LEAST / extent);
    per_part = roundup(per_part, CACHE_LINE / extent);
    int parts = (int)howmany(reduction->count, per_part);
    size_t own_start = MIN((size_t)index * per_part * extent, size),
           own_end = MIN(own_start + per_part * extent, size);
    step_begin(segment);
    step_reserve(segment, 0, ranks, size);
    if (!step_may_write(segment))
        return;
    char *payload = step_payload(segment, index);
    copy_bytes(payload, reduction->in, own_start);
    copy_bytes(payload + own_end, reduction->in + own_end, size - own_end);
    step_stamp(segment, index, size);
    if (index < parts) {
        struct reduction part = slice(reduction, (size_t)index * per_part, per_part);
        combine(segment, &part,
                (struct operands){0, ranks, .length = size, .offset = own_start, .own = part.in},
                result_of_part(segment, index, own_start));
        step_stamp(segment, ranks + index, size);
    }
    for (int i = 0; reduction->out && i < parts; i++) {
        int owner = (index + i) % parts;
        struct reduction part = slice(reduction, (size_t)owner * per_part, per_part);
        step_await_any(segment, ranks + owner);
        copy_result(&part, result_of_part(segment, owner, (size_t)(part.in - reduction->in)), part.out,
                    part.count);
    }
    step_end(segment, reduction->out || index < parts);
}

/* ---- Choosing ---- */

static bool is_split_faster(const coll_module *module, const struct reduction *reduction)
{
    size_t ranks = (size_t)module->segment.node.size, groups = (size_t)module->groups.count;
    size_t reads = reduction->size * (groups ? groups + ranks / groups : ranks);
    return reduction->root == EVERY_RANK ? ranks > 2 && reads > WHOLE_READS_MAX : reads > ROOT_READS_MAX;
}

__attribute__((noinline)) static void reduce_in_pieces(coll_module *module, const struct reduction *reduction,
                                                       bool split)
{
    size_t per_piece = STEP_PER_RANK / element_extent(reduction->element);
    for (size_t done = 0; done < reduction->count && !module->segment.error; done += per_piece) {
        struct reduction piece = slice(reduction, done, per_piece);
        if (split)
            reduce_split(&module->segment, &piece);
        else
            reduce_whole(module, &piece);
    }
}

static inline int run(coll_module *module, const struct reduction *reduction)
{
    bool split = reduction->size > SHORT_PAYLOAD && is_split_faster(module, reduction);
    if (module->nodes.count > 1)
        reduce_across_nodes(module, reduction);
    else if (split || reduction->size > STEP_PER_RANK)
        reduce_in_pieces(module, reduction, split);
    else
        reduce_whole(module, reduction);
    return module->segment.error;
}

/* Open MPI combines in another order, so a result that depends on the order is ours from the first call. */
static inline bool is_ours(coll_module *module, ompi_communicator_t *comm, const struct reduction *reduction)
{
    if (!reduction->size || !ompi_op_is_intrinsic(reduction->op) ||
        !ompi_datatype_is_predefined(reduction->element))
        return false;
    bool order_matters = (reduction->element->super.flags & OMPI_DATATYPE_FLAG_DATA_FLOAT) &&
                         (ompi_comm_size(comm) > 2 || reduction->op != MPI_SUM);
    return coll_is_ready(module, comm, order_matters) &&
           (module->nodes.count == 1 || reduction->size <= ACROSS_NODES_MAX);
}

static inline struct reduction describe(const void *in, void *out, int count, ompi_datatype_t *type,
                                        MPI_Op op, int root)
{
    return (struct reduction){
        op, type, in == MPI_IN_PLACE ? out : in, out, (size_t)count, array_span(type, (size_t)count), root};
}

int coll_barrier(ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    coll_module *module = (coll_module *)base;
    return coll_is_ready(module, comm, false) ? run(module, &(struct reduction){.in = "", .root = EVERY_RANK})
                                              : CALL_STOCK(module, barrier, comm);
}

int coll_allreduce(const void *in, void *out, int count, ompi_datatype_t *type, MPI_Op op,
                   ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    coll_module *module = (coll_module *)base;
    struct reduction reduction = describe(in, out, count, type, op, EVERY_RANK);
    return is_ours(module, comm, &reduction) ? run(module, &reduction)
                                             : CALL_STOCK(module, allreduce, in, out, count, type, op, comm);
}

int coll_reduce(const void *in, void *out, int count, ompi_datatype_t *type, MPI_Op op, int root,
                ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    coll_module *module = (coll_module *)base;
    struct reduction reduction = describe(in, out, count, type, op, root);
    if (root != ompi_comm_rank(comm))
        reduction.out = NULL;
    return is_ours(module, comm, &reduction)
               ? run(module, &reduction)
               : CALL_STOCK(module, reduce, in, out, count, type, op, root, comm);
}
