/* Making and freeing windows. */
#include "osc.h"

#include <ompi/mca/pml/base/base.h>
#include <ompi/runtime/mpiruntime.h>
#include <string.h>
#include <transport.h>

enum { PRIORITY = 200 }; /* above every stock component */

static int attach(ompi_win_t *win, void *base, size_t size)
{
    struct window *window = window_of(win);
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
        return MPI_ERR_RMA_FLAVOR;
    struct attachment *attachment = malloc(sizeof *attachment);
    if (!attachment)
        return MPI_ERR_RMA_ATTACH;
    attachment->start = (ptrdiff_t)base;
    attachment->end = attachment->start + (ptrdiff_t)size;
    OPAL_THREAD_LOCK(&window->mutex);
    LIST_INSERT_HEAD(&window->attachments, attachment, link);
    OPAL_THREAD_UNLOCK(&window->mutex);
    return MPI_SUCCESS;
}

static int detach(ompi_win_t *win, const void *base)
{
    struct window *window = window_of(win);
    struct attachment *attachment;
    OPAL_THREAD_LOCK(&window->mutex);
    LIST_FOREACH (attachment, &window->attachments, link)
        if (attachment->start == (ptrdiff_t)base)
            break;
    if (attachment)
        LIST_REMOVE(attachment, link);
    OPAL_THREAD_UNLOCK(&window->mutex);
    int error = attachment ? MPI_SUCCESS : MPI_ERR_BASE;
    free(attachment);
    return error;
}

static void destroy(struct window *window)
{
    for (struct attachment *attachment = LIST_FIRST(&window->attachments), *next; attachment;
         attachment = next) {
        next = LIST_NEXT(attachment, link);
        free(attachment);
    }
    if (window->comm)
        ompi_comm_free(&window->comm);
    if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE)
        free(window->base);
    OBJ_DESTRUCT(&window->mutex);
    free(window->targets);
    free(window);
}

static int free_window(ompi_win_t *win)
{
    struct window *window = window_of(win);
    /* One that was left to MPI_Finalize is freed after a fence, and by each rank in its own order. */
    bool finalizing = ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
    int error = finalizing ? MPI_SUCCESS : window->module.osc_fence(MPI_MODE_NOSUCCEED, win);
    if (error)
        return error;
    int self = ompi_comm_rank(window->comm);
    send_signal(window, self, STOP);
    await_at_most(&window->targets[self].transfers, 0);
    await_at_most(&window->serving, 0);
    destroy(window);
    win->w_osc_module = NULL;
    return MPI_SUCCESS;
}

/* A rank that has no memory for its part says so here, so that all fail together. */
static int exchange_sizes(struct window *window, size_t size, int unit, bool has_memory)
{
    ompi_communicator_t *comm = window->comm;
    size_t ranks = (size_t)ompi_comm_size(comm);
    struct part {
        size_t size;
        int unit, has_memory;
    } mine = {size, unit, has_memory}, *all = osc_allocate(ranks * sizeof *all);
    int error = comm->c_coll->coll_allgather(&mine, sizeof mine, MPI_BYTE, all, sizeof mine, MPI_BYTE, comm,
                                             comm->c_coll->coll_allgather_module);
    window->targets = osc_allocate(ranks * sizeof *window->targets);
    for (size_t rank = 0; rank < ranks && !error; rank++) {
        window->targets[rank] = (struct target){.size = all[rank].size, .unit = all[rank].unit};
        error = all[rank].has_memory ? MPI_SUCCESS : MPI_ERR_NO_MEM;
    }
    free(all);
    return error;
}

static int create_window(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
                         opal_info_t *info, int flavor, int *model)
{
    (void)info;
    struct window *window = osc_allocate(sizeof *window);
    *window = (struct window){{.osc_win_attach = attach, .osc_win_detach = detach, .osc_free = free_window},
                              .flavor = flavor};
    fill_in_accesses(&window->module);
    fill_in_epochs(&window->module);
    OBJ_CONSTRUCT(&window->mutex, opal_mutex_t);
    STAILQ_INIT(&window->lock_waiters);
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE)
        *base = size ? malloc(size) : NULL;
    if (flavor != MPI_WIN_FLAVOR_DYNAMIC)
        window->base = *base;

    /* A duplicate would run the user's attribute callbacks. */
    int error = ompi_comm_create(comm, comm->c_local_group, &window->comm);
    if (!error)
        error =
            exchange_sizes(window, size, unit, flavor != MPI_WIN_FLAVOR_ALLOCATE || window->base || !size);
    if (error) {
        destroy(window);
        return error;
    }
    serve(window);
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
