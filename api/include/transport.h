/* libtransport: messages and remote memory access between processes, over the best fabric that works.
 *
 * Open an endpoint, hand its card to other processes by any means, add their cards as peers, and post
 * operations. tp_poll() and tp_wait() move the data, and only they give completions. While the caller is
 * away, a thread of the endpoint's own connects, sends and receives in its place; TRANSPORT_PROGRESS=off
 * prevents that.
 *
 * A call that posts an operation returns one of:
 *   TP_OK       it finished within the call; no completion follows
 *   TP_PENDING  exactly one completion follows; until then the buffer belongs to the library
 *   TP_RETRY    (TP_INJECT only) nothing was done; poll, then call again
 *   below zero  nothing was done; tp_last_error() names the cause */
#ifndef TRANSPORT_H
#define TRANSPORT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TP_VERSION_MAJOR 1
#define TP_VERSION_MINOR 1
#define TP_VERSION_PATCH 0

#define TP_CARD_SIZE 64       /* bytes in a card */
#define TP_CARD_TEXT_SIZE 129 /* bytes in a card's text form, with the NUL */
#define TP_INJECT_MAX 256     /* the most bytes that TP_INJECT takes */
#define TP_INVOKE_MAX 65536   /* the most bytes in a request or reply of tp_invoke() */

/* Every status: name, value, meaning. */
#define TP_STATUSES(X)                                                                                       \
    X(TP_OK, 0, "done")                                                                                      \
    X(TP_PENDING, 1, "a completion will follow")                                                             \
    X(TP_RETRY, 2, "not now: poll, then call again")                                                         \
    X(TP_NONE, 3, "nothing matches")                                                                         \
    X(TP_ERR_ARGUMENT, -1, "an argument is wrong")                                                           \
    X(TP_ERR_MEMORY, -2, "out of memory")                                                                    \
    X(TP_ERR_SYSTEM, -3, "the system refused a resource")                                                    \
    X(TP_ERR_CONFIG, -4, "a setting, site file or module is wrong")                                          \
    X(TP_ERR_CARD, -5, "the card is damaged")                                                                \
    X(TP_ERR_ABSENT, -6, "the device is not on this host")                                                   \
    X(TP_ERR_UNREACHABLE, -7, "no route to the peer works")                                                  \
    X(TP_ERR_PEER_DEAD, -8, "the peer has died")                                                             \
    X(TP_ERR_PEER_CLOSED, -9, "the peer has closed its endpoint")                                            \
    X(TP_ERR_PROTOCOL, -10, "the peer broke the protocol")                                                   \
    X(TP_ERR_TRUNCATED, -11, "the message is longer than the buffer")                                        \
    X(TP_ERR_CANCELLED, -12, "the receive was cancelled")                                                    \
    X(TP_ERR_ACCESS, -13, "the target has no region with that key, range and access")                        \
    X(TP_ERR_TIMEOUT, -14, "the deadline passed")                                                            \
    X(TP_ERR_UNSUPPORTED, -15, "not supported")                                                              \
    X(TP_ERR_KEY_IN_USE, -16, "another region has that key")

typedef enum tp_status {
#define TP_STATUS_ENUMERATOR(name, value, meaning) name = (value),
    TP_STATUSES(TP_STATUS_ENUMERATOR)
#undef TP_STATUS_ENUMERATOR
} tp_status;

typedef struct tp_endpoint tp_endpoint;
typedef struct tp_peer tp_peer;
typedef struct tp_message tp_message;
typedef struct tp_region tp_region;

/* ---- Versions and errors ---- */

/* The running library's version, such as "1.1.0". */
const char *tp_version(void);

/* What a status means, in a few words. Never NULL. */
const char *tp_status_text(int status);

/* A sentence on this thread's latest failed call: cause, peer, provider and remedy. Never NULL. */
const char *tp_last_error(void);

/* ---- Endpoints and cards ---- */

/* Flags of tp_options. */
enum {
    TP_THREAD_SAFE = 1 << 0, /* any thread may call at any time; otherwise one at a time */
    TP_PEER_EVENTS = 1 << 1, /* each peer that fails or closes gives a TP_PEER_GONE completion */
    /* A peer that has closed is no error to a receive or a probe: the receive stays posted, and the probe
     * finds nothing. The same holds for a peer that has never had a link and cannot be reached, as it may
     * have closed. Since 1.1. */
    TP_IGNORE_CLOSED = 1 << 2,
    /* tp_close() leaves the memory of tp_alloc() and tp_map() in place. Since 1.1. */
    TP_KEEP_ALLOCATIONS = 1 << 3
};

typedef struct tp_options {
    size_t size; /* sizeof(tp_options) */
    unsigned flags;
    /* "TRANSPORT_NAME=value" strings ending in NULL, or NULL. They beat the environment. */
    const char *const *settings;
} tp_options;

/* All that another process needs to reach an endpoint. It is a credential: whoever holds it may send
 * to the endpoint. It never changes, and may be copied as bytes between hosts of any kind. */
typedef struct tp_card {
    unsigned char bytes[TP_CARD_SIZE];
} tp_card;

/* Reads the site files and opens the providers. `options` may be NULL. A process may have any number
 * of endpoints. A forked child may open its own; on an inherited one it may only call tp_close(). Until
 * then the program must close only descriptors that it opened, or 0 to 2. */
int tp_open(const tp_options *options, tp_endpoint **endpoint);

/* Waits until each completed send has reached its peer, for as long as the peer's host answers (for a peer in
 * this process, TRANSPORT_TIMEOUT). Then says goodbye, and frees the endpoint with its peers, regions and
 * allocations. Operations still pending are abandoned. Returns TP_ERR_TIMEOUT if a completed send may have
 * been lost, unless the caller has had that peer's failure in a completion; the endpoint is gone all the
 * same. Returns TP_ERR_SYSTEM, and frees nothing, if the program has closed the endpoint's descriptors. No
 * other call on it may be under way. NULL is allowed. */
int tp_close(tp_endpoint *endpoint);

/* The endpoint's own card, valid until tp_close(). */
const tp_card *tp_endpoint_card(const tp_endpoint *endpoint);

/* Writes a card as letters and digits, which are safe in a PMI value and a shell word. */
void tp_card_format(const tp_card *card, char text[TP_CARD_TEXT_SIZE]);

/* Reads a card's text form, ignoring white space around it. TP_ERR_CARD if it is damaged. */
int tp_card_parse(const char *text, tp_card *card);

/* ---- Peers ---- */

/* Finds or makes the peer with this card, without any traffic; the endpoint's own card is allowed. One
 * side adding the other is enough: a connection hands the caller's card to the peer. A peer is valid
 * until tp_peer_remove() or tp_close(). Once failed it stays failed, but its messages that arrived can still
 * be received. */
int tp_peer_add(tp_endpoint *endpoint, const tp_card *card, tp_peer **peer);

/* Settles the route now, rather than at the first operation. Posts an operation. */
int tp_peer_connect(tp_peer *peer, void *context);

/* Walks every peer, also those that connected to us: NULL gives the first, and NULL ends. */
tp_peer *tp_peer_next(tp_endpoint *endpoint, tp_peer *previous);

/* Frees a peer, with its messages that were never received; its pointer and its completions' `error` are then
 * dead. TP_RETRY: an operation, a claimed message or a completion still names it, or its goodbye is under
 * way; poll, then call again. A connected peer gets every completed send, and then sees TP_ERR_PEER_CLOSED,
 * so the two can connect again only once both have removed each other. TP_ERR_TIMEOUT: it is freed, but
 * may lack some, as in tp_close(). Since 1.1. */
int tp_peer_remove(tp_peer *peer);

/* Attaches a pointer of the caller's to a peer. */
void tp_peer_set_context(tp_peer *peer, void *context);

/* Gives the MPI rank that messages and reports call a peer by. Otherwise the peer tells it when it connects,
 * if its launcher has given it one. Since 1.1. */
void tp_peer_set_rank(tp_peer *peer, int rank);

/* The pointer last attached to a peer, or NULL. */
void *tp_peer_context(const tp_peer *peer);

typedef struct tp_counters {
    uint64_t messages_sent, bytes_sent;
    uint64_t messages_received, bytes_received;
    uint64_t unexpected_messages, unexpected_bytes; /* arrived before their receive, in all */
    uint64_t reconnects;                            /* broken links replaced */
    uint64_t fallbacks;       /* times that a slower provider took over from one that failed */
    uint64_t pushed, fetched; /* large payloads received: copied by their sender, or by us (since 1.1) */
} tp_counters;

typedef struct tp_peer_info {
    size_t size; /* the caller sets sizeof(tp_peer_info) */
    int status;  /* TP_NONE: no link yet; TP_PENDING: connecting; TP_OK; or why the peer failed */
    tp_card card;
    char name[96];      /* host and pid once they are known, and the start of the identity */
    char provider[32];  /* of the latest link; "self" for the endpoint itself; "" before the first */
    char entry[256];    /* the site-file entry of that link */
    char detail[1024];  /* why the peer failed, or else why each better route was passed over */
    size_t frame_size;  /* a message longer than this, less its header, is cut into several frames */
    size_t eager_limit; /* a longer message waits at the sender for its receive */
    tp_counters counters;
    char cipher[32]; /* that encrypts the latest link; "" if it is in the clear (since 1.1) */
} tp_peer_info;

/* Describes a peer, without any traffic. */
int tp_peer_query(tp_peer *peer, tp_peer_info *info);

/* ---- Completions and progress ---- */

/* Flags of operations and completions. */
enum {
    TP_UNTAGGED = 1 << 0,  /* the second matching space, where tag and ignore play no part */
    TP_DATA = 1 << 1,      /* marks `data` as meaningful; on a put, also tells the target */
    TP_SYNC = 1 << 2,      /* send: complete only once a receive has matched it */
    TP_DELIVERED = 1 << 3, /* send: complete only once the peer's endpoint holds it */
    TP_INJECT = 1 << 4,    /* send, put: at most TP_INJECT_MAX bytes; never TP_PENDING */
    TP_SILENT = 1 << 5,    /* leave out the completion, unless it is an error */
    TP_CLAIM = 1 << 6,     /* probe: take the message out of matching */
    TP_NO_POLL = 1 << 7,   /* probe: look only among messages that polls have found. Since 1.1 */

    TP_RECEIVED = 1 << 8,    /* completion: of a receive */
    TP_RELEASED = 1 << 9,    /* completion: the last one for a tp_recv_multi() buffer */
    TP_REMOTE_PUT = 1 << 10, /* completion: a peer's put with TP_DATA; `context` is the region's */
    TP_PEER_GONE = 1 << 11   /* completion: see TP_PEER_EVENTS; `context` is NULL */
};

/* Its size is fixed, because callers make arrays of it. */
typedef struct tp_completion {
    void *context;     /* as given to the operation */
    tp_peer *peer;     /* the other side; NULL for a wildcard receive that never matched */
    uint64_t tag;      /* receives: the sender's tag */
    size_t length;     /* the message's full length, which with TP_ERR_TRUNCATED exceeds the buffer */
    void *buffer;      /* receives into one piece, and TP_REMOTE_PUT: where the bytes are */
    const char *error; /* NULL, or a sentence on the failure, valid as long as the peer */
    uint32_t data;     /* receives: the sender's `data`, with or without TP_DATA */
    unsigned flags;    /* TP_UNTAGGED, TP_DATA and the completion flags */
    int status;        /* TP_OK or an error */
    uint32_t reserved;
} tp_completion;

/* Advances everything without blocking, and returns how many completions it stored, up to `capacity`
 * (which may be 0). An idle caller gives way if it shares its CPU. */
int tp_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity);

/* As tp_poll(), but spins, yields and then sleeps until there is a completion. Returns 0 after
 * `timeout_ms` (negative: never) or tp_wake(). Other threads may use a thread-safe endpoint meanwhile.
 * TP_ERR_SYSTEM if the program has closed the endpoint's descriptors. */
int tp_wait(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms);

/* Makes a tp_wait() that is under way, or else the next one, return, and makes the descriptor
 * readable. Any thread may call it, on any kind of endpoint. */
void tp_wake(tp_endpoint *endpoint);

/* A descriptor for the caller's own poll() or epoll: never read or close it. See tp_arm(). */
int tp_descriptor(const tp_endpoint *endpoint);

/* Call before each sleep on the descriptor. TP_OK: it will become readable when tp_poll() has work.
 * TP_RETRY: there is work now. Posting an operation afterwards calls for arming again. */
int tp_arm(tp_endpoint *endpoint);

/* ---- Messages ----
 *
 * A receive matches a message if ((its tag ^ the message's tag) & ~ignore) == 0 and it names the sender
 * or no peer. Messages from one sender match in the order sent; the oldest matching receive wins.
 * Completions may come in another order. A message longer than the buffer fills it, is consumed, and
 * fails the receive alone. A peer's failure fails every operation that names it. */

/* Bytes that are not in one piece: either a list of pieces, or a function that copies them. */
typedef struct tp_layout {
    size_t size;             /* sizeof(tp_layout) */
    const struct iovec *iov; /* copied by the call */
    size_t iov_count;
    /* If set, used instead of `iov`: copies `count` bytes at `offset` of the packed message into `bytes`
     * (send) or out of them (receive). Pieces end anywhere, and come in rising order, except that after
     * a broken link they may start again at a lower offset. It must not call this library. It is
     * called only from within the caller's own calls, never by the endpoint's thread. */
    void (*copy)(void *state, size_t offset, void *bytes, size_t count);
    void *state;
    size_t length; /* with `copy`: the packed length */
} tp_layout;

/* Sends a message with 32 bits of `data` beside it. A completed send is on its way, though exiting without
 * tp_close() can still lose it. One that is TP_PENDING leaves at the next poll or, with the endpoint's
 * thread, within 200 us if the link has room and no `copy` function is needed. While the peer holds
 * TRANSPORT_UNEXPECTED_LIMIT of unreceived messages, a send of any size completes only once it is received or
 * there is room. Flags: TP_UNTAGGED, TP_DATA, TP_SYNC, TP_DELIVERED, TP_INJECT, TP_SILENT. */
int tp_send(tp_peer *peer, const void *buffer, size_t length, uint64_t tag, uint32_t data, unsigned flags,
            void *context);

/* As tp_send(), from a layout. */
int tp_sendv(tp_peer *peer, const tp_layout *layout, uint64_t tag, uint32_t data, unsigned flags,
             void *context);

/* Receives from `peer`, or from anyone if it is NULL. Never returns TP_OK.
 * Flags: TP_UNTAGGED, TP_SILENT. */
int tp_recv(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, uint64_t tag, uint64_t ignore,
            unsigned flags, void *context);

/* As tp_recv(), into a layout. */
int tp_recvv(tp_endpoint *endpoint, tp_peer *peer, const tp_layout *layout, uint64_t tag, uint64_t ignore,
             unsigned flags, void *context);

/* Receives untagged messages one after another into a buffer, without gaps, with a completion for
 * each. The buffer retires when fewer than `min_free` bytes remain, or the next message does not fit
 * behind earlier ones. Its last completion has TP_RELEASED, and lacks TP_RECEIVED if it is no message. */
int tp_recv_multi(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, size_t min_free,
                  void *context);

/* Advances everything, then looks for a message that tp_recv() would match. TP_OK: `found` has its
 * peer, tag, length, data and flags. TP_NONE: there is none. With TP_CLAIM, nothing else can match the
 * message any more, and `*claimed` is for tp_recv_claimed(). Flags: TP_UNTAGGED, TP_CLAIM, TP_NO_POLL. */
int tp_probe(tp_endpoint *endpoint, tp_peer *peer, uint64_t tag, uint64_t ignore, unsigned flags,
             tp_completion *found, tp_message **claimed);

/* Receives a claimed message, and so frees it. A NULL layout discards it, which is no truncation.
 * Never returns TP_OK. Flags: TP_SILENT. */
int tp_recv_claimed(tp_message *message, const tp_layout *layout, unsigned flags, void *context);

/* Cancels a receive with this context. TP_OK: it completes with TP_ERR_CANCELLED. TP_NONE: none is
 * still unmatched, so it completes, or has completed, as usual. Sends cannot be cancelled. */
int tp_cancel(tp_endpoint *endpoint, void *context);

/* ---- Memory and one-sided operations ----
 *
 * These run in the target's endpoint, while it polls or, with TP_ASYNC_ACCESS, at any time. Atomics from one
 * peer apply in the order posted, and so do its invocations; puts and gets are ordered only by their
 * completions and by tp_flush(). A broken link never makes an atomic or an invocation run twice.
 *
 * With TP_DIRECT_ACCESS, the reply to a peer's first operation on a region tells it how to reach the memory.
 * Its later ones need nothing of the target, which may be stopped, for as long as the link lasts:
 *   on this host, in memory from tp_alloc()   puts, gets and atomics are loads and stores, and return TP_OK
 *   on this host, in other memory             puts and gets use cross-memory attach, and return TP_OK
 *   over an RDMA adapter                      puts and gets are RDMA
 * All else is served as with TP_ASYNC_ACCESS, and so is an operation posted behind one that is served. */

/* Zeroed, page-aligned memory that is the fastest to send: peers on this host map it, and adapters keep it
 * registered. A forked child does not inherit it. Meant for few, long-lived buffers: each takes a descriptor,
 * and once they have an eighth of `ulimit -n`, the oldest gives up its own and can no longer be mapped. */
int tp_alloc(tp_endpoint *endpoint, size_t length, void **memory);

/* Frees what tp_alloc() or tp_map() gave. No operation or region may still use it. */
int tp_free(tp_endpoint *endpoint, void *memory);

/* Flags of tp_region_spec. */
enum {
    TP_REMOTE_READ = 1 << 0,  /* peers may get; atomics that fetch need it */
    TP_REMOTE_WRITE = 1 << 1, /* peers may put; atomics that change need it */
    TP_CHOSEN_KEY = 1 << 2,   /* `key` is the caller's choice; otherwise it is made at random */
    TP_VIRTUAL = 1 << 3,      /* peers name bytes by their address here, not by offset from `base` */
    TP_KEEP_PINNED = 1 << 4,  /* adapters keep it registered: it must stay mapped until deregistered */
    TP_ASYNC_ACCESS = 1 << 5, /* the endpoint's thread serves peers while the owner is away. Since 1.1 */
    /* As TP_ASYNC_ACCESS, and peers may bypass the endpoint. The memory must stay mapped. Since 1.1. */
    TP_DIRECT_ACCESS = 1 << 6
};

enum { TP_MEMORY_HOST = 0 };

typedef struct tp_region_spec {
    size_t size; /* sizeof(tp_region_spec) */
    void *base;
    size_t length;
    unsigned flags;
    unsigned memory_type; /* TP_MEMORY_HOST */
    uint64_t key;         /* in with TP_CHOSEN_KEY, otherwise out */
    void *context;        /* for TP_REMOTE_PUT completions, and for `handler` */
    /* NULL, or what serves tp_invoke(): it fills the reply, or returns an error to refuse. Both buffers
     * are aligned as by malloc(). It runs wherever a put would be served, and must not call this
     * library. Since 1.1. */
    int (*handler)(void *context, const void *request, size_t length, void *reply, size_t reply_length);
} tp_region_spec;

/* Opens memory to peers that know the key, or with TP_KEEP_PINNED alone speeds up its reuse. Regions
 * may overlap. One that starts at NULL and is not empty is refused. */
int tp_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **region);

/* Once this returns, the key is dead and no peer's operation touches the memory. With TP_DIRECT_ACCESS that
 * holds for operations posted afterwards: one that is under way on this host may still finish, and one that
 * is served may be waited for. Memory that a peer got from tp_map() stays shared with it. */
int tp_deregister(tp_region *region);

/* Writes to a peer's region, and completes once the bytes are there. With TP_INJECT it finishes at
 * once, and a refusal fails the next tp_flush(). Flags: TP_DATA, TP_INJECT, TP_SILENT. */
int tp_put(tp_peer *peer, const void *buffer, size_t length, uint64_t key, uint64_t address, uint32_t data,
           unsigned flags, void *context);

/* Reads from a peer's region. Flags: TP_SILENT. */
int tp_get(tp_peer *peer, void *buffer, size_t length, uint64_t key, uint64_t address, unsigned flags,
           void *context);

typedef enum tp_atomic_kind {
    TP_ATOMIC_READ,
    TP_ATOMIC_ADD,
    TP_ATOMIC_SWAP,
    TP_ATOMIC_COMPARE_SWAP,
    TP_ATOMIC_AND,
    TP_ATOMIC_OR,
    TP_ATOMIC_XOR,
    TP_ATOMIC_MULTIPLY,
    TP_ATOMIC_MIN,
    TP_ATOMIC_MAX,
    TP_ATOMIC_LOGICAL_AND, /* these three leave 0 or 1 */
    TP_ATOMIC_LOGICAL_OR,
    TP_ATOMIC_LOGICAL_XOR,
    TP_ATOMIC_COMPARE_SWAP_NE, /* these five swap if `expected` is !=, <, <=, > or >= the target */
    TP_ATOMIC_COMPARE_SWAP_LT,
    TP_ATOMIC_COMPARE_SWAP_LE,
    TP_ATOMIC_COMPARE_SWAP_GT,
    TP_ATOMIC_COMPARE_SWAP_GE,
    TP_ATOMIC_MASKED_SWAP, /* swaps the bits that are set in `expected` */

    /* The target is an unsigned integer, unless one of these is or'ed to the kind. */
    TP_ATOMIC_SIGNED = 1 << 8,
    TP_ATOMIC_FLOAT = 1 << 9 /* a float or double, whose bits are in the operands; no bitwise kinds */
} tp_atomic_kind;

typedef struct tp_atomic_spec {
    size_t size; /* sizeof(tp_atomic_spec) */
    tp_atomic_kind kind;
    unsigned width; /* 1, 2, 4 or 8 bytes; the target must be aligned to it */
    uint64_t key, address;
    uint64_t operand;
    uint64_t expected; /* for the compare and masked swaps */
    void *previous;    /* NULL, or `width` bytes that receive the earlier value */
} tp_atomic_spec;

/* Changes a number in a peer's region, atomically also against that host's CPUs. Flags: TP_SILENT. */
int tp_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context);

/* Has the handler of a peer's region run on `request`, and completes once its reply is here. Each is at most
 * TP_INVOKE_MAX bytes. TP_ERR_ACCESS if there is no handler, or it refuses. Flags: TP_SILENT. Since 1.1. */
int tp_invoke(tp_peer *peer, uint64_t key, const void *request, size_t length, void *reply,
              size_t reply_length, unsigned flags, void *context);

/* Maps a peer's region, which must have TP_DIRECT_ACCESS and TP_REMOTE_READ and lie in memory from tp_alloc()
 * on this host. Posts an operation, which sets `*memory` to the region's first byte or fails with
 * TP_ERR_UNSUPPORTED. Only the region's pages are mapped, writable with TP_REMOTE_WRITE. They last until
 * tp_free(), whatever becomes of the region and the peer. Since 1.1. */
int tp_map(tp_peer *peer, uint64_t key, void **memory, void *context);

/* Completes once every one-sided operation posted to this peer before it has. Flags: TP_SILENT. */
int tp_flush(tp_peer *peer, unsigned flags, void *context);

/* ---- Looking at the configuration ---- */

typedef enum tp_fact_kind { TP_FACT_ENTRY, TP_FACT_SETTING, TP_FACT_PROBLEM, TP_FACT_FILE } tp_fact_kind;

/* Its strings last until the visitor returns. One that does not apply is NULL. */
typedef struct tp_fact {
    size_t size;
    tp_fact_kind kind;
    const char *name;     /* entry, setting */
    const char *file;     /* where it was read; NULL if not from a file */
    unsigned line;        /* 0 for a whole file */
    const char *message;  /* entry: why it is not used, or what it opened; problem: what is wrong;
                             setting: what it does */
    const char *provider; /* entry: NULL for a foreign library; setting: the one that declares it */
    const char *library;  /* entry */
    const char *device;   /* entry */
    int port;             /* entry: -1 if it names none */
    int status; /* entry: TP_OK if a job would use it; TP_NONE if it is left out by choice; or an error */
    const char *value;    /* setting */
    const char *fallback; /* setting: its default */
    const char *origin;   /* setting: "default", "file", "environment" or "caller" */
} tp_fact;

typedef void tp_visitor(const tp_fact *fact, void *state);

/* Does what tp_open() would, tells the visitor every file, problem, entry (the used ones first, in
 * order) and setting, and closes again. Returns what tp_open() would. */
int tp_survey(const tp_options *options, tp_visitor *visit, void *state);

/* Tells the visitor the entries, settings and problems of one site file, and opens no hardware.
 * TP_ERR_CONFIG if there was a problem, such as that the file cannot be read. */
int tp_check_file(const char *path, tp_visitor *visit, void *state);

/* ---- Looking inside a process (since 1.1) ---- */

/* Where an MPI keeps what in a 64-bit tag. Each is a mask. */
typedef struct tp_tag_format {
    uint64_t tag, communicator;
    uint64_t collective;      /* is set in the messages of collectives */
    uint64_t acknowledgement; /* is set in the reply that the MPI's own synchronous send waits for */
} tp_tag_format;

/* Lets `transportctl status` show the endpoint's tags in the MPI's terms. Otherwise they are shown whole. */
void tp_set_tag_format(tp_endpoint *endpoint, tp_tag_format format);

typedef enum tp_observation_kind {
    TP_SEEN_ENDPOINT,   /* what follows is this endpoint's; `age` is the time since its caller last polled */
    TP_SEEN_PEER,       /* one that has been used */
    TP_SEEN_RECEIVE,    /* pending */
    TP_SEEN_PROBE,      /* the caller's latest, if it has just found nothing */
    TP_SEEN_UNEXPECTED, /* a message that no receive has matched */
    TP_SEEN_SEND,       /* pending */
    TP_SEEN_ONE_SIDED   /* pending */
} tp_observation_kind;

/* Flags of tp_observation, beside TP_UNTAGGED. */
enum {
    TP_SEEN_ASLEEP = 1 << 1, /* endpoint: its caller sleeps until there is work */
    TP_SEEN_AT_MOST = 1 << 2 /* `age` is only a bound, as the endpoint has not been polled since */
};

/* Its pointers last until the observer returns. A member that does not apply is 0 or NULL. */
typedef struct tp_observation {
    size_t size;
    tp_observation_kind kind;
    unsigned flags;
    uint64_t id; /* names the endpoint or the peer, in any process, and is no credential; 0 for any peer */
    int rank;    /* of the same; -1 if it is unknown */
    int status;  /* peer: as in tp_peer_info */
    double age;  /* in seconds, to about a hundredth */
    uint64_t tag, ignore;
    size_t length;
    const char *name, *provider; /* peer: as in tp_peer_info */
    const char *detail;          /* peer: the same; operation: what it is, or how far it has got */
    const tp_counters *counters; /* peer */
    tp_tag_format tag_format;    /* endpoint */
} tp_observation;

typedef void tp_observer(const tp_observation *observation, void *state);

/* Tells the observer what each endpoint of a process on this host waits for. The process does nothing for it,
 * and may be stopped: its memory is read, which needs a debugger's right to it and the same build of this
 * library. What changes meanwhile may be missed. TP_ERR_ABSENT if the process has no endpoint. */
int tp_inspect(int pid, tp_observer *observe, void *state);

#ifdef __cplusplus
}
#endif
#endif
