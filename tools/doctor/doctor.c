#include "doctor.h"

#include <getopt.h>
#include <limits.h>
#include <string.h>

#include "../commands.h"

static const char usage[] =
    "Usage: transportctl doctor [--json]\n\n"
    "Looks for what on this host will hurt a job, and gives the remedy. Run it as the job's user, and\n"
    "under the job's launcher, since limits differ there. A problem makes the exit status 1; a note\n"
    "does not.\n\n"
    "  --json   print the report as JSON\n";

static const struct {
    const char *subject;
    void (*examine)(struct doctor *doctor);
} examinations[] = {
    {"configuration", examine_configuration},
    {"mpi", examine_mpi},
    {"intel-mpi", examine_intel_mpi},
    {"memlock", examine_memlock},
    {"descriptors", examine_descriptors},
    {"cpus", examine_cpus},
    {"cross-memory", examine_cross_memory_attach},
    {"adapters", examine_adapters},
    {"libraries", examine_libraries},
    {"interfaces", examine_interfaces},
    {"backlog", examine_backlog},
    {"neighbours", examine_neighbours},
};

static json_t *record(struct doctor *doctor, json_t *array, const char *format, va_list arguments)
{
    char message[2 * LINE_SIZE];
    vsnprintf(message, sizeof message, format, arguments);
    json_t *object = json_pack("{ss so}", "subject", doctor->subject, "message", json_text(message));
    json_array_append_new(array, object);
    return object;
}

void finding(struct doctor *doctor, enum severity severity, const char *remedy, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *object = record(doctor, doctor->findings, format, arguments);
    va_end(arguments);
    json_object_set_new(object, "severity", json_string(severity == PROBLEM ? "problem" : "note"));
    json_object_set_new(object, "remedy", json_text(remedy));
}

void passed(struct doctor *doctor, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(doctor, doctor->passed, format, arguments);
    va_end(arguments);
}

const json_t *surveyed(const struct doctor *doctor, const char *array, const char *name)
{
    const json_t *all = json_object_get(doctor->survey, array);
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (strcmp(member(json_array_get(all, i), "name"), name) == 0)
            return json_array_get(all, i);
    }
    return NULL;
}

char *read_line(char line[LINE_SIZE], const char *folder, const char *file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    FILE *stream = fopen(path, "re");
    if (!stream || !fgets(line, LINE_SIZE, stream))
        line[0] = '\0';
    if (stream)
        fclose(stream);
    line[strcspn(line, "\n")] = '\0';
    return line;
}

glob_t paths_like(const char *folder, const char *pattern)
{
    char whole[PATH_MAX];
    glob_t paths = {0};
    snprintf(whole, sizeof whole, "%s/%s", folder, pattern);
    glob(whole, GLOB_BRACE, NULL, &paths);
    return paths;
}

static size_t count_problems(const json_t *findings)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(findings); i++)
        count += strcmp(member(json_array_get(findings, i), "severity"), "problem") == 0;
    return count;
}

static void print_report(const struct doctor *doctor)
{
    for (size_t i = 0; i < json_array_size(doctor->passed); i++) {
        const json_t *next = json_array_get(doctor->passed, i);
        print_line("ok       %s: %s", member(next, "subject"), member(next, "message"));
    }
    size_t count = json_array_size(doctor->findings), problems = count_problems(doctor->findings);
    for (size_t i = 0; i < count; i++) {
        const json_t *next = json_array_get(doctor->findings, i);
        print_line("%-8s %s: %s", member(next, "severity"), member(next, "subject"), member(next, "message"));
        print_line("         remedy: %s", member(next, "remedy"));
    }
    print_line("problems: %zu, notes: %zu", problems, count - problems);
}

int command_doctor(int argc, char **argv)
{
    bool json = false;
    int status = report_options(argc, argv, usage, &json, NULL);
    if (status >= 0)
        return status;
    if (optind < argc)
        return command_misused("\"%s\" is one argument too many", argv[optind]);
    struct doctor doctor = {.survey = survey_host(), .findings = json_array(), .passed = json_array()};
    for (size_t i = 0; i < sizeof examinations / sizeof *examinations; i++) {
        doctor.subject = examinations[i].subject;
        examinations[i].examine(&doctor);
    }
    json_t *report = json_pack("{so so}", "findings", doctor.findings, "passed", doctor.passed);
    if (json)
        print_json(report);
    else
        print_report(&doctor);
    status = count_problems(doctor.findings) > 0 ? EXIT_PROBLEM : EXIT_GOOD;
    json_decref(report);
    json_decref(doctor.survey);
    return status;
}
