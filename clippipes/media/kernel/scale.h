/* Crop, scale and convert YUV planes to planar RGB, with the antialiased bilinear filter of torch's resize. */
#pragma once
#include "rows.h"

/* Along one axis: scale [start, start + length) of `extent` samples to `size`, and keep [first, first + count). */
typedef struct {
    int extent, start, length, size, first, count;
    int chroma_shift, flip;
} Axis;

typedef struct {
    int bytes, shift; /* A sample's size, and the right shift that leaves its top 8 bits. */
    int interleaved;  /* Whether U and V alternate in one plane, as in NV12. */
} Layout;

typedef struct {
    const uint8_t *data;
    ptrdiff_t stride;
} Plane;

/* A part of the scaled picture, and where its three planes go. */
typedef struct {
    int top, left, height, width;
    uint8_t *data;
    ptrdiff_t channel_stride, row_stride;
} Target;

typedef struct Scaler Scaler;

/* NULL if there is no memory. `red` and `blue` are their shares of luma. One thread may use it at a time. */
Scaler *scaler_new(Axis down, Axis across, Layout layout, double red, double blue, int full_range, const Loops *);
void scaler_free(Scaler *);
void scaler_run(Scaler *, const Plane yuv[3], const Target *targets, int count);
