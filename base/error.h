/* The sentence behind tp_last_error(). */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <stdarg.h>
#include <stdio.h>
#include <transport/provider.h>

enum { ERROR_SIZE = 2048 };

/* Formats the calling function's variable arguments, which follow `format`, into a char array. */
#define FORMAT_INTO(array, format)                                                                           \
    va_list arguments;                                                                                       \
    va_start(arguments, format);                                                                             \
    vsnprintf(array, sizeof(array), format, arguments);                                                      \
    va_end(arguments)

/* Records this thread's error and returns `status`. The arguments may include error_last(). */
__attribute__((cold)) int error_set(int status, const char *format, ...) TP_PRINTF(2);
const char *error_last(void);

/* As tp_status_text(). */
const char *error_meaning(int status);

#endif
