#include "base/process_memory.h"

#include <stdint.h>
#include <unistd.h>

static ssize_t read_at(int memory, const void *address, void *copy, size_t size)
{
    return address ? pread64(memory, copy, size, (off64_t)(uintptr_t)address) : -1;
}

bool process_read(int memory, const void *address, void *copy, size_t size)
{
    return read_at(memory, address, copy, size) == (ssize_t)size;
}

void process_read_string(int memory, const char *address, char *text, size_t size)
{
    ssize_t length = read_at(memory, address, text, size - 1);
    text[length > 0 ? length : 0] = '\0';
}
