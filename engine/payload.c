#include <stdlib.h>
#include <string.h>

#include "base/copy.h"
#include "base/error.h"
#include "base/util.h"
#include "engine/payload.h"

/* A list of pieces, and where in it the latest copy ended. */
struct pieces {
    bool receiving;
    size_t index, start;
    struct iovec iov[];
};

static void copy_pieces(void *state, size_t offset, void *bytes, size_t count)
{
    struct pieces *pieces = state;
    if (offset < pieces->start)
        pieces->index = pieces->start = 0;
    for (char *flat = bytes; count > 0;) {
        const struct iovec *piece = &pieces->iov[pieces->index];
        size_t skipped = offset - pieces->start;
        if (skipped >= piece->iov_len) {
            pieces->start += piece->iov_len;
            pieces->index++;
            continue;
        }
        char *scattered = (char *)piece->iov_base + skipped;
        size_t part = MIN(count, piece->iov_len - skipped);
        copy_bytes(pieces->receiving ? scattered : flat, pieces->receiving ? flat : scattered, part);
        flat += part;
        offset += part;
        count -= part;
    }
}

int payload_from_layout(struct payload *payload, const tp_layout *layout, bool receiving)
{
    *payload = (struct payload){0};
    if (layout->copy) {
        *payload = (struct payload){.length = layout->length, .copy = layout->copy, .state = layout->state};
        return TP_OK;
    }
    size_t count = layout->iov_count;
    if (count > 0 && !layout->iov)
        return error_set(TP_ERR_ARGUMENT, "the layout has %zu pieces, but no list of them", count);
    for (size_t i = 0; i < count; i++) {
        const struct iovec *piece = &layout->iov[i];
        if ((piece->iov_len && !piece->iov_base) ||
            __builtin_add_overflow(payload->length, piece->iov_len, &payload->length))
            return error_set(TP_ERR_ARGUMENT, "piece %zu of the layout is NULL or too long", i);
    }
    if (count <= 1) {
        payload->bytes = count ? layout->iov[0].iov_base : NULL;
        return TP_OK;
    }
    struct pieces *pieces = malloc(sizeof *pieces + count * sizeof *pieces->iov);
    if (!pieces)
        return error_set(TP_ERR_MEMORY, "no memory for a layout of %zu pieces", count);
    *pieces = (struct pieces){.receiving = receiving};
    memcpy(pieces->iov, layout->iov, count * sizeof *pieces->iov);
    payload->copy = copy_pieces;
    payload->state = pieces;
    return TP_OK;
}

bool payload_needs_caller(const struct payload *payload)
{
    return payload->copy && payload->copy != copy_pieces;
}

void payload_free(struct payload *payload)
{
    if (LIKELY(!payload->copy))
        return;
    if (payload->copy == copy_pieces)
        free(payload->state);
    payload->copy = NULL;
}

void payload_read(const struct payload *payload, size_t offset, void *bytes, size_t count)
{
    if (count == 0)
        return;
    if (UNLIKELY(payload->copy))
        payload->copy(payload->state, offset, bytes, count);
    else
        copy_bytes(bytes, payload->bytes + offset, count);
}

void payload_write(const struct payload *payload, size_t offset, const void *bytes, size_t count)
{
    if (count == 0 || offset >= payload->length)
        return;
    count = MIN(count, payload->length - offset);
    if (UNLIKELY(payload->copy))
        payload->copy(payload->state, offset, (void *)bytes, count);
    else if (payload->bytes + offset != bytes) /* the provider may have placed them there already */
        copy_bytes(payload->bytes + offset, bytes, count);
}
