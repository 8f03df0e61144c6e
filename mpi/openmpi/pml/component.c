/* The component's life, and its errors. */
#include "pml.h"

#include "../coll/coll.h"

#include <limits.h>
#include <ompi/mca/pml/base/base.h>
#include <stdio.h>
#include <unistd.h>

enum { PRIORITY = 100 }; /* above every stock PML */

tp_endpoint *pml_endpoint;

void pml_report(const char *sentence)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host);
    fprintf(stderr, "libtransport: rank %u on %s: %s\n", OMPI_PROC_MY_NAME->vpid, host, sentence);
}

int pml_failure(tp_peer *peer, int status, const char *sentence)
{
    static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
    static char reported;
    OPAL_THREAD_LOCK(&lock);
    if (!peer || !tp_peer_context(peer))
        pml_report(sentence);
    if (peer)
        tp_peer_set_context(peer, &reported);
    OPAL_THREAD_UNLOCK(&lock);
    return status == TP_ERR_MEMORY ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
}

void *allocate_or_abort(size_t size)
{
    void *memory = malloc(size);
    if (memory)
        return memory;
    pml_report("out of memory in a collective or a window operation");
    ompi_mpi_abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    abort();
}

static int add_processes(ompi_proc_t **processes, size_t count)
{
    return mca_pml_base_pml_check_selected("transport", processes, count);
}

static int keep_processes(ompi_proc_t **processes, size_t count)
{
    (void)processes, (void)count;
    return OMPI_SUCCESS;
}

/* Polling starts only now, so that ranks waiting for the job to be launched leave the CPUs to it. */
static int enable(bool enabled)
{
    if (!enabled)
        return OMPI_SUCCESS;
    pml_waits_install();
    pml_separate_idups();
    return opal_progress_register(pml_progress);
}

static int dump(ompi_communicator_t *comm, int verbose)
{
    (void)comm, (void)verbose;
    return OMPI_ERR_NOT_SUPPORTED;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = add_processes,
    .pml_del_procs = keep_processes,
    .pml_enable = enable,
    .pml_add_comm = pml_add_communicator,
    .pml_del_comm = pml_remove_communicator,
    .pml_irecv_init = pml_irecv_init,
    .pml_irecv = pml_irecv,
    .pml_recv = pml_recv,
    .pml_isend_init = pml_isend_init,
    .pml_isend = pml_isend,
    .pml_send = pml_send,
    .pml_iprobe = pml_iprobe,
    .pml_probe = pml_probe,
    .pml_start = pml_start,
    .pml_improbe = pml_improbe,
    .pml_mprobe = pml_mprobe,
    .pml_imrecv = pml_imrecv,
    .pml_mrecv = pml_mrecv,
    .pml_dump = dump,
    .pml_max_contextid = INT32_MAX,
    .pml_max_tag = INT32_MAX,
    .pml_flags = PML_FLAGS,
};

/* MPI_Finalize has a barrier before it closes the PML, but MPI_Session_finalize has none: tp_close() then
 * waits until the peers have what was sent to them. */
static int close_component(void)
{
    opal_progress_unregister(pml_progress);
    pml_waits_remove();
    coll_free_spares();
    pml_memory_close();
    if (tp_close(pml_endpoint) < 0)
        pml_report(tp_last_error());
    pml_endpoint = NULL;
    pml_requests_close();
    pml_communicators_close();
    return OMPI_SUCCESS;
}

/* NULL, or why this job cannot run on the component. */
static const char *prepare_open_mpi(void)
{
    const char *misfit = mca_pml_transport_misfit();
    if (misfit)
        return misfit;
    if (is_fault_tolerant())
        return "communicators cannot be revoked on libtransport: start a job with --with-ft on Open MPI's "
               "own transports";
    if (PML_MUST_LOAD_CUDA && !pml_load_cuda())
        return "this CUDA-aware Open MPI has no libmca_common_cuda beside its other libraries: if the job "
               "uses no GPU buffers, set OMPI_MCA_opal_cuda_support=0";
    devices_in_use = has_device_support();
    return NULL;
}

static mca_pml_base_module_t *open_component(int *priority, bool progress_threads, bool mpi_threads)
{
    const char *refusal = prepare_open_mpi();
    if (refusal) {
        pml_report(refusal);
        return NULL;
    }
    /* A later session may ask for threads. The endpoint's lock costs nothing until a second thread calls. */
    bool thread_safe = progress_threads || mpi_threads || HAS_SESSIONS;
    tp_options options = {.size = sizeof options,
                          .settings = pml_ptracer_settings(),
                          .flags =
                              TP_IGNORE_CLOSED | TP_KEEP_ALLOCATIONS | (thread_safe ? TP_THREAD_SAFE : 0U)};
    if (tp_open(&options, &pml_endpoint) < 0) {
        pml_report(tp_last_error());
        return NULL;
    }
    tp_set_tag_format(
        pml_endpoint,
        (tp_tag_format){.tag = ANY_USER_TAG, .communicator = ~(uint64_t)UINT32_MAX, .collective = 1U << 31});
    int table_result = pml_communicators_open(), result = pml_requests_open(progress_threads || mpi_threads);
    if (result == OMPI_SUCCESS)
        result = table_result;
    if (result == OMPI_SUCCESS)
        OPAL_MODEX_SEND(result, MODEX_SCOPE, &mca_pml_transport_component.pmlm_version,
                        tp_endpoint_card(pml_endpoint), sizeof(tp_card));
    if (result != OMPI_SUCCESS) {
        pml_report(opal_strerror(result));
        close_component();
        return NULL;
    }
    *priority = PRIORITY;
    return &module;
}

mca_pml_base_component_t mca_pml_transport_component = {
    .pmlm_version = {PML_INTERFACE_VERSION, COMPONENT_NAME_AND_VERSION},
    .pmlm_init = open_component,
    .pmlm_finalize = close_component,
};
