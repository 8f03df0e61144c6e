/* Blocking calls, for libraries that have none. */
#include "bench.h"

void send_now(struct rank *rank, const void *bytes, size_t length, uint64_t tag)
{
    post_send(rank, bytes, length, tag);
    complete(rank);
}

void receive_now(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
    post_receive(rank, bytes, length, tag);
    complete(rank);
}
