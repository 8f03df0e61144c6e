/* Patterns in which a rank computes: how long a posted message takes meanwhile, and how much CPU time the
 * library's own threads take from the computation. */
#include <time.h>

#include "bench.h"

enum { SENDER = 0, RECEIVER = 1, BURST = 16, MILLISECONDS_MAX = 60000 };

/* A computation ends when the messages have arrived, or after this long. So a figure just above it means
 * that they waited for the rank to call the library again. */
static const double COMPUTATION_SECONDS = 0.02;

static void send_while_computing(struct rank *rank, size_t count)
{
    struct board *board = rank->board;
    for (size_t i = 0; i < count && rank->number == RECEIVER; i++)
        post_receive(rank, rank->in + i * rank->n, rank->n, DATA_TAG);
    board->arrived = false;
    barrier(rank);
    if (rank->number == SENDER) {
        double start = seconds_now();
        board->posted_at = start;
        for (size_t i = 0; i < count; i++)
            post_send(rank, rank->out + i * rank->n, rank->n, DATA_TAG);
        while (!board->arrived && seconds_now() < start + COMPUTATION_SECONDS) {
        }
    }
    complete(rank);
    if (rank->number == RECEIVER) {
        board->timed_seconds += seconds_now() - board->posted_at;
        board->arrived = true;
    }
    barrier(rank);
}

void overlap_sender(struct rank *rank)
{
    send_while_computing(rank, 1);
}

static void overlap_burst(struct rank *rank)
{
    send_while_computing(rank, BURST);
}

/* The receiver may not ask the library, so it watches both ends of its buffer change. */
void overlap_receiver(struct rank *rank)
{
    struct board *board = rank->board;
    volatile unsigned char *first = rank->in, *last = rank->in + rank->n - 1;
    *first = *last = 0;
    board->computing = false;
    if (rank->number == RECEIVER)
        post_receive(rank, rank->in, rank->n, DATA_TAG);
    barrier(rank);
    if (rank->number == SENDER) {
        while (!board->computing)
            advance(rank);
        board->posted_at = seconds_now();
        send_now(rank, rank->out, rank->n, DATA_TAG);
    } else {
        board->computing = true;
        for (double end = seconds_now() + COMPUTATION_SECONDS; !(*first && *last) && seconds_now() < end;) {
        }
        if (!(*first && *last))
            complete(rank);
        board->timed_seconds += seconds_now() - board->posted_at;
        complete(rank);
    }
    barrier(rank);
}

/* ---- The library's threads ---- */

static double cpu_seconds_of_other_threads(void)
{
    double own = read_clock(CLOCK_THREAD_CPUTIME_ID);
    return read_clock(CLOCK_PROCESS_CPUTIME_ID) - own;
}

/* After some traffic, both ranks repeat `step` for N milliseconds. */
static void time_other_threads(struct rank *rank, void (*step)(struct rank *rank))
{
    round_trip(rank, 8);
    double before = cpu_seconds_of_other_threads();
    for (double end = seconds_now() + (double)rank->n / 1e3; seconds_now() < end;)
        step(rank);
    double used = cpu_seconds_of_other_threads() - before;
    if (rank->number == 0 && used > 0)
        rank->board->timed_seconds = used;
}

static void sleep_throughout(struct rank *rank)
{
    nanosleep(&(struct timespec){(time_t)(rank->n / 1000), (long)(rank->n % 1000 * 1000000)}, NULL);
}

static void compute(struct rank *rank)
{
    (void)rank;
}

static void thread_idle(struct rank *rank)
{
    time_other_threads(rank, sleep_throughout);
}

static void thread_computing(struct rank *rank)
{
    time_other_threads(rank, compute);
}

static void thread_polling(struct rank *rank)
{
    time_other_threads(rank, advance);
}

FIGURE(percent_of_n_ms, seconds / (n / 1e3) * 100)

#define THREAD_PATTERN(label, what, function)                                                                \
    PATTERN(label, what, 1, MILLISECONDS_MAX, "%", .round = (function), .figure = percent_of_n_ms,           \
            .one_round = true, .self_timed = true)

const struct pattern overlap_patterns[] = {
    OVERLAP_PATTERN("overlap", "from posting N bytes to their arrival, while the sender computes",
                    overlap_sender, 1),
    OVERLAP_PATTERN("overlap-burst", "the same for the last of 16 sends", overlap_burst, BURST),
    OVERLAP_PATTERN("overlap-recv", "the same for one, while the receiver computes", overlap_receiver, 1),
    THREAD_PATTERN("thread-idle", "CPU time of the library's threads while the rank sleeps for N ms",
                   thread_idle),
    THREAD_PATTERN("thread-computing", "the same while it computes", thread_computing),
    THREAD_PATTERN("thread-polling", "the same while it polls", thread_polling),
    {0},
};
