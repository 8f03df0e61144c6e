/* MPI_Win_lock's lock: a ticket lock for readers and writers, served in order of arrival.
 *
 * Two words count the requests and the releases, exclusive ones in the low half and shared ones in the high
 * half. An exclusive request waits until all earlier ones are released, and a shared one until the exclusive
 * ones are. */
#include "osc.h"

enum { POLLS_BETWEEN_READS_MAX = 1024 };

static uint64_t ticket_of(enum target_state state)
{
    return state == LOCKED_EXCLUSIVE ? 1 : UINT64_C(1) << 32;
}

static bool is_granted(enum target_state state, uint64_t requested_before, uint64_t released)
{
    return state == LOCKED_EXCLUSIVE ? released == requested_before
                                     : (uint32_t)released == (uint32_t)requested_before;
}

/* Atomics apply in order, so a free lock costs one round trip. */
static void acquire_remotely(struct target *target, enum target_state state)
{
    uint64_t before = 0, released = 0;
    struct waiter request, read;
    int requesting =
        transfer_add(target, offsetof(struct locks, requested), ticket_of(state), &before, &request);
    for (unsigned polls = 1;; polls = MIN(2 * polls, POLLS_BETWEEN_READS_MAX)) {
        int status =
            pml_await(&read, transfer_add(target, offsetof(struct locks, released), 0, &released, &read));
        requesting = pml_await(&request, requesting);
        if (status != TP_OK || requesting != TP_OK) {
            window_fail(target->window, known_peer(target->window->comm, target->rank),
                        MIN(status, requesting),
                        "a window's lock cannot be taken, because its rank has failed");
            return;
        }
        if (is_granted(state, before, released))
            return;
        for (unsigned i = 0; i < polls; i++)
            pml_spin();
    }
}

void lock_acquire(struct target *target, enum target_state state)
{
    if (!target->locks) {
        acquire_remotely(target, state);
        return;
    }
    uint64_t before = atomic_fetch_add(&target->locks->requested, ticket_of(state));
    while (!is_granted(state, before, atomic_load(&target->locks->released)))
        pml_spin();
}

void lock_release(struct target *target, enum target_state state)
{
    if (target->locks)
        atomic_fetch_add(&target->locks->released, ticket_of(state));
    else
        transfer_add(target, offsetof(struct locks, released), ticket_of(state), NULL, NULL);
}
