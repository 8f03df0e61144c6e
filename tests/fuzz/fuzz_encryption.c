/* One link's key exchange and encrypted frames, in either role. The far end holds the card, and sends
 * anything in any order; the path may then change, cut, drop or repeat it. */
#include <string.h>

#include "script.h"
#include "tests/support/mock_port.h"

static const char SECRET[] = "what the program sends";

static struct far_end {
    struct mock_link *link;
    bool had_link, required, encrypting, damaged;
    unsigned char answered; /* the cipher of its KEY_ANSWER */
    struct noise noise;
    struct cipher sending, receiving;
    uint64_t records;
} far;

static void start_encrypting(unsigned char kind)
{
    noise_key secrets[2];
    noise_split(&far.noise, secrets[0], secrets[1]);
    far.encrypting = true;
    CHECK(kind != CIPHER_NONE && kind <= cipher_best());
    CHECK(cipher_open(&far.sending, kind, true, secrets[0]) &&
          cipher_open(&far.receiving, kind, false, secrets[1]));
}

static void on_commit(struct mock_link *link, const unsigned char *frame, size_t length)
{
    unsigned char plain[MOCK_FRAME_SIZE], kind;
    struct handshake message;
    CHECK(!far.required || !memmem(frame, length, SECRET, sizeof SECRET));
    if (!far.had_link) {
        far.link = link;
        far.had_link = true;
        handshake_first_key(&mock.far_card, link->key);
    }
    if (link != far.link)
        return;
    if (link_cipher(&link->link)) {
        if (link->outgoing && !far.encrypting)
            start_encrypting(far.answered);
        bool authentic =
            far.encrypting && cipher_decrypt(&far.receiving, plain, frame, length - CIPHER_TAG_SIZE);
        CHECK(authentic || far.damaged);
        if (authentic)
            handshake_read(plain, length - ENCRYPTION_OVERHEAD, link->key, &message);
        return;
    }
    if (handshake_read(frame, length, link->key, &message) != HANDSHAKE_GOOD)
        return;
    CHECK(!far.required || message.type == HANDSHAKE_REFUSE || message.type >= HANDSHAKE_KEY_OFFER);
    if (message.type == HANDSHAKE_KEY_OFFER) {
        key_exchange_begin(&far.noise, false, &mock.far_card);
        CHECK(noise_read(&far.noise, message.routes.bytes, &kind, 1));
    } else if (message.type == HANDSHAKE_KEY_ANSWER &&
               noise_read(&far.noise, message.routes.bytes, &kind, 1)) {
        start_encrypting(kind);
    }
}

static uint64_t records_received(void)
{
    return mock.peer->state ? mock.peer->state->channel.received : 0;
}

static void deliver(struct script *script, const void *bytes, size_t length, unsigned char content)
{
    unsigned char frame[2 * TP_FRAME_MIN], spare[sizeof frame];
    uint8_t damage = script_byte(script);
    uint64_t before = records_received();
    memcpy(frame, bytes, length);
    if (far.encrypting) {
        cipher_encrypt(&far.sending, frame, bytes, length, content, spare);
        length += ENCRYPTION_OVERHEAD;
    }
    if (length && damage == 1)
        frame[script_number(script) % length] ^= 0x10;
    else if (length && damage == 2)
        length = script_number(script) % length;
    far.damaged |= damage >= 1 && damage <= 3;
    if (damage != 3)
        mock_deliver(far.link, frame, length);
    CHECK(!far.encrypting || !far.damaged || !link_cipher(&far.link->link) || records_received() == before);
    before = records_received();
    if (damage == 4 && link_cipher(&far.link->link)) {
        mock_deliver(far.link, frame, length);
        CHECK(records_received() == before);
    }
    far.damaged &= far.encrypting; /* a message in the clear can be sent again */
}

static void deliver_message(struct script *script, struct handshake *message)
{
    unsigned char frame[TP_FRAME_MIN];
    handshake_write(message, far.link->key, frame);
    deliver(script, frame, handshake_size(message), 0);
}

static void send_keys(struct script *script)
{
    bool answers = far.link->outgoing;
    struct handshake message = {answers ? HANDSHAKE_KEY_ANSWER : HANDSHAKE_KEY_OFFER,
                                .routes.length = KEY_MESSAGE_SIZE};
    unsigned char kind = script_byte(script) % 5, oddity = script_byte(script);
    if (!answers)
        key_exchange_begin(&far.noise, true, tp_endpoint_card(mock.endpoint));
    noise_write(&far.noise, message.routes.bytes, &kind, 1);
    if (oddity == 1)
        script_read(script, message.routes.bytes, message.routes.length = script_byte(script));
    if (answers && !far.encrypting)
        far.answered = kind;
    deliver_message(script, &message);
}

static void send_handshake(struct script *script)
{
    struct handshake message = {
        .type = script_byte(script) % 15,
        .epoch = 1,
        .parameters = {.eager_limit = 1000, .frame_size = TP_FRAME_MIN, .window = WINDOW_MIN},
        .card = mock.far_card,
        .routes = mock.endpoint->connections.routes};
    deliver_message(script, &message);
}

static void send_frame(struct script *script, bool is_record)
{
    unsigned char bytes[64] = {0};
    size_t length = script_byte(script) % sizeof bytes;
    script_read(script, bytes, is_record ? 0 : length);
    if (is_record)
        header_write((char *)bytes, &(struct header){.type = RECORD_SHORT}, far.records++);
    deliver(script, bytes, length, is_record ? 0 : script_byte(script) % 5);
}

static void ignore(const tp_completion *completion)
{
    (void)completion;
}

static void poll_endpoint(void)
{
    tp_completion completion;
    tp_poll(mock.endpoint, &completion, 1);
    const struct channel *channel = mock.peer->state ? &mock.peer->state->channel : NULL;
    CHECK(!far.required || !channel || !channel->link || link_cipher(channel->link));
    if (far.link != mock.links[0])
        far.link = NULL;
}

static void act(struct script *script)
{
    uint8_t choice = script_byte(script) % 8;
    if (far.link->outgoing && !far.encrypting && link_cipher(&far.link->link)) /* its HELLO had no room */
        start_encrypting(far.answered);
    if (choice == 0)
        send_keys(script);
    else if (choice <= 2)
        send_handshake(script);
    else if (choice <= 4)
        send_frame(script, choice == 3);
    else if (choice == 5)
        tp_send(mock.peer, SECRET, sizeof SECRET, 0, 0, 0, NULL);
    else if (choice == 6)
        encryption_check(&mock.endpoint->connections, NEVER);
    else
        mock.full = !mock.full;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct script script = {bytes, length};
    uint8_t start = script_byte(&script);
    mock_open(start & (TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE));
    mock.on_commit = on_commit;
    far = (struct far_end){.required = start & 4, .had_link = start & 8};
    mock.endpoint->context.settings.encrypt = far.required;
    if (far.had_link) {
        far.link = mock_link();
        handshake_first_key(tp_endpoint_card(mock.endpoint), far.link->key);
        mock.port->public.host->accepted(&far.link->link);
    } else {
        tp_send(mock.peer, SECRET, sizeof SECRET, 0, 0, 0, NULL);
    }
    for (poll_endpoint(); script.left && far.link; poll_endpoint())
        act(&script);
    mock.on_commit = NULL;
    mock_fail_peers(ignore);
    mock_close();
    cipher_close(&far.sending);
    cipher_close(&far.receiving);
    return 0;
}
