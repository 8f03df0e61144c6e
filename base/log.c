#include "base/log.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/launcher.h"
#include "base/printable.h"

enum { FORMATS_MAX = 128, ERROR_REPEATS = 8, LINE_SIZE = 2048 };

/* How often this format was logged before. Lock-free, so that a forked child never finds it locked. */
static unsigned count_use(const char *format)
{
    static struct {
        _Atomic(const char *) format;
        atomic_uint uses;
    } seen[FORMATS_MAX];
    for (unsigned i = 0; i < FORMATS_MAX; i++) {
        const char *known = NULL;
        if (atomic_compare_exchange_strong(&seen[i].format, &known, format) || known == format)
            return atomic_fetch_add(&seen[i].uses, 1);
    }
    return 0;
}

/* stderr may be a pipe whose reader is gone, or a file at `ulimit -f`. Neither must kill the program. */
static void write_without_signals(const char *line, size_t length)
{
    sigset_t raised, before;
    sigemptyset(&raised);
    sigaddset(&raised, SIGPIPE);
    sigaddset(&raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &raised, &before);
    if (TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, length)) < 0 && (errno == EPIPE || errno == EFBIG)) {
        sigdelset(&raised, errno == EPIPE ? SIGXFSZ : SIGPIPE);
        sigtimedwait(&raised, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void log_line_v(tp_log_level threshold, tp_log_level level, const char *format, va_list arguments)
{
    static const char *const names[] = {"error", "warning", "info", "debug"};
    if (level > threshold)
        return;
    if (level <= TP_LOG_WARN && count_use(format) >= (level == TP_LOG_WARN ? 1 : ERROR_REPEATS))
        return;
    int saved_errno = errno;
    char host[HOST_NAME_MAX + 1] = "", rank[24] = "", line[LINE_SIZE];
    gethostname(host, sizeof host - 1);
    if (launcher_rank() >= 0)
        snprintf(rank, sizeof rank, " rank %d", launcher_rank());
    int start = snprintf(line, sizeof line, "libtransport[%s:%d%s] %s: ", host, getpid(), rank, names[level]);
    errno = saved_errno;
    vsnprintf(line + start, sizeof line - (size_t)start, format, arguments);
    size_t length = strlen(make_printable(line));
    line[length] = '\n';
    write_without_signals(line, length + 1);
    errno = saved_errno;
}

void log_line(tp_log_level threshold, tp_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line_v(threshold, level, format, arguments);
    va_end(arguments);
}
