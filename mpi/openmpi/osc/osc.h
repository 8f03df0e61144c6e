/* MPI windows as messages on the PML. Of Open MPI 4.1's own components, the one that does this refuses
 * MPI_THREAD_MULTIPLE, and the others bring their own transports.
 *
 * An origin sends orders, which the target carries out in sequence whenever it is inside MPI.
 * Functions that return an int return an MPI error code. */
#ifndef OSC_OSC_H
#define OSC_OSC_H

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/win/win.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/queue.h>

/* From FIRST_TICKET on, an even tag carries an order's answer, and the next one what follows the order. */
enum { ORDER_TAG, POST_TAG, COMPLETE_TAG, FIRST_TICKET = 4 };
enum { ORDER_LIMIT = 4096 }; /* a longer order comes in two messages */

enum order_kind {
    PUT,
    GET,
    ACCUMULATE,
    GET_ACCUMULATE,
    COMPARE_SWAP,
    FLUSH,
    LOCK_SHARED,
    LOCK_EXCLUSIVE,
    UNLOCK,
    STOP
};

/* Its answer is the bytes fetched, or else one byte. An empty answer is a refusal. */
struct order {
    enum order_kind kind;
    enum { NOTHING_FOLLOWS, DATA_FOLLOWS, WHOLE_ORDER_FOLLOWS } follows;
    int ticket; /* 0: no answer */
    int op;     /* its place in known_ops */
    int count;
    ptrdiff_t offset;
    size_t description_size, data_size;
    _Alignas(max_align_t) char body[]; /* the target datatype's description, then packed data */
};

/* What an origin knows of one rank. */
struct target {
    size_t size;
    int unit;
    enum { CLOSED, STARTED, LOCKED, LOCKED_UNCHECKED } access;
    atomic_int transfers;
    atomic_size_t unanswered, flushed; /* orders sent without a ticket, and how many are known to be done */
};

struct attachment {
    ptrdiff_t start, end;
    LIST_ENTRY(attachment) link;
};

struct window {
    ompi_osc_base_module_t module;
    ompi_communicator_t *comm; /* private */
    char *base;
    int flavor;

    /* As an origin. */
    struct target *targets;
    atomic_uint tickets;
    atomic_int error; /* for the next synchronisation to return */
    bool fenced, started, locked_all;

    /* As a target. */
    opal_mutex_t mutex;    /* for accumulations and attachments */
    atomic_int serving;    /* transfers */
    atomic_int exposed_to; /* origins yet to complete */
    bool posted;
    int lock_holders;
    bool lock_exclusive;
    STAILQ_HEAD(, lock_waiter) lock_waiters;
    LIST_HEAD(, attachment) attachments;
};

static inline struct window *window_of(ompi_win_t *win)
{
    return (struct window *)win->w_osc_module;
}

/* A typed buffer. */
struct span {
    void *base;
    size_t count;
    ompi_datatype_t *type;
};

static inline struct span bytes_at(const void *base, size_t size)
{
    return (struct span){(void *)base, size, MPI_BYTE};
}

static inline size_t packed_size(struct span span)
{
    return span.count * span.type->super.size;
}

/* ---- transfer.c ---- */

/* One message, sent or received in the background, and then freed. */
struct transfer {
    struct window *window;
    atomic_int *pending; /* counts it until `done` has returned */
    void (*done)(struct transfer *transfer, const ompi_status_public_t *status); /* or NULL; must not block */
    ompi_request_t *request;                                                     /* for `done` */
    size_t number;                                                               /* for `done` */
    _Alignas(max_align_t) char space[];
};

/* Ends the job if there is no memory, since an order that is half done cannot be refused. */
void *osc_allocate(size_t size);
struct transfer *transfer_new(struct window *window, atomic_int *pending, size_t space);
void transfer_send(struct transfer *transfer, struct span span, int rank, int tag);
void transfer_receive(struct transfer *transfer, struct span span, int rank, int tag);

/* Polls until the count is at most `limit`. */
void await_at_most(atomic_int *pending, int limit);

void span_pack(struct span span, void *packed);
void span_unpack(struct span span, const void *packed);

/* ---- serve.c ---- */

/* Ends in NULL. */
extern const MPI_Op known_ops[];

/* Carries out orders until one says STOP. */
void serve(struct window *window);

/* ---- access.c and epoch.c ---- */

/* Sends an order that has no body. The target's `transfers` counts it until it is answered. */
void send_signal(struct window *window, int rank, enum order_kind kind);

void fill_in_accesses(ompi_osc_base_module_t *module);
void fill_in_epochs(ompi_osc_base_module_t *module);

#endif
