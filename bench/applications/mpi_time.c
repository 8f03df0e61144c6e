/* Preloaded into an MPI program, to time it without its start-up. At MPI_Finalize each rank appends a line to
 * the file MPI_TIME_FILE: the seconds since MPI_Init returned, and how many of them it spent in the calls
 * below.
 *
 * It needs no mpi.h, because all their arguments are integers or pointers. Fortran's bindings call PMPI_. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "../clock.h"

#define PARAMETERS                                                                                           \
    long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l, long m
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m

static double started, in_calls;
static _Thread_local unsigned depth;

#define WRAP(name, before, after)                                                                            \
    int MPI_##name(PARAMETERS);                                                                              \
    int PMPI_##name(PARAMETERS) __attribute__((alias("MPI_" #name)));                                        \
    int MPI_##name(PARAMETERS)                                                                               \
    {                                                                                                        \
        static int (*real)(PARAMETERS);                                                                      \
        if (!real)                                                                                           \
            *(void **)&real = dlsym(RTLD_NEXT, "PMPI_" #name);                                               \
        before;                                                                                              \
        int status = real(ARGUMENTS);                                                                        \
        after;                                                                                               \
        return status;                                                                                       \
    }

static void write_times(void)
{
    const char *path = getenv("MPI_TIME_FILE");
    double seconds = seconds_now() - started;
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (file) {
        fprintf(file, "%f %f\n", seconds, in_calls);
        fclose(file);
    }
}

WRAP(Init, , started = seconds_now())
WRAP(Init_thread, , started = seconds_now())
WRAP(Finalize, write_times(), )

#define TIME(name)                                                                                           \
    WRAP(name, double start = depth++ ? 0 : seconds_now(), in_calls += --depth ? 0 : seconds_now() - start)

/* clang-format off */
TIME(Send) TIME(Ssend) TIME(Rsend) TIME(Recv) TIME(Sendrecv) TIME(Sendrecv_replace) TIME(Isend) TIME(Issend) TIME(Irecv)
TIME(Start) TIME(Startall) TIME(Wait) TIME(Waitall) TIME(Waitany) TIME(Waitsome) TIME(Test) TIME(Testall) TIME(Testany)
TIME(Probe) TIME(Iprobe)
TIME(Barrier) TIME(Bcast) TIME(Reduce) TIME(Allreduce) TIME(Reduce_scatter) TIME(Scan) TIME(Gather) TIME(Gatherv)
TIME(Allgather) TIME(Allgatherv) TIME(Scatter) TIME(Scatterv) TIME(Alltoall) TIME(Alltoallv)
TIME(Comm_dup) TIME(Comm_split) TIME(Comm_create) TIME(Comm_free) TIME(Cart_create)
TIME(Win_create) TIME(Win_allocate) TIME(Win_free) TIME(Win_fence) TIME(Win_lock) TIME(Win_unlock) TIME(Win_flush)
TIME(Win_flush_all) TIME(Win_flush_local) TIME(Put) TIME(Get) TIME(Accumulate) TIME(Get_accumulate) TIME(Fetch_and_op)
TIME(File_open) TIME(File_close) TIME(File_write_at) TIME(File_write_at_all)
    /* clang-format on */
