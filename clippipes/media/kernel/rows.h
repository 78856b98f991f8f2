/* The loops of the scaler. The portable and the AVX2 ones give the same bytes.
 *
 * A frame is scaled in strips of STRIP output rows. Each strip is blended vertically, transposed, blended
 * again, which now scales horizontally, converted to RGB, and transposed back. So both blends run along
 * contiguous memory, at any ratio. Between the blends, samples are signed: less 128.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define STRIP 32

/* Two taps of a filter. All the weights of one output add up to 256. */
typedef struct {
    int32_t first, second;
    uint8_t weights[4]; /* The two weights, twice. */
} Pair;

typedef struct {
    Pair *pairs; /* `count` for each output. */
    int count;
} Filter;

/* From signed samples to RGB: factors in units of 2^-13, and the offset in 2^-5. */
typedef struct {
    int16_t luma, offset, red_v, green_u, green_v, blue_u;
} Matrix;

typedef struct {
    /* One output row, from the source rows that `pairs` name. */
    void (*blend_rows)(const uint8_t *source, ptrdiff_t stride, const Pair *pairs, int count, int width, int8_t *out);
    /* STRIP rows of `width` samples to columns of STRIP. `width` is a multiple of 16. */
    void (*to_columns)(const int8_t *rows, ptrdiff_t stride, int width, int8_t *columns);
    /* `width` columns of each of R, G and B, from columns of Y, U and V. */
    void (*blend_columns)(int8_t *const yuv[3], Filter luma, Filter chroma, int width, const Matrix *matrix,
                          uint8_t *const rgb[3]);
    /* 16 columns of STRIP samples to rows. */
    void (*to_rows)(const uint8_t *columns, uint8_t *rows, ptrdiff_t stride);
    /* Finished rows to their place. `written` ends a frame's. */
    void (*write_rows)(const uint8_t *rows, ptrdiff_t stride, int height, int width, uint8_t *out, ptrdiff_t out_stride);
    void (*written)(void);
    /* Packed RGB to three planes. */
    void (*split_row)(const uint8_t *rgb, ptrdiff_t width, uint8_t *out, ptrdiff_t plane);
} Loops;

/* Compilers vectorise this well, for whichever processor its caller is compiled. */
static inline __attribute__((always_inline)) void split_pixels(const uint8_t *restrict rgb, ptrdiff_t width,
                                                               uint8_t *restrict red, uint8_t *restrict green,
                                                               uint8_t *restrict blue) {
    for (ptrdiff_t x = 0; x < width; x++) red[x] = rgb[3 * x], green[x] = rgb[3 * x + 1], blue[x] = rgb[3 * x + 2];
}

extern const Loops portable_loops;

/* NULL unless this processor has AVX2. */
const Loops *avx2_loops(void);
