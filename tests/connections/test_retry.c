/* The retry policy, driven by a simulated clock and simulated peers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "connections/retry.h"

enum { TIMEOUT_MS = 30000, CONNECTS = 100000 };
static const uint64_t TIMEOUT = TIMEOUT_MS * MILLISECOND, ROUND_TRIP = 100 * MICROSECOND;

/* What an address does until `recovers_at`. From then on it welcomes us. */
enum behaviour { HANGS_UP, IS_BUSY, TAKES_AND_WAITS, IS_SILENT, REFUSES };

struct address {
    struct attempt_state attempt;
    enum behaviour behaviour;
    uint64_t recovers_at, answer_time;
    unsigned tries;
};

struct simulation {
    struct address addresses[2];
    unsigned count, seed;
    bool reconnecting, after_silence;
    uint64_t suspended_at, suspended_for;
    uint64_t now;
    struct attempt_state *chosen;
};

static void advance_address(struct retry_policy *policy, struct address *address, uint64_t now)
{
    static const int outcomes[] = {
        [HANGS_UP] = TP_ERR_PEER_CLOSED, [IS_BUSY] = TP_RETRY, [REFUSES] = TP_ERR_PEER_DEAD};
    struct attempt_state *attempt = &address->attempt;
    if (attempt->stage == ATTEMPT_HELLO_SENT && now >= address->answer_time) {
        bool recovered = now >= address->recovers_at;
        attempt->reached =
            recovered || address->behaviour == HANGS_UP || address->behaviour == TAKES_AND_WAITS;
        address->answer_time = recovered ? NEVER : address->recovers_at;
        if (recovered)
            attempt->stage = ATTEMPT_WELCOMED;
        else if (outcomes[address->behaviour] != TP_OK)
            retry_after_failure(policy, attempt, outcomes[address->behaviour], now);
    }
    if (retry_is_due(policy, attempt, now)) {
        attempt->stage = ATTEMPT_HELLO_SENT;
        address->answer_time = now + ROUND_TRIP;
        address->tries++;
    }
}

/* Runs until the policy proposes or gives up. It evaluates only when the policy or the network asks for it.
 */
static enum retry_decision simulate(struct simulation *run)
{
    struct retry_policy policy;
    retry_init(&policy, TIMEOUT_MS, run->seed);
    policy.reconnecting = run->reconnecting;
    if (run->after_silence)
        retry_after_silence(&policy);
    for (unsigned i = 0; i < run->count; i++) {
        run->addresses[i].attempt = (struct attempt_state){.order = i, .payload = true, .same_host = true};
        TAILQ_INSERT_TAIL(&policy.attempts, &run->addresses[i].attempt, entry);
    }
    for (;;) {
        uint64_t next = NEVER;
        retry_begin(&policy, run->now);
        for (struct address *address = run->addresses; address < run->addresses + run->count; address++) {
            advance_address(&policy, address, run->now);
            if (address->attempt.stage == ATTEMPT_HELLO_SENT)
                next = MIN(next, address->answer_time);
        }
        enum retry_decision decision = retry_decide(&policy, run->now, &run->chosen);
        if (decision != RETRY_WAIT && decision != RETRY_PING)
            return decision;
        if (decision == RETRY_PING) {
            policy.pongs++;
            next = run->now + PING_INTERVAL;
        } else {
            next = MIN(next, policy.wake_time);
        }
        assert_true(next != NEVER && next > run->now); /* neither a hang nor a busy loop */
        run->now =
            run->now <= run->suspended_at && next > run->suspended_at ? next + run->suspended_for : next;
    }
}

static void a_peer_that_recovers_in_time_is_always_reached(void **state)
{
    unsigned seed = 1;
    (void)state;
    for (int i = 0; i < CONNECTS; i++) {
        enum behaviour behaviour = rand_r(&seed) % REFUSES;
        uint64_t outage = rand_r(&seed) % (TIMEOUT_MS * 9 / 10) * MILLISECOND;
        struct simulation run = {
            {{.behaviour = behaviour, .recovers_at = outage}}, 1, rand_r(&seed), .reconnecting = i % 2};
        assert_int_equal(simulate(&run), RETRY_PROPOSE);
        /* A peer that says it is busy is asked less often as time goes on. */
        assert_in_range(run.now - outage, 0, 300 * MILLISECOND + (behaviour == IS_BUSY ? outage / 6 : 0));
        assert_in_range(run.addresses[0].tries, 1, 10 + outage / (125 * MILLISECOND));
    }
}

static void a_busy_peer_is_waited_for_without_limit(void **state)
{
    (void)state;
    for (enum behaviour behaviour = IS_BUSY; behaviour <= TAKES_AND_WAITS; behaviour++) {
        struct simulation run = {{{.behaviour = behaviour, .recovers_at = 1000 * TIMEOUT}}, .count = 1};
        assert_int_equal(simulate(&run), RETRY_PROPOSE);
    }
}

static void silence_and_endless_hang_ups_end_within_the_timeout(void **state)
{
    (void)state;
    for (int i = 0; i < 1000; i++) {
        struct simulation run = {
            {{.behaviour = i & 1 ? IS_SILENT : HANGS_UP, .recovers_at = NEVER}}, 1, i, .reconnecting = i & 2};
        assert_int_equal(simulate(&run), RETRY_UNREACHABLE);
        assert_in_range(run.now, TIMEOUT * 9 / 10, TIMEOUT);
    }
}

/* A link's silence is noticed after a sixth of the timeout at the earliest, and a third at the latest. */
static void an_outage_of_five_sixths_of_the_timeout_is_survived(void **state)
{
    (void)state;
    for (int lasting = 0; lasting <= 1; lasting++) {
        struct simulation run = {{{.behaviour = IS_SILENT, .recovers_at = lasting ? NEVER : TIMEOUT * 4 / 6}},
                                 1,
                                 .reconnecting = true,
                                 .after_silence = true};
        assert_int_equal(simulate(&run), lasting ? RETRY_UNREACHABLE : RETRY_PROPOSE);
        assert_in_range(run.now, TIMEOUT * 4 / 6, TIMEOUT * 3 / 4);
    }
}

static void a_refusal_is_a_death_only_of_a_peer_that_had_a_link(void **state)
{
    (void)state;
    for (int linked = 0; linked <= 1; linked++) {
        struct simulation run = {{{.behaviour = REFUSES, .recovers_at = NEVER}}, 1, .reconnecting = linked};
        assert_int_equal(simulate(&run), linked ? RETRY_PEER_DEAD : RETRY_UNREACHABLE);
        assert_int_equal(run.now, ROUND_TRIP);
    }
}

static void time_spent_suspended_does_not_count(void **state)
{
    struct simulation run = {{{.behaviour = IS_SILENT, .recovers_at = 10 * TIMEOUT + TIMEOUT / 2}},
                             1,
                             .suspended_at = SECOND,
                             .suspended_for = 10 * TIMEOUT};
    (void)state;
    assert_int_equal(simulate(&run), RETRY_PROPOSE);
}

static void a_better_route_may_lag_but_not_for_ever(void **state)
{
    (void)state;
    for (int lost = 0; lost <= 1; lost++) {
        struct simulation run = {{{.behaviour = IS_SILENT, .recovers_at = lost ? NEVER : SECOND}},
                                 .count = 2};
        assert_int_equal(simulate(&run), RETRY_PROPOSE);
        assert_ptr_equal(run.chosen, &run.addresses[lost].attempt);
        assert_in_range(run.now, SECOND, 3 * SECOND);
    }
}

static void ranks_that_fail_together_spread_out(void **state)
{
    enum { RANKS = 1000, SLOTS = 300 };
    unsigned in_millisecond[SLOTS] = {0};
    (void)state;
    for (unsigned rank = 0; rank < RANKS; rank++) {
        struct simulation run = {
            {{.behaviour = HANGS_UP, .recovers_at = 2 * SECOND}}, 1, .seed = rank * 7919};
        assert_int_equal(simulate(&run), RETRY_PROPOSE);
        assert_in_range(++in_millisecond[(run.now - 2 * SECOND) / MILLISECOND], 1, RANKS / 40);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_peer_that_recovers_in_time_is_always_reached),
                                       cmocka_unit_test(a_busy_peer_is_waited_for_without_limit),
                                       cmocka_unit_test(silence_and_endless_hang_ups_end_within_the_timeout),
                                       cmocka_unit_test(an_outage_of_five_sixths_of_the_timeout_is_survived),
                                       cmocka_unit_test(a_refusal_is_a_death_only_of_a_peer_that_had_a_link),
                                       cmocka_unit_test(time_spent_suspended_does_not_count),
                                       cmocka_unit_test(a_better_route_may_lag_but_not_for_ever),
                                       cmocka_unit_test(ranks_that_fail_together_spread_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
