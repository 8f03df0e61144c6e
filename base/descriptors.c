#include "base/descriptors.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"

/* What tells a descriptor of ours from a file that the program has since opened under its number. */
struct identity {
    uint32_t device, inode; /* both 0 if the descriptor is not adopted */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct identity *adopted; /* indexed by descriptor */
static size_t capacity;
static unsigned generation;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static struct identity identity_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? (struct identity){(uint32_t)status.st_dev, (uint32_t)status.st_ino}
                                   : (struct identity){0};
}

/* is_adopted() and is_lost() need the mutex. */
static bool is_adopted(int fd)
{
    return (size_t)fd < capacity && (adopted[fd].device || adopted[fd].inode);
}

static bool is_lost(int fd)
{
    if (!is_adopted(fd))
        return false;
    struct identity present = identity_of(fd);
    return present.device != adopted[fd].device || present.inode != adopted[fd].inode;
}

static void close_all_in_child(void)
{
    for (int fd = 0; (size_t)fd < capacity; fd++) {
        if (is_adopted(fd) && !is_lost(fd))
            close(fd);
        adopted[fd] = (struct identity){0};
    }
    generation++;
    unlock();
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(lock, unlock, close_all_in_child);
}

static bool make_room(size_t fd)
{
    if (fd < capacity)
        return true;
    size_t larger = 2 * fd + 64;
    struct identity *grown = realloc(adopted, larger * sizeof *grown);
    if (!grown)
        return false;
    memset(grown + capacity, 0, (larger - capacity) * sizeof *grown);
    adopted = grown;
    capacity = larger;
    return true;
}

int descriptor_adopt(int fd)
{
    return descriptor_adopt_in_place(tp_move_above_stderr(fd));
}

int descriptor_adopt_in_place(int fd)
{
    if (fd < 0)
        return fd;
    lock();
    bool fits = make_room((size_t)fd);
    if (fits)
        adopted[fd] = identity_of(fd);
    unlock();
    if (fits)
        return fd;
    close(fd);
    errno = ENOMEM;
    return -1;
}

void descriptor_release(int fd)
{
    if (fd < 0)
        return;
    int saved_errno = errno;
    lock();
    if (!is_lost(fd))
        close(fd);
    if ((size_t)fd < capacity)
        adopted[fd] = (struct identity){0};
    unlock();
    errno = saved_errno;
}

bool descriptor_is_lost(int fd)
{
    lock();
    bool lost = is_lost(fd);
    unlock();
    return lost;
}

unsigned descriptor_generation(void)
{
    return generation;
}

unsigned standard_descriptors_reserve(void)
{
    unsigned reserved = 0;
    int fd;
    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        reserved |= 1U << fd;
    if (fd >= 0)
        close(fd);
    return reserved;
}

void standard_descriptors_restore(unsigned reserved)
{
    /* Another thread may have put a file there with dup2(). */
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if ((reserved >> fd & 1) && fcntl(fd, F_GETFL) == O_PATH)
            close(fd);
    }
}
