/* Splitting lists into words, writing messages, and guessing what a mistyped name meant. */
#ifndef CONF_TEXT_H
#define CONF_TEXT_H

#include "conf/entry.h"

/* Steps past the word at `*word` to the next one. Start with `*length` 0. */
bool word_next(const char **word, size_t *length, const char *separators);

/* Compares without regard to case. */
bool word_is(const char *word, size_t length, const char *text);

/* Copies as much as fits, up to `length` bytes or a NUL, and adds a NUL. */
void word_copy(char *to, size_t size, const char *word, size_t length);

/* How much of a user's word a message quotes. */
int shown(size_t length);

/* Writes the problem and returns false. */
bool refuse(char problem[PROBLEM_SIZE], const char *format, ...) TP_PRINTF(2);

/* Appends to a string, after `separator` unless the string is empty. What does not fit ends in "...". */
void text_append(char *text, size_t size, const char *separator, const char *format, ...) TP_PRINTF(4);

/* A search for the valid name nearest to a mistyped one. Set the first three members, pass each valid name to
 * near_miss_offer(), then read `best`, which is NULL if none is near. */
struct near_miss {
    const char *typed;
    unsigned slips; /* the most letters wrong, missing, extra or swapped */
    bool by_prefix; /* also near: a name that is a prefix of the typed one, or the reverse */
    const char *best;
};
void near_miss_offer(struct near_miss *miss, const char *name);

#endif
