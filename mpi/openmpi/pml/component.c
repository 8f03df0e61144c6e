/* The component's life, its peers, and its errors. */
#include "pml.h"

#include <ompi/mca/pml/base/base.h>
#include <ompi/proc/proc.h>
#include <opal/mca/pmix/pmix.h>
#include <stdio.h>

enum { PRIORITY = 100 }; /* above every stock PML */

tp_endpoint *pml_endpoint;
OMPI_DECLSPEC extern mca_pml_base_component_t mca_pml_transport_component;

static void complain(const char *sentence)
{
    fprintf(stderr, "libtransport: rank %u on %s: %s\n", OMPI_PROC_MY_NAME->vpid, opal_process_info.nodename,
            sentence);
}

int pml_failure(tp_peer *peer, int status, const char *sentence)
{
    static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
    static char reported;
    OPAL_THREAD_LOCK(&lock);
    if (!peer || !tp_peer_context(peer))
        complain(sentence);
    if (peer)
        tp_peer_set_context(peer, &reported);
    OPAL_THREAD_UNLOCK(&lock);
    return status == TP_ERR_MEMORY ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
}

static tp_peer *add_peer(ompi_proc_t *process)
{
    tp_peer *peer = NULL;
    void *card = NULL;
    int32_t size = 0;
    int result;
    OPAL_MODEX_RECV(result, &mca_pml_transport_component.pmlm_version, &process->super.proc_name, &card,
                    &size);
    if (result != OPAL_SUCCESS || size != sizeof(tp_card)) {
        char sentence[160];
        snprintf(sentence, sizeof sentence,
                 "process %s has published no card: start every job with `transportctl run`",
                 OMPI_NAME_PRINT(&process->super.proc_name));
        complain(sentence);
    } else if (tp_peer_add(pml_endpoint, card, &peer) < 0) {
        complain(tp_last_error());
    }
    free(card);
    return peer;
}

tp_peer *pml_find_peer(ompi_communicator_t *comm, int rank)
{
    ompi_proc_t *process = ompi_comm_peer_lookup(comm, rank);
    void **known = &process->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML];
    tp_peer *peer = __atomic_load_n(known, __ATOMIC_ACQUIRE);
    if (!peer)
        peer = add_peer(process);
    __atomic_store_n(known, peer, __ATOMIC_RELEASE);
    __atomic_store_n(&peers_of(comm)[rank], peer, __ATOMIC_RELEASE);
    return peer;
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

static int add_communicator(ompi_communicator_t *comm)
{
    tp_peer **peers = calloc((size_t)comm->c_remote_group->grp_proc_count + 1, sizeof(tp_peer *));
    comm->c_pml_comm = (void *)peers;
    return comm->c_pml_comm ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

static int remove_communicator(ompi_communicator_t *comm)
{
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

/* Polling starts only now, so that ranks waiting for the job to be launched leave the CPUs to it. */
static int enable(bool enabled)
{
    if (!enabled)
        return OMPI_SUCCESS;
    pml_waits_install();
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
    .pml_add_comm = add_communicator,
    .pml_del_comm = remove_communicator,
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
};

/* MPI_Finalize has polled through its fence by now, so every rank of the job has what it needs. */
static int close_component(void)
{
    opal_progress_unregister(pml_progress);
    pml_waits_remove();
    if (tp_close(pml_endpoint) < 0)
        complain(tp_last_error());
    pml_endpoint = NULL;
    pml_requests_close();
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t *open_component(int *priority, bool progress_threads, bool mpi_threads)
{
    tp_options options = {.size = sizeof options,
                          .flags = progress_threads || mpi_threads ? TP_THREAD_SAFE : 0};
    if (tp_open(&options, &pml_endpoint) < 0) {
        complain(tp_last_error());
        return NULL;
    }
    int result = pml_requests_open();
    if (result == OMPI_SUCCESS)
        OPAL_MODEX_SEND(result, OPAL_PMIX_GLOBAL, &mca_pml_transport_component.pmlm_version,
                        tp_endpoint_card(pml_endpoint), sizeof(tp_card));
    if (result != OMPI_SUCCESS) {
        complain(opal_strerror(result));
        close_component();
        return NULL;
    }
    *priority = PRIORITY;
    return &module;
}

mca_pml_base_component_t mca_pml_transport_component = {
    .pmlm_version = {MCA_PML_BASE_VERSION_2_0_0, .mca_component_name = "transport",
                     MCA_BASE_MAKE_VERSION(component, TP_VERSION_MAJOR, TP_VERSION_MINOR, TP_VERSION_PATCH)},
    .pmlm_init = open_component,
    .pmlm_finalize = close_component,
};
