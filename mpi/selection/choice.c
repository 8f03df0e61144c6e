#include "choice.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../base/boolean.h"
#include "settings.h"

bool is_disabled(void)
{
    return boolean_parse(getenv("TRANSPORT_DISABLE")) == 1;
}

bool list_has(const char *list, char separator, const char *item)
{
    size_t length = strlen(item);
    for (;; list++) {
        if (strncmp(list, item, length) == 0 && (!list[length] || list[length] == separator))
            return true;
        if (!(list = strchr(list, separator)))
            return false;
    }
}

bool list_admits(const char *list, const char *item)
{
    if (!list || !*list)
        return true;
    return *list == '^' ? !list_has(list + 1, ',', item) : list_has(list, ',', item);
}

bool setting_allows(const struct setting *setting, const char *value)
{
    if (setting->rule == TUNING || setting->rule == FOLDER)
        return true;
    if (setting->rule == FILTER)
        return list_admits(value, setting->value);
    size_t length = strlen(setting->value);
    return list_has(setting->value, '|', value) ||
           (strncmp(value, setting->value, length) == 0 && strcmp(value + length, "," MONITORING) == 0);
}

bool is_user_variable(const char *entry)
{
    char patterns[] = USER_VARIABLES;
    for (char *rest = patterns, *pattern; (pattern = strsep(&rest, ","));) {
        size_t length = strcspn(pattern, "*");
        if (strncmp(entry, pattern, length) == 0 && (pattern[length] || entry[length] == '='))
            return strchr(entry, '=');
    }
    return false;
}

void log_verdict(const char *verdict, const char *detail)
{
    const char *level = getenv("TRANSPORT_LOG");
    if (level && strcasecmp(level, "debug") == 0)
        fprintf(stderr, "%s%s\n", verdict, detail);
}

bool find_module(const char *name, char *path)
{
    Dl_info module;
    char own[PATH_MAX], relative[2 * PATH_MAX];
    if (!dladdr((void *)find_module, &module) || !realpath(module.dli_fname, own))
        return false;
    *strrchr(own, '/') = '\0';
    snprintf(relative, sizeof relative, "%s/../%s", own, name);
    return realpath(relative, path);
}
