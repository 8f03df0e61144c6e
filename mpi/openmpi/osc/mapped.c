/* Windows from MPI_Win_allocate whose ranks share a host: the origin accesses the target's memory itself.
 *
 * The memory and its locks are those of a shared window of Open MPI's. The program does not get that window
 * itself, because it checks neither epochs nor ranges, and its flushes never poll. */
#include "osc.h"

#include <sched.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { CACHE_LINE = 64, SMALL_ACCUMULATION = 256 };

/* A rank's part is followed by the lock for accumulations into it, on a cache line of its own. */
static size_t lock_offset(const struct target *target)
{
    return roundup(target->size, (size_t)CACHE_LINE);
}

/* Open MPI keeps the memory in /dev/shm, which is small in a container, and hangs if it does not fit. */
static bool has_room(const struct window *window)
{
    size_t total = 0, page = (size_t)getpagesize();
    for (int rank = 0; rank < ompi_comm_size(window->comm); rank++)
        total += window->targets[rank].size + 3 * page;
    struct statvfs room;
    return statvfs("/dev/shm", &room) == 0 && total <= room.f_bavail * room.f_frsize / 10 * 9;
}

void window_try_mapping(struct window *window, size_t alignment)
{
    ompi_communicator_t *comm = window->comm;
    /* The ranks' mappings agree only in where a byte lies within its page. */
    int refused = alignment > (size_t)getpagesize() || ompi_group_have_remote_peers(comm->c_local_group) ||
                  !has_room(window);
    int greatest[] = {refused, (int)MAX(alignment, CACHE_LINE)};
    if (PMPI_Allreduce(MPI_IN_PLACE, greatest, 2, MPI_INT, MPI_MAX, comm) != MPI_SUCCESS || greatest[0])
        return;
    alignment = (size_t)greatest[1];

    struct target *own = &window->targets[ompi_comm_rank(comm)];
    size_t size = roundup(alignment + lock_offset(own) + CACHE_LINE, (size_t)getpagesize());
    MPI_Win shared;
    if (PMPI_Win_allocate_shared((MPI_Aint)size, 1, MPI_INFO_NULL, comm, &(void *){0}, &shared) !=
        MPI_SUCCESS)
        return;
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        char *part;
        PMPI_Win_shared_query(shared, rank, &(MPI_Aint){0}, &(int){0}, &part);
        window->targets[rank].mapping = part + -(uintptr_t)part % alignment;
    }
    window->shared = shared;
    window->base = own->mapping;
    atomic_flag_clear((atomic_flag *)(own->mapping + lock_offset(own)));
}

static void accumulate(const struct target *target, const struct access *access, struct typed_buffer buffer)
{
    size_t operand_size = access->origin.type ? packed_size(access->origin) : 0;
    size_t result_size = access->result.type ? packed_size(buffer) : 0;
    bool in_place =
        operand_size && is_plain_memory(access->origin.base, access->origin.count, access->origin.type);
    size_t copy_size = in_place ? 0 : operand_size;
    _Alignas(max_align_t) char small[SMALL_ACCUMULATION];
    char *scratch = copy_size + result_size <= sizeof small ? small : osc_allocate(copy_size + result_size);
    char *previous = result_size ? scratch + copy_size : NULL;
    if (copy_size)
        buffer_pack(access->origin, scratch);

    atomic_flag *lock = (atomic_flag *)(target->mapping + lock_offset(target));
    while (atomic_flag_test_and_set_explicit(lock, memory_order_acquire))
        sched_yield();
    accumulate_into(buffer, access->kind, access->op,
                    in_place ? first_byte(access->origin.base, access->origin.type) : scratch, operand_size,
                    previous);
    atomic_flag_clear_explicit(lock, memory_order_release);

    if (previous)
        buffer_unpack(access->result, previous, result_size);
    if (scratch != small)
        free(scratch);
}

void access_mapped(struct window *window, const struct access *access, ptrdiff_t offset)
{
    const struct target *target = &window->targets[access->rank];
    struct typed_buffer buffer = target_buffer(target->mapping, offset, access->count, access->type);
    if (access->kind == PUT)
        buffer_copy(access->origin, buffer);
    else if (access->kind == GET)
        buffer_copy(buffer, access->result);
    else
        accumulate(target, access, buffer);
}
