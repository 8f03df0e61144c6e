/* The library's own descriptors. A forked child must not keep them: while it held a socket open, peers would
 * not learn of its parent's death. */
#ifndef BASE_DESCRIPTORS_H
#define BASE_DESCRIPTORS_H

#include <stdbool.h>

/* As tp_adopt(), and tp_host's adopt() and release(). */
int descriptor_adopt(int fd);
int descriptor_adopt_in_place(int fd);
void descriptor_release(int fd);

/* Whether the program has closed an adopted descriptor, and perhaps reused its number. */
bool descriptor_is_lost(int fd);

/* Changes in a forked child, which so recognises what it merely inherited. */
unsigned descriptor_generation(void);

/* Fills those of the descriptors 0 to 2 that are closed, so that no fabric's library gets them. Reading and
 * writing them still fail. The first returns what the second needs. */
unsigned standard_descriptors_reserve(void);
void standard_descriptors_restore(unsigned reserved);

#endif
