/* Readies a stream for the model: finds and decompresses each set of weights once, and plans the workspace.
 */
#include <string.h>

#include "model.h"
#include "step.h"
#include "weights.h"

enum { MAX_COPIES = 128, BUCKETS = 1021, SPAN_ELEMENTS = 2048, MAX_ALL_WEIGHTS = 1 << 30 };

/* No stream of weights is denser than this: a bit stands for eight zeros at most. */
enum { MAX_WEIGHTS_PER_BYTE = 64 };

typedef struct compiler {
    const etd_host *host;
    const ethosu_npu *npu;
    const uint8_t *constants;
    etd_error *err;
    size_t n_copies, all_weights;
    const ethosu_dma
        *copies[MAX_COPIES]; /* of constants into other regions, not yet overwritten; oldest first */
    ethosu_weights *buckets[BUCKETS];
} compiler;

/* Vela often has weights copied into faster memory before their use. */
static void note_copy(compiler *c, const ethosu_dma *dma) {
    if (dma->from.memory != ETHOSU_CONSTANTS || dma->rows * dma->planes > 1 || dma->from.indexed ||
        dma->to.indexed)
        return;
    size_t kept = 0;
    for (size_t i = c->n_copies == MAX_COPIES; i < c->n_copies; i++) {
        const ethosu_dma *old = c->copies[i];
        if (old->to.memory != dma->to.memory || old->to.base < dma->to.base ||
            old->to.base + old->length > dma->to.base + dma->length)
            c->copies[kept++] = old;
    }
    c->copies[kept] = dma;
    c->n_copies = kept + 1;
}

/* The model checks, as it runs, that the copy is still there. */
static etd_status trace_to_constants(const compiler *c, int memory, ethosu_range *range) {
    if (memory == ETHOSU_CONSTANTS || !range->length)
        return ETD_OK;
    for (size_t i = c->n_copies; i-- > 0;) {
        const ethosu_dma *dma = c->copies[i];
        uint64_t offset = range->start - (uint64_t)dma->to.base;
        if (dma->to.memory == memory && etd_within(offset, range->length, (uint64_t)dma->length)) {
            range->start = (uint64_t)dma->from.base + offset;
            return ETD_OK;
        }
    }
    return etd_fail(c->err, ETD_E_UNSUPPORTED, "the compressed weights do not come from the constants");
}

static etd_status unpack(compiler *c, const ethosu_kernel *k, ethosu_weights *weights) {
    const ethosu_weight_layout *l = &weights->layout;
    uint64_t bytes = 0;
    for (int core = 0; core < ETHOSU_MAX_CORES; core++)
        bytes += l->streams[core].length;
    if ((uint64_t)l->outputs * (uint64_t)l->inputs * ethosu_pixels(l->taps) > bytes * MAX_WEIGHTS_PER_BYTE)
        return etd_fail(c->err, ETD_E_PROGRAM, "the compressed weights are too few");
    c->all_weights += weight_count(k);
    if (c->all_weights > MAX_ALL_WEIGHTS)
        return etd_fail(c->err, ETD_E_LIMIT, "the stream has more than %d weights", MAX_ALL_WEIGHTS);
    int16_t *values = c->host->allocate(c->host, weight_count(k) * sizeof *values);
    if (!values)
        return etd_no_memory(c->err);
    weights->values = values;
    return ethosu_weights_unpack(c->npu, k, l, c->constants, values, c->err);
}

static etd_status find_weights(compiler *c, const ethosu_kernel *k, const ethosu_weights **found) {
    ethosu_weight_layout layout = k->weights;
    for (int core = 0; core < ETHOSU_MAX_CORES; core++)
        ETD_TRY(trace_to_constants(c, k->weight_memory, &layout.streams[core]));
    ethosu_weights **bucket = &c->buckets[layout.streams[0].start % BUCKETS];
    for (*found = *bucket; *found; *found = (*found)->next)
        if (!memcmp(&(*found)->layout, &layout, sizeof layout))
            return ETD_OK;
    ethosu_weights *weights = c->host->allocate(c->host, sizeof *weights);
    if (!weights)
        return etd_no_memory(c->err);
    *weights = (ethosu_weights){.layout = layout, .next = *bucket};
    *found = *bucket = weights;
    return unpack(c, k, weights);
}

size_t ethosu_span_pixels(const ethosu_op *op) {
    return op->code == NPU_OP_CONV ? CONVOLUTION_SPAN
                                   : etd_divide_up(SPAN_ELEMENTS, (size_t)op->kernel.size[AXIS_C]);
}

static void need(uint64_t *most, uint64_t count, size_t size) {
    *most = ETD_MAX(*most, count * size);
}

static size_t reserve(uint64_t *total, uint64_t bytes) {
    uint64_t start = *total;
    *total += (bytes + 63) / 64 * 64;
    return (size_t)start;
}

static etd_status plan_workspace(const ethosu_stream *stream, size_t threads, ethosu_workspace *w,
                                 etd_error *err) {
    struct {
        uint64_t ifm, ifm2, matrix, channels, values, patches;
    } most = {0};
    for (const ethosu_op *op = stream->ops; op < stream->ops + stream->n_ops; op++) {
        if (!ethosu_is_kernel(op))
            continue;
        const ethosu_kernel *k = &op->kernel;
        need(&most.ifm, ethosu_elements(k->ifm.size), sizeof(int32_t));
        need(&most.ifm2, k->start == START_IFM2 ? 0 : ethosu_elements(k->ifm2.size), sizeof(int32_t));
        need(&most.channels, (size_t)k->size[AXIS_C], sizeof(channel_scale));
        need(&most.values, ethosu_span_pixels(op) * (size_t)k->size[AXIS_C], sizeof(int64_t));
        if (op->code == NPU_OP_CONV) {
            need(&most.matrix, k->has_weights ? 0 : weight_count(k), sizeof(int16_t));
            need(&most.patches, weight_row_length(k), CONVOLUTION_SPAN * sizeof(int16_t));
        }
    }
    uint64_t total = 0;
    for (int memory = ETHOSU_INTERNAL; memory < ETHOSU_MEMORIES; memory++)
        w->memory[memory] = reserve(&total, stream->extent[memory]);
    w->own_bytes = (size_t)total;
    w->ifm = reserve(&total, most.ifm);
    w->ifm2 = reserve(&total, most.ifm2);
    w->matrix = reserve(&total, most.matrix);
    w->channels = reserve(&total, most.channels);
    uint64_t thread_bytes = 0;
    reserve(&thread_bytes, most.values);
    w->patches = reserve(&thread_bytes, most.patches);
    w->thread_bytes = (size_t)thread_bytes;
    w->threads = reserve(&total, threads * thread_bytes);
    if (total > INT32_MAX)
        return etd_fail(err, ETD_E_LIMIT, "the Ethos-U model would need more than 2 GiB of workspace");
    w->bytes = (size_t)total;
    return ETD_OK;
}

etd_status ethosu_model_compile(const etd_host *host, const ethosu_stream *stream, const uint8_t *constants,
                                ethosu_model *model, etd_error *err) {
    *model = (ethosu_model){.host = host, .stream = stream};
    ETD_TRY(plan_workspace(stream, host->threads, &model->workspace, err));
    model->weights = host->allocate(host, stream->n_ops * sizeof(const ethosu_weights *));
    if (!model->weights)
        return etd_no_memory(err);
    compiler c = {.host = host, .npu = stream->npu, .constants = constants, .err = err};
    for (size_t i = 0; i < stream->n_ops; i++) {
        const ethosu_op *op = &stream->ops[i];
        if (op->code == NPU_OP_DMA_START)
            note_copy(&c, &op->dma);
        else if (ethosu_is_kernel(op) && op->kernel.has_weights &&
                 find_weights(&c, &op->kernel, &model->weights[i]) != ETD_OK)
            return etd_wrap(err, "Ethos-U command at byte %u", op->offset);
    }
    return ETD_OK;
}
