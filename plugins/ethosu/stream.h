/* A command stream, decoded: each operation with the registers that it depends on, and all of its accesses
 * checked against the regions' sizes. */
#ifndef ETHOSU_STREAM_H
#define ETHOSU_STREAM_H

#include <stdbool.h>

#include "commands.h"
#include "npu.h"

/* The NPU's own memories are numbered after the regions. */
enum {
    ETHOSU_INTERNAL = ETHOSU_REGIONS,
    ETHOSU_ACCUMULATORS, /* int64, in the order of the output */
    ETHOSU_CHAIN,        /* the U85 passes results to following elementwise operations in these */
    ETHOSU_MEMORIES = ETHOSU_CHAIN + 8,
};

enum {
    ETHOSU_MAX_COMMAND_BYTES = 16 << 20, /* the hardware's limit */
    ETHOSU_MAX_OPERATIONS = 1 << 20,
    ETHOSU_MAX_ELEMENTS = 1 << 27, /* of one operation's input, output or weights */
    ETHOSU_MAX_CORES = 4,
    ETHOSU_BRICK = 16,
    ETHOSU_SCALE_BYTES = 10,
};

enum { AXIS_Y, AXIS_X, AXIS_C };

/* A feature map, in up to four tiles: top left, top right, bottom left, bottom right. */
typedef struct ethosu_map {
    int64_t base[4];
    int64_t stride[3]; /* in bytes; along the channels, from brick to brick */
    int32_t size[3];   /* all zero if there is no such map */
    int32_t left_width, top_height[2];
    int32_t zero_point;
    int32_t scalar; /* stands for every element, if `is_scalar` */
    uint8_t memory, element_bytes;
    bool is_signed, is_scalar, in_bricks;
} ethosu_map;

typedef struct ethosu_interval {
    int64_t min, max;
} ethosu_interval;

/* The values of an integer type of up to four bytes, less a zero point. */
static inline ethosu_interval ethosu_values(int bytes, bool is_signed, int32_t zero_point) {
    int64_t count = INT64_C(1) << 8 * bytes;
    int64_t min = (is_signed ? -count / 2 : 0) - zero_point;
    return (ethosu_interval){min, min + count - 1};
}

static inline size_t ethosu_pixels(const int32_t *size) {
    return (size_t)size[AXIS_Y] * (size_t)size[AXIS_X];
}

static inline size_t ethosu_elements(const int32_t *size) {
    return ethosu_pixels(size) * (size_t)size[AXIS_C];
}

/* Numbered as on the U85. */
typedef enum ethosu_rounding {
    ROUND_DOUBLE,
    ROUND_NATURAL,
    ROUND_DOUBLE_ASYMMETRIC,
    ROUND_SYMMETRIC,
    ROUND_TOWARD_ZERO,
    ROUND_DOWN,
} ethosu_rounding;

typedef struct ethosu_scale {
    uint32_t multiplier;
    uint8_t shift, rounding;
    uint8_t double_round; /* the first of two roundings is at bit 31 less this */
} ethosu_scale;

/* One axis of the window that a convolution, pooling or resize slides over its input. */
typedef struct ethosu_window {
    int32_t taps, stride, dilation, padding;
    int32_t extent;  /* of the input, upscaled but not padded */
    int32_t divisor; /* resize: output i samples the input at (i * stride - padding) / divisor */
} ethosu_window;

typedef struct ethosu_range {
    uint64_t start, length;
} ethosu_range;

/* All that decides how weights are compressed and ordered. It has no padding, and compares as bytes. */
typedef struct ethosu_weight_layout {
    ethosu_range streams[ETHOSU_MAX_CORES];
    int32_t outputs, inputs;
    int32_t taps[2], stride[2], subkernel[2];
    int32_t block_depth, microblock_depth, cores;
    bool depthwise, kernel_first, wide_input, sparse;
    bool fast, unused[7];
} ethosu_weight_layout;

typedef enum ethosu_upscale { UPSCALE_NONE, UPSCALE_NEAREST, UPSCALE_ZEROS } ethosu_upscale;
typedef enum ethosu_start { START_RESET, START_KEPT, START_IFM2 } ethosu_start;

/* From accumulators to memory: bias and scale, zero point, clamp, lookup table, transposition. */
typedef struct ethosu_output {
    ethosu_scale scale;       /* with `per_channel`, only its rounding counts */
    ethosu_range channels[2]; /* biases and scales; two cores take alternate channels */
    int64_t min, max;
    int32_t table_start;
    uint8_t table_input_bytes; /* 0 if there is no table */
    uint8_t channel_memory, channel_streams, bias_bytes, multiplier_bytes;
    uint8_t axes[3];       /* the result's axis for each axis in memory */
    int16_t reversed_axis; /* or -1 */
    bool per_channel, table_signed;
} ethosu_output;

typedef struct ethosu_kernel {
    ethosu_map ifm, ifm2, ofm;
    int32_t size[3]; /* of the result */
    ethosu_window window[2];
    ethosu_scale ifm_scale, ifm2_scale;
    ethosu_output output;
    ethosu_weight_layout weights;
    uint8_t weight_memory, accumulator_bits, upscale, start;
    bool keeps_result; /* in the accumulators: there is no output */
    bool has_weights;
    bool divides; /* an average, by the number of inputs that are not padding */
} ethosu_kernel;

typedef struct ethosu_dma_side {
    int64_t base, stride[2]; /* from row to row, and from plane to plane */
    uint8_t memory;
    bool indexed; /* its rows are picked by the indices */
} ethosu_dma_side;

typedef struct ethosu_dma {
    ethosu_dma_side from, to, indices;
    int64_t length, rows, planes, max_index;
} ethosu_dma;

typedef struct ethosu_op {
    uint16_t code, mode;
    uint32_t offset; /* in the stream */
    union {
        ethosu_kernel kernel;
        ethosu_dma dma;
        size_t target; /* of a branch: an index among the operations */
    };
} ethosu_op;

typedef struct ethosu_stream {
    const ethosu_npu *npu;
    size_t n_ops; /* the last is the only NPU_OP_STOP */
    ethosu_op *ops;
    uint64_t extent[ETHOSU_MEMORIES]; /* how much of each memory is touched */
} ethosu_stream;

static inline bool ethosu_is_kernel(const ethosu_op *op) {
    return op->code >= NPU_OP_CONV && op->code <= NPU_OP_RESIZE;
}

/* `stream` must be freed even after a failure. */
etd_status ethosu_stream_decode(const ethosu_npu *npu, ethosu_bytes commands, const uint64_t *region_bytes,
                                ethosu_stream *stream, etd_error *err);
void ethosu_stream_free(ethosu_stream *stream);

#endif
