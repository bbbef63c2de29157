/* The NPU's output stage: bias and scale, zero point, clamp, lookup table. */
#include "step.h"

void ethosu_read_channels(const step *s, channel_scale *channels) {
    const ethosu_output *out = &s->kernel->output;
    for (size_t c = 0; c < (size_t)s->kernel->size[AXIS_C]; c++) {
        const uint8_t *entry = s->memory[out->channel_memory] +
                               out->channels[c % out->channel_streams].start +
                               c / out->channel_streams * ETHOSU_SCALE_BYTES;
        channels[c].bias = ethosu_signed(ethosu_read(entry, out->bias_bytes), 8 * out->bias_bytes);
        channels[c].scale = out->scale;
        channels[c].scale.multiplier = (uint32_t)ethosu_read(entry + out->bias_bytes, out->multiplier_bytes);
        channels[c].scale.shift = entry[out->bias_bytes + out->multiplier_bytes] & 63;
    }
}

static void scale_span(const step *s, const span *part) {
    const ethosu_kernel *k = s->kernel;
    size_t depth = (size_t)k->size[AXIS_C];
    size_t count = part->pixels * depth;
    int64_t *restrict values = part->values;
    ethosu_scale scale = k->output.scale;
    if (k->output.per_channel) {
        const channel_scale *channels = s->channels;
        for (size_t i = 0; i < count; i += depth)
            for (size_t c = 0; c < depth; c++)
                values[i + c] = apply_scale(values[i + c] + channels[c].bias, channels[c].scale);
    } else if (scale.multiplier != 1 || scale.shift) {
        for (size_t i = 0; i < count; i++)
            values[i] = apply_scale(values[i], scale);
    }
}

/* A table for 16-bit inputs has a base and a slope for each 128 of them. Inferred, from Vela's replacing
 * TOSA's TABLE and a RESCALE by 2^-7 with it: a 16-bit result rounds half up. */
static int64_t interpolate(const uint8_t *table, int64_t index, int result_bytes) {
    const uint8_t *entry = table + index / 128 * 4;
    int64_t base = ethosu_signed(ethosu_read(entry, 2), 16);
    int64_t slope = ethosu_signed(ethosu_read(entry + 2, 2), 16);
    int64_t value = base * 128 + slope * (index % 128);
    return result_bytes == 4 ? value : ETD_MAX(INT16_MIN, ETD_MIN(INT16_MAX, (value + 64) >> 7));
}

static void look_up(const step *s, int64_t *values, size_t count) {
    const ethosu_output *out = &s->kernel->output;
    const uint8_t *table = s->memory[ETHOSU_INTERNAL] + out->table_start;
    int bytes = s->kernel->ofm.element_bytes;
    int64_t lowest = ethosu_values(out->table_input_bytes, out->table_signed, 0).min;
    for (size_t i = 0; i < count; i++) {
        int64_t index = values[i] - lowest;
        values[i] = out->table_input_bytes == 2 ? interpolate(table, index, bytes)
                                                : (int64_t)ethosu_read(table + index * bytes, bytes);
    }
}

void ethosu_finish_span(const step *s, const span *part) {
    const ethosu_kernel *k = s->kernel;
    size_t count = part->pixels * (size_t)k->size[AXIS_C];
    scale_span(s, part);
    /* Clamping first keeps the sum from overflowing. */
    int64_t zero_point = k->ofm.zero_point;
    int64_t min = ETD_MAX(k->output.min, INT64_MIN + UINT16_MAX) - zero_point;
    int64_t max = ETD_MIN(k->output.max, INT64_MAX - UINT16_MAX) - zero_point;
    for (size_t i = 0; i < count; i++)
        part->values[i] = ETD_MIN(ETD_MAX(part->values[i], min), max) + zero_point;
    if (k->output.table_input_bytes)
        look_up(s, part->values, count);
    ethosu_store_span(s, part);
}
