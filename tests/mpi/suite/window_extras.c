/* What the windows of our Open MPI component do beyond the standard. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "window.h"

static int error_of_put(int size, MPI_Aint offset)
{
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    int put_error = MPI_Put(scratch, size, MPI_BYTE, next, starts[next] + offset, size, MPI_BYTE, win);
    int unlock_error = MPI_Win_unlock(next, win);
    return class_of(put_error ? put_error : unlock_error);
}

/* Open MPI's own components abort on this pair type, which has a gap. */
static void maximum_with_location(void)
{
    struct {
        double value;
        int location;
    } mine[2] = {{rank + 1, rank}, {ranks - rank, rank}}, best[2];
    clear_window();
    MPI_Win_fence(0, win);
    MPI_Accumulate(mine, 2, MPI_DOUBLE_INT, 0, starts[0], 2, MPI_DOUBLE_INT, MPI_MAXLOC, win);
    MPI_Win_fence(0, win);
    MPI_Get(best, 2, MPI_DOUBLE_INT, 0, starts[0], 2, MPI_DOUBLE_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(best[0].value == ranks && best[0].location == ranks - 1 && best[1].value == ranks &&
          best[1].location == 0);
}

static void single_fetches_finish_at_once(void)
{
    int one = 1, two = 2, seen = -1;
    clear_window();
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    MPI_Fetch_and_op(&one, &seen, MPI_INT, next, starts[next], MPI_SUM, win);
    CHECK(seen == 0);
    MPI_Compare_and_swap(&two, &one, &seen, MPI_INT, next, starts[next], win);
    CHECK(seen == 1);
    MPI_Win_unlock(next, win);
}

static void access_across_attachments(void)
{
    int parts[5] = {0}, values[3] = {1, 2, 3};
    MPI_Aint own, theirs;
    MPI_Datatype around_a_hole;
    MPI_Type_indexed(2, (int[]){2, 1}, (int[]){0, 4}, MPI_INT, &around_a_hole);
    MPI_Type_commit(&around_a_hole);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, &parts[0], sizeof(int));
    MPI_Win_attach(win, &parts[1], sizeof(int));
    MPI_Win_attach(win, &parts[4], sizeof(int));
    MPI_Get_address(parts, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(0, win);
    MPI_Put(values, 3, MPI_INT, next, theirs, 1, around_a_hole, win);
    MPI_Win_fence(0, win);
    CHECK(memcmp(parts, (int[]){1, 2, 0, 0, 3}, sizeof parts) == 0);
    MPI_Win_free(&win);
    MPI_Type_free(&around_a_hole);
}

/* The same memory is attached in other parts each round: whole, in parts that are regions, and in parts too
 * short for that. */
static void long_accesses_follow_reattachment(void)
{
    enum { BLOCK = WINDOW_SIZE / 4, USED = BLOCK - 8 };
    static const int part_sizes[] = {WINDOW_SIZE, WINDOW_SIZE / 2, WINDOW_SIZE / 8, 4096, WINDOW_SIZE};
    char *fetched = allocate(WINDOW_SIZE);
    MPI_Datatype falling;
    MPI_Type_vector(4, USED, -BLOCK, MPI_BYTE, &falling);
    MPI_Type_commit(&falling);
    MPI_Win_detach(win, memory);
    for (int round = 0; round < COUNT_OF(part_sizes); round++) {
        for (int at = 0; at < WINDOW_SIZE; at += part_sizes[round])
            MPI_Win_attach(win, (char *)memory + at, part_sizes[round]);
        fill(scratch, WINDOW_SIZE, round * ranks + rank);
        MPI_Win_fence(0, win);
        MPI_Put(scratch, WINDOW_SIZE, MPI_BYTE, next, starts[next], WINDOW_SIZE, MPI_BYTE, win);
        MPI_Win_fence(0, win);
        MPI_Get(fetched, 4 * USED, MPI_BYTE, next, starts[next] + 3 * BLOCK, 1, falling, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        CHECK(is_filled(memory, WINDOW_SIZE, round * ranks + previous));
        for (int i = 0; i < 4; i++)
            CHECK(memcmp(fetched + i * USED, scratch + (3 - i) * BLOCK, USED) == 0);
        for (int at = 0; at < WINDOW_SIZE; at += part_sizes[round])
            MPI_Win_detach(win, (char *)memory + at);
    }
    MPI_Win_attach(win, memory, WINDOW_SIZE);
    MPI_Type_free(&falling);
    free(fetched);
}

static int error_of_bare_put(void)
{
    return class_of(MPI_Put(scratch, 1, MPI_BYTE, next, starts[next], 1, MPI_BYTE, win));
}

/* A fence opens an epoch only if accesses follow it. Any other epoch shows that they did not. */
static void other_epochs_end_that_of_a_fence(void)
{
    clear_window();
    scratch[0] = 1;
    for (int kind = 0; kind < 3; kind++) {
        MPI_Win_fence(0, win);
        if (kind == 0) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
            MPI_Win_unlock(next, win);
        } else if (kind == 1) {
            MPI_Win_lock_all(0, win);
            MPI_Win_unlock_all(win);
        } else {
            MPI_Win_start(MPI_GROUP_EMPTY, 0, win);
            MPI_Win_complete(win);
        }
        CHECK(error_of_bare_put() == MPI_ERR_RMA_SYNC);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(*(char *)memory == 0);
    MPI_Barrier(WORLD);
}

static void short_accumulations(void)
{
    enum { ROOM = 3000 };
    MPI_Datatype spread;
    int *ones = (int *)scratch, *cells = memory;
    MPI_Type_vector(ROOM, 1, 2, MPI_INT, &spread);
    MPI_Type_commit(&spread);
    for (int i = 0; i < 2 * ROOM; i++)
        ones[i] = 1;
    for (int count = 2; count < ROOM; count *= 1000) {
        set_window(ones, 2 * ROOM * sizeof(int));
        MPI_Win_fence(0, win);
        MPI_Accumulate(ones, count, MPI_INT, next, starts[next], ROOM, MPI_INT, MPI_SUM, win);
        MPI_Accumulate(ones, count, MPI_INT, next, starts[next], 1, spread, MPI_SUM, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        for (int i = 0; i < 2 * ROOM; i++)
            CHECK(cells[i] == 1 + (i < count) + (i % 2 == 0 && i / 2 < count));
    }
    MPI_Type_free(&spread);
}

static bool hint_is(const char *key, const char *expected)
{
    MPI_Info info;
    char value[64];
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return found && strcmp(value, expected) == 0;
}

static void hints_are_reported(void)
{
    MPI_Info info;
    CHECK(hint_is("no_locks", "false") && hint_is("accumulate_ordering", "rar,raw,war,waw"));
    CHECK(hint_is("accumulate_ops", "same_op_no_op") && hint_is("same_size", "false"));
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Win_set_info(win, info);
    MPI_Info_free(&info);
    CHECK(hint_is("accumulate_ordering", "none"));
}

/* Coarray runtimes read a get's result without a flush, which works on one host under Open MPI's own. */
static void a_get_on_one_host_needs_no_flush(void)
{
    int value = rank + 1, got = 0;
    set_window(&value, sizeof value);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    MPI_Get(&got, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    CHECK(got == next + 1);
    MPI_Win_unlock_all(win);
}

static void odd_sizes_leave_parts_aligned(void)
{
    void *part;
    MPI_Win_allocate(3, 1, MPI_INFO_NULL, WORLD, &part, &win);
    CHECK((uintptr_t)part % _Alignof(max_align_t) == 0);
    MPI_Win_free(&win);
}

/* Rank 1 seldom calls MPI, so puts pile up. It must not need a call for each. */
static void one_call_serves_a_backlog(void)
{
    enum { PUTS = 200 };
    int one = 1, calls = 0;
    volatile int *cells = memory;
    clear_window();
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    if (rank == 0) {
        for (int i = 0; i < PUTS; i++)
            MPI_Put(&one, 1, MPI_INT, 1, starts[1] + i * sizeof(int), 1, MPI_INT, win);
        MPI_Win_flush(1, win);
    }
    for (; rank == 1 && !cells[PUTS - 1]; usleep(10000)) {
        calls += cells[0]; /* only once they have begun to come */
        MPI_Win_sync(win);
    }
    CHECK(calls < PUTS * 3 / 4);
    MPI_Win_unlock_all(win);
}

/* Rank 0 calls no MPI function until every other rank has locked, written and read its part. */
static void a_computing_target_is_reached(void)
{
    enum { HALF = WINDOW_SIZE / 2 };
    const char *progress = getenv("TRANSPORT_PROGRESS");
    if (progress && strcmp(progress, "off") == 0)
        return;
    clear_window();
    if (rank == 0) {
        while (*(volatile int *)memory != ranks - 1)
            usleep(1000);
    } else {
        fill(scratch, HALF, rank);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Put(scratch, HALF, MPI_BYTE, 0, starts[0] + HALF, HALF, MPI_BYTE, win);
        MPI_Win_flush(0, win);
        MPI_Get(scratch + HALF, HALF, MPI_BYTE, 0, starts[0] + HALF, HALF, MPI_BYTE, win);
        MPI_Win_flush(0, win);
        MPI_Accumulate(&(int){1}, 1, MPI_INT, 0, starts[0], 1, MPI_INT, MPI_SUM, win);
        MPI_Win_unlock(0, win);
        CHECK(is_filled(scratch + HALF, HALF, rank));
    }
    MPI_Barrier(WORLD);
}

/* Across nodes, the target itself, its neighbours and the others each take a different way. */
static void accumulations_of_all_ranks_and_shapes_add_up(void)
{
    enum { COUNT = 8000, ROUNDS = 60 };
    double *ones = (double *)scratch, *cells = memory, fetched;
    MPI_Datatype even;
    MPI_Type_vector(COUNT / 2, 1, 2, MPI_DOUBLE, &even);
    MPI_Type_commit(&even);
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1;
    clear_window();
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(ones, COUNT, MPI_DOUBLE, 0, starts[0], COUNT, MPI_DOUBLE, MPI_SUM, win);
        MPI_Accumulate(ones, COUNT / 2, MPI_DOUBLE, 0, starts[0], 1, even, MPI_SUM, win);
        MPI_Fetch_and_op(ones, &fetched, MPI_DOUBLE, 0, starts[0], MPI_SUM, win);
        CHECK(fetched >= 3 * round + 2);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < COUNT && rank == 0; i++)
        CHECK(cells[i] == ranks * ROUNDS * (1 + (i % 2 == 0) + (i == 0)));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Type_free(&even);
}

/* More runs than one invocation takes, some long enough to go by themselves, and in falling order. */
static void irregular_targets(void)
{
    enum { RUNS = 3000, INTS = WINDOW_SIZE / sizeof(int) };
    static int lengths[RUNS], places[RUNS], fetched[INTS];
    int *values = (int *)scratch, *cells = memory, total = 0;
    for (int i = 0, end = INTS; i < RUNS; total += lengths[i++]) {
        lengths[i] = i % 1000 == 0 ? 40000 : 1 + i * i % 7;
        places[i] = end -= lengths[i] + i % 3;
    }
    MPI_Datatype runs;
    MPI_Type_indexed(RUNS, lengths, places, MPI_INT, &runs);
    MPI_Type_commit(&runs);
    for (int i = 0; i < total; i++)
        values[i] = i + 1;
    clear_window();
    MPI_Win_fence(0, win);
    MPI_Put(values, total, MPI_INT, next, starts[next], 1, runs, win);
    MPI_Win_fence(0, win);
    MPI_Get_accumulate(values, total, MPI_INT, fetched, total, MPI_INT, next, starts[next], 1, runs, MPI_SUM,
                       win);
    MPI_Win_fence(0, win);
    CHECK(memcmp(fetched, values, total * sizeof(int)) == 0);
    MPI_Get(fetched, 1, runs, next, starts[next], 1, runs, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    int untouched = 0;
    for (int i = 0; i < INTS; i++)
        untouched += cells[i] == 0;
    CHECK(untouched == INTS - total);
    for (int i = 0, position = 0; i < RUNS; i++) {
        for (int at = places[i]; at < places[i] + lengths[i]; at++)
            CHECK(cells[at] == 2 * ++position && fetched[at] == cells[at]);
    }
    MPI_Type_free(&runs);
}

/* Writers raise two counters, one after the other. Readers must find them equal. */
static void locks_exclude(void)
{
    enum { ROUNDS = 40 };
    int pair[2];
    clear_window();
    for (int round = 0; round < 2 * ROUNDS; round++) {
        bool writes = (round + rank) % 2;
        MPI_Win_lock(writes ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, win);
        MPI_Get(pair, 2, MPI_INT, 0, starts[0], 2, MPI_INT, win);
        MPI_Win_flush(0, win);
        CHECK(pair[0] == pair[1]);
        for (int i = 0; i < 2 && writes; i++) {
            pair[i]++;
            MPI_Put(&pair[i], 1, MPI_INT, 0, starts[0] + i * sizeof(int), 1, MPI_INT, win);
            MPI_Win_flush(0, win);
        }
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || *(int *)memory == ranks * ROUNDS);
}

/* Rank 1 locks all, and then reads rank 0, which meanwhile locks two ranks in turn. */
static void waiting_for_a_lock_holds_nothing(void)
{
    if (rank == 1)
        MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        *(int *)memory = -1;
        MPI_Win_unlock(1, win);
        MPI_Win_unlock(0, win);
    } else if (rank == 1) {
        int seen = -1;
        usleep(20000);
        MPI_Get(&seen, 1, MPI_INT, 0, starts[0], 1, MPI_INT, win);
        MPI_Win_unlock_all(win);
        CHECK(seen != -1);
    }
    MPI_Barrier(WORLD);
}

/* The child finds what was there at the fork, and overwrites it. */
static void check_in_forked_child(char *block)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        bool found = is_filled(block, WINDOW_SIZE, rank);
        memset(block, 0, WINDOW_SIZE);
        _exit(!found);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static bool is_on_shared_memory(void)
{
    const char *providers = getenv("TRANSPORT_PROVIDERS");
    return all_share_memory() && (!providers || strstr(providers, "shm"));
}

/* A coarray program has a window for each array. */
static void windows_outnumber_descriptors(void)
{
    enum { WINDOWS = 200 };
    MPI_Win windows[WINDOWS];
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){WINDOWS * 3 / 4, usual.rlim_max});
    for (int i = 0, *own, *theirs; i < WINDOWS; i++) {
        MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &own, &windows[i]);
        *own = i;
        MPI_Win_fence(0, windows[i]);
        MPI_Win_shared_query(windows[i], next, &(MPI_Aint){0}, &(int){0}, &theirs);
        CHECK(*theirs == i);
    }
    for (int i = 0; i < WINDOWS; i++)
        MPI_Win_free(&windows[i]);
    setrlimit(RLIMIT_NOFILE, &usual);
}

static char *left_behind;

static void check_left_behind(void)
{
    if (!is_filled(left_behind, WINDOW_SIZE, rank))
        _exit(EXIT_FAILURE);
}

static void allocated_memory_serves_as_any_other(void)
{
    for (int size = 1; size <= WINDOW_SIZE; size *= 16) {
        char *out, *in;
        MPI_Alloc_mem(size, MPI_INFO_NULL, &out);
        MPI_Alloc_mem(size, MPI_INFO_NULL, &in);
        fill(out, size, rank);
        MPI_Sendrecv(out, size, MPI_BYTE, next, 0, in, size, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(is_filled(in, size, previous));
        MPI_Win_create(in, size, 1, MPI_INFO_NULL, WORLD, &win);
        for (int round = 0; round < 2; round++) {
            MPI_Win_fence(0, win);
            MPI_Put(out, size, MPI_BYTE, previous, 0, size, MPI_BYTE, win);
        }
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        CHECK(is_filled(in, size, next));
        MPI_Win_free(&win);
        MPI_Free_mem(in);
        MPI_Free_mem(out);
    }
    MPI_Alloc_mem(WINDOW_SIZE, MPI_INFO_NULL, &left_behind);
    fill(left_behind, WINDOW_SIZE, rank);
    check_in_forked_child(left_behind);
    CHECK(is_filled(left_behind, WINDOW_SIZE, rank));
    atexit(check_left_behind);
    MPI_Win_allocate(WINDOW_SIZE, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    fill(memory, WINDOW_SIZE, rank);
    check_in_forked_child(memory);
    MPI_Win_free(&win);
}

static void checks_and_conveniences(void)
{
    one_call_serves_a_backlog();
    a_computing_target_is_reached();
    accumulations_of_all_ranks_and_shapes_add_up();
    irregular_targets();
    locks_exclude();
    waiting_for_a_lock_holds_nothing();
    short_accumulations();
    maximum_with_location();
    single_fetches_finish_at_once();
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK(error_of_bare_put() == MPI_ERR_RMA_SYNC);
    other_epochs_end_that_of_a_fence();
    CHECK(class_of(MPI_Win_unlock(next, win)) == MPI_ERR_RMA_SYNC);
    CHECK(error_of_put(1, -1) != MPI_SUCCESS);
    CHECK(error_of_put(2, WINDOW_SIZE - 1) == MPI_ERR_RMA_RANGE);
    CHECK(error_of_put(WINDOW_SIZE, 1) == MPI_ERR_RMA_RANGE);
    CHECK(error_of_put(WINDOW_SIZE, 0) == MPI_SUCCESS);
    hints_are_reported();
}

void test_window_extras(void)
{
    access_across_attachments();
    on_window(DYNAMIC, long_accesses_follow_reattachment);
    odd_sizes_leave_parts_aligned();
    if (is_on_shared_memory()) {
        on_window(ALLOCATED, a_get_on_one_host_needs_no_flush);
        on_window(CREATED, a_get_on_one_host_needs_no_flush);
        windows_outnumber_descriptors();
    }
    allocated_memory_serves_as_any_other();
    for (enum flavor flavor = 0; flavor < SHARED; flavor++)
        on_window(flavor, checks_and_conveniences);

    /* These two are left for MPI_Finalize to free. */
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
}

static void put_under_lock_all(void)
{
    MPI_Win_lock_all(0, win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Win_unlock_all(win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(*(int *)memory == previous);
}

void test_lock_all(void)
{
    on_window(CREATED, put_under_lock_all);
}

/* The origin learns of the death first, so each access fails within its call. The request must still carry
 * the error. */
static void requests_to_a_dead_target_fail(void)
{
    int victim = ranks - 1;
    MPI_Request request;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    if (rank == victim) {
        for (int survivor = 0; survivor < victim; survivor++)
            MPI_Recv(NULL, 0, MPI_BYTE, survivor, 13, WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    CHECK(MPI_Rget(scratch, 1, MPI_BYTE, victim, 0, 1, MPI_BYTE, win, &request) == MPI_SUCCESS);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_Send(NULL, 0, MPI_BYTE, victim, 13, WORLD);
    CHECK(MPI_Recv(NULL, 0, MPI_BYTE, victim, 13, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    for (int size = 1; size <= WINDOW_SIZE; size *= 1024) {
        CHECK(MPI_Rget(scratch, size, MPI_BYTE, victim, 0, size, MPI_BYTE, win, &request) == MPI_SUCCESS);
        CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPI_ERR_OTHER);
    }
    printf("rank %d got errors\n", rank);
    fflush(stdout);
    raise(SIGKILL);
}

void test_window_death(void)
{
    on_window(CREATED, requests_to_a_dead_target_fail);
}
