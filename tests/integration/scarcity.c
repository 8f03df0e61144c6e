#include "scarcity.h"

#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>
#include <sys/types.h>

/* Some of these run before a sanitizer has started. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

/* The progress thread makes such calls too. */
static struct {
    _Atomic enum resource resource;
    _Atomic unsigned long calls, spared, failures;
    _Atomic bool struck;
} plan;

void scarcity_begin(enum resource resource, unsigned long spared, unsigned long failures)
{
    plan.resource = resource;
    plan.calls = 0;
    plan.spared = spared;
    plan.struck = false;
    plan.failures = failures;
}

bool scarcity_end(void)
{
    plan.failures = 0;
    return plan.struck;
}

/* AddressSanitizer calls this as a thread starts, and aborts if an allocation in it fails. */
static _Thread_local bool exempt;
EARLY int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    exempt = true;
    int error =
        ((int (*)(pthread_t, pthread_attr_t *))dlsym(RTLD_NEXT, "pthread_getattr_np"))(thread, attributes);
    exempt = false;
    return error;
}

EARLY static bool fails(enum resource resource, int error)
{
    if (!plan.failures || exempt || resource != plan.resource)
        return false;
    unsigned long call = plan.calls++;
    if (call < plan.spared || call >= plan.spared + plan.failures)
        return false;
    plan.struck = true;
    errno = error;
    return true;
}

/* dlsym() may allocate, so the real allocator is named outright: a sanitizer's, or else libc's. */
#define ALLOCATOR(name, parameters, ...)                                                                     \
    extern void *__libc_##name parameters;                                                                   \
    extern void *__interceptor_##name parameters __attribute__((weak));                                      \
    EARLY void *name parameters                                                                              \
    {                                                                                                        \
        if (fails(MEMORY, ENOMEM))                                                                           \
            return NULL;                                                                                     \
        return (__interceptor_##name ? __interceptor_##name : __libc_##name)(__VA_ARGS__);                   \
    }

ALLOCATOR(malloc, (size_t size), size)
ALLOCATOR(calloc, (size_t count, size_t size), count, size)
ALLOCATOR(realloc, (void *block, size_t size), block, size)

/* Every parameter of these fits a register, and each returns -1 on failure. */
#define SYSTEM_CALL(type, name, failure)                                                                     \
    EARLY type name(long a, long b, long c, long d, long e, long f)                                          \
    {                                                                                                        \
        static type (*real)(long, long, long, long, long, long);                                             \
        if (!real)                                                                                           \
            real = (type(*)(long, long, long, long, long, long))dlsym(RTLD_NEXT, #name);                     \
        return (failure) ? -1 : real(a, b, c, d, e, f);                                                      \
    }

SYSTEM_CALL(int, socket, fails(KERNEL, EMFILE))
SYSTEM_CALL(int, bind, fails(KERNEL, ENOMEM))
SYSTEM_CALL(int, listen, fails(KERNEL, ENOMEM))
SYSTEM_CALL(int, connect, fails(KERNEL, ENOBUFS))
SYSTEM_CALL(int, accept4, fails(KERNEL, ENFILE) || fails(SIGNALS, EINTR))
SYSTEM_CALL(int, setsockopt, fails(KERNEL, ENOMEM))
SYSTEM_CALL(int, getifaddrs, fails(KERNEL, ENOMEM))
SYSTEM_CALL(int, epoll_create1, fails(KERNEL, EMFILE))
SYSTEM_CALL(int, epoll_wait, fails(SIGNALS, EINTR))
SYSTEM_CALL(int, eventfd, fails(KERNEL, EMFILE))
SYSTEM_CALL(int, timerfd_create, fails(KERNEL, EMFILE))
SYSTEM_CALL(int, memfd_create, fails(KERNEL, EMFILE))
SYSTEM_CALL(int, ftruncate, fails(KERNEL, EFBIG))
SYSTEM_CALL(int, ppoll, fails(SIGNALS, EINTR))
SYSTEM_CALL(ssize_t, mmap, fails(KERNEL, ENOMEM))
SYSTEM_CALL(ssize_t, process_vm_readv, fails(KERNEL, ENOMEM))
SYSTEM_CALL(ssize_t, process_vm_writev, fails(KERNEL, ENOMEM))
SYSTEM_CALL(ssize_t, send, fails(KERNEL, ENOBUFS) || fails(SIGNALS, EINTR))
SYSTEM_CALL(ssize_t, sendmsg, fails(KERNEL, ENOBUFS) || fails(SIGNALS, EINTR))
SYSTEM_CALL(ssize_t, recv, fails(SIGNALS, EINTR))
SYSTEM_CALL(ssize_t, recvmsg, fails(SIGNALS, EINTR))

enum { EPOLL_DELETE = 2 }; /* which needs no resource */
SYSTEM_CALL(int, epoll_ctl, (int)b != EPOLL_DELETE && fails(KERNEL, ENOSPC))
