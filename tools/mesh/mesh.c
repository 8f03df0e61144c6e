/* transportctl mesh: tries every pair of nodes in a job. */
#include "mesh.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../survey.h"

static const char usage[] =
    "Usage: LAUNCHER... transportctl mesh [--json] [--timeout SECONDS]\n\n"
    "Tries every pair of nodes, and prints a matrix of route, latency and bandwidth. It marks nodes whose\n"
    "configuration differs, that cannot be reached, that fell back to a slower route, or that are slow.\n"
    "Start it with any MPI's mpirun or mpiexec, or with srun --mpi=pmix or --mpi=pmi2. One rank on each\n"
    "host takes part; on a single host, every rank does.\n\n"
    "  --json              print the report as JSON\n"
    "  --timeout SECONDS   how long a pair may be silent (default 10)\n\n"
    "Example: mpirun --map-by ppr:1:node transportctl mesh\n";

enum { PASSES = 3, SECONDS_BETWEEN_PROGRESS_LINES = 2, LONGEST_TIMEOUT = 86400, WIDEST_MATRIX = 16 };

static struct store store;

static _Noreturn void lose_launcher(void)
{
    exit(command_failed("rank %d lost touch with the launcher", store.rank));
}

static void fence(void)
{
    if (!store.fence())
        lose_launcher();
}

/* Takes ownership of the value, and returns once every rank has published its own. */
static void publish(const char *key, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(4));
    if (!text || !store.put(key, text))
        lose_launcher();
    free(text);
    json_decref(value);
    fence();
}

static json_t *fetch(int rank, const char *key)
{
    char *text = store.get(rank, key);
    json_t *value = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    if (!value)
        lose_launcher();
    return value;
}

static void append_to(json_t *configuration, const char *key, const char *text)
{
    const char *earlier = member(configuration, key);
    json_object_set_new(configuration, key, json_sprintf("%s%s%s", earlier, *earlier ? ", " : "", text));
}

/* Adds the names of the settings that are not at their default to `overridden`. */
static json_t *own_configuration(json_t *overridden)
{
    json_t *survey = survey_host(), *item;
    json_t *configuration = json_pack("{ss ss ss ss}", "the version", tp_version(), "providers", "",
                                      "devices", "", "the site files' problem", "");
    size_t i;
    json_array_foreach(json_object_get(survey, "entries"), i, item)
    {
        if (strcmp(member(item, "state"), "usable") != 0)
            continue;
        append_to(configuration, "providers", member(item, "provider"));
        if (*member(item, "device"))
            append_to(configuration, "devices", member(item, "device"));
    }
    FOR_EACH (setting, json_object_get(survey, "settings")) {
        json_object_set_new(configuration, member(setting, "name"), json_string(member(setting, "value")));
        if (strcmp(member(setting, "value"), member(setting, "default")) != 0)
            json_object_set_new(overridden, member(setting, "name"), json_true());
    }
    json_array_foreach(json_object_get(survey, "problems"), i, item)
        append_to(configuration, "the site files' problem", member(item, "message"));
    json_decref(survey);
    return configuration;
}

/* Opens the endpoint, if it can. Gives {"name", "rank"}, and "card" or "error", of each node. */
static json_t *exchange_cards(tp_endpoint **endpoint)
{
    char host[HOST_NAME_MAX + 1] = "", card[TP_CARD_TEXT_SIZE];
    gethostname(host, sizeof host);
    json_t *own = json_pack("{so si}", "name", json_text(host), "rank", store.rank);
    if (tp_open(NULL, endpoint) == TP_OK) {
        tp_card_format(tp_endpoint_card(*endpoint), card);
        json_object_set_new(own, "card", json_string(card));
    } else {
        *endpoint = NULL;
        json_object_set_new(own, "error", json_text(tp_last_error()));
    }
    publish("node", own);

    json_t *ranks = json_array(), *hosts = json_object(), *nodes = json_array(), *node;
    for (int rank = 0; rank < store.ranks; rank++) {
        json_array_append_new(ranks, node = fetch(rank, "node"));
        if (!json_object_get(hosts, member(node, "name"))) {
            json_object_set_new(hosts, member(node, "name"), json_true());
            json_array_append(nodes, node);
        }
    }
    json_decref(hosts);
    if (json_array_size(nodes) > 1) {
        json_decref(ranks);
        return nodes;
    }
    size_t rank;
    json_array_foreach(ranks, rank, node)
        json_object_set_new(node, "name", json_sprintf("%s/%zu", member(node, "name"), rank));
    json_decref(nodes);
    return ranks;
}

/* Keeps the better figures, since a busy moment on a node spoils a whole pass. */
static void measure_again(json_t *pair, tp_endpoint *endpoint, const char *card, double timeout)
{
    double latency = figure(pair, "latency_us"), bandwidth = figure(pair, "bandwidth_gbs");
    json_object_update_new(pair,
                           measure_pair(endpoint, card, figure(pair, "from") < figure(pair, "to"), timeout));
    if (latency > 0 && latency < figure(pair, "latency_us"))
        json_object_set_new(pair, "latency_us", json_real(latency));
    if (bandwidth > figure(pair, "bandwidth_gbs"))
        json_object_set_new(pair, "bandwidth_gbs", json_real(bandwidth));
}

/* This node's pair with each node. One that fails a first round trip gets its "error" at both ends, so that
 * no round waits for it. */
static json_t *list_pairs(tp_endpoint *endpoint, const json_t *nodes, size_t place, double timeout)
{
    const json_t *own = json_array_get(nodes, place);
    json_t *errors = own && endpoint ? try_pairs(endpoint, nodes, place, timeout) : json_object();
    publish("errors", json_incref(errors));
    json_t *pairs = json_array();
    for (size_t other = 0; own && other < json_array_size(nodes); other++) {
        const json_t *node = json_array_get(nodes, other);
        json_t *their_errors = fetch((int)figure(node, "rank"), "errors");
        json_t *error = json_object_get(errors, member(node, "name"));
        if (!error)
            error = json_object_get(their_errors, member(own, "name"));
        json_array_append_new(pairs,
                              json_pack("{si si sO*}", "from", (int)place, "to", (int)other, "error", error));
        json_decref(their_errors);
    }
    json_decref(errors);
    return pairs;
}

/* A round-robin: in round R, node P is paired with node R - P, so no node is in two pairs at once. Returns
 * the results of the pairs that this node led. */
static json_t *measure_pairs(tp_endpoint *endpoint, const json_t *nodes, double timeout)
{
    size_t count = json_array_size(nodes), place = 0;
    while (place < count && figure(json_array_get(nodes, place), "rank") != store.rank)
        place++;
    json_t *all = list_pairs(endpoint, nodes, place, timeout), *led = json_array();
    double reported = seconds_now();
    for (size_t round = 0; round < PASSES * count; round++) {
        size_t other = (round + count - place) % count;
        json_t *pair = json_array_get(all, other);
        const char *card = member(json_array_get(nodes, other), "card");
        if (place < count && other != place && endpoint && *card) {
            if (!*member(pair, "error"))
                measure_again(pair, endpoint, card, timeout);
            if (place < other && round < count)
                json_array_append(led, pair);
        }
        fence();
        if (store.rank == 0 && seconds_now() - reported > SECONDS_BETWEEN_PROGRESS_LINES) {
            fprintf(stderr, "transportctl mesh: %zu of %zu rounds done\n", round + 1, PASSES * count);
            reported = seconds_now();
        }
    }
    json_decref(all);
    return led;
}

static bool is_marked(const json_t *findings, const char *name)
{
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (strcmp(member(json_array_get(findings, i), "node"), name) == 0)
            return true;
    return false;
}

static void print_cell(const json_t *pair, const char *key)
{
    if (!pair || *member(pair, "error"))
        printf(" %9s", pair ? "FAILED" : "-");
    else if (*member(pair, key))
        printf(" %9.9s", member(pair, key));
    else
        printf(" %9.3g", figure(pair, key));
}

/* A wide matrix comes in bands of columns. */
static void print_matrix(const json_t *report, const json_t **grid, const char *title, const char *key)
{
    const json_t *nodes = json_object_get(report, "nodes");
    size_t count = json_array_size(nodes);
    int width = column_width(nodes, "name");
    for (size_t first = 0; first < count; first += WIDEST_MATRIX) {
        size_t end = first + WIDEST_MATRIX < count ? first + WIDEST_MATRIX : count;
        printf("%s\n%*s", title, width + 7, "");
        for (size_t column = first; column < end; column++)
            printf(" %9zu", column + 1);
        for (size_t row = 0; row < count; row++) {
            const char *name = member(json_array_get(nodes, row), "name");
            printf("\n%4zu %-*s %c", row + 1, width, name,
                   is_marked(json_object_get(report, "findings"), name) ? '!' : ' ');
            for (size_t column = first; column < end; column++)
                print_cell(grid[row * count + column], key);
        }
        puts("\n");
    }
}

static void print_report(const json_t *report)
{
    const json_t *findings = json_object_get(report, "findings"), *pairs = json_object_get(report, "pairs"),
                 *item;
    size_t count = json_array_size(json_object_get(report, "nodes")), i;
    const json_t **grid = calloc(count * count, sizeof(json_t *));
    if (!grid)
        exit(command_failed("out of memory"));
    json_array_foreach(pairs, i, item)
    {
        size_t from = (size_t)figure(item, "from"), to = (size_t)figure(item, "to");
        grid[from * count + to] = grid[to * count + from] = item;
    }
    print_matrix(report, grid, "Route", "provider");
    print_matrix(report, grid, "Latency of 8 bytes, in us", "latency_us");
    print_matrix(report, grid, "Bandwidth of 1 MiB, in GB/s", "bandwidth_gbs");
    free(grid);
    json_array_foreach(findings, i, item)
        print_line("! %s: %s: %s", member(item, "node"), member(item, "kind"), member(item, "message"));
    print_line("nodes: %zu, pairs: %zu, findings: %zu", count, json_array_size(pairs),
               json_array_size(findings));
}

static int report_on(json_t *nodes, bool json)
{
    json_t *pairs = json_array(), *node;
    size_t i;
    json_array_foreach(nodes, i, node)
    {
        json_t *results = fetch((int)figure(node, "rank"), "results");
        json_object_del(node, "card");
        json_object_set(node, "configuration", json_object_get(results, "configuration"));
        json_object_set(node, "overridden", json_object_get(results, "overridden"));
        json_array_extend(pairs, json_object_get(results, "pairs"));
        json_decref(results);
    }
    json_t *findings = judge(nodes, pairs);
    FOR_EACH (judged, nodes)
        json_object_del(judged, "overridden");
    json_t *report = json_pack("{sO so so}", "nodes", nodes, "pairs", pairs, "findings", findings);
    int status = json_array_size(findings) ? EXIT_PROBLEM : EXIT_GOOD;
    (json ? print_json : print_report)(report);
    fflush(stdout);
    json_decref(report);
    return status;
}

static int run_mesh(bool json, double timeout)
{
    tp_endpoint *endpoint;
    json_t *overridden = json_object(), *configuration = own_configuration(overridden),
           *nodes = exchange_cards(&endpoint);
    json_t *pairs = measure_pairs(endpoint, nodes, timeout);
    tp_close(endpoint);
    publish("results", json_pack("{so so so}", "configuration", configuration, "overridden", overridden,
                                 "pairs", pairs));
    int status = store.rank == 0 ? report_on(nodes, json) : EXIT_GOOD;
    json_decref(nodes);
    fence();
    return status;
}

int command_mesh(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool json = false;
    double timeout = 10;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        char *end;
        if (option == 'j') {
            json = true;
        } else if (option == 't') {
            timeout = strtod(optarg, &end);
            if (*end || !(timeout >= 0.001 && timeout <= LONGEST_TIMEOUT))
                return command_misused("--timeout takes from 0.001 to %d seconds, not \"%s\"",
                                       LONGEST_TIMEOUT, optarg);
        } else if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_GOOD;
        } else {
            return command_bad_option();
        }
    }
    if (optind < argc)
        return command_misused("it takes no \"%s\"; the launcher goes first, as in: mpirun transportctl mesh",
                               argv[optind]);
    bool launched = store_open_pmi(&store);
#ifdef HAVE_PMIX
    launched = launched || store_open_pmix(&store);
#else
    if (!launched && getenv("PMIX_NAMESPACE"))
        return command_failed("this launcher speaks PMIx: install libpmix-dev and build libtransport again");
#endif
    if (!launched)
        return command_misused(
            "no launcher answers; start it as: mpirun --map-by ppr:1:node transportctl mesh, "
            "or under Slurm: srun --mpi=pmi2 --ntasks-per-node=1 transportctl mesh");
    int status = store.ranks > 1 ? run_mesh(json, timeout) : command_misused("it needs two ranks or more");
    store.close();
    return status;
}
