/* An MPI program for valgrind. All that it receives lands in memory that was never written, and is then
 * branched on. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 160000 };
static int rank, ranks;

static int *fresh(int count)
{
    return malloc(count * sizeof(int));
}

static int *filled(int count, int first)
{
    int *numbers = fresh(count);
    for (int i = 0; i < count; i++)
        numbers[i] = first + i;
    return numbers;
}

static void check_and_free(int *numbers, int count, int first, int step)
{
    for (int i = 0; i < count; i++) {
        if (numbers[i] != first + i * step)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    free(numbers);
}

static void messages(int count, int to, int from)
{
    int *out = filled(2 * count, rank), *in = fresh(count);
    MPI_Sendrecv(out, count, MPI_INT, to, 0, in, count, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_and_free(in, count, from, 1);

    MPI_Datatype alternate;
    MPI_Type_vector(count, 1, 2, MPI_INT, &alternate);
    MPI_Type_commit(&alternate);
    MPI_Request request;
    MPI_Issend(out, 1, alternate, to, 1, MPI_COMM_WORLD, &request);
    MPI_Probe(from, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(in = fresh(count), count, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_and_free(in, count, from, 2);
    MPI_Type_free(&alternate);
    free(out);
}

static void collectives(int count)
{
    int *out = filled(count, 0), *in = fresh(count);
    MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    check_and_free(in, count, 0, ranks);
    in = rank == 1 ? filled(count, 5) : fresh(count);
    MPI_Bcast(in, count, MPI_INT, 1, MPI_COMM_WORLD);
    check_and_free(in, count, 5, 1);
    free(out);
}

static void window(int count, int to, int from)
{
    int *out = filled(count, rank), *exposed = fresh(count), *back = fresh(count);
    MPI_Win win;
    MPI_Win_create(exposed, count * (MPI_Aint)sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(out, count, MPI_INT, to, 0, count, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(out, count, MPI_INT, to, 0, count, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Get(back, count, MPI_INT, to, 0, count, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    check_and_free(exposed, count, 2 * from, 2);
    check_and_free(back, count, 2 * rank, 2);
    free(out);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int count = 1; count <= LONGEST; count *= 20) {
        for (int distance = 1; distance < ranks; distance++) {
            int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;
            messages(count, to, from);
            window(count, to, from);
        }
        collectives(count);
    }
    MPI_Finalize();
    puts("passed");
    return 0;
}
