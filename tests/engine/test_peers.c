/* What a peer costs. */
#include <sodium.h>
#include <string.h>

#include "tests/support/endpoint.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(a_card_costs_under_256_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
