/* Copying once, from one process's own memory to the other's: by cross-memory attach, or plainly where
 * the memory came from tp_alloc() and so can be lent to the peer. */
#include <errno.h>
#include <poll.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "shm.h"

/* Memory from tp_alloc(): ours, or a peer's as mapped here. */
struct buffer {
    uint64_t id;
    char *bytes;
    size_t length;
    int fd;
    unsigned repeats; /* further pins of the same range */
};

/* A shorter copy is over before the peer could help. */
enum { ASSISTED_MINIMUM = 128 << 10 };

static int compare_ids(const void *left, const void *right)
{
    const struct buffer *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* Ranges that overlap compare as equal. */
static int compare_ranges(const void *left, const void *right)
{
    const struct buffer *a = left, *b = right;
    return ((uintptr_t)a->bytes >= (uintptr_t)b->bytes + b->length) -
           ((uintptr_t)b->bytes >= (uintptr_t)a->bytes + a->length);
}

static struct buffer *find(void *const *tree, const struct buffer *key,
                           int (*compare)(const void *, const void *))
{
    struct buffer **found = tfind(key, tree, compare);
    return found ? *found : NULL;
}

/* ---- Lending ---- */

static struct buffer *find_pinned(const struct shm_port *port, void *memory, size_t length)
{
    struct buffer *buffer =
        find(&port->buffers, &(struct buffer){.bytes = memory, .length = 1}, compare_ranges);
    return buffer && buffer->bytes == memory && buffer->length == length ? buffer : NULL;
}

void window_pin(tp_port *public, void *memory, size_t length, int fd)
{
    struct shm_port *port = public->state;
    struct buffer *buffer = find_pinned(port, memory, length);
    if (buffer) {
        buffer->repeats++;
        return;
    }
    buffer = fd >= 0 ? malloc(sizeof *buffer) : NULL;
    if (!buffer)
        return;
    *buffer = (struct buffer){++port->last_buffer_id, memory, length, fd, 0};
    if (!tsearch(buffer, &port->buffers, compare_ranges))
        free(buffer);
}

void window_unpin(tp_port *public, void *memory, size_t length)
{
    struct shm_port *port = public->state;
    struct buffer *buffer = find_pinned(port, memory, length);
    if (!buffer || buffer->repeats-- > 0)
        return;
    struct shm_link *link;
    LIST_FOREACH (link, &port->all, in_all) {
        if (tdelete(buffer, &link->lent, compare_ids))
            note_send(link, NOTE_RECALL, buffer->id, -1);
    }
    tdelete(buffer, &port->buffers, compare_ranges);
    free(buffer);
}

/* The buffer that holds this memory, once the peer has been sent it; or NULL. */
static const struct buffer *lend(struct shm_link *link, char *memory, size_t length)
{
    struct buffer *buffer =
        find(&shm_port_of(link)->buffers, &(struct buffer){.bytes = memory, .length = 1}, compare_ranges);
    if (!buffer || length > buffer->length - (size_t)(memory - buffer->bytes))
        return NULL;
    if (find(&link->lent, buffer, compare_ids))
        return buffer;
    if (tsearch(buffer, &link->lent, compare_ids) && note_send(link, NOTE_LEND, buffer->id, buffer->fd))
        return buffer;
    tdelete(buffer, &link->lent, compare_ids);
    return NULL;
}

static struct place place_of(const struct buffer *buffer, const char *memory)
{
    return buffer ? (struct place){buffer->id, (uint64_t)(memory - buffer->bytes)}
                  : (struct place){0, (uintptr_t)memory};
}

int window_expose(tp_link *public, void *memory, size_t length, bool writable, tp_window *exposed,
                  void **handle)
{
    struct shm_link *link = shm_link_of(public);
    const struct buffer *buffer = lend(link, memory, length);
    if (!buffer && (!shm_port_of(link)->may_attach || link->theirs->cannot_attach))
        return TP_ERR_UNSUPPORTED;
    link->invited_writes |= writable && !buffer;
    struct place place = place_of(buffer, memory);
    memcpy(exposed->bytes, &place, sizeof place);
    *handle = buffer && length >= ASSISTED_MINIMUM ? link : NULL;
    link->windows_lent += *handle != NULL;
    return TP_OK;
}

void window_conceal(tp_link *link, void *handle)
{
    shm_link_of(link)->windows_lent -= handle != NULL;
}

/* ---- Borrowing ---- */

static void unmap(void *borrowed)
{
    struct buffer *buffer = borrowed;
    if (buffer->bytes)
        munmap(buffer->bytes, buffer->length);
    free(buffer);
}

void windows_borrow(struct shm_link *link, uint64_t id, int fd)
{
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return;
    *buffer = (struct buffer){.id = id, .fd = -1};
    buffer->bytes = map_sealed(fd, &buffer->length);
    struct buffer **entered = buffer->bytes ? tsearch(buffer, &link->borrowed, compare_ids) : NULL;
    if (!entered || *entered != buffer)
        unmap(buffer);
}

void windows_give_back(struct shm_link *link, uint64_t id)
{
    struct buffer *buffer = find(&link->borrowed, &(struct buffer){.id = id}, compare_ids);
    if (!buffer)
        return;
    tdelete(buffer, &link->borrowed, compare_ids);
    unmap(buffer);
}

static void keep(void *buffer)
{
    (void)buffer;
}

/* Without the token the peer starts no more writes, but one that it has started cannot be called off, and
 * the caller is about to reuse that memory. */
static void withdraw_token(struct shm_link *link)
{
    const tp_port *port = link->link.port;
    *(volatile uint64_t *)&link->token = 0;
    if (!link->invited_writes || link->broken)
        return;
    atomic_thread_fence(memory_order_seq_cst);
    uint64_t deadline = port->host->now_ns() + port->timeout_ms * UINT64_C(1000000);
    struct pollfd peer_ends = {link->watch.fd, POLLRDHUP, 0};
    while (atomic_load(&link->theirs->writing) && port->host->now_ns() < deadline &&
           poll(&peer_ends, 1, 1) <= 0) {
    }
}

void windows_close(struct shm_link *link)
{
    tdestroy(link->borrowed, unmap);
    tdestroy(link->lent, keep);
    withdraw_token(link);
}

/* ---- Copying ---- */

static char *locate(const struct buffer *buffer, struct place place, size_t length)
{
    bool within = buffer && place.address <= buffer->length && length <= buffer->length - place.address;
    return within ? buffer->bytes + place.address : NULL;
}

char *windows_find_borrowed(struct shm_link *link, struct place place, size_t length)
{
    struct buffer key = {.id = place.buffer};
    if (!find(&link->borrowed, &key, compare_ids)) /* its descriptor was sent before its id was used */
        notes_read(link);
    return locate(find(&link->borrowed, &key, compare_ids), place, length);
}

char *windows_find_lent(struct shm_link *link, struct place place, size_t length)
{
    return locate(find(&link->lent, &(struct buffer){.id = place.buffer}, compare_ids), place, length);
}

static int copy_borrowed(struct shm_link *link, char *memory, size_t length, struct place place, bool writes,
                         void *token)
{
    char *theirs = windows_find_borrowed(link, place, length);
    if (!theirs)
        return TP_ERR_ACCESS;
    struct shared_copy copy = {writes ? theirs : memory, writes ? memory : theirs, length, .theirs = place,
                               .writes = writes};
    const struct buffer *ours = length >= ASSISTED_MINIMUM ? lend(link, memory, length) : NULL;
    if (!ours) {
        memcpy(copy.to, copy.from, length);
        return TP_OK;
    }
    copy.ours = place_of(ours, memory);
    return assist_copy(link, &copy, token);
}

/* Reads some of the peer's memory and then its token, which shows that the pid is still the peer's and
 * that the peer has not closed the link and reused the memory. */
static bool read_attached(struct shm_link *link, char *memory, size_t length, uint64_t address)
{
    uint64_t token = 0;
    struct iovec ours[] = {{memory, length}, {&token, sizeof token}};
    struct iovec theirs[] = {{(void *)(uintptr_t)address, length},
                             {(void *)(uintptr_t)link->theirs->token_address, sizeof token}};
    return process_vm_readv(link->pid, ours, 2, theirs, 2, 0) == (ssize_t)(length + sizeof token) &&
           token == link->theirs->token;
}

static bool write_attached(struct shm_link *link, char *memory, size_t length, uint64_t address)
{
    atomic_store(&link->ours->writing, true);
    atomic_thread_fence(memory_order_seq_cst); /* see withdraw_token() */
    bool written =
        read_attached(link, NULL, 0, 0) &&
        process_vm_writev(link->pid, &(struct iovec){memory, length}, 1,
                          &(struct iovec){(void *)(uintptr_t)address, length}, 1, 0) == (ssize_t)length;
    atomic_store_explicit(&link->ours->writing, false, memory_order_release);
    return written;
}

static int copy(tp_link *public, char *memory, size_t length, const tp_window *exposed, bool writes,
                void *token)
{
    enum { CALL_MAX = 16 << 20 }; /* a peer that closes waits for one write */
    struct shm_link *link = shm_link_of(public);
    struct place window;
    memcpy(&window, exposed->bytes, sizeof window);
    if (window.buffer)
        return copy_borrowed(link, memory, length, window, writes, token);
    if (!link->pid || !shm_port_of(link)->may_attach)
        return TP_ERR_UNSUPPORTED;
    for (size_t done = 0; done < length; done += CALL_MAX) {
        errno = 0;
        if ((writes ? write_attached : read_attached)(link, memory + done, MIN(length - done, CALL_MAX),
                                                      window.address + done))
            continue;
        /* A fault is that one buffer's, such as device memory; anything else would happen again. */
        if (errno != 0 && errno != EFAULT)
            link->ours->cannot_attach = true;
        return TP_ERR_SYSTEM;
    }
    return TP_OK;
}

int window_get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token)
{
    return copy(link, memory, length, window, false, token);
}

int window_put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token)
{
    return copy(link, (char *)memory, length, window, true, token);
}
