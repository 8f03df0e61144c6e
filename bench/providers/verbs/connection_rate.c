/* Prints how many connections a second COUNT endpoints of one process make, each to COUNT endpoints of
 * another, from the first call until the last is settled: queue pairs, liveness socket and authentication.
 * Usage: verbs_connection_rate PROVIDER COUNT */
#include <stdio.h>
#include <stdlib.h>

#include "tests/providers/verbs/fabric.h"

enum { COUNT_MAX = 64 };

static int count;
static tp_endpoint *endpoints[COUNT_MAX];

static void open_all(void)
{
    for (int i = 0; i < count; i++)
        endpoints[i] = open_rail(0, NULL);
}

static void serve(struct child *parent, void *argument)
{
    (void)argument;
    open_all();
    for (int i = 0; i < count; i++)
        tell_card(parent, endpoints[i]);
    complete_all(endpoints, count, 1);
}

int main(int argc, char **argv)
{
    count = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || count > COUNT_MAX) {
        fprintf(stderr, "usage: %s PROVIDER COUNT\n", argv[0]);
        return 2;
    }
    provider = argv[1];
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    limit_descriptors(-1);
    struct child *server = child_start(NULL, serve, NULL);
    open_all();
    tp_card cards[COUNT_MAX];
    hear(server, cards, count * sizeof *cards);

    double start = seconds_now();
    for (int i = 0; i < count * count; i++)
        assert_status(tp_peer_connect(add_peer(endpoints[i / count], &cards[i % count]), NULL), TP_PENDING);
    complete_all(endpoints, count, count * count);
    printf("%.0f\n", count * count / (seconds_now() - start));
    close_all(endpoints, count);
    child_kill(server);
}
