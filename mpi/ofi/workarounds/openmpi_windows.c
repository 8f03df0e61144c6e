/* Stands between MPI's one-sided calls and osc/rdma, which runs them on the libfabric BTL. */
#include "openmpi.h"

enum { MPI_WIN_FLAVOR_DYNAMIC = 3 };

/* ompi_osc_base_component_t, version 3.0. */
struct osc_component {
    struct mca_component base;
    uint32_t metadata;
    char reserved[32];
    void *init, *query;
    int (*select)(void *win, void **base, size_t size, int unit, void *comm, void *info, int flavor,
                  int *model);
};

/* The parameters that the one-sided functions share, and the same as arguments. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares parameters
#define BUFFER(name) void *name, int name##_count, void *name##_type
#define TARGET int rank, ptrdiff_t displacement, int target_count, void *target_type
#define BUFFER_OF(buffer) (buffer).bytes, (buffer).count, (buffer).type
#define TARGET_OF(target) (target).rank, (target).displacement, (target).count, (target).type

/* ompi_osc_base_module_t, version 3.0. Each window has its own. */
struct osc_module {
    void *shared_query;
    int (*attach)(void *win, void *base, size_t size);
    int (*detach)(void *win, const void *base);
    int (*free)(void *win);
    int (*put)(BUFFER(origin), TARGET, void *win);
    int (*get)(BUFFER(origin), TARGET, void *win);
    int (*accumulate)(BUFFER(origin), TARGET, void *op, void *win);
    int (*compare_and_swap)(void *origin, const void *compare, void *result, void *type, int rank,
                            ptrdiff_t displacement, void *win);
    int (*fetch_and_op)(void *origin, void *result, void *type, int rank, ptrdiff_t displacement, void *op,
                        void *win);
    int (*get_accumulate)(BUFFER(origin), BUFFER(result), TARGET, void *op, void *win);
    int (*rput)(BUFFER(origin), TARGET, void *win, void **request);
    int (*rget)(BUFFER(origin), TARGET, void *win, void **request);
    int (*raccumulate)(BUFFER(origin), TARGET, void *op, void *win, void **request);
    int (*rget_accumulate)(BUFFER(origin), BUFFER(result), TARGET, void *op, void *win, void **request);
};

static struct osc_component stock_component;
static struct osc_module stock;

static int issue_accumulate(const struct access *a)
{
    if (a->result.type && a->request)
        return stock.rget_accumulate(BUFFER_OF(a->origin), BUFFER_OF(a->result), TARGET_OF(a->target), a->op,
                                     a->win, a->request);
    if (a->result.type)
        return stock.get_accumulate(BUFFER_OF(a->origin), BUFFER_OF(a->result), TARGET_OF(a->target), a->op,
                                    a->win);
    if (a->request)
        return stock.raccumulate(BUFFER_OF(a->origin), TARGET_OF(a->target), a->op, a->win, a->request);
    return stock.accumulate(BUFFER_OF(a->origin), TARGET_OF(a->target), a->op, a->win);
}

static int issue(const struct access *a)
{
    if (a->kind == ACCESS_ACCUMULATE)
        return issue_accumulate(a);
    if (a->kind == ACCESS_COMPARE_SWAP)
        return stock.compare_and_swap(a->origin.bytes, a->compare, a->result.bytes, a->target.type,
                                      a->target.rank, a->target.displacement, a->win);
    if (a->request)
        return (a->kind == ACCESS_PUT ? stock.rput : stock.rget)(BUFFER_OF(a->origin), TARGET_OF(a->target),
                                                                 a->win, a->request);
    return (a->kind == ACCESS_PUT ? stock.put : stock.get)(BUFFER_OF(a->origin), TARGET_OF(a->target),
                                                           a->win);
}

int windows_issue(const struct access *access)
{
    return dynamic_window_access(access, issue);
}

/* The access that a function's parameters describe. */
#define ACCESS(access_kind, ...)                                                                             \
    (&(struct access){.kind = (access_kind),                                                                 \
                      .origin = {origin, origin_count, origin_type},                                         \
                      .target = {rank, displacement, target_count, target_type},                             \
                      .win = win,                                                                            \
                      __VA_ARGS__})

static int rput(BUFFER(origin), TARGET, void *win, void **request)
{
    return windows_issue(ACCESS(ACCESS_PUT, .request = request));
}

static int put(BUFFER(origin), TARGET, void *win)
{
    return windows_issue(ACCESS(ACCESS_PUT, .request = NULL));
}

static int rget(BUFFER(origin), TARGET, void *win, void **request)
{
    return windows_issue(ACCESS(ACCESS_GET, .request = request));
}

static int get(BUFFER(origin), TARGET, void *win)
{
    return windows_issue(ACCESS(ACCESS_GET, .request = NULL));
}

static int raccumulate(BUFFER(origin), TARGET, void *op, void *win, void **request)
{
    return accumulate_correctly(ACCESS(ACCESS_ACCUMULATE, .op = op, .request = request));
}

static int accumulate(BUFFER(origin), TARGET, void *op, void *win)
{
    return accumulate_correctly(ACCESS(ACCESS_ACCUMULATE, .op = op));
}

static int rget_accumulate(BUFFER(origin), BUFFER(result), TARGET, void *op, void *win, void **request)
{
    return accumulate_correctly(ACCESS(ACCESS_ACCUMULATE, .result = {result, result_count, result_type},
                                       .op = op, .request = request));
}

static int get_accumulate(BUFFER(origin), BUFFER(result), TARGET, void *op, void *win)
{
    return accumulate_correctly(
        ACCESS(ACCESS_ACCUMULATE, .result = {result, result_count, result_type}, .op = op));
}

static int fetch_and_op(void *origin, void *result, void *type, int rank, ptrdiff_t displacement, void *op,
                        void *win)
{
    return get_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op, win);
}

static int compare_and_swap(void *origin, const void *compare, void *result, void *type, int rank,
                            ptrdiff_t displacement, void *win)
{
    return windows_issue(&(struct access){.kind = ACCESS_COMPARE_SWAP,
                                          .origin = {origin, 1, type},
                                          .result = {result, 1, type},
                                          .target = {rank, displacement, 1, type},
                                          .compare = compare,
                                          .win = win});
}

static int attach(void *win, void *base, size_t size)
{
    dynamic_window_begin_change(win);
    int error = stock.attach(win, base, size);
    dynamic_window_end_change(win);
    return error;
}

static int detach(void *win, const void *base)
{
    dynamic_window_begin_change(win);
    int error = stock.detach(win, base);
    dynamic_window_end_change(win);
    return error;
}

static int free_dynamic(void *win)
{
    dynamic_window_remove(win);
    return stock.free(win);
}

/* Throughout 5.0, ompi_win_t ends with the module's address and a 32-bit member. */
static struct osc_module *module_of(void *win)
{
    size_t size = ((const struct opal_class *)openmpi.ompi_win_t_class)->object_size;
    return ((struct osc_module **)((char *)win + size))[-2];
}

static int select_and_wrap(void *win, void **base, size_t size, int unit, void *comm, void *info, int flavor,
                           int *model)
{
    int error = stock_component.select(win, base, size, unit, comm, info, flavor, model);
    if (error)
        return error;
    struct osc_module *module = module_of(win);
    stock = *module; /* the same for every window */
    module->accumulate = accumulate;
    module->raccumulate = raccumulate;
    module->get_accumulate = get_accumulate;
    module->rget_accumulate = rget_accumulate;
    module->fetch_and_op = fetch_and_op;
    if (flavor != MPI_WIN_FLAVOR_DYNAMIC)
        return MPI_SUCCESS;
    module->put = put;
    module->rput = rput;
    module->get = get;
    module->rget = rget;
    module->compare_and_swap = compare_and_swap;
    module->attach = attach;
    module->detach = detach;
    module->free = free_dynamic;
    return dynamic_window_add(win, comm);
}

void windows_wrap(struct mca_component *rdma_component)
{
    struct osc_component *component = (struct osc_component *)rdma_component;
    if (component->select == select_and_wrap)
        return;
    stock_component = *component;
    component->select = select_and_wrap;
}
