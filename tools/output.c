#include "output.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#include "commands.h"

enum { COLUMN_MAX = 32 };

int report_options(int argc, char **argv, const char *usage, bool *json, bool *all)
{
    static const struct option options[] = {{"all", no_argument, NULL, 'a'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "h", all ? options : options + 1, NULL)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_GOOD;
        }
        if (option == 'j')
            *json = true;
        else if (option == 'a' && all)
            *all = true;
        else
            return command_bad_option();
    }
    return -1;
}

json_t *json_text(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();
    if (string || !text)
        return string;
    char *ascii = strdup(text);
    for (char *byte = ascii; byte && *byte; byte++) {
        if (!isascii(*byte))
            *byte = '?';
    }
    string = json_string(ascii);
    free(ascii);
    return string;
}

json_t *report_new(void)
{
    return json_pack("{s[]s[]s[]s[]}", "files", "entries", "problems", "settings");
}

static const char *entry_state(int status)
{
    switch (status) {
    case TP_OK:
        return "usable";
    case TP_NONE:
        return "unused";
    case TP_ERR_ABSENT:
        return "absent";
    case TP_ERR_UNSUPPORTED:
        return "unsupported";
    default:
        return "failed";
    }
}

void report_fact(const tp_fact *fact, void *report)
{
    const char *array = "problems";
    json_t *object;
    if (fact->kind == TP_FACT_FILE) {
        json_array_append_new(json_object_get(report, "files"), json_text(fact->file));
        return;
    }
    if (fact->kind == TP_FACT_ENTRY) {
        array = "entries";
        object = json_pack("{so so so so so ss so}", "name", json_text(fact->name), "provider",
                           json_text(fact->provider), "device", json_text(fact->device), "port",
                           fact->port < 0 ? json_null() : json_integer(fact->port), "library",
                           json_text(fact->library), "state", entry_state(fact->status), "message",
                           json_text(fact->message));
    } else if (fact->kind == TP_FACT_SETTING) {
        array = "settings";
        object =
            json_pack("{so so ss so so so}", "name", json_text(fact->name), "value", json_text(fact->value),
                      "origin", fact->origin, "default", json_text(fact->fallback), "help",
                      json_text(fact->message), "provider", json_text(fact->provider));
    } else {
        object = json_pack("{so}", "message", json_text(fact->message));
    }
    json_object_set_new(object, "file", json_text(fact->file));
    json_object_set_new(object, "line", fact->file ? json_integer(fact->line) : json_null());
    json_array_append_new(json_object_get(report, array), object);
}

json_t *report_survey(void)
{
    json_t *report = report_new();
    if (tp_survey(NULL, report_fact, report) != TP_OK)
        json_object_set_new(report, "error", json_text(tp_last_error()));
    return report;
}

const char *member(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

json_int_t integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

const char *format_bytes(char text[AMOUNT_SIZE], json_int_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    snprintf(text, AMOUNT_SIZE, "%.*g %s", amount < 999 ? 3 : 4, amount, units[unit]);
    return text;
}

const char *format_count(char text[AMOUNT_SIZE], json_int_t count, const char *noun)
{
    snprintf(text, AMOUNT_SIZE, "%" JSON_INTEGER_FORMAT "%s%s%s", count, noun ? " " : "", noun ? noun : "",
             noun && count != 1 ? "s" : "");
    return text;
}

const char *place_of(const json_t *object)
{
    static char place[PATH_MAX + 16];
    json_int_t line = json_integer_value(json_object_get(object, "line"));
    if (line == 0)
        return member(object, "file");
    snprintf(place, sizeof place, "%s:%" JSON_INTEGER_FORMAT, member(object, "file"), line);
    return place;
}

const char *after_place(const json_t *object)
{
    return *member(object, "file") ? ": " : "";
}

int column_width(const json_t *array, const char *key)
{
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        width = MAX(width, strlen(member(json_array_get(array, i), key)));
    return (int)MIN(width, COLUMN_MAX);
}

void print_json(const json_t *report)
{
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    putchar('\n');
}

void print_problems(const json_t *report)
{
    const json_t *problems = json_object_get(report, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        print_line("%s%s%s", place_of(problem), after_place(problem), member(problem, "message"));
    }
}

char *make_printable(char *text)
{
    for (unsigned char *byte = (unsigned char *)text; *byte; byte++) {
        if (byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0) /* U+0080 to U+009F */
            byte[0] = byte[1] = '?';
        else if (iscntrl(*byte))
            *byte = '?';
    }
    return text;
}

void print_line_v(FILE *stream, const char *format, va_list arguments)
{
    char line[4 * PATH_MAX];
    vsnprintf(line, sizeof line, format, arguments);
    size_t length = strlen(make_printable(line));
    while (length > 0 && line[length - 1] == ' ')
        length--;
    fprintf(stream, "%.*s\n", (int)length, line);
}

void print_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line_v(stdout, format, arguments);
    va_end(arguments);
}
