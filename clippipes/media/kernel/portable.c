/* Plain loops over fixed lengths, which compilers vectorise for SSE2 and for Arm's NEON. */
#include <string.h>

#include "rows.h"

#define CHUNK 256

static void blend_rows(const uint8_t *source, ptrdiff_t stride, const Pair *pairs, int count, int width, int8_t *out) {
    for (int left = 0; left < width; left += CHUNK) {
        int length = width - left < CHUNK ? width - left : CHUNK;
        uint16_t sums[CHUNK];
        for (int x = 0; x < length; x++) sums[x] = 128;
        for (const Pair *pair = pairs; pair < pairs + count; pair++) {
            const uint8_t *a = source + pair->first * stride + left, *b = source + pair->second * stride + left;
            uint8_t weight_a = pair->weights[0], weight_b = pair->weights[1];
            for (int x = 0; x < length; x++) sums[x] += a[x] * weight_a + b[x] * weight_b;
        }
        for (int x = 0; x < length; x++) out[left + x] = (int8_t)((sums[x] >> 8) - 128);
    }
}

static inline void zip(const uint8_t *restrict in, uint8_t *restrict out) {
    for (int n = 0; n < 128; n++) {
        out[2 * n] = in[n];
        out[2 * n + 1] = in[128 + n];
    }
}

/* Interleaving the halves of a block four times transposes it. */
static void transpose_16(const void *in, ptrdiff_t in_stride, void *out, ptrdiff_t out_stride) {
    uint8_t a[256], b[256];
    for (int row = 0; row < 16; row++) memcpy(a + 16 * row, (const uint8_t *)in + row * in_stride, 16);
    zip(a, b), zip(b, a), zip(a, b), zip(b, a);
    for (int row = 0; row < 16; row++) memcpy((uint8_t *)out + row * out_stride, a + 16 * row, 16);
}

static void to_columns(const int8_t *rows, ptrdiff_t stride, int width, int8_t *columns) {
    for (int x = 0; x < width; x += 16)
        for (int y = 0; y < STRIP; y += 16) transpose_16(rows + y * stride + x, stride, columns + x * STRIP + y, STRIP);
}

static void to_rows(const uint8_t *columns, uint8_t *rows, ptrdiff_t stride) {
    for (int y = 0; y < STRIP; y += 16) transpose_16(columns + y, STRIP, rows + y * stride, stride);
}

static inline void blend(const int8_t *columns, Filter filter, int x, int16_t *restrict sums) {
    memset(sums, 0, STRIP * sizeof *sums);
    for (const Pair *pair = filter.pairs + x * filter.count; pair < filter.pairs + (x + 1) * filter.count; pair++) {
        const int8_t *a = columns + pair->first * STRIP, *b = columns + pair->second * STRIP;
        int16_t weight_a = pair->weights[0], weight_b = pair->weights[1];
        for (int y = 0; y < STRIP; y++) sums[y] = (int16_t)(sums[y] + a[y] * weight_a + b[y] * weight_b);
    }
}

static inline int16_t times(int16_t sample, int16_t factor) { return (int16_t)(sample * factor >> 16); }

static inline uint8_t clamp(int16_t value) { return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value); }

static void blend_columns(int8_t *const yuv[3], Filter luma, Filter chroma, int width, const Matrix *matrix,
                          uint8_t *const rgb[3]) {
    const Matrix m = *matrix;
    for (int x = 0; x < width; x++) {
        int16_t y[STRIP], u[STRIP], v[STRIP];
        uint8_t colours[3][STRIP];
        blend(yuv[0], luma, x, y), blend(yuv[1], chroma, x, u), blend(yuv[2], chroma, x, v);
        for (int n = 0; n < STRIP; n++) {
            int16_t grey = times(y[n], m.luma) + m.offset;
            colours[0][n] = clamp((int16_t)(grey + times(v[n], m.red_v)) >> 5);
            colours[1][n] = clamp((int16_t)(grey + times(u[n], m.green_u) + times(v[n], m.green_v)) >> 5);
            colours[2][n] = clamp((int16_t)(grey + times(u[n], m.blue_u)) >> 5);
        }
        for (int channel = 0; channel < 3; channel++) memcpy(rgb[channel] + x * STRIP, colours[channel], STRIP);
    }
}

static void write_rows(const uint8_t *rows, ptrdiff_t stride, int height, int width, uint8_t *out, ptrdiff_t out_stride) {
    for (int y = 0; y < height; y++) memcpy(out + y * out_stride, rows + y * stride, width);
}

static void written(void) {}

static void split_row(const uint8_t *rgb, ptrdiff_t width, uint8_t *out, ptrdiff_t plane) {
    split_pixels(rgb, width, out, out + plane, out + 2 * plane);
}

const Loops portable_loops = {blend_rows, to_columns, blend_columns, to_rows, write_rows, written, split_row};
