/* Striping over two networks between this process and a node. FAILURES sets how many rails are broken. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/support/endpoint.h"

enum { LENGTH = 2 * MIB + 77, LONGEST = 64 * MIB, KEY = 5, LAST = 1 << 20, EXCHANGED = 24, RAILS_MAX = 3 };

static struct node *node;
static struct child *sender;
static tp_endpoint *endpoint;
static tp_peer *peer;

/* What the receiver asks the sender for. */
struct order {
    size_t length;
    uint64_t seed;
    enum { SEND, PUT, IN_PIECES, EXCHANGE, END } kind;
};

static size_t exchanged_length(int tag)
{
    return ((size_t)64 * KIB << tag % 6) + (size_t)tag;
}

/* Both sides send many messages at once. Half of them find no receive. */
static void exchange(void)
{
    char *out[EXCHANGED], *in[EXCHANGED];
    int pending = 0;
    for (int tag = 0; tag < EXCHANGED; tag++) {
        out[tag] = malloc(exchanged_length(tag));
        in[tag] = malloc(exchanged_length(tag));
        pattern_fill(out[tag], exchanged_length(tag), tag);
        pending += tp_send(peer, out[tag], exchanged_length(tag), 2 + tag, 0, 0, NULL) == TP_PENDING;
    }
    for (int tag = EXCHANGED; tag-- > 0;) {
        pending += tp_recv(endpoint, peer, in[tag], exchanged_length(tag), 2 + tag, 0, 0, NULL) == TP_PENDING;
        for (int i = 0; tag == EXCHANGED / 2 && i < EXCHANGED / 2; i++, pending--)
            assert_status(await_completion(endpoint).status, TP_OK);
    }
    while (pending-- > 0)
        assert_status(await_completion(endpoint).status, TP_OK);
    for (int tag = 0; tag < EXCHANGED; tag++) {
        assert_pattern(in[tag], exchanged_length(tag), tag);
        free(in[tag]);
        free(out[tag]);
    }
}

static void take_orders(struct child *parent, void *setting)
{
    endpoint = open_endpoint(SETTINGS(ONLY_SOCKETS, "TRANSPORT_INTERFACES=rail*", setting));
    peer = swap_cards(parent, endpoint);
    char *bytes = calloc(LONGEST, 1);
    for (struct order order;;) {
        finish(endpoint, tp_recv(endpoint, peer, &order, sizeof order, 0, 0, 0, NULL));
        if (order.kind == END)
            break;
        if (order.kind == EXCHANGE) {
            exchange();
            continue;
        }
        if (order.seed != LAST) /* which is never checked */
            pattern_fill(bytes, order.length, order.seed);
        struct iovec pieces[] = {{bytes, 100}, {bytes + 100, order.length - 100}};
        tp_layout layout = {.size = sizeof layout, .iov = pieces, .iov_count = 2};
        int posted = order.kind == PUT         ? tp_put(peer, bytes, order.length, KEY, 0, 0, TP_DATA, NULL)
                     : order.kind == IN_PIECES ? tp_sendv(peer, &layout, 1, 0, 0, NULL)
                                               : tp_send(peer, bytes, order.length, 1, 0, 0, NULL);
        int status = await_outcome(endpoint, posted).status;
        assert_status(status, order.seed == LAST ? status : TP_OK);
        memset(bytes, 0, order.seed == LAST ? 0 : order.length);
    }
    free(bytes);
    assert_status(tp_close(endpoint), TP_OK);
}

/* Rail N is the subnet 10.8N.0.0/24. */
static void start(int rails, const char *senders_setting, const char *our_setting)
{
    node = node_create(1);
    for (int i = 0; i < rails; i++) {
        char name[16];
        snprintf(name, sizeof name, "rail%d", i);
        node_add_link(node, name);
        shell("ip address add 10.8%d.0.1/24 dev %s && ip link set %s up", i, name, name);
        node_shell(node, "ip address add 10.8%d.0.2/24 dev %s && ip link set %s up", i, name, name);
        shell("while ip link show %s | grep -q 'state [DL]'; do sleep 0.05; done", name);
    }
    sender = child_start(node, take_orders, (void *)senders_setting);
    endpoint = open_endpoint(SETTINGS(ONLY_SOCKETS, "TRANSPORT_INTERFACES=rail*", our_setting));
    peer = swap_cards(sender, endpoint);
}

static void ask(struct order order)
{
    finish(endpoint, tp_send(peer, &order, sizeof order, 0, 0, 0, NULL));
}

static void end(void)
{
    ask((struct order){.kind = END});
    assert_status(tp_close(endpoint), TP_OK);
    child_join(sender);
}

static int remove_rails(void **state)
{
    shell("for rail in rail0 rail1 rail2; do ip link delete $rail 2>/dev/null || true; done");
    return support_teardown(state);
}

static void fetch(size_t length, uint64_t seed, unsigned kind)
{
    ask((struct order){length, seed, kind});
    char *bytes = malloc(length);
    assert_int_equal(finish(endpoint, tp_recv(endpoint, peer, bytes, length, 1, 0, 0, NULL)).length, length);
    assert_pattern(bytes, length, seed);
    free(bytes);
}

static long received_on(int rail)
{
    char line[512], name[16];
    long bytes = -1;
    snprintf(name, sizeof name, "rail%d:", rail);
    FILE *table = fopen("/proc/self/net/dev", "re");
    while (fgets(line, sizeof line, table))
        bytes = strstr(line, name) ? strtol(strchr(line, ':') + 1, NULL, 10) : bytes;
    fclose(table);
    return bytes;
}

/* Fetches a message, and returns a bit for each rail that brought more of it than a probe's 1 MiB. */
static unsigned rails_of_message(unsigned kind)
{
    long before[RAILS_MAX];
    unsigned rails = 0;
    for (int i = 0; i < RAILS_MAX; i++)
        before[i] = received_on(i);
    fetch(8 * MIB, 1, kind);
    for (int i = 0; i < RAILS_MAX; i++)
        rails |= (unsigned)(received_on(i) - before[i] > 1400L * KIB) << i;
    return rails;
}

static void await_striping(void)
{
    for (double end = deadline(); __builtin_popcount(rails_of_message(SEND)) < 2;)
        assert_before(end);
}

static void payloads_of_every_kind_arrive_over_two_rails(void **state)
{
    (void)state;
    static char memory[LENGTH];
    start(2, NULL, NULL);
    await_striping();
    for (size_t length = 256 * KIB - 1; length < 5 * MIB; length = 2 * length + 3)
        fetch(length, length, SEND);
    fetch(LENGTH, 2, IN_PIECES);
    for (int round = 0; round < 3; round++) {
        ask((struct order){.kind = EXCHANGE});
        exchange();
    }

    ask((struct order){LENGTH, 3, SEND});
    tp_completion cut = await_outcome(endpoint, tp_recv(endpoint, peer, memory, MIB + 1, 1, 0, 0, NULL));
    assert_status(cut.status, TP_ERR_TRUNCATED);
    assert_pattern(memory, MIB + 1, 3);
    assert_memory_equal(memory + MIB + 1, (char[64]){0}, 64);

    tp_region *region;
    tp_region_spec spec = {sizeof spec, memory, LENGTH, TP_REMOTE_WRITE | TP_CHOSEN_KEY | TP_ASYNC_ACCESS,
                           .key = KEY};
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    ask((struct order){LENGTH, 4, PUT});
    assert_true(await_completion(endpoint).flags & TP_REMOTE_PUT);
    assert_pattern(memory, LENGTH, 4);
    assert_status(tp_deregister(region), TP_OK);
    end();
}

static void encrypted_rails_work(void **state)
{
    (void)state;
    start(2, "TRANSPORT_ENCRYPT=on", NULL);
    await_striping();
    end();
}

/* One message may cross more, if the link moves to a better network just then. */
static void assert_rails_at_most(int most)
{
    int exceptions = 0;
    for (int i = 0; i < 8; i++)
        exceptions += __builtin_popcount(rails_of_message(SEND)) > most;
    assert_in_range(exceptions, 0, 1);
}

static void the_senders_setting_of_one_turns_striping_off(void **state)
{
    (void)state;
    start(2, "TRANSPORT_RAILS=1", NULL);
    assert_rails_at_most(1);
    end();
}

static void the_setting_caps_the_rails(void **state)
{
    (void)state;
    start(3, NULL, "TRANSPORT_RAILS=2");
    await_striping();
    assert_rails_at_most(2);
    end();
}

/* Ends one of this process's connections: a rail, or at times the link itself. */
static bool break_connection(unsigned *seed)
{
    int found[16], count = 0;
    for (int fd = 3; fd < 64 && count < 16; fd++) {
        struct sockaddr_storage address = {0};
        if (getpeername(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0 &&
            address.ss_family != AF_UNIX)
            found[count++] = fd;
    }
    return count >= 3 && shutdown(found[rand_r(seed) % count], SHUT_RDWR) == 0;
}

static void rails_that_break_in_mid_message_lose_nothing(void **state)
{
    (void)state;
    const char *text = getenv("FAILURES");
    long wanted = text ? strtol(text, NULL, 10) : 16, failures = 0;
    unsigned seed = 1;
    char *bytes = malloc(8 * MIB);
    start(2, NULL, NO_THREAD);
    for (uint64_t number = 0; failures < wanted; number++) {
        ask((struct order){8 * MIB, number, SEND});
        memset(bytes, 0, 8 * MIB);
        assert_status(tp_recv(endpoint, peer, bytes, 8 * MIB, 1, 0, 0, NULL), TP_PENDING);
        size_t mark = (size_t)rand_r(&seed) % (7 * MIB);
        tp_completion completion;
        bool broken = false;
        for (double end = deadline(); tp_poll(endpoint, &completion, 1) == 0; assert_before(end)) {
            if (!broken && memcmp(bytes + mark, (char[16]){0}, 16) != 0)
                failures += broken = break_connection(&seed);
        }
        assert_status(completion.status, TP_OK);
        assert_pattern(bytes, 8 * MIB, number);
        assert_true(number < 100 * (uint64_t)wanted);
        /* A break may also hit a rail that is being redialled, and each such break doubles the pause. */
        if (broken && failures % 3 == 0)
            await_striping();
    }
    free(bytes);
    await_striping();
    end();
}

/* A provider would take 200 s to give up. A message in pieces shows which network the link itself uses. */
static void a_silent_rail_is_left_and_taken_again(void **state)
{
    (void)state;
    setenv("TRANSPORT_TIMEOUT", "600", 1);
    start(2, "TRANSPORT_INTERFACES=rail0,rail1", "TRANSPORT_INTERFACES=rail0,rail1");
    unsetenv("TRANSPORT_TIMEOUT");
    await_striping();
    int other = rails_of_message(IN_PIECES) & 1;
    node_shell(node, "tc qdisc add dev rail%d root pfifo limit 0", other);
    for (int i = 0; i < 3; i++)
        fetch(8 * MIB, i, SEND);
    node_shell(node, "tc qdisc delete dev rail%d root", other);
    await_striping();
    assert_int_equal(query_peer(peer).counters.reconnects, 0);
    end();
}

/* The kernel's buffers and the rails' windows hold far less than LONGEST. */
static void receive_part(void)
{
    long before = received_on(0) + received_on(1);
    for (double end = deadline(); received_on(0) + received_on(1) - before < 3L * MIB; assert_before(end))
        tp_poll(endpoint, NULL, 0);
}

static void deregistering_does_not_wait_for_a_stopped_sender(void **state)
{
    (void)state;
    start(2, NULL, NO_THREAD);
    await_striping();
    char *memory = calloc(LONGEST, 1);
    tp_region *region;
    tp_region_spec spec = {sizeof spec, memory, LONGEST, TP_REMOTE_WRITE | TP_CHOSEN_KEY | TP_ASYNC_ACCESS,
                           .key = KEY};
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    ask((struct order){LONGEST, LAST, PUT});
    receive_part();
    child_stop(sender);
    assert_status(tp_deregister(region), TP_OK);
    free(memory);
    kill(sender->pid, SIGCONT);
    end();
}

/* Returns the buffer. */
static char *start_and_receive_part(void)
{
    start(2, NULL, NO_THREAD);
    await_striping();
    char *bytes = calloc(LONGEST, 1);
    ask((struct order){LONGEST, LAST, SEND});
    assert_status(tp_recv(endpoint, peer, bytes, LONGEST, 1, 0, 0, NULL), TP_PENDING);
    receive_part();
    return bytes;
}

static void a_sender_that_dies_in_mid_message_fails_the_receive(void **state)
{
    (void)state;
    char *bytes = start_and_receive_part();
    child_kill(sender);
    assert_status(await_completion(endpoint).status, TP_ERR_PEER_DEAD);
    free(bytes);
    assert_status(tp_close(endpoint), TP_OK);
}

static void closing_in_mid_message_ends_both_sides(void **state)
{
    (void)state;
    char *bytes = start_and_receive_part();
    end();
    free(bytes);
}

#define rail_test(function) cmocka_unit_test_teardown(function, remove_rails)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        rail_test(payloads_of_every_kind_arrive_over_two_rails),
        rail_test(encrypted_rails_work),
        rail_test(the_senders_setting_of_one_turns_striping_off),
        rail_test(the_setting_caps_the_rails),
        rail_test(rails_that_break_in_mid_message_lose_nothing),
        rail_test(a_silent_rail_is_left_and_taken_again),
        rail_test(deregistering_does_not_wait_for_a_stopped_sender),
        rail_test(a_sender_that_dies_in_mid_message_fails_the_receive),
        rail_test(closing_in_mid_message_ends_both_sides),
    };
    return run_tests_matching(tests, argc, argv);
}
