#include "base/thread.h"

#include <link.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/util.h"

enum { STACK_SIZE = 1 << 20 };

static int add_thread_local_size(struct dl_phdr_info *object, size_t size, void *total)
{
    (void)size;
    for (unsigned i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)total += object->dlpi_phdr[i].p_memsz;
    }
    return 0;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    /* The default stack is `ulimit -s`, which jobs set to gigabytes. Thread-local storage is carved from it.
     */
    size_t stack_size = STACK_SIZE;
    dl_iterate_phdr(add_thread_local_size, &stack_size);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

/* From Linux 6.12 a waking thread preempts one with a longer time slice, and any user may ask for a short
 * one. Older kernels ignore the request. The C library has no wrapper before glibc 2.41. */
void thread_prefer_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = 100 * MICROSECOND;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}
