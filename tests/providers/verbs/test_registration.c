/* Registered memory: reused, never stale, and reached without its owner. Runs in the virtual machine. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sides.h"

enum { LENGTH = 256 * KIB, KEY = 7 };

static void *map(void *address, size_t length)
{
    return (void *)syscall(SYS_mmap, address, length, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
}

static struct side meet_warm(struct child *other, const char *const *settings)
{
    struct side side = meet(other, settings);
    pass_pattern(side, 8, 0);
    adapter_counts = (struct adapter_counts){0};
    return side;
}

BOTH_SIDES(a_buffer_that_is_used_again_is_registered_once)
{
    struct side side = meet_warm(other, NULL);
    const size_t lengths[] = {33 * KIB, MIB};
    for (int i = 0; i < 2; i++) {
        char *buffer = malloc(lengths[i]);
        for (int round = 0; round < 2; round++)
            pass_buffer(side, buffer, lengths[i], round);
        assert_in_range(adapter_counts.relaxed_registrations, 1, 2);
        adapter_counts = (struct adapter_counts){0};
        for (int round = 0; round < 10; round++)
            pass_buffer(side, buffer, lengths[i], round);
        assert_int_equal(adapter_counts.registrations, 0);
        assert_in_range(adapter_counts.requests, 10, 40);
        free(buffer);
    }
    part(side);
}

static void replace_pages(char *buffer, int way)
{
    size_t page = 4096;
    pid_t child;
    switch (way) {
    case 0:
        assert_ptr_equal(map(buffer, LENGTH), buffer);
        break;
    case 1:
        assert_int_equal(syscall(SYS_munmap, buffer + LENGTH - page, page), 0);
        assert_ptr_equal(map(buffer + LENGTH - page, page), buffer + LENGTH - page);
        break;
    case 2:
        assert_int_equal(syscall(SYS_madvise, buffer + page, page, MADV_DONTNEED), 0);
        break;
    case 3:
        assert_int_equal(
            syscall(SYS_mremap, map(NULL, LENGTH), LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, buffer),
            buffer);
        break;
    default: /* a write after a fork could move the parent to a new page */
        if ((child = fork()) == 0)
            pause();
        memset(buffer, 0, LENGTH);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
}

static void replace_in_every_way(struct side side)
{
    char *buffer = map(NULL, LENGTH);
    for (int way = 0; way < 5; way++) {
        for (int round = 0; round < 2; round++)
            pass_buffer(side, buffer, LENGTH, 2 * way + round);
        replace_pages(buffer, way);
    }
    pass_buffer(side, buffer, LENGTH, 99);
    assert_in_range(adapter_counts.requests, 1, 11 * 4); /* copies would take 16 each */
    munmap(buffer, LENGTH);
    part(side);
}

BOTH_SIDES(memory_that_is_replaced_by_raw_system_calls_is_never_stale)
{
    replace_in_every_way(meet_warm(other, NULL));
}

BOTH_SIDES(the_same_holds_with_no_thread_to_watch_it)
{
    replace_in_every_way(meet_warm(other, SETTINGS(NO_THREAD)));
}

BOTH_SIDES(the_cache_keeps_within_the_memlock_limit)
{
    enum { BUFFERS = 24 };
    if (!other->pid)
        limit_memlock(4 * MIB);
    struct side side = meet_warm(other, NULL);
    char *memory = map(NULL, BUFFERS * LENGTH);
    for (size_t i = 0; i < BUFFERS; i++)
        pass_buffer(side, memory + i * LENGTH, LENGTH, i);
    assert_in_range(adapter_counts.requests, 1, BUFFERS * 4);
    if (!other->pid)
        shell("awk '/VmPin/ { exit $2 > 2600 }' /proc/%d/status", getpid());
    munmap(memory, BUFFERS * LENGTH);
    part(side);
}

BOTH_SIDES(a_forked_child_can_read_a_buffer_that_is_being_sent)
{
    struct side side = meet_warm(other, NULL);
    if (is_parent(side)) {
        char *buffer = map(NULL, MIB);
        pattern_fill(buffer, MIB, 1);
        int posted = tp_send(side.peer, buffer, MIB, 1, 0, 0, NULL), status;
        assert_int_equal(adapter_counts.readable_registrations, 1);
        pid_t child = fork();
        if (child == 0)
            _exit(((volatile char *)buffer)[MIB / 2] & 0);
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        signal_step(other);
        finish(side.endpoint, posted);
        munmap(buffer, MIB);
    } else {
        serve_until_step(other, side.endpoint);
        receive_pattern(side.endpoint, side.peer, MIB, 1);
    }
    part(side);
}

BOTH_SIDES(a_put_and_a_get_complete_while_the_target_is_stopped)
{
    static char memory[LENGTH];
    struct side side = meet(other, NULL);
    tp_region *region;
    tp_region_spec spec = {sizeof spec, memory, LENGTH,
                           TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY | TP_DIRECT_ACCESS, .key = KEY};
    if (!is_parent(side)) {
        assert_status(tp_register(side.endpoint, &spec, &region), TP_OK);
        signal_step(other);
        serve_until_step(other, side.endpoint);
        assert_pattern(memory, LENGTH, LENGTH);
    } else {
        await_step(other);
        finish(side.endpoint, tp_get(side.peer, memory, 8, KEY, 0, 0, NULL));
        child_stop(other);
        for (size_t length = 8; length <= LENGTH; length *= 32) {
            pattern_fill(memory, length, length);
            finish(side.endpoint, tp_put(side.peer, memory, length, KEY, 0, 0, 0, NULL));
            finish(side.endpoint, tp_flush(side.peer, 0, NULL));
            memset(memory, 0, length);
            finish(side.endpoint, tp_get(side.peer, memory, length, KEY, 0, 0, NULL));
            assert_pattern(memory, length, length);
        }
        kill(other->pid, SIGCONT);
        signal_step(other);
    }
    part(side);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        support_test(a_buffer_that_is_used_again_is_registered_once),
        support_test(memory_that_is_replaced_by_raw_system_calls_is_never_stale),
        support_test(the_same_holds_with_no_thread_to_watch_it),
        support_test(the_cache_keeps_within_the_memlock_limit),
        support_test(a_forked_child_can_read_a_buffer_that_is_being_sent),
        support_test(a_put_and_a_get_complete_while_the_target_is_stopped),
    };
    provider = "verbs-ucm";
    return run_tests_matching(tests, argc, argv);
}
