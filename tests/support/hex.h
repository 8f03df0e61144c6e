/* Bytes written as hexadecimal digits, for tests of formats. */
#ifndef TESTS_SUPPORT_HEX_H
#define TESTS_SUPPORT_HEX_H

#include <setjmp.h>
#include <sodium.h>
#include <stdarg.h>
#include <string.h>
#include <transport/provider.h>

#include <cmocka.h>

/* Spaces between fields are skipped. */
static inline size_t from_hex(const char *hex, unsigned char bytes[TP_FRAME_MIN])
{
    size_t length;
    assert_int_equal(sodium_hex2bin(bytes, TP_FRAME_MIN, hex, strlen(hex), " ", &length, NULL), 0);
    return length;
}

static inline void assert_bytes(const void *actual, size_t length, const char *hex)
{
    unsigned char wanted[TP_FRAME_MIN];
    char actual_text[2 * TP_FRAME_MIN + 1], wanted_text[sizeof actual_text];
    assert_string_equal(sodium_bin2hex(actual_text, sizeof actual_text, actual, length),
                        sodium_bin2hex(wanted_text, sizeof wanted_text, wanted, from_hex(hex, wanted)));
}

#endif
