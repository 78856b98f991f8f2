#include "scale.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ROWS_AHEAD 4

/* A filter, whose taps count from `first` of the plane's samples, and reach `span` of them. */
typedef struct {
    Filter filter;
    int first, span;
} Taps;

struct Scaler {
    Taps down[2], across[2]; /* For luma, and for chroma. */
    int height, width;
    Layout layout;
    Matrix matrix;
    const Loops *loops;
    int8_t *rows, *columns[3];
    uint8_t *rgb[3], *narrowed[3], *finished;
};

static int padded(int width) { return (width + 15) & ~15; }

/* Appends output `n`'s taps, and returns how many it has. Chroma is weighted as if each of its samples were
 * repeated for its luma samples, which is how a frame at its own size is converted.
 */
static int weigh(Axis axis, int n, int shift, int32_t *samples, int *weights) {
    double scale = (double)axis.length / axis.size, support = scale > 1 ? scale : 1;
    double centre = scale * (axis.first + (axis.flip ? axis.count - 1 - n : n) + 0.5);
    int low = (int)(centre - support + 0.5), high = (int)(centre + support + 0.5), count = 0, given = 0;
    low = low < 0 ? 0 : low, high = high > axis.length ? axis.length : high;
    double total = 0, sum = 0, step = 1 / support;
    for (int at = low; at < high; at++) total += 1 - fabs(at + 0.5 - centre) * step;
    for (int at = low; at < high; at++) {
        /* Rounding the running sum keeps the weights' total at exactly 256. */
        sum += 1 - fabs(at + 0.5 - centre) * step;
        int weight = (int)(256 * sum / total + 0.5) - given, sample = (axis.start + at) >> shift;
        given += weight;
        if (weight && count && samples[count - 1] == sample) weights[count - 1] += weight;
        else if (weight) samples[count] = sample, weights[count++] = weight;
    }
    if (count == 1) samples[1] = samples[0], weights[0] = weights[1] = 128, count = 2; /* 256 is no byte. */
    return count;
}

static int plan_taps(Taps *taps, Axis axis, int shift) {
    /* No more than 256 weights can be above zero. */
    int most = 2 * (axis.length / axis.size < 128 ? axis.length / axis.size : 128) + 4, count = 1, last = 0;
    Pair *pairs = taps->filter.pairs = calloc((size_t)axis.count * (most / 2), sizeof *pairs);
    if (!pairs) return 0;
    taps->first = axis.extent;
    for (int n = 0; n < axis.count; n++) {
        int32_t samples[260];
        int weights[260], found = weigh(axis, n, shift, samples, weights);
        for (int tap = 0; tap < most; tap++) {
            Pair *pair = pairs + (size_t)n * (most / 2) + tap / 2;
            *(tap & 1 ? &pair->second : &pair->first) = samples[tap < found ? tap : found - 1];
            pair->weights[tap & 1] = pair->weights[2 + (tap & 1)] = (uint8_t)(tap < found ? weights[tap] : 0);
        }
        if ((found + 1) / 2 > count) count = (found + 1) / 2;
        if (samples[0] < taps->first) taps->first = samples[0];
        if (samples[found - 1] > last) last = samples[found - 1];
    }
    Pair *packed = pairs;
    for (size_t n = 0; n < (size_t)axis.count; n++)
        for (int tap = 0; tap < count; tap++, packed++) {
            *packed = pairs[n * (most / 2) + tap];
            packed->first -= taps->first, packed->second -= taps->first;
        }
    taps->filter.count = count, taps->span = last + 1 - taps->first;
    return 1;
}

static Matrix matrix_of(double red, double blue, int full_range) {
    double luma = full_range ? 1 : 255.0 / 219, chroma = 8192 * (full_range ? 2 : 2 * 255.0 / 224);
    double green = 1 - red - blue;
    return (Matrix){
        .luma = (int16_t)lround(8192 * luma),
        .offset = (int16_t)(lround(32 * luma * (full_range ? 128 : 112)) + 17), /* With the rounding. */
        .red_v = (int16_t)lround(chroma * (1 - red)),
        .green_u = (int16_t)lround(-chroma * (1 - blue) * blue / green),
        .green_v = (int16_t)lround(-chroma * (1 - red) * red / green),
        .blue_u = (int16_t)lround(chroma * (1 - blue)),
    };
}

static void *vectors(size_t bytes) {
    void *memory = aligned_alloc(64, bytes = (bytes + 63) & ~(size_t)63);
    return memory ? memset(memory, 0, bytes) : NULL;
}

Scaler *scaler_new(Axis down, Axis across, Layout layout, double red, double blue, int full_range,
                   const Loops *loops) {
    Scaler *s = calloc(1, sizeof *s);
    if (!s) return NULL;
    s->height = down.count, s->width = across.count, s->layout = layout, s->loops = loops;
    s->matrix = matrix_of(red, blue, full_range);
    int ready = plan_taps(s->down, down, 0) && plan_taps(s->down + 1, down, down.chroma_shift) &&
                plan_taps(s->across, across, 0) && plan_taps(s->across + 1, across, across.chroma_shift);
    /* Chroma reaches no more samples than luma does. */
    ready = ready && (s->rows = vectors((size_t)STRIP * padded(s->across[0].span))) &&
            (s->finished = vectors((size_t)STRIP * padded(s->width)));
    for (int plane = 0; ready && plane < 3; plane++) {
        size_t rows = s->down[plane > 0].span, columns = s->across[plane > 0].span;
        ready = (s->columns[plane] = vectors((size_t)STRIP * padded(columns))) &&
                (s->rgb[plane] = vectors((size_t)STRIP * padded(s->width)));
        if (ready && (layout.bytes == 2 || (plane && layout.interleaved)))
            ready = (s->narrowed[plane] = malloc(rows * columns)) != NULL;
    }
    if (ready) return s;
    scaler_free(s);
    return NULL;
}

void scaler_free(Scaler *s) {
    for (int n = 0; n < 2; n++) free(s->down[n].filter.pairs), free(s->across[n].filter.pairs);
    for (int n = 0; n < 3; n++) free(s->columns[n]), free(s->rgb[n]), free(s->narrowed[n]);
    free(s->rows), free(s->finished), free(s);
}

static inline void narrow_row(const uint8_t *restrict in, int bytes, int step, int shift, int width,
                              uint8_t *restrict out) {
    for (int x = 0; x < width; x++) {
        const uint8_t *at = in + x * step * bytes;
        int sample = bytes == 1 ? at[0] : ((at[0] | at[1] << 8) + (1 << shift >> 1)) >> shift;
        out[x] = (uint8_t)(sample < 255 ? sample : 255);
    }
}

/* The part of a plane that the taps reach, as plain bytes. */
static Plane window_of(Scaler *s, const Plane yuv[3], int plane) {
    const Taps *down = s->down + (plane > 0), *across = s->across + (plane > 0);
    int bytes = s->layout.bytes, shift = s->layout.shift, step = plane && s->layout.interleaved ? 2 : 1;
    Plane source = yuv[plane];
    source.data += down->first * source.stride + (across->first * step + (step == 2 && plane == 2)) * bytes;
    if (!s->narrowed[plane]) return source;
    for (int y = 0; y < down->span; y++) {
        const uint8_t *in = source.data + y * source.stride;
        uint8_t *out = s->narrowed[plane] + (size_t)y * across->span;
        if (bytes == 1) narrow_row(in, 1, 2, 0, across->span, out);
        else if (step == 1) narrow_row(in, 2, 1, shift, across->span, out);
        else narrow_row(in, 2, 2, shift, across->span, out);
    }
    return (Plane){s->narrowed[plane], across->span};
}

/* One channel of the strip that holds rows [top, bottom). */
static void store_strip(const Scaler *s, int channel, int top, int bottom, const Target *targets, int count) {
    ptrdiff_t stride = padded(s->width);
    for (int x = 0; x < s->width; x += 16) s->loops->to_rows(s->rgb[channel] + x * STRIP, s->finished + x, stride);
    for (const Target *t = targets; t < targets + count; t++) {
        int from = top > t->top ? top : t->top, to = bottom < t->top + t->height ? bottom : t->top + t->height;
        if (from < to)
            s->loops->write_rows(s->finished + (from - top) * stride + t->left, stride, to - from, t->width,
                                 t->data + channel * t->channel_stride + (from - t->top) * t->row_stride, t->row_stride);
    }
}

static inline void prefetch(const uint8_t *row, int width) {
    for (int x = 0; x < width + 63; x += 64) __builtin_prefetch(row + (x < width ? x : width - 1));
}

void scaler_run(Scaler *s, const Plane yuv[3], const Target *targets, int count) {
    Plane windows[3] = {window_of(s, yuv, 0), window_of(s, yuv, 1), window_of(s, yuv, 2)};
    int fetched[3] = {0};
    for (int top = 0; top < s->height; top += STRIP) {
        int height = s->height - top < STRIP ? s->height - top : STRIP;
        for (int plane = 0; plane < 3; plane++) {
            Filter filter = s->down[plane > 0].filter;
            int span = s->across[plane > 0].span;
            Plane in = windows[plane];
            for (int y = top; y < top + height; y++) {
                /* Processors do not foresee rows that are read side by side. */
                int ahead = y + ROWS_AHEAD < s->height ? y + ROWS_AHEAD : s->height - 1;
                int needed = filter.pairs[(size_t)(ahead + 1) * filter.count - 1].second;
                while (fetched[plane] <= needed) prefetch(in.data + fetched[plane]++ * in.stride, span);
                const Pair *pairs = filter.pairs + (size_t)y * filter.count;
                int used = filter.count;
                while (!pairs[used - 1].weights[0]) used--;
                s->loops->blend_rows(in.data, in.stride, pairs, used, span, s->rows + (y - top) * padded(span));
            }
            s->loops->to_columns(s->rows, padded(span), padded(span), s->columns[plane]);
        }
        s->loops->blend_columns(s->columns, s->across[0].filter, s->across[1].filter, s->width, &s->matrix, s->rgb);
        for (int channel = 0; channel < 3; channel++) store_strip(s, channel, top, top + height, targets, count);
    }
    s->loops->written();
}
