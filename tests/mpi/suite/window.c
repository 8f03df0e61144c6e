#include "window.h"

MPI_Win win;
void *memory;
MPI_Aint *starts;
char *scratch;

bool all_share_memory(void)
{
    MPI_Comm node;
    int node_size;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &node_size);
    MPI_Comm_free(&node);
    return node_size == ranks;
}

static void open_window(enum flavor flavor)
{
    MPI_Aint start = 0;
    if (flavor == ALLOCATED) {
        MPI_Win_allocate(WINDOW_SIZE, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    } else if (flavor == SHARED) {
        MPI_Win_allocate_shared(WINDOW_SIZE, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    } else if (flavor == CREATED) {
        MPI_Win_create(memory = allocate(WINDOW_SIZE), WINDOW_SIZE, 1, MPI_INFO_NULL, WORLD, &win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, memory = allocate(WINDOW_SIZE), WINDOW_SIZE);
        MPI_Get_address(memory, &start);
    }
    scratch = allocate(WINDOW_SIZE);
    starts = allocate(ranks * sizeof *starts);
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
}

static void close_window(enum flavor flavor)
{
    MPI_Barrier(WORLD);
    if (flavor == DYNAMIC)
        MPI_Win_detach(win, memory);
    MPI_Win_free(&win);
    if (flavor == CREATED || flavor == DYNAMIC)
        free(memory);
    free(scratch);
    free(starts);
}

void on_window(enum flavor flavor, void (*test)(void))
{
    if (flavor == SHARED && !all_share_memory())
        return;
    open_window(flavor);
    test();
    close_window(flavor);
}

void set_window(const void *bytes, size_t size)
{
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    memcpy(memory, bytes, size);
    memset((char *)memory + size, 0, WINDOW_SIZE - size);
    MPI_Win_unlock(rank, win);
    MPI_Barrier(WORLD);
}

void clear_window(void)
{
    set_window("", 0);
}
