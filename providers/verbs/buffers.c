/* A port's fixed buffers, and how they fit the memlock limit. */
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

enum { LIMIT_NEEDED = 64 << 10, BUFFERS_MIN = 4, BUFFERS_WANTED = 12, CACHE_LINE = 64 };

/* CAP_IPC_LOCK lifts the memlock limit only in the initial user namespace, whose inode number is fixed. */
static bool in_first_user_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/user", &status) != 0 || status.st_ino == 0xeffffffd;
}

/* The memlock limit as it binds this process. */
static rlim_t memlock_limit(void)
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

static bool lock_memory(struct verbs_port *port, size_t size)
{
    struct buffers *buffers = &port->buffers;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    madvise(memory, size, MADV_DONTFORK);
    buffers->region = ibv_reg_mr(port->pd, memory, size, IBV_ACCESS_LOCAL_WRITE);
    if (!buffers->region) {
        munmap(memory, size);
        return false;
    }
    buffers->memory = memory;
    buffers->memory_size = size;
    return true;
}

void buffers_plan(struct verbs_port *port)
{
    tp_port *outer = port->outer;
    struct buffers *buffers = &port->buffers;
    size_t wanted = outer->host->number(outer, "TRANSPORT_VERBS_MEMORY");
    /* Leave room for another entry, and for queues, which most adapters also count. */
    buffers->memory_size = MIN(wanted, memlock_limit() / 8 * 3);
    if (buffers->memory_size < wanted)
        outer->host->log(outer, TP_LOG_INFO, "the memlock limit leaves %zu of %zu KiB for the buffers of %s",
                         buffers->memory_size >> 10, wanted >> 10, port->adapter.name);
    size_t size =
        MIN(outer->host->number(outer, "TRANSPORT_VERBS_PACKET_SIZE"), buffers->memory_size / BUFFERS_WANTED);
    buffers->packet_size = MAX(size / CACHE_LINE * CACHE_LINE, PACKET_MIN);
}

static int lock_what_fits(struct verbs_port *port)
{
    for (size_t size = port->buffers.memory_size; size >= BUFFERS_MIN * port->buffers.packet_size;
         size /= 2) {
        if (lock_memory(port, size))
            return TP_OK;
        if (errno != ENOMEM && errno != EPERM)
            return port_fail(port, "register buffers", errno);
    }
    rlim_t limit = memlock_limit();
    return limit == RLIM_INFINITY ? port_fail(port, "register buffers", errno)
                                  : fail_for_limit(port->outer, limit);
}

int buffers_open(struct verbs_port *port, unsigned most_receives)
{
    struct buffers *buffers = &port->buffers;
    int status = buffers->region ? TP_OK : lock_what_fits(port);
    if (status != TP_OK)
        return status;
    unsigned count = (unsigned)(buffers->memory_size / buffers->packet_size);
    buffers->send_count = count / 4;
    buffers->receive_count = MIN(count - buffers->send_count, most_receives);
    buffers->all = calloc(count, sizeof *buffers->all);
    if (!buffers->all)
        return port_fail(port, "keep track of buffers", errno);
    STAILQ_INIT(&buffers->free);
    STAILQ_INIT(&buffers->consumed);
    for (unsigned i = 0; i < buffers->send_count + buffers->receive_count; i++) {
        struct work *buffer = &buffers->all[i];
        buffer->bytes = buffers->memory + i * buffers->packet_size;
        buffer->piece = buffers->packet_size;
        if (i < buffers->send_count) {
            buffers_give(buffers, buffer);
        } else {
            STAILQ_INSERT_TAIL(&buffers->consumed, buffer, next);
        }
    }
    return TP_OK;
}

void buffers_close(struct buffers *buffers)
{
    if (buffers->region) {
        ibv_dereg_mr(buffers->region);
        munmap(buffers->memory, buffers->memory_size);
    }
    free(buffers->all);
}

struct work *buffers_take(struct buffers *buffers)
{
    struct work *buffer = STAILQ_FIRST(&buffers->free);
    if (buffer) {
        STAILQ_REMOVE_HEAD(&buffers->free, next);
        buffers->free_count--;
        buffer->length = buffer->posted = 0;
    }
    return buffer;
}

void buffers_give(struct buffers *buffers, struct work *buffer)
{
    STAILQ_INSERT_HEAD(&buffers->free, buffer, next);
    buffers->free_count++;
}

int buffers_post_receives(struct verbs_port *port)
{
    struct buffers *buffers = &port->buffers;
    int error = 0;
    while (!error && !STAILQ_EMPTY(&buffers->consumed)) {
        struct ibv_recv_wr requests[BATCH], *refused;
        struct ibv_sge pieces[BATCH];
        unsigned count = 0;
        for (struct work *buffer; count < BATCH && (buffer = STAILQ_FIRST(&buffers->consumed)); count++) {
            STAILQ_REMOVE_HEAD(&buffers->consumed, next);
            pieces[count] = (struct ibv_sge){(uintptr_t)buffer->bytes, (uint32_t)buffers->packet_size,
                                             buffers->region->lkey};
            requests[count] = (struct ibv_recv_wr){.wr_id = (uintptr_t)buffer | REQUEST_RECEIVE,
                                                   .next = &requests[count + 1],
                                                   .sg_list = &pieces[count],
                                                   .num_sge = 1};
        }
        requests[count - 1].next = NULL;
        error = ibv_post_srq_recv(port->srq, requests, &refused);
    }
    buffers->consumed_count = 0;
    return error;
}
