/* The one table of the library's settings, and how values are read. */
#ifndef CONF_SETTINGS_H
#define CONF_SETTINGS_H

#include "conf/conf.h"

#define SETTING_PREFIX "TRANSPORT_"

/* Ends with a NULL name. */
extern const tp_setting library_settings[];

/* Looks among the library's settings, then among `declared`, which may be NULL. */
const tp_setting *setting_named(const tp_setting *declared, const char *name);

/* Whether the setting says which site files to read, and so cannot be in one. */
bool setting_names_files(const char *name);

/* Whether passing over a bad value in a site file would expose a job to more than the site allows. */
bool setting_confines(const char *name);

/* False if the text is no number of this setting's type and range. */
bool setting_number(const tp_setting *setting, const char *text, uint64_t *number);

/* Checks a value, and stores it if `values` has a place for it. */
bool setting_read(const tp_setting *setting, const char *text, struct conf_values *values,
                  char problem[PROBLEM_SIZE]);

/* Whether the value is one that setting_read() takes. */
bool setting_accepts(const tp_setting *setting, const char *text, char problem[PROBLEM_SIZE]);

#endif
