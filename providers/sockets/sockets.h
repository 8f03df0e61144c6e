/* The sockets provider: one TCP connection for each link.
 *
 * The stream is a series of records, each after a 4-byte prefix that holds its length. A record is a
 * frame or, if the prefix has PREFIX_DIRECT, payload from send_direct(). The other prefixes stand alone:
 * see loan.c. */
#ifndef SOCKETS_SOCKETS_H
#define SOCKETS_SOCKETS_H

#include <sys/queue.h>

#include "address.h"

#define PREFIX_DIRECT 0x80000000U
#define PREFIX_QUERY 0x40000001U
#define PREFIX_ANSWER 0x40000002U
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

enum {
    PREFIX_SIZE = 4,
    FRAME_SIZE = 16 << 10,
    BUFFER_SIZE = 64 << 10,
    SPARE_BUFFERS_MAX = 64,
    HOT_MAX = 2, /* with more links at work, one epoll_wait() is cheaper than a recv() on each */
    REASON_SIZE = 160
};

/* A link holds a buffer only while there are bytes in it. */
struct buffer {
    unsigned char *bytes;
    size_t start, end;
};

enum method { METHOD_COPY, METHOD_LEND };

struct chooser {
    enum method method;
    unsigned trials;     /* since the method changed */
    size_t trial_bytes;  /* so far */
    float trial_cost[2]; /* the least ns a byte, in this trial and in the one before */
    float rival_cost;    /* what the other method last had; 0 before its first turn */
    uint64_t started_ns;
    size_t length; /* of the payload being timed, or 0 */
};

struct connection {
    tp_link link;
    tp_watch watch;
    struct buffer in, out;
    size_t direct_in, direct_out; /* what remains of the direct record under way */
    struct chooser chooser;
    uint64_t last_payload_poll;
    uint64_t last_active; /* in polls */
    unsigned hot_reads;   /* since it was last watched again */
    unsigned trickles;    /* short reads since the last write */
    uint64_t rest_until;
    bool hot;
    bool answer_owed;
    bool corked; /* the kernel may be holding the end of a payload until flush() */
    bool ended;  /* the host has been told that it is broken */
    int error;   /* the errno that ended dialling or writing */

    /* On the port's `unacknowledged` list, or after disconnect() on its `closing` list. */
    TAILQ_ENTRY(connection) entry;
    bool listed;
    bool suspect; /* it looked silent at the latest check */
    uint64_t close_by_ns;
    union address far;
};

struct listener {
    tp_watch watch;
    tp_port *port;
};

/* A port has one pipe, so one of its links at a time can lend pages; the others copy. */
struct loan {
    struct connection *lender;
    enum { LOAN_SENDING, LOAN_QUERIED, LOAN_RETURNED } stage;
    size_t length, in_pipe;
    int pipe[2];
    bool pipe_open;
};

struct sockets {
    struct connection *hot[HOT_MAX]; /* read on every poll */
    unsigned hot_count;
    uint64_t polls, crowded_until;
    bool room_appeared; /* since the latest arm() */

    unsigned char *spare_buffers[SPARE_BUFFERS_MAX];
    unsigned spare_count;
    struct loan loan;

    TAILQ_HEAD(, connection) unacknowledged, closing;
    unsigned closing_count;
    uint64_t next_check_ns;

    struct addresses addresses;
    struct listener listeners[ADDRESSES_MAX];
    unsigned listener_count;
    bool listeners_paused;
};

static inline struct connection *connection_of(tp_link *link)
{
    return CONTAINER_OF(link, struct connection, link);
}

static inline struct sockets *sockets_of(const struct connection *connection)
{
    return connection->link.port->state;
}

/* ---- provider.c ---- */

/* Has the timer run within `delay_ms`. */
void timer_request(tp_port *port, unsigned delay_ms);
/* Gives an empty buffer its bytes. Without memory, breaks the link and returns false. */
bool buffer_acquire(struct connection *connection, struct buffer *buffer);
/* Gives back a buffer's bytes, if it has any. */
void buffer_release(struct sockets *sockets, struct buffer *buffer);
/* What an errno means, with the remedy where it is a limit. Returns `text`. */
const char *explain_errno(int error, char text[REASON_SIZE]);

/* ---- listener.c ---- */

int listeners_open(tp_port *port);
void listeners_close(tp_port *port);
/* Accepts again after a shortage of descriptors. */
void listeners_resume(tp_port *port);

/* ---- connection.c ---- */

/* A tuned, adopted TCP socket, or -1 and errno. Accepted sockets inherit the tuning. */
int socket_open(tp_port *port, int family);
void socket_set(int fd, int level, int name, unsigned value);
/* Hands the host a link for an accepted socket, or else releases it. */
void connection_accept(tp_port *port, int fd, const union address *far);
int connection_dial(tp_port *port, const unsigned char *identity, const unsigned char *route, size_t length,
                    unsigned index, tp_link **link);
void connection_disconnect(tp_link *link);
bool connection_delivered(tp_link *link);
/* Stops using the socket and tells the host. */
void connection_break(struct connection *connection, int status, const char *reason);
/* The same for an errno, or 0 for the end of the stream. */
void connection_fail(struct connection *connection, int error);
/* Sets the EPOLL* events to wait for. A refusal breaks the link. */
void connection_watch(struct connection *connection, uint32_t events);
/* Checks from now on that the far kernel acknowledges what was written. */
void connection_expect_acknowledgement(struct connection *connection);
/* Breaks silent links and finishes closing ones. */
void connections_check(tp_port *port);
/* Closes the connections that outlived their links. */
void connections_close(tp_port *port);

/* ---- send.c ---- */

void *send_reserve(tp_link *link, size_t length);
void send_commit(tp_link *link, size_t length);
int send_flush(tp_link *link);
size_t send_direct(tp_link *link, const void *bytes, size_t length);
/* Queues the prefix of a direct record of at most `length` bytes, and sets direct_out, if there is room. */
bool send_begin_direct(struct connection *connection, size_t length);
/* Writes bytes of that record, and returns how many. */
size_t send_direct_bytes(struct connection *connection, const void *bytes, size_t length);
/* Sends a prefix that stands alone, if there is room. */
bool send_signal(struct connection *connection, uint32_t prefix);
/* Answers a query, if one is owed and there is room. */
void send_answer(struct connection *connection);
/* Follows every write to the socket. */
void send_note_write(struct connection *connection, bool socket_full);

/* ---- method.c ---- */

/* Starts to time a payload. */
enum method method_choose(struct chooser *chooser, uint64_t now_ns, size_t length);
void method_finished(struct chooser *chooser, uint64_t now_ns);

/* ---- loan.c ---- */

/* Starts to lend a payload's pages, if that is possible. */
bool loan_begin(struct connection *connection, size_t length);
/* Returns 0 until the far side has read them, and then how many bytes they were. */
size_t loan_advance(struct connection *connection, const char *bytes);
/* Returns false if no answer was due. */
bool loan_answered(struct connection *connection);
void loan_abandon(struct connection *connection);
/* Pipe space counts against a limit that all of a user's programs share, so an idle port holds none. */
void loan_close_pipe(tp_port *port);

/* ---- receive.c ---- */

/* Reads and delivers a bounded amount. Returns whether anything happened. */
bool receive_some(struct connection *connection);
int receive_progress(tp_port *port);
/* Notes traffic, after which input is likely: the link is polled for a while. */
void receive_expect(struct connection *connection);
/* Watches the hot links again, for when polling them is about to stop. */
void receive_watch_all(struct sockets *sockets);
/* Stops polling the link. */
void receive_cool(struct connection *connection);

#endif
