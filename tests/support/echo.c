#include "echo.h"

#include <string.h>

enum { TAG_DISMISS, TAG_DEMAND, TAG_FIRST_PATTERN };

void echo_main(struct child *parent, void *argument)
{
    static unsigned char buffer[ECHO_MAX];
    const struct echo *echo = argument;
    if (echo->first)
        echo->first();
    tp_endpoint *endpoint = open_endpoint(echo->settings);
    tell_card(parent, endpoint);
    for (;;) {
        tp_completion got =
            finish(endpoint, tp_recv(endpoint, NULL, buffer, sizeof buffer, 0, UINT64_MAX, 0, NULL));
        if (got.tag == TAG_DISMISS)
            break;
        if (got.tag == TAG_DEMAND)
            echo->on_demand();
        await_outcome(endpoint, tp_send(got.peer, buffer, got.length, got.tag, 0, 0, NULL));
    }
    assert_status(tp_close(endpoint), TP_OK);
}

void echo_start(struct echo *echo)
{
    echo->child = child_start(echo->node, echo_main, echo);
    hear(echo->child, &echo->card, sizeof echo->card);
}

void echo_demand(tp_endpoint *endpoint, tp_peer *peer)
{
    send_pattern(endpoint, peer, 0, TAG_DEMAND);
    receive_pattern(endpoint, peer, 0, TAG_DEMAND);
}

void echo_dismiss(tp_endpoint *endpoint, tp_peer *peer)
{
    finish(endpoint, tp_send(peer, NULL, 0, TAG_DISMISS, 0, TP_DELIVERED, NULL));
}

void assert_echo(tp_endpoint *endpoint, tp_peer *peer, size_t length)
{
    static uint64_t tag = TAG_FIRST_PATTERN;
    send_pattern(endpoint, peer, length, ++tag);
    receive_pattern(endpoint, peer, length, tag);
}

void assert_echoes_via(tp_endpoint *endpoint, tp_peer *peer, const char *provider)
{
    for (size_t length = 4; length <= ECHO_MAX; length *= 16)
        assert_echo(endpoint, peer, length);
    tp_peer_info info = query_peer(peer);
    assert_string_equal(info.provider, provider);
}

struct visit {
    const struct echo *echo;
    const char *provider;
};

static void visitor_main(struct child *parent, void *argument)
{
    (void)parent;
    const struct visit *visit = argument;
    capture_begin();
    tp_endpoint *endpoint = open_endpoint(visit->echo->settings);
    assert_echoes_via(endpoint, add_peer(endpoint, &visit->echo->card), visit->provider);
    assert_status(tp_close(endpoint), TP_OK);
    assert_string_equal(capture_end(), "");
}

void visit_from(struct node *node, struct echo *echo, const char *provider)
{
    child_join(child_start(node, visitor_main, &(struct visit){echo, provider}));
}

struct sockaddr_in known_port(void)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(7000), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int connect_raw(const void *words, size_t length)
{
    struct sockaddr_in address = known_port();
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(send(fd, words, length, MSG_NOSIGNAL), length);
    return fd;
}
