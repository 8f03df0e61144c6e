/* What MPI_Finalize may find: ranks that are still at work, and communicators and windows that were never
 * freed. */
#include <stdlib.h>
#include <unistd.h>

#include "suite.h"

static void nothing_comes_from(int peer, MPI_Request *pending)
{
    int found;
    MPI_Message message;
    MPI_Iprobe(peer, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Improbe(peer, 2, WORLD, &found, &message, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Test(pending, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
}

static void cancel(MPI_Request *request)
{
    int cancelled;
    MPI_Status status;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

void test_finalized_peer(void)
{
    int peer = ranks - 1, value;
    MPI_Request early, late;
    if (rank == peer)
        MPI_Ssend(&rank, 1, MPI_INT, 0, 1, WORLD);
    if (rank != 0)
        return;
    MPI_Irecv(&value, 1, MPI_INT, peer, 2, WORLD, &early);
    MPI_Recv(&value, 1, MPI_INT, peer, 1, WORLD, MPI_STATUS_IGNORE);
    for (int round = 0; round < 100; round++) {
        nothing_comes_from(peer, &early);
        usleep(10000);
    }
    MPI_Irecv(&value, 1, MPI_INT, peer, 2, WORLD, &late);
    nothing_comes_from(peer, &late);
    cancel(&early);
    cancel(&late);
}

void test_late_receiver(void)
{
    enum { MESSAGES = 1000, SIZE = 200 };
    char bytes[SIZE];
    test_wildcard(); /* so that the sends need not wait for a connection */
    if (rank != 0) {
        for (int i = 0; i < MESSAGES; i++) {
            fill(bytes, SIZE, rank + i);
            MPI_Send(bytes, SIZE, MPI_BYTE, 0, 1, WORLD);
        }
        return;
    }
    sleep(3);
    for (int sender = 1; sender < ranks; sender++) {
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Recv(bytes, SIZE, MPI_BYTE, sender, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK(is_filled(bytes, SIZE, sender + i));
        }
    }
}

/* Communicators that a collective makes for itself then get lower numbers than the one that they serve. */
void test_unfreed_communicator(void)
{
    enum { EARLIER = 8, CALLS = 100 };
    MPI_Comm earlier[EARLIER], kept;
    for (int i = 0; i < EARLIER; i++)
        MPI_Comm_dup(WORLD, &earlier[i]);
    MPI_Comm_dup(WORLD, &kept);
    for (int i = 0; i < EARLIER; i++)
        MPI_Comm_free(&earlier[i]);
    int *values = malloc((size_t)ranks * sizeof *values);
    for (int call = 0; call < CALLS; call++) {
        for (int i = 0; i < ranks; i++)
            values[i] = rank;
        MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT, values, 1, MPI_INT, kept);
        CHECK(values[next] == next);
    }
    free(values);
}

/* Freeing a shared window is one more barrier on its communicator, and each has seen another number of those.
 */
void test_unfreed_windows(void)
{
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    void *base;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_create(base, 8, 1, MPI_INFO_NULL, WORLD, &win);
    for (int fences = 16; fences < 40; fences++) {
        MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, WORLD, &base, &win);
        for (int i = 0; i < fences; i++)
            MPI_Win_fence(0, win);
    }
}
