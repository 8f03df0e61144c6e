/* The Noise handshake and the ciphers, against published values. */
#include "tests/support/hex.h"
#include "tests/support/mock_port.h"

static const char *next_secret;

static void give_next_secret(void *const bytes, const size_t length)
{
    unsigned char secret[TP_FRAME_MIN];
    assert_int_equal(from_hex(next_secret, secret), length);
    memcpy(bytes, secret, length);
}

static void pass(struct noise *from, struct noise *to, const char *secret, const char *text,
                 const char *wanted)
{
    unsigned char message[128], payload[64];
    size_t length = strlen(text);
    next_secret = secret;
    assert_true(noise_write(from, message, (const unsigned char *)text, length));
    assert_bytes(message, length + NOISE_OVERHEAD, wanted);
    for (size_t i = 0; i < length + NOISE_OVERHEAD; i++) {
        struct noise copy = *to;
        message[i] ^= 0x80;
        assert_false(noise_read(&copy, message, payload, length));
        message[i] ^= 0x80;
    }
    assert_true(noise_read(to, message, payload, length));
    assert_memory_equal(payload, text, length);
}

static void assert_first_message(const noise_key key, const char *text, const char *wanted)
{
    unsigned char sealed[64];
    crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, (const unsigned char *)text, strlen(text), NULL,
                                              0, NULL, (unsigned char[CIPHER_NONCE_SIZE]){0}, key);
    assert_bytes(sealed, strlen(text) + NOISE_TAG_SIZE, wanted);
}

/* The values of Noise_NNpsk0_25519_ChaChaPoly_SHA256 in the public-domain vectors of the Cacophony library.
 */
static void the_handshake_gives_the_published_messages_and_keys(void **state)
{
    static randombytes_implementation scripted;
    const unsigned char *shared_key = (const unsigned char *)"This is my Austrian perspective!";
    struct noise initiator, responder;
    noise_key keys[4];
    (void)state;
    scripted = randombytes_sysrandom_implementation;
    scripted.buf = give_next_secret;
    randombytes_set_implementation(&scripted);
    noise_begin(&initiator, true, "John Galt", 9, shared_key);
    noise_begin(&responder, false, "John Galt", 9, shared_key);
    pass(&initiator, &responder, "893e28b9dc6ca8d611ab664754b8ceb7bac5117349a4439a6b0569da977c464a",
         "Ludwig von Mises",
         "ca35def5ae56cec33dc2036731ab14896bc4c75dbb07a61f879f8e3afa4c7944"
         "79b962b8aff8485742ac32f905ba45369e2465fb59e138a93d67a0d1266b6a54");
    pass(&responder, &initiator, "bbdb4cdbd309f1a1f2e1456967fe288cadd6f712d65dc7b7793d5e63da6b375b",
         "Murray Rothbard",
         "95ebc60d2b1fa672c1f46a8aa265ef51bfe38e7ccb39ec5be34069f144808843"
         "d6062704d5a9c422a8e834423f8c1feada7e8d0d910a1a2cd030fb584221e3");
    randombytes_set_implementation(&randombytes_sysrandom_implementation);
    assert_bytes(initiator.hash, NOISE_KEY_SIZE,
                 "f4d03dc34495c95729ea6de9e1b59004b59733102488b3e24bc441e0be208eaf");
    noise_split(&initiator, keys[0], keys[1]);
    noise_split(&responder, keys[2], keys[3]);
    assert_memory_equal(keys[0], keys[3], NOISE_KEY_SIZE);
    assert_memory_equal(keys[1], keys[2], NOISE_KEY_SIZE);
    assert_first_message(keys[0], "F. A. Hayek", "e632c3763d7669067383433197a3baddf146e9e70ad4b4e9e59e0f");
    assert_first_message(keys[2], "Carl Menger", "64c6bee32ea91c8474bb4c21d7a700109ad45af77b29764ba5eb1e");
}

static void assert_seals(enum cipher_kind kind, const char *key, const char *vector, uint64_t count,
                         const char *plain_hex, const char *wanted)
{
    unsigned char bytes[TP_FRAME_MIN] = {0}, sealed[128], spare[128];
    struct cipher cipher;
    if (kind > cipher_best()) {
        print_message("This host does not use %s.\n", cipher_name(kind));
        return;
    }
    assert_true(cipher_open(&cipher, kind, true, bytes));
    memcpy(cipher.key, bytes, from_hex(key, bytes));
    memcpy(cipher.vector, bytes, from_hex(vector, bytes));
    cipher.count = count;
    cipher_load_key(&cipher);
    size_t length = from_hex(plain_hex, bytes);
    cipher_encrypt(&cipher, sealed, bytes, length - 1, bytes[length - 1], spare);
    assert_bytes(sealed, length + CIPHER_TAG_SIZE, wanted);
    cipher_close(&cipher);
}

/* From RFC 7253's appendix A, and test case 14 of the GCM specification. */
static void aes_gives_the_published_values(void **state)
{
    (void)state;
    assert_seals(CIPHER_AES_128_OCB, "000102030405060708090a0b0c0d0e0f", "bbaa99887766554433221100", 9,
                 "000102030405060708090a0b0c0d0e0f1011121314151617",
                 "221bd0de7fa6fe993eccd769460a0af2d6cded0c395b1c3c e725f32494b9f914d85c0b1eb38357ff");
    assert_seals(CIPHER_AES_256_GCM, "0000000000000000000000000000000000000000000000000000000000000000",
                 "000000000000000000000000", 0, "00000000000000000000000000000000",
                 "cea7403d4d606b6e074ec5d3baf39d18 d0d1c8a799996bf0265b98b5d48ab919");
}

static void every_cipher_rekeys_and_rejects_a_change(void **state)
{
    (void)state;
    for (enum cipher_kind kind = CIPHER_CHACHA20_POLY1305; kind <= cipher_best(); kind++) {
        unsigned char plain[300], sealed[400], opened[400], first_key[CIPHER_KEY_SIZE];
        struct cipher sender, receiver;
        randombytes_buf(plain, sizeof plain);
        assert_true(cipher_open(&sender, kind, true, plain) && cipher_open(&receiver, kind, false, plain));
        memcpy(first_key, sender.key, sizeof first_key);
        sender.count = receiver.count = CIPHER_MESSAGES_PER_KEY - sizeof plain / 2;
        for (size_t length = 0; length < sizeof plain; length++) {
            bool changed = length % 7 == 3;
            if (length % 2)
                cipher_prepare(&sender), cipher_prepare(&receiver);
            cipher_encrypt(&sender, sealed, plain, length, plain[length], opened);
            sealed[length * 5 % (length + 1 + CIPHER_TAG_SIZE)] ^= changed;
            memset(opened, 0, sizeof opened);
            assert_int_equal(cipher_decrypt(&receiver, opened, sealed, length + 1), !changed);
            assert_true(changed || memcmp(opened, plain, length + 1) == 0);
        }
        assert_memory_not_equal(first_key, sender.key, sizeof first_key);
        assert_false(cipher_decrypt(&receiver, opened, sealed, sizeof plain)); /* a second time */
        cipher_close(&sender);
        cipher_close(&receiver);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_handshake_gives_the_published_messages_and_keys),
                                       cmocka_unit_test(aes_gives_the_published_values),
                                       cmocka_unit_test(every_cipher_rekeys_and_rejects_a_change)};
    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
