/* osc/rdma finds the key for an access to a dynamic window in the target's sorted table of attachments, and
 * MPI_Win_attach and MPI_Win_detach shift that table.
 *
 * If all ranks share a host, the origin reads the table in place and without a lock, and may take another
 * attachment's key. Here each table gets a reader-writer lock in shared memory.
 * Otherwise the origin copies the table under a lock, but with a length that it read earlier, and may miss
 * the last attachment. Such an access has done nothing, and is tried again. */
#include "openmpi.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

enum {
    MPI_COMM_TYPE_SHARED = 0,
    OMPI_ERR_RMA_RANGE = -105,
    MAX_TRIES = 100, /* after these, the address is really not attached */
    WRITER = 1 << 30 /* in a lock, above the count of readers */
};

struct table_lock {
    atomic_int state;
    char padding[60]; /* to a cache line */
};

struct dynamic_window {
    void *win;
    int rank;
    void *locks_win;
    struct table_lock *locks; /* by rank; NULL if the ranks do not share a host */
    LIST_ENTRY(dynamic_window) link;
};

static LIST_HEAD(, dynamic_window) windows;
static pthread_mutex_t windows_lock = PTHREAD_MUTEX_INITIALIZER;

static struct dynamic_window *find(const void *win)
{
    struct dynamic_window *window;
    pthread_mutex_lock(&windows_lock);
    LIST_FOREACH (window, &windows, link)
        if (window->win == win)
            break;
    pthread_mutex_unlock(&windows_lock);
    return window;
}

/* Without Open MPI's `sm` component there are no shared windows, and so no locks. */
static void share_locks(struct dynamic_window *window, void *host_comm)
{
    struct table_lock *own;
    openmpi.PMPI_Comm_set_errhandler(host_comm, openmpi.ompi_mpi_errors_return);
    if (openmpi.PMPI_Win_allocate_shared(sizeof *own, 1, openmpi.ompi_mpi_info_null, host_comm, (void *)&own,
                                         &window->locks_win) != MPI_SUCCESS)
        return;
    atomic_init(&own->state, 0);
    openmpi.PMPI_Win_shared_query(window->locks_win, 0, &(ptrdiff_t){0}, &(int){0}, (void *)&window->locks);
    openmpi.PMPI_Barrier(host_comm);
}

int dynamic_window_add(void *win, void *comm)
{
    void *host_comm;
    int error =
        openmpi.PMPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, openmpi.ompi_mpi_info_null, &host_comm);
    if (error)
        return error;
    struct dynamic_window *window = calloc(1, sizeof *window);
    if (window) {
        int size, host_size;
        window->win = win;
        openmpi.PMPI_Comm_rank(comm, &window->rank);
        openmpi.PMPI_Comm_size(comm, &size);
        openmpi.PMPI_Comm_size(host_comm, &host_size);
        if (host_size == size)
            share_locks(window, host_comm);
        pthread_mutex_lock(&windows_lock);
        LIST_INSERT_HEAD(&windows, window, link);
        pthread_mutex_unlock(&windows_lock);
    }
    openmpi.PMPI_Comm_free(&host_comm);
    return window ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

void dynamic_window_remove(void *win)
{
    struct dynamic_window *window = find(win);
    if (!window)
        return;
    pthread_mutex_lock(&windows_lock);
    LIST_REMOVE(window, link);
    pthread_mutex_unlock(&windows_lock);
    /* MPI_Finalize frees every window that is left, and so that of the locks too. */
    if (window->locks && *(const int32_t *)openmpi.ompi_instance_count > 0)
        openmpi.PMPI_Win_free(&window->locks_win);
    free(window);
}

/* Adds to the lock once it has no writer. The holder may need this rank to serve its access meanwhile. */
static void enter(struct table_lock *lock, int amount)
{
    for (;; openmpi.opal_progress()) {
        int state = atomic_load(&lock->state);
        if (!(state & WRITER) && atomic_compare_exchange_strong(&lock->state, &state, state + amount))
            return;
    }
}

int dynamic_window_access(const struct access *access, int (*issue)(const struct access *access))
{
    const struct dynamic_window *window = find(access->win);
    struct table_lock *lock = window && window->locks ? &window->locks[access->target.rank] : NULL;
    if (lock)
        enter(lock, 1);
    int error = issue(access);
    if (lock)
        lock->state--;
    for (int tries = 1; error == OMPI_ERR_RMA_RANGE && window && !lock && tries < MAX_TRIES; tries++)
        error = issue(access);
    return error;
}

void dynamic_window_begin_change(void *win)
{
    const struct dynamic_window *window = find(win);
    if (!window->locks)
        return;
    enter(&window->locks[window->rank], WRITER);
    while (window->locks[window->rank].state != WRITER)
        openmpi.opal_progress();
}

void dynamic_window_end_change(void *win)
{
    const struct dynamic_window *window = find(win);
    if (window->locks)
        window->locks[window->rank].state -= WRITER;
}
