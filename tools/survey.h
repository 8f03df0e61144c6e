/* What the library tells of its site files, entries and settings, as JSON. */
#ifndef TOOLS_SURVEY_H
#define TOOLS_SURVEY_H

#include "output.h"

/* Empty arrays "files", "entries", "problems" and "settings", for survey_add_fact() to fill. */
json_t *survey_new(void);
void survey_add_fact(const tp_fact *fact, void *report);

/* All that tp_survey() tells; if a job could not start, also "error". */
json_t *survey_host(void);

/* "FILE:LINE", "FILE" or "", valid until the next call. */
const char *place_of(const json_t *object);

/* What to put between place_of() and a message. */
const char *after_place(const json_t *object);

void print_problems(const json_t *report);

#endif
