#ifndef COMMON_INLINE_H
#define COMMON_INLINE_H

#define ALWAYS_INLINE static inline __attribute__((always_inline))

#endif
