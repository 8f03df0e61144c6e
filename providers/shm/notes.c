/* What goes over a link's socket: descriptors of shared memory, bells, and the end of the peer. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm.h"

/* Changes with struct segment. Both sides are on one host, so notes are in its byte order. */
enum { LAYOUT_VERSION = 1, NOTES_PER_CALL = 256 };

struct note {
    uint32_t type, layout;
    uint64_t id;
};

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool note_send(struct shm_link *link, enum note_type type, uint64_t id, int fd)
{
    struct note note = {type, LAYOUT_VERSION, id};
    struct msghdr message = {.msg_iov = &(struct iovec){&note, sizeof note}, .msg_iovlen = 1};
    union descriptor_space space = {.bytes = {0}};
    if (fd >= 0) {
        space.header.cmsg_len = CMSG_LEN(sizeof fd);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), &fd, sizeof fd);
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
    }
    return TEMP_FAILURE_RETRY(sendmsg(link->watch.fd, &message, MSG_NOSIGNAL)) == sizeof note;
}

__attribute__((cold, noinline)) void link_break(struct shm_link *link, int status, const char *reason)
{
    const tp_host *host = link->link.port->host;
    link->broken = true;
    polling_forget(link);
    host->watch(link->link.port, &link->watch, 0);
    host->broken(&link->link, status, "%s", reason);
}

void *map_sealed(int fd, size_t *size)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    errno = EINVAL;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) ||
        fstat(fd, &status) < 0) /* or touching it could raise SIGBUS */
        return NULL;
    *size = (size_t)status.st_size;
    void *memory = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, *size, MADV_DONTFORK);
    return memory;
}

static void take_segment(struct shm_link *link, const struct note *note, int fd)
{
    size_t size = 0;
    void *segment =
        note->type == NOTE_SEGMENT && note->layout == LAYOUT_VERSION ? map_sealed(fd, &size) : NULL;
    if (segment && size == sizeof(struct segment)) {
        ring_attach(link, segment, 1);
        return;
    }
    if (segment)
        munmap(segment, size);
    link_break(link, TP_ERR_PROTOCOL, "it passed no rings that can be mapped");
}

/* Returns the descriptor that came with a message, or -1, and closes any others. */
static int take_descriptor(struct msghdr *message)
{
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    int fds[2] = {-1, -1}; /* the space for one is rounded up to hold two */
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(header), MIN(header->cmsg_len - CMSG_LEN(0), sizeof fds));
    if (fds[1] >= 0)
        close(fds[1]);
    return fds[0];
}

static void act_on(struct shm_link *link, const struct note *note, int fd, bool truncated)
{
    tp_port *port = link->link.port;
    if (truncated && fd < 0)
        port->host->log(
            port, TP_LOG_WARN,
            "shm: this process has no descriptor left for a peer's memory; raise the limit (ulimit -n)");
    if (!link->segment)
        take_segment(link, note, fd);
    else if (note->type == NOTE_BELL) /* it rings only once, and a copy may be what reads the notes */
        polling_warm(link);
    else if (note->type == NOTE_LEND)
        windows_borrow(link, note->id, fd);
    else if (note->type == NOTE_RECALL)
        windows_give_back(link, note->id);
    if (fd >= 0)
        close(fd);
}

bool notes_read(struct shm_link *link)
{
    for (int i = 0; i < NOTES_PER_CALL && !link->broken; i++) {
        struct note note = {0};
        union descriptor_space space;
        struct msghdr message = {.msg_iov = &(struct iovec){&note, sizeof note},
                                 .msg_iovlen = 1,
                                 .msg_control = &space,
                                 .msg_controllen = sizeof space};
        ssize_t length = recvmsg(link->watch.fd, &message, MSG_CMSG_CLOEXEC);
        if (length > 0)
            act_on(link, &note, take_descriptor(&message), message.msg_flags & MSG_CTRUNC);
        else if (length == 0 || (errno != EINTR && errno != ECONNRESET)) /* notes may follow a reset */
            return length < 0 && errno == EAGAIN;
    }
    return true;
}
