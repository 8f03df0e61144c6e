/* The handshakes Noise_NNpsk0_25519_AESGCM_SHA256 and Noise_NNpsk0_25519_ChaChaPoly_SHA256, of the Noise
 * Protocol Framework, revision 34:
 *
 *     -> psk, e
 *     <- e, ee
 *
 * The initiator writes and then reads; the responder reads and then writes. */
#ifndef CONNECTIONS_NOISE_H
#define CONNECTIONS_NOISE_H

#include "connections/cipher.h"

enum { NOISE_KEY_SIZE = 32, NOISE_OVERHEAD = NOISE_KEY_SIZE + CIPHER_TAG_SIZE };

struct noise {
    /* For traffic, once both messages have passed. Until then `sending` is the handshake's own. */
    struct cipher sending, receiving;
    bool initiator;
    unsigned char chaining_key[NOISE_KEY_SIZE], hash[NOISE_KEY_SIZE];
    unsigned char our_secret[NOISE_KEY_SIZE], their_public[NOISE_KEY_SIZE];
};

/* Returns false without memory. noise_close() follows either way. */
bool noise_open(struct noise *noise, enum cipher_kind kind, bool initiator, const void *prologue,
                size_t prologue_length, const unsigned char shared_key[NOISE_KEY_SIZE]);
void noise_close(struct noise *noise);

/* A message is NOISE_OVERHEAD longer than its payload, which is NULL or has `length` bytes. False ends the
 * handshake: the message is not authentic, or the far side's public key is invalid. */
bool noise_write(struct noise *noise, unsigned char *message, const unsigned char *payload, size_t length);
bool noise_read(struct noise *noise, const unsigned char *message, unsigned char *payload, size_t length);

#endif
