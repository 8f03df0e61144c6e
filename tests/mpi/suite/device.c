/* Buffers in GPU memory, for a CUDA-aware MPI. The driver is loaded at run time, so no toolkit is needed. */
#include <dlfcn.h>

#include "suite.h"

enum { CAPACITY = 3 << 20, INTS = 40000 };
enum way { STANDARD, SYNCHRONOUS, BUFFERED, PERSISTENT, MATCHED, WAYS };

static void *driver;
static char *device_out, *device_in, *host_out, *host_in, *seen, *expected;

static void *driver_function(const char *name)
{
    void *function = dlsym(driver, name);
    CHECK(function);
    return function;
}

#define DRIVER(name, parameters, ...) CHECK(((int(*) parameters)driver_function(#name))(__VA_ARGS__) == 0)

static void open_device(void)
{
    void *context;
    CHECK(driver = dlopen("libcuda.so.1", RTLD_NOW));
    DRIVER(cuInit, (unsigned), 0);
    DRIVER(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    DRIVER(cuCtxSetCurrent, (void *), context);
    DRIVER(cuMemAlloc_v2, (char **, size_t), &device_out, CAPACITY);
    DRIVER(cuMemAlloc_v2, (char **, size_t), &device_in, CAPACITY);
}

/* Between any two kinds of memory. */
static void copy(void *to, const void *from, size_t size)
{
    DRIVER(cuMemcpy, (void *, const void *, size_t), to, from, size);
    CHECK(((int (*)(void))driver_function("cuCtxSynchronize"))() == 0);
}

static size_t extent_of(MPI_Datatype type, int count)
{
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return count * extent;
}

static void fill_anywhere(void *buffer, size_t size, unsigned seed)
{
    fill(seen, size, seed);
    copy(buffer, seen, size);
}

/* `in` had seed 99, and must now have the elements of a buffer with this seed, and its old gaps. */
static void check_arrival(const char *in, int count, MPI_Datatype type, unsigned seed)
{
    size_t size = extent_of(type, count);
    char *packed = allocate(size);
    int length = 0, position = 0;
    fill(seen, size, seed);
    fill(expected, size, 99);
    MPI_Pack(seen, count, type, packed, size + 1, &length, WORLD);
    MPI_Unpack(packed, length, &position, expected, count, type, WORLD);
    copy(seen, in, size);
    CHECK(memcmp(seen, expected, size) == 0);
    free(packed);
}

static void pass_on(char *out, char *in, int count, MPI_Datatype type, enum way way, bool to_self)
{
    int to = to_self ? rank : next, from = to_self ? rank : previous;
    MPI_Request send;
    MPI_Message message;
    fill_anywhere(out, extent_of(type, count), rank);
    fill_anywhere(in, extent_of(type, count), 99);
    (way == SYNCHRONOUS  ? MPI_Issend
     : way == BUFFERED   ? MPI_Ibsend
     : way == PERSISTENT ? MPI_Send_init
                         : MPI_Isend)(out, count, type, to, 1, WORLD, &send);
    if (way == PERSISTENT)
        MPI_Start(&send);
    if (way == MATCHED) {
        MPI_Mprobe(from, 1, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in, count, type, &message, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(in, count, type, from, 1, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    if (way == PERSISTENT)
        MPI_Request_free(&send);
    check_arrival(in, count, type, from);
}

static void messages(int count, MPI_Datatype type)
{
    for (enum way way = 0; way < WAYS; way++)
        pass_on(device_out, device_in, count, type, way, false);
    pass_on(device_out, host_in, count, type, STANDARD, false);
    pass_on(host_out, device_in, count, type, STANDARD, false);
    pass_on(device_out, device_in, count, type, STANDARD, true);
}

static void put_and_get(MPI_Win win, char *memory, int count, MPI_Datatype type)
{
    fill_anywhere(device_out, extent_of(type, count), rank);
    fill_anywhere(device_in, extent_of(type, count), 99);
    fill_anywhere(memory, extent_of(type, count), 99);
    MPI_Win_fence(0, win);
    MPI_Put(device_out, count, type, next, 0, count, type, win);
    MPI_Win_fence(0, win);
    MPI_Get(device_in, count, type, next, 0, count, type, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    check_arrival(memory, count, type, previous);
    check_arrival(device_in, count, type, rank);
}

static void set_multiples(void *buffer, int factor)
{
    for (int i = 0; i < INTS; i++)
        ((int *)seen)[i] = factor * (i + 1);
    copy(buffer, seen, INTS * sizeof(int));
}

static void check_multiples(const void *buffer, int count, int factor)
{
    copy(seen, buffer, count * sizeof(int));
    for (int i = 0; i < count; i++)
        CHECK(((int *)seen)[i] == factor * (i + 1));
}

static void accumulations(MPI_Win win, char *memory, int count)
{
    set_multiples(device_out, 1);
    set_multiples(memory, 5);
    MPI_Win_fence(0, win);
    MPI_Accumulate(device_out, count, MPI_INT, next, 0, count, MPI_INT, MPI_SUM, win);
    MPI_Get_accumulate(device_out, count, MPI_INT, device_in, count, MPI_INT, next, 0, count, MPI_INT,
                       MPI_SUM, win);
    MPI_Win_fence(0, win);
    check_multiples(device_in, count, 6);
    check_multiples(memory, count, 7);
    set_multiples(device_in, 7);
    MPI_Win_fence(0, win);
    MPI_Compare_and_swap(device_out, device_in, device_in + sizeof(int), MPI_INT, next, 0, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    check_multiples(device_in + sizeof(int), 1, 7);
    check_multiples(memory, 1, 1);
}

static void collectives(void)
{
    set_multiples(device_out, rank + 1);
    MPI_Allreduce(device_out, device_in, INTS, MPI_INT, MPI_SUM, WORLD);
    check_multiples(device_in, INTS, ranks * (ranks + 1) / 2);
    MPI_Bcast(device_out, INTS, MPI_INT, 1, WORLD);
    check_multiples(device_out, INTS, 2);
}

void test_device(void)
{
    enum { ON_DEVICE, ON_HOST, ALLOCATED, WINDOWS };
    MPI_Win windows[WINDOWS];
    char *memories[WINDOWS] = {[ON_HOST] = allocate(CAPACITY)}, *host = allocate(8 * CAPACITY);
    open_device();
    host_out = host, host_in = host + CAPACITY, seen = host + 2 * CAPACITY, expected = host + 3 * CAPACITY;
    MPI_Buffer_attach(host + 4 * CAPACITY, 4 * CAPACITY);
    DRIVER(cuMemAlloc_v2, (char **, size_t), &memories[ON_DEVICE], CAPACITY);
    for (int i = ON_DEVICE; i <= ON_HOST; i++)
        MPI_Win_create(memories[i], CAPACITY, 1, MPI_INFO_NULL, WORLD, &windows[i]);
    MPI_Win_allocate(CAPACITY, 1, MPI_INFO_NULL, WORLD, &memories[ALLOCATED], &windows[ALLOCATED]);

    MPI_Datatype types[] = {MPI_INT, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SHORT_INT, MPI_DATATYPE_NULL};
    MPI_Type_vector(2, 3, 5, MPI_DOUBLE, &types[3]);
    MPI_Type_commit(&types[3]);
    for (int i = 0; i < COUNT_OF(types); i++) {
        for (int count = 1; count <= INTS; count *= 200) {
            messages(count, types[i]);
            for (int window = 0; window < WINDOWS; window++)
                put_and_get(windows[window], memories[window], count, types[i]);
        }
    }
    collectives();
    for (int window = 0; window < WINDOWS; window++) {
        accumulations(windows[window], memories[window], 1);
        accumulations(windows[window], memories[window], INTS);
        MPI_Win_free(&windows[window]);
    }
    MPI_Type_free(&types[3]);
    MPI_Buffer_detach(&(void *){0}, &(int){0});
    free(memories[ON_HOST]);
    free(host);
}
