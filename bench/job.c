/* Starting ranks, and timing their rounds. */
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bench.h"

enum { HOP_LINES = 256, HOP_ROUNDS = 1024, SMALL_BYTES = 4096, COMPLETIONS_MAX = 64, CPUS_MAX = 1 << 16 };
static const double TRIAL_SECONDS = 0.005;

static struct shared {
    struct board board;
    _Atomic uint64_t arrivals;
    double seconds;
    struct {
        _Alignas(64) _Atomic uint64_t value;
    } hop_lines[2][HOP_LINES];
} * shared;

static bool cpu_shared; /* by ranks 0 and 1 */

void require(bool holds, const char *what)
{
    if (!holds)
        errx(EXIT_FAILURE, "%s", what);
}

int checked(int status)
{
    if (status < 0)
        errx(EXIT_FAILURE, "%s", tp_last_error());
    return status;
}

tp_endpoint *open_endpoint(const struct rank *rank)
{
    tp_options options = {.size = sizeof options, .flags = rank->options->thread_safe ? TP_THREAD_SAFE : 0};
    tp_endpoint *endpoint;
    checked(tp_open(&options, &endpoint));
    return endpoint;
}

tp_peer *add_peer(tp_endpoint *endpoint, const tp_card *card)
{
    tp_peer *peer;
    checked(tp_peer_add(endpoint, card, &peer));
    return peer;
}

void posted(struct rank *rank, int status)
{
    rank->pending += checked(status) == TP_PENDING;
}

static void count_completions(struct rank *rank, const tp_completion *completions, int count)
{
    checked(count);
    for (int i = 0; i < count; i++)
        require(completions[i].status == TP_OK, completions[i].error);
    rank->pending -= (size_t)count;
}

void advance(struct rank *rank, tp_endpoint *endpoint)
{
    tp_completion completions[COMPLETIONS_MAX];
    count_completions(rank, completions, tp_poll(endpoint, completions, COMPLETIONS_MAX));
}

void complete(struct rank *rank)
{
    tp_completion completions[COMPLETIONS_MAX];
    while (rank->pending && rank->options->blocking)
        count_completions(rank, completions, tp_wait(rank->endpoint, completions, COMPLETIONS_MAX, -1));
    while (rank->pending)
        advance(rank, rank->endpoint);
}

void barrier(struct rank *rank)
{
    static uint64_t due;
    due += rank->count;
    for (shared->arrivals++; shared->arrivals < due;) {
        if (rank->endpoint)
            advance(rank, rank->endpoint);
        else
            sched_yield();
    }
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A hypervisor moves virtual CPUs, which changes this tenfold: only trials with a like hop compare. */
static double measure_hop_us(const struct rank *rank)
{
    static uint64_t stamp;
    if (cpu_shared || rank->count < 2 || rank->number > 1)
        return 0;
    double start = 0;
    for (int i = -HOP_LINES; i < HOP_ROUNDS; i++) {
        if (i == 0)
            start = seconds_now();
        stamp++;
        for (unsigned writer = 0; writer < 2; writer++) {
            _Atomic uint64_t *line = &shared->hop_lines[writer][stamp % HOP_LINES].value;
            if (rank->number == writer)
                atomic_store_explicit(line, stamp, memory_order_release);
            for (unsigned spins = 1; atomic_load_explicit(line, memory_order_acquire) != stamp; spins++)
                if (spins % (1 << 16) == 0)
                    sched_yield();
        }
    }
    return (seconds_now() - start) / HOP_ROUNDS / 2 * 1e6;
}

/* Rank 0 has the first allowed CPU to itself; the others take turns at the rest. */
static void pin(const struct rank *rank)
{
    size_t size = CPU_ALLOC_SIZE(CPUS_MAX);
    cpu_set_t *cpus = CPU_ALLOC(CPUS_MAX);
    require(cpus && sched_getaffinity(0, size, cpus) == 0, "cannot read the allowed CPUs");
    unsigned others = (unsigned)CPU_COUNT_S(size, cpus) - 1;
    cpu_shared = rank->options->one_cpu || others == 0;
    unsigned skip = cpu_shared || rank->number == 0 ? 0 : 1 + (rank->number - 1) % others;
    size_t cpu = 0;
    while (!CPU_ISSET_S(cpu, size, cpus) || skip-- > 0)
        cpu++;
    CPU_ZERO_S(size, cpus);
    CPU_SET_S(cpu, size, cpus);
    require(sched_setaffinity(0, size, cpus) == 0, "cannot pin a rank to its CPU");
    CPU_FREE(cpus);
}

static unsigned char *make_buffer(const struct rank *rank, size_t length)
{
    void *memory = NULL;
    length += rank->options->misalignment;
    if (rank->options->allocator)
        checked(tp_alloc(rank->endpoint, length, &memory));
    else
        require(posix_memalign(&memory, SMALL_BYTES, length) == 0, "out of memory");
    memset(memory, 1, length);
    return (unsigned char *)memory + rank->options->misalignment;
}

static void join_job(struct rank *rank, const struct pattern *pattern)
{
    rank->endpoint = open_endpoint(rank);
    size_t length = pattern->bytes_per_n * rank->n + SMALL_BYTES;
    rank->out = make_buffer(rank, length);
    rank->in = make_buffer(rank, length);
    if (pattern->one_sided) {
        tp_region_spec spec = {.size = sizeof spec,
                               .base = rank->in,
                               .length = length,
                               .flags = TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY,
                               .key = REGION_KEY};
        tp_region *region;
        checked(tp_register(rank->endpoint, &spec, &region));
    }
    rank->board->cards[rank->number] = *tp_endpoint_card(rank->endpoint);
    barrier(rank);
    if (rank->count == 1)
        return;
    rank->peer = add_peer(rank->endpoint, &rank->board->cards[rank->number == 0]);
    posted(rank, tp_peer_connect(rank->peer, NULL));
    complete(rank);
    tp_peer_info info = {.size = sizeof info};
    checked(tp_peer_query(rank->peer, &info));
    if (rank->number == 0)
        memcpy(rank->board->result.provider, info.provider, sizeof info.provider);
}

/* Returns rank 0's time, on every rank. */
static double time_rounds(struct rank *rank, const struct pattern *pattern, long rounds)
{
    if (pattern->prepare)
        pattern->prepare(rank);
    barrier(rank);
    double start = seconds_now();
    for (long i = 0; i < rounds; i++)
        pattern->round(rank);
    barrier(rank);
    if (rank->number == 0)
        shared->seconds = seconds_now() - start;
    barrier(rank);
    return shared->seconds;
}

static void run_rank(struct rank *rank, const struct pattern *pattern)
{
    pin(rank);
    join_job(rank, pattern);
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
        double value = pattern->figure(time_rounds(rank, pattern, rounds) / (double)rounds, (double)rank->n);
        struct trial trial = {value, measure_hop_us(rank)};
        if (rank->number == 0)
            rank->board->result.trials[i] = trial;
    }
    barrier(rank);
}

/* The job is over when rank 0 is, or when any rank fails. */
static bool await_ranks(pid_t *pids, unsigned count)
{
    int status = 0;
    while (pids[0] > 0 && status == 0) {
        pid_t ended = wait(&status);
        for (unsigned i = 0; i < count; i++)
            if (pids[i] == ended)
                pids[i] = 0;
    }
    if (WIFSIGNALED(status))
        warnx("a rank was ended by a signal: %s", strsignal(WTERMSIG(status)));
    for (unsigned i = 0; i < count; i++)
        if (pids[i] > 0 && kill(pids[i], SIGKILL) == 0)
            waitpid(pids[i], NULL, 0);
    return status == 0;
}

bool measure(const struct pattern *pattern, size_t n, const struct options *options, struct result *result)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) /* some patterns hold hundreds of endpoints */
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED, "out of memory");

    unsigned count = pattern->ranks ? pattern->ranks(n) : 2;
    pid_t pids[RANKS_MAX] = {0};
    fflush(stdout);
    for (unsigned i = 0; i < count; i++) {
        pids[i] = fork();
        require(pids[i] >= 0, "cannot start a rank");
        if (pids[i] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run_rank(
                &(struct rank){
                    .number = i, .count = count, .n = n, .options = options, .board = &shared->board},
                pattern);
            _exit(EXIT_SUCCESS);
        }
    }
    bool succeeded = await_ranks(pids, count);
    *result = shared->board.result;
    munmap(shared, sizeof *shared);
    return succeeded;
}
