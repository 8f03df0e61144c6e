/* The functions have the names that section 5 of the specification gives them. */
#include "connections/noise.h"

#include <sodium.h>
#include <string.h>

/* In this pattern each key seals one message, so its nonce is 0. */
static const unsigned char FIRST_NONCE[crypto_aead_chacha20poly1305_ietf_NPUBBYTES];

static void hkdf(const noise_key chaining_key, const unsigned char *input, size_t length, noise_key *outputs,
                 unsigned char count)
{
    noise_key key;
    crypto_auth_hmacsha256(key, input, length, chaining_key);
    for (unsigned char number = 1; number <= count; number++) {
        crypto_auth_hmacsha256_state state;
        crypto_auth_hmacsha256_init(&state, key, sizeof key);
        if (number > 1)
            crypto_auth_hmacsha256_update(&state, outputs[number - 2], sizeof(noise_key));
        crypto_auth_hmacsha256_update(&state, &number, 1);
        crypto_auth_hmacsha256_final(&state, outputs[number - 1]);
    }
    sodium_memzero(key, sizeof key);
}

static void mix_hash(struct noise *noise, const unsigned char *data, size_t length)
{
    crypto_hash_sha256_state state;
    crypto_hash_sha256_init(&state);
    crypto_hash_sha256_update(&state, noise->hash, sizeof noise->hash);
    crypto_hash_sha256_update(&state, data, length);
    crypto_hash_sha256_final(&state, noise->hash);
}

/* MixKey(), or MixKeyAndHash(). */
static void mix_key(struct noise *noise, const noise_key input, bool and_hash)
{
    noise_key outputs[3];
    hkdf(noise->chaining_key, input, sizeof(noise_key), outputs, and_hash ? 3 : 2);
    memcpy(noise->chaining_key, outputs[0], sizeof(noise_key));
    if (and_hash)
        mix_hash(noise, outputs[1], sizeof(noise_key));
    memcpy(noise->key, outputs[and_hash ? 2 : 1], sizeof(noise_key));
    sodium_memzero(outputs, sizeof outputs);
}

/* The token "e", and in the second message "ee". */
static bool mix_ephemeral(struct noise *noise, const noise_key public_key, bool second_message)
{
    mix_hash(noise, public_key, sizeof(noise_key));
    mix_key(noise, public_key, false);
    if (!second_message)
        return true;
    noise_key shared;
    if (crypto_scalarmult(shared, noise->our_secret, noise->their_public) != 0)
        return false;
    mix_key(noise, shared, false);
    sodium_memzero(shared, sizeof shared);
    return true;
}

void noise_begin(struct noise *noise, bool initiator, const void *prologue, size_t prologue_length,
                 const noise_key shared_key)
{
    static const unsigned char name[] = "Noise_NNpsk0_25519_ChaChaPoly_SHA256"; /* longer than a hash */
    *noise = (struct noise){.initiator = initiator};
    crypto_hash_sha256(noise->hash, name, sizeof name - 1);
    memcpy(noise->chaining_key, noise->hash, sizeof noise->hash);
    mix_hash(noise, prologue, prologue_length);
    mix_key(noise, shared_key, true);
}

bool noise_write(struct noise *noise, unsigned char *message, const unsigned char *payload, size_t length)
{
    unsigned char *sealed = message + NOISE_KEY_SIZE;
    randombytes_buf(noise->our_secret, sizeof noise->our_secret);
    crypto_scalarmult_base(message, noise->our_secret);
    if (!mix_ephemeral(noise, message, !noise->initiator))
        return false;
    crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, payload, length, noise->hash, sizeof noise->hash,
                                              NULL, FIRST_NONCE, noise->key);
    mix_hash(noise, sealed, length + NOISE_TAG_SIZE);
    return true;
}

bool noise_read(struct noise *noise, const unsigned char *message, unsigned char *payload, size_t length)
{
    const unsigned char *sealed = message + NOISE_KEY_SIZE;
    memcpy(noise->their_public, message, NOISE_KEY_SIZE);
    if (!mix_ephemeral(noise, noise->their_public, noise->initiator) ||
        crypto_aead_chacha20poly1305_ietf_decrypt(payload, NULL, NULL, sealed, length + NOISE_TAG_SIZE,
                                                  noise->hash, sizeof noise->hash, FIRST_NONCE,
                                                  noise->key) != 0)
        return false;
    mix_hash(noise, sealed, length + NOISE_TAG_SIZE);
    return true;
}

void noise_split(struct noise *noise, noise_key sending, noise_key receiving)
{
    noise_key outputs[2];
    hkdf(noise->chaining_key, noise->hash, 0, outputs, 2);
    memcpy(sending, outputs[!noise->initiator], sizeof(noise_key));
    memcpy(receiving, outputs[noise->initiator], sizeof(noise_key));
    sodium_memzero(outputs, sizeof outputs);
    sodium_memzero(noise, sizeof *noise);
}
