#include "output.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#include "base/printable.h"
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

int column_width(const json_t *array, const char *key)
{
    size_t width = 0;
    FOR_EACH (item, array)
        width = MAX(width, strlen(member(item, key)));
    return (int)MIN(width, COLUMN_MAX);
}

void print_json(const json_t *report)
{
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    putchar('\n');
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
