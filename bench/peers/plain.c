/* What UCX and libfabric have in common: only the patterns of messages, on ordinary memory. */
#include <err.h>
#include <stdlib.h>

#include "../bench.h"

const struct pattern own_patterns[] = {{0}};

void *library_allocate(struct rank *rank, size_t length)
{
    (void)rank, (void)length;
    errx(EXIT_FAILURE, "--allocator is for libtransport and the MPIs");
}
