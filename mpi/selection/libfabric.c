/* The site default for MPICH and Intel MPI: a libfabric module that decides, as a rank starts, whether the
 * job goes on libtransport.
 *
 * FI_PROVIDER cannot do this, since libfabric reads it before any code of ours can see TRANSPORT_DISABLE.
 * Without it these MPIs take the first good provider, and libfabric lists its own first. But of two providers
 * with one name it shows only the later version. So this module offers ours, and an empty provider in place
 * of each of libfabric's own. libfabric takes one provider from a file, so the module has a symbolic
 * link for each. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "choice.h"
#include "settings.h"

static const char *const displaced_names[] = {DISPLACED_PROVIDERS};
enum { DISPLACED_COUNT = sizeof displaced_names / sizeof *displaced_names };

typedef int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                     const struct fi_info *hints, struct fi_info **info);

static struct fi_provider *load_provider(const char *path)
{
    void *module = dlopen(path, RTLD_NOW);
    struct fi_provider *(*start)(void) =
        module ? (struct fi_provider * (*)(void)) dlsym(module, "fi_prov_ini") : NULL;
    return start ? start() : NULL;
}

/* An MPI that an interpreter loaded may be outside the global scope. */
static bool mpi_has_symbol(const char *name)
{
    static const char *const libraries[] = {NULL, "libmpi.so.12", "libmpich.so.12", "libmpi_abi.so.1"};
    bool found = false;
    for (size_t i = 0; !found && i < sizeof libraries / sizeof *libraries; i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
        found = library && dlsym(library, name);
        if (library)
            dlclose(library);
    }
    return found;
}

/* ---- A job that goes on libtransport ---- */

static get_info *get_full_info;

/* Hides RMA and atomics, so that Intel MPI runs its windows on messages. The variables that would do so
 * (settings.h) come too late: Intel MPI has read them by now. */
static int get_info_without_rma(uint32_t version, const char *node, const char *service, uint64_t flags,
                                const struct fi_info *hints, struct fi_info **info)
{
    int error = get_full_info(version, node, service, flags, hints, info);
    if (!error)
        (*info)->caps &= ~(FI_RMA | FI_ATOMIC);
    return error;
}

/* NULL, or why the job does not go on libtransport. */
static const char *select_provider(struct fi_provider **provider)
{
    char path[PATH_MAX];
    if (is_disabled())
        return "TRANSPORT_DISABLE is set";
    if (!list_admits(getenv("FI_PROVIDER"), "transport") ||
        !list_admits(getenv("I_MPI_OFI_PROVIDER"), "transport"))
        return "FI_PROVIDER or I_MPI_OFI_PROVIDER names another provider";
    if (!find_module("ofi/libtransport-fi.so", path))
        return "libtransport's libfabric provider is not installed";
    if (!dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) { /* else libfabric has loaded our provider by itself */
        for (const struct setting *setting = mpich_on_libfabric; setting->name; setting++)
            if (setting->rule == TUNING && setting->value)
                setenv(setting->name, setting->value, false);
        if (!(*provider = load_provider(path)))
            return "libtransport's libfabric provider cannot be loaded";
        if (mpi_has_symbol("I_MPI_Check_image_status")) {
            get_full_info = (*provider)->getinfo;
            (*provider)->getinfo = get_info_without_rma;
        }
    }
    log_verdict(SELECTED, "the libfabric provider");
    return NULL;
}

static int get_no_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                       const struct fi_info *hints, struct fi_info **info)
{
    return -FI_ENODATA;
}

static int open_no_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    return -FI_ENODEV;
}

static struct fi_provider *empty_provider(size_t index)
{
    static struct fi_provider providers[DISPLACED_COUNT];
    providers[index] = (struct fi_provider){.name = displaced_names[index],
                                            .version = FI_VERSION(0x7fff, 0),
                                            .fi_version = FI_VERSION(2, 0xffff),
                                            .getinfo = get_no_info,
                                            .fabric = open_no_fabric};
    return &providers[index];
}

/* ---- Any other process ---- */

/* With FI_PROVIDER_PATH set, libfabric no longer looks for the provider files that came with it, and Intel's
 * libfabric has no built-in providers. So if only the site default has set the path, each call offers one of
 * those files' providers. */
static struct fi_provider *bundled_provider(const void *in_libfabric, size_t index)
{
    const char *path = getenv("FI_PROVIDER_PATH");
    Dl_info library;
    if (!path || strchr(path, ':') || !dladdr(in_libfabric, &library) || !strchr(library.dli_fname, '/'))
        return NULL;
    char pattern[2 * PATH_MAX + 64], *end = pattern;
    for (const char *letter = library.dli_fname; letter < strrchr(library.dli_fname, '/'); letter++)
        end += sprintf(end, strchr("*?[{}\\", *letter) ? "\\%c" : "%c", *letter);
    sprintf(end, "/{,prov/,libfabric/}lib*-fi.so");
    glob_t files = {0};
    glob(pattern, GLOB_BRACE, NULL, &files);
    struct fi_provider *provider = index < files.gl_pathc ? load_provider(files.gl_pathv[index]) : NULL;
    globfree(&files);
    return provider;
}

/* The entry point. libfabric calls it once for the module, and once for each symbolic link to the module. */
FI_EXT_INI
{
    static size_t calls;
    static bool selected;
    size_t index = calls++;
    if (index == 0 && mpi_has_symbol("MPIR_Err_create_code")) {
        struct fi_provider *provider = NULL;
        const char *reason = select_provider(&provider);
        if ((selected = !reason))
            return provider;
        log_verdict(DECLINED, reason);
    }
    if (selected)
        return index <= DISPLACED_COUNT ? empty_provider(index - 1) : NULL;
    return bundled_provider(__builtin_return_address(0), index);
}
