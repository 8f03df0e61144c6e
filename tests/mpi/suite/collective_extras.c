/* Collectives on communicators that come and go, and in programs that go wrong. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "suite.h"

static void check_sums(MPI_Comm comm, int times)
{
    int size;
    MPI_Comm_size(comm, &size);
    for (int i = 0; i < times; i++) {
        double value = i;
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, comm);
        CHECK(value == i * size);
    }
}

static void *sum_on_duplicates(void *parent)
{
    for (int i = 0; i < 5; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(*(MPI_Comm *)parent, &comm);
        check_sums(comm, 100);
        MPI_Comm_free(&comm);
    }
    return NULL;
}

static void in_threads(void)
{
    MPI_Comm parents[3];
    pthread_t threads[COUNT_OF(parents)];
    for (int i = 0; i < COUNT_OF(parents); i++) {
        MPI_Comm_dup(WORLD, &parents[i]);
        CHECK(pthread_create(&threads[i], NULL, sum_on_duplicates, &parents[i]) == 0);
    }
    for (int i = 0; i < COUNT_OF(parents); i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&parents[i]);
    }
}

/* The last of the communicators are left to MPI_Finalize. */
void test_collective_lifetimes(void)
{
    MPI_Comm comms[80], world = WORLD;
    int level;
    MPI_Query_thread(&level);
    sum_on_duplicates(&world);
    if (level == MPI_THREAD_MULTIPLE)
        in_threads();
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < COUNT_OF(comms); i++) {
            MPI_Comm_dup(WORLD, &comms[i]);
            check_sums(comms[i], 1 + i % 3);
        }
        /* Ranks free them in different orders, and so remember different ones. */
        for (int i = 0; round == 0 && i < COUNT_OF(comms); i++)
            MPI_Comm_free(&comms[rank % 2 ? i : COUNT_OF(comms) - 1 - i]);
    }
}

static MPI_Comm returning_errors(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    warm_up(comm);
    return comm;
}

void test_collective_extras(void)
{
    enum { ROOM = 100000 };
    MPI_Comm comm = returning_errors();
    char *data = allocate(ROOM);
    for (int size = 10; size < ROOM; size *= 70) {
        fill(data, ROOM, rank);
        char after = data[size], last = data[size - 1];
        CHECK(MPI_Bcast(data, rank ? ROOM : size, MPI_BYTE, 0, comm) == MPI_SUCCESS);
        CHECK(is_filled(data, size, 0) && data[size] == after);
        data[size - 1] = last;
        int error = MPI_Bcast(data, rank ? size - 1 : size, MPI_BYTE, 0, comm);
        CHECK(class_of(error) == (rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS) && data[size - 1] == last);
    }
    check_sums(comm, 1);
    CHECK(class_of(MPI_Allreduce(MPI_IN_PLACE, data, rank ? 2 : 1, MPI_LONG_LONG, MPI_BOR, comm)) ==
          MPI_ERR_TRUNCATE);
    MPI_Comm_free(&comm);
    comm = returning_errors();
    check_sums(comm, 1);
    MPI_Comm_free(&comm);
    free(data);
}

/* The limit on a file's size also holds for the memory that ranks share. The pairs are linked beforehand,
 * since links need such memory too. */
void test_collective_shortage(void)
{
    struct rlimit usual;
    test_wildcard();
    getrlimit(RLIMIT_FSIZE, &usual);
    for (int i = 0; i < 6; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        if (rank == 0 && i < 2)
            CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max}) == 0);
        warm_up(comm);
        CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0);
        check_sums(comm, 1);
        MPI_Comm_free(&comm);
    }
}

void test_collective_death(void)
{
    MPI_Comm comm = returning_errors();
    int value = 1;
    if (rank == ranks - 1) {
        for (int survivor = 0; survivor < rank; survivor++)
            MPI_Recv(NULL, 0, MPI_BYTE, survivor, 13, WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    MPI_Send(NULL, 0, MPI_BYTE, ranks - 1, 13, WORLD);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS);
    CHECK(MPI_Barrier(comm) != MPI_SUCCESS);
    printf("rank %d got an error\n", rank);
    fflush(stdout);
    raise(SIGKILL);
}
