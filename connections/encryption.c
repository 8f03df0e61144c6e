/* Each frame of an encrypted link is sealed under its number, so a frame that is changed, repeated or missing
 * makes the next decryption fail. A sender that falls silent follows up with a QUERY, so that the loss of its
 * last frame is noticed too. */
#include <endian.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy.h"
#include "connections/internal.h"

enum { CHECKS_PER_TIMEOUT = 30 };

/* The last byte of a frame's plaintext. */
enum content {
    CONTENT_FRAME,
    CONTENT_QUERY,        /* how many frames have you had? */
    CONTENT_CONFIRMATION, /* the answer: a count in 8 bytes */
    CONTENT_PADDING
};

struct encrypted_link {
    struct cipher sending, receiving;
    tp_link *link;
    const tp_provider *provider; /* the port's own */
    struct plaintext *plaintext;
    void (*receive)(tp_link *link, const void *frame, size_t length);
    unsigned char *reserved;
    bool started, failed, listed;
    uint64_t sent;   /* frames, up to the latest CONTENT_FRAME */
    uint64_t checks; /* since the latest confirmation */
    LIST_ENTRY(encrypted_link) in_unconfirmed;
    struct key_exchange exchange;
};

/* A provider's frames may lie in memory that a device or the far side reads, so they never hold plaintext. */
struct plaintext {
    _Alignas(64) unsigned char outgoing[CIPHER_MESSAGE_MAX];
    _Alignas(64) unsigned char incoming[CIPHER_MESSAGE_MAX];
};

#define LINK_ENCRYPTED(link) ((link)->host_state[3])

static struct connections *manager_of(const tp_link *link)
{
    return port_of(link->port)->context->connections;
}

static struct encrypted_link *if_started(const tp_link *link)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    return encrypted && encrypted->started ? encrypted : NULL;
}

const tp_provider *link_provider(const tp_link *link)
{
    return if_started(link) ? &port_of(link->port)->encrypting : &port_of(link->port)->provider;
}

void link_set_receive(tp_link *link, void (*receive)(tp_link *, const void *, size_t))
{
    struct encrypted_link *encrypted = if_started(link);
    *(encrypted ? &encrypted->receive : &link->receive) = receive;
}

size_t link_frame_size(const tp_link *link, size_t frame_size)
{
    return if_started(link) ? MIN(frame_size, CIPHER_MESSAGE_MAX) - ENCRYPTION_OVERHEAD : frame_size;
}

enum cipher_kind link_cipher(const tp_link *link)
{
    const struct encrypted_link *encrypted = if_started(link);
    return encrypted ? encrypted->sending.kind : CIPHER_NONE;
}

/* ---- Sending ---- */

static void *reserve(tp_link *link, size_t length)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    encrypted->reserved = encrypted->provider->reserve(link, length + ENCRYPTION_OVERHEAD);
    return encrypted->reserved ? encrypted->plaintext->outgoing : NULL;
}

static void seal(struct encrypted_link *encrypted, const void *bytes, size_t length, enum content content)
{
    cipher_encrypt(&encrypted->sending, encrypted->reserved, bytes, length, (unsigned char)content,
                   encrypted->plaintext->outgoing);
    encrypted->provider->commit(encrypted->link, length + ENCRYPTION_OVERHEAD);
}

static void check_later(struct connections *manager)
{
    struct encryption *encryption = &manager->encryption;
    if (!encryption->next_check)
        encryption->next_check =
            clock_now() + manager->context->settings.timeout_ms * MILLISECOND / CHECKS_PER_TIMEOUT;
    manager->due = MIN(manager->due, encryption->next_check);
}

static void commit_from(tp_link *link, const void *bytes, size_t length)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    seal(encrypted, bytes, length, CONTENT_FRAME);
    encrypted->sent = encrypted->sending.count;
    if (LIKELY(encrypted->listed))
        return;
    encrypted->listed = true;
    LIST_INSERT_HEAD(&manager_of(link)->encryption.unconfirmed, encrypted, in_unconfirmed);
    check_later(manager_of(link));
}

static void commit(tp_link *link, size_t length)
{
    const struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    commit_from(link, encrypted->plaintext->outgoing, length);
}

bool link_send_frame(tp_link *link, const void *bytes, size_t length)
{
    const tp_provider *provider = link_provider(link);
    void *frame = provider->reserve(link, length);
    if (frame && if_started(link)) {
        commit_from(link, bytes, length);
    } else if (frame) {
        copy_bytes(frame, bytes, length);
        provider->commit(link, length);
    }
    return frame;
}

/* The ciphers prepare for their next frames after the flush, while these frames are in flight. */
static int flush(tp_link *link)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    int status = encrypted->provider->flush(link);
    cipher_prepare(&encrypted->sending);
    cipher_prepare(&encrypted->receiving);
    return status;
}

/* Sends a frame of this layer's own. If the link is full, a later QUERY makes up for it. */
static void send_own(struct encrypted_link *encrypted, enum content content, const void *bytes, size_t length)
{
    if (reserve(encrypted->link, length))
        seal(encrypted, bytes, length, content);
    if (content != CONTENT_PADDING && !(encrypted->link->port->flags & TP_PORT_IMMEDIATE))
        encrypted->provider->flush(encrypted->link);
}

/* If a frame's length was corrupted, the receiver may swallow a QUERY as part of that frame. So a repeated
 * QUERY follows a whole frame's worth of padding, which completes the bad frame. The peer may also just be
 * busy, so the intervals double. */
static void query(struct encrypted_link *encrypted)
{
    static const unsigned char zeros[LINK_FRAME_MIN];
    encrypted->checks++;
    if (encrypted->checks & (encrypted->checks - 1))
        return;
    size_t padding = encrypted->checks > 1 ? MIN(encrypted->link->port->frame_size, CIPHER_MESSAGE_MAX) : 0;
    for (size_t done = 0; done < padding; done += TP_FRAME_MIN)
        send_own(encrypted, CONTENT_PADDING, zeros, sizeof zeros);
    send_own(encrypted, CONTENT_QUERY, zeros, 0);
}

static void unlist(struct encrypted_link *encrypted)
{
    if (encrypted->listed)
        LIST_REMOVE(encrypted, in_unconfirmed);
    encrypted->listed = false;
}

void encryption_check(struct connections *manager, uint64_t now)
{
    struct encryption *encryption = &manager->encryption;
    if (encryption->next_check <= now) {
        struct encrypted_link *encrypted;
        encryption->next_check = 0;
        LIST_FOREACH (encrypted, &encryption->unconfirmed, in_unconfirmed)
            query(encrypted);
    }
    if (!LIST_EMPTY(&encryption->unconfirmed))
        check_later(manager);
}

/* ---- Receiving ---- */

/* Handles a QUERY, a CONFIRMATION or padding. Returns false for any other content. */
static bool receive_own(struct encrypted_link *encrypted, const unsigned char *plain, size_t length)
{
    uint64_t count = htole64(encrypted->receiving.count);
    if (plain[length] == CONTENT_QUERY) {
        send_own(encrypted, CONTENT_CONFIRMATION, &count, sizeof count);
    } else if (plain[length] == CONTENT_CONFIRMATION && length == sizeof count) {
        memcpy(&count, plain, sizeof count);
        encrypted->checks = 0;
        if (le64toh(count) >= encrypted->sent)
            unlist(encrypted);
    } else {
        return plain[length] == CONTENT_PADDING;
    }
    return true;
}

static void receive(tp_link *link, const void *frame, size_t size)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    unsigned char *plain = encrypted->plaintext->incoming;
    size_t length = size - ENCRYPTION_OVERHEAD;
    if (UNLIKELY(encrypted->failed))
        return;
    if (UNLIKELY(size < ENCRYPTION_OVERHEAD || size > CIPHER_MESSAGE_MAX ||
                 !cipher_decrypt(&encrypted->receiving, plain, frame, length + 1))) {
        encrypted->failed = true;
        link_damaged(LINK_MANAGED(link), "a frame failed authentication");
        return;
    }
    if (LIKELY(plain[length] == CONTENT_FRAME && length > 0)) {
        encrypted->receive(link, plain, length);
    } else if (!receive_own(encrypted, plain, length)) {
        encrypted->failed = true;
        if (LINK_MANAGED(link))
            link_fail(LINK_MANAGED(link), TP_ERR_PROTOCOL, "an encrypted frame has an unknown content");
    }
}

/* ---- Starting and ending ---- */

struct key_exchange *encryption_prepare(tp_link *link)
{
    struct encryption *encryption = &manager_of(link)->encryption;
    if (!encryption->plaintext)
        encryption->plaintext = aligned_alloc(_Alignof(struct plaintext), sizeof(struct plaintext));
    struct encrypted_link *encrypted = encryption->plaintext ? malloc(sizeof *encrypted) : NULL;
    if (!encrypted)
        return NULL;
    *encrypted = (struct encrypted_link){
        .link = link, .provider = &port_of(link->port)->provider, .plaintext = encryption->plaintext};
    LINK_ENCRYPTED(link) = encrypted;
    return &encrypted->exchange;
}

struct key_exchange *encryption_exchange(const tp_link *link)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    return encrypted && !encrypted->started ? &encrypted->exchange : NULL;
}

bool encryption_take_keys(tp_link *link, enum cipher_kind kind)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    noise_key secrets[2];
    noise_split(&encrypted->exchange.noise, secrets[0], secrets[1]);
    bool opened = cipher_open(&encrypted->sending, kind, true, secrets[0]) &&
                  cipher_open(&encrypted->receiving, kind, false, secrets[1]);
    sodium_memzero(secrets, sizeof secrets);
    return opened;
}

/* The `encrypting` table lists only the allowed operations, so that one added in a later version
 * cannot bypass encryption. */
void encryption_start(tp_link *link)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    const tp_provider *own = encrypted->provider;
    port_of(link->port)->encrypting = (tp_provider){.name = own->name,
                                                    .reserve = reserve,
                                                    .commit = commit,
                                                    .flush = flush,
                                                    .delivered = own->delivered,
                                                    .probe = own->probe};
    encrypted->receive = link->receive;
    link->receive = receive;
    encrypted->started = true;
}

void encryption_end(tp_link *link)
{
    struct encrypted_link *encrypted = LINK_ENCRYPTED(link);
    if (!encrypted)
        return;
    if (encrypted->started)
        link->receive = encrypted->receive;
    unlist(encrypted);
    cipher_close(&encrypted->sending);
    cipher_close(&encrypted->receiving);
    sodium_memzero(&encrypted->exchange, sizeof encrypted->exchange);
    free(encrypted);
    LINK_ENCRYPTED(link) = NULL;
}

void encryption_close(struct encryption *encryption)
{
    free(encryption->plaintext);
}
