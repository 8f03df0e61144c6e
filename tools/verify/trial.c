/* Starts a rule's ranks, watches them and reaches a verdict. This process never opens an endpoint, since
 * some fabrics cannot be opened again after a fork. */
#include "rule.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CONCLUDE(verdict, found, ...)                                                                        \
    ((verdict)->symptom = (found), (void)snprintf((verdict)->detail, DETAIL_SIZE, __VA_ARGS__))

enum { TICK_US = 2000 };

/* After one rank fails, the others get this long to report, since their symptom may be nearer the cause. */
static const double GRACE_SECONDS = 0.3;

struct trial {
    const struct plan *plan;
    const struct rule *rule;
    struct stage *stage;
    pid_t running[MOST_RANKS];
    unsigned long calls[MOST_RANKS];
    double call_began[MOST_RANKS];
};

static void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        perror("transportctl verify: mmap");
        exit(EXIT_FAILURE);
    }
    return memory;
}

/* Forks a child that cannot outlive this process, nor write into its report. */
static pid_t fork_child(void)
{
    pid_t parent = getpid();
    fflush(NULL);
    pid_t child = fork();
    if (child < 0) {
        perror("transportctl verify: fork");
        exit(EXIT_FAILURE);
    }
    if (child == 0 &&
        (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent || dup2(STDERR_FILENO, STDOUT_FILENO) < 0))
        _exit(EXIT_FAILURE);
    return child;
}

struct identity {
    char provider[sizeof((struct plan *)NULL)->provider];
    struct verdict verdict;
};

static void note_first_used_entry(const tp_fact *fact, void *state)
{
    struct identity *identity = state;
    if (fact->kind == TP_FACT_ENTRY && fact->status == TP_OK && fact->provider && !identity->provider[0])
        snprintf(identity->provider, sizeof identity->provider, "%s", fact->provider);
}

/* The library's sentence blames TRANSPORT_PROVIDERS, which only this program has set. */
static void conclude_unusable(struct verdict *verdict, const char *error)
{
    static const char opening[] = "TRANSPORT_PROVIDERS, set in the environment, names ";
    if (strncmp(error, opening, strlen(opening)) == 0) {
        CONCLUDE(verdict, MISBEHAVES, "the command names %s", error + strlen(opening));
        return;
    }
    const char *advice = strstr(error, ". TRANSPORT_PROVIDERS=");
    CONCLUDE(verdict, MISBEHAVES, "%.*s", (int)(advice ? (size_t)(advice - error) : strlen(error)), error);
}

bool identify_provider(struct plan *plan, struct verdict *verdict)
{
    struct identity *identity = shared_memory(sizeof *identity);
    setenv("TRANSPORT_PROVIDERS", plan->subject, 1);
    if (plan->encrypted)
        setenv("TRANSPORT_ENCRYPT", "on", 1);
    pid_t child = fork_child();
    if (child == 0) {
        alarm(plan->watchdog_seconds);
        if (tp_survey(NULL, note_first_used_entry, identity) != TP_OK)
            conclude_unusable(&identity->verdict, tp_last_error());
        else if (!identity->provider[0])
            CONCLUDE(&identity->verdict, MISBEHAVES, "no entry of that name is usable on this host");
        exit(EXIT_SUCCESS);
    }
    int status = 0;
    waitpid(child, &status, 0);
    *verdict = identity->verdict;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        CONCLUDE(verdict, BLOCKS, "opening and closing it took over %u s", plan->watchdog_seconds);
    else if (status)
        CONCLUDE(verdict, CRASHES, "opening and closing it ended the process: %s",
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
    memcpy(plan->provider, identity->provider, sizeof plan->provider);
    munmap(identity, sizeof *identity);
    return verdict->symptom == NO_SYMPTOM;
}

static void note_exit(struct stage *stage, int rank, int status)
{
    struct rank_state *state = &stage->ranks[rank];
    if (state->verdict.symptom || state->doomed || (status == 0 && !state->call))
        return;
    const char *place = state->call ? state->call : "the suite's own code";
    if (WIFSIGNALED(status))
        CONCLUDE(&state->verdict, CRASHES, "rank %d: %s, in %s", rank, strsignal(WTERMSIG(status)), place);
    else
        CONCLUDE(&state->verdict, CRASHES, "rank %d exited with status %d, in %s", rank, WEXITSTATUS(status),
                 place);
    state->verdict_order = stage->verdicts++;
}

/* Returns how many ranks are left. */
static int reap(struct trial *trial)
{
    int left = 0;
    for (int rank = 0; rank < rule_ranks(trial->rule); rank++) {
        int status = 0;
        if (trial->running[rank] && waitpid(trial->running[rank], &status, WNOHANG) > 0) {
            trial->running[rank] = 0;
            note_exit(trial->stage, rank, status);
        }
        left += trial->running[rank] != 0;
    }
    return left;
}

/* Returns the steps that the ranks have taken in all. */
static unsigned long observe(struct trial *trial, double now)
{
    unsigned long steps = 0;
    for (int rank = 0; rank < rule_ranks(trial->rule); rank++) {
        const struct rank_state *state = &trial->stage->ranks[rank];
        if (state->calls != trial->calls[rank]) {
            trial->calls[rank] = state->calls;
            trial->call_began[rank] = now;
        }
        steps += state->steps;
    }
    return steps;
}

static void explain_silence(const struct trial *trial, struct verdict *verdict)
{
    CONCLUDE(verdict, trial->rule->silence ? trial->rule->silence : STALLS, "nothing happened for %u s",
             trial->plan->watchdog_seconds);
    for (int rank = 0; rank < rule_ranks(trial->rule); rank++) {
        const struct rank_state *state = &trial->stage->ranks[rank];
        const char *call = state->call, *after = state->after;
        double inside = seconds_now() - trial->call_began[rank];
        if (!trial->running[rank])
            continue;
        if (call && inside > trial->plan->watchdog_seconds / 2.0 && verdict->symptom != BLOCKS) {
            CONCLUDE(verdict, state->sleeping ? OVERSLEEPS : BLOCKS, "rank %d has been in %s for %.0f s",
                     rank, call, inside);
        } else if (after) {
            size_t used = strlen(verdict->detail);
            snprintf(verdict->detail + used, DETAIL_SIZE - used, "; rank %d is at %s", rank, after);
        }
    }
}

static void watch(struct trial *trial, struct verdict *verdict)
{
    unsigned long steps = 0;
    double last_step = seconds_now(), last_well = last_step;
    while (reap(trial)) {
        usleep(TICK_US);
        double now = seconds_now();
        unsigned long seen = observe(trial, now);
        if (seen != steps)
            last_step = now;
        steps = seen;
        if (trial->stage->verdicts) {
            if (now - last_well > GRACE_SECONDS)
                return;
        } else if (now - last_step > trial->plan->watchdog_seconds) {
            explain_silence(trial, verdict);
            return;
        } else {
            last_well = now;
        }
    }
}

static void take_clearest_verdict(const struct trial *trial, struct verdict *verdict)
{
    unsigned order = 0;
    for (int rank = 0; rank < rule_ranks(trial->rule); rank++) {
        const struct rank_state *state = &trial->stage->ranks[rank];
        enum symptom symptom = state->verdict.symptom;
        if (symptom && (!verdict->symptom || symptom < verdict->symptom ||
                        (symptom == verdict->symptom && state->verdict_order < order))) {
            *verdict = state->verdict;
            order = state->verdict_order;
        }
    }
}

void try_rule(const struct plan *plan, const struct rule *rule, struct verdict *verdict)
{
    struct trial trial = {.plan = plan, .rule = rule, .stage = shared_memory(sizeof(struct stage))};
    for (int rank = 0; rank < rule_ranks(rule); rank++) {
        trial.running[rank] = fork_child();
        if (!trial.running[rank])
            play_rank(plan, rule, trial.stage, rank);
    }
    *verdict = (struct verdict){0};
    watch(&trial, verdict);
    if (!verdict->symptom)
        take_clearest_verdict(&trial, verdict);
    for (int rank = 0; rank < rule_ranks(rule); rank++)
        if (trial.running[rank]) {
            kill(trial.running[rank], SIGKILL);
            waitpid(trial.running[rank], NULL, 0);
        }
    munmap(trial.stage, sizeof(struct stage));
}
