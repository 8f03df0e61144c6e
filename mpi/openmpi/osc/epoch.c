/* Synchronisation: fences, post-start-complete-wait, locks and flushes. */
#include "osc.h"

enum { POST_TAG, COMPLETE_TAG };
enum { SYNCHRONISATIONS_PER_POLL = 64 };

/* ---- Flushes ---- */

/* Waits for `pending`, which may be NULL, and returns the window's error. One call in
 * SYNCHRONISATIONS_PER_POLL also polls, so that a rank that loops on a flush gives way on a shared CPU, and
 * advances its messages. Polling in every call would be most of the cost. */
ALWAYS_INLINE int synchronise(struct window *window, struct pending *pending, bool locally)
{
    unsigned count = atomic_load_explicit(&window->synchronisations, memory_order_relaxed) + 1;
    atomic_store_explicit(&window->synchronisations, count, memory_order_relaxed);
    if (OPAL_UNLIKELY(count % SYNCHRONISATIONS_PER_POLL == 0))
        pml_spin();
    if (pending)
        pending_await(pending);
    /* MPI asks no order of stores and later loads from a local flush, but Open MPI's own gives it. So the
     * fence is left out only where nothing was stored, which is most of Global Arrays' millions of flushes.
     */
    if (!locally || atomic_load_explicit(&window->may_have_stored, memory_order_relaxed)) {
        atomic_store_explicit(&window->may_have_stored, false, memory_order_relaxed);
        atomic_thread_fence(memory_order_seq_cst);
    }
    atomic_thread_fence(memory_order_acq_rel);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes `pending` for the window itself
    return OPAL_UNLIKELY(window->error) ? atomic_exchange(&window->error, MPI_SUCCESS) : MPI_SUCCESS;
}

/* MPI_Win_sync. A rank may loop on it until its own part changes, so it must serve other ranks' accesses. */
static int synchronise_memory(ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (!window->all_mapped)
        opal_progress();
    return synchronise(window, NULL, false);
}

/* Open MPI leaves the rank of a flush unchecked. */
ALWAYS_INLINE int flush_target(int rank, struct window *window, bool locally)
{
    if (OPAL_UNLIKELY((unsigned)rank >= (unsigned)window->ranks))
        return rank == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK;
    struct target *target = target_of(window, rank);
    return synchronise(window, &target->pending[locally ? WITH_BUFFER : ALL_ACCESSES], locally);
}

static int flush(int rank, ompi_win_t *win)
{
    return flush_target(rank, window_of(win), false);
}

static int flush_local(int rank, ompi_win_t *win)
{
    return flush_target(rank, window_of(win), true);
}

static int flush_all(ompi_win_t *win)
{
    return synchronise(window_of(win), &window_of(win)->pending[ALL_ACCESSES], false);
}

static int flush_local_all(ompi_win_t *win)
{
    return synchronise(window_of(win), &window_of(win)->pending[WITH_BUFFER], true);
}

static int fence(int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    int flush_error = flush_all(win);
    int barrier_error = PMPI_Barrier(window->comm);
    window->all_open = window->locked_all || !(assertions & MPI_MODE_NOSUCCEED);
    return flush_error ? flush_error : barrier_error;
}

/* ---- Locks ---- */

static void set_state(struct target *target, enum target_state state)
{
    atomic_store_explicit(&target->state, state, memory_order_release);
}

/* A fence may or may not open an epoch. A lock or MPI_Win_start after it shows that it opened none. */
static void end_fence_epoch(struct window *window)
{
    atomic_store_explicit(&window->all_open, false, memory_order_relaxed);
}

static int lock(int type, int rank, int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    struct target *target = target_of(window, rank);
    if (window->locked_all || target->state != CLOSED)
        return MPI_ERR_RMA_SYNC;
    end_fence_epoch(window);
    enum target_state state = assertions & MPI_MODE_NOCHECK ? LOCK_WAIVED
                              : type == MPI_LOCK_EXCLUSIVE  ? LOCKED_EXCLUSIVE
                                                            : LOCKED_SHARED;
    if (state != LOCK_WAIVED)
        lock_acquire(window, target, state == LOCKED_EXCLUSIVE);
    set_state(target, state);
    return synchronise(window, NULL, false);
}

static int unlock(int rank, ompi_win_t *win)
{
    struct window *window = window_of(win);
    struct target *target = target_of(window, rank);
    if (window->locked_all || target->state < LOCK_WAIVED)
        return MPI_ERR_RMA_SYNC;
    int error = synchronise(window, &target->pending[ALL_ACCESSES], false);
    enum target_state state = target->state;
    set_state(target, CLOSED);
    if (state != LOCK_WAIVED)
        lock_release(window, target, state == LOCKED_EXCLUSIVE);
    return error;
}

static bool any_target_is_open(struct window *window)
{
    OPAL_THREAD_LOCK(&window->mutex);
    const struct target *target = SLIST_FIRST(&window->all_targets);
    while (target && target->state == CLOSED)
        target = SLIST_NEXT(target, in_all);
    OPAL_THREAD_UNLOCK(&window->mutex);
    return target;
}

static int lock_all(int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (window->locked_all || any_target_is_open(window))
        return MPI_ERR_RMA_SYNC;
    window->lock_all_waived = assertions & MPI_MODE_NOCHECK;
    if (!window->lock_all_waived)
        lock_acquire(window, NULL, false);
    window->locked_all = window->all_open = true;
    return synchronise(window, NULL, false);
}

static int unlock_all(ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (!window->locked_all)
        return MPI_ERR_RMA_SYNC;
    int error = flush_all(win);
    window->locked_all = window->all_open = false;
    if (!window->lock_all_waived)
        lock_release(window, NULL, false);
    return error;
}

/* ---- Post, start, complete and wait ---- */

/* The group's ranks in the window, for the caller to free; or NULL if one is not in it. */
static int *ranks_in_window(const struct window *window, ompi_group_t *group)
{
    int count = ompi_group_size(group), *ranks = allocate_or_abort((2 * (size_t)count + 1) * sizeof *ranks);
    int *members = ranks + count;
    for (int i = 0; i < count; i++)
        members[i] = i;
    if (count)
        ompi_group_translate_ranks(group, count, members, window->comm->c_local_group, ranks);
    for (int i = 0; i < count; i++) {
        if (ranks[i] == MPI_UNDEFINED) {
            free(ranks);
            return NULL;
        }
    }
    return ranks;
}

static int start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (window->started || window->locked_all)
        return MPI_ERR_RMA_SYNC;
    int *ranks = ranks_in_window(window, group), error = MPI_SUCCESS;
    if (!ranks)
        return MPI_ERR_GROUP;
    window->started = true;
    end_fence_epoch(window);
    for (int i = 0; i < ompi_group_size(group) && !error; i++) {
        struct target *target = target_of(window, ranks[i]);
        SLIST_INSERT_HEAD(&window->in_epoch, target, in_epoch);
        set_state(target, STARTED);
        if (!(assertions & MPI_MODE_NOCHECK))
            error = pml_recv(NULL, 0, MPI_BYTE, ranks[i], POST_TAG, window->comm, MPI_STATUS_IGNORE);
    }
    free(ranks);
    return error;
}

static int complete(ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (!window->started)
        return MPI_ERR_RMA_SYNC;
    window->started = false;
    int error = flush_all(win);
    for (struct target *target; (target = SLIST_FIRST(&window->in_epoch));) {
        SLIST_REMOVE_HEAD(&window->in_epoch, in_epoch);
        set_state(target, CLOSED);
        int send_error =
            pml_send(NULL, 0, MPI_BYTE, target->rank, COMPLETE_TAG, MCA_PML_BASE_SEND_STANDARD, window->comm);
        error = error ? error : send_error;
    }
    return error;
}

static int post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    struct window *window = window_of(win);
    if (window->exposure)
        return MPI_ERR_RMA_SYNC;
    int *ranks = ranks_in_window(window, group), error = MPI_SUCCESS;
    if (!ranks)
        return MPI_ERR_GROUP;
    ompi_request_t **next = window->exposure =
        allocate_or_abort((2 * (size_t)ompi_group_size(group) + 1) * sizeof(MPI_Request));
    for (int i = 0; i < ompi_group_size(group) && !error; i++) {
        error = pml_irecv(NULL, 0, MPI_BYTE, ranks[i], COMPLETE_TAG, window->comm, next);
        next += !error;
        if (!error && !(assertions & MPI_MODE_NOCHECK)) {
            error = pml_isend(NULL, 0, MPI_BYTE, ranks[i], POST_TAG, MCA_PML_BASE_SEND_STANDARD, window->comm,
                              next);
            next += !error;
        }
    }
    window->exposure_count = (size_t)(next - window->exposure);
    free(ranks);
    pml_progress();
    return error;
}

static int test_exposure(ompi_win_t *win, int *over)
{
    struct window *window = window_of(win);
    if (!window->exposure)
        return MPI_ERR_RMA_SYNC;
    pml_spin();
    int error = MPI_SUCCESS;
    while (!error && window->exposure_count && REQUEST_COMPLETE(window->exposure[window->exposure_count - 1]))
        error = ompi_request_wait(&window->exposure[--window->exposure_count], MPI_STATUS_IGNORE);
    *over = window->exposure_count == 0;
    if (*over) {
        free((void *)window->exposure);
        window->exposure = NULL;
    }
    return error;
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
    module->osc_flush = flush;
    module->osc_flush_all = flush_all;
    module->osc_flush_local = flush_local;
    module->osc_flush_local_all = flush_local_all;
}
