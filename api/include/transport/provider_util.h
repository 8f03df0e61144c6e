/* Small utilities that most providers need. All are inline, so a module still links nothing of libtransport.
 * Define _GNU_SOURCE before the first #include. */
#ifndef TRANSPORT_PROVIDER_UTIL_H
#define TRANSPORT_PROVIDER_UTIL_H

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <transport/provider.h>
#include <unistd.h>

#define TP_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TP_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* The struct of `type` whose `member` is at `pointer`. */
#define TP_CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The length of a cpu_set_t array that holds any host's CPUs. One set stops at 1024. */
#define TP_CPU_SETS 16

/* ---- Time ---- */

/* In nanoseconds, the unit of the host's clock. */
#define TP_MICROSECOND UINT64_C(1000)
#define TP_MILLISECOND UINT64_C(1000000)
#define TP_SECOND UINT64_C(1000000000)

/* Has the host call the port's timer() at `time_ns`, unless a call is due sooner. */
static inline void tp_timer_by(tp_port *port, uint64_t time_ns)
{
    if (!port->due_ns || time_ns < port->due_ns)
        port->due_ns = time_ns;
}

/* The same, counted from now. */
static inline void tp_timer_within(tp_port *port, uint64_t delay_ns)
{
    tp_timer_by(port, port->host->now_ns() + delay_ns);
}

/* ---- What the program may have done to its process ---- */

/* A program that has closed its standard output may still print, so no link may have the descriptors 0 to 2.
 * Moves a descriptor in that range higher, and returns any other unchanged. On failure, closes `fd` and
 * returns -1 with errno set. */
static inline int tp_move_above_stderr(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    if (moved < 0)
        errno = EMFILE;
    return moved;
}

/* tp_move_above_stderr() and then the host's adopt(). Wrap each call that makes a descriptor in this. */
static inline int tp_adopt(const tp_port *port, int fd)
{
    return port->host->adopt(tp_move_above_stderr(fd));
}

/* The host's may_call(); true if the host is too old to know. */
static inline bool tp_may_call(const tp_port *port, long system_call)
{
    const tp_host *host = port->host;
    return host->size <= offsetof(tp_host, may_call) || !host->may_call || host->may_call(system_call);
}

/* ---- Memory ---- */

/* Whether a copy's destination lies under a cache line past its source, modulo 4 KiB. String instructions may
 * crawl there. */
static inline bool tp_lies_just_past(const void *to, const void *from)
{
    return ((uintptr_t)to - (uintptr_t)from - 1) % 4096 < 63;
}

/* 4 KiB on x86-64, and up to 64 KiB on Arm and POWER. */
static inline size_t tp_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Orders two ranges of memory, as tsearch() wants. Ranges that overlap compare as equal, so a range of one
 * byte finds the range that holds it. */
static inline int tp_compare_ranges(const void *a, size_t a_length, const void *b, size_t b_length)
{
    return ((uintptr_t)a >= (uintptr_t)b + b_length) - ((uintptr_t)b >= (uintptr_t)a + a_length);
}

/* The longest file that this process may make. Even a memory file raises SIGXFSZ past `ulimit -f`. */
static inline uint64_t tp_file_size_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/* Makes a close-on-exec memory file whose size is sealed, so that a peer can map it with no risk of SIGBUS.
 * Returns its descriptor, or -1 and errno, which is EFBIG past `ulimit -f`. */
static inline int tp_memory_file(const char *name, size_t size)
{
    if (size > tp_file_size_limit()) {
        errno = EFBIG;
        return -1;
    }
    int fd = tp_move_above_stderr(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    /* The descriptor may be stdout's number for a moment, here or in a peer. O_APPEND and the seals make a
     * stray print fail rather than overwrite the contents. */
    if (fd < 0 ||
        (fcntl(fd, F_SETFL, O_APPEND) == 0 && ftruncate(fd, 0) == 0 && ftruncate(fd, (off_t)size) == 0 &&
         fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0))
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

/* ---- Errors ---- */

/* What to append to strerror(error) if it means that a limit was reached; otherwise "". */
static inline const char *tp_limit_remedy(int error)
{
    switch (error) {
    case EMFILE:
        return "; each peer needs a descriptor, so raise `ulimit -n`";
    case ENFILE:
        return "; raise fs.file-max";
    case EFBIG:
        return "; raise `ulimit -f`";
    default:
        return "";
    }
}

/* Tells the host that descriptors or queue pairs have run out, unless the host is too old to hear of it. */
static inline void tp_report_shortage(tp_port *port)
{
    if (port->host->size > offsetof(tp_host, shortage) && port->host->shortage)
        port->host->shortage(port);
}

/* ---- Accepting connections ---- */

#define TP_ACCEPT_BATCH 16 /* the most links to hand the host in one call of a watch */
#define TP_ACCEPT_PAUSE (10 * TP_MILLISECOND)

/* For a listener that cannot accept, for the reason in errno. The listener would stay readable and
 * make a sleeping host spin, so this function warns, stops watching it, and asks for timer(), which
 * must call tp_accept_resume(). */
static inline void tp_accept_pause(tp_port *port, tp_watch *listener)
{
    port->host->log(port, TP_LOG_WARN, "a peer's connection has to wait: %m%s", tp_limit_remedy(errno));
    tp_report_shortage(port);
    port->host->watch(port, listener, 0);
    tp_timer_within(port, TP_ACCEPT_PAUSE);
}

/* Watches a listener again. It costs nothing if the listener is not paused. */
static inline void tp_accept_resume(tp_port *port, tp_watch *listener)
{
    if (port->host->watch(port, listener, EPOLLIN) != TP_OK)
        tp_timer_within(port, TP_ACCEPT_PAUSE);
}

/* Takes over an accepted socket, which is adopted and does not block. `far` is its peer's address. */
typedef void tp_accept_handler(tp_port *port, int fd, const struct sockaddr_storage *far);

/* For the watch of a listening socket: accepts a batch of connections, or pauses as above. */
static inline void tp_accept(tp_port *port, tp_watch *listener, tp_accept_handler *handler)
{
    for (int i = 0; i < TP_ACCEPT_BATCH; i++) {
        struct sockaddr_storage far;
        socklen_t size = sizeof far;
        int fd = tp_adopt(
            port, accept4(listener->fd, (struct sockaddr *)&far, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (fd >= 0) {
            handler(port, fd, &far);
        } else if (errno != ECONNABORTED && errno != EINTR) {
            /* The kernel looks for a free descriptor before it looks for a connection, so only the first
             * call's failure proves that a peer is waiting. */
            if (errno != EAGAIN && i == 0)
                tp_accept_pause(port, listener);
            return;
        }
    }
}

#endif
