/* Small things that C leaves out. */
#ifndef BASE_UTIL_H
#define BASE_UTIL_H

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX */
#include <sys/queue.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* As TAILQ_FOREACH, but the body may remove or free `item`. */
#define TAILQ_FOREACH_SAFE(item, head, field, following)                                                     \
    for ((item) = TAILQ_FIRST(head); (item) && ((following) = TAILQ_NEXT(item, field), 1);                   \
         (item) = (following))

#endif
