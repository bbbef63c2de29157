/* Weights are stored in the order in which the NPU's multipliers consume them: by blocks of output and input
 * channels, by subkernels, then by microblocks, each padded with zeros to its full size. */
#include "weights.h"

#include <stdlib.h>

#include "weight_reader.h"

typedef struct walk {
    const ethosu_weight_layout *layout;
    weight_reader *reader;
    int16_t *weights;
    size_t output_stride, tap_stride;
    int core;
    int input_block, input_microblock, taps_rounding; /* the traversal's constants */
    int depthwise_gap;

    /* The block that is being read. */
    int output, outputs, input, inputs;
    int first_tap[2], taps[2];
} walk;

static void skip(walk *w, int count) {
    weight_reader_take(w->reader, count, 0, NULL);
}

/* Reads the weights from `count` neighbouring inputs to one output, at a tap of the subkernel. */
static void take(walk *w, int output, int y, int x, int input, int count) {
    const ethosu_weight_layout *l = w->layout;
    if (output >= l->outputs || y >= w->taps[AXIS_Y] || input >= l->inputs) {
        skip(w, count);
        return;
    }
    size_t tap =
        (size_t)(w->first_tap[AXIS_Y] + y) * (size_t)l->taps[AXIS_X] + (size_t)(w->first_tap[AXIS_X] + x);
    int16_t *to = w->weights + (size_t)output * w->output_stride + tap * w->tap_stride + input;
    weight_reader_take(w->reader, count, l->inputs - input, to);
}

static int padded_taps(const walk *w) {
    return (int)etd_round_up((size_t)w->taps[AXIS_Y] * (size_t)w->taps[AXIS_X], (size_t)w->taps_rounding);
}

/* Visits the subkernels of a block, with `outer` as the slower axis. */
static void each_subkernel(walk *w, int outer, void (*visit)(walk *)) {
    const ethosu_weight_layout *l = w->layout;
    int inner = 1 - outer;
    int *first = w->first_tap;
    for (first[outer] = 0; first[outer] < l->taps[outer]; first[outer] += l->subkernel[outer]) {
        for (first[inner] = 0; first[inner] < l->taps[inner] && !w->reader->failed;
             first[inner] += l->subkernel[inner]) {
            for (int axis = AXIS_Y; axis <= AXIS_X; axis++)
                w->taps[axis] = ETD_MIN(l->subkernel[axis], l->taps[axis] - first[axis]);
            visit(w);
        }
    }
}

/* On the U55 and U65 two cores have alternate output channels, and `output` counts one core's. */
static void u55_microblock(walk *w, int output, int tap, int input) {
    const ethosu_weight_layout *l = w->layout;
    for (int o = output; o < output + l->microblock_depth; o++)
        take(w, o * l->cores + w->core, tap / w->taps[AXIS_X], tap % w->taps[AXIS_X], input,
             w->input_microblock);
}

static void u55_subkernel(walk *w) {
    const ethosu_weight_layout *l = w->layout;
    int step = w->input_microblock;
    int outer_inputs = l->kernel_first ? w->inputs : 1;
    int inner_inputs = l->kernel_first ? 1 : w->input_block;
    int taps = padded_taps(w);
    for (int outer = 0; outer < outer_inputs; outer += step)
        for (int output = 0; output < w->outputs; output += l->microblock_depth)
            for (int tap = 0; tap < taps; tap++)
                for (int inner = 0; inner < inner_inputs; inner += step)
                    u55_microblock(w, w->output + output, tap, w->input + outer + inner);
}

static void u55_walk(walk *w) {
    const ethosu_weight_layout *l = w->layout;
    w->input_block = l->kernel_first || l->wide_input ? 16 : 32;
    w->input_microblock = 8;
    w->taps_rounding = 1;
    if (l->kernel_first)
        w->taps_rounding = l->wide_input ? 2 : 4;
    if (l->depthwise) {
        w->input_block = w->input_microblock = 1;
        w->taps_rounding = 4;
    }
    int outputs = (l->outputs + l->cores - 1 - w->core) / l->cores;
    int block = (l->block_depth + l->cores - 1 - w->core) / l->cores;
    for (w->output = 0; w->output < outputs && !w->reader->failed; w->output += block) {
        w->outputs = ETD_MIN(block, outputs - w->output);
        for (w->input = 0; w->input < l->inputs; w->input += w->input_block) {
            w->inputs = ETD_MIN(w->input_block, l->inputs - w->input);
            each_subkernel(w, AXIS_Y, u55_subkernel);
        }
    }
}

/* The U85's cores take turns at a microblock's output channels, four at a time. */
static void u85_tap(walk *w, int output, int y, int x, int input) {
    const ethosu_weight_layout *l = w->layout;
    int step = ETD_MIN(l->sparse ? 16 : 8, w->input_microblock);
    for (int inner = 0; inner < w->input_microblock; inner += step)
        for (int group = 4 * w->core; group < l->microblock_depth; group += 4 * l->cores)
            for (int o = 0; o < 4; o++)
                take(w, output + group + o, y, x, input + inner, step);
}

/* Taps that meet the same inputs as the window strides come together, in rows of alternating direction. */
static void u85_microblock(walk *w, int output, int input) {
    const ethosu_weight_layout *l = w->layout;
    int stride_y = l->kernel_first || l->depthwise ? l->stride[AXIS_Y] : 1;
    int stride_x = l->kernel_first || l->depthwise ? l->stride[AXIS_X] : 1;
    int tap_size = w->input_microblock * l->microblock_depth / l->cores;
    int left = padded_taps(w);
    for (int phase = 0; phase < stride_y * stride_x; phase++) {
        int first_x = phase % stride_x;
        int width = (w->taps[AXIS_X] + stride_x - 1 - first_x) / stride_x;
        bool backward = false;
        for (int y = phase / stride_x; y < w->taps[AXIS_Y]; y += stride_y, backward = !backward) {
            for (int i = 0; i < width; i++) {
                u85_tap(w, output, y, first_x + (backward ? width - 1 - i : i) * stride_x, input);
                if (--left % w->taps_rounding == 0)
                    skip(w, w->depthwise_gap * tap_size);
            }
        }
    }
    if (left)
        skip(w, (left + w->depthwise_gap) * tap_size);
}

static void u85_subkernel(walk *w) {
    for (int input = 0; input < w->inputs; input += w->input_microblock)
        for (int output = 0; output < w->outputs; output += w->layout->microblock_depth)
            u85_microblock(w, w->output + output, w->input + input);
}

static void u85_choose_traversal(walk *w, int macs) {
    const ethosu_weight_layout *l = w->layout;
    if (l->depthwise) {
        w->input_block = w->input_microblock = 1;
        w->taps_rounding = 10;
        if (l->wide_input || macs > 256)
            w->depthwise_gap = macs <= 512 ? 2 : 6;
    } else if (l->kernel_first) {
        w->input_block = 16;
        w->input_microblock = l->wide_input && !l->sparse ? 8 : 16;
        w->taps_rounding = l->wide_input || l->sparse ? 10 : 5;
    } else {
        w->input_block = l->sparse && !l->wide_input ? 128 : 64;
        if (macs <= 256 && l->microblock_depth == 16 && !l->sparse)
            w->input_block = 32;
        w->input_microblock = w->input_block;
        w->taps_rounding = 1;
    }
}

/* Each block of outputs goes through the inputs in the opposite direction to the one before. */
static void u85_walk(walk *w) {
    const ethosu_weight_layout *l = w->layout;
    int blocks = (l->inputs + w->input_block - 1) / w->input_block;
    bool backward = false;
    for (w->output = 0; w->output < l->outputs && !w->reader->failed; w->output += l->block_depth) {
        w->outputs = ETD_MIN(l->block_depth, l->outputs - w->output);
        for (int block = 0; block < blocks; block++) {
            w->input = (backward ? blocks - 1 - block : block) * w->input_block;
            w->inputs = ETD_MIN(w->input_block, l->inputs - w->input);
            each_subkernel(w, AXIS_X, u85_subkernel);
        }
        backward = !backward;
    }
}

static void walk_core(walk *w, const ethosu_npu *npu, const uint8_t *constants) {
    const ethosu_weight_layout *l = w->layout;
    ethosu_range range = l->streams[l->fast ? 0 : w->core];
    ethosu_bytes bytes = {constants + range.start, range.length};
    weight_reader_start(w->reader, bytes);
    if (npu->product != ETHOSU_U85) {
        u55_walk(w);
        return;
    }
    u85_choose_traversal(w, npu->macs);
    if (l->fast) {
        int block = l->microblock_depth * w->input_microblock * w->taps_rounding / l->cores;
        weight_reader_start_fast(w->reader, bytes, (size_t)block, (size_t)w->core, (size_t)l->cores);
    }
    u85_walk(w);
}

etd_status ethosu_weights_unpack(const ethosu_npu *npu, const ethosu_kernel *k,
                                 const ethosu_weight_layout *layout, const uint8_t *constants,
                                 int16_t *weights, etd_error *err) {
    walk w = {
        .layout = layout,
        .reader = malloc(sizeof *w.reader),
        .output_stride = layout->depthwise ? 1 : weight_row_length(k),
        .tap_stride = (size_t)k->ifm.size[AXIS_C],
    };
    if (!w.reader)
        return etd_no_memory(err);
    w.weights = weights;
    bool failed = false;
    for (w.core = 0; w.core < layout->cores && !failed; w.core++) {
        walk_core(&w, npu, constants);
        failed = w.reader->failed;
    }
    free(w.reader);
    return failed ? etd_fail(err, ETD_E_PROGRAM, "the compressed weights are malformed or too few") : ETD_OK;
}
