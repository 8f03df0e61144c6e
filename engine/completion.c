/* Handing finished requests to the caller. */
#include "engine/endpoint.h"

static void hand_out(tp_endpoint *endpoint, struct request *request)
{
    /* Field by field, because a wide load of fields just stored one by one would stall the CPU. */
    const tp_completion *in = &request->result;
    *endpoint->completions.next++ = (tp_completion){in->context, in->peer, in->tag,   in->length, in->buffer,
                                                    in->error,   in->data, in->flags, in->status, 0};
    request_free(endpoint, request);
}

void completion_report(tp_endpoint *endpoint, struct request *request)
{
    if (UNLIKELY(request->result.status != TP_OK) && !request->result.error)
        request->result.error = error_meaning(request->result.status);
    if (UNLIKELY(request->flags & TP_SILENT) && request->result.status == TP_OK)
        request_free(endpoint, request);
    else if (completions_have_room(&endpoint->completions))
        hand_out(endpoint, request);
    else
        TAILQ_INSERT_TAIL(&endpoint->completions.finished, request, entry);
}

void completions_begin(tp_endpoint *endpoint, tp_completion *completions, int capacity)
{
    struct completion_queue *queue = &endpoint->completions;
    queue->next = completions;
    queue->end = capacity > 0 ? completions + capacity : completions;
    for (struct request *request;
         (request = TAILQ_FIRST(&queue->finished)) && completions_have_room(queue);) {
        TAILQ_REMOVE(&queue->finished, request, entry);
        if (UNLIKELY(request->kind == REQUEST_SERVE_PUT))
            target_collected(request);
        hand_out(endpoint, request);
    }
}

bool completions_name_peer(const tp_endpoint *endpoint, const tp_peer *peer)
{
    const struct request *request = TAILQ_FIRST(&endpoint->completions.finished);
    while (request && request->result.peer != peer)
        request = TAILQ_NEXT(request, entry);
    return request;
}

int completions_end(tp_endpoint *endpoint, const tp_completion *completions)
{
    struct completion_queue *queue = &endpoint->completions;
    queue->end = queue->next;
    return queue->next == completions ? 0 : (int)(queue->next - completions);
}
