/* One direction's key and nonce: the CipherState of the Noise Protocol Framework, revision 34. */
#ifndef CONNECTIONS_CIPHER_H
#define CONNECTIONS_CIPHER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CIPHER_KEY_SIZE = 32, CIPHER_TAG_SIZE = 16, CIPHER_MESSAGE_MAX = 65535 };

/* A pair uses the lower of the two sides' best. The values are on the wire. */
enum cipher_kind { CIPHER_NONE, CIPHER_CHACHAPOLY, CIPHER_AESGCM };

struct cipher {
    enum cipher_kind kind;
    uint64_t nonce;
    struct evp_cipher_ctx_st *aes; /* libcrypto's, which holds the key of CIPHER_AESGCM */
    unsigned char key[CIPHER_KEY_SIZE];
};

/* CIPHER_AESGCM if the CPU has AES instructions and libcrypto loads, which the first call tries. */
enum cipher_kind cipher_best(void);
/* For people; "" for CIPHER_NONE. */
const char *cipher_name(enum cipher_kind kind);

/* `kind` is at most cipher_best(). Returns false without memory. cipher_close() follows either way. */
bool cipher_open(struct cipher *cipher, enum cipher_kind kind);
void cipher_close(struct cipher *cipher);

/* Also starts the nonce at 0. */
void cipher_set_key(struct cipher *cipher, const unsigned char key[CIPHER_KEY_SIZE]);
/* Replaces the key with one derived from it. The nonce goes on. */
void cipher_rekey(struct cipher *cipher);

/* Writes `length` plus CIPHER_TAG_SIZE bytes. `associated` may be NULL. */
void cipher_encrypt(struct cipher *cipher, unsigned char *sealed, const unsigned char *plain, size_t length,
                    const unsigned char *associated, size_t associated_length);
/* The reverse, with the same `length`. After false, `plain` holds bytes that must not be used. */
bool cipher_decrypt(struct cipher *cipher, unsigned char *plain, const unsigned char *sealed, size_t length,
                    const unsigned char *associated, size_t associated_length);

#endif
