/* Where a module is looked for. */
#include <unistd.h>

#include "registry/module.h"
#include "tests/support/endpoint.h"

static void a_site_file_in_the_root_folder_finds_modules_beside_it(void **state)
{
    (void)state;
    struct site_entry entry = {.style = ENTRY_MODULE, .file = "/site.conf", .library = "bin/sh"};
    char path[PATH_MAX];
    assert_int_equal(chdir("/proc"), 0);
    assert_true(module_find(NULL, &entry, path));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_site_file_in_the_root_folder_finds_modules_beside_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
