#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "internal.h"

#define SCRIPT SOURCE_DIR "/tests/support/nodes"

enum {
    NODES_MAX = 250,
    NAMESPACES = CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWPID
};

struct node {
    int number;
    pid_t init; /* its first process, which holds the namespaces */
};

static struct node nodes[NODES_MAX + 1];

/* Runs `prepare` in an intermediate process, which then forks and exits. An ordinary user could not return to
 * the original PID namespace, so the test's own process never leaves it. */
static pid_t fork_after(bool (*prepare)(const struct node *), const struct node *node)
{
    int report[2], adopted[2];
    assert_int_equal(pipe2(report, O_CLOEXEC), 0);
    assert_int_equal(pipe2(adopted, O_CLOEXEC), 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t between = fork(), pid = -1;
    if (between == 0) {
        pid = prepare(node) ? fork() : -1;
        if (pid != 0)
            _exit(write(report[1], &pid, sizeof pid) < 0);
    } else if (between < 0 || waitpid(between, NULL, 0) < 0 || read(report[0], &pid, sizeof pid) < 0) {
        pid = -1;
    }
    close(report[0]);
    close(report[1]);
    close(adopted[1]);
    /* The new process asks to die with its parent, which must by then be the test. */
    char nothing;
    if (pid == 0 && read(adopted[0], &nothing, 1) != 0)
        _exit(EXIT_FAILURE);
    close(adopted[0]);
    return pid;
}

static bool make_namespaces(const struct node *node)
{
    (void)node;
    return unshare(NAMESPACES) == 0;
}

static bool enter_namespaces(const struct node *node)
{
    int process = (int)syscall(SYS_pidfd_open, node->init, 0);
    char path[4096];
    /* Entering a mount namespace goes to its root, which in a chroot is not the node's. */
    snprintf(path, sizeof path, "/proc/%d/root", node->init);
    int root = open(path, O_PATH | O_CLOEXEC);
    bool entered = getcwd(path, sizeof path) && setns(process, NAMESPACES) == 0 && fchdir(root) == 0 &&
                   chroot(".") == 0 && chdir(path) == 0;
    close(root);
    close(process);
    return entered;
}

pid_t node_fork(struct node *node)
{
    return fork_after(enter_namespaces, node);
}

struct node *node_create(int number)
{
    assert_in_range(number, 1, NODES_MAX);
    struct node *node = &nodes[number];
    pid_t init = fork_after(make_namespaces, node);
    assert_true(init >= 0);
    if (init == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGCHLD, SIG_IGN);
        close_range(0, ~0U, 0);
        for (;;)
            pause();
    }
    *node = (struct node){number, init};
    shell("'%s' --furnish %d %d", SCRIPT, number, init);
    return node;
}

void node_shell(struct node *node, const char *format, ...)
{
    FORMAT_ARGUMENTS(command, format);
    assert_int_equal(setenv("NODE_COMMAND", command, 1), 0);
    shell("nsenter --target %d --root --net --mount --uts --ipc sh -ec \"$NODE_COMMAND\"", node->init);
}

void node_add_link(struct node *node, const char *name)
{
    shell("ip link add %s type veth peer name %s netns %d", name, name, node->init);
}

void node_set_connected(struct node *node, bool connected)
{
    shell("ip link set node%d %s", node->number, connected ? "master switch" : "nomaster");
}

void nodes_remove(void)
{
    bool any = false;
    for (struct node *node = nodes; node <= nodes + NODES_MAX; node++) {
        if (!node->init)
            continue;
        /* The kernel removes a namespace's devices only later, and the next test wants the name. */
        shell("ip link delete node%d", node->number);
        kill(node->init, SIGKILL);
        waitpid(node->init, NULL, 0);
        node->init = 0;
        any = true;
    }
    if (any)
        shell("ip link delete switch");
}
