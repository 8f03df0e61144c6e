/* The records that two engines exchange over a link (docs/protocol.md).
 *
 * A record is a head and perhaps a payload. The head starts a frame; what does not fit behind it follows
 * in frames of bare payload. All records but ACK are numbered, so that a new link can resume exactly. */
#ifndef ENGINE_WIRE_H
#define ENGINE_WIRE_H

#include <endian.h>
#include <string.h>
#include <transport/provider.h>

enum record_type {
    RECORD_SHORT = 1, /* a message that ends with its frame */
    RECORD_EAGER,     /* a message with its payload */
    RECORD_OFFER,     /* a message whose payload waits at the sender */
    RECORD_CLEAR,     /* send `length` bytes of offer `id` to operation `address` */
    RECORD_DATA,      /* `length` bytes for operation `id`, at offset `address` */
    RECORD_DONE,      /* operation `id` has ended, with value `tag`; refused if `data` is set */
    RECORD_PUT,       /* `tag` is the key, here and in the next two */
    RECORD_GET,
    RECORD_ATOMIC, /* `data` is the kind and `length` the width */
    RECORD_FLUSH,
    RECORD_CREDIT, /* `tag` more bytes may be sent eagerly */
    RECORD_WANT,   /* a message needs `tag` bytes of credit */
    RECORD_ACK,    /* `tag` records have arrived */
    RECORD_GOODBYE,
    RECORD_TYPES
};

enum {
    WIRE_UNTAGGED = TP_UNTAGGED,
    WIRE_DATA = TP_DATA, /* also ATOMIC: reply with the earlier value */
    WIRE_MESSAGE_FLAGS = WIRE_UNTAGGED | WIRE_DATA,
    WIRE_SYNC = 1 << 2,      /* EAGER: reply DONE when it is matched */
    WIRE_ACK_NOW = 1 << 3,   /* the sender is waiting for an ACK */
    WIRE_WINDOW = 1 << 4,    /* OFFER, PUT, GET: a window follows the head */
    WIRE_OFFERED = 1 << 5,   /* PUT: the payload waits at the sender */
    WIRE_ALLOCATED = 1 << 7, /* the window is on memory from tp_alloc() */
    WIRE_DRY = 1 << 6        /* CREDIT: there is no more for now */
};

/* A head on the wire is the first head_size() bytes of this, little-endian. */
struct head {
    uint8_t type, flags;
    uint16_t sequence; /* the low bits of the record's number */
    uint32_t data;
    uint64_t tag;
    uint64_t length, id;
    uint64_t address;
    uint64_t operand, expected;
};

enum { SHORT_HEAD_SIZE = offsetof(struct head, length) };

static inline size_t head_size(enum record_type type)
{
    switch (type) {
    case RECORD_EAGER:
    case RECORD_OFFER:
    case RECORD_DONE:
    case RECORD_FLUSH:
        return offsetof(struct head, address);
    case RECORD_CLEAR:
    case RECORD_DATA:
    case RECORD_PUT:
    case RECORD_GET:
        return offsetof(struct head, operand);
    case RECORD_ATOMIC:
        return sizeof(struct head);
    default:
        return SHORT_HEAD_SIZE;
    }
}

/* Converts between host and wire order, either way. */
static inline struct head head_reorder(struct head head)
{
    return (struct head){head.type,
                         head.flags,
                         htole16(head.sequence),
                         htole32(head.data),
                         htole64(head.tag),
                         htole64(head.length),
                         htole64(head.id),
                         htole64(head.address),
                         htole64(head.operand),
                         htole64(head.expected)};
}

/* The same for a head of SHORT_HEAD_SIZE bytes, kept in registers. */
static inline void short_head_write(char *frame, const struct head *head)
{
    uint64_t first = htole64(head->type | (uint64_t)head->flags << 8 | (uint64_t)head->sequence << 16 |
                             (uint64_t)head->data << 32);
    uint64_t tag = htole64(head->tag);
    memcpy(frame, &first, sizeof first);
    memcpy(frame + sizeof first, &tag, sizeof tag);
}

static inline struct head short_head_read(const char *frame)
{
    uint64_t first, tag;
    memcpy(&first, frame, sizeof first);
    memcpy(&tag, frame + sizeof first, sizeof tag);
    first = le64toh(first);
    return (struct head){.type = (uint8_t)first,
                         .flags = (uint8_t)(first >> 8),
                         .sequence = (uint16_t)(first >> 16),
                         .data = (uint32_t)(first >> 32),
                         .tag = le64toh(tag)};
}

#endif
