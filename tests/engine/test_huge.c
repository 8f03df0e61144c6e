/* Lengths and offsets beyond 4 GiB, in a few megabytes of memory: most of a huge buffer is one block that is
 * mapped over and over. The blocks at its ends, and across each multiple of 2 GiB, are its own. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/endpoint.h"

#define GIB (UINT64_C(1) << 30)

enum { BLOCK = 3 << 20, KEY = 1 }; /* no power of two, so an offset that wraps lands on other bytes */

static const size_t LENGTH = 4 * GIB + BLOCK + 12345;
static const size_t OWN_BLOCKS[] = {0, 2 * GIB / BLOCK, 4 * GIB / BLOCK, 4 * GIB / BLOCK + 1};
enum { OWN_COUNT = sizeof OWN_BLOCKS / sizeof *OWN_BLOCKS };

static char *map_huge(void)
{
    const int access = PROT_READ | PROT_WRITE;
    char *huge = mmap(NULL, LENGTH + BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int fd = memfd_create("blocks", 0);
    assert_true(huge != MAP_FAILED && ftruncate(fd, (1 + OWN_COUNT) * BLOCK) == 0);
    for (size_t block = 0, own = 0; block * BLOCK < LENGTH; block++) {
        off_t offset = own < OWN_COUNT && block == OWN_BLOCKS[own] ? (off_t)++own * BLOCK : 0;
        assert_true(mmap(huge + block * BLOCK, BLOCK, access, MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd,
                         offset) != MAP_FAILED);
    }
    close(fd);
    return huge;
}

static size_t own_length(size_t own)
{
    size_t left = LENGTH - OWN_BLOCKS[own] * BLOCK;
    return left < BLOCK ? left : BLOCK;
}

/* On a loaded machine this much takes longer than the harness waits. */
static tp_completion await_at_length(tp_endpoint *endpoint, int posted)
{
    tp_completion completion;
    assert_status(posted, TP_PENDING);
    assert_int_equal(tp_wait(endpoint, &completion, 1, 5 * PATIENCE_MS), 1);
    return completion;
}

static void send_huge(struct child *parent, void *providers)
{
    tp_endpoint *endpoint = open_endpoint(SETTINGS(providers));
    tp_peer *peer = swap_cards(parent, endpoint);
    char *huge = map_huge();
    pattern_fill(huge + BLOCK, BLOCK, OWN_COUNT);
    for (size_t own = 0; own < OWN_COUNT; own++)
        pattern_fill(huge + OWN_BLOCKS[own] * BLOCK, own_length(own), own);
    for (int tag = 0; tag < 2; tag++)
        assert_status(await_at_length(endpoint, tp_send(peer, huge, LENGTH, tag, 0, 0, NULL)).status, TP_OK);

    finish(endpoint, tp_get(peer, huge, own_length(3), KEY, OWN_BLOCKS[3] * BLOCK, 0, NULL));
    assert_pattern(huge, own_length(3), 3);
    assert_status(await_outcome(endpoint, tp_get(peer, huge, 8, KEY, 8 * GIB, 0, NULL)).status,
                  TP_ERR_ACCESS);
    assert_int_equal(query_peer(peer).counters.bytes_sent, 2 * LENGTH);
    send_pattern(endpoint, peer, 0, 2);
    assert_status(tp_close(endpoint), TP_OK);
}

static void receive_huge(char *providers)
{
    struct child *child = child_start(NULL, send_huge, providers);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(providers));
    tp_peer *peer = swap_cards(child, endpoint);
    char *huge = map_huge();
    tp_region_spec spec = {sizeof spec, huge, LENGTH, TP_REMOTE_READ | TP_CHOSEN_KEY, .key = KEY};
    tp_region *region;
    tp_completion got;
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);

    got = await_outcome(endpoint, tp_recv(endpoint, peer, huge, (uint32_t)LENGTH, 0, 0, 0, NULL));
    assert_status(got.status, TP_ERR_TRUNCATED);
    assert_int_equal(got.length, LENGTH);

    got = await_at_length(endpoint, tp_recv(endpoint, peer, huge, LENGTH, 1, 0, 0, NULL));
    assert_status(got.status, TP_OK);
    assert_int_equal(got.length, LENGTH);
    assert_pattern(huge + BLOCK, BLOCK, OWN_COUNT);
    for (size_t own = 0; own < OWN_COUNT; own++)
        assert_pattern(huge + OWN_BLOCKS[own] * BLOCK, own_length(own), own);
    receive_pattern(endpoint, peer, 0, 2);
    assert_status(tp_close(endpoint), TP_OK);
    munmap(huge, LENGTH + BLOCK);
    child_join(child);
}

static void over_shm(void **state)
{
    (void)state;
    receive_huge("TRANSPORT_PROVIDERS=shm");
}

static void over_sockets(void **state)
{
    (void)state;
    receive_huge("TRANSPORT_PROVIDERS=sockets");
}

int main(void)
{
    const struct CMUnitTest tests[] = {support_test(over_shm), support_test(over_sockets)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
