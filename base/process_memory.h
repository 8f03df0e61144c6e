/* Reading another process's memory, as a debugger does, but without stopping it. The kernel decides who may.
 * What is read may be changing, or hostile: no pointer or count in it can be trusted. */
#ifndef BASE_PROCESS_MEMORY_H
#define BASE_PROCESS_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* `memory` is the process's /proc/PID/mem. Returns false if any byte cannot be read, as at NULL. */
bool process_read(int memory, const void *address, void *copy, size_t size);
/* As much of a string as fits, or "". */
void process_read_string(int memory, const char *address, char *text, size_t size);

#define PROCESS_READ(memory, address, copy) process_read(memory, address, copy, sizeof *(copy))

#endif
