/* Making and freeing windows. */
#include "osc.h"

enum { PRIORITY = 200 }; /* above every stock component */

static void destroy(struct window *window)
{
    memory_close(window);
    detach_all(window);
    if (window->comm)
        ompi_comm_free(&window->comm);
    OBJ_DESTRUCT(&window->mutex);
    free((void *)window->exposure);
    free(window);
}

/* During MPI_Finalize there is no fence: its barrier has passed, and each rank frees the program's leftover
 * windows in an order of its own. */
static int free_window(ompi_win_t *win)
{
    struct window *window = window_of(win);
    /* After an error Open MPI would keep the window, and a second try would wait for ranks that have freed
     * theirs. */
    if (!is_finalizing() && window->module.osc_fence(MPI_MODE_NOSUCCEED, win) != MPI_SUCCESS)
        pml_report("an operation on a window that is being freed has failed");
    pending_await(&window->pending[ALL_ACCESSES]);
    destroy(window);
    win->w_osc_module = NULL;
    return MPI_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is Open MPI's */
static info_text accept_hint(opal_infosubscriber_t *win, info_text key, info_text value)
{
    (void)win, (void)key;
    return value;
}

/* Makes MPI_Win_get_info report the standard's hints. They only permit shortcuts, so ignoring them
 * honours any value. */
static void accept_hints(ompi_win_t *win)
{
    static const info_text defaults[][2] = {{"no_locks", "false"},
                                            {"accumulate_ordering", "rar,raw,war,waw"},
                                            {"accumulate_ops", "same_op_no_op"},
                                            {"same_size", "false"},
                                            {"same_disp_unit", "false"}};
    for (size_t i = 0; i < sizeof defaults / sizeof *defaults; i++)
        opal_infosubscribe_subscribe(&win->super, defaults[i][0], defaults[i][1], accept_hint);
}

static int query_mapping(ompi_win_t *win, int rank, size_t *size, int *unit, void *base)
{
    struct window *window = window_of(win);
    if (rank == MPI_PROC_NULL)
        for (rank = 0; rank < window->ranks - 1 && !target_of(window, rank)->size;)
            rank++;
    const struct target *target = target_of(window, rank);
    *size = (size_t)target->size;
    *unit = (int)target->unit;
    *(void **)base = target->mapping;
    return MPI_SUCCESS;
}

static int create_window(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
                         opal_info_t *info, int flavor, int *model)
{
    struct window *window = allocate_or_abort(sizeof *window);
    *window = (struct window){
        {.osc_win_attach = window_attach, .osc_win_detach = window_detach, .osc_free = free_window},
        .base = flavor == MPI_WIN_FLAVOR_CREATE ? *base : NULL,
        .flavor = flavor,
        .attachments.mutex = PTHREAD_MUTEX_INITIALIZER};
    fill_in_accesses(&window->module);
    fill_in_epochs(&window->module);
    OBJ_CONSTRUCT(&window->mutex, opal_mutex_t);

    /* Not ompi_comm_dup(), which would run the user's attribute callbacks. */
    int error = ompi_comm_create(comm, comm->c_local_group, &window->comm);
    if (!error)
        error = PMPI_Comm_set_errhandler(window->comm, MPI_ERRORS_RETURN);
    if (!error)
        error = memory_open(window, (struct extent){size, (uint64_t)unit}, window_alignment(info));
    if (error) {
        destroy(window);
        return error;
    }
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE)
        *base = window->base;
    if (window->all_mapped)
        window->module.osc_win_shared_query = query_mapping;
    accept_hints(win);
    win->w_osc_module = &window->module;
    *model = MPI_WIN_UNIFIED;
    return MPI_SUCCESS;
}

/* A shared window is plain memory, which the stock `sm` component maps. */
static int rate_window(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
                       opal_info_t *info, int flavor)
{
    (void)win, (void)base, (void)size, (void)unit, (void)comm, (void)info;
    return flavor == MPI_WIN_FLAVOR_SHARED ? -1 : PRIORITY;
}

static int open_component(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    accumulate_open();
    return pml_endpoint ? OMPI_SUCCESS : OMPI_ERR_NOT_SUPPORTED;
}

static int close_component(void)
{
    node_memory_free_spares();
    return OMPI_SUCCESS;
}

OMPI_DECLSPEC ompi_osc_base_component_t mca_osc_transport_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, COMPONENT_NAME_AND_VERSION},
    .osc_init = open_component,
    .osc_query = rate_window,
    .osc_select = create_window,
    .osc_finalize = close_component,
};
