/* A harness for cmocka tests with several processes. A helper that cannot do its job fails the test, and
 * none waits for longer than PATIENCE_MS. See also endpoint.h. */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

enum { PATIENCE_MS = 30000 };

/* ---- Small things ---- */

double seconds_now(void);
/* For waiting in a loop: for (double end = deadline(); !done; assert_before(end)) */
double deadline(void);
#define assert_before(end) assert_true(seconds_now() < (end))
/* The CPU time that this process has used. */
double cpu_seconds(void);
void sleep_ms(unsigned milliseconds);

/* Runs a shell command, which must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* How many descriptors a process has open; 0 is this one. */
int count_descriptors(pid_t pid);

/* Lowers this process's soft limit so that it can open just `spare` more descriptors, and returns the
 * limit. With a negative `spare`, raises it to the hard limit. */
unsigned limit_descriptors(int spare);

/* This process's resident heap and shared memory. The second first returns free heap to the kernel, so
 * that what earlier tests freed hides no growth. */
long resident_bytes(void);
long resident_after_trim(void);

/* What this process has allocated and not freed. */
long heap_bytes(void);

/* Zeroed memory that children started afterwards share with this process. */
void *map_shared(size_t length);

/* From now on that system call fails with `error`, as in a sandbox. */
void refuse_system_call(int number, int error);
/* The same with any SECCOMP_RET_ action. */
void filter_system_call(int number, unsigned action);

/* Gives up every capability. It stays the same user, since another might not see the build tree. */
void drop_root(void);

/* Bytes that depend on the seed and on their offset. */
void pattern_fill(void *bytes, size_t length, uint64_t seed);
void assert_pattern(const void *bytes, size_t length, uint64_t seed);

/* Diverts this process's stderr, until capture_end() returns what was written. The text lasts until
 * the next capture_end(). */
void capture_begin(void);
const char *capture_end(void);
/* The same text, while the capture goes on. */
const char *captured_so_far(void);

int count_occurrences(const char *text, const char *part);
#define assert_contains(text, part) assert_contains_at(text, part, __FILE__, __LINE__)
void assert_contains_at(const char *text, const char *part, const char *file, int line);

/* ---- Nodes ----
 *
 * A node is a set of network, mount, UTS, IPC and PID namespaces, with its own /proc, /sys and /dev/shm.
 * Node N (1 to 250) is the host "nodeN". Its eth0 has 10.77.0.N/24, and is joined by the veth "nodeN" to
 * the bridge "switch" in the test's own namespace, which has 10.77.0.254. */

struct node;

struct node *node_create(int number);
/* Runs a shell command there, which must succeed. */
void node_shell(struct node *node, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* With false, the switch silently drops all that the node sends or is sent. */
void node_set_connected(struct node *node, bool connected);

/* Adds a veth pair between this process and the node. Both ends have the name, and are down. */
void node_add_link(struct node *node, const char *name);

/* ---- Children ----
 *
 * A child runs a function, in which cmocka's assertions work: a failed one fails child_join(). It dies
 * with its parent. The parent and the child each hold a `struct child` to talk to the other. */

struct child {
    pid_t pid; /* of the child; 0 in the child itself */
    int socket;
};

typedef void child_main(struct child *parent, void *argument);

/* `node` may be NULL, for this one. The first child in each node has the same process ID there. */
struct child *child_start(struct node *node, child_main *run, void *argument);
/* Waits for the child, which must have succeeded. */
void child_join(struct child *child);
void child_join_within(struct child *child, int timeout_ms);
/* Sends SIGSTOP, and waits until the child has stopped. */
void child_stop(struct child *child);
/* Sends SIGKILL, and waits until the child is gone. */
void child_kill(struct child *child);

void tell(struct child *other, const void *bytes, size_t length);
void hear(struct child *other, void *bytes, size_t length);
/* Whether hear() would not have to wait. */
bool has_told(struct child *other);
/* One side's signal_step() ends the other's await_step(). */
void signal_step(struct child *other);
void await_step(struct child *other);

/* A cmocka teardown: kills the children that are left, removes the nodes and ends a capture. */
int support_teardown(void **state);
#define support_test(function) cmocka_unit_test_teardown(function, support_teardown)

/* Runs the tests whose names match the program's argument, such as "*on shm*", or else all. */
#define run_tests_matching(tests, argc, argv)                                                                \
    (cmocka_set_test_filter((argc) > 1 ? (argv)[1] : "*"), cmocka_run_group_tests(tests, NULL, NULL))

/* Lists a test twice. Its state is the provider's name, and TRANSPORT_PROVIDERS says the same. */
#define on_shm_and_sockets(function) on_provider(function, "shm"), on_provider(function, "sockets")
#define on_provider(function, name)                                                                          \
    {                                                                                                        \
#function " on " name, function, choose_provider, forget_provider, name                              \
    }
int choose_provider(void **state);
int forget_provider(void **state);

#endif
