/* The handshake Noise_NNpsk0_25519_ChaChaPoly_SHA256, of the Noise Protocol Framework, revision 34:
 *
 *     -> psk, e
 *     <- e, ee
 *
 * The initiator writes and then reads; the responder reads and then writes. */
#ifndef CONNECTIONS_NOISE_H
#define CONNECTIONS_NOISE_H

#include <stdbool.h>
#include <stddef.h>

enum { NOISE_KEY_SIZE = 32, NOISE_TAG_SIZE = 16, NOISE_OVERHEAD = NOISE_KEY_SIZE + NOISE_TAG_SIZE };

typedef unsigned char noise_key[NOISE_KEY_SIZE];

struct noise {
    bool initiator;
    noise_key chaining_key, hash, key, our_secret, their_public;
};

void noise_begin(struct noise *noise, bool initiator, const void *prologue, size_t prologue_length,
                 const noise_key shared_key);
/* A message is NOISE_OVERHEAD longer than its payload, which has `length` bytes. False ends the handshake:
 * the message is not authentic, or the far side's public key is invalid. */
bool noise_write(struct noise *noise, unsigned char *message, const unsigned char *payload, size_t length);
bool noise_read(struct noise *noise, const unsigned char *message, unsigned char *payload, size_t length);
/* After both messages: gives this side's two keys, and wipes the handshake. */
void noise_split(struct noise *noise, noise_key sending, noise_key receiving);

#endif
