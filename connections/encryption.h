/* Encrypted links (docs/protocol.md). The handshake encrypts a link before its HELLO. All users of a link go
 * through the link_ functions here, and so need not know whether it is encrypted. */
#ifndef CONNECTIONS_ENCRYPTION_H
#define CONNECTIONS_ENCRYPTION_H

#include "base/util.h"
#include "connections/cipher.h"
#include "connections/noise.h"
#include "registry/ports.h"

enum {
    ENCRYPTION_OVERHEAD = 1 + CIPHER_TAG_SIZE,
    LINK_FRAME_MIN = TP_FRAME_MIN - ENCRYPTION_OVERHEAD /* what fits a frame of any link */
};

/* The operations to call on the link. An encrypted one has none that would bypass its frames. */
const tp_provider *link_provider(const tp_link *link);
/* Sets who gets the link's frames. Only authentic ones come from an encrypted link. */
void link_set_receive(tp_link *link, void (*receive)(tp_link *, const void *, size_t));
/* How much of a provider's frame of this size is left for use. */
size_t link_frame_size(const tp_link *link, size_t frame_size);
/* Sends one frame, as reserve(), a copy and commit() would. An encrypted link saves the copy. Returns false
 * if the link is full. */
bool link_send_frame(tp_link *link, const void *bytes, size_t length);
/* CIPHER_NONE unless the link is encrypted. */
enum cipher_kind link_cipher(const tp_link *link);

/* ---- For the connection manager ---- */

struct connections;

/* What an endpoint's encrypted links share. It starts as zeros. */
struct encryption {
    struct plaintext *plaintext;
    LIST_HEAD(, encrypted_link) unconfirmed; /* links with frames that the far side may lack */
    uint64_t next_check;                     /* when to query those links; 0 if there are none */
};

/* A Noise message whose payload is a cipher_kind. */
enum { KEY_MESSAGE_SIZE = NOISE_OVERHEAD + 1 };

/* A link's state while its keys are being agreed. */
struct key_exchange {
    struct noise noise;
    unsigned char offer[KEY_MESSAGE_SIZE];
};

/* Gives the link a zeroed key_exchange. NULL without memory. */
struct key_exchange *encryption_prepare(tp_link *link);
/* NULL before encryption_prepare() and after encryption_start(). */
struct key_exchange *encryption_exchange(const tp_link *link);
/* Takes the keys from the finished handshake. Returns false without memory. */
bool encryption_take_keys(tp_link *link, enum cipher_kind kind);
/* All further frames, both ways, are encrypted. */
void encryption_start(tp_link *link);
/* Comes before every link's disconnect(). */
void encryption_end(tp_link *link);

/* Asks the far side of each link whether the latest frames have come, if it is time to. */
void encryption_check(struct connections *manager, uint64_t now);
void encryption_close(struct encryption *encryption);

#endif
