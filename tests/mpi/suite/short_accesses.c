/* As a message may be shorter than its receive, a put or get may carry less than its destination holds. */
#include "window.h"

enum { UNTOUCHED = -1, INTS = 3 * 30000 };

/* Element `i` of the destination is at `i * stride`. */
static void check_destination(const int *destination, int carried, int stride, int first_value)
{
    for (int i = 0; i < INTS; i++) {
        bool written = i % stride == 0 && i / stride < carried;
        CHECK(destination[i] == (written ? first_value + i / stride : UNTOUCHED));
    }
}

static void put_and_get(int carried, int room, int stride)
{
    int *source = (int *)scratch, *blank = source + INTS, count = stride == 1 ? room : 1;
    MPI_Datatype type = MPI_INT;
    if (stride > 1) {
        MPI_Type_vector(room, 1, stride, MPI_INT, &type);
        MPI_Type_commit(&type);
    }
    for (int i = 0; i < INTS; i++) {
        source[i] = rank + i;
        blank[i] = UNTOUCHED;
    }
    set_window(blank, INTS * sizeof(int));
    MPI_Win_fence(0, win);
    MPI_Put(source, carried, MPI_INT, next, starts[next], count, type, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    check_destination(memory, carried, stride, previous);

    set_window(source, INTS * sizeof(int));
    MPI_Win_fence(0, win);
    MPI_Get(blank, count, type, next, starts[next], carried, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    check_destination(blank, carried, stride, next);
    if (stride > 1)
        MPI_Type_free(&type);
}

static void every_length(void)
{
    for (int stride = 1; stride <= 3; stride += 2) {
        put_and_get(0, 4, stride);
        put_and_get(2, 4, stride);
        put_and_get(2, INTS / 3, stride);
        put_and_get(INTS / 3 - 1, INTS / 3, stride);
    }
}

void test_short_accesses(void)
{
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++)
        on_window(flavor, every_length);
}
