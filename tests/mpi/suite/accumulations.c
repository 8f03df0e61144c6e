/* Every predefined operation on every predefined C type that allows it, checked against C's arithmetic. */
#include <complex.h>
#include <stdio.h>
#include <string.h>

#include "window.h"

/* It holds any value of the tests exactly. A pair's location is the imaginary part. */
typedef double complex number;

enum category {
    SIGNED = 1,
    UNSIGNED = 2,
    ADDRESS = 4,
    REAL = 8,
    COMPLEX = 16,
    LOGICAL = 32,
    BYTE = 64,
    PAIR = 128
};
enum { INTEGER = SIGNED | UNSIGNED, ANY = 255 };

// clang-format off
#define SCALAR_TYPES(X) \
    X(SIGNED_CHAR, signed char, SIGNED) X(UNSIGNED_CHAR, unsigned char, UNSIGNED) \
    X(SHORT, short, SIGNED) X(UNSIGNED_SHORT, unsigned short, UNSIGNED) X(INT, int, SIGNED) \
    X(UNSIGNED, unsigned, UNSIGNED) X(LONG, long, SIGNED) X(UNSIGNED_LONG, unsigned long, UNSIGNED) \
    X(LONG_LONG, long long, SIGNED) X(UNSIGNED_LONG_LONG, unsigned long long, UNSIGNED) \
    X(INT8_T, int8_t, SIGNED) X(UINT8_T, uint8_t, UNSIGNED) X(INT16_T, int16_t, SIGNED) \
    X(UINT16_T, uint16_t, UNSIGNED) X(INT32_T, int32_t, SIGNED) X(UINT32_T, uint32_t, UNSIGNED) \
    X(INT64_T, int64_t, SIGNED) X(UINT64_T, uint64_t, UNSIGNED) X(AINT, MPI_Aint, ADDRESS) \
    X(OFFSET, MPI_Offset, ADDRESS) X(COUNT, MPI_Count, ADDRESS) X(FLOAT, float, REAL) \
    X(DOUBLE, double, REAL) X(LONG_DOUBLE, long double, REAL) X(C_FLOAT_COMPLEX, float complex, COMPLEX) \
    X(C_DOUBLE_COMPLEX, double complex, COMPLEX) X(C_LONG_DOUBLE_COMPLEX, long double complex, COMPLEX) \
    X(C_BOOL, bool, LOGICAL) X(BYTE, unsigned char, BYTE)
// clang-format on

#define PAIR_TYPES(X)                                                                                        \
    X(FLOAT_INT, float)                                                                                      \
    X(DOUBLE_INT, double) X(LONG_INT, long) X(2INT, int) X(SHORT_INT, short) X(LONG_DOUBLE_INT, long double)

/* These copy, because Open MPI aligns a shared window to only 8 bytes. */
#define SCALAR_ACCESSORS(name, type, category)                                                               \
    static void store_##name(void *array, int i, number value)                                               \
    {                                                                                                        \
        memcpy((char *)array + i * sizeof(type), &(type){(type)value}, sizeof(type));                        \
    }                                                                                                        \
    static number load_##name(const void *array, int i)                                                      \
    {                                                                                                        \
        type value;                                                                                          \
        memcpy(&value, (const char *)array + i * sizeof value, sizeof value);                                \
        return value;                                                                                        \
    }
SCALAR_TYPES(SCALAR_ACCESSORS)

#define PAIR_ACCESSORS(name, type)                                                                           \
    struct pair_##name {                                                                                     \
        type value;                                                                                          \
        int location;                                                                                        \
    };                                                                                                       \
    static void store_##name(void *array, int i, number value)                                               \
    {                                                                                                        \
        struct pair_##name pair = {(type)creal(value), (int)cimag(value)};                                   \
        memcpy((char *)array + i * sizeof pair, &pair, sizeof pair);                                         \
    }                                                                                                        \
    static number load_##name(const void *array, int i)                                                      \
    {                                                                                                        \
        struct pair_##name pair;                                                                             \
        memcpy(&pair, (const char *)array + i * sizeof pair, sizeof pair);                                   \
        return (double)pair.value + pair.location * I;                                                       \
    }
PAIR_TYPES(PAIR_ACCESSORS)

struct type {
    const char *name;
    MPI_Datatype handle;
    size_t extent;
    enum category category;
    void (*store)(void *array, int i, number value);
    number (*load)(const void *array, int i);
};

#define SCALAR_ROW(name, type, category)                                                                     \
    {#name, MPI_##name, sizeof(type), category, store_##name, load_##name},
#define PAIR_ROW(name, type) {#name, MPI_##name, sizeof(struct pair_##name), PAIR, store_##name, load_##name},
static const struct type types[] = {SCALAR_TYPES(SCALAR_ROW) PAIR_TYPES(PAIR_ROW)};

static const struct operation {
    const char *name;
    MPI_Op handle;
    int categories;
} operations[] = {
    {"SUM", MPI_SUM, INTEGER | ADDRESS | REAL | COMPLEX},
    {"PROD", MPI_PROD, INTEGER | ADDRESS | REAL | COMPLEX},
    {"MAX", MPI_MAX, INTEGER | ADDRESS | REAL},
    {"MIN", MPI_MIN, INTEGER | ADDRESS | REAL},
    {"LAND", MPI_LAND, INTEGER | LOGICAL},
    {"LOR", MPI_LOR, INTEGER | LOGICAL},
    {"LXOR", MPI_LXOR, INTEGER | LOGICAL},
    {"BAND", MPI_BAND, INTEGER | ADDRESS | BYTE},
    {"BOR", MPI_BOR, INTEGER | ADDRESS | BYTE},
    {"BXOR", MPI_BXOR, INTEGER | ADDRESS | BYTE},
    {"MAXLOC", MPI_MAXLOC, PAIR},
    {"MINLOC", MPI_MINLOC, PAIR},
    {"REPLACE", MPI_REPLACE, ANY},
    {"NO_OP", MPI_NO_OP, ANY},
};

static number combine(MPI_Op op, number old, number operand)
{
    long a = (long)creal(old), b = (long)creal(operand);
    if (op == MPI_MAXLOC || op == MPI_MINLOC)
        return (a == b ? cimag(old) < cimag(operand) : (a > b) == (op == MPI_MAXLOC)) ? old : operand;
    return op == MPI_SUM       ? old + operand
           : op == MPI_PROD    ? old * operand
           : op == MPI_MAX     ? (a > b ? a : b)
           : op == MPI_MIN     ? (a < b ? a : b)
           : op == MPI_LAND    ? a && b
           : op == MPI_LOR     ? a || b
           : op == MPI_LXOR    ? !a != !b
           : op == MPI_BAND    ? a & b
           : op == MPI_BOR     ? a | b
           : op == MPI_BXOR    ? a ^ b
           : op == MPI_REPLACE ? operand
                               : old;
}

/* Small enough that no result overflows 8 bits. */
static number value_at(const struct type *type, int i, int period)
{
    int value = i % period;
    if (type->category == LOGICAL)
        return value % 2;
    if (type->category & (SIGNED | REAL | COMPLEX | PAIR))
        value -= 3;
    return type->category & (COMPLEX | PAIR) ? value + (i + period) % 3 * I : value;
}

/* Each operation has a stretch of the window, which these calls share. MPIs treat short arrays apart. */
enum call { ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP };
static const struct {
    enum call call;
    int count;
} calls[] = {{ACCUMULATE, 1},     {ACCUMULATE, 5},      {ACCUMULATE, 70},  {GET_ACCUMULATE, 1},
             {GET_ACCUMULATE, 5}, {GET_ACCUMULATE, 70}, {FETCH_AND_OP, 1}, {FETCH_AND_OP, 1}};
enum { STRETCH = 160, ELEMENTS = STRETCH * COUNT_OF(operations), OLD_PERIOD = 7, OPERAND_PERIOD = 9 };

/* Starts the call, and notes what the target and the result buffer must come to hold. */
static void start_call(const struct type *type, MPI_Op op, enum call call, int first, int count,
                       char *operands, char *results, number *expected_target, number *expected_results)
{
    size_t offset = first * type->extent;
    MPI_Aint place = starts[next] + offset;
    if (call == ACCUMULATE && op == MPI_NO_OP)
        return;
    if (call == ACCUMULATE)
        MPI_Accumulate(operands + offset, count, type->handle, next, place, count, type->handle, op, win);
    else if (call == GET_ACCUMULATE)
        MPI_Get_accumulate(operands + offset, count, type->handle, results + offset, count, type->handle,
                           next, place, count, type->handle, op, win);
    else
        MPI_Fetch_and_op(operands + offset, results + offset, type->handle, next, place, op, win);
    for (int i = first; i < first + count; i++) {
        if (call != ACCUMULATE)
            expected_results[i] = expected_target[i];
        expected_target[i] = combine(op, expected_target[i], type->load(operands, i));
    }
}

static void check_array(const struct type *type, const char *what, const void *array, const number *expected)
{
    for (int i = 0; i < ELEMENTS; i++) {
        number found = type->load(array, i);
        if (found != expected[i])
            fprintf(stderr, "MPI_%s on MPI_%s: element %d of the %s is (%g, %g), not (%g, %g)\n",
                    operations[i / STRETCH].name, type->name, i % STRETCH, what, creal(found), cimag(found),
                    creal(expected[i]), cimag(expected[i]));
        CHECK(found == expected[i]);
    }
}

static void every_operation(const struct type *type)
{
    static number expected_target[ELEMENTS], expected_results[ELEMENTS];
    size_t size = ELEMENTS * type->extent;
    char *operands = allocate(size), *results = allocate(size);
    for (int i = 0; i < ELEMENTS; i++) {
        type->store(scratch, i, expected_target[i] = value_at(type, i, OLD_PERIOD));
        type->store(operands, i, value_at(type, i, OPERAND_PERIOD));
        expected_results[i] = 0;
    }
    set_window(scratch, size);
    MPI_Win_fence(0, win);
    for (int op = 0; op < COUNT_OF(operations); op++) {
        if (!(operations[op].categories & type->category))
            continue;
        for (int i = 0, first = op * STRETCH; i < COUNT_OF(calls); first += calls[i++].count)
            start_call(type, operations[op].handle, calls[i].call, first, calls[i].count, operands, results,
                       expected_target, expected_results);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    check_array(type, "target", memory, expected_target);
    check_array(type, "result", results, expected_results);
    free(operands);
    free(results);
}

/* Of three zeros in the window, the first is compared with 1 and the second with 0. */
static void compare_and_swap(const struct type *type)
{
    char *zero = scratch, *one = zero + type->extent, *results = one + type->extent;
    type->store(zero, 0, 0);
    for (int i = 0; i < 3; i++)
        type->store(one, i, 1);
    clear_window();
    MPI_Win_fence(0, win);
    MPI_Compare_and_swap(one, one, results, type->handle, next, starts[next], win);
    MPI_Compare_and_swap(one, zero, results + type->extent, type->handle, next, starts[next] + type->extent,
                         win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(type->load(results, 0) == 0 && type->load(results, 1) == 0);
    CHECK(type->load(memory, 0) == 0 && type->load(memory, 1) == 1 && type->load(memory, 2) == 0);
}

static void every_scalar_type(void)
{
    for (const struct type *type = types; type->category != PAIR; type++) {
        every_operation(type);
        if (!(type->category & (REAL | COMPLEX)))
            compare_and_swap(type);
    }
}

static void every_pair_type(void)
{
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].category == PAIR)
            every_operation(&types[i]);
}

void test_accumulations(void)
{
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++)
        on_window(flavor, every_scalar_type);
}

void test_pair_accumulations(void)
{
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++)
        on_window(flavor, every_pair_type);
}
