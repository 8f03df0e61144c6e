#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "internal.h"

enum { CHILDREN_MAX = 256 };

static struct child children[CHILDREN_MAX];

static bool becomes_readable(int fd, int timeout_ms)
{
    int count;
    while ((count = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms)) < 0 &&
           errno == EINTR) {
    }
    return count > 0;
}

static void exit_as_failed(int signal_number)
{
    (void)signal_number;
    capture_abandon();   // NOLINT(bugprone-signal-handler): abort() is called from ordinary code
    fputc('\n', stderr); // NOLINT(bugprone-signal-handler)
    _exit(EXIT_FAILURE);
}

static void become_child(int socket, child_main *run, void *argument)
{
    /* A failed assertion or a crash must end this process, not go on to the parent's next test. */
    static const int caught_by_cmocka[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
    for (size_t i = 0; i < sizeof caught_by_cmocka / sizeof *caught_by_cmocka; i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    signal(SIGABRT, exit_as_failed);
    setvbuf(stdout, NULL, _IONBF, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    for (struct child *sibling = children; sibling < children + CHILDREN_MAX; sibling++)
        if (sibling->pid)
            close(sibling->socket);
    memset(children, 0, sizeof children);
    run(&(struct child){.socket = socket}, argument);
    _exit(EXIT_SUCCESS);
}

struct child *child_start(struct node *node, child_main *run, void *argument)
{
    struct child *child = children;
    while (child->pid)
        assert_true(++child < children + CHILDREN_MAX);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    fflush(NULL);
    pid_t pid = node ? node_fork(node) : fork();
    assert_true(pid >= 0);
    close(ends[pid ? 1 : 0]);
    if (pid == 0)
        become_child(ends[1], run, argument);
    *child = (struct child){.pid = pid, .socket = ends[0]};
    return child;
}

static int reap(struct child *child)
{
    int status = 0;
    while (waitpid(child->pid, &status, 0) < 0 && errno == EINTR) {
    }
    close(child->socket);
    child->pid = 0;
    return status;
}

void child_join(struct child *child)
{
    child_join_within(child, PATIENCE_MS);
}

void child_join_within(struct child *child, int timeout_ms)
{
    int process = (int)syscall(SYS_pidfd_open, child->pid, 0);
    bool ended = becomes_readable(process, timeout_ms);
    close(process);
    if (!ended)
        fail_msg("a child has not ended in time");
    int status = reap(child);
    if (WIFSIGNALED(status))
        fail_msg("a child was ended by a signal: %s", strsignal(WTERMSIG(status)));
    if (status != 0)
        fail_msg("a child failed, with status %d", WEXITSTATUS(status));
}

void child_stop(struct child *child)
{
    assert_int_equal(kill(child->pid, SIGSTOP), 0);
    assert_int_equal(waitpid(child->pid, NULL, WUNTRACED), child->pid);
}

void child_kill(struct child *child)
{
    assert_true(child->pid > 0);
    kill(child->pid, SIGKILL);
    reap(child);
}

void children_kill(void)
{
    for (struct child *child = children; child < children + CHILDREN_MAX; child++)
        if (child->pid)
            child_kill(child);
}

void tell(struct child *other, const void *bytes, size_t length)
{
    if (send(other->socket, bytes, length, MSG_NOSIGNAL) != (ssize_t)length)
        fail_msg("the other process is gone");
}

void hear(struct child *other, void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        if (!becomes_readable(other->socket, PATIENCE_MS))
            fail_msg("the other process has said nothing in time");
        ssize_t count = recv(other->socket, (char *)bytes + done, length - done, 0);
        if (count <= 0)
            fail_msg("the other process is gone");
        done += count;
    }
}

bool has_told(struct child *other)
{
    return becomes_readable(other->socket, 0);
}

void signal_step(struct child *other)
{
    tell(other, "", 1);
}

void await_step(struct child *other)
{
    char step;
    hear(other, &step, 1);
}
