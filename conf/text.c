#include "conf/text.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { QUOTED_MAX = 80, COMPARED_MAX = 63 };

bool word_next(const char **word, size_t *length, const char *separators)
{
    *word += *length;
    *word += strspn(*word, separators);
    *length = strcspn(*word, separators);
    return *length > 0;
}

bool word_is(const char *word, size_t length, const char *text)
{
    return strlen(text) == length && strncasecmp(word, text, length) == 0;
}

void word_copy(char *to, size_t size, const char *word, size_t length)
{
    length = strnlen(word, MIN(length, size - 1));
    memcpy(to, word, length);
    to[length] = '\0';
}

int shown(size_t length)
{
    return (int)MIN(length, QUOTED_MAX);
}

bool refuse(char problem[PROBLEM_SIZE], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, PROBLEM_SIZE, format, arguments);
    va_end(arguments);
    return false;
}

void text_append(char *text, size_t size, const char *separator, const char *format, ...)
{
    size_t used = strlen(text);
    if (used > 0)
        word_copy(text + used, size - used, separator, SIZE_MAX);
    used += strlen(text + used);
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
    if ((size_t)length >= size - used)
        memcpy(text + size - sizeof "...", "...", sizeof "...");
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The optimal string alignment distance. */
static unsigned slips_between(const char *a, size_t a_length, const char *b, size_t b_length)
{
    unsigned cost[COMPARED_MAX + 1][COMPARED_MAX + 1];
    for (unsigned i = 0; i <= a_length; i++) {
        for (unsigned j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            unsigned best = cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

void near_miss_offer(struct near_miss *miss, const char *name)
{
    size_t typed_length = strlen(miss->typed), length = strlen(name);
    size_t shorter = MIN(typed_length, length), longer = MAX(typed_length, length);
    unsigned slips = UINT_MAX;
    if (longer <= COMPARED_MAX && longer - shorter <= miss->slips)
        slips = slips_between(miss->typed, typed_length, name, length);
    if (miss->by_prefix && strncasecmp(miss->typed, name, shorter) == 0)
        slips = MIN(slips, miss->slips);
    if (slips < miss->slips || (slips == miss->slips && !miss->best)) {
        miss->best = name;
        miss->slips = slips;
    }
}
