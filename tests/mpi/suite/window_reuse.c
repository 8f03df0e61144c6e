/* Small windows that come and go, and so reuse each other's memory. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "window.h"

struct live_window {
    MPI_Win win;
    char *part;
    int size, seed;
};

static void open_and_fill(struct live_window *window, MPI_Comm comm, int size, int seed)
{
    *window = (struct live_window){.size = size, .seed = seed};
    MPI_Win_allocate(size, 1, MPI_INFO_NULL, comm, &window->part, &window->win);
    int members;
    MPI_Comm_size(comm, &members);
    for (int i = 0; i < size && members > 1; i++)
        CHECK(window->part[i] == 0); /* as under Open MPI's own, which programs have come to rely on */
    fill(window->part, size, seed);
}

static void check_and_free(struct live_window *window)
{
    CHECK(is_filled(window->part, window->size, window->seed));
    MPI_Win_free(&window->win);
}

/* Each group leaves out another rank, so groups of one size have different memory to offer. */
static void live_windows_never_share(void)
{
    enum { LIVE = 24, STEPS = 400 };
    struct live_window windows[LIVE];
    MPI_Comm groups[4] = {WORLD};
    for (int i = 1; i < COUNT_OF(groups); i++)
        MPI_Comm_split(WORLD, rank == i % ranks, i % 2 ? rank : -rank, &groups[i]);
    unsigned seed = 1;
    for (int step = 0; step < STEPS; step++) {
        struct live_window *window = &windows[step < LIVE ? step : rand_r(&seed) % LIVE];
        if (step >= LIVE)
            check_and_free(window);
        MPI_Comm group = groups[rand_r(&seed) % COUNT_OF(groups)];
        open_and_fill(window, group, (8 << rand_r(&seed) % 16) + rank, step * ranks + rank);
    }
    for (int i = 0; i < LIVE; i++)
        check_and_free(&windows[i]);
    for (int i = 1; i < COUNT_OF(groups); i++)
        MPI_Comm_free(&groups[i]);
}

/* The kernel gives new pages only at their first touch, so memory that is there at once is reused. */
static void a_freed_window_is_reused(void)
{
    struct live_window window;
    unsigned char resident = 0;
    for (int round = 0; round < 3; round++) {
        open_and_fill(&window, WORLD, getpagesize(), rank);
        check_and_free(&window);
    }
    MPI_Win_allocate(getpagesize(), 1, MPI_INFO_NULL, WORLD, &window.part, &window.win);
    CHECK(mincore(window.part, 1, &resident) == 0 && (resident & 1));
    MPI_Win_free(&window.win);
}

static void a_child_of_a_freed_window_cannot_reach_the_next(void)
{
    enum { SIZE = 64 };
    struct live_window first, second;
    int go[2], status;
    CHECK(pipe(go) == 0);
    open_and_fill(&first, WORLD, SIZE, rank);
    pid_t child = fork();
    if (child == 0) {
        bool told = read(go[0], &(char){0}, 1) == 1;
        memset(first.part, 0, SIZE);
        _exit(!told);
    }
    check_and_free(&first);
    open_and_fill(&second, WORLD, SIZE, rank + 1);
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    check_and_free(&second);
    close(go[0]);
    close(go[1]);
}

void test_window_reuse(void)
{
    live_windows_never_share();
    a_freed_window_is_reused();
    a_child_of_a_freed_window_cannot_reach_the_next();
}
