/* The messages that come before the HELLO of an encrypted link: KEY_OFFER, KEY_ANSWER and KEY_DEMAND. */
#include <string.h>

#include "connections/internal.h"

static const char NO_MEMORY[] = "there is no memory to encrypt the link";

bool key_exchange_is_owed(const struct managed_link *managed)
{
    return port_must_encrypt(managed->port) && !link_cipher(managed->link);
}

static bool carries_noise(const struct handshake *message)
{
    return message->routes.length == NOISE_OVERHEAD;
}

/* ---- The connecting side ---- */

static bool offer(struct managed_link *managed, enum cipher_kind kind)
{
    struct handshake message = {.type = HANDSHAKE_KEY_OFFER, .tag = kind, .routes.length = NOISE_OVERHEAD};
    /* A link that is not ready is asked at every poll, and is offered the same key each time. */
    struct noise *noise = encryption_handshake(managed->link);
    if (!noise || noise->sending.kind != kind) {
        noise = encryption_prepare(managed->link, kind, true, &managed->connection->remote->card);
        if (!noise) {
            link_fail(managed, TP_ERR_MEMORY, NO_MEMORY);
            return true;
        }
        noise_write(noise, managed->key_offer, NULL, 0);
    }
    memcpy(message.routes.bytes, managed->key_offer, NOISE_OVERHEAD);
    return link_try_send(managed, &message);
}

bool key_exchange_offer(struct managed_link *managed)
{
    return offer(managed, cipher_best());
}

static void meet_demand(struct managed_link *managed, const struct handshake *demand)
{
    const struct noise *offered = encryption_handshake(managed->link);
    enum cipher_kind kind = MIN(cipher_best(), demand->tag);
    if (kind == CIPHER_NONE || (offered && kind >= offered->sending.kind))
        link_fail(managed, TP_ERR_PROTOCOL, "the peer accepts no cipher that this libtransport has");
    else if (!offer(managed, kind))
        link_fail(managed, TP_ERR_PEER_CLOSED, "the link had no room for the handshake");
}

bool key_exchange_continue(struct managed_link *managed, const struct handshake *message)
{
    struct noise *noise = encryption_handshake(managed->link);
    if (link_cipher(managed->link) || message->type == HANDSHAKE_REFUSE)
        return false;
    if (message->type == HANDSHAKE_KEY_DEMAND &&
        CONTAINER_OF(managed, struct attempt, managed)->state.stage == ATTEMPT_HELLO_SENT) {
        meet_demand(managed, message);
    } else if (!noise && !key_exchange_is_owed(managed)) {
        return false;
    } else if (!noise || message->type != HANDSHAKE_KEY_ANSWER) {
        link_fail(managed, TP_ERR_PROTOCOL, "encryption is required, but the answer came without it");
    } else if (!carries_noise(message) || !noise_read(noise, message->routes.bytes, NULL, 0)) {
        link_damaged(managed, "the key exchange failed authentication");
    } else {
        encryption_start(managed->link);
        link_send(managed, &(struct handshake){.type = HANDSHAKE_HELLO});
    }
    return true;
}

/* ---- The accepting side ---- */

void key_exchange_answer(struct managed_link *managed, const struct handshake *message)
{
    tp_link *link = managed->link;
    if (message->type != HANDSHAKE_KEY_OFFER || message->tag == CIPHER_NONE || message->tag > cipher_best()) {
        link_send(managed, &(struct handshake){.type = HANDSHAKE_KEY_DEMAND, .tag = cipher_best()});
        return;
    }
    struct handshake answer = {.type = HANDSHAKE_KEY_ANSWER, .routes.length = NOISE_OVERHEAD};
    struct noise *noise =
        encryption_prepare(link, message->tag, false, connections_card(managed->port->context->connections));
    if (!noise) {
        link_fail(managed, TP_ERR_MEMORY, NO_MEMORY);
    } else if (!carries_noise(message) || !noise_read(noise, message->routes.bytes, NULL, 0) ||
               !noise_write(noise, answer.routes.bytes, NULL, 0)) {
        link_damaged(managed, "the key exchange failed authentication");
    } else {
        link_send(managed, &answer); /* may free `managed`, but not the link */
        encryption_start(link);
    }
}
