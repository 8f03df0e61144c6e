#include "packer.h"

#include <opal/datatype/opal_datatype_internal.h>
#include <string.h>
#include <sys/param.h>

/* Open MPI 5 rounds a stride down to a whole number of elements, at least where a piece ends. */
static bool has_fractional_stride(const opal_datatype_t *type)
{
    for (size_t i = 0; i < type->opt_desc.used; i++) {
        const ddt_elem_desc_t *blocks = &type->opt_desc.desc[i].elem;
        if ((blocks->common.flags & OPAL_DATATYPE_FLAG_DATA) &&
            blocks->extent % (ptrdiff_t)opal_datatype_basicDatatypes[blocks->common.type]->size != 0)
            return true;
    }
    return false;
}

/* Open MPI also overruns its stack when it unpacks part of an element of over 16 bytes. */
static bool trips_convertor(const opal_datatype_t *type)
{
    return (type->bdt_used & opal_datatype_long_double_complex.bdt_used) ||
           (CONVERTOR_ROUNDS_STRIDES && has_fractional_stride(type));
}

/* With NULL `bytes`, only moves on. */
static void copy_runs(struct packer *packer, unsigned char *bytes, size_t count, bool packing)
{
    for (size_t done = 0, size; done < count; done += size) {
        if (!packer->run.iov_len)
            opal_convertor_raw(&packer->convertor.opal, &packer->run, &(uint32_t){1}, &size);
        size = MIN(count - done, packer->run.iov_len);
        if (bytes && packing)
            buffer_pack(bytes_at(packer->run.iov_base, size), bytes + done);
        else if (bytes)
            buffer_unpack(bytes_at(packer->run.iov_base, size), bytes + done, size);
        packer->run = (struct iovec){(char *)packer->run.iov_base + size, packer->run.iov_len - size};
    }
}

static size_t pack_elements(struct packer *packer, void *bytes, size_t room)
{
    struct iovec piece = {bytes, room};
    uint32_t pieces = 1;
    opal_convertor_pack(&packer->convertor.opal, &piece, &pieces, &room);
    return room;
}

/* With NULL `bytes`, only moves on. */
static void pack_next(struct packer *packer, unsigned char *bytes, size_t count)
{
    packer->position += count;
    if (packer->by_runs) {
        copy_runs(packer, bytes, count, true);
        return;
    }
    for (size_t done = 0; done < count;) {
        if (packer->held_start == packer->held_end) {
            if (bytes && count - done >= sizeof packer->held) {
                done += pack_elements(packer, bytes + done, count - done);
                continue;
            }
            packer->held_start = 0;
            packer->held_end = pack_elements(packer, packer->held, sizeof packer->held);
        }
        size_t taken = MIN(count - done, packer->held_end - packer->held_start);
        if (bytes)
            memcpy(bytes + done, packer->held + packer->held_start, taken);
        packer->held_start += taken;
        done += taken;
    }
}

static void pack(void *state, size_t offset, void *bytes, size_t count)
{
    struct packer *packer = state;
    opal_convertor_t *convertor = &packer->convertor.opal;
    if (offset < packer->position)
        packer_for_send(packer, convertor->pBaseBuf, convertor->count, (ompi_datatype_t *)convertor->pDesc);
    pack_next(packer, NULL, offset - packer->position);
    pack_next(packer, bytes, count);
}

static void unpack(void *state, size_t offset, void *bytes, size_t count)
{
    struct packer *packer = state;
    size_t repeated = packer->position - offset; /* after a broken link; these are in place already */
    if (repeated >= count)
        return;
    size_t fresh = count - repeated;
    struct iovec piece = {(char *)bytes + repeated, fresh};
    uint32_t pieces = 1;
    packer->position += fresh;
    if (packer->by_runs)
        copy_runs(packer, piece.iov_base, fresh, false);
    else
        opal_convertor_unpack(&packer->convertor.opal, &piece, &pieces, &fresh);
}

static void pack_strided(void *state, size_t offset, void *bytes, size_t count)
{
    const struct packer *packer = state;
    strided_pack(&packer->strided, packer->base, offset, bytes, count);
}

static void unpack_strided(void *state, size_t offset, void *bytes, size_t count)
{
    const struct packer *packer = state;
    strided_unpack(&packer->strided, packer->base, offset, bytes, count);
}

static tp_layout prepare(struct packer *packer, struct typed_buffer buffer, bool packing)
{
    tp_layout layout = {.size = sizeof layout, .state = packer, .length = packed_size(buffer)};
    if (buffer_is_strided(buffer, &packer->strided)) {
        packer->base = buffer.base;
        layout.copy = packing ? pack_strided : unpack_strided;
        return layout;
    }
    opal_convertor_cleanup(&packer->convertor.opal);
    convertor_prepare(&packer->convertor.opal, buffer, packing);
    packer->position = packer->held_start = packer->held_end = packer->run.iov_len = 0;
    packer->by_runs = trips_convertor(&buffer.type->super);
    layout.copy = packing ? pack : unpack;
    return layout;
}

tp_layout packer_for_send(struct packer *packer, const void *buffer, size_t count, ompi_datatype_t *type)
{
    return prepare(packer, (struct typed_buffer){(void *)buffer, count, type}, true);
}

tp_layout packer_for_receive(struct packer *packer, void *buffer, size_t count, ompi_datatype_t *type)
{
    return prepare(packer, (struct typed_buffer){buffer, count, type}, false);
}
