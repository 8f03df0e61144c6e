/* The memory that a window's ranks share on a node. That of a small window is kept for a later one: Global
 * Arrays and coarrays make windows by the thousand, and new shared memory is most of what one costs. */
#include "osc.h"

#include <sys/mman.h>
#include <unistd.h>

enum { SPARES_MAX = 16, SPARE_SIZE_PER_RANK_MAX = 128 << 10 };

static struct node_memory spares[SPARES_MAX]; /* oldest first */
static size_t spare_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint forks;

static void count_fork(void)
{
    forks++;
}

static void follow_forks(void)
{
    pthread_atfork(count_fork, NULL, NULL);
}

static bool may_be_reused(const struct window *window, size_t size)
{
    return window->node.size == window->ranks && size / (size_t)window->ranks <= SPARE_SIZE_PER_RANK_MAX;
}

static struct node_memory remove_spare(size_t index)
{
    struct node_memory spare = spares[index];
    memmove(&spares[index], &spares[index + 1], (--spare_count - index) * sizeof *spares);
    return spare;
}

/* The newest of the smallest that fit, or all zeros. */
static struct node_memory take_spare(size_t size, int ranks)
{
    size_t best = SPARES_MAX;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < spare_count; i++) {
        if (spares[i].ranks == ranks && spares[i].size >= size &&
            (best == SPARES_MAX || spares[i].size <= spares[best].size))
            best = i;
    }
    struct node_memory spare = best == SPARES_MAX ? (struct node_memory){0} : remove_spare(best);
    pthread_mutex_unlock(&lock);
    return spare;
}

/* If every rank has taken the same spare, they are all the ranks that map it, and none still uses it. */
static bool reuse(struct window *window, size_t size)
{
    struct node_memory spare = take_spare(size, window->ranks);
    int64_t greatest[] = {spare.id, -spare.id};
    int error = PMPI_Allreduce(MPI_IN_PLACE, greatest, 2, MPI_INT64_T, MPI_MAX, window->comm);
    if (error || !spare.locks || greatest[0] != -greatest[1]) {
        tp_free(pml_endpoint, spare.locks);
        return false;
    }
    size_t share = howmany(size, (size_t)window->ranks),
           start = MIN(share * (size_t)window->node.index, size);
    memset((char *)spare.locks + start, 0, MIN(share, size - start));
    window->shared = spare;
    return true;
}

void node_memory_open(struct window *window, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, follow_forks);
    size = roundup(size, (size_t)getpagesize());
    if (!may_be_reused(window, size) || !reuse(window, size)) {
        window->shared = (struct node_memory){node_share_memory(window->comm, &window->node, size), size,
                                              .id = (int64_t)window->key, .ranks = window->ranks};
        if (window->shared.locks) /* as with Open MPI's windows, a forked child shares the memory */
            madvise(window->shared.locks, size, MADV_DOFORK);
    }
    window->shared.forks_before = forks;
}

void node_memory_close(struct window *window)
{
    struct node_memory unwanted = window->shared;
    /* A child that was forked meanwhile may still use the memory. */
    if (unwanted.locks && may_be_reused(window, unwanted.size) && unwanted.forks_before == forks) {
        pthread_mutex_lock(&lock);
        unwanted = spare_count == SPARES_MAX ? remove_spare(0) : (struct node_memory){0};
        spares[spare_count++] = window->shared;
        pthread_mutex_unlock(&lock);
    }
    tp_free(pml_endpoint, unwanted.locks);
}

void node_memory_free_spares(void)
{
    for (; spare_count > 0; spare_count--) {
        if (pml_endpoint)
            tp_free(pml_endpoint, spares[spare_count - 1].locks);
    }
}
