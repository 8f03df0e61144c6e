/* Usage: collective barrier|allreduce|bcast|alltoall BYTES
 * Times one collective on any number of ranks. Prints the microseconds of the first call and of later ones,
 * and the KiB that the calls added to all the ranks' memory together. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../clock.h"

static const double SECONDS_TO_MEASURE = 0.3;

static int bytes;
static char *out, *in;

static void barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(void)
{
    MPI_Allreduce(out, in, bytes / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void bcast(void)
{
    MPI_Bcast(in, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void alltoall(void)
{
    MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static const struct collective {
    const char *name;
    void (*call)(void);
} collectives[] = {
    {"barrier", barrier}, {"allreduce", allreduce}, {"bcast", bcast}, {"alltoall", alltoall}, {0}};

/* The proportional set size, which counts a shared page once among its sharers. */
static double memory_kib(void)
{
    static const char FIELD[] = "Pss:";
    char line[128];
    double kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    if (!file) {
        perror("/proc/self/smaps_rollup");
        exit(EXIT_FAILURE);
    }
    while (fgets(line, sizeof line, file))
        if (strncmp(line, FIELD, strlen(FIELD)) == 0)
            kib = strtod(line + strlen(FIELD), NULL);
    fclose(file);
    return kib;
}

static double over_ranks(double value, MPI_Op operation)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operation, MPI_COMM_WORLD);
    return value;
}

/* The slowest rank's seconds. */
static double time_calls(void (*call)(void), long count)
{
    barrier();
    double start = seconds_now();
    for (long i = 0; i < count; i++)
        call();
    return over_ranks(seconds_now() - start, MPI_MAX);
}

int main(int argc, char **argv)
{
    const struct collective *chosen = collectives;
    while (argc == 3 && chosen->name && strcmp(chosen->name, argv[1]) != 0)
        chosen++;
    if (argc != 3 || !chosen->name || (bytes = (int)strtol(argv[2], NULL, 10)) <= 0) {
        fprintf(stderr, "usage: %s barrier|allreduce|bcast|alltoall BYTES\n", argv[0]);
        return 2;
    }
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    size_t length = (size_t)bytes * (size_t)(chosen->call == alltoall ? ranks : 1);
    if (!(out = malloc(2 * length))) {
        perror("buffers");
        exit(EXIT_FAILURE);
    }
    memset(out, 1, 2 * length);
    in = out + length;

    barrier();
    double before = memory_kib(), first = time_calls(chosen->call, 1), later;
    long count = 4;
    while ((later = time_calls(chosen->call, count)) < SECONDS_TO_MEASURE)
        count *= 2;
    double added = over_ranks(memory_kib() - before, MPI_SUM);
    if (rank == 0)
        printf("%f %f %f\n", first * 1e6, later / (double)count * 1e6, added);
    free(out);
    return MPI_Finalize();
}
