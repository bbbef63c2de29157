#include "cpu/tuned/gemm.h"

#include "cpu/tuned/tile.h"

/* The product goes in stretches, and before each a few lines are fetched into the cache. */
typedef struct prefetcher {
    const float *next, *end; /* of the upcoming weights */
    int64_t stretch, burst;
} prefetcher;

/* `a_ahead` is how far the next tile's rows are; 0 if they are in the cache. */
SIMD_INLINE void multiply_tap(int rows, int vectors, vf *sums, const float *const *a, int64_t k,
                              int64_t depth, const float *b, int64_t b_pitch, int64_t a_ahead,
                              prefetcher *fetch) {
    int64_t end = k + depth, whole = k + (depth & -TILE_STEPS);
    while (k < whole) {
        if (a_ahead) {
            SIMD_UNROLL
            for (int r = 0; r < rows; r++)
                __builtin_prefetch(a[r] + k + a_ahead);
        }
        const float *line = fetch->next;
        if (line < fetch->end) {
            fetch->next += fetch->burst;
            do
                __builtin_prefetch(line, 0, 2);
            while ((line += LINE_FLOATS) < fetch->next);
        }
        int64_t stop = ETD_MIN(k + fetch->stretch, whole);
        SIMD_NO_UNROLL
        do {
            SIMD_UNROLL
            for (int i = 0; i < TILE_STEPS; i++, b += b_pitch)
                tile_step(rows, vectors, sums, a, k + i, b);
            k += TILE_STEPS;
        } while (k < stop);
    }
    SIMD_NO_UNROLL
    for (; k < end; k++, b += b_pitch)
        tile_step(rows, vectors, sums, a, k, b);
}

/* The end of a tile that has too few columns, or an activation that needs a call. */
static void finish_slowly(const gemm_pass *pass, const gemm_tile *tile, float *sums, int vectors) {
    int64_t width = vectors * SIMD_LANES, columns = ETD_MIN(pass->columns, width);
    if (pass->act.kind != ETD_ACT_NONE)
        activate(&pass->act, sums, sums, tile->rows * width);
    for (int r = 0; r < tile->rows; r++, sums += width) {
        float *c = pass->c + tile->row[r] * pass->c_pitch;
        for (int64_t i = 0; i < columns; i += SIMD_LANES)
            vf_store_first(c + i, vf_load(sums + i), columns - i);
    }
}

SIMD_INLINE void add_row(int vectors, vf *sums, const float *addend) {
    SIMD_UNROLL
    for (int v = 0; v < vectors; v++)
        sums[v] += vf_load(addend + v * SIMD_LANES);
}

SIMD_INLINE void finish_tile(int rows, int vectors, vf *sums, const gemm_pass *pass, const gemm_tile *tile) {
    if (pass->bias) {
        SIMD_UNROLL
        for (int r = 0; r < rows; r++)
            add_row(vectors, sums + r * vectors, pass->bias);
    }
    if (pass->addend) {
        SIMD_UNROLL
        for (int r = 0; r < rows; r++)
            add_row(vectors, sums + r * vectors, pass->addend + tile->row[r] * pass->addend_pitch);
    }
    if (pass->columns < vectors * SIMD_LANES || pass->act.kind > ETD_ACT_CLAMP) {
        float spilled[GEMM_ROWS * GEMM_COLUMNS];
        SIMD_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            vf_store(spilled + i * SIMD_LANES, sums[i]);
        finish_slowly(pass, tile, spilled, vectors);
        return;
    }
    if (pass->act.kind == ETD_ACT_CLAMP) {
        SIMD_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i] = vf_clamp(sums[i], pass->act.alpha, pass->act.beta);
    }
    SIMD_UNROLL
    for (int r = 0; r < rows; r++) {
        float *c = pass->c + tile->row[r] * pass->c_pitch;
        SIMD_UNROLL
        for (int v = 0; v < vectors; v++)
            vf_store(c + v * SIMD_LANES, sums[r * vectors + v]);
    }
}

SIMD_INLINE void prefetch_rows(int rows, int vectors, const float *base, const gemm_tile *tile,
                               int64_t pitch) {
    SIMD_UNROLL
    for (int r = 0; r < rows; r++) {
        SIMD_UNROLL
        for (int i = 0; i < vectors * SIMD_LANES; i += LINE_FLOATS)
            __builtin_prefetch(base + tile->row[r] * pitch + i);
    }
}

SIMD_INLINE void run_tile(int rows, int vectors, const gemm_pass *pass, const gemm_tile *tile,
                          int64_t a_ahead, prefetcher *fetch) {
    prefetch_rows(rows, vectors, pass->c, tile, pass->c_pitch);
    if (pass->addend && pass->addend != pass->c)
        prefetch_rows(rows, vectors, pass->addend, tile, pass->addend_pitch);
    const float *a[GEMM_ROWS];
    vf sums[GEMM_ROWS * GEMM_VECTORS];
    SIMD_UNROLL
    for (int r = 0; r < rows; r++)
        a[r] = pass->a + tile->a[r];
    SIMD_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = vf_all(0);

    int64_t depth = pass->depth, taps_x = tile->taps_x, tap_floats = depth * pass->b_pitch;
    if (pass->a_step_x == depth && pass->tap_step_x == 1) { /* A row of taps is one stretch of memory. */
        depth *= taps_x;
        taps_x = 1;
    }
    for (int64_t y = 0; y < tile->taps_y; y++) {
        for (int64_t x = 0; x < taps_x; x++) {
            int64_t tap = tile->first_tap + y * pass->tap_step_y + x * pass->tap_step_x;
            multiply_tap(rows, vectors, sums, a, y * pass->a_step_y + x * pass->a_step_x, depth,
                         pass->b + tap * tap_floats, pass->b_pitch, a_ahead, fetch);
        }
    }
    finish_tile(rows, vectors, sums, pass, tile);
}

typedef void tile_kernel(const gemm_pass *pass, const gemm_tile *tile, int64_t a_ahead, prefetcher *fetch);

#define KERNEL(name, rows, vectors)                                                        \
    static void name##_##rows(const gemm_pass *pass, const gemm_tile *tile, int64_t ahead, \
                              prefetcher *fetch) {                                         \
        run_tile(rows, vectors, pass, tile, ahead, fetch);                                 \
    }
#define KERNELS(rows) KERNEL(narrow, rows, GEMM_VECTORS / 2) KERNEL(wide, rows, GEMM_VECTORS)
#define KERNEL_ROW(rows) [rows] = {narrow_##rows, wide_##rows},

EACH_TILE_HEIGHT(KERNELS)

static tile_kernel *const kernels[GEMM_ROWS + 1][2] = {EACH_TILE_HEIGHT(KERNEL_ROW)};

static const int64_t LONG_STRETCH = 64;

static prefetcher plan_prefetch(const gemm_pass *pass, const gemm_tile *tiles, int64_t count) {
    prefetcher fetch = {pass->b, pass->b, pass->cold_a || count < 8 ? LINE_FLOATS : LONG_STRETCH};
    if (!pass->upcoming_floats)
        return fetch;
    int64_t steps = 1;
    for (int64_t i = 0; i < count; i++)
        steps += tiles[i].taps_y * tiles[i].taps_x * pass->depth;
    int64_t burst = pass->upcoming_floats * ETD_MIN(fetch.stretch, pass->depth) / steps;
    fetch.burst = round_up(ETD_MIN(burst + 1, LINE_FLOATS * GEMM_COLUMNS), LINE_FLOATS);
    fetch.next = pass->upcoming;
    fetch.end = pass->upcoming + pass->upcoming_floats;
    return fetch;
}

void gemm_run(const gemm_pass *pass, const gemm_tile *tiles, int64_t count) {
    prefetcher fetch = plan_prefetch(pass, tiles, count);
    if (pass->bias)
        __builtin_prefetch(pass->bias);
    bool wide = pass->columns > GEMM_COLUMNS / 2;
    for (int64_t i = 0; i < count; i++) {
        int64_t ahead = pass->cold_a && i + 1 < count ? tiles[i + 1].a[0] - tiles[i].a[0] : 0;
        kernels[tiles[i].rows][wide](pass, &tiles[i], ahead, &fetch);
    }
}

int64_t gemm_plain_tiles(gemm_tile *tiles, int64_t rows, int64_t pitch) {
    int64_t count = 0;
    for (int64_t row = 0; row < rows; count++) {
        gemm_tile *tile = &tiles[count];
        tile->first_tap = 0;
        tile->taps_y = tile->taps_x = 1;
        tile->rows = gemm_tile_rows(rows - row);
        for (int r = 0; r < tile->rows; r++, row++) {
            tile->a[r] = row * pitch;
            tile->row[r] = row;
        }
    }
    return count;
}
