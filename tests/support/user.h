/* Tests that run as a job's ranks do: without root's exemptions, and with `ulimit -n 1024`. Each runs in a
 * child process with a network namespace of its own. */
#ifndef TESTS_SUPPORT_USER_H
#define TESTS_SUPPORT_USER_H

#include "endpoint.h"

struct user_test {
    void (*run)(void);
    const char *providers; /* TRANSPORT_PROVIDERS */
    const char *progress;  /* TRANSPORT_PROGRESS */
    const char *sysctls;   /* "", or arguments of sysctl(8) for the namespace */
};

void run_user_test(void **state);

/* Entries for cmocka's list of tests. The optional last argument is `sysctls`. */
// clang-format off
#define user_test(function, providers, progress, ...)                                                        \
    {#function " on " providers ", thread " progress, run_user_test, NULL, support_teardown,                 \
     &(struct user_test){function, providers, progress, .sysctls = "" __VA_ARGS__}}
// clang-format on
#define with_thread(function, ...)                                                                           \
    user_test(function, "shm", "on", __VA_ARGS__), user_test(function, "sockets", "on", __VA_ARGS__)
#define without_thread(function, ...)                                                                        \
    user_test(function, "shm", "off", __VA_ARGS__), user_test(function, "sockets", "off", __VA_ARGS__)
#define with_and_without_thread(function, ...)                                                               \
    with_thread(function, __VA_ARGS__), without_thread(function, __VA_ARGS__)

#endif
