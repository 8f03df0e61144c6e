/* Choosing, by measurement, among methods that do the same job: for where the fastest depends on the CPUs,
 * their distance or the peer's habits, and may change while a job runs. All of it is inline.
 *
 * A chooser works in rounds. Each method first gets a short trial; then the cheapest is used for a long run.
 * Runs double in length while the same method wins, so losers are retried more and more seldom.
 *
 *     unsigned method = tp_choose(&port_wide_choice, &link->chooser, length);
 *     ...do the work, and time it...
 *     tp_cost_update(&link->chooser.cost[method], nanoseconds, length);
 */
#ifndef TRANSPORT_CHOOSER_H
#define TRANSPORT_CHOOSER_H

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define TP_METHODS_MAX 3

/* What is chosen among, and how often each method was taken. Many choosers share one. Lengths of trials and
 * runs are in the unit of tp_choose()'s `amount`: bytes, say, or operations. */
typedef struct tp_choice {
    /* The methods' names, then NULL. The first method is used until any has been timed. */
    const char *names[TP_METHODS_MAX + 1];
    uint64_t trial;
    uint64_t shortest_run, longest_run;
    unsigned fixed; /* 0, or 1 plus the method that tp_choice_fix() named */
    uint64_t taken[TP_METHODS_MAX];
} tp_choice;

/* What has been measured for one peer. It starts zeroed. */
typedef struct tp_chooser {
    uint32_t cost[TP_METHODS_MAX]; /* picoseconds a byte; 0 until the method is timed */
    uint8_t stage;                 /* the method on trial, or the number of methods during the run */
    uint8_t winner;                /* of the previous round */
    uint8_t doublings;             /* of the run's length */
    bool in_trial;                 /* the latest choice needs timing; for the others that is optional */
    uint64_t done;                 /* in this stage */
} tp_chooser;

/* Applies the value of a TP_SETTING_WORD: a method's name, or "auto". */
static inline void tp_choice_fix(tp_choice *choice, const char *value)
{
    choice->fixed = 0;
    for (unsigned method = 0; choice->names[method]; method++) {
        if (strcasecmp(value, choice->names[method]) == 0)
            choice->fixed = method + 1;
    }
}

/* Writes the counts, as in "copy 12, zero-copy 340". Returns false if no choice was ever made. */
static inline bool tp_choice_describe(const tp_choice *choice, char *text, size_t size)
{
    bool any = false;
    size_t used = 0;
    for (unsigned method = 0; choice->names[method] && used < size; method++) {
        used += (size_t)snprintf(text + used, size - used, "%s%s %" PRIu64, method ? ", " : "",
                                 choice->names[method], choice->taken[method]);
        any = any || choice->taken[method];
    }
    return any;
}

/* Adds one timing of `length` bytes, which is not 0, to a cost. Work can be held up for any time but is never
 * fast by accident, so the cost falls quickly and rises slowly. */
static inline void tp_cost_update(uint32_t *cost, uint64_t nanoseconds, size_t length)
{
    uint64_t before = *cost, sample = nanoseconds * 1000 / length + 1;
    uint64_t ceiling = before && before < UINT32_MAX / 16 ? 3 * before : UINT32_MAX / 4;
    if (sample > ceiling)
        sample = ceiling;
    *cost = (uint32_t)(!before           ? sample
                       : sample < before ? (before + 3 * sample) / 4
                                         : (3 * before + sample) / 4);
}

/* The method with the lowest cost so far. */
static inline unsigned tp_chooser_best(const tp_chooser *chooser)
{
    unsigned best = 0;
    for (unsigned method = 1; method < TP_METHODS_MAX; method++) {
        if (chooser->cost[method] && (!chooser->cost[best] || chooser->cost[method] < chooser->cost[best]))
            best = method;
    }
    return best;
}

/* Returns the method for the next `amount` of work, and counts it. */
static inline unsigned tp_choose(tp_choice *choice, tp_chooser *chooser, uint64_t amount)
{
    if (choice->fixed) {
        choice->taken[choice->fixed - 1]++;
        return choice->fixed - 1;
    }
    chooser->in_trial = choice->names[chooser->stage] != NULL;
    unsigned method = chooser->in_trial ? chooser->stage : tp_chooser_best(chooser);
    choice->taken[method]++;
    if (!chooser->in_trial && method != chooser->winner) {
        chooser->winner = (uint8_t)method;
        chooser->doublings = 0;
    }
    uint64_t length = chooser->in_trial ? choice->trial : choice->shortest_run << chooser->doublings;
    chooser->done += amount;
    if (chooser->done >= length) {
        chooser->done = 0;
        chooser->stage = (uint8_t)(chooser->in_trial ? chooser->stage + 1 : 0);
        if (!chooser->in_trial && length < choice->longest_run)
            chooser->doublings++;
    }
    return method;
}

#endif
