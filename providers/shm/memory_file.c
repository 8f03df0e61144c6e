/* Naming, opening and mapping memory files, which a peer may own. */
#include <sys/stat.h>

#include "shm.h"

struct file_name file_name_of(int fd)
{
    struct stat status;
    return (struct file_name){fd, fstat(fd, &status) == 0 ? (uint32_t)status.st_ino : 0};
}

static bool is_named_file(const struct stat *status, struct file_name name)
{
    return S_ISREG(status->st_mode) && status->st_nlink == 0 && (uint32_t)status->st_ino == name.inode;
}

int open_peer_file(const struct shm_link *link, struct file_name name)
{
    char path[48];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)link->pid, (int)name.fd);
    /* Another user must not have files opened with our rights. And merely opening a device can do harm. */
    if (!link->same_user || !link->pid || name.fd < 0 || stat(path, &status) < 0 ||
        !is_named_file(&status, name))
        return -1;
    /* O_APPEND, for the reason given in tp_memory_file(). */
    int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || (fstat(fd, &status) == 0 && is_named_file(&status, name)))
        return fd;
    close(fd);
    return -1;
}

bool sealed_size(int fd, size_t *size)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    errno = EINVAL;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) < 0)
        return false;
    *size = (size_t)status.st_size;
    return true;
}

void *map_sealed(int fd, size_t *size)
{
    if (!sealed_size(fd, size))
        return NULL;
    void *memory = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, *size, MADV_DONTFORK);
    return memory;
}
