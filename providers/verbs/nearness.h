/* How far NUMA nodes are from a set of CPUs. */
#ifndef VERBS_NEARNESS_H
#define VERBS_NEARNESS_H

#include <sched.h>
#include <stdbool.h>

/* Sets distances[i] to how far node number nodes[i] is from the nearest node that has one of `cpus`, a
 * set of `set_size` bytes. Only their order has meaning; a node that is unknown (-1) is the farthest.
 * Loads hwloc, and returns false, with `distances` unchanged, if that fails. */
bool nearness_measure(const cpu_set_t *cpus, size_t set_size, const int *nodes, unsigned *distances,
                      unsigned count);

#endif
