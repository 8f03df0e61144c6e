/* A port's pool of registered buffers, which grows by blocks, and how it fits the memlock limit. */
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "datapath.h"

enum { LIMIT_NEEDED = 64 << 10, BLOCK_SIZE = 1 << 20, BUFFERS_MIN = 4, BUFFERS_WANTED = 12, CACHE_LINE = 64 };

struct block {
    SLIST_ENTRY(block) next;
    struct ibv_mr *region;
    struct work buffers[];
};

/* CAP_IPC_LOCK lifts the memlock limit only in the initial user namespace, whose inode number is fixed. */
static bool in_first_user_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/user", &status) != 0 || status.st_ino == 0xeffffffd;
}

rlim_t memlock_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rlimit limit;
    syscall(SYS_capget, &header, capabilities);
    if ((capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK) && in_first_user_namespace()) ||
        getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        return RLIM_INFINITY;
    return limit.rlim_cur;
}

static int fail_for_limit(tp_port *outer, rlim_t limit)
{
    return outer->host->fail(outer, TP_ERR_SYSTEM,
                             "the memlock limit is %llu KiB and verbs needs %d KiB of it free: raise it with "
                             "`ulimit -l unlimited`, in limits.conf or with LimitMEMLOCK=",
                             (unsigned long long)limit >> 10, LIMIT_NEEDED >> 10);
}

int buffers_check_limit(tp_port *outer)
{
    rlim_t limit = memlock_limit();
    return limit < LIMIT_NEEDED ? fail_for_limit(outer, limit) : TP_OK;
}

void buffers_plan(struct verbs_port *port)
{
    tp_port *outer = port->outer;
    struct buffers *buffers = &port->buffers;
    size_t wanted = outer->host->number(outer, "TRANSPORT_VERBS_MEMORY");
    /* Leave room for another entry, and for queues, which most adapters also count. */
    size_t memory = MIN(wanted, memlock_limit() / 8 * 3);
    if (memory < wanted)
        outer->host->log(outer, TP_LOG_INFO, "the memlock limit leaves %zu of %zu KiB for the buffers of %s",
                         memory >> 10, wanted >> 10, port->adapter.name);
    size_t size = MIN(outer->host->number(outer, "TRANSPORT_VERBS_PACKET_SIZE"), memory / BUFFERS_WANTED);
    buffers->packet_size = MAX(size / CACHE_LINE * CACHE_LINE, PACKET_MIN);
    buffers->most = (unsigned)(memory / buffers->packet_size);
    STAILQ_INIT(&buffers->free);
}

/* False with errno. */
static bool add_block(struct verbs_port *port, unsigned count)
{
    struct buffers *buffers = &port->buffers;
    size_t size = count * buffers->packet_size;
    struct block *block = calloc(1, sizeof *block + count * sizeof *block->buffers);
    unsigned char *memory =
        block ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (memory != MAP_FAILED) {
        madvise(memory, size, MADV_DONTFORK);
        block->region = ibv_reg_mr(port->pd, memory, size, IBV_ACCESS_LOCAL_WRITE | port->ordering);
    }
    if (!block || !block->region) {
        int error = errno;
        if (memory != MAP_FAILED)
            munmap(memory, size);
        free(block);
        errno = error;
        return false;
    }
    SLIST_INSERT_HEAD(&buffers->blocks, block, next);
    buffers->count += count;
    for (unsigned i = count; i-- > 0;) {
        block->buffers[i] = (struct work){.bytes = memory + i * buffers->packet_size,
                                          .piece = buffers->packet_size,
                                          .local_key = block->region->lkey};
        buffers_give(buffers, &block->buffers[i]);
    }
    return true;
}

static unsigned next_block_count(const struct buffers *buffers)
{
    return MIN(buffers->most - buffers->count, (unsigned)(BLOCK_SIZE / buffers->packet_size));
}

int buffers_open(struct verbs_port *port)
{
    struct buffers *buffers = &port->buffers;
    for (unsigned count = next_block_count(buffers); !buffers->count && count >= BUFFERS_MIN; count /= 2) {
        if (!add_block(port, count) && errno != ENOMEM && errno != EPERM)
            return port_fail(port, "register buffers", errno);
    }
    rlim_t limit = memlock_limit();
    return buffers->count           ? TP_OK
           : limit == RLIM_INFINITY ? port_fail(port, "register buffers", errno)
                                    : fail_for_limit(port->outer, limit);
}

/* A failure would come again, and each try is slow, so the pool then stays as it is. */
bool buffers_grow(struct verbs_port *port)
{
    struct buffers *buffers = &port->buffers;
    if (buffers->count < buffers->most && add_block(port, next_block_count(buffers)))
        return true;
    buffers->most = buffers->count;
    return false;
}

void buffers_close(struct buffers *buffers)
{
    for (struct block *block; (block = SLIST_FIRST(&buffers->blocks)); free(block)) {
        void *memory = block->region->addr;
        size_t size = block->region->length;
        SLIST_REMOVE_HEAD(&buffers->blocks, next);
        ibv_dereg_mr(block->region);
        munmap(memory, size);
    }
}

struct work *buffers_take(struct verbs_port *port)
{
    struct buffers *buffers = &port->buffers;
    if (!buffers->free_count && !buffers_grow(port))
        return NULL;
    struct work *buffer = STAILQ_FIRST(&buffers->free);
    STAILQ_REMOVE_HEAD(&buffers->free, next);
    buffers->free_count--;
    buffer->length = buffer->posted = 0;
    return buffer;
}

void buffers_give(struct buffers *buffers, struct work *buffer)
{
    STAILQ_INSERT_HEAD(&buffers->free, buffer, next);
    buffers->free_count++;
}
