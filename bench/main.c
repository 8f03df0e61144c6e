/* transport-bench: the command line and the report. */
#include <err.h>
#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "bench.h"

enum { EXIT_USAGE = 2, MISALIGNMENT_MAX = 4095 };

/* PATTERN:FIRST-LAST */
struct request {
    const struct pattern *pattern;
    size_t first, last;
};

static const char *const usual[] = {
    "latency:8",  "latency:256",     "touched:4K", "touched:64K",     "touched:1M",      "latency:64K",
    "latency:1M", "latency:16M",     "rate:8",     "rate:256",        "stream:64K",      "stream:4M",
    "match:4096", "unexpected:4096", "both:64K",   "many:3",          "put:8",           "put:1M",
    "get:8",      "get:1M",          "atomic:8",   "idle:128",        "quiet:127",       "connect:128",
    "startup:8",  "overlap:8",       "overlap:1M", "overlap-burst:8", "overlap-recv:1M", "overlap-cold:8"};

static const struct pattern *const tables[] = {message_patterns, overlap_patterns, own_patterns, NULL};

static void print_help(void)
{
    puts("usage: transport-bench [OPTION]... [PATTERN:N | PATTERN:FIRST-LAST]...\n\n"
         "Measures libtransport between processes on this host, pinned to the first CPUs allowed.\n"
         "TRANSPORT_PROVIDERS chooses the route. N may end in K, M or G. A range sweeps the powers of\n"
         "two and the sizes halfway between. Without a pattern, it runs a usual set.\n\n"
         "Each figure is the median trial. \"hop\" is what a cache line then took between the two CPUs:\n"
         "compare only figures whose hop is alike.\n\n"
         "  --allocator    take the buffers from tp_alloc()\n"
         "  --blocking     wait in tp_wait() instead of polling\n"
         "  --json         print JSON, with every trial\n"
         "  --misalign N   start the buffers N bytes into a page\n"
         "  --one-cpu      put every process on one CPU\n"
         "  --thread-safe  open the endpoints with TP_THREAD_SAFE\n"
         "  --trials N     trials for each figure (default 9)\n\n"
         "Patterns:");
    for (const struct pattern *const *table = tables; *table; table++)
        for (const struct pattern *pattern = *table; pattern->name; pattern++)
            printf("  %-17s %-8s %s\n", pattern->name, pattern->unit, pattern->help);
}

/* Reads the number at `text`, which ends the argument unless `rest` is given. */
static size_t parse_number(const char *text, const char **rest, size_t least, size_t most, const char *what)
{
    static const char suffixes[] = "KMG";
    char *end;
    size_t number = strtoull(text, &end, 10);
    const char *suffix = *end ? strchr(suffixes, *end) : NULL;
    int shift = suffix ? 10 * (int)(suffix - suffixes + 1) : 0;
    end += suffix != NULL;
    if (*text < '0' || *text > '9' || (*end && !(rest && *end == '-')) || number > most >> shift ||
        number << shift < least)
        errx(EXIT_USAGE, "%s takes a number from %zu to %zu, not \"%s\"", what, least, most, text);
    if (rest)
        *rest = end;
    return number << shift;
}

static const struct pattern *find_pattern(const char *name, size_t length)
{
    for (const struct pattern *const *table = tables; *table; table++)
        for (const struct pattern *pattern = *table; pattern->name; pattern++)
            if (strlen(pattern->name) == length && strncmp(pattern->name, name, length) == 0)
                return pattern;
    return NULL;
}

static struct request parse_request(const char *text)
{
    size_t length = strcspn(text, ":");
    const struct pattern *pattern = find_pattern(text, length);
    if (!pattern || !text[length])
        errx(EXIT_USAGE, "\"%s\" is not PATTERN:N; --help lists the patterns", text);
    const char *rest;
    size_t first = parse_number(text + length + 1, &rest, pattern->least, pattern->most, pattern->name);
    size_t last = *rest ? parse_number(rest + 1, NULL, first, pattern->most, pattern->name) : first;
    return (struct request){pattern, first, last};
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"allocator", no_argument, NULL, 'a'},
                                          {"blocking", no_argument, NULL, 'b'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"misalign", required_argument, NULL, 'm'},
                                          {"one-cpu", no_argument, NULL, 'o'},
                                          {"thread-safe", no_argument, NULL, 's'},
                                          {"trials", required_argument, NULL, 't'},
                                          {0}};
    struct options options = {.trials = 9};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        options.allocator |= option == 'a';
        options.blocking |= option == 'b';
        options.json |= option == 'j';
        options.one_cpu |= option == 'o';
        options.thread_safe |= option == 's';
        if (option == 'm')
            options.misalignment = parse_number(optarg, NULL, 0, MISALIGNMENT_MAX, "--misalign");
        if (option == 't')
            options.trials = (unsigned)parse_number(optarg, NULL, 1, TRIALS_MAX, "--trials");
        if (option == '?')
            errx(EXIT_USAGE, "--help lists the options");
        if (option == 'h') {
            print_help();
            exit(EXIT_SUCCESS);
        }
    }
    return options;
}

static int compare_trials(const void *left, const void *right)
{
    const struct trial *a = left, *b = right;
    return (a->value > b->value) - (a->value < b->value);
}

/* Appends to `rows`, or prints a line of the table if that is NULL. */
static void report(const struct pattern *pattern, size_t n, struct result *result, unsigned count,
                   json_t *rows)
{
    qsort(result->trials, count, sizeof *result->trials, compare_trials);
    struct trial median = result->trials[count / 2];
    if (!rows) {
        char label[48];
        snprintf(label, sizeof label, "%s:%zu", pattern->name, n);
        printf("%-26s %10.*f %-8s %7.3f  %s", label, median.value < 10 ? 3 : 1, median.value, pattern->unit,
               median.hop_us, result->provider);
        if (result->resident_each > 0)
            printf("(%.0f bytes each)", result->resident_each);
        putchar('\n');
        return;
    }
    json_t *trials = json_array();
    for (const struct trial *trial = result->trials; trial < result->trials + count; trial++)
        json_array_append_new(trials, json_pack("{sf sf}", "value", trial->value, "hop_us", trial->hop_us));
    json_array_append_new(rows, json_pack("{ss sI sf ss sf ss? so* so}", "pattern", pattern->name, "n",
                                          (json_int_t)n, "value", median.value, "unit", pattern->unit,
                                          "hop_us", median.hop_us, "provider",
                                          result->provider[0] ? result->provider : NULL, "bytes_each",
                                          result->resident_each > 0 ? json_real(result->resident_each) : NULL,
                                          "trials", trials));
}

/* 0, 1, 2, 3, 4, 6, 8, 12, 16... */
static size_t next_in_sweep(size_t n)
{
    size_t step = 1;
    while (step * 4 <= n)
        step *= 2;
    return (n / step + 1) * step;
}

static bool run_request(struct request request, struct options options, json_t *rows)
{
    options.allocator |= request.pattern->allocator;
    for (size_t n = request.first;; n = MIN(next_in_sweep(n), request.last)) {
        struct result result;
        if (!measure(request.pattern, n, &options, &result))
            return false;
        report(request.pattern, n, &result, options.trials, rows);
        if (n == request.last)
            return true;
    }
}

int main(int argc, char **argv)
{
    struct options options = parse_options(argc, argv);
    const char *const *requests = optind < argc ? (const char *const *)argv + optind : usual;
    size_t count = optind < argc ? (size_t)(argc - optind) : sizeof usual / sizeof *usual;
    for (size_t i = 0; i < count; i++)
        parse_request(requests[i]);

    json_t *rows = options.json ? json_array() : NULL;
    if (!rows)
        printf("%-26s %10s %-8s %7s  %s\n", "pattern", "median", "unit", "hop us", "provider");
    bool succeeded = true;
    for (size_t i = 0; i < count && succeeded; i++)
        succeeded = run_request(parse_request(requests[i]), options, rows);
    if (rows) {
        json_t *document = json_pack("{ss so}", "version", library_version(), "results", rows);
        json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
        json_decref(document);
        putchar('\n');
    }
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
