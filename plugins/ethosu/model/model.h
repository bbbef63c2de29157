/* A functional model of the Ethos-U55, U65 and U85: it computes what a command stream says, one operation
 * after another, and knows nothing of timing. It was written from Vela's register definitions and its
 * generators. Where those leave the arithmetic open, a comment that begins "Inferred" gives the rule and its
 * ground. */
#ifndef ETHOSU_MODEL_H
#define ETHOSU_MODEL_H

#include "../stream.h"
#include "etd_plugin.h"

/* Where the model's buffers lie in its workspace. */
typedef struct ethosu_workspace {
    size_t memory[ETHOSU_MEMORIES]; /* from ETHOSU_INTERNAL on */
    size_t own_bytes;               /* those come first, and take this much */
    size_t ifm, ifm2, matrix, channels;
    size_t threads, thread_bytes, patches; /* `patches` counts from the start of a thread's part */
    size_t bytes;
} ethosu_workspace;

typedef struct ethosu_weights {
    ethosu_weight_layout layout; /* its streams are ranges of the constants */
    const int16_t *values;
    struct ethosu_weights *next; /* in a hash chain, while compiling */
} ethosu_weights;

typedef struct ethosu_model {
    const etd_host *host;
    const ethosu_stream *stream;
    const ethosu_weights **weights; /* for each operation; NULL if it has none */
    ethosu_workspace workspace;
} ethosu_model;

/* Decompresses the weights. All memory comes from host->allocate(), and `stream` must outlast the model. */
etd_status ethosu_model_compile(const etd_host *host, const ethosu_stream *stream, const uint8_t *constants,
                                ethosu_model *model, etd_error *err);
/* Each region has the stream's extent at least. `workspace` has workspace.bytes, aligned to 64.
 * `deadline` is a time of etd_now_ns(). */
etd_status ethosu_model_run(const ethosu_model *model, uint8_t *const *regions, void *workspace,
                            uint64_t deadline, etd_error *err);

/* How many output pixels a thread computes at a time. */
size_t ethosu_span_pixels(const ethosu_op *op);

#endif
