/* The rounds' calls on any MPI, whose launcher starts and pins the two ranks. */
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../bench.h"

static MPI_Request *requests;

const char *library_version(void)
{
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(text, &length);
    return text;
}

void library_open(struct rank *rank)
{
    rank->endpoint = &requests;
}

void *library_allocate(struct rank *rank, size_t length)
{
    (void)rank;
    void *memory;
    MPI_Alloc_mem((MPI_Aint)length, MPI_INFO_NULL, &memory);
    return memory;
}

static void free_buffer(unsigned char *buffer, const struct options *options)
{
    if (options->allocator)
        MPI_Free_mem(buffer - options->misalignment);
    else
        free(buffer - options->misalignment);
}

void library_connect(struct rank *rank, const struct pattern *pattern)
{
    size_t depth = pattern->most == DEPTH_MAX ? rank->n : 0;
    requests = reallocarray(requests, 2 * RATE_WINDOW + depth, sizeof(MPI_Request));
    require(requests, "out of memory");
}

/* Intel MPI's tags end at 2^19 - 1 on some fabrics. */
static int mpi_tag(uint64_t tag)
{
    return tag == SIGNAL_TAG ? 0 : (int)tag + 1;
}

void post_send(struct rank *rank, const void *bytes, size_t length, uint64_t tag)
{
    MPI_Isend(bytes, (int)length, MPI_BYTE, !rank->number, mpi_tag(tag), MPI_COMM_WORLD,
              &requests[rank->pending++]);
}

void post_receive(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
    MPI_Irecv(bytes, (int)length, MPI_BYTE, !rank->number, mpi_tag(tag), MPI_COMM_WORLD,
              &requests[rank->pending++]);
}

void advance(struct rank *rank)
{
    int found;
    MPI_Iprobe(!rank->number, mpi_tag(SIGNAL_TAG), MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

void complete(struct rank *rank)
{
    if (rank->pending)
        MPI_Waitall((int)rank->pending, requests, MPI_STATUSES_IGNORE);
    rank->pending = 0;
}

void send_now(struct rank *rank, const void *bytes, size_t length, uint64_t tag)
{
    MPI_Send(bytes, (int)length, MPI_BYTE, !rank->number, mpi_tag(tag), MPI_COMM_WORLD);
    complete(rank);
}

void receive_now(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
    MPI_Recv(bytes, (int)length, MPI_BYTE, !rank->number, mpi_tag(tag), MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    complete(rank);
}

static void finalize(void)
{
    MPI_Finalize();
}

/* Rank 0 makes the board, and rank 1 opens it through /proc. */
static struct board *share_board(int number)
{
    int place[] = {getpid(), number == 0 ? memfd_create("board", MFD_CLOEXEC) : -1};
    require(number != 0 || ftruncate(place[1], sizeof(struct board)) == 0, "cannot make the board");
    MPI_Bcast(place, 2, MPI_INT, 0, MPI_COMM_WORLD);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", place[0], place[1]);
    int fd = number == 0 ? place[1] : open(path, O_RDWR | O_CLOEXEC);
    struct board *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(board != MAP_FAILED, "cannot share the board");
    MPI_Barrier(MPI_COMM_WORLD);
    close(fd);
    return board;
}

/* By name, since an MPI that is told to use no shared memory counts each rank as a host. */
static bool ranks_share_host(void)
{
    char ours[HOST_NAME_MAX + 1] = "", both[2][sizeof ours];
    gethostname(ours, sizeof ours);
    MPI_Allgather(ours, sizeof ours, MPI_CHAR, both, sizeof ours, MPI_CHAR, MPI_COMM_WORLD);
    return strcmp(both[0], both[1]) == 0;
}

static void distant_barrier(struct rank *rank)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Bcast(&rank->board->seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
}

bool measure(const struct pattern *pattern, size_t n, const struct options *options, struct result *result)
{
    int started, number, count;
    MPI_Initialized(&started);
    if (!started) {
        MPI_Init_thread(NULL, NULL, options->thread_safe ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                        &(int){0});
        atexit(finalize);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &number);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    require(count == 2, "start two ranks");
    require(number == 0 || freopen("/dev/null", "w", stdout), "cannot silence the second rank");

    bool distant = !ranks_share_host();
    require(!distant || !pattern->one_host, "this pattern needs both ranks on one host");
    struct rank rank = {.number = (unsigned)number,
                        .count = 2,
                        .n = n,
                        .options = options,
                        .board = distant ? mmap(NULL, sizeof *rank.board, PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                         : share_board(number),
                        .distant_barrier = distant ? distant_barrier : NULL,
                        .cpu_shared = options->one_cpu};
    run_rank(&rank, pattern);
    *result = rank.board->result;
    free_buffer(rank.out, options);
    free_buffer(rank.in, options);
    munmap(rank.board, sizeof *rank.board);
    return true;
}
