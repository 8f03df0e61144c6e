/* The accesses that transfer.c posts, and that completion.c follows to their end. */
#ifndef OSC_COMPLETION_H
#define OSC_COMPLETION_H

#include "osc.h"

#pragma GCC visibility push(hidden)

/* An access under way. It is freed once it is wholly posted and its last piece is complete. */
struct transfer {
    struct target *target;
    atomic_int references, error;
    bool holds_buffer; /* it uses a buffer of the program's until it is complete */
    bool has_invocation;
    bool ignores_errors;               /* nobody waits for a lock's release, so its rank may have finalized */
    unsigned halves[2][PENDING_KINDS]; /* the half that counts it: [0] at the target, [1] at the window */
    const char *operands;              /* packed; NULL if there are none */
    size_t operand_size;
    char *results;                   /* packed; NULL if there are none */
    struct typed_buffer unpack_into; /* has a type, retained, if the results are in `space` */
    size_t result_size, space_size;
    ompi_request_t *request;
    _Alignas(max_align_t) char space[];
};

/* One of the library's operations. */
struct piece {
    struct callback callback;
    struct transfer *transfer;
    size_t size;
    _Alignas(max_align_t) char invocation[];
};

/* The caller holds one reference, and releases it after posting the last piece. Waits while the window's
 * pending accesses hold too much memory. */
struct transfer *transfer_new(struct target *target, size_t space_size, bool holds_buffer);
void transfer_release(struct transfer *transfer);

/* A request that completes with the transfer, and takes its error in place of the window. */
ompi_request_t *transfer_add_request(struct transfer *transfer, ompi_win_t *win);

/* A piece with `size` bytes for an invocation. It may wait, as transfer_new() does. */
struct piece *piece_new(struct transfer *transfer, size_t size);
/* Takes the status of the call that posted the piece, and frees the piece unless that is TP_PENDING. */
void piece_posted(struct piece *piece, tp_peer *peer, int status);

#pragma GCC visibility pop
#endif
