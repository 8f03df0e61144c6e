/* Direct access to a peer's region: by a mapping if it is from tp_alloc(), or else by cross-memory attach. */
#include <string.h>

#include "shm.h"

/* Where a granted region is. The struct travels as a tp_window. */
struct granted {
    uint64_t address; /* in the owner's process */
    uint64_t offset;  /* in the file; with FILE_PASSED, the buffer's id */
    struct file_name file;
};
_Static_assert(sizeof(struct granted) == sizeof(tp_window), "a window is copied whole");

/* Values of file.fd. */
enum { FILE_NONE = -1, FILE_PASSED = -2 };

static struct granted read_window(const tp_window *window)
{
    struct granted granted;
    memcpy(&granted, window, sizeof granted);
    return granted;
}

int direct_grant(tp_link *base, void *memory, size_t length, unsigned access, tp_window *window,
                 void **handle)
{
    struct shm_link *link = shm_link_of(base);
    if (!link->ready || link->broken)
        return TP_ERR_UNSUPPORTED;
    struct granted granted = {.address = (uintptr_t)memory, .file.fd = FILE_NONE};
    const struct buffer *buffer = exports_buffer_holding(shm_port_of(link), memory, length);
    struct remote_key key;
    if (buffer && !link->peer_asked) {
        granted.offset = (uint64_t)((char *)memory - buffer->bytes);
        granted.file = buffer->file;
    } else if (buffer && memory == buffer->bytes && round_up(length, tp_page_size()) == buffer->length &&
               access == (TP_REMOTE_READ | TP_REMOTE_WRITE) &&
               exports_add_awaited(link, memory, length, &key)) {
        /* A descriptor gives access to the whole file, so it is passed only for a region that is the whole
         * buffer and allows both reading and writing. */
        granted.offset = key.buffer;
        granted.file.fd = FILE_PASSED;
    } else if (!shm_port_of(link)->may_use_cma || link->theirs->cma_fails) {
        return TP_ERR_UNSUPPORTED;
    }
    link->invited_writes |= access & TP_REMOTE_WRITE;
    memcpy(window, &granted, sizeof granted);
    *handle = NULL;
    return TP_OK;
}

void direct_revoke(tp_link *link, void *handle)
{
    (void)handle;
    atomic_fetch_add(&shm_link_of(link)->ours->revocations, 1);
}

uint32_t direct_revocations(tp_link *link)
{
    return atomic_load_explicit(&shm_link_of(link)->theirs->revocations, memory_order_acquire);
}

static char *map_through_proc(struct shm_link *link, struct granted granted, size_t length, bool writable)
{
    int fd = open_peer_file(link, granted.file);
    if (fd < 0)
        return NULL;
    size_t size, skew = granted.offset % tp_page_size();
    char *pages = MAP_FAILED;
    if (sealed_size(fd, &size) && granted.offset <= size && length <= size - granted.offset)
        pages = mmap(NULL, length + skew, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd,
                     (off_t)(granted.offset - skew));
    close(fd);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, length + skew, MADV_DONTFORK);
    return pages + skew;
}

void *direct_map(tp_link *base, const tp_window *window, size_t length, bool writable)
{
    struct shm_link *link = shm_link_of(base);
    struct granted granted = read_window(window);
    if (granted.file.fd != FILE_PASSED)
        return granted.file.fd >= 0 ? map_through_proc(link, granted, length, writable) : NULL;
    char *attached = exports_find_theirs(link, (struct remote_key){granted.offset, .file.fd = -1}, length);
    /* With an old size of 0, mremap() makes a second mapping of the same pages. */
    void *second = attached ? mremap(attached, 0, length, MREMAP_MAYMOVE) : MAP_FAILED;
    return second == MAP_FAILED ? NULL : second;
}

int direct_transfer(tp_link *link, void *memory, size_t length, const tp_window *window, size_t offset,
                    bool writes, void *token)
{
    (void)token;
    return bulk_copy_by_cma(shm_link_of(link), memory, length, read_window(window).address + offset, writes);
}
