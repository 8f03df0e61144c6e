/* Where a window's parts and locks lie, and how each is reached. */
#include "osc.h"

#include <sodium.h>
#include <unistd.h>

static struct extent extent_of(const struct window *window, int rank)
{
    return window->extents ? window->extents[rank] : window->common_extent;
}

static struct target *describe_target(struct window *window, int rank)
{
    struct target *target = allocate_or_abort(sizeof *target);
    struct extent extent = extent_of(window, rank);
    *target = (struct target){
        .size = (ptrdiff_t)extent.size, .unit = (ptrdiff_t)extent.unit, .window = window, .rank = rank};
    int index = window->shared.locks ? node_index_of(&window->node, rank) : -1;
    if (index >= 0)
        target->locks = &window->shared.locks[index];
    target->is_mapped = index >= 0 && window->part_offsets;
    if (target->is_mapped)
        target->mapping = (char *)window->shared.locks + window->part_offsets[index];
    return target;
}

struct target *target_make(struct window *window, int rank)
{
    OPAL_THREAD_LOCK(&window->mutex);
    struct target *target = window->targets[rank];
    if (!target) {
        window->targets[rank] = target = describe_target(window, rank);
        SLIST_INSERT_HEAD(&window->all_targets, target, in_all);
    }
    OPAL_THREAD_UNLOCK(&window->mutex);
    return target;
}

static bool can_be_region(const struct window *window, size_t size)
{
    if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return !devices_in_use;
    return window->flavor == MPI_WIN_FLAVOR_ALLOCATE || !size ||
           (window->base && !(devices_in_use && is_on_device(window->base)));
}

/* One reduction settles all that the ranks must agree on. A table of extents is kept only if they differ. */
static int agree(struct window *window, struct extent own, size_t *alignment)
{
    enum { SIZE, LEAST_SIZE, UNIT, LEAST_UNIT, ALIGNMENT, NO_REGION, KEY, VALUES };
    int64_t size = (int64_t)own.size, unit = (int64_t)own.unit;
    int64_t greatest[VALUES] = {
        size, -size, unit, -unit, (int64_t)*alignment, !can_be_region(window, own.size)};
    if (ompi_comm_rank(window->comm) == 0)
        randombytes_buf(&window->key, sizeof window->key);
    greatest[KEY] = (int64_t)(window->key >> 1);
    int error = PMPI_Allreduce(MPI_IN_PLACE, greatest, VALUES, MPI_INT64_T, MPI_MAX, window->comm);
    *alignment = (size_t)greatest[ALIGNMENT];
    window->only_invocations = greatest[NO_REGION];
    window->key = (uint64_t)greatest[KEY];
    window->common_extent = own;
    if (error || (greatest[SIZE] == -greatest[LEAST_SIZE] && greatest[UNIT] == -greatest[LEAST_UNIT]))
        return error;
    window->extents = allocate_or_abort((size_t)window->ranks * sizeof *window->extents);
    return PMPI_Allgather(&own, 2, MPI_UINT64_T, window->extents, 2, MPI_UINT64_T, window->comm);
}

/* Puts the node's parts behind `start`, and returns where they end. A part of a page or more starts on a new
 * page, so that its pages lie near its owner. */
static size_t lay_out_parts(struct window *window, size_t start, size_t alignment)
{
    size_t page = (size_t)getpagesize(), end = start;
    window->part_offsets = allocate_or_abort((size_t)window->node.size * sizeof *window->part_offsets);
    for (int index = 0; index < window->node.size; index++) {
        size_t size = extent_of(window, window->node.ranks[index]).size;
        window->part_offsets[index] = roundup(end, size >= page ? page : MAX(alignment, CACHE_LINE));
        end = MIN(window->part_offsets[index] + size, PTRDIFF_MAX);
    }
    return end;
}

static void share_on_node(struct window *window, size_t alignment)
{
    if (window->node.size == 1)
        return;
    size_t size = (size_t)window->node.size * sizeof(struct locks);
    /* Each rank maps the memory at another address, so no alignment above a page's would hold for all. */
    if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE && alignment <= (size_t)getpagesize())
        size = lay_out_parts(window, size, alignment);
    node_memory_open(window, size);
    if (!window->shared.locks) {
        free(window->part_offsets);
        window->part_offsets = NULL;
    }
    window->all_mapped = window->part_offsets && window->node.size == window->ranks;
}

/* Makes whatever is not in the node's memory. Returns false if there is no room. */
static bool make_own_part(struct window *window, size_t alignment)
{
    struct target *own = window->own = target_make(window, ompi_comm_rank(window->comm));
    if (!own->locks) {
        if (!(own->locks = aligned_alloc(CACHE_LINE, sizeof *own->locks)))
            return false;
        *own->locks = (struct locks){0};
    }
    if (own->is_mapped)
        window->base = own->mapping;
    else if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE && own->size &&
             posix_memalign((void **)&window->base, alignment, (size_t)own->size) != 0)
        return false;
    own->mapping = window->base;
    own->is_mapped = window->flavor != MPI_WIN_FLAVOR_DYNAMIC;
    return true;
}

static bool register_region(struct window *window, unsigned which, tp_region_spec spec)
{
    spec.size = sizeof spec;
    spec.flags |= TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY;
    spec.key = window->key + which;
    return tp_register(pml_endpoint, &spec, &window->regions[which]) == TP_OK;
}

/* With devices in use, the library's thread must not serve invocations: only the program's threads may call
 * a device's driver. */
static bool register_regions(struct window *window)
{
    struct target *own = window->own;
    tp_region_spec control = {.base = own->locks,
                              .length = offsetof(struct locks, accumulating),
                              .flags = devices_in_use ? 0 : TP_ASYNC_ACCESS,
                              .context = own,
                              .handler = invocation_serve};
    tp_region_spec memory = {.base = window->base, .length = (size_t)own->size, .flags = TP_DIRECT_ACCESS};
    return register_region(window, CONTROL_REGION, control) &&
           (window->only_invocations || !own->size || register_region(window, MEMORY_REGION, memory));
}

int memory_open(struct window *window, struct extent extent, size_t alignment)
{
    window->ranks = ompi_comm_size(window->comm);
    int error = agree(window, extent, &alignment);
    if (!error)
        error = node_find(window->comm, &window->node);
    if (error)
        return error;
    share_on_node(window, alignment);
    window->targets = calloc((size_t)window->ranks, sizeof *window->targets);
    /* If one rank has no memory, all fail. The reduction is also a barrier, so no rank accesses a region
     * before it is registered. */
    int failed = !window->targets || !make_own_part(window, alignment) || !register_regions(window);
    error = PMPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_LOR, window->comm);
    return error ? error : failed ? MPI_ERR_NO_MEM : MPI_SUCCESS;
}

void memory_close(struct window *window)
{
    for (int which = 0; which < REGIONS; which++) {
        if (window->regions[which])
            tp_deregister(window->regions[which]);
    }
    if (window->own && !window->shared.locks)
        free(window->own->locks);
    if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE && !window->part_offsets)
        free(window->base);
    for (struct target *target; (target = SLIST_FIRST(&window->all_targets)); free(target))
        SLIST_REMOVE_HEAD(&window->all_targets, in_all);
    node_memory_close(window);
    node_free(&window->node);
    free(window->part_offsets);
    free(window->extents);
    free((void *)window->targets);
}
