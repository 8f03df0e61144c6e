#include "node.h"

#include "../pml/pml.h"

#include <ompi/mca/coll/base/coll_tags.h>
#include <sodium.h>

/* Collectives on one communicator never overlap, so a collective's tag is free here. */
enum { TAG = MCA_COLL_BASE_TAG_SCATTER };

/* Ranks compare names, because Open MPI's own record of locality can differ between two connected jobs. */
int node_find(ompi_communicator_t *comm, struct node *node)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    const char *name = opal_process_info.nodename;
    int ranks = ompi_comm_size(comm);
    uint64_t host, *hosts = allocate_or_abort((size_t)ranks * sizeof *hosts);
    crypto_shorthash((unsigned char *)&host, (const unsigned char *)name, strlen(name), key);
    *node = (struct node){0};
    /* Not MPI_Allgather, which aborts in a barrier that MPI_Finalize makes. */
    int error = comm->c_coll->coll_allgather(&host, 1, MPI_UINT64_T, hosts, 1, MPI_UINT64_T, comm,
                                             comm->c_coll->coll_allgather_module);
    size_t count = 1;
    for (int rank = 0; !error && rank < ranks; rank++)
        count += hosts[rank] == host && rank != ompi_comm_rank(comm);
    if (!error)
        node->ranks = allocate_or_abort(count * sizeof *node->ranks);
    for (int rank = 0; !error && rank < ranks; rank++) {
        if (rank == ompi_comm_rank(comm))
            node->index = node->size;
        if (hosts[rank] == host)
            node->ranks[node->size++] = rank;
    }
    free(hosts);
    return error;
}

void node_free(struct node *node)
{
    free(node->ranks);
    *node = (struct node){0};
}

static int compare_ranks(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

int node_index_of(const struct node *node, int rank)
{
    const int *found = bsearch(&rank, node->ranks, (size_t)node->size, sizeof rank, compare_ranks);
    return found ? (int)(found - node->ranks) : -1;
}

static void tell(ompi_communicator_t *comm, int rank, uint64_t value)
{
    pml_send(&value, 1, MPI_UINT64_T, rank, TAG, MCA_PML_BASE_SEND_STANDARD, comm);
}

/* 0 if the rank has failed. */
static uint64_t hear(ompi_communicator_t *comm, int rank)
{
    uint64_t value = 0;
    pml_recv(&value, 1, MPI_UINT64_T, rank, TAG, comm, MPI_STATUS_IGNORE);
    return value;
}

static bool offer(ompi_communicator_t *comm, const struct node *node, size_t size, void **memory)
{
    tp_region_spec spec = {sizeof spec, .length = size,
                           .flags = TP_REMOTE_READ | TP_REMOTE_WRITE | TP_DIRECT_ACCESS};
    tp_region *region = NULL;
    bool shared = pml_allocate(size, &spec.base) && tp_register(pml_endpoint, &spec, &region) == TP_OK;
    *memory = spec.base;
    for (int i = 1; i < node->size; i++)
        tell(comm, node->ranks[i], region ? spec.key : 0);
    for (int i = 1; i < node->size; i++)
        shared &= hear(comm, node->ranks[i]) != 0;
    if (region)
        tp_deregister(region);
    for (int i = 1; i < node->size; i++)
        tell(comm, node->ranks[i], shared);
    return shared;
}

static bool take_offer(ompi_communicator_t *comm, int leader, void **memory)
{
    uint64_t key = hear(comm, leader);
    tp_peer *peer = key ? peer_of(comm, leader) : NULL;
    struct waiter waiter = {0};
    tell(comm, leader,
         peer && pml_await(&waiter, tp_map(peer, key, memory, waiter_context(&waiter))) == TP_OK);
    return hear(comm, leader);
}

void *node_share_memory(ompi_communicator_t *comm, const struct node *node, size_t size)
{
    void *memory = NULL;
    if (node->index == 0 ? offer(comm, node, size, &memory) : take_offer(comm, node->ranks[0], &memory))
        return memory;
    tp_free(pml_endpoint, memory);
    return NULL;
}
