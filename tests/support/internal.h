/* What the harness's files share. */
#ifndef TESTS_SUPPORT_INTERNAL_H
#define TESTS_SUPPORT_INTERNAL_H

#include "support.h"

/* As fork(), but the child is in the node. */
pid_t node_fork(struct node *node);
void nodes_remove(void);
void children_kill(void);
/* Restores stderr, if it is captured, and shows what was written. */
void capture_abandon(void);

/* Declares `text`, formatted from the calling function's variable arguments. */
#define FORMAT_ARGUMENTS(text, format)                                                                       \
    char text[4096];                                                                                         \
    va_list arguments;                                                                                       \
    va_start(arguments, format);                                                                             \
    vsnprintf(text, sizeof(text), format, arguments);                                                        \
    va_end(arguments)

#endif
