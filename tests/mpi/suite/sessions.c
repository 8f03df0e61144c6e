/* MPI 4's sessions, whose communicators are made from groups alone. */
#include <pthread.h>
#include <stdio.h>

#include "suite.h"

#ifdef MPI_SESSION_NULL

static MPI_Comm from_group(MPI_Group group, const char *name)
{
    MPI_Comm comm;
    MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    return comm;
}

static void work_on(MPI_Comm comm)
{
    int one = 1, sum;
    if ((rank ^ 1) < ranks)
        exchange(comm, rank ^ 1, 100000, 1);
    warm_up(comm);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == ranks);
}

/* Rank 0 first makes a communicator of its own, so that the ranks number the later ones differently. */
static void communicators_keep_apart(MPI_Group everyone)
{
    enum { COMMS = 3 };
    MPI_Comm own = MPI_COMM_NULL, comms[COMMS];
    MPI_Request sends[COMMS];
    MPI_Group alone;
    int numbers[COMMS] = {0, 1, 2}, received;
    MPI_Group_incl(everyone, 1, &rank, &alone);
    if (rank == 0)
        own = from_group(alone, "own");
    comms[0] = from_group(everyone, "first");
    comms[1] = from_group(everyone, "second");
    MPI_Comm_dup(comms[0], &comms[2]);
    for (int i = 0; i < COMMS; i++)
        MPI_Isend(&numbers[i], 1, MPI_INT, (rank + 1) % ranks, 1, comms[i], &sends[i]);
    for (int i = COMMS - 1; i >= 0; i--) {
        MPI_Recv(&received, 1, MPI_INT, MPI_ANY_SOURCE, 1, comms[i], MPI_STATUS_IGNORE);
        CHECK(received == i);
    }
    MPI_Waitall(COMMS, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COMMS; i++) {
        work_on(comms[i]);
        MPI_Comm_free(&comms[i]);
    }
    if (rank == 0)
        MPI_Comm_free(&own);
    MPI_Group_free(&alone);
}

static void between_first_and_rest(MPI_Group everyone)
{
    MPI_Group first, rest;
    MPI_Comm both;
    MPI_Group_incl(everyone, 1, (int[]){0}, &first);
    MPI_Group_excl(everyone, 1, (int[]){0}, &rest);
    MPI_Intercomm_create_from_groups(rank ? rest : first, 0, rank ? first : rest, 0, "both", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &both);
    for (int peer = 0; peer < (rank ? 1 : ranks - 1); peer++)
        exchange(both, peer, 100, 1);
    MPI_Comm_free(&both);
    MPI_Group_free(&first);
    MPI_Group_free(&rest);
}

static void count_in_a_window(MPI_Group everyone)
{
    MPI_Comm comm = from_group(everyone, "window");
    for (int allocated = 0; allocated < 2; allocated++) {
        int own, *counter = &own, one = 1;
        MPI_Win win;
        if (allocated)
            MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, comm, &counter, &win);
        else
            MPI_Win_create(&own, sizeof own, 1, MPI_INFO_NULL, comm, &win);
        *counter = 0;
        MPI_Win_fence(0, win);
        MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        CHECK(*counter == (rank == 0 ? ranks : 0));
        MPI_Win_free(&win);
    }
    MPI_Comm_free(&comm);
}

static void *pass_numbers_round(void *comm)
{
    for (int number = 0; number < 2000; number++) {
        MPI_Request requests[2];
        int received = -1;
        MPI_Irecv(&received, 1, MPI_INT, (rank + ranks - 1) % ranks, 1, *(MPI_Comm *)comm, &requests[0]);
        MPI_Isend(&number, 1, MPI_INT, (rank + 1) % ranks, 1, *(MPI_Comm *)comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(received == number);
    }
    return NULL;
}

static void threads_send_at_once(MPI_Group everyone)
{
    MPI_Comm first = from_group(everyone, "first thread"), second = from_group(everyone, "second thread");
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, pass_numbers_round, &second) == 0);
    pass_numbers_round(&first);
    pthread_join(thread, NULL);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
}

static void *make_communicator_and_send(void *everyone)
{
    MPI_Comm comm = from_group(*(MPI_Group *)everyone, "late thread");
    pass_numbers_round(&comm);
    MPI_Comm_free(&comm);
    return NULL;
}

/* The session's first communicator is made while MPI_COMM_WORLD is in use. */
static void thread_starts_beside_world(MPI_Group everyone)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, make_communicator_and_send, &everyone) == 0);
    pass_numbers_round(&(MPI_Comm){WORLD});
    pthread_join(thread, NULL);
}

static void in_a_session(void (*test)(MPI_Group everyone))
{
    MPI_Session session;
    MPI_Group everyone;
    MPI_Info info = MPI_INFO_NULL;
    if (test == threads_send_at_once || test == thread_starts_beside_world) {
        MPI_Info_create(&info);
        MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    }
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    if (info != MPI_INFO_NULL)
        MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &everyone);
    MPI_Group_rank(everyone, &rank);
    MPI_Group_size(everyone, &ranks);
    test(everyone);
    MPI_Group_free(&everyone);
    MPI_Session_finalize(&session);
}

void test_sessions(void)
{
    in_a_session(communicators_keep_apart);
}

void test_threaded_session(void)
{
    in_a_session(thread_starts_beside_world);
    in_a_session(threads_send_at_once);
}

static void everything(MPI_Group everyone)
{
    communicators_keep_apart(everyone);
    between_first_and_rest(everyone);
    count_in_a_window(everyone);
}

/* Each session starts the MPI anew. */
void test_sessions_alone(void)
{
    in_a_session(everything);
    in_a_session(communicators_keep_apart);
    in_a_session(threads_send_at_once);
    if (rank == 0)
        puts("passed sessions-alone");
}

#endif
