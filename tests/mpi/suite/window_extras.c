/* What the windows of our Open MPI component do beyond the standard. */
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

static void checks_and_conveniences(void)
{
    maximum_with_location();
    single_fetches_finish_at_once();
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Put(scratch, 1, MPI_BYTE, next, starts[next], 1, MPI_BYTE, win)) == MPI_ERR_RMA_SYNC);
    CHECK(class_of(MPI_Win_unlock(next, win)) == MPI_ERR_RMA_SYNC);
    CHECK(error_of_put(1, -1) != MPI_SUCCESS);
    CHECK(error_of_put(2, WINDOW_SIZE - 1) == MPI_ERR_RMA_RANGE);
    CHECK(error_of_put(WINDOW_SIZE, 1) == MPI_ERR_RMA_RANGE);
    CHECK(error_of_put(WINDOW_SIZE, 0) == MPI_SUCCESS);
}

void test_window_extras(void)
{
    access_across_attachments();
    for (enum flavor flavor = 0; flavor < SHARED; flavor++)
        on_window(flavor, checks_and_conveniences);
}
