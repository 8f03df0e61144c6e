/* Memory that has changed its pages is never reported as unchanged. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory_watch.h"
#include "tests/support/user.h"

enum { SIZE = 4 * MIB, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, READ_WRITE = PROT_READ | PROT_WRITE };

static char *map(int flags, int fd)
{
    char *memory = mmap(NULL, SIZE, READ_WRITE, flags, fd, 0);
    assert_true(memory != MAP_FAILED);
    return memset(memory, 1, SIZE);
}

enum { WAYS = 6 };

/* The kernel reports neither of these calls. */
static void attach_segment(char *page, bool detach)
{
    int segment = shmget(IPC_PRIVATE, 65536, 0600);
    void *attached = shmat(segment, page, SHM_REMAP);
    shmctl(segment, IPC_RMID, NULL);
    assert_ptr_equal(attached, page);
    if (detach) {
        shmdt(page);
        assert_ptr_equal(mmap(page, 65536, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), page);
        assert_true(memory_watch(page, 100) != 0);
    }
}

static void change(int way, char *page)
{
    if (way == 0)
        syscall(SYS_mmap, page, 65536, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0);
    else if (way == 1)
        syscall(SYS_munmap, page, 65536);
    else if (way == 2)
        syscall(SYS_madvise, page, 65536, MADV_DONTNEED);
    else if (way >= 4)
        attach_segment(page, way == 5);
    else
        syscall(SYS_mremap, page, 65536, 65536, MREMAP_MAYMOVE | MREMAP_FIXED, map(ANONYMOUS, -1));
}

static void every_way_to_lose_a_page_is_seen_and_no_other(void)
{
    memory_watch_join();
    for (int round = 0; round < 40; round++) {
        char *memory = map(ANONYMOUS, -1);
        uint64_t version = memory_watch(memory + MIB, MIB), neighbours = version;
        assert_true(version != 0);
        memset(memory, 2, SIZE);
        assert_true(memory_unchanged(&version, memory + MIB, MIB));
        change(round % WAYS, memory + MIB + MIB / 2);
        assert_false(memory_unchanged(&version, memory + MIB, MIB));
        assert_true(memory_unchanged(&neighbours, memory + MIB, 100));
        munmap(memory, SIZE);
    }
    memory_watch_leave();
}

static void a_change_is_not_forgotten_behind_thousands_more(void)
{
    memory_watch_join();
    char *memory = map(ANONYMOUS, -1);
    uint64_t version = memory_watch(memory, MIB);
    for (int i = 0; i < 3000; i++)
        madvise(memory + (i ? 2 * MIB : 0), 65536, MADV_DONTNEED);
    assert_false(memory_unchanged(&version, memory, MIB));
    memory_watch_leave();
}

static void a_heap_that_has_grown_is_still_watched(void)
{
    memory_watch_join();
    char *start = sbrk(MIB);
    assert_true(memory_watch(memset(start, 1, MIB), MIB) != 0);
    char *more = memset(sbrk(MIB), 1, MIB);
    uint64_t version = memory_watch(more + MIB / 2, MIB / 2);
    assert_true(version && memory_unchanged(&version, more + MIB / 2, MIB / 2));
    memory_watch_leave();
}

static void shared_memory_is_not_watched(void)
{
    int file = memfd_create("shared", 0);
    assert_int_equal(ftruncate(file, SIZE), 0);
    memory_watch_join();
    assert_int_equal(memory_watch(map(MAP_SHARED, file), MIB), 0);
    assert_int_equal(memory_watch(map(MAP_PRIVATE, file), MIB), 0);
    assert_int_equal(memory_watch(map(MAP_SHARED | MAP_ANONYMOUS, -1), MIB), 0);
    memory_watch_leave();
}

static void unmap_in_child(struct child *parent, void *memory)
{
    (void)parent;
    assert_int_equal(munmap(memory, SIZE), 0);
}

static void the_program_does_not_notice(void)
{
    int descriptors = count_descriptors(0);
    memory_watch_join();
    char *memory = map(ANONYMOUS, -1), *kept = map(ANONYMOUS, -1);
    assert_true(memory_watch(memory + MIB, MIB) && memory_watch(kept, MIB));
    assert_true(mremap(memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE) != MAP_FAILED);
    child_join(child_start(NULL, unmap_in_child, kept));
    memory_watch_leave();
    assert_int_equal(munmap(kept, SIZE), 0);
    assert_in_range(count_descriptors(0), descriptors,
                    descriptors + 1); /* the harness keeps one for the child */
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        user_test(every_way_to_lose_a_page_is_seen_and_no_other, "shm", "on"),
        user_test(a_change_is_not_forgotten_behind_thousands_more, "shm", "on"),
        user_test(a_heap_that_has_grown_is_still_watched, "shm", "on"),
        user_test(shared_memory_is_not_watched, "shm", "on"),
        user_test(the_program_does_not_notice, "shm", "on"),
    };
    return run_tests_matching(tests, argc, argv);
}
