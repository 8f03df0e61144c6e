/* Summing one job. Nothing here grows with the square of its ranks. */
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "report.h"

enum { BUSIEST = 20, MATRIX_SIDE_MAX = 128 };

struct pair {
    int from, to;
    struct volume volume;
};

struct sums {
    const struct folder *folder;
    int size, ranks_per_cell;
    struct route *routes;
    size_t route_count;
    struct pair busiest[BUSIEST];
    uint64_t matrix[MATRIX_SIDE_MAX][MATRIX_SIDE_MAX];
    json_t *incidents; /* by kind and cause */
};

static json_t *json_volume(struct volume volume, const char *unit)
{
    return json_pack("{sI sI}", unit, (json_int_t)volume.count, "bytes", (json_int_t)volume.bytes);
}

static void set_volumes(json_t *object, const struct volume volumes[VOLUMES])
{
    static const char *const names[VOLUMES] = {"sent", "received", "unexpected", "one_sided"};
    for (size_t i = 0; i < VOLUMES; i++)
        json_object_set_new(object, names[i],
                            json_volume(volumes[i], i == ONE_SIDED ? "operations" : "messages"));
}

static json_t *json_time(uint64_t milliseconds)
{
    char text[64] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(milliseconds / 1000)}, &parts))
        strftime(text, sizeof text, "%FT%T", &parts);
    return json_sprintf("%s.%03uZ", text, (unsigned)(milliseconds % 1000));
}

/* ---- Pairs ---- */

static bool is_busier(const struct pair *a, const struct pair *b)
{
    return a->volume.bytes != b->volume.bytes ? a->volume.bytes > b->volume.bytes
                                              : a->volume.count > b->volume.count;
}

static void count_pair(struct sums *sums, const struct pair *pair)
{
    sums->matrix[pair->from / sums->ranks_per_cell][pair->to / sums->ranks_per_cell] += pair->volume.bytes;
    for (size_t i = BUSIEST; i > 0 && is_busier(pair, &sums->busiest[i - 1]); i--) {
        if (i < BUSIEST)
            sums->busiest[i] = sums->busiest[i - 1];
        sums->busiest[i - 1] = *pair;
    }
}

static int by_target(const void *a, const void *b)
{
    return COMPARE(((const struct pair *)a)->to, ((const struct pair *)b)->to);
}

/* A pair may have several flows: one for each endpoint and route. Those to other jobs are left out. */
static void add_pairs(struct sums *sums, struct endpoint *const *endpoints, size_t count)
{
    struct pair *pairs = NULL;
    size_t pair_count = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < endpoints[i]->flow_count; j++) {
            const struct flow *flow = &endpoints[i]->flows[j];
            const struct endpoint *peer = folder_find(sums->folder, flow->id);
            int to = !peer ? flow->rank : peer->job == endpoints[i]->job ? peer->rank : -1;
            if (to < 0 || to >= sums->size)
                continue;
            pairs = grow(pairs, pair_count, sizeof *pairs);
            pairs[pair_count++] = (struct pair){endpoints[i]->rank, to, flow->volume};
        }
    }
    if (pairs)
        qsort(pairs, pair_count, sizeof *pairs, by_target);
    for (size_t i = 0; i < pair_count; i++) {
        if (i + 1 < pair_count && pairs[i + 1].to == pairs[i].to)
            volume_add(&pairs[i + 1].volume, pairs[i].volume);
        else
            count_pair(sums, &pairs[i]);
    }
    free(pairs);
}

static json_t *json_busiest(const struct sums *sums)
{
    json_t *pairs = json_array();
    for (const struct pair *pair = sums->busiest; pair < sums->busiest + BUSIEST && pair->volume.count;
         pair++) {
        json_t *object = json_pack("{si si}", "from", pair->from, "to", pair->to);
        json_object_update_new(object, json_volume(pair->volume, "messages"));
        json_array_append_new(pairs, object);
    }
    return pairs;
}

static json_t *json_matrix(const struct sums *sums)
{
    json_t *rows = json_array();
    int side = (sums->size - 1) / sums->ranks_per_cell + 1;
    for (int from = 0; from < side; from++) {
        json_t *row = json_array();
        for (int to = 0; to < side; to++)
            json_array_append_new(row, json_integer((json_int_t)MIN(sums->matrix[from][to], INT64_MAX)));
        json_array_append_new(rows, row);
    }
    return json_pack("{si so}", "ranks_per_cell", sums->ranks_per_cell, "bytes", rows);
}

/* ---- Routes and incidents ---- */

static void add_route(struct sums *sums, const struct route *route)
{
    struct route *sum = route_named(&sums->routes, &sums->route_count, route->provider);
    sum->peers += route->peers;
    for (size_t i = 0; i < VOLUMES; i++)
        volume_add(&sum->volumes[i], route->volumes[i]);
    for (size_t i = 0; i < SIZE_BITS; i++)
        volume_add(&sum->sizes[i], route->sizes[i]);
}

static json_t *json_routes(const struct sums *sums)
{
    json_t *routes = json_array();
    for (size_t i = 0; i < sums->route_count; i++) {
        const struct route *route = &sums->routes[i];
        json_t *sizes = json_array(), *object = json_pack("{so sI}", "provider", json_text(route->provider),
                                                          "peers", (json_int_t)route->peers);
        set_volumes(object, route->volumes);
        for (size_t bits = 0; bits < SIZE_BITS; bits++) {
            if (route->sizes[bits].count == 0)
                continue;
            json_t *size = json_pack("{sI}", "at_least", (json_int_t)1 << bits >> 1);
            json_object_update_new(size, json_volume(route->sizes[bits], "messages"));
            json_array_append_new(sizes, size);
        }
        json_object_set_new(object, "sizes", sizes);
        json_array_append_new(routes, object);
    }
    return routes;
}

static void add_incident(struct sums *sums, json_t *incident, int rank)
{
    json_t *key = json_sprintf("%s\t%s", member(incident, "kind"), member(incident, "cause")),
           *sum = json_object_get(sums->incidents, json_string_value(key));
    if (sum) {
        json_integer_set(json_object_get(sum, "count"), integer(sum, "count") + integer(incident, "count"));
    } else {
        json_object_set_new(incident, "rank", json_integer(rank));
        json_object_set(sums->incidents, json_string_value(key), incident);
    }
    json_decref(key);
}

static int by_count_falling(const void *a, const void *b)
{
    return COMPARE(integer(*(json_t *const *)b, "count"), integer(*(json_t *const *)a, "count"));
}

static json_t *json_incidents(const struct sums *sums)
{
    json_t **sorted = NULL, *incident, *incidents = json_array();
    const char *key;
    size_t count = 0;
    json_object_foreach (sums->incidents, key, incident) {
        sorted = grow(sorted, count, sizeof(json_t *));
        sorted[count++] = incident;
    }
    if (sorted)
        qsort(sorted, count, sizeof(json_t *), by_count_falling);
    for (size_t i = 0; i < count; i++)
        json_array_append(incidents, sorted[i]);
    free(sorted);
    return incidents;
}

/* ---- Ranks ---- */

/* Sums the endpoints of one process. */
static json_t *add_rank(struct sums *sums, struct endpoint *const *endpoints, size_t count)
{
    const struct endpoint *first = endpoints[0];
    struct volume volumes[VOLUMES] = {0};
    uint64_t changed = 0;
    bool closed = true;
    for (size_t i = 0; i < count; i++) {
        const struct endpoint *endpoint = endpoints[i];
        for (size_t j = 0; j < endpoint->route_count; j++) {
            add_route(sums, &endpoint->routes[j]);
            for (size_t k = 0; k < VOLUMES; k++)
                volume_add(&volumes[k], endpoint->routes[j].volumes[k]);
        }
        FOR_EACH (incident, endpoint->incidents)
            add_incident(sums, incident, endpoint->rank);
        changed = MAX(changed, endpoint->changed);
        closed &= endpoint->closed;
    }
    add_pairs(sums, endpoints, count);
    json_t *rank = json_pack("{si so si sb so}", "rank", first->rank, "host", json_text(first->host), "pid",
                             first->pid, "closed", closed, "changed", json_time(changed));
    set_volumes(rank, volumes);
    return rank;
}

static void add_missing(json_t *missing, int first, int last)
{
    if (first <= last)
        json_array_append_new(missing, json_pack("[ii]", first, last));
}

json_t *sum_job(const struct folder *folder, struct endpoint *const *members, size_t count)
{
    static struct sums sums;
    int size = MAX(members[0]->size, members[count - 1]->rank + 1), next_rank = 0;
    sums = (struct sums){folder, size, (size - 1) / MATRIX_SIDE_MAX + 1, .incidents = json_object()};
    json_t *ranks = json_array(), *missing = json_array();
    uint64_t started = UINT64_MAX, changed = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        for (; end < count && members[end]->process == members[start]->process &&
               members[end]->rank == members[start]->rank;
             end++) {
            started = MIN(started, members[end]->started);
            changed = MAX(changed, members[end]->changed);
        }
        json_array_append_new(ranks, add_rank(&sums, members + start, end - start));
        add_missing(missing, next_rank, members[start]->rank - 1);
        next_rank = members[start]->rank + 1;
    }
    add_missing(missing, next_rank, size - 1);
    json_t *job =
        json_pack("{so si so so so so so so so so}", "name", json_text(members[0]->job_name), "size", size,
                  "started", json_time(started), "changed", json_time(changed), "missing", missing, "routes",
                  json_routes(&sums), "incidents", json_incidents(&sums), "busiest", json_busiest(&sums),
                  "ranks", ranks, "matrix", json_matrix(&sums));
    json_decref(sums.incidents);
    free(sums.routes);
    return job;
}
