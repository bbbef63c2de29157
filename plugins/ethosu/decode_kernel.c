/* Decodes what convolutions, pooling, elementwise operations and resizing read and compute. */
#include "decoder.h"

static const ethosu_scale unit_scale = {.multiplier = 1};

static etd_status decode_input(ethosu_decoder *d, int which, ethosu_map *map, int32_t height, int32_t width,
                               int32_t depth, int max_bytes) {
    ethosu_decode_type(d, which, map);
    map->size[AXIS_Y] = height;
    map->size[AXIS_X] = width;
    map->size[AXIS_C] = depth;
    if (map->element_bytes > max_bytes)
        return etd_fail(d->err, ETD_E_PROGRAM, "this operation takes no %d-bit input",
                        8 * map->element_bytes);
    return map->is_scalar ? ETD_OK : ethosu_decode_map(d, which, map);
}

/* No register holds the input's height and width: they follow from the output's. */
static etd_status decode_window(ethosu_decoder *d, ethosu_kernel *k, int32_t depth, int max_bytes) {
    static const struct {
        int size, before, after, stride_low, stride_high, dilation;
    } axes[] = {
        [AXIS_Y] = {NPU_KERNEL_HEIGHT_M1, NPU_IFM_PAD_TOP, NPU_IFM_PAD_BOTTOM, 1, 9, 4},
        [AXIS_X] = {NPU_KERNEL_WIDTH_M1, NPU_IFM_PAD_LEFT, NPU_IFM_PAD_RIGHT, 0, 6, 3},
    };
    k->upscale = (uint8_t)field(d, NPU_IFM_UPSCALE, 0, 2);
    if (k->upscale > UPSCALE_ZEROS)
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown upscaling mode");
    int32_t size[2];
    for (int axis = AXIS_Y; axis <= AXIS_X; axis++) {
        ethosu_window *w = &k->window[axis];
        int32_t reach = parameter(d, axes[axis].size);
        w->stride = 1 + field(d, NPU_KERNEL_STRIDE, axes[axis].stride_low, 1) +
                    2 * field(d, NPU_KERNEL_STRIDE, axes[axis].stride_high, 1);
        w->dilation = 1 + field(d, NPU_KERNEL_STRIDE, axes[axis].dilation, 1);
        w->taps = reach / w->dilation + 1;
        w->padding = field(d, axes[axis].before, 0, 7);
        w->extent =
            (k->size[axis] - 1) * w->stride + reach + 1 - w->padding - field(d, axes[axis].after, 0, 8);
        w->extent = ETD_MAX(w->extent, 0);
        size[axis] = k->upscale ? (w->extent + 1) / 2 : w->extent;
    }
    int64_t products = (int64_t)k->window[AXIS_Y].taps * k->window[AXIS_X].taps * depth;
    if (products > ETHOSU_MAX_ELEMENTS)
        return etd_fail(d->err, ETD_E_LIMIT, "a window has more than %d elements", ETHOSU_MAX_ELEMENTS);
    return decode_input(d, NPU_IFM, &k->ifm, size[AXIS_Y], size[AXIS_X], depth, max_bytes);
}

static etd_status decode_microblock(ethosu_decoder *d, ethosu_weight_layout *w) {
    static const int pixels[8] = {1, 2, 4, 4, 8, 16};
    int macs = d->stream->npu->macs;
    if (d->u85) {
        int area = pixels[field(d, NPU_ACC_FORMAT, 8, 3)];
        w->microblock_depth = area ? macs / 8 / area : 0;
    } else {
        w->microblock_depth = macs == 32 ? 4 : 8;
    }
    if (w->microblock_depth < 4 * w->cores || w->block_depth < w->cores)
        return etd_fail(d->err, ETD_E_PROGRAM, "the block configuration does not suit %s",
                        d->stream->npu->name);
    return ETD_OK;
}

static etd_status decode_weights(ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    ethosu_weight_layout *w = &k->weights;
    w->depthwise = op->code == NPU_OP_DEPTHWISE;
    w->kernel_first = !w->depthwise && field(d, NPU_KERNEL_STRIDE, 2, 1);
    w->wide_input = k->ifm.element_bytes == 2;
    w->fast = d->u85 && field(d, U85_WEIGHT_FORMAT, 0, 1);
    w->sparse = d->u85 && !w->depthwise && field(d, U85_WEIGHT_FORMAT, 4, 1);
    w->outputs = k->size[AXIS_C];
    w->inputs = w->depthwise ? 1 : k->ifm.size[AXIS_C];
    w->block_depth = field(d, NPU_OFM_BLK_DEPTH_M1, 0, d->u85 ? 10 : 7) + 1;
    w->cores = d->u85 ? d->stream->npu->cores : 1 + field(d, U55_PARALLEL_MODE, 0, 1);
    for (int axis = AXIS_Y; axis <= AXIS_X; axis++) {
        w->taps[axis] = k->window[axis].taps;
        w->stride[axis] = k->window[axis].stride;
        w->subkernel[axis] = (field(d, NPU_KERNEL_STRIDE, 5, 1) ? 4 : 8) / k->window[axis].dilation;
    }
    ETD_TRY(decode_microblock(d, w));

    k->has_weights = true;
    k->weight_memory = (uint8_t)field(d, NPU_WEIGHT_REGION, 0, 3);
    for (int core = 0; core < (w->fast ? 1 : w->cores); core++) {
        int code = core ? NPU_WEIGHT1_BASE + 2 * (core - 1) : NPU_WEIGHT_BASE;
        int64_t length = payload(d, code + 1);
        if (!length)
            continue;
        int64_t start = address(d, code);
        ETD_TRY(ethosu_touch(d, "a weight stream", k->weight_memory, (ethosu_reach){start, start + length},
                             false));
        w->streams[core] = (ethosu_range){(uint64_t)start, (uint64_t)length};
    }
    return ETD_OK;
}

/* Products are of 16-bit numbers, from which the zero point has been taken. */
static bool is_narrow(const ethosu_map *map) {
    ethosu_interval values = ethosu_values(map->element_bytes, map->is_signed, map->zero_point);
    return values.min >= INT16_MIN && values.max <= INT16_MAX;
}

static etd_status decode_convolution(ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    bool depthwise = op->code == NPU_OP_DEPTHWISE;
    int32_t depth = depthwise ? k->size[AXIS_C] : parameter(d, NPU_IFM_DEPTH_M1) + 1;
    ETD_TRY(decode_window(d, k, depth, 2));
    int64_t taps = (int64_t)k->window[AXIS_Y].taps * k->window[AXIS_X].taps;
    if (!depthwise && taps * depth * k->size[AXIS_C] > ETHOSU_MAX_ELEMENTS)
        return etd_fail(d->err, ETD_E_LIMIT, "a convolution has more than %d weights", ETHOSU_MAX_ELEMENTS);
    if (op->mode > (d->u85 && !depthwise))
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown convolution mode %u", op->mode);
    if (op->mode) { /* a matrix product: the second input has a pixel of weights for each output channel */
        if (taps != 1 || k->start == START_IFM2)
            return etd_fail(d->err, ETD_E_PROGRAM, "a matrix product has a kernel or a third input");
        ETD_TRY(decode_input(d, NPU_IFM2, &k->ifm2, 1, k->size[AXIS_C], depth, 2));
    }
    if (!is_narrow(&k->ifm) || (op->mode && !is_narrow(&k->ifm2)))
        return etd_fail(d->err, ETD_E_UNSUPPORTED,
                        "a convolution's input, less its zero point, exceeds 16 bits");
    return op->mode ? ETD_OK : decode_weights(d, op);
}

static etd_status decode_pool(ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    if (op->mode > (d->u85 ? NPU_POOL_ARGMAX_Y : NPU_POOL_REDUCE_SUM))
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown pooling mode %u", op->mode);
    if (op->mode == NPU_POOL_NONE)
        return ETD_OK;
    bool reduces = op->mode == NPU_POOL_REDUCE_SUM;
    if (reduces && k->size[AXIS_C] != 1)
        return etd_fail(d->err, ETD_E_PROGRAM, "a sum over channels has more than one output channel");
    bool padded = parameter(d, NPU_IFM_PAD_TOP) || parameter(d, NPU_IFM_PAD_LEFT) ||
                  parameter(d, NPU_IFM_PAD_BOTTOM) || parameter(d, NPU_IFM_PAD_RIGHT);
    /* Before the U85, an average without padding is a sum, and Vela puts the division in the scale. */
    k->divides = op->mode == NPU_POOL_AVERAGE && (d->u85 || padded);
    return decode_window(d, k, reduces ? parameter(d, NPU_IFM_DEPTH_M1) + 1 : k->size[AXIS_C], 4);
}

static etd_status decode_resize(ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    if (op->mode > NPU_RESIZE_NEAREST)
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown resize mode %u", op->mode);
    for (int axis = AXIS_Y; axis <= AXIS_X; axis++) {
        ethosu_window *w = &k->window[axis];
        int next = axis == AXIS_Y;
        int step = U85_RESIZE_X_STEP + next;
        w->divisor = field(d, U85_RESIZE_X_SCALE_N_M1 + next, 0, 11) + 1;
        w->stride = field(d, step, 0, 4) * w->divisor + (int32_t)(payload(d, step) & 0x7ff);
        w->padding = -(int32_t)ethosu_signed((uint64_t)parameter(d, U85_RESIZE_X_OFFSET + next), 12);
        w->extent = parameter(d, NPU_KERNEL_WIDTH_M1 + next) + 1;
    }
    return decode_input(d, NPU_IFM, &k->ifm, k->window[AXIS_Y].extent, k->window[AXIS_X].extent,
                        k->size[AXIS_C], 2);
}

/* The low three bits of `broadcast` stand for height, width and depth. */
static etd_status decode_operand(ethosu_decoder *d, const ethosu_kernel *k, int which, int broadcast,
                                 ethosu_map *map) {
    map->is_scalar = broadcast & (d->u85 ? 8 : 128);
    int32_t size[3];
    for (int axis = 0; axis < 3; axis++)
        size[axis] = map->is_scalar || broadcast >> axis & 1 ? 1 : k->size[axis];
    ETD_TRY(decode_input(d, which, map, size[AXIS_Y], size[AXIS_X], size[AXIS_C], 4));
    int bits = 8 * ETD_MIN(map->element_bytes, d->u85 ? 4 : 2);
    uint64_t scalar = d->u85 ? payload(d, U85_OP_SCALAR) : (uint32_t)parameter(d, U55_IFM2_SCALAR);
    map->scalar =
        (int32_t)(map->is_signed ? ethosu_signed(scalar, bits) : (int64_t)(scalar % (UINT64_C(1) << bits)));
    return ETD_OK;
}

/* Inferred from the scales that Vela gives an addition: either both operands have a 16-bit multiplier, or
 * one has a full scale and the other is shifted left by a fixed amount. */
static etd_status decode_u55_addends(ethosu_decoder *d, ethosu_kernel *k) {
    int scaled = field(d, NPU_IFM_PRECISION, 8, 2);
    if (scaled > 2)
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown operand scaling mode");
    if (k->ifm.element_bytes == 4)
        return ETD_OK;
    if (!scaled) {
        k->ifm_scale.multiplier = payload(d, NPU_IFM_SCALE) & UINT16_MAX;
        k->ifm2_scale.multiplier = payload(d, NPU_IFM2_SCALE) & UINT16_MAX;
        return ETD_OK;
    }
    ethosu_scale *full = scaled == 1 ? &k->ifm_scale : &k->ifm2_scale;
    ethosu_scale *fixed = scaled == 1 ? &k->ifm2_scale : &k->ifm_scale;
    full->multiplier = payload(d, NPU_IFM_SCALE);
    full->shift = (uint8_t)field(d, NPU_IFM_SCALE, 0, 6);
    full->double_round = k->ifm.element_bytes == 1 ? 20 : 15;
    fixed->multiplier = 1U << (full->double_round - 1);
    return ethosu_decode_u55_rounding(d, NPU_IFM_PRECISION, full);
}

static bool is_elementwise_mode(const ethosu_decoder *d, int mode) {
    if (!d->u85)
        return mode <= NPU_SHL;
    return mode <= NPU_DIV || (mode >= NPU_CMP_EQ && mode <= NPU_CMP_GT) ||
           (mode >= NPU_AND && mode <= NPU_NOT) || mode == NPU_AND_NOT;
}

static etd_status decode_elementwise(ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    int mode = op->mode;
    if (!is_elementwise_mode(d, mode))
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown elementwise mode %d", mode);
    bool binary = mode != NPU_LRELU && mode != NPU_ABS && mode != NPU_CLZ && mode != NPU_NOT;
    /* Before the U85 only the second input broadcasts, so it can be named as the first operand. */
    bool swapped = !d->u85 && binary && field(d, NPU_IFM2_BROADCAST, 6, 1);
    ETD_TRY(decode_operand(d, k, NPU_IFM, parameter(d, U85_IFM_BROADCAST), swapped ? &k->ifm2 : &k->ifm));
    if (binary)
        ETD_TRY(
            decode_operand(d, k, NPU_IFM2, parameter(d, NPU_IFM2_BROADCAST), swapped ? &k->ifm : &k->ifm2));

    if (binary && (k->ifm.element_bytes == 4) != (k->ifm2.element_bytes == 4) &&
        (mode == NPU_ADD || mode == NPU_SUB))
        return etd_fail(d->err, ETD_E_PROGRAM, "the operands differ in width");

    k->ifm_scale = k->ifm2_scale = unit_scale;
    if (!d->u85)
        return mode == NPU_ADD || mode == NPU_SUB ? decode_u55_addends(d, k) : ETD_OK;
    if (mode != NPU_MUL && mode != NPU_DIV && (k->ifm.element_bytes < 4 || mode == NPU_LRELU)) {
        k->ifm_scale = ethosu_decode_u85_scale(d, NPU_IFM_SCALE);
        k->ifm2_scale = ethosu_decode_u85_scale(d, NPU_IFM2_SCALE);
    }
    return ETD_OK;
}

static etd_status decode_accumulators(ethosu_decoder *d, ethosu_kernel *k) {
    int format = field(d, NPU_ACC_FORMAT, 0, 2);
    if (format > 1)
        return etd_fail(d->err, ETD_E_UNSUPPORTED, "the accumulators have a format that Vela does not use");
    int wide = d->u85 ? 48 : 40;
    k->accumulator_bits = (uint8_t)(format ? wide : 32);
    if (!d->u85)
        return ETD_OK;
    k->start = (uint8_t)field(d, NPU_ACC_FORMAT, 4, 2);
    k->keeps_result = field(d, NPU_ACC_FORMAT, 6, 1);
    if (k->start > START_IFM2)
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown source for the accumulators");
    if (k->start == START_IFM2)
        ETD_TRY(decode_input(d, NPU_IFM2, &k->ifm2, k->size[AXIS_Y], k->size[AXIS_X], k->size[AXIS_C], 8));
    if (k->start == START_RESET && !k->keeps_result)
        return ETD_OK;
    ethosu_reach reach = {0, (int64_t)(ethosu_elements(k->size) * sizeof(int64_t))};
    return ethosu_touch(d, "a partial sum", ETHOSU_ACCUMULATORS, reach, true);
}

static etd_status decode_computation(ethosu_decoder *d, ethosu_op *op) {
    op->kernel.accumulator_bits = 64;
    if (op->code == NPU_OP_ELEMENTWISE)
        return decode_elementwise(d, op);
    if (op->code == NPU_OP_RESIZE)
        return decode_resize(d, op);
    ETD_TRY(decode_accumulators(d, &op->kernel));
    return op->code == NPU_OP_POOL ? decode_pool(d, op) : decode_convolution(d, op);
}

etd_status ethosu_decode_kernel(ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    k->size[AXIS_Y] = parameter(d, NPU_OFM_HEIGHT_M1) + 1;
    k->size[AXIS_X] = parameter(d, NPU_OFM_WIDTH_M1) + 1;
    k->size[AXIS_C] = parameter(d, NPU_OFM_DEPTH_M1) + 1;
    if ((int64_t)k->size[AXIS_Y] * k->size[AXIS_X] * k->size[AXIS_C] > ETHOSU_MAX_ELEMENTS)
        return etd_fail(d->err, ETD_E_LIMIT, "the output has more than %d elements", ETHOSU_MAX_ELEMENTS);
    ETD_TRY(decode_computation(d, op));
    return k->keeps_result ? ETD_OK : ethosu_decode_output(d, op);
}
