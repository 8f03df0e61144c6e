/* One-sided operations: each rank works on the next one's memory. */
#include "window.h"

static void fenced_puts_and_gets(void)
{
    for (int size = 1; size < WINDOW_SIZE; size = size * 4 + 3) {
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
    clear_window();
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
    for (int size = 8; size < WINDOW_SIZE; size *= 100) {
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
    clear_window();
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

/* Rank 0 keeps two numbers equal under exclusive locks, while the others read them under MPI_Win_lock_all. */
static void lock_all_waits_for_exclusive_locks(void)
{
    clear_window();
    for (int round = 1; round <= 20; round++) {
        int both[2] = {round, round};
        if (rank == 0) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
            for (int i = 0; i < 2; i++) {
                MPI_Put(&both[i], 1, MPI_INT, 0, starts[0] + i * sizeof(int), 1, MPI_INT, win);
                MPI_Win_flush(0, win);
            }
            MPI_Win_unlock(0, win);
        } else {
            MPI_Win_lock_all(0, win);
            MPI_Get(both, 2, MPI_INT, 0, starts[0], 2, MPI_INT, win);
            MPI_Win_unlock_all(win);
        }
        CHECK(both[0] == both[1]);
    }
}

static void accumulations_keep_their_order(void)
{
    enum { COUNT = 50000 };
    int *values = (int *)scratch, last = 7, seen = 0;
    clear_window();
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

static void every_kind_of_epoch(void)
{
    fenced_puts_and_gets();
    strided(3);
    strided(1100);
    post_and_start();
    locks_exclude_and_atomics_count();
    lock_all_waits_for_exclusive_locks();
    accumulations_keep_their_order();
}

void test_windows(void)
{
    for (enum flavor flavor = 0; flavor < SHARED; flavor++)
        on_window(flavor, every_kind_of_epoch);
    shared_memory();
}

void test_shared_windows(void)
{
    on_window(SHARED, every_kind_of_epoch);
}

/* The standard forbids this order, but programs rely on MPIs that let it pass. */
void test_early_free(void)
{
    for (MPI_Aint size = 8; size <= 8 << 20; size *= 1024) {
        void *bytes = allocate(size);
        MPI_Win_create(bytes, size, 1, MPI_INFO_NULL, WORLD, &win);
        MPI_Win_fence(0, win);
        MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        CHECK(*(int *)bytes == previous);
        free(bytes);
        MPI_Win_free(&win);
    }
}

/* Each rank attaches and detaches other memory while its neighbour writes to what stays attached. */
static void attach_during_access(void)
{
    enum { ROUNDS = 200, PIECES = 8, PIECE = 8192 };
    char *pieces = allocate(PIECES * PIECE);
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < ROUNDS; round++) {
        char *piece = pieces + round % PIECES * PIECE;
        MPI_Win_attach(win, piece, PIECE / 2);
        MPI_Put(&round, 1, MPI_INT, next, starts[next] + round * sizeof(int), 1, MPI_INT, win);
        MPI_Win_flush(next, win);
        MPI_Win_detach(win, piece);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_fence(0, win);
    for (int round = 0; round < ROUNDS; round++)
        CHECK(((int *)memory)[round] == round);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    free(pieces);
}

void test_attachments(void)
{
    on_window(DYNAMIC, attach_during_access);
}
