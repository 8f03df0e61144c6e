/* Our own segments and their channels. */
#include <stdlib.h>
#include <string.h>

#include "shm.h"

/* ---- Segments ---- */

static size_t pool_offset(unsigned channels)
{
    return round_up(sizeof(struct segment_head) + channels * sizeof(struct channel), BLOCK);
}

static size_t segment_size(unsigned channels, unsigned blocks)
{
    return pool_offset(channels) + (size_t)blocks * BLOCK + channels * FRAME_SIZE;
}

/* Stores the segment's descriptor in `*fd`. NULL with errno. */
static struct segment *create(struct shm_port *port, unsigned channels, size_t pool_size, int *fd)
{
    unsigned blocks = (unsigned)howmany(pool_size, BLOCK);
    for (uint64_t limit = tp_file_size_limit();
         segment_size(channels, blocks) > limit && (channels > 1 || blocks);) {
        channels = (channels + 1) / 2;
        blocks /= 2;
    }
    struct segment *segment = calloc(1, sizeof *segment + channels * sizeof(struct shm_link *));
    if (!segment)
        return NULL;
    *fd = -1;
    if (pool_init(&segment->pool, (uint32_t)pool_offset(channels), blocks))
        *fd = tp_memory_file("libtransport-segment", segment_size(channels, blocks));
    segment->head = *fd >= 0 ? map_sealed(*fd, &segment->size) : NULL;
    if (!segment->head) {
        int error = errno;
        if (*fd >= 0)
            close(*fd);
        pool_destroy(&segment->pool);
        free(segment);
        errno = error;
        return NULL;
    }
    madvise(segment->head, segment->size, MADV_NOHUGEPAGE); /* most of it is never touched */
    segment->file.fd = -1;
    segment->channel_count = channels;
    LIST_INSERT_HEAD(&port->segments, segment, entry);
    return segment;
}

struct segment *segment_create(struct shm_port *port)
{
    int fd;
    struct segment *segment = create(port, CHANNELS_MAX, port->pool_size, &fd);
    if (!segment)
        return NULL;
    if (port->port->host->adopt(fd) < 0) {
        segment_destroy(port, segment);
        return NULL;
    }
    segment->file = file_name_of(fd);
    return segment;
}

void segment_destroy(struct shm_port *port, struct segment *segment)
{
    if (port->next_to_poll == segment)
        port->next_to_poll = NULL;
    LIST_REMOVE(segment, entry);
    munmap(segment->head, segment->size);
    port->port->host->release(segment->file.fd);
    pool_destroy(&segment->pool);
    free(segment);
}

/* ---- Channels ---- */

static void join(struct shm_link *link, struct segment *segment)
{
    unsigned index = 0;
    while (segment->links[index])
        index++;
    segment->links[index] = link;
    segment->channels_used++;
    link->segment = segment;
    link->channel = index;
    link->ours = &segment->head->channels[index];
    link->out.base = (char *)segment->head;
    /* A channel's last peer may still try to attach, so `attachment` is cleared only by atomic operations. */
    size_t after = offsetof(struct channel, attachment) + sizeof link->ours->attachment;
    memset(link->ours, 0, offsetof(struct channel, attachment));
    memset((char *)link->ours + after, 0, sizeof *link->ours - after);
}

static bool has_vacancy(const struct segment *segment)
{
    return segment->file.fd >= 0 && segment->channels_used < segment->channel_count;
}

bool segment_join(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    links_reap(port, REAP_DETACHED);
    struct segment *segment = port->first_segment;
    if (!has_vacancy(segment)) {
        for (segment = LIST_FIRST(&port->segments); segment && !has_vacancy(segment);)
            segment = LIST_NEXT(segment, entry);
    }
    if (!segment)
        segment = segment_create(port);
    if (segment)
        join(link, segment);
    return segment != NULL;
}

int segment_join_private(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    int fd;
    struct segment *segment = create(port, 1, MIN(port->pool_size, LINK_POOL_MAX), &fd);
    if (!segment)
        return -1;
    join(link, segment);
    return fd;
}

void segment_leave(struct shm_link *link)
{
    struct segment *segment = link->segment;
    if (!segment)
        return;
    pool_release_all(link);
    segment->links[link->channel] = NULL;
    segment->channels_used--;
    link->segment = NULL;
    link->ours = NULL;
    if (segment->channels_used == 0 && segment != shm_port_of(link)->first_segment)
        pool_request_trim(shm_port_of(link)); /* the timer destroys it: a poll may be reading its doorbell */
}

void segments_destroy_unused(struct shm_port *port)
{
    for (struct segment *next, *segment = LIST_FIRST(&port->segments); segment; segment = next) {
        next = LIST_NEXT(segment, entry);
        if (segment->channels_used == 0 && segment != port->first_segment)
            segment_destroy(port, segment);
    }
}

uint32_t segment_reserve_of(const struct shm_link *link)
{
    const struct pool *pool = &link->segment->pool;
    return pool->offset + pool->blocks * BLOCK + link->channel * FRAME_SIZE;
}
