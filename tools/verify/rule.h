/* A rule of the conformance suite, and how one is tried. */
#ifndef VERIFY_RULE_H
#define VERIFY_RULE_H

#include "../clock.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>
#include <transport.h>

enum { MOST_RANKS = 4, DETAIL_SIZE = 1536 };

/* How a rule was broken. When the ranks disagree, the first in this list is reported. */
#define SYMPTOMS(X)                                                                                          \
    X(CORRUPTS, "corrupts")                                                                                  \
    X(REORDERS, "reorders")                                                                                  \
    X(REPEATS, "repeats")                                                                                    \
    X(DROPS, "drops")                                                                                        \
    X(CRASHES, "crashes")                                                                                    \
    X(BLOCKS, "blocks")                                                                                      \
    X(OVERSLEEPS, "oversleeps")                                                                              \
    X(MISBEHAVES, "misbehaves")                                                                              \
    X(STALLS, "stalls")

enum symptom {
    NO_SYMPTOM,
#define SYMPTOM_ENUMERATOR(name, text) name,
    SYMPTOMS(SYMPTOM_ENUMERATOR)
#undef SYMPTOM_ENUMERATOR
};

struct verdict {
    enum symptom symptom;
    char detail[DETAIL_SIZE];
};

struct side;

struct rule {
    const char *name;
    const char *promise;
    void (*play)(struct side *side); /* runs in every rank */
    int ranks;                       /* 0 means two */
    bool basic;                      /* if it is broken, the later rules would tell nothing */
    bool starts_unopened;            /* the ranks start with no endpoint; otherwise open and connected */
    /* The rule needs a rank that does nothing between its calls. A progress thread would drain the link,
     * answer for the rank, or cover up a provider that fails to send or to wake. */
    bool without_thread;
    unsigned endpoint_flags, first_rank_flags; /* for every endpoint, and for rank 0 besides */
    enum symptom gap;     /* what a gap in the library's own numbering means, when that is not DROPS */
    enum symptom silence; /* what it means if nothing happens any more, when that is not STALLS */
};

/* Each list ends with a NULL name. */
extern const struct rule link_rules[], size_rules[], send_rules[], matching_rules[], model_rules[],
    waiting_rules[], memory_rules[], one_sided_rules[], peer_rules[];

struct plan {
    const char *subject; /* a provider, an entry or a module's path */
    char provider[32];   /* the provider that every route must have */
    uint64_t seed;
    bool small;
    bool encrypted; /* every link must be encrypted */
    unsigned watchdog_seconds;
};

/* What one rank shows to the others and to the watchdog. Its strings are literals, so they are at the
 * same address in every rank. */
struct rank_state {
    tp_card card;
    pid_t pid;
    _Atomic(const char *) call;  /* the library call under way, or NULL */
    _Atomic(const char *) after; /* the latest operation posted or awaited */
    atomic_bool sleeping;        /* that call may sleep until the peer acts */
    atomic_bool doomed;          /* the rule kills this rank */
    atomic_ulong calls, steps;   /* calls begun; things achieved */
    atomic_uint meetings;
    struct verdict verdict;
    unsigned verdict_order;
};

/* Memory shared by the ranks of one trial, through which they act in step without the library. */
struct stage {
    struct rank_state ranks[MOST_RANKS];
    size_t frame_size, eager_limit; /* as rank 0 sees them, so that all ranks pick the same lengths */
    atomic_uint verdicts;
    atomic_ullong notes[MOST_RANKS]; /* for the rule's own use */
};

/* Fills in plan->provider, or says why the subject is of no use. */
bool identify_provider(struct plan *plan, struct verdict *verdict);

/* Runs a rule in new processes, under the watchdog. */
void try_rule(const struct plan *plan, const struct rule *rule, struct verdict *verdict);

/* The life of one of those processes. */
_Noreturn void play_rank(const struct plan *plan, const struct rule *rule, struct stage *stage, int rank);

static inline int rule_ranks(const struct rule *rule)
{
    return rule->ranks ? rule->ranks : 2;
}

#endif
