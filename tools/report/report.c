#include "report.h"

#include <getopt.h>
#include <string.h>
#include <sys/param.h>

#include "../commands.h"

static const char usage[] =
    "Usage: transportctl report [--json] [--html FILE] DIR\n\n"
    "Sums what the ranks of a job with TRANSPORT_REPORT=DIR have left there: traffic by route and size,\n"
    "fallbacks and reconnects with their causes, and the busiest pairs. The job may have ended, been\n"
    "killed, or still run. Several jobs in one folder are shown apart.\n\n"
    "  --json        print the report as JSON, with every rank\n"
    "  --html FILE   also write one self-contained page, with the traffic matrix as a picture\n";

enum { COLUMNS_MAX = 8, WIDTH_MAX = 48 };

static void print_table(const json_t *table)
{
    const json_t *rows = json_object_get(table, "rows");
    int widths[COLUMNS_MAX] = {0};
    FOR_EACH (row, rows) {
        for (size_t i = 0; i < json_array_size(row); i++)
            widths[i] = MAX(widths[i], (int)MIN(json_string_length(json_array_get(row, i)), WIDTH_MAX));
    }
    putchar('\n');
    print_line("%s", member(table, "title"));
    FOR_EACH (row, rows) {
        char line[2048] = "";
        for (size_t i = 0, length = 0; i < json_array_size(row); i++, length = strlen(line))
            snprintf(line + length, sizeof line - length, "  %-*s", widths[i],
                     json_string_value(json_array_get(row, i)));
        print_line("%s", line);
    }
}

static void print_report(const json_t *report)
{
    const json_t *jobs = json_object_get(report, "jobs");
    FOR_EACH (job, jobs) {
        json_t *sentences = job_sentences(job), *tables = job_tables(job);
        if (job != json_array_get(jobs, 0))
            putchar('\n');
        FOR_EACH (sentence, sentences)
            print_line("%s", json_string_value(sentence));
        FOR_EACH (table, tables)
            print_table(table);
        json_decref(sentences);
        json_decref(tables);
    }
}

static int save_page(const char *path, const json_t *report)
{
    FILE *page = fopen(path, "we");
    if (page) {
        write_html(page, report);
        bool failed = ferror(page);
        if (fclose(page) == 0 && !failed)
            return EXIT_GOOD;
    }
    return command_failed("cannot write %s: %m", path);
}

static json_t *sum_jobs(struct folder *folder)
{
    json_t *jobs = json_array();
    struct endpoint **sorted = find_jobs(folder);
    for (size_t start = 0, end = 0; start < folder->count; start = end) {
        while (end < folder->count && sorted[end]->job == sorted[start]->job)
            end++;
        json_array_append_new(jobs, sum_job(folder, sorted + start, end - start));
    }
    free(sorted);
    return jobs;
}

static int show(const char *path, bool json, const char *page)
{
    struct folder folder = {0};
    json_t *problems = json_array();
    if (!folder_read(path, &folder, problems)) {
        json_decref(problems);
        return command_failed("cannot read the folder %s: %m", path);
    }
    json_t *report = json_pack("{so so}", "jobs", sum_jobs(&folder), "problems", problems);
    (json ? print_json : print_report)(report);
    int status = page && folder.count > 0 ? save_page(page, report) : EXIT_GOOD;
    FOR_EACH (problem, problems)
        status = command_failed("left out %s: %s", member(problem, "file"), member(problem, "message"));
    if (folder.count == 0)
        status =
            command_failed("%s has no report: give every rank TRANSPORT_REPORT, with a folder that all the "
                           "nodes share",
                           path);
    json_decref(report);
    folder_free(&folder);
    return status;
}

int command_report(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"html", required_argument, NULL, 'p'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool json = false;
    const char *page = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_GOOD;
        }
        if (option == 'j')
            json = true;
        else if (option == 'p')
            page = optarg;
        else
            return command_bad_option();
    }
    return optind + 1 == argc ? show(argv[optind], json, page) : command_misused("name one folder");
}
