/* ChaCha20-Poly1305 comes from libsodium. AES-GCM comes from libcrypto, whose code is twice as fast as
 * libsodium's. That library is loaded at first use, so that a job without encryption does not pay for it. */
#include "connections/cipher.h"

#include <dlfcn.h>
#include <endian.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <sodium.h>
#include <string.h>
#include <sys/auxv.h>

enum { NONCE_SIZE = 12 };

#define LIBCRYPTO_FUNCTIONS(X)                                                                               \
    X(OPENSSL_init_crypto)                                                                                   \
    X(EVP_CIPHER_fetch)                                                                                      \
    X(EVP_CIPHER_CTX_new)                                                                                    \
    X(EVP_CIPHER_CTX_free)                                                                                   \
    X(EVP_CIPHER_CTX_ctrl)                                                                                   \
    X(EVP_CipherInit_ex2)                                                                                    \
    X(EVP_CipherUpdate)                                                                                      \
    X(EVP_CipherFinal_ex)

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    LIBCRYPTO_FUNCTIONS(DECLARE)
    EVP_CIPHER *aes_gcm; /* NULL if it cannot be used */
} libcrypto;

/* Without them AES is slow, and its timing depends on the key. */
static bool has_aes_instructions(void)
{
#ifdef __aarch64__
    return (getauxval(AT_HWCAP) & HWCAP_AES) && (getauxval(AT_HWCAP) & HWCAP_PMULL);
#else
    return sodium_runtime_has_aesni() && sodium_runtime_has_pclmul();
#endif
}

static void load_libcrypto(void)
{
    void *library = has_aes_instructions() ? dlopen("libcrypto.so.3", RTLD_NOW | RTLD_LOCAL) : NULL;
    bool whole = library;
#define LOAD(name) whole = whole && (libcrypto.name = (__typeof__(name) *)dlsym(library, #name));
    LIBCRYPTO_FUNCTIONS(LOAD)
    /* Links are still in use while exit() runs its handlers. */
    if (whole && libcrypto.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
        libcrypto.aes_gcm = libcrypto.EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
}

enum cipher_kind cipher_best(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_libcrypto);
    return libcrypto.aes_gcm ? CIPHER_AESGCM : CIPHER_CHACHAPOLY;
}

const char *cipher_name(enum cipher_kind kind)
{
    return kind == CIPHER_AESGCM ? "AES-256-GCM" : kind == CIPHER_CHACHAPOLY ? "ChaCha20-Poly1305" : "";
}

bool cipher_open(struct cipher *cipher, enum cipher_kind kind)
{
    *cipher = (struct cipher){.kind = kind};
    return kind != CIPHER_AESGCM ||
           ((cipher->aes = libcrypto.EVP_CIPHER_CTX_new()) &&
            libcrypto.EVP_CipherInit_ex2(cipher->aes, libcrypto.aes_gcm, NULL, NULL, 1, NULL));
}

void cipher_close(struct cipher *cipher)
{
    if (cipher->aes)
        libcrypto.EVP_CIPHER_CTX_free(cipher->aes);
    sodium_memzero(cipher, sizeof *cipher);
}

/* A context that has refused a key is dropped, so that the old key is not used with new nonces. */
void cipher_set_key(struct cipher *cipher, const unsigned char key[CIPHER_KEY_SIZE])
{
    cipher->nonce = 0;
    if (cipher->kind != CIPHER_AESGCM) {
        memcpy(cipher->key, key, CIPHER_KEY_SIZE);
    } else if (cipher->aes && !libcrypto.EVP_CipherInit_ex2(cipher->aes, NULL, key, NULL, 1, NULL)) {
        libcrypto.EVP_CIPHER_CTX_free(cipher->aes);
        cipher->aes = NULL;
    }
}

void cipher_rekey(struct cipher *cipher)
{
    static const unsigned char zeros[CIPHER_KEY_SIZE];
    unsigned char next[CIPHER_KEY_SIZE + CIPHER_TAG_SIZE];
    uint64_t nonce = cipher->nonce;
    cipher->nonce = UINT64_MAX;
    cipher_encrypt(cipher, next, zeros, sizeof zeros, NULL, 0);
    cipher_set_key(cipher, next);
    cipher->nonce = nonce;
    sodium_memzero(next, sizeof next);
}

static void write_nonce(const struct cipher *cipher, unsigned char nonce[NONCE_SIZE])
{
    uint64_t count = cipher->kind == CIPHER_AESGCM ? htobe64(cipher->nonce) : htole64(cipher->nonce);
    memset(nonce, 0, NONCE_SIZE - sizeof count);
    memcpy(nonce + NONCE_SIZE - sizeof count, &count, sizeof count);
}

/* All but the tag, in either direction. */
static bool run_aes(EVP_CIPHER_CTX *aes, bool encrypts, const unsigned char *nonce, unsigned char *to,
                    const unsigned char *from, size_t length, const unsigned char *associated,
                    size_t associated_length)
{
    int count;
    return aes && libcrypto.EVP_CipherInit_ex2(aes, NULL, NULL, nonce, encrypts, NULL) &&
           (!associated ||
            libcrypto.EVP_CipherUpdate(aes, NULL, &count, associated, (int)associated_length)) &&
           (!length || libcrypto.EVP_CipherUpdate(aes, to, &count, from, (int)length));
}

void cipher_encrypt(struct cipher *cipher, unsigned char *sealed, const unsigned char *plain, size_t length,
                    const unsigned char *associated, size_t associated_length)
{
    unsigned char nonce[NONCE_SIZE], *tag = sealed + length;
    int count;
    write_nonce(cipher, nonce);
    cipher->nonce++;
    if (cipher->kind != CIPHER_AESGCM)
        crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, plain, length, associated, associated_length,
                                                  NULL, nonce, cipher->key);
    else if (!run_aes(cipher->aes, true, nonce, sealed, plain, length, associated, associated_length) ||
             !libcrypto.EVP_CipherFinal_ex(cipher->aes, tag, &count) ||
             !libcrypto.EVP_CIPHER_CTX_ctrl(cipher->aes, EVP_CTRL_AEAD_GET_TAG, CIPHER_TAG_SIZE, tag))
        randombytes_buf(sealed, length + CIPHER_TAG_SIZE); /* which the far side rejects, ending the link */
}

bool cipher_decrypt(struct cipher *cipher, unsigned char *plain, const unsigned char *sealed, size_t length,
                    const unsigned char *associated, size_t associated_length)
{
    unsigned char nonce[NONCE_SIZE], *tag = (unsigned char *)sealed + length;
    int count;
    write_nonce(cipher, nonce);
    bool authentic =
        cipher->kind == CIPHER_AESGCM
            ? run_aes(cipher->aes, false, nonce, plain, sealed, length, associated, associated_length) &&
                  libcrypto.EVP_CIPHER_CTX_ctrl(cipher->aes, EVP_CTRL_AEAD_SET_TAG, CIPHER_TAG_SIZE, tag) &&
                  libcrypto.EVP_CipherFinal_ex(cipher->aes, nonce, &count) > 0 /* writes nothing */
            : crypto_aead_chacha20poly1305_ietf_decrypt(plain, NULL, NULL, sealed, length + CIPHER_TAG_SIZE,
                                                        associated, associated_length, nonce,
                                                        cipher->key) == 0;
    cipher->nonce += authentic;
    return authentic;
}
