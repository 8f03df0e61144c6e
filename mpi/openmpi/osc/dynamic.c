/* The memory that is attached to a dynamic window. */
#include "osc.h"

struct attachment {
    uintptr_t start, end;
    tp_region *region; /* NULL if only invocations reach this memory */
    uint64_t key;
};

/* How many attachments start at or below the address. */
static size_t count_up_to(const struct attachments *attachments, uintptr_t address)
{
    size_t low = 0, high = attachments->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (attachments->sorted[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The search goes on downwards, because attachments may overlap. */
static const struct attachment *find_holder(const struct attachments *attachments, uintptr_t address)
{
    size_t count = count_up_to(attachments, address);
    while (count > 0 && attachments->sorted[count - 1].end <= address)
        count--;
    return count ? &attachments->sorted[count - 1] : NULL;
}

static bool insert(struct attachments *attachments, struct attachment attachment)
{
    if (attachments->count == attachments->capacity) {
        size_t capacity = 2 * attachments->capacity + 8;
        struct attachment *grown = reallocarray(attachments->sorted, capacity, sizeof *grown);
        if (!grown)
            return false;
        attachments->sorted = grown;
        attachments->capacity = capacity;
    }
    size_t place = count_up_to(attachments, attachment.start);
    memmove(&attachments->sorted[place + 1], &attachments->sorted[place],
            (attachments->count++ - place) * sizeof attachment);
    attachments->sorted[place] = attachment;
    return true;
}

/* The library is never called with the mutex held: its thread takes the endpoint's lock and then the mutex,
 * so the two could deadlock. */
int window_attach(ompi_win_t *win, void *base, size_t size)
{
    struct window *window = window_of(win);
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
        return MPI_ERR_RMA_FLAVOR;
    struct attachment attachment = {.start = (uintptr_t)base, .end = (uintptr_t)base + size};
    tp_region_spec spec = {sizeof spec, base, size,
                           .flags = TP_REMOTE_READ | TP_REMOTE_WRITE | TP_VIRTUAL | TP_DIRECT_ACCESS};
    if (size >= DYNAMIC_REGION_MIN && !window->only_invocations &&
        tp_register(pml_endpoint, &spec, &attachment.region) == TP_OK)
        attachment.key = spec.key;
    pthread_mutex_lock(&window->attachments.mutex);
    bool inserted = insert(&window->attachments, attachment);
    pthread_mutex_unlock(&window->attachments.mutex);
    if (!inserted && attachment.region)
        tp_deregister(attachment.region);
    return inserted ? MPI_SUCCESS : MPI_ERR_RMA_ATTACH;
}

int window_detach(ompi_win_t *win, const void *base)
{
    struct attachments *attachments = &window_of(win)->attachments;
    pthread_mutex_lock(&attachments->mutex);
    size_t place = count_up_to(attachments, (uintptr_t)base);
    bool found = place > 0 && attachments->sorted[place - 1].start == (uintptr_t)base;
    tp_region *region = found ? attachments->sorted[place - 1].region : NULL;
    if (found)
        memmove(&attachments->sorted[place - 1], &attachments->sorted[place],
                (attachments->count-- - place) * sizeof *attachments->sorted);
    pthread_mutex_unlock(&attachments->mutex);
    if (region)
        tp_deregister(region);
    return found ? MPI_SUCCESS : MPI_ERR_BASE;
}

void detach_all(struct window *window)
{
    struct attachments *attachments = &window->attachments;
    for (size_t i = 0; i < attachments->count; i++) {
        if (attachments->sorted[i].region)
            tp_deregister(attachments->sorted[i].region);
    }
    free(attachments->sorted);
}

/* A run may span several attachments that touch. */
static bool covers(const struct attachments *attachments, uintptr_t start, uintptr_t end)
{
    for (const struct attachment *holder; start < end && (holder = find_holder(attachments, start));)
        start = holder->end;
    return start >= end;
}

/* Tries the segment's whole span first, which is usually attached. Failing that, checks each run, since the
 * gaps need not be. */
bool is_attached(struct window *window, const struct segment *segment)
{
    const struct attachments *attachments = &window->attachments;
    uintptr_t first = (uintptr_t)segment->offset, stride = (uintptr_t)segment->stride;
    uintptr_t last = first + stride * (segment->count - 1);
    pthread_mutex_lock(&window->attachments.mutex);
    uint32_t covered =
        covers(attachments, MIN(first, last), MAX(first, last) + segment->length) ? segment->count : 0;
    while (covered < segment->count &&
           covers(attachments, first + covered * stride, first + covered * stride + segment->length))
        covered++;
    pthread_mutex_unlock(&window->attachments.mutex);
    return covered == segment->count;
}

struct region attached_region(struct window *window, uintptr_t address)
{
    struct region region = {0};
    pthread_mutex_lock(&window->attachments.mutex);
    const struct attachment *holder = find_holder(&window->attachments, address);
    if (holder && holder->region)
        region = (struct region){holder->key, holder->start, holder->end};
    pthread_mutex_unlock(&window->attachments.mutex);
    return region;
}
