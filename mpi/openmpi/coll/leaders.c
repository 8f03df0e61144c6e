/* The steps between nodes. They are messages on the communicator itself, which spares making another. */
#include "coll.h"

#include "../pml/pml.h"

#include <ompi/mca/coll/base/coll_tags.h>

/* Collectives on one communicator never overlap, so a collective's tag is free here. */
enum { TAG = MCA_COLL_BASE_TAG_ALLREDUCE };

/* The nodes are numbered from the root's on. */
struct leaders {
    const coll_module *module;
    int root, first, count, own;
};

static struct leaders leaders_for(const coll_module *module, int root)
{
    const struct nodes *nodes = &module->nodes;
    int first = root == EVERY_RANK ? 0 : nodes->of_rank[root];
    return (struct leaders){module, root == EVERY_RANK ? nodes->leaders[0] : root, first, nodes->count,
                            (nodes->own - first + nodes->count) % nodes->count};
}

static int rank_for(const struct leaders *leaders, int node)
{
    return node ? leaders->module->nodes.leaders[(leaders->first + node) % leaders->count] : leaders->root;
}

int leaders_index(const coll_module *module, int root)
{
    return root == EVERY_RANK ? 0 : MAX(node_index_of(&module->segment.node, root), 0);
}

static int send_to(const struct leaders *leaders, int node, const char *data, size_t size)
{
    return pml_send(data, size, MPI_BYTE, rank_for(leaders, node), TAG, MCA_PML_BASE_SEND_STANDARD,
                    leaders->module->segment.comm);
}

static int receive_from(const struct leaders *leaders, int node, char *data, size_t size, MPI_Status *status)
{
    return pml_recv(data, size, MPI_BYTE, rank_for(leaders, node), TAG, leaders->module->segment.comm,
                    status);
}

/* The lower node's operand goes on the left, so that both ends of an exchange get the same bits. */
static int combine_with(const struct leaders *leaders, int node, const struct reduction *reduction,
                        char *data, bool exchanging)
{
    _Alignas(CACHE_LINE) char theirs[ACROSS_NODES_MAX];
    ompi_request_t *send = &ompi_request_empty;
    int error = exchanging ? pml_isend(data, reduction->size, MPI_BYTE, rank_for(leaders, node), TAG,
                                       MCA_PML_BASE_SEND_STANDARD, leaders->module->segment.comm, &send)
                           : MPI_SUCCESS;
    if (error)
        return error;
    error = receive_from(leaders, node, theirs, reduction->size, MPI_STATUS_IGNORE);
    int send_error = send == &ompi_request_empty ? MPI_SUCCESS : pml_finish(send, MPI_STATUS_IGNORE);
    if (reduction->count && !error)
        reduce_arrays(reduction->op, reduction->element, node < leaders->own ? theirs : data,
                      node < leaders->own ? data : theirs, data, reduction->count);
    return error ? error : send_error;
}

/* Recursive doubling. Each node past the greatest power of two has one below stand in for it. */
static int reduce_for_all(const struct leaders *leaders, const struct reduction *reduction, char *data)
{
    int power = 1, own = leaders->own, error = MPI_SUCCESS;
    while (power <= leaders->count / 2)
        power *= 2;
    if (own >= power) {
        error = send_to(leaders, own - power, data, reduction->size);
        return error ? error : receive_from(leaders, own - power, data, reduction->size, MPI_STATUS_IGNORE);
    }
    bool stands_in = own + power < leaders->count;
    if (stands_in)
        error = combine_with(leaders, own + power, reduction, data, false);
    for (int bit = 1; bit < power && !error; bit *= 2)
        error = combine_with(leaders, own ^ bit, reduction, data, true);
    return stands_in && !error ? send_to(leaders, own + power, data, reduction->size) : error;
}

/* In a binomial tree, a node's parent is this far below it, and its children lesser powers of two above. */
static int distance_to_parent(const struct leaders *leaders)
{
    int bit = 1;
    while (bit < leaders->count && !(leaders->own & bit))
        bit *= 2;
    return bit;
}

int leaders_reduce(const coll_module *module, const struct reduction *reduction, char *data)
{
    struct leaders leaders = leaders_for(module, reduction->root);
    if (reduction->root == EVERY_RANK)
        return reduce_for_all(&leaders, reduction, data);
    int distance = distance_to_parent(&leaders), error = MPI_SUCCESS;
    for (int bit = 1; bit < distance && leaders.own + bit < leaders.count && !error; bit *= 2)
        error = combine_with(&leaders, leaders.own + bit, reduction, data, false);
    return leaders.own && !error ? send_to(&leaders, leaders.own - distance, data, reduction->size) : error;
}

int leaders_bcast(const coll_module *module, int root, char *data, size_t *size)
{
    struct leaders leaders = leaders_for(module, root);
    int distance = distance_to_parent(&leaders), error = MPI_SUCCESS;
    if (leaders.own) {
        MPI_Status status = {0};
        error = receive_from(&leaders, leaders.own - distance, data, ACROSS_NODES_MAX, &status);
        *size = status._ucount;
    }
    for (int bit = distance / 2; bit && !error; bit /= 2)
        if (leaders.own + bit < leaders.count)
            error = send_to(&leaders, leaders.own + bit, data, *size);
    return error;
}
