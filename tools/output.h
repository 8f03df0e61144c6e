/* What the reporting commands share. A report is gathered as JSON, then printed as that or as text. */
#ifndef TOOLS_OUTPUT_H
#define TOOLS_OUTPUT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>
#include <transport.h>

/* Reads --json, --help and, if `all` is not NULL, --all. Returns -1 to go on, or else the exit status. */
int report_options(int argc, char **argv, const char *usage, bool *json, bool *all);

/* A JSON string, or null for NULL. In text that is not UTF-8, '?' stands for each byte beyond ASCII. */
json_t *json_text(const char *text);

/* A string member; "" if it is null or missing. */
const char *member(const json_t *object, const char *key);

/* An integer member; 0 if it is null or missing. */
json_int_t integer(const json_t *object, const char *key);

/* Declares `item`, and runs the body for each member of an array, which may be NULL. */
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name being declared
#define FOR_EACH(item, array)                                                                                \
    for (size_t item##_next = 0; item##_next == 0; item##_next++)                                            \
        for (json_t * item; (item = json_array_get(array, item##_next++));)
// NOLINTEND(bugprone-macro-parentheses)

enum { AMOUNT_SIZE = 48 };

/* Such as "1.5 MiB", and "2 ranks" or, without a noun, "2". The text lasts until the end of the block. */
#define BYTES(bytes) format_bytes((char[AMOUNT_SIZE]){0}, bytes)
#define COUNTED(count, noun) format_count((char[AMOUNT_SIZE]){0}, count, noun)
const char *format_bytes(char text[AMOUNT_SIZE], json_int_t bytes);
const char *format_count(char text[AMOUNT_SIZE], json_int_t count, const char *noun);

/* The length of the longest `key` member in an array, up to a limit that keeps a table readable. */
int column_width(const json_t *array, const char *key);

void print_json(const json_t *report);

/* Makes the line printable, and adds the newline. */
void print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void print_line_v(FILE *stream, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));

#endif
