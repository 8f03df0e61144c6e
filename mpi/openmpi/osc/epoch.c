/* Synchronisation: fences, post-start-complete-wait, locks and flushes. */
#include "osc.h"

enum { EVERY_RANK = -1, MAPPED_SYNCHRONISATIONS_PER_POLL = 32 };

/* Declares `rank`. */
#define FOR_TARGETS(window, which)                                                                           \
    for (int rank = (which) == EVERY_RANK ? 0 : (which),                                                     \
             end = (which) == EVERY_RANK ? ompi_comm_size((window)->comm) : (which) + 1;                     \
         rank < end; rank++)

static int take_error(struct window *window)
{
    return window->error ? atomic_exchange(&window->error, MPI_SUCCESS) : MPI_SUCCESS;
}

static void await_messages(struct window *window, int which)
{
    FOR_TARGETS (window, which)
        await_at_most(&window->targets[rank].messages, 0);
}

/* Every synchronisation polls, so that a rank that loops on one still serves the others. In a mapped window
 * that would be most of its cost, so there only some do. */
static int synchronise_memory(ompi_win_t *win)
{
    struct window *window = window_of(win);
    unsigned count = atomic_load_explicit(&window->mapped_synchronisations, memory_order_relaxed) + 1;
    atomic_store_explicit(&window->mapped_synchronisations, count, memory_order_relaxed);
    if (!window->shared || count % MAPPED_SYNCHRONISATIONS_PER_POLL == 0)
        opal_progress();
    atomic_thread_fence(memory_order_seq_cst);
    return MPI_SUCCESS;
}

static int flush_local(int which, ompi_win_t *win)
{
    struct window *window = window_of(win);
    synchronise_memory(win);
    if (!window->shared)
        await_messages(window, which);
    return take_error(window);
}

static int flush(int which, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (!window->shared)
        FOR_TARGETS (window, which)
            if (window->targets[rank].flushed != window->targets[rank].unacknowledged)
                send_control(window, rank, FLUSH);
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

static int fence(int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    int flush_error = flush_all(win);
    int barrier_error = PMPI_Barrier(window->comm);
    window->fenced = !(assertions & MPI_MODE_NOSUCCEED);
    return flush_error ? flush_error : barrier_error;
}

static void set_state(struct target *target, enum target_state state)
{
    atomic_store_explicit(&target->state, state, memory_order_release);
}

static void acquire_lock(struct window *window, int rank, int type)
{
    if (window->shared) {
        window->shared->w_osc_module->osc_lock(type, rank, 0, window->shared);
    } else {
        send_control(window, rank, type == MPI_LOCK_EXCLUSIVE ? LOCK_EXCLUSIVE : LOCK_SHARED);
        await_messages(window, rank);
    }
    set_state(&window->targets[rank], LOCKED);
}

bool enter_epoch(struct window *window, int rank)
{
    struct target *target = &window->targets[rank];
    enum target_state state = target->state;
    if (state == LOCK_DEFERRED && atomic_compare_exchange_strong(&target->state, &state, LOCK_REQUESTED))
        acquire_lock(window, rank, MPI_LOCK_SHARED);
    while (target->state == LOCK_REQUESTED) /* by another thread */
        opal_progress();
    return state != CLOSED || window->fenced;
}

/* MPI_Win_lock_all would otherwise connect every pair of ranks. A rank's own lock cannot wait, since it also
 * covers loads and stores. */
static bool may_defer_lock(const struct window *window, int which, int rank)
{
    return which == EVERY_RANK && !window->shared && rank != ompi_comm_rank(window->comm);
}

static int lock(int type, int which, int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    FOR_TARGETS (window, which)
        if (window->targets[rank].state != CLOSED)
            return MPI_ERR_RMA_SYNC;
    if (window->fenced) /* the last fence turns out to have opened no epoch */
        window->fenced = false;
    if (which == EVERY_RANK)
        window->locked_all = true;
    FOR_TARGETS (window, which) {
        if (assertions & MPI_MODE_NOCHECK)
            set_state(&window->targets[rank], LOCK_WAIVED);
        else if (may_defer_lock(window, which, rank))
            set_state(&window->targets[rank], LOCK_DEFERRED);
        else
            acquire_lock(window, rank, type);
    }
    return flush_local(which, win);
}

/* The reply to UNLOCK acknowledges all earlier requests, as that to FLUSH does. */
static int unlock(int which, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (window->locked_all != (which == EVERY_RANK) ||
        (which != EVERY_RANK && window->targets[which].state < LOCKED))
        return MPI_ERR_RMA_SYNC;
    await_messages(window, which);
    FOR_TARGETS (window, which) {
        struct target *target = &window->targets[rank];
        bool held = target->state == LOCKED;
        if (window->shared && held)
            window->shared->w_osc_module->osc_unlock(rank, window->shared);
        else if (held || target->flushed != target->unacknowledged)
            send_control(window, rank, held ? UNLOCK : FLUSH);
        set_state(target, CLOSED);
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
    window->fenced = false;
    for (int member = 0; member < ompi_group_size(group); member++) {
        int rank = rank_in_window(window, group, member);
        struct target *target = &window->targets[rank];
        target->state = STARTED;
        if (!(assertions & MPI_MODE_NOCHECK))
            message_receive(message_new(window, &target->messages, 0), bytes_at(NULL, 0), rank, POST_TAG);
    }
    await_messages(window, EVERY_RANK);
    return flush_local_all(win);
}

static int complete(ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (!window->started)
        return MPI_ERR_RMA_SYNC;
    window->started = false;
    int error = flush_all(win);
    FOR_TARGETS (window, EVERY_RANK) {
        struct target *target = &window->targets[rank];
        if (target->state == STARTED) {
            target->state = CLOSED;
            message_send(message_new(window, &target->messages, 0), bytes_at(NULL, 0), rank, COMPLETE_TAG);
        }
    }
    await_messages(window, EVERY_RANK);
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
        message_receive(message_new(window, &window->exposed_to, 0), bytes_at(NULL, 0), rank, COMPLETE_TAG);
        if (!(assertions & MPI_MODE_NOCHECK))
            message_send(message_new(window, &window->exposed_to, 0), bytes_at(NULL, 0), rank, POST_TAG);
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
