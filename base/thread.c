#include "base/thread.h"

#include <link.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/sandbox.h"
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

/* From Linux 6.12 a waking thread preempts one with a longer time slice, and any user may ask for a short
 * one. The default is at least 700 us. Older kernels ignore the request. The C library has no wrapper before
 * glibc 2.41. */
static void prefer_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {0};
    if (!sandbox_allows(SYS_sched_getattr) || !sandbox_allows(SYS_sched_setattr) ||
        syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = 600 * MICROSECOND;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

struct start {
    const char *name;
    void (*run)(void *);
    void *argument;
    sem_t ready;
};

static void *begin(void *argument)
{
    struct start *start = argument;
    void (*run)(void *) = start->run;
    argument = start->argument;
    if (sandbox_allows(SYS_prctl))
        pthread_setname_np(pthread_self(), start->name);
    prefer_short_slices();
    sem_post(&start->ready);
    run(argument);
    return NULL;
}

int thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument)
{
    if (!sandbox_allows(SYS_clone))
        return EPERM;
    /* The default stack size is `ulimit -s`, which jobs set to gigabytes. Ours is small, plus room for
     * thread-local storage, which is carved from the stack. */
    size_t stack_size = STACK_SIZE;
    dl_iterate_phdr(add_thread_local_size, &stack_size);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    sigset_t all, before;
    sigfillset(&all);
    /* A program may handle faults on its own buffers, and a blocked fault would kill it. */
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    struct start start = {.name = name, .run = run, .argument = argument};
    sem_init(&start.ready, 0, 0);
    int error = pthread_create(thread, &attributes, begin, &start);
    /* Wait until the thread has asked for short slices: before that, it could queue for milliseconds behind a
     * caller that computes. */
    while (error == 0 && sem_wait(&start.ready) != 0) {
    }
    sched_yield(); /* we may have preempted the thread; let it sleep, as only sleepers wake promptly */
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}
