/* When both ends of a large copy are exported buffers, both processes can reach both, and so each copies
 * half.
 *
 * The owner of the transfer offers the second half to the peer, the helper. It takes the offer back if the
 * helper has not started by the time the first half is done, so a busy peer delays nothing. */
#include "shm.h"

/* A helper that takes longer than this, and a nanosecond for each byte, has been stopped. */
static const uint64_t HELPER_PATIENCE_NS = 100 * TP_MILLISECOND;

static void copy_part(const struct shm_link *link, const struct shared_copy *copy, char *owners,
                      char *helpers, size_t at, size_t length)
{
    link->link.port->host->copy((copy->to_helper ? helpers : owners) + at,
                                (copy->to_helper ? owners : helpers) + at, length);
}

/* ---- The owner ---- */

static uint32_t our_state(const struct shm_link *link)
{
    return atomic_load_explicit(&link->ours->copy.state, memory_order_acquire);
}

int cooperative_copy(struct shm_link *link, const struct shared_copy *copy, char *ours, char *theirs,
                     void *token)
{
    struct shared_copy *offer = &link->ours->copy;
    if (link->copy_token)
        return TP_RETRY;
    if (link->broken || our_state(link) == COPY_TAKEN) { /* by a helper that we have stopped waiting for */
        copy_part(link, copy, ours, theirs, 0, copy->length);
        return TP_OK;
    }
    size_t half = copy->length / 2 & ~(size_t)(UNIT - 1), rest = copy->length - half;
    offer->to_helper = copy->to_helper;
    offer->owners = (struct remote_key){copy->owners.buffer, copy->owners.address + half, copy->owners.file};
    offer->helpers =
        (struct remote_key){copy->helpers.buffer, copy->helpers.address + half, copy->helpers.file};
    offer->length = rest;
    atomic_store_explicit(&offer->state, COPY_OFFERED, memory_order_release);
    doorbell_notify(link, RING_FOR_FRAMES);
    copy_part(link, copy, ours, theirs, 0, half);

    uint32_t state = COPY_OFFERED;
    if (atomic_compare_exchange_strong(&offer->state, &state, COPY_NONE) || state == COPY_REFUSED) {
        copy_part(link, copy, ours, theirs, half, rest);
        return TP_OK;
    }
    if (state == COPY_DONE)
        return TP_OK;
    link->copy_token = token;
    link->copy_deadline_ns = copy->to_helper ? now_ns(shm_port_of(link)) + HELPER_PATIENCE_NS + rest : 0;
    if (link->copy_deadline_ns)
        tp_timer_by(link->link.port, link->copy_deadline_ns);
    return TP_PENDING;
}

static void finish(struct shm_link *link, int status)
{
    void *token = link->copy_token;
    link->copy_token = NULL;
    link->link.port->host->transferred(token, status);
}

/* Gives up on a stalled helper that only reads our memory. The host then sends the payload as frames, which
 * the helper reads after its copy, so they overwrite whatever it copied. A helper that writes our memory must
 * be waited for, so its copy has no deadline. */
void cooperative_timer(struct shm_link *link, uint64_t now)
{
    if (!link->copy_token || !link->copy_deadline_ns || link->broken)
        return;
    if (now < link->copy_deadline_ns)
        tp_timer_by(link->link.port, link->copy_deadline_ns);
    else
        finish(link, our_state(link) == COPY_DONE ? TP_OK : TP_ERR_TIMEOUT);
}

bool cooperative_peer_is_writing(const struct shm_link *link)
{
    return link->copy_token && !link->copy_deadline_ns && our_state(link) == COPY_TAKEN;
}

static bool helper_has_finished(const struct shm_link *link)
{
    return link->copy_token && our_state(link) != COPY_TAKEN;
}

/* ---- The helper ---- */

static bool help_is_wanted(const struct shm_link *link)
{
    return link->exposed_copies &&
           atomic_load_explicit(&link->theirs->copy.state, memory_order_relaxed) == COPY_OFFERED;
}

static void help(struct shm_link *link)
{
    struct shared_copy *shared = &link->theirs->copy;
    uint32_t state = COPY_OFFERED;
    if (!atomic_compare_exchange_strong(&shared->state, &state, COPY_TAKEN))
        return;
    const volatile struct shared_copy *offer = shared; /* each field is read once, and then checked */
    struct shared_copy copy = {.to_helper = offer->to_helper,
                               .owners = offer->owners,
                               .helpers = offer->helpers,
                               .length = offer->length};
    char *theirs = exports_find_theirs(link, copy.owners, copy.length);
    char *ours = exports_find_ours(link, copy.helpers, copy.length);
    if (theirs && ours)
        copy_part(link, &copy, theirs, ours, 0, copy.length);
    atomic_store_explicit(&shared->state, theirs && ours ? COPY_DONE : COPY_REFUSED, memory_order_release);
    doorbell_notify(link, RING_FOR_FRAMES);
}

/* ---- Both ---- */

bool cooperative_is_due(const struct shm_link *link)
{
    return !link->broken && (helper_has_finished(link) || help_is_wanted(link));
}

__attribute__((noinline)) int cooperative_progress(struct shm_link *link)
{
    if (!cooperative_is_due(link))
        return 0;
    if (helper_has_finished(link))
        finish(link, our_state(link) == COPY_DONE ? TP_OK : TP_ERR_ACCESS);
    if (help_is_wanted(link))
        help(link);
    return 1;
}
