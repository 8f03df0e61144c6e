/* ChaCha20-Poly1305 comes from libsodium. AES comes from libcrypto, whose code is several times as fast. That
 * library is loaded at first use, so that a job without encryption does not pay for it. */
#include "connections/cipher.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sodium.h>
#include <string.h>
#include <sys/auxv.h>

#include "connections/libcrypto.h"

static const char *const NAMES[] = {[CIPHER_NONE] = "",
                                    [CIPHER_CHACHA20_POLY1305] = "ChaCha20-Poly1305",
                                    [CIPHER_AES_256_GCM] = "AES-256-GCM",
                                    [CIPHER_AES_128_OCB] = "AES-128-OCB"};

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    LIBCRYPTO_FUNCTIONS(DECLARE)
    const EVP_CIPHER *ciphers[CIPHER_AES_128_OCB + 1];
} libcrypto;

static enum cipher_kind best = CIPHER_CHACHA20_POLY1305;

/* Without the CPU's AES instructions, AES is slow, and its timing depends on the key. OCB is twice as fast as
 * GCM in OpenSSL 3.0, but has assembly code only for x86. */
static enum cipher_kind best_for_cpu(void)
{
#ifdef __aarch64__
    if ((getauxval(AT_HWCAP) & HWCAP_AES) && (getauxval(AT_HWCAP) & HWCAP_PMULL))
        return CIPHER_AES_256_GCM;
#endif
    return sodium_runtime_has_aesni() && sodium_runtime_has_pclmul() ? CIPHER_AES_128_OCB
                                                                     : CIPHER_CHACHA20_POLY1305;
}

static void load_libcrypto(void)
{
    void *library = best_for_cpu() > best ? dlopen(LIBCRYPTO_FILE, RTLD_NOW | RTLD_LOCAL) : NULL;
    bool whole = library;
#define LOAD(name) whole = whole && (libcrypto.name = (__typeof__(name) *)dlsym(library, #name));
    LIBCRYPTO_FUNCTIONS(LOAD)
    /* libcrypto must not clean up at exit, since links are still in use while exit() runs its handlers. */
    if (!whole || !libcrypto.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
        return;
    while (best < best_for_cpu() && (libcrypto.ciphers[best + 1] = FIND_CIPHER(libcrypto, NAMES[best + 1])))
        best++;
}

enum cipher_kind cipher_best(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_libcrypto);
    return best;
}

const char *cipher_name(enum cipher_kind kind)
{
    return NAMES[kind];
}

/* ---- Keys ---- */

/* A context that has refused a key is dropped, so that the old key is not used with new nonces. */
void cipher_load_key(struct cipher *cipher)
{
    cipher->prepared = false;
    if (cipher->aes && !INIT_CIPHER(libcrypto, cipher->aes, libcrypto.ciphers[cipher->kind], cipher->key,
                                    NULL, cipher->encrypts)) {
        libcrypto.EVP_CIPHER_CTX_free(cipher->aes);
        cipher->aes = NULL;
    }
}

static void derive_keys(struct cipher *cipher, const unsigned char secret[CIPHER_KEY_SIZE])
{
    unsigned char derived[3][CIPHER_KEY_SIZE];
    for (unsigned i = 0; i < 3; i++)
        crypto_kdf_derive_from_key(derived[i], sizeof derived[i], i, "TPframes", secret);
    memcpy(cipher->key, derived[0], sizeof cipher->key);
    memcpy(cipher->vector, derived[1], sizeof cipher->vector);
    memcpy(cipher->next_secret, derived[2], sizeof cipher->next_secret);
    sodium_memzero(derived, sizeof derived);
    cipher_load_key(cipher);
}

bool cipher_open(struct cipher *cipher, enum cipher_kind kind, bool encrypts,
                 const unsigned char secret[CIPHER_KEY_SIZE])
{
    bool is_aes = kind != CIPHER_CHACHA20_POLY1305;
    *cipher = (struct cipher){
        .kind = kind, .encrypts = encrypts, .aes = is_aes ? libcrypto.EVP_CIPHER_CTX_new() : NULL};
    derive_keys(cipher, secret);
    return !is_aes || cipher->aes;
}

void cipher_close(struct cipher *cipher)
{
    if (cipher->aes)
        libcrypto.EVP_CIPHER_CTX_free(cipher->aes);
    sodium_memzero(cipher, sizeof *cipher);
}

/* ---- Messages ---- */

static void write_nonce(const struct cipher *cipher, unsigned char nonce[CIPHER_NONCE_SIZE])
{
    memcpy(nonce, cipher->vector, CIPHER_NONCE_SIZE);
    for (unsigned i = 0; i < sizeof cipher->count; i++)
        nonce[CIPHER_NONCE_SIZE - 1 - i] ^= (unsigned char)(cipher->count >> 8 * i);
}

static void count_message(struct cipher *cipher)
{
    cipher->prepared = false;
    if (++cipher->count % CIPHER_MESSAGES_PER_KEY == 0)
        derive_keys(cipher, cipher->next_secret);
}

void cipher_prepare(struct cipher *cipher)
{
    unsigned char nonce[CIPHER_NONCE_SIZE];
    if (cipher->prepared || !cipher->aes)
        return;
    write_nonce(cipher, nonce);
    cipher->prepared = INIT_CIPHER(libcrypto, cipher->aes, NULL, NULL, nonce, cipher->encrypts);
}

/* Moves `*to` past what is written, which lags behind by up to a block. */
static bool aes_update(struct cipher *cipher, unsigned char **to, const unsigned char *from, size_t length)
{
    int count = 0;
    bool succeeded =
        cipher->prepared && libcrypto.EVP_CipherUpdate(cipher->aes, *to, &count, from, (int)length);
    *to += count;
    return succeeded;
}

static bool aes_encrypt(struct cipher *cipher, unsigned char *sealed, const unsigned char *plain,
                        size_t length, unsigned char last)
{
    unsigned char *tag = sealed + length + 1;
    int count;
    cipher_prepare(cipher);
    return (!length || aes_update(cipher, &sealed, plain, length)) && aes_update(cipher, &sealed, &last, 1) &&
           libcrypto.EVP_CipherFinal_ex(cipher->aes, sealed, &count) &&
           GET_TAG(libcrypto, cipher->aes, tag, CIPHER_TAG_SIZE);
}

static bool aes_decrypt(struct cipher *cipher, unsigned char *plain, const unsigned char *sealed,
                        size_t length)
{
    int count;
    cipher_prepare(cipher);
    return aes_update(cipher, &plain, sealed, length) &&
           SET_TAG(libcrypto, cipher->aes, (unsigned char *)sealed + length, CIPHER_TAG_SIZE) &&
           libcrypto.EVP_CipherFinal_ex(cipher->aes, plain, &count) > 0;
}

void cipher_encrypt(struct cipher *cipher, unsigned char *sealed, const unsigned char *plain, size_t length,
                    unsigned char last, unsigned char *spare)
{
    if (cipher->kind == CIPHER_CHACHA20_POLY1305) {
        unsigned char nonce[CIPHER_NONCE_SIZE];
        write_nonce(cipher, nonce);
        if (plain != spare)
            memcpy(spare, plain, length);
        spare[length] = last;
        crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, spare, length + 1, NULL, 0, NULL, nonce,
                                                  cipher->key);
    } else if (!aes_encrypt(cipher, sealed, plain, length, last)) {
        randombytes_buf(sealed, length + 1 + CIPHER_TAG_SIZE); /* the far side will reject this */
    }
    count_message(cipher);
}

bool cipher_decrypt(struct cipher *cipher, unsigned char *plain, const unsigned char *sealed, size_t length)
{
    bool authentic;
    if (cipher->kind == CIPHER_CHACHA20_POLY1305) {
        unsigned char nonce[CIPHER_NONCE_SIZE];
        write_nonce(cipher, nonce);
        authentic =
            crypto_aead_chacha20poly1305_ietf_decrypt(plain, NULL, NULL, sealed, length + CIPHER_TAG_SIZE,
                                                      NULL, 0, nonce, cipher->key) == 0;
    } else {
        authentic = aes_decrypt(cipher, plain, sealed, length);
    }
    count_message(cipher);
    return authentic;
}
