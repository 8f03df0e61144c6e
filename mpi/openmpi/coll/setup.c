/* Gives a communicator its segment, and finds how its ranks lie on nodes and caches. */
#include "coll.h"

#include "../pml/pml.h"

#include <ompi/mca/coll/base/base.h>
#include <ompi/proc/proc.h>
#include <sodium.h>

enum {
    SEGMENTS_MAX = 64, /* in a process */
    SPARES = 4,
    BACKOFF_MAX = 63, /* communicators */
    UNSPLIT_MAX = 16, /* ranks in a node */
    GROUP_LEAST = 8,  /* the limit on a group's size, until the groups would outnumber twice that */
    NO_CACHE = -1
};

static const char ALONE_ON_NODES[] = "each rank is alone on its node";
static const char UNABLE_RANK[] = "a rank has no shared memory, uses a GPU, or has too many communicators";

static atomic_int segments;

/* A failure to share memory is costly, and does not say whether it will last. So each failure in a row makes
 * this rank skip more communicators before it tries again. agree() tells the other ranks of a skip. */
static atomic_int backoff, skips_left;

static void note_sharing(bool succeeded)
{
    int skips = succeeded ? 0 : backoff;
    skips_left = skips;
    backoff = succeeded ? 0 : MIN(2 * skips + 1, BACKOFF_MAX);
}

static bool take_skip(void)
{
    return skips_left > 0 && skips_left-- > 0;
}

/* What each rank tells the others. */
struct place {
    uint64_t id; /* random; 0 if the rank cannot take part */
    int leader;  /* the first rank of its node */
    int cache;   /* the first rank that shares its last-level cache */
};

/* Open MPI derives this from how it bound the ranks, not from where they run, so it holds on every run. */
static int first_on_cache(ompi_communicator_t *comm, const struct node *node)
{
    for (int i = 0; node->size > UNSPLIT_MAX && i < node->size; i++)
        if (i != node->index &&
            OPAL_PROC_ON_LOCAL_L3CACHE(ompi_comm_peer_lookup(comm, node->ranks[i])->super.proc_flags))
            return node->ranks[MIN(i, node->index)];
    return NO_CACHE;
}

/* A group is a rank that is in none yet, and the next few on its cache. */
static void find_groups(struct groups *groups, const struct node *node, struct place *places)
{
    enum { TAKEN = NO_CACHE - 1 };
    int limit = GROUP_LEAST;
    while (2 * limit * limit < node->size)
        limit++;
    for (int first = 0; node->size > UNSPLIT_MAX && first < node->size; first++) {
        int cache = places[node->ranks[first]].cache, size = 0;
        if (cache == TAKEN)
            continue;
        bool own_is_found = groups->size, is_own = false;
        for (int i = first; i < node->size && size < limit; i++) {
            if (places[node->ranks[i]].cache != cache)
                continue;
            places[node->ranks[i]].cache = TAKEN;
            is_own |= i == node->index;
            if (!own_is_found)
                groups->members[size] = i;
            size++;
        }
        if (is_own) {
            groups->own = groups->count;
            groups->size = size;
        }
        groups->count++;
    }
}

static void find_nodes(struct nodes *nodes, ompi_communicator_t *comm, const struct place *places)
{
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        if (places[rank].leader == rank) {
            nodes->of_rank[rank] = nodes->count;
            nodes->leaders[nodes->count++] = rank;
        } else {
            nodes->of_rank[rank] = nodes->of_rank[places[rank].leader];
        }
    }
    nodes->own = nodes->of_rank[ompi_comm_rank(comm)];
}

/* NULL, or why the communicator stays with Open MPI's collectives. */
static const char *join(coll_module *module, ompi_communicator_t *comm, struct place *places)
{
    const struct node *node = &module->segment.node;
    size_t ranks = (size_t)ompi_comm_size(comm);
    struct place own = {0};
    bool has_memory = segment_open(&module->segment, comm) == MPI_SUCCESS && module->segment.memory;
    note_sharing(has_memory);
    if (has_memory) {
        module->groups.members = allocate_or_abort((size_t)node->size * sizeof(int));
        module->nodes.leaders = allocate_or_abort(ranks * sizeof(int));
        module->nodes.of_rank = allocate_or_abort(ranks * sizeof(int));
        own = (struct place){0, node->ranks[0], first_on_cache(comm, node)};
        randombytes_buf(&own.id, sizeof own.id);
    }
    if (CALL_STOCK(module, allgather, &own, sizeof own, MPI_BYTE, places, sizeof own, MPI_BYTE, comm))
        return "a rank has failed";
    for (size_t rank = 0; rank < ranks; rank++)
        if (!own.id || !places[rank].id)
            return UNABLE_RANK;
    module->id = places[0].id;
    find_groups(&module->groups, node, places);
    find_nodes(&module->nodes, comm, places);
    return (size_t)module->nodes.count == ranks ? ALONE_ON_NODES : NULL;
}

static void tear_down(coll_module *module)
{
    segment_close(&module->segment);
    free(module->groups.members);
    free(module->nodes.leaders);
    free(module->nodes.of_rank);
    module->groups = (struct groups){0};
    module->nodes = (struct nodes){0};
    module->id = 0;
}

/* ---- Spares, for programs that duplicate and free a communicator around each piece of work ---- */

static opal_mutex_t spares_lock = OPAL_MUTEX_STATIC_INIT;
static coll_module spares[SPARES]; /* newest first; those with an id are in use */

static void swap_set_ups(coll_module *one, coll_module *other)
{
#define SWAP(member)                                                                                         \
    do {                                                                                                     \
        __typeof__(one->member) kept = one->member;                                                          \
        one->member = other->member;                                                                         \
        other->member = kept;                                                                                \
    } while (0)
    SWAP(id);
    SWAP(members);
    SWAP(segment);
    SWAP(groups);
    SWAP(nodes);
}

static uint64_t hash_members(ompi_communicator_t *comm)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    struct {
        uint64_t hash;
        opal_process_name_t name;
    } chain = {0};
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        uint64_t hash;
        chain.name = ompi_group_get_proc_name(comm->c_local_group, rank);
        crypto_shorthash((unsigned char *)&hash, (const unsigned char *)&chain, sizeof chain, key);
        chain.hash = hash;
    }
    return chain.hash;
}

/* Collective. A spare is reused only if every rank offers the same spare. All ranks retired it after the same
 * step, so they are still in step. Returns NULL, or why the communicator stays with Open MPI's collectives.
 * The module has an id afterwards only if it reuses a spare. */
static const char *agree(coll_module *module, ompi_communicator_t *comm, bool is_allowed)
{
    module->members = hash_members(comm);
    OPAL_THREAD_LOCK(&spares_lock);
    for (size_t i = 0; is_allowed && !module->id && i < SPARES; i++)
        if (spares[i].id && spares[i].members == module->members)
            swap_set_ups(module, &spares[i]);
    OPAL_THREAD_UNLOCK(&spares_lock);
    module->segment.comm = comm;
    enum { ID, INVERTED_ID, ALONE, ALLOWED, VALUES }; /* all ids are equal if AND(id) == ~AND(~id) */
    uint64_t common[VALUES] = {module->id, ~module->id,
                               ompi_group_count_local_peers(comm->c_local_group) == 1, is_allowed};
    int error = CALL_STOCK(module, allreduce, MPI_IN_PLACE, common, VALUES, MPI_UINT64_T, MPI_BAND, comm);
    if (!error && common[ID] && common[ID] == ~common[INVERTED_ID])
        return NULL;
    tear_down(module);
    if (error || !common[ALLOWED])
        return UNABLE_RANK;
    return common[ALONE] ? ALONE_ON_NODES : NULL;
}

void coll_retire(coll_module *module)
{
    if (module->state != READY)
        return;
    segments--;
    OPAL_THREAD_LOCK(&spares_lock);
    bool is_sound = !module->segment.failed->value;
    for (size_t i = 0; is_sound && module->id && i < SPARES; i++)
        swap_set_ups(module, &spares[i]);
    OPAL_THREAD_UNLOCK(&spares_lock);
    tear_down(module);
}

void coll_free_spares(void)
{
    for (size_t i = 0; i < SPARES; i++)
        tear_down(&spares[i]);
}

/* ---- Setting up ---- */

#define EXPLAIN(...)                                                                                         \
    opal_output_verbose(1, ompi_coll_base_framework.framework_output, "coll:transport: " __VA_ARGS__)

void coll_set_up(coll_module *module, ompi_communicator_t *comm)
{
    int ranks = ompi_comm_size(comm);
    module->state = STOCK_ONLY; /* also for the collectives that setting up needs */
    bool is_allowed = ++segments <= SEGMENTS_MAX && !devices_in_use && !take_skip();
    const char *obstacle = agree(module, comm, is_allowed);
    bool reuses_spare = module->id;
    if (!obstacle && !reuses_spare) {
        struct place *places = allocate_or_abort((size_t)ranks * sizeof *places);
        obstacle = join(module, comm, places);
        free(places);
    }
    if (obstacle) {
        EXPLAIN("%d ranks use Open MPI's collectives: %s", ranks, obstacle);
        tear_down(module);
        segments--;
        return;
    }
    EXPLAIN("%d of %d ranks %s memory, in %d groups", module->segment.node.size, ranks,
            reuses_spare ? "reuse" : "share", MAX(module->groups.count, 1));
    module->state = READY;
}
