#include "crowd.h"

struct member {
    tp_endpoint *endpoint;
    uint64_t number, received;
};

struct assignment {
    const struct crowd *crowd;
    int first_number;
};

static void post_receive(struct member *member)
{
    assert_status(tp_recv(member->endpoint, NULL, &member->received, sizeof member->received, 0, 0, 0, NULL),
                  TP_PENDING);
}

/* Returns whether the member's send to the root has just completed. */
static bool poll_member(struct member *member)
{
    tp_completion completion;
    if (tp_poll(member->endpoint, &completion, 1) == 0)
        return false;
    if (completion.status != TP_OK)
        fail_msg("member %ju: %s", (uintmax_t)member->number, completion.error);
    if (!(completion.flags & TP_RECEIVED))
        return true;
    member->number = member->received; /* `received` is about to be posted again */
    assert_true(tp_send(completion.peer, &member->number, sizeof member->number, 0, 0, TP_SILENT, NULL) >= 0);
    post_receive(member);
    return false;
}

static void run_members(struct child *parent, void *argument)
{
    const struct assignment *assignment = argument;
    const struct crowd *crowd = assignment->crowd;
    struct member members[MEMBERS_PER_PROCESS], *end = members + MEMBERS_PER_PROCESS;
    limit_descriptors(-1); /* the parent may have lowered its own limit */
    for (struct member *member = members; member < end; member++) {
        *member = (struct member){open_endpoint(NULL), assignment->first_number + (member - members), 0};
        post_receive(member);
        tell_card(parent, member->endpoint);
    }
    await_step(parent);
    for (struct member *member = members; member < end && crowd->root; member++) {
        tp_peer *root = add_peer(member->endpoint, crowd->root);
        assert_status(tp_send(root, &member->number, sizeof member->number, 0, 0, 0, NULL), TP_PENDING);
    }
    for (int sent = 0; !has_told(parent); sleep_ms(crowd->pause_ms)) {
        for (struct member *member = members; member < end; member++) {
            if (poll_member(member) && ++sent == MEMBERS_PER_PROCESS)
                signal_step(parent);
        }
    }
    for (struct member *member = members; member < end; member++) {
        tp_peer_info root = query_peer(tp_peer_next(member->endpoint, NULL));
        assert_true(root.status >= 0);
        assert_int_equal(root.counters.reconnects, 0);
        assert_status(tp_close(member->endpoint), TP_OK);
    }
}

static int count_processes(const struct crowd *crowd)
{
    return crowd->size / MEMBERS_PER_PROCESS;
}

void crowd_start(struct crowd *crowd)
{
    for (int i = 0; i < count_processes(crowd); i++) {
        struct assignment assignment = {crowd, i * MEMBERS_PER_PROCESS};
        crowd->processes[i] = child_start(NULL, run_members, &assignment);
        hear(crowd->processes[i], &crowd->cards[assignment.first_number],
             MEMBERS_PER_PROCESS * sizeof(tp_card));
    }
    for (int i = 0; i < count_processes(crowd); i++)
        signal_step(crowd->processes[i]);
}

void crowd_await_sends(struct crowd *crowd)
{
    for (int i = 0; i < count_processes(crowd); i++)
        await_step(crowd->processes[i]);
}

void crowd_receive_all(const struct crowd *crowd, tp_endpoint *endpoint, uint64_t offset)
{
    bool heard[CROWD_MAX] = {false};
    for (int i = 0; i < crowd->size; i++) {
        uint64_t number;
        tp_peer *sender =
            finish(endpoint, tp_recv(endpoint, NULL, &number, sizeof number, 0, 0, 0, NULL)).peer;
        number -= offset;
        assert_in_range(number, 0, crowd->size - 1);
        assert_ptr_equal(sender, add_peer(endpoint, &crowd->cards[number]));
        assert_false(heard[number]);
        heard[number] = true;
    }
}

void crowd_end(struct crowd *crowd, tp_endpoint *endpoint)
{
    for (int i = 0; i < count_processes(crowd); i++)
        signal_step(crowd->processes[i]);
    for (int i = 0; i < count_processes(crowd); i++) {
        /* A process has nothing more to tell, so its socket becomes readable when it ends. */
        for (double end = deadline(); !has_told(crowd->processes[i]); assert_before(end))
            tp_wait(endpoint, &(tp_completion){0}, 1, 2);
        child_join(crowd->processes[i]);
    }
}
