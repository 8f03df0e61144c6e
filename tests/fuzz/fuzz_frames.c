/* The frame decoder and all that lies behind it: any records from a peer that has proved itself, between
 * the caller's own operations, full links and new links.
 *
 * A buffer is freed as its operation completes, so a sanitizer sees a late access. In the end each
 * operation must have completed once, and all room for unexpected data must be back. */
#include "script.h"
#include "tests/support/mock_port.h"

enum { OPERATIONS = 16, LONGEST = 6000, KEY = 1 };

static struct operation {
    char *buffer; /* NULL when free */
    bool repeats;
} operations[OPERATIONS];

static struct mock_link *wire;
static tp_region *region;
static char *region_bytes;
static void *mapping;

static void release(struct operation *operation)
{
    CHECK(operation->buffer);
    free(operation->buffer);
    operation->buffer = NULL;
}

static void completed(const tp_completion *completion)
{
    struct operation *operation = completion->context;
    CHECK((completion->status == TP_OK) == !completion->error);
    if (!(completion->flags & TP_REMOTE_PUT) && (!operation->repeats || completion->flags & TP_RELEASED))
        release(operation);
}

static void poll_all(void)
{
    tp_completion completion;
    while (tp_poll(mock.endpoint, &completion, 1) == 1)
        completed(&completion);
}

static int receive_claimed_message(struct operation *operation, const tp_layout *layout, unsigned space)
{
    tp_completion found;
    tp_message *message;
    int status = tp_probe(mock.endpoint, NULL, 0, UINT64_MAX, space | TP_CLAIM, &found, &message);
    return status == TP_OK ? tp_recv_claimed(message, layout, 0, operation) : status;
}

static int start(struct operation *operation, uint8_t kind, size_t length, uint8_t flags)
{
    tp_endpoint *endpoint = mock.endpoint;
    tp_peer *peer = mock.peer, *source = flags & 64 ? NULL : peer;
    char *buffer = operation->buffer;
    struct iovec pieces[] = {{buffer, flags & 128 ? length / 2 : length},
                             {buffer + length / 2, length - length / 2}};
    tp_layout layout = {sizeof layout, pieces, .iov_count = flags & 128 ? 2 : 1};
    tp_atomic_spec atomic = {sizeof atomic, TP_ATOMIC_ADD, length < 8 ? 4 : 8,
                             .previous = length < 4 ? NULL : buffer};
    switch (kind % 8) {
    case 0:
        return tp_sendv(peer, &layout, 0, 0, flags & (TP_SYNC | TP_DELIVERED | TP_INJECT), operation);
    case 1:
        return tp_recvv(endpoint, source, &layout, flags >> 1 & 3, flags >> 3 & 3, flags & TP_UNTAGGED,
                        operation);
    case 2:
        operation->repeats = true;
        return tp_recv_multi(endpoint, source, buffer, length, flags & 63, operation);
    case 3:
        return receive_claimed_message(operation, flags & 2 ? NULL : &layout, flags & TP_UNTAGGED);
    case 4:
        return tp_put(peer, buffer, length, KEY, 0, 0, flags & (TP_DATA | TP_INJECT), operation);
    case 5:
        return tp_get(peer, buffer, length, KEY, 0, 0, operation);
    case 6:
        return tp_atomic(peer, &atomic, 0, operation);
    default:
        return flags & 1
                   ? tp_invoke(peer, KEY, buffer, length / 2, buffer + length / 2, length / 2, 0, operation)
               : flags & 2 ? tp_map(peer, KEY, &mapping, operation)
                           : tp_flush(peer, 0, operation);
    }
}

static void post(struct script *script)
{
    uint8_t choice = script_byte(script), flags = script_byte(script);
    size_t length = script_number(script) % LONGEST;
    struct operation *operation = &operations[choice / 8 % OPERATIONS];
    if (operation->buffer) {
        tp_cancel(mock.endpoint, operation);
        return;
    }
    *operation = (struct operation){.buffer = calloc(1, length ? length : 1)};
    if (start(operation, choice, length, flags) != TP_PENDING)
        release(operation);
}

/* A fuzzer would seldom guess a sequence number or an operation's name, so it may ask for the right ones. */
static void send_record(struct script *script)
{
    const struct request_table *requests = &mock.endpoint->requests;
    unsigned char frame[MOCK_FRAME_SIZE] = {0};
    struct header header = {.type = script_byte(script) % RECORD_TYPES,
                            .sequence = mock.peer->state->channel.received};
    header.flags = script_byte(script);
    header.data = script_byte(script);
    header.tag = script_number(script);
    header.length = script_number(script);
    header.address = script_number(script);
    header.id = script_number(script);
    if (header.id < 2 * OPERATIONS && requests->slab_count)
        header.id = requests->slabs[0][header.id].id;
    size_t length = header_size(header.type) + (header.flags & WIRE_REMOTE_KEY ? sizeof(tp_window) : 0);
    length += script_number(script) % (sizeof frame - length);
    header_write((char *)frame, &header, header.sequence);
    mock_deliver(wire, frame, length);
}

static void send_bytes(struct script *script)
{
    unsigned char frame[MOCK_FRAME_SIZE] = {0};
    size_t length = script_number(script) % sizeof frame;
    script_read(script, frame, MIN(length, script_byte(script) % (sizeof(struct header) + 1)));
    mock_deliver(wire, frame, length);
}

static void land_payload(struct script *script)
{
    size_t room = 0, length = 1 + script_number(script) % LONGEST;
    void *place = mock.port->public.host->landing(&wire->link, &room, false);
    if (place) {
        CHECK(room > 0);
        wire->link.receive(&wire->link, memset(place, 1, room), MIN(room, length));
    }
}

static void end_transfer(int status)
{
    void *token = mock.transfer;
    mock.transfer = NULL;
    if (token)
        mock.port->public.host->transferred(token, status);
}

static int handle(void *context, const void *request, size_t length, void *reply, size_t reply_length)
{
    (void)context;
    if (reply_length)
        memset(reply, length ? ((const char *)request)[length - 1] : 0, reply_length);
    return length == 1 ? TP_ERR_ARGUMENT : TP_OK;
}

static void toggle_region(void)
{
    if (region) {
        end_transfer(TP_OK);
        CHECK(tp_deregister(region) == TP_OK);
        free(region_bytes);
        region = NULL;
        return;
    }
    region_bytes = calloc(1, LONGEST);
    tp_region_spec spec = {sizeof spec, region_bytes,
                           LONGEST,     TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY | TP_DIRECT_ACCESS,
                           .key = KEY,  .handler = handle};
    CHECK(tp_register(mock.endpoint, &spec, &region) == TP_OK);
}

static void relink(struct script *script)
{
    if (!mock.peer->state)
        return;
    struct link_parameters parameters = {.records = mock.peer->state->channel.sent - script_number(script),
                                         .frame_size = MOCK_FRAME_SIZE};
    parameters.partial = script_number(script);
    parameters.eager_limit = script_number(script);
    if (mock.peer->remote.connection->status == TP_OK && !(mock.port->public.flags & TP_PORT_UNBREAKABLE))
        mock_activate(&parameters);
}

static void act(struct script *script)
{
    static const int outcomes[] = {TP_OK, TP_PENDING, TP_RETRY, TP_ERR_SYSTEM};
    uint8_t choice = script_byte(script);
    wire = mock.peer->state ? (struct mock_link *)mock.peer->state->channel.link : NULL;
    switch (choice % 16) {
    case 0:
        mock.full = !mock.full;
        break;
    case 1:
        end_transfer(choice & 64 ? TP_OK : TP_ERR_SYSTEM);
        mock.transfer_status = outcomes[choice / 16 % COUNT_OF(outcomes)];
        break;
    case 2:
        toggle_region();
        break;
    case 3:
        relink(script);
        break;
    case 4 ... 7:
        post(script);
        break;
    default:
        if (wire)
            (choice % 16 == 8 ? land_payload : choice % 16 < 11 ? send_bytes : send_record)(script);
    }
    if (choice < 128)
        poll_all();
}

static void discard_messages(void)
{
    for (unsigned space = 0; space <= TP_UNTAGGED; space++) {
        for (bool more = true; more; poll_all()) {
            operations[0] = (struct operation){.buffer = malloc(1)};
            more = receive_claimed_message(operations, NULL, space) == TP_PENDING;
            if (!more)
                release(operations);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct script script = {bytes, length};
    mock_open(script_byte(&script) & (TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE));
    mock_activate(&(struct link_parameters){.eager_limit = MOCK_EAGER_LIMIT, .frame_size = MOCK_FRAME_SIZE});
    toggle_region();
    while (script.left)
        act(&script);

    mock_fail_peers(completed);
    for (size_t i = 0; i < OPERATIONS; i++)
        tp_cancel(mock.endpoint, &operations[i]);
    poll_all();
    for (size_t i = 0; i < OPERATIONS; i++)
        CHECK(!operations[i].buffer);
    discard_messages();
    CHECK(unexpected_room(&mock.endpoint->matching) == MOCK_CAP);
    if (region)
        toggle_region();
    mock_close();
    return 0;
}
