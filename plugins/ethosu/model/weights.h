/* A convolution's weights, decompressed and put in plain order. */
#ifndef ETHOSU_WEIGHTS_H
#define ETHOSU_WEIGHTS_H

#include "../stream.h"
#include "common/sizes.h"

/* A convolution's are a matrix with a row for each output channel: kernel height by width by input depth.
 * Zeros pad it to whole vectors and to whole groups of rows. A depthwise one's are height by width by depth.
 */
enum { WEIGHT_ROW_ALIGNMENT = 16, WEIGHT_ROW_GROUP = 4, MAX_WEIGHT = 256 };

static inline size_t weight_row_length(const ethosu_kernel *k) {
    size_t taps = (size_t)k->window[AXIS_Y].taps * (size_t)k->window[AXIS_X].taps;
    return etd_round_up(taps * (size_t)k->ifm.size[AXIS_C], WEIGHT_ROW_ALIGNMENT);
}

static inline size_t weight_count(const ethosu_kernel *k) {
    return weight_row_length(k) *
           (k->weights.depthwise ? 1 : etd_round_up((size_t)k->size[AXIS_C], WEIGHT_ROW_GROUP));
}

/* `layout` is the kernel's, with its streams as ranges of `constants`. `weights` has been zeroed. */
etd_status ethosu_weights_unpack(const ethosu_npu *npu, const ethosu_kernel *k,
                                 const ethosu_weight_layout *layout, const uint8_t *constants,
                                 int16_t *weights, etd_error *err);

#endif
