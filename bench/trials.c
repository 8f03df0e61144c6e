/* Timing a rank's rounds. */
#include <err.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

enum { HOP_ROUNDS = 1024 };
static const double TRIAL_SECONDS = 0.005;

void require(bool holds, const char *what)
{
    if (!holds)
        errx(EXIT_FAILURE, "%s", what);
}

void barrier(struct rank *rank)
{
    if (rank->distant_barrier) {
        rank->distant_barrier(rank);
        return;
    }
    rank->arrivals_due += rank->count;
    for (rank->board->arrivals++; rank->board->arrivals < rank->arrivals_due;) {
        if (rank->endpoint)
            advance(rank);
        else
            sched_yield();
    }
}

/* A hypervisor moves virtual CPUs, which changes this tenfold: only trials with a like hop compare. */
static double measure_hop_us(struct rank *rank)
{
    if (rank->cpu_shared || rank->distant_barrier || rank->count < 2 || rank->number > 1)
        return 0;
    double start = 0;
    for (int i = -HOP_LINES; i < HOP_ROUNDS; i++) {
        if (i == 0)
            start = seconds_now();
        uint64_t stamp = ++rank->hop_stamp;
        for (unsigned writer = 0; writer < 2; writer++) {
            _Atomic uint64_t *line = &rank->board->hop_lines[writer][stamp % HOP_LINES].value;
            if (rank->number == writer)
                atomic_store_explicit(line, stamp, memory_order_release);
            for (unsigned spins = 1; atomic_load_explicit(line, memory_order_acquire) != stamp; spins++)
                if (spins % (1 << 16) == 0)
                    sched_yield();
        }
    }
    return (seconds_now() - start) / HOP_ROUNDS / 2 * 1e6;
}

static unsigned char *make_buffer(struct rank *rank)
{
    size_t length = rank->length + rank->options->misalignment;
    void *memory = NULL;
    if (rank->options->allocator)
        memory = library_allocate(rank, length);
    else
        require(posix_memalign(&memory, SMALL_BYTES, length) == 0, "out of memory");
    memset(memory, 1, length);
    return (unsigned char *)memory + rank->options->misalignment;
}

static void join_job(struct rank *rank, const struct pattern *pattern)
{
    library_open(rank);
    rank->length = pattern->bytes_per_n * rank->n + pattern->extra_bytes + SMALL_BYTES;
    rank->out = make_buffer(rank);
    rank->in = make_buffer(rank);
    barrier(rank);
    library_connect(rank, pattern);
}

/* Returns rank 0's time, on every rank. */
static double time_rounds(struct rank *rank, const struct pattern *pattern, long rounds)
{
    if (pattern->prepare)
        pattern->prepare(rank);
    if (rank->number == 0)
        rank->board->timed_seconds = 0;
    barrier(rank);
    double start = seconds_now();
    for (long i = 0; i < rounds; i++)
        pattern->round(rank);
    barrier(rank);
    if (rank->number == 0)
        rank->board->seconds = seconds_now() - start;
    barrier(rank);
    return rank->board->seconds;
}

void run_rank(struct rank *rank, const struct pattern *pattern)
{
    if (pattern->bystanders && rank->number >= 2) /* or they would warn when the first two end */
        setenv("TRANSPORT_LOG", "error", 0);
    join_job(rank, pattern);
    if (pattern->begin)
        pattern->begin(rank);
    if (pattern->bystanders) {
        pattern->prepare(rank);
        barrier(rank);
        rank->count = 2;
        while (rank->number >= rank->count)
            pause();
    }
    long rounds = 1;
    if (!pattern->one_round) {
        time_rounds(rank, pattern, 1);
        /* Twice in a row, so that one preemption does not leave the trials too short. */
        for (int long_enough = 0; long_enough < 2;) {
            long_enough = time_rounds(rank, pattern, rounds) < TRIAL_SECONDS ? 0 : long_enough + 1;
            rounds *= long_enough ? 1 : 2;
        }
    }
    for (unsigned i = 0; i < rank->options->trials; i++) {
        double seconds = time_rounds(rank, pattern, rounds);
        if (pattern->self_timed)
            seconds = rank->board->timed_seconds;
        double value = pattern->figure(seconds / (double)rounds, (double)rank->n);
        struct trial trial = {value, measure_hop_us(rank)};
        if (rank->number == 0)
            rank->board->result.trials[i] = trial;
    }
    barrier(rank);
    if (pattern->end)
        pattern->end(rank);
}
