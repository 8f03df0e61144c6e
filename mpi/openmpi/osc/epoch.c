/* Synchronisation: fences, post-start-complete-wait, locks and flushes. */
#include "osc.h"

enum { EVERY_RANK = -1 };

/* Declares `rank`. */
#define FOR_TARGETS(window, which)                                                                           \
    for (int rank = (which) == EVERY_RANK ? 0 : (which),                                                     \
             end = (which) == EVERY_RANK ? ompi_comm_size((window)->comm) : (which) + 1;                     \
         rank < end; rank++)

static int take_error(struct window *window)
{
    return atomic_exchange(&window->error, MPI_SUCCESS);
}

static void await_transfers(struct window *window, int which)
{
    FOR_TARGETS(window, which)
    await_at_most(&window->targets[rank].transfers, 0);
}

/* It polls at least once, so that a loop of flushes serves the others. */
static int flush_local(int which, ompi_win_t *win)
{
    opal_progress();
    await_transfers(window_of(win), which);
    return take_error(window_of(win));
}

static int flush(int which, ompi_win_t *win)
{
    struct window *window = window_of(win);
    FOR_TARGETS(window, which)
    if (window->targets[rank].flushed != window->targets[rank].unanswered)
        send_signal(window, rank, FLUSH);
    return flush_local(which, win);
}

/* Open MPI leaves the rank of a flush unchecked. */
static int flush_one(int rank, ompi_win_t *win)
{
    return rank == MPI_PROC_NULL              ? MPI_SUCCESS
           : ompi_win_peer_invalid(win, rank) ? MPI_ERR_RANK
                                              : flush(rank, win);
}

static int flush_local_one(int rank, ompi_win_t *win)
{
    return rank == MPI_PROC_NULL              ? MPI_SUCCESS
           : ompi_win_peer_invalid(win, rank) ? MPI_ERR_RANK
                                              : flush_local(rank, win);
}

static int flush_all(ompi_win_t *win)
{
    return flush(EVERY_RANK, win);
}

static int flush_local_all(ompi_win_t *win)
{
    return flush_local(EVERY_RANK, win);
}

static int synchronise_memory(ompi_win_t *win)
{
    (void)win;
    opal_progress();
    atomic_thread_fence(memory_order_seq_cst);
    return MPI_SUCCESS;
}

static int fence(int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    ompi_communicator_t *comm = window->comm;
    int flush_error = flush_all(win);
    int barrier_error = comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
    window->fenced = !(assertions & MPI_MODE_NOSUCCEED);
    return flush_error ? flush_error : barrier_error;
}

static int lock(int type, int which, int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    FOR_TARGETS(window, which)
    if (window->targets[rank].access != CLOSED)
        return MPI_ERR_RMA_SYNC;
    FOR_TARGETS(window, which)
    {
        window->targets[rank].access = assertions & MPI_MODE_NOCHECK ? LOCKED_UNCHECKED : LOCKED;
        if (window->targets[rank].access == LOCKED)
            send_signal(window, rank, type == MPI_LOCK_EXCLUSIVE ? LOCK_EXCLUSIVE : LOCK_SHARED);
    }
    if (which == EVERY_RANK)
        window->locked_all = true;
    return flush_local(which, win);
}

static int unlock(int which, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (window->locked_all != (which == EVERY_RANK) ||
        (which != EVERY_RANK && window->targets[which].access < LOCKED))
        return MPI_ERR_RMA_SYNC;
    await_transfers(window, which);
    FOR_TARGETS(window, which)
    {
        struct target *target = &window->targets[rank];
        if (target->access == LOCKED || target->flushed != target->unanswered)
            send_signal(window, rank, target->access == LOCKED ? UNLOCK : FLUSH);
        target->access = CLOSED;
    }
    if (which == EVERY_RANK)
        window->locked_all = false;
    return flush_local(which, win);
}

static int lock_all(int assertions, ompi_win_t *win)
{
    return lock(MPI_LOCK_SHARED, EVERY_RANK, assertions, win);
}

static int unlock_all(ompi_win_t *win)
{
    return unlock(EVERY_RANK, win);
}

static int rank_in_window(struct window *window, ompi_group_t *group, int member)
{
    int rank;
    ompi_group_translate_ranks(group, 1, &member, window->comm->c_local_group, &rank);
    return rank;
}

static bool is_within_window(struct window *window, ompi_group_t *group)
{
    for (int member = 0; member < ompi_group_size(group); member++)
        if (rank_in_window(window, group, member) == MPI_UNDEFINED)
            return false;
    return true;
}

static int start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (window->started || window->locked_all)
        return MPI_ERR_RMA_SYNC;
    if (!is_within_window(window, group))
        return MPI_ERR_GROUP;
    window->started = true;
    for (int member = 0; member < ompi_group_size(group); member++) {
        int rank = rank_in_window(window, group, member);
        struct target *target = &window->targets[rank];
        target->access = STARTED;
        if (!(assertions & MPI_MODE_NOCHECK))
            transfer_receive(transfer_new(window, &target->transfers, 0), bytes_at(NULL, 0), rank, POST_TAG);
    }
    return flush_local_all(win);
}

static int complete(ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (!window->started)
        return MPI_ERR_RMA_SYNC;
    window->started = false;
    int error = flush_all(win);
    FOR_TARGETS(window, EVERY_RANK)
    {
        struct target *target = &window->targets[rank];
        if (target->access == STARTED) {
            target->access = CLOSED;
            transfer_send(transfer_new(window, &target->transfers, 0), bytes_at(NULL, 0), rank, COMPLETE_TAG);
        }
    }
    await_transfers(window, EVERY_RANK);
    return error ? error : take_error(window);
}

static int post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (window->posted)
        return MPI_ERR_RMA_SYNC;
    if (!is_within_window(window, group))
        return MPI_ERR_GROUP;
    window->posted = true;
    for (int member = 0; member < ompi_group_size(group); member++) {
        int rank = rank_in_window(window, group, member);
        transfer_receive(transfer_new(window, &window->exposed_to, 0), bytes_at(NULL, 0), rank, COMPLETE_TAG);
        if (!(assertions & MPI_MODE_NOCHECK))
            transfer_send(transfer_new(window, &window->exposed_to, 0), bytes_at(NULL, 0), rank, POST_TAG);
    }
    opal_progress();
    return MPI_SUCCESS;
}

static int test_exposure(ompi_win_t *win, int *over)
{
    struct window *window = window_of(win);
    if (!window->posted)
        return MPI_ERR_RMA_SYNC;
    opal_progress();
    *over = !window->exposed_to;
    window->posted = !*over;
    return take_error(window);
}

static int await_exposure(ompi_win_t *win)
{
    int over = false, error = MPI_SUCCESS;
    while (!over && !error)
        error = test_exposure(win, &over);
    return error;
}

void fill_in_epochs(ompi_osc_base_module_t *module)
{
    module->osc_fence = fence;
    module->osc_start = start;
    module->osc_complete = complete;
    module->osc_post = post;
    module->osc_wait = await_exposure;
    module->osc_test = test_exposure;
    module->osc_lock = lock;
    module->osc_unlock = unlock;
    module->osc_lock_all = lock_all;
    module->osc_unlock_all = unlock_all;
    module->osc_sync = synchronise_memory;
    module->osc_flush = flush_one;
    module->osc_flush_all = flush_all;
    module->osc_flush_local = flush_local_one;
    module->osc_flush_local_all = flush_local_all;
}
