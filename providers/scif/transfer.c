/* Bulk data: a window is registered for each transfer, and a fence tells when the DMA has ended. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "scif.h"

struct registration {
    off_t offset;
    size_t length;
};

struct remote_key {
    uint64_t offset, length;
};

int transfer_expose(tp_link *base, void *memory, size_t length, bool writable, tp_window *window,
                    void **handle)
{
    struct scif_link *link = scif_link_of(base);
    struct registration *pages = malloc(sizeof *pages);
    if (!pages)
        return TP_ERR_MEMORY;
    size_t lead = (uintptr_t)memory % tp_page_size();
    pages->length = (lead + length + tp_page_size() - 1) / tp_page_size() * tp_page_size();
    pages->offset = link->port->library.scif_register(link->watch.fd, (char *)memory - lead, pages->length, 0,
                                                      SCIF_PROT_READ | (writable ? SCIF_PROT_WRITE : 0), 0);
    if (pages->offset < 0) {
        free(pages);
        return TP_ERR_SYSTEM;
    }
    struct remote_key wire = {htole64((uint64_t)pages->offset + lead), htole64(length)};
    *window = (tp_window){{0}};
    memcpy(window->bytes, &wire, sizeof wire);
    *handle = pages;
    return TP_OK;
}

void transfer_conceal(tp_link *base, void *handle)
{
    struct scif_link *link = scif_link_of(base);
    struct registration *pages = handle;
    link->port->library.scif_unregister(link->watch.fd, pages->offset, pages->length);
    free(pages);
}

static bool register_signals(struct scif_link *link)
{
    void *page = mmap(NULL, tp_page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    /* After a fork, a write would move this process to a copy that the DMA engine does not know. */
    off_t offset = madvise(page, tp_page_size(), MADV_DONTFORK) != 0
                       ? -1
                       : link->port->library.scif_register(link->watch.fd, page, tp_page_size(), 0,
                                                           SCIF_PROT_READ | SCIF_PROT_WRITE, 0);
    if (offset < 0) {
        munmap(page, tp_page_size());
        return false;
    }
    link->transfers.signals = page;
    link->transfers.signals_offset = offset;
    return true;
}

static int start(struct scif_link *link, int (*copy)(int, void *, size_t, off_t, int), void *memory,
                 size_t length, const tp_window *window, void *token)
{
    struct transfers *transfers = &link->transfers;
    struct remote_key wire;
    memcpy(&wire, window->bytes, sizeof wire);
    if (length > le64toh(wire.length))
        return TP_ERR_ACCESS;
    if (link->state != LINK_OPEN || (!transfers->signals && !register_signals(link)))
        return TP_ERR_SYSTEM;
    int index = __builtin_ctz(~transfers->pending);
    if (index == TRANSFERS_MAX)
        return TP_RETRY;
    if (copy(link->watch.fd, memory, length, (off_t)le64toh(wire.offset), 0) < 0)
        return TP_ERR_SYSTEM;

    transfers->signals[index] = 0;
    off_t signal = transfers->signals_offset + index * (off_t)sizeof(uint64_t);
    /* Without its fence the DMA could end at any time, so only closing the link makes the memory safe. */
    if (link->port->library.scif_fence_signal(link->watch.fd, signal, 1, 0, 0,
                                              SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_LOCAL) < 0) {
        if (errno != ECONNRESET && errno != ENOTCONN) /* scif_recv() reports those later */
            link_end(link, "scif_fence_signal", errno);
        return TP_PENDING;
    }
    transfers->pending |= 1U << index;
    transfers->tokens[index] = token;
    link->port->transfer_count++;
    port_expect_traffic(link->port);
    return TP_PENDING;
}

int transfer_get(tp_link *base, void *memory, size_t length, const tp_window *window, void *token)
{
    struct scif_link *link = scif_link_of(base);
    return start(link, link->port->library.scif_vreadfrom, memory, length, window, token);
}

int transfer_put(tp_link *base, const void *memory, size_t length, const tp_window *window, void *token)
{
    struct scif_link *link = scif_link_of(base);
    return start(link, link->port->library.scif_vwriteto, (void *)memory, length, window, token);
}

int transfer_progress(struct scif_link *link)
{
    struct transfers *transfers = &link->transfers;
    int ended = 0;
    for (unsigned left = transfers->pending; left; left &= left - 1) {
        int index = __builtin_ctz(left);
        if (!transfers->signals[index])
            continue;
        transfers->pending &= ~(1U << index);
        link->port->transfer_count--;
        link->base.port->host->transferred(transfers->tokens[index], TP_OK);
        link->port->room_appeared = true;
        ended++;
    }
    return ended;
}

void transfer_release(struct scif_link *link)
{
    link->port->transfer_count -= (unsigned)__builtin_popcount(link->transfers.pending);
    if (link->transfers.signals)
        munmap((void *)link->transfers.signals, tp_page_size());
}
