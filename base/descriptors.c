#include "base/descriptors.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool *adopted; /* indexed by descriptor */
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

static void close_all_in_child(void)
{
    for (size_t fd = 0; fd < capacity; fd++) {
        if (adopted[fd])
            close((int)fd);
        adopted[fd] = false;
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
    bool *grown = realloc(adopted, larger);
    if (!grown)
        return false;
    memset(grown + capacity, 0, larger - capacity);
    adopted = grown;
    capacity = larger;
    return true;
}

int descriptor_adopt(int fd)
{
    if (fd < 0)
        return fd;
    lock();
    bool fits = make_room((size_t)fd);
    if (fits)
        adopted[fd] = true;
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
    if ((size_t)fd < capacity)
        adopted[fd] = false;
    close(fd);
    unlock();
    errno = saved_errno;
}

unsigned descriptor_generation(void)
{
    return generation;
}
