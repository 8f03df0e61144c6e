#include "packer.h"

#include "base/copy.h"

#include <sys/param.h>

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
        if (ranges_overlap(bytes, packed, size))
            memmove(packing ? packed : bytes, packing ? bytes : packed, size);
        else
            copy_bytes(packing ? packed : bytes, packing ? bytes : packed, size);
        return;
    }
    struct packer packer;
    if (buffer_is_strided(buffer, &packer.strided)) {
        if (packing)
            strided_pack(&packer.strided, buffer.base, 0, packed, size);
        else
            strided_unpack(&packer.strided, buffer.base, 0, packed, size);
        return;
    }
    OBJ_CONSTRUCT(&packer.convertor.opal, opal_convertor_t);
    tp_layout layout = packing ? packer_for_send(&packer, buffer.base, buffer.count, buffer.type)
                               : packer_for_receive(&packer, buffer.base, buffer.count, buffer.type);
    layout.copy(layout.state, 0, packed, size);
    OBJ_DESTRUCT(&packer.convertor.opal);
}

void buffer_pack(struct typed_buffer buffer, void *packed)
{
    convert(buffer, packed, packed_size(buffer), true);
}

void buffer_unpack(struct typed_buffer buffer, const void *packed, size_t size)
{
    convert(buffer, (void *)packed, size, false);
}

static void copy_in_pieces(struct typed_buffer from, struct typed_buffer to)
{
    struct packer reader, writer;
    _Alignas(max_align_t) char piece[16384];
    OBJ_CONSTRUCT(&reader.convertor.opal, opal_convertor_t);
    OBJ_CONSTRUCT(&writer.convertor.opal, opal_convertor_t);
    tp_layout source = packer_for_send(&reader, from.base, from.count, from.type);
    tp_layout destination = packer_for_receive(&writer, to.base, to.count, to.type);
    for (size_t offset = 0; offset < source.length; offset += sizeof piece) {
        size_t size = MIN(sizeof piece, source.length - offset);
        source.copy(source.state, offset, piece, size);
        destination.copy(destination.state, offset, piece, size);
    }
    OBJ_DESTRUCT(&reader.convertor.opal);
    OBJ_DESTRUCT(&writer.convertor.opal);
}

void buffer_copy(struct typed_buffer from, struct typed_buffer to)
{
    struct strided source, destination;
    if (is_plain_memory(from.base, from.count, from.type))
        buffer_unpack(to, first_byte(from.base, from.type), packed_size(from));
    else if (is_plain_memory(to.base, to.count, to.type))
        buffer_pack(from, first_byte(to.base, to.type));
    else if (buffer_is_strided(from, &source) && buffer_is_strided(to, &destination) &&
             source.block == destination.block)
        strided_copy(&source, from.base, &destination, to.base, packed_size(from));
    else
        copy_in_pieces(from, to);
}
