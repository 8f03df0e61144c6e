/* Every way to make a communicator. */
#include "suite.h"

enum constructor {
    DUP,
    DUP_WITH_INFO,
    IDUP,
    CREATE,
    CREATE_GROUP,
    SPLIT,
    SPLIT_TYPE,
    CARTESIAN,
    CARTESIAN_SUB,
    GRAPH,
    DIST_GRAPH,
    DIST_GRAPH_ADJACENT,
    INTERCOMM,
    INTERCOMM_DUP,
    INTERCOMM_MERGE,
    CONSTRUCTORS
};

static MPI_Comm ring_graph(void)
{
    MPI_Comm comm;
    int *ends = allocate(ranks * sizeof(int)), *edges = allocate(ranks * sizeof(int));
    for (int i = 0; i < ranks; i++) {
        ends[i] = i + 1;
        edges[i] = (i + 1) % ranks;
    }
    MPI_Graph_create(WORLD, ranks, ends, edges, false, &comm);
    free(ends);
    free(edges);
    return comm;
}

static MPI_Comm between_odd_and_even(void)
{
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 5, &both);
    MPI_Comm_free(&half);
    return both;
}

static MPI_Comm construct(enum constructor constructor)
{
    MPI_Comm comm = MPI_COMM_NULL, parent = MPI_COMM_NULL;
    MPI_Group everyone;
    MPI_Request request;
    int one = 1;
    MPI_Comm_group(WORLD, &everyone);
    switch (constructor) {
    case DUP:
        MPI_Comm_dup(WORLD, &comm);
        break;
    case DUP_WITH_INFO:
        MPI_Comm_dup_with_info(WORLD, MPI_INFO_ENV, &comm);
        break;
    case IDUP:
        MPI_Comm_idup(WORLD, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
    case CREATE:
        MPI_Comm_create(WORLD, everyone, &comm);
        break;
    case CREATE_GROUP:
        MPI_Comm_create_group(WORLD, everyone, 3, &comm);
        break;
    case SPLIT:
        MPI_Comm_split(WORLD, 0, -rank, &comm);
        break;
    case SPLIT_TYPE:
        MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
        break;
    case CARTESIAN:
        MPI_Cart_create(WORLD, 1, &ranks, &one, false, &comm);
        break;
    case CARTESIAN_SUB:
        MPI_Cart_sub(parent = construct(CARTESIAN), &one, &comm);
        break;
    case GRAPH:
        comm = ring_graph();
        break;
    case DIST_GRAPH:
        MPI_Dist_graph_create(WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, false, &comm);
        break;
    case DIST_GRAPH_ADJACENT:
        MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL, false,
                                       &comm);
        break;
    case INTERCOMM:
        comm = between_odd_and_even();
        break;
    case INTERCOMM_DUP:
        MPI_Comm_dup(parent = between_odd_and_even(), &comm);
        break;
    default:
        MPI_Intercomm_merge(parent = between_odd_and_even(), rank % 2, &comm);
    }
    if (parent != MPI_COMM_NULL)
        MPI_Comm_free(&parent);
    MPI_Group_free(&everyone);
    return comm;
}

/* A rank that has this one as its own partner, or MPI_PROC_NULL. */
static int partner_in(MPI_Comm comm)
{
    int is_inter, own, size;
    MPI_Comm_test_inter(comm, &is_inter);
    MPI_Comm_rank(comm, &own);
    (is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &size);
    int partner = is_inter ? own : size - 1 - own;
    return partner < size ? partner : MPI_PROC_NULL;
}

static void ranks_of_one_host_share_memory(void)
{
    char(*names)[MPI_MAX_PROCESSOR_NAME] = allocate(ranks * sizeof *names);
    int length, here = 0, here_before = 0, node_rank, node_size;
    MPI_Get_processor_name(names[rank], &length);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, names, sizeof *names, MPI_CHAR, WORLD);
    for (int other = 0; other < ranks; other++) {
        bool same = strcmp(names[other], names[rank]) == 0;
        here += same;
        here_before += same && other < rank;
    }
    MPI_Comm node = construct(SPLIT_TYPE);
    MPI_Comm_rank(node, &node_rank);
    MPI_Comm_size(node, &node_size);
    CHECK(node_size == here && node_rank == here_before);
    MPI_Comm_free(&node);
    free(names);
}

/* The edges reach their ends in messages, and an MPI that miscounts those does so only now and then. */
static void graphs_count_their_edges(void)
{
    for (int round = 0; round < 60; round++) {
        int degree = 1 + round % 3, ends[] = {next, rank, next}, weights[] = {1, 1, 1}, in, out, weighted;
        MPI_Comm graph;
        MPI_Dist_graph_create(WORLD, 1, &rank, &degree, ends, weights, MPI_INFO_NULL, false, &graph);
        MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
        CHECK(in == degree && out == degree);
        MPI_Comm_free(&graph);
    }
}

void test_communicators(void)
{
    for (enum constructor constructor = 0; constructor < CONSTRUCTORS; constructor++) {
        MPI_Comm comm = construct(constructor);
        if (partner_in(comm) != MPI_PROC_NULL)
            exchange(comm, partner_in(comm), 1000, constructor);
        MPI_Comm_free(&comm);
    }
    ranks_of_one_host_share_memory();
    graphs_count_their_edges();
}

/* Open MPI receives a graph's edges from any rank, with tags that one of a communicator's first nonblocking
 * collectives has too. Making the graph's own communicator runs several of those, so each is given the turn.
 */
void test_graph_tags(void)
{
    for (int round = 0; round < 400; round++) {
        MPI_Comm parent = construct(DUP), graph;
        for (int i = 0; i < round % 40; i++) {
            MPI_Request request;
            MPI_Ibarrier(parent, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        int one = 1, from, to, weight;
        MPI_Dist_graph_create(parent, 1, &rank, &one, &next, &one, MPI_INFO_NULL, false, &graph);
        MPI_Dist_graph_neighbors(graph, 1, &from, &weight, 1, &to, &weight);
        CHECK(from == previous && to == next);
        MPI_Comm_free(&graph);
        MPI_Comm_free(&parent);
    }
}

/* Each rank tests at other points, so the steps of the duplications interleave differently on each. */
static void overlap_idups(MPI_Comm first, MPI_Comm second, int round)
{
    enum { COPIES = 8 };
    MPI_Comm copies[COPIES];
    MPI_Request requests[2 * COPIES];
    int values[COPIES], maxima[COPIES], done;
    for (int i = 0; i < COPIES; i++) {
        MPI_Comm parent = i % 2 ? second : first;
        values[i] = 1000 + i;
        MPI_Comm_idup(parent, &copies[i], &requests[2 * i]);
        for (int tests = (rank + round + i) % 3 * 20; tests > 0; tests--)
            MPI_Test(&requests[2 * i], &done, MPI_STATUS_IGNORE);
        MPI_Iallreduce(&values[i], &maxima[i], 1, MPI_INT, MPI_MAX, parent, &requests[2 * i + 1]);
    }
    MPI_Comm split;
    MPI_Comm_split(first, 0, 0, &split);
    MPI_Comm_free(&split);
    MPI_Waitall(2 * COPIES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COPIES; i++) {
        CHECK(maxima[i] == values[i]);
        if (partner_in(copies[i]) != MPI_PROC_NULL)
            exchange(copies[i], partner_in(copies[i]), 100, i);
        MPI_Comm_free(&copies[i]);
    }
}

void test_overlapping_idups(void)
{
    MPI_Comm parents[] = {construct(DUP), construct(SPLIT), construct(INTERCOMM)};
    for (int round = 0; round < 27; round++)
        overlap_idups(parents[round % 3], parents[round / 3 % 3], round);
    for (int i = 0; i < COUNT_OF(parents); i++)
        MPI_Comm_free(&parents[i]);
}

/* Leaving a message is the program's error, but cancelling a send leads to it in most MPIs. */
static void leave_messages(MPI_Comm comm)
{
    int partner = partner_in(comm), stale = -1;
    for (int tag = 0; tag < 3; tag++)
        MPI_Send(&stale, 1, MPI_INT, partner, tag, comm);
    MPI_Probe(partner, 2, comm, MPI_STATUS_IGNORE);
}

static void receive_only_new_messages(MPI_Comm comm, int source)
{
    int partner = partner_in(comm), fresh = 1, received, found;
    if (partner == MPI_PROC_NULL)
        return;
    MPI_Sendrecv(&fresh, 1, MPI_INT, partner, 1, &received, 1, MPI_INT, source, MPI_ANY_TAG, comm,
                 MPI_STATUS_IGNORE);
    MPI_Iprobe(source, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
    CHECK(received == fresh && !found);
}

void test_unreceived(void)
{
    for (enum constructor constructor = 0; constructor < CONSTRUCTORS; constructor++) {
        for (int round = 0; round < 3; round++) {
            MPI_Comm comm = construct(round < 2 ? constructor : DUP);
            receive_only_new_messages(comm, round == 1 ? partner_in(comm) : MPI_ANY_SOURCE);
            MPI_Barrier(WORLD);
            leave_messages(comm);
            MPI_Comm_free(&comm);
        }
    }
}
