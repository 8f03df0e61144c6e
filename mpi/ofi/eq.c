/* Event queues. All control operations finish within their call, so the only events are the caller's. */
#include "domain.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct event {
    STAILQ_ENTRY(event) link;
    uint32_t kind;
    size_t length;
    unsigned char bytes[];
};

struct eq {
    struct fid_eq fid;
    struct fabric *fabric;
    pthread_mutex_t lock;
    STAILQ_HEAD(, event) events;
    int descriptor; /* a semaphore that counts the events */
};

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *bytes, size_t length, uint64_t flags)
{
    struct eq *eq = (struct eq *)fid;
    struct event *event = malloc(sizeof *event + length);
    if (!event)
        return -FI_ENOMEM;
    event->kind = kind;
    event->length = length;
    if (length)
        memcpy(event->bytes, bytes, length);
    pthread_mutex_lock(&eq->lock);
    STAILQ_INSERT_TAIL(&eq->events, event, link);
    eventfd_write(eq->descriptor, 1);
    pthread_mutex_unlock(&eq->lock);
    return (ssize_t)length;
}

static void drop_first(struct eq *eq)
{
    struct event *event = STAILQ_FIRST(&eq->events);
    STAILQ_REMOVE_HEAD(&eq->events, link);
    free(event);
    eventfd_t one;
    eventfd_read(eq->descriptor, &one);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *bytes, size_t capacity, uint64_t flags)
{
    struct eq *eq = (struct eq *)fid;
    pthread_mutex_lock(&eq->lock);
    struct event *event = STAILQ_FIRST(&eq->events);
    ssize_t result = event ? -FI_ETOOSMALL : -FI_EAGAIN;
    if (event && event->length <= capacity) {
        *kind = event->kind;
        if (event->length)
            memcpy(bytes, event->bytes, event->length);
        result = (ssize_t)event->length;
        if (!(flags & FI_PEEK))
            drop_first(eq);
    }
    pthread_mutex_unlock(&eq->lock);
    return result;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *bytes, size_t capacity, int timeout_ms,
                        uint64_t flags)
{
    struct pollfd readable = {((struct eq *)fid)->descriptor, POLLIN, 0};
    int64_t deadline = deadline_after(timeout_ms);
    ssize_t result;
    while ((result = eq_read(fid, kind, bytes, capacity, flags)) == -FI_EAGAIN &&
           poll(&readable, 1, deadline_remaining_ms(deadline)) > 0) {
    }
    return result;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
    return -FI_EAGAIN;
}

static const char *eq_strerror(struct fid_eq *fid, int status, const void *sentence, char *buffer,
                               size_t size)
{
    return describe_error(status, sentence, buffer, size);
}

int eq_trywait(struct fid *fid)
{
    struct pollfd readable = {((struct eq *)fid)->descriptor, POLLIN, 0};
    return poll(&readable, 1, 0) == 0 ? 0 : -FI_EAGAIN;
}

static int eq_control(struct fid *fid, int command, void *argument)
{
    if (command == FI_GETWAIT)
        *(int *)argument = ((struct eq *)fid)->descriptor;
    else if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)argument = FI_WAIT_FD;
    else
        return -FI_ENOSYS;
    return 0;
}

static int eq_close(struct fid *fid)
{
    struct eq *eq = (struct eq *)fid;
    while (!STAILQ_EMPTY(&eq->events))
        drop_first(eq);
    close(eq->descriptor);
    pthread_mutex_destroy(&eq->lock);
    eq->fabric->users--;
    free(eq);
    return 0;
}

int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result, void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(eq_close, UNSUPPORTED, eq_control);
    static struct fi_ops_eq ops = {sizeof ops, eq_read, eq_readerr, eq_write, eq_sread, eq_strerror};
    if (!attr)
        return -FI_EINVAL;
    if (!wait_kind_supported(attr->wait_obj))
        return -FI_ENOSYS;
    struct eq *eq = calloc(1, sizeof *eq);
    if (!eq)
        return -FI_ENOMEM;
    if ((eq->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)) < 0) {
        int error = -errno;
        free(eq);
        return error;
    }
    eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &object_ops}, &ops};
    pthread_mutex_init(&eq->lock, NULL);
    STAILQ_INIT(&eq->events);
    eq->fabric = (struct fabric *)fabric;
    eq->fabric->users++;
    *result = &eq->fid;
    return 0;
}
