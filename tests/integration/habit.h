/* Two processes that do the same thing to themselves, and must still exchange every kind of traffic. */
#ifndef TESTS_INTEGRATION_HABIT_H
#define TESTS_INTEGRATION_HABIT_H

#include "tests/support/endpoint.h"

enum moment { BEFORE_OPEN = 1, BEFORE_CONNECTING = 2, WHEN_CONNECTED = 4 };
enum { AFTER_OPEN = BEFORE_CONNECTING | WHEN_CONNECTED, AT_ANY_TIME = BEFORE_OPEN | AFTER_OPEN };

struct habit {
    void (*adopt)(void);
    unsigned moments;           /* each is tried, in new processes */
    void (*between)(void);      /* optional; runs after each operation is posted */
    const char *setting;        /* optional */
    const char *instead_of_shm; /* the provider that is left if the habit rules shm out */
    size_t stack_size;          /* if not 0, all runs in a thread with this stack */
};

/* Tries it on shm and on sockets. */
void assert_tolerated(const struct habit *habit);

void run_habit_test(void **state);
// clang-format off
#define habit_test(function, ...)                                                                            \
    {#function, run_habit_test, NULL, support_teardown, &(struct habit){function, .moments = __VA_ARGS__}}
// clang-format on

#endif
