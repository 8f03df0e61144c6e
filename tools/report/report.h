/* transportctl report: reads the endpoints' files, sorts them into jobs, and sums each job as JSON, which is
 * then printed as that, as text or as a page. docs/observing.md describes the files and the JSON. */
#ifndef TOOLS_REPORT_REPORT_H
#define TOOLS_REPORT_REPORT_H

#include <stdint.h>

#include "../output.h"

struct volume {
    uint64_t count, bytes;
};

enum { SENT, RECEIVED, UNEXPECTED, ONE_SIDED, VOLUMES };
enum { SIZE_BITS = 33 };

struct route {
    char provider[32];
    uint64_t peers;
    struct volume volumes[VOLUMES];
    struct volume sizes[SIZE_BITS]; /* by the number of bits in the class's least length */
};

/* What an endpoint has sent to a peer, one-sided operations included. */
struct flow {
    uint64_t id;
    int rank;
    struct volume volume;
};

/* One file. */
struct endpoint {
    uint64_t id, process;
    uint64_t started, changed; /* milliseconds since 1970 */
    int rank, size, pid;
    bool closed;
    char *host, *job_name;
    struct route *routes;
    struct flow *flows;
    size_t route_count, flow_count;
    json_t *incidents;
    size_t job; /* set by find_jobs() */
};

struct folder {
    struct endpoint *endpoints; /* in the order of their ids */
    size_t count;
};

/* ---- read.c ---- */

/* Adds {"file", "message"} to `problems` for each report that is of no use. False, with errno set, if the
 * folder cannot be read. */
bool folder_read(const char *path, struct folder *folder, json_t *problems);
/* NULL if it has left no file. */
struct endpoint *folder_find(const struct folder *folder, uint64_t id);
void folder_free(struct folder *folder);
/* That provider's entry in the array, added if need be. */
struct route *route_named(struct route **routes, size_t *count, const char *provider);
/* Makes room for one more in an array that only this function has grown. Exits without memory. */
void *grow(void *array, size_t count, size_t size);

static inline void volume_add(struct volume *sum, struct volume more)
{
    sum->count += more.count;
    sum->bytes += more.bytes;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* ---- jobs.c ---- */

/* Numbers the jobs by their start, and gives ranks to processes that had no launcher. Returns the endpoints
 * by job, rank and process, for the caller to free. */
struct endpoint **find_jobs(struct folder *folder);

/* ---- sum.c ---- */

/* `members` is one job's part of what find_jobs() returned. */
json_t *sum_job(const struct folder *folder, struct endpoint *const *members, size_t count);

/* ---- tables.c: what the text and the page both show of a job ---- */

/* An array of sentences. The first is the title. */
json_t *job_sentences(const json_t *job);
/* An array of {"title", "rows"}. A row is an array of strings, and the first has the headings. */
json_t *job_tables(const json_t *job);

/* ---- html.c ---- */

void write_html(FILE *page, const json_t *report);

#endif
