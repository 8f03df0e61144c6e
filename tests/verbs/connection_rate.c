/* Prints how many connections a second one endpoint makes to endpoints of another process, from the first
 * call until the last is settled: queue pairs, witness socket and authentication.
 * Usage: verbs_connection_rate PROVIDER COUNT */
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "fabric.h"

enum { PEERS_MAX = 1000 };

static int count;

static void serve(struct child *parent, void *argument)
{
    (void)argument;
    int all = epoll_create1(0);
    for (int i = 0; i < count; i++) {
        tp_endpoint *endpoint = open_rail(0, SETTINGS("TRANSPORT_VERBS_MEMORY=64K"));
        while (tp_arm(endpoint) != TP_OK)
            tp_poll(endpoint, NULL, 0);
        epoll_ctl(all, EPOLL_CTL_ADD, tp_descriptor(endpoint),
                  &(struct epoll_event){EPOLLIN, {.ptr = endpoint}});
        tell_card(parent, endpoint);
    }
    for (struct epoll_event event; epoll_wait(all, &event, 1, -1) == 1;) {
        do
            tp_poll(event.data.ptr, NULL, 0);
        while (tp_arm(event.data.ptr) != TP_OK);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 || (count = (int)strtol(argv[2], NULL, 10)) < 1 || count > PEERS_MAX) {
        fprintf(stderr, "usage: %s PROVIDER COUNT\n", argv[0]);
        return 2;
    }
    provider = argv[1];
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    limit_descriptors(-1);
    struct child *server = child_start(NULL, serve, NULL);
    tp_endpoint *endpoint = open_rail(0, NULL);
    tp_peer *peers[PEERS_MAX];
    for (int i = 0; i < count; i++)
        peers[i] = hear_card(server, endpoint);
    double start = seconds_now();
    for (int i = 0; i < count; i++)
        assert_status(tp_peer_connect(peers[i], NULL), TP_PENDING);
    complete_all(&endpoint, 1, count);
    printf("%.0f\n", count / (seconds_now() - start));
    child_kill(server);
    tp_close(endpoint);
}
