/* Two processes swap cards and talk. Here a socket pair carries the cards; an MPI would use PMI.
 *
 *   cc ping-pong.c $(pkg-config --cflags --libs transport) -o ping-pong */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <transport.h>
#include <unistd.h>

enum { TAG = 7 };

static int check(int status)
{
    if (status < 0)
        errx(1, "%s", tp_last_error());
    return status;
}

/* An operation either finishes within its call, or gives one completion later. */
static void finish(tp_endpoint *endpoint, int status)
{
    tp_completion completion;
    if (check(status) == TP_PENDING && check(tp_wait(endpoint, &completion, 1, -1)) && completion.error)
        errx(1, "%s", completion.error);
}

static void talk(int channel, int first)
{
    tp_endpoint *endpoint;
    check(tp_open(NULL, &endpoint));

    tp_card card;
    if (write(channel, tp_endpoint_card(endpoint), sizeof card) != sizeof card ||
        read(channel, &card, sizeof card) != sizeof card)
        errx(1, "the other process gave no card");
    tp_peer *peer;
    check(tp_peer_add(endpoint, &card, &peer));

    char text[16] = "";
    if (first)
        finish(endpoint, tp_send(peer, "ping", strlen("ping"), TAG, 0, 0, NULL));
    finish(endpoint, tp_recv(endpoint, peer, text, sizeof text - 1, TAG, 0, 0, NULL));

    tp_peer_info info = {.size = sizeof info};
    check(tp_peer_query(peer, &info));
    printf("received %s via %s\n", text, info.provider);
    fflush(stdout);

    if (!first)
        finish(endpoint, tp_send(peer, "pong", strlen("pong"), TAG, 0, 0, NULL));
    check(tp_close(endpoint));
}

int main(void)
{
    int channel[2], status = 0;
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0 ? fork() : -1;
    if (child < 0)
        err(1, "cannot start the second process");
    int first = child > 0;
    close(channel[!first]);
    talk(channel[first], first);
    if (first)
        wait(&status);
    return status != 0;
}
