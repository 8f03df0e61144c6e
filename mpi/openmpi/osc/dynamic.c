/* The memory that is attached to a dynamic window. */
#include "osc.h"

struct attachment {
    ptrdiff_t start, end;
    LIST_ENTRY(attachment) link;
};

int window_attach(ompi_win_t *win, void *base, size_t size)
{
    struct window *window = window_of(win);
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
        return MPI_ERR_RMA_FLAVOR;
    struct attachment *attachment = malloc(sizeof *attachment);
    if (!attachment)
        return MPI_ERR_RMA_ATTACH;
    attachment->start = (ptrdiff_t)base;
    attachment->end = attachment->start + (ptrdiff_t)size;
    OPAL_THREAD_LOCK(&window->mutex);
    LIST_INSERT_HEAD(&window->attachments, attachment, link);
    OPAL_THREAD_UNLOCK(&window->mutex);
    return MPI_SUCCESS;
}

int window_detach(ompi_win_t *win, const void *base)
{
    struct window *window = window_of(win);
    struct attachment *attachment;
    OPAL_THREAD_LOCK(&window->mutex);
    LIST_FOREACH (attachment, &window->attachments, link)
        if (attachment->start == (ptrdiff_t)base)
            break;
    if (attachment)
        LIST_REMOVE(attachment, link);
    OPAL_THREAD_UNLOCK(&window->mutex);
    int error = attachment ? MPI_SUCCESS : MPI_ERR_BASE;
    free(attachment);
    return error;
}

void detach_all(struct window *window)
{
    for (struct attachment *attachment = LIST_FIRST(&window->attachments), *next; attachment;
         attachment = next) {
        next = LIST_NEXT(attachment, link);
        free(attachment);
    }
}

static bool is_run_attached(struct window *window, struct iovec run)
{
    ptrdiff_t start = (ptrdiff_t)run.iov_base, end = start + (ptrdiff_t)run.iov_len;
    for (struct attachment *attachment = LIST_FIRST(&window->attachments); attachment && start < end;) {
        if (attachment->start <= start && start < attachment->end) {
            start = attachment->end;
            attachment = LIST_FIRST(&window->attachments);
        } else {
            attachment = LIST_NEXT(attachment, link);
        }
    }
    return start >= end;
}

/* One access may touch several attachments, and skip what lies between them. */
bool is_attached(struct window *window, struct typed_buffer buffer)
{
    union convertor convertor;
    OBJ_CONSTRUCT(&convertor.opal, opal_convertor_t);
    convertor_prepare(&convertor.opal, buffer, true);
    bool attached = true;
    OPAL_THREAD_LOCK(&window->mutex);
    for (int done = false; attached && !done;) {
        struct iovec run;
        done = opal_convertor_raw(&convertor.opal, &run, &(uint32_t){1}, &(size_t){0});
        attached = is_run_attached(window, run);
    }
    OPAL_THREAD_UNLOCK(&window->mutex);
    OBJ_DESTRUCT(&convertor.opal);
    return attached;
}
