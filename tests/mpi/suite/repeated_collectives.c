/* Seeded sequences of blocking collectives with no barrier between them, so that ranks run ahead of each
 * other. */
#include "suite.h"

enum { GAP = -1 };

/* One call. All ranks draw the same, apart from the layouts. */
struct call {
    MPI_Comm comm;
    int rank, ranks;
    int number, root, count;
    bool in_place;
    int in_spacing, out_spacing; /* 1 for plain ints, and 2 for a datatype with a gap after each */
};

static MPI_Datatype spaced_int;

void warm_up(MPI_Comm comm)
{
    for (int i = 0; i < 40; i++)
        MPI_Barrier(comm);
}

static MPI_Datatype type_with(int spacing)
{
    return spacing == 1 ? MPI_INT : spaced_int;
}

static int value_of(const struct call *call, int from, int to, int i)
{
    return call->number * 31 + from * 1009 + to * 53 + i;
}

/* Blocks of gaps, and one more gap after them. */
static int *blocks(const struct call *call, int count, int spacing)
{
    size_t size = ((size_t)count * call->count * spacing + 1) * sizeof(int);
    return memset(allocate(size), GAP, size);
}

static void write_block(const struct call *call, int *array, int block, int spacing, int from, int to)
{
    for (int i = 0; i < call->count; i++)
        array[((size_t)block * call->count + i) * spacing] = value_of(call, from, to, i);
}

static void check_block(const struct call *call, const int *array, int block, int spacing, int from, int to)
{
    array += (size_t)block * call->count * spacing;
    for (int i = 0; i < call->count; i++, array += spacing)
        CHECK(array[0] == value_of(call, from, to, i) && (spacing == 1 || array[1] == GAP));
}

static void check_end_and_free(const struct call *call, int *array, int count, int spacing)
{
    CHECK(array[(size_t)count * call->count * spacing] == GAP);
    free(array);
}

static void bcast(const struct call *call)
{
    int spacing = call->out_spacing, *data = blocks(call, 1, spacing);
    if (call->rank == call->root)
        write_block(call, data, 0, spacing, call->root, 0);
    MPI_Bcast(data, call->count, type_with(spacing), call->root, call->comm);
    check_block(call, data, 0, spacing, call->root, 0);
    check_end_and_free(call, data, 1, spacing);
}

static void sum(const struct call *call, bool for_all)
{
    bool gets = for_all || call->rank == call->root, in_place = gets && call->in_place;
    int *in = blocks(call, 1, 1), *out = blocks(call, 1, 1), n = call->ranks;
    write_block(call, in_place ? out : in, 0, 1, call->rank, 0);
    if (for_all)
        MPI_Allreduce(in_place ? MPI_IN_PLACE : in, out, call->count, MPI_INT, MPI_SUM, call->comm);
    else
        MPI_Reduce(in_place ? MPI_IN_PLACE : in, gets ? out : NULL, call->count, MPI_INT, MPI_SUM, call->root,
                   call->comm);
    for (int i = 0; gets && i < call->count; i++)
        CHECK(out[i] == n * (value_of(call, 0, 0, i) + value_of(call, n - 1, 0, i)) / 2);
    if (!in_place)
        check_block(call, in, 0, 1, call->rank, 0);
    free(in);
    check_end_and_free(call, out, 1, 1);
}

static void reduce(const struct call *call)
{
    sum(call, false);
}

static void allreduce(const struct call *call)
{
    sum(call, true);
}

static void swap_with_all(const struct call *call, bool personal)
{
    int *in = blocks(call, personal ? call->ranks : 1, call->in_spacing),
        *out = blocks(call, call->ranks, call->out_spacing);
    for (int to = 0; to < (personal ? call->ranks : 1); to++) {
        if (call->in_place)
            write_block(call, out, personal ? to : call->rank, call->out_spacing, call->rank, to);
        else
            write_block(call, in, to, call->in_spacing, call->rank, to);
    }
    (personal ? MPI_Alltoall : MPI_Allgather)(call->in_place ? MPI_IN_PLACE : in, call->count,
                                              type_with(call->in_spacing), out, call->count,
                                              type_with(call->out_spacing), call->comm);
    for (int from = 0; from < call->ranks; from++)
        check_block(call, out, from, call->out_spacing, from, personal ? call->rank : 0);
    free(in);
    check_end_and_free(call, out, call->ranks, call->out_spacing);
}

static void allgather(const struct call *call)
{
    swap_with_all(call, false);
}

static void alltoall(const struct call *call)
{
    swap_with_all(call, true);
}

/* The root is late, and sends before it enters. Nobody may leave before that message could be received. */
static void barrier(const struct call *call)
{
    int early = (call->root + 1) % call->ranks, is_sent = 1;
    MPI_Request request = MPI_REQUEST_NULL;
    if (call->rank == early)
        MPI_Irecv(NULL, 0, MPI_INT, call->root, 3, call->comm, &request);
    if (call->rank == call->root)
        MPI_Ssend(NULL, 0, MPI_INT, early, 3, call->comm);
    MPI_Barrier(call->comm);
    MPI_Test(&request, &is_sent, MPI_STATUS_IGNORE);
    CHECK(is_sent);
}

/* Counts are spread evenly over the powers of two, and are now and then exactly one, or one more. */
static int draw_count(unsigned *seed, int bits)
{
    int power = 1 << rand_r(seed) % bits, kind = rand_r(seed) % 4;
    return kind < 2 ? power + kind : rand_r(seed) % (2 * power);
}

static void run_sequence(MPI_Comm comm, int calls, unsigned seed)
{
    int block_bits = ranks > 8 ? 12 : 15;
    const struct {
        void (*run)(const struct call *call);
        int bits; /* of the greatest count */
    } kinds[] = {{bcast, 18}, {reduce, 17}, {allreduce, 17}, {allgather, block_bits}, {alltoall, block_bits},
                 {barrier, 1}};
    struct call call = {.comm = comm};
    unsigned own_seed = seed + rank;
    MPI_Comm_rank(comm, &call.rank);
    MPI_Comm_size(comm, &call.ranks);
    warm_up(comm);
    for (call.number = 0; call.number < calls; call.number++) {
        int kind = rand_r(&seed) % COUNT_OF(kinds);
        call.count = draw_count(&seed, kinds[kind].bits);
        call.root = rand_r(&seed) % call.ranks;
        call.in_place = rand_r(&seed) % 2;
        call.in_spacing = 1 + rand_r(&own_seed) % 2;
        call.out_spacing = 1 + rand_r(&own_seed) % 2;
        kinds[kind].run(&call);
    }
    /* Whoever need not wait gets as far ahead as the MPI lets it. */
    for (call.count = 1; call.count < 10000; call.count *= 70) {
        call.out_spacing = 1;
        for (int i = 0; i < calls / 2; i++, call.number++)
            bcast(&call);
        for (int i = 0; i < calls / 2; i++, call.number++)
            reduce(&call);
    }
}

/* The ranks of odd number need the even ones' help to finish the first before they start the second. */
static void nonblocking_advances_inside_blocking(void)
{
    enum { COUNT = 50000 };
    int *values = allocate(COUNT * sizeof(int));
    MPI_Request request;
    values[COUNT - 1] = 1;
    MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank % 2 == 0)
        MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank % 2)
        MPI_Barrier(WORLD);
    CHECK(values[COUNT - 1] == ranks);
    free(values);
}

void test_repeated_collectives(void)
{
    MPI_Comm shuffled, uneven;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced_int);
    MPI_Type_commit(&spaced_int);
    MPI_Comm_split(WORLD, 0, rank % 2 * ranks - rank, &shuffled);
    MPI_Comm_split(WORLD, rank % 3 == 1, -rank, &uneven);
    run_sequence(WORLD, 300, 1);
    run_sequence(shuffled, 100, 2);
    run_sequence(uneven, 100, 3);
    nonblocking_advances_inside_blocking();
    MPI_Comm_free(&shuffled);
    MPI_Comm_free(&uneven);
    MPI_Type_free(&spaced_int);
}
