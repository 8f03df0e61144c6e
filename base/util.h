/* Small things that C leaves out. */
#ifndef BASE_UTIL_H
#define BASE_UTIL_H

#include <sys/param.h> /* MIN, MAX */
#include <sys/queue.h>
#include <transport/provider_util.h>

#define LIKELY TP_LIKELY
#define UNLIKELY TP_UNLIKELY
#define CONTAINER_OF TP_CONTAINER_OF
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* As TAILQ_FOREACH, but the body may remove or free `item`. */
#define TAILQ_FOREACH_SAFE(item, head, field, following)                                                     \
    for ((item) = TAILQ_FIRST(head); (item) && ((following) = TAILQ_NEXT(item, field), 1);                   \
         (item) = (following))

#endif
