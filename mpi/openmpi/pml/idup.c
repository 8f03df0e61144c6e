/* The components' side of mpi/idup. A copy has a state of its own, whose context also sets the tags' prefix,
 * so that no message pays for a check. */
#include "pml.h"

#include "../../idup/idup.h"

#include <ompi/mca/coll/base/coll_tags.h>

extern opal_class_t ompi_comm_idup_with_info_context_t_class __attribute__((weak));

static size_t local_comm_offset(void *comm)
{
    return OMPI_COMM_IS_INTER((ompi_communicator_t *)comm) ? offsetof(ompi_communicator_t, c_local_comm) : 0;
}

/* Open MPI's tags count down from -1, so their upper half starts as all ones. */
static void give_state(void *copy, uint32_t tag_prefix)
{
    ompi_communicator_t *comm = copy;
    struct comm_state *state = memset(allocate_or_abort(state_size(comm)), 0, state_size(comm));
    state->context = state_of(comm)->context | (tag_prefix ^ IDUP_PREFIX_MASK);
    comm->c_pml_comm = (void *)state;
    comm->c_nbc_tag = MCA_COLL_BASE_TAG_NONBLOCKING_BASE;
}

static void free_state(void *copy)
{
    free(state_of(copy));
}

void pml_separate_idups(void)
{
    static const struct idup_hooks hooks = {local_comm_offset, give_state, free_state};
    idup_install(&ompi_comm_idup_with_info_context_t_class, OBJ_CLASS(ompi_communicator_t), &hooks);
}
