/* The words for on and off in a setting. Header-only, for the modules that do not link the library. */
#ifndef BASE_BOOLEAN_H
#define BASE_BOOLEAN_H

#include <stddef.h>
#include <strings.h>

/* 1 for on, 0 for off, and -1 for any other text or NULL. */
static inline int boolean_parse(const char *text)
{
    static const char *const words[] = {"0",   "1",     "off",  "on",      "no",
                                        "yes", "false", "true", "disable", "enable"};
    for (size_t i = 0; text && i < sizeof words / sizeof *words; i++) {
        if (strcasecmp(text, words[i]) == 0)
            return (int)(i % 2);
    }
    return -1;
}

#endif
