/* The rank that a launcher's variables give. */
#include <stdlib.h>

#include "base/launcher.h"
#include "tests/support/endpoint.h"

static int rank_after_setting(const char *name, const char *value)
{
    setenv(name, value, 1);
    launcher_read_rank();
    return launcher_rank();
}

static void slurms_rank_counts_only_in_a_step_and_after_the_launchers(void **state)
{
    (void)state;
    clearenv();
    assert_int_equal(rank_after_setting("SLURM_PROCID", "2"), -1);
    assert_int_equal(rank_after_setting("SLURM_STEP_ID", "0"), 2);
    assert_int_equal(rank_after_setting("PMIX_RANK", "5"), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slurms_rank_counts_only_in_a_step_and_after_the_launchers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
