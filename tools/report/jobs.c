/* Telling apart the jobs in one folder. Not every launcher names its jobs, and names repeat. So endpoints of
 * one name and size that have talked, or share a process, form a group. A group then joins the earliest such
 * job that has none of its ranks yet and, if it has no name, started shortly before. */
#include <string.h>

#include "report.h"

enum { START_SPREAD_MS = 300 * 1000 };

struct job {
    const struct endpoint *first;
    json_t *ranks; /* a set */
};

static bool may_share_job(const struct endpoint *a, const struct endpoint *b)
{
    return a->size == b->size && (a->rank < 0) == (b->rank < 0) && strcmp(a->job_name, b->job_name) == 0;
}

/* ---- Groups: a union-find, in which `job` is the parent's index and the root has started first ---- */

static struct endpoint *root_of(const struct folder *folder, struct endpoint *endpoint)
{
    while (&folder->endpoints[endpoint->job] != endpoint) {
        endpoint->job = folder->endpoints[endpoint->job].job;
        endpoint = &folder->endpoints[endpoint->job];
    }
    return endpoint;
}

static void unite(const struct folder *folder, struct endpoint *a, struct endpoint *b)
{
    if (!b || (a = root_of(folder, a)) == (b = root_of(folder, b)) || !may_share_job(a, b))
        return;
    if (a->started <= b->started)
        b->job = a->job;
    else
        a->job = b->job;
}

#define SORTED(pointer) (*(struct endpoint *const *)(pointer))

static int by_process(const void *a, const void *b)
{
    return COMPARE(SORTED(a)->process, SORTED(b)->process);
}

static int by_group(const void *a, const void *b, void *endpoints)
{
    const struct endpoint *first = (struct endpoint *)endpoints + SORTED(a)->job,
                          *second = (struct endpoint *)endpoints + SORTED(b)->job;
    return first->started != second->started ? COMPARE(first->started, second->started)
                                             : COMPARE(first, second);
}

static void find_groups(const struct folder *folder, struct endpoint **sorted)
{
    qsort(sorted, folder->count, sizeof(struct endpoint *), by_process);
    for (size_t i = 0; i < folder->count; i++) {
        if (i > 0 && sorted[i]->process == sorted[i - 1]->process)
            unite(folder, sorted[i], sorted[i - 1]);
        for (size_t j = 0; j < sorted[i]->flow_count; j++)
            unite(folder, sorted[i], folder_find(folder, sorted[i]->flows[j].id));
    }
    for (size_t i = 0; i < folder->count; i++)
        sorted[i]->job = root_of(folder, sorted[i])->job;
    qsort_r(sorted, folder->count, sizeof(struct endpoint *), by_group, folder->endpoints);
}

/* ---- Jobs ---- */

static const char *rank_key(const struct endpoint *endpoint, char key[16])
{
    snprintf(key, 16, "%d", endpoint->rank);
    return key;
}

static bool may_join(const struct job *job, const struct endpoint *root, struct endpoint *const *group,
                     size_t count)
{
    char key[16];
    if (!may_share_job(job->first, root))
        return false;
    bool joins = *root->job_name || root->started - job->first->started < START_SPREAD_MS;
    for (size_t i = 0; i < count && joins && root->rank >= 0; i++)
        joins = !json_object_get(job->ranks, rank_key(group[i], key));
    return joins;
}

static void assign_groups(const struct folder *folder, struct endpoint *const *sorted)
{
    struct job *jobs = NULL;
    size_t job_count = 0;
    for (size_t start = 0, end = 0; start < folder->count; start = end) {
        const struct endpoint *root = &folder->endpoints[sorted[start]->job];
        while (end < folder->count && sorted[end]->job == sorted[start]->job)
            end++;
        size_t job = 0;
        while (job < job_count && !may_join(&jobs[job], root, sorted + start, end - start))
            job++;
        if (job == job_count) {
            jobs = grow(jobs, job_count, sizeof *jobs);
            jobs[job_count++] = (struct job){root, json_object()};
        }
        for (size_t i = start; i < end; i++) {
            char key[16];
            sorted[i]->job = job;
            json_object_set_new(jobs[job].ranks, rank_key(sorted[i], key), json_true());
        }
    }
    while (job_count > 0)
        json_decref(jobs[--job_count].ranks);
    free(jobs);
}

static int by_job_and_rank(const void *a, const void *b)
{
    const struct endpoint *first = SORTED(a), *second = SORTED(b);
    return first->job != second->job     ? COMPARE(first->job, second->job)
           : first->rank != second->rank ? COMPARE(first->rank, second->rank)
           : first->pid != second->pid   ? COMPARE(first->pid, second->pid)
                                         : by_process(a, b);
}

struct endpoint **find_jobs(struct folder *folder)
{
    struct endpoint **sorted = NULL;
    for (size_t i = 0; i < folder->count; i++) {
        sorted = grow(sorted, i, sizeof(struct endpoint *));
        sorted[i] = &folder->endpoints[i];
        sorted[i]->job = i;
    }
    if (!sorted)
        return NULL;
    find_groups(folder, sorted);
    assign_groups(folder, sorted);
    qsort(sorted, folder->count, sizeof(struct endpoint *), by_job_and_rank);
    for (size_t i = 0; i < folder->count; i++) {
        bool follows = i > 0 && sorted[i - 1]->job == sorted[i]->job;
        if (sorted[i]->rank < 0)
            sorted[i]->rank =
                follows ? sorted[i - 1]->rank + (sorted[i - 1]->process != sorted[i]->process) : 0;
    }
    return sorted;
}
