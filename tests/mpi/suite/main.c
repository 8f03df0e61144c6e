#include <stdio.h>

#include "suite.h"

static const char usage[] =
    "usage: mpi_suite [--port-file FILE] [GROUP...]\n"
    "       mpi_suite --sessions-alone     (MPI 4: a job that never calls MPI_Init)\n"
    "Prints \"passed GROUP\" for each group, or ends the job. With no group, runs those marked *.\n"
    "MPI_THREAD_MULTIPLE is asked for if `threads` is among them.\n"
    "A job can have only one of finalized-peer and late-receiver.\n";

static void test_nothing_but_start(void)
{
    exchange(MPI_COMM_SELF, 0, 8, 1);
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == ranks * (ranks - 1) / 2);
}

static const struct group {
    const char *name;
    void (*run)(void);
    enum { ON_REQUEST, USUAL, LAST } when; /* after a LAST group, some ranks have left MPI */
    const char *summary;
} groups[] = {
    {"messages", test_messages, USUAL, "point-to-point of every kind and size"},
    {"datatypes", test_datatypes, USUAL, "derived datatypes"},
    {"matched-datatypes", test_matched_datatypes, USUAL, "MPI_Mrecv and MPI_Imrecv into derived datatypes"},
    {"communicators", test_communicators, USUAL, "every constructor, hosts and graphs"},
    {"collectives", test_collectives, USUAL, "blocking, nonblocking, and between groups"},
    {"windows", test_windows, USUAL, "one-sided operations"},
    {"shared-windows", test_shared_windows, USUAL, "the same on MPI_Win_allocate_shared"},
    {"accumulations", test_accumulations, USUAL, "every predefined type and operation"},
    {"pair-accumulations", test_pair_accumulations, USUAL, "MPI_MINLOC and MPI_MAXLOC on every pair type"},
    {"short-accesses", test_short_accesses, USUAL, "puts and gets that do not fill their destination"},
    {"attachments", test_attachments, USUAL, "MPI_Win_attach during accesses"},
    {"threads", test_threads, USUAL, "messages, collectives and windows from several threads"},
#ifdef MPI_SESSION_NULL
    {"sessions", test_sessions, USUAL, "communicators from a session"},
    {"threaded-session", test_threaded_session, ON_REQUEST, "a session asks for threads after MPI_Init"},
#endif
    {"spawn", test_spawn, USUAL, "MPI_Comm_spawn"},
    {"accept", test_accept, ON_REQUEST, "writes a port to FILE, and serves a job that connects"},
    {"connect", test_connect, ON_REQUEST, "waits for FILE, and connects"},
    {"start", test_nothing_but_start, ON_REQUEST, "one reduction"},
    {"all-to-all", test_all_to_all, ON_REQUEST, "every rank to every other"},
    {"repeated-collectives", test_repeated_collectives, ON_REQUEST,
     "many in a row, in every size and layout"},
    {"reduction-types", test_reduction_types, ON_REQUEST,
     "reductions of every predefined type and operation"},
    {"small-reductions", test_small_reductions, ON_REQUEST, "the same, on short arrays only"},
    {"same-bits", test_same_bits, ON_REQUEST, "rounded sums agree between ranks and calls; prints a digest"},
    {"collective-lifetimes", test_collective_lifetimes, ON_REQUEST,
     "communicators freed, leaked and in threads"},
    {"collective-extras", test_collective_extras, ON_REQUEST, "our Open MPI collectives with unequal counts"},
    {"collective-shortage", test_collective_shortage, ON_REQUEST, "rank 0 lacks shared memory for a while"},
    {"collective-death", test_collective_death, ON_REQUEST, "the last rank is killed before a reduction"},
    {"wildcard", test_wildcard, ON_REQUEST, "every rank receives from all by MPI_ANY_SOURCE"},
    {"short-bsends", test_short_bsends, ON_REQUEST, "MPI_Bsend of short messages with too little space"},
    {"overlapping-idups", test_overlapping_idups, ON_REQUEST, "MPI_Comm_idup beside other collectives"},
    {"graph-tags", test_graph_tags, ON_REQUEST, "MPI_Dist_graph_create after nonblocking collectives"},
    {"unreceived", test_unreceived, ON_REQUEST, "a message left on a freed communicator stays there"},
    {"early-free", test_early_free, ON_REQUEST, "a window's memory is freed before the window"},
    {"window-extras", test_window_extras, ON_REQUEST, "what our Open MPI windows do beyond the standard"},
    {"window-reuse", test_window_reuse, ON_REQUEST, "our Open MPI windows on one host reuse memory"},
    {"window-death", test_window_death, ON_REQUEST, "the last rank is killed before an MPI_Rget from it"},
    {"lock-all", test_lock_all, ON_REQUEST, "MPI_Win_lock_all, and a put to the next rank"},
    {"device", test_device, ON_REQUEST, "buffers in GPU memory, for a CUDA-aware MPI"},
    {"huge", test_huge, ON_REQUEST, "one message of over 4 GiB"},
    {"mismatch", test_mismatch, ON_REQUEST, "three ranks write pid.RANK, and hang on a wrong tag"},
    {"death", test_death, ON_REQUEST, "the last rank is killed, and the others must get errors"},
    {"finalized-peer", test_finalized_peer, LAST, "probes and receives that name a finalized rank"},
    {"late-receiver", test_late_receiver, LAST, "the senders finalize 3 s before rank 0 receives"},
    {"unfreed-communicator", test_unfreed_communicator, ON_REQUEST, "MPI_Finalize has to free it"},
    {"unfreed-windows", test_unfreed_windows, ON_REQUEST, "MPI_Finalize has to free them"},
};

int rank, ranks, next, previous;
char *program;
const char *port_file = "port";

void fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "FAILED on rank %d: %s:%d: %s\n", rank, file, line, what);
    int initialized;
    MPI_Initialized(&initialized);
    if (initialized)
        MPI_Abort(WORLD, 1);
    abort();
}

void *allocate(size_t size)
{
    void *memory = calloc(size + 1, 1);
    CHECK(memory);
    return memory;
}

static unsigned char byte_at(size_t offset, unsigned seed)
{
    return (unsigned char)((offset + ((uint64_t)seed << 40) + 1) * 0x9e3779b97f4a7c15 >> 56);
}

void fill(void *bytes, size_t size, unsigned seed)
{
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)bytes)[i] = byte_at(i, seed);
}

bool is_filled(const void *bytes, size_t size, unsigned seed)
{
    unsigned char difference = 0;
    for (size_t i = 0; i < size; i++)
        difference |= ((const unsigned char *)bytes)[i] ^ byte_at(i, seed);
    return !difference;
}

int count_in(const MPI_Status *status, MPI_Datatype type)
{
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

int class_of(int error)
{
    int class;
    MPI_Error_class(error, &class);
    return class;
}

void exchange(MPI_Comm comm, int peer, int size, unsigned seed)
{
    char *out = allocate(size), *in = allocate(size);
    MPI_Status status;
    fill(out, size, seed);
    MPI_Sendrecv(out, size, MPI_BYTE, peer, 7, in, size, MPI_BYTE, peer, 7, comm, &status);
    CHECK(status.MPI_SOURCE == peer && count_in(&status, MPI_BYTE) == size && is_filled(in, size, seed));
    free(out);
    free(in);
}

static bool choose(int argc, char **argv, bool *chosen)
{
    bool any = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--port-file") == 0 && i + 1 < argc) {
            port_file = argv[++i];
            continue;
        }
        int group = 0;
        while (group < COUNT_OF(groups) && strcmp(groups[group].name, argv[i]) != 0)
            group++;
        if (group == COUNT_OF(groups))
            return false;
        any = chosen[group] = true;
    }
    for (int group = 0; !any && group < COUNT_OF(groups); group++)
        chosen[group] = groups[group].when == USUAL;
    return true;
}

int main(int argc, char **argv)
{
#ifdef MPI_SESSION_NULL
    if (argc == 2 && strcmp(argv[1], "--sessions-alone") == 0) {
        test_sessions_alone();
        return 0;
    }
#endif
    bool chosen[COUNT_OF(groups)] = {0};
    if (!choose(argc, argv, chosen)) {
        fputs(usage, stderr);
        for (int i = 0; i < COUNT_OF(groups); i++)
            fprintf(stderr, "  %c %-20s%s\n", groups[i].when == USUAL ? '*' : ' ', groups[i].name,
                    groups[i].summary);
        return 2;
    }
    int wanted = MPI_THREAD_SINGLE, provided;
    for (int i = 0; i < COUNT_OF(groups); i++)
        if (chosen[i] && groups[i].run == test_threads)
            wanted = MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    CHECK(provided >= wanted);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    program = argv[0];

    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    bool is_child = parent != MPI_COMM_NULL;
    if (is_child)
        run_as_child(parent);
    for (int i = 0; !is_child && i < COUNT_OF(groups); i++) {
        if (!chosen[i])
            continue;
        groups[i].run();
        if (groups[i].when != LAST)
            MPI_Barrier(WORLD);
        if (rank == 0)
            printf("passed %s\n", groups[i].name);
        fflush(stdout);
        if (groups[i].when == LAST)
            break;
    }
    return MPI_Finalize();
}
