#include <getopt.h>

#include "commands.h"
#include "survey.h"

static const char usage[] =
    "Usage: transportctl check [--json] FILE...\n\n"
    "Reads site files (transport.conf, dat.conf or tmi.conf) without opening any hardware. Lists their\n"
    "entries and settings, and gives the file, line and cause of each problem.\n\n"
    "  --json   print the report as JSON\n";

static void print_entries(const json_t *entries)
{
    int name_width = column_width(entries, "name"), provider_width = column_width(entries, "provider");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *port = json_object_get(entry, "port");
        const char *provider = member(entry, "provider"), *message = member(entry, "message");
        char port_text[32] = "";
        if (json_is_integer(port))
            snprintf(port_text, sizeof port_text, " port %" JSON_INTEGER_FORMAT, json_integer_value(port));
        print_line("%s: %-*s  %-*s  %s%s%s%s", place_of(entry), name_width, member(entry, "name"),
                   provider_width, *provider ? provider : member(entry, "library"), member(entry, "device"),
                   port_text, *message ? "  # " : "", message);
    }
}

static void print_report(const json_t *report)
{
    const json_t *entries = json_object_get(report, "entries"),
                 *settings = json_object_get(report, "settings");
    print_entries(entries);
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *setting = json_array_get(settings, i);
        print_line("%s: %s=%s", place_of(setting), member(setting, "name"), member(setting, "value"));
    }
    print_problems(report);
    print_line("entries: %zu, settings: %zu, problems: %zu", json_array_size(entries),
               json_array_size(settings), json_array_size(json_object_get(report, "problems")));
}

int command_check(int argc, char **argv)
{
    bool json = false;
    int status = report_options(argc, argv, usage, &json, NULL);
    if (status >= 0)
        return status;
    if (optind == argc)
        return command_misused("name at least one file");
    json_t *report = survey_new();
    status = EXIT_GOOD;
    for (int i = optind; i < argc; i++) {
        int checked = tp_check_file(argv[i], survey_add_fact, report);
        if (checked != TP_OK)
            status = checked == TP_ERR_CONFIG ? EXIT_PROBLEM : command_failed("%s", tp_last_error());
    }
    (json ? print_json : print_report)(report);
    json_decref(report);
    return status;
}
