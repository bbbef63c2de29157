/* The Ethos-U stream decoder and model, on streams written here and on damaged copies of Vela's. */
#include <stdio.h>
#include <string.h>

#include "../doubles/ethosu/execute.h"
#include "common/sizes.h"
#include "ethosu/model/step.h"
#include "ethosu/payload.h"
#include "unit.h"

#define SET(code, parameter) ((uint32_t)(code) | (uint32_t)(parameter) << 16)
#define STOP SET(NPU_OP_STOP, 0xffff)
#define WORDS(...) {__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__})
#define DMA(from_region, from, to_region, to, length)                                            \
    SET(NPU_DMA_SRC_REGION, from_region), NPU_DMA_SRC, from, SET(NPU_DMA_DST_REGION, to_region), \
        NPU_DMA_DST, to, NPU_DMA_LEN, length
/* One row of int8 in the scratch region, from byte 0 to byte 32. */
#define ROW(pixels)                                                                              \
    SET(NPU_MAP_REGION, 1), SET(NPU_MAP_REGION + NPU_OFM, 1), SET(NPU_OFM_WIDTH_M1, (pixels)-1), \
        SET(NPU_MAP_WIDTH0_M1, 999), SET(NPU_MAP_WIDTH0_M1 + NPU_OFM, 999), NPU_MAP_STRIDE_X, 1, \
        NPU_MAP_STRIDE_X + NPU_OFM, 1, NPU_MAP_BASE0 + NPU_OFM, 32, SET(NPU_IFM_PRECISION, 1),   \
        SET(NPU_OFM_PRECISION, 0x101), NPU_OFM_SCALE, 1, SET(NPU_ACTIVATION_MIN, 0xff80),        \
        SET(NPU_ACTIVATION_MAX, 127)
#define CONVOLUTION(region, length)                                                                    \
    ROW(1), SET(NPU_OFM_BLK_DEPTH_M1, 7), SET(NPU_WEIGHT_REGION, region), NPU_WEIGHT_BASE + 1, length, \
        NPU_OP_CONV

enum { REGION_BYTES = 64, MAX_WORDS = 48 };

typedef struct program {
    const char *npu;
    uint32_t words[MAX_WORDS];
    size_t bytes;
} program;

/* The constants are all ones, and the scratch region starts as 0, 1, 2, ... */
static etd_status run(const program *p, uint8_t *scratch, etd_error *err) {
    uint8_t constants[REGION_BYTES];
    memset(constants, 0xff, sizeof constants);
    for (int i = 0; i < REGION_BYTES; i++)
        scratch[i] = (uint8_t)i;
    uint8_t *regions[ETHOSU_REGIONS] = {constants, scratch};
    const uint64_t sizes[ETHOSU_REGIONS] = {REGION_BYTES, REGION_BYTES};
    ethosu_bytes commands = {(const uint8_t *)p->words, p->bytes};
    ethosu_stream stream;
    etd_status status = ethosu_stream_decode(ethosu_npu_named(p->npu), commands, sizes, &stream, err);
    bool loops = p->words[0] == NPU_OP_BRANCH;
    if (status == ETD_OK)
        status = execute_stream(&stream, regions, loops ? 1 : 100000, err);
    ethosu_stream_free(&stream);
    return status;
}

#define U55 "ethos-u55-128"
#define U65 "ethos-u65-256"
#define U85 "ethos-u85-256"

static const struct {
    program program;
    const char *message;
} refusals[] = {
    {{U55, WORDS(0x0004, STOP)}, "unknown command 0x0004 for ethos-u55-128 at byte 0"},
    {{U65, WORDS(NPU_OP_RESIZE, STOP)}, "unknown command 0x0007"},
    {{U85, WORDS(U55_IFM2_SCALAR, STOP)}, "unknown command 0x0181"},
    {{U55, WORDS(NPU_OP_IRQ)}, "must end with its only STOP"},
    {{U55, WORDS(STOP, STOP)}, "must end with its only STOP"},
    {{U55, WORDS(NPU_DMA_SRC, STOP)}, "must end with its only STOP"},
    {{U55, WORDS(DMA(0, 49, 1, 0, 16), NPU_OP_DMA_START, STOP)},
     "source, at bytes 49 to 65, lies outside region 0"},
    {{U55, WORDS(DMA(0, 0, 6, 0, 16), NPU_OP_DMA_START, STOP)}, "lies outside region 6, which has 0"},
    {{U55, WORDS(DMA(1, 0, 0, 0, 16), NPU_OP_DMA_START, STOP)}, "would overwrite the constants"},
    {{U85, WORDS(DMA(0, 0, 0x100, 2040, 16), NPU_OP_DMA_START, STOP)}, "outside the NPU's internal memory"},
    {{U55, WORDS(ROW(33), NPU_OP_POOL, STOP)}, "the output, at bytes 32 to 65, lies outside region 1"},
    {{U55, WORDS(ROW(2), SET(NPU_MAP_STRIDE_X, 0xff), UINT32_MAX, NPU_OP_POOL, STOP)},
     "an input, at bytes -1 to 1"},
    {{U55, WORDS(ROW(2), SET(NPU_MAP_WIDTH0_M1, 0), NPU_MAP_BASE0 + 1, 64, NPU_OP_POOL, STOP)},
     "bytes 64 to 65"},
    {{U55, WORDS(ROW(1), SET(NPU_OP_POOL, NPU_POOL_MIN), STOP)}, "unknown pooling mode 5"},
    {{U55, WORDS(ROW(1), SET(NPU_OP_ELEMENTWISE, NPU_DIV), STOP)}, "unknown elementwise mode 11"},
    {{U55, WORDS(ROW(1), SET(NPU_ACTIVATION, 3), NPU_OP_POOL, STOP)}, "activation function 3"},
    {{U55, WORDS(ROW(1), SET(NPU_OFM_PRECISION, 1), NPU_OP_POOL, STOP)}, "fewer scales than channels"},
    {{U55, WORDS(CONVOLUTION(0, 16), STOP)}, "weights are malformed or too few"},
    {{U55, WORDS(CONVOLUTION(0, 80), STOP)}, "a weight stream, at bytes 0 to 80"},
    {{U55, WORDS(CONVOLUTION(1, 16), STOP)}, "do not come from the constants"},
    {{U85,
      WORDS(DMA(0x801, 0, 1, 32, 1), SET(U85_DMA_IDX_REGION, 1), U85_DMA_IDX_MAX, 9, NPU_OP_DMA_START, STOP)},
     "index 50462976 is outside 0 to 9"},
    {{U85, WORDS(NPU_OP_BRANCH, 12, STOP)}, "the branch at byte 0 is malformed"},
    {{U85, WORDS(NPU_OP_BRANCH, 0, STOP)}, "timed out"},
};

START_TEST(refuses) {
    uint8_t scratch[REGION_BYTES];
    etd_error err = {0};
    ck_assert_int_ne(run(&refusals[_i].program, scratch, &err), ETD_OK);
    ck_assert_msg(strstr(err.text, refusals[_i].message), "%s", err.text);
}
END_TEST

/* What the exported fixtures do not reach. */
static const struct {
    program program;
    uint8_t output[4];
} results[] = {
    {{U55, WORDS(ROW(2), SET(NPU_OFM_HEIGHT_M1, 1), NPU_MAP_BASE0 + 2, 20, NPU_MAP_BASE0 + NPU_OFM + 2, 34,
                 NPU_OP_POOL, STOP)},
     {0, 1, 20, 21}},
    {{U55, WORDS(ROW(4), SET(NPU_MAP_WIDTH0_M1, 1), NPU_MAP_BASE0 + 1, 9, NPU_OP_POOL, STOP)}, {0, 1, 9, 10}},
    {{U55, WORDS(ROW(4), NPU_MAP_BASE0, 3, SET(NPU_MAP_STRIDE_X, 0xff), UINT32_MAX, NPU_OP_POOL, STOP)},
     {3, 2, 1, 0}},
    {{U55, WORDS(ROW(4), SET(NPU_IFM_ZERO_POINT, 2), SET(NPU_OFM_SCALE, 1), 5, SET(NPU_OFM_PRECISION, 0x4101),
                 SET(NPU_OP_ELEMENTWISE, NPU_LRELU), STOP)},
     {(uint8_t)-5, (uint8_t)-2, 0, 1}},
    {{U65, WORDS(DMA(1, 5, 0x201, 32, 1), SET(NPU_DMA_SIZE0, 2), U55_DMA_SKIP0, 2, NPU_OP_DMA_START, STOP)},
     {5, 33, 34, 6}},
};

START_TEST(computes) {
    uint8_t scratch[REGION_BYTES];
    etd_error err = {0};
    ck_assert_msg(run(&results[_i].program, scratch, &err) == ETD_OK, "%s", err.text);
    ck_assert_mem_eq(scratch + 32, results[_i].output, 4);
}
END_TEST

/* 2.5, -2.5, 2.25 and -2.75; then 0.375 and -0.625, which a first rounding to quarters takes to halves. */
static const int64_t eighths[] = {20, -20, 18, -22, 3, -5};
static const int64_t rounded[][6] = {
    [ROUND_DOUBLE] = {3, -3, 2, -3, 1, -1},           [ROUND_NATURAL] = {3, -2, 2, -3, 0, -1},
    [ROUND_DOUBLE_ASYMMETRIC] = {3, -2, 2, -3, 1, 0}, [ROUND_SYMMETRIC] = {3, -3, 2, -3, 0, -1},
    [ROUND_TOWARD_ZERO] = {2, -2, 2, -2, 0, 0},       [ROUND_DOWN] = {2, -3, 2, -3, 0, -1},
};

START_TEST(rounds) {
    ethosu_scale eighth = {.multiplier = 1 << 30, .shift = 33, .rounding = (uint8_t)_i};
    for (int i = 0; i < ROWS(eighths); i++)
        ck_assert_int_eq(apply_scale(eighths[i], eighth), rounded[_i][i]);
}
END_TEST

static const void *no_named_data(const etd_host *host, const char *key, size_t *size) {
    (void)host, (void)key;
    *size = 0;
    return NULL;
}

/* Each region has exactly its size, so that a sanitizer sees any stray access. */
static etd_status run_payload(ethosu_bytes bytes, int timeout_ms, etd_error *err) {
    enum { MODEST = 1 << 20 };
    etd_arena arena = {0};
    serial_host serial = serial_host_on(&arena);
    serial.host.named_data = no_named_data;
    ethosu_payload payload;
    ethosu_stream stream = {0};
    uint8_t *regions[ETHOSU_REGIONS] = {0};
    etd_status status = ethosu_payload_read(&serial.host, bytes, &payload, err);
    for (int region = ETHOSU_SCRATCH; status == ETD_OK && region < ETHOSU_REGIONS; region++)
        payload.region_bytes[region] = ETD_MIN(payload.region_bytes[region], MODEST);
    if (status == ETD_OK)
        status = ethosu_stream_decode(payload.npu, payload.commands, payload.region_bytes, &stream, err);
    if (status == ETD_OK) {
        for (int region = 0; region < ETHOSU_REGIONS; region++) {
            regions[region] = calloc(ETD_MAX(stream.extent[region], 1), 1);
            ck_assert_ptr_nonnull(regions[region]);
        }
        memcpy(regions[ETHOSU_CONSTANTS], payload.constants.data, stream.extent[ETHOSU_CONSTANTS]);
        status = execute_stream(&stream, regions, timeout_ms, err);
    }
    for (int region = 0; region < ETHOSU_REGIONS; region++)
        free(regions[region]);
    ethosu_stream_free(&stream);
    etd_arena_free(&arena);
    return status;
}

static const char *const fixtures[] = {"convolutions-u65-512", "convolutions-u85-2048", "windows-u55-128",
                                       "arithmetic-u85-512",   "only-u85-256",          "gather-u85-256"};

START_TEST(survives_damage) {
    /* Damage can make a loop endless, and then only the time limit stops it. */
    enum { MAX_FILE = 1 << 18, TRIALS = 200, WHOLE_MS = 100000, DAMAGED_MS = 200 };
    static uint8_t file[MAX_FILE];
    char path[4096];
    snprintf(path, sizeof path, FIXTURES "/ethosu/%s/model.pte", fixtures[_i]);
    FILE *stream = fopen(path, "rb");
    ck_assert_ptr_nonnull(stream);
    size_t size = fread(file, 1, sizeof file, stream);
    fclose(stream);
    uint8_t *start = memmem(file, size, "vela_bin_stream", 15);
    uint8_t *end = memmem(file, size, "vela_end_stream", 15);
    ck_assert(start && end);
    ethosu_bytes bytes = {start, (size_t)(end - start) + 32};
    etd_error err = {0};
    ck_assert_msg(run_payload(bytes, WHOLE_MS, &err) == ETD_OK, "%s", err.text);
    for (size_t cut = 0; cut < bytes.size; cut += 97)
        ck_assert_int_eq(run_payload((ethosu_bytes){start, cut}, DAMAGED_MS, &err), ETD_E_PROGRAM);

    size_t commands_end = 64 + ethosu_read(start + 48, 4);
    uint64_t seed = 1;
    int refused = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        uint8_t *byte = start + (seed >> 33) % ETD_MAX(trial % 4 ? commands_end : bytes.size, 1);
        uint8_t bit = (uint8_t)(1 << (seed >> 30 & 7));
        *byte ^= bit;
        refused += run_payload(bytes, DAMAGED_MS, &err) == ETD_E_PROGRAM;
        *byte ^= bit;
    }
    ck_assert_int_gt(refused, TRIALS / 4);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("ethosu");
    TCase *all = tcase_create("all");
    tcase_set_timeout(all, 120);
    tcase_add_loop_test(all, refuses, 0, ROWS(refusals));
    tcase_add_loop_test(all, computes, 0, ROWS(results));
    tcase_add_loop_test(all, rounds, 0, ROWS(rounded));
    tcase_add_loop_test(all, survives_damage, 0, ROWS(fixtures));
    suite_add_tcase(suite, all);
    return suite;
}
