#include "nearness.h"

#include <dlfcn.h>
#include <hwloc.h>
#include <limits.h>

/* hwloc's inline helpers call the library directly, so none of them can be used here. */
#define HWLOC_FUNCTIONS(X)                                                                                   \
    X(topology_init)                                                                                         \
    X(topology_set_flags)                                                                                    \
    X(topology_set_components)                                                                               \
    X(topology_load)                                                                                         \
    X(topology_destroy)                                                                                      \
    X(get_obj_by_depth) X(bitmap_next) X(bitmap_isincluded) X(distances_get_by_depth) X(distances_release)

struct machine {
#define DECLARE(name) __typeof__(hwloc_##name) *(name);
    HWLOC_FUNCTIONS(DECLARE)
    hwloc_topology_t topology;
    struct hwloc_distances_s *latencies; /* the firmware's table, or NULL */
};

static bool load_machine(struct machine *machine)
{
    void *library = dlopen("libhwloc.so.15", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    bool complete = library != NULL;
    if (!complete)
        return false;
#define RESOLVE(name) complete &= (*(void **)&machine->name = dlsym(library, "hwloc_" #name)) != NULL;
    HWLOC_FUNCTIONS(RESOLVE)
    dlclose(library);
    if (!complete || machine->topology_init(&machine->topology) != 0)
        return false;

    /* That component would move the caller from CPU to CPU. It is absent on other machines. */
    machine->topology_set_components(machine->topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    /* An adapter may hang off a node that the caller's cgroup leaves out. */
    if (machine->topology_set_flags(machine->topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        machine->topology_load(machine->topology) != 0) {
        machine->topology_destroy(machine->topology);
        return false;
    }
    unsigned tables = 1;
    machine->distances_get_by_depth(machine->topology, HWLOC_TYPE_DEPTH_NUMANODE, &tables,
                                    &machine->latencies, HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
    return true;
}

static bool has_one_of(const struct machine *machine, hwloc_obj_t node, const cpu_set_t *cpus,
                       size_t set_size)
{
    for (int cpu = -1; (cpu = machine->bitmap_next(node->cpuset, cpu)) >= 0;)
        if (CPU_ISSET_S((size_t)cpu, set_size, cpus))
            return true;
    return false;
}

static unsigned distance_between(const struct machine *machine, hwloc_obj_t from, hwloc_obj_t to)
{
    hwloc_uint64_t there, back;
    if (machine->latencies &&
        hwloc_distances_obj_pair_values(machine->latencies, from, to, &there, &back) == 0)
        return (unsigned)there;
    unsigned levels = 0;
    for (; from->parent && !machine->bitmap_isincluded(to->nodeset, from->nodeset); from = from->parent)
        levels++;
    return levels;
}

bool nearness_measure(const cpu_set_t *cpus, size_t set_size, const int *nodes, unsigned *distances,
                      unsigned count)
{
    struct machine machine = {0};
    if (!load_machine(&machine))
        return false;
    for (unsigned i = 0; i < count; i++)
        distances[i] = UINT_MAX;

    hwloc_obj_t first = machine.get_obj_by_depth(machine.topology, HWLOC_TYPE_DEPTH_NUMANODE, 0);
    for (hwloc_obj_t from = first; from; from = from->next_cousin) {
        if (!has_one_of(&machine, from, cpus, set_size))
            continue;
        for (hwloc_obj_t to = first; to; to = to->next_cousin) {
            unsigned distance = distance_between(&machine, from, to);
            for (unsigned i = 0; i < count; i++)
                if (nodes[i] >= 0 && (unsigned)nodes[i] == to->os_index && distance < distances[i])
                    distances[i] = distance;
        }
    }
    if (machine.latencies)
        machine.distances_release(machine.topology, machine.latencies);
    machine.topology_destroy(machine.topology);
    return true;
}
