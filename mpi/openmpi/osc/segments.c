/* Turning a datatype into segments, which a target can follow without knowing the type. */
#include "osc.h"

void cursor_open(struct segment_cursor *cursor, struct typed_buffer buffer)
{
    cursor->buffer = buffer;
    cursor->count = cursor->used = cursor->row = 0;
    cursor->run_count = cursor->next_run = 0;
    cursor->is_strided = strided_describe(buffer.type, buffer.count, &cursor->layout);
    if (cursor->is_strided)
        return;
    OBJ_CONSTRUCT(&cursor->convertor.opal, opal_convertor_t);
    convertor_prepare(&cursor->convertor.opal, buffer, true);
}

void cursor_close(struct segment_cursor *cursor)
{
    if (!cursor->is_strided)
        OBJ_DESTRUCT(&cursor->convertor.opal);
}

static void load_row(struct segment_cursor *cursor)
{
    const struct strided *layout = &cursor->layout;
    cursor->offset = (ptrdiff_t)cursor->buffer.base + layout->offset;
    cursor->length = layout->block;
    cursor->count = layout->depth ? layout->levels[0].count : 1;
    cursor->stride = layout->depth ? layout->levels[0].stride : 0;
    for (size_t level = 1, row = cursor->row++; level < layout->depth; row /= layout->levels[level++].count)
        cursor->offset += (ptrdiff_t)(row % layout->levels[level].count) * layout->levels[level].stride;
}

static bool continues_segment(const struct segment_cursor *cursor, struct iovec run)
{
    return run.iov_len == cursor->length &&
           (cursor->count == 1 ||
            (ptrdiff_t)run.iov_base == cursor->offset + (ptrdiff_t)cursor->count * cursor->stride);
}

/* Takes the convertor's next run, and those after it that are as long and evenly spaced. */
static void load_runs(struct segment_cursor *cursor)
{
    if (cursor->next_run == cursor->run_count) {
        cursor->run_count = sizeof cursor->runs / sizeof *cursor->runs;
        cursor->next_run = 0;
        opal_convertor_raw(&cursor->convertor.opal, cursor->runs, &cursor->run_count, &(size_t){0});
    }
    struct iovec first = cursor->runs[cursor->next_run++];
    cursor->offset = (ptrdiff_t)first.iov_base;
    cursor->length = first.iov_len;
    cursor->stride = 0;
    for (cursor->count = 1;
         cursor->next_run < cursor->run_count && continues_segment(cursor, cursor->runs[cursor->next_run]);
         cursor->next_run++) {
        if (cursor->count++ == 1)
            cursor->stride = (ptrdiff_t)cursor->runs[cursor->next_run].iov_base - cursor->offset;
    }
}

size_t cursor_run_length(struct segment_cursor *cursor)
{
    while (!cursor->count || !cursor->length)
        (cursor->is_strided ? load_row : load_runs)(cursor);
    return cursor->length - cursor->used;
}

struct segment cursor_take(struct segment_cursor *cursor, size_t most)
{
    size_t length = MIN(cursor_run_length(cursor), most);
    size_t count = length == cursor->length ? MIN(cursor->count, most / length) : 1;
    struct segment segment = {cursor->offset + (ptrdiff_t)cursor->used, cursor->stride, (uint32_t)length,
                              (uint32_t)count};
    cursor->used += length;
    if (cursor->used == cursor->length) {
        cursor->used = 0;
        cursor->count -= count;
        cursor->offset += (ptrdiff_t)count * cursor->stride;
    }
    return segment;
}
