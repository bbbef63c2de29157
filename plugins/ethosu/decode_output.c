/* Decodes how an operation's results are scaled, activated and stored. */
#include <string.h>

#include "decoder.h"

enum { TABLES_BYTES = 2048, TABLE_SLOT = 256 };

ethosu_scale ethosu_decode_u85_scale(const ethosu_decoder *d, int code) {
    return (ethosu_scale){
        .multiplier = payload(d, code) & INT32_MAX,
        .shift = (uint8_t)field(d, code, 0, 6),
        .double_round = (uint8_t)ETD_MIN(field(d, code, 6, 5), 30),
        .rounding = (uint8_t)field(d, code, 13, code == NPU_OFM_SCALE ? 3 : 1),
    };
}

etd_status ethosu_decode_u55_rounding(ethosu_decoder *d, int precision_code, ethosu_scale *scale) {
    static const uint8_t modes[] = {ROUND_DOUBLE, ROUND_TOWARD_ZERO, ROUND_NATURAL};
    size_t mode = (size_t)field(d, precision_code, 14, 2);
    if (mode >= ETD_COUNT(modes))
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown rounding mode");
    scale->rounding = modes[mode];
    return ETD_OK;
}

/* Inferred from the scales that Vela's constraints allow each elementwise operation. */
static void drop_unused_scaling(const ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    ethosu_scale *scale = &k->output.scale;
    int mode = op->mode;
    bool scaled = d->u85 ? mode < NPU_SHR || mode > NPU_DIV : mode <= NPU_SUB || mode == NPU_ABS;
    bool wide = k->ifm.element_bytes == 4;
    /* Before the U85 the scale is LRELU's slope, and so for negative inputs alone. */
    if (!d->u85 && mode == NPU_LRELU)
        k->ifm2_scale = *scale;
    if (!scaled)
        *scale = (ethosu_scale){.multiplier = 1, .rounding = scale->rounding};
    if (d->u85 ? wide && mode == NPU_MUL : wide || k->ofm.element_bytes == 4)
        scale->multiplier = 1;
}

static etd_status decode_channels(ethosu_decoder *d, ethosu_kernel *k) {
    ethosu_output *out = &k->output;
    bool wide = k->accumulator_bits == 48;
    int u85_bias_bytes = wide ? 6 : 4;
    out->per_channel = true;
    out->bias_bytes = (uint8_t)(d->u85 ? u85_bias_bytes : 5);
    out->multiplier_bytes = wide ? 2 : 4;
    out->channel_memory = (uint8_t)field(d, NPU_SCALE_REGION, 0, 3);
    out->channel_streams = (uint8_t)ETD_MIN(1 + field(d, U55_PARALLEL_MODE, 0, 1), k->size[AXIS_C]);
    for (int i = 0; i < out->channel_streams; i++) {
        int code = i ? U55_SCALE1_BASE : NPU_SCALE_BASE;
        int64_t start = address(d, code);
        int64_t count = (k->size[AXIS_C] + out->channel_streams - 1 - i) / out->channel_streams;
        int64_t length = count * ETHOSU_SCALE_BYTES;
        if (length > payload(d, code + 1))
            return etd_fail(d->err, ETD_E_PROGRAM, "there are fewer scales than channels");
        ETD_TRY(ethosu_touch(d, "a list of scales", out->channel_memory,
                             (ethosu_reach){start, start + length}, false));
        out->channels[i] = (ethosu_range){(uint64_t)start, (uint64_t)length};
    }
    return ETD_OK;
}

static etd_status decode_scaling(ethosu_decoder *d, ethosu_op *op) {
    ethosu_scale *scale = &op->kernel.output.scale;
    if (d->u85) {
        *scale = ethosu_decode_u85_scale(d, NPU_OFM_SCALE);
        if (scale->rounding > ROUND_DOWN)
            return etd_fail(d->err, ETD_E_PROGRAM, "unknown rounding mode");
    } else {
        scale->multiplier = payload(d, NPU_OFM_SCALE);
        scale->shift = (uint8_t)field(d, NPU_OFM_SCALE, 0, 6);
        ETD_TRY(ethosu_decode_u55_rounding(d, NPU_OFM_PRECISION, scale));
    }
    if (op->code == NPU_OP_ELEMENTWISE) {
        drop_unused_scaling(d, op);
        return ETD_OK;
    }
    return field(d, NPU_OFM_PRECISION, 8, 1) ? ETD_OK : decode_channels(d, &op->kernel);
}

static void clamp_to_type(ethosu_output *out, int bytes, bool is_signed) {
    ethosu_interval values = ethosu_values(bytes, is_signed, 0);
    out->min = ETD_MIN(ETD_MAX(out->min, values.min), values.max);
    out->max = ETD_MAX(ETD_MIN(out->max, values.max), out->min);
}

static void clamp_to_registers(const ethosu_decoder *d, ethosu_output *out, bool is_signed) {
    int32_t min = parameter(d, NPU_ACTIVATION_MIN);
    int32_t max = parameter(d, NPU_ACTIVATION_MAX);
    out->min = is_signed ? (int16_t)min : min;
    out->max = is_signed ? (int16_t)max : max;
}

/* `slot` counts in tables of this size on the U85, and in 256 bytes before it. */
static etd_status decode_table(ethosu_decoder *d, ethosu_kernel *k, int input_bytes, bool is_signed,
                               int slot) {
    ethosu_output *out = &k->output;
    int bytes = k->ofm.element_bytes;
    if (input_bytes > 2 || bytes > 4 || bytes < input_bytes)
        return etd_fail(d->err, ETD_E_PROGRAM, "the lookup table does not suit the output's type");
    int size = input_bytes == 2 ? TABLES_BYTES : TABLE_SLOT * bytes;
    out->table_input_bytes = (uint8_t)input_bytes;
    out->table_signed = is_signed;
    out->table_start = d->stream->npu->internal_bytes - TABLES_BYTES + slot * (d->u85 ? size : TABLE_SLOT);
    clamp_to_type(out, input_bytes, is_signed);
    ethosu_reach reach = {out->table_start, out->table_start + size};
    return ethosu_touch(d, "the lookup table", ETHOSU_INTERNAL, reach, false);
}

static etd_status unknown_activation(ethosu_decoder *d, int function) {
    return etd_fail(d->err, ETD_E_UNSUPPORTED,
                    "activation function %d is not one that Vela uses for ExecuTorch", function);
}

static etd_status decode_u55_activation(ethosu_decoder *d, ethosu_op *op) {
    enum { FIRST_TABLE = 16, TABLES = 8 };
    ethosu_kernel *k = &op->kernel;
    int function = field(d, NPU_ACTIVATION, 0, 5);
    int forced = field(d, NPU_ACTIVATION, 12, 3); /* 2 for uint8, 3 for int8, 5 for int16 */
    int bytes = forced ? forced / 2 : k->ofm.element_bytes;
    bool is_signed = forced ? forced % 2 : k->ofm.is_signed;
    if (bytes != 1 && bytes != 2 && bytes != 4)
        return etd_fail(d->err, ETD_E_PROGRAM, "the output has no valid range");
    if (bytes <= 2)
        clamp_to_registers(d, &k->output, is_signed);
    /* Inferred: 32-bit results saturate, but for those of a left shift. */
    if (bytes <= 2 || op->code != NPU_OP_ELEMENTWISE || op->mode != NPU_SHL)
        clamp_to_type(&k->output, bytes, is_signed);
    if (function >= FIRST_TABLE && function < FIRST_TABLE + TABLES)
        return decode_table(d, k, bytes, is_signed, function - FIRST_TABLE);
    return function ? unknown_activation(d, function) : ETD_OK;
}

/* Inferred from how Vela narrows with a cast: a result that is not clamped keeps its low bits. */
static etd_status decode_u85_activation(ethosu_decoder *d, ethosu_kernel *k) {
    enum { NONE, U8_U8, S8_S8 = 4, S8_S16, S8_S32 = 7, S16_S16, S16_S32 };
    int function = field(d, NPU_ACTIVATION, 0, 5);
    int slot = field(d, NPU_ACTIVATION, 5, 3);
    if (!field(d, NPU_ACTIVATION, 12, 1))
        clamp_to_registers(d, &k->output, k->ofm.is_signed);
    switch (function) {
    case NONE:
        return ETD_OK;
    case U8_U8:
    case S8_S8:
    case S8_S16:
    case S8_S32:
        return decode_table(d, k, 1, function != U8_U8, slot);
    case S16_S16:
    case S16_S32:
        return decode_table(d, k, 2, true, slot);
    default:
        return unknown_activation(d, function);
    }
}

static etd_status decode_order(ethosu_decoder *d, ethosu_kernel *k) {
    static const uint8_t orders[8][3] = {
        {AXIS_Y, AXIS_X, AXIS_C}, {AXIS_X, AXIS_Y, AXIS_C},       {AXIS_Y, AXIS_C, AXIS_X},
        {AXIS_X, AXIS_C, AXIS_Y}, [6] = {AXIS_C, AXIS_Y, AXIS_X}, {AXIS_C, AXIS_X, AXIS_Y},
    };
    const uint8_t *order = orders[d->u85 ? field(d, NPU_OFM_PRECISION, 11, 3) : 0];
    if (order[0] == order[1])
        return etd_fail(d->err, ETD_E_PROGRAM, "unknown transposition");
    memcpy(k->output.axes, order, sizeof k->output.axes);
    k->output.reversed_axis = (int16_t)(d->u85 ? field(d, NPU_OFM_PRECISION, 9, 2) - 1 : -1);
    for (int axis = 0; axis < 3; axis++)
        k->ofm.size[axis] = k->size[order[axis]];
    return ETD_OK;
}

etd_status ethosu_decode_output(ethosu_decoder *d, ethosu_op *op) {
    ethosu_kernel *k = &op->kernel;
    k->output.min = INT64_MIN;
    k->output.max = INT64_MAX;
    ethosu_decode_type(d, NPU_OFM, &k->ofm);
    ETD_TRY(decode_scaling(d, op));
    ETD_TRY(d->u85 ? decode_u85_activation(d, k) : decode_u55_activation(d, op));
    ETD_TRY(decode_order(d, k));
    return ethosu_decode_map(d, NPU_OFM, &k->ofm);
}
