/* The shm provider's own promises, seen through the mock host, so that a test decides each poll. Every test
 * runs without privileges, and with 1024 descriptors. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "providers/shm/shm.h"
#include "tests/support/mock_host.h"
#include "tests/support/support.h"

#define POLL_UNTIL(condition)                                                                                \
    for (double end = seconds_now() + PATIENCE_MS / 1e3; !(condition); host_poll(1))                         \
    assert_true(seconds_now() < end)

enum { SPOKES_MAX = 127, KIB = 1024, MIB = KIB * KIB };

static tp_port hub, spokes[SPOKES_MAX];
static tp_link *from_hub[SPOKES_MAX], *to_hub[SPOKES_MAX];
static unsigned char payload[8 * MIB];

static bool is_ready(tp_link *link)
{
    return link && shm_link_of(link)->ready;
}

static void connect_spoke(int i)
{
    to_hub[i] = host_connect(&spokes[i], &hub, 0);
    POLL_UNTIL(is_ready(to_hub[i]) && is_ready(host_accepted));
    from_hub[i] = host_accepted;
}

static void open_star(int count)
{
    assert_int_equal(host_open(&hub), TP_OK);
    for (int i = 0; i < count; i++) {
        assert_int_equal(host_open(&spokes[i]), TP_OK);
        connect_spoke(i);
    }
    while (host_poll(0) > 0) {
    }
}

static bool send_frame(tp_link *link, const void *bytes, size_t length)
{
    void *room = provider->reserve(link, length);
    if (room) {
        memcpy(room, bytes, length);
        provider->commit(link, length);
    }
    return room;
}

static size_t received(tp_link *link)
{
    return host_record(link)->length;
}

/* Whether the link's socket would wake a sleeper. */
static bool is_signalled(tp_link *link)
{
    return poll(&(struct pollfd){shm_link_of(link)->socket.fd, POLLIN, 0}, 1, 0) == 1;
}

static void arm(tp_port *port)
{
    for (int tries = 0; provider->arm(port) != TP_OK; host_progress(port))
        assert_in_range(++tries, 1, 100);
}

/* The memory behind a port's segments. */
static size_t resident(const tp_port *port)
{
    size_t pages = 0;
    const struct segment *segment;
    LIST_FOREACH (segment, &((struct shm_port *)port->state)->segments, entry) {
        size_t count = howmany(segment->size, tp_page_size());
        unsigned char *present = malloc(count);
        assert_int_equal(mincore(segment->head, segment->size, present), 0);
        while (count--)
            pages += present[count] & 1;
        free(present);
    }
    return pages * tp_page_size();
}

/* Sends the payload from byte `*sent` on, until the link is full. */
static void fill(tp_link *link, size_t *sent)
{
    *sent += provider->send_direct(link, payload + *sent, sizeof payload - *sent);
}

static void stream_all(int i, size_t sent)
{
    while (received(to_hub[i]) < sizeof payload) {
        fill(from_hub[i], &sent);
        assert_true(host_progress(&spokes[i]) > 0);
    }
    assert_memory_equal(host_record(to_hub[i])->bytes, payload, sizeof payload);
}

/* ---- The doorbell ---- */

static void a_quiet_peers_frame_takes_one_poll_and_no_socket(void)
{
    open_star(SPOKES_MAX);
    for (int round = 0; round < 3 * SPOKES_MAX; round++) {
        int quiet = 1 + round % (SPOKES_MAX - 1);
        for (int i = 0; i < 100; i++) {
            assert_true(send_frame(to_hub[0], "busy", 4));
            host_progress(&hub);
        }
        size_t before = received(from_hub[quiet]);
        assert_true(send_frame(to_hub[quiet], "quiet", 5));
        assert_true(send_frame(to_hub[0], "busy", 4));
        host_progress(&hub);
        assert_int_equal(received(from_hub[quiet]), before + 5);
        assert_false(is_signalled(from_hub[quiet]));
    }
    assert_int_equal(((struct shm_port *)hub.state)->active_count, 1);
}

static void links_that_go_quiet_are_no_longer_polled(void)
{
    enum { BUSY = 12 };
    open_star(BUSY);
    const struct shm_port *port = hub.state;
    for (int i = 0; i < 20 * BUSY; i++) {
        assert_true(send_frame(to_hub[i % BUSY], "x", 1));
        host_progress(&hub);
    }
    assert_int_equal(port->active_count, BUSY);
    for (int i = 0; i < 100000; i++)
        host_progress(&hub);
    assert_int_equal(port->active_count, 0);
    assert_true(send_frame(to_hub[3], "x", 1));
    assert_int_equal(host_progress(&hub), 1);
}

static void only_an_armed_receiver_is_signalled_and_only_once(void)
{
    open_star(2);
    for (int frames = 1; frames < 40; frames++) {
        arm(&hub);
        assert_false(is_signalled(from_hub[0]));
        assert_true(send_frame(to_hub[0], "x", 1));
        assert_true(is_signalled(from_hub[0]));
        assert_int_equal(provider->arm(&hub), TP_RETRY);
        host_poll(0);
        for (int i = 0; i < frames; i++) {
            assert_true(send_frame(to_hub[i % 2], "x", 1));
            assert_false(is_signalled(from_hub[i % 2]));
            assert_true(host_progress(&hub) > 0);
        }
    }
}

static void a_wake_up_that_fails_is_sent_again(void)
{
    open_star(1);
    arm(&hub);
    tp_watch *socket = &shm_link_of(to_hub[0])->socket;
    int fd = socket->fd;
    socket->fd = -1;
    assert_true(send_frame(to_hub[0], "x", 1));
    socket->fd = fd;
    assert_false(is_signalled(from_hub[0]));
    assert_int_not_equal(spokes[0].due_ns, 0);
    provider->timer(&spokes[0]);
    assert_true(is_signalled(from_hub[0]));
}

static void room_wakes_a_blocked_sender(void)
{
    size_t sent = 0;
    open_star(1);
    fill(from_hub[0], &sent);
    arm(&hub);
    assert_false(is_signalled(from_hub[0]));
    host_progress(&spokes[0]);
    assert_true(is_signalled(from_hub[0]));
}

/* A sender that read `ring_for` just before the receiver asked. */
static void a_frame_that_crosses_with_arming_is_found_by_the_timer(void)
{
    open_star(1);
    struct shm_link *link = shm_link_of(from_hub[0]);
    while (!link->active) {
        assert_true(send_frame(to_hub[0], "", 1));
        host_progress(&hub);
    }
    size_t before = received(from_hub[0]);
    arm(&hub);
    link->ours->ring_for = 0;
    assert_true(send_frame(to_hub[0], "", 1));
    link->ours->ring_for = RING_FOR_FRAMES;
    assert_int_equal(host_progress(&hub), 0);
    POLL_UNTIL(received(from_hub[0]) > before);
}

/* ---- The pool ---- */

static void stopped_receivers_starve_no_other_link(void)
{
    enum { STOPPED = 100 };
    size_t sent[STOPPED] = {0};
    open_star(STOPPED + 1);
    for (int i = 0; i < STOPPED; i++)
        fill(from_hub[i], &sent[i]);
    assert_in_range(((struct shm_port *)hub.state)->pool_left, 0, FRAME_SIZE - 1);
    assert_in_range(resident(&hub), 4 * MIB, 4 * MIB + STOPPED * 8 * KIB + 2 * BLOCK);
    stream_all(STOPPED, 0);
    stream_all(0, sent[0]);
    stream_all(STOPPED - 1, sent[STOPPED - 1]);
}

static void memory_follows_what_is_in_flight_and_is_given_back(void)
{
    open_star(SPOKES_MAX);
    size_t channels = round_up(sizeof(struct segment_head) + SPOKES_MAX * sizeof(struct channel), BLOCK);
    for (int i = 0; i < 4 * SPOKES_MAX; i++) {
        assert_int_equal(provider->send_direct(from_hub[i % SPOKES_MAX], payload, 64 * KIB), 64 * KIB);
        host_progress(&spokes[i % SPOKES_MAX]);
    }
    assert_in_range(resident(&hub), BLOCK, channels + 2 * BLOCK);
    host_record(to_hub[0])->length = 0;
    stream_all(0, 0);
    assert_in_range(resident(&hub), MIB, channels + 2 * MIB);
    POLL_UNTIL(resident(&hub) <= channels && !hub.due_ns);
}

static void rendezvous_is_preferred_only_when_payloads_are_spread_widely(void)
{
    open_star(32);
    for (int i = 0; i < 50 * 32; i++)
        assert_true(provider->prefers_rendezvous(from_hub[i % 32], 64 * KIB));
    for (int i = 0; i < 20 * 6; i++)
        provider->prefers_rendezvous(from_hub[i % 6], 64 * KIB);
    assert_false(provider->prefers_rendezvous(from_hub[0], 64 * KIB));
    assert_false(provider->prefers_rendezvous(to_hub[0], 64 * KIB));
}

/* Frames and payloads of any length, with receivers that lag, in a pool that is too small. */
static void send_at_random(int links)
{
    size_t sent[SPOKES_MAX] = {0};
    unsigned short seed[3] = {1, 2, 3};
    for (int step = 0; step < 40000; step++) {
        int i = nrand48(seed) % links, action = nrand48(seed) % 16;
        size_t length = 1 + nrand48(seed) % (action < 4 ? 64 : action < 8 ? FRAME_SIZE : 100 * KIB);
        if (action >= 9 && (i % 3 || step % 5000 < 1000))
            host_progress(&spokes[i]);
        else if (action == 8 && length < sizeof payload - sent[i])
            sent[i] += provider->send_direct(from_hub[i], payload + sent[i], length);
        for (long n = action ? action < 8 : nrand48(seed) % 100; n > 0 && length < sizeof payload - sent[i];
             n--)
            sent[i] += send_frame(from_hub[i], payload + sent[i], length) ? length : 0;
    }
    for (int i = 0; i < links; i++) {
        while (host_progress(&spokes[i]) > 0) {
        }
        assert_int_equal(received(to_hub[i]), sent[i]);
        assert_in_range(sent[i], 100 * KIB, sizeof payload);
        assert_int_equal(memcmp(host_record(to_hub[i])->bytes, payload, sent[i]), 0);
    }
}

static void links_that_share_a_pool_stay_whole_and_ordered(void)
{
    host_setting = "TRANSPORT_SHM_GROWTH=400K";
    open_star(20);
    send_at_random(20);
}

static void a_fixed_kind_of_store_is_used_and_counted(void)
{
    host_setting = "TRANSPORT_SHM_STORES=streaming";
    open_star(1);
    stream_all(0, 0);
    host_disconnect(from_hub[0]);
    host_close(&hub);
    assert_contains(host_message, "plain 0, string 0, streaming ");
}

/* ---- Copies that both sides share ---- */

static char *hubs_buffer;

static char *allocate(tp_port *port)
{
    int fd = tp_memory_file("buffer", MIB);
    char *bytes = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    provider->pin(port, bytes, MIB, fd);
    return bytes;
}

/* Runs as the hub starts on its half, and stands for a helper that takes the other half and is then stopped.
 */
static void take_half_and_stall(int signal)
{
    (void)signal;
    shm_link_of(from_hub[0])->ours->copy.state = COPY_TAKEN;
    mprotect(hubs_buffer, MIB, PROT_READ | PROT_WRITE); // NOLINT(bugprone-signal-handler): a bare system call
}

static void start_copy_with_stalled_helper(bool puts, tp_window *window, int *status)
{
    void *handle;
    open_star(1);
    hubs_buffer = allocate(&hub);
    assert_int_equal(provider->expose(to_hub[0], allocate(&spokes[0]), MIB, puts, window, &handle), TP_OK);
    signal(SIGSEGV, take_half_and_stall);
    assert_int_equal(mprotect(hubs_buffer, MIB, PROT_NONE), 0);
    *status = puts ? provider->put(from_hub[0], hubs_buffer, MIB, window, status)
                   : provider->get(from_hub[0], hubs_buffer, MIB, window, status);
    assert_int_equal(*status, TP_PENDING);
}

static void a_stopped_helper_that_only_reads_our_memory_is_left_behind(void)
{
    tp_window window;
    int status;
    start_copy_with_stalled_helper(true, &window, &status);
    POLL_UNTIL(status != TP_PENDING);
    assert_int_equal(status, TP_ERR_TIMEOUT);
    assert_int_equal(provider->put(from_hub[0], hubs_buffer, MIB, &window, &status), TP_OK);
}

static void disconnect_waits_for_a_helper_that_writes_our_memory(void)
{
    tp_window window;
    int status;
    hub.timeout_ms = 300;
    start_copy_with_stalled_helper(false, &window, &status);
    double start = seconds_now();
    host_disconnect(from_hub[0]);
    assert_true(seconds_now() - start >= 0.29);
}

static void a_buffer_is_not_copied_after_its_owner_has_closed(void)
{
    tp_window window;
    void *handle;
    int status;
    open_star(1);
    char *ours = allocate(&hub), *theirs = allocate(&spokes[0]);
    assert_int_equal(provider->expose(to_hub[0], theirs, MIB, true, &window, &handle), TP_OK);
    assert_int_equal(provider->get(from_hub[0], ours, KIB, &window, &status), TP_OK);
    provider->conceal(to_hub[0], handle);
    host_disconnect(to_hub[0]);
    pattern_fill(theirs, MIB, 2);
    for (size_t length = KIB; length <= MIB; length *= KIB) {
        assert_int_equal(provider->get(from_hub[0], ours, length, &window, &status), TP_ERR_PEER_CLOSED);
        memset(ours, 0, MIB);
        assert_int_equal(provider->put(from_hub[0], ours, length, &window, &status), TP_ERR_PEER_CLOSED);
        assert_pattern(theirs, MIB, 2);
    }
}

/* ---- Setting up and closing ---- */

static void peers_that_cannot_open_our_files_get_private_segments(void)
{
    enum { LINKS = 20 };
    host_setting = "TRANSPORT_SHM_GROWTH=400K";
    assert_int_equal(host_open(&hub), TP_OK);
    for (int i = 0; i < LINKS; i++) {
        assert_int_equal(host_open(&spokes[i]), TP_OK);
        to_hub[i] = host_connect(&spokes[i], &hub, 0);
        shm_link_of(to_hub[i])->same_user = false;
        POLL_UNTIL(host_accepted && shm_link_of(host_accepted)->peer_asked);
        from_hub[i] = host_accepted;
        assert_null(shm_link_of(from_hub[i])->segment); /* until the host has answered */
        assert_true(send_frame(from_hub[i], "welcome", 7));
        POLL_UNTIL(is_ready(from_hub[i]) && received(to_hub[i]) == 7);
        host_record(to_hub[i])->length = 0;
        assert_int_equal(shm_link_of(from_hub[i])->segment->channel_count, 1);
    }
    send_at_random(LINKS);
    for (int i = 0; i < LINKS; i++) {
        arm(&hub);
        assert_true(send_frame(to_hub[i], "x", 1));
        assert_true(is_signalled(from_hub[i]));
        for (int polls = 0; !received(from_hub[i]); host_progress(&hub))
            assert_in_range(++polls, 1, 4);
    }
}

static void a_first_frame_goes_ahead_of_the_ring(void)
{
    open_star(0);
    assert_int_equal(host_open(&spokes[0]), TP_OK);
    to_hub[0] = host_connect(&spokes[0], &hub, 0);
    assert_true(send_frame(to_hub[0], "first", 5));
    assert_null(provider->reserve(to_hub[0], 1));
    POLL_UNTIL(send_frame(to_hub[0], "second", 7));
    POLL_UNTIL(received(host_accepted) == 12);
    assert_string_equal((char *)host_record(host_accepted)->bytes, "firstsecond");
}

static void the_last_descriptor_is_enough_for_a_link(void)
{
    open_star(0);
    assert_int_equal(host_open(&spokes[0]), TP_OK);
    limit_descriptors(2);
    connect_spoke(0);
}

static void crossing_connections_keep_one_socket(void)
{
    open_star(0);
    assert_int_equal(host_open(&spokes[0]), TP_OK);
    int before = count_descriptors(0);
    tp_link *lower = host_connect(&hub, &spokes[0], 0), *higher = host_connect(&spokes[0], &hub, 0),
            *unwanted;
    POLL_UNTIL(is_ready(lower));
    assert_int_equal(count_descriptors(0), before + 2);
    assert_false(host_record(higher)->broken);
    assert_int_equal(provider->connect(&spokes[0], hub.identity, NULL, 0, 0, &unwanted), TP_RETRY);
    host_disconnect(lower);
    POLL_UNTIL(host_record(higher)->broken);
    assert_int_equal(host_record(higher)->status, TP_ERR_PEER_CLOSED);
}

static void frames_outlive_their_link_and_its_channel_waits_for_the_peer(void)
{
    size_t sent = 0;
    open_star(2);
    fill(from_hub[0], &sent);
    unsigned channel = shm_link_of(from_hub[0])->channel;
    provider->goodbye(from_hub[0]);
    host_disconnect(from_hub[0]);
    assert_int_equal(host_open(&spokes[2]), TP_OK);
    tp_link *another = host_connect(&hub, &spokes[2], 0);
    assert_int_not_equal(shm_link_of(another)->channel, channel);
    stream_all(1, 0);
    POLL_UNTIL(host_record(to_hub[0])->broken);
    assert_int_equal(host_record(to_hub[0])->status, TP_OK);
    assert_int_equal(received(to_hub[0]), sent);
    assert_memory_equal(host_record(to_hub[0])->bytes, payload, sent);
    host_disconnect(to_hub[0]);
    POLL_UNTIL(LIST_EMPTY(&((struct shm_port *)hub.state)->closed));
}

static void clients_that_come_and_go_leave_nothing(void)
{
    open_star(1);
    const struct shm_port *port = hub.state;
    int descriptors = count_descriptors(0);
    for (int i = 0; i < 600; i++) {
        assert_true(send_frame(from_hub[0], payload, 1000));
        host_disconnect(i % 2 ? from_hub[0] : to_hub[0]);
        tp_link *other = i % 2 ? to_hub[0] : from_hub[0];
        POLL_UNTIL(host_record(other)->broken);
        assert_int_equal(host_record(other)->status, TP_ERR_PEER_CLOSED);
        host_disconnect(other);
        connect_spoke(0);
        assert_int_equal(port->first_segment->channels_used, 1);
    }
    assert_int_equal(port->pool_left, port->pool_size);
    assert_int_equal(count_descriptors(0), descriptors);
}

static void more_links_than_a_segment_holds(void)
{
    enum { LINKS = CHANNELS_MAX + 20 };
    static tp_link *near[LINKS], *far[LINKS];
    open_star(1);
    for (int i = 0; i < LINKS; i++) {
        near[i] = to_hub[0];
        far[i] = from_hub[0];
        connect_spoke(0);
    }
    for (int i = 0; i < LINKS; i++) {
        arm(&hub);
        assert_true(send_frame(near[i], "x", 1));
        assert_true(is_signalled(far[i]));
        host_progress(&hub);
        assert_int_equal(received(far[i]), 1);
    }
}

static void as_ordinary_user(struct child *parent, void *test)
{
    (void)parent;
    drop_root();
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}), 0);
    ((void (*)(void))test)();
}

static void in_a_child(void **state)
{
    child_join(child_start(NULL, as_ordinary_user, *state));
}

#define link_test(function)                                                                                  \
    {                                                                                                        \
#function, in_a_child, NULL, support_teardown, function                                              \
    }

int main(void)
{
    pattern_fill(payload, sizeof payload, 1);
    const struct CMUnitTest tests[] = {
        link_test(a_quiet_peers_frame_takes_one_poll_and_no_socket),
        link_test(links_that_go_quiet_are_no_longer_polled),
        link_test(only_an_armed_receiver_is_signalled_and_only_once),
        link_test(a_wake_up_that_fails_is_sent_again),
        link_test(room_wakes_a_blocked_sender),
        link_test(a_frame_that_crosses_with_arming_is_found_by_the_timer),
        link_test(stopped_receivers_starve_no_other_link),
        link_test(memory_follows_what_is_in_flight_and_is_given_back),
        link_test(rendezvous_is_preferred_only_when_payloads_are_spread_widely),
        link_test(links_that_share_a_pool_stay_whole_and_ordered),
        link_test(a_fixed_kind_of_store_is_used_and_counted),
        link_test(a_stopped_helper_that_only_reads_our_memory_is_left_behind),
        link_test(disconnect_waits_for_a_helper_that_writes_our_memory),
        link_test(a_buffer_is_not_copied_after_its_owner_has_closed),
        link_test(peers_that_cannot_open_our_files_get_private_segments),
        link_test(a_first_frame_goes_ahead_of_the_ring),
        link_test(the_last_descriptor_is_enough_for_a_link),
        link_test(crossing_connections_keep_one_socket),
        link_test(frames_outlive_their_link_and_its_channel_waits_for_the_peer),
        link_test(clients_that_come_and_go_leave_nothing),
        link_test(more_links_than_a_segment_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
