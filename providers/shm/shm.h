/* The shm provider: a pair of rings in anonymous memory for each peer on this host.
 *
 * The dialling side makes the memory and passes its descriptor over a Unix socket, whose abstract name is
 * the listener's identity. That socket stays: it wakes a sleeper, and its end tells of a death. Nothing
 * has a name in any file system, so nothing is left behind. */
#ifndef PROVIDERS_SHM_SHM_H
#define PROVIDERS_SHM_SHM_H

#include <stdatomic.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <transport/chooser.h>
#include <transport/provider_util.h>

enum {
    LINE = 64,
    APART = 128, /* adjacent lines are fetched together */
    PAGE = 4096,
    SLOTS = 256,
    /* A data ring is mapped at its largest, but only a busy link uses more than its start. */
    DATA_SMALLEST = 3 * PAGE,
    DATA_LARGEST = DATA_SMALLEST << 7,
    FRAME_SIZE = DATA_SMALLEST / 2
};

/* A frame that fits is here, with its flag, in one cache line. A longer one is in the data ring. */
struct slot {
    _Atomic uint32_t stamp; /* the slot's count, above the frame's length or STAMP_IN_DATA */
    union {
        char frame[LINE - sizeof(uint32_t)];
        struct {
            _Atomic uint32_t offset, length;
            _Atomic uint32_t trial; /* 0, or 1 plus the kind of store that the receiver is to time it for */
        };
    };
};

enum store_kind { STORE_PLAIN, STORE_STRING, STORE_STREAMING, STORE_KINDS };

/* Bits of a bell: what its owner wants to be told of over the socket. */
enum { BELL_FRAMES = 1 << 0, BELL_ROOM = 1 << 1 };

/* A place in a process's memory. */
struct place {
    uint64_t buffer;  /* the id of memory from tp_alloc(), or 0 */
    uint64_t address; /* in the buffer, or else in the process */
};

/* Part of a copy, which its owner offers to the other side: see assist.c. */
struct job {
    _Atomic uint32_t state;
    uint32_t writes; /* from `ours` to `theirs` */
    struct place ours, theirs;
    uint64_t length;
};

/* What one side writes, apart from its frames. The other side may write anything here at any time. */
struct side {
    _Alignas(APART) _Atomic uint32_t consumed; /* of the other side's slots */
    _Atomic uint32_t read_cost[STORE_KINDS];
    _Alignas(APART) _Atomic uint32_t bell; /* cleared by whoever rings */
    _Atomic uint32_t cannot_attach;        /* cross-memory attach has failed on this side */
    _Atomic uint64_t token_address, token; /* proves that a pid is still this side's process */
    _Alignas(APART) struct job job;
    _Atomic uint32_t writing; /* to the other side's memory, by cross-memory attach */
};

struct segment {
    _Alignas(PAGE) struct side sides[2];
    _Alignas(PAGE) struct slot slots[2][SLOTS];
    _Alignas(PAGE) char data[2][DATA_LARGEST];
};

struct stores {
    tp_chooser chooser;
    uint32_t write_cost[STORE_KINDS];
};

/* The sending half of a link. Data positions count every byte so far, skipped ones too. */
struct outbound {
    struct slot *slots;
    char *data;
    uint32_t sent, consumed; /* slots; the second as last read */
    uint64_t written, released, lap_start, skipped_from, lap_time;
    size_t size;        /* of the data ring, as now used */
    size_t wanted;      /* by the call that found no room */
    uint64_t idle_mark; /* `written` at the last look for idleness */
    struct stores stores;
    uint64_t written_after[SLOTS];
};

enum warmth {
    COLD,    /* not polled: its bell is set */
    COOLING, /* its bell is set, but a frame sent at that very moment may ring none */
    HOT
};

struct shm_link {
    tp_link link;
    const struct slot *in_slots;
    const char *in_data;
    size_t likely_at, likely_length; /* of the next frame in the data ring */
    uint32_t received, received_mark, received_at_send, sent_at_receipt;
    struct side *ours, *theirs;
    enum warmth warmth;
    bool broken;
    bool invited_writes;   /* the peer has been given a window to write by cross-memory attach */
    unsigned windows_lent; /* open windows on lent buffers: the peer may offer a job */
    void *job_token;       /* of the transfer whose job the peer is doing */
    LIST_ENTRY(shm_link) in_polled, in_all;
    uint64_t cooling_since;
    tp_watch watch;
    struct segment *segment; /* NULL until the dialler's first note */
    pid_t pid;               /* 0 if the peer is in another PID namespace */
    uint64_t token;
    void *borrowed, *lent; /* tsearch() trees of the buffers that were passed, by id */
    struct outbound out;
};

struct shm_port {
    LIST_HEAD(, shm_link) polled, all;
    uint64_t polls, polls_mark;
    unsigned polled_count;
    tp_port *port;
    tp_watch listener;
    uint64_t listen_again;
    bool may_attach;
    tp_choice store_choice;
    size_t growth_left; /* what all data rings together may still grow by */
    unsigned grown;     /* links that have */
    uint64_t next_shrink;
    void *buffers; /* a tsearch() tree of what tp_alloc() gave, by address */
    uint64_t last_buffer_id;
};

static inline struct shm_link *shm_link_of(tp_link *link)
{
    return (struct shm_link *)link;
}

static inline struct shm_port *shm_port_of(const struct shm_link *link)
{
    return link->link.port->state;
}

/* ---- notes.c: what goes over the socket ---- */

enum note_type { NOTE_SEGMENT = 1, NOTE_BELL, NOTE_LEND, NOTE_RECALL };

/* Sends a note, with a descriptor unless `fd` is -1. False, with errno, if the socket does not take it. */
bool note_send(struct shm_link *link, enum note_type type, uint64_t id, int fd);
/* Acts on the notes that have come. Returns false at the end of the socket. */
bool notes_read(struct shm_link *link);
/* Maps a memory file that cannot shrink, and stores its size. NULL with errno if it is no such file. */
void *map_sealed(int fd, size_t *size);
void link_break(struct shm_link *link, int status, const char *reason);

/* ---- ring.c: frames ---- */

/* Makes a mapped segment this link's. The dialler is side 0. */
void ring_attach(struct shm_link *link, struct segment *segment, unsigned side);
void ring_detach(struct shm_link *link);
void *ring_reserve(tp_link *link, size_t length);
void ring_commit(tp_link *link, size_t length);
size_t ring_send_direct(tp_link *link, const void *bytes, size_t length);
/* Delivers at most `most` frames, and returns how many. */
int ring_receive(struct shm_link *link, int most);
bool ring_has_frame(const struct shm_link *link);
/* For a poll that finds no frame. */
void ring_anticipate(const struct shm_link *link);
/* Whether the call that last found no room would find some now. */
bool ring_has_room(struct shm_link *link);
/* Gives back the memory of a data ring that has not been used since the last call. */
void ring_shrink_if_idle(struct shm_link *link);

/* ---- stores.c: how large frames are copied in ---- */

extern const tp_choice STORE_CHOICE;

/* The kind of store for the next piece, and whether both sides are to time it. */
enum store_kind stores_next(struct shm_link *link, size_t length, bool *timed);
void stores_copy(const struct shm_link *link, enum store_kind kind, void *to, const void *from,
                 size_t length);

/* ---- polling.c: which links are polled, and sleeping ---- */

void polling_warm(struct shm_link *link);
void polling_forget(struct shm_link *link);
/* Sees to it that polling_timer() is called within `delay`. */
void polling_wake_within(struct shm_port *port, uint64_t delay);
int polling_progress(tp_port *port);
int polling_arm(tp_port *port);
void polling_timer(struct shm_port *port);

/* ---- windows.c: copying once, between the two processes' own memory ---- */

int window_expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window,
                  void **handle);
void window_conceal(tp_link *link, void *handle);
int window_get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token);
int window_put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token);
void window_pin(tp_port *port, void *memory, size_t length, int fd);
void window_unpin(tp_port *port, void *memory, size_t length);
void windows_borrow(struct shm_link *link, uint64_t id, int fd);
void windows_give_back(struct shm_link *link, uint64_t id);
/* Where these bytes of the peer's, or of ours that the peer holds, are mapped; NULL if they are not. */
char *windows_find_borrowed(struct shm_link *link, struct place place, size_t length);
char *windows_find_lent(struct shm_link *link, struct place place, size_t length);
void windows_close(struct shm_link *link);

/* ---- assist.c: sharing a copy between the two processes ---- */

struct shared_copy {
    char *to;
    const char *from;
    size_t length;
    struct place ours, theirs;
    bool writes;
};

/* Returns as get() does. */
int assist_copy(struct shm_link *link, const struct shared_copy *copy, void *token);
int assist_progress(struct shm_link *link);

#endif
