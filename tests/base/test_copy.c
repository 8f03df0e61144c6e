/* The copy functions, at every alignment and around the lengths at which they change method. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/copy.h"

enum { TRIALS = 20000, LINE = 64, SPACE = 3 * COPY_LONG_MINIMUM };

static void check(void (*copy)(void *to, const void *from, size_t length))
{
    /* Aligned alike, so that half of the destinations lie just past their sources. */
    static _Alignas(4096) unsigned char source[SPACE], got[SPACE], expected[SPACE];
    srandom(1);
    for (size_t i = 0; i < SPACE; i++)
        source[i] = (unsigned char)(1 + random() % 255);
    for (int trial = 0; trial < TRIALS; trial++) {
        size_t to = (size_t)random() % LINE, from = (size_t)random() % LINE;
        size_t length = (size_t)random() % (4 * LINE) + (trial % 2 ? COPY_LONG_MINIMUM - LINE : 0);
        memset(got, 0, SPACE);
        memset(expected, 0, SPACE);
        copy(got + to, source + from, length);
        memcpy(expected + to, source + from, length);
        assert_int_equal(memcmp(got, expected, SPACE), 0);
    }
}

static void each_copies_its_bytes_and_no_others(void **state)
{
    (void)state;
    check(copy_bytes);
    check(copy_long);
    check(copy_past_cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_copies_its_bytes_and_no_others)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
