#include "registry/greeting.h"

#include <endian.h>
#include <sodium.h>
#include <string.h>

static const char MAGIC[4] = "TPhs";

enum { SEAL_SIZE = crypto_aead_xchacha20poly1305_ietf_ABYTES };

/* Readable by anyone. Every version keeps the magic and the version range where they are. */
struct envelope {
    char magic[sizeof MAGIC];
    uint8_t type, oldest_version, newest_version, unused;
    unsigned char identity[TP_IDENTITY_SIZE];
    unsigned char nonce[crypto_aead_xchacha20poly1305_ietf_NPUBBYTES];
};

struct letter {
    uint16_t flags, tag;
    uint32_t pid;
    uint64_t epoch, dial, records, partial, eager_limit, frame_size;
    tp_card card;
    char host[GREETING_HOST_SIZE];
    unsigned char routes[ROUTES_SIZE]; /* only as long as they are */
};

enum { LEAST_SIZE = sizeof(struct envelope) + offsetof(struct letter, routes) + SEAL_SIZE };
_Static_assert(LEAST_SIZE + ROUTES_SIZE <= TP_FRAME_MIN, "a greeting fits any provider's frame");

void greeting_first_key(const tp_card *answerer, unsigned char key[GREETING_KEY_SIZE])
{
    crypto_generichash(key, GREETING_KEY_SIZE, (const unsigned char *)MAGIC, sizeof MAGIC,
                       card_secret(answerer), CARD_SECRET_SIZE);
}

static void advance_key(unsigned char key[GREETING_KEY_SIZE], const struct envelope *envelope)
{
    if (envelope->type != GREETING_HELLO && envelope->type != GREETING_WELCOME)
        return;
    unsigned char next[GREETING_KEY_SIZE];
    crypto_generichash(next, sizeof next, envelope->nonce, sizeof envelope->nonce, key, GREETING_KEY_SIZE);
    memcpy(key, next, sizeof next);
}

size_t greeting_size(const struct greeting *greeting)
{
    return greeting->type == GREETING_REFUSE ? sizeof(struct envelope) : LEAST_SIZE + greeting->routes.length;
}

void greeting_write(const struct greeting *greeting, unsigned char key[GREETING_KEY_SIZE],
                    unsigned char *frame)
{
    struct envelope envelope = {.type = (uint8_t)greeting->type,
                                .oldest_version = PROTOCOL_VERSION,
                                .newest_version = PROTOCOL_VERSION};
    memcpy(envelope.magic, MAGIC, sizeof MAGIC);
    memcpy(envelope.identity, greeting->identity, TP_IDENTITY_SIZE);
    randombytes_buf(envelope.nonce, sizeof envelope.nonce);
    memcpy(frame, &envelope, sizeof envelope);
    if (greeting->type == GREETING_REFUSE)
        return;

    struct letter letter = {.flags = htole16((uint16_t)greeting->flags),
                            .tag = htole16(greeting->tag),
                            .pid = htole32(greeting->pid),
                            .epoch = htole64(greeting->epoch),
                            .dial = htole64(greeting->dial),
                            .records = htole64(greeting->terms.records),
                            .partial = htole64(greeting->terms.partial),
                            .eager_limit = htole64(greeting->terms.eager_limit),
                            .frame_size = htole64(greeting->terms.frame_size),
                            .card = greeting->card};
    memcpy(letter.host, greeting->host, sizeof letter.host);
    memcpy(letter.routes, greeting->routes.bytes, greeting->routes.length);
    /* Sealed in private: `frame` may be memory that the far side can already read. */
    unsigned char sealed[sizeof letter + SEAL_SIZE];
    size_t length = offsetof(struct letter, routes) + greeting->routes.length;
    crypto_aead_xchacha20poly1305_ietf_encrypt(sealed, NULL, (unsigned char *)&letter, length,
                                               (unsigned char *)&envelope, sizeof envelope, NULL,
                                               envelope.nonce, key);
    memcpy(frame + sizeof envelope, sealed, length + SEAL_SIZE);
    advance_key(key, &envelope);
}

enum greeting_verdict greeting_read(const unsigned char *frame, size_t length,
                                    unsigned char key[GREETING_KEY_SIZE], struct greeting *greeting)
{
    struct envelope envelope;
    if (length < sizeof envelope)
        return GREETING_GARBAGE;
    memcpy(&envelope, frame, sizeof envelope);
    if (memcmp(envelope.magic, MAGIC, sizeof MAGIC) != 0)
        return GREETING_GARBAGE;
    *greeting = (struct greeting){.type = envelope.type,
                                  .oldest_version = envelope.oldest_version,
                                  .newest_version = envelope.newest_version};
    memcpy(greeting->identity, envelope.identity, TP_IDENTITY_SIZE);
    if (envelope.oldest_version > PROTOCOL_VERSION || envelope.newest_version < PROTOCOL_VERSION)
        return GREETING_OTHER_VERSION;
    if (envelope.type == GREETING_REFUSE)
        return GREETING_GOOD;
    if (length < LEAST_SIZE || length > LEAST_SIZE + ROUTES_SIZE)
        return GREETING_GARBAGE;

    struct letter letter;
    unsigned char sealed[sizeof letter + SEAL_SIZE];
    memcpy(sealed, frame + sizeof envelope, length - sizeof envelope);
    if (crypto_aead_xchacha20poly1305_ietf_decrypt((unsigned char *)&letter, NULL, NULL, sealed,
                                                   length - sizeof envelope, (unsigned char *)&envelope,
                                                   sizeof envelope, envelope.nonce, key) != 0)
        return GREETING_FORGED;
    greeting->flags = le16toh(letter.flags);
    greeting->tag = le16toh(letter.tag);
    greeting->pid = le32toh(letter.pid);
    greeting->epoch = le64toh(letter.epoch);
    greeting->dial = le64toh(letter.dial);
    greeting->terms = (struct terms){le64toh(letter.records), le64toh(letter.partial),
                                     le64toh(letter.eager_limit), le64toh(letter.frame_size)};
    greeting->card = letter.card;
    memcpy(greeting->host, letter.host, sizeof letter.host - 1);
    greeting->routes.length = length - LEAST_SIZE;
    memcpy(greeting->routes.bytes, letter.routes, greeting->routes.length);
    advance_key(key, &envelope);
    return GREETING_GOOD;
}
