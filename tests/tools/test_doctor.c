/* Each of doctor's findings, on a host made up to have the fault. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/bare_host.h"

/* The exit status may also reflect this machine's own limits, so only a problem's is asserted. */
static const struct outcome *doctor(const char *before)
{
    return run(0, "%s transportctl doctor --json; echo $? > status", before);
}

static void assert_finding(const char *severity, const char *message, const char *remedy)
{
    const json_t *finding = reported("findings", "message", message);
    assert_string_equal(text_of(finding, "severity"), severity);
    assert_contains(text_of(finding, "remedy"), remedy);
    if (strcmp(severity, "problem") == 0)
        shell("grep -qx 1 status");
}

static void a_sound_host_has_no_problem_but_those_of_its_limits(void **state)
{
    (void)state;
    write_stale_dat_conf(62);
    const json_t *findings = json_object_get(doctor("")->json, "findings");
    int problems = 0;
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (strcmp(text_of(finding, "severity"), "problem") == 0) {
            assert_contains("memlock descriptors", text_of(finding, "subject"));
            problems = 1;
        }
    }
    assert_contains(run(problems, "transportctl doctor")->out,
                    "ok       configuration: a job would use shm, sockets");
}

static void small_limits_are_named(void **state)
{
    (void)state;
    doctor("prlimit --memlock=65536 --nofile=256");
    assert_finding("problem", "the memlock limit is 64 KiB", "ulimit -l unlimited");
    assert_finding("problem", "descriptors is 256", "ulimit -n");
    const char *out = run(1, "prlimit --memlock=0 transportctl doctor")->out;
    assert_contains(out, "problem  memlock: the memlock limit is 0 KiB");
    assert_contains(out, "         remedy: raise it");
}

static void a_cpuset_without_cpu_0_works_and_is_named(void **state)
{
    (void)state;
    cpu_set_t cpus;
    assert_int_equal(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    int last = CPU_SETSIZE - 1;
    while (!CPU_ISSET(last, &cpus))
        last--;
    if (last == 0) {
        print_message("there is no CPU but 0 to run on\n");
        skip();
    }
    char taskset[32], near[64];
    snprintf(taskset, sizeof taskset, "taskset -c %d", last);
    assert_string_equal(run(0, "%s " JOB, taskset)->err, "");
    add_rdma_device("far0", "4: ACTIVE");
    add_rdma_device("near0", "4: ACTIVE");
    write_file("/sys/class/infiniband/far0/device/local_cpulist", "0,2000-2431\n");
    snprintf(near, sizeof near, "3000,1-%d\n", last);
    write_file("/sys/class/infiniband/near0/device/local_cpulist", near);
    assert_lacks(doctor(taskset)->out, "near0 is attached");
    assert_finding("note", "the cpuset allows 1 of", "widen the cpuset");
    assert_finding("note", "far0 is attached to CPUs 0,2000-2431", "bind the ranks");
}

static void a_cpu_quota_is_named(void **state)
{
    (void)state;
    write_file("/sys/fs/cgroup/cpu.max", "max 100000\n");
    assert_lacks(doctor("")->out, "quota");
    write_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "75000\n");
    write_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    doctor("");
    assert_finding("problem", "CPU quota is 0.75 CPUs", "cpuset");
    write_file("/sys/fs/cgroup/cpu.max", "50000 100000\n");
    doctor("");
    assert_finding("problem", "CPU quota is 0.5 CPUs", "cpuset");
}

static void examine_without_process_vm_readv(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    doctor("");
    assert_finding("note", "cross-memory attach (process_vm_readv) is refused", "SYS_PTRACE");
}

static void refused_cross_memory_attach_is_named(void **state)
{
    (void)state;
    child_join(child_start(NULL, examine_without_process_vm_readv, NULL));
}

static void adapters_and_their_libraries_are_examined(void **state)
{
    (void)state;
    add_rdma_device("down0", "1: DOWN");
    doctor("");
    assert_finding("problem", "down0 port 1 is DOWN (physically Polling)", "cable");
    add_rdma_device("good0", "4: ACTIVE");
    write_file("/sys/class/infiniband/good0/ports/2/state", "1: DOWN");
    add_rdma_device("init0", "2: INIT");
    write_file("/sys/class/infiniband_verbs/uverbs3/ibdev", "good0\n");
    write_file("/sys/bus/pci/devices/0000:5e:00.0/class", "0x020700\n");
    write_file("/dev/mic/scif", "");
    write_file("/sys/class/infiniband/efa0/node_type", "7: unspecified\n");
    doctor("");
    assert_finding("problem", "cannot drive efa0", "own transport");
    reported("passed", "message", "good0 port 1 is active: InfiniBand, 100 Gb/sec");
    assert_finding("note", "good0 port 2 is DOWN", "cable");
    assert_finding("note", "down0 port 1 is DOWN", "cable");
    assert_finding("problem", "init0 port 1 is INIT", "subnet manager");
    assert_finding("problem", "good0 needs /dev/infiniband/uverbs3", "modprobe ib_uverbs");
    assert_finding("problem", "/dev/infiniband/rdma_cm", "modprobe rdma_ucm");
    assert_finding("problem", "0000:5e:00.0 has no RDMA device", "kernel driver");
    assert_finding("problem", "libibverbs does not list good0", "ibverbs-providers");
    write_file("lib/libscif.so.0", "damaged");
    doctor("LD_LIBRARY_PATH=lib");
    assert_finding("problem", "needs libscif.so.0", "install libscif");
}

static void suspect_interfaces_are_named(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up");
    doctor("");
    assert_finding("note", "no interface but the loopback", "bring an interface up");
    shell("ip link add docker0 type veth peer name eth0 && ip link set docker0 up && ip link set eth0 up && "
          "ip address add 172.17.0.1/16 dev docker0 && ip address add 169.254.3.4/16 dev eth0");
    doctor("");
    assert_finding("note", "docker0 (172.17.0.1) is a bridge", "TRANSPORT_INTERFACES");
    assert_finding("note", "eth0 (169.254.3.4) has a link-local address", "TRANSPORT_INTERFACES");
    assert_lacks(doctor("TRANSPORT_INTERFACES=eth0")->out, "docker0 (");
    doctor("TRANSPORT_INTERFACES=ib7");
    assert_finding("problem", "TRANSPORT_INTERFACES", "");
    assert_lacks(doctor("TRANSPORT_INTERFACES=eth0,^dcoker0")->out, "eth0 in TRANSPORT_INTERFACES");
    assert_finding("note", "dcoker0 in TRANSPORT_INTERFACES matches no address", "ip address");
    doctor("TRANSPORT_INTERFACES=lo");
    assert_finding("note", "allows only the loopback address", "TRANSPORT_INTERFACES");
    doctor("TRANSPORT_ADVERTISE=192.0.2.7");
    assert_finding("note", "TRANSPORT_ADVERTISE is set", "TRANSPORT_PORT_RANGE");
    shell("for i in $(seq 6); do ip address add 10.$i.0.1/24 dev eth0; done");
    doctor("");
    assert_finding("note", "has 8 IPv4 and 0 IPv6 addresses", "TRANSPORT_INTERFACES");
}

static void addresses_count_by_their_size(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up && ip link add eth0 up type bridge && ip address add fd00:1::1/64 dev eth0 "
          "nodad && "
          "for i in 1 2 3; do ip address add 10.$i.0.1/24 dev eth0; done && "
          "ip link add eth1 up type bridge && ip address add 10.1.0.1/24 dev eth1");
    assert_lacks(doctor("")->out, "a card holds");
    shell("ip address add fd00:2::1/64 dev eth0 nodad");
    doctor("");
    assert_finding("note", "has 3 IPv4 and 2 IPv6 addresses", "TRANSPORT_INTERFACES");
}

static void a_bridge_with_the_default_route_is_an_uplink(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up && ip link add br-ex up type bridge && ip address add 10.1.0.1/24 dev br-ex");
    assert_contains(doctor("")->out, "is a bridge");
    shell("ip route add default dev br-ex");
    assert_lacks(doctor("")->out, "is a bridge");
    shell("ip route del default && ip -6 route add default dev br-ex");
    assert_lacks(doctor("")->out, "is a bridge");
}

static void unusual_addresses_count_as_reachable(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up && ip link add eth0 up type bridge && ip address add fe80::1/64 dev eth0 nodad");
    assert_lacks(doctor("")->out, "reach no other host");
    assert_finding("note", "only link-local addresses", "router");
    shell("ip address add 192.0.2.1/32 dev lo");
    assert_lacks(doctor("")->out, "reach no other host");
    assert_lacks(doctor("")->out, "only link-local");
}

static void no_report_is_left_among_those_of_a_job(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up && ip link add eth0 up type bridge && ip address add 10.1.0.1/24 dev eth0");
    doctor("TRANSPORT_INTERFACES=eth0 TRANSPORT_REPORT=reports");
    shell("test ! -e reports");
    write_file("site", "TRANSPORT_REPORT=reports\n");
    doctor("TRANSPORT_CONF=site TRANSPORT_INTERFACES=eth0");
    run(0, "TRANSPORT_CONF=site transportctl verify shm --rules connect");
    shell("test ! -e reports");
}

static void faults_in_the_configuration_are_named(void **state)
{
    (void)state;
    write_file("/etc/dat.conf", "broken\nlost 1.0 libtransport-lost.so \"\"\n");
    doctor("DAT_OVERIDE=x TRANSPORT_COLOUR_SCHEME=red");
    assert_finding("problem", "/etc/dat.conf:1: too few fields", "transportctl check");
    assert_finding("problem", "/etc/dat.conf:2: the entry lost does not work", "remove");
    assert_finding("problem", "did you mean DAT_OVERRIDE?", "correct the variable");
    assert_finding("note", "TRANSPORT_COLOUR_SCHEME is not a setting", "unset it");
    doctor("DAT_OVERRIDE=gone");
    assert_finding("problem", "a job would not start: gone", "correct");
}

static void old_intel_mpi_settings_get_their_equivalent(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"I_MPI_DEVICE=ssm", "set TRANSPORT_PROVIDERS=shm,sockets"},
        {"I_MPI_DEVICE=rdssm:OpenIB-cma", "set TRANSPORT_PROVIDERS=shm,OpenIB-cma,sockets"},
        {"I_MPI_DEVICE=rdma:OpenIB-cma", "set TRANSPORT_PROVIDERS=OpenIB-cma,sockets"},
        {"I_MPI_FABRICS=shm:dapl", "set TRANSPORT_PROVIDERS=shm,verbs-ucm,verbs-cm,sockets"},
        {"I_MPI_FABRICS=tcp:tcp", "set TRANSPORT_PROVIDERS=sockets"},
        {"I_MPI_FABRICS_LIST=tmi,ofa,dapl,tcp", "set TRANSPORT_PROVIDERS=shm,psm,verbs-ucm,verbs-cm,sockets"},
        {"I_MPI_DAPL_PROVIDER=ofa-v2-ib0", "set TRANSPORT_PROVIDERS=shm,ofa-v2-ib0,sockets"},
        {"I_MPI_TMI_PROVIDER=psm2", "set TRANSPORT_PROVIDERS=shm,psm2,sockets"},
        {"I_MPI_FALLBACK=true", "fallback is the default"},
        {"I_MPI_FALLBACK=disable", "TRANSPORT_PROVIDERS, which turns fallback off"},
        {"I_MPI_TCP_NETMASK=ib0:10.1.0.0/16", "set TRANSPORT_INTERFACES=ib0,10.1.0.0/16"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        doctor(cases[i][0]);
        assert_finding("problem", cases[i][0], cases[i][1]);
    }
    doctor("I_MPI_FABRICS=shm:tcp TRANSPORT_PROVIDERS=shm,sockets");
    assert_finding("note", "I_MPI_FABRICS", "TRANSPORT_PROVIDERS=shm,sockets");
    doctor("I_MPI_FABRICS=shm:ofi");
    assert_finding("note", "I_MPI_FABRICS", "nothing to carry over");
}

static void a_host_that_is_left_with_shm_alone_is_named(void **state)
{
    (void)state;
    doctor("TRANSPORT_PROVIDERS=shm,verbs-ucm,psm");
    assert_finding("problem", "cannot leave this host", "end TRANSPORT_PROVIDERS with sockets");
    doctor("TRANSPORT_PROVIDERS=shm");
    assert_finding("note", "cannot leave this host", "sockets");
}

static void a_short_queue_of_connections_is_named(void **state)
{
    (void)state;
    doctor("unshare --net sh -c 'sysctl -qw net.core.somaxconn=128 && exec \"$@\"' sh");
    assert_finding("note", "net.core.somaxconn is 128", "sysctl net.core.somaxconn=4096");
}

/* Only the host's first network namespace shows the table, so /proc is made up. */
static const struct outcome *doctor_with_neighbours(const char *limit, unsigned entries, unsigned overflows)
{
    char statistics[256];
    snprintf(statistics, sizeof statistics,
             "entries allocs\n%1$08x 1 2 3 4 5 6 7 8 9 a b %2$08x\n%1$08x 1 2 3 4 5 6 7 8 9 a b %2$08x\n",
             entries, overflows);
    write_file("proc/net/stat/arp_cache", statistics);
    write_file("proc/sys/net/ipv4/neigh/default/gc_thresh3", limit);
    return doctor("unshare --mount sh -c 'mount --bind proc/sys /proc/sys && mount --bind proc/net "
                  "/proc/$$/net && exec \"$@\"' sh");
}

static void a_neighbour_table_that_is_too_small_is_named(void **state)
{
    (void)state;
    doctor_with_neighbours("1024\n", 1000, 0);
    assert_finding("problem", "holds 1000 of at most 1024", "net.ipv4.neigh.default.gc_thresh3");
    doctor_with_neighbours("1024\n", 20, 16);
    assert_finding("note", "has overflowed 32 times", "gc_thresh3");
    doctor_with_neighbours("128\n", 20, 0);
    assert_finding("note", "room for only 128", "gc_thresh3");
    doctor_with_neighbours("1024\n", 20, 0);
    reported("passed", "message", "room for 1024 hosts");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(a_sound_host_has_no_problem_but_those_of_its_limits),
        host_test(small_limits_are_named),
        host_test(a_cpuset_without_cpu_0_works_and_is_named),
        host_test(a_cpu_quota_is_named),
        host_test(refused_cross_memory_attach_is_named),
        host_test(adapters_and_their_libraries_are_examined),
        host_test(suspect_interfaces_are_named),
        host_test(addresses_count_by_their_size),
        host_test(a_bridge_with_the_default_route_is_an_uplink),
        host_test(unusual_addresses_count_as_reachable),
        host_test(no_report_is_left_among_those_of_a_job),
        host_test(faults_in_the_configuration_are_named),
        host_test(old_intel_mpi_settings_get_their_equivalent),
        host_test(a_host_that_is_left_with_shm_alone_is_named),
        host_test(a_short_queue_of_connections_is_named),
        host_test(a_neighbour_table_that_is_too_small_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
