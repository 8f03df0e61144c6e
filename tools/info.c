#include <getopt.h>
#include <string.h>
#include <sys/param.h>

#include "commands.h"
#include "survey.h"

static const char usage[] =
    "Usage: transportctl info [--all] [--json]\n\n"
    "Opens the providers as a job would. Shows the entries that it would use, in order; why each other\n"
    "entry is not used; and each setting, with its value and where that came from.\n\n"
    "  --all    list stale entries one by one, and say what each setting does\n"
    "  --json   print the whole report as JSON\n";

enum { FOLD_FROM = 4 };

static void print_entry(const char *label, int width, const json_t *entry)
{
    const char *provider = member(entry, "provider"), *place = place_of(entry);
    print_line("  %-4s%-*s  %-9s  %s%s%s%s", label, width, member(entry, "name"),
               *provider ? provider : member(entry, "library"), member(entry, "message"), *place ? " (" : "",
               place, *place ? ")" : "");
}

static json_t *entries_that_are(const json_t *report, bool usable)
{
    const json_t *entries = json_object_get(report, "entries");
    json_t *chosen = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        if ((strcmp(member(entry, "state"), "usable") == 0) == usable)
            json_array_append(chosen, entry);
    }
    return chosen;
}

static void print_used(const json_t *report)
{
    json_t *used = entries_that_are(report, true);
    int width = column_width(used, "name");
    if (json_array_size(used) > 0)
        puts("\nA job would use, best first:");
    for (size_t i = 0; i < json_array_size(used); i++) {
        char rank[24];
        snprintf(rank, sizeof rank, "%zu.", i + 1);
        print_entry(rank, width, json_array_get(used, i));
    }
    json_decref(used);
}

static bool is_absent(const json_t *entry)
{
    return strcmp(member(entry, "state"), "absent") == 0;
}

/* Groups the entries of one file that are unused for one reason. Absent devices are one reason. */
static json_t *group_alike(const json_t *entries)
{
    json_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        const char *file = member(entry, "file");
        json_t *key = json_sprintf("%s\n%s", *file ? file : member(entry, "name"),
                                   is_absent(entry) ? "" : member(entry, "message"));
        if (!json_object_get(groups, json_string_value(key)))
            json_object_set_new(groups, json_string_value(key), json_array());
        json_array_append(json_object_get(groups, json_string_value(key)), entry);
        json_decref(key);
    }
    return groups;
}

static void print_unused(const json_t *report, bool all)
{
    json_t *unused = entries_that_are(report, false), *groups = group_alike(unused), *group;
    int width = column_width(unused, "name");
    const char *key;
    if (json_array_size(unused) > 0)
        puts("\nNot used:");
    json_object_foreach (groups, key, group) {
        const json_t *first = json_array_get(group, 0);
        size_t count = json_array_size(group);
        if (!all && count >= FOLD_FROM)
            print_line("  -   %zu entries of %s (%s, %s, ...; --all lists them): %s", count,
                       member(first, "file"), member(first, "name"), member(json_array_get(group, 1), "name"),
                       is_absent(first) ? "their devices are not on this host" : member(first, "message"));
        for (size_t i = 0; (all || count < FOLD_FROM) && i < count; i++)
            print_entry("-", width, json_array_get(group, i));
    }
    json_decref(groups);
    json_decref(unused);
}

static void print_settings(const json_t *settings, bool all)
{
    int name_width = column_width(settings, "name"), value_width = column_width(settings, "value");
    if (json_array_size(settings) > 0)
        puts("\nSettings:");
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *setting = json_array_get(settings, i);
        const char *value = member(setting, "value");
        print_line("  %-*s  %-*s  %s %s", name_width, member(setting, "name"),
                   MAX(value_width, (int)strlen("(unset)")), *value ? value : "(unset)",
                   member(setting, "origin"), place_of(setting));
        if (all)
            print_line("      %s", member(setting, "help"));
    }
}

static void print_report(const json_t *report, bool all)
{
    const json_t *files = json_object_get(report, "files");
    print_line("libtransport %s", member(report, "version"));
    puts(json_array_size(files) > 0 ? "\nSite files:" : "\nSite files: none");
    for (size_t i = 0; i < json_array_size(files); i++)
        print_line("  %s", json_string_value(json_array_get(files, i)));
    print_used(report);
    print_unused(report, all);
    print_settings(json_object_get(report, "settings"), all);
    if (json_array_size(json_object_get(report, "problems")) > 0)
        puts("\nProblems:");
    print_problems(report);
}

int command_info(int argc, char **argv)
{
    bool json = false, all = false;
    int status = report_options(argc, argv, usage, &json, &all);
    if (status >= 0)
        return status;
    if (optind < argc)
        return command_misused("\"%s\" is one argument too many", argv[optind]);
    json_t *report = survey_host();
    json_object_set_new(report, "version", json_string(tp_version()));
    if (json)
        print_json(report);
    else
        print_report(report, all);
    status = json_array_size(json_object_get(report, "problems")) > 0 ? EXIT_PROBLEM : EXIT_GOOD;
    if (*member(report, "error"))
        status = command_failed("a job would not start: %s", member(report, "error"));
    json_decref(report);
    return status;
}
