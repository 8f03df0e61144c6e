/* TRANSPORT_ENCRYPT, as a relay between two endpoints sees it. */
#include <dlfcn.h>
#include <string.h>

#include "relay.h"
#include "tests/support/echo.h"
#include "tests/support/faults.h"
#include "tests/support/traffic.h"

#define ON "TRANSPORT_ENCRYPT=on"
#define OFF "TRANSPORT_ENCRYPT=off"
/* A lost frame is noticed within a few thirtieths of the timeout. */
#define RELAYED(encryption)                                                                                  \
    SETTINGS(ONLY_SOCKETS, RELAYED_PORTS, TRAFFIC_EAGER_LIMIT, "TRANSPORT_TIMEOUT=9", encryption)

static const char MARK[16] = "a known payload";

static void fill_with_marks(char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = MARK[i % sizeof MARK];
}

/* Sends marks in every way between two endpoints of this process, and returns how many the relay saw. */
static int count_visible_marks(const char *connector, const char *acceptor)
{
    struct relay *relay = relay_start();
    tp_endpoint *ours = open_endpoint(RELAYED(connector)), *theirs = open_endpoint(RELAYED(acceptor));
    tp_peer *peer = add_peer(ours, tp_endpoint_card(theirs));
    char *from, *to;
    assert_status(tp_alloc(ours, MIB, (void **)&from), TP_OK);
    assert_status(tp_alloc(theirs, MIB, (void **)&to), TP_OK);
    fill_with_marks(from, MIB);
    tp_region *region;
    tp_region_spec spec = {.size = sizeof spec,
                           .base = to,
                           .length = MIB,
                           .flags = TP_REMOTE_READ | TP_REMOTE_WRITE | TP_ASYNC_ACCESS | TP_DIRECT_ACCESS};
    assert_status(tp_register(theirs, &spec, &region), TP_OK);
    uint64_t tag;
    memcpy(&tag, MARK, sizeof tag);
    for (size_t length = sizeof MARK; length <= MIB; length *= 16) {
        int receiving = tp_recv(theirs, NULL, to, length, tag, 0, 0, NULL);
        finish(ours, tp_send(peer, from, length, tag, 0, 0, NULL));
        finish(theirs, receiving);
        assert_memory_equal(to, from, length);
        finish(ours, tp_put(peer, from, length, spec.key, 0, 0, 0, NULL));
        finish(ours, tp_get(peer, from, length, spec.key, 0, 0, NULL));
    }
    tp_peer_info here = query_peer(peer), there = query_peer(tp_peer_next(theirs, NULL));
    assert_string_equal(here.cipher, there.cipher);
    tp_close(ours);
    tp_close(theirs);

    size_t captured = relay->captured;
    assert_in_range(captured, 3 * MIB, sizeof relay->capture);
    int marks = 0;
    const unsigned char *end = relay->capture + captured;
    for (const unsigned char *at = relay->capture; (at = memmem(at, end - at, MARK, sizeof tag)); at++)
        marks++;
    assert_int_equal(marks == 0, here.cipher[0] != '\0');
    support_teardown(NULL);
    return marks;
}

static void without_the_setting_the_payload_shows_and_libcrypto_is_not_loaded(void **state)
{
    (void)state;
    assert_true(count_visible_marks(OFF, OFF) > MIB / (int)sizeof MARK);
    assert_null(dlopen("libcrypto.so.3", RTLD_NOW | RTLD_NOLOAD));
}

static void if_either_side_asks_a_capture_holds_no_payload_or_tag(void **state)
{
    (void)state;
    assert_int_equal(count_visible_marks(ON, ON), 0);
    assert_int_equal(count_visible_marks(ON, OFF), 0);
    assert_int_equal(count_visible_marks(OFF, ON), 0);
}

static void the_route_line_names_the_cipher_and_shm_stays_clear(void **state)
{
    (void)state;
    struct echo echo = {.settings = SETTINGS(ON)};
    echo_start(&echo);
    for (int remote = 0; remote < 2; remote++) {
        capture_begin();
        tp_endpoint *endpoint =
            open_endpoint(SETTINGS(ON, remote ? ONLY_SOCKETS : ONLY_SHM, "TRANSPORT_LOG=info"));
        tp_peer *peer = add_peer(endpoint, &echo.card);
        assert_echoes_via(endpoint, peer, remote ? "sockets" : "shm");
        assert_int_equal(query_peer(peer).cipher[0] != '\0', remote);
        tp_close(endpoint);
        assert_int_equal(count_occurrences(capture_end(), ", encrypted with "), remote);
    }
}

/* Here no further frame follows the damaged one, unless the library sends it. */
static void damage_to_a_lone_frame_is_mended(void **state)
{
    (void)state;
    struct relay *relay = relay_start();
    capture_begin();
    struct echo echo = {.settings = RELAYED(ON)};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(RELAYED(ON));
    tp_peer *peer = add_peer(endpoint, &echo.card);
    assert_echo(endpoint, peer, 8);
    for (enum damage damage = DAMAGE_FLIP; damage < DAMAGE_KINDS; damage++) {
        uint64_t reconnects = query_peer(peer).counters.reconnects;
        /* Both sides connect after a break, so the damage may hit the connection that they abandon. */
        for (double end = deadline(); query_peer(peer).counters.reconnects == reconnects;
             assert_before(end)) {
            relay->damage = damage;
            while (relay->damage)
                assert_echo(endpoint, peer, 8);
            assert_echo(endpoint, peer, 8);
        }
    }
    tp_close(endpoint);
    assert_contains(capture_end(), "a frame failed authentication");
}

static void follow_traffic(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(RELAYED(OFF));
    struct traffic *traffic = traffic_start(endpoint, swap_cards(parent, endpoint), 1, parent);
    while (traffic_round(traffic, true)) {
    }
    traffic_end(traffic, parent);
}

static void damage_under_traffic_delivers_no_wrong_byte(void **state)
{
    enum { DAMAGES = 40 };
    (void)state;
    struct relay *relay = relay_start();
    struct child *child = child_start(NULL, follow_traffic, NULL);
    tp_endpoint *endpoint = open_endpoint(RELAYED(ON));
    tp_peer *peer = swap_cards(child, endpoint);
    struct traffic *traffic = traffic_start(endpoint, peer, 1, child);
    for (int done = 0; traffic_round(traffic, done < DAMAGES || relay->damage);) {
        if (relay->damage || done == DAMAGES)
            continue;
        relay->skip = done * 7 % 60;
        relay->damage = DAMAGE_FLIP + done++ % (DAMAGE_KINDS - DAMAGE_FLIP);
    }
    assert_true(query_peer(peer).counters.reconnects >= DAMAGES / 2);
    traffic_end(traffic, child);
    child_join(child);
}

static void a_damaged_handshake_is_tried_again_and_never_ends_in_the_clear(void **state)
{
    enum { HANDSHAKE_FRAMES = 6 };
    (void)state;
    struct relay *relay = relay_start();
    struct echo echo = {.settings = RELAYED(OFF)};
    echo_start(&echo);
    for (int frame = 0; frame < HANDSHAKE_FRAMES; frame++) {
        relay->skip = frame;
        relay->damage = DAMAGE_FLIP;
        tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SOCKETS, ON, "TRANSPORT_LOG=error"));
        tp_peer *peer = add_peer(endpoint, &echo.card);
        assert_echo(endpoint, peer, 8);
        assert_int_equal(relay->damage, DAMAGE_NONE);
        assert_string_not_equal(query_peer(peer).cipher, "");
        tp_close(endpoint);
    }
}

static void lasting_damage_ends_in_an_error_that_names_it(void **state)
{
    enum { FIRST_RECORD = 3 };
    (void)state;
    struct relay *relay = relay_start();
    struct echo echo = {.settings = RELAYED(ON)};
    echo_start(&echo);
    relay->lasting = true;
    relay->damage = DAMAGE_FLIP;
    for (int first = 0; first <= FIRST_RECORD; first += FIRST_RECORD) {
        relay->skip = first;
        tp_endpoint *endpoint = open_endpoint(RELAYED(ON));
        tp_completion outcome = await_outcome(
            endpoint, tp_send(add_peer(endpoint, &echo.card), NULL, 0, 9, 0, TP_DELIVERED, NULL));
        assert_status(outcome.status, TP_ERR_UNREACHABLE);
        /* Either side may be the first to give up on the records. */
        if (!first || !strstr(outcome.error, "has given this endpoint up"))
            assert_contains(outcome.error, "something on the network changes");
        tp_close(endpoint);
    }
}

/* Its frames may be as short as the interface allows. */
static void an_outside_provider_is_encrypted_through_breaks_and_stalls(void **state)
{
    (void)state;
    tp_peer_info info = run_faulty_traffic((struct faults){FAULTY, "shm", 1, 300, 50, 0, ON}, 20);
    assert_string_not_equal(info.cipher, "");
    assert_int_equal(info.counters.fetched, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        support_test(without_the_setting_the_payload_shows_and_libcrypto_is_not_loaded),
        support_test(if_either_side_asks_a_capture_holds_no_payload_or_tag),
        support_test(the_route_line_names_the_cipher_and_shm_stays_clear),
        support_test(damage_to_a_lone_frame_is_mended),
        support_test(damage_under_traffic_delivers_no_wrong_byte),
        support_test(a_damaged_handshake_is_tried_again_and_never_ends_in_the_clear),
        support_test(lasting_damage_ends_in_an_error_that_names_it),
        support_test(an_outside_provider_is_encrypted_through_breaks_and_stalls),
    };
    return run_tests_matching(tests, argc, argv);
}
