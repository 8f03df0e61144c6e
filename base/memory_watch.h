/* Learning that memory has been unmapped or has lost its pages, however that was done, without hooks.
 *
 * The kernel reports it through a userfaultfd, and holds the caller up until a thread of ours has read the
 * report. A mapping can belong to only one userfaultfd, so the whole process shares one. It is made at the
 * first use. */
#ifndef BASE_MEMORY_WATCH_H
#define BASE_MEMORY_WATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Call memory_watch() and memory_unchanged() only between a join and a leave. The last leave
 * ends the thread. */
void memory_watch_join(void);
void memory_watch_leave(void);

/* As tp_host's watch_memory() and memory_unchanged(). */
uint64_t memory_watch(const void *memory, size_t length);
bool memory_unchanged(uint64_t *version, const void *memory, size_t length);

#endif
