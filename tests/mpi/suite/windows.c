/* One-sided operations: each rank works on the next one's memory. */
#include "suite.h"

enum { SIZE = 1 << 20 };
enum flavor { CREATED, ALLOCATED, DYNAMIC, FLAVORS };

static MPI_Win win;
static void *memory;
static MPI_Aint *starts; /* of each rank's memory, as a displacement */
static char *scratch;

static void open_window(enum flavor flavor)
{
    MPI_Aint start = 0;
    if (flavor == ALLOCATED) {
        MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    } else if (flavor == CREATED) {
        MPI_Win_create(memory = allocate(SIZE), SIZE, 1, MPI_INFO_NULL, WORLD, &win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, memory = allocate(SIZE), SIZE);
        MPI_Get_address(memory, &start);
    }
    scratch = allocate(SIZE);
    starts = allocate(ranks * sizeof *starts);
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
}

static void close_window(enum flavor flavor)
{
    MPI_Barrier(WORLD);
    if (flavor == DYNAMIC)
        MPI_Win_detach(win, memory);
    MPI_Win_free(&win);
    if (flavor != ALLOCATED)
        free(memory);
    free(scratch);
    free(starts);
}

static void clear(void)
{
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    memset(memory, 0, SIZE);
    MPI_Win_unlock(rank, win);
    MPI_Barrier(WORLD);
}

static void fenced_puts_and_gets(void)
{
    for (int size = 1; size < SIZE; size = size * 4 + 3) {
        fill(scratch, size, rank + size);
        MPI_Win_fence(0, win);
        MPI_Put(scratch, size, MPI_BYTE, next, starts[next] + 1, size, MPI_BYTE, win);
        MPI_Win_fence(0, win);
        CHECK(is_filled((char *)memory + 1, size, previous + size));
        memset(scratch, 0, size);
        MPI_Get(scratch, size, MPI_BYTE, next, starts[next] + 1, size, MPI_BYTE, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        CHECK(is_filled(scratch, size, rank + size));
    }
}

/* An indexed type's description grows with its count. */
static void strided(int count)
{
    int *values = (int *)scratch, *earlier = values + count, *places = allocate(count * sizeof(int));
    MPI_Datatype odd_places;
    for (int i = 0; i < count; i++) {
        values[i] = i;
        places[i] = 2 * i + 1;
    }
    MPI_Type_create_indexed_block(count, 1, places, MPI_INT, &odd_places);
    MPI_Type_commit(&odd_places);
    clear();
    MPI_Win_fence(0, win);
    MPI_Put(values, count, MPI_INT, next, starts[next], 1, odd_places, win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(values, count, MPI_INT, next, starts[next], 1, odd_places, MPI_SUM, win);
    MPI_Get_accumulate(values, count, MPI_INT, earlier, count, MPI_INT, next, starts[next], 1, odd_places,
                       MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Get(values, count, MPI_INT, next, starts[next], 1, odd_places, win);
    MPI_Type_free(&odd_places);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int i = 0; i < count; i++)
        CHECK(earlier[i] == 2 * i && values[i] == 3 * i && ((int *)memory)[2 * i] == 0);
    free(places);
}

static void post_and_start(void)
{
    MPI_Group world, origin, target;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &previous, &origin);
    MPI_Group_incl(world, 1, &next, &target);
    for (int size = 8; size < SIZE; size *= 100) {
        fill(scratch, size, rank + size);
        MPI_Win_post(origin, 0, win);
        MPI_Win_start(target, 0, win);
        MPI_Put(scratch, size, MPI_BYTE, next, starts[next], size, MPI_BYTE, win);
        MPI_Win_complete(win);
        MPI_Win_wait(win);
        CHECK(is_filled(memory, size, previous + size));
    }
    MPI_Group_free(&world);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

static void locks_exclude_and_atomics_count(void)
{
    enum { ROUNDS = 20 };
    int64_t value, seen, one = 1;
    clear();
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Request request;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Rget(&value, 1, MPI_INT64_T, 0, starts[0], 1, MPI_INT64_T, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, 0, starts[0], 1, MPI_INT64_T, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Fetch_and_op(&one, &seen, MPI_INT64_T, 0, starts[0] + 8, MPI_SUM, win);
        MPI_Win_flush(0, win);
    }
    for (int64_t added = 0, expected = 0; added < ROUNDS; expected = seen) {
        value = expected + 1;
        MPI_Compare_and_swap(&value, &expected, &seen, MPI_INT64_T, 0, starts[0] + 16, win);
        MPI_Win_flush_all(win);
        added += seen == expected;
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    int64_t totals[3];
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Get(totals, 3, MPI_INT64_T, 0, starts[0], 3, MPI_INT64_T, win);
    MPI_Win_unlock(0, win);
    for (int i = 0; i < 3; i++)
        CHECK(totals[i] == ROUNDS * ranks);
}

static void accumulations_keep_their_order(void)
{
    enum { COUNT = 50000 };
    int *values = (int *)scratch, last = 7, seen = 0;
    clear();
    for (int i = 0; i < COUNT; i++)
        values[i] = 5;
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    MPI_Accumulate(values, COUNT, MPI_INT, next, starts[next], COUNT, MPI_INT, MPI_REPLACE, win);
    MPI_Accumulate(&last, 1, MPI_INT, next, starts[next], 1, MPI_INT, MPI_REPLACE, win);
    MPI_Fetch_and_op(NULL, &seen, MPI_INT, next, starts[next], MPI_NO_OP, win);
    MPI_Win_unlock(next, win);
    CHECK(seen == last);
}

static void shared_memory(void)
{
    MPI_Comm node;
    MPI_Aint size;
    int *mine, *first, unit, node_rank, node_size;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &node_rank);
    MPI_Comm_size(node, &node_size);
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &mine, &win);
    MPI_Win_shared_query(win, 0, &size, &unit, &first);
    MPI_Win_fence(0, win);
    *mine = node_rank + 1;
    MPI_Win_fence(0, win);
    for (int i = 0; i < node_size; i++)
        CHECK(first[i] == i + 1);
    MPI_Win_free(&win);
    MPI_Comm_free(&node);
}

void test_windows(void)
{
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        open_window(flavor);
        fenced_puts_and_gets();
        strided(3);
        strided(1100);
        post_and_start();
        locks_exclude_and_atomics_count();
        accumulations_keep_their_order();
        close_window(flavor);
    }
    shared_memory();
}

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
    clear();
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
    clear();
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

void test_window_extras(void)
{
    access_across_attachments();
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        open_window(flavor);
        maximum_with_location();
        single_fetches_finish_at_once();
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        CHECK(class_of(MPI_Put(scratch, 1, MPI_BYTE, next, starts[next], 1, MPI_BYTE, win)) ==
              MPI_ERR_RMA_SYNC);
        CHECK(class_of(MPI_Win_unlock(next, win)) == MPI_ERR_RMA_SYNC);
        CHECK(error_of_put(1, -1) != MPI_SUCCESS);
        CHECK(error_of_put(2, SIZE - 1) == MPI_ERR_RMA_RANGE);
        CHECK(error_of_put(SIZE, 1) == MPI_ERR_RMA_RANGE);
        CHECK(error_of_put(SIZE, 0) == MPI_SUCCESS);
        close_window(flavor);
    }
}
