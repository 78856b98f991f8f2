/* The loops of rows.h in AVX2. They are compiled for it function by function, and chosen at run time. */
#include "rows.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define INLINE AVX2 static inline __attribute__((always_inline))

/* 32 sums of 16 bits, in the order that unpacking gives and packing undoes. */
typedef struct {
    __m256i low, high;
} Sums;

INLINE __m256i load(const void *from) { return _mm256_loadu_si256(from); }

INLINE Sums weighted(__m256i a, __m256i b, const Pair *pair) {
    int32_t twice;
    __builtin_memcpy(&twice, pair->weights, sizeof twice);
    __m256i weights = _mm256_set1_epi32(twice);
    return (Sums){_mm256_maddubs_epi16(weights, _mm256_unpacklo_epi8(a, b)),
                  _mm256_maddubs_epi16(weights, _mm256_unpackhi_epi8(a, b))};
}

INLINE Sums add(Sums a, Sums b) { return (Sums){_mm256_add_epi16(a.low, b.low), _mm256_add_epi16(a.high, b.high)}; }

INLINE void blend_rows_of(const uint8_t *source, ptrdiff_t stride, const Pair *restrict pairs, int count, int width,
                          int8_t *restrict out) {
    const __m256i sign = _mm256_set1_epi8(-128), half = _mm256_set1_epi16(128);
    for (int next = 0; next < width; next += 32) {
        int x = next + 32 <= width ? next : width - 32; /* The last vector overlaps, and reads no further. */
        Sums sums = {half, half};
        for (int n = 0; n < count; n++) {
            __m256i a = _mm256_xor_si256(load(source + pairs[n].first * stride + x), sign);
            __m256i b = _mm256_xor_si256(load(source + pairs[n].second * stride + x), sign);
            sums = add(sums, weighted(a, b, pairs + n));
        }
        __m256i samples = _mm256_packs_epi16(_mm256_srai_epi16(sums.low, 8), _mm256_srai_epi16(sums.high, 8));
        _mm256_storeu_si256((__m256i *)(out + x), samples);
    }
}

AVX2 static void blend_rows(const uint8_t *source, ptrdiff_t stride, const Pair *pairs, int count, int width,
                            int8_t *out) {
    if (width < 32) portable_loops.blend_rows(source, stride, pairs, count, width, out);
    else if (count == 1) blend_rows_of(source, stride, pairs, 1, width, out);
    else if (count == 2) blend_rows_of(source, stride, pairs, 2, width, out);
    else if (count == 3) blend_rows_of(source, stride, pairs, 3, width, out);
    else blend_rows_of(source, stride, pairs, count, width, out);
}

/* Three of the four interleavings that transpose a 16 x 16 block in each lane. Eight vectors fit in registers. */
INLINE void zip_eight(__m256i v[8]) {
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        __m256i zipped[8];
#pragma GCC unroll 4
        for (int n = 0; n < 4; n++) {
            zipped[2 * n] = _mm256_unpacklo_epi8(v[n], v[n + 4]);
            zipped[2 * n + 1] = _mm256_unpackhi_epi8(v[n], v[n + 4]);
        }
#pragma GCC unroll 8
        for (int n = 0; n < 8; n++) v[n] = zipped[n];
    }
}

AVX2 static void to_columns(const int8_t *rows, ptrdiff_t stride, int width, int8_t *columns) {
    for (int x = 0; x < width; x += 16) {
        __m256i halves[2][8];
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++) {
#pragma GCC unroll 8
            for (int n = 0; n < 8; n++) {
                const int8_t *row = rows + (2 * n + half) * stride + x;
                halves[half][n] = _mm256_loadu2_m128i((const __m128i *)(row + 16 * stride), (const __m128i *)row);
            }
            zip_eight(halves[half]);
        }
        __m256i *out = (__m256i *)(columns + x * STRIP);
#pragma GCC unroll 8
        for (int n = 0; n < 8; n++) {
            _mm256_storeu_si256(out + 2 * n, _mm256_unpacklo_epi8(halves[0][n], halves[1][n]));
            _mm256_storeu_si256(out + 2 * n + 1, _mm256_unpackhi_epi8(halves[0][n], halves[1][n]));
        }
    }
}

AVX2 static void to_rows(const uint8_t *columns, uint8_t *rows, ptrdiff_t stride) {
    __m256i halves[2][8];
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
#pragma GCC unroll 8
        for (int n = 0; n < 8; n++) halves[half][n] = load(columns + (2 * n + half) * STRIP);
        zip_eight(halves[half]);
    }
#pragma GCC unroll 8
    for (int n = 0; n < 8; n++) {
        uint8_t *even = rows + 2 * n * stride, *odd = even + stride;
        _mm256_storeu2_m128i((__m128i *)(even + 16 * stride), (__m128i *)even,
                             _mm256_unpacklo_epi8(halves[0][n], halves[1][n]));
        _mm256_storeu2_m128i((__m128i *)(odd + 16 * stride), (__m128i *)odd,
                             _mm256_unpackhi_epi8(halves[0][n], halves[1][n]));
    }
}

INLINE Sums blend(const int8_t *columns, const Pair *pairs, int count) {
    Sums sums = weighted(load(columns + pairs->first * STRIP), load(columns + pairs->second * STRIP), pairs);
    for (const Pair *pair = pairs + 1; pair < pairs + count; pair++)
        sums = add(sums, weighted(load(columns + pair->first * STRIP), load(columns + pair->second * STRIP), pair));
    return sums;
}

INLINE Sums times(Sums samples, __m256i factor) {
    return (Sums){_mm256_mulhi_epi16(samples.low, factor), _mm256_mulhi_epi16(samples.high, factor)};
}

INLINE void store(uint8_t *out, Sums colour) {
    __m256i bytes = _mm256_packus_epi16(_mm256_srai_epi16(colour.low, 5), _mm256_srai_epi16(colour.high, 5));
    _mm256_storeu_si256((__m256i *)out, bytes);
}

INLINE void blend_columns_of(int8_t *const yuv[3], Filter luma, Filter chroma, int width, const Matrix *m,
                             uint8_t *const rgb[3]) {
    const __m256i scale = _mm256_set1_epi16(m->luma), offset = _mm256_set1_epi16(m->offset);
    const __m256i red_v = _mm256_set1_epi16(m->red_v), blue_u = _mm256_set1_epi16(m->blue_u);
    const __m256i green_u = _mm256_set1_epi16(m->green_u), green_v = _mm256_set1_epi16(m->green_v);
    const int8_t *ys = yuv[0], *us = yuv[1], *vs = yuv[2];
    uint8_t *red = rgb[0], *green = rgb[1], *blue = rgb[2];
    for (int x = 0; x < width; x++) {
        Sums grey = add(times(blend(ys, luma.pairs + x * luma.count, luma.count), scale), (Sums){offset, offset});
        Sums u = blend(us, chroma.pairs + x * chroma.count, chroma.count);
        Sums v = blend(vs, chroma.pairs + x * chroma.count, chroma.count);
        store(red + x * STRIP, add(grey, times(v, red_v)));
        store(green + x * STRIP, add(grey, add(times(u, green_u), times(v, green_v))));
        store(blue + x * STRIP, add(grey, times(u, blue_u)));
    }
}

AVX2 static void blend_columns(int8_t *const yuv[3], Filter luma, Filter chroma, int width, const Matrix *matrix,
                               uint8_t *const rgb[3]) {
    /* The usual ratios get loops with no inner ones. */
    if (luma.count == 1 && chroma.count == 1)
        blend_columns_of(yuv, (Filter){luma.pairs, 1}, (Filter){chroma.pairs, 1}, width, matrix, rgb);
    else if (luma.count == 2 && chroma.count == 1)
        blend_columns_of(yuv, (Filter){luma.pairs, 2}, (Filter){chroma.pairs, 1}, width, matrix, rgb);
    else if (luma.count == 2 && chroma.count == 2)
        blend_columns_of(yuv, (Filter){luma.pairs, 2}, (Filter){chroma.pairs, 2}, width, matrix, rgb);
    else
        blend_columns_of(yuv, luma, chroma, width, matrix, rgb);
}

/* A batch is far larger than the caches. Writing past them saves reading it first, and keeps the decoder's frames. */
AVX2 static void write_rows(const uint8_t *rows, ptrdiff_t stride, int height, int width, uint8_t *out,
                            ptrdiff_t out_stride) {
    if (out_stride != width || ((uintptr_t)out | (uintptr_t)width) & 15) {
        portable_loops.write_rows(rows, stride, height, width, out, out_stride);
        return;
    }
    for (__m128i *to = (__m128i *)out; height--; rows += stride)
#pragma GCC unroll 4
        for (int x = 0; x < width; x += 16) _mm_stream_si128(to++, _mm_loadu_si128((const __m128i *)(rows + x)));
}

static void written(void) { _mm_sfence(); }

AVX2 static void split_row(const uint8_t *rgb, ptrdiff_t width, uint8_t *out, ptrdiff_t plane) {
    split_pixels(rgb, width, out, out + plane, out + 2 * plane);
}

const Loops *avx2_loops(void) {
    static const Loops loops = {blend_rows, to_columns, blend_columns, to_rows, write_rows, written, split_row};
    return __builtin_cpu_supports("avx2") ? &loops : NULL;
}

#else

const Loops *avx2_loops(void) { return NULL; }

#endif
