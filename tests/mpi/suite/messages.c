/* Point-to-point: each rank sends to the next, and receives from the previous. */
#include <signal.h>
#include <stdio.h>

#include "suite.h"

enum { LARGE = (1 << 20) + 3 };
static const int sizes[] = {0, 1, 300, 20000, LARGE};
static char *out, *in;

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void check_received(const MPI_Status *status, int size, int tag)
{
    CHECK(status->MPI_SOURCE == previous && status->MPI_TAG == tag && count_in(status, MPI_BYTE) == size);
    CHECK(is_filled(in, size, previous + size + tag));
}

static MPI_Request start_send(int size, int tag)
{
    MPI_Request request;
    fill(out, size, rank + size + tag);
    MPI_Isend(out, size, MPI_BYTE, next, tag, WORLD, &request);
    return request;
}

static void every_size(void)
{
    for (int power = 1; power <= 1 << 22; power *= 2) {
        for (int size = power - 1; size <= power + 1; size++) {
            MPI_Status status;
            MPI_Request request = start_send(size, 1);
            if (size & 1) /* makes it unexpected */
                MPI_Probe(previous, 1, WORLD, &status);
            in[size] = 'x';
            MPI_Recv(in, size + 1, MPI_BYTE, previous, 1, WORLD, &status);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            check_received(&status, size, 1);
            CHECK(in[size] == 'x');
        }
    }
}

static void one_mode(blocking_send *send, request_send *isend, request_send *send_init, int size)
{
    MPI_Request persistent[2], requests[2];
    MPI_Status statuses[2];
    MPI_Recv_init(in, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &persistent[0]);
    send_init(out, size, MPI_BYTE, next, 2, WORLD, &persistent[1]);
    for (int round = 0; round < 4; round++) {
        memset(in, 0, size);
        fill(out, size, rank + size + 2);
        MPI_Start(&persistent[0]);
        MPI_Barrier(WORLD); /* for ready sends; its messages must not match the wildcard */
        requests[0] = persistent[0];
        requests[1] = round < 2 ? MPI_REQUEST_NULL : persistent[1];
        if (round == 0)
            send(out, size, MPI_BYTE, next, 2, WORLD);
        else if (round == 1)
            isend(out, size, MPI_BYTE, next, 2, WORLD, &requests[1]);
        else
            MPI_Startall(1, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        check_received(&statuses[0], size, 2);
        CHECK(requests[0] == persistent[0] && (requests[1] == MPI_REQUEST_NULL) == (round < 2));
    }
    MPI_Request_free(&persistent[0]);
    MPI_Request_free(&persistent[1]);
}

static void every_mode(void)
{
    int room = 4 * (LARGE + MPI_BSEND_OVERHEAD);
    void *space = allocate(room);
    MPI_Buffer_attach(space, room);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        one_mode(MPI_Send, MPI_Isend, MPI_Send_init, sizes[i]);
        one_mode(MPI_Ssend, MPI_Issend, MPI_Ssend_init, sizes[i]);
        one_mode(MPI_Rsend, MPI_Irsend, MPI_Rsend_init, sizes[i]);
        one_mode(MPI_Bsend, MPI_Ibsend, MPI_Bsend_init, sizes[i]);
    }
    MPI_Status status;
    fill(out, LARGE, rank + LARGE + 3);
    MPI_Bsend(out, LARGE, MPI_BYTE, next, 3, WORLD);
    memset(out, 0, LARGE);
    MPI_Barrier(WORLD);
    MPI_Recv(in, LARGE, MPI_BYTE, previous, 3, WORLD, &status);
    check_received(&status, LARGE, 3);
    MPI_Buffer_detach(&space, &room);
    free(space);
}

static void synchronous_send_waits_for_its_receive(void)
{
    MPI_Request request;
    int done = false;
    MPI_Issend(out, 1, MPI_BYTE, next, 4, WORLD, &request);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 100 && !done; i++)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(in, 1, MPI_BYTE, previous, 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void order_holds_across_sizes(void)
{
    enum { MESSAGES = 500 };
    MPI_Request requests[MESSAGES];
    fill(out, LARGE, rank);
    for (int tag = 0; tag < MESSAGES; tag++)
        MPI_Isend(out, tag % 50 ? tag : 100000, MPI_BYTE, next, tag, WORLD, &requests[tag]);
    for (int tag = 0; tag < MESSAGES; tag++) {
        MPI_Status status;
        MPI_Recv(in, LARGE, MPI_BYTE, tag & 1 ? MPI_ANY_SOURCE : previous, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == tag && is_filled(in, count_in(&status, MPI_BYTE), previous));
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    for (int tag = 0; tag < MESSAGES; tag++)
        CHECK(requests[tag] == MPI_REQUEST_NULL);
}

static void tags_and_communicators_keep_apart(void)
{
    int *largest, found, values[3] = {0}, sent[3] = {10, 11, 12}, finished = 0, indices[3];
    MPI_Comm other;
    MPI_Request receives[3];
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest, &found);
    MPI_Comm_dup(WORLD, &other);
    MPI_Irecv(&values[0], 1, MPI_INT, previous, *largest, WORLD, &receives[0]);
    MPI_Irecv(&values[1], 1, MPI_INT, previous, MPI_ANY_TAG, other, &receives[1]);
    MPI_Irecv(&values[2], 1, MPI_INT, previous, 0, WORLD, &receives[2]);
    MPI_Send(&sent[2], 1, MPI_INT, next, 0, WORLD);
    MPI_Send(&sent[1], 1, MPI_INT, next, *largest, other);
    MPI_Comm_free(&other); /* with a receive still pending */
    MPI_Send(&sent[0], 1, MPI_INT, next, *largest, WORLD);
    MPI_Waitany(3, receives, indices, MPI_STATUS_IGNORE);
    for (int total = 1; total < 3; total += finished)
        MPI_Waitsome(3, receives, &finished, indices, MPI_STATUSES_IGNORE);
    CHECK(memcmp(values, sent, sizeof sent) == 0);
}

static bool any_is_reported(int count, MPI_Request *requests, int *index)
{
    int reported = true;
    MPI_Testany(count, requests, index, &reported, MPI_STATUS_IGNORE);
    return reported;
}

static void tests_report_only_what_has_finished(void)
{
    enum { NULL_REQUEST, INACTIVE, RECEIVE, BARRIER, REQUESTS };
    int value = -1, index = 0, finished = true;
    MPI_Request requests[REQUESTS] = {[NULL_REQUEST] = MPI_REQUEST_NULL, [BARRIER] = MPI_REQUEST_NULL};
    MPI_Recv_init(&value, 1, MPI_INT, previous, 1, WORLD, &requests[INACTIVE]);
    MPI_Irecv(&value, 1, MPI_INT, previous, 2, WORLD, &requests[RECEIVE]);
    CHECK(any_is_reported(RECEIVE, requests, &index) && index == MPI_UNDEFINED);
    CHECK(!any_is_reported(REQUESTS, requests, &index) && index == MPI_UNDEFINED);
    MPI_Test(&requests[RECEIVE], &finished, MPI_STATUS_IGNORE);
    CHECK(!finished);
    MPI_Test(&requests[INACTIVE], &finished, MPI_STATUS_IGNORE);
    CHECK(finished);

    MPI_Ibarrier(WORLD, &requests[BARRIER]);
    while (!any_is_reported(REQUESTS, requests, &index)) {
    }
    CHECK(index == BARRIER);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 2, WORLD);
    while (!any_is_reported(REQUESTS, requests, &index)) {
    }
    CHECK(index == RECEIVE && value == previous && requests[RECEIVE] == MPI_REQUEST_NULL);

    MPI_Status status;
    MPI_Start(&requests[INACTIVE]);
    MPI_Send(&next, 1, MPI_INT, next, 1, WORLD);
    for (finished = false; !finished;)
        MPI_Test(&requests[INACTIVE], &finished, &status);
    CHECK(value == rank && status.MPI_TAG == 1);
    MPI_Request_free(&requests[INACTIVE]);
}

static void probes(void)
{
    for (int round = 0; round < 2 * COUNT_OF(sizes); round++) {
        int size = sizes[round / 2], found = false;
        MPI_Status status;
        MPI_Message message;
        MPI_Request request = start_send(size, 5), receive;
        while (!found)
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
        CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 5 && count_in(&status, MPI_BYTE) == size);
        if (round & 1)
            MPI_Mprobe(previous, 5, WORLD, &message, &status);
        else
            MPI_Improbe(MPI_ANY_SOURCE, 5, WORLD, &found, &message, &status);
        CHECK(found && count_in(&status, MPI_BYTE) == size);
        MPI_Iprobe(previous, 5, WORLD, &found, &status);
        CHECK(!found);
        if (round & 1) {
            MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
        } else {
            MPI_Imrecv(in, size, MPI_BYTE, &message, &receive);
            MPI_Wait(&receive, &status);
        }
        CHECK(message == MPI_MESSAGE_NULL);
        check_received(&status, size, 5);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
    }
}

static bool is_cancelled_after_wait(MPI_Request *request, MPI_Status *status)
{
    int cancelled;
    MPI_Wait(request, status);
    MPI_Test_cancelled(status, &cancelled);
    return cancelled;
}

static void cancels(void)
{
    MPI_Request receive;
    MPI_Status status;
    MPI_Irecv(in, 8, MPI_BYTE, MPI_ANY_SOURCE, 6, WORLD, &receive);
    MPI_Cancel(&receive);
    CHECK(is_cancelled_after_wait(&receive, &status));

    MPI_Recv_init(in, 8, MPI_BYTE, previous, 6, WORLD, &receive);
    MPI_Start(&receive);
    MPI_Cancel(&receive);
    CHECK(is_cancelled_after_wait(&receive, &status));
    MPI_Barrier(WORLD);
    MPI_Request send = start_send(8, 6);
    MPI_Start(&receive);
    CHECK(!is_cancelled_after_wait(&receive, &status));
    check_received(&status, 8, 6);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Request_free(&receive);
}

static void truncation_fails_the_receive_alone(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 2; i < COUNT_OF(sizes); i++) {
        int room = sizes[i] / 2;
        MPI_Status status;
        MPI_Request receive, send = start_send(sizes[i], 8);
        in[room] = 'x';
        MPI_Irecv(in, room, MPI_BYTE, previous, 8, WORLD, &receive);
        CHECK(class_of(MPI_Wait(&receive, &status)) == MPI_ERR_TRUNCATE && in[room] == 'x');
        CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);

        send = start_send(sizes[i], 8);
        MPI_Probe(previous, 8, WORLD, &status);
        MPI_Irecv(in, room, MPI_BYTE, previous, 8, WORLD, &receive);
        CHECK(class_of(MPI_Waitall(1, &receive, &status)) == MPI_ERR_IN_STATUS);
        CHECK(class_of(status.MPI_ERROR) == MPI_ERR_TRUNCATE && in[room] == 'x');
        CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void freed_sends_still_arrive(void)
{
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        MPI_Status status;
        MPI_Request request = start_send(sizes[i], 9);
        MPI_Request_free(&request);
        MPI_Recv(in, sizes[i], MPI_BYTE, previous, 9, WORLD, &status);
        check_received(&status, sizes[i], 9);
        MPI_Barrier(WORLD);
    }
}

static void to_self(void)
{
    for (int i = 0; i < COUNT_OF(sizes); i++)
        exchange(WORLD, rank, sizes[i], i);
}

void test_messages(void)
{
    static void (*const tests[])(void) = {every_size,
                                          every_mode,
                                          synchronous_send_waits_for_its_receive,
                                          order_holds_across_sizes,
                                          tags_and_communicators_keep_apart,
                                          tests_report_only_what_has_finished,
                                          probes,
                                          cancels,
                                          truncation_fails_the_receive_alone,
                                          freed_sends_still_arrive,
                                          to_self};
    out = allocate(5 << 20);
    in = allocate(5 << 20);
    for (int i = 0; i < COUNT_OF(tests); i++) {
        tests[i]();
        MPI_Barrier(WORLD);
    }
    free(out);
    free(in);
}

void test_wildcard(void)
{
    MPI_Request *sends = allocate(ranks * sizeof(MPI_Request));
    bool *seen = allocate(ranks);
    for (int peer = 0; peer < ranks; peer++)
        MPI_Isend(&rank, 1, MPI_INT, peer, 10, WORLD, &sends[peer]);
    for (int i = 0, sender; i < ranks; i++) {
        MPI_Status status;
        MPI_Recv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, 10, WORLD, &status);
        CHECK(sender == status.MPI_SOURCE && !seen[sender]);
        seen[sender] = true;
    }
    MPI_Waitall(ranks, sends, MPI_STATUSES_IGNORE);
    free(sends);
    free(seen);
}

/* Beyond the standard, but programs rely on it, since Open MPI's own PML allows it. */
void test_short_bsends(void)
{
    enum { MESSAGES = 20, SIZE = 900 };
    char bytes[SIZE], space[SIZE + MPI_BSEND_OVERHEAD];
    for (int attached = 0; attached < 2; attached++) {
        if (attached)
            MPI_Buffer_attach(space, sizeof space);
        for (int i = 0; i < MESSAGES; i++) {
            fill(bytes, SIZE, rank + i);
            MPI_Bsend(bytes, SIZE, MPI_BYTE, attached ? next : rank, 14, WORLD);
        }
        for (int i = 0, sender = attached ? previous : rank; i < MESSAGES; i++) {
            MPI_Recv(bytes, SIZE, MPI_BYTE, sender, 14, WORLD, MPI_STATUS_IGNORE);
            CHECK(is_filled(bytes, SIZE, sender + i));
        }
    }
    void *large = allocate(LARGE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Bsend(large, LARGE, MPI_BYTE, next, 14, WORLD)) == MPI_ERR_BUFFER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Buffer_detach(&(void *){NULL}, &(int){0});
    free(large);
}

void test_huge(void)
{
    enum { UNIT = 1 << 20, UNITS = 4097 };
    if (rank > 1)
        return;
    MPI_Datatype unit;
    MPI_Status status;
    char *bytes = allocate((size_t)UNIT * UNITS);
    MPI_Type_contiguous(UNIT, MPI_BYTE, &unit);
    MPI_Type_commit(&unit);
    if (rank == 0) {
        fill(bytes, (size_t)UNIT * UNITS, 11);
        MPI_Send(bytes, UNITS, unit, 1, 11, WORLD);
    } else {
        MPI_Recv(bytes, UNITS, unit, 0, 11, WORLD, &status);
        CHECK(count_in(&status, unit) == UNITS && is_filled(bytes, (size_t)UNIT * UNITS, 11));
    }
    MPI_Type_free(&unit);
    free(bytes);
}

/* Each survivor says when calls of every kind have failed. Its last call ends the job. */
void test_death(void)
{
    int victim = ranks - 1, byte;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    test_wildcard();
    MPI_Barrier(WORLD);
    if (rank == victim) {
        for (int survivor = 0; survivor < victim; survivor++)
            MPI_Recv(&byte, 1, MPI_BYTE, survivor, 13, WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Irecv(&byte, 1, MPI_BYTE, MPI_ANY_SOURCE, 12, WORLD, &requests[0]);
    MPI_Irecv(&byte, 1, MPI_BYTE, victim, 12, WORLD, &requests[1]);
    MPI_Send("", 1, MPI_BYTE, victim, 13, WORLD);
    CHECK(class_of(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && statuses[1].MPI_ERROR != MPI_SUCCESS);
    CHECK(MPI_Send("", 1, MPI_BYTE, victim, 12, WORLD) != MPI_SUCCESS);
    CHECK(MPI_Probe(victim, 12, WORLD, statuses) != MPI_SUCCESS);
    printf("rank %d got errors\n", rank);
    fflush(stdout);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Recv(&byte, 1, MPI_BYTE, victim, 12, WORLD, MPI_STATUS_IGNORE);
    CHECK(!"a receive from a dead rank returned");
}
