/* Control messages, which go over a link's socket. */
#include <stdlib.h>
#include <string.h>

#include "shm.h"

enum { MESSAGES_PER_CALL = 512 };
static const uint64_t RETRY_NS = 20 * TP_MILLISECOND;

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

/* ---- Sending ---- */

static bool send_message(struct shm_link *link, struct control *control, size_t frame_length, int fd)
{
    struct iovec pieces[] = {{control, sizeof *control}, {shm_port_of(link)->first_frame, frame_length}};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = 2};
    union descriptor_space space = {.bytes = {0}};
    control->layout = LAYOUT_VERSION;
    if (fd >= 0) {
        space.header.cmsg_len = CMSG_LEN(sizeof fd);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), &fd, sizeof fd);
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
    }
    return TEMP_FAILURE_RETRY(sendmsg(link->socket.fd, &message, MSG_NOSIGNAL)) > 0;
}

bool control_send(struct shm_link *link, struct control message, int fd)
{
    return send_message(link, &message, 0, fd);
}

bool control_peer_has_closed(int error)
{
    return error == EPIPE || error == ECONNRESET;
}

void control_send_frame(struct shm_link *link, size_t length)
{
    if (!send_message(link, &(struct control){.type = CONTROL_FRAME}, length, -1) &&
        !control_peer_has_closed(errno))
        link_fail(link, "cannot write to its socket", errno);
    if (link->segment_owed) /* not at once: if this frame is a refusal, the host is about to disconnect */
        tp_timer_within(link->link.port, RETRY_NS);
}

bool control_retry_later(struct shm_link *link)
{
    if (control_peer_has_closed(errno))
        return false;
    tp_timer_within(link->link.port, RETRY_NS);
    return true;
}

void control_wake(struct shm_link *link)
{
    /* A socket that is too full for the message is readable anyway. */
    link->wake_owed = !control_send(link, (struct control){.type = CONTROL_WAKE}, -1) && errno != EAGAIN &&
                      control_retry_later(link);
}

void control_send_owed(struct shm_link *link)
{
    if (link->broken)
        return;
    if (link->wake_owed)
        control_wake(link);
    if (link->segment_owed)
        setup_offer_private(link);
    exports_send_recalls(link);
}

/* ---- Receiving ---- */

/* Returns the descriptor that came with a message, or -1, and closes any other. */
static int take_descriptor(struct msghdr *message)
{
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    int fds[2] = {-1, -1}; /* the space for one is rounded up to hold two */
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(header), MIN(header->cmsg_len - CMSG_LEN(0), sizeof fds));
    if (fds[1] >= 0)
        close(fds[1]);
    return fds[0];
}

/* Returns false if the frame is empty, or is not the link's first. */
static bool keep_first_frame(struct shm_link *link, const char *frame, size_t length)
{
    if (link->in.received != 0 || link->early_frame || length == 0)
        return false;
    link->early_frame = malloc(length);
    link->early_length = length;
    if (link->early_frame)
        memcpy(link->early_frame, frame, length);
    else
        link_fail(link, "cannot keep a frame", ENOMEM);
    return true;
}

/* The host's handshake replies to each frame at once, so the first frame is held back until a reply to it
 * would find room. */
static void deliver_first_frame(struct shm_link *link)
{
    char *frame = link->early_frame;
    if (!frame || link->broken || !(link->ready || link->out.sent == 0 || link->peer_gone))
        return;
    link->early_frame = NULL;
    receive_first_frame(link, frame, link->early_length);
    free(frame);
}

/* Returns false if the message is out of place. */
static bool act_on(struct shm_link *link, const struct control *control, int fd)
{
    switch (control->type) {
    case CONTROL_OFFER:
        return setup_take_offer(link, control, fd);
    case CONTROL_ASK:
        return setup_take_request(link);
    case CONTROL_FAILED:
        link_fail(link, "the peer cannot share memory", (int)control->id);
        return true;
    case CONTROL_CROSSED:
        if (link->connecting)
            link_park(link);
        return link->connecting;
    case CONTROL_EXPORT:
        if (link->ready)
            exports_attach(link, control->id, fd);
        return link->ready;
    case CONTROL_RECALL:
        exports_detach(link, control->id);
        return true;
    default:
        return control->type == CONTROL_WAKE;
    }
}

/* Returns false if there is no message to read. */
static bool read_message(struct shm_link *link)
{
    struct control control = {0};
    char frame[FRAME_SIZE];
    union descriptor_space space;
    struct iovec pieces[] = {{&control, sizeof control}, {frame, sizeof frame}};
    struct msghdr message = {
        .msg_iov = pieces, .msg_iovlen = 2, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t length = recvmsg(link->socket.fd, &message, MSG_CMSG_CLOEXEC);
    if (length < 0 && (errno == EINTR || errno == ECONNRESET)) /* messages may follow a reset */
        return true;
    if (length <= 0) {
        link->peer_gone = length == 0;
        if (length < 0 && errno != EAGAIN)
            link_fail(link, "cannot read from its socket", errno);
        return false;
    }
    int fd = take_descriptor(&message);
    setup_finish(link);
    if (control.layout != LAYOUT_VERSION)
        link_break(link, TP_ERR_UNSUPPORTED,
                   "the peer's shm provider is of another version; use the same release on both sides");
    else if (fd < 0 && (message.msg_flags & MSG_CTRUNC) && !link->ready)
        link_fail(link, "cannot map the peer's memory", EMFILE);
    else if ((size_t)length < sizeof control ||
             !(control.type == CONTROL_FRAME ? keep_first_frame(link, frame, (size_t)length - sizeof control)
                                             : act_on(link, &control, fd)))
        link_break(link, TP_ERR_PROTOCOL, "a control message is malformed or out of place");
    if (fd >= 0)
        close(fd);
    return true;
}

void control_hold_spare_fd(struct shm_port *port)
{
    if (port->spare_fd < 0)
        port->spare_fd = tp_adopt(port->port, fcntl(port->first_segment->file.fd, F_DUPFD_CLOEXEC, 0));
}

void control_read(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    const tp_host *host = port->port->host;
    /* Setting up needs a descriptor for a moment, and accepting the link may have taken the last. */
    if (!link->ready) {
        host->release(port->spare_fd);
        port->spare_fd = -1;
    }
    for (int i = 0; i < MESSAGES_PER_CALL && link->socket.fd >= 0 && !link->broken && read_message(link);
         i++) {
    }
    setup_finish(link);
    deliver_first_frame(link);
    control_hold_spare_fd(port);
}
