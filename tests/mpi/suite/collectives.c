#include "suite.h"

static void all_to_all(size_t size)
{
    char *out = allocate(size * ranks), *in = allocate(size * ranks);
    for (int peer = 0; peer < ranks; peer++)
        fill(out + peer * size, size, rank * ranks + peer);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(is_filled(in + peer * size, size, peer * ranks + rank));
    free(out);
    free(in);
}

/* Small blocks are relayed or go through shared memory, so the larger one makes sure that every pair talks.
 */
void test_all_to_all(void)
{
    all_to_all(8);
    all_to_all(ranks > 16 ? 33000 : 4096);
}

static void rooted_and_reducing(int count)
{
    size_t size = count * sizeof(int);
    int *mine = allocate(size), *result = allocate(size), *all = allocate(size * ranks), root = ranks - 1;
    fill(mine, size, rank);
    MPI_Gather(mine, count, MPI_INT, all, count, MPI_INT, root, WORLD);
    MPI_Scatter(all, count, MPI_INT, result, count, MPI_INT, root, WORLD);
    CHECK(is_filled(result, size, rank));
    MPI_Allgather(mine, count, MPI_INT, all, count, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(is_filled(all + peer * count, size, peer));
    MPI_Bcast(mine, count, MPI_INT, root, WORLD);
    CHECK(is_filled(mine, size, root));

    for (int i = 0; i < count; i++)
        mine[i] = i + rank;
    MPI_Allreduce(mine, result, count, MPI_INT, MPI_SUM, WORLD);
    MPI_Scan(mine, all, count, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < count; i++)
        CHECK(result[i] == i * ranks + ranks * (ranks - 1) / 2 && all[i] == (rank + 1) * (2 * i + rank) / 2);
    free(mine);
    free(result);
    free(all);
}

/* Rank 0 is in a blocking receive that only the end of the collective can satisfy. */
static void nonblocking_advances_inside_other_calls(void)
{
    enum { COUNT = 50000 };
    int *values = allocate(COUNT * sizeof(int)), token = 0;
    MPI_Request request;
    values[COUNT - 1] = 1;
    MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank == 0)
        MPI_Recv(&token, 1, MPI_INT, 1, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    if (rank == 1)
        MPI_Send(&token, 1, MPI_INT, 0, 1, WORLD);
    CHECK(values[COUNT - 1] == ranks);
    free(values);
}

static void between_groups(void)
{
    MPI_Comm half, both, merged;
    int half_rank, remote_size, one = 1, sum;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 5, &both);
    MPI_Comm_rank(both, &half_rank);
    MPI_Comm_remote_size(both, &remote_size);
    if (half_rank < remote_size)
        exchange(both, half_rank, 70000, half_rank);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, both);
    CHECK(sum == remote_size);
    MPI_Intercomm_merge(both, rank % 2, &merged);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, merged);
    CHECK(sum == ranks);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

void test_collectives(void)
{
    for (int count = 1; count < 200000; count *= 55) {
        rooted_and_reducing(count);
        all_to_all(count);
    }
    nonblocking_advances_inside_other_calls();
    between_groups();
}
