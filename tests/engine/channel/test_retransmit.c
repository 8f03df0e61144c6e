/* Links break under checked traffic, and nothing is lost, doubled or reordered.
 *
 * The long form: test_retransmit BREAKS [SEED]. */
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/faults.h"

static unsigned long breaks_wanted = 400, first_seed = 1;

static void soak(const char *over, unsigned long break_every, const char *more)
{
    tp_peer_info info = run_faulty_traffic(
        (struct faults){FAULTY, over, first_seed, break_every, 60, 0, more}, breaks_wanted);
    assert_string_equal(info.provider, "faulty");
    print_message("%lu links replaced; %lu messages and %lu bytes received\n", info.counters.reconnects,
                  info.counters.messages_received, info.counters.bytes_received);
}

static void shm_traffic_survives_breaks(void **state)
{
    (void)state;
    soak("shm", 50, NULL);
}

static void socket_traffic_survives_breaks(void **state)
{
    (void)state;
    soak("sockets", 50, NULL);
}

static void traffic_past_the_cap_survives_breaks(void **state)
{
    (void)state;
    soak("shm", 100, "TRANSPORT_UNEXPECTED_LIMIT=16K");
}

static void links_with_a_liveness_socket_survive_breaks(void **state)
{
    (void)state;
    soak("shm", 50, "TRANSPORT_FAULTY_WITNESSED=on");
}

static unsigned char large[MIB];

/* Dissolves this process's TCP connections, which sends resets and drops whatever is queued. The progress
 * thread may be using or closing one, so the call may fail, and it bypasses ThreadSanitizer's connect(). */
static void reset_connections(void)
{
    for (int fd = 0; fd < 64; fd++) {
        struct sockaddr_storage far = {0};
        if (getpeername(fd, (struct sockaddr *)&far, &(socklen_t){sizeof far}) == 0 &&
            far.ss_family != AF_UNIX)
            syscall(SYS_connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    }
}

enum { STREAMED = 3000, RESET_EVERY = 97 };

static size_t streamed_length(uint64_t number)
{
    return number % 101 == 0 ? 1000000 : number % 7 == 0 ? 20000 + number : number % 300;
}

static void receive_through_resets(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(NULL);
    tell_card(parent, endpoint);
    tp_completion got;
    for (uint64_t number = 0; number < STREAMED; number++) {
        got = finish(endpoint, tp_recv(endpoint, NULL, large, sizeof large, 0, UINT64_MAX, 0, NULL));
        assert_int_equal(got.tag, number);
        assert_int_equal(got.length, streamed_length(number));
        assert_pattern(large, got.length, number);
        if (number % (RESET_EVERY * 2) == RESET_EVERY / 2)
            reset_connections();
    }
    send_pattern(endpoint, got.peer, 0, 0);
    serve_until_step(parent, endpoint);
    assert_status(tp_probe(endpoint, NULL, 0, UINT64_MAX, 0, &got, NULL), TP_NONE);
    tp_close(endpoint);
}

static void resets_lose_double_and_reorder_nothing(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, receive_through_resets, NULL);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = hear_card(child, endpoint);
    for (uint64_t number = 0; number < STREAMED; number++) {
        send_pattern(endpoint, peer, streamed_length(number), number);
        if (number % RESET_EVERY == 0)
            reset_connections();
    }
    receive_pattern(endpoint, peer, 0, 0);
    assert_true(query_peer(peer).eager_limit < streamed_length(0));
    assert_true(query_peer(peer).counters.reconnects >= STREAMED / RESET_EVERY / 2);
    signal_step(child);
    tp_close(endpoint);
    child_join(child);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        breaks_wanted = strtoul(argv[1], NULL, 10);
    if (argc > 2)
        first_seed = strtoul(argv[2], NULL, 10);
    const struct CMUnitTest tests[] = {
        support_test(shm_traffic_survives_breaks),
        support_test(socket_traffic_survives_breaks),
        support_test(traffic_past_the_cap_survives_breaks),
        support_test(links_with_a_liveness_socket_survive_breaks),
        on_provider(resets_lose_double_and_reorder_nothing, "sockets"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
