/* Sampling an image or a volume at the points of a grid. */
#include <math.h>

#include "cpu/general/staged.h"

enum { MOST_TAPS = 4 * 4 * 4 };
enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };

typedef struct sampling {
    int64_t interpolation, padding;
    bool align_corners;
} sampling;

/* Brings a coordinate inside the input, unless the padding is zeros. */
static double padded(const sampling *s, double x, double size) {
    if (s->padding == REFLECTION) {
        double low = s->align_corners ? 0 : -0.5, span = s->align_corners ? size - 1 : size;
        double along = span > 0 ? fmod(fabs(x - low), 2 * span) : 0;
        x = low + (along > span ? 2 * span - along : along);
    }
    return s->padding == ZEROS ? x : fmin(fmax(x, 0), size - 1);
}

static double cubic_weight(double x) {
    return x <= 1 ? (1.25 * x - 2.25) * x * x + 1 : ((-0.75 * x + 3.75) * x - 6) * x + 3;
}

typedef struct tap {
    int64_t at;
    double weight;
} tap;

/* The places of one axis that a point draws on. Those outside are left out. */
static int axis_taps(const sampling *s, etd_dtype lanes, double point, double size, tap *taps) {
    double x = cpu_round_to(lanes, point + 1);
    x = cpu_round_to(lanes, s->align_corners ? x * (size - 1) / 2 : (x * size - 1) / 2);
    x = s->interpolation == BICUBIC ? x : padded(s, x, size);
    int width = s->interpolation == NEAREST ? 1 : s->interpolation == BILINEAR ? 2 : 4, count = 0;
    double first = width == 1 ? nearbyint(x) : floor(x) - (width == 4);
    for (int i = 0; i < width; i++) {
        double distance = fabs(first + i - x), at = width == 4 ? padded(s, first + i, size) : first + i;
        if (at >= 0 && at < size)
            taps[count++] = (tap){(int64_t)at, width == 1   ? 1
                                               : width == 2 ? 1 - distance
                                                            : cubic_weight(distance)};
    }
    return count;
}

static void sample_point(const cpu_job *job, int64_t point, void *work) {
    (void)work;
    const etd_tensor *in = &job->in[0];
    const sampling s = {etd_arg_int(job->node, 2), etd_arg_int(job->node, 3), etd_arg_bool(job->node, 4)};
    int axes = in->rank - 2, count = 1;
    tap taps[MOST_TAPS];
    taps[0] = (tap){0, 1};
    for (int i = 0; i < axes; i++) {
        int axis = in->rank - 1 - i;
        tap own[4];
        int width =
            axis_taps(&s, job->lanes, cpu_get(&job->in[1], point * axes + i), (double)in->shape[axis], own);
        for (int k = count * width - 1; k >= 0; k--)
            taps[k] = (tap){taps[k / width].at + own[k % width].at * in->strides[axis],
                            taps[k / width].weight * own[k % width].weight};
        count *= width;
    }
    int64_t image = point / job->length;
    for (int64_t plane = image * in->shape[1]; plane < (image + 1) * in->shape[1]; plane++) {
        double sum = 0;
        for (int k = 0; k < count; k++)
            sum += taps[k].weight * cpu_get(in, plane * in->strides[1] + taps[k].at);
        cpu_set(&job->out[0], plane * job->length + point % job->length, sum);
    }
}

static etd_status plan_points(cpu_job *job, etd_error *err) {
    (void)err;
    const etd_tensor *out = &job->out[0];
    job->length = etd_span(out, 2, out->rank);
    job->items = out->shape[0] * job->length;
    job->cost = 100 + 8 * (double)out->shape[1];
    return ETD_OK;
}

const cpu_kernel cpu_grid_kernels[] = {
    CPU_STAGED("grid_sampler_2d", CPU_FLOAT_LANES, sample_point, plan_points),
    CPU_STAGED("grid_sampler_3d", CPU_FLOAT_LANES, sample_point, plan_points),
    {NULL},
};
