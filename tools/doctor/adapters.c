/* Adapters as the kernel sees them, and the libraries that drive them. */
#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"

static const char rdma_devices[] = "/sys/class/infiniband";

enum { PORT_INIT = 2, PORT_ARMED, PORT_ACTIVE };
enum { NODE_IWARP = 4 }; /* later node types are usNIC and EFA */

static bool any_path_like(const char *folder, const char *pattern)
{
    glob_t paths = paths_like(folder, pattern);
    bool any = paths.gl_pathc > 0;
    globfree(&paths);
    return any;
}

bool has_rdma_device(void)
{
    return any_path_like(rdma_devices, "*");
}

static long port_state(const char *port)
{
    char line[LINE_SIZE];
    return strtol(read_line(line, port, "state"), NULL, 10);
}

/* The kernel writes "4: ACTIVE". */
static const char *state_name(char line[LINE_SIZE], const char *port, const char *file)
{
    read_line(line, port, file);
    return line + strspn(line, "0123456789: ");
}

/* Looks at every adapter, since a card's uncabled second port is often a device of its own. */
static bool any_port_active(void)
{
    glob_t ports = paths_like(rdma_devices, "*/ports/*");
    bool any = false;
    for (size_t i = 0; i < ports.gl_pathc; i++)
        any |= port_state(ports.gl_pathv[i]) == PORT_ACTIVE;
    globfree(&ports);
    return any;
}

static void examine_ports(struct doctor *doctor, const char *device)
{
    glob_t ports = paths_like(device, "ports/*");
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        const char *port = ports.gl_pathv[i];
        char first[LINE_SIZE], second[LINE_SIZE];
        long state = port_state(port);
        bool linked = state == PORT_INIT || state == PORT_ARMED;
        if (state == PORT_ACTIVE)
            passed(doctor, "%s port %s is active: %s, %s", basename(device), basename(port),
                   read_line(first, port, "link_layer"), read_line(second, port, "rate"));
        else
            finding(doctor, linked || !any_port_active() ? PROBLEM : NOTE,
                    linked ? "start a subnet manager (opensm or opafm) on the fabric"
                           : "if it is meant to be used, check its cable and switch port; on Ethernet, bring "
                             "its interface up",
                    "%s port %s is %s (physically %s), not ACTIVE", basename(device), basename(port),
                    state_name(first, port, "state"), state_name(second, port, "phys_state"));
    }
    globfree(&ports);
}

static void examine_device_node(struct doctor *doctor, const char *name, const char *node, const char *driver)
{
    char path[PATH_MAX], remedy[LINE_SIZE];
    snprintf(path, sizeof path, "/dev/infiniband/%s", node);
    snprintf(remedy, sizeof remedy,
             "modprobe %s, and let users read and write the node; for a container, --device /dev/infiniband",
             driver);
    if (access(path, R_OK | W_OK) != 0)
        finding(doctor, PROBLEM, remedy, "%s needs %s, which cannot be opened: %m", name, path);
}

static void examine_device(struct doctor *doctor, const char *device)
{
    char line[LINE_SIZE];
    examine_ports(doctor, device);
    long type = strtol(read_line(line, device, "node_type"), NULL, 10);
    if (type >= NODE_IWARP)
        finding(doctor, PROBLEM,
                type == NODE_IWARP
                    ? "switch it to RoCE, or leave jobs between hosts to the MPI's own transport"
                    : "leave jobs between hosts to the MPI's own transport",
                "libtransport cannot drive %s, which %s; its traffic would go over TCP", basename(device),
                type == NODE_IWARP ? "is an iWARP adapter" : "has no reliable connections (as on AWS EFA)");
    glob_t nodes = paths_like("/sys/class/infiniband_verbs", "uverbs*");
    const char *node = "uverbs*";
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        if (strcmp(read_line(line, nodes.gl_pathv[i], "ibdev"), basename(device)) == 0)
            node = basename(nodes.gl_pathv[i]);
    }
    examine_device_node(doctor, basename(device), node, "ib_uverbs");
    globfree(&nodes);
    if (*read_line(line, device, "device/local_cpulist") && !may_run_on(line))
        finding(doctor, NOTE, "if no other adapter is nearer, bind the ranks to those CPUs",
                "%s is attached to CPUs %s, all outside this cpuset, so its traffic crosses sockets",
                basename(device), line);
}

static void examine_driverless_cards(struct doctor *doctor)
{
    glob_t cards = paths_like("/sys/bus/pci/devices", "*");
    for (size_t i = 0; i < cards.gl_pathc; i++) {
        char line[LINE_SIZE];
        long class = strtol(read_line(line, cards.gl_pathv[i], "class"), NULL, 16) >> 8;
        bool fabric = class == 0x0207 || class == 0x0208 || class == 0x0c06; /* InfiniBand, Omni-Path */
        if (fabric && !any_path_like(cards.gl_pathv[i], "infiniband/*"))
            finding(doctor, PROBLEM,
                    "load its kernel driver (mlx5_ib, mlx4_ib, hfi1 or ib_qib), and read dmesg",
                    "the adapter at PCI address %s has no RDMA device", basename(cards.gl_pathv[i]));
    }
    globfree(&cards);
}

void examine_adapters(struct doctor *doctor)
{
    glob_t devices = paths_like(rdma_devices, "*");
    for (size_t i = 0; i < devices.gl_pathc; i++)
        examine_device(doctor, devices.gl_pathv[i]);
    if (devices.gl_pathc > 0)
        examine_device_node(doctor, "verbs-cm", "rdma_cm", "rdma_ucm");
    else
        passed(doctor, "this host has no RDMA device");
    globfree(&devices);
    examine_driverless_cards(doctor);
}

/* libibverbs lists only the devices whose user-space driver it finds. */
static void examine_user_space_drivers(struct doctor *doctor, void *libibverbs)
{
    void **(*get_list)(int *count) = dlsym(libibverbs, "ibv_get_device_list");
    const char *(*get_name)(void *device) = dlsym(libibverbs, "ibv_get_device_name");
    void (*free_list)(void **list) = dlsym(libibverbs, "ibv_free_device_list");
    if (!get_list || !get_name || !free_list)
        return;
    void **list = get_list(NULL);
    glob_t devices = paths_like(rdma_devices, "*");
    for (size_t i = 0; i < devices.gl_pathc; i++) {
        const char *name = basename(devices.gl_pathv[i]);
        void **next = list;
        while (next && *next && strcmp(get_name(*next), name) != 0)
            next++;
        if (!next || !*next)
            finding(doctor, PROBLEM,
                    "install ibverbs-providers (on Red Hat, libibverbs) or the vendor's driver, and see that "
                    "its device node exists",
                    "libibverbs does not list %s: it has no user-space driver for the device", name);
    }
    globfree(&devices);
    if (list)
        free_list(list);
}

void examine_libraries(struct doctor *doctor)
{
    static const struct {
        const char *folder, *devices, *library, *remedy;
        void (*examine)(struct doctor *doctor, void *library);
    } needs[] = {
        {rdma_devices, "*", "libibverbs.so.1", "install libibverbs1 and ibverbs-providers",
         examine_user_space_drivers},
        {rdma_devices, "*", "librdmacm.so.1", "install librdmacm1", NULL},
        {"/dev", "hfi1*", "libpsm2.so.2", "install libpsm2-2", NULL},
        {"/dev", "{,mic/}scif", "libscif.so.0", "install libscif, from Intel MPSS", NULL},
    };
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) {
        if (!any_path_like(needs[i].folder, needs[i].devices))
            continue;
        void *library = dlopen(needs[i].library, RTLD_LAZY | RTLD_LOCAL);
        if (library)
            passed(doctor, "%s loads", needs[i].library);
        else
            finding(doctor, PROBLEM, needs[i].remedy,
                    "this host's hardware needs %s, which does not load: %s", needs[i].library, dlerror());
        if (library && needs[i].examine)
            needs[i].examine(doctor, library);
    }
}
