/* The records that two engines exchange over a link (docs/protocol.md).
 *
 * A record is a header and perhaps a payload. The header starts a frame; what does not fit behind it follows
 * in frames of bare payload. Records are numbered, so that a new link can resume exactly. */
#ifndef ENGINE_CHANNEL_WIRE_H
#define ENGINE_CHANNEL_WIRE_H

#include <endian.h>
#include <string.h>
#include <transport/provider.h>

enum record_type {
    RECORD_SHORT = 1, /* a message that ends with its frame */
    RECORD_EAGER,     /* a message with its payload */
    RECORD_RTS,       /* ready to send: a message whose payload waits at the sender */
    RECORD_CTS,       /* clear to send: send `length` bytes of request `id` to request `address` */
    RECORD_DATA,      /* `length` bytes for request `id`, at offset `address` */
    RECORD_FIN,       /* request `id` has finished, with value `tag`; refused if `data` is set */
    RECORD_PUT,       /* `tag` is the region's key, here and in the next two */
    RECORD_GET,
    RECORD_ATOMIC, /* `data` is the kind and `length` the width */
    RECORD_FLUSH,
    RECORD_CREDIT,         /* `tag` more bytes may be sent eagerly */
    RECORD_CREDIT_RECALL,  /* give back the credit that you have */
    RECORD_CREDIT_RETURN,  /* I give back `tag` bytes of credit */
    RECORD_INJECT_BLOCKED, /* I am throttled, and have an injected message, which cannot wait to be matched */
    RECORD_GOODBYE,
    /* ACK and SHUTDOWN have no number; the types after them do. */
    RECORD_ACK,      /* `tag` records have arrived, and `data` more may follow them */
    RECORD_SHUTDOWN, /* an ACK that is my last frame on this link, which is to close while it is idle */
    RECORD_INVOKE,   /* a request for the handler of region `tag`, which is to reply with `address` bytes */
    RECORD_GRANT,    /* direct access `data` to region `tag`, with its length and first address; 0 revokes */
    RECORD_MAP,      /* grant region `tag` now, and then reply */
    RECORD_STRIPING, /* payloads from `tag` bytes on are faster over my rails; 0 for none */
    RECORD_TYPES
};

enum {
    WIRE_UNTAGGED = TP_UNTAGGED,
    WIRE_DATA = TP_DATA, /* also ATOMIC: reply with the earlier value */
    WIRE_MESSAGE_FLAGS = WIRE_UNTAGGED | WIRE_DATA,
    WIRE_SYNC = 1 << 2,       /* EAGER: reply with FIN when it is matched */
    WIRE_CONTIGUOUS = 1 << 2, /* RTS, PUT: rails may ask for the payload in any order */
    WIRE_ACK_NOW = 1 << 3,    /* the sender is waiting for an ACK */
    WIRE_REMOTE_KEY = 1 << 4, /* RTS, PUT, GET, GRANT: a remote key (tp_window) follows the header */
    WIRE_RENDEZVOUS = 1 << 5, /* PUT: the payload waits at the sender */
    WIRE_QUEUE_FULL = 1 << 6, /* ACK: no more unexpected messages fit */
    WIRE_THROTTLED = 1 << 6,  /* EAGER: sent to a full queue, so the send waits for a FIN */
    WIRE_BUFFERABLE = 1 << 6, /* RTS: it would have been eager, so buffer it if there is room */
    WIRE_FETCH = 1 << 7       /* the remote key is known to be the faster way */
};

/* A message this short is sent whatever the eager limit and the credit. */
enum { SMALL_MESSAGE_MAX = TP_INJECT_MAX };

/* A header on the wire is the first header_size() bytes of this, little-endian. */
struct header {
    uint8_t type, flags;
    uint16_t sequence; /* the low bits of the record's number */
    uint32_t data;
    uint64_t tag;
    uint64_t length, id;
    uint64_t address;
    uint64_t operand, expected;
};

enum { SHORT_HEADER_SIZE = offsetof(struct header, length) };

static inline size_t header_size(enum record_type type)
{
    switch (type) {
    case RECORD_EAGER:
    case RECORD_RTS:
    case RECORD_FIN:
    case RECORD_FLUSH:
    case RECORD_MAP:
        return offsetof(struct header, address);
    case RECORD_CTS:
    case RECORD_DATA:
    case RECORD_PUT:
    case RECORD_GET:
    case RECORD_INVOKE:
    case RECORD_GRANT:
        return offsetof(struct header, operand);
    case RECORD_ATOMIC:
        return sizeof(struct header);
    default:
        return SHORT_HEADER_SIZE;
    }
}

/* Whether `length` bytes of payload follow. A SHORT record has no `length`. */
static inline bool header_has_payload(const struct header *header)
{
    return header->type == RECORD_EAGER || header->type == RECORD_DATA || header->type == RECORD_INVOKE ||
           (header->type == RECORD_PUT && !(header->flags & WIRE_RENDEZVOUS));
}

static inline void word_write(char *frame, size_t size, size_t offset, uint64_t value)
{
    if (offset < size)
        memcpy(frame + offset, &(uint64_t){htole64(value)}, sizeof value);
}

static inline uint64_t word_read(const char *frame, size_t size, size_t offset)
{
    uint64_t value = 0;
    if (offset + sizeof value <= size)
        memcpy(&value, frame + offset, sizeof value);
    return le64toh(value);
}

/* Writes the header of record `number`. Like header_read(), it goes word by word, so that the struct can
 * stay in registers. */
static inline void header_write(char *frame, const struct header *header, uint64_t number)
{
    size_t size = header_size(header->type);
    word_write(frame, size, 0,
               header->type | (uint64_t)header->flags << 8 | (uint64_t)(uint16_t)number << 16 |
                   (uint64_t)header->data << 32);
    word_write(frame, size, offsetof(struct header, tag), header->tag);
    word_write(frame, size, offsetof(struct header, length), header->length);
    word_write(frame, size, offsetof(struct header, id), header->id);
    word_write(frame, size, offsetof(struct header, address), header->address);
    word_write(frame, size, offsetof(struct header, operand), header->operand);
    word_write(frame, size, offsetof(struct header, expected), header->expected);
}

/* Reads the first `size` bytes of a header. The other fields are zero. */
static inline struct header header_read(const char *frame, size_t size)
{
    uint64_t first = word_read(frame, size, 0);
    return (struct header){.type = (uint8_t)first,
                           .flags = (uint8_t)(first >> 8),
                           .sequence = (uint16_t)(first >> 16),
                           .data = (uint32_t)(first >> 32),
                           .tag = word_read(frame, size, offsetof(struct header, tag)),
                           .length = word_read(frame, size, offsetof(struct header, length)),
                           .id = word_read(frame, size, offsetof(struct header, id)),
                           .address = word_read(frame, size, offsetof(struct header, address)),
                           .operand = word_read(frame, size, offsetof(struct header, operand)),
                           .expected = word_read(frame, size, offsetof(struct header, expected))};
}

#endif
