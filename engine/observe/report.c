/* Keeping an endpoint's counters in TRANSPORT_REPORT.
 *
 * A separate thread writes the file, so that a slow file system holds up neither the caller nor the progress
 * thread. It borrows the lock only to copy the counters. That revokes the lock's bias, so the next call takes
 * the slow way in and wakes the report's thread, which thus sleeps for as long as the endpoint is idle. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/launcher.h"
#include "base/printable.h"
#include "base/thread.h"
#include "engine/endpoint.h"
#include "engine/observe/report_file.h"

static const uint64_t INTERVAL = 500 * MILLISECOND;

enum { SENT = 0, RECEIVED = SIZE_CLASSES, UNEXPECTED, ONE_SIDED, VOLUMES };

/* The traffic with one peer over one provider. It outlives the peer. */
struct row {
    uint64_t id;
    int rank;
    size_t earlier; /* the number of the same peer's row before it, or 0; rows count from 1 */
    const char *provider;
    struct volume volumes[VOLUMES];
};

static const char NO_PROVIDER[] = "none";

struct report {
    /* Under the endpoint's lock. */
    struct row *rows;
    size_t row_count, row_capacity;
    struct incidents incidents;
    bool idle; /* nothing has happened since the latest copy */

    pthread_t thread;
    pthread_mutex_t mutex; /* guards the next three members */
    pthread_cond_t signalled;
    bool woken, closing;
    pthread_barrier_t goodbye; /* the closing thread meets ours before the goodbye, and again after it */

    /* The thread's. */
    struct report_file file;
    char *written; /* the latest snapshot */
    struct incidents incidents_copy;
    uint64_t process, started;
    int size;
    char host[HOST_NAME_MAX + 1], job[JOB_NAME_SIZE];
};

/* ---- Counting, with the lock held ---- */

static size_t add_row(struct report *report, struct peer_state *state, const char *provider)
{
    if (report->row_count == report->row_capacity) {
        size_t capacity = 2 * report->row_capacity + 4;
        struct row *rows = reallocarray(report->rows, capacity, sizeof *rows);
        if (!rows)
            return 0;
        report->rows = rows;
        report->row_capacity = capacity;
    }
    report->rows[report->row_count++] =
        (struct row){.id = identity_number(state->channel.peer->remote.identity),
                     .earlier = state->last_row,
                     .provider = provider};
    return state->last_row = report->row_count;
}

/* Sets the present route's row to the peer's totals, less what the peer's other rows hold. */
static void update_row(struct report *report, struct peer_state *state)
{
    if (!state->row && !(state->row = add_row(report, state, NO_PROVIDER)))
        return;
    struct row *row = &report->rows[state->row - 1];
    const tp_counters *counters = &state->counters;
    row->rank = remote_rank(&state->channel.peer->remote);
    memcpy(&row->volumes[SENT], state->sent, sizeof state->sent);
    row->volumes[RECEIVED] = (struct volume){counters->messages_received, counters->bytes_received};
    row->volumes[UNEXPECTED] = (struct volume){counters->unexpected_messages, counters->unexpected_bytes};
    row->volumes[ONE_SIDED] = state->one_sided_posted;
    for (size_t other = state->last_row; other; other = report->rows[other - 1].earlier) {
        for (size_t i = 0; i < VOLUMES && other != state->row; i++) {
            row->volumes[i].count -= report->rows[other - 1].volumes[i].count;
            row->volumes[i].bytes -= report->rows[other - 1].volumes[i].bytes;
        }
    }
}

void report_route(struct peer_state *state, const char *provider)
{
    struct report *report = state->channel.endpoint->report;
    if (!report)
        return;
    update_row(report, state);
    if (state->row && report->rows[state->row - 1].provider == NO_PROVIDER)
        report->rows[state->row - 1].provider = provider;
    size_t row = state->last_row;
    while (row && strcmp(report->rows[row - 1].provider, provider) != 0)
        row = report->rows[row - 1].earlier;
    if (row || (row = add_row(report, state, provider)))
        state->row = row;
}

void report_peer_ended(struct peer_state *state)
{
    if (state->channel.endpoint->report)
        update_row(state->channel.endpoint->report, state);
}

static void tell_thread(struct report *report, bool *flag)
{
    pthread_mutex_lock(&report->mutex);
    *flag = true;
    pthread_cond_signal(&report->signalled);
    pthread_mutex_unlock(&report->mutex);
}

void report_wake(tp_endpoint *endpoint)
{
    struct report *report = endpoint->report;
    if (!report || !report->idle)
        return;
    report->idle = false;
    tell_thread(report, &report->woken);
}

/* ---- The thread ---- */

/* Returns the rows, or NULL without memory. */
static struct row *copy_counters(tp_endpoint *endpoint, struct report *report, size_t *count)
{
    lock_borrow_patiently(&endpoint->lock);
    struct peer_state *state;
    TAILQ_FOREACH (state, &endpoint->states, entry)
        update_row(report, state);
    *count = report->row_count;
    struct row *rows = reallocarray(NULL, *count + 1, sizeof *rows);
    if (rows && *count)
        memcpy(rows, report->rows, *count * sizeof *rows);
    report->incidents_copy = report->incidents;
    report->idle = true;
    lock_give_back(&endpoint->lock);
    return rows;
}

static void print_volume(FILE *stream, struct volume volume)
{
    fprintf(stream, "\t%" PRIu64 "\t%" PRIu64, volume.count, volume.bytes);
}

static void print_peers(FILE *stream, const struct row *rows, size_t count)
{
    for (const struct row *row = rows; row < rows + count; row++) {
        fprintf(stream, "peer\t%016" PRIx64 "\t%d\t%s", row->id, row->rank, row->provider);
        print_volume(stream, volume_sum(&row->volumes[SENT], SIZE_CLASSES));
        for (size_t i = RECEIVED; i < VOLUMES; i++)
            print_volume(stream, row->volumes[i]);
        fputc('\n', stream);
    }
}

/* Sums each provider's rows into its first, which destroys the rows. */
static void print_sizes(FILE *stream, struct row *rows, size_t count)
{
    for (struct row *first = rows; first < rows + count; first++) {
        for (struct row *row = first + 1; first->provider && row < rows + count; row++) {
            if (row->provider != first->provider)
                continue;
            for (size_t i = SENT; i < SIZE_CLASSES; i++)
                first->volumes[i] = volume_sum((struct volume[]){first->volumes[i], row->volumes[i]}, 2);
            row->provider = NULL;
        }
        for (unsigned i = SENT; first->provider && i < SIZE_CLASSES; i++) {
            if (first->volumes[i].count == 0)
                continue;
            fprintf(stream, "size\t%s\t%" PRIu64, first->provider, size_class_least(i));
            print_volume(stream, first->volumes[i]);
            fputc('\n', stream);
        }
    }
}

static void print_incidents(FILE *stream, struct incidents *incidents)
{
    static const char *const kinds[INCIDENT_KINDS] = {"fallback", "reconnect", "failure"};
    for (size_t kind = 0; kind < INCIDENT_KINDS; kind++) {
        for (size_t i = 0; i < CAUSES_MAX && incidents->by_kind[kind][i].count; i++) {
            struct incident *incident = &incidents->by_kind[kind][i];
            fprintf(stream, "incident\t%s\t%" PRIu64 "\t%s\t%s\n", kinds[kind], incident->count,
                    make_printable(incident->peer), make_printable(incident->cause));
        }
    }
}

static bool write_snapshot(tp_endpoint *endpoint, struct report *report, bool last)
{
    size_t count, length;
    char *text = NULL;
    struct row *rows = copy_counters(endpoint, report, &count);
    FILE *stream = rows ? open_memstream(&text, &length) : NULL;
    bool good = stream;
    if (stream) {
        fprintf(stream, "endpoint\t%016" PRIx64 "\t%016" PRIx64 "\t%d\t%d\t%" PRIu64 "\t%d\t%d\t%s\t%s\n",
                identity_number(endpoint->context.identity), report->process, endpoint->rank, report->size,
                report->started, last, getpid(), report->host, report->job);
        print_peers(stream, rows, count);
        print_sizes(stream, rows, count);
        print_incidents(stream, &report->incidents_copy);
        good = !ferror(stream);
        good &= fclose(stream) == 0 && text;
    }
    free(rows);
    if (good && (!report->written || strcmp(text, report->written) != 0))
        good = report_file_write(&report->file, text, length, last);
    free(report->written);
    report->written = text;
    if (!good && text)
        *text = '\0';
    return good;
}

static void warn(const tp_endpoint *endpoint)
{
    context_log(&endpoint->context, TP_LOG_WARN,
                "cannot keep this process's report in %s (TRANSPORT_REPORT): %m; the job goes on",
                endpoint->context.settings.report_folder);
}

/* Sleeps until the thread has been woken and `earliest` has come. Returns true, at once, on a close. */
static bool await_turn(struct report *report, uint64_t earliest)
{
    struct timespec until = clock_timespec(earliest);
    pthread_mutex_lock(&report->mutex);
    while (!report->closing && !report->woken)
        pthread_cond_wait(&report->signalled, &report->mutex);
    while (!report->closing && pthread_cond_timedwait(&report->signalled, &report->mutex, &until) == 0) {
    }
    report->woken = false;
    bool closing = report->closing;
    pthread_mutex_unlock(&report->mutex);
    return closing;
}

static void run(void *argument)
{
    tp_endpoint *endpoint = argument;
    struct report *report = endpoint->report;
    for (bool closing = false;;) {
        uint64_t next = clock_now() + INTERVAL;
        if (!write_snapshot(endpoint, report, false)) {
            warn(endpoint);
            tell_thread(report, &report->woken); /* to retry even if the endpoint stays idle */
        }
        if (closing)
            break;
        closing = await_turn(report, next);
    }
    pthread_barrier_wait(&report->goodbye);
    pthread_barrier_wait(&report->goodbye);
    if (!write_snapshot(endpoint, report, true))
        warn(endpoint);
}

/* ---- Starting and finishing ---- */

/* The same for every endpoint of this process, and unlike any other's, though PID namespaces repeat PIDs. */
static uint64_t process_number(void)
{
    uint64_t number;
    pid_t pid = getpid();
    crypto_shorthash((unsigned char *)&number, (unsigned char *)&pid, sizeof pid,
                     (const unsigned char *)getauxval(AT_RANDOM));
    return number;
}

static void free_report(tp_endpoint *endpoint)
{
    struct report *report = endpoint->report;
    endpoint->report = NULL;
    endpoint->connections.incidents = NULL;
    report_file_close(&report->file);
    pthread_barrier_destroy(&report->goodbye);
    free(report->written);
    free(report->rows);
    free(report);
}

void report_start(tp_endpoint *endpoint)
{
    const char *folder = endpoint->context.settings.report_folder;
    if (!*folder)
        return;
    struct report *report = endpoint->report = calloc(1, sizeof *report);
    if (!report) {
        warn(endpoint);
        return;
    }
    endpoint->connections.incidents = &report->incidents;
    report->process = process_number();
    report->started = clock_read(CLOCK_REALTIME) / MILLISECOND;
    report->size = launcher_size();
    launcher_job_name(report->job);
    gethostname(report->host, sizeof report->host - 1);
    make_printable(report->job);
    make_printable(report->host);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&report->signalled, &monotonic);
    pthread_mutex_init(&report->mutex, NULL);
    pthread_barrier_init(&report->goodbye, NULL, 2);
    if (report_file_create(&report->file, folder, endpoint->rank,
                           identity_number(endpoint->context.identity)) &&
        (errno = thread_start(&report->thread, "tp-report", run, endpoint)) == 0)
        return;
    warn(endpoint);
    free_report(endpoint);
}

void report_pause(tp_endpoint *endpoint)
{
    struct report *report = endpoint->report;
    if (!report)
        return;
    tell_thread(report, &report->closing);
    pthread_barrier_wait(&report->goodbye);
}

void report_finish(tp_endpoint *endpoint)
{
    struct report *report = endpoint->report;
    if (!report)
        return;
    pthread_barrier_wait(&report->goodbye);
    pthread_join(report->thread, NULL);
    free_report(endpoint);
}
