/* Long payloads between processes of one host, read by cross-memory attach. libpsm2 does the same for its
 * tagged messages, but aborts if the sender has died. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "psm.h"

enum { READ_MAX = 1 << 30 }; /* the kernel stops short of 2 GiB */

/* Both sides are on one host, so this has its byte order. */
struct remote_key {
    uint64_t address;
    uint64_t cookie_address; /* holds cookie_of() until conceal() */
    pid_t pid;
};

_Static_assert(sizeof(struct remote_key) <= sizeof(tp_window), "it travels in one");

static uint64_t cookie_of(uint32_t owner, uint32_t reader, uint64_t address)
{
    return ~((uint64_t)owner << 32 | reader) ^ address;
}

/* Memory is never exposed for writing, since the peer's write could not be stopped after conceal(). */
int attach_expose(tp_link *base, void *memory, size_t length, bool writable, tp_window *exposed,
                  void **handle)
{
    (void)length;
    const struct psm_link *link = psm_link_of(base);
    if (writable || !link->attaches)
        return TP_ERR_UNSUPPORTED;
    uint64_t *cookie = *handle = malloc(sizeof *cookie);
    if (!cookie)
        return TP_ERR_MEMORY;
    *cookie = cookie_of(link->number, link->far_number, (uintptr_t)memory);
    struct remote_key key;
    memset(&key, 0, sizeof key);
    key.address = (uintptr_t)memory;
    key.cookie_address = (uintptr_t)cookie;
    key.pid = link->port->context->pid;
    memcpy(exposed->bytes, &key, sizeof key);
    return TP_OK;
}

void attach_conceal(tp_link *link, void *handle)
{
    (void)link;
    explicit_bzero(handle, sizeof(uint64_t));
    free(handle);
}

/* The cookie is read after the payload. It shows that the pid names the peer in this PID namespace too, and
 * that the memory was still exposed when the read ended. */
int attach_get(tp_link *base, void *memory, size_t length, const tp_window *exposed, void *token)
{
    (void)token;
    const struct psm_link *link = psm_link_of(base);
    if (!link->attaches || !tp_may_call(base->port, SYS_process_vm_readv))
        return TP_ERR_UNSUPPORTED;
    struct remote_key key;
    memcpy(&key, exposed->bytes, sizeof key);
    for (size_t done = 0, piece; done < length; done += piece) {
        uint64_t cookie = 0;
        piece = MIN(length - done, READ_MAX);
        struct iovec here[] = {{(char *)memory + done, piece}, {&cookie, sizeof cookie}};
        struct iovec there[] = {{(void *)(uintptr_t)(key.address + done), piece},
                                {(void *)(uintptr_t)key.cookie_address, sizeof cookie}};
        if (process_vm_readv(key.pid, here, 2, there, 2, 0) != (ssize_t)(piece + sizeof cookie) ||
            cookie != cookie_of(link->far_number, link->number, key.address))
            return TP_ERR_ACCESS;
    }
    return TP_OK;
}

int attach_put(tp_link *link, const void *memory, size_t length, const tp_window *key, void *token)
{
    (void)link, (void)memory, (void)length, (void)key, (void)token;
    return TP_ERR_UNSUPPORTED;
}
