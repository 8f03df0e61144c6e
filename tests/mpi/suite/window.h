/* The window on which the one-sided tests work. */
#ifndef SUITE_WINDOW_H
#define SUITE_WINDOW_H

#include "suite.h"

enum { WINDOW_SIZE = 1 << 20 };
enum flavor { CREATED, ALLOCATED, DYNAMIC, SHARED, FLAVORS };

extern MPI_Win win;
extern void *memory;     /* this rank's part of the window */
extern MPI_Aint *starts; /* of each rank's part, as a displacement */
extern char *scratch;    /* WINDOW_SIZE private bytes */

/* Collective. */
bool all_share_memory(void);

/* Runs the test on a new window over all ranks. A SHARED one is left out if they are on several hosts. */
void on_window(enum flavor flavor, void (*test)(void));

/* Collective: every rank's part becomes a copy of that rank's `bytes`, followed by zeros. */
void set_window(const void *bytes, size_t size);
void clear_window(void);

#endif
