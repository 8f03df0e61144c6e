/* The descriptors that a forked child must not keep: while it held a socket open, peers would not learn
 * of its parent's death. */
#ifndef BASE_DESCRIPTORS_H
#define BASE_DESCRIPTORS_H

/* As tp_host's adopt() and release(). */
int descriptor_adopt(int fd);
void descriptor_release(int fd);

/* Changes in a forked child, which so recognises what it merely inherited. */
unsigned descriptor_generation(void);

#endif
