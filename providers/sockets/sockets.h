/* The sockets provider: one TCP connection for each link.
 *
 * The stream is a series of items, each after a 4-byte prefix that holds its length. An item is a
 * frame or, if the prefix has PREFIX_DIRECT, payload from send_direct(). With PREFIX_PADDING or
 * PREFIX_GREETING it is the provider's own: see race.c and greeting.c. The other prefixes stand alone: see
 * zero_copy.c and proxy.c. */
#ifndef SOCKETS_SOCKETS_H
#define SOCKETS_SOCKETS_H

#include <sys/queue.h>
#include <transport/chooser.h>
#include <transport/provider_util.h>

#include "route.h"

#define PREFIX_DIRECT 0x80000000U
#define PREFIX_QUERY 0x40000001U
#define PREFIX_ANSWER 0x40000002U
#define PREFIX_PING 0x40000003U
#define PREFIX_PONG 0x40000004U
#define PREFIX_PADDING 0x20000000U
#define PREFIX_GREETING 0x10000000U

enum {
    PREFIX_SIZE = 4,
    FRAME_SIZE = 16 << 10,
    BUFFER_SIZE = 64 << 10,
    SPARE_BUFFERS_MAX = 64,
    ACTIVE_MAX = 2, /* with more links at work, one epoll_wait() is cheaper than a recv() on each */
    PROBES_MAX = 8, /* at once: see backlog.c */
    HIDDEN_HOSTS_MAX = 32,
    REASON_SIZE = 160
};

/* A link holds a buffer only while there are bytes in it. */
struct buffer {
    unsigned char *bytes;
    size_t start, end;
};

/* How a large payload enters the kernel. Which is faster turns on the caches, the distance between CPUs, the
 * round trip and how promptly the peer polls, so each link times both. */
enum send_method { SEND_COPY, SEND_ZERO_COPY };

/* The large payload that is being sent and timed. */
struct timing {
    enum send_method method;
    uint64_t started_ns;
    size_t length; /* 0 if there is none */
};

struct connection {
    tp_link link;
    tp_watch watch;
    struct buffer in, out;
    size_t direct_in, direct_out; /* what remains of the direct item under way */
    tp_chooser chooser;
    struct timing timing;
    uint64_t last_payload_poll; /* the port's count of polls when a payload was last written */
    uint64_t last_active;       /* the same, for any traffic */
    unsigned active_reads;      /* successful polls since the socket last went back into epoll */
    unsigned short_reads;       /* in a row, with no write between them */
    uint64_t backoff_until;     /* the socket is not read before this time */
    bool active;                /* in the port's `active` array */
    bool answer_owed;           /* for a PREFIX_QUERY that was received */
    bool corked;                /* the kernel may be holding the end of a payload until flush() */
    bool connected;
    bool greeting_due;
    bool ended; /* the host has been told that it is broken */
    int error;  /* the errno that ended connecting or writing */

    /* On the port's `unanswered` list, later its `unacknowledged` list, and at last its `closing` list. */
    TAILQ_ENTRY(connection) entry;
    uint64_t probe_at_ns;  /* 0 unless it is on `unanswered` */
    bool awaits_ack;       /* it is on `unacknowledged` */
    bool suspect;          /* the far host looked silent at the latest check */
    unsigned stuck_checks; /* in a row, that found `acknowledged` unchanged */
    uint64_t acknowledged;
    uint64_t close_by_ns;

    union address near, far;
    struct interface *interface; /* that of `near`; NULL within this host, or if it is unknown */
    bool outgoing;
    bool raced;              /* its output is only padding */
    bool greeting_in_flight; /* it is on the port's `greeting` list */
    unsigned greeting_size;  /* 0 until it is sent */
    uint64_t greeting_start; /* as a count of acknowledged bytes */
    LIST_ENTRY(connection) in_greeting;
    struct proxied *proxied;           /* NULL unless a proxy may be in between */
    LIST_ENTRY(connection) in_process; /* see exit.c */
};

struct listener {
    tp_watch watch;
    tp_port *port;
    int for_probes; /* a second socket, or -1 */
};

/* A second connect(), which finds out whether the accept queue that `connection` waits for is full. */
struct probe {
    tp_watch watch;
    struct connection *connection; /* NULL if it is not in use */
    uint64_t end_ns;
};

/* A port has one pipe, so one of its links at a time can send without copying. */
struct zero_copy {
    struct connection *sender;
    enum { ZERO_COPY_SENDING, ZERO_COPY_QUERIED, ZERO_COPY_ANSWERED } stage;
    size_t length, in_pipe;
    int pipe[2];
    bool pipe_open;
};

/* A host that has stopped answering behind a proxy. */
struct hidden_host {
    uint64_t place, until_ns;
};

struct sockets {
    struct connection *active[ACTIVE_MAX]; /* read on every poll */
    unsigned active_count, link_count;
    uint64_t polls;
    uint64_t epoll_until; /* until this poll, too many links are at work, and every poll asks epoll instead */
    bool room_appeared;   /* a full link has drained since the latest arm() */

    unsigned char *spare_buffers[SPARE_BUFFERS_MAX];
    unsigned spare_count;
    struct zero_copy zero_copy;
    tp_choice send_choice;

    TAILQ_HEAD(, connection) unanswered, unacknowledged, closing;
    struct probe probes[PROBES_MAX];
    unsigned closing_count;
    uint64_t next_check_ns;

    LIST_HEAD(, connection) greeting;
    unsigned segment_limit; /* for new connections, since larger packets were lost; or 0 */
    uint64_t segment_limit_end_ns, next_greeting_check_ns;

    LIST_HEAD(, proxied) proxied;
    struct hidden_host hidden[HIDDEN_HOSTS_MAX];
    unsigned hidden_count;
    uint64_t next_proxy_round_ns;

    const struct connection *racer; /* one of the links in the race under way, or NULL */
    uint64_t race_start_ns;

    struct interfaces interfaces;
    struct listener listeners[OFFERED_MAX];
    unsigned listener_count;
};

static inline struct connection *connection_of(tp_link *link)
{
    return TP_CONTAINER_OF(link, struct connection, link);
}

static inline struct sockets *sockets_of(const struct connection *connection)
{
    return connection->link.port->state;
}

/* ---- provider.c ---- */

/* Gives an empty buffer its bytes. Without memory, breaks the link and returns false. */
bool buffer_acquire(struct connection *connection, struct buffer *buffer);
/* Gives back a buffer's bytes, if it has any. */
void buffer_release(struct sockets *sockets, struct buffer *buffer);
/* What an errno means, with the remedy where it is a limit. Returns `text`. */
const char *explain_errno(int error, char text[REASON_SIZE]);

/* ---- listener.c ---- */

/* A socket that is ready for bind(), or -1 and errno. */
int listener_socket(tp_port *port, int family);
int listeners_open(tp_port *port);
void listeners_close(tp_port *port);
/* Accepts again after a shortage of descriptors. */
void listeners_resume(tp_port *port);

/* ---- connection.c ---- */

/* A tuned, adopted TCP socket, or -1 and errno. Accepted sockets inherit the tuning. */
int socket_open(tp_port *port, int family);
void socket_set(int fd, int level, int name, unsigned value);
/* Has close() drop what is unsent, and tell the far side at once. */
void socket_reset_on_close(int fd);
/* Takes the socket. Returns NULL and errno on failure. */
struct connection *connection_new(tp_port *port, int fd, const union address *far, uint32_t events);
/* Hands the host a link for an accepted socket, or else releases it. */
tp_accept_handler connection_accept;
void connection_describe(tp_link *link, char *text, size_t size);
void connection_disconnect(tp_link *link);
bool connection_delivered(tp_link *link);
/* Stops using the socket and tells the host. */
void connection_break(struct connection *connection, int status, const char *reason);
/* The status for broken() that goes with an errno. */
int connection_status(const struct connection *connection, int error);
/* As connection_break() for an errno, or 0 for the end of the stream. */
void connection_fail(struct connection *connection, int error);
/* Sets the EPOLL* events to wait for. A refusal breaks the link. */
void connection_watch(struct connection *connection, uint32_t events);
/* Finishes closing connections. */
void connections_timer(tp_port *port);
/* Closes the connections that outlived their links. */
void connections_close(tp_port *port);

/* ---- connect.c ---- */

int connect_link(tp_port *port, const unsigned char *identity, const unsigned char *bytes, size_t length,
                 unsigned index, tp_link **link);
/* For a socket that has become ready while it was connecting. */
void connect_finish(struct connection *connection);
/* Where nobody listens, the kernel may give a connect() to this host the very port number that it asks for,
 * and TCP then connects the socket to itself. */
bool socket_is_connected_to_itself(int fd, const union address *far);
/* Sets IP_RECVERR. It is on during a connect(), and must be off afterwards, or a passing ICMP error would
 * end the connection. */
void socket_queue_icmp_errors(int fd, const union address *far, bool on);
/* For a failed connect() whose ICMP errors were queued. A kernel refuses a connection with a reset, so a
 * refusal by ICMP is a firewall's. */
bool socket_was_rejected_by_firewall(int fd);

/* ---- silence.c ---- */

struct socket_state {
    uint64_t acknowledged; /* bytes, and 1 for the SYN of an outgoing connection */
    unsigned segment_size;
    unsigned losses;   /* of the oldest unacknowledged packet */
    unsigned quiet_ms; /* since data last came */
};

struct socket_state socket_state(const struct connection *connection);
unsigned socket_unacknowledged(const struct connection *connection);
/* The time between checks for silence. A silent link is given up after four, a third of the timeout. */
unsigned check_interval_ms(const tp_port *port);
/* Checks that the far kernel acknowledges what was written, until it has, or until silence_forget(). */
void silence_watch(struct connection *connection);
void silence_forget(struct connection *connection);
void silence_timer(tp_port *port);

/* ---- greeting.c ---- */

/* Does nothing if the link has no room. */
void greeting_send(struct connection *connection);
void greeting_receive(struct connection *connection, const void *bytes, size_t length);
/* For a link that is stuck. If the greeting was lost and all before it arrived, breaks the link
 * and returns true. */
bool greeting_blame_mtu(struct connection *connection);
void greeting_forget(struct connection *connection);
void greeting_timer(tp_port *port);

/* ---- proxy.c ---- */

/* Watches the far host, whose peer listens at `listener`, until proxy_forget(). */
void proxy_suspect(struct connection *connection, const union address *listener);
/* For a new outgoing connection: whether a proxy has lately answered for that host while it was silent. If
 * so, the link becomes `reached` only once the host shows that it is up. */
bool proxy_hides_host(struct connection *connection);
void proxy_forget(struct connection *connection);
void proxy_timer(tp_port *port);

/* ---- race.c ---- */

/* As tp_provider's race(). */
int race_links(tp_link *const *links, unsigned count);
/* 0 unless the interface has lost a race, and higher for a worse one. */
unsigned race_mark(const struct interface *interface);

/* ---- exit.c ---- */

/* Between these two calls, exit() waits for the socket's output to be acknowledged. */
void exit_track(struct connection *connection);
void exit_untrack(struct connection *connection);

/* ---- send.c ---- */

void *send_reserve(tp_link *link, size_t length);
void send_commit(tp_link *link, size_t length);
int send_flush(tp_link *link);
size_t send_direct(tp_link *link, const void *bytes, size_t length);
/* Queues the prefix of a direct item of at most `length` bytes, and sets direct_out, if there is room. */
bool send_begin_direct(struct connection *connection, size_t length);
/* Writes bytes of that item, and returns how many. */
size_t send_direct_bytes(struct connection *connection, const void *bytes, size_t length);
/* Queues an item of the provider's own, if there is room: `length` bytes, and zeros up to `size`. */
bool send_own_item(struct connection *connection, uint32_t prefix, const void *bytes, size_t length,
                   size_t size);
/* Sends a prefix that stands alone, if there is room. */
bool send_prefix(struct connection *connection, uint32_t prefix);
/* Answers a query, if one is owed and there is room. */
void send_answer(struct connection *connection);
/* Must follow every write to the socket. */
void send_after_write(struct connection *connection, bool socket_full);

/* ---- zero_copy.c ---- */

/* Starts to send a payload without copying it. Returns false if that is not possible now. */
bool zero_copy_begin(struct connection *connection, size_t length);
/* Goes on with that send. Returns 0 until the far side has read the bytes, and then their number. */
size_t zero_copy_advance(struct connection *connection, const char *bytes);
/* Takes a PREFIX_ANSWER. Returns false if none was due. */
bool zero_copy_answered(struct connection *connection);
void zero_copy_abandon(struct connection *connection);
/* Pipe space counts against a limit that all of a user's programs share, so an idle port holds none. */
void zero_copy_close_pipe(tp_port *port);

/* ---- receive.c ---- */

/* Reads and delivers a bounded amount. Returns whether anything happened. */
bool receive_some(struct connection *connection);
int receive_progress(tp_port *port);
/* Notes traffic, after which input is likely: the link is polled for a while. */
void receive_activate(struct connection *connection);
/* Puts the active links back into epoll, because polling them is about to stop. */
void receive_watch_all(struct sockets *sockets);
/* Stops polling the link. */
void receive_deactivate(struct connection *connection);

/* ---- backlog.c ---- */

/* Has the kernel answer probes of this listener until the returned socket is released. -1 if it cannot. */
int backlog_answer_probes(tp_port *port, int listener, const union address *address);
/* Between these two calls, the connection breaks with TP_RETRY if the far accept queue is full. */
void backlog_suspect(struct connection *connection);
void backlog_forget(struct connection *connection);
void backlog_timer(tp_port *port);

#endif
