/* The interface between libtransport and a provider: a module that moves bytes over one fabric.
 *
 * A provider opens a *port* on a device and makes *links* from it. A link carries *frames* both ways,
 * each whole, once, unchanged and in order, until it breaks. Matching, flow control, authentication,
 * retransmission and the choice of route are the host's. A module is named libtransport-NAME.so, exports
 * `tp_provider_entry`, links nothing of libtransport, and is never unloaded.
 *
 * Rules for every operation:
 * - None blocks, prints, installs a signal handler, raises SIGPIPE or ends the process.
 * - Calls on one port never overlap, but one call and the next may come from different threads.
 * - Nothing from the fabric is trusted: check lengths and indices, in shared memory too.
 * - Call link->receive, and the host's accepted and transferred, only from progress, timer or a
 *   watch. Within link->receive the host may call reserve, commit, flush, conceal, grant, map and
 *   describe, on any link, and no other operation.
 * - A forked child makes no call on a port that it inherited, but may open new ones.
 * - What a provider puts on the wire is little-endian. */
#ifndef TRANSPORT_PROVIDER_H
#define TRANSPORT_PROVIDER_H

#include <stdbool.h>
#include <sys/socket.h>
#include <transport.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A module loads if its major equals the host's. Minors only append to tp_provider, tp_host and
 * tp_port; each begins with its size, and operations past a module's size count as NULL. */
#define TP_PROVIDER_ABI_MAJOR 1
#define TP_PROVIDER_ABI_MINOR 1

#define TP_IDENTITY_SIZE 16 /* bytes in an endpoint's public identity */
#define TP_ROUTE_MAX 127    /* the most bytes in a route */
#define TP_FRAME_MIN 1024   /* the least frame_size that a port may have */

#define TP_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef struct tp_host tp_host;
typedef struct tp_port tp_port;
typedef struct tp_link tp_link;
typedef struct tp_watch tp_watch;

/* Flags of tp_port: what its links are like. */
enum {
    /* A link ends only when the peer does, and committed frames outlive their sender. The host then
     * keeps no copies for retransmission. */
    TP_PORT_UNBREAKABLE = 1 << 0,
    /* commit() alone sends a frame. The host never calls flush(). */
    TP_PORT_IMMEDIATE = 1 << 1,
    /* The fabric does not promptly tell that a peer died. The host keeps a socket open as a witness. */
    TP_PORT_NEEDS_WITNESS = 1 << 2,
    /* The host's kernel answers for a busy peer and refuses for a dead one: it can be that witness. */
    TP_PORT_WITNESS = 1 << 3,
    /* Reaches this host only, by the peer's identity. A connect() that succeeds has found the peer,
     * so no other route is tried alongside; one that finds nobody is no fallback to warn of. */
    TP_PORT_LOCAL = 1 << 4
};

/* Flags of tp_port.polling: what the host does on every poll. Both cost time, so clear them when idle. */
enum {
    TP_POLL_PROGRESS = 1 << 0,   /* call progress() */
    TP_POLL_DESCRIPTORS = 1 << 1 /* ask the kernel about watches, which is otherwise done only after
                                    some microseconds of idleness or some milliseconds of work */
};

#define TP_SIBLINGS_MAX 3

typedef struct tp_sibling {
    char device[64]; /* "" ends the list */
    int device_port;
} tp_sibling;

/* One open entry. The host owns this struct. */
struct tp_port {
    /* Set by the host before open(). */
    size_t size;
    const tp_host *host;
    const unsigned char *identity;  /* this endpoint's: public, unique, TP_IDENTITY_SIZE bytes */
    const char *entry;              /* the entry's name */
    const char *device;             /* "" leaves the choice to the provider */
    int device_port;                /* -1 leaves the choice to the provider */
    const char *arguments;          /* the entry's whole argument string */
    uint16_t first_port, last_port; /* TRANSPORT_PORT_RANGE, for every listener; both 0 if unset */
    unsigned timeout_ms;            /* TRANSPORT_TIMEOUT */

    /* Set by open(); all start as zero. */
    void *state;
    unsigned flags;
    size_t frame_size;     /* the longest frame, either way; a link uses the lower of its two ports' */
    size_t eager_limit;    /* the longest message worth sending before its receive is known */
    size_t direct_minimum; /* the least payload worth send_direct() */
    size_t bulk_minimum;   /* the least payload worth expose() */
    unsigned distance;     /* from the caller's CPUs: orders the ports that old-style entries open */
    char description[96];  /* what was opened, for people: "mlx5_0 port 1" */

    /* The provider may change these at any time. */
    unsigned polling;
    uint64_t due_ns; /* when to call timer(), on the host's clock; 0 for never; cleared before the call */

    /* Set by open(), since minor version 1: other devices that are as fast, and that the entry allows. The
     * host opens a port on each, to stripe large payloads over. */
    tp_sibling siblings[TP_SIBLINGS_MAX];
};

/* The first member of a provider's own link struct, which starts zeroed and is freed by disconnect(). */
struct tp_link {
    /* Set by the host. Hands it one frame, which need last only for the call and may be unaligned. */
    void (*receive)(tp_link *link, const void *frame, size_t length);
    void *host_state[5];

    /* Set by the provider. */
    tp_port *port;
    /* Names the far host's address, equally on outgoing and incoming links to it; 0 if unknown. A
     * refusal from the place where a peer used to answer is the evidence that it died. A port
     * with TP_PORT_LOCAL needs none. */
    uint64_t place;
    /* The far kernel or adapter has taken the connection. A connect waits without limit for a peer that
     * it has reached, since the peer may be busy, and for most of TRANSPORT_TIMEOUT otherwise. */
    bool reached;

    /* The remaining members are since minor version 1, and the host does not read them of an older module.
     * They are valid once `reached` is set. */
    /* Equal for two of a port's links exactly if they use the same local interface; 0 if that is unknown, or
     * the link stays within this host. */
    uint16_t path;
    uint32_t speed; /* in Mb/s, of the slower of the two ends' interfaces; 0 if unknown */
    /* With race(), connect() sets these two. Addresses of one route with equal `preference` look equally
     * good, and a lower one is better. `tied` asks the host to race this link against the next address. */
    uint8_t preference;
    bool tied;
};

/* A descriptor that the host sleeps on. The provider may move or free this struct only in disconnect(),
 * progress(), timer() or close(). */
struct tp_watch {
    void (*ready)(tp_watch *watch, uint32_t events); /* level-triggered EPOLL* bits */
    int fd;
    uint32_t events; /* the host's record; starts as 0 */
};

/* How a peer's provider finds exposed memory. */
typedef struct tp_window {
    unsigned char bytes[24];
} tp_window;

typedef enum tp_log_level { TP_LOG_ERROR, TP_LOG_WARN, TP_LOG_INFO, TP_LOG_DEBUG } tp_log_level;

struct tp_host {
    size_t size;

    /* Records why open(), connect() or meet() fails, with the remedy, and returns `status`. */
    int (*fail)(tp_port *port, int status, const char *format, ...) TP_PRINTF(3);
    /* One line on stderr, if TRANSPORT_LOG allows. A warning appears once per process and format. */
    void (*log)(tp_port *port, tp_log_level level, const char *format, ...) TP_PRINTF(3);
    /* The value of a setting that the provider declared, or of one of the library's. */
    const char *(*setting)(tp_port *port, const char *name);
    /* The same for a number. The host has checked each value against its type before open(). */
    uint64_t (*number)(tp_port *port, const char *name);
    /* Whether TRANSPORT_INTERFACES lets a listener use this address of this interface. */
    bool (*interface_allowed)(tp_port *port, const char *name, const struct sockaddr *address);
    /* CLOCK_MONOTONIC in nanoseconds. */
    uint64_t (*now_ns)(void);

    /* Has a close-on-exec descriptor closed in forked children too, and returns it. Passes -1 and errno
     * through, so it can wrap the call that makes the descriptor. See also tp_adopt(). */
    int (*adopt)(int fd);
    /* Closes an adopted descriptor; -1 is allowed. Stop watching it first. */
    void (*release)(int fd);
    /* Starts, changes or (with no events) stops watching watch->fd; asking for no change is free.
     * TP_OK, or TP_ERR_SYSTEM and errno. */
    int (*watch)(tp_port *port, tp_watch *watch, uint32_t events);

    /* Hands over a link that someone made to this port. The host disconnects those that do not prove
     * themselves and keeps few of them, so take at most 16 in one call of a watch or of progress(). */
    void (*accepted)(tp_link *link);
    /* The link is of no more use; deliver first every frame that did arrive. Any operation may call
     * this, except connect() for its own link; calls after the first do nothing. The host calls
     * disconnect() later, and may call others before, which must do no harm. `status` is:
     *   TP_OK              the far side called goodbye()
     *   TP_RETRY           as from connect(), for a link that never came up. Since minor version 1
     *   TP_ERR_PEER_DEAD   the far host says that nobody listens there
     *   TP_ERR_TIMEOUT     no answer came; the host will try the address again
     *   TP_ERR_PEER_CLOSED the far side closed or reset the link
     *   TP_ERR_PROTOCOL    the far side sent nonsense
     *   any other error    this route does not work */
    void (*broken)(tp_link *link, int status, const char *format, ...) TP_PRINTF(3);
    /* Where the next bytes of a send_direct() payload belong, with how many may go there in `*room`,
     * or NULL if the host wants them as a frame. Put them there before returning to the host, or keep
     * the place until disconnect() if `hold` is true; then pass that same address to link->receive.
     * Asking commits to nothing. */
    void *(*landing)(tp_link *link, size_t *room, bool hold);
    /* A get(), put() or transfer() that was TP_PENDING has ended. After an error the host
     * sends frames instead. */
    void (*transferred)(void *token, int status);

    /* As memcpy(), but with stores that go to memory rather than the cache, where the CPU has them. */
    void (*copy_past_cache)(void *to, const void *from, size_t length);

    /* A link cannot be made or accepted for lack of a descriptor or queue pair. The host soon closes idle
     * links, so try again in about 10 ms. Since minor version 1. */
    void (*shortage)(tp_port *port);

    /* For keeping a registration of memory that is not pinned. watch_memory() gives a version, or 0 if
     * this memory cannot be watched; register only after that call. memory_unchanged() tells whether the
     * memory has certainly had the same pages since that version, and brings the version up to date. Since
     * minor version 1. */
    uint64_t (*watch_memory)(tp_port *port, const void *memory, size_t length);
    bool (*memory_unchanged)(uint64_t *version, const void *memory, size_t length);

    /* As memcpy(), for payloads: it avoids instructions that are slow at some alignments on this CPU. Since
     * minor version 1. */
    void (*copy)(void *to, const void *from, size_t length);

    /* For an allowed address, the place of the first word of TRANSPORT_INTERFACES that names it: 0 is best.
     * Since minor version 1. */
    unsigned (*interface_preference)(tp_port *port, const char *name, const struct sockaddr *address);

    /* Whether it is safe to try a system call that a seccomp filter could kill the process for: the SYS_
     * number of memfd_create, process_vm_readv, process_vm_writev, splice, vmsplice or prctl. The call may
     * still fail. Ask before each use. Since minor version 1. */
    bool (*may_call)(long system_call);
};

typedef enum tp_setting_type {
    TP_SETTING_TEXT,
    TP_SETTING_NUMBER, /* a whole number, with an optional K, M or G; on/off and yes/no are 1 and 0 */
    /* Since minor version 1: */
    TP_SETTING_NUMBER_OR_AUTO, /* a whole number, which may be hexadecimal, or "auto" for TP_SETTING_AUTO */
    TP_SETTING_WORD /* in either case, one of the words that `help` begins with, as in "a, b or c: ..." */
} tp_setting_type;

#define TP_SETTING_AUTO UINT64_MAX

typedef struct tp_setting {
    const char *name; /* TRANSPORT_PROVIDERNAME_WHAT */
    tp_setting_type type;
    const char *fallback; /* the default, as a user would write it */
    uint64_t least, most; /* numbers only */
    const char *help;
} tp_setting;

typedef struct tp_provider {
    size_t size;                   /* sizeof(tp_provider) */
    uint16_t abi_major, abi_minor; /* TP_PROVIDER_ABI_MAJOR, TP_PROVIDER_ABI_MINOR */
    const char *name;              /* the NAME in the module's file name; at most 31 bytes */
    const tp_setting *settings;    /* ends with a NULL name; may be NULL */

    /* ---- Required ---- */

    /* Opens the device and listens. TP_ERR_ABSENT, at once, where there is no such device, which the
     * host passes over in silence; any other error is a fabric that is present and fails. */
    int (*open)(tp_port *port);
    /* Frees the port. Every link is already disconnected, and every pin undone. */
    void (*close)(tp_port *port);
    /* Writes what a peer needs to reach this port and returns its length, or -1 if it needs more than
     * `room`. With several addresses, it writes the best ones that fit. The length may be 0. */
    int (*route)(tp_port *port, unsigned char *route, size_t room);
    /* Starts a link to address number `index` (0, 1, ...) of a peer's route. TP_OK: `*link` is set,
     * though perhaps not ready; TP_NONE: the route has no such address; TP_RETRY: the peer is there
     * but cannot take a link now; or an error, with the meanings that broken() gives them. */
    int (*connect)(tp_port *port, const unsigned char *identity, const unsigned char *route, size_t length,
                   unsigned index, tp_link **link);
    /* Closes and frees a link; the far side should learn of it. Frames that were flushed should still
     * arrive. Its transfers end unreported, and never touch memory again. */
    void (*disconnect)(tp_link *link);
    /* Room for a frame of 1 to frame_size bytes, or NULL if the link is full or not ready yet. Room
     * comes back when the far side polls, whatever it does with the frames. */
    void *(*reserve)(tp_link *link, size_t length);
    /* Queues the frame just reserved, with the same length. No other call comes between the two. */
    void (*commit)(tp_link *link, size_t length);
    /* Sends what is committed. TP_OK: all of it will arrive with no further call on this side.
     * TP_PENDING: the host calls again. May be NULL with TP_PORT_IMMEDIATE. */
    int (*flush)(tp_link *link);
    /* Delivers a bounded number of frames; returns 0 if nothing at all happened. See TP_POLL_PROGRESS. */
    int (*progress)(tp_port *port);
    /* The host is about to sleep. Ask for a watch to fire when a frame or link arrives, a transfer
     * ends, or a link that turned a call away has room; then look again. TP_OK, or TP_RETRY if there is
     * work already. A fabric with no descriptor sets due_ns instead. */
    int (*arm)(tp_port *port);

    /* ---- Optional: NULL where absent ---- */

    /* Called once due_ns has passed. */
    void (*timer)(tp_port *port);
    /* Whether all that was flushed is now held by the far host, and would outlive disconnect(). It lets
     * tp_close() return without waiting for a busy peer's acknowledgement. */
    bool (*delivered)(tp_link *link);
    /* For fabrics whose connect() needs both sides at once. The host first agrees over another link,
     * then calls this on the accepting side, with the connecting side's route, and connect() on the
     * connecting side. Both may happen again for the same peer, also with the roles swapped. */
    int (*meet)(tp_port *port, const unsigned char *route, size_t length);

    /* Sends payload straight from the caller's memory, after the frames committed so far, and returns
     * how many bytes it is done with, perhaps none. The host offers the rest, from the same memory,
     * before anything else. The far side passes these bytes to link->receive in pieces of any size,
     * ideally by way of landing(). */
    size_t (*send_direct)(tp_link *link, const void *bytes, size_t length);

    /* Bulk transfer: all of expose, conceal, get and put, or none. Every error here merely makes the
     * host send frames instead. */

    /* Lets the far side get() this memory, or put() to it if `writable`, until conceal(). */
    int (*expose)(tp_link *link, void *memory, size_t length, bool writable, tp_window *window,
                  void **handle);
    /* Ends an expose(). It comes before the link's disconnect(). */
    void (*conceal)(tp_link *link, void *handle);
    /* Copies the first `length` bytes of a window here. TP_OK: done; TP_PENDING: transferred() will be
     * called with `token`; TP_RETRY: the host calls again; or an error. */
    int (*get)(tp_link *link, void *memory, size_t length, const tp_window *window, void *token);
    /* The reverse of get(). It is done once a frame sent afterwards cannot overtake the bytes. */
    int (*put)(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token);

    /* This memory stays mapped until unpin(), so its registration may be kept. `fd` is
     * -1, or a sealed memory file that it maps from offset 0 and that is open until unpin(). Ranges may
     * overlap or repeat. A provider that cannot pin it just goes on without. */
    void (*pin)(tp_port *port, void *memory, size_t length, int fd);
    /* Undoes one pin() of the same range. A transfer or window within it may still be open. */
    void (*unpin)(tp_port *port, void *memory, size_t length);

    /* Asked about each payload that is longer than a frame, before it is sent. True means that the port's
     * buffers are spread over many links: the host then exposes the payload and has the far side get() it,
     * whatever eager_limit and bulk_minimum say. Since minor version 1. */
    bool (*prefers_rendezvous)(tp_link *link, size_t length);
    /* Comes just before disconnect() when this side leaves the peer for good, and needs no room on the link.
     * The far side delivers all frames and then calls broken() with TP_OK, so that an orderly close behind
     * a full link is not taken for a death. Since minor version 1. */
    void (*goodbye)(tp_link *link);

    /* With TP_PORT_NEEDS_WITNESS: sends something that the far process never sees, and that breaks the link
     * if the far end is gone. The host then needs a witness for only some links. Since minor version 1. */
    void (*probe)(tp_link *link);

    /* Direct access, since minor version 1: all of grant, revoke and transfer, or none. Every error here
     * merely makes the far host serve the operation instead. */

    /* Lets the far side reach this memory, and no other, until revoke(). `access` is TP_REMOTE_READ,
     * TP_REMOTE_WRITE or both. `*handle` comes in as NULL, or as the handle of a grant of the same region
     * over another of the port's links, whose registration may be shared. */
    int (*grant)(tp_link *link, void *memory, size_t length, unsigned access, tp_window *window,
                 void **handle);
    /* Ends a grant(). It comes before the link's disconnect(). A transfer() that starts afterwards must fail
     * or break the link, unless there is revocations(). */
    void (*revoke)(tp_link *link, void *handle);
    /* Copies to or from `offset` in granted memory, without the far process. Returns as get() does, but never
     * TP_RETRY. A write is done once the bytes are there. */
    int (*transfer)(tp_link *link, void *memory, size_t length, const tp_window *window, size_t offset,
                    bool writes, void *token);
    /* How often the far side has called revoke() on this link, up to this very moment. */
    uint32_t (*revocations)(tp_link *link);
    /* A new mapping of granted memory, as the address of its first byte; or NULL. The host unmaps the pages,
     * perhaps long after the link has gone. It needs revocations(). */
    void *(*map)(tp_link *link, const tp_window *window, size_t length, bool writable);

    /* As send_direct(), for a payload that is not in one piece: `pack` writes `count` of its bytes, from
     * `offset` on, to `bytes`. All that is packed must be taken, in rising order. Since minor version 1. */
    size_t (*send_packed)(tp_link *link, void (*pack)(void *state, size_t offset, void *bytes, size_t count),
                          void *state, size_t offset, size_t length);

    /* Finds the fastest of links to one peer that were `tied`, and on which the peer has answered. Returns
     * its index, or -1 to be called again after the next poll, within a few milliseconds. Since minor
     * version 1. */
    int (*race)(tp_link *const *links, unsigned count);
    /* Writes the link's two ends for people, as a string. Since minor version 1. */
    void (*describe)(tp_link *link, char *text, size_t size);

    /* As get(), for `count` bytes from `offset` on, in both the window and `memory`. The host uses it to
     * stripe. Since minor version 1. */
    int (*get_part)(tp_link *link, void *memory, size_t length, const tp_window *window, size_t offset,
                    size_t count, void *token);
} tp_provider;

/* A module's one exported symbol. */
__attribute__((visibility("default"))) extern const tp_provider tp_provider_entry;

#ifdef __cplusplus
}
#endif
#endif
