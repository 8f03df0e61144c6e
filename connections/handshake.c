#include "connections/handshake.h"

#include <endian.h>
#include <sodium.h>
#include <string.h>

static const char MAGIC[4] = "TPhs";

enum { SEAL_SIZE = crypto_aead_xchacha20poly1305_ietf_ABYTES };

/* Sent in the clear. Every protocol version keeps this size, the magic and the version range, so that a
 * mismatch of versions can be reported. */
struct clear_header {
    char magic[sizeof MAGIC];
    uint8_t type, oldest_version, newest_version, reserved;
    unsigned char refuser[crypto_generichash_BYTES_MIN]; /* of a REFUSE: see hash_refuser() */
    unsigned char nonce[crypto_aead_xchacha20poly1305_ietf_NPUBBYTES];
};

struct sealed_body {
    uint16_t flags, tag;
    uint32_t pid, rank_plus_1, reserved;
    uint64_t epoch, pairing, records, partial, eager_limit, frame_size, window;
    tp_card card;
    char host[HANDSHAKE_HOST_SIZE];
    unsigned char routes[ROUTES_SIZE]; /* only as long as they are */
};

enum { LEAST_SIZE = sizeof(struct clear_header) + offsetof(struct sealed_body, routes) + SEAL_SIZE };
_Static_assert(LEAST_SIZE + ROUTES_SIZE <= TP_FRAME_MIN, "a handshake message fits any provider's frame");

void handshake_first_key(const tp_card *acceptor, unsigned char key[HANDSHAKE_KEY_SIZE])
{
    crypto_generichash(key, HANDSHAKE_KEY_SIZE, (const unsigned char *)MAGIC, sizeof MAGIC,
                       card_secret(acceptor), CARD_SECRET_SIZE);
}

static void advance_key(unsigned char key[HANDSHAKE_KEY_SIZE], const struct clear_header *header)
{
    if (header->type != HANDSHAKE_HELLO && header->type != HANDSHAKE_WELCOME)
        return;
    unsigned char next[HANDSHAKE_KEY_SIZE];
    crypto_generichash(next, sizeof next, header->nonce, sizeof header->nonce, key, HANDSHAKE_KEY_SIZE);
    memcpy(key, next, sizeof next);
}

/* Marks a REFUSE with a keyed hash, from which only a holder of the card can tell who has refused. */
static void hash_refuser(struct clear_header *header, const tp_card *acceptor)
{
    crypto_generichash(header->refuser, sizeof header->refuser, header->nonce, sizeof header->nonce,
                       card_secret(acceptor), CARD_SECRET_SIZE);
}

bool handshake_refused_by(const unsigned char *frame, const tp_card *acceptor)
{
    struct clear_header header;
    memcpy(&header, frame, sizeof header);
    hash_refuser(&header, acceptor);
    return sodium_memcmp(header.refuser, frame + offsetof(struct clear_header, refuser),
                         sizeof header.refuser) == 0;
}

size_t handshake_size(const struct handshake *message)
{
    return message->type == HANDSHAKE_REFUSE ? sizeof(struct clear_header)
                                             : LEAST_SIZE + message->routes.length;
}

void handshake_write(const struct handshake *message, unsigned char key[HANDSHAKE_KEY_SIZE],
                     unsigned char *frame)
{
    struct clear_header header = {.type = (uint8_t)message->type,
                                  .oldest_version = PROTOCOL_VERSION,
                                  .newest_version = PROTOCOL_VERSION};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    randombytes_buf(header.nonce, sizeof header.nonce);
    if (message->type == HANDSHAKE_REFUSE)
        hash_refuser(&header, &message->card);
    memcpy(frame, &header, sizeof header);
    if (message->type == HANDSHAKE_REFUSE)
        return;

    struct sealed_body body = {.flags = htole16((uint16_t)message->flags),
                               .tag = htole16(message->tag),
                               .pid = htole32(message->pid),
                               .rank_plus_1 = htole32(message->rank_plus_1),
                               .epoch = htole64(message->epoch),
                               .pairing = htole64(message->pairing),
                               .records = htole64(message->parameters.records),
                               .partial = htole64(message->parameters.partial),
                               .eager_limit = htole64(message->parameters.eager_limit),
                               .frame_size = htole64(message->parameters.frame_size),
                               .window = htole64(message->parameters.window),
                               .card = message->card};
    memcpy(body.host, message->host, sizeof body.host);
    memcpy(body.routes, message->routes.bytes, message->routes.length);
    /* Sealed in private: `frame` may be memory that the far side can already read. */
    unsigned char sealed[sizeof body + SEAL_SIZE];
    size_t length = offsetof(struct sealed_body, routes) + message->routes.length;
    crypto_aead_xchacha20poly1305_ietf_encrypt(sealed, NULL, (unsigned char *)&body, length,
                                               (unsigned char *)&header, sizeof header, NULL, header.nonce,
                                               key);
    memcpy(frame + sizeof header, sealed, length + SEAL_SIZE);
    advance_key(key, &header);
}

enum handshake_result handshake_read(const unsigned char *frame, size_t length,
                                     unsigned char key[HANDSHAKE_KEY_SIZE], struct handshake *message)
{
    struct clear_header header;
    if (length < sizeof header)
        return HANDSHAKE_GARBAGE;
    memcpy(&header, frame, sizeof header);
    if (memcmp(header.magic, MAGIC, sizeof MAGIC) != 0)
        return HANDSHAKE_GARBAGE;
    *message = (struct handshake){.type = header.type,
                                  .oldest_version = header.oldest_version,
                                  .newest_version = header.newest_version};
    if (header.oldest_version > PROTOCOL_VERSION || header.newest_version < PROTOCOL_VERSION)
        return HANDSHAKE_OTHER_VERSION;
    if (header.type == HANDSHAKE_REFUSE)
        return HANDSHAKE_GOOD;
    if (length < LEAST_SIZE || length > LEAST_SIZE + ROUTES_SIZE)
        return HANDSHAKE_GARBAGE;

    struct sealed_body body;
    unsigned char sealed[sizeof body + SEAL_SIZE];
    memcpy(sealed, frame + sizeof header, length - sizeof header);
    if (crypto_aead_xchacha20poly1305_ietf_decrypt((unsigned char *)&body, NULL, NULL, sealed,
                                                   length - sizeof header, (unsigned char *)&header,
                                                   sizeof header, header.nonce, key) != 0)
        return HANDSHAKE_FORGED;
    message->flags = le16toh(body.flags);
    message->tag = le16toh(body.tag);
    message->pid = le32toh(body.pid);
    message->rank_plus_1 = le32toh(body.rank_plus_1);
    message->epoch = le64toh(body.epoch);
    message->pairing = le64toh(body.pairing);
    message->parameters =
        (struct link_parameters){le64toh(body.records), le64toh(body.partial), le64toh(body.eager_limit),
                                 le64toh(body.frame_size), le64toh(body.window)};
    message->card = body.card;
    memcpy(message->host, body.host, sizeof body.host - 1);
    message->routes.length = length - LEAST_SIZE;
    memcpy(message->routes.bytes, body.routes, message->routes.length);
    advance_key(key, &header);
    return HANDSHAKE_GOOD;
}
