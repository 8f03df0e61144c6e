/* What travels in PSM2 active messages: one 64-bit argument, which is the header, and a payload. KIND_FRAMES
 * and KIND_BYTES cost a credit each. Every other payload is at most 32 bytes, which on one host takes no
 * buffer of the receiver's. */
#ifndef PSM_WIRE_H
#define PSM_WIRE_H

#include <endian.h>
#include <transport/provider.h>

enum kind {
    KIND_FRAMES, /* several, each after its 16-bit length */
    KIND_BYTES,  /* one frame, or part of a send_direct() payload */
    KIND_CREDIT,
    KIND_OPEN,   /* struct wire_open; `credits` is the first grant */
    KIND_ACCEPT, /* struct wire_accept; `credits` likewise */
    KIND_CLOSE,
    KIND_RTS, /* a 32-bit length: so much of a send_direct() payload could go as a tagged message */
    KIND_CTS, /* a 32-bit length: a tagged receive is posted for so much of it */
    KIND_FIN  /* a 32-bit length: so much has arrived; 0 asks for KIND_BYTES instead */
};

enum { SLOTS_MAX = 1 << 12, FRAME_PREFIX = 2 };

struct header {
    enum kind kind;
    unsigned slot;    /* of the receiving port */
    uint8_t sequence; /* counts the link's packets */
    uint8_t credits;  /* returned to the receiver of this packet */
    uint32_t link;    /* the receiver's number for the link */
};

static inline uint64_t header_pack(struct header header)
{
    return htole64((uint64_t)header.kind | header.slot << 4 | (uint64_t)header.sequence << 16 |
                   (uint64_t)header.credits << 24 | (uint64_t)header.link << 32);
}

static inline struct header header_unpack(uint64_t wire)
{
    uint64_t bits = le64toh(wire);
    return (struct header){(enum kind)(bits & 15), (unsigned)(bits >> 4) % SLOTS_MAX, (uint8_t)(bits >> 16),
                           (uint8_t)(bits >> 24), (uint32_t)(bits >> 32)};
}

struct __attribute__((packed)) wire_route {
    uint64_t epid;
    uint16_t incarnation; /* random: an adapter gives the epid of a process that ended to the next one */
    uint16_t slot;
};

struct __attribute__((packed)) wire_open {
    unsigned char identity[TP_IDENTITY_SIZE]; /* of the port that is meant */
    struct wire_route source;
    uint32_t link;
};

struct __attribute__((packed)) wire_accept {
    uint32_t link;
    uint16_t slot;
};

#endif
