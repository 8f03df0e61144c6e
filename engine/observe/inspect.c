/* Walking the endpoints of another process, which goes on running. Every list is doubly linked, and a walk
 * ends at the first entry that does not point back, so that neither a change nor damage can make it loop. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/process_memory.h"
#include "engine/endpoint.h"

/* Structs here are our own copies. The pointers in them, and variables called `at` or `*_at`, are addresses
 * in the other process. */
struct inspection {
    int memory;
    tp_observer *observe;
    void *state;
    age_stamp now;
    tp_endpoint endpoint;
};

static double age_of(const struct inspection *inspection, age_stamp since)
{
    return MAX((int32_t)(inspection->now - since), 0) * ((double)AGE_UNIT / SECOND);
}

/* Adds the peer's id and rank and the age to an observation, and gives it to the observer. A NULL `peer_at`
 * stands for any peer. */
static void tell(const struct inspection *inspection, tp_observation *seen, const tp_peer *peer_at,
                 age_stamp since)
{
    tp_peer peer = {0};
    if (peer_at && (!PROCESS_READ(inspection->memory, peer_at, &peer) ||
                    peer.hh.tbl == NULL)) /* it has been removed meanwhile */
        return;
    seen->size = sizeof *seen;
    seen->id = identity_number(peer.remote.identity);
    seen->rank = remote_rank(&peer.remote);
    seen->age = age_of(inspection, since ? since : inspection->endpoint.ages.stamped);
    seen->flags |= since ? 0 : TP_SEEN_AT_MOST;
    inspection->observe(seen, inspection->state);
}

static const char *stage_of(const struct request *request, const struct peer_state *state)
{
    static const char *const one_sided[] = {"put", "get", "atomic", "invoke", "map", "flush"};
    if (request->kind >= REQUEST_PUT)
        return one_sided[(request->kind - REQUEST_PUT) % COUNT_OF(one_sided)];
    if (!state->channel.link)
        return "it waits for a link";
    if (request->kind == REQUEST_RECEIVE)
        return "it has matched, and its payload is on the way";
    return request->expects && !request->rendezvous.moved ? "the peer has not received it"
                                                          : "it waits for room on the link";
}

static void walk_requests(const struct inspection *inspection, const struct peer_state *state,
                          const struct request *at, const void *link_at)
{
    for (struct request request;
         PROCESS_READ(inspection->memory, at, &request) && request.entry.tqe_prev == link_at;
         link_at = &at->entry.tqe_next, at = request.entry.tqe_next) {
        bool receives = request.kind == REQUEST_RECEIVE;
        if (!receives && request.kind != REQUEST_SEND && request.kind < REQUEST_PUT)
            continue;
        tp_observation seen = {.kind = receives                       ? TP_SEEN_RECEIVE
                                       : request.kind == REQUEST_SEND ? TP_SEEN_SEND
                                                                      : TP_SEEN_ONE_SIDED,
                               .flags = request.flags & TP_UNTAGGED,
                               .length = request.result.length,
                               .detail = stage_of(&request, state)};
        if (seen.kind != TP_SEEN_ONE_SIDED) /* a region's key is a secret */
            seen.tag = receives ? request.result.tag : request.key;
        tell(inspection, &seen, state->channel.peer, request.since);
    }
}

static void describe_failed(int memory, const tp_peer *peer, tp_peer_info *info)
{
    struct peer_summary summary;
    info->status = peer->status;
    process_read_string(memory, peer->failure, info->detail, sizeof info->detail);
    if (!PROCESS_READ(memory, peer->summary, &summary))
        return;
    info->counters = summary.counters;
    process_read_string(memory, summary.strings[SUMMARY_NAME], info->name, sizeof info->name);
    process_read_string(memory, summary.strings[SUMMARY_PROVIDER], info->provider, sizeof info->provider);
}

static void visit_peer(const struct inspection *inspection, const tp_peer *peer, const tp_peer *at)
{
    struct peer_state state;
    bool has_state = PROCESS_READ(inspection->memory, peer->state, &state);
    if (!has_state && peer->status >= 0)
        return;
    tp_peer_info info = {.status = TP_NONE};
    if (has_state)
        info.counters = peer_counters(&state);
    connection_describe_in(inspection->memory, &peer->remote, &info);
    if (peer->status < 0) {
        describe_failed(inspection->memory, peer, &info);
    } else if (memcmp(peer->remote.identity, inspection->endpoint.context.identity, TP_IDENTITY_SIZE) == 0) {
        strcpy(info.provider, "self");
        info.status = TP_OK;
    }
    tp_observation seen = {.kind = TP_SEEN_PEER,
                           .name = info.name,
                           .provider = info.provider,
                           .detail = info.detail,
                           .status = info.status,
                           .counters = &info.counters};
    tell(inspection, &seen, at, inspection->now);
    if (has_state) {
        walk_requests(inspection, &state, TAILQ_FIRST(&state.requests), &peer->state->requests);
        walk_requests(inspection, &state, TAILQ_FIRST(&state.one_sided), &peer->state->one_sided);
    }
}

static void walk_posted(const struct inspection *inspection, struct match_entry *at, const void *link_at)
{
    for (struct request request; PROCESS_READ(inspection->memory, request_of(at), &request) &&
                                 request.posted.by_age.tqe_prev == link_at;
         link_at = &at->by_age.tqe_next, at = request.posted.by_age.tqe_next) {
        tp_observation seen = {.kind = TP_SEEN_RECEIVE,
                               .flags = request.flags & TP_UNTAGGED,
                               .tag = request.posted.pattern.tag,
                               .ignore = request.posted.pattern.ignore,
                               .length = request.payload.length};
        tell(inspection, &seen, request.posted.pattern.peer, request.since);
    }
}

static void walk_unexpected(const struct inspection *inspection, struct match_entry *at, const void *link_at)
{
    for (tp_message message;
         PROCESS_READ(inspection->memory, at, &message) && message.entry.by_age.tqe_prev == link_at;
         link_at = &at->by_age.tqe_next, at = message.entry.by_age.tqe_next) {
        tp_observation seen = {.kind = TP_SEEN_UNEXPECTED,
                               .flags = message.flags & TP_UNTAGGED,
                               .tag = message.entry.pattern.tag,
                               .length = message.length};
        tell(inspection, &seen, message.entry.pattern.peer, message.since);
    }
}

static void visit_endpoint(const struct inspection *inspection, const tp_endpoint *at)
{
    const tp_endpoint *endpoint = &inspection->endpoint;
    const struct matching *matching = &endpoint->matching;
    inspection->observe(&(tp_observation){.size = sizeof(tp_observation),
                                          .kind = TP_SEEN_ENDPOINT,
                                          .flags = endpoint->ages.caller_asleep ? TP_SEEN_ASLEEP : 0,
                                          .id = identity_number(endpoint->context.identity),
                                          .rank = endpoint->rank,
                                          .age = age_of(inspection, endpoint->ages.caller_seen),
                                          .tag_format = endpoint->tag_format},
                        inspection->state);
    tp_peer peer;
    for (const tp_peer *peer_at = endpoint->peers, *previous = NULL;
         PROCESS_READ(inspection->memory, peer_at, &peer) && peer.hh.prev == previous;
         previous = peer_at, peer_at = peer.hh.next)
        visit_peer(inspection, &peer, peer_at);
    for (size_t space = 0; space < COUNT_OF(matching->posted); space++) {
        walk_posted(inspection, TAILQ_FIRST(&matching->posted[space].all), &at->matching.posted[space].all);
        walk_unexpected(inspection, TAILQ_FIRST(&matching->unexpected[space].all),
                        &at->matching.unexpected[space].all);
    }
    const struct missed_probe *probe = &matching->missed_probe;
    if (probe_is_recent(probe, endpoint->polls) && !endpoint->ages.caller_asleep)
        tell(inspection,
             &(tp_observation){.kind = TP_SEEN_PROBE,
                               .flags = probe->flags & TP_UNTAGGED,
                               .tag = probe->pattern.tag,
                               .ignore = probe->pattern.ignore},
             probe->pattern.peer, probe->since);
}

static int refuse_to_open(int pid)
{
    if (errno == ENOENT || errno == ESRCH)
        return error_set(TP_ERR_ABSENT, "there is no process %d on this host, as /proc shows it here", pid);
    return error_set(
        TP_ERR_SYSTEM,
        "cannot read process %d: %m. Only its owner or root may; where kernel.yama.ptrace_scope is "
        "1, its owner may if it was started with TRANSPORT_SHM_PTRACER=on, and has shm open with "
        "TRANSPORT_SHM_ATTACH on",
        pid);
}

int inspect_process(int pid, tp_observer *observe, void *state)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    struct inspection inspection = {.memory = open(path, O_RDONLY | O_CLOEXEC),
                                    .observe = observe,
                                    .state = state,
                                    .now = age_stamp_now()};
    if (inspection.memory < 0)
        return refuse_to_open(pid);
    struct directory directory;
    int status = directory_find(pid, inspection.memory, &directory);
    if (status == TP_OK) {
        const void *link_at = &directory.address->endpoints;
        for (const tp_endpoint *at = LIST_FIRST(&directory.endpoints);
             PROCESS_READ(inspection.memory, at, &inspection.endpoint) &&
             inspection.endpoint.in_directory.le_prev == link_at;
             link_at = &at->in_directory.le_next, at = inspection.endpoint.in_directory.le_next)
            visit_endpoint(&inspection, at);
    }
    close(inspection.memory);
    return status;
}
