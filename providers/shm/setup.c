/* How the two sides of a link come to map each other's segments.
 *
 * Each side offers its segment by name, for the peer to open through /proc/PID/fd. So no descriptor is in
 * flight, where it would count against a limit that all the user's processes share until a busy peer took it.
 * The kernel allows that open only to processes that could read this one's shared memory anyway. Any other
 * peer asks for a descriptor, and gets one for a private segment, which holds nothing that is meant for
 * a third party. */
#include <string.h>

#include "shm.h"

static bool send_offer(struct shm_link *link, int fd)
{
    struct control offer = {.type = CONTROL_OFFER,
                            .id = link->attachment,
                            .file = link->segment ? link->segment->file : (struct file_name){.fd = -1},
                            .channel = link->channel};
    memcpy(offer.identity, link->link.port->identity, TP_IDENTITY_SIZE);
    return control_send(link, offer, fd);
}

static void fill_channel(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    struct channel *ours = link->ours;
    link->pid_proof = (now_ns(port) ^ (uintptr_t)link << 16) | 1;
    link->attachment = port->attachments += 2;
    ours->consumed = link->in.received;
    ours->ring_for = RING_FOR_FRAMES;
    ours->pid_proof = link->pid_proof;
    ours->pid_proof_address = (uintptr_t)&link->pid_proof;
    ours->cma_fails = !link->pid || !port->may_use_cma;
    ours->attachment = link->attachment;
}

bool setup_offer(struct shm_link *link)
{
    /* Without the peer's pid, we could not learn that it had died while it was using our channel. */
    if (link->same_user && link->pid) {
        if (!segment_join(link))
            return false;
        fill_channel(link);
    }
    return send_offer(link, -1);
}

/* Tells the peer why, so that it does not try again in vain. */
static void give_up(struct shm_link *link, int error)
{
    if (control_peer_has_closed(error))
        return;
    if (error != EMFILE && error != ENFILE)
        control_send(link, (struct control){.type = CONTROL_FAILED, .id = (uint64_t)error}, -1);
    link_fail(link, "cannot share memory", error);
}

void setup_offer_private(struct shm_link *link)
{
    /* An accepted link waits for the host's first frame, which goes only to a peer that holds our card. A
     * stranger could keep our descriptor in flight for good. */
    link->segment_owed = link->accepted && link->out.sent == 0;
    if (link->segment_owed)
        return;
    int fd = segment_join_private(link);
    if (fd >= 0)
        fill_channel(link);
    bool sent = fd >= 0 && send_offer(link, fd);
    int error = errno;
    if (fd >= 0)
        close(fd);
    if (sent)
        return;
    segment_leave(link);
    errno = error;
    if (error == ETOOMANYREFS || error == EMFILE)
        link->segment_owed = control_retry_later(link);
    else
        give_up(link, error);
}

/* Returns false if the peer has taken the offer already. */
static bool withdraw_offer(struct shm_link *link)
{
    uint64_t offered = link->attachment;
    return !link->ours || atomic_compare_exchange_strong(&link->ours->attachment, &offered, 0);
}

bool setup_take_request(struct shm_link *link)
{
    if (link->peer_asked || link->ready || !withdraw_offer(link))
        return false;
    link->peer_asked = true;
    segment_leave(link);
    setup_offer_private(link);
    return true;
}

/* Returns false if the offer is malformed. An offer that the peer has withdrawn is ignored, since the end of
 * the socket follows. */
static bool attach(struct shm_link *link, const struct control *offer, int fd)
{
    size_t size;
    struct segment_head *head = map_sealed(fd, &size);
    if (!head) {
        give_up(link, errno);
        return true;
    }
    bool within =
        offer->channel < CHANNELS_MAX && sizeof *head + (offer->channel + 1) * sizeof(struct channel) <= size;
    uint64_t offered = offer->id;
    if (!within || !atomic_compare_exchange_strong(&head->channels[offer->channel].attachment, &offered,
                                                   offer->id + 1)) {
        munmap(head, size);
        return within;
    }
    link->in.base = (const char *)head;
    link->in.size = size;
    link->their_channel = (unsigned)offer->channel;
    link->their_attachment = offer->id + 1;
    link->theirs = &head->channels[offer->channel];
    return true;
}

bool setup_take_offer(struct shm_link *link, const struct control *offer, int fd)
{
    bool first = !link->offer_seen;
    if (link->theirs || first != (fd < 0))
        return false;
    link->offer_seen = true;
    link_mark_answered(link);
    if (first && link->accepted) {
        memcpy(link->identity, offer->identity, TP_IDENTITY_SIZE);
        if (!link_resolve_crossing(link))
            return true;
    }
    int opened = first ? open_peer_file(link, offer->file) : -1;
    bool asks = first && opened < 0, valid = asks || attach(link, offer, first ? opened : fd);
    if (opened >= 0)
        close(opened);
    if (!valid || link->broken)
        return valid;
    if ((first && link->accepted && !setup_offer(link)) ||
        (asks && !control_send(link, (struct control){.type = CONTROL_ASK}, -1)))
        give_up(link, errno);
    else if (link->theirs)
        doorbell_ring(link); /* has the peer see that we have attached */
    return true;
}

void setup_finish(struct shm_link *link)
{
    if (link->ready || link->broken || !link->theirs || !link->ours ||
        atomic_load(&link->ours->attachment) == link->attachment)
        return;
    link->ready = true;
    link->in.ring = link->theirs->home_ring;
    link->in.mask = HOME_SLOTS - 1;
    send_start(link);
}

void setup_detach(struct shm_link *link)
{
    withdraw_offer(link);
    if (!link->theirs)
        return;
    atomic_compare_exchange_strong(&link->theirs->attachment, &link->their_attachment, 0);
    munmap((void *)link->in.base, link->in.size);
    link->theirs = NULL;
}

bool setup_peer_is_attached(const struct shm_link *link)
{
    /* A private segment is never reused, and the peer's mapping keeps it alive. */
    return link->ours && !link->peer_asked && !link->peer_gone && atomic_load(&link->ours->attachment) != 0;
}
