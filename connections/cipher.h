/* Authenticated encryption of the messages that go one way, in order. As in TLS 1.3, a secret gives a
 * key and an initial vector, a message's nonce is that vector XOR its number, and the secret is replaced
 * now and then. */
#ifndef CONNECTIONS_CIPHER_H
#define CONNECTIONS_CIPHER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CIPHER_KEY_SIZE = 32,
    CIPHER_NONCE_SIZE = 12,
    CIPHER_TAG_SIZE = 16,
    CIPHER_MESSAGE_MAX = 64 << 10,
    /* A key thus serves at most 4 GiB. TLS 1.3 allows AES-GCM about 360 GiB, and RFC 7253 allows
     * OCB 4 PiB. */
    CIPHER_MESSAGES_PER_KEY = 1 << 16
};

/* A pair uses the lower of the two sides' best. The values are on the wire. */
enum cipher_kind { CIPHER_NONE, CIPHER_CHACHA20_POLY1305, CIPHER_AES_256_GCM, CIPHER_AES_128_OCB };

struct cipher {
    enum cipher_kind kind;
    bool encrypts, prepared;
    uint64_t count;                /* of messages so far */
    struct evp_cipher_ctx_st *aes; /* libcrypto's */
    unsigned char next_secret[CIPHER_KEY_SIZE], key[CIPHER_KEY_SIZE], vector[CIPHER_NONCE_SIZE];
};

/* The best cipher on this host. AES needs the CPU's AES instructions and libcrypto, which the
 * first call loads. */
enum cipher_kind cipher_best(void);
/* For people; "" for CIPHER_NONE. */
const char *cipher_name(enum cipher_kind kind);

/* `kind` is at most cipher_best(). Returns false without memory. cipher_close() follows either way. */
bool cipher_open(struct cipher *cipher, enum cipher_kind kind, bool encrypts,
                 const unsigned char secret[CIPHER_KEY_SIZE]);
void cipher_close(struct cipher *cipher);
/* Puts `key` and `vector` to use after they have changed. */
void cipher_load_key(struct cipher *cipher);

/* Optional: does ahead of time the part of the next message's work that does not need the message. */
void cipher_prepare(struct cipher *cipher);
/* Encrypts `plain` followed by the byte `last`, and appends the tag. `spare` has room for that plaintext, and
 * may be `plain`. */
void cipher_encrypt(struct cipher *cipher, unsigned char *sealed, const unsigned char *plain, size_t length,
                    unsigned char last, unsigned char *spare);
/* `length` is the whole plaintext's. After false, `plain` holds bytes that must not be used. */
bool cipher_decrypt(struct cipher *cipher, unsigned char *plain, const unsigned char *sealed, size_t length);

#endif
