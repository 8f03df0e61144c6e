/* The lifetime of regions and allocations. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "tests/support/echo.h"
#include "tests/support/pair.h"
#include "tests/support/user.h"

enum { REGION_SIZE = 128 * MIB, REGION_KEY = 7 };

static void serve_a_region(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM));
    tp_region_spec spec = {.size = sizeof spec,
                           .base = memset(malloc(REGION_SIZE), 'r', REGION_SIZE),
                           .length = REGION_SIZE,
                           .flags = TP_REMOTE_READ | TP_CHOSEN_KEY,
                           .key = REGION_KEY};
    tp_region *region;
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    tell_card(parent, endpoint);
    serve_until_step(parent, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
    free(spec.base);
}

static void an_abandoned_get_writes_nothing_after_the_close(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, serve_a_region, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM));
    tp_peer *peer = hear_card(child, endpoint);
    char *bytes = calloc(REGION_SIZE, 1);
    assert_status(tp_get(peer, bytes, REGION_SIZE, REGION_KEY, 0, 0, NULL), TP_PENDING);
    for (double end = deadline(); *(volatile char *)bytes != 'r';) {
        assert_true(seconds_now() < end);
        tp_poll(endpoint, NULL, 0);
    }
    assert_status(tp_close(endpoint), TP_OK);
    for (size_t end = REGION_SIZE; end > 0; end -= MIB / 4)
        bytes[end - 1] = 'x';
    signal_step(child);
    child_join(child);
    for (size_t end = REGION_SIZE; end > 0; end -= MIB / 4)
        assert_int_equal(bytes[end - 1], 'x');
    free(bytes);
}

static int count_mapped_allocations(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    assert_non_null(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "libtransport-buffer") != NULL;
    fclose(maps);
    return count;
}

static void peers_still_map_an_allocation_after_it_was_a_pinned_region(void **state)
{
    (void)state;
    struct pair pair = link_over_shm(0);
    int before = count_mapped_allocations();
    tp_region_spec spec = {.size = sizeof spec, .length = MIB, .flags = TP_KEEP_PINNED};
    tp_region *region;
    assert_status(tp_alloc(pair.ours, MIB, &spec.base), TP_OK);
    assert_status(tp_register(pair.ours, &spec, &region), TP_OK);
    assert_status(tp_deregister(region), TP_OK);

    char *bytes = test_malloc(MIB);
    assert_status(tp_send(pair.them, spec.base, MIB, 0, 0, TP_SILENT, NULL), TP_PENDING);
    assert_status(tp_recv(pair.theirs, pair.us, bytes, MIB, 0, 0, 0, NULL), TP_PENDING);
    await_at(pair.theirs, pair.ours);
    assert_int_equal(count_mapped_allocations(), before + 2);
    close_pair(&pair);
    test_free(bytes);
}

/* Growing a memory file past `ulimit -f` raises SIGXFSZ, which kills the process. */
static void an_allocation_beyond_the_file_size_limit_still_works(void)
{
    struct echo echo = {0};
    echo_start(&echo);
    capture_begin(); /* the limit holds for the file that stderr goes to as well */
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ECHO_MAX / 2, ECHO_MAX / 2}), 0);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &echo.card);
    void *memory;
    assert_status(tp_alloc(endpoint, ECHO_MAX, &memory), TP_OK);
    pattern_fill(memory, ECHO_MAX, 100);
    finish(endpoint, tp_send(peer, memory, ECHO_MAX, 100, 0, 0, NULL));
    receive_pattern(endpoint, peer, ECHO_MAX, 100);
    assert_status(tp_free(endpoint, memory), TP_OK);
    assert_status(tp_close(endpoint), TP_OK);
    capture_end();
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        support_test(an_abandoned_get_writes_nothing_after_the_close),
        support_test(peers_still_map_an_allocation_after_it_was_a_pinned_region),
        user_test(an_allocation_beyond_the_file_size_limit_still_works, "shm,sockets", "on"),
    };
    return run_tests_matching(tests, argc, argv);
}
