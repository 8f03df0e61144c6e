/* Finds the nodes and pairs that stand out. */
#include "mesh.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { SLOW_FACTOR = 4 };

struct cluster {
    const json_t *nodes, *pairs;
    json_t *findings;
    json_t *usual;   /* the configuration that most nodes have, key by key */
    json_t *typical; /* by provider: the median of each figure */
    const char *best_provider;
};

static const char *name_of(const struct cluster *cluster, size_t node)
{
    return member(json_array_get(cluster->nodes, node), "name");
}

__attribute__((format(printf, 4, 5))) static void add_finding(struct cluster *cluster, size_t node,
                                                              const char *kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(cluster->findings, json_pack("{ss ss so}", "node", name_of(cluster, node), "kind",
                                                       kind, "message", json_vsprintf(format, arguments)));
    va_end(arguments);
}

static json_t *configuration_of(const struct cluster *cluster, size_t node)
{
    return json_object_get(json_array_get(cluster->nodes, node), "configuration");
}

static size_t count_nodes_with(const struct cluster *cluster, const char *key)
{
    size_t count = 0;
    for (size_t node = 0; node < json_array_size(cluster->nodes); node++)
        count += json_object_get(configuration_of(cluster, node), key) != NULL;
    return count;
}

/* Among the nodes that have the key. */
static const char *commonest_value(const struct cluster *cluster, const char *key)
{
    json_t *counts = json_object();
    const char *commonest = "";
    for (size_t node = 0; node < json_array_size(cluster->nodes); node++) {
        const char *value = json_string_value(json_object_get(configuration_of(cluster, node), key));
        if (!value)
            continue;
        json_object_set_new(counts, value, json_real(figure(counts, value) + 1));
        if (figure(counts, value) > figure(counts, commonest))
            commonest = value;
    }
    json_decref(counts);
    return commonest;
}

static void compare_configurations(struct cluster *cluster)
{
    const char *key;
    json_t *value;
    for (size_t node = 0; node < json_array_size(cluster->nodes); node++)
        json_object_foreach (configuration_of(cluster, node), key, value) {
            if (!json_object_get(cluster->usual, key))
                json_object_set_new(cluster->usual, key, json_string(commonest_value(cluster, key)));
        }
    for (size_t node = 0; node < json_array_size(cluster->nodes); node++) {
        const char *error = member(json_array_get(cluster->nodes, node), "error");
        if (*error) {
            add_finding(cluster, node, "broken", "cannot open an endpoint: %s", error);
            continue;
        }
        const json_t *overridden = json_object_get(json_array_get(cluster->nodes, node), "overridden");
        json_object_foreach (cluster->usual, key, value) {
            /* A node that lacks a provider lacks its settings too. Only the difference in
             * "providers" is reported. */
            const char *own = json_string_value(json_object_get(configuration_of(cluster, node), key));
            if (own && strcmp(own, json_string_value(value)) != 0)
                add_finding(cluster, node, "differs", "%s is \"%s\", but on most nodes \"%s\"", key, own,
                            json_string_value(value));
            else if (json_object_get(overridden, key) && json_array_size(cluster->nodes) > 1 &&
                     count_nodes_with(cluster, key) == 1)
                add_finding(cluster, node, "differs",
                            "%s is set to \"%s\", but no other node has that setting", key, own);
        }
    }
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(const struct cluster *cluster, const char *provider, const char *key)
{
    double *values = calloc(json_array_size(cluster->pairs), sizeof *values);
    size_t count = 0;
    if (!values)
        exit(command_failed("out of memory"));
    for (size_t i = 0; i < json_array_size(cluster->pairs); i++)
        if (strcmp(member(json_array_get(cluster->pairs, i), "provider"), provider) == 0)
            values[count++] = figure(json_array_get(cluster->pairs, i), key);
    qsort(values, count, sizeof *values, compare_numbers);
    double middle = values[count / 2];
    free(values);
    return middle;
}

/* The expected provider is the first in most nodes' list that any pair used. shm is passed over, since it
 * joins only processes of one host. */
static void learn_what_is_typical(struct cluster *cluster)
{
    const char *order = member(cluster->usual, "providers");
    for (size_t i = 0; i < json_array_size(cluster->pairs); i++) {
        const char *provider = member(json_array_get(cluster->pairs, i), "provider");
        if (!*provider || json_object_get(cluster->typical, provider))
            continue;
        json_object_set_new(cluster->typical, provider,
                            json_pack("{sf sf}", "latency_us", median(cluster, provider, "latency_us"),
                                      "bandwidth_gbs", median(cluster, provider, "bandwidth_gbs")));
        const char *place = strstr(order, provider);
        if (place && strcmp(provider, "shm") != 0 &&
            (!cluster->best_provider || place < strstr(order, cluster->best_provider)))
            cluster->best_provider = provider;
    }
}

/* Each of these describes what is wrong with a pair, or gives NULL. */
typedef json_t *symptom(const struct cluster *cluster, const json_t *pair);

static json_t *unreachable(const struct cluster *cluster, const json_t *pair)
{
    (void)cluster;
    return json_incref(json_object_get(pair, "error"));
}

static json_t *fell_back(const struct cluster *cluster, const json_t *pair)
{
    const char *provider = member(pair, "provider"), *detail = member(pair, "detail");
    bool is_worse = cluster->best_provider && *provider && strcmp(provider, "shm") != 0 &&
                    strcmp(provider, cluster->best_provider) != 0;
    if (!is_worse && !json_is_true(json_object_get(pair, "fell_back")))
        return NULL;
    return json_sprintf("via %s%s%s", provider, *detail ? ": " : "", detail);
}

static json_t *slow(const struct cluster *cluster, const json_t *pair)
{
    const json_t *typical = json_object_get(cluster->typical, member(pair, "provider"));
    double latency = figure(pair, "latency_us"), bandwidth = figure(pair, "bandwidth_gbs");
    double usual_latency = figure(typical, "latency_us"), usual_bandwidth = figure(typical, "bandwidth_gbs");
    if (!typical || *member(pair, "error") ||
        (latency < SLOW_FACTOR * usual_latency && bandwidth * SLOW_FACTOR > usual_bandwidth))
        return NULL;
    return json_sprintf("%.3g us and %.3g GB/s, where %.3g us and %.3g GB/s are usual", latency, bandwidth,
                        usual_latency, usual_bandwidth);
}

/* How a node's pairs stand with one symptom. */
struct tally {
    size_t affected_pairs;
    bool has_healthy_pair, reported;
};

/* One for each node, for free(). */
static struct tally *tally_symptom(const struct cluster *cluster, symptom *describe)
{
    struct tally *tallies = calloc(json_array_size(cluster->nodes), sizeof *tallies);
    if (!tallies)
        exit(command_failed("out of memory"));
    for (size_t i = 0; i < json_array_size(cluster->pairs); i++) {
        const json_t *pair = json_array_get(cluster->pairs, i);
        json_t *description = describe(cluster, pair);
        struct tally *from = &tallies[(size_t)figure(pair, "from")],
                     *to = &tallies[(size_t)figure(pair, "to")];
        if (description) {
            from->affected_pairs++;
            to->affected_pairs++;
        } else if (!*member(pair, "error")) {
            from->has_healthy_pair = to->has_healthy_pair = true;
        }
        json_decref(description);
    }
    return tallies;
}

/* Blames a node if most of its pairs have the symptom, and lists the remaining such pairs singly. A symptom
 * that can come by chance counts only if all of a node's working pairs have it. */
static void look_for(struct cluster *cluster, const char *kind, symptom *describe, bool by_chance)
{
    size_t nodes = json_array_size(cluster->nodes);
    struct tally *tallies = tally_symptom(cluster, describe);
    for (size_t i = 0; i < json_array_size(cluster->pairs); i++) {
        const json_t *pair = json_array_get(cluster->pairs, i);
        json_t *description = describe(cluster, pair);
        if (!description)
            continue;
        size_t ends[] = {(size_t)figure(pair, "from"), (size_t)figure(pair, "to")};
        bool blamed = false;
        for (int side = 0; side < 2; side++) {
            struct tally *tally = &tallies[ends[side]];
            if (2 * tally->affected_pairs < nodes || (by_chance && tally->has_healthy_pair))
                continue;
            if (!tally->reported)
                add_finding(cluster, ends[side], kind, "%zu of its %zu pairs, as with %s: %s",
                            tally->affected_pairs, nodes - 1, name_of(cluster, ends[!side]),
                            json_string_value(description));
            blamed = tally->reported = true;
        }
        if (!blamed && !by_chance)
            add_finding(cluster, ends[0], kind, "its pair with %s: %s", name_of(cluster, ends[1]),
                        json_string_value(description));
        json_decref(description);
    }
    free(tallies);
}

json_t *judge(const json_t *nodes, const json_t *pairs)
{
    struct cluster cluster = {nodes, pairs, json_array(), json_object(), json_object(), NULL};
    compare_configurations(&cluster);
    learn_what_is_typical(&cluster);
    look_for(&cluster, "unreachable", unreachable, false);
    look_for(&cluster, "fell back", fell_back, false);
    look_for(&cluster, "slow", slow, true);
    json_decref(cluster.usual);
    json_decref(cluster.typical);
    return cluster.findings;
}
