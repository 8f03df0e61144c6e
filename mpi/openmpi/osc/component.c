/* Making and freeing windows. */
#include "osc.h"

#include <ompi/mca/pml/base/base.h>
#include <string.h>
#include <transport.h>

enum { PRIORITY = 200 }; /* above every stock component */

static void destroy(struct window *window)
{
    detach_all(window);
    if (window->comm)
        ompi_comm_free(&window->comm);
    if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE && !window->shared)
        free(window->base);
    OBJ_DESTRUCT(&window->mutex);
    free(window->targets);
    free(window);
}

/* Windows that the program left behind are freed by each rank in its own order, after MPI_Finalize's barrier.
 * Open MPI then frees the shared window too. */
static int free_window(ompi_win_t *win)
{
    struct window *window = window_of(win);
    int error = is_finalizing() ? MPI_SUCCESS : window->module.osc_fence(MPI_MODE_NOSUCCEED, win);
    if (error)
        return error;
    if (!window->shared) {
        int self = ompi_comm_rank(window->comm);
        send_control(window, self, STOP);
        await_at_most(&window->targets[self].messages, 0);
        await_at_most(&window->serving, 0);
    } else if (!is_finalizing()) {
        error = ompi_win_free(window->shared);
    }
    destroy(window);
    win->w_osc_module = NULL;
    return error;
}

static int exchange_sizes(struct window *window, size_t size, int unit)
{
    size_t ranks = (size_t)ompi_comm_size(window->comm);
    uint64_t mine[2] = {size, (uint64_t)unit}, (*all)[2] = osc_allocate(ranks * sizeof *all);
    int error = PMPI_Allgather(mine, 2, MPI_UINT64_T, all, 2, MPI_UINT64_T, window->comm);
    window->targets = osc_allocate(ranks * sizeof *window->targets);
    for (size_t rank = 0; rank < ranks && !error; rank++)
        window->targets[rank] = (struct target){.size = all[rank][0], .unit = (int)all[rank][1]};
    free(all);
    return error;
}

/* If one rank has no memory, all fail. Agreeing on that also keeps every rank from a mapped part until its
 * owner has readied it. */
static int allocate_memory(struct window *window, size_t size, size_t alignment)
{
    window_try_mapping(window, alignment);
    int failed = !window->shared && size && posix_memalign((void **)&window->base, alignment, size) != 0;
    int error = PMPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_LOR, window->comm);
    return error ? error : failed ? MPI_ERR_NO_MEM : MPI_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is Open MPI's */
static info_text accept_hint(opal_infosubscriber_t *win, info_text key, info_text value)
{
    (void)win, (void)key;
    return value;
}

/* The standard's hints only allow shortcuts, so any value is honoured. MPI_Win_get_info reports these keys.
 */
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
        for (rank = 0; rank < ompi_comm_size(window->comm) - 1 && !window->targets[rank].size;)
            rank++;
    *size = window->targets[rank].size;
    *unit = window->targets[rank].unit;
    *(void **)base = window->targets[rank].mapping;
    return MPI_SUCCESS;
}

static int create_window(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
                         opal_info_t *info, int flavor, int *model)
{
    struct window *window = osc_allocate(sizeof *window);
    *window = (struct window){
        {.osc_win_attach = window_attach, .osc_win_detach = window_detach, .osc_free = free_window},
        .base = flavor == MPI_WIN_FLAVOR_CREATE ? *base : NULL,
        .flavor = flavor};
    fill_in_accesses(&window->module);
    fill_in_epochs(&window->module);
    OBJ_CONSTRUCT(&window->mutex, opal_mutex_t);
    STAILQ_INIT(&window->lock_waiters);

    /* A duplicate would run the user's attribute callbacks. */
    int error = ompi_comm_create(comm, comm->c_local_group, &window->comm);
    if (!error)
        error = PMPI_Comm_set_errhandler(window->comm, MPI_ERRORS_RETURN);
    if (!error)
        error = exchange_sizes(window, size, unit);
    if (!error && flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        error = allocate_memory(window, size, window_alignment(info));
        *base = window->base;
    }
    if (error) {
        destroy(window);
        return error;
    }
    if (window->shared)
        window->module.osc_win_shared_query = query_mapping;
    else
        serve(window);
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
    devices_in_use = has_device_support();
    const char *pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    return strcmp(pml, "transport") == 0 ? OMPI_SUCCESS : OMPI_ERR_NOT_SUPPORTED;
}

static int close_component(void)
{
    return OMPI_SUCCESS;
}

OMPI_DECLSPEC ompi_osc_base_component_t mca_osc_transport_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "transport",
                    MCA_BASE_MAKE_VERSION(component, TP_VERSION_MAJOR, TP_VERSION_MINOR, TP_VERSION_PATCH)},
    .osc_init = open_component,
    .osc_query = rate_window,
    .osc_select = create_window,
    .osc_finalize = close_component,
};
