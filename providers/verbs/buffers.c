/* A port's fixed buffers, and how they fit the memlock limit. */
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "datapath.h"

enum { LIMIT_NEEDED = 64 << 10, MEMORY_MIN = 8 << 10, BUFFERS_WANTED = 12, CACHE_LINE = 64 };

/* The memlock limit as it binds this process. */
static rlim_t memlock_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rlimit limit;
    syscall(SYS_capget, &header, capabilities);
    if (capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        return RLIM_INFINITY;
    return limit.rlim_cur;
}

static int fail_for_limit(tp_port *public, rlim_t limit)
{
    return public->host->fail(
        public, TP_ERR_SYSTEM,
        "the memlock limit is %llu KiB and verbs needs %d KiB of it free: raise it with "
        "`ulimit -l unlimited`, in limits.conf or with LimitMEMLOCK=",
        (unsigned long long)limit >> 10, LIMIT_NEEDED >> 10);
}

int buffers_check_limit(tp_port *public)
{
    rlim_t limit = memlock_limit();
    return limit < LIMIT_NEEDED ? fail_for_limit(public, limit) : TP_OK;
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

static int cut_into_buffers(struct verbs_port *port, unsigned most_receives)
{
    struct buffers *buffers = &port->buffers;
    size_t wanted = port->public->host->number(port->public, "TRANSPORT_VERBS_PACKET_SIZE");
    size_t size = MIN(wanted, buffers->memory_size / BUFFERS_WANTED) / CACHE_LINE * CACHE_LINE;
    buffers->packet_size = MAX(size, PACKET_MIN);

    unsigned count = (unsigned)(buffers->memory_size / buffers->packet_size);
    buffers->send_count = count / 4;
    buffers->receive_count = MIN(count - buffers->send_count, most_receives);
    buffers->all = calloc(count, sizeof *buffers->all);
    if (!buffers->all)
        return port_fail(port, "keep track of buffers");
    STAILQ_INIT(&buffers->free);
    STAILQ_INIT(&buffers->consumed);
    for (unsigned i = 0; i < buffers->send_count + buffers->receive_count; i++) {
        struct work *buffer = &buffers->all[i];
        buffer->bytes = buffers->memory + i * buffers->packet_size;
        buffer->piece = buffers->packet_size;
        if (i < buffers->send_count)
            buffers_give(buffers, buffer);
        else
            STAILQ_INSERT_TAIL(&buffers->consumed, buffer, next);
    }
    return TP_OK;
}

int buffers_open(struct verbs_port *port, unsigned most_receives)
{
    tp_port *public = port->public;
    rlim_t limit = memlock_limit();
    size_t wanted = public->host->number(public, "TRANSPORT_VERBS_MEMORY");
    /* Leave room for the other verbs provider, and for queues, which most adapters also count. */
    size_t size = MIN(wanted, limit / 8 * 3);
    while (!lock_memory(port, size)) {
        size /= 2;
        if (errno != ENOMEM && errno != EPERM)
            return port_fail(port, "register buffers");
        if (size < MEMORY_MIN) {
            /* Root of a user namespace has the capability, to no effect. */
            struct rlimit stated = {0};
            getrlimit(RLIMIT_MEMLOCK, &stated);
            return stated.rlim_cur == RLIM_INFINITY ? port_fail(port, "register buffers")
                                                    : fail_for_limit(public, stated.rlim_cur);
        }
    }
    if (size < wanted)
    public->host->log(public, TP_LOG_INFO, "the memlock limit leaves %zu of %zu KiB for the buffers of %s",
                      size >> 10, wanted >> 10, port->adapter.name);
    return cut_into_buffers(port, most_receives);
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
