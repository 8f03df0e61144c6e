#include "packer.h"

#include <string.h>
#include <sys/param.h>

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
    packer->position += count;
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

static void unpack_by_runs(struct packer *packer, const char *bytes, size_t count)
{
    while (count) {
        size_t size;
        if (!packer->run.iov_len)
            opal_convertor_raw(&packer->convertor.opal, &packer->run, &(uint32_t){1}, &size);
        size = MIN(count, packer->run.iov_len);
        buffer_unpack(bytes_at(packer->run.iov_base, size), bytes, size);
        packer->run = (struct iovec){(char *)packer->run.iov_base + size, packer->run.iov_len - size};
        bytes += size;
        count -= size;
    }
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
    /* Open MPI 4.1 overruns its stack when it unpacks part of an element of over 16 bytes. */
    if (packer->convertor.opal.pDesc->bdt_used & opal_datatype_long_double_complex.bdt_used)
        unpack_by_runs(packer, piece.iov_base, fresh);
    else
        opal_convertor_unpack(&packer->convertor.opal, &piece, &pieces, &fresh);
}

static tp_layout reset(struct packer *packer, size_t length)
{
    opal_convertor_cleanup(&packer->convertor.opal);
    packer->position = packer->held_start = packer->held_end = packer->run.iov_len = 0;
    return (tp_layout){.size = sizeof(tp_layout), .state = packer, .length = length};
}

tp_layout packer_for_send(struct packer *packer, const void *buffer, size_t count, ompi_datatype_t *type)
{
    tp_layout layout = reset(packer, count * type->super.size);
    layout.copy = pack;
    convertor_prepare(&packer->convertor.opal, (struct typed_buffer){(void *)buffer, count, type}, true);
    return layout;
}

tp_layout packer_for_receive(struct packer *packer, void *buffer, size_t count, ompi_datatype_t *type)
{
    tp_layout layout = reset(packer, count * type->super.size);
    layout.copy = unpack;
    convertor_prepare(&packer->convertor.opal, (struct typed_buffer){buffer, count, type}, false);
    return layout;
}
