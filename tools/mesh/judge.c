/* Finds the nodes and pairs that stand out. */
#include "mesh.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { SLOW_FACTOR = 4 };

struct survey {
    const json_t *nodes, *pairs;
    json_t *findings;
    json_t *usual;   /* the configuration that most nodes have, key by key */
    json_t *typical; /* by provider: the median of each figure */
    const char *best_provider;
};

__attribute__((format(printf, 4, 5))) static void find(struct survey *survey, size_t node, const char *kind,
                                                       const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(survey->findings,
                          json_pack("{ss ss so}", "node", member(json_array_get(survey->nodes, node), "name"),
                                    "kind", kind, "message", json_vsprintf(format, arguments)));
    va_end(arguments);
}

static json_t *configuration_of(const struct survey *survey, size_t node)
{
    return json_object_get(json_array_get(survey->nodes, node), "configuration");
}

static const char *commonest_value(const struct survey *survey, const char *key)
{
    json_t *counts = json_object();
    const char *commonest = "";
    for (size_t node = 0; node < json_array_size(survey->nodes); node++) {
        const char *value = member(configuration_of(survey, node), key);
        json_object_set_new(counts, value, json_real(figure(counts, value) + 1));
        if (figure(counts, value) > figure(counts, commonest))
            commonest = value;
    }
    json_decref(counts);
    return commonest;
}

static void compare_configurations(struct survey *survey)
{
    const char *key;
    json_t *value;
    for (size_t node = 0; node < json_array_size(survey->nodes); node++)
        json_object_foreach (configuration_of(survey, node), key, value) {
            if (!json_object_get(survey->usual, key))
                json_object_set_new(survey->usual, key, json_string(commonest_value(survey, key)));
        }
    for (size_t node = 0; node < json_array_size(survey->nodes); node++) {
        const char *error = member(json_array_get(survey->nodes, node), "error");
        if (*error) {
            find(survey, node, "broken", "cannot open an endpoint: %s", error);
            continue;
        }
        json_object_foreach (survey->usual, key, value) {
            /* A node that lacks a provider lacks its settings too. Only the difference in
             * "providers" is reported. */
            const char *own = json_string_value(json_object_get(configuration_of(survey, node), key));
            if (own && strcmp(own, json_string_value(value)) != 0)
                find(survey, node, "differs", "%s is \"%s\", but on most nodes \"%s\"", key, own,
                     json_string_value(value));
        }
    }
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(const struct survey *survey, const char *provider, const char *key)
{
    double *values = calloc(json_array_size(survey->pairs), sizeof *values);
    size_t count = 0;
    if (!values)
        exit(command_failed("out of memory"));
    for (size_t i = 0; i < json_array_size(survey->pairs); i++)
        if (strcmp(member(json_array_get(survey->pairs, i), "provider"), provider) == 0)
            values[count++] = figure(json_array_get(survey->pairs, i), key);
    qsort(values, count, sizeof *values, compare_numbers);
    double middle = values[count / 2];
    free(values);
    return middle;
}

/* The expected provider is the first in most nodes' list that any pair used. shm is passed over, since it
 * joins only processes of one host. */
static void learn_what_is_typical(struct survey *survey)
{
    const char *order = member(survey->usual, "providers");
    for (size_t i = 0; i < json_array_size(survey->pairs); i++) {
        const char *provider = member(json_array_get(survey->pairs, i), "provider");
        if (!*provider || json_object_get(survey->typical, provider))
            continue;
        json_object_set_new(survey->typical, provider,
                            json_pack("{sf sf}", "latency_us", median(survey, provider, "latency_us"),
                                      "bandwidth_gbs", median(survey, provider, "bandwidth_gbs")));
        const char *place = strstr(order, provider);
        if (place && strcmp(provider, "shm") != 0 &&
            (!survey->best_provider || place < strstr(order, survey->best_provider)))
            survey->best_provider = provider;
    }
}

/* Each of these describes what is wrong with a pair, or gives NULL. */
typedef json_t *symptom(const struct survey *survey, const json_t *pair);

static json_t *unreachable(const struct survey *survey, const json_t *pair)
{
    (void)survey;
    return json_incref(json_object_get(pair, "error"));
}

static json_t *fell_back(const struct survey *survey, const json_t *pair)
{
    const char *provider = member(pair, "provider"), *detail = member(pair, "detail");
    bool is_worse = survey->best_provider && *provider && strcmp(provider, "shm") != 0 &&
                    strcmp(provider, survey->best_provider) != 0;
    if (!is_worse && !json_is_true(json_object_get(pair, "fell_back")))
        return NULL;
    return json_sprintf("via %s%s%s", provider, *detail ? ": " : "", detail);
}

static json_t *slow(const struct survey *survey, const json_t *pair)
{
    const json_t *typical = json_object_get(survey->typical, member(pair, "provider"));
    double latency = figure(pair, "latency_us"), bandwidth = figure(pair, "bandwidth_gbs");
    double usual_latency = figure(typical, "latency_us"), usual_bandwidth = figure(typical, "bandwidth_gbs");
    if (!typical || *member(pair, "error") ||
        (latency < SLOW_FACTOR * usual_latency && bandwidth * SLOW_FACTOR > usual_bandwidth))
        return NULL;
    return json_sprintf("%.3g us and %.3g GB/s, where %.3g us and %.3g GB/s are usual", latency, bandwidth,
                        usual_latency, usual_bandwidth);
}

/* Blames a node if most of its pairs have the symptom, and lists the remaining such pairs singly. A symptom
 * that can come by chance counts only if all of a node's working pairs have it. */
static void look_for(struct survey *survey, const char *kind, symptom *describe, bool by_chance)
{
    size_t nodes = json_array_size(survey->nodes);
    struct {
        size_t pairs;
        bool told, cleared;
    } *tally = calloc(nodes, sizeof *tally);
    if (!tally)
        exit(command_failed("out of memory"));
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < json_array_size(survey->pairs); i++) {
            const json_t *pair = json_array_get(survey->pairs, i);
            json_t *description = describe(survey, pair);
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
                    find(survey, node, kind, "%zu of its %zu pairs, as with %s: %s", tally[node].pairs,
                         nodes - 1, member(json_array_get(survey->nodes, ends[!side]), "name"),
                         json_string_value(description));
                blamed = tally[node].told = true;
            }
            if (description && pass == 1 && !blamed && !by_chance)
                find(survey, ends[0], kind, "its pair with %s: %s",
                     member(json_array_get(survey->nodes, ends[1]), "name"), json_string_value(description));
            json_decref(description);
        }
    }
    free(tally);
}

json_t *judge(const json_t *nodes, const json_t *pairs)
{
    struct survey survey = {nodes, pairs, json_array(), json_object(), json_object(), NULL};
    compare_configurations(&survey);
    learn_what_is_typical(&survey);
    look_for(&survey, "unreachable", unreachable, false);
    look_for(&survey, "fell back", fell_back, false);
    look_for(&survey, "slow", slow, true);
    json_decref(survey.usual);
    json_decref(survey.typical);
    return survey.findings;
}
