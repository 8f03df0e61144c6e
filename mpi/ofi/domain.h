/* A domain and the objects in it. Each begins with its libfabric handle, so a handle casts to its object.
 *
 * One lock guards a whole domain, and is skipped under FI_THREAD_DOMAIN. Reading any queue or counter
 * advances all the domain's endpoints. Functions that libfabric does not call expect the lock held. */
#ifndef OFI_DOMAIN_H
#define OFI_DOMAIN_H

#include "deprecated.h"
#include "fabric.h"
#include "workarounds/workarounds.h"

#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <sys/queue.h>

struct domain {
    struct fid_domain fid;
    const bool *locks; /* may turn true, but not during a call; see threads_prepare() */
    bool in_use;       /* one of its endpoints is, or was, `in_use` */
    struct {
        unsigned reads_until_check, checks;
        long tick;          /* the kernel's, at the last check */
    } unused;               /* when the other endpoints are next polled */
    atomic_bool being_read; /* a hint that some thread is in a read of one of its queues */
    _Atomic(struct sleeper *) sleepers;
    LIST_HEAD(, endpoint) endpoints;
    struct operation *free_operations;
    size_t free_count;
    struct slab *slabs;
    pthread_mutex_t lock;
    atomic_uint waits_begun, waits_ended; /* of threads that found the lock taken */
    pthread_mutex_t sleepers_lock;        /* always taken, since any thread may call fi_cq_signal() */
    struct fabric *fabric;
    atomic_size_t users;
    struct region *regions; /* those open to peers, hashed by key */
    int mr_mode;
    uint64_t last_key;
    struct mpich_caller mpich;
};

/* ---- Waiting (wait.c) ---- */

/* A descriptor that is readable when an endpoint has work, or when its eventfd was written. */
struct sleeper {
    int descriptor, eventfd;
    bool listed;
    struct sleeper *next;
};

/* What completion queues and counters share: a caller can wait until they have something to read. */
struct watched {
    struct domain *domain;
    struct fid *fid;
    bool (*is_ready)(const struct fid *fid);
    enum fi_wait_obj kind;
    struct sleeper sleeper; /* opened by FI_GETWAIT */
    size_t users;
};

bool wait_kind_supported(enum fi_wait_obj kind);
int watched_init(struct watched *watched, struct fid_domain *domain, struct fid *fid, enum fi_wait_obj kind,
                 bool (*is_ready)(const struct fid *fid));
/* NULL unless this is a completion queue or a counter. */
struct watched *watched_of(struct fid *fid);
/* -FI_EBUSY while something is bound to it. */
int watched_close(struct watched *watched);
/* watched_control() and watched_trywait() take the lock. */
int watched_control(struct fid *fid, int command, void *argument);
int watched_trywait(struct watched *watched);

/* Advances the domain until `done`, letting go of the lock meanwhile. -FI_ETIMEDOUT after `timeout_ms`
 * (negative: never), and -FI_EINTR if a signal handler ran. */
int domain_wait(struct domain *domain, bool (*done)(const void *state), const void *state, int timeout_ms);
/* Needs no lock. */
void domain_wake(struct domain *domain);

/* Milliseconds for poll(), counted down from the time of deadline_after(). */
int64_t deadline_after(int timeout_ms);
int deadline_remaining_ms(int64_t deadline);

/* Turns the lock on if this level needs it. */
void domain_allow_threading(struct domain *domain, enum fi_threading threading);

void domain_lock_contended(struct domain *domain);

/* An idle poller holds the lock nearly all the time, even while tp_poll() gives up the CPU, and so would
 * starve the threads that post. It calls this between polls, without the lock, to let one of them in. */
void domain_let_waiter_in(struct domain *domain);

static inline void domain_lock(struct domain *domain)
{
    if (*domain->locks && pthread_mutex_trylock(&domain->lock) != 0)
        domain_lock_contended(domain);
}

static inline void domain_unlock_without_waking(struct domain *domain)
{
    if (*domain->locks)
        pthread_mutex_unlock(&domain->lock);
}

/* Whatever the holder did may have disarmed an endpoint, so sleepers must look again. */
static inline void domain_unlock(struct domain *domain)
{
    if (atomic_load_explicit(&domain->sleepers, memory_order_relaxed))
        domain_wake(domain);
    domain_unlock_without_waking(domain);
}

/* ---- The other objects ---- */

struct cq {
    struct fid_cq fid;
    STAILQ_HEAD(, operation) entries;
    size_t entry_size;
    unsigned reads_without_progress;
    atomic_uint signals;    /* calls of fi_cq_signal() */
    unsigned signals_spent; /* those that have ended a blocking read */
    struct watched watched;
    char error_text[ERROR_TEXT_SIZE]; /* lent to a caller of fi_cq_readerr() that brings no buffer */
};

struct counter {
    struct fid_cntr fid;
    uint64_t value, errors;
    bool changed; /* since the caller last looked */
    struct watched watched;
};

/* An fi_addr_t is an index into `slots`, under FI_AV_MAP too. */
struct av {
    struct fid_av fid;
    struct domain *domain;
    struct av_slot *slots;
    size_t count, capacity;
    size_t first_free; /* no slot below it is free */
    size_t users;
};

/* Where one kind of operation reports. */
struct binding {
    struct cq *cq;
    struct counter *counter;
    bool selective; /* success gives an entry only with FI_COMPLETION */
};

enum { BINDING_SEND, BINDING_RECV, BINDING_READ, BINDING_WRITE, BINDING_COUNT };

struct endpoint {
    struct fid_ep fid;
    struct domain *domain;
    tp_endpoint *native;
    bool in_use;     /* it has had a peer, a region or a sleeper */
    tp_peer **peers; /* by address; each is added at its first use */
    size_t peer_capacity;
    uint64_t tx_defaults, rx_defaults;
    bool directs_receives;
    struct binding bindings[BINDING_COUNT];
    TAILQ_HEAD(, operation) receives; /* pending, oldest first */
    LIST_ENTRY(endpoint) link;
    struct av *av;
    size_t first_unresolved; /* the peer of every address below it knows its address */
    size_t min_multi_recv;
    bool explained_failure;
    struct registration *registrations; /* its registrations of the domain's regions, hashed by key */
};

int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result, void *context);
int av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result, void *context);
int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result, void *context);
int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
                 void *context);
int pollset_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result);
int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result, void *context);
int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op, struct fi_atomic_attr *attr,
                 uint64_t flags);

extern struct fi_ops_mr region_ops;
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;

/* Counts an operation that has finished with this status. `counter` may be NULL. */
static inline void counter_count(struct counter *counter, int status)
{
    if (!counter)
        return;
    if (status == TP_OK)
        counter->value++;
    else
        counter->errors++;
    counter->changed = true;
}

/* Opens the domain's regions through a new endpoint. */
int regions_register_with(struct endpoint *endpoint);
/* Forgets the registrations of an endpoint that is closing. */
void regions_forget(struct endpoint *endpoint);

/* Copies as much of a card as fits, and sets `size` to the whole. */
void card_copy_out(const tp_card *card, void *buffer, size_t *size);

int av_add_peer(struct endpoint *endpoint, fi_addr_t address, tp_peer **peer);
/* FI_ADDR_NOTAVAIL for a peer that is not in the endpoint's address vector. */
fi_addr_t av_address_of(struct endpoint *endpoint, const tp_peer *peer);

static inline void endpoint_mark_in_use(struct endpoint *endpoint)
{
    endpoint->in_use = endpoint->domain->in_use = true;
}

/* Finds the peer at an address. 0 or a negative libfabric error. */
static inline int av_peer(struct endpoint *endpoint, fi_addr_t address, tp_peer **peer)
{
    if (address < endpoint->peer_capacity && (*peer = endpoint->peers[address]))
        return 0;
    return av_add_peer(endpoint, address, peer);
}

#endif
