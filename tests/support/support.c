#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

static double read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double seconds_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

double deadline(void)
{
    return seconds_now() + PATIENCE_MS / 1e3;
}

double cpu_seconds(void)
{
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

void sleep_ms(unsigned milliseconds)
{
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

void shell(const char *format, ...)
{
    FORMAT_ARGUMENTS(command, format);
    if (system(command) != 0)
        fail_msg("this command failed: %s", command);
}

int count_descriptors(pid_t pid)
{
    char path[32] = "/proc/self/fd";
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    assert_non_null(folder);
    int count = pid ? 0 : -1;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    if (folder)
        closedir(folder);
    return count;
}

unsigned limit_descriptors(int spare)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = spare < 0 ? limit.rlim_max : 0;
    while (spare >= 0 && (fcntl((int)limit.rlim_cur, F_GETFD) >= 0 || spare-- > 0))
        limit.rlim_cur++;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    return limit.rlim_cur;
}

extern size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

/* A sanitizer's own memory would swamp what is resident, so its count of the heap stands in for that. */
long resident_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    long total =
        __sanitizer_get_current_allocated_bytes ? (long)__sanitizer_get_current_allocated_bytes() : 0;
    assert_non_null(status);
    for (char line[256]; fgets(line, sizeof line, status);) {
        if (strstr(line, "RssShmem:") ||
            (strstr(line, "RssAnon:") && !__sanitizer_get_current_allocated_bytes))
            total += strtol(strchr(line, ':') + 1, NULL, 10) * 1024;
    }
    fclose(status);
    return total;
}

long resident_after_trim(void)
{
    malloc_trim(0);
    return resident_bytes();
}

long heap_bytes(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return (long)__sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

void *map_shared(size_t length)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(memory != MAP_FAILED);
    return memory;
}

void refuse_system_call(int number, int error)
{
    filter_system_call(number, SECCOMP_RET_ERRNO | error);
}

void filter_system_call(int number, unsigned action)
{
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 1, 0),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                  BPF_STMT(BPF_RET | BPF_K, action)};
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

void drop_root(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    assert_int_equal(syscall(SYS_capset, &header, none), 0);
}

static uint64_t pattern_word(size_t offset, uint64_t seed)
{
    uint64_t word = (offset + 1) * 0x9e3779b97f4a7c15 + seed * 0xbf58476d1ce4e5b9;
    return word ^ word >> 29;
}

void pattern_fill(void *bytes, size_t length, uint64_t seed)
{
    size_t offset = 0;
    uint64_t word;
    for (; word = pattern_word(offset, seed), length - offset >= sizeof word; offset += sizeof word)
        memcpy((char *)bytes + offset, &word, sizeof word);
    if (offset < length)
        memcpy((char *)bytes + offset, &word, length - offset);
}

void assert_pattern(const void *bytes, size_t length, uint64_t seed)
{
    size_t offset = 0;
    uint64_t word;
    while (word = pattern_word(offset, seed),
           length - offset > sizeof word && memcmp((const char *)bytes + offset, &word, sizeof word) == 0)
        offset += sizeof word;
    if (length - offset > sizeof word ||
        (length && memcmp((const char *)bytes + offset, &word, length - offset) != 0))
        fail_msg("the payload of %zu bytes with seed %ju is wrong near byte %zu", length, (uintmax_t)seed,
                 offset);
}

static int real_stderr = -1;
static pid_t capturer;

void capture_begin(void)
{
    int file = memfd_create("stderr", MFD_CLOEXEC);
    real_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    capturer = getpid();
    assert_int_equal(fcntl(file, F_SETFL, O_APPEND), 0);
    assert_int_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
}

const char *captured_so_far(void)
{
    static char text[1 << 16];
    ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    assert_true(length >= 0);
    text[length] = '\0';
    return text;
}

const char *capture_end(void)
{
    capturer = 0;
    const char *text = captured_so_far();
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    return text;
}

void capture_abandon(void)
{
    if (capturer == getpid())
        fputs(capture_end(), stderr);
}

int count_occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

void assert_contains_at(const char *text, const char *part, const char *file, int line)
{
    if (text && strstr(text, part))
        return;
    print_error("\"%s\" is not in \"%s\"\n", part, text ? text : "(null)");
    _fail(file, line);
}

int support_teardown(void **state)
{
    (void)state;
    capture_abandon();
    children_kill();
    nodes_remove();
    return 0;
}

int choose_provider(void **state)
{
    return setenv("TRANSPORT_PROVIDERS", *state, 1);
}

int forget_provider(void **state)
{
    unsetenv("TRANSPORT_PROVIDERS");
    return support_teardown(state);
}
