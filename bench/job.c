/* Forking a job's ranks. */
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

enum { CPUS_MAX = 1 << 16 };

/* Rank 0 has the first allowed CPU to itself; the others take turns at the rest. */
static void pin(struct rank *rank)
{
    size_t size = CPU_ALLOC_SIZE(CPUS_MAX);
    cpu_set_t *cpus = CPU_ALLOC(CPUS_MAX);
    require(cpus && sched_getaffinity(0, size, cpus) == 0, "cannot read the allowed CPUs");
    unsigned others = (unsigned)CPU_COUNT_S(size, cpus) - 1;
    rank->cpu_shared = rank->options->one_cpu || others == 0;
    unsigned skip = rank->cpu_shared || rank->number == 0 ? 0 : 1 + (rank->number - 1) % others;
    size_t cpu = 0;
    while (!CPU_ISSET_S(cpu, size, cpus) || skip-- > 0)
        cpu++;
    CPU_ZERO_S(size, cpus);
    CPU_SET_S(cpu, size, cpus);
    require(sched_setaffinity(0, size, cpus) == 0, "cannot pin a rank to its CPU");
    CPU_FREE(cpus);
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
    struct board *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(board != MAP_FAILED, "out of memory");

    unsigned count = pattern->ranks ? pattern->ranks(n) : 2;
    pid_t pids[RANKS_MAX] = {0};
    fflush(stdout);
    for (unsigned i = 0; i < count; i++) {
        pids[i] = fork();
        require(pids[i] >= 0, "cannot start a rank");
        if (pids[i] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            struct rank rank = {.number = i, .count = count, .n = n, .options = options, .board = board};
            pin(&rank);
            run_rank(&rank, pattern);
            _exit(EXIT_SUCCESS);
        }
    }
    bool succeeded = await_ranks(pids, count);
    *result = board->result;
    munmap(board, sizeof *board);
    return succeeded;
}
