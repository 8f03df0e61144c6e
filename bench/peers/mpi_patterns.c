/* The patterns that need an MPI: derived datatypes, collectives and one-sided operations. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "../bench.h"

enum { ORIGIN = 0, TARGET = 1, STRIDED_BYTES = 256 << 10, COUNT_MAX = 1 << 30, DOUBLES_PER_LINE = 8 };

/* ---- Datatypes ---- */

static MPI_Datatype blocks;

static void make_blocks(struct rank *rank)
{
    int block = (int)rank->n;
    MPI_Type_vector(STRIDED_BYTES / block, block, 2 * block, MPI_BYTE, &blocks);
    MPI_Type_commit(&blocks);
}

static void free_blocks(struct rank *rank)
{
    (void)rank;
    MPI_Type_free(&blocks);
}

static void strided(struct rank *rank)
{
    size_t last = (STRIDED_BYTES / rank->n * 2 - 1) * rank->n - 1;
    rank->out[0] = rank->out[last] = ++rank->stamp;
    if (rank->number == 0)
        MPI_Send(rank->out, 1, blocks, 1, DATA_TAG, MPI_COMM_WORLD);
    MPI_Recv(rank->in, 1, blocks, !rank->number, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank->number == 1)
        MPI_Send(rank->out, 1, blocks, 0, DATA_TAG, MPI_COMM_WORLD);
    require(rank->in[0] == rank->stamp && rank->in[last] == rank->stamp, "a payload is wrong");
}

/* ---- Collectives ---- */

static void mpi_barrier(struct rank *rank)
{
    (void)rank;
    MPI_Barrier(MPI_COMM_WORLD);
}

static int doubles_in(const struct rank *rank)
{
    return (int)(rank->n / sizeof(double));
}

static void allreduce(struct rank *rank)
{
    double *ours = (void *)rank->out, *total = (void *)rank->in, term = ++rank->stamp;
    int count = doubles_in(rank), wrong = 0;
    for (int i = 0; i < count; i += DOUBLES_PER_LINE)
        ours[i] = rank->number ? term : 2 * term;
    MPI_Allreduce(ours, total, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i += DOUBLES_PER_LINE)
        wrong |= total[i] != 3 * term;
    require(!wrong, "a sum is wrong");
}

static void broadcast_from(struct rank *rank, unsigned root, size_t length)
{
    MPI_Bcast(rank->number == root ? rank->out : rank->in, (int)length, MPI_BYTE, (int)root, MPI_COMM_WORLD);
}

static void bcast(struct rank *rank)
{
    touch_in_turn(rank, broadcast_from);
}

static void alltoall(struct rank *rank)
{
    memset(rank->out, ++rank->stamp, 2 * rank->n);
    MPI_Alltoall(rank->out, (int)rank->n, MPI_BYTE, rank->in, (int)rank->n, MPI_BYTE, MPI_COMM_WORLD);
    check_stamps(rank, 2 * rank->n);
}

/* ---- Other forms of an exchange ---- */

static MPI_Request persistent_requests[2];

static void make_requests(struct rank *rank)
{
    int other = !rank->number, length = (int)rank->n;
    MPI_Recv_init(rank->in, length, MPI_BYTE, other, DATA_TAG, MPI_COMM_WORLD, &persistent_requests[0]);
    MPI_Send_init(rank->out, length, MPI_BYTE, other, DATA_TAG, MPI_COMM_WORLD, &persistent_requests[1]);
}

static void free_requests(struct rank *rank)
{
    (void)rank;
    MPI_Request_free(&persistent_requests[0]);
    MPI_Request_free(&persistent_requests[1]);
}

static void persistent(struct rank *rank)
{
    memset(rank->out, ++rank->stamp, rank->n);
    MPI_Startall(2, persistent_requests);
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it does not know persistent requests
    MPI_Waitall(2, persistent_requests, MPI_STATUSES_IGNORE);
    check_stamps(rank, rank->n);
}

static MPI_Comm ring;

static void make_ring(struct rank *rank)
{
    MPI_Cart_create(MPI_COMM_WORLD, 1, &(int){(int)rank->count}, &(int){true}, false, &ring);
}

static void free_ring(struct rank *rank)
{
    (void)rank;
    MPI_Comm_free(&ring);
}

static void neighbours(struct rank *rank)
{
    memset(rank->out, ++rank->stamp, 2 * rank->n);
    MPI_Neighbor_alltoall(rank->out, (int)rank->n, MPI_BYTE, rank->in, (int)rank->n, MPI_BYTE, ring);
    check_stamps(rank, 2 * rank->n);
}

/* ---- Short-lived objects ---- */

static void new_communicator(struct rank *rank)
{
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (size_t i = 0; i < rank->n; i++)
        MPI_Allreduce(rank->out, rank->in, 1, MPI_DOUBLE, MPI_MAX, copy);
    MPI_Comm_free(&copy);
}

static void put_once_and_free(struct rank *rank, MPI_Win fresh)
{
    MPI_Win_fence(0, fresh);
    MPI_Put(rank->out, 1, MPI_BYTE, !rank->number, 0, 1, MPI_BYTE, fresh);
    MPI_Win_fence(0, fresh);
    MPI_Win_free(&fresh);
}

static void new_created_window(struct rank *rank)
{
    MPI_Win fresh;
    MPI_Win_create(rank->in, (MPI_Aint)rank->n, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &fresh);
    put_once_and_free(rank, fresh);
}

static void new_allocated_window(struct rank *rank)
{
    MPI_Win fresh;
    MPI_Win_allocate((MPI_Aint)rank->n, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &(void *){NULL}, &fresh);
    put_once_and_free(rank, fresh);
}

/* ---- One-sided operations: the target only polls, in the barrier that ends the trial ---- */

static MPI_Win window;

static void allocate_window(struct rank *rank)
{
    void *memory;
    MPI_Win_allocate((MPI_Aint)rank->length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    memset(memory, 0, rank->length);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void allocate_and_lock(struct rank *rank)
{
    allocate_window(rank);
    MPI_Win_lock_all(0, window);
}

static void create_and_lock(struct rank *rank)
{
    MPI_Win_create(rank->in, (MPI_Aint)rank->length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
}

static void free_window(struct rank *rank)
{
    (void)rank;
    MPI_Win_free(&window);
}

static void unlock_and_free(struct rank *rank)
{
    MPI_Win_unlock_all(window);
    free_window(rank);
}

static void start_get(struct rank *rank)
{
    MPI_Get(rank->in, (int)rank->n, MPI_BYTE, TARGET, 0, (int)rank->n, MPI_BYTE, window);
}

#define FLUSHED(name, call)                                                                                  \
    static void name(struct rank *rank)                                                                      \
    {                                                                                                        \
        if (rank->number != ORIGIN)                                                                          \
            return;                                                                                          \
        call;                                                                                                \
        MPI_Win_flush(TARGET, window);                                                                       \
    }

FLUSHED(put, MPI_Put(rank->out, (int)rank->n, MPI_BYTE, TARGET, 0, (int)rank->n, MPI_BYTE, window))
FLUSHED(get, start_get(rank))
FLUSHED(accumulate, MPI_Accumulate(rank->out, doubles_in(rank), MPI_DOUBLE, TARGET, 0, doubles_in(rank),
                                   MPI_DOUBLE, MPI_SUM, window))
FLUSHED(fetchop, MPI_Fetch_and_op(rank->out, rank->in, MPI_UINT64_T, TARGET, 0, MPI_SUM, window))

/* ---- While the target computes ---- */

static const double COMPUTATION_SECONDS = 1e-3, HEAD_START_SECONDS = 20e-6;

static void compute_for(double seconds)
{
    for (double end = seconds_now() + seconds; seconds_now() < end;) {
    }
}

static void time_while_target_computes(struct rank *rank, void (*operation)(struct rank *rank))
{
    compute_for(rank->number == TARGET ? COMPUTATION_SECONDS : HEAD_START_SECONDS);
    if (rank->number == ORIGIN) {
        double start = seconds_now();
        operation(rank);
        rank->board->timed_seconds += seconds_now() - start;
    }
    complete(rank);
    barrier(rank);
}

static void get_under_lock(struct rank *rank)
{
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, window);
    start_get(rank);
    MPI_Win_unlock(TARGET, window);
}

static void busyget(struct rank *rank)
{
    time_while_target_computes(rank, get_under_lock);
}

static void receive(struct rank *rank)
{
    receive_now(rank, rank->in, rank->n, DATA_TAG);
}

static void overlap(struct rank *rank)
{
    if (rank->number == TARGET)
        post_send(rank, rank->out, rank->n, DATA_TAG);
    time_while_target_computes(rank, receive);
}

#define WINDOW_PATTERN(label, what, least_n, most_n, function, make_window)                                  \
    PATTERN(label, what, least_n, most_n, "us", .round = (function), .figure = whole_us, .bytes_per_n = 1,   \
            .begin = (make_window), .end = unlock_and_free)

const struct pattern own_patterns[] = {
    PATTERN("strided", "half a round trip of 256 KiB, in blocks of N bytes with as many between", 1,
            STRIDED_BYTES, "us", .round = strided, .figure = half_us, .extra_bytes = 2 * STRIDED_BYTES,
            .begin = make_blocks, .end = free_blocks),
    PATTERN("allocmem", "touched:N on buffers from MPI_Alloc_mem", 0, COUNT_MAX, "us", .round = touched,
            .figure = half_us, .bytes_per_n = 1, .allocator = true),
    PATTERN("barrier", "MPI_Barrier; N is 1", 1, 1, "us", .round = mpi_barrier, .figure = whole_us),
    PATTERN("allreduce", "a sum of N bytes of freshly written doubles", 8, COUNT_MAX, "us",
            .round = allreduce, .figure = whole_us, .bytes_per_n = 1),
    PATTERN("bcast", "a broadcast of N freshly written bytes, from each rank in turn", 0, COUNT_MAX, "us",
            .round = bcast, .figure = half_us, .bytes_per_n = 1),
    PATTERN("alltoall", "N freshly written bytes for each rank", 0, COUNT_MAX, "us", .round = alltoall,
            .figure = whole_us, .bytes_per_n = 2),
    PATTERN("persistent", "halo:N with persistent requests", 0, COUNT_MAX, "us", .round = persistent,
            .figure = whole_us, .bytes_per_n = 1, .begin = make_requests, .end = free_requests),
    PATTERN("neighbours", "MPI_Neighbor_alltoall of N bytes on a ring", 0, COUNT_MAX, "us",
            .round = neighbours, .figure = whole_us, .bytes_per_n = 2, .begin = make_ring, .end = free_ring),
    PATTERN("newcomm", "MPI_Comm_dup, N reductions of a double, and MPI_Comm_free", 0, COUNT_MAX, "us",
            .round = new_communicator, .figure = whole_us),
    PATTERN("newwindow", "MPI_Win_create of N bytes, a put between fences, and MPI_Win_free", 1, COUNT_MAX,
            "us", .round = new_created_window, .figure = whole_us, .bytes_per_n = 1),
    PATTERN("newallocated", "the same with MPI_Win_allocate", 1, COUNT_MAX, "us",
            .round = new_allocated_window, .figure = whole_us),
    WINDOW_PATTERN("put", "a put of N bytes and a flush, on MPI_Win_allocate", 0, COUNT_MAX, put,
                   allocate_and_lock),
    WINDOW_PATTERN("get", "the same for a get", 0, COUNT_MAX, get, allocate_and_lock),
    WINDOW_PATTERN("accumulate", "the same for a sum of doubles", 8, COUNT_MAX, accumulate,
                   allocate_and_lock),
    WINDOW_PATTERN("fetchop", "the same for a fetch-and-add; N is 8", 8, 8, fetchop, allocate_and_lock),
    WINDOW_PATTERN("putcreate", "put:N on MPI_Win_create", 0, COUNT_MAX, put, create_and_lock),
    PATTERN("busyget", "lock, get N bytes and unlock, while the target computes for 1 ms", 0, COUNT_MAX, "us",
            .round = busyget, .figure = whole_us, .bytes_per_n = 1, .self_timed = true,
            .begin = allocate_window, .end = free_window),
    PATTERN("overlap-1ms", "receiving N bytes whose sender computes for 1 ms before it waits", 1, COUNT_MAX,
            "us", .round = overlap, .figure = whole_us, .bytes_per_n = 1, .self_timed = true),
    {0},
};
