/* One operation of the model as it runs. Its inputs are first copied out of the NPU's layouts, which also
 * lets the output overwrite them. Then threads compute spans of output pixels, and store them. */
#ifndef ETHOSU_STEP_H
#define ETHOSU_STEP_H

#include "../stream.h"
#include "common/sizes.h"

typedef struct channel_scale {
    int64_t bias;
    ethosu_scale scale;
} channel_scale;

typedef struct step {
    const ethosu_op *op;
    const ethosu_kernel *kernel;
    uint8_t *const *memory;
    const int32_t *ifm, *ifm2; /* height by width by depth, less the zero point */
    const int16_t *weights;
    const channel_scale *channels;
} step;

typedef struct span {
    size_t first, pixels; /* counted along the output's rows */
    int64_t *values;      /* pixels by depth */
    int16_t *patches;     /* room for a convolution */
} span;

enum { CONVOLUTION_SPAN = 16 };

/* The input pixel under a tap of the window of output pixel (y, x). NULL where that is padding, or a zero
 * that upscaling put in. */
static inline const int32_t *pixel_under(const step *s, int32_t y, int32_t x, int32_t tap_y, int32_t tap_x) {
    const ethosu_kernel *k = s->kernel;
    const ethosu_window *w = k->window;
    y = y * w[AXIS_Y].stride + tap_y * w[AXIS_Y].dilation - w[AXIS_Y].padding;
    x = x * w[AXIS_X].stride + tap_x * w[AXIS_X].dilation - w[AXIS_X].padding;
    if (y < 0 || x < 0 || y >= w[AXIS_Y].extent || x >= w[AXIS_X].extent)
        return NULL;
    if (k->upscale == UPSCALE_ZEROS && (y | x) & 1)
        return NULL;
    int halved = k->upscale != UPSCALE_NONE;
    size_t pixel = (size_t)(y >> halved) * (size_t)k->ifm.size[AXIS_X] + (size_t)(x >> halved);
    return s->ifm + pixel * (size_t)k->ifm.size[AXIS_C];
}

typedef struct position {
    int32_t y, x;
} position;

static inline position position_of(const int32_t *size, size_t pixel) {
    uint32_t width = (uint32_t)size[AXIS_X];
    return (position){(int32_t)((uint32_t)pixel / width), (int32_t)((uint32_t)pixel % width)};
}

/* The rounding modes are those of Vela's own constant folding. Inferred: a product beyond 64 bits saturates.
 */
static inline int64_t apply_scale(int64_t value, ethosu_scale scale) {
    int64_t half = (int64_t)((UINT64_C(1) << scale.shift) >> 1);
    int64_t bias = half;
    if (scale.rounding == ROUND_DOUBLE || scale.rounding == ROUND_DOUBLE_ASYMMETRIC) {
        int64_t first = scale.shift > 31 - scale.double_round ? INT64_C(1) << (30 - scale.double_round) : 0;
        bias += value < 0 && scale.rounding == ROUND_DOUBLE ? -first : first;
    } else if (scale.rounding == ROUND_SYMMETRIC) {
        bias -= value < 0 && half;
    } else if (scale.rounding != ROUND_NATURAL) {
        bias = value < 0 && scale.rounding == ROUND_TOWARD_ZERO ? (int64_t)((UINT64_C(1) << scale.shift) - 1)
                                                                : 0;
    }
    int64_t product = 0;
    if (!etd_int_mul(value, scale.multiplier, &product) || !etd_int_add(product, bias, &product))
        product = value < 0 ? INT64_MIN : INT64_MAX;
    return product >> scale.shift;
}

/* maps.c. Values are less the zero point when loaded, and keep their low bits when stored. */
void ethosu_load_pixels(const ethosu_map *map, uint8_t *const *memory, size_t first, size_t pixels,
                        int32_t *values);
void ethosu_load_wide_pixels(const ethosu_map *map, uint8_t *const *memory, size_t first, size_t pixels,
                             int64_t *values);
void ethosu_store_span(const step *s, const span *part);

/* These add to, or for a maximum or minimum compare with, the values that the span already has. */
void ethosu_convolve(const step *s, const span *part);
void ethosu_convolve_depthwise(const step *s, const span *part);
void ethosu_pool(const step *s, const span *part);
void ethosu_resize(const step *s, const span *part);
/* This one sets them. */
void ethosu_elementwise(const step *s, const span *part);

/* Lays out the second input of a matrix product as weights. */
void ethosu_pack_matrix(const step *s, int16_t *weights);

/* output.c */
void ethosu_read_channels(const step *s, channel_scale *channels);
void ethosu_finish_span(const step *s, const span *part);

#endif
