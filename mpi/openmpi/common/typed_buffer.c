#include "typed_buffer.h"

#include <string.h>

bool devices_in_use;

void convertor_prepare(opal_convertor_t *convertor, struct typed_buffer buffer, bool packing)
{
    (packing ? opal_convertor_copy_and_prepare_for_send : opal_convertor_copy_and_prepare_for_recv)(
        ompi_mpi_local_convertor, &buffer.type->super, buffer.count, buffer.base, 0, convertor);
}

bool is_on_device(const void *base)
{
    union convertor convertor;
    OBJ_CONSTRUCT(&convertor.opal, opal_convertor_t);
    convertor_prepare(&convertor.opal, bytes_at(base, 1), true);
    bool on_device = convertor.opal.flags & CONVERTOR_ON_DEVICE;
    OBJ_DESTRUCT(&convertor.opal);
    return on_device;
}

static void convert(struct typed_buffer buffer, void *packed, size_t size, bool packing)
{
    if (!size)
        return;
    if (is_plain_memory(buffer.base, buffer.count, buffer.type)) {
        void *bytes = first_byte(buffer.base, buffer.type);
        memmove(packing ? packed : bytes, packing ? bytes : packed, size);
        return;
    }
    union convertor convertor;
    struct iovec piece = {packed, size};
    uint32_t pieces = 1;
    OBJ_CONSTRUCT(&convertor.opal, opal_convertor_t);
    convertor_prepare(&convertor.opal, buffer, packing);
    (packing ? opal_convertor_pack : opal_convertor_unpack)(&convertor.opal, &piece, &pieces, &size);
    OBJ_DESTRUCT(&convertor.opal);
}

void buffer_pack(struct typed_buffer buffer, void *packed)
{
    convert(buffer, packed, packed_size(buffer), true);
}

void buffer_unpack(struct typed_buffer buffer, const void *packed, size_t size)
{
    convert(buffer, (void *)packed, size, false);
}
