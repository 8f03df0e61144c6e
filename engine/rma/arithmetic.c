#include "engine/rma/arithmetic.h"

#include <limits.h>
#include <string.h>
#include <transport.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { MODIFIERS = TP_ATOMIC_SIGNED | TP_ATOMIC_FLOAT };

/* Values are bit patterns in the low `width` bytes. */
struct operation {
    uint32_t kind, modifier;
    unsigned width;
    uint64_t operand, expected;
};

union number {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
};

static uint32_t without_modifier(uint32_t kind)
{
    return kind & ~(uint32_t)MODIFIERS;
}

bool atomic_is_valid(uint32_t kind, uint64_t width)
{
    uint32_t plain = without_modifier(kind);
    if (plain > TP_ATOMIC_MASKED_SWAP || (width != 1 && width != 2 && width != 4 && width != 8))
        return false;
    bool bitwise = plain == TP_ATOMIC_AND || plain == TP_ATOMIC_OR || plain == TP_ATOMIC_XOR ||
                   plain == TP_ATOMIC_MASKED_SWAP;
    return !(kind & TP_ATOMIC_FLOAT) || (!bitwise && !(kind & TP_ATOMIC_SIGNED) && width >= sizeof(float));
}

unsigned atomic_access(uint32_t kind, bool fetches)
{
    if (without_modifier(kind) == TP_ATOMIC_READ)
        return TP_REMOTE_READ;
    return fetches ? TP_REMOTE_READ | TP_REMOTE_WRITE : TP_REMOTE_WRITE;
}

static double to_real(const struct operation *op, uint64_t bits)
{
    return op->width == sizeof(float) ? (union number){.u32 = (uint32_t)bits}.f32
                                      : (union number){.u64 = bits}.f64;
}

/* A sum or product of floats, made in double and rounded again, equals the one made in float. */
static uint64_t from_real(const struct operation *op, double real)
{
    return op->width == sizeof(float) ? (union number){.f32 = (float)real}.u32
                                      : (union number){.f64 = real}.u64;
}

static bool is_less(const struct operation *op, uint64_t a, uint64_t b)
{
    if (op->modifier == TP_ATOMIC_FLOAT)
        return to_real(op, a) < to_real(op, b);
    uint64_t sign_bit = op->modifier == TP_ATOMIC_SIGNED ? UINT64_C(1) << (CHAR_BIT * op->width - 1) : 0;
    return (a ^ sign_bit) < (b ^ sign_bit);
}

static bool is_equal(const struct operation *op, uint64_t a, uint64_t b)
{
    return op->modifier == TP_ATOMIC_FLOAT ? to_real(op, a) == to_real(op, b) : a == b;
}

static bool is_true(const struct operation *op, uint64_t bits)
{
    return !is_equal(op, bits, 0);
}

static uint64_t from_truth(const struct operation *op, bool truth)
{
    return op->modifier == TP_ATOMIC_FLOAT ? from_real(op, truth) : truth;
}

/* For the kinds that either store the operand or leave the target alone. */
static bool stores_operand(const struct operation *op, uint64_t old)
{
    switch (op->kind) {
    case TP_ATOMIC_MIN:
        return is_less(op, op->operand, old);
    case TP_ATOMIC_MAX:
        return is_less(op, old, op->operand);
    case TP_ATOMIC_COMPARE_SWAP:
        return is_equal(op, op->expected, old);
    case TP_ATOMIC_COMPARE_SWAP_NE:
        return !is_equal(op, op->expected, old);
    case TP_ATOMIC_COMPARE_SWAP_LT:
        return is_less(op, op->expected, old);
    case TP_ATOMIC_COMPARE_SWAP_LE:
        return is_less(op, op->expected, old) || is_equal(op, op->expected, old);
    case TP_ATOMIC_COMPARE_SWAP_GT:
        return is_less(op, old, op->expected);
    case TP_ATOMIC_COMPARE_SWAP_GE:
        return is_less(op, old, op->expected) || is_equal(op, op->expected, old);
    default:
        return true;
    }
}

static uint64_t combine(const struct operation *op, uint64_t old)
{
    bool real = op->modifier == TP_ATOMIC_FLOAT;
    switch (op->kind) {
    case TP_ATOMIC_ADD:
        return real ? from_real(op, to_real(op, old) + to_real(op, op->operand)) : old + op->operand;
    case TP_ATOMIC_MULTIPLY:
        return real ? from_real(op, to_real(op, old) * to_real(op, op->operand)) : old * op->operand;
    case TP_ATOMIC_AND:
        return old & op->operand;
    case TP_ATOMIC_OR:
        return old | op->operand;
    case TP_ATOMIC_XOR:
        return old ^ op->operand;
    case TP_ATOMIC_LOGICAL_AND:
        return from_truth(op, is_true(op, old) && is_true(op, op->operand));
    case TP_ATOMIC_LOGICAL_OR:
        return from_truth(op, is_true(op, old) || is_true(op, op->operand));
    case TP_ATOMIC_LOGICAL_XOR:
        return from_truth(op, is_true(op, old) != is_true(op, op->operand));
    case TP_ATOMIC_MASKED_SWAP:
        return (op->operand & op->expected) | (old & ~op->expected);
    default:
        return stores_operand(op, old) ? op->operand : old;
    }
}

#define DEFINE_APPLY(bits)                                                                                   \
    static uint64_t apply_##bits(const struct operation *op, void *target)                                   \
    {                                                                                                        \
        uint##bits##_t *word = target, old = __atomic_load_n(word, __ATOMIC_SEQ_CST);                        \
        while (op->kind != TP_ATOMIC_READ &&                                                                 \
               !__atomic_compare_exchange_n(word, &old, (uint##bits##_t)combine(op, old), true,              \
                                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {                           \
        }                                                                                                    \
        return old;                                                                                          \
    }
DEFINE_APPLY(8)
DEFINE_APPLY(16)
DEFINE_APPLY(32)
DEFINE_APPLY(64)

static uint64_t apply(const struct operation *op, void *target)
{
    return op->width == 8   ? apply_64(op, target)
           : op->width == 4 ? apply_32(op, target)
           : op->width == 2 ? apply_16(op, target)
                            : apply_8(op, target);
}

/* A program may trap overflows and NaNs, but must not die of a peer's operand. Arm's servers have no such
 * traps, and <fenv.h> would take longer than the whole operation. */
__attribute__((noinline)) static uint64_t apply_without_traps(const struct operation *op, void *target)
{
#ifdef __x86_64__
    unsigned control = _mm_getcsr();
    if (~control & _MM_MASK_MASK) {
        _mm_setcsr(control | _MM_MASK_MASK);
        uint64_t old = apply(op, target);
        _mm_setcsr(control);
        return old;
    }
#endif
    return apply(op, target);
}

uint64_t atomic_apply(void *target, uint32_t kind, unsigned width, uint64_t operand, uint64_t expected)
{
    uint64_t mask = UINT64_MAX >> (CHAR_BIT * (sizeof mask - width));
    struct operation op = {without_modifier(kind), kind & MODIFIERS, width, operand & mask, expected & mask};
    return op.modifier == TP_ATOMIC_FLOAT ? apply_without_traps(&op, target) : apply(&op, target);
}

void atomic_copy_out(void *bytes, unsigned width, uint64_t value)
{
    union number number = {.u64 = value};
    if (width == 4)
        number.u32 = (uint32_t)value;
    else if (width == 2)
        number.u16 = (uint16_t)value;
    else if (width == 1)
        number.u8 = (uint8_t)value;
    memcpy(bytes, &number, width);
}
