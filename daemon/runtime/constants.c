/* Freeing the source of weights that plugins have packed, and everything else in the files. */
#include <stdlib.h>
#include <sys/mman.h>

#include "common/pages.h"
#include "runtime/loaded.h"

typedef struct range {
    uintptr_t start, end;
} range;

typedef struct ranges {
    range *items; /* NULL while they are only counted */
    size_t count;
} ranges;

typedef void constant_visitor(etd_value *constant, ranges *kept);

static void visit_leaves(etd_value *v, constant_visitor *visit, ranges *kept) {
    for (size_t i = 0; i < etd_leaf_count(v); i++)
        if (etd_is_tensor(etd_leaf(v, i)) && etd_is_constant(etd_leaf(v, i)))
            visit(etd_leaf(v, i), kept);
}

static void each_constant(const etd_graph *graph, constant_visitor *visit, ranges *kept) {
    ETD_EACH_NODE (node, graph) {
        for (size_t i = 0; i < node->n_args; i++)
            visit_leaves(node->args[i], visit, kept);
        for (size_t i = 0; i < 2 && etd_node_info(node)->bodies[i]; i++)
            each_constant(etd_node_info(node)->bodies[i], visit, kept);
    }
    for (size_t i = 0; i < graph->n_outputs; i++)
        visit_leaves(graph->outputs[i], visit, kept);
    for (size_t i = 0; i < graph->n_carried; i++)
        visit_leaves(graph->carried[i].out, visit, kept);
}

static void hold(etd_value *constant, ranges *kept) {
    (void)kept;
    etd_value_info(constant)->holds++;
}

void etd_hold_constants(etd_program *program) {
    for (size_t i = 0; i < program->module.n_methods; i++)
        each_constant(program->module.methods[i], hold, NULL);
}

static void keep_bytes(ranges *kept, const void *data, size_t bytes) {
    if (kept->items)
        kept->items[kept->count] = (range){(uintptr_t)data, (uintptr_t)data + bytes};
    kept->count++;
}

static void keep(etd_value *constant, ranges *kept) {
    if (etd_value_info(constant)->holds)
        keep_bytes(kept, constant->tensor.data, etd_nbytes(&constant->tensor));
}

static void gather(const etd_module *module, ranges *kept) {
    kept->count = 0;
    for (size_t i = 0; i < module->n_methods; i++)
        each_constant(module->methods[i], keep, kept);
    for (size_t i = 0; i < module->n_states; i++)
        if (module->states[i].initial)
            keep_bytes(kept, module->states[i].initial, module->states[i].bytes);
}

static int by_start(const void *a, const void *b) {
    uintptr_t left = ((const range *)a)->start, right = ((const range *)b)->start;
    return (left > right) - (left < right);
}

/* Returns how many bytes stay. */
static size_t discard_gaps(void *data, size_t size, const ranges *kept) {
    uintptr_t start = (uintptr_t)data, at = start, end = start + size;
    size_t stay = size;
    /* Or the kernel would fill the gaps again, to make huge pages. */
    madvise(data, size, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < kept->count && kept->items[i].start < end; i++) {
        if (kept->items[i].start > at)
            stay -= etd_pages_discard((char *)data + (at - start), kept->items[i].start - at);
        at = ETD_MAX(at, kept->items[i].end);
    }
    return at < end ? stay - etd_pages_discard((char *)data + (at - start), end - at) : stay;
}

static bool is_kept(const etd_owned_data *buffer, const ranges *kept) {
    uintptr_t start = (uintptr_t)buffer->data;
    for (size_t i = 0; i < kept->count && kept->items[i].start <= start + buffer->bytes; i++)
        if (kept->items[i].start >= start)
            return true;
    return false;
}

etd_status etd_release_constants(etd_program *program, etd_error *err) {
    etd_module *module = &program->module;
    ranges kept = {0};
    gather(module, &kept);
    if (!(kept.items = calloc(kept.count + 1, sizeof *kept.items)))
        return etd_no_memory(err);
    gather(module, &kept);
    qsort(kept.items, kept.count, sizeof *kept.items, by_start);
    for (etd_owned_data *buffer = module->buffers; buffer; buffer = buffer->next)
        if (!is_kept(buffer, &kept))
            etd_module_release(module, buffer);
    program->constant_bytes = module->buffer_bytes;
    for (size_t i = 0; i < program->n_files; i++)
        program->constant_bytes += discard_gaps(program->files[i].data, program->files[i].size, &kept);
    free(kept.items);
    return ETD_OK;
}
