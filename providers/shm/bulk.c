/* Copying once, from one process's own memory to the other's: by cross-memory attach (CMA), or with memcpy()
 * where the memory is an exported buffer. */
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "shm.h"

enum {
    COOPERATIVE_MINIMUM = 128 << 10, /* a shorter copy is over before the peer could help */
    CMA_CALL_MAX = 16 << 20          /* a peer that closes has to wait for one write */
};

/* No pid passes to another process this soon after it was last seen to be the peer's. */
static const uint64_t PID_TRUSTED_NS = 100 * TP_MICROSECOND;

_Static_assert(sizeof(struct remote_key) <= sizeof(tp_window), "a remote key travels as a tp_window");

/* ---- The side that owns the memory ---- */

int bulk_expose(tp_link *base, void *memory, size_t length, bool writable, tp_window *window, void **handle)
{
    struct shm_link *link = shm_link_of(base);
    struct remote_key key;
    if (!link->ready || link->broken)
        return TP_ERR_UNSUPPORTED;
    if (!exports_add(link, memory, length, &key)) {
        if (!shm_port_of(link)->may_use_cma || link->theirs->cma_fails)
            return TP_ERR_UNSUPPORTED;
        key = (struct remote_key){.address = (uintptr_t)memory};
    }
    link->invited_writes |= writable;
    memcpy(window->bytes, &key, sizeof key);
    *handle = key.buffer && length >= COOPERATIVE_MINIMUM ? link : NULL;
    link->exposed_copies += *handle != NULL;
    return TP_OK;
}

void bulk_conceal(tp_link *link, void *handle)
{
    shm_link_of(link)->exposed_copies -= handle != NULL;
}

static bool peer_is_writing(const struct shm_link *link)
{
    return (link->invited_writes && atomic_load(&link->theirs->writing)) || cooperative_peer_is_writing(link);
}

/* Without our pid_proof the peer starts no more writes. But a write that has started cannot be called off,
 * and the caller is about to reuse that memory. */
void bulk_close(struct shm_link *link)
{
    const struct shm_port *port = shm_port_of(link);
    *(volatile uint64_t *)&link->pid_proof = 0;
    /* A link can break on this side alone, while the peer goes on writing. */
    if (!link->ready || (link->broken && link->socket.fd < 0))
        return;
    atomic_store(&link->ours->pid_proof, 0);
    atomic_thread_fence(memory_order_seq_cst);
    uint64_t deadline = now_ns(port) + port->port->timeout_ms * TP_MILLISECOND;
    struct pollfd peer_ends = {link->socket.fd, POLLRDHUP, 0};
    while (peer_is_writing(link) && now_ns(port) < deadline && poll(&peer_ends, 1, 1) <= 0) {
    }
}

/* ---- The side that copies ---- */

/* A peer that has closed the link may have reused its memory. So a write looks for the peer's pid_proof
 * first, between begin_write() and end_write(), and a read looks for it afterwards. */
static void begin_write(struct shm_link *link)
{
    atomic_store(&link->ours->writing, true); /* its fence pairs with the one in bulk_close() */
}

static void end_write(struct shm_link *link)
{
    atomic_store_explicit(&link->ours->writing, false, memory_order_release);
}

static bool peer_has_closed(const struct shm_link *link)
{
    return atomic_load(&link->theirs->pid_proof) == 0;
}

static int copy_mapped(struct shm_link *link, char *memory, char *theirs, size_t length,
                       struct remote_key key, bool writes, void *token)
{
    struct shared_copy copy = {.to_helper = writes, .helpers = key, .length = length};
    if (length >= COOPERATIVE_MINIMUM && exports_add(link, memory, length, &copy.owners))
        return cooperative_copy(link, &copy, memory, theirs, token);
    link->link.port->host->copy(writes ? theirs : memory, writes ? memory : theirs, length);
    return TP_OK;
}

static int copy_exported(struct shm_link *link, char *memory, size_t length, struct remote_key key,
                         bool writes, void *token)
{
    char *theirs = exports_find_theirs(link, key, length);
    if (!theirs)
        return TP_ERR_ACCESS;
    if (writes) {
        begin_write(link);
        int status = peer_has_closed(link) ? TP_ERR_PEER_CLOSED
                                           : copy_mapped(link, memory, theirs, length, key, true, token);
        end_write(link);
        return status;
    }
    int status = copy_mapped(link, memory, theirs, length, key, false, token);
    atomic_thread_fence(memory_order_acquire);
    /* TP_PENDING means that the peer was still helping when our half was done, so it had not closed. */
    return status == TP_OK && peer_has_closed(link) ? TP_ERR_PEER_CLOSED : status;
}

static bool move_bytes(const struct shm_link *link, void *memory, size_t length, uint64_t address,
                       bool writes)
{
    struct iovec ours = {memory, length}, theirs = {(void *)(uintptr_t)address, length};
    return (writes ? process_vm_writev : process_vm_readv)(link->pid, &ours, 1, &theirs, 1, 0) ==
           (ssize_t)length;
}

/* Whether the pid is still the peer's, and the peer has not closed the link and reused its memory. */
static bool peer_is_there(struct shm_link *link)
{
    uint64_t expected = atomic_load(&link->theirs->pid_proof), found = 0, now = now_ns(shm_port_of(link));
    if (!expected || now < link->pid_trusted_until_ns)
        return expected;
    if (!move_bytes(link, &found, sizeof found, link->theirs->pid_proof_address, false) || found != expected)
        return false;
    link->pid_trusted_until_ns = now + PID_TRUSTED_NS;
    return true;
}

static bool cma_read(struct shm_link *link, char *memory, size_t length, uint64_t address)
{
    return move_bytes(link, memory, length, address, false) && peer_is_there(link);
}

static bool cma_write(struct shm_link *link, char *memory, size_t length, uint64_t address)
{
    begin_write(link);
    bool written = peer_is_there(link) && move_bytes(link, memory, length, address, true);
    end_write(link);
    return written;
}

bool bulk_may_call_cma(const struct shm_port *port)
{
    return tp_may_call(port->port, SYS_process_vm_readv) && tp_may_call(port->port, SYS_process_vm_writev);
}

int bulk_copy_by_cma(struct shm_link *link, char *memory, size_t length, uint64_t address, bool writes)
{
    if (!link->pid || !shm_port_of(link)->may_use_cma || link->ours->cma_fails)
        return TP_ERR_UNSUPPORTED;
    if (!bulk_may_call_cma(shm_port_of(link))) { /* the program has entered a sandbox since */
        link->ours->cma_fails = true;
        return TP_ERR_UNSUPPORTED;
    }
    for (size_t done = 0; done < length; done += CMA_CALL_MAX) {
        errno = 0;
        if ((writes ? cma_write : cma_read)(link, memory + done, MIN(length - done, CMA_CALL_MAX),
                                            address + done))
            continue;
        /* EFAULT concerns only this buffer, which may be device memory. Any other error would come again. */
        if (errno != 0 && errno != EFAULT)
            link->ours->cma_fails = true;
        return TP_ERR_SYSTEM;
    }
    return TP_OK;
}

static int copy(tp_link *base, char *memory, size_t length, const tp_window *window, bool writes, void *token)
{
    struct shm_link *link = shm_link_of(base);
    struct remote_key key;
    memcpy(&key, window->bytes, sizeof key);
    if (!link->ready)
        return TP_ERR_UNSUPPORTED;
    return key.buffer ? copy_exported(link, memory, length, key, writes, token)
                      : bulk_copy_by_cma(link, memory, length, key.address, writes);
}

int bulk_get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token)
{
    return copy(link, memory, length, window, false, token);
}

int bulk_put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token)
{
    return copy(link, (char *)memory, length, window, true, token);
}
