/* What the verbs modules promise their host, where the library would hide a lapse. Runs in the virtual
 * machine. Usage: verbs_test_links PROVIDER */
#include <string.h>

#include "bare.h"
#include "fabric.h"

static struct bare_port near, far;
static struct bare_address far_address;

#define POLL_UNTIL(condition)                                                                                \
    for (double end = deadline(); !(condition); bare_poll(&near), bare_poll(&far))                           \
    assert_true(seconds_now() < end)

static void poll_for(struct bare_port *bare, double seconds)
{
    for (double end = seconds_now() + seconds; seconds_now() < end; sleep_ms(1))
        bare_poll(bare);
}

static int open_ports(void **state)
{
    (void)state;
    bare_memory = 16 << 10; /* twelve receive buffers */
    bare_open(&near, "rxe0");
    far_address = bare_open(&far, "rxe1");
    return 0;
}

static int close_ports(void **state)
{
    (void)state;
    module->close(&near.port);
    module->close(&far.port);
    return 0;
}

static tp_link *link_up(void)
{
    far.accepted = NULL;
    near.frames = far.frames = 0;
    near.broken = far.broken = TP_OK;
    tp_link *link = bare_connect(&near, &far_address);
    POLL_UNTIL(far.accepted && bare_send(far.accepted, 0));
    POLL_UNTIL(near.frames == 1);
    return link;
}

static void hang_up(tp_link *link)
{
    module->disconnect(link);
    module->disconnect(far.accepted);
}

static void a_busy_peer_makes_one_link_of_repeated_requests(void **state)
{
    (void)state;
    tp_link *link = bare_connect(&near, &far_address);
    poll_for(&near, 0.7);
    POLL_UNTIL(bare_send(link, 0));
    POLL_UNTIL(far.frames == 1);
    assert_int_equal(far.accepted_count, 1);
    hang_up(link);
}

static void another_endpoint_at_the_address_refuses(void **state)
{
    (void)state;
    far_address.identity[0] ^= 1;
    tp_link *link = bare_connect(&near, &far_address);
    POLL_UNTIL(near.broken);
    assert_int_equal(near.broken, TP_ERR_PEER_DEAD);
    assert_int_equal(far.accepted_count, 0);
    module->disconnect(link);
}

static void a_route_of_the_wrong_length_is_refused(void **state)
{
    (void)state;
    tp_link *link;
    for (size_t length = 0; length <= TP_ROUTE_MAX; length += far_address.length + 1)
        assert_int_equal(module->connect(&near.port, far.identity, far_address.route, length, 0, &link),
                         TP_ERR_UNREACHABLE);
}

static void flushed_frames_outlive_a_disconnect_and_then_the_far_side_hears_of_it(void **state)
{
    (void)state;
    tp_link *link = link_up();
    unsigned sent = 0;
    while (sent < 18) {
        sent += bare_send(link, sent);
        bare_poll(&near);
    }
    poll_for(&near, 0.1);
    assert_false(module->delivered(link));
    module->disconnect(link);
    POLL_UNTIL(far.broken);
    assert_int_equal(far.broken, TP_ERR_PEER_CLOSED);
    assert_int_equal(far.frames, sent);
    module->disconnect(far.accepted);
}

static void delivered_needs_no_call_on_the_far_side(void **state)
{
    (void)state;
    tp_link *link = link_up();
    assert_true(bare_send(link, 0));
    for (double end = deadline(); !module->delivered(link); bare_poll(&near))
        assert_true(seconds_now() < end);
    hang_up(link);
}

/* There are more links than buffers, and than the completion queue first has room for. */
static void links_that_end_with_frames_unread_lose_no_buffers(void **state)
{
    (void)state;
    for (int round = 0; round < 40; round++) {
        tp_link *link = link_up();
        POLL_UNTIL(bare_send(link, 0));
        POLL_UNTIL(far.frames == 1);
        assert_true(bare_send(link, 1));
        hang_up(link);
    }
}

static void a_window_serves_only_the_link_that_it_was_exposed_on(void **state)
{
    (void)state;
    static char secret[512 << 10], copy[sizeof secret];
    tp_window window;
    void *handle;
    pattern_fill(secret, sizeof secret, 1);
    tp_link *trusted = link_up(), *its_far_end = far.accepted;
    assert_int_equal(module->expose(its_far_end, secret, sizeof secret, false, &window, &handle), TP_OK);
    assert_int_equal(module->get(trusted, copy, sizeof copy + 1, &window, &near), TP_ERR_ACCESS);
    assert_int_equal(module->get(trusted, copy, sizeof copy, &window, &near), TP_PENDING);
    POLL_UNTIL(near.transfers == 1);
    assert_pattern(copy, sizeof copy, 1);

    memset(copy, 0, sizeof copy);
    tp_link *other = link_up();
    assert_int_equal(module->get(other, copy, sizeof copy, &window, &near), TP_PENDING);
    POLL_UNTIL(near.broken || near.transfers == 2);
    assert_int_equal(near.transfers, 1);
    assert_memory_not_equal(copy, secret, 64);
    hang_up(other);
    module->conceal(its_far_end, handle);
    module->disconnect(its_far_end);
    module->disconnect(trusted);
}

/* The window's layout is the provider's own: an address, a length and a key. */
static void a_key_opens_only_the_range_and_access_that_were_exposed(void **state)
{
    (void)state;
    enum { LENGTH = 512 << 10 };
    static char memory[3 * LENGTH], copy[LENGTH];
    module->pin(&far.port, memory, sizeof memory, -1);
    for (int offence = 0; offence < 3; offence++) {
        tp_link *link = link_up();
        uint64_t window[3];
        void *handle;
        pattern_fill(memory, sizeof memory, 1);
        assert_int_equal(
            module->expose(far.accepted, memory + LENGTH, LENGTH, false, (tp_window *)window, &handle),
            TP_OK);
        window[0] += offence == 0 ? -1 : offence == 1;
        assert_int_equal(offence < 2 ? module->get(link, copy, LENGTH, (tp_window *)window, &near)
                                     : module->put(link, copy, LENGTH, (tp_window *)window, &near),
                         TP_PENDING);
        POLL_UNTIL(near.broken || near.transfers);
        assert_int_equal(near.transfers, 0);
        assert_pattern(memory, sizeof memory, 1);
        module->conceal(far.accepted, handle);
        hang_up(link);
    }
    module->unpin(&far.port, memory, sizeof memory);
}

static void cm_outlasts_a_neighbour_that_is_slow_to_answer(void **state)
{
    (void)state;
    shell("ip neighbour flush all && tc qdisc add dev rail1 root netem loss 100%%");
    tp_link *link = bare_connect(&near, &far_address);
    poll_for(&near, 0.5);
    shell("tc qdisc del dev rail1 root");
    POLL_UNTIL(near.broken || bare_send(link, 0));
    assert_int_equal(near.broken, TP_OK);
    POLL_UNTIL(far.frames == 1);
    hang_up(link);
}

/* Sending the CLOSE datagram fails, which halts the UD queue pair. */
static void ucm_takes_links_again_after_an_outage(void **state)
{
    (void)state;
    tp_link *link = link_up();
    shell("ip link set rail1 down");
    hang_up(link);
    poll_for(&far, 0.3);
    raise_rail();
    POLL_UNTIL(module->connect(&near.port, far.identity, far_address.route, far_address.length, 0, &link) ==
               TP_OK);
    POLL_UNTIL(bare_send(link, 0));
    POLL_UNTIL(far.frames == 1);
    hang_up(link);
}

#define with_ports(test) cmocka_unit_test_setup_teardown(test, open_ports, close_ports)

int main(int argc, char **argv)
{
    bare_load(argc > 1 ? argv[1] : "verbs-ucm");
    const struct CMUnitTest tests[] = {
        with_ports(a_busy_peer_makes_one_link_of_repeated_requests),
        with_ports(another_endpoint_at_the_address_refuses),
        with_ports(a_route_of_the_wrong_length_is_refused),
        with_ports(flushed_frames_outlive_a_disconnect_and_then_the_far_side_hears_of_it),
        with_ports(delivered_needs_no_call_on_the_far_side),
        with_ports(links_that_end_with_frames_unread_lose_no_buffers),
        with_ports(a_window_serves_only_the_link_that_it_was_exposed_on),
        with_ports(a_key_opens_only_the_range_and_access_that_were_exposed),
        with_ports(cm_outlasts_a_neighbour_that_is_slow_to_answer),
        with_ports(ucm_takes_links_again_after_an_outage),
    };
    cmocka_set_skip_filter(strcmp(module->name, "verbs-ucm") == 0 ? "cm_*" : "ucm_*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
