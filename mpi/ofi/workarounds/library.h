/* Symbols of the MPI that has loaded the provider, which is linked against no MPI. */
#ifndef OFI_WORKAROUNDS_LIBRARY_H
#define OFI_WORKAROUNDS_LIBRARY_H

#include <stdbool.h>

/* The symbol as the library that holds `caller` sees it, or NULL. */
void *library_symbol(const void *caller, const char *name);

/* Whether both addresses lie in one library. False if either is NULL. */
bool in_same_library(const void *a, const void *b);

#endif
