/* transportctl verify: picks the rules, tries each and reports. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "../commands.h"
#include "../output.h"
#include "rule.h"

enum { WATCHDOG_SECONDS = 20, SMALL_WATCHDOG_SECONDS = 60, LONGEST_WATCHDOG_SECONDS = 86400 };

static const char usage[] =
    "Usage: transportctl verify [OPTION...] NAME|PATH\n"
    "       transportctl verify --list [--json]\n\n"
    "Runs the conformance suite between processes on this host, over one provider, site-file entry or\n"
    "module. For each rule that is broken it tells how: the provider corrupts, reorders, repeats, drops,\n"
    "crashes, blocks, oversleeps, misbehaves or stalls.\n\n"
    "  --encrypt            set TRANSPORT_ENCRYPT=on, and check that every link is encrypted\n"
    "  --list               list the rules\n"
    "  --rules NAME,...     try only these\n"
    "  --seed N             for the random choices (default 1)\n"
    "  --small              less traffic and more patience, for emulated machines\n"
    "  --watchdog SECONDS   how long a rule may make no progress (default 20; 60 with --small)\n"
    "  --json               print the report as JSON\n";

static const struct rule *const groups[] = {link_rules,     size_rules,      send_rules,
                                            matching_rules, model_rules,     waiting_rules,
                                            memory_rules,   one_sided_rules, peer_rules};

static const char *const symptom_names[] = {
#define SYMPTOM_NAME(name, text) [name] = (text),
    SYMPTOMS(SYMPTOM_NAME)
#undef SYMPTOM_NAME
};

struct request {
    struct plan plan;
    bool json, list;
    json_t *picked; /* an object whose keys name rules; empty for all */
};

/* The rules in their order; NULL past the last. */
static const struct rule *rule_at(size_t index)
{
    for (size_t group = 0; group < sizeof groups / sizeof(void *); group++)
        for (const struct rule *rule = groups[group]; rule->name; rule++)
            if (index-- == 0)
                return rule;
    return NULL;
}

static bool pick_rules(struct request *request, char *names)
{
    for (const char *name; (name = strsep(&names, ","));) {
        size_t index = 0;
        while (rule_at(index) && strcmp(rule_at(index)->name, name) != 0)
            index++;
        if (!rule_at(index)) {
            command_misused("there is no rule \"%s\"; --list names them", name);
            return false;
        }
        json_object_set_new(request->picked, name, json_true());
    }
    return true;
}

static bool read_number(const char *option, uint64_t least, uint64_t most, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(optarg, &end, 10);
    if (!errno && end != optarg && !*end && *number >= least && *number <= most)
        return true;
    command_misused("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", option, least,
                    most, optarg);
    return false;
}

/* Returns -1 to go on, or else the exit status. */
static int read_request(int argc, char **argv, struct request *request)
{
    static const struct option options[] = {{"list", no_argument, NULL, 'l'},
                                            {"rules", required_argument, NULL, 'r'},
                                            {"seed", required_argument, NULL, 's'},
                                            {"small", no_argument, NULL, 'm'},
                                            {"watchdog", required_argument, NULL, 'w'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"encrypt", no_argument, NULL, 'e'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct plan *plan = &request->plan;
    uint64_t watchdog = 0;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == '?')
            return command_bad_option();
        if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_GOOD;
        }
        if ((option == 'r' && !pick_rules(request, optarg)) ||
            (option == 's' && !read_number("--seed", 0, INT64_MAX, &plan->seed)) ||
            (option == 'w' && !read_number("--watchdog", 1, LONGEST_WATCHDOG_SECONDS, &watchdog)))
            return EXIT_USAGE;
        request->list |= option == 'l';
        request->json |= option == 'j';
        plan->small |= option == 'm';
        plan->encrypted |= option == 'e';
    }
    plan->watchdog_seconds = watchdog      ? (unsigned)watchdog
                             : plan->small ? SMALL_WATCHDOG_SECONDS
                                           : WATCHDOG_SECONDS;
    plan->subject = argv[optind];
    if (!request->list && (argc - optind != 1 || !plan->subject[0] || strpbrk(plan->subject, ",:")))
        return command_misused("name one provider, entry or module");
    return -1;
}

static json_t *describe(json_t *report, const struct rule *rule)
{
    json_t *entry = json_pack("{ss ss}", "name", rule->name, "promise", rule->promise);
    json_array_append_new(json_object_get(report, "rules"), entry);
    return entry;
}

static int list_rules(const struct request *request, json_t *report)
{
    const struct rule *rule;
    for (size_t i = 0; (rule = rule_at(i)); i++) {
        describe(report, rule);
        if (!request->json)
            print_line("%-15s %s", rule->name, rule->promise);
    }
    return EXIT_GOOD;
}

/* Returns whether the rule was kept. */
static bool judge(const struct request *request, const struct rule *rule, json_t *entry)
{
    struct verdict verdict;
    double began = seconds_now();
    try_rule(&request->plan, rule, &verdict);
    double seconds = seconds_now() - began;
    json_object_update_new(entry, json_pack("{ss sf ss? so}", "result", verdict.symptom ? "broken" : "kept",
                                            "seconds", seconds, "symptom", symptom_names[verdict.symptom],
                                            "detail", json_text(verdict.symptom ? verdict.detail : NULL)));
    if (!request->json && verdict.symptom) {
        print_line("BROKEN %s: %s: %s", rule->name, symptom_names[verdict.symptom], verdict.detail);
        print_line("       The rule: %s.", rule->promise);
    } else if (!request->json) {
        print_line("kept   %-15s %5.2f s  %s", rule->name, seconds, rule->promise);
    }
    return !verdict.symptom;
}

static int try_rules(struct request *request, json_t *report)
{
    struct plan *plan = &request->plan;
    struct verdict verdict;
    /* The caller may have ignored or blocked the signals by which children are watched. */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
    bool usable = identify_provider(plan, &verdict), hopeless = !usable;
    unsigned kept = 0, broken = 0, skipped = 0;
    const struct rule *rule;
    for (size_t i = 0; (rule = rule_at(i)); i++) {
        if (json_object_size(request->picked) && !json_object_get(request->picked, rule->name))
            continue;
        json_t *entry = describe(report, rule);
        if (hopeless) {
            json_object_set_new(entry, "result", json_string("skipped"));
            skipped++;
        } else if (judge(request, rule, entry)) {
            kept++;
        } else {
            hopeless = rule->basic;
            broken++;
        }
    }
    json_object_update_new(report,
                           json_pack("{so sI sb so}", "provider", json_text(usable ? plan->provider : NULL),
                                     "seed", (json_int_t)plan->seed, "passed", usable && !broken, "error",
                                     json_text(usable ? NULL : verdict.detail)));
    if (!usable)
        return command_failed("cannot use %s: %s", plan->subject, verdict.detail);
    if (!request->json)
        print_line("%s: %u rules kept, %u broken, %u skipped (seed %" PRIu64 ")", plan->provider, kept,
                   broken, skipped, plan->seed);
    return broken ? EXIT_PROBLEM : EXIT_GOOD;
}

int command_verify(int argc, char **argv)
{
    struct request request = {.plan.seed = 1, .picked = json_object()};
    int status = read_request(argc, argv, &request);
    if (status < 0) {
        json_t *report = json_pack("{s[]}", "rules");
        status = request.list ? list_rules(&request, report) : try_rules(&request, report);
        if (request.json)
            print_json(report);
        json_decref(report);
    }
    json_decref(request.picked);
    return status;
}
