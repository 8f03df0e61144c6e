/* The locks of MPI_Win_lock and MPI_Win_lock_all.
 *
 * Each rank has a word that counts the holders of its lock. Rank 0 has a second word, which counts the
 * exclusive locks on all ranks and the holders of MPI_Win_lock_all. So MPI_Win_lock_all contacts only rank 0.
 * A rank adds itself to the words that it needs, and backs off if it finds a rival. It holds nothing while it
 * waits, so locks deadlock only where the program's do. */
#include "osc.h"

enum { POLLS_BETWEEN_TRIES_MAX = 1024 };

static const uint64_t ONE_SHARED = 1, ONE_EXCLUSIVE = UINT64_C(1) << 32;
static const uint64_t ANY_SHARED = UINT32_MAX, ANY_EXCLUSIVE = ~(uint64_t)UINT32_MAX;

/* What a lock adds to one word, and the bits there that show a rival. */
struct claim {
    struct target *target;
    size_t word; /* an offset in struct locks */
    uint64_t addend, rivals;
};

/* Stores one or two claims, and returns how many. `target` is NULL for MPI_Win_lock_all. */
static int claims_for(struct window *window, struct target *target, bool exclusive, struct claim *claims)
{
    size_t own = offsetof(struct locks, holders), whole = offsetof(struct locks, window_holders);
    if (!target || !exclusive) {
        claims[0] = (struct claim){target ? target : target_of(window, 0), target ? own : whole, ONE_SHARED,
                                   ANY_EXCLUSIVE};
        return 1;
    }
    claims[0] = (struct claim){target, own, ONE_EXCLUSIVE, ANY_SHARED | ANY_EXCLUSIVE};
    claims[1] = (struct claim){target_of(window, 0), whole, ONE_EXCLUSIVE, ANY_SHARED};
    return 2;
}

static _Atomic uint64_t *mapped_word(const struct claim *claim)
{
    return (_Atomic uint64_t *)(void *)((char *)claim->target->locks + claim->word);
}

/* Adds the claims to their words or, without `adding`, only reads the words. Returns true if there was no
 * rival, and also if a word's rank has failed, so that the caller stops waiting. */
static bool look(const struct claim *claims, int count, bool adding)
{
    uint64_t before[2] = {0};
    struct waiter waiters[2];
    int statuses[2] = {TP_OK, TP_OK};
    for (int i = 0; i < count; i++) {
        if (!claims[i].target->locks)
            statuses[i] = transfer_add(claims[i].target, claims[i].word, adding ? claims[i].addend : 0,
                                       &before[i], &waiters[i]);
        else
            before[i] = adding ? atomic_fetch_add(mapped_word(&claims[i]), claims[i].addend)
                               : atomic_load(mapped_word(&claims[i]));
    }
    bool is_free = true, failed = false;
    for (int i = 0; i < count; i++) {
        struct target *target = claims[i].target;
        if (statuses[i] != TP_OK && (statuses[i] = pml_await(&waiters[i], statuses[i])) != TP_OK)
            window_fail(target->window, known_peer(target->window->comm, target->rank), statuses[i],
                        "a window's lock cannot be taken, because the rank that keeps it has failed");
        failed |= statuses[i] != TP_OK;
        is_free &= !(before[i] & claims[i].rivals);
    }
    return is_free || failed;
}

static void withdraw(const struct claim *claims, int count)
{
    for (const struct claim *claim = claims; claim < claims + count; claim++) {
        if (claim->target->locks)
            atomic_fetch_sub(mapped_word(claim), claim->addend);
        else
            transfer_add(claim->target, claim->word, -claim->addend, NULL, NULL);
    }
}

/* Pauses are random, so that two rivals do not keep meeting. */
static void await_free(struct window *window, const struct claim *claims, int count, unsigned *longest)
{
    static _Thread_local unsigned seed;
    seed += (unsigned)ompi_comm_rank(window->comm);
    bool is_mapped = claims[0].target->locks && claims[count - 1].target->locks;
    do {
        for (unsigned polls = is_mapped ? 1 : 1 + (unsigned)rand_r(&seed) % *longest; polls > 0; polls--)
            pml_spin();
        *longest = MIN(2 * *longest, POLLS_BETWEEN_TRIES_MAX);
    } while (!look(claims, count, false));
}

void lock_acquire(struct window *window, struct target *target, bool exclusive)
{
    struct claim claims[2];
    int count = claims_for(window, target, exclusive, claims);
    for (unsigned longest_pause = 4; !look(claims, count, true);
         await_free(window, claims, count, &longest_pause))
        withdraw(claims, count);
}

void lock_release(struct window *window, struct target *target, bool exclusive)
{
    struct claim claims[2];
    int count = claims_for(window, target, exclusive, claims);
    withdraw(claims, count);
    if (!claims[0].target->locks ||
        !claims[count - 1].target->locks) /* the release may be held for coalescing */
        pml_progress();
}
