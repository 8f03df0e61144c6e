/* The ranks of a communicator that share this rank's host, and memory that they all map. */
#ifndef COMMON_NODE_H
#define COMMON_NODE_H

#include "versions.h"

#pragma GCC visibility push(hidden)

enum { CACHE_LINE = 64 };

struct node {
    int size, index; /* how many ranks, and this one's place among them */
    int *ranks;      /* in rising order; the first is the leader */
};

/* Collective over an intracommunicator. Returns an MPI error code. node_free() undoes it either way. */
int node_find(ompi_communicator_t *comm, struct node *node);
void node_free(struct node *node);

/* A rank's place in the node, or -1 if it is on another host. */
int node_index_of(const struct node *node, int rank);

/* Collective over the node's ranks, which all give the same size. Returns zeroed, page-aligned memory that
 * they share, whose pages are made at their first touch; or NULL to them all, as when TRANSPORT_PROVIDERS
 * leaves shm out. Each rank frees its mapping with tp_free(), whenever it likes. */
void *node_share_memory(ompi_communicator_t *comm, const struct node *node, size_t size);

#pragma GCC visibility pop
#endif
