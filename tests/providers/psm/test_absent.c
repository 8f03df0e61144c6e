/* A host without an Omni-Path adapter. */
#include <dlfcn.h>
#include <unistd.h>

#include "tests/support/provider_checks.h"

static void the_library_is_never_loaded(void **state)
{
    (void)state;
    if (access("/dev/hfi1_0", F_OK) == 0) {
        print_message("this host has an adapter\n");
        skip();
    }
    assert_status(entry_status("psm"), TP_ERR_ABSENT);
    assert_null(dlopen("libpsm2.so.2", RTLD_NOW | RTLD_NOLOAD));
}

int main(void)
{
    const struct CMUnitTest tests[] = {support_test(the_library_is_never_loaded)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
