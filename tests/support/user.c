#include "user.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { USUAL_DESCRIPTOR_LIMIT = 1024, LONGEST_TEST_MS = 4 * PATIENCE_MS };

static void run_as_user(struct child *parent, void *argument)
{
    const struct user_test *test = argument;
    (void)parent;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up");
    if (test->sysctls[0])
        shell("sysctl -qw %s", test->sysctls);
    setenv("TRANSPORT_PROVIDERS", test->providers, 1);
    if (strcmp(test->progress, "off") == 0)
        setenv("TRANSPORT_PROGRESS", "off", 1);
    else
        unsetenv("TRANSPORT_PROGRESS"); /* so that the default is what is tested */
    struct rlimit limit = {USUAL_DESCRIPTOR_LIMIT, USUAL_DESCRIPTOR_LIMIT};
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    drop_root();
    test->run();
}

void run_user_test(void **state)
{
    child_join_within(child_start(NULL, run_as_user, *state), LONGEST_TEST_MS);
}
