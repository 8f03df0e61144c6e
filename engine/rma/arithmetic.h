/* What an atomic operation does to its target. */
#ifndef ENGINE_RMA_ARITHMETIC_H
#define ENGINE_RMA_ARITHMETIC_H

#include <stdbool.h>
#include <stdint.h>

/* `kind` is a tp_atomic_kind with its modifier. Both arguments may come from a peer. */
bool atomic_is_valid(uint32_t kind, uint64_t width);

/* Which of TP_REMOTE_READ and TP_REMOTE_WRITE the operation needs. */
unsigned atomic_access(uint32_t kind, bool fetches);

/* Runs a valid operation on a target that is aligned to `width`, and returns the earlier value. */
uint64_t atomic_apply(void *target, uint32_t kind, unsigned width, uint64_t operand, uint64_t expected);

/* Stores what atomic_apply() returned in `width` bytes, which need not be aligned. */
void atomic_copy_out(void *bytes, unsigned width, uint64_t value);

#endif
