/* The results of reductions: for every predefined type and operation, and to the last bit. */
#include <complex.h>
#include <stdio.h>

#include "suite.h"

typedef long double complex number;

enum { INTEGER = 1, REAL = 2, COMPLEX = 4, LOGICAL = 8, BITS = 16, PAIR = 32, FILLER = 0x5a };

struct element {
    MPI_Datatype type;
    int kind;
    size_t index_at; /* in a pair */
    void (*store)(void *at, number value);
    number (*load)(const void *at);
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
// clang-format off
#define ELEMENTS(DO) \
    DO(SIGNED_CHAR, signed char, INTEGER) DO(UNSIGNED_CHAR, unsigned char, INTEGER) DO(SHORT, short, INTEGER) \
    DO(UNSIGNED_SHORT, unsigned short, INTEGER) DO(INT, int, INTEGER) DO(UNSIGNED, unsigned, INTEGER) \
    DO(LONG, long, INTEGER) DO(UNSIGNED_LONG, unsigned long, INTEGER) DO(LONG_LONG, long long, INTEGER) \
    DO(UINT64_T, uint64_t, INTEGER) DO(AINT, MPI_Aint, INTEGER) DO(INTEGER, MPI_Fint, REAL | BITS) \
    DO(FLOAT, float, REAL) DO(DOUBLE, double, REAL) DO(LONG_DOUBLE, long double, REAL) \
    DO(REAL, float, REAL) DO(DOUBLE_PRECISION, double, REAL) DO(REAL8, double, REAL) \
    DO(C_FLOAT_COMPLEX, float complex, COMPLEX) DO(C_DOUBLE_COMPLEX, double complex, COMPLEX) DO(C_LONG_DOUBLE_COMPLEX, long double complex, COMPLEX) \
    DO(C_BOOL, bool, LOGICAL) DO(BYTE, unsigned char, BITS) DO(SHORT_INT, short, PAIR) \
    DO(2INT, int, PAIR) DO(LONG_INT, long, PAIR) DO(FLOAT_INT, float, PAIR) \
    DO(DOUBLE_INT, double, PAIR) DO(LONG_DOUBLE_INT, long double, PAIR)
// clang-format on

#define ACCESSORS(name, type, kind)                                                                          \
    static void store_##name(void *at, number value)                                                         \
    {                                                                                                        \
        type stored = (kind)&INTEGER && creall(value) < 0 ? (type)(long long)value : (type)value;            \
        memcpy(at, &stored, sizeof stored);                                                                  \
    }                                                                                                        \
    static number load_##name(const void *at)                                                                \
    {                                                                                                        \
        type stored;                                                                                         \
        memcpy(&stored, at, sizeof stored);                                                                  \
        return stored;                                                                                       \
    }
#define DESCRIPTION(name, type, kind)                                                                        \
    {MPI_##name, kind, (sizeof(type) + sizeof(int) - 1) / sizeof(int) * sizeof(int), store_##name,           \
     load_##name},
/* NOLINTEND(bugprone-macro-parentheses) */

ELEMENTS(ACCESSORS)

/* As the type holds it: a negative number is a large one to an unsigned type. */
static number as_stored(const struct element *element, number value)
{
    char bytes[sizeof(number)];
    element->store(bytes, value);
    return element->load(bytes);
}

/* Small enough that no sum or product is rounded. */
static number operand(const struct element *element, MPI_Op op, int from, int i)
{
    int value = (i * 7 + from * (i % 5 + 1)) % 4 - (op == MPI_MAX || op == MPI_MIN || element->kind == PAIR);
    if (from > 2 && (op == MPI_PROD || op == MPI_SUM))
        return 1;
    return as_stored(element, element->kind == COMPLEX ? value + (from + i) % 2 * I : value);
}

static number apply(MPI_Op op, number a, number b)
{
    if (op == MPI_SUM || op == MPI_PROD)
        return op == MPI_SUM ? a + b : a * b;
    if (op == MPI_MAX || op == MPI_MAXLOC)
        return creall(a) > creall(b) ? a : b;
    if (op == MPI_MIN || op == MPI_MINLOC)
        return creall(a) < creall(b) ? a : b;
    int x = (int)a, y = (int)b;
    if (op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR)
        return op == MPI_LAND ? x && y : op == MPI_LOR ? x || y : !x != !y;
    return op == MPI_BAND ? x & y : op == MPI_BOR ? x | y : x ^ y;
}

/* Operands repeat after this many elements. */
enum { PERIOD = 20 };

static void check_element(const struct element *element, MPI_Op op, const char *result, int i,
                          MPI_Aint extent)
{
    number expected = operand(element, op, 0, i);
    int index = ranks;
    for (int from = 1; from < ranks; from++)
        expected = apply(op, expected, operand(element, op, from, i));
    CHECK(element->load(result) == expected);
    if (element->kind != PAIR)
        return;
    for (int from = 0; from < ranks; from++)
        index = operand(element, op, from, i) == expected ? ranks - from : index;
    CHECK(memcmp(result + element->index_at, &index, sizeof index) == 0);
    for (MPI_Aint gap = (MPI_Aint)(element->index_at + sizeof index); gap < extent; gap++)
        CHECK(result[gap] == FILLER);
}

static void reduce_and_check(const struct element *element, MPI_Op op, int count)
{
    MPI_Aint lower_bound, extent;
    MPI_Type_get_extent(element->type, &lower_bound, &extent);
    size_t size = count * extent;
    char *in = allocate(size), *out = memset(allocate(size), FILLER, size + 1);
    int index = ranks - rank;
    for (int i = 0; i < count; i++) {
        if (i >= PERIOD) {
            memcpy(in + i * extent, in + i % PERIOD * extent, extent);
            continue;
        }
        element->store(in + i * extent, operand(element, op, rank, i));
        if (element->kind == PAIR)
            memcpy(in + i * extent + element->index_at, &index, sizeof index);
    }
    MPI_Allreduce(in, out, count, element->type, op, WORLD);
    for (int i = 0; i < count; i++) {
        if (i < PERIOD || i >= count - PERIOD)
            check_element(element, op, out + i * extent, i, extent);
        else
            CHECK(element->load(out + i * extent) == element->load(out + i % PERIOD * extent));
    }
    CHECK(out[size] == FILLER);
    free(in);
    free(out);
}

static void reduce_every_type(int count_limit)
{
    const struct element elements[] = {ELEMENTS(DESCRIPTION)};
    const struct {
        MPI_Op op;
        int kinds;
    } ops[] = {{MPI_SUM, INTEGER | REAL | COMPLEX},
               {MPI_PROD, INTEGER | REAL | COMPLEX},
               {MPI_MAX, INTEGER | REAL},
               {MPI_MIN, INTEGER | REAL},
               {MPI_LAND, INTEGER | LOGICAL},
               {MPI_LOR, INTEGER | LOGICAL},
               {MPI_LXOR, INTEGER | LOGICAL},
               {MPI_BAND, INTEGER | BITS},
               {MPI_BOR, INTEGER | BITS},
               {MPI_BXOR, INTEGER | BITS},
               {MPI_MAXLOC, PAIR},
               {MPI_MINLOC, PAIR}};
    warm_up(WORLD);
    for (int e = 0; e < COUNT_OF(elements); e++)
        for (int o = 0; o < COUNT_OF(ops); o++)
            for (int count = 1; (ops[o].kinds & elements[e].kind) && count < count_limit; count *= 151)
                reduce_and_check(&elements[e], ops[o].op, count);
}

void test_reduction_types(void)
{
    reduce_every_type(30000);
}

void test_small_reductions(void)
{
    reduce_every_type(200);
}

static uint64_t digest_of_sums(MPI_Comm comm, int count)
{
    double *values = allocate(count * sizeof *values);
    uint64_t digest = 0, bits;
    unsigned seed = rank + 1;
    for (int i = 0; i < count; i++)
        values[i] = (rand_r(&seed) - RAND_MAX / 2.0) / (1 + rand_r(&seed) % 1000);
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, comm);
    for (int i = 0; i < count; i++) {
        memcpy(&bits, &values[i], sizeof bits);
        digest = digest * 1000003 + bits;
    }
    free(values);
    return digest;
}

void test_same_bits(void)
{
    uint64_t digest = 0;
    for (int count = 5; count < 100000; count *= 11) {
        MPI_Comm fresh;
        MPI_Comm_dup(WORLD, &fresh);
        uint64_t first = digest_of_sums(fresh, count), roots = first;
        warm_up(fresh);
        for (int i = 0; i < 5; i++)
            CHECK(digest_of_sums(fresh, count) == first);
        MPI_Bcast(&roots, 1, MPI_UINT64_T, 0, WORLD);
        CHECK(roots == first);
        digest ^= first;
        MPI_Comm_free(&fresh);
    }
    if (rank == 0)
        printf("digest %llx\n", (unsigned long long)digest);
}
