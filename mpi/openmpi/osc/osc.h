/* MPI windows as messages on the PML. Open MPI's own components bring their own transports, except for one
 * in 4.1, which refuses MPI_THREAD_MULTIPLE.
 *
 * An origin sends requests, which the target serves in sequence whenever it is inside MPI. A window from
 * MPI_Win_allocate whose ranks share a host is mapped by them all instead, and needs nothing of the target.
 * Functions that return an int return an MPI error code. */
#ifndef OSC_OSC_H
#define OSC_OSC_H

#include "../common/typed_buffer.h"

#include <ompi/mca/osc/osc.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/win/win.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/queue.h>

/* Each request that needs a reply takes an even tag for it. The next tag carries what follows the request. */
enum { REQUEST_TAG, POST_TAG, COMPLETE_TAG, FIRST_REPLY_TAG = 4 };
enum { REQUEST_LIMIT = 4096 }; /* bytes; a longer request comes in two messages */

enum request_kind {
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

/* Its reply is the bytes fetched, or else one byte. An empty reply is a refusal. */
struct request {
    enum request_kind kind;
    enum { NOTHING_FOLLOWS, DATA_FOLLOWS, WHOLE_REQUEST_FOLLOWS } follows;
    int reply_tag; /* 0: no reply */
    int op;        /* its index in known_ops */
    int count;
    ptrdiff_t offset;
    size_t description_size, data_size;
    _Alignas(max_align_t) char body[]; /* the target datatype's description, then packed data */
};

/* A put, get or accumulation, as the program asked for it. */
struct access {
    enum request_kind kind;
    MPI_Op op;                          /* NULL for a put or get */
    struct typed_buffer origin, result; /* each with a NULL type if there is none */
    int rank;
    ptrdiff_t displacement;
    int count;
    ompi_datatype_t *type;
};

/* Whether this rank may access a target, apart from fences. */
enum target_state {
    CLOSED,
    STARTED,
    LOCK_DEFERRED, /* under MPI_Win_lock_all: the first access asks for the lock */
    LOCK_REQUESTED,
    LOCKED,
    LOCK_WAIVED /* MPI_MODE_NOCHECK */
};

/* What an origin knows of one rank. */
struct target {
    size_t size;
    int unit;
    _Atomic(enum target_state) state;
    atomic_int messages;                   /* to and from it, not yet finished */
    atomic_size_t unacknowledged, flushed; /* requests sent without a reply tag; how many of those are done */
    char *mapping;                         /* its part of a mapped window */
};

struct window {
    ompi_osc_base_module_t module;
    ompi_communicator_t *comm; /* private */
    char *base;
    int flavor;
    ompi_win_t *shared; /* NULL unless it is mapped: Open MPI's window that has the memory and the locks */

    /* As an origin. */
    struct target *targets;
    atomic_uint replies_expected, mapped_synchronisations; /* running counts */
    atomic_int error;                                      /* for the next synchronisation to return */
    atomic_bool fenced, started, locked_all;

    /* As a target. */
    opal_mutex_t mutex;    /* for accumulations and attachments */
    atomic_int serving;    /* unfinished messages */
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

/* The target buffer of an access, in memory that starts at `base`. That is NULL in a dynamic window. */
static inline struct typed_buffer target_buffer(const char *base, ptrdiff_t offset, int count,
                                                ompi_datatype_t *type)
{
    return (struct typed_buffer){(void *)((uintptr_t)base + (uintptr_t)offset), (size_t)count, type};
}

/* ---- message.c ---- */

/* It is sent or received in the background, and then freed. */
struct message {
    struct window *window;
    atomic_int *pending; /* counts it until `done` has returned */
    void (*done)(struct message *message, const ompi_status_public_t *status); /* or NULL; must not block */
    ompi_request_t *user_request;                                              /* for `done` */
    size_t number;                                                             /* for `done` */
    _Alignas(max_align_t) char space[];
};

/* Ends the job if there is no memory, since a request that is half done cannot be refused. */
void *osc_allocate(size_t size);
struct message *message_new(struct window *window, atomic_int *pending, size_t space);
void message_send(struct message *message, struct typed_buffer buffer, int rank, int tag);
void message_receive(struct message *message, struct typed_buffer buffer, int rank, int tag);

/* Polls until the count is at most `limit`. */
void await_at_most(atomic_int *pending, int limit);

/* ---- accumulate.c ---- */

/* Ends in NULL. */
extern const MPI_Op known_ops[];

/* Applies `size` packed bytes to the start of the target, under the caller's lock. COMPARE_SWAP has the new
 * value and then the expected one. `previous` is NULL, or gets the target's earlier contents, packed. */
void accumulate_into(struct typed_buffer target, enum request_kind kind, MPI_Op op, const char *operand,
                     size_t size, char *previous);

/* ---- dynamic.c ---- */

int window_attach(ompi_win_t *win, void *base, size_t size);
int window_detach(ompi_win_t *win, const void *base);
void detach_all(struct window *window);
bool is_attached(struct window *window, struct typed_buffer buffer);

/* ---- mapped.c ---- */

/* Collective, once the targets' sizes are known. Sets `shared` and `base` if the window can be mapped. */
void window_try_mapping(struct window *window, size_t alignment);
void access_mapped(struct window *window, const struct access *access, ptrdiff_t offset);

/* ---- origin.c ---- */

/* `user_request` is NULL, or is replaced if the access does not finish at once. */
int send_access(ompi_win_t *win, const struct access *access, ptrdiff_t offset,
                ompi_request_t **user_request);

/* Sends a request that has no body. The target's `messages` counts it until the reply has come. */
void send_control(struct window *window, int rank, enum request_kind kind);

/* ---- serve.c ---- */

/* Serves requests until one says STOP. */
void serve(struct window *window);

/* ---- access.c and epoch.c ---- */

/* False if no epoch allows an access to this rank. Waits for its lock if that was deferred. */
bool enter_epoch(struct window *window, int rank);

void fill_in_accesses(ompi_osc_base_module_t *module);
void fill_in_epochs(ompi_osc_base_module_t *module);

#endif
