#include "library.h"

#include <dlfcn.h>
#include <stddef.h>

/* The global scope comes first, since a program has its own copy of each MPI handle that it names. An MPI
 * that an interpreter loaded may be outside that scope. */
void *library_symbol(const void *caller, const char *name)
{
    Dl_info found;
    void *symbol = dlsym(RTLD_DEFAULT, name);
    void *library =
        !symbol && dladdr(caller, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (library) {
        symbol = dlsym(library, name);
        dlclose(library);
    }
    return symbol;
}

bool in_same_library(const void *a, const void *b)
{
    Dl_info first, second;
    return dladdr(a, &first) && dladdr(b, &second) && first.dli_fbase == second.dli_fbase;
}
