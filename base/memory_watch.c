#include "base/memory_watch.h"

#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/descriptors.h"
#include "base/sandbox.h"
#include "base/thread.h"
#include "base/util.h"

enum { CHANGES_KEPT = 1024, MAPPINGS_KEPT = 64 };

struct range {
    uintptr_t start, end;
};

static struct {
    pthread_mutex_t life; /* for the next five */
    unsigned users;
    bool tried;
    int fd, stop; /* a userfaultfd, or -1; and an eventfd */
    pthread_t thread;

    /* For the rest. Whoever holds it must not free memory, for that could wait for the thread. */
    pthread_mutex_t mutex;
    uint64_t version; /* 1 more than the number of changes */
    struct range changes[CHANGES_KEPT], mappings[MAPPINGS_KEPT];
    unsigned next_mapping;
} watch = {.life = PTHREAD_MUTEX_INITIALIZER, .fd = -1, .mutex = PTHREAD_MUTEX_INITIALIZER, .version = 1};

static bool overlap(struct range a, struct range b)
{
    return a.start < b.end && b.start < a.end;
}

static struct range range_of(const void *memory, size_t length)
{
    return (struct range){(uintptr_t)memory, (uintptr_t)memory + length};
}

/* ---- The thread ---- */

static void note_change(const struct uffd_msg *message)
{
    struct range changed =
        message->event == UFFD_EVENT_REMAP
            ? (struct range){message->arg.remap.from, message->arg.remap.from + message->arg.remap.len}
            : (struct range){message->arg.remove.start, message->arg.remove.end};
    watch.changes[watch.version++ % CHANGES_KEPT] = changed;
    for (unsigned i = 0; i < MAPPINGS_KEPT && message->event != UFFD_EVENT_REMOVE; i++) {
        if (overlap(watch.mappings[i], changed))
            watch.mappings[i] = (struct range){0};
    }
}

/* Reading lets the program go on, so the mutex is taken first. */
static void read_changes(void *unused)
{
    (void)unused;
    for (struct pollfd ready[] = {{watch.fd, POLLIN, 0}, {watch.stop, POLLIN, 0}}; !ready[1].revents;
         poll(ready, 2, -1)) {
        pthread_mutex_lock(&watch.mutex);
        for (struct uffd_msg message; read(watch.fd, &message, sizeof message) == sizeof message;)
            note_change(&message);
        pthread_mutex_unlock(&watch.mutex);
    }
    /* Ending a thread frees memory, which must not wait for this one. */
    descriptor_release(watch.fd);
}

static void forget_in_child(void)
{
    watch.life = watch.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    watch.users = 0;
    watch.tried = false;
    watch.fd = -1;
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* An ordinary user gets one only with UFFD_USER_MODE_ONLY, which Linux has had since 5.11. */
static int open_userfaultfd(void)
{
    enum { FLAGS = O_CLOEXEC | O_NONBLOCK, USER_MODE_ONLY = 1 };
    if (!sandbox_allows(SYS_userfaultfd))
        return -1;
    int fd = descriptor_adopt((int)syscall(SYS_userfaultfd, FLAGS | USER_MODE_ONLY));
    struct uffdio_api api = {
        UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP, 0};
    if (fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0 && (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
        return fd;
    descriptor_release(fd);
    return -1;
}

static bool start(void)
{
    pthread_mutex_lock(&watch.life);
    if (!watch.tried && (watch.fd = open_userfaultfd()) >= 0) {
        memset(watch.mappings, 0, sizeof watch.mappings);
        watch.stop = descriptor_adopt(eventfd(0, EFD_CLOEXEC));
        if (watch.stop < 0 || thread_start(&watch.thread, "libtransport-mm", read_changes, NULL) != 0) {
            descriptor_release(watch.stop);
            descriptor_release(watch.fd);
            watch.fd = -1;
        }
    }
    watch.tried = true;
    bool running = watch.fd >= 0;
    pthread_mutex_unlock(&watch.life);
    return running;
}

void memory_watch_join(void)
{
    pthread_mutex_lock(&watch.life);
    watch.users++;
    pthread_mutex_unlock(&watch.life);
}

void memory_watch_leave(void)
{
    pthread_mutex_lock(&watch.life);
    if (--watch.users == 0 && watch.fd >= 0) {
        eventfd_write(watch.stop, 1);
        pthread_join(watch.thread, NULL);
        descriptor_release(watch.stop);
        watch.fd = -1;
    }
    watch.tried &= watch.users > 0;
    pthread_mutex_unlock(&watch.life);
}

/* ---- Watching ---- */

/* The mappings that hold the range, if all are private and anonymous: a file's pages can go without a report.
 * They are watched whole, because a part would split them, and mremap() refuses a mapping that is split. */
static bool find_mappings(struct range wanted, struct range *whole)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    *whole = (struct range){wanted.start, wanted.start};
    for (size_t size = 0; maps && whole->end < wanted.end && getline(&line, &size, maps) > 0;) {
        char *rest;
        struct range mapping = {.start = strtoull(line, &rest, 16)};
        mapping.end = strtoull(rest + 1, &rest, 16);
        if (mapping.end <= whole->end)
            continue;
        if (mapping.start > whole->end || !strstr(rest, "p 00000000 00:00 0 "))
            break;
        *whole = (struct range){MIN(whole->start, mapping.start), mapping.end};
    }
    free(line);
    if (maps)
        fclose(maps);
    return whole->end >= wanted.end;
}

/* The mutex is held. */
static bool is_unchanged_since(uint64_t version, struct range range)
{
    if (watch.version - version > CHANGES_KEPT)
        return false;
    while (version < watch.version && !overlap(watch.changes[version % CHANGES_KEPT], range))
        version++;
    return version == watch.version;
}

/* Another thread's munmap() may have freed an address for reuse, and not yet reported it. The kernel then
 * answers EAGAIN before it looks at the argument. */
static bool no_change_is_under_way(void)
{
    return ioctl(watch.fd, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){.mode = 0}) < 0 &&
           errno == EINVAL;
}

uint64_t memory_watch(const void *memory, size_t length)
{
    struct range wanted = range_of(memory, length), whole;
    if (!start() || !no_change_is_under_way())
        return 0;
    pthread_mutex_lock(&watch.mutex);
    uint64_t version = watch.version;
    const struct range *known = watch.mappings;
    while (known < watch.mappings + MAPPINGS_KEPT &&
           !(known->start <= wanted.start && wanted.end <= known->end))
        known++;
    whole = known < watch.mappings + MAPPINGS_KEPT ? *known : (struct range){0};
    pthread_mutex_unlock(&watch.mutex);
    bool is_new = !whole.end;
    /* In this mode nothing faults, since no page is ever protected. A known mapping is registered again,
     * which is quick, in case it had a hole at the time. */
    if ((is_new && !find_mappings(wanted, &whole)) ||
        ioctl(watch.fd, UFFDIO_REGISTER,
              &(struct uffdio_register){
                  {whole.start, whole.end - whole.start}, UFFDIO_REGISTER_MODE_WP, 0}) != 0)
        return 0;
    pthread_mutex_lock(&watch.mutex);
    if (is_new && is_unchanged_since(version, whole))
        watch.mappings[watch.next_mapping++ % MAPPINGS_KEPT] = whole;
    pthread_mutex_unlock(&watch.mutex);
    return version;
}

bool memory_unchanged(uint64_t *version, const void *memory, size_t length)
{
    if (!no_change_is_under_way())
        return false;
    pthread_mutex_lock(&watch.mutex);
    bool unchanged = is_unchanged_since(*version, range_of(memory, length));
    if (unchanged)
        *version = watch.version;
    pthread_mutex_unlock(&watch.mutex);
    return unchanged;
}
