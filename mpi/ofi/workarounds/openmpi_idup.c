/* The provider's side of mpi/idup: the MTL gets a copy's original, and a tag with the copy's prefix. */
#include "openmpi.h"

#include "../../idup/idup.h"

/* Throughout 5.0, a communicator has three pointers in a row: its local group, its remote group and its local
 * communicator. Their offset varies with the build, so the first two are searched for. */
static size_t local_comm_offset(void *comm)
{
    int is_inter;
    openmpi.PMPI_Comm_test_inter(comm, &is_inter);
    if (!is_inter)
        return 0;
    void *local, *remote, **members = comm;
    openmpi.PMPI_Comm_group(comm, &local);
    openmpi.PMPI_Comm_remote_group(comm, &remote);
    size_t count =
        ((const struct opal_class *)openmpi.ompi_communicator_t_class)->object_size / sizeof *members;
    size_t i = 2;
    while (i < count && (members[i - 2] != local || members[i - 1] != remote))
        i++;
    openmpi.PMPI_Group_free(&local);
    openmpi.PMPI_Group_free(&remote);
    return i < count ? i * sizeof *members : 0;
}

static void translate(void **comm, int *tag)
{
    const struct idup_copy *copy = *tag < 0 ? idup_as_copy(*comm) : NULL;
    if (!copy)
        return;
    *comm = copy->original;
    *tag = (int)(copy->tag_prefix | ((uint32_t)*tag & ~IDUP_PREFIX_MASK));
}

static int isend(struct mtl *mtl, void *comm, int rank, int tag, void *convertor, int mode, bool blocking,
                 void *request)
{
    translate(&comm, &tag);
    return stock_mtl.isend(mtl, comm, rank, tag, convertor, mode, blocking, request);
}

static int irecv(struct mtl *mtl, void *comm, int rank, int tag, void *convertor, void *request)
{
    translate(&comm, &tag);
    return stock_mtl.irecv(mtl, comm, rank, tag, convertor, request);
}

void separate_idups(struct mtl *mtl, void *idup_class)
{
    static const struct idup_hooks hooks = {.local_comm_offset = local_comm_offset};
    if (mtl->max_tag != INT32_MAX)
        return;
    WRAP_MTL(mtl, isend, isend);
    WRAP_MTL(mtl, irecv, irecv);
    idup_install(idup_class, openmpi.ompi_communicator_t_class, &hooks);
}
