/* MPI windows on the library's one-sided operations. An access takes the first of these ways that it can:
 *
 *   loads and stores        the target's part is mapped: our own, or from MPI_Win_allocate on this host
 *   tp_put() and tp_get()   a contiguous run of the target
 *   tp_invoke()             accumulations, short runs, and what only the target can check or touch
 *
 * Every accumulation into a rank's part runs on that rank's host, under one spin lock, whoever applies it.
 * Functions that return an int return an MPI error code. */
#ifndef OSC_OSC_H
#define OSC_OSC_H

#include "../common/node.h"
#include "../common/strided.h"
#include "../pml/pml.h"

#include <ompi/mca/osc/osc.h>
#include <ompi/win/win.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/queue.h>

#pragma GCC visibility push(hidden)

enum access_kind { PUT, GET, ACCUMULATE, GET_ACCUMULATE, COMPARE_SWAP, FIND_REGION };

/* A put, get or accumulation, as the program asked for it. */
struct access {
    enum access_kind kind;
    MPI_Op op;                          /* NULL for a put or get */
    struct typed_buffer origin, result; /* each with a NULL type if there is none */
    struct typed_buffer remote;         /* its base is an offset in the target's part */
};

/* A rank's locks. They are in memory that its host's ranks share, where that is possible. */
struct locks {
    /* The words of MPI_Win_lock and MPI_Win_lock_all, which other hosts reach by tp_atomic(): see lock.c. */
    _Alignas(CACHE_LINE) _Atomic uint64_t holders;
    _Alignas(CACHE_LINE) _Atomic uint64_t window_holders;
    /* The spin lock around accumulations. Only ranks on this host take it. */
    _Alignas(CACHE_LINE) atomic_bool accumulating;
};

/* Whether this rank may access a target, apart from fences and MPI_Win_lock_all. */
enum target_state { CLOSED, STARTED, LOCK_WAIVED, LOCKED_SHARED, LOCKED_EXCLUSIVE };

/* A count of accesses that have yet to complete. New accesses count in halves[growing], so that a flush can
 * wait for the other half to empty while more threads go on posting. */
struct pending {
    atomic_int halves[2];
    atomic_uint growing;
};

/* All accesses, and those that still use a buffer of the program's. */
enum { ALL_ACCESSES, WITH_BUFFER, PENDING_KINDS };

/* What an origin knows of one rank. target_of() makes it at the first use. */
struct target {
    _Atomic(enum target_state) state;
    bool is_mapped;
    bool was_direct; /* the latest tp_put() or tp_get() finished within the call */
    char *mapping;
    ptrdiff_t size, unit;
    struct locks *locks; /* NULL unless they are mapped */
    struct pending pending[PENDING_KINDS];
    struct window *window;
    int rank;
    SLIST_ENTRY(target) in_all, in_epoch;
};

struct extent {
    uint64_t size, unit;
};

/* The library's regions of a window, as offsets from its key. */
enum { MEMORY_REGION, CONTROL_REGION, REGIONS };

struct attachments {
    pthread_mutex_t mutex;     /* the library's thread reads the list too */
    struct attachment *sorted; /* by address */
    size_t count, capacity;
};

/* Memory that a window's ranks on one node all map: their locks, and then perhaps their parts. */
struct node_memory {
    struct locks *locks; /* by place in the node; NULL if there is no such memory */
    size_t size;
    int64_t id; /* the key of the window that it was made for */
    int ranks;  /* of that window */
    unsigned forks_before;
};

struct window {
    ompi_osc_base_module_t module;
    _Atomic(struct target *) *targets; /* by rank */
    atomic_bool all_open;              /* by a fence, or MPI_Win_lock_all */
    atomic_int error;                  /* for the next synchronisation to return */
    atomic_uint synchronisations;
    atomic_bool may_have_stored; /* to a mapping, since the last memory fence */
    struct pending pending[PENDING_KINDS];
    atomic_size_t bytes_pending; /* memory that pending accesses hold */
    int ranks, flavor;
    bool all_mapped;
    bool only_invocations;     /* some rank's memory cannot be a region */
    ompi_communicator_t *comm; /* private */
    uint64_t key;
    tp_region *regions[REGIONS];

    /* memory.c */
    struct extent common_extent, *extents; /* `extents` is by rank, or NULL if all are alike */
    struct node node;
    struct node_memory shared;
    size_t *part_offsets; /* by place, from `shared.locks`; NULL unless the parts are shared */
    char *base;
    struct target *own;

    opal_mutex_t mutex;                         /* for `all_targets` */
    SLIST_HEAD(, target) all_targets, in_epoch; /* `in_epoch` has those that MPI_Win_start named */
    atomic_bool started, locked_all, lock_all_waived;
    ompi_request_t **exposure; /* NULL unless MPI_Win_post is in force */
    size_t exposure_count;

    struct attachments attachments;
};

static inline struct window *window_of(ompi_win_t *win)
{
    return (struct window *)win->w_osc_module;
}

/* In integers, because a dynamic window's base is NULL. */
static inline char *byte_at(const char *base, ptrdiff_t offset)
{
    return (char *)((uintptr_t)base + (uintptr_t)offset);
}

/* ---- memory.c ---- */

/* Collective: exchanges the sizes, finds or makes the memory, and opens it to the other ranks. */
int memory_open(struct window *window, struct extent extent, size_t alignment);
/* Undoes memory_open(), however far that got. */
void memory_close(struct window *window);

struct target *target_make(struct window *window, int rank);

static inline struct target *target_of(struct window *window, int rank)
{
    struct target *target = atomic_load_explicit(&window->targets[rank], memory_order_acquire);
    return OPAL_LIKELY(target) ? target : target_make(window, rank);
}

/* ---- node_memory.c ---- */

/* Collective: sets `window->shared` on a node of several ranks. The memory is zero after the next barrier. */
void node_memory_open(struct window *window, size_t size);
void node_memory_close(struct window *window);
void node_memory_free_spares(void);

/* ---- invocation.c: what the two sides of tp_invoke() exchange, and the serving side ---- */

/* `count` runs of `length` bytes in the target's part. */
struct segment {
    int64_t offset, stride;
    uint32_t length, count;
};

/* The offsets in the target's part that tp_put() and tp_get() reach with `key`. All 0 if there are none. */
struct region {
    uint64_t key, start, end;
};

/* The segments follow the operands, at a multiple of their alignment. The reply is the bytes that were there
 * before or, to FIND_REGION, a struct region. COMPARE_SWAP has the new value and then the expected one. */
struct invocation {
    uint8_t kind, op, element;
    uint32_t segment_count, operand_size;
    _Alignas(max_align_t) char operands[];
};

static inline size_t segments_offset(size_t operand_size)
{
    return sizeof(struct invocation) + roundup(operand_size, _Alignof(struct segment));
}

/* The handler of CONTROL_REGION. `target` is the struct target whose part is accessed, which must be mapped
 * or our own. */
int invocation_serve(void *target, const void *request, size_t length, void *reply, size_t reply_length);

/* ---- accumulate.c ---- */

/* Fills the table that element_numbered() reads. */
void accumulate_open(void);
/* An operation's number, or -1 if it is not predefined; and the reverse, with NULL for none. */
int op_number(MPI_Op op);
MPI_Op op_numbered(unsigned number);
/* The type with this `id`, or NULL. */
ompi_datatype_t *element_numbered(uint8_t id);

void accumulate_yield(struct locks *locks);

static inline void accumulate_lock(struct locks *locks)
{
    while (OPAL_UNLIKELY(atomic_exchange_explicit(&locks->accumulating, true, memory_order_acquire)))
        accumulate_yield(locks);
}

static inline void accumulate_unlock(struct locks *locks)
{
    atomic_store_explicit(&locks->accumulating, false, memory_order_release);
}

/* Whether a compare-and-swap stores its new value. `operands` are that value and then the expected one. */
static inline bool swap_is_due(const void *previous, const char *operands, size_t size)
{
    return memcmp(previous, operands + size, size) == 0;
}

/* Applies `size` packed bytes of operands to as many packed bytes in host memory. */
void accumulate_packed(MPI_Op op, ompi_datatype_t *element, const void *operands, void *values, size_t size);

/* ---- dynamic.c ---- */

/* The least length for tp_put() or tp_get() on a dynamic window. A shorter run is not worth the round trip
 * that fetches its region's key. */
enum { DYNAMIC_REGION_MIN = 128 << 10 };

int window_attach(ompi_win_t *win, void *base, size_t size);
int window_detach(ompi_win_t *win, const void *base);
void detach_all(struct window *window);
bool is_attached(struct window *window, const struct segment *segment);
/* The region, if any, that holds this address. */
struct region attached_region(struct window *window, uintptr_t address);

/* ---- segments.c ---- */

/* Walks a buffer's bytes in their packed order. */
struct segment_cursor {
    struct typed_buffer buffer;
    ptrdiff_t offset, stride;   /* `count` runs of `length` are left of the present segment */
    size_t length, count, used; /* `used` bytes of the first of them have been taken */
    bool is_strided;
    struct strided layout;
    size_t row; /* how many of the layout's innermost rows have been begun */
    union convertor convertor;
    struct iovec runs[32];
    uint32_t run_count, next_run;
};

void cursor_open(struct segment_cursor *cursor, struct typed_buffer buffer);
void cursor_close(struct segment_cursor *cursor);
/* How many contiguous bytes come next. There must be some. */
size_t cursor_run_length(struct segment_cursor *cursor);
/* Takes the next segment, of at most `most` bytes. */
struct segment cursor_take(struct segment_cursor *cursor, size_t most);

/* ---- transfer.c ---- */

/* Carries out an access that is not a plain copy within this process. `request` may be NULL. `*request` is
 * set only if the access still uses the program's buffer on return. */
void transfer_start(ompi_win_t *win, struct target *target, const struct access *access,
                    ompi_request_t **request);

/* Adds to one of a target's lock words, and returns tp_atomic()'s status. With a NULL waiter the addition
 * counts as a pending access, so that a flush waits for it. */
int transfer_add(struct target *target, size_t word, uint64_t addend, uint64_t *previous,
                 struct waiter *waiter);

/* ---- completion.c ---- */

/* Notes the failure of one of the library's operations, for the next synchronisation. */
void window_fail(struct window *window, tp_peer *peer, int status, const char *sentence);

/* Waits for the accesses that are pending now. */
void pending_await_slowly(struct pending *pending);

static inline void pending_await(struct pending *pending)
{
    if (OPAL_UNLIKELY(pending->halves[0] || pending->halves[1]))
        pending_await_slowly(pending);
}

/* ---- lock.c ---- */

/* Take and release a rank's lock or, with a NULL target, a shared lock on every rank. Taking may wait. */
void lock_acquire(struct window *window, struct target *target, bool exclusive);
void lock_release(struct window *window, struct target *target, bool exclusive);

/* ---- access.c and epoch.c ---- */

void fill_in_accesses(ompi_osc_base_module_t *module);
void fill_in_epochs(ompi_osc_base_module_t *module);

#pragma GCC visibility pop
#endif
