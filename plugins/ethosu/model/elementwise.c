/* Elementwise operations. Inferred throughout, from the TOSA operators that Vela maps to them. */
#include "step.h"

enum { BATCH = 256 };

/* Some channels of an operand, broadcast and scaled. */
static void fetch(const ethosu_map *map, const int32_t *all, ethosu_scale scale, position p, size_t channel,
                  size_t count, int64_t *restrict to) {
    size_t y = map->size[AXIS_Y] > 1 ? (size_t)p.y : 0;
    size_t x = map->size[AXIS_X] > 1 ? (size_t)p.x : 0;
    const int32_t *from = all + (y * (size_t)map->size[AXIS_X] + x) * (size_t)map->size[AXIS_C];
    size_t stride = map->size[AXIS_C] > 1;
    for (size_t i = 0; i < count; i++)
        to[i] = from[(channel + i) * stride];
    if (scale.multiplier != 1 || scale.shift)
        for (size_t i = 0; i < count; i++)
            to[i] = apply_scale(to[i], scale);
}

static int64_t shift_right(const ethosu_kernel *k, int64_t a, int64_t b) {
    ethosu_scale scale = {.multiplier = 1, .shift = (uint8_t)(b & 63), .rounding = k->output.scale.rounding};
    return apply_scale(a, scale);
}

static int64_t shift_right_logically(const ethosu_kernel *k, int64_t a, int64_t b) {
    uint64_t mask = (UINT64_C(1) << 8 * k->ifm.element_bytes) - 1;
    return (int64_t)(((uint64_t)a & mask) >> (b & 63));
}

/* True is all ones. */
static inline int64_t compute(const ethosu_kernel *k, int mode, int64_t a, int64_t b) {
    switch (mode) {
    case NPU_SUB:
        return a - b;
    case NPU_MIN:
        return ETD_MIN(a, b);
    case NPU_MAX:
        return ETD_MAX(a, b);
    case NPU_LRELU:
        return apply_scale(a, a < 0 ? k->ifm2_scale : k->ifm_scale);
    case NPU_ABS:
        return a < 0 ? -a : a;
    case NPU_CLZ:
        return (uint32_t)a ? __builtin_clz((uint32_t)a) : 32;
    case NPU_SHR:
        return shift_right(k, a, b);
    case NPU_SHL:
        return (int64_t)((uint64_t)a << (b & 31));
    case NPU_LSR:
        return shift_right_logically(k, a, b);
    case NPU_DIV:
        return b ? a / b : 0;
    case NPU_CMP_EQ:
        return -(a == b);
    case NPU_CMP_NE:
        return -(a != b);
    case NPU_CMP_GE:
        return -(a >= b);
    case NPU_CMP_GT:
        return -(a > b);
    case NPU_AND:
        return a & b;
    case NPU_OR:
        return a | b;
    case NPU_XOR:
        return a ^ b;
    case NPU_NOT:
        return ~a;
    default:
        return a & ~b;
    }
}

/* Nothing overflows: only 16-bit operands are scaled, and none that are multiplied. */
static void compute_all(const ethosu_kernel *k, int mode, int64_t *restrict a, const int64_t *b,
                        size_t count) {
    if (mode == NPU_ADD) /* the common ones have loops of their own, which vectorise */
        for (size_t i = 0; i < count; i++)
            a[i] += b[i];
    else if (mode == NPU_MUL)
        for (size_t i = 0; i < count; i++)
            a[i] *= b[i];
    else
        for (size_t i = 0; i < count; i++)
            a[i] = compute(k, mode, a[i], b[i]);
}

void ethosu_elementwise(const step *s, const span *part) {
    const ethosu_kernel *k = s->kernel;
    int mode = s->op->mode;
    size_t depth = (size_t)k->size[AXIS_C];
    ethosu_scale first_scale = mode == NPU_LRELU ? (ethosu_scale){.multiplier = 1} : k->ifm_scale;
    int64_t second[BATCH] = {0};
    for (size_t i = 0; i < part->pixels; i++) {
        position p = position_of(k->size, part->first + i);
        for (size_t channel = 0; channel < depth; channel += BATCH) {
            size_t count = ETD_MIN(BATCH, depth - channel);
            int64_t *values = part->values + i * depth + channel;
            fetch(&k->ifm, s->ifm, first_scale, p, channel, count, values);
            if (k->ifm2.size[AXIS_C])
                fetch(&k->ifm2, s->ifm2, k->ifm2_scale, p, channel, count, second);
            compute_all(k, mode, values, second, count);
        }
    }
}
