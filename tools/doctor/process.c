/* What this process inherits, and so a job would: limits, CPUs and the right to read a peer's memory. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "doctor.h"

enum {
    CPUS_MAX = 16384, /* a plain cpu_set_t stops at 1024 */
    MEMLOCK_CRIPPLING = 4 << 20,
    MEMLOCK_AMPLE = 1 << 30,
    DESCRIPTORS_CRIPPLING = 1024,
    DESCRIPTORS_AMPLE = 8192
};

void examine_memlock(struct doctor *doctor)
{
    static const char remedy[] =
        "raise it: ulimit -l unlimited; \"* - memlock unlimited\" in /etc/security/limits.conf; "
        "LimitMEMLOCK=infinity for the launcher's service; --ulimit memlock=-1 for a container";
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    uintmax_t kib = limit.rlim_cur / 1024;
    if (limit.rlim_cur == RLIM_INFINITY)
        passed(doctor, "locked memory is unlimited");
    else if (limit.rlim_cur < MEMLOCK_CRIPPLING)
        finding(
            doctor, PROBLEM, remedy,
            "the memlock limit is %ju KiB, too little for an RDMA adapter's buffers, here or on a node that "
            "inherits it",
            kib);
    else if (limit.rlim_cur < MEMLOCK_AMPLE && has_rdma_device())
        finding(doctor, PROBLEM, remedy,
                "the memlock limit is %ju KiB, so once that much is in use, large messages are copied "
                "instead of sent by RDMA",
                kib);
    else
        passed(doctor, "the limit on locked memory, %ju KiB, is enough for this host's devices", kib);
}

void examine_descriptors(struct doctor *doctor)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur >= DESCRIPTORS_AMPLE)
        passed(doctor, "a process may open %ju", (uintmax_t)limit.rlim_cur);
    else
        finding(doctor, limit.rlim_cur < DESCRIPTORS_CRIPPLING ? PROBLEM : NOTE,
                "raise it: ulimit -n 65536; \"* - nofile 65536\" in /etc/security/limits.conf; "
                "LimitNOFILE=65536 for the launcher's service",
                "the limit on open file descriptors is %ju (hard limit %ju), so a rank that talks to more "
                "peers than that keeps closing and reopening links, which is slow",
                (uintmax_t)limit.rlim_cur, (uintmax_t)limit.rlim_max);
}

struct cpus {
    cpu_set_t sets[CPUS_MAX / CPU_SETSIZE];
};

static struct cpus allowed_cpus(void)
{
    struct cpus cpus = {0};
    sched_getaffinity(0, sizeof cpus, cpus.sets);
    return cpus;
}

bool may_run_on(const char *cpu_list)
{
    struct cpus cpus = allowed_cpus();
    for (char *end;; cpu_list = end + 1) {
        size_t first = strtoul(cpu_list, &end, 10), last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (size_t cpu = first; cpu <= last && cpu < CPUS_MAX; cpu++) {
            if (CPU_ISSET_S(cpu, sizeof cpus, cpus.sets))
                return true;
        }
        if (*end != ',')
            return false;
    }
}

/* What follows `key` on the first line of a file that has it, or "". */
static char *read_after(char value[LINE_SIZE], const char *path, const char *key)
{
    FILE *stream = fopen(path, "re");
    const char *found = NULL;
    char line[LINE_SIZE];
    while (stream && !found && fgets(line, sizeof line, stream))
        found = strstr(line, key);
    if (stream)
        fclose(stream);
    found = found ? found + strlen(key) : "";
    snprintf(value, LINE_SIZE, "%.*s", (int)strcspn(found, "\n"), found);
    return value;
}

/* In CPUs; 0 if this cgroup, of either version, has none. */
static double quota_of(const char *folder)
{
    char line[LINE_SIZE], *rest;
    double quota = strtod(read_line(line, folder, "cpu.max"), &rest), period = strtod(rest, NULL);
    if (!*line) {
        quota = strtod(read_line(line, folder, "cpu.cfs_quota_us"), NULL);
        period = strtod(read_line(line, folder, "cpu.cfs_period_us"), NULL);
    }
    return quota > 0 && period > 0 ? quota / period : 0;
}

/* The least quota of this process's cgroup and those above it. */
static double cpu_quota(void)
{
    static const char *const hierarchies[][2] = {
        {"0::", "/sys/fs/cgroup"}, {":cpu,cpuacct:", "/sys/fs/cgroup/cpu"}, {":cpu:", "/sys/fs/cgroup/cpu"}};
    double least = 0;
    for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++) {
        char group[LINE_SIZE], folder[2 * LINE_SIZE];
        snprintf(folder, sizeof folder, "%s%s", hierarchies[i][1],
                 read_after(group, "/proc/self/cgroup", hierarchies[i][0]));
        for (; strlen(folder) >= strlen(hierarchies[i][1]); *strrchr(folder, '/') = '\0') {
            double quota = quota_of(folder);
            least = quota > 0 && (least == 0 || quota < least) ? quota : least;
        }
    }
    return least;
}

void examine_cpus(struct doctor *doctor)
{
    struct cpus cpus = allowed_cpus();
    int allowed = CPU_COUNT_S(sizeof cpus, cpus.sets);
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    char list[LINE_SIZE];
    read_after(list, "/proc/self/status", "Cpus_allowed_list:\t");
    if (allowed < online)
        finding(doctor, NOTE,
                "start no more ranks here than that, or widen the cpuset (taskset, the launcher's binding, "
                "the container's --cpuset-cpus)",
                "the cpuset allows %d of the %ld CPUs (%s); ranks beyond that take turns", allowed, online,
                list);
    else
        passed(doctor, "all %d are allowed (%s)", allowed, list);
    double quota = cpu_quota();
    if (quota > 0 && quota < allowed)
        finding(
            doctor, PROBLEM,
            "start no more ranks than the quota, or replace it with a cpuset (--cpuset-cpus, not --cpus)",
            "the cgroup's CPU quota is %.3g CPUs, but %d are allowed: ranks that poll use it up, and then "
            "all of them are stopped for the rest of the period",
            quota, allowed);
}

/* Returns 0 or an errno. A child reads its parent, which Yama treats as it does one rank reading another. */
static int try_cross_memory_attach(void)
{
    char original = 1, copy;
    int status;
    signal(SIGCHLD, SIG_DFL); /* if the caller ignored it, there would be no status to wait for */
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* a seccomp filter may kill it */
        struct iovec here = {&copy, 1}, there = {&original, 1};
        _exit(process_vm_readv(parent, &here, 1, &there, 1, 0) == 1 ? 0 : errno);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

void examine_cross_memory_attach(struct doctor *doctor)
{
    char scope[LINE_SIZE];
    int error = try_cross_memory_attach();
    bool yama = strtol(read_line(scope, "/proc/sys/kernel/yama", "ptrace_scope"), NULL, 10) > 0;
    if (error == 0)
        passed(doctor, "one rank may read another's memory");
    else
        finding(doctor, NOTE,
                yama ? "sysctl kernel.yama.ptrace_scope=0, or where it is 1, TRANSPORT_SHM_PTRACER=on; in a "
                       "container, also --cap-add SYS_PTRACE"
                     : "allow process_vm_readv in the seccomp profile; for a container, --cap-add SYS_PTRACE",
                "cross-memory attach (process_vm_readv) is refused: %s; shm then copies large messages twice",
                strerror(error));
}
