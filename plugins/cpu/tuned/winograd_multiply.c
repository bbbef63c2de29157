/* The matrix products of Winograd's convolution. They are short, and all their pitches are constants, so they
 * have a leaner kernel than gemm_run(). */
#include "cpu/tuned/tile.h"
#include "cpu/tuned/winograd.h"

typedef const float *tile_kernel(const winograd_product *p, const float *input, float *sums,
                                 const float *upcoming, const float *next_input);

/* Returns how far it has fetched the upcoming weights. */
SIMD_INLINE const float *multiply_tile(int rows, const winograd_product *p, const float *input, float *out,
                                       const float *upcoming, const float *next_input) {
    vf sums[GEMM_ROWS * GEMM_VECTORS];
    SIMD_UNROLL
    for (int i = 0; i < rows * GEMM_VECTORS; i++)
        sums[i] = vf_all(0);
    if (p->accumulate) {
        SIMD_UNROLL
        for (int i = 0; i < rows * GEMM_VECTORS; i++)
            sums[i] = vf_load(out + i * SIMD_LANES);
    }
    SIMD_UNROLL
    for (int i = 0; i < GEMM_ROWS * GEMM_COLUMNS; i += LINE_FLOATS)
        __builtin_prefetch(out + rows * GEMM_COLUMNS + i);
    const float *a[GEMM_ROWS], *b = p->weights;
    SIMD_UNROLL
    for (int r = 0; r < rows; r++)
        a[r] = input + r * WINOGRAD_SLICE;
    int64_t k = 0, depth = p->depth, whole = depth & -TILE_STEPS, step = p->upcoming_step;
    SIMD_NO_UNROLL
    for (; k < whole; k += TILE_STEPS, upcoming += step, next_input += rows * TILE_STEPS) {
        __builtin_prefetch(upcoming);
        __builtin_prefetch(next_input);
        if (rows * TILE_STEPS > LINE_FLOATS)
            __builtin_prefetch(next_input + LINE_FLOATS);
        SIMD_UNROLL
        for (int i = 0; i < TILE_STEPS; i++, b += GEMM_COLUMNS)
            tile_step(rows, GEMM_VECTORS, sums, a, k + i, b);
    }
    SIMD_NO_UNROLL
    for (; k < depth; k++, b += GEMM_COLUMNS)
        tile_step(rows, GEMM_VECTORS, sums, a, k, b);
    SIMD_UNROLL
    for (int i = 0; i < rows * GEMM_VECTORS; i++)
        vf_store(out + i * SIMD_LANES, sums[i]);
    return upcoming;
}

#define KERNEL(rows)                                                                                \
    static const float *multiply_##rows(const winograd_product *p, const float *input, float *sums, \
                                        const float *upcoming, const float *next_input) {           \
        return multiply_tile(rows, p, input, sums, upcoming, next_input);                           \
    }
#define KERNEL_ROW(rows) [rows] = multiply_##rows,
EACH_TILE_HEIGHT(KERNEL)
static tile_kernel *const kernels[] = {EACH_TILE_HEIGHT(KERNEL_ROW)};

void winograd_multiply(winograd_product *p) {
    const float *input = p->input, *upcoming = p->upcoming;
    float *sums = p->sums;
    for (int64_t left = p->tiles, rows; left; left -= rows) {
        rows = gemm_tile_rows(left);
        upcoming = kernels[rows](p, input, sums, upcoming, input + WINOGRAD_INPUT_LEAD);
        input += rows * WINOGRAD_SLICE;
        sums += rows * GEMM_COLUMNS;
    }
    p->upcoming = upcoming;
}
