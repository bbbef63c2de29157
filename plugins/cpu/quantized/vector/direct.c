/* Any convolution, as a matrix product. Each task gathers its pixels' windows as rows of int16, less their
 * zero point, and multiplies them by int8 weights. Taps that are padding for a whole tile are skipped. */
#include "cpu/quantized/vector/tile.h"

enum { MOST_ROWS = 16 * TILE_ROWS, FEWEST_ROWS = 8 * TILE_ROWS, GATHERED_BYTES = 192 << 10 };

/* Along each axis, the taps [first, end) that fall inside the image. */
typedef struct live_taps {
    int64_t first[2], end[2];
} live_taps;

typedef struct gathered {
    live_taps taps[MOST_ROWS / TILE_ROWS];
    float scales[MOST_ROWS];
    _Alignas(64) int16_t rows[];
} gathered;

static int64_t depth_of(const qproduct *p) {
    return p->kernel[0] * p->kernel[1] * p->group_inputs;
}

/* Gathering writes whole vectors, so a row has one to spare. That also staggers the rows' cache sets. */
static int64_t pitch_of(const qproduct *p) {
    return (panels_of(depth_of(p)) + 1) * PANEL;
}

static size_t packed_bytes(const qproduct *p, size_t *pack_tasks) {
    *pack_tasks = (size_t)(p->groups * panels_of(p->group_outputs));
    return *pack_tasks * (size_t)even(depth_of(p)) * PANEL;
}

static void pack(void *context, size_t task, size_t thread) {
    (void)thread;
    const qproduct *p = context;
    int64_t depth = depth_of(p), panels = panels_of(p->group_outputs), first = (int64_t)task % panels * PANEL;
    int64_t row_bytes = etd_span(p->weight, 1, p->weight->rank);
    int8_t *panel = (int8_t *)p->packed + (int64_t)task * even(depth) * PANEL;
    for (int64_t output = 0; output < ETD_MIN(PANEL, p->group_outputs - first); output++) {
        int64_t channel = (int64_t)task / panels * p->group_outputs + first + output, k = 0;
        const uint8_t *row = (const uint8_t *)p->weight->data + channel * row_bytes;
        for (; p->packing == ETD_UNPACKED && k + 2 <= depth; k += 2)
            memcpy(panel + place_in_panel(k, output), row + k, 2);
        for (; k < depth; k++)
            panel[place_in_panel(k, output)] = (int8_t)(p->packing ? etd_unpack(row, p->packing, k) : row[k]);
    }
}

static void plan(qproduct *p, size_t threads) {
    int64_t rows = p->images * p->out_size[0] * p->out_size[1], row_bytes = pitch_of(p) * 2;
    int64_t most = ETD_MIN(ETD_MAX(GATHERED_BYTES / row_bytes, FEWEST_ROWS + TILE_ROWS), MOST_ROWS);
    double work = (double)rows * (double)(depth_of(p) + PANEL) * (double)(p->groups * p->group_outputs);
    qproduct_split(
        p, (qsplit){rows, p->groups * panels_of(p->group_outputs), TILE_ROWS, FEWEST_ROWS, most, work},
        threads);
    p->thread_scratch = sizeof(gathered) + (size_t)(p->row_block * row_bytes);
}

SIMD_INLINE int16_t *put_inputs(int16_t *to, const int8_t *from, int64_t count, uint16_t zero_point) {
    for (int64_t i = 0; i < count; i += PANEL)
        vs_store(to + i, vs_widen(from + i) - zero_point);
    return to + count;
}

SIMD_INLINE int16_t *put_zeros(int16_t *to, int64_t count) {
    for (int64_t i = 0; i < count; i += PANEL) {
        vs zeros = {0};
        SIMD_SETTLE(zeros); /* or this becomes a call of memset(), which is slower at these sizes */
        vs_store(to + i, zeros);
    }
    return to + count;
}

SIMD_INLINE void find_live_taps(const qproduct *p, int axis, int64_t origin, live_taps *taps) {
    int64_t step = p->dilation[axis], left = p->in_size[axis] - origin, count = p->kernel[axis];
    int64_t first = origin >= 0 ? 0 : step == 1 ? -origin : (step - 1 - origin) / step;
    int64_t end = left > (count - 1) * step ? count : step == 1 ? left : (left + step - 1) / step;
    taps->first[axis] = ETD_MIN(first, count);
    taps->end[axis] = ETD_MAX(end, taps->first[axis]);
}

static void widen_taps(live_taps *all, const live_taps *one) {
    for (int axis = 0; axis < 2; axis++) {
        all->first[axis] = ETD_MIN(all->first[axis], one->first[axis]);
        all->end[axis] = ETD_MAX(all->end[axis], one->end[axis]);
    }
}

SIMD_INLINE void gather_window(const qproduct *p, const int8_t *image, int64_t top, int64_t left,
                               const live_taps *taps, uint16_t zero_point, int16_t *to) {
    int64_t count = p->group_inputs, channels = p->groups * count, line = p->kernel[1] * count;
    int64_t live = taps->end[1] - taps->first[1], step = p->dilation[1] * channels;
    to = put_zeros(to, taps->first[0] * line);
    for (int64_t y = taps->first[0]; y < taps->end[0]; y++) {
        int64_t at = ((top + y * p->dilation[0]) * p->in_size[1] + left) * channels + taps->first[1] * step;
        to = put_zeros(to, taps->first[1] * count);
        if (live && step == count)
            to = put_inputs(to, image + at, live * count, zero_point);
        for (int64_t x = 0; step != count && x < live; x++)
            to = put_inputs(to, image + at + x * step, count, zero_point);
        to = put_zeros(to, (p->kernel[1] - taps->end[1]) * count);
    }
    put_zeros(to, (p->kernel[0] - taps->end[0]) * line);
}

static void gather(const qproduct *shared, qtask task, int64_t group, gathered *into) {
    const qproduct copy = *shared, *p = &copy; /* so that stores cannot alias it */
    int64_t width = p->out_size[1], pixels = p->out_size[0] * width, pitch = pitch_of(p);
    int64_t image = task.row / pixels, y = task.row % pixels / width, x = task.row % width;
    int64_t channels = p->groups * p->group_inputs, image_bytes = p->in_size[0] * p->in_size[1] * channels;
    bool pointwise = p->kernel[0] * p->kernel[1] == 1 && p->stride[0] * p->stride[1] == 1 &&
                     p->in_size[0] == p->out_size[0] && p->in_size[1] == width;
    const int8_t *input = p->input + group * p->group_inputs;
    for (int64_t row = 0; row < task.rows; row++) {
        uint16_t zero_point = (uint16_t)input_zero_point(p, image);
        live_taps taps = {{0, 0}, {1, 1}};
        if (pointwise) {
            put_inputs(into->rows + row * pitch, input + (task.row + row) * channels, p->group_inputs,
                       zero_point);
        } else {
            int64_t top = y * p->stride[0] - p->padding[0], left = x * p->stride[1] - p->padding[1];
            find_live_taps(p, 0, top, &taps);
            find_live_taps(p, 1, left, &taps);
            gather_window(p, input + image * image_bytes, top, left, &taps, zero_point,
                          into->rows + row * pitch);
        }
        if (row % TILE_ROWS == 0)
            into->taps[row / TILE_ROWS] = taps;
        else if (!pointwise)
            widen_taps(&into->taps[row / TILE_ROWS], &taps);
        into->scales[row] = input_scale(p, image);
        if (++x == width) {
            x = 0;
            image += ++y == p->out_size[0];
            y = y == p->out_size[0] ? 0 : y;
        }
    }
}

/* The stretches of a row that hold live taps. */
typedef struct stretches {
    int64_t first, length, step, count;
} stretches;

static stretches live_stretches(const qproduct *p, const live_taps *taps) {
    int64_t count = p->group_inputs, line = p->kernel[1] * count, lines = taps->end[0] - taps->first[0];
    int64_t first = taps->first[0] * line, live = taps->end[1] - taps->first[1];
    if (live == p->kernel[1] || count % 2)
        return (stretches){first - first % 2, lines * line + first % 2, 0, 1};
    return (stretches){first + taps->first[1] * count, live * count, line, lines};
}

SIMD_INLINE void sum_rows(int rows, const int16_t *a, int64_t pitch, const int8_t *panel, stretches live,
                          vi result[TILE_ROWS][2]) {
    vu sums[TILE_ROWS][2] = {0};
    for (int64_t i = 0, from = live.first; i < live.count; i++, from += live.step)
        multiply_tile(rows, false, a, pitch, panel, from, from + live.length, sums);
    SIMD_UNROLL
    for (int row = 0; row < rows; row++) {
        result[row][0] = (vi)sums[row][0];
        result[row][1] = (vi)sums[row][1];
    }
}

/* Apart from its caller, so that the sums get all the registers. */
__attribute__((noinline)) static void sum_tile(int64_t rows, const int16_t *a, int64_t pitch,
                                               const int8_t *panel, const stretches *live,
                                               vi result[TILE_ROWS][2]) {
    WITH_TILE_ROWS(rows, sum_rows, a, pitch, panel, *live, result);
}

static void run(void *context, size_t index, size_t thread) {
    const qproduct *p = context;
    int64_t panels = panels_of(p->group_outputs), pitch = pitch_of(p),
            panel_bytes = even(depth_of(p)) * PANEL;
    qtask task = qproduct_task(p, index, p->groups * panels);
    gathered *windows = (gathered *)(p->scratch + thread * p->thread_scratch);
    stretches live[MOST_ROWS / TILE_ROWS];
    for (int64_t panel = task.panel; panel < task.end_panel; panel++) {
        int64_t group = panel / panels, first = panel % panels * PANEL;
        if (panel == task.panel || first == 0) {
            gather(p, task, group, windows);
            for (int64_t tile = 0; tile * TILE_ROWS < task.rows; tile++)
                live[tile] = live_stretches(p, &windows->taps[tile]);
        }
        panel_output out = open_panel(p, group * p->group_outputs + first, p->group_outputs - first);
        const int8_t *weights = (const int8_t *)p->packed + panel * panel_bytes;
        for (int64_t row = 0, tile = 0; row < task.rows; row += TILE_ROWS, tile++) {
            vi sums[TILE_ROWS][2];
            int64_t rows = ETD_MIN(TILE_ROWS, task.rows - row);
            sum_tile(rows, windows->rows + row * pitch, pitch, weights, &live[tile], sums);
            for (int64_t i = 0; i < rows; i++)
                store_panel(&out, task.row + row + i, windows->scales[row + i], vf_from_ints(sums[i][0]),
                            vf_from_ints(sums[i][1]));
        }
    }
}

const qengine SIMD_NAME(qengine_direct) = {packed_bytes, pack, plan, run};
