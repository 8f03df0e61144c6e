/* Recognises a regular layout in Open MPI's description of a datatype, which is a list of items: runs of
 * equal blocks, and loops around further items. */
#include "strided.h"

#include <opal/datatype/opal_datatype_internal.h>

/* A description is read for every operation, so a longer one than this is left to the convertor. */
enum { ENTRIES_MAX = 32 };

static bool repeat(struct strided *layout, size_t count, ptrdiff_t stride)
{
    if (count <= 1)
        return count == 1;
    struct strided_level *outer = layout->depth ? &layout->levels[layout->depth - 1] : NULL;
    if (!outer && stride == (ptrdiff_t)layout->block)
        layout->block *= count;
    else if (outer && stride == (ptrdiff_t)outer->count * outer->stride)
        outer->count *= count;
    else if (layout->depth < STRIDED_LEVELS_MAX)
        layout->levels[layout->depth++] = (struct strided_level){count, stride};
    else
        return false;
    return true;
}

static bool differ_only_in_offset(const struct strided *a, const struct strided *b)
{
    return a->block == b->block && a->depth == b->depth &&
           memcmp(a->levels, b->levels, a->depth * sizeof *a->levels) == 0;
}

static bool read_items(const dt_elem_desc_t *entry, const dt_elem_desc_t *end, struct strided *out);

/* Returns the next item, or NULL if this one is not regular. */
static const dt_elem_desc_t *read_item(const dt_elem_desc_t *entry, struct strided *out)
{
    if (entry->elem.common.type == OPAL_DATATYPE_LOOP) {
        const dt_elem_desc_t *loop_end = entry + entry->loop.items;
        bool regular =
            read_items(entry + 1, loop_end, out) && repeat(out, entry->loop.loops, entry->loop.extent);
        return regular ? loop_end + 1 : NULL;
    }
    const ddt_elem_desc_t *blocks = &entry->elem;
    out->offset = blocks->disp;
    out->block = blocks->blocklen * opal_datatype_basicDatatypes[blocks->common.type]->size;
    out->depth = 0;
    return out->block && repeat(out, blocks->count, blocks->extent) ? entry + 1 : NULL;
}

/* Several items are regular if they are alike and evenly spaced, or join into one block. */
static bool read_items(const dt_elem_desc_t *entry, const dt_elem_desc_t *end, struct strided *out)
{
    if (entry == end || !(entry = read_item(entry, out)))
        return false;
    ptrdiff_t count = 1, stride = 0;
    while (entry < end) {
        struct strided next;
        if (!(entry = read_item(entry, &next)))
            return false;
        ptrdiff_t distance = next.offset - out->offset;
        if (count == 1 && !out->depth && !next.depth && distance == (ptrdiff_t)out->block) {
            out->block += next.block;
            continue;
        }
        stride = count == 1 ? distance : stride;
        if (!differ_only_in_offset(out, &next) || distance != count++ * stride)
            return false;
    }
    return repeat(out, (size_t)count, stride);
}

static bool read_description(const dt_type_desc_t *description, struct strided *out)
{
    return description->used && description->used <= ENTRIES_MAX &&
           read_items(description->desc, description->desc + description->used, out);
}

/* Tries both of Open MPI's descriptions. The optimised one merges a list of evenly spaced blocks, but also
 * fuses the ends of adjacent rows, which hides their regularity. */
bool strided_describe(const ompi_datatype_t *type, size_t count, struct strided *out)
{
    const opal_datatype_t *opal = &type->super;
    *out = (struct strided){0};
    return (read_description(&opal->desc, out) || read_description(&opal->opt_desc, out)) &&
           repeat(out, count, opal->ub - opal->lb);
}
