/* Stands in front of libibverbs, to make Soft-RoCE as strict as a real adapter and to count what it is asked.
 * Link it into a test, or preload it with ADAPTER_PROFILE=NAME. With ADAPTER_COUNTS=1 it prints a line at
 * exit. */
#ifndef TESTS_VERBS_PROFILE_H
#define TESTS_VERBS_PROFILE_H

#include <stddef.h>

struct adapter_counts {
    long queue_pairs; /* RC ones that were made */
    long refused_queue_pairs;
    long registrations, readable_registrations, relaxed_registrations;
    long requests; /* posted to RC send queues */
    long path_queries;
};

/* Of this process. */
extern struct adapter_counts adapter_counts;
/* How many RC queue pairs each protection domain may have at once; 0 for any number. */
extern unsigned adapter_room;

/* mlx5, bnxt_re, irdma, hns or hfi1; NULL for Soft-RoCE as it is. It holds for devices opened afterwards. */
void adapter_profile(const char *name);

#endif
