/* Whom `transportctl mesh` blames, in clusters with fabrics that a test cannot lay out. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "tools/mesh/mesh.h"

enum { NODES = 5, ANY = -1 };

int command_failed(const char *format, ...)
{
    fail_msg("%s", format);
    return EXIT_PROBLEM;
}

int command_bad_option(void)
{
    return EXIT_USAGE;
}

/* All pairs are on verbs, but those of `odd` with `other` have the fields in `change`. */
static void expect(int odd, int other, const char *change, const char *node, const char *kind)
{
    json_t *nodes = json_array(), *pairs = json_array();
    for (int to = 0; to < NODES; to++) {
        json_array_append_new(nodes, json_pack("{so s{ss}}", "name", json_sprintf("n%d", to), "configuration",
                                               "providers", "shm, verbs-ucm, sockets"));
        for (int from = 0; from < to; from++) {
            json_t *pair = json_pack("{si si ss sf sf}", "from", from, "to", to, "provider", "verbs-ucm",
                                     "latency_us", 1.0, "bandwidth_gbs", 10.0);
            if (other == ANY ? from == odd || to == odd : from == odd && to == other)
                json_object_update_new(pair, json_loads(change, 0, NULL));
            json_array_append_new(pairs, pair);
        }
    }
    json_t *findings = judge(nodes, pairs);
    assert_int_equal(json_array_size(findings), node ? 1 : 0);
    if (node) {
        assert_string_equal(member(json_array_get(findings, 0), "node"), node);
        assert_string_equal(member(json_array_get(findings, 0), "kind"), kind);
    }
    json_decref(findings);
    json_decref(pairs);
    json_decref(nodes);
}

static void a_node_is_blamed_and_not_its_partners(void **state)
{
    (void)state;
    expect(2, ANY, "{\"provider\": \"sockets\", \"latency_us\": 20}", "n2", "fell back");
    expect(4, ANY, "{\"fell_back\": true}", "n4", "fell back");
    expect(3, ANY, "{\"latency_us\": 5}", "n3", "slow");
    expect(0, ANY, "{\"bandwidth_gbs\": 2}", "n0", "slow");
    expect(1, ANY, "{\"error\": \"no route\"}", "n1", "unreachable");
}

static void a_single_pair_counts_unless_it_is_only_slow(void **state)
{
    (void)state;
    expect(1, 3, "{\"error\": \"no route\"}", "n1", "unreachable");
    expect(1, 3, "{\"provider\": \"sockets\"}", "n1", "fell back");
    expect(1, 3, "{\"latency_us\": 50}", NULL, NULL);
    expect(1, 3, "{\"provider\": \"shm\"}", NULL, NULL);
}

/* Only the last node has verbs. `overridden` is its list of the settings that are not at their default. */
static json_t *judge_extra_provider(const char *overridden)
{
    json_t *nodes = json_array(), *pairs = json_array();
    for (int i = 0; i < NODES - 1; i++)
        json_array_append_new(
            nodes, json_pack("{ss s{ss}}", "name", "plain", "configuration", "providers", "sockets"));
    json_array_append_new(nodes, json_pack("{ss s{ss ss ss} so}", "name", "odd", "configuration", "providers",
                                           "verbs, sockets", "DEPTH", "4", "MTU", "1024", "overridden",
                                           json_loads(overridden, 0, NULL)));
    json_t *findings = judge(nodes, pairs);
    json_decref(pairs);
    json_decref(nodes);
    return findings;
}

static void an_extra_provider_is_one_finding(void **state)
{
    (void)state;
    json_t *findings = judge_extra_provider("{}");
    assert_int_equal(json_array_size(findings), 1);
    json_decref(findings);
    findings = judge_extra_provider("{\"MTU\": true}");
    assert_int_equal(json_array_size(findings), 2);
    assert_string_equal(member(json_array_get(findings, 1), "message"),
                        "MTU is set to \"1024\", but no other node has that setting");
    json_decref(findings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_node_is_blamed_and_not_its_partners),
                                       cmocka_unit_test(a_single_pair_counts_unless_it_is_only_slow),
                                       cmocka_unit_test(an_extra_provider_is_one_finding)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
