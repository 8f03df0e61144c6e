/* The sockets provider's own promises, beyond those of every provider. */
#include <linux/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/sockets/sockets.h"
#include "tests/support/mock_host.h"
#include "tests/support/support.h"

#define POLL_UNTIL(condition)                                                                                \
    for (double end = seconds_now() + PATIENCE_MS / 1e3; !(condition); host_poll(1))                         \
    assert_true(seconds_now() < end)

static tp_port near, far;
static tp_link *outgoing, *accepted;
static unsigned char payload[RECORD_CAPACITY];

static void open_link(unsigned index)
{
    outgoing = host_connect(&near, &far, index);
    POLL_UNTIL(outgoing->reached && host_accepted);
    accepted = host_accepted;
}

static void open_both(void)
{
    assert_int_equal(host_open(&near), TP_OK);
    assert_int_equal(host_open(&far), TP_OK);
    open_link(0);
}

static bool queue_frame(tp_link *link, const void *bytes, size_t length)
{
    void *room = provider->reserve(link, length);
    if (room) {
        memcpy(room, bytes, length);
        provider->commit(link, length);
    }
    return room;
}

static void send_frame(tp_link *link)
{
    assert_true(queue_frame(link, "frame", 5));
    assert_int_equal(provider->flush(link), TP_OK);
}

/* Writes with nobody reading, until the kernel takes no more. */
static size_t fill(tp_link *link)
{
    enum { PIECE = 100000 };
    size_t sent = 0, taken = PIECE;
    while (taken == PIECE)
        sent += taken = provider->send_direct(link, payload + sent, PIECE);
    assert_in_range(sent, 1, sizeof payload - 1);
    return sent;
}

static tp_watch *watch_of(tp_link *link)
{
    return &connection_of(link)->watch;
}

static void stop_reading(tp_link *link)
{
    link->port->host->watch(link->port, watch_of(link), 0);
}

static void poll_for(double seconds)
{
    for (double end = seconds_now() + seconds; seconds_now() < end;)
        host_poll(5);
}

static void add_interface(const char *name, const char *type, const char *address)
{
    shell("ip link add %s up type %s && ip address add %s dev %s %s", name, type, address, name,
          strchr(address, ':') ? "nodad" : "");
}

static void frames_and_payloads_arrive_in_order(void)
{
    open_both();
    assert_true(outgoing->place && outgoing->place == accepted->place);
    srandom(1);
    size_t sent = 0;
    while (sent < sizeof payload - (4 << 20)) {
        bool direct = random() % 50 == 0;
        size_t last = sent + 1 + random() % (direct ? 1 << (10 + random() % 12) : 1 << random() % 15);
        if (direct)
            POLL_UNTIL((sent += provider->send_direct(outgoing, payload + sent, last - sent)) == last);
        else
            POLL_UNTIL(queue_frame(outgoing, payload + sent, last - sent));
        sent = last;
    }
    POLL_UNTIL(provider->flush(outgoing) == TP_OK);
    struct record *record = host_record(accepted);
    POLL_UNTIL(record->length == sent && provider->delivered(outgoing));
    assert_pattern(record->bytes, sent, 1);
    assert_true(record->landed > sent / 2);
}

/* Goes on with sending the whole of `payload`, and returns whether that is over. */
static bool offer_payload(tp_link *link, size_t *sent)
{
    if (*sent < sizeof payload)
        *sent += provider->send_direct(link, payload + *sent, sizeof payload - *sent);
    return *sent == sizeof payload;
}

static void exchange_payloads(void)
{
    size_t there = 0, back = 0;
    struct record *records[] = {host_record(outgoing), host_record(accepted)};
    records[0]->length = records[1]->length = 0;
    POLL_UNTIL(offer_payload(outgoing, &there) + offer_payload(accepted, &back) == 2);
    for (int i = 0; i < 2; i++) {
        POLL_UNTIL(records[i]->length == sizeof payload);
        assert_pattern(records[i]->bytes, sizeof payload, 1);
    }
}

static void large_payloads_cross_with_or_without_a_pipe(void)
{
    host_setting = "TRANSPORT_SOCKETS_SEND=zero-copy";
    open_both();
    const struct sockets *sockets = near.state;
    limit_descriptors(0);
    exchange_payloads();
    assert_false(sockets->zero_copy.pipe_open);
    limit_descriptors(-1);
    exchange_payloads();
    assert_int_equal(sockets->zero_copy.stage, ZERO_COPY_ANSWERED);
    assert_int_equal(sockets->send_choice.taken[SEND_COPY], 0);
}

enum { LARGE = 1 << 20 };

/* Sends payloads until the provider tries a zero-copy send, and returns with that unanswered. */
static void start_zero_copy(void)
{
    open_both();
    struct record *record = host_record(accepted);
    for (size_t sent; (sent = provider->send_direct(outgoing, payload, LARGE)) > 0; record->length = 0) {
        POLL_UNTIL(sent == LARGE ||
                   (sent += provider->send_direct(outgoing, payload + sent, LARGE - sent)) == LARGE);
        POLL_UNTIL(provider->flush(outgoing) == TP_OK && record->length == LARGE);
        assert_true(record->pieces < 100000);
    }
}

static void an_abandoned_zero_copy_send_never_completes(void)
{
    start_zero_copy();
    struct record *record = host_record(accepted);
    POLL_UNTIL(record->length == LARGE - 1 || provider->send_direct(outgoing, payload, LARGE));
    host_disconnect(outgoing);
    POLL_UNTIL(record->status);
    assert_int_equal(record->length, LARGE - 1);
}

static void zero_copy_to_a_closed_peer_raises_no_sigpipe(void)
{
    start_zero_copy();
    host_disconnect(accepted);
    for (int i = 0; i < 10; i++, sleep_ms(1))
        provider->send_direct(outgoing, payload, LARGE);
    POLL_UNTIL(host_record(outgoing)->status);
    assert_int_equal(host_record(outgoing)->status, TP_ERR_PEER_CLOSED);
}

static void the_kernel_is_never_asked_to_hold_a_flushed_frame(void)
{
    enum { FRAMES = 2000 };
    open_both();
    for (int i = 0; i < FRAMES; i++)
        send_frame(outgoing);
    near.polling = 0;
    POLL_UNTIL(host_record(accepted)->pieces == FRAMES);
    int at_once = 0;
    assert_int_equal(
        getsockopt(watch_of(outgoing)->fd, IPPROTO_TCP, TCP_NODELAY, &at_once, &(socklen_t){sizeof at_once}),
        0);
    assert_true(at_once);
}

static void an_active_link_still_wakes_a_sleeper(void)
{
    open_both();
    for (int i = 0; i < 100; i++) {
        send_frame(outgoing);
        for (size_t before = host_record(accepted)->pieces; host_record(accepted)->pieces == before;)
            i ? provider->progress(&far) : host_poll(1);
    }
    assert_int_equal(watch_of(accepted)->events, 0);
    while (provider->arm(&far) != TP_OK) {
    }
    send_frame(outgoing);
    assert_int_equal(host_poll(PATIENCE_MS), 1);
}

static void quiet_links_are_looked_at_every_few_polls(void)
{
    open_both();
    for (int i = 0; i < 4; i++) {
        open_link(0);
        send_frame(outgoing);
    }
    assert_true(near.polling & TP_POLL_DESCRIPTORS);
    for (int i = 0; i < 100000; i++)
        host_poll(0);
    int looks = 0;
    for (int i = 0; i < 640; i++) {
        host_poll(0);
        looks += (near.polling & TP_POLL_DESCRIPTORS) != 0;
    }
    assert_int_equal(looks, 10);
}

static void a_refusal_names_its_place(void)
{
    open_both();
    uint64_t place = accepted->place;
    unsigned char route[TP_ROUTE_MAX];
    int length = provider->route(&far, route, sizeof route);
    host_disconnect(accepted);
    host_close(&far);

    /* The only port left to connect from is the one it connects to, so it also meets itself. */
    unsigned number = route[0] | route[1] << 8;
    for (int itself = 0; itself < 2; itself++) {
        if (itself)
            shell("echo %u %u >/proc/sys/net/ipv4/ip_local_port_range", number + 2, number + 2);
        route[0] = (number + 2 * itself) & 0xff, route[1] = (number + 2 * itself) >> 8;
        tp_link *link = host_connect_route(&near, route, length, 0);
        POLL_UNTIL(host_record(link)->status);
        assert_int_equal(host_record(link)->status, TP_ERR_PEER_DEAD);
        assert_true(link->place == place && !link->reached);
    }
}

static void a_connect_that_fails_at_once_breaks_its_link(void)
{
    assert_int_equal(host_open(&near), TP_OK);
    tp_link *link = host_connect_route(&near, (const unsigned char[]){80, 0, 0, 10, 9, 9, 9}, 7, 0);
    assert_int_equal(host_record(link)->status, TP_OK);
    POLL_UNTIL(host_record(link)->status);
    assert_int_equal(host_record(link)->status, TP_ERR_UNREACHABLE);
    assert_contains(host_message, "10.9.9.9 port 80: Network is unreachable");
    assert_int_equal(
        provider->connect(&near, near.identity, (const unsigned char[7]){80, 0, 0x80}, 7, 0, &link),
        TP_ERR_CARD);
}

__attribute__((unused)) static void the_route_holds_the_best_addresses(void)
{
    add_interface("docker0", "bridge", "172.17.0.1/16");
    add_interface("side", "veth peer name side-end", "10.2.0.1/24");
    add_interface("uplink", "veth peer name uplink-end", "10.1.0.1/24");
    shell("ip link set side-end up && ip link set uplink-end master docker0 up && "
          "ip address add fd00::1/64 dev docker0 nodad && ip address add 169.254.1.1/16 dev uplink && "
          "ip route add default dev uplink && until ip link show side | grep -q 'state UP'; do sleep 0.05; "
          "done");
    open_both();
    unsigned char route[40];
    assert_int_equal(provider->route(&far, route, 6), -1);
    assert_int_equal(provider->route(&far, route, 19), 17);
    assert_memory_equal(route + 2, ((unsigned char[]){0x20, 10, 1, 0, 1, 0, 10, 2, 0, 1, 0, 172, 17, 0, 1}),
                        15);
    assert_int_equal(provider->route(&far, route, 24), 24);
    assert_memory_equal(route + 2, ((unsigned char[]){0x20, 10, 1, 0, 1, 0x80, 0xfd}), 7);
    assert_int_equal(provider->route(&far, route, 38), 34);
    open_link(3);
    assert_int_equal(outgoing->place, accepted->place);
    tp_link *link;
    assert_int_equal(provider->connect(&near, far.identity, route, 34, 4, &link), TP_NONE);
}

/* The last byte of the address that connect() takes at this index. */
static unsigned tried_at(const unsigned char *route, size_t length, unsigned index)
{
    outgoing = host_connect_route(&near, route, length, index);
    return ntohl(connection_of(outgoing)->far.v4.sin_addr.s_addr) & 0xff;
}

static void set_speed(const char *name, uint32_t speed)
{
    struct interface *interface = ((struct sockets *)near.state)->interfaces.list;
    while (strcmp(interface->name, name) != 0)
        interface++;
    interface->speed = speed;
}

static void addresses_are_tried_by_speed_and_then_by_subnet(void)
{
    enum { GIGABIT = 3, TEN_GIGABIT = 6, HUNDRED_GIGABIT = 13 };
    add_interface("eth0", "veth peer name end0", "10.0.0.100/24");
    add_interface("eth1", "veth peer name end1", "10.1.0.100/24");
    shell("ip link set end0 up && ip link set end1 up && ip route add default dev eth0");
    assert_int_equal(host_open(&near), TP_OK);
    set_speed("eth0", 10000);
    set_speed("eth1", 25000);
    unsigned char route[] = {80, 0, TEN_GIGABIT,     10, 9, 0, 1, TEN_GIGABIT, 10, 0,
                             0,  2, HUNDRED_GIGABIT, 10, 1, 0, 3};
    assert_int_equal(tried_at(route, sizeof route, 0), 3);
    assert_true(outgoing->speed == 25000 && outgoing->preference == 0 && !outgoing->tied);
    unsigned fast_path = outgoing->path;
    assert_int_equal(tried_at(route, sizeof route, 1), 2);
    assert_true(outgoing->speed == 10000 && outgoing->preference == 1 && outgoing->path != fast_path);
    unsigned slow_path = outgoing->path;
    assert_int_equal(tried_at(route, sizeof route, 2), 1);
    assert_true(outgoing->preference == 2 && outgoing->path == slow_path);

    route[12] = GIGABIT;
    assert_int_equal(tried_at(route, sizeof route, 0), 2);
    route[12] = TEN_GIGABIT;
    assert_int_equal(tried_at(route, sizeof route, 0), 3);
    assert_true(outgoing->tied);
}

/* The namespace has no way out, so the addresses lead nowhere. */
static void any_route_has_an_end(void)
{
    add_interface("eth0", "bridge", "10.0.0.100/8");
    shell("ip address add fe80::1/64 dev eth0 nodad && ip route add default dev eth0");
    assert_int_equal(host_open(&near), TP_OK);
    srandom(1);
    for (int round = 0; round < 500; round++) {
        static const unsigned char telling[] = {0, 0, 0x20, 0x40, 0x80, 10, 127, 0xfe, 169};
        unsigned char route[TP_ROUTE_MAX];
        size_t length = round % 2 ? 2 + 5 * (random() % 26) : random() % TP_ROUTE_MAX;
        for (size_t i = 0; i < length; i++)
            route[i] = random() % 4 ? telling[random() % sizeof telling] : random();
        tp_link *link;
        int status;
        for (unsigned index = 0;
             (status = provider->connect(&near, near.identity, route, length, index, &link)) != TP_NONE;
             index++) {
            assert_in_range(index, 0, CANDIDATES_MAX - 1);
            if (status == TP_OK)
                provider->disconnect(link);
            else
                assert_true(status == TP_ERR_CARD || status == TP_ERR_UNREACHABLE);
        }
    }
}

static uint32_t source_of(int fd)
{
    union address source = {0};
    assert_int_equal(getsockname(fd, &source.any, &(socklen_t){sizeof source}), 0);
    return ntohl(source.v4.sin_addr.s_addr);
}

/* The kernel would choose eth0's address. Without ARP, nothing tells that the far address is unused. */
static void a_backlog_probe_has_its_connections_source_address(void)
{
    add_interface("eth0", "veth peer name end0", "10.0.0.100/24");
    add_interface("eth1", "veth peer name end1", "10.0.0.101/24");
    shell("for n in 0 1; do ip link set eth$n arp off && ip link set end$n up || exit; done");
    shell("ip route add 10.0.0.2 dev eth0 src 10.0.0.100");
    host_interfaces = "eth1";
    assert_int_equal(host_open(&near), TP_OK);
    const unsigned char route[] = {80, 0, 0, 10, 0, 0, 2};
    outgoing = host_connect_route(&near, route, sizeof route, 0);
    assert_int_equal(source_of(watch_of(outgoing)->fd), 0x0a000065);
    const struct probe *probe = ((const struct sockets *)near.state)->probes;
    POLL_UNTIL(probe->connection);
    assert_int_equal(source_of(probe->watch.fd), source_of(watch_of(outgoing)->fd));
}

static void confined_listeners_share_one_port(void)
{
    add_interface("wanted", "bridge", "10.1.0.1/24");
    add_interface("other", "bridge", "10.2.0.1/24");
    shell("ip address add fd00::1/64 dev wanted nodad");
    host_interfaces = "wanted";
    far.first_port = far.last_port = 5000;
    assert_int_equal(host_open(&far), TP_OK);
    shell("test \"$(ss -Hltn | awk '{print $4}' | LC_ALL=C sort -u | xargs)\" = '10.1.0.1:5000 "
          "[fd00::1]:5000'");
    near.first_port = near.last_port = 5000;
    assert_int_equal(host_open(&near), TP_ERR_SYSTEM);
    assert_contains(host_message, "TRANSPORT_PORT_RANGE=5000-5000: every port is in use");
    host_interfaces = "absent";
    assert_int_equal(host_open(&near), TP_ERR_CONFIG);
    assert_contains(host_message, "TRANSPORT_INTERFACES=absent");
}

static void flushed_data_outlives_disconnect(void)
{
    open_both();
    size_t sent = fill(outgoing);
    assert_false(provider->delivered(outgoing));
    send_frame(accepted);
    host_disconnect(outgoing);
    send_frame(accepted);
    struct record *record = host_record(accepted);
    POLL_UNTIL(record->status);
    assert_int_equal(record->status, TP_ERR_PEER_CLOSED);
    assert_int_equal(record->length, sent);
    assert_pattern(record->bytes, sent, 1);
}

static void input_is_read_after_a_write_error(void)
{
    open_both();
    send_frame(outgoing);
    while (!provider->delivered(outgoing))
        sleep_ms(1);
    host_disconnect(outgoing);
    while (queue_frame(accepted, "frame", 5) && provider->flush(accepted) == TP_OK)
        sleep_ms(1);
    struct record *record = host_record(accepted);
    assert_int_equal(record->status, TP_OK);
    POLL_UNTIL(record->status);
    assert_int_equal(record->length, 5);
}

static void drop_every_packet(void)
{
    shell("ip link set lo down");
}

static void silence_breaks_idle_and_busy_links(void)
{
    near.timeout_ms = far.timeout_ms = 3000;
    open_both();
    drop_every_packet();
    send_frame(outgoing);
    POLL_UNTIL(host_record(outgoing)->status && host_record(accepted)->status);
    assert_int_equal(host_record(outgoing)->status, TP_ERR_TIMEOUT);
    assert_int_equal(host_record(accepted)->status, TP_ERR_TIMEOUT);
}

static void a_closed_window_is_not_silence(void)
{
    near.timeout_ms = far.timeout_ms = 600;
    open_both();
    stop_reading(accepted);
    fill(outgoing);
    poll_for(2);
    assert_int_equal(host_record(outgoing)->status, TP_OK);
    drop_every_packet();
    POLL_UNTIL(host_record(outgoing)->status);
    assert_contains(host_message, "has stopped answering");
}

static void an_idle_port_lifts_its_limit_on_segments(void)
{
    assert_int_equal(host_open(&near), TP_OK);
    struct sockets *sockets = near.state;
    sockets->segment_limit = 1200;
    sockets->segment_limit_end_ns = near.host->now_ns() + 100 * TP_MILLISECOND;
    provider->timer(&near);
    POLL_UNTIL(!sockets->segment_limit);
}

static void accepting_pauses_without_descriptors(void)
{
    open_both();
    limit_descriptors(1);
    outgoing = host_connect(&near, &far, 0);
    int wakes = 0;
    for (int i = 0; i < 30; i++)
        wakes += host_poll(5);
    assert_in_range(wakes, 1, 20);
    assert_null(host_accepted);
    assert_contains(host_message, "ulimit -n");
    limit_descriptors(-1);
    POLL_UNTIL(host_accepted);
}

static void fill_and_exit(struct child *parent, void *argument)
{
    unsigned char route[TP_ROUTE_MAX];
    size_t length;
    (void)argument;
    assert_int_equal(host_open(&near), TP_OK);
    hear(parent, &length, sizeof length);
    hear(parent, route, length);
    outgoing = host_connect_route(&near, route, length, 0);
    POLL_UNTIL(outgoing->reached);
    size_t sent = fill(outgoing);
    await_step(parent);
    tell(parent, &sent, sizeof sent);
    exit(EXIT_SUCCESS);
}

/* The sender has unread input, so closing its socket resets the connection. */
static void output_outlives_an_exit(void)
{
    unsigned char route[TP_ROUTE_MAX];
    struct child *sender = child_start(NULL, fill_and_exit, NULL);
    assert_int_equal(host_open(&far), TP_OK);
    size_t length = provider->route(&far, route, sizeof route), sent;
    tell(sender, &length, sizeof length);
    tell(sender, route, length);
    POLL_UNTIL(host_accepted);
    send_frame(host_accepted);
    signal_step(sender);
    hear(sender, &sent, sizeof sent);
    sleep_ms(100);
    POLL_UNTIL(host_record(host_accepted)->broken);
    assert_int_equal(host_record(host_accepted)->length, sent);
    child_join(sender);
}

static void in_own_network(struct child *parent, void *test)
{
    (void)parent;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up");
    signal(SIGPIPE, SIG_DFL);
    ((void (*)(void))test)();
}

static void run(void **state)
{
    child_join(child_start(NULL, in_own_network, *state));
}

#define TEST(function)                                                                                       \
    {                                                                                                        \
#function, run, NULL, support_teardown, (void *)(function)                                           \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(frames_and_payloads_arrive_in_order),
        TEST(large_payloads_cross_with_or_without_a_pipe),
        TEST(an_abandoned_zero_copy_send_never_completes),
        TEST(zero_copy_to_a_closed_peer_raises_no_sigpipe),
        TEST(the_kernel_is_never_asked_to_hold_a_flushed_frame),
        TEST(an_active_link_still_wakes_a_sleeper),
        TEST(quiet_links_are_looked_at_every_few_polls),
        TEST(a_refusal_names_its_place),
        TEST(a_connect_that_fails_at_once_breaks_its_link),
#ifndef EMULATED /* qemu-user does not pass on ethtool requests */
        TEST(the_route_holds_the_best_addresses),
#endif
        TEST(addresses_are_tried_by_speed_and_then_by_subnet),
        TEST(any_route_has_an_end),
        TEST(a_backlog_probe_has_its_connections_source_address),
        TEST(confined_listeners_share_one_port),
        TEST(flushed_data_outlives_disconnect),
        TEST(output_outlives_an_exit),
        TEST(input_is_read_after_a_write_error),
        TEST(silence_breaks_idle_and_busy_links),
        TEST(a_closed_window_is_not_silence),
        TEST(an_idle_port_lifts_its_limit_on_segments),
        TEST(accepting_pauses_without_descriptors),
    };
    pattern_fill(payload, sizeof payload, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
