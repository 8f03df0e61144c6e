#include "proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <linux/netfilter_ipv4.h> /* needs netinet/in.h first */

#include "tests/support/support.h"

enum { PROXY_PORT = 15001, OWN_MARK = 7 };

static void set_option(int fd, int level, int name, int value)
{
    assert_int_equal(setsockopt(fd, level, name, &value, sizeof value), 0);
}

static void relay(int near)
{
    struct sockaddr_in wanted;
    int far = socket(AF_INET, SOCK_STREAM, 0);
    set_option(far, SOL_SOCKET, SO_MARK, OWN_MARK);
    set_option(far, IPPROTO_TCP, TCP_NODELAY, 1);
    if (getsockopt(near, SOL_IP, SO_ORIGINAL_DST, &wanted, &(socklen_t){sizeof wanted}) != 0 ||
        connect(far, (struct sockaddr *)&wanted, sizeof wanted) != 0)
        return;
    struct pollfd ends[] = {{.fd = near, .events = POLLIN}, {.fd = far, .events = POLLIN}};
    while (poll(ends, 2, -1) > 0) {
        static char bytes[1 << 16];
        int from = ends[0].revents ? 0 : 1;
        ssize_t count = read(ends[from].fd, bytes, sizeof bytes);
        if (count <= 0 || send(ends[!from].fd, bytes, count, MSG_NOSIGNAL) != count)
            return;
    }
}

static void proxy_main(struct child *parent, void *unused)
{
    (void)unused;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PROXY_PORT)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, SOMAXCONN), 0);
    signal(SIGCHLD, SIG_IGN);
    signal_step(parent);
    pid_t self = getpid();
    for (int near; (near = accept(listener, NULL, NULL)) >= 0; close(near)) {
        if (fork() != 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == self)
            relay(near);
        _exit(0);
    }
}

void proxy_start(const char *address)
{
    await_step(child_start(NULL, proxy_main, NULL));
    shell("nft 'add table ip proxy; add chain ip proxy out { type nat hook output priority -100; };"
          "add rule ip proxy out meta mark != %d ip daddr %s meta l4proto tcp redirect to %d'",
          OWN_MARK, address, PROXY_PORT);
}
