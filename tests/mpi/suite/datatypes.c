/* Derived datatypes, checked against MPI_Pack and MPI_Unpack. */
#include "suite.h"

enum way { NONBLOCKING, PERSISTENT, BUFFERED, MATCHED, MATCHED_NONBLOCKING };

struct buffer {
    char *memory, *base;
    size_t size;
};

static struct buffer buffer_for(MPI_Datatype type, int count, unsigned seed)
{
    MPI_Aint lower, extent, true_lower, true_extent;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    struct buffer buffer = {.size = true_extent + (count - 1) * extent};
    buffer.memory = allocate(buffer.size);
    buffer.base = (char *)((uintptr_t)buffer.memory - true_lower);
    fill(buffer.memory, buffer.size, seed);
    return buffer;
}

/* Frees its copy of the datatype at once, which the operation must outlive. */
static MPI_Request start_send(enum way way, const void *base, int count, MPI_Datatype original)
{
    MPI_Request request;
    MPI_Datatype type;
    MPI_Type_dup(original, &type);
    (way == PERSISTENT ? MPI_Send_init
     : way == BUFFERED ? MPI_Ibsend
                       : MPI_Isend)(base, count, type, next, 1, WORLD, &request);
    MPI_Type_free(&type);
    if (way == PERSISTENT)
        MPI_Start(&request);
    return request;
}

static void receive(enum way way, void *base, int count, MPI_Datatype type, MPI_Status *status)
{
    MPI_Message message;
    MPI_Request request;
    if (way == MATCHED) {
        MPI_Mprobe(previous, 1, WORLD, &message, status);
        MPI_Mrecv(base, count, type, &message, status);
    } else if (way == MATCHED_NONBLOCKING) {
        for (int found = false; !found;)
            MPI_Improbe(previous, 1, WORLD, &found, &message, status);
        MPI_Imrecv(base, count, type, &message, &request);
        MPI_Wait(&request, status);
    } else if (way == PERSISTENT) {
        MPI_Recv_init(base, count, type, previous, 1, WORLD, &request);
        MPI_Start(&request);
        MPI_Wait(&request, status);
        MPI_Request_free(&request);
    } else {
        MPI_Recv(base, count, type, previous, 1, WORLD, status);
    }
}

/* The receive has room for one element more than comes. */
static void pass_on(MPI_Datatype type, int count, enum way way)
{
    struct buffer out = buffer_for(type, count, rank), theirs = buffer_for(type, count, previous);
    struct buffer in = buffer_for(type, count + 1, 99), expected = buffer_for(type, count + 1, 99);
    int size, position = 0;
    MPI_Pack_size(count, type, WORLD, &size);
    char *packed = allocate(size);
    MPI_Pack(theirs.base, count, type, packed, size, &position, WORLD);
    position = 0;
    MPI_Unpack(packed, size, &position, expected.base, count, type, WORLD);

    MPI_Status status;
    MPI_Request request = start_send(way, out.base, count, type);
    receive(way, in.base, count + 1, type, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (way == PERSISTENT)
        MPI_Request_free(&request);
    CHECK(count_in(&status, type) == count && memcmp(in.memory, expected.memory, in.size) == 0);
    MPI_Barrier(WORLD);
    free(packed);
    free(out.memory);
    free(theirs.memory);
    free(in.memory);
    free(expected.memory);
}

static void absolute_addresses(void)
{
    int first = rank, second = -rank;
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Get_address(&first, &addresses[0]);
    MPI_Get_address(&second, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, next, 2, previous, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(*(volatile int *)&first == previous && *(volatile int *)&second == -previous);
    MPI_Type_free(&type);
}

static void unlike_types_on_the_two_sides(void)
{
    enum { COUNT = 100001 };
    double *spread = allocate(3 * sizeof(double) * COUNT), *dense = allocate(COUNT * sizeof(double));
    MPI_Datatype every_third;
    MPI_Type_vector(COUNT, 1, 3, MPI_DOUBLE, &every_third);
    MPI_Type_commit(&every_third);
    for (int i = 0; i < COUNT; i++)
        dense[i] = i + 0.5;
    MPI_Sendrecv(dense, COUNT, MPI_DOUBLE, next, 3, spread, 1, every_third, previous, 3, WORLD,
                 MPI_STATUS_IGNORE);
    memset(dense, 0, COUNT * sizeof(double));
    MPI_Sendrecv(spread, 1, every_third, next, 3, dense, COUNT, MPI_DOUBLE, previous, 3, WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++)
        CHECK(dense[i] == i + 0.5 && spread[3 * i + 1] == 0);
    MPI_Type_free(&every_third);
    free(spread);
    free(dense);
}

static void every_shape(enum way first, enum way last)
{
    MPI_Datatype types[8];
    /* Its 15 bytes make frames end in the middle of elements. */
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, (MPI_Aint[]){0, 8, 18, 24},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT, MPI_INT}, &types[0]);
    MPI_Type_vector(3, 5, 7, MPI_DOUBLE, &types[1]);
    MPI_Type_indexed(3, (int[]){2, 1, 4}, (int[]){9, 0, 3}, MPI_INT, &types[2]);
    /* In one piece, but not at the start of the buffer. */
    MPI_Type_create_hindexed(1, (int[]){5}, (MPI_Aint[]){40}, MPI_INT, &types[3]);
    MPI_Type_create_hindexed(1, (int[]){5}, (MPI_Aint[]){-24}, MPI_INT, &types[4]);
    MPI_Type_create_resized(types[3], 0, 68, &types[5]);
    MPI_Type_create_subarray(3, (int[]){3, 4, 5}, (int[]){2, 2, 3}, (int[]){1, 1, 2}, MPI_ORDER_C, MPI_SHORT,
                             &types[6]);
    MPI_Type_create_hvector(2, 3, 104, types[0], &types[7]);

    int room = 8 << 20;
    void *space = allocate(room);
    MPI_Buffer_attach(space, room);
    for (int i = 0; i < COUNT_OF(types); i++) {
        MPI_Type_commit(&types[i]);
        for (int count = 1; count <= 10000; count *= 21)
            for (enum way way = first; way <= last; way++)
                pass_on(types[i], count, way);
        MPI_Type_free(&types[i]);
    }
    MPI_Buffer_detach(&space, &room);
    free(space);
}

void test_datatypes(void)
{
    every_shape(NONBLOCKING, BUFFERED);
    absolute_addresses();
    unlike_types_on_the_two_sides();
}

void test_matched_datatypes(void)
{
    every_shape(MATCHED, MATCHED_NONBLOCKING);
}
