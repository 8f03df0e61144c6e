/* TP_DIRECT_ACCESS and tp_map() on one host. `transportctl verify` has the rules that hold on every provider.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/user.h"

enum { KEY = 3, OFFSET = 3 * 65536 + 24, LENGTH = MIB, READ_WRITE = TP_REMOTE_READ | TP_REMOTE_WRITE };

struct plan {
    bool allocated, undumpable;
    unsigned access;
    size_t offset;
};

/* Serves a region with pattern 1 until the first step, deregisters it, and closes after the second. */
static void own_region(struct child *origin, void *argument)
{
    const struct plan *plan = argument;
    assert_int_equal(prctl(PR_SET_DUMPABLE, !plan->undumpable), 0);
    tp_endpoint *endpoint = open_endpoint(NULL);
    size_t size = LENGTH + 2 * plan->offset;
    char *heap = malloc(size), *memory = heap;
    if (plan->allocated)
        assert_status(tp_alloc(endpoint, size, (void **)&memory), TP_OK);
    pattern_fill(memory + plan->offset, LENGTH, 1);
    tp_region_spec spec = {sizeof spec, memory + plan->offset, LENGTH,
                           plan->access | TP_CHOSEN_KEY | TP_DIRECT_ACCESS, .key = KEY};
    tp_region *region;
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    tell_card(origin, endpoint);
    serve_until_step(origin, endpoint);
    assert_status(tp_deregister(region), TP_OK);
    tell(origin, spec.base, 8);
    serve_until_step(origin, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
    free(heap);
}

static struct child *owner;
static tp_endpoint *endpoint;
static tp_peer *peer;
static char bytes[LENGTH];

static void start(struct plan plan)
{
    owner = child_start(NULL, own_region, &plan);
    endpoint = open_endpoint(NULL);
    peer = hear_card(owner, endpoint);
    finish(endpoint, tp_get(peer, bytes, 8, KEY, 0, 0, NULL));
}

/* Returns the region's first bytes, as its owner saw them. */
static uint64_t deregister(void)
{
    uint64_t first;
    signal_step(owner);
    hear(owner, &first, sizeof first);
    return first;
}

static void end(void)
{
    signal_step(owner);
    assert_status(tp_close(endpoint), TP_OK);
    child_join(owner);
}

static void reach_a_stopped_owner(bool allocated)
{
    start((struct plan){allocated, .access = READ_WRITE, .offset = OFFSET});
    child_stop(owner);
    assert_status(tp_get(peer, bytes, LENGTH, KEY, 0, 0, NULL), TP_OK);
    assert_pattern(bytes, LENGTH, 1);
    uint64_t value = 40, previous = 0;
    assert_status(tp_put(peer, &value, sizeof value, KEY, 0, 0, 0, NULL), TP_OK);
    assert_status(tp_flush(peer, 0, NULL), TP_OK);
    tp_atomic_spec add = {sizeof add, TP_ATOMIC_ADD, 8, KEY, .operand = 2, .previous = &previous};
    int status = tp_atomic(peer, &add, 0, NULL);
    assert_status(status, allocated ? TP_OK : TP_PENDING);
    kill(owner->pid, SIGCONT);
    finish(endpoint, status);
    assert_int_equal(previous, 40);
    assert_int_equal(deregister(), 42);
    /* No poll has come between, so no record can have told of the deregistration. */
    assert_status(await_outcome(endpoint, tp_put(peer, &value, sizeof value, KEY, 0, 0, 0, NULL)).status,
                  TP_ERR_ACCESS);
    end();
}

static void an_allocation_is_reached_while_its_owner_is_stopped(void)
{
    reach_a_stopped_owner(true);
}

static void other_memory_is_reached_while_its_owner_is_stopped(void)
{
    reach_a_stopped_owner(false);
}

static void no_direct_atomic_overtakes_a_served_one(void)
{
    start((struct plan){true, .access = READ_WRITE});
    child_stop(owner);
    tp_atomic_spec swap = {sizeof swap, TP_ATOMIC_SWAP, 8, KEY, .operand = 1};
    assert_status(tp_get(peer, bytes, 8, KEY + 1, 0, 0, NULL), TP_PENDING);
    assert_status(tp_atomic(peer, &swap, TP_SILENT, NULL), TP_PENDING);
    assert_status(tp_flush(peer, TP_SILENT, NULL), TP_PENDING);
    swap.operand = 2;
    assert_status(tp_atomic(peer, &swap, 0, NULL), TP_PENDING);
    kill(owner->pid, SIGCONT);
    assert_status(await_completion(endpoint).status, TP_ERR_ACCESS);
    finish(endpoint, TP_PENDING);
    assert_int_equal(deregister(), 2);
    end();
}

static void without_cross_memory_attach_the_owner_serves(void)
{
    refuse_system_call(SYS_process_vm_readv, EPERM);
    start((struct plan){.access = READ_WRITE});
    for (int i = 0; i < 3; i++) {
        finish(endpoint, tp_get(peer, memset(bytes, 0, LENGTH), LENGTH, KEY, 0, 0, NULL));
        assert_pattern(bytes, LENGTH, 1);
    }
    deregister();
    end();
}

/* The kernel refuses to read into memory that is not writable, where a store would crash. */
static bool is_writable(void *byte)
{
    int zeros = open("/dev/zero", O_RDONLY);
    bool written = read(zeros, byte, 1) == 1;
    close(zeros);
    return written;
}

static size_t longest_mapped_allocation(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    size_t longest = 0;
    for (char line[512], *dash; fgets(line, sizeof line, maps);) {
        size_t first = strtoull(line, &dash, 16), length = strtoull(dash + 1, NULL, 16) - first;
        if (strstr(line, "libtransport-buffer") && length > longest)
            longest = length;
    }
    fclose(maps);
    return longest;
}

static void a_mapping_has_only_the_pages_and_access_granted_and_outlives_its_owner(void)
{
    start((struct plan){true, .access = TP_REMOTE_READ, .offset = OFFSET});
    void *memory;
    finish(endpoint, tp_map(peer, KEY, &memory, NULL));
    assert_false(is_writable(memory));
    assert_int_equal(longest_mapped_allocation(), LENGTH + getpagesize());
    child_kill(owner);
    assert_status(await_outcome(endpoint, tp_recv(endpoint, peer, NULL, 0, 0, 0, 0, NULL)).status,
                  TP_ERR_PEER_DEAD);
    assert_pattern(memory, LENGTH, 1);
    assert_status(tp_free(endpoint, memory), TP_OK);
    assert_int_equal(longest_mapped_allocation(), 0);
    assert_status(tp_close(endpoint), TP_OK);
}

static int try_to_map(struct plan plan, uint64_t key)
{
    start(plan);
    uint64_t *memory = NULL;
    int status = await_outcome(endpoint, tp_map(peer, key, (void **)&memory, NULL)).status;
    if (memory)
        *memory = 42;
    assert_int_equal(deregister() == 42, status == TP_OK);
    end();
    return status;
}

static void only_an_allocation_on_a_shared_memory_link_is_mapped(void)
{
    bool on_shm = strcmp(getenv("TRANSPORT_PROVIDERS"), "shm") == 0;
    assert_status(try_to_map((struct plan){true, .access = READ_WRITE}, KEY),
                  on_shm ? TP_OK : TP_ERR_UNSUPPORTED);
    assert_status(try_to_map((struct plan){false, .access = READ_WRITE}, KEY), TP_ERR_UNSUPPORTED);
    assert_status(try_to_map((struct plan){true, .access = READ_WRITE}, KEY + 1), TP_ERR_ACCESS);
}

/* Such a peer gets a descriptor, which would open more than a part. */
static void a_peer_that_cannot_open_our_files_maps_only_a_whole_allocation(void)
{
    assert_status(try_to_map((struct plan){true, true, READ_WRITE, 0}, KEY), TP_OK);
    assert_status(try_to_map((struct plan){true, true, READ_WRITE, OFFSET}, KEY), TP_ERR_UNSUPPORTED);
}

static void allocations_outnumber_descriptors_and_can_outlive_the_endpoint(void)
{
    static char *memory[2000];
    endpoint = open_endpoint_with(TP_KEEP_ALLOCATIONS, NULL);
    int before = count_descriptors(0);
    for (int i = 0; i < 2000; i++) {
        assert_status(tp_alloc(endpoint, 100, (void **)&memory[i]), TP_OK);
        pattern_fill(memory[i], 100, i);
    }
    assert_int_equal(count_descriptors(0) - before, 1024 / 8);
    assert_status(tp_close(endpoint), TP_OK);
    assert_true(count_descriptors(0) < before);
    for (int i = 0; i < 2000; i++)
        assert_pattern(memory[i], 100, i);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        user_test(an_allocation_is_reached_while_its_owner_is_stopped, "shm", "off"),
        user_test(other_memory_is_reached_while_its_owner_is_stopped, "shm", "off"),
        user_test(no_direct_atomic_overtakes_a_served_one, "shm", "off"),
        user_test(without_cross_memory_attach_the_owner_serves, "shm", "on"),
        user_test(a_mapping_has_only_the_pages_and_access_granted_and_outlives_its_owner, "shm", "on"),
        with_thread(only_an_allocation_on_a_shared_memory_link_is_mapped),
        user_test(a_peer_that_cannot_open_our_files_maps_only_a_whole_allocation, "shm", "on"),
        user_test(allocations_outnumber_descriptors_and_can_outlive_the_endpoint, "shm", "on"),
    };
    return run_tests_matching(tests, argc, argv);
}
