/* Buffers from tp_alloc() are memory files, so a peer can map them and copy with no system call. The peer
 * maps a buffer at the first transfer, and keeps it until the owner recalls it. */
#include <linux/sockios.h>
#include <search.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "shm.h"

/* A link's record of a buffer that the peer may have mapped. `id` comes first, as in struct buffer, so that
 * compare_ids() serves both. */
struct export
{
    uint64_t id;
    const struct buffer *buffer;
    struct export *next; /* once the buffer is freed, in the link's recalls_owed */
};

static int compare_ids(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static int compare_ranges(const void *left, const void *right)
{
    const struct buffer *a = left, *b = right;
    return tp_compare_ranges(a->bytes, a->length, b->bytes, b->length);
}

static void *find_id(void *const *tree, uint64_t id)
{
    void **found = tfind(&id, tree, compare_ids);
    return found ? *found : NULL;
}

static struct buffer *find_address(const struct shm_port *port, const void *memory)
{
    struct buffer **found =
        tfind(&(struct buffer){.bytes = (char *)memory, .length = 1}, &port->buffers, compare_ranges);
    return found ? *found : NULL;
}

static char *locate(const struct buffer *buffer, struct remote_key key, size_t length)
{
    bool within = buffer && key.address <= buffer->length && length <= buffer->length - key.address;
    return within ? buffer->bytes + key.address : NULL;
}

/* ---- Our buffers ---- */

static struct buffer *find_pinned(const struct shm_port *port, void *memory, size_t length)
{
    struct buffer *buffer = find_address(port, memory);
    return buffer && buffer->bytes == memory && buffer->length == length ? buffer : NULL;
}

void exports_pin(tp_port *base, void *memory, size_t length, int fd)
{
    struct shm_port *port = base->state;
    struct buffer *buffer = find_pinned(port, memory, length);
    if (buffer) {
        buffer->repeats++;
        return;
    }
    buffer = fd >= 0 ? malloc(sizeof *buffer) : NULL;
    if (!buffer)
        return;
    *buffer = (struct buffer){++port->last_buffer_id, memory, length, file_name_of(fd), 0};
    struct buffer **entered = tsearch(buffer, &port->buffers, compare_ranges);
    if (!entered || *entered != buffer)
        free(buffer);
}

void exports_send_recalls(struct shm_link *link)
{
    for (struct export *export; (export = link->recalls_owed); free(export)) {
        if (!control_send(link, (struct control){.type = CONTROL_RECALL, .id = export->id}, -1) &&
            control_retry_later(link))
            return;
        link->recalls_owed = export->next;
    }
}

void exports_unpin(tp_port *base, void *memory, size_t length)
{
    struct shm_port *port = base->state;
    struct buffer *buffer = find_pinned(port, memory, length);
    if (!buffer || buffer->repeats-- > 0)
        return;
    struct shm_link *link;
    LIST_FOREACH (link, &port->all, in_all) {
        struct export *export = find_id(&link->exported, buffer->id);
        if (!export)
            continue;
        tdelete(export, &link->exported, compare_ids);
        export->next = link->recalls_owed;
        link->recalls_owed = export;
        exports_send_recalls(link);
    }
    tdelete(buffer, &port->buffers, compare_ranges);
    free(buffer);
}

/* For a peer that cannot open our files. Unless `awaited`, nothing is sent while a message is unread, so that
 * a busy peer leaves at most one descriptor in flight. */
static bool pass_descriptor(struct shm_link *link, const struct buffer *buffer, bool awaited)
{
    int unread;
    return (awaited || (ioctl(link->socket.fd, SIOCOUTQ, &unread) == 0 && unread == 0)) &&
           control_send(link, (struct control){.type = CONTROL_EXPORT, .id = buffer->id}, buffer->file.fd);
}

const struct buffer *exports_buffer_holding(const struct shm_port *port, const char *memory, size_t length)
{
    const struct buffer *buffer = find_address(port, memory);
    return buffer && length <= buffer->length - (size_t)(memory - buffer->bytes) ? buffer : NULL;
}

static bool add(struct shm_link *link, const char *memory, size_t length, struct remote_key *key,
                bool awaited)
{
    const struct buffer *buffer = exports_buffer_holding(shm_port_of(link), memory, length);
    if (!buffer)
        return false;
    *key = (struct remote_key){buffer->id, (uint64_t)(memory - buffer->bytes),
                               link->peer_asked ? (struct file_name){.fd = -1} : buffer->file};
    if (find_id(&link->exported, buffer->id))
        return true;
    struct export *export = malloc(sizeof *export);
    if (!export)
        return false;
    *export = (struct export){.id = buffer->id, .buffer = buffer};
    if (tsearch(export, &link->exported, compare_ids) &&
        (!link->peer_asked || pass_descriptor(link, buffer, awaited)))
        return true;
    tdelete(export, &link->exported, compare_ids);
    free(export);
    return false;
}

bool exports_add(struct shm_link *link, const char *memory, size_t length, struct remote_key *key)
{
    return add(link, memory, length, key, false);
}

bool exports_add_awaited(struct shm_link *link, const char *memory, size_t length, struct remote_key *key)
{
    return add(link, memory, length, key, true);
}

char *exports_find_ours(struct shm_link *link, struct remote_key key, size_t length)
{
    const struct export *export = find_id(&link->exported, key.buffer);
    return export ? locate(export->buffer, key, length) : NULL;
}

/* ---- The peer's buffers ---- */

static void unmap(void *attached)
{
    struct buffer *buffer = attached;
    if (buffer->bytes)
        munmap(buffer->bytes, buffer->length);
    free(buffer);
}

static void warn_of_shortage(struct shm_link *link)
{
    link->link.port->host->log(
        link->link.port, TP_LOG_WARN,
        "shm: this process has no descriptor left for a peer's memory; raise `ulimit -n`");
}

void exports_attach(struct shm_link *link, uint64_t id, int fd)
{
    if (fd < 0) {
        warn_of_shortage(link);
        return;
    }
    struct buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return;
    buffer->id = id;
    buffer->bytes = map_sealed(fd, &buffer->length);
    struct buffer **entered = buffer->bytes ? tsearch(buffer, &link->attached, compare_ids) : NULL;
    if (!entered || *entered != buffer)
        unmap(buffer);
}

void exports_detach(struct shm_link *link, uint64_t id)
{
    struct buffer *buffer = find_id(&link->attached, id);
    if (!buffer)
        return;
    tdelete(buffer, &link->attached, compare_ids);
    unmap(buffer);
}

char *exports_find_theirs(struct shm_link *link, struct remote_key key, size_t length)
{
    if (find_id(&link->attached, key.buffer))
        return locate(find_id(&link->attached, key.buffer), key, length);
    if (key.file.fd < 0) {
        control_read(link); /* the descriptor was sent before the key */
    } else {
        errno = 0;
        int fd = open_peer_file(link, key.file);
        if (fd >= 0) {
            exports_attach(link, key.buffer, fd);
            close(fd);
        } else if (errno == EMFILE) {
            warn_of_shortage(link);
        }
    }
    return locate(find_id(&link->attached, key.buffer), key, length);
}

void exports_close(struct shm_link *link)
{
    tdestroy(link->attached, unmap);
    tdestroy(link->exported, free);
    for (struct export *export; (export = link->recalls_owed); free(export))
        link->recalls_owed = export->next;
}
