/* Finds the nodes and pairs that stand out. */
#include "mesh.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { SLOW_FACTOR = 4 };

struct court {
    const json_t *nodes, *pairs;
    json_t *findings;
    json_t *usual;   /* the configuration that most nodes have, key by key */
    json_t *typical; /* by provider: the median of each figure */
    const char *best_provider;
};

__attribute__((format(printf, 4, 5))) static void find(struct court *court, size_t node, const char *kind,
                                                       const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(court->findings,
                          json_pack("{ss ss so}", "node", member(json_array_get(court->nodes, node), "name"),
                                    "kind", kind, "message", json_vsprintf(format, arguments)));
    va_end(arguments);
}

static json_t *configuration_of(const struct court *court, size_t node)
{
    return json_object_get(json_array_get(court->nodes, node), "configuration");
}

static const char *commonest_value(const struct court *court, const char *key)
{
    json_t *counts = json_object();
    const char *commonest = "";
    for (size_t node = 0; node < json_array_size(court->nodes); node++) {
        const char *value = member(configuration_of(court, node), key);
        json_object_set_new(counts, value, json_real(figure(counts, value) + 1));
        if (figure(counts, value) > figure(counts, commonest))
            commonest = value;
    }
    json_decref(counts);
    return commonest;
}

static void compare_configurations(struct court *court)
{
    const char *key;
    json_t *value;
    for (size_t node = 0; node < json_array_size(court->nodes); node++)
        json_object_foreach(configuration_of(court, node), key, value)
        {
            if (!json_object_get(court->usual, key))
                json_object_set_new(court->usual, key, json_string(commonest_value(court, key)));
        }
    for (size_t node = 0; node < json_array_size(court->nodes); node++) {
        const char *error = member(json_array_get(court->nodes, node), "error");
        if (*error) {
            find(court, node, "broken", "cannot open an endpoint: %s", error);
            continue;
        }
        json_object_foreach(court->usual, key, value)
        {
            /* A provider's settings are absent where the provider is, which "providers" shows. */
            const char *own = json_string_value(json_object_get(configuration_of(court, node), key));
            if (own && strcmp(own, json_string_value(value)) != 0)
                find(court, node, "differs", "%s is \"%s\", but on most nodes \"%s\"", key, own,
                     json_string_value(value));
        }
    }
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(const struct court *court, const char *provider, const char *key)
{
    double *values = calloc(json_array_size(court->pairs), sizeof *values);
    size_t count = 0;
    if (!values)
        exit(command_failed("out of memory"));
    for (size_t i = 0; i < json_array_size(court->pairs); i++)
        if (strcmp(member(json_array_get(court->pairs, i), "provider"), provider) == 0)
            values[count++] = figure(json_array_get(court->pairs, i), key);
    qsort(values, count, sizeof *values, compare_numbers);
    double middle = values[count / 2];
    free(values);
    return middle;
}

/* The best provider is the first of the usual ones that any pair took; shm joins only neighbours. */
static void learn_what_is_typical(struct court *court)
{
    const char *order = member(court->usual, "providers");
    for (size_t i = 0; i < json_array_size(court->pairs); i++) {
        const char *provider = member(json_array_get(court->pairs, i), "provider");
        if (!*provider || json_object_get(court->typical, provider))
            continue;
        json_object_set_new(court->typical, provider,
                            json_pack("{sf sf}", "latency_us", median(court, provider, "latency_us"),
                                      "bandwidth_gbs", median(court, provider, "bandwidth_gbs")));
        const char *place = strstr(order, provider);
        if (place && strcmp(provider, "shm") != 0 &&
            (!court->best_provider || place < strstr(order, court->best_provider)))
            court->best_provider = provider;
    }
}

/* Each of these describes what is wrong with a pair, or gives NULL. */
typedef json_t *symptom(const struct court *court, const json_t *pair);

static json_t *unreachable(const struct court *court, const json_t *pair)
{
    (void)court;
    return json_incref(json_object_get(pair, "error"));
}

static json_t *fell_back(const struct court *court, const json_t *pair)
{
    const char *provider = member(pair, "provider"), *detail = member(pair, "detail");
    bool is_worse = court->best_provider && *provider && strcmp(provider, "shm") != 0 &&
                    strcmp(provider, court->best_provider) != 0;
    if (!is_worse && !json_is_true(json_object_get(pair, "fell_back")))
        return NULL;
    return json_sprintf("via %s%s%s", provider, *detail ? ": " : "", detail);
}

static json_t *slow(const struct court *court, const json_t *pair)
{
    const json_t *typical = json_object_get(court->typical, member(pair, "provider"));
    double latency = figure(pair, "latency_us"), bandwidth = figure(pair, "bandwidth_gbs");
    double usual_latency = figure(typical, "latency_us"), usual_bandwidth = figure(typical, "bandwidth_gbs");
    if (!typical || *member(pair, "error") ||
        (latency < SLOW_FACTOR * usual_latency && bandwidth * SLOW_FACTOR > usual_bandwidth))
        return NULL;
    return json_sprintf("%.3g us and %.3g GB/s, where %.3g us and %.3g GB/s are usual", latency, bandwidth,
                        usual_latency, usual_bandwidth);
}

/* A node is blamed if most of its pairs have the symptom, and the other such pairs are listed singly. One
 * that can come by chance counts only where all of a node's working pairs have it. */
static void look_for(struct court *court, const char *kind, symptom *describe, bool by_chance)
{
    size_t nodes = json_array_size(court->nodes);
    struct {
        size_t pairs;
        bool told, cleared;
    } *tally = calloc(nodes, sizeof *tally);
    if (!tally)
        exit(command_failed("out of memory"));
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < json_array_size(court->pairs); i++) {
            const json_t *pair = json_array_get(court->pairs, i);
            json_t *description = describe(court, pair);
            size_t ends[] = {(size_t)figure(pair, "from"), (size_t)figure(pair, "to")};
            bool blamed = false;
            if (by_chance && !description && !*member(pair, "error"))
                tally[ends[0]].cleared = tally[ends[1]].cleared = true;
            for (int side = 0; description && side < 2; side++) {
                size_t node = ends[side];
                tally[node].pairs += pass == 0;
                if (pass == 0 || tally[node].cleared || 2 * tally[node].pairs < nodes)
                    continue;
                if (!tally[node].told)
                    find(court, node, kind, "%zu of its %zu pairs, as with %s: %s", tally[node].pairs,
                         nodes - 1, member(json_array_get(court->nodes, ends[!side]), "name"),
                         json_string_value(description));
                blamed = tally[node].told = true;
            }
            if (description && pass == 1 && !blamed && !by_chance)
                find(court, ends[0], kind, "its pair with %s: %s",
                     member(json_array_get(court->nodes, ends[1]), "name"), json_string_value(description));
            json_decref(description);
        }
    }
    free(tally);
}

json_t *judge(const json_t *nodes, const json_t *pairs)
{
    struct court court = {nodes, pairs, json_array(), json_object(), json_object(), NULL};
    compare_configurations(&court);
    learn_what_is_typical(&court);
    look_for(&court, "unreachable", unreachable, false);
    look_for(&court, "fell back", fell_back, false);
    look_for(&court, "slow", slow, true);
    json_decref(court.usual);
    json_decref(court.typical);
    return court.findings;
}
