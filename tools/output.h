/* What the reporting commands share. A report is gathered as JSON, then printed as that or as text. */
#ifndef TOOLS_OUTPUT_H
#define TOOLS_OUTPUT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>
#include <transport.h>

/* Reads --json, --help and, if `all` is not NULL, --all. Returns -1 to go on, or else the exit status. */
int report_options(int argc, char **argv, const char *usage, bool *json, bool *all);

/* Empty arrays "files", "entries", "problems" and "settings", for report_fact() to fill. */
json_t *report_new(void);
void report_fact(const tp_fact *fact, void *report);

/* All that tp_survey() tells; if a job could not start, also "error". */
json_t *report_survey(void);

/* A JSON string, or null for NULL. In text that is not UTF-8, '?' stands for each byte beyond ASCII. */
json_t *json_text(const char *text);

/* A string member; "" if it is null or missing. */
const char *member(const json_t *object, const char *key);

/* "FILE:LINE", "FILE" or "", valid until the next call. */
const char *place_of(const json_t *object);

/* What to put between place_of() and a message. */
const char *after_place(const json_t *object);

/* The length of the longest `key` member in an array, up to a limit that keeps a table readable. */
int column_width(const json_t *array, const char *key);

void print_json(const json_t *report);
void print_problems(const json_t *report);

/* Adds the newline. Control characters, which a site file could aim at the terminal, become '?'. */
void print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void print_line_v(FILE *stream, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));

#endif
