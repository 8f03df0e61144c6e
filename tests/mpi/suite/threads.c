#include <pthread.h>

#include "suite.h"

enum { THREADS = 3, ROUNDS = 40, LARGE = 1 << 20 /* above every eager limit */ };

struct worker {
    pthread_t thread;
    int number;
    MPI_Comm own;
    MPI_Win counter;
    int claimed_sum;
};

static void *work(void *argument)
{
    struct worker *worker = argument;
    char *out = allocate(LARGE), *in = allocate(LARGE);
    for (int round = 0; round < ROUNDS; round++) {
        int size = round % 8 ? round * 20 : LARGE, one = 1, value;
        MPI_Request requests[2];
        fill(out, size, round + worker->number);
        MPI_Irecv(in, size, MPI_BYTE, previous, worker->number, WORLD, &requests[0]);
        (round & 1 ? MPI_Isend : MPI_Issend)(out, size, MPI_BYTE, next, worker->number, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(is_filled(in, size, round + worker->number));

        MPI_Message message; /* for whichever thread gets there first */
        MPI_Isend(&round, 1, MPI_INT, next, THREADS, WORLD, &requests[0]);
        MPI_Mprobe(MPI_ANY_SOURCE, THREADS, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        worker->claimed_sum += value;

        MPI_Accumulate(&one, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, worker->counter);
        MPI_Win_flush(next, worker->counter);
        MPI_Allreduce(&one, &value, 1, MPI_INT, MPI_SUM, worker->own);
        CHECK(value == ranks);
    }
    free(out);
    free(in);
    return NULL;
}

void test_threads(void)
{
    struct worker workers[THREADS] = {0};
    int *counted = allocate(64), claimed_sum = 0;
    MPI_Win counter;
    MPI_Win_create(counted, 64, 1, MPI_INFO_NULL, WORLD, &counter);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(WORLD, &workers[i].own);
    MPI_Win_lock_all(0, counter);
    for (int i = 0; i < THREADS; i++) {
        workers[i].number = i;
        workers[i].counter = counter;
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        claimed_sum += workers[i].claimed_sum;
    }
    MPI_Win_unlock_all(counter);
    MPI_Win_free(&counter);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&workers[i].own);
    CHECK(*counted == THREADS * ROUNDS && claimed_sum == THREADS * ROUNDS * (ROUNDS - 1) / 2);
    free(counted);
}
