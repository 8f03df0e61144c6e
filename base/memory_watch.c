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

#ifndef UFFD_FEATURE_MINOR_SHMEM /* in headers from before Linux 5.14 */
#define UFFD_FEATURE_MINOR_SHMEM (1 << 10)
#endif

enum { CHANGES_KEPT = 1024 };

struct range {
    uintptr_t start, end;
};

static struct {
    pthread_mutex_t life; /* guards the next five members */
    unsigned users;
    bool tried;
    int fd, stop; /* a userfaultfd, or -1; and an eventfd */
    pthread_t thread;

    /* Guards `version` and `changes`. Its holder must not free memory: an unmap waits for the watching
     * thread, which needs this mutex. */
    pthread_mutex_t mutex;
    uint64_t version; /* 1 more than the number of changes */
    struct range changes[CHANGES_KEPT];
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

/* The mutex is held. */
static void note_change(uintptr_t start, uintptr_t end)
{
    watch.changes[watch.version++ % CHANGES_KEPT] = (struct range){start, end};
}

static void note_event(const struct uffd_msg *message)
{
    if (message->event == UFFD_EVENT_REMAP) {
        note_change(message->arg.remap.from, message->arg.remap.from + message->arg.remap.len);
        note_change(message->arg.remap.to, message->arg.remap.to + message->arg.remap.len);
    } else {
        note_change(message->arg.remove.start, message->arg.remove.end);
    }
}

/* Reading a report releases the thread that unmapped the memory. The mutex is taken before the read, so that
 * no lookup can miss the change. */
static void read_changes(void *unused)
{
    (void)unused;
    for (struct pollfd ready[] = {{watch.fd, POLLIN, 0}, {watch.stop, POLLIN, 0}}; !ready[1].revents;
         poll(ready, 2, -1)) {
        pthread_mutex_lock(&watch.mutex);
        for (struct uffd_msg message; read(watch.fd, &message, sizeof message) == sizeof message;)
            note_event(&message);
        pthread_mutex_unlock(&watch.mutex);
    }
    /* A thread's exit unmaps memory, which would wait for a report that nobody reads. So close first. */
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

/* An ordinary user gets a userfaultfd only with UFFD_USER_MODE_ONLY, which Linux has had since 5.11. */
static int open_userfaultfd(void)
{
    enum { FLAGS = O_CLOEXEC | O_NONBLOCK, USER_MODE_ONLY = 1 };
    if (!sandbox_allows(SYS_userfaultfd))
        return -1;
    int fd = descriptor_adopt((int)syscall(SYS_userfaultfd, FLAGS | USER_MODE_ONLY));
    struct uffdio_api api = {
        UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP, 0};
    const uint64_t needed = UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_MINOR_SHMEM;
    if (fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0 && (api.features & needed) == needed)
        return fd;
    descriptor_release(fd);
    return -1;
}

static bool start(void)
{
    pthread_mutex_lock(&watch.life);
    if (!watch.tried && (watch.fd = open_userfaultfd()) >= 0) {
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

/* Whether the range lies in one watched, anonymous mapping, and no report is on its way. Reports alone do not
 * tell: shmat() replaces a mapping without one, and another thread's munmap() frees an address before its
 * report is read.
 *
 * UFFDIO_CONTINUE does nothing to anonymous memory, and so fails with EINVAL, but only after its checks for a
 * report under way (EAGAIN) and for a watched mapping (ENOENT). */
static bool is_watched(struct range range)
{
    struct {
        struct uffdio_range pages;
        uint64_t mode, mapped;
    } request = {0}; /* struct uffdio_continue, which older headers lack */
    uintptr_t page = (uintptr_t)getpagesize();
    request.pages.start = range.start / page * page;
    request.pages.len = (range.end + page - 1) / page * page - request.pages.start;
    return request.pages.len && ioctl(watch.fd, _IOWR(UFFDIO, 0x07, request), &request) < 0 &&
           errno == EINVAL;
}

/* Write-protect mode causes no faults, since no page is ever protected. The range is noted as changed,
 * because an earlier mapping there may have gone without a report. */
static void watch_mapping(struct range mapping)
{
    pthread_mutex_lock(&watch.mutex);
    note_change(mapping.start, mapping.end);
    pthread_mutex_unlock(&watch.mutex);
    ioctl(
        watch.fd, UFFDIO_REGISTER,
        &(struct uffdio_register){{mapping.start, mapping.end - mapping.start}, UFFDIO_REGISTER_MODE_WP, 0});
}

/* Watches only private, anonymous mappings, as a file's pages can go without a report. Each is watched whole:
 * watching a part would split the mapping, and the program's mremap() of it would then fail. */
static void watch_mappings_of(struct range wanted)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    struct range mapping = {0};
    for (size_t size = 0; maps && mapping.end < wanted.end && getline(&line, &size, maps) > 0;) {
        char *rest;
        mapping.start = strtoull(line, &rest, 16);
        mapping.end = strtoull(rest + 1, &rest, 16);
        if (overlap(mapping, wanted) && strstr(rest, "p 00000000 00:00 0 ") && !is_watched(mapping))
            watch_mapping(mapping);
    }
    free(line);
    if (maps)
        fclose(maps);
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

uint64_t memory_watch(const void *memory, size_t length)
{
    struct range wanted = range_of(memory, length);
    if (!start())
        return 0;
    if (!is_watched(wanted))
        watch_mappings_of(wanted);
    pthread_mutex_lock(&watch.mutex);
    uint64_t version = watch.version;
    pthread_mutex_unlock(&watch.mutex);
    return is_watched(wanted) ? version : 0;
}

bool memory_unchanged(uint64_t *version, const void *memory, size_t length)
{
    if (!is_watched(range_of(memory, length)))
        return false;
    pthread_mutex_lock(&watch.mutex);
    bool unchanged = is_unchanged_since(*version, range_of(memory, length));
    if (unchanged)
        *version = watch.version;
    pthread_mutex_unlock(&watch.mutex);
    return unchanged;
}
