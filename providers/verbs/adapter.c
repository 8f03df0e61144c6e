#include "adapter.h"

#include <errno.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "nearness.h"

#define CLASS "/sys/class/infiniband/"

enum { USERS_MAX = 1024, ATTRIBUTE_SIZE = 64 };

/* The first line of a file below an adapter's port, or "". */
static const char *attribute(const char *port_folder, const char *name, char text[ATTRIBUTE_SIZE])
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", port_folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return "";
    const char *line = fgets(text, ATTRIBUTE_SIZE, file);
    fclose(file);
    return line ? line : "";
}

static long numeric_attribute(const char *port_folder, const char *name)
{
    char text[ATTRIBUTE_SIZE];
    const char *line = attribute(port_folder, name, text);
    return *line ? strtol(line, NULL, 10) : -1;
}

/* NVIDIA's drivers let a site set one for each port. Otherwise it is DSCP 26 with ECN, which is what their
 * guides make lossless. */
static uint8_t traffic_class_of(const char *folder, unsigned number)
{
    static const char label[] = "Global tclass=";
    char name[32], text[ATTRIBUTE_SIZE];
    snprintf(name, sizeof name, "../../tc/%u/traffic_class", number);
    const char *line = attribute(folder, name, text);
    long class = strncmp(line, label, strlen(label)) == 0 ? strtol(line + strlen(label), NULL, 10) : -1;
    return (uint8_t)(class >= 0 ? class : 106);
}

static void describe(const char *folder, struct adapter *adapter)
{
    char text[ATTRIBUTE_SIZE];
    const char *name = folder + strlen(CLASS);
    long rate = numeric_attribute(folder, "rate");
    long type = numeric_attribute(folder, "../../node_type");
    *adapter = (struct adapter){
        .number = (uint8_t)strtoul(strrchr(folder, '/') + 1, NULL, 10),
        .active = numeric_attribute(folder, "state") == IBV_PORT_ACTIVE,
        .infiniband = strcmp(attribute(folder, "link_layer", text), "InfiniBand\n") == 0,
        .iwarp = type == IBV_NODE_RNIC,
        .lacks_rc = type != IBV_NODE_CA && type != IBV_NODE_RNIC,
        .candidate = type != IBV_NODE_SWITCH && type != IBV_NODE_ROUTER,
        .rate = rate > 0 ? (unsigned)rate : 0,
        .node = (int)numeric_attribute(folder, "../../device/numa_node"),
    };
    snprintf(adapter->name, sizeof adapter->name, "%.*s", (int)strcspn(name, "/"), name);
    if (adapter->infiniband)
        snprintf(adapter->subnet, sizeof adapter->subnet, "%.19s %.8s", attribute(folder, "gids/0", text),
                 attribute(folder, "sm_lid", (char[ATTRIBUTE_SIZE]){0}));
    else
        adapter->traffic_class = traffic_class_of(folder, adapter->number);
}

/* A container sees every adapter in sysfs, but has the device files of only its own. */
static bool has_device_file(const struct adapter *adapter)
{
    char folder[128], name[ATTRIBUTE_SIZE];
    glob_t files;
    bool found = false;
    if (glob("/dev/infiniband/uverbs*", 0, NULL, &files) != 0)
        return false;
    for (size_t i = 0; i < files.gl_pathc && !found; i++) {
        snprintf(folder, sizeof folder, "/sys/class/infiniband_verbs%s", strrchr(files.gl_pathv[i], '/'));
        const char *line = attribute(folder, "ibdev", name);
        size_t length = strlen(adapter->name);
        found = strncmp(line, adapter->name, length) == 0 && line[length] == '\n';
    }
    globfree(&files);
    return found;
}

int adapters_list(tp_port *port, struct adapters *adapters)
{
    glob_t folders;
    adapters->count = 0;
    if (glob(CLASS "*/ports/*", 0, NULL, &folders) == 0) {
        for (size_t i = 0; i < folders.gl_pathc && adapters->count < ADAPTERS_MAX; i++) {
            struct adapter *adapter = &adapters->list[adapters->count];
            describe(folders.gl_pathv[i], adapter);
            adapters->count += adapter->candidate && has_device_file(adapter);
        }
        globfree(&folders);
    }
    return adapters->count ? TP_OK : port->host->fail(port, TP_ERR_ABSENT, "this host has no RDMA adapter");
}

bool adapters_match(struct adapters *adapters, const char *name, int number)
{
    bool any = false;
    for (unsigned i = 0; i < adapters->count; i++) {
        struct adapter *adapter = &adapters->list[i];
        adapter->candidate &=
            (!*name || !strcmp(name, adapter->name)) && (number < 1 || number == adapter->number);
        any |= adapter->candidate;
    }
    return any;
}

static void measure_distances(tp_port *port, struct adapters *adapters)
{
    int nodes[ADAPTERS_MAX];
    unsigned distances[ADAPTERS_MAX];
    bool alike = true;
    for (unsigned i = 0; i < adapters->count; i++) {
        nodes[i] = adapters->list[i].node;
        alike &= nodes[i] == nodes[0];
    }
    if (alike)
        return;
    cpu_set_t cpus[TP_CPU_SETS];
    if (sched_getaffinity(0, sizeof cpus, cpus) != 0 ||
        !nearness_measure(cpus, sizeof cpus, nodes, distances, adapters->count)) {
        port->host->log(port, TP_LOG_WARN,
                        "cannot tell which RDMA adapter is nearest; install hwloc 2.5 or later");
        return;
    }
    for (unsigned i = 0; i < adapters->count; i++)
        adapters->list[i].distance = distances[i];
}

static int explain_unusable(tp_port *port, const struct adapters *adapters, const struct adapter *adapter)
{
    if (adapter->lacks_rc)
        return port->host->fail(port, TP_ERR_UNSUPPORTED,
                                "%s has no reliable connections (as on AWS EFA), so libtransport cannot "
                                "drive it; the MPI's own transport may be faster",
                                adapter->name);
    if (adapter->active)
        return port->host->fail(port, TP_ERR_UNSUPPORTED,
                                "%s is an iWARP adapter, which drops the connections of a busy receiver; "
                                "switch it to RoCE or use the sockets provider",
                                adapter->name);
    /* Stock site files name both ports of an adapter, of which one often has no cable. */
    int status = TP_ERR_UNREACHABLE;
    for (unsigned i = 0; i < adapters->count; i++)
        if (adapters->list[i].active && !strcmp(adapters->list[i].name, adapter->name))
            status = TP_ERR_ABSENT;
    return port->host->fail(port, status, "%s port %u is not active; check its %s", adapter->name,
                            adapter->number,
                            adapter->infiniband ? "cable and the subnet manager" : "cable and interface");
}

int adapters_assess(tp_port *port, struct adapters *adapters)
{
    const struct adapter *dropped = NULL;
    bool any = false;
    for (unsigned i = 0; i < adapters->count; i++) {
        struct adapter *adapter = &adapters->list[i];
        if (adapter->candidate && (!adapter->active || adapter->iwarp || adapter->lacks_rc)) {
            adapter->candidate = false;
            dropped = dropped ? dropped : adapter;
        }
        any |= adapter->candidate;
    }
    if (any) {
        measure_distances(port, adapters);
        return TP_OK;
    }
    if (dropped)
        return explain_unusable(port, adapters, dropped);
    return port->host->fail(port, TP_ERR_ABSENT, "this host has no such RDMA adapter or port");
}

/* Kind and speed come before distance. Otherwise a rank next to a management adapter would choose it
 * over the fabric. */
static int compare_kinds(const struct adapter *a, const struct adapter *b)
{
    if (a->infiniband != b->infiniband)
        return a->infiniband ? -1 : 1;
    return (a->rate < b->rate) - (a->rate > b->rate);
}

/* `best` has been chosen from the adapters before `a`. */
static int compare(const struct adapter *a, const struct adapter *best)
{
    int order = compare_kinds(a, best);
    if (order != 0 || strcmp(a->subnet, best->subnet) != 0)
        return order ? order : 1;
    return (a->distance > best->distance) - (a->distance < best->distance);
}

/* Counts an adapter's users without any shared file: each binds a socket to a numbered abstract name, which
 * the kernel frees however the process ends. Returns the index of the adapter with the lowest free number. */
static unsigned least_used(int claim, const char *provider, struct adapter *const *equals, unsigned count)
{
    unsigned first = (unsigned)getpid() % count;
    for (unsigned attempt = 0; attempt < USERS_MAX; attempt++) {
        unsigned index = (first + attempt) % count;
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "transport/%s/%s/%u/%u", provider,
                 equals[index]->name, equals[index]->number, attempt / count);
        if (bind(claim, (struct sockaddr *)&name, sizeof name) == 0)
            return index;
        if (errno != EADDRINUSE)
            break;
    }
    return first;
}

const struct adapter *adapters_choose(tp_port *port, struct adapters *adapters, const char *provider,
                                      int *claim)
{
    struct adapter *best[ADAPTERS_MAX];
    unsigned count = 0, chosen = 0;
    for (unsigned i = 0; i < adapters->count; i++) {
        struct adapter *adapter = &adapters->list[i];
        int order = count ? compare(adapter, best[0]) : 0;
        if (!adapter->candidate || order > 0)
            continue;
        count = order < 0 ? 0 : count;
        best[count++] = adapter;
    }
    *claim = -1;
    if (count == 0)
        return NULL;
    if (count > 1) {
        *claim = tp_adopt(port, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
        chosen = least_used(*claim, provider, best, count);
    }
    best[chosen]->candidate = false;
    return best[chosen];
}

void adapters_name_siblings(const struct adapters *adapters, const struct adapter *chosen,
                            tp_sibling siblings[TP_SIBLINGS_MAX])
{
    for (unsigned i = 0, count = 0; i < adapters->count && count < TP_SIBLINGS_MAX; i++) {
        const struct adapter *adapter = &adapters->list[i];
        if (adapter->candidate && compare_kinds(adapter, chosen) == 0) {
            memcpy(siblings[count].device, adapter->name, sizeof adapter->name);
            siblings[count++].device_port = adapter->number;
        }
    }
}
