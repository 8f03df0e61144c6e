/* Long payloads between processes of one host, read by cross-memory attach. libpsm2 does the same for its
 * tagged messages, but aborts if the sender has died. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "psm.h"

enum { READ_MAX = 1 << 30 }; /* the kernel stops short of 2 GiB */

/* Both sides are on one host, so this has its byte order. */
struct window {
    uint64_t address;
    uint64_t proof_address; /* holds proof_of() until the window is concealed */
    pid_t pid;
};

_Static_assert(sizeof(struct window) <= sizeof(tp_window), "it travels in one");

static uint64_t proof_of(uint32_t owner, uint32_t reader, uint64_t address)
{
    return ~((uint64_t)owner << 32 | reader) ^ address;
}

/* Nothing is opened for writing, since a write could not be stopped once the window was concealed. */
int attach_expose(tp_link *base, void *memory, size_t length, bool writable, tp_window *exposed,
                  void **handle)
{
    (void)length;
    const struct psm_link *link = psm_link_of(base);
    if (writable || !link->attaches)
        return TP_ERR_UNSUPPORTED;
    uint64_t *proof = *handle = malloc(sizeof *proof);
    if (!proof)
        return TP_ERR_MEMORY;
    *proof = proof_of(link->number, link->far_number, (uintptr_t)memory);
    struct window window;
    memset(&window, 0, sizeof window);
    window.address = (uintptr_t)memory;
    window.proof_address = (uintptr_t)proof;
    window.pid = link->port->hub->pid;
    memcpy(exposed->bytes, &window, sizeof window);
    return TP_OK;
}

void attach_conceal(tp_link *link, void *handle)
{
    (void)link;
    explicit_bzero(handle, sizeof(uint64_t));
    free(handle);
}

/* The proof is read last. It shows that the pid means the peer here too, and that the window stood
 * throughout. */
int attach_get(tp_link *base, void *memory, size_t length, const tp_window *exposed, void *token)
{
    (void)token;
    const struct psm_link *link = psm_link_of(base);
    if (!link->attaches)
        return TP_ERR_UNSUPPORTED;
    struct window window;
    memcpy(&window, exposed->bytes, sizeof window);
    for (size_t done = 0, piece; done < length; done += piece) {
        uint64_t proof = 0;
        piece = MIN(length - done, READ_MAX);
        struct iovec here[] = {{(char *)memory + done, piece}, {&proof, sizeof proof}};
        struct iovec there[] = {{(void *)(uintptr_t)(window.address + done), piece},
                                {(void *)(uintptr_t)window.proof_address, sizeof proof}};
        if (process_vm_readv(window.pid, here, 2, there, 2, 0) != (ssize_t)(piece + sizeof proof) ||
            proof != proof_of(link->far_number, link->number, window.address))
            return TP_ERR_ACCESS;
    }
    return TP_OK;
}

int attach_put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token)
{
    (void)link, (void)memory, (void)length, (void)window, (void)token;
    return TP_ERR_UNSUPPORTED;
}
