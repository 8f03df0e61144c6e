/* Makes allocations and system calls fail, anywhere in the process, by standing in for libc's. */
#ifndef TESTS_FAULTS_SCARCITY_H
#define TESTS_FAULTS_SCARCITY_H

#include <stdbool.h>

enum resource { MEMORY, KERNEL, SIGNALS };

/* Lets `spared` calls for the resource succeed, and fails the next `failures`. With SIGNALS, those are
 * calls that the kernel interrupts. */
void scarcity_begin(enum resource resource, unsigned long spared, unsigned long failures);

/* Returns whether a call has failed since scarcity_begin(). */
bool scarcity_end(void);

#endif
