/* What differs between OpenSSL 3 and 1.1.1. Version 3 has the older calls too, but they cost more for each
 * message. `table` is a struct with a pointer for each of LIBCRYPTO_FUNCTIONS. */
#ifndef CONNECTIONS_LIBCRYPTO_H
#define CONNECTIONS_LIBCRYPTO_H

#include <openssl/evp.h>

#if OPENSSL_VERSION_NUMBER >= 0x30000000
#include <openssl/core_names.h>

#define LIBCRYPTO_FILE "libcrypto.so.3"
#define VERSION_FUNCTIONS(X)                                                                                 \
    X(EVP_CIPHER_fetch) X(EVP_CipherInit_ex2) X(EVP_CIPHER_CTX_get_params) X(EVP_CIPHER_CTX_set_params)
#define FIND_CIPHER(table, name) (table).EVP_CIPHER_fetch(NULL, name, NULL)
#define INIT_CIPHER(table, context, cipher, key, nonce, encrypts)                                            \
    (table).EVP_CipherInit_ex2(context, cipher, key, nonce, encrypts, NULL)
#define TAG_PARAMETER(tag, size)                                                                             \
    ((OSSL_PARAM[]){OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, size), OSSL_PARAM_END})
#define GET_TAG(table, context, tag, size)                                                                   \
    (table).EVP_CIPHER_CTX_get_params(context, TAG_PARAMETER(tag, size))
#define SET_TAG(table, context, tag, size)                                                                   \
    (table).EVP_CIPHER_CTX_set_params(context, TAG_PARAMETER(tag, size))
#else
#define LIBCRYPTO_FILE "libcrypto.so.1.1"
#define VERSION_FUNCTIONS(X) X(EVP_get_cipherbyname) X(EVP_CipherInit_ex) X(EVP_CIPHER_CTX_ctrl)
#define FIND_CIPHER(table, name) (table).EVP_get_cipherbyname(name)
#define INIT_CIPHER(table, context, cipher, key, nonce, encrypts)                                            \
    (table).EVP_CipherInit_ex(context, cipher, NULL, key, nonce, encrypts)
#define GET_TAG(table, context, tag, size)                                                                   \
    ((table).EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, size, tag) > 0)
#define SET_TAG(table, context, tag, size)                                                                   \
    ((table).EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, size, tag) > 0)
#endif

#define LIBCRYPTO_FUNCTIONS(X)                                                                               \
    X(OPENSSL_init_crypto)                                                                                   \
    X(EVP_CIPHER_CTX_new)                                                                                    \
    X(EVP_CIPHER_CTX_free) X(EVP_CipherUpdate) X(EVP_CipherFinal_ex) VERSION_FUNCTIONS(X)

#endif
