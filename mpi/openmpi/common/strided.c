/* Copies the bytes of regular layouts, a row at a time. A row is the blocks of the innermost level. */
#include "strided.h"
#include "inline.h"

#include "base/copy.h"

#include <sys/param.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

/* A block of at least this length is worth a call to copy_long(). */
enum { LONG_BLOCK = COPY_LONG_MINIMUM };

struct row {
    char *to;
    const char *from;
    ptrdiff_t to_stride, from_stride;
    size_t block, count;
};

/* A four_words moves in one register where the CPU has one that wide; memcpy() would move it in halves. */
typedef uint64_t four_words __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint64_t two_words __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint32_t four_ints __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t any_word __attribute__((aligned(1), may_alias));
typedef uint32_t any_int __attribute__((aligned(1), may_alias));

ALWAYS_INLINE void move(char *to, const char *from, size_t width)
{
    if (width == sizeof(four_words))
        *(four_words *)to = *(const four_words *)from;
    else
        memcpy(to, from, width);
}

ALWAYS_INLINE void advance(struct row *row, size_t blocks)
{
    row->to += (ptrdiff_t)blocks * row->to_stride;
    row->from += (ptrdiff_t)blocks * row->from_stride;
    row->count -= blocks;
}

/* For blocks of one to two times `width`, which is a constant: the second move overlaps the first. */
ALWAYS_INLINE void copy_short_blocks(struct row row, size_t width)
{
    size_t last = row.block - width;
    for (; !last && row.count >= 4; advance(&row, 4)) {
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < 4; i++)
            move(row.to + i * row.to_stride, row.from + i * row.from_stride, width);
    }
    for (; row.count; advance(&row, 1)) {
        move(row.to, row.from, width);
        move(row.to + last, row.from + last, width);
    }
}

ALWAYS_INLINE void copy_medium_blocks(struct row row)
{
    const size_t width = sizeof(four_words), last = row.block - width;
    for (; row.count; advance(&row, 1)) {
        size_t at = 0;
        for (; at + width < last; at += 2 * width) {
            move(row.to + at, row.from + at, width);
            move(row.to + at + width, row.from + at + width, width);
        }
        if (at < last)
            move(row.to + at, row.from + at, width);
        move(row.to + last, row.from + last, width);
    }
}

/* Packed bytes mostly go to lines that another core holds. Wide stores let more of those misses overlap. */
ALWAYS_INLINE void gather_in_fours(struct row *row)
{
#define BLOCK(type, index) (*(const type *)(row->from + (index)*row->from_stride))
    for (; row->block == sizeof(any_word) && row->count >= 4; advance(row, 4)) {
        ((two_words *)row->to)[0] = (two_words){BLOCK(any_word, 0), BLOCK(any_word, 1)};
        ((two_words *)row->to)[1] = (two_words){BLOCK(any_word, 2), BLOCK(any_word, 3)};
    }
    for (; row->block == sizeof(any_int) && row->count >= 4; advance(row, 4))
        *(four_ints *)row->to =
            (four_ints){BLOCK(any_int, 0), BLOCK(any_int, 1), BLOCK(any_int, 2), BLOCK(any_int, 3)};
#undef BLOCK
}

ALWAYS_INLINE void copy_blocks(struct row row)
{
    if (row.to_stride == (ptrdiff_t)row.block)
        gather_in_fours(&row);
    if (row.block < 2)
        copy_short_blocks(row, 1);
    else if (row.block < 4)
        copy_short_blocks(row, 2);
    else if (row.block < 8)
        copy_short_blocks(row, 4);
    else if (row.block < 16)
        copy_short_blocks(row, 8);
    else if (row.block < 32)
        copy_short_blocks(row, 16);
    else if (row.block <= 64)
        copy_short_blocks(row, 32);
    else if (row.block < LONG_BLOCK)
        copy_medium_blocks(row);
    else
        for (; row.count; advance(&row, 1))
            copy_long(row.to, row.from, row.block);
}

#ifdef __x86_64__
/* Packs tiny blocks that lie close together, as many as one load covers. Each store runs on into bytes that a
 * later one writes again, so the row's last blocks are left over. */
__attribute__((target("avx2"))) ALWAYS_INLINE void gather_by_shuffle(struct row *row)
{
    enum { WIDTH = sizeof(__m128i) };
    size_t stride = (size_t)row->from_stride, blocks = WIDTH / stride;
    unsigned char places[WIDTH] = {0};
    for (size_t block = 0; block < blocks; block++)
        for (size_t byte = 0; byte < row->block; byte++)
            places[block * row->block + byte] = (unsigned char)(block * stride + byte);
    __m128i shuffle = _mm_loadu_si128((const void *)places);
    for (; row->count >= WIDTH; advance(row, blocks))
        _mm_storeu_si128((void *)row->to,
                         _mm_shuffle_epi8(_mm_loadu_si128((const void *)row->from), shuffle));
}

__attribute__((target("avx2"))) static void copy_row_avx2(const struct row *whole)
{
    struct row row = *whole;
    if (row.block < 4 && row.count >= 64 && row.to_stride == (ptrdiff_t)row.block && row.from_stride >= 2 &&
        row.from_stride > row.to_stride && row.from_stride <= 8)
        gather_by_shuffle(&row);
    copy_blocks(row);
}
#endif

__attribute__((noinline)) static void copy_row_portably(const struct row *row)
{
    copy_blocks(*row);
}

ALWAYS_INLINE void copy_row(const struct row *row)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        copy_row_avx2(row);
        return;
    }
#endif
    copy_row_portably(row);
}

/* ---- Walking a layout ---- */

struct cursor {
    const struct strided *layout;
    uintptr_t address; /* of the present block; an integer, because MPI_BOTTOM is NULL */
    size_t index[STRIDED_LEVELS_MAX];
};

ALWAYS_INLINE struct cursor cursor_at(const struct strided *layout, const void *base, size_t block)
{
    struct cursor cursor = {layout, (uintptr_t)base + (uintptr_t)layout->offset, {0}};
    for (size_t i = 0; block && i < layout->depth; block /= layout->levels[i++].count) {
        cursor.index[i] = block % layout->levels[i].count;
        cursor.address += cursor.index[i] * (uintptr_t)layout->levels[i].stride;
    }
    return cursor;
}

ALWAYS_INLINE size_t left_in_row(const struct cursor *cursor)
{
    return cursor->layout->depth ? cursor->layout->levels[0].count - cursor->index[0] : 1;
}

ALWAYS_INLINE ptrdiff_t row_stride(const struct strided *layout)
{
    return layout->depth ? layout->levels[0].stride : 0;
}

/* Moves on by no more than left_in_row(). */
ALWAYS_INLINE void step(struct cursor *cursor, size_t blocks)
{
    for (size_t i = 0; i < cursor->layout->depth; i++, blocks = 1) {
        const struct strided_level *level = &cursor->layout->levels[i];
        cursor->address += blocks * (uintptr_t)level->stride;
        if ((cursor->index[i] += blocks) < level->count)
            return;
        cursor->address -= level->count * (uintptr_t)level->stride;
        cursor->index[i] = 0;
    }
}

ALWAYS_INLINE void copy_part_of_block(uintptr_t address, char *bytes, size_t count, bool packing)
{
    copy_bytes(packing ? bytes : (char *)address, packing ? (char *)address : bytes, count);
}

ALWAYS_INLINE void convert(const struct strided *layout, const void *base, size_t offset, char *bytes,
                           size_t count, bool packing)
{
    const size_t block = layout->block, skipped = offset ? offset % block : 0;
    const ptrdiff_t stride = row_stride(layout);
    struct cursor cursor = cursor_at(layout, base, offset ? offset / block : 0);
    if (skipped) {
        size_t part = MIN(count, block - skipped);
        copy_part_of_block(cursor.address + skipped, bytes, part, packing);
        step(&cursor, 1);
        bytes += part;
        count -= part;
    }
    for (size_t left = count / block, blocks; left; left -= blocks) {
        blocks = MIN(left, left_in_row(&cursor));
        char *typed = (char *)cursor.address;
        copy_row(packing ? &(struct row){bytes, typed, (ptrdiff_t)block, stride, block, blocks}
                         : &(struct row){typed, bytes, stride, (ptrdiff_t)block, block, blocks});
        step(&cursor, blocks);
        bytes += blocks * block;
        count -= blocks * block;
    }
    copy_part_of_block(cursor.address, bytes, count, packing);
}

void strided_pack(const struct strided *layout, const void *base, size_t offset, void *bytes, size_t count)
{
    convert(layout, base, offset, bytes, count, true);
}

void strided_unpack(const struct strided *layout, void *base, size_t offset, const void *bytes, size_t count)
{
    convert(layout, base, offset, (char *)bytes, count, false);
}

void strided_copy(const struct strided *from, const void *from_base, const struct strided *to, void *to_base,
                  size_t count)
{
    struct cursor reader = cursor_at(from, from_base, 0), writer = cursor_at(to, to_base, 0);
    for (size_t left = count / from->block, blocks; left; left -= blocks) {
        blocks = MIN(left, MIN(left_in_row(&reader), left_in_row(&writer)));
        copy_row(&(struct row){(char *)writer.address, (char *)reader.address, row_stride(to),
                               row_stride(from), from->block, blocks});
        step(&reader, blocks);
        step(&writer, blocks);
    }
    copy_part_of_block(reader.address, (char *)writer.address, count % from->block, true);
}
