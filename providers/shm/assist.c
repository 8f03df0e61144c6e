/* When both ends of a large copy are memory from tp_alloc(), both processes can reach both, and so each
 * copies half. The side that has the whole job offers its second half, and takes that back if the other
 * has not started by the time the first is done: a busy peer delays nothing. */
#include <string.h>

#include "shm.h"

enum { JOB_NONE, JOB_OFFERED, JOB_TAKEN, JOB_DONE, JOB_REFUSED };

int assist_copy(struct shm_link *link, const struct shared_copy *copy, void *token)
{
    struct job *job = &link->ours->job;
    size_t half = copy->length / 2 & ~(size_t)(PAGE - 1);
    if (link->job_token)
        return TP_RETRY;
    job->ours = (struct place){copy->ours.buffer, copy->ours.address + half};
    job->theirs = (struct place){copy->theirs.buffer, copy->theirs.address + half};
    job->length = copy->length - half;
    job->writes = copy->writes;
    atomic_store_explicit(&job->state, JOB_OFFERED, memory_order_release);
    memcpy(copy->to, copy->from, half);

    uint32_t state = JOB_OFFERED;
    if (atomic_compare_exchange_strong(&job->state, &state, JOB_NONE) || state == JOB_REFUSED) {
        memcpy(copy->to + half, copy->from + half, copy->length - half);
        return TP_OK;
    }
    if (state == JOB_DONE)
        return TP_OK;
    link->job_token = token;
    polling_warm(link);
    return TP_PENDING;
}

static int collect(struct shm_link *link)
{
    uint32_t state = atomic_load_explicit(&link->ours->job.state, memory_order_acquire);
    if (state == JOB_TAKEN)
        return 0;
    void *token = link->job_token;
    link->job_token = NULL;
    link->link.port->host->transferred(token, state == JOB_DONE ? TP_OK : TP_ERR_ACCESS);
    return 1;
}

static int help(struct shm_link *link)
{
    struct job *job = &link->theirs->job;
    uint32_t state = JOB_OFFERED;
    if (atomic_load_explicit(&job->state, memory_order_relaxed) != state ||
        !atomic_compare_exchange_strong(&job->state, &state, JOB_TAKEN))
        return 0;
    const volatile struct job *offered = job; /* each field is read once, and then checked */
    size_t length = offered->length;
    bool they_write = offered->writes;
    char *theirs = windows_find_borrowed(link, offered->ours, length);
    char *ours = windows_find_lent(link, offered->theirs, length);
    if (theirs && ours)
        memcpy(they_write ? ours : theirs, they_write ? theirs : ours, length);
    atomic_store_explicit(&job->state, theirs && ours ? JOB_DONE : JOB_REFUSED, memory_order_release);
    return 1;
}

__attribute__((noinline)) int assist_progress(struct shm_link *link)
{
    return (link->job_token ? collect(link) : 0) + (link->windows_lent ? help(link) : 0);
}
