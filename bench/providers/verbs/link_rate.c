/* Prints how many links a second a verbs module makes between two processes, which is the work that
 * dtestcm does: queue pairs, but no liveness socket or authentication.
 * Usage: verbs_link_rate PROVIDER COUNT */
#include <stdio.h>
#include <stdlib.h>

#include "tests/providers/verbs/bare.h"
#include "tests/support/support.h"

enum { COUNT_MAX = 1000 };

static struct bare_port bare;

static void serve(struct child *parent, void *argument)
{
    (void)argument;
    struct bare_address address = bare_open(&bare, "rxe0");
    tell(parent, &address, sizeof address);
    for (;;)
        bare_poll(&bare);
}

int main(int argc, char **argv)
{
    int count = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || count > COUNT_MAX) {
        fprintf(stderr, "usage: %s PROVIDER COUNT\n", argv[0]);
        return 2;
    }
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    bare_load(argv[1]);
    struct child *server = child_start(NULL, serve, NULL);
    struct bare_address address;
    tp_link *links[COUNT_MAX];
    bare_open(&bare, "rxe0");
    hear(server, &address, sizeof address);

    double start = seconds_now();
    for (int i = 0; i < count; i++)
        links[i] = bare_connect(&bare, &address);
    for (int i = 0; i < count; i++) {
        while (!links[i]->reached) {
            assert_int_equal(bare.broken, TP_OK);
            bare_poll(&bare);
        }
    }
    printf("%.0f\n", count / (seconds_now() - start));
    child_kill(server);
}
