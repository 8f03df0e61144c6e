/* A job of three ranks that never ends, for `transportctl status` and `report` to explain. */
#include <stdio.h>
#include <unistd.h>

#include "suite.h"

void test_mismatch(void)
{
    static char out[3000], in[sizeof out];
    MPI_Comm copy;
    MPI_Request requests[2];
    CHECK(ranks == 3);
    MPI_Comm_dup(WORLD, &copy);
    for (int i = 0; i < 100; i++)
        MPI_Sendrecv(out, 1000 * (rank + 1), MPI_BYTE, next, 1, in, sizeof in, MPI_BYTE, previous, 1, WORLD,
                     MPI_STATUS_IGNORE);
#ifdef OPEN_MPI
    for (int i = 0; i < 100; i++) /* enough for our collectives to move into shared memory */
        MPI_Barrier(WORLD);
#endif
    char name[32];
    snprintf(name, sizeof name, "pid.%d", rank);
    FILE *file = fopen(name, "w");
    CHECK(file && fprintf(file, "%d\n", getpid()) > 0 && fclose(file) == 0);
    // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): the requests are meant to stay pending
    if (rank == 0) {
        MPI_Irecv(out, 16, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, copy, &requests[0]);
        MPI_Recv(in, 40, MPI_BYTE, 1, 4711, WORLD, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Send(out, 40, MPI_BYTE, 0, 4712, WORLD);
        MPI_Issend(out, 24, MPI_BYTE, 2, 5, WORLD, &requests[1]);
        MPI_Probe(0, 9, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    CHECK(!"the job has hung");
    // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
}
