/* The parts of Open MPI 5 that the workarounds use. This route serves installations without internal
 * headers, so the leading members of a few tables are declared here. Each is a versioned interface of Open
 * MPI's component architecture, and is touched only if the running component has that version.
 * Communicators, datatypes, operations, windows and requests are opaque pointers. */
#ifndef OFI_WORKAROUNDS_OPENMPI_H
#define OFI_WORKAROUNDS_OPENMPI_H

#include "../../idup/opal_class.h"
#include "../../mca_component.h"
#include "workarounds.h"

#include <sys/uio.h>

enum { MPI_SUCCESS = 0, MPI_ERR_NO_MEM = 39 };

/* mca_mtl_base_module_t, version 2.0. */
struct mtl {
    int max_context_id, max_tag;
    size_t request_size;
    uint32_t flags;
    void *add_procs, *del_procs, *finalize, *send;
    int (*isend)(struct mtl *mtl, void *comm, int rank, int tag, void *convertor, int mode, bool blocking,
                 void *request);
    int (*irecv)(struct mtl *mtl, void *comm, int rank, int tag, void *convertor, void *request);
    int (*iprobe)(struct mtl *mtl, void *comm, int source, int tag, int *found, void *status);
    int (*imrecv)(struct mtl *mtl, void *convertor, void **message, void *request);
    void *improbe, *cancel;
    int (*add_comm)(struct mtl *mtl, void *comm);
    int (*del_comm)(struct mtl *mtl, void *comm);
};

/* Open MPI's own function for each member of the MTL that WRAP_MTL() has replaced. */
extern struct mtl stock_mtl;

/* Puts `wrapper` in the place of a member, unless it is there already. Members are saved one by one, since
 * an MTL that starts again for a later session resets only some of them. */
#define WRAP_MTL(mtl, member, wrapper)                                                                       \
    do {                                                                                                     \
        if ((mtl)->member != (wrapper)) {                                                                    \
            stock_mtl.member = (mtl)->member;                                                                \
            (mtl)->member = (wrapper);                                                                       \
        }                                                                                                    \
    } while (0)

typedef void user_function(void *in, void *inout, int *count, void **type);

/* Every function that is called by name: result, name, parameters. */
#define OPENMPI_FUNCTIONS(X)                                                                                 \
    X(int, PMPI_Comm_free, (void **comm))                                                                    \
    X(int, PMPI_Comm_group, (void *comm, void **group))                                                      \
    X(int, PMPI_Comm_remote_group, (void *comm, void **group))                                               \
    X(int, PMPI_Comm_test_inter, (void *comm, int *is_inter))                                                \
    X(int, PMPI_Group_free, (void **group))                                                                  \
    X(int, PMPI_Comm_rank, (void *comm, int *rank))                                                          \
    X(int, PMPI_Comm_set_errhandler, (void *comm, void *handler))                                            \
    X(int, PMPI_Comm_size, (void *comm, int *size))                                                          \
    X(int, PMPI_Comm_split_type, (void *comm, int type, int key, void *info, void **part))                   \
    X(int, PMPI_Barrier, (void *comm))                                                                       \
    X(int, PMPI_Op_create, (user_function * function, int commutes, void **op))                              \
    X(int, PMPI_Op_free, (void **op))                                                                        \
    X(int, PMPI_Type_commit, (void **type))                                                                  \
    X(int, PMPI_Type_create_hindexed_block,                                                                  \
      (int count, int length, const ptrdiff_t *offsets, void *element, void **type))                         \
    X(int, PMPI_Type_create_hvector, (int count, int length, ptrdiff_t stride, void *element, void **type))  \
    X(int, PMPI_Type_free, (void **type))                                                                    \
    X(int, PMPI_Type_size_x, (void *type, long long *size))                                                  \
    X(int, PMPI_Win_allocate_shared,                                                                         \
      (ptrdiff_t size, int unit, void *info, void *comm, void *base, void **win))                            \
    X(int, PMPI_Win_free, (void **win))                                                                      \
    X(int, PMPI_Win_shared_query, (void *win, int rank, ptrdiff_t *size, int *unit, void *base))             \
    X(void *, ompi_datatype_get_single_predefined_type_from_args, (void *type))                              \
    X(int, ompi_datatype_sndrcv,                                                                             \
      (const void *from, int from_count, void *from_type, void *to, int to_count, void *to_type))            \
    X(void *, opal_convertor_create, (int32_t architecture, int32_t mode))                                   \
    X(int, opal_convertor_prepare_for_send, (void *convertor, void *type, size_t count, const void *buffer)) \
    X(int, opal_convertor_raw, (void *convertor, struct iovec *iov, uint32_t *count, size_t *length))        \
    X(int, opal_convertor_set_position_nocheck, (void *convertor, size_t *position))                         \
    X(int, opal_convertor_unpack, (void *convertor, struct iovec *iov, uint32_t *count, size_t *length))     \
    X(int, ompi_request_default_wait, (void **request, void *status))                                        \
    X(int, opal_progress_register, (int (*callback)(void)))                                                  \
    X(int, opal_progress_unregister, (int (*callback)(void)))                                                \
    X(void, opal_progress, (void))

/* Every variable that is used by name. A predefined MPI handle is the address of one. */
// clang-format off
#define OPENMPI_VARIABLES(X) \
    X(ompi_mpi_double_int) X(ompi_mpi_long_int) X(ompi_mpi_short_int) X(ompi_mpi_longdbl_int) \
    X(ompi_mpi_unsigned) X(ompi_mpi_unsigned_long) X(ompi_mpi_unsigned_long_long) X(ompi_mpi_uint32_t) \
    X(ompi_mpi_uint64_t) X(ompi_mpi_op_minloc) X(ompi_mpi_op_replace) X(ompi_mpi_op_no_op) \
    X(ompi_mpi_info_null) X(ompi_mpi_errors_return) X(ompi_win_t_class) \
    X(opal_local_arch) X(mca_pml) X(opal_uses_threads) X(ompi_communicator_t_class) \
    X(ompi_instance_count)
// clang-format on

extern struct openmpi {
#define DECLARE_FUNCTION(result, name, parameters)                                                           \
    result(*name) parameters;              // NOLINT(bugprone-macro-parentheses)
#define DECLARE_VARIABLE(name) void *name; // NOLINT(bugprone-macro-parentheses)
    OPENMPI_FUNCTIONS(DECLARE_FUNCTION)
    OPENMPI_VARIABLES(DECLARE_VARIABLE)
} openmpi;

/* ---- openmpi_idup.c ---- */

/* Lets MPI_Comm_idup overlap other collectives, if the MTL carries all 32 bits of a tag. */
void separate_idups(struct mtl *mtl, void *idup_class);

/* ---- openmpi_threads.c ---- */

/* Whenever Open MPI has threads, even from a later session, turns on the lock of the MTL's domain and makes
 * other threads give way to the one that reads its queue. `known_pml` tells whether the PML has the layout
 * that openmpi_threads.c declares. */
void threads_prepare(struct mtl *mtl, struct domain *domain, bool known_pml);

/* ---- openmpi_windows.c ---- */

/* One put, get or atomic operation on a window. What a kind lacks is zero. */
struct access {
    enum { ACCESS_PUT, ACCESS_GET, ACCESS_ACCUMULATE, ACCESS_COMPARE_SWAP } kind;
    struct typed_buffer {
        void *bytes;
        int count;
        void *type;
    } origin, result;
    struct target {
        int rank;
        ptrdiff_t displacement;
        int count;
        void *type;
    } target;
    void *op;
    const void *compare;
    void *win;
    void **request;
};

/* Wraps the functions of each window that this osc/rdma component makes from now on. */
void windows_wrap(struct mca_component *rdma);

/* Passes the access on to osc/rdma. */
int windows_issue(const struct access *access);

/* ---- openmpi_accumulate.c ---- */

/* As windows_issue(), for an ACCESS_ACCUMULATE, with the right result for every type. */
int accumulate_correctly(const struct access *access);

/* ---- openmpi_dynamic.c ---- */

/* Both are collective. */
int dynamic_window_add(void *win, void *comm);
void dynamic_window_remove(void *win);

/* Calls `issue` so that a concurrent MPI_Win_attach or MPI_Win_detach at the target does no harm. */
int dynamic_window_access(const struct access *access, int (*issue)(const struct access *access));

/* These go around an attach or detach. */
void dynamic_window_begin_change(void *win);
void dynamic_window_end_change(void *win);

#endif
