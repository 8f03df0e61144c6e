#include "base/error.h"

#include <string.h>

static _Thread_local char last[ERROR_SIZE];

int error_set(int status, const char *format, ...)
{
    char text[ERROR_SIZE];
    FORMAT_INTO(text, format);
    memcpy(last, text, strlen(text) + 1);
    return status;
}

const char *error_last(void)
{
    return last;
}

const char *error_meaning(int status)
{
    switch (status) {
#define STATUS_CASE(name, value, meaning)                                                                    \
    case name:                                                                                               \
        return meaning;
        TP_STATUSES(STATUS_CASE)
#undef STATUS_CASE
    default:
        return "unknown status";
    }
}
