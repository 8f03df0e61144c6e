#include "idup.h"

#include "opal_class.h"

#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct idup_hooks *hooks;
static struct opal_class stock_communicator;

/* A rank that went on without a copy would leave the others waiting for it. */
static void *require(void *memory)
{
    if (memory)
        return memory;
    fputs("libtransport: out of memory in MPI_Comm_idup\n", stderr);
    abort();
}

/* ---- Numbering each communicator's copies. Every rank makes them in the same order. ---- */

struct copy_count {
    const void *comm;
    unsigned count;
};

static void *copy_counts; /* a tsearch() tree */
static pthread_mutex_t copy_counts_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_comms(const void *one, const void *other)
{
    uintptr_t first = (uintptr_t)((const struct copy_count *)one)->comm;
    uintptr_t second = (uintptr_t)((const struct copy_count *)other)->comm;
    return (first > second) - (first < second);
}

/* Open MPI reserves the tags 0x8000xxxx to 0xbfffxxxx for hcoll, which sends nothing with them. Neighbour
 * collectives use the last of those prefixes; the copies take the others in turn. */
static uint32_t next_tag_prefix(const void *comm)
{
    enum { PREFIXES = (1 << 14) - 1 };
    struct copy_count *fresh = require(malloc(sizeof *fresh));
    *fresh = (struct copy_count){comm, 0};
    pthread_mutex_lock(&copy_counts_lock);
    struct copy_count *entry = *(struct copy_count **)require(tsearch(fresh, &copy_counts, compare_comms));
    unsigned number = entry->count++ % PREFIXES;
    pthread_mutex_unlock(&copy_counts_lock);
    if (entry != fresh)
        free(fresh);
    return 1U << 31 | number << 16;
}

static void destruct_communicator(void *comm)
{
    struct copy_count key = {comm, 0};
    pthread_mutex_lock(&copy_counts_lock);
    struct copy_count **found = tfind(&key, &copy_counts, compare_comms), *entry = found ? *found : NULL;
    tdelete(&key, &copy_counts, compare_comms);
    pthread_mutex_unlock(&copy_counts_lock);
    free(entry);
    stock_communicator.destruct(comm);
}

/* ---- Copies. Each is a communicator's bytes, followed by a struct idup_copy. ---- */

static void destruct_copy(void *copy);

static const struct opal_class copy_class = {.name = "idup_copy",
                                             .destructors = (opal_method *[]){destruct_copy, NULL}};

static void **member_at(const void *comm, size_t offset)
{
    return (void **)((char *)comm + offset);
}

const struct idup_copy *idup_as_copy(const void *comm)
{
    if (((const struct opal_object *)comm)->class != &copy_class)
        return NULL;
    return (const struct idup_copy *)member_at(comm, stock_communicator.object_size);
}

static void *copy_of(struct opal_object *original)
{
    size_t size = stock_communicator.object_size, local = hooks->local_comm_offset(original);
    struct idup_copy details = {original, next_tag_prefix(original), local};
    struct opal_object *copy = memcpy(require(malloc(size + sizeof details)), original, size);
    memcpy(member_at(copy, size), &details, sizeof details);
    copy->class = &copy_class;
    copy->references = 1;
    original->references++;
    if (local)
        *member_at(copy, local) = copy_of(*member_at(original, local));
    if (hooks->prepare)
        hooks->prepare(copy, details.tag_prefix);
    return copy;
}

static void destruct_copy(void *copy)
{
    const struct idup_copy *details = idup_as_copy(copy);
    if (hooks->dispose)
        hooks->dispose(copy);
    if (details->local_comm_offset)
        opal_release(*member_at(copy, details->local_comm_offset));
    opal_release(details->original);
}

/* ---- Replacing the parent. MPI_Comm_idup constructs its state, stores the parent there, and constructs the
 * child. The child's constructor is our only code that runs inside the call, and so in the same order on
 * every rank. It puts the copy in the parent's place. ---- */

/* ompi_comm_idup_with_info_context_t, which is in no header. */
struct idup {
    struct opal_object base;
    void *parent, *child;
};

static _Thread_local struct idup *starting_idup;

static void construct_idup(void *idup)
{
    starting_idup = idup;
}

static void construct_communicator(void *comm)
{
    stock_communicator.construct(comm);
    if (starting_idup)
        starting_idup->parent = copy_of(starting_idup->parent);
    starting_idup = NULL;
}

static void destruct_idup(void *idup)
{
    if (idup != starting_idup)
        opal_release(((struct idup *)idup)->parent);
    starting_idup = NULL;
}

static void set_methods(struct opal_class *class, opal_method *construct, opal_method *destruct)
{
    class->construct = construct;
    class->destruct = destruct;
    class->initialized = 0;
}

void idup_install(void *idup_class, void *communicator_class, const struct idup_hooks *new_hooks)
{
    const struct opal_class *idups = idup_class;
    if (!idups || idups->object_size != sizeof(struct idup) || idups->construct || idups->destruct)
        return;
    hooks = new_hooks;
    stock_communicator = *(struct opal_class *)communicator_class;
    set_methods(idup_class, construct_idup, destruct_idup);
    set_methods(communicator_class, construct_communicator, destruct_communicator);
}
