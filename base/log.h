/* Lines on stderr, each with the host, the pid and any MPI rank. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <stdarg.h>
#include <transport/provider.h>

/* Writes one line if `level` is within `threshold`. Control characters become '?'. Per process, a
 * warning appears once for each format, and an error a few times. */
void log_line(tp_log_level threshold, tp_log_level level, const char *format, ...) TP_PRINTF(3);
void log_line_v(tp_log_level threshold, tp_log_level level, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

#endif
