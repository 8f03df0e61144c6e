/* libpsm2's calls. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <psm2.h>
#include <psm2_am.h>
#include <psm2_mq.h>
#pragma GCC visibility pop

#include "mock.h"

enum { THREAD_PAUSE_US = 100000, SPIN_PAUSE_US = 100 };

struct psm2_mq_req {
    LIST_ENTRY(psm2_mq_req) entry;
    psm2_epaddr_t source; /* NULL for a send */
    psm2_mq_tag_t tag;
    unsigned char *buffer;
    uint32_t length;
    bool matched, complete;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, psm2_mq_req) requests;
static psm2_epid_t own_epid;
static psm2_am_handler_2_fn_t handler;
static void *handler_argument;

static long knob(const char *name, long fallback)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : fallback;
}

static void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

static psm2_error_t unlock_with(psm2_error_t result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

psm2_error_t psm2_init(int *major, int *minor)
{
    *major = PSM2_VERNO_MAJOR;
    *minor = PSM2_VERNO_MINOR;
    return PSM2_OK;
}

const char *psm2_error_get_string(psm2_error_t error)
{
    return error == PSM2_TIMEOUT ? "timed out" : "failed";
}

psm2_error_t psm2_ep_open_opts_get_defaults(struct psm2_ep_open_opts *options)
{
    *options = (struct psm2_ep_open_opts){.sendbufs_num = 1024, .senddesc_num = 4096};
    return PSM2_OK;
}

psm2_error_t psm2_poll(psm2_ep_t endpoint)
{
    (void)endpoint;
    pthread_mutex_lock(&lock);
    fabric_poll();
    return unlock_with(PSM2_OK);
}

static void *poll_now_and_then(void *unused)
{
    for (;;) {
        usleep(THREAD_PAUSE_US);
        psm2_poll(NULL);
    }
    return unused;
}

static void start_thread(void)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, poll_now_and_then, NULL) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
}

psm2_error_t psm2_ep_open(const psm2_uuid_t key, const struct psm2_ep_open_opts *options, psm2_ep_t *endpoint,
                          psm2_epid_t *epid)
{
    if (!knob("PSM_MOCK_CONTEXTS", 1))
        return PSM2_EP_DEVICE_FAILURE;
    FILE *file = fopen(MOCK_KEY_FILE, "we");
    if (!file || fwrite(key, sizeof(psm2_uuid_t), 1, file) != 1 || fclose(file) != 0)
        abort();
    long buffers = MIN(knob("PSM2_NUM_SEND_BUFFERS", options->sendbufs_num), options->senddesc_num);
    free_descriptors = (int)(buffers - 1 - 2 * buffers / 3); /* the rest are for replies */
    *endpoint = NULL;
    *epid = own_epid = fabric_join((uint64_t)knob("PSM_MOCK_SUBNET", 0));
    if (knob("PSM2_RCVTHREAD", 1))
        start_thread();
    return PSM2_OK;
}

psm2_error_t psm2_ep_epid_share_memory(psm2_ep_t endpoint, psm2_epid_t epid, int *result)
{
    (void)endpoint;
    *result = epid == own_epid;
    return PSM2_OK;
}

psm2_error_t psm2_ep_connect(psm2_ep_t endpoint, int count, const psm2_epid_t *epid, const int *mask,
                             psm2_error_t *error, psm2_epaddr_t *address, int64_t timeout_ns)
{
    (void)endpoint;
    if (count != 1 || mask)
        return PSM2_PARAM_ERR;
    pthread_mutex_lock(&lock);
    psm2_epaddr_t callee = *address = fabric_address(*epid);
    fabric_send(callee, allocate(sizeof(struct send)));
    for (int64_t waited = 0; !STAILQ_EMPTY(&callee->unacknowledged); waited += SPIN_PAUSE_US) {
        if (waited * 1000 > timeout_ns)
            return unlock_with(*error = PSM2_TIMEOUT);
        usleep(SPIN_PAUSE_US);
        fabric_poll();
    }
    return unlock_with(*error = PSM2_OK);
}

/* ---- Active messages ---- */

psm2_error_t psm2_am_get_parameters(psm2_ep_t endpoint, struct psm2_am_parameters *parameters, size_t room,
                                    size_t *size)
{
    (void)endpoint;
    *parameters = (struct psm2_am_parameters){.max_request_short = MTU};
    *size = room;
    return PSM2_OK;
}

psm2_error_t psm2_am_register_handlers_2(psm2_ep_t endpoint, const psm2_am_handler_2_fn_t *handlers,
                                         int count, void **arguments, int *index)
{
    (void)endpoint;
    pthread_mutex_lock(&lock);
    handler = handlers[0];
    handler_argument = arguments[0];
    *index = 0;
    return unlock_with(count == 1 ? PSM2_OK : PSM2_PARAM_ERR);
}

psm2_error_t psm2_am_get_source(psm2_am_token_t token, psm2_epaddr_t *source)
{
    *source = token;
    return PSM2_OK;
}

psm2_error_t psm2_am_request_short(psm2_epaddr_t to, psm2_handler_t index, psm2_amarg_t *arguments, int count,
                                   void *payload, size_t length, int flags,
                                   psm2_am_completion_fn_t acknowledged, void *argument)
{
    if (index != 0 || count != 1 || length > MTU || flags != PSM2_AM_FLAG_NOREPLY)
        return PSM2_PARAM_ERR;
    pthread_mutex_lock(&lock);
    bool remote = to->epid != own_epid;
    while (remote && !free_descriptors) {
        usleep(SPIN_PAUSE_US);
        fabric_poll();
    }
    free_descriptors -= remote;
    struct send *send = allocate(sizeof *send + length);
    *send = (struct send){.envelope = {.type = ACTIVE, .length = (uint32_t)length, .argument = arguments[0]},
                          .payload = send->copy,
                          .acknowledged = acknowledged,
                          .argument = argument,
                          .has_descriptor = remote};
    if (length)
        memcpy(send->copy, payload, length);
    fabric_send(to, send);
    return unlock_with(PSM2_OK);
}

/* ---- Tagged messages ---- */

psm2_error_t psm2_mq_init(psm2_ep_t endpoint, uint64_t order, const struct psm2_optkey *options, int count,
                          psm2_mq_t *queue)
{
    (void)endpoint, (void)order, (void)options, (void)count;
    *queue = NULL;
    return PSM2_OK;
}

static psm2_mq_req_t new_request(struct psm2_mq_req wanted)
{
    psm2_mq_req_t request = allocate(sizeof *request);
    *request = wanted;
    LIST_INSERT_HEAD(&requests, request, entry);
    return request;
}

static void complete_send(void *request)
{
    ((psm2_mq_req_t)request)->complete = true;
}

/* The caller's buffer is read as late as each packet leaves. */
psm2_error_t psm2_mq_isend2(psm2_mq_t queue, psm2_epaddr_t to, uint32_t flags, psm2_mq_tag_t *tag,
                            const void *buffer, uint32_t length, void *context, psm2_mq_req_t *request)
{
    (void)queue, (void)flags, (void)context;
    pthread_mutex_lock(&lock);
    *request = new_request((struct psm2_mq_req){.length = length, .matched = true});
    for (uint32_t offset = 0; offset < length; offset += MTU) {
        struct send *send = allocate(sizeof *send);
        *send = (struct send){.envelope = {.type = TAGGED,
                                           .length = MIN(length - offset, MTU),
                                           .tag = *tag,
                                           .offset = offset,
                                           .total = length},
                              .payload = (const char *)buffer + offset,
                              .acknowledged = length - offset <= MTU ? complete_send : NULL,
                              .argument = *request};
        fabric_send(to, send);
    }
    return unlock_with(PSM2_OK);
}

psm2_error_t psm2_mq_irecv2(psm2_mq_t queue, psm2_epaddr_t source, psm2_mq_tag_t *tag, psm2_mq_tag_t *mask,
                            uint32_t flags, void *buffer, uint32_t length, void *context,
                            psm2_mq_req_t *request)
{
    (void)queue, (void)mask, (void)flags, (void)context;
    pthread_mutex_lock(&lock);
    *request =
        new_request((struct psm2_mq_req){.source = source, .tag = *tag, .buffer = buffer, .length = length});
    return unlock_with(PSM2_OK);
}

psm2_error_t psm2_mq_cancel(psm2_mq_req_t *request)
{
    pthread_mutex_lock(&lock);
    (*request)->complete |= !(*request)->matched;
    return unlock_with((*request)->matched ? PSM2_MQ_NO_COMPLETIONS : PSM2_OK);
}

psm2_error_t psm2_mq_test2(psm2_mq_req_t *request, psm2_mq_status2_t *status)
{
    pthread_mutex_lock(&lock);
    if (!(*request)->complete)
        return unlock_with(PSM2_MQ_NO_COMPLETIONS);
    if (status)
        *status = (psm2_mq_status2_t){.nbytes = (*request)->length};
    LIST_REMOVE(*request, entry);
    free(*request);
    *request = NULL;
    return unlock_with(PSM2_OK);
}

void deliver(psm2_epaddr_t from, struct wire_packet *packet)
{
    struct envelope *envelope = &packet->envelope;
    if (envelope->type == ACTIVE)
        handler(from, &envelope->argument, 1, packet->payload, envelope->length, handler_argument);
    if (envelope->type != TAGGED)
        return;
    psm2_mq_req_t receive;
    LIST_FOREACH (receive, &requests, entry) {
        if (receive->complete || receive->source != from ||
            memcmp(receive->tag.tag, envelope->tag.tag, sizeof receive->tag.tag) != 0)
            continue;
        if (envelope->total != receive->length)
            abort();
        memcpy(receive->buffer + envelope->offset, packet->payload, envelope->length);
        receive->matched = true;
        receive->complete = envelope->offset + envelope->length == envelope->total;
    }
}
