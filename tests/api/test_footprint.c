/* The bounds on memory: for a card, an idle peer, and messages that nobody has asked for. */
#include <malloc.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/endpoint.h"

enum { KIB = 1024, MIB = KIB * KIB };

extern size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

/* A sanitizer's own memory would swamp what is resident, so its count of the heap stands in for that. */
static long resident_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    long total =
        __sanitizer_get_current_allocated_bytes ? (long)__sanitizer_get_current_allocated_bytes() : 0;
    assert_non_null(status);
    for (char line[256]; fgets(line, sizeof line, status);) {
        if (strstr(line, "RssShmem:") ||
            (strstr(line, "RssAnon:") && !__sanitizer_get_current_allocated_bytes))
            total += strtol(strchr(line, ':') + 1, NULL, 10) * KIB;
    }
    fclose(status);
    return total;
}

/* So that what the heap has kept from earlier tests hides nothing. */
static long resident_after_trim(void)
{
    malloc_trim(0);
    return resident_bytes();
}

static void a_card_costs_under_256_bytes(void **state)
{
    enum { CARDS = 100000, CHECKSUM_SIZE = 4 };
    (void)state;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm,sockets"));
    tp_card card = *tp_endpoint_card(endpoint);
    int descriptors = count_descriptors(0), peers = 0;
    long before = resident_after_trim();
    double began = seconds_now();
    for (uint32_t i = 0; i < CARDS; i++) {
        unsigned char checksum[crypto_shorthash_BYTES], key[crypto_shorthash_KEYBYTES] = {0};
        memcpy(card.bytes + 1, &i, sizeof i);
        crypto_shorthash(checksum, card.bytes, TP_CARD_SIZE - CHECKSUM_SIZE, key);
        memcpy(card.bytes + TP_CARD_SIZE - CHECKSUM_SIZE, checksum, CHECKSUM_SIZE);
        add_peer(endpoint, &card);
    }
    double seconds = seconds_now() - began;
    long each = (resident_bytes() - before) / CARDS;
    print_message("%d cards: %.0f ms, and %ld bytes each\n", CARDS, seconds * 1e3, each);
    assert_in_range(each, TP_CARD_SIZE, 255);
    for (tp_peer *peer = NULL; (peer = tp_peer_next(endpoint, peer));)
        peers++;
    assert_int_equal(peers, CARDS);
    assert_int_equal(count_descriptors(0), descriptors);
    assert_status(tp_close(endpoint), TP_OK);
}

enum { IDLERS = 32 };

/* Enough to grow the rings, and to go round every slot. */
static void talk_busily(tp_endpoint *endpoint, tp_peer *peer)
{
    for (int message = 0; message < 300; message++) {
        size_t length = message < 40 ? 15000 : 8;
        send_pattern(endpoint, peer, length, 1);
        receive_pattern(endpoint, peer, length, 1);
    }
}

/* Many endpoints that each talk once, and then only poll. */
static void be_many_peers(struct child *parent, void *argument)
{
    tp_endpoint *endpoints[IDLERS];
    (void)argument;
    for (int i = 0; i < IDLERS; i++) {
        endpoints[i] = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
        talk_busily(endpoints[i], swap_cards(parent, endpoints[i]));
    }
    while (!has_told(parent)) {
        for (int i = 0; i < IDLERS; i++)
            tp_poll(endpoints[i], NULL, 0);
        sleep_ms(10);
    }
    for (int i = 0; i < IDLERS; i++)
        assert_status(tp_close(endpoints[i]), TP_OK);
}

static void an_idle_shm_peer_keeps_under_64_kib(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, be_many_peers, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
    long before = resident_after_trim(), each;
    for (int i = 0; i < IDLERS; i++)
        talk_busily(endpoint, swap_cards(child, endpoint));
    double deadline = seconds_now() + PATIENCE_MS / 3e3;
    do {
        tp_wait(endpoint, NULL, 0, 100);
        each = (resident_after_trim() - before) / IDLERS;
    } while (each >= 64 * KIB && seconds_now() < deadline);
    print_message("%ld bytes for each idle peer\n", each);
    assert_in_range(each, 4 * KIB, 64 * KIB - 1);
    signal_step(child);
    child_join(child);
    assert_status(tp_close(endpoint), TP_OK);
}

enum { FLOOD = 20000, FLOOD_LENGTH = 16000, DEFAULT_CAP = 64 * MIB, ENVELOPE = 256 };

static void flood(struct child *parent, void *providers)
{
    static char bytes[FLOOD_LENGTH];
    tp_endpoint *endpoint = open_endpoint(SETTINGS(providers));
    tp_peer *peer = swap_cards(parent, endpoint);
    pattern_fill(bytes, sizeof bytes, 1);
    for (int i = 0; i < FLOOD; i++)
        assert_true(tp_send(peer, bytes, sizeof bytes, 1, 0, TP_SILENT, NULL) >= 0);
    send_pattern(endpoint, peer, 0, 2);
    receive_pattern(endpoint, peer, 0, 3);
    assert_status(tp_close(endpoint), TP_OK);
}

static void withstand_flood(char *providers)
{
    static char bytes[FLOOD_LENGTH];
    struct child *child = child_start(NULL, flood, providers);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(providers));
    tp_peer *peer = swap_cards(child, endpoint);
    long before = resident_after_trim();
    receive_pattern(endpoint, peer, 0, 2);
    long grown = resident_bytes() - before;
    print_message("%s: %d MiB sent, and %ld MiB held\n", providers, FLOOD * FLOOD_LENGTH / MIB, grown / MIB);
    assert_in_range(grown, DEFAULT_CAP / 2, DEFAULT_CAP + DEFAULT_CAP / 8 + FLOOD * ENVELOPE);
    for (int i = 0; i < FLOOD; i++)
        assert_int_equal(finish(endpoint, tp_recv(endpoint, peer, bytes, sizeof bytes, 1, 0, 0, NULL)).length,
                         sizeof bytes);
    assert_pattern(bytes, sizeof bytes, 1);
    send_pattern(endpoint, peer, 0, 3);
    child_join(child);
    assert_status(tp_close(endpoint), TP_OK);
}

static void unexpected_messages_stay_within_the_default_cap(void **state)
{
    (void)state;
    withstand_flood("TRANSPORT_PROVIDERS=shm");
    withstand_flood("TRANSPORT_PROVIDERS=sockets");
}

int main(void)
{
    const struct CMUnitTest tests[] = {support_test(a_card_costs_under_256_bytes),
                                       support_test(an_idle_shm_peer_keeps_under_64_kib),
                                       support_test(unexpected_messages_stay_within_the_default_cap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
