/* The library's own descriptors. A forked child must not keep them: while it held a socket open, peers would
 * not learn of its parent's death. */
#ifndef BASE_DESCRIPTORS_H
#define BASE_DESCRIPTORS_H

#include <stdbool.h>

/* In order: as tp_adopt(), as tp_host's adopt(), and as tp_host's release(). */
int descriptor_adopt(int fd);
int descriptor_adopt_in_place(int fd);
void descriptor_release(int fd);

/* Whether the program has closed an adopted descriptor, and perhaps reused its number. */
bool descriptor_is_lost(int fd);

/* A number that changes in a forked child, so that the child can recognise an inherited endpoint. */
unsigned descriptor_generation(void);

/* Fills those of the descriptors 0 to 2 that are closed, so that no fabric's library gets them. Reading and
 * writing them still fail. Pass the result to standard_descriptors_restore(), which closes them again. */
unsigned standard_descriptors_reserve(void);
void standard_descriptors_restore(unsigned reserved);

#endif
