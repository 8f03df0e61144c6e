/* Which system calls it is safe to try, of those that the library can do without.
 *
 * A seccomp filter may kill the process for a call, instead of refusing it. A process cannot read its own
 * filter, so a short-lived child makes each call first. */
#ifndef BASE_SANDBOX_H
#define BASE_SANDBOX_H

#include <stdbool.h>

/* Looks at the calling thread's filter, if it has one. Without a child to try the calls, or under a filter
 * that comes later, only making threads and memory files is taken to be safe. */
void sandbox_examine(bool may_fork);

/* As tp_host's may_call(). SYS_clone stands for starting a thread. */
bool sandbox_allows(long system_call);

#endif
