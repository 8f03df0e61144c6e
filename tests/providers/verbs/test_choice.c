/* The choice of adapter and address, on a synthetic machine of 432 CPUs: six packages of two nodes of 36. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/verbs/ucm_address.h"
#include "tests/support/support.h"

enum { CPUS = 432, ANY = -1 };

static const char machine[] = "package:6 group:2 [numa] core:18 pu:2";
static int first_cpu, last_cpu;

/* Takes the place of the C library's, since this host has fewer CPUs. */
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    (void)pid;
    CPU_ZERO_S(size, set);
    for (int cpu = first_cpu; cpu <= last_cpu; cpu++)
        CPU_SET_S(cpu, size, set);
    return 0;
}

static char failure[512];

static int fail_quietly(tp_port *port, int status, const char *format, ...)
{
    (void)port;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    return status;
}

static int adopt(int fd)
{
    return fd;
}

static uint64_t number(tp_port *port, const char *name)
{
    (void)port;
    return strcmp(name, "TRANSPORT_VERBS_SERVICE_LEVEL") == 0 ? 5 : TP_SETTING_AUTO;
}

static tp_port port = {.host = &(tp_host){.fail = fail_quietly, .adopt = adopt, .number = number}};

#define ON_NODE(label, at)                                                                                   \
    {                                                                                                        \
        label, .number = 1, .active = true, .infiniband = true, .candidate = true, .rate = 200, .node = (at) \
    }
#define ADAPTERS(...)                                                                                        \
    (&(struct adapters){sizeof((struct adapter[]){__VA_ARGS__}) / sizeof(struct adapter), {__VA_ARGS__}})

static const char *choose(struct adapters *adapters, int first, int last, int *claim)
{
    first_cpu = first;
    last_cpu = last;
    assert_int_equal(adapters_assess(&port, adapters), TP_OK);
    return adapters_choose(&port, adapters, "test", claim)->name;
}

static void assert_choice(struct adapters *adapters, int first, int last, const char *expected)
{
    int claim;
    assert_string_equal(choose(adapters, first, last, &claim), expected);
    assert_int_equal(claim, -1);
}

static void a_cpuset_without_node_0_gets_the_adapter_within_it(void **state)
{
    (void)state;
    assert_choice(ADAPTERS(ON_NODE("outside", 0), ON_NODE("inside", 11)), 36, CPUS - 1, "inside");
    assert_choice(ADAPTERS(ON_NODE("unknown", ANY), ON_NODE("outside", 0)), 36, CPUS - 1, "outside");
}

static void the_same_node_beats_the_same_package_which_beats_the_rest(void **state)
{
    (void)state;
    assert_choice(ADAPTERS(ON_NODE("far", 0), ON_NODE("package", 10), ON_NODE("node", 11)), 431, 431, "node");
    assert_choice(ADAPTERS(ON_NODE("far", 9), ON_NODE("package", 10)), 400, 431, "package");
}

/* The table says that node 5, in another package, is nearer to node 1 than node 0 is. */
static void the_firmwares_distances_beat_the_tree(void **state)
{
    (void)state;
    char folder[] = "/tmp/topology.XXXXXX", file[64];
    assert_non_null(mkdtemp(folder));
    snprintf(file, sizeof file, "%s/machine.xml", folder);
    shell("cd %s && lstopo-no-graphics plain.xml && "
          "printf '%%s\\n' 5 3 numa:0 numa:1 numa:5 10 30 30 30 10 20 30 20 10 >table && "
          "env -u HWLOC_SYNTHETIC hwloc-annotate plain.xml machine.xml root distances table",
          folder);
    unsetenv("HWLOC_SYNTHETIC");
    setenv("HWLOC_XMLFILE", file, 1);
    assert_choice(ADAPTERS(ON_NODE("package", 0), ON_NODE("nearer", 5)), 36, 71, "nearer");
    unsetenv("HWLOC_XMLFILE");
    setenv("HWLOC_SYNTHETIC", machine, 1);
    shell("rm -r %s", folder);
}

static void ranks_spread_evenly_over_equally_near_adapters(void **state)
{
    (void)state;
    enum { RANKS = 12 };
    int claims[RANKS], users[3] = {0};
    for (int rank = 0; rank < RANKS; rank++) {
        struct adapters *adapters =
            ADAPTERS(ON_NODE("outside", 0), ON_NODE("0", 1), ON_NODE("1", 6), ON_NODE("2", 11));
        const char *name = choose(adapters, 36, CPUS - 1, &claims[rank]);
        assert_in_range(name[0], '0', '2');
        assert_int_equal(++users[name[0] - '0'], rank / 3 + 1);
    }
    for (int rank = 0; rank < RANKS; rank++)
        close(claims[rank]);
}

static void a_near_adapter_that_is_down_slow_or_ethernet_loses(void **state)
{
    (void)state;
    struct adapters *adapters =
        ADAPTERS(ON_NODE("down", 1), ON_NODE("slow", 1), ON_NODE("ethernet", 1), ON_NODE("far", 9));
    adapters->list[0].active = false;
    adapters->list[1].rate = 25;
    adapters->list[2].infiniband = false;
    assert_choice(adapters, 36, 36, "far");
}

static void a_named_adapter_has_its_distance(void **state)
{
    (void)state;
    struct adapters near = *ADAPTERS(ON_NODE("far", 9), ON_NODE("near", 1)), far = near;
    assert_true(adapters_match(&near, "near", 1));
    assert_true(adapters_match(&far, "far", ANY));
    assert_choice(&near, 36, 36, "near");
    assert_choice(&far, 36, 36, "far");
    assert_true(near.list[1].distance < far.list[0].distance);
}

static void only_a_whole_adapter_that_is_down_is_a_failure(void **state)
{
    (void)state;
    struct adapters second_port = *ADAPTERS(ON_NODE("mlx4_0", 0), ON_NODE("mlx4_0", 0));
    second_port.list[1].number = 2;
    second_port.list[1].active = false;
    struct adapters both_ports = second_port, missing = second_port;
    both_ports.list[0].active = false;
    assert_true(adapters_match(&second_port, "mlx4_0", 2));
    assert_int_equal(adapters_assess(&port, &second_port), TP_ERR_ABSENT);
    assert_int_equal(adapters_assess(&port, &both_ports), TP_ERR_UNREACHABLE);
    assert_false(adapters_match(&missing, "mlx5_0", 1));
    assert_int_equal(adapters_assess(&port, &missing), TP_ERR_ABSENT);
}

static void ranks_stay_on_the_first_adapters_subnet(void **state)
{
    (void)state;
    struct adapters *adapters = ADAPTERS(ON_NODE("compute", 9), ON_NODE("storage", 1));
    strcpy(adapters->list[1].subnet, "another");
    assert_choice(adapters, 36, 36, "compute");
}

/* Soft-RoCE has no LIDs, so this is all that runs of InfiniBand's addressing. */
static void on_infiniband_the_address_is_the_lid(void **state)
{
    (void)state;
    struct verbs_port near = {.outer = &port,
                              .adapter = {.infiniband = true, .number = 2},
                              .attributes.lid = 7},
                      far = near;
    far.attributes.lid = 0xbeef;
    struct local_address ours, theirs;
    assert_int_equal(address_choose(&near, &ours), TP_OK);
    assert_int_equal(address_choose(&far, &theirs), TP_OK);
    assert_int_equal(theirs.address.length, 2);
    struct ibv_ah_attr path;
    assert_true(address_path(&ours, &theirs.address, &path));
    assert_true(path.dlid == 0xbeef && !path.is_global && path.sl == 5 && path.port_num == 2);
    assert_false(address_path(&ours, &(struct address){4, {192, 0, 2, 1}}, &path));

    ours.address.length = 18;
    assert_true(address_path(&ours, &(struct address){18, {9, 1, 0xfe, 0x80, [17] = 42}}, &path));
    assert_true(path.dlid == 0x109 && path.grh.dgid.raw[0] == 0xfe && path.grh.dgid.raw[15] == 42);
}

/* Takes the place of the library's: a limited member of the default partition, and a full one of another. */
int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *key)
{
    (void)context, (void)number;
    const uint16_t table[] = {0x7fff, 0x8000, 0x8002};
    *key = htobe16(table[index]);
    return 0;
}

static void the_partition_is_the_first_with_full_membership(void **state)
{
    (void)state;
    struct verbs_port near = {.outer = &port, .adapter.infiniband = true, .attributes.pkey_tbl_len = 3};
    struct local_address address;
    assert_int_equal(address_choose(&near, &address), TP_OK);
    assert_int_equal(address.pkey_index, 2);
}

static void sysfs_gives_the_traffic_class_and_shows_what_cannot_be_driven(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    shell("mount -t tmpfs none /sys/class && "
          "mount -t tmpfs none /dev && mkdir /dev/infiniband && cd /sys/class && "
          "for name in efa plain tuned; do "
          "  mkdir -p infiniband/$name/ports/1 infiniband/$name/tc/1 infiniband_verbs/uverbs$name; "
          "  echo $name >infiniband_verbs/uverbs$name/ibdev; touch /dev/infiniband/uverbs$name; "
          "  echo '4: ACTIVE' >infiniband/$name/ports/1/state; echo '1: CA' >infiniband/$name/node_type; "
          "done; echo '7: unspecified' >infiniband/efa/node_type; "
          "echo 'Global tclass=160' >infiniband/tuned/tc/1/traffic_class");
    static struct adapters adapters;
    assert_int_equal(adapters_list(&port, &adapters), TP_OK);
    assert_int_equal(adapters.list[1].traffic_class, 106);
    assert_int_equal(adapters.list[2].traffic_class, 160);
    assert_true(adapters_match(&adapters, "efa", ANY));
    assert_int_equal(adapters_assess(&port, &adapters), TP_ERR_UNSUPPORTED);
    assert_contains(failure, "efa has no reliable connections");
}

int main(void)
{
    setenv("HWLOC_SYNTHETIC", machine, 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cpuset_without_node_0_gets_the_adapter_within_it),
        cmocka_unit_test(the_same_node_beats_the_same_package_which_beats_the_rest),
        cmocka_unit_test(the_firmwares_distances_beat_the_tree),
        cmocka_unit_test(ranks_spread_evenly_over_equally_near_adapters),
        cmocka_unit_test(a_near_adapter_that_is_down_slow_or_ethernet_loses),
        cmocka_unit_test(a_named_adapter_has_its_distance),
        cmocka_unit_test(only_a_whole_adapter_that_is_down_is_a_failure),
        cmocka_unit_test(on_infiniband_the_address_is_the_lid),
        cmocka_unit_test(ranks_stay_on_the_first_adapters_subnet),
        cmocka_unit_test(the_partition_is_the_first_with_full_membership),
        cmocka_unit_test(sysfs_gives_the_traffic_class_and_shows_what_cannot_be_driven),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
