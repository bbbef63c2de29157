/* Convolutions and matrix products, as dot products of 16-bit patches and rows of weights. */
#include <string.h>

#include "step.h"
#include "weights.h"

enum { PATCH_GROUP = 2 };
_Static_assert(CONVOLUTION_SPAN % PATCH_GROUP == 0, "a span's room for patches holds whole groups");

#define INLINE static inline __attribute__((always_inline))

INLINE void narrow(const int32_t *restrict from, size_t count, int16_t *restrict to) {
    for (size_t i = 0; i < count; i++)
        to[i] = (int16_t)from[i];
}

INLINE void gather_patches(const step *s, const span *part, size_t length) {
    const ethosu_kernel *k = s->kernel;
    size_t depth = (size_t)k->ifm.size[AXIS_C];
    memset(part->patches, 0, etd_round_up(part->pixels, PATCH_GROUP) * length * sizeof *part->patches);
    for (size_t i = 0; i < part->pixels; i++) {
        position p = position_of(k->size, part->first + i);
        int16_t *to = part->patches + i * length;
        for (int32_t y = 0; y < k->window[AXIS_Y].taps; y++) {
            for (int32_t x = 0; x < k->window[AXIS_X].taps; x++, to += depth) {
                const int32_t *from = pixel_under(s, p.y, p.x, y, x);
                if (from)
                    narrow(from, depth, to);
            }
        }
    }
}

static int64_t largest_magnitude(const ethosu_map *map) {
    ethosu_interval values = ethosu_values(map->element_bytes, map->is_signed, map->zero_point);
    return ETD_MAX(-values.min, values.max);
}

/* How many products a 32-bit sum is sure to hold. */
static size_t safe_products(const ethosu_kernel *k) {
    int64_t weight = k->has_weights ? MAX_WEIGHT : largest_magnitude(&k->ifm2);
    size_t count = (size_t)(INT32_MAX / (largest_magnitude(&k->ifm) * weight));
    return count < WEIGHT_ROW_ALIGNMENT ? count : count - count % WEIGHT_ROW_ALIGNMENT;
}

/* Written so that compilers see eight independent dot products. */
INLINE void multiply_group(const int16_t *patches, const int16_t *weights, size_t pitch, size_t count,
                           int64_t sums[PATCH_GROUP][WEIGHT_ROW_GROUP]) {
    int32_t partial[PATCH_GROUP][WEIGHT_ROW_GROUP] = {0};
    for (size_t i = 0; i < count; i++)
        for (size_t p = 0; p < PATCH_GROUP; p++)
            for (size_t o = 0; o < WEIGHT_ROW_GROUP; o++)
                partial[p][o] += patches[p * pitch + i] * weights[o * pitch + i];
    for (size_t p = 0; p < PATCH_GROUP; p++)
        for (size_t o = 0; o < WEIGHT_ROW_GROUP; o++)
            sums[p][o] += partial[p][o];
}

INLINE void convolve(const step *s, const span *part) {
    size_t length = weight_row_length(s->kernel);
    size_t depth = (size_t)s->kernel->size[AXIS_C];
    size_t safe = safe_products(s->kernel);
    gather_patches(s, part, length);
    for (size_t output = 0; output < depth; output += WEIGHT_ROW_GROUP) {
        for (size_t pixel = 0; pixel < part->pixels; pixel += PATCH_GROUP) {
            int64_t sums[PATCH_GROUP][WEIGHT_ROW_GROUP] = {0};
            for (size_t i = 0; i < length; i += safe)
                multiply_group(part->patches + pixel * length + i, s->weights + output * length + i, length,
                               ETD_MIN(safe, length - i), sums);
            for (size_t p = 0; p < PATCH_GROUP && pixel + p < part->pixels; p++)
                for (size_t o = 0; o < WEIGHT_ROW_GROUP && output + o < depth; o++)
                    part->values[(pixel + p) * depth + output + o] += sums[p][o];
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void convolve_avx2(const step *s, const span *part) {
    convolve(s, part);
}
#endif

void ethosu_convolve(const step *s, const span *part) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        convolve_avx2(s, part);
        return;
    }
#endif
    convolve(s, part);
}

void ethosu_convolve_depthwise(const step *s, const span *part) {
    const ethosu_kernel *k = s->kernel;
    size_t depth = (size_t)k->size[AXIS_C];
    for (size_t i = 0; i < part->pixels; i++) {
        position p = position_of(k->size, part->first + i);
        int64_t *restrict sums = part->values + i * depth;
        const int16_t *weights = s->weights;
        for (int32_t y = 0; y < k->window[AXIS_Y].taps; y++) {
            for (int32_t x = 0; x < k->window[AXIS_X].taps; x++, weights += depth) {
                const int32_t *from = pixel_under(s, p.y, p.x, y, x);
                for (size_t c = 0; from && c < depth; c++)
                    sums[c] += (int64_t)((int16_t)from[c] * weights[c]);
            }
        }
    }
}

void ethosu_pack_matrix(const step *s, int16_t *weights) {
    const ethosu_kernel *k = s->kernel;
    size_t depth = (size_t)k->ifm2.size[AXIS_C];
    memset(weights, 0, weight_count(k) * sizeof *weights);
    for (size_t output = 0; output < (size_t)k->size[AXIS_C]; output++)
        narrow(s->ifm2 + output * depth, depth, weights + output * weight_row_length(k));
}
