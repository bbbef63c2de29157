/* Pooling and resizing. */
#include "step.h"

enum { RESIZE_FRACTION = 1 << 16, ARGMAX_INDEX = 1 << 16 };

static void combine(int mode, const int32_t *restrict from, size_t depth, int64_t *restrict values) {
    if (mode == NPU_POOL_MAX)
        for (size_t c = 0; c < depth; c++)
            values[c] = ETD_MAX(values[c], from[c]);
    else if (mode == NPU_POOL_MIN)
        for (size_t c = 0; c < depth; c++)
            values[c] = ETD_MIN(values[c], from[c]);
    else if (mode == NPU_POOL_REDUCE_SUM)
        for (size_t c = 0; c < depth; c++)
            values[0] += from[c];
    else
        for (size_t c = 0; c < depth; c++)
            values[c] += from[c];
}

static void pool_pixel(const step *s, position p, int64_t *values) {
    const ethosu_kernel *k = s->kernel;
    int64_t count = 0;
    for (int32_t y = 0; y < k->window[AXIS_Y].taps; y++) {
        for (int32_t x = 0; x < k->window[AXIS_X].taps; x++) {
            const int32_t *from = pixel_under(s, p.y, p.x, y, x);
            if (from)
                combine(s->op->mode, from, (size_t)k->ifm.size[AXIS_C], values);
            count += from != NULL;
        }
    }
    /* Inferred from TOSA's AVG_POOL2D, which Vela maps to this: halves round away from zero. */
    for (int32_t c = 0; k->divides && count > 1 && c < k->size[AXIS_C]; c++)
        values[c] = (values[c] + (values[c] < 0 ? -count : count) / 2) / count;
}

/* Inferred from Vela's shifting the result right by 16: the index of the first maximum lies above its value.
 */
static int64_t argmax(const step *s, position p, int32_t channel) {
    const ethosu_window *w = s->kernel->window;
    int64_t best = INT64_MIN;
    int64_t index = 0;
    for (int32_t y = 0; y < w[AXIS_Y].taps; y++) {
        for (int32_t x = 0; x < w[AXIS_X].taps; x++) {
            const int32_t *from = pixel_under(s, p.y, p.x, y, x);
            if (from && from[channel] > best) {
                best = from[channel];
                index = s->op->mode == NPU_POOL_ARGMAX_X ? x : y;
            }
        }
    }
    return index * ARGMAX_INDEX + (uint16_t)best;
}

void ethosu_pool(const step *s, const span *part) {
    const ethosu_kernel *k = s->kernel;
    int mode = s->op->mode;
    size_t depth = (size_t)k->size[AXIS_C];
    if (mode == NPU_POOL_NONE)
        return;
    if (k->start == START_RESET && (mode == NPU_POOL_MAX || mode == NPU_POOL_MIN))
        for (size_t i = 0; i < part->pixels * depth; i++)
            part->values[i] = mode == NPU_POOL_MAX ? INT32_MIN : INT32_MAX;
    for (size_t i = 0; i < part->pixels; i++) {
        position p = position_of(k->size, part->first + i);
        int64_t *values = part->values + i * depth;
        if (mode < NPU_POOL_ARGMAX_X)
            pool_pixel(s, p, values);
        else
            for (int32_t c = 0; c < k->size[AXIS_C]; c++)
                values[c] = argmax(s, p, c);
    }
}

/* The two inputs that an output lies between, along one axis, and their weights. */
typedef struct neighbours {
    size_t index[2];
    int64_t weight[2];
} neighbours;

/* Inferred from TOSA's RESIZE, which Vela maps to this. */
static neighbours neighbours_of(const ethosu_window *w, int mode, int64_t output) {
    int64_t place = output * w->stride - w->padding;
    int64_t fraction = (place % w->divisor + w->divisor) % w->divisor;
    int64_t below = (place - fraction) / w->divisor;
    neighbours n = {.weight = {w->divisor - fraction, fraction}};
    for (int i = 0; i < 2; i++)
        n.index[i] = (size_t)ETD_MAX(0, ETD_MIN(below + i, w->extent - 1));
    if (mode != NPU_RESIZE_BILINEAR) {
        n.weight[1] = mode == NPU_RESIZE_NEAREST && 2 * fraction >= w->divisor;
        n.weight[0] = 1 - n.weight[1];
    }
    return n;
}

void ethosu_resize(const step *s, const span *part) {
    const ethosu_kernel *k = s->kernel;
    size_t depth = (size_t)k->size[AXIS_C];
    for (size_t i = 0; i < part->pixels; i++) {
        position p = position_of(k->size, part->first + i);
        neighbours y = neighbours_of(&k->window[AXIS_Y], s->op->mode, p.y);
        neighbours x = neighbours_of(&k->window[AXIS_X], s->op->mode, p.x);
        for (int corner = 0; corner < 4; corner++) {
            size_t pixel = y.index[corner / 2] * (size_t)k->ifm.size[AXIS_X] + x.index[corner % 2];
            int64_t weight = y.weight[corner / 2] * x.weight[corner % 2] * RESIZE_FRACTION;
            for (size_t c = 0; weight && c < depth; c++)
                part->values[i * depth + c] += weight * s->ifm[pixel * depth + c];
        }
    }
}
