/* The entry points: each checks its arguments, takes the endpoint's lock and calls the engine. */
#pragma GCC visibility push(default)
#include <transport.h>
#pragma GCC visibility pop

#include <locale.h>

#include "base/descriptors.h"
#include "engine/endpoint.h"
#include "engine/rma/arithmetic.h"

/* Unless the condition holds, returns TP_ERR_ARGUMENT with an error that names the calling function. */
#define REQUIRE(condition, fault)                                                                            \
    do {                                                                                                     \
        if (UNLIKELY(!(condition)))                                                                          \
            return error_set(TP_ERR_ARGUMENT, "%s: %s", __func__, fault);                                    \
    } while (0)
#define REQUIRE_SET(pointer) REQUIRE(pointer, #pointer " is NULL")
/* A struct that begins with its size may come from a program built for 1.0, where it ended with `last`. */
#define REQUIRE_SIZED(pointer, last)                                                                         \
    REQUIRE((pointer) && (pointer)->size >= offsetof(__typeof__(*(pointer)), last) + sizeof(pointer)->last,  \
            #pointer " is NULL, or its size is not set")
/* Declares `copy`, in which the members that the caller's struct lacks are zero. */
#define COPY_SIZED(type, copy, pointer, last)                                                                \
    REQUIRE_SIZED(pointer, last);                                                                            \
    type copy = {0};                                                                                         \
    memcpy(&(copy), pointer, MIN((pointer)->size, sizeof(copy)))
#define REQUIRE_FLAGS(flags, allowed)                                                                        \
    REQUIRE(!((flags) & ~(unsigned)(allowed)), "a flag does not apply to this call")
#define REQUIRE_BUFFER(buffer, length) REQUIRE((buffer) || (length) == 0, #buffer " is NULL, but not empty")
#define REQUIRE_SOURCE(endpoint, peer)                                                                       \
    REQUIRE((endpoint) && (!(peer) || (peer)->endpoint == (endpoint)),                                       \
            "endpoint is NULL, or is not the peer's")
#define IS_INJECTABLE(flags, length)                                                                         \
    (!((flags)&TP_INJECT) || ((length) <= TP_INJECT_MAX && !((flags) & (TP_SYNC | TP_DELIVERED))))
#define REQUIRE_INJECTABLE(flags, length)                                                                    \
    REQUIRE(IS_INJECTABLE(flags, length),                                                                    \
            "TP_INJECT takes at most 256 bytes, and neither TP_SYNC nor TP_DELIVERED")

/* Returns the status of a call that is made under the endpoint's lock. */
#define RETURN_LOCKED(endpoint, call)                                                                        \
    do {                                                                                                     \
        tp_endpoint *locked = (endpoint);                                                                    \
        endpoint_lock(locked);                                                                               \
        int outcome = (call);                                                                                \
        endpoint_unlock(locked);                                                                             \
        return outcome;                                                                                      \
    } while (0)

/* Inlines the whole path of a small message. Functions off that path are marked noinline. */
#define HOT __attribute__((hot, flatten))

enum {
    SEND_FLAGS = TP_UNTAGGED | TP_DATA | TP_SYNC | TP_DELIVERED | TP_INJECT | TP_SILENT,
    RECEIVE_FLAGS = TP_UNTAGGED | TP_SILENT
};

const char *tp_version(void)
{
    return TRANSPORT_VERSION;
}

const char *tp_status_text(int status)
{
    return error_meaning(status);
}

const char *tp_last_error(void)
{
    return error_last();
}

/* ---- Endpoints, cards and peers ---- */

static const tp_options default_options = {.size = sizeof default_options};

/* Names are compared as in the C locale: in a Turkish one, "INFO" is not "info" in capitals. glibc allocates
 * nothing for this locale. Returns the thread's previous locale. */
static locale_t use_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static int open_endpoint(const tp_options *options, tp_visitor *visit, void *state, tp_endpoint **endpoint)
{
    locale_t callers = use_c_locale();
    unsigned reserved = standard_descriptors_reserve();
    int status = endpoint_open(options, visit, state, endpoint);
    standard_descriptors_restore(reserved);
    freelocale(uselocale(callers));
    return status;
}

int tp_open(const tp_options *options, tp_endpoint **endpoint)
{
    options = options ? options : &default_options;
    REQUIRE_SET(endpoint);
    *endpoint = NULL;
    COPY_SIZED(tp_options, ours, options, settings);
    REQUIRE_FLAGS(ours.flags, TP_THREAD_SAFE | TP_PEER_EVENTS | TP_IGNORE_CLOSED | TP_KEEP_ALLOCATIONS);
    return open_endpoint(&ours, NULL, NULL, endpoint);
}

int tp_close(tp_endpoint *endpoint)
{
    return endpoint ? endpoint_close(endpoint) : TP_OK;
}

const tp_card *tp_endpoint_card(const tp_endpoint *endpoint)
{
    return connections_card(&endpoint->connections);
}

void tp_card_format(const tp_card *card, char text[TP_CARD_TEXT_SIZE])
{
    card_format(card, text);
}

int tp_card_parse(const char *text, tp_card *card)
{
    REQUIRE_SET(text);
    REQUIRE_SET(card);
    return card_parse(text, card);
}

int tp_peer_add(tp_endpoint *endpoint, const tp_card *card, tp_peer **peer)
{
    REQUIRE_SET(endpoint);
    REQUIRE_SET(card);
    REQUIRE_SET(peer);
    int status = card_check(card);
    if (status != TP_OK)
        return status;
    RETURN_LOCKED(endpoint, (*peer = peer_find(endpoint, card))
                                ? TP_OK
                                : error_set(TP_ERR_MEMORY, "no memory for another peer"));
}

int tp_peer_connect(tp_peer *peer, void *context)
{
    REQUIRE_SET(peer);
    RETURN_LOCKED(peer->endpoint, peer_connect(peer, context));
}

tp_peer *tp_peer_next(tp_endpoint *endpoint, tp_peer *previous)
{
    endpoint_lock(endpoint);
    tp_peer *next = peer_next(endpoint, previous);
    endpoint_unlock(endpoint);
    return next;
}

int tp_peer_remove(tp_peer *peer)
{
    REQUIRE_SET(peer);
    RETURN_LOCKED(peer->endpoint, peer_remove(peer));
}

void tp_peer_set_context(tp_peer *peer, void *context)
{
    atomic_store_explicit(&peer->context, context, memory_order_release);
}

void tp_peer_set_rank(tp_peer *peer, int rank)
{
    endpoint_lock(peer->endpoint);
    connection_set_rank(&peer->remote, rank);
    endpoint_unlock(peer->endpoint);
}

void *tp_peer_context(const tp_peer *peer)
{
    return atomic_load_explicit(&peer->context, memory_order_acquire);
}

int tp_peer_query(tp_peer *peer, tp_peer_info *info)
{
    REQUIRE_SET(peer);
    REQUIRE_SIZED(info, counters.fallbacks);
    tp_peer_info ours;
    endpoint_lock(peer->endpoint);
    peer_query(peer, &ours);
    endpoint_unlock(peer->endpoint);
    ours.size = info->size;
    memcpy(info, &ours, MIN(ours.size, sizeof ours));
    return TP_OK;
}

/* ---- Progress ---- */

/* An idle caller yields its CPU, but never while it holds the lock. */
static void unlock_after_poll(tp_endpoint *endpoint, bool may_yield)
{
    bool yields = may_yield && wait_should_yield(endpoint);
    endpoint_unlock(endpoint);
    if (UNLIKELY(yields))
        wait_yield(endpoint);
}

HOT int tp_poll(tp_endpoint *endpoint, tp_completion *completions, int capacity)
{
    REQUIRE_SET(endpoint);
    REQUIRE_BUFFER(completions, capacity);
    endpoint_lock(endpoint);
    int count = progress_poll(endpoint, completions, capacity);
    unlock_after_poll(endpoint, true);
    return count;
}

int tp_wait(tp_endpoint *endpoint, tp_completion *completions, int capacity, int timeout_ms)
{
    REQUIRE_SET(endpoint);
    REQUIRE_BUFFER(completions, capacity);
    int count = tp_poll(endpoint, completions, capacity);
    return count ? count : wait_for_completions(endpoint, completions, capacity, timeout_ms);
}

void tp_wake(tp_endpoint *endpoint)
{
    wait_wake(endpoint);
}

int tp_descriptor(const tp_endpoint *endpoint)
{
    REQUIRE_SET(endpoint);
    return endpoint->context.events.fd;
}

int tp_arm(tp_endpoint *endpoint)
{
    REQUIRE_SET(endpoint);
    return wait_arm_descriptor(endpoint);
}

/* ---- Messages ---- */

#define FLAT(buffer, size) ((struct payload){.bytes = (char *)(buffer), .length = (size)})

static struct pattern pattern_of(tp_peer *peer, uint64_t tag, uint64_t ignore, unsigned flags)
{
    return (struct pattern){peer, tag, flags & TP_UNTAGGED ? UINT64_MAX : ignore};
}

__attribute__((noinline)) static int send_under_any_lock(tp_peer *peer, const void *buffer, size_t length,
                                                         uint64_t tag, uint32_t data, unsigned flags,
                                                         void *context)
{
    RETURN_LOCKED(peer->endpoint, send_message(peer, &FLAT(buffer, length), tag, data, flags, context));
}

/* Here and in tp_recv(), the slow path is one call with the same arguments, so that the fast path needs no
 * stack frame. Stores to the stack would queue behind the store that carries the previous message. */
HOT int tp_send(tp_peer *peer, const void *buffer, size_t length, uint64_t tag, uint32_t data, unsigned flags,
                void *context)
{
    REQUIRE_SET(peer);
    REQUIRE_BUFFER(buffer, length);
    REQUIRE_FLAGS(flags, SEND_FLAGS);
    REQUIRE_INJECTABLE(flags, length);
    if (LIKELY(lock_enter_biased(&peer->endpoint->lock))) {
        bool sent = send_short(peer, &FLAT(buffer, length), tag, data, flags);
        lock_leave_biased(&peer->endpoint->lock);
        if (LIKELY(sent))
            return TP_OK;
    }
    return send_under_any_lock(peer, buffer, length, tag, data, flags, context);
}

static int read_layout(const tp_layout *layout, bool receiving, struct payload *payload)
{
    COPY_SIZED(tp_layout, ours, layout, length);
    return payload_from_layout(payload, &ours, receiving);
}

int tp_sendv(tp_peer *peer, const tp_layout *layout, uint64_t tag, uint32_t data, unsigned flags,
             void *context)
{
    REQUIRE_SET(peer);
    REQUIRE_SIZED(layout, length);
    REQUIRE_FLAGS(flags, SEND_FLAGS);
    struct payload payload;
    int status = read_layout(layout, false, &payload);
    if (status != TP_OK)
        return status;
    if (!IS_INJECTABLE(flags, payload.length))
        payload_free(&payload);
    REQUIRE_INJECTABLE(flags, payload.length);
    RETURN_LOCKED(peer->endpoint, send_message(peer, &payload, tag, data, flags, context));
}

__attribute__((noinline, flatten)) static int recv_under_any_lock(tp_endpoint *endpoint, tp_peer *peer,
                                                                  void *buffer, size_t length, uint64_t tag,
                                                                  uint64_t ignore, unsigned flags,
                                                                  void *context)
{
    struct pattern pattern = pattern_of(peer, tag, ignore, flags);
    RETURN_LOCKED(endpoint, receive_post(endpoint, &pattern, &FLAT(buffer, length), flags, context));
}

HOT int tp_recv(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, uint64_t tag,
                uint64_t ignore, unsigned flags, void *context)
{
    REQUIRE_SOURCE(endpoint, peer);
    REQUIRE_BUFFER(buffer, length);
    REQUIRE_FLAGS(flags, RECEIVE_FLAGS);
    struct pattern pattern = pattern_of(peer, tag, ignore, flags);
    if (LIKELY(lock_enter_biased(&endpoint->lock))) {
        bool posted = receive_post_short(endpoint, &pattern, buffer, length, flags, context);
        lock_leave_biased(&endpoint->lock);
        if (LIKELY(posted))
            return TP_PENDING;
    }
    return recv_under_any_lock(endpoint, peer, buffer, length, tag, ignore, flags, context);
}

int tp_recvv(tp_endpoint *endpoint, tp_peer *peer, const tp_layout *layout, uint64_t tag, uint64_t ignore,
             unsigned flags, void *context)
{
    REQUIRE_SOURCE(endpoint, peer);
    REQUIRE_SIZED(layout, length);
    REQUIRE_FLAGS(flags, RECEIVE_FLAGS);
    struct pattern pattern = pattern_of(peer, tag, ignore, flags);
    struct payload payload;
    int status = read_layout(layout, true, &payload);
    if (status != TP_OK)
        return status;
    RETURN_LOCKED(endpoint, receive_post(endpoint, &pattern, &payload, flags, context));
}

int tp_recv_multi(tp_endpoint *endpoint, tp_peer *peer, void *buffer, size_t length, size_t min_free,
                  void *context)
{
    REQUIRE_SOURCE(endpoint, peer);
    REQUIRE_SET(buffer);
    RETURN_LOCKED(endpoint, multi_receive_post(endpoint, peer, buffer, length, min_free, context));
}

int tp_probe(tp_endpoint *endpoint, tp_peer *peer, uint64_t tag, uint64_t ignore, unsigned flags,
             tp_completion *found, tp_message **claimed)
{
    REQUIRE_SOURCE(endpoint, peer);
    REQUIRE_SET(found);
    REQUIRE_FLAGS(flags, TP_UNTAGGED | TP_CLAIM | TP_NO_POLL);
    REQUIRE(claimed || !(flags & TP_CLAIM), "TP_CLAIM needs a place for the message");
    struct pattern pattern = pattern_of(peer, tag, ignore, flags);
    bool polls = !(flags & TP_NO_POLL);
    endpoint_lock(endpoint);
    if (polls)
        progress_poll(endpoint, NULL, 0);
    int status = receive_probe(endpoint, &pattern, flags, found, claimed);
    unlock_after_poll(endpoint, polls && status == TP_NONE);
    return status;
}

int tp_recv_claimed(tp_message *message, const tp_layout *layout, unsigned flags, void *context)
{
    REQUIRE_SET(message);
    if (layout)
        REQUIRE_SIZED(layout, length);
    REQUIRE_FLAGS(flags, TP_SILENT);
    struct payload payload;
    int status = layout ? read_layout(layout, true, &payload) : TP_OK;
    if (status != TP_OK)
        return status;
    RETURN_LOCKED(message->entry.pattern.peer->endpoint,
                  receive_claimed(message, layout ? &payload : NULL, flags, context));
}

int tp_cancel(tp_endpoint *endpoint, void *context)
{
    REQUIRE_SET(endpoint);
    RETURN_LOCKED(endpoint, receive_cancel(endpoint, context));
}

/* ---- Memory and one-sided operations ---- */

int tp_alloc(tp_endpoint *endpoint, size_t length, void **memory)
{
    REQUIRE_SET(endpoint);
    REQUIRE_SET(memory);
    RETURN_LOCKED(endpoint, allocation_new(endpoint, length, memory));
}

int tp_free(tp_endpoint *endpoint, void *memory)
{
    REQUIRE_SET(endpoint);
    RETURN_LOCKED(endpoint, memory ? allocation_free(endpoint, memory) : TP_OK);
}

int tp_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **region)
{
    REQUIRE_SET(endpoint);
    COPY_SIZED(tp_region_spec, ours, spec, context);
    REQUIRE_SET(region);
    REQUIRE_FLAGS(spec->flags, TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY | TP_VIRTUAL |
                                   TP_KEEP_PINNED | TP_ASYNC_ACCESS | TP_DIRECT_ACCESS);
    REQUIRE(spec->length == 0 || (spec->base && spec->length <= PTRDIFF_MAX &&
                                  spec->length <= UINTPTR_MAX - (uintptr_t)spec->base),
            "a region must be bounded memory, and not the whole address space");
    if (spec->memory_type != TP_MEMORY_HOST)
        return error_set(TP_ERR_UNSUPPORTED,
                         "tp_register: memory type %u is not supported, only host memory is",
                         spec->memory_type);
    endpoint_lock(endpoint);
    int status = region_register(endpoint, &ours, region);
    endpoint_unlock(endpoint);
    spec->key = ours.key;
    return status;
}

int tp_deregister(tp_region *region)
{
    REQUIRE_SET(region);
    RETURN_LOCKED(region->endpoint, (region_deregister(region), TP_OK));
}

int tp_put(tp_peer *peer, const void *buffer, size_t length, uint64_t key, uint64_t address, uint32_t data,
           unsigned flags, void *context)
{
    REQUIRE_SET(peer);
    REQUIRE_BUFFER(buffer, length);
    REQUIRE_FLAGS(flags, TP_DATA | TP_INJECT | TP_SILENT);
    REQUIRE_INJECTABLE(flags, length);
    struct payload payload = FLAT(buffer, length);
    RETURN_LOCKED(peer->endpoint, origin_put(peer, &payload, key, address, data, flags, context));
}

int tp_get(tp_peer *peer, void *buffer, size_t length, uint64_t key, uint64_t address, unsigned flags,
           void *context)
{
    REQUIRE_SET(peer);
    REQUIRE_BUFFER(buffer, length);
    REQUIRE_FLAGS(flags, TP_SILENT);
    struct payload payload = FLAT(buffer, length);
    RETURN_LOCKED(peer->endpoint, origin_get(peer, &payload, key, address, flags, context));
}

int tp_atomic(tp_peer *peer, const tp_atomic_spec *spec, unsigned flags, void *context)
{
    REQUIRE_SET(peer);
    COPY_SIZED(tp_atomic_spec, ours, spec, previous);
    REQUIRE_FLAGS(flags, TP_SILENT);
    REQUIRE(atomic_is_valid(spec->kind, spec->width),
            "the kind is unknown, or not for this width, which must be 1, 2, 4 or 8");
    RETURN_LOCKED(peer->endpoint, origin_atomic(peer, &ours, flags, context));
}

int tp_invoke(tp_peer *peer, uint64_t key, const void *request, size_t length, void *reply,
              size_t reply_length, unsigned flags, void *context)
{
    REQUIRE_SET(peer);
    REQUIRE_BUFFER(request, length);
    REQUIRE_BUFFER(reply, reply_length);
    REQUIRE_FLAGS(flags, TP_SILENT);
    REQUIRE(length <= TP_INVOKE_MAX && reply_length <= TP_INVOKE_MAX,
            "a request or reply takes at most 64 KiB");
    RETURN_LOCKED(peer->endpoint, origin_invoke(peer, key, &FLAT(request, length), &FLAT(reply, reply_length),
                                                flags, context));
}

int tp_map(tp_peer *peer, uint64_t key, void **memory, void *context)
{
    REQUIRE_SET(peer);
    REQUIRE_SET(memory);
    RETURN_LOCKED(peer->endpoint, origin_map(peer, key, memory, context));
}

int tp_flush(tp_peer *peer, unsigned flags, void *context)
{
    REQUIRE_SET(peer);
    REQUIRE_FLAGS(flags, TP_SILENT);
    RETURN_LOCKED(peer->endpoint, origin_flush(peer, flags, context));
}

/* ---- Looking at the configuration ---- */

int tp_survey(const tp_options *options, tp_visitor *visit, void *state)
{
    options = options ? options : &default_options;
    COPY_SIZED(tp_options, ours, options, settings);
    REQUIRE_SET(visit);
    tp_endpoint *endpoint;
    int status = open_endpoint(&ours, visit, state, &endpoint);
    return status == TP_OK ? endpoint_close(endpoint) : status;
}

int tp_check_file(const char *path, tp_visitor *visit, void *state)
{
    REQUIRE_SET(path);
    REQUIRE_SET(visit);
    locale_t callers = use_c_locale();
    int status = ports_check_file(path, visit, state);
    freelocale(uselocale(callers));
    return status;
}

/* ---- Looking inside a process ---- */

void tp_set_tag_format(tp_endpoint *endpoint, tp_tag_format format)
{
    endpoint->tag_format = format; /* only other processes read it */
}

int tp_inspect(int pid, tp_observer *observe, void *state)
{
    REQUIRE(pid > 0, "pid is not positive");
    REQUIRE_SET(observe);
    return inspect_process(pid, observe, state);
}
