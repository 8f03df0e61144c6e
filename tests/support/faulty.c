/* A provider that wraps a real one, and breaks, stalls and delays its links at seeded points.
 *
 * Both share one tp_port and the same links, so only calls that may go wrong pass through here. Every
 * fault is one that <transport/provider.h> allows: the engine must hide them all. A flaw is not, and is
 * for the conformance suite to find. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <transport/provider.h>
#include <unistd.h>

enum { LONGEST_FRAME = 1 << 16, LONGEST_STALL = 12, MOST_SWALLOWED = 8, FLAWED_CALL = 100 };

static const tp_setting settings[] = {
    {"TRANSPORT_FAULTY_OVER", TP_SETTING_TEXT, "shm", 0, 0, "the provider to wrap"},
    {"TRANSPORT_FAULTY_SEED", TP_SETTING_NUMBER, "1", 0, UINT32_MAX, "seeds every choice"},
    {"TRANSPORT_FAULTY_BREAK_EVERY", TP_SETTING_NUMBER, "0", 0, UINT32_MAX,
     "the mean number of calls between breaks; 0 for none"},
    {"TRANSPORT_FAULTY_STALL_EVERY", TP_SETTING_NUMBER, "0", 0, UINT32_MAX,
     "the mean number of calls between stalls and delays; 0 for none"},
    {"TRANSPORT_FAULTY_DOWN_AFTER", TP_SETTING_NUMBER, "0", 0, UINT32_MAX,
     "the number of calls after which the fabric is down for good; 0 for never"},
    {"TRANSPORT_FAULTY_DOWN_WHILE", TP_SETTING_TEXT, "", 0, 0, "the fabric is down while this file exists"},
    {"TRANSPORT_FAULTY_WITNESSED", TP_SETTING_NUMBER, "off", 0, 1, "whether links need a liveness socket"},
    {"TRANSPORT_FAULTY_FLAW", TP_SETTING_TEXT, "", 0, 0, "a rule to break: repeat, crash or oversleep"},
    {0}};

/* The faults under way on one link. */
struct link_faults {
    LIST_ENTRY(link_faults) entry;
    tp_link *link;
    bool broken, swallowing;
    unsigned stall;      /* calls still to turn away */
    unsigned swallowed;  /* frames still to lose before the break is told */
    size_t direct_piece; /* what is left of the piece that the real send_direct() was offered */
};

struct transfer {
    STAILQ_ENTRY(transfer) entry;
    tp_link *link;
    bool writes;
    void *memory, *token;
    size_t length;
    tp_window window;
    bool direct;
    size_t offset;
};

struct faulty {
    tp_host shim; /* first, so that port->host leads here */
    const tp_host *host;
    const tp_provider *real;
    unsigned short random[3];
    uint64_t break_every, stall_every, down_after, calls;
    const char *flaw, *down_while;
    void *reserved;
    size_t longest_frame;
    bool call_again; /* a call was turned away, and no watch will fire for it */
    LIST_HEAD(, link_faults) links;
    STAILQ_HEAD(transfers, transfer) delayed;
    char discarded[LONGEST_FRAME];
};

static struct faulty *faulty_of(const tp_port *port)
{
    return (struct faulty *)port->host;
}

static size_t random_below(struct faulty *faulty, size_t bound)
{
    return (size_t)nrand48(faulty->random) % MAX(bound, 1);
}

static bool one_in(struct faulty *faulty, uint64_t odds)
{
    return odds && random_below(faulty, odds) == 0;
}

static bool has_flaw(const struct faulty *faulty, const char *flaw)
{
    return strcmp(faulty->flaw, flaw) == 0;
}

static bool is_down(const struct faulty *faulty)
{
    return (faulty->down_after && faulty->calls >= faulty->down_after) ||
           (faulty->down_while[0] && access(faulty->down_while, F_OK) == 0);
}

static struct link_faults *faults_of(tp_link *link)
{
    struct faulty *faulty = faulty_of(link->port);
    struct link_faults *faults;
    LIST_FOREACH (faults, &faulty->links, entry) {
        if (faults->link == link)
            return faults;
    }
    faults = calloc(1, sizeof *faults);
    if (!faults)
        abort();
    faults->link = link;
    LIST_INSERT_HEAD(&faulty->links, faults, entry);
    return faults;
}

static void break_link(struct link_faults *faults)
{
    struct faulty *faulty = faulty_of(faults->link->port);
    faults->broken = true;
    if (is_down(faulty))
        faulty->host->broken(faults->link, TP_ERR_UNREACHABLE, "the fabric is down");
    else
        faulty->host->broken(faults->link, TP_ERR_PEER_CLOSED, "a break was injected");
}

static void call_timer_soon(tp_port *port)
{
    port->due_ns = 1;
}

enum fate { PASSES, TURNED_AWAY, SWALLOWED };

/* Decides what becomes of one call. */
static enum fate draw_fate(struct link_faults *faults)
{
    tp_port *port = faults->link->port;
    struct faulty *faulty = faulty_of(port);
    faulty->calls++;
    if (!faults->swallowing && (is_down(faulty) || one_in(faulty, faulty->break_every))) {
        faults->swallowing = true;
        faults->swallowed = one_in(faulty, 2) ? 0 : random_below(faulty, MOST_SWALLOWED);
        call_timer_soon(port);
    }
    if (faults->swallowing && !faults->broken && faults->swallowed-- == 0)
        break_link(faults);
    if (faults->swallowing)
        return faults->broken && one_in(faulty, 2) ? TURNED_AWAY : SWALLOWED;
    if (!faults->stall && one_in(faulty, faulty->stall_every))
        faults->stall = 1 + random_below(faulty, LONGEST_STALL);
    if (!faults->stall)
        return PASSES;
    faults->stall--;
    faulty->call_again = true;
    return TURNED_AWAY;
}

/* ---- Frames ---- */

static void *reserve(tp_link *link, size_t length)
{
    struct faulty *faulty = faulty_of(link->port);
    /* How often the host asks while a link is coming up depends on timing alone. */
    enum fate fate = link->reached ? draw_fate(faults_of(link)) : PASSES;
    if (fate != PASSES)
        return fate == SWALLOWED ? faulty->discarded : NULL;
    return faulty->reserved = faulty->real->reserve(link, length);
}

static void commit(tp_link *link, size_t length)
{
    struct faulty *faulty = faulty_of(link->port);
    if (faults_of(link)->swallowing)
        return;
    faulty->real->commit(link, length);
    if (faulty->calls >= FLAWED_CALL && has_flaw(faulty, "crash"))
        abort();
    void *again = faulty->calls >= FLAWED_CALL && has_flaw(faulty, "repeat")
                      ? faulty->real->reserve(link, length)
                      : NULL;
    if (again) {
        memcpy(again, faulty->reserved, length);
        faulty->real->commit(link, length);
    }
}

static int flush(tp_link *link)
{
    enum fate fate = draw_fate(faults_of(link));
    return fate == PASSES ? faulty_of(link->port)->real->flush(link) : fate == SWALLOWED ? TP_OK : TP_PENDING;
}

/* Passes the payload on in pieces, so that faults strike within it. */
static size_t send_direct(tp_link *link, const void *bytes, size_t length)
{
    struct faulty *faulty = faulty_of(link->port);
    struct link_faults *faults = faults_of(link);
    size_t done = 0;
    while (done < length) {
        enum fate fate = draw_fate(faults);
        if (fate != PASSES)
            return fate == SWALLOWED ? length : done;
        if (!faults->direct_piece)
            faults->direct_piece =
                one_in(faulty, 2) ? length - done : 1 + random_below(faulty, length - done);
        size_t taken = faulty->real->send_direct(link, (const char *)bytes + done, faults->direct_piece);
        done += taken;
        faults->direct_piece -= taken;
        if (faults->direct_piece)
            break;
    }
    return done;
}

/* ---- Bulk transfers ---- */

static int expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window, void **handle)
{
    struct faulty *faulty = faulty_of(link->port);
    if (!faulty->real->expose || draw_fate(faults_of(link)) != PASSES)
        return TP_ERR_SYSTEM;
    return faulty->real->expose(link, memory, length, writable, window, handle);
}

static void conceal(tp_link *link, void *handle)
{
    faulty_of(link->port)->real->conceal(link, handle);
}

/* A get that fails leaves rubbish behind. */
static int copy(const struct transfer *transfer, bool fails)
{
    const tp_provider *real = faulty_of(transfer->link->port)->real;
    if (fails && !transfer->writes)
        memset(transfer->memory, 0xee, transfer->length / 2);
    if (fails)
        return TP_ERR_SYSTEM;
    if (transfer->direct)
        return real->transfer(transfer->link, transfer->memory, transfer->length, &transfer->window,
                              transfer->offset, transfer->writes, transfer->token);
    if (transfer->writes)
        return real->put(transfer->link, transfer->memory, transfer->length, &transfer->window,
                         transfer->token);
    return real->get(transfer->link, transfer->memory, transfer->length, &transfer->window, transfer->token);
}

static int start_transfer(const struct transfer *transfer)
{
    tp_port *port = transfer->link->port;
    struct faulty *faulty = faulty_of(port);
    enum fate fate = draw_fate(faults_of(transfer->link));
    if (fate == TURNED_AWAY)
        return transfer->direct ? TP_ERR_SYSTEM : TP_RETRY;
    struct transfer *delayed = faulty->stall_every && one_in(faulty, 2) ? malloc(sizeof *delayed) : NULL;
    if (!delayed)
        return copy(transfer, fate == SWALLOWED || (faulty->stall_every && one_in(faulty, 8)));
    *delayed = *transfer;
    STAILQ_INSERT_TAIL(&faulty->delayed, delayed, entry);
    call_timer_soon(port);
    return TP_PENDING;
}

static int get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token)
{
    return start_transfer(&(struct transfer){{0}, link, false, memory, token, length, *window, false, 0});
}

static int put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token)
{
    return start_transfer(
        &(struct transfer){{0}, link, true, (void *)memory, token, length, *window, false, 0});
}

static int grant(tp_link *link, void *memory, size_t length, unsigned access, tp_window *window,
                 void **handle)
{
    const tp_provider *real = faulty_of(link->port)->real;
    return real->grant && draw_fate(faults_of(link)) == PASSES
               ? real->grant(link, memory, length, access, window, handle)
               : TP_ERR_SYSTEM;
}

static void revoke_grant(tp_link *link, void *handle)
{
    faulty_of(link->port)->real->revoke(link, handle);
}

static uint32_t revocations(tp_link *link)
{
    return faulty_of(link->port)->real->revocations(link);
}

static int transfer_directly(tp_link *link, void *memory, size_t length, const tp_window *window,
                             size_t offset, bool writes, void *token)
{
    return start_transfer(
        &(struct transfer){{0}, link, writes, memory, token, length, *window, true, offset});
}

/* Ends the delayed transfers of a link that is going, unreported; with NULL, carries all of them out. */
static void end_delayed(struct faulty *faulty, const tp_link *going)
{
    struct transfers all = STAILQ_HEAD_INITIALIZER(all);
    STAILQ_CONCAT(&all, &faulty->delayed);
    for (struct transfer *transfer; (transfer = STAILQ_FIRST(&all));) {
        STAILQ_REMOVE_HEAD(&all, entry);
        if (going && transfer->link != going) {
            STAILQ_INSERT_TAIL(&faulty->delayed, transfer, entry);
            continue;
        }
        if (!going) {
            bool lost = draw_fate(faults_of(transfer->link)) == SWALLOWED;
            int status = copy(transfer, lost || one_in(faulty, 8));
            if (!lost && status != TP_PENDING)
                faulty->host->transferred(transfer->token, status == TP_RETRY ? TP_ERR_SYSTEM : status);
        }
        free(transfer);
    }
}

static void pin(tp_port *port, void *memory, size_t length, int fd)
{
    if (faulty_of(port)->real->pin)
        faulty_of(port)->real->pin(port, memory, length, fd);
}

static void unpin(tp_port *port, void *memory, size_t length)
{
    if (faulty_of(port)->real->unpin)
        faulty_of(port)->real->unpin(port, memory, length);
}

/* ---- Links and the port ---- */

/* Each link has other thresholds than the last, so that records resume in frames of another size. */
static void draw_thresholds(tp_port *port)
{
    struct faulty *faulty = faulty_of(port);
    size_t spread = (faulty->longest_frame - TP_FRAME_MIN) >> random_below(faulty, 6);
    port->frame_size = TP_FRAME_MIN + random_below(faulty, spread + 1);
    port->direct_minimum = (size_t)1024 << random_below(faulty, 8);
    port->bulk_minimum = (size_t)1024 << random_below(faulty, 8);
}

static int connect_link(tp_port *port, const unsigned char *identity, const unsigned char *route,
                        size_t length, unsigned index, tp_link **link)
{
    struct faulty *faulty = faulty_of(port);
    if (is_down(faulty))
        return index ? TP_NONE : faulty->host->fail(port, TP_ERR_UNREACHABLE, "the fabric is down");
    if (index == 0 && one_in(faulty, faulty->stall_every))
        return TP_RETRY;
    return faulty->real->connect(port, identity, route, length, index, link);
}

static void disconnect(tp_link *link)
{
    tp_port *port = link->port;
    struct link_faults *faults = faults_of(link);
    LIST_REMOVE(faults, entry);
    free(faults);
    end_delayed(faulty_of(port), link);
    faulty_of(port)->real->disconnect(link);
    draw_thresholds(port);
}

static int route(tp_port *port, unsigned char *bytes, size_t room)
{
    return faulty_of(port)->real->route(port, bytes, room);
}

static int progress(tp_port *port)
{
    return faulty_of(port)->real->progress(port);
}

static void timer(tp_port *port)
{
    struct faulty *faulty = faulty_of(port);
    struct link_faults *faults;
    faulty->real->timer(port);
    end_delayed(faulty, NULL);
    LIST_FOREACH (faults, &faulty->links, entry) {
        if (faults->swallowing && !faults->broken)
            break_link(faults);
    }
}

static int arm(tp_port *port)
{
    struct faulty *faulty = faulty_of(port);
    bool call_again = faulty->call_again;
    faulty->call_again = false;
    return call_again ? TP_RETRY : has_flaw(faulty, "oversleep") ? TP_OK : faulty->real->arm(port);
}

/* The host knows only our settings, so the real provider's keep their defaults. */
static const char *real_setting(tp_port *port, const char *name)
{
    for (const tp_setting *setting = faulty_of(port)->real->settings; setting && setting->name; setting++) {
        if (strcmp(setting->name, name) == 0)
            return setting->fallback;
    }
    return faulty_of(port)->host->setting(port, name);
}

static uint64_t real_number(tp_port *port, const char *name)
{
    char *unit;
    uint64_t number = strtoull(real_setting(port, name), &unit, 10);
    return strcmp(unit, "on") == 0 ? 1 : number << (*unit == 'M' ? 20 : *unit == 'K' ? 10 : 0);
}

static void unwrap(tp_port *port)
{
    struct faulty *faulty = faulty_of(port);
    port->host = faulty->host;
    free(faulty);
}

static void close_port(tp_port *port)
{
    faulty_of(port)->real->close(port);
    unwrap(port);
}

static int open_port(tp_port *port)
{
    const tp_host *host = port->host;
    char path[PATH_MAX];
    snprintf(path, sizeof path, REAL_MODULES "/libtransport-%s.so",
             host->setting(port, "TRANSPORT_FAULTY_OVER"));
    void *module = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    struct faulty *faulty = module ? calloc(1, sizeof *faulty) : NULL;
    if (!faulty)
        return host->fail(port, TP_ERR_CONFIG, "cannot load %s", path);
    uint64_t seed = host->number(port, "TRANSPORT_FAULTY_SEED");
    *faulty = (struct faulty){.shim = *host,
                              .host = host,
                              .real = dlsym(module, "tp_provider_entry"),
                              .random = {0x330e, (unsigned short)seed, (unsigned short)(seed >> 16)},
                              .flaw = host->setting(port, "TRANSPORT_FAULTY_FLAW"),
                              .down_while = host->setting(port, "TRANSPORT_FAULTY_DOWN_WHILE"),
                              .break_every = host->number(port, "TRANSPORT_FAULTY_BREAK_EVERY"),
                              .stall_every = host->number(port, "TRANSPORT_FAULTY_STALL_EVERY"),
                              .down_after = host->number(port, "TRANSPORT_FAULTY_DOWN_AFTER")};
    STAILQ_INIT(&faulty->delayed);
    faulty->shim.number = real_number;
    faulty->shim.setting = real_setting;
    port->host = &faulty->shim;
    int status = faulty->real->open(port);
    if (status != TP_OK) {
        unwrap(port);
        return status;
    }
    port->flags &= ~(unsigned)(TP_PORT_UNBREAKABLE | TP_PORT_LOCAL | TP_PORT_WITNESS);
    port->flags |= host->number(port, "TRANSPORT_FAULTY_WITNESSED") ? TP_PORT_NEEDS_WITNESS : 0;
    port->eager_limit = 20000;
    faulty->longest_frame = MIN(port->frame_size, LONGEST_FRAME);
    draw_thresholds(port);
    return TP_OK;
}

const tp_provider tp_provider_entry = {.size = sizeof(tp_provider),
                                       .abi_major = TP_PROVIDER_ABI_MAJOR,
                                       .abi_minor = TP_PROVIDER_ABI_MINOR,
                                       .name = "faulty",
                                       .settings = settings,
                                       .open = open_port,
                                       .close = close_port,
                                       .route = route,
                                       .connect = connect_link,
                                       .disconnect = disconnect,
                                       .reserve = reserve,
                                       .commit = commit,
                                       .flush = flush,
                                       .progress = progress,
                                       .arm = arm,
                                       .timer = timer,
                                       .send_direct = send_direct,
                                       .expose = expose,
                                       .conceal = conceal,
                                       .get = get,
                                       .put = put,
                                       .pin = pin,
                                       .unpin = unpin,
                                       .grant = grant,
                                       .revoke = revoke_grant,
                                       .transfer = transfer_directly,
                                       .revocations = revocations};
