/* Communicators: their contexts, and the peers behind their ranks. */
#include "pml.h"

#include <ompi/proc/proc.h>
#include <stdio.h>

static tp_peer *add_peer(ompi_proc_t *process)
{
    tp_peer *peer = NULL;
    void *card = NULL;
    modex_size size = 0;
    int result;
    OPAL_MODEX_RECV(result, &mca_pml_transport_component.pmlm_version, &process->super.proc_name, &card,
                    &size);
    if (result != OPAL_SUCCESS || size != sizeof(tp_card)) {
        char sentence[160];
        snprintf(sentence, sizeof sentence,
                 "process %s has published no card: start every job with `transportctl run`",
                 OMPI_NAME_PRINT(&process->super.proc_name));
        pml_report(sentence);
    } else if (tp_peer_add(pml_endpoint, card, &peer) < 0) {
        pml_report(tp_last_error());
    } else {
        tp_peer_set_rank(peer, (int)process->super.proc_name.vpid);
    }
    free(card);
    return peer;
}

/* Peers by process name. Each new communicator needs the same peers again, and PMIx is slow to
 * give a card. */
static opal_hash_table_t known_peers;
static opal_mutex_t known_peers_lock = OPAL_MUTEX_STATIC_INIT;

int pml_communicators_open(void)
{
    OBJ_CONSTRUCT(&known_peers, opal_hash_table_t);
    return opal_hash_table_init(&known_peers, 64);
}

void pml_communicators_close(void)
{
    OBJ_DESTRUCT(&known_peers);
}

tp_peer *pml_find_peer(ompi_communicator_t *comm, int rank)
{
    ompi_proc_t *process = ompi_comm_peer_lookup(comm, rank);
    uint64_t name = (uint64_t)process->super.proc_name.jobid << 32 | process->super.proc_name.vpid;
    void *peer = NULL;
    OPAL_THREAD_LOCK(&known_peers_lock);
    opal_hash_table_get_value_uint64(&known_peers, name, &peer);
    OPAL_THREAD_UNLOCK(&known_peers_lock);
    if (!peer && (peer = add_peer(process))) {
        OPAL_THREAD_LOCK(&known_peers_lock);
        opal_hash_table_set_value_uint64(&known_peers, name, peer);
        OPAL_THREAD_UNLOCK(&known_peers_lock);
    }
    __atomic_store_n(&state_of(comm)->peers[rank], (tp_peer *)peer, __ATOMIC_RELEASE);
    return peer;
}

/* Open MPI reuses a context at once, so messages that nobody received would turn up in the next
 * communicator. Some arrive only after the old one is freed. So the search is repeated when the new one is
 * added, which is before any member may send on it. */
static void discard_unreceived(ompi_communicator_t *comm)
{
    tp_completion found;
    tp_message *message;
    while (has_reusable_context(comm) &&
           tp_probe(pml_endpoint, NULL, wire_tag(comm, 0), ANY_USER_TAG, TP_CLAIM, &found, &message) == TP_OK)
        tp_recv_claimed(message, NULL, TP_SILENT, NULL);
}

/* Open MPI counts the tags of nonblocking collectives down from about -30, through those that its topology
 * code uses (-50 to about -120). MPI_Dist_graph_create receives from any source with these, so it can take a
 * collective's message for an edge, and hang. We start the count below them. */
enum { FIRST_NONBLOCKING_TAG = -1024 };

int pml_add_communicator(ompi_communicator_t *comm)
{
    struct comm_state *state = calloc(1, state_size(comm));
    if (!state)
        return OMPI_ERR_OUT_OF_RESOURCE;
    state->context = (uint64_t)context_of(comm) << 32;
    comm->c_pml_comm = (void *)state;
    comm->c_nbc_tag = FIRST_NONBLOCKING_TAG;
    discard_unreceived(comm);
    return OMPI_SUCCESS;
}

int pml_remove_communicator(ompi_communicator_t *comm)
{
    if (state_of(comm) && !is_finalizing())
        discard_unreceived(comm);
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}
