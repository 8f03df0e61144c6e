/* The messages that come before the HELLO of an encrypted link: KEY_OFFER, KEY_ANSWER and KEY_DEMAND. */
#include <sodium.h>
#include <string.h>

#include "connections/internal.h"

static const char NO_MEMORY[] = "there is no memory to encrypt the link";
static const char NOT_AUTHENTIC[] = "the key exchange failed authentication";

bool key_exchange_is_owed(const struct managed_link *managed)
{
    return port_must_encrypt(managed->port) && !link_cipher(managed->link);
}

void key_exchange_begin(struct noise *noise, bool initiator, const tp_card *acceptor)
{
    static const unsigned char prologue[] = {'T', 'P', 'n', 'o', 'i', 's', 'e', PROTOCOL_VERSION};
    noise_key shared_key;
    crypto_generichash(shared_key, sizeof shared_key, prologue, sizeof prologue, card_secret(acceptor),
                       CARD_SECRET_SIZE);
    noise_begin(noise, initiator, prologue, sizeof prologue, shared_key);
}

/* The cipher that a KEY_OFFER or a KEY_ANSWER names; CIPHER_NONE unless it is authentic. */
static unsigned char read_cipher(struct noise *noise, const struct handshake *message)
{
    unsigned char kind;
    return message->routes.length == KEY_MESSAGE_SIZE && noise_read(noise, message->routes.bytes, &kind, 1)
               ? kind
               : CIPHER_NONE;
}

/* ---- The connecting side ---- */

bool key_exchange_offer(struct managed_link *managed)
{
    /* A link that is not ready is tried at every poll, with the same offer. */
    struct key_exchange *exchange = encryption_exchange(managed->link);
    if (!exchange && (exchange = encryption_prepare(managed->link))) {
        key_exchange_begin(&exchange->noise, true, &managed->connection->remote->card);
        noise_write(&exchange->noise, exchange->offer, &(unsigned char){(unsigned char)cipher_best()}, 1);
    }
    if (!exchange) {
        link_fail(managed, TP_ERR_MEMORY, NO_MEMORY);
        return true;
    }
    struct handshake offer = {.type = HANDSHAKE_KEY_OFFER, .routes.length = KEY_MESSAGE_SIZE};
    memcpy(offer.routes.bytes, exchange->offer, KEY_MESSAGE_SIZE);
    return link_try_send(managed, &offer);
}

static void take_answer(struct managed_link *managed, struct noise *noise, const struct handshake *answer)
{
    unsigned char kind = read_cipher(noise, answer);
    if (kind == CIPHER_NONE) {
        link_damaged(managed, NOT_AUTHENTIC);
    } else if (kind > cipher_best()) {
        link_fail(managed, TP_ERR_PROTOCOL, "the peer chose a cipher that was not offered");
    } else if (!encryption_take_keys(managed->link, kind)) {
        link_fail(managed, TP_ERR_MEMORY, NO_MEMORY);
    } else {
        encryption_start(managed->link);
        link_send(managed, &(struct handshake){.type = HANDSHAKE_HELLO});
    }
}

bool key_exchange_continue(struct managed_link *managed, const struct handshake *message)
{
    struct key_exchange *exchange = encryption_exchange(managed->link);
    bool has_spoken = CONTAINER_OF(managed, struct attempt, managed)->state.stage == ATTEMPT_HELLO_SENT;
    if (link_cipher(managed->link) || !has_spoken || message->type == HANDSHAKE_REFUSE)
        return false;
    if (exchange && message->type == HANDSHAKE_KEY_ANSWER)
        take_answer(managed, &exchange->noise, message);
    else if (exchange)
        link_fail(managed, TP_ERR_PROTOCOL, "encryption is required, but the answer came without it");
    else if (message->type != HANDSHAKE_KEY_DEMAND)
        return false;
    else if (!key_exchange_offer(managed))
        link_fail(managed, TP_ERR_PEER_CLOSED, "the link had no room for the handshake");
    return true;
}

/* ---- The accepting side ---- */

static void answer_offer(struct managed_link *managed, struct noise *noise, const struct handshake *offer)
{
    tp_link *link = managed->link;
    struct handshake answer = {.type = HANDSHAKE_KEY_ANSWER, .routes.length = KEY_MESSAGE_SIZE};
    key_exchange_begin(noise, false, connections_card(managed->port->context->connections));
    unsigned char kind = read_cipher(noise, offer);
    kind = kind < cipher_best() ? kind : (unsigned char)cipher_best();
    if (kind == CIPHER_NONE || !noise_write(noise, answer.routes.bytes, &kind, 1)) {
        link_damaged(managed, NOT_AUTHENTIC);
    } else if (!encryption_take_keys(link, kind)) {
        link_fail(managed, TP_ERR_MEMORY, NO_MEMORY);
    } else {
        link_send(managed, &answer);
        encryption_start(link);
    }
}

void key_exchange_answer(struct managed_link *managed, const struct handshake *message)
{
    if (message->type != HANDSHAKE_KEY_OFFER) {
        link_send(managed, &(struct handshake){.type = HANDSHAKE_KEY_DEMAND});
        return;
    }
    struct key_exchange *exchange = encryption_prepare(managed->link);
    if (exchange)
        answer_offer(managed, &exchange->noise, message);
    else
        link_fail(managed, TP_ERR_MEMORY, NO_MEMORY);
}
