/* The mock of libscif is as harsh as it claims, so that the provider's tests mean something. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>

#include "mock/mock.h"
#include "tests/support/support.h"

#define assert_refused(call, error) assert_true((call) == -1 && errno == (error))

static int listener, connector, accepted;

static int start_connect(struct scif_address *to)
{
    int endpoint = scif_open();
    fcntl(endpoint, F_SETFL, O_NONBLOCK);
    assert_refused(scif_connect(endpoint, to), EINPROGRESS);
    return endpoint;
}

static int finish_connect(int endpoint, struct scif_address *to)
{
    int result;
    for (double end = deadline(); (result = scif_connect(endpoint, to)) < 0 && errno == EINPROGRESS;
         sleep_ms(1))
        assert_before(end);
    return result;
}

static int start_listening(struct scif_address *address)
{
    int endpoint = scif_open();
    *address = (struct scif_address){0, scif_bind(endpoint, 0)};
    assert_true(address->port >= 1088);
    assert_int_equal(scif_listen(endpoint, 8), 0);
    return endpoint;
}

static bool has_caller(int endpoint, int timeout_ms)
{
    return poll(&(struct pollfd){endpoint, POLLIN, 0}, 1, timeout_ms) == 1;
}

static int connect_pair(void **state)
{
    (void)state;
    struct scif_address address, from;
    listener = start_listening(&address);
    assert_refused(scif_accept(listener, &from, &accepted, 0), EAGAIN);
    connector = start_connect(&address);
    assert_true(has_caller(listener, PATIENCE_MS));
    assert_refused(scif_connect(connector, &address), EINPROGRESS);
    assert_int_equal(scif_accept(listener, &from, &accepted, 0), 0);
    assert_int_equal(finish_connect(connector, &address), from.port);
    return 0;
}

static int close_pair(void **state)
{
    (void)state;
    scif_close(connector);
    scif_close(accepted);
    return scif_close(listener);
}

static void absent_nodes_and_ports_refuse(void **state)
{
    (void)state;
    int endpoint = start_connect(&(struct scif_address){1, 2000});
    assert_refused(finish_connect(endpoint, &(struct scif_address){1, 2000}), ECONNREFUSED);
    assert_refused(scif_connect(endpoint, &(struct scif_address){NODE_COUNT, 2000}), ENODEV);
    scif_close(endpoint);
}

static void non_blocking_connects_are_made_in_turn(void **state)
{
    (void)state;
    struct scif_address busy_address, idle_address;
    int busy = start_listening(&busy_address), idle = start_listening(&idle_address);
    int first = start_connect(&busy_address);
    assert_true(has_caller(busy, PATIENCE_MS));
    int second = start_connect(&idle_address);
    assert_false(has_caller(idle, 100));
    scif_close(busy);
    assert_true(has_caller(idle, PATIENCE_MS));
    scif_close(idle);
    scif_close(first);
    scif_close(second);
}

static void epoll_reports_only_what_an_endpoint_was_added_with(void **state)
{
    (void)state;
    int epoll = epoll_create1(0);
    struct epoll_event event, out = {.events = EPOLLOUT};
    assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, accepted, &(struct epoll_event){.events = EPOLLIN}), 0);
    assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_MOD, accepted, &out), 0);
    assert_int_equal(epoll_wait(epoll, &event, 1, 0), 0);
    assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_DEL, accepted, NULL), 0);
    assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, accepted, &out), 0);
    assert_int_equal(epoll_wait(epoll, &event, 1, 0), 1);
    close(epoll);
}

static void the_stream_is_partial_and_drains_before_it_resets(void **state)
{
    (void)state;
    static char bytes[65536];
    assert_int_equal(scif_recv(accepted, bytes, sizeof bytes, 0), 0);
    int queued = 0, count;
    while ((count = scif_send(connector, bytes, sizeof bytes, 0)) > 0)
        queued += count;
    assert_int_equal(count, 0);
    assert_in_range(queued, 1, 8192);
    scif_close(connector);
    while ((count = scif_recv(accepted, bytes, sizeof bytes, 0)) > 0)
        queued -= count;
    assert_refused(count, ECONNRESET);
    assert_int_equal(queued, 0);
}

static _Alignas(65536) char pages[2][65536];
enum { SIZE = sizeof pages[0] };

static void windows_are_whole_pages_and_guarded(void **state)
{
    (void)state;
    assert_refused(scif_register(accepted, pages[0] + 64, SIZE, 0, SCIF_PROT_READ, 0), EINVAL);
    assert_refused(scif_register(accepted, pages[0], 100, 0, SCIF_PROT_READ, 0), EINVAL);
    assert_refused(scif_register(listener, pages[0], SIZE, 0, SCIF_PROT_READ, 0), ENOTCONN);
    off_t window = scif_register(accepted, pages[0], SIZE, 0, SCIF_PROT_READ, 0);
    assert_refused(scif_vwriteto(connector, pages[1], 8, window, 0), EACCES);
    assert_refused(scif_vreadfrom(connector, pages[1], SIZE, window + 1, 0), ENXIO);
    assert_int_equal(scif_unregister(accepted, window, SIZE), 0);
    assert_refused(scif_vreadfrom(connector, pages[1], 8, window, 0), ENXIO);
}

static void writes_are_reordered_and_a_fence_follows_them_all(void **state)
{
    (void)state;
    off_t window = scif_register(accepted, pages[0], SIZE, 0, SCIF_PROT_WRITE, 0);
    off_t signals = scif_register(connector, pages[1], SIZE, 0, SCIF_PROT_WRITE, 0);
    char values[] = "12345678";
    bool reordered = false;
    for (uint64_t round = 1; round <= 200 && (round <= 10 || !reordered); round++) {
        memset(pages[0], 0, 9);
        for (int i = 0; i < 8; i++) {
            assert_int_equal(scif_vwriteto(connector, &values[i], 1, window + i, 0), 0);
            assert_int_equal(scif_vwriteto(connector, &values[i], 1, window + 8, 0), 0);
        }
        assert_int_equal(
            scif_fence_signal(connector, signals, round, 0, 0, SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_LOCAL), 0);
        while (atomic_load((_Atomic uint64_t *)pages[1]) != round)
            sched_yield();
        assert_memory_equal(pages[0], values, 8);
        reordered |= pages[0][8] != '8';
    }
    assert_true(reordered);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absent_nodes_and_ports_refuse),
        cmocka_unit_test(non_blocking_connects_are_made_in_turn),
        cmocka_unit_test_setup_teardown(epoll_reports_only_what_an_endpoint_was_added_with, connect_pair,
                                        close_pair),
        cmocka_unit_test_setup_teardown(the_stream_is_partial_and_drains_before_it_resets, connect_pair,
                                        close_pair),
        cmocka_unit_test_setup_teardown(windows_are_whole_pages_and_guarded, connect_pair, close_pair),
        cmocka_unit_test_setup_teardown(writes_are_reordered_and_a_fence_follows_them_all, connect_pair,
                                        close_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
