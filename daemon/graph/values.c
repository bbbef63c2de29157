/* The builder's values: constants, and those that a node or a caller will fill. */
#include "graph/builder.h"

#include <stdarg.h>
#include <stdio.h>

void *etd_build_fail(etd_builder *b, etd_status code, const char *format, ...) {
    if (b->status != ETD_OK)
        return NULL;
    char text[sizeof b->err->text];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    b->status = etd_fail(b->err, code, "%s", text);
    return NULL;
}

void *etd_build_alloc(etd_builder *b, size_t count, size_t size) {
    if (b->status != ETD_OK)
        return NULL;
    void *memory = etd_arena_alloc(&b->graph->module->arena, count, size);
    return memory ? memory : etd_build_fail(b, ETD_E_MEMORY, "out of memory for the graph");
}

static etd_value *new_value(etd_builder *b, etd_value value) {
    etd_value_record *record = etd_build_alloc(b, 1, sizeof *record);
    if (!record)
        return NULL;
    record->value = value;
    record->value.id = b->graph->module->n_values++;
    record->graph = etd_is_constant(&value) ? NULL : b->graph;
    return &record->value;
}

etd_value *etd_none(etd_builder *b) {
    return new_value(b, (etd_value){ETD_KIND_NONE, ETD_VALUE_CONSTANT});
}

etd_value *etd_bool(etd_builder *b, bool value) {
    return new_value(b, (etd_value){ETD_KIND_BOOL, ETD_VALUE_CONSTANT, .boolean = value});
}

etd_value *etd_int(etd_builder *b, int64_t value) {
    return new_value(b, (etd_value){ETD_KIND_INT, ETD_VALUE_CONSTANT, .integer = value});
}

etd_value *etd_double(etd_builder *b, double value) {
    return new_value(b, (etd_value){ETD_KIND_DOUBLE, ETD_VALUE_CONSTANT, .real = value});
}

etd_value *etd_string(etd_builder *b, const char *text, size_t length) {
    char *copy = etd_build_alloc(b, length + 1, 1);
    if (copy && length)
        memcpy(copy, text, length);
    return new_value(b, (etd_value){ETD_KIND_STRING, ETD_VALUE_CONSTANT, .string = copy});
}

static etd_value *list_of(etd_builder *b, size_t count, etd_value **items) {
    for (size_t i = 0; items && i < count; i++)
        if (!items[i] || items[i]->kind == ETD_KIND_LIST)
            return etd_build_fail(b, ETD_E_PROGRAM, "item %zu of a list is missing, or is a list", i);
    etd_value *list = new_value(b, (etd_value){ETD_KIND_LIST, ETD_VALUE_CONSTANT, .list = {count, items}});
    if (list)
        etd_refresh_list(list);
    return list;
}

etd_value *etd_list(etd_builder *b, size_t count, etd_value *const *items) {
    etd_value **copy = etd_build_alloc(b, count, sizeof(etd_value *));
    if (copy && count)
        memcpy(copy, items, count * sizeof(etd_value *));
    return list_of(b, count, copy);
}

etd_value *etd_ints(etd_builder *b, size_t count, const int64_t *items) {
    etd_value **values = etd_build_alloc(b, count, sizeof(etd_value *));
    for (size_t i = 0; values && i < count; i++)
        values[i] = etd_int(b, items[i]);
    return list_of(b, count, values);
}

static etd_value *new_tensor(etd_builder *b, uint32_t flags, etd_dtype dtype, int rank,
                             const int64_t *shape) {
    if (b->status != ETD_OK)
        return NULL;
    etd_value value = {ETD_KIND_TENSOR, flags, .tensor = {dtype, rank}};
    if (rank > 0 && rank <= ETD_MAX_RANK)
        memcpy(value.tensor.shape, shape, (size_t)rank * sizeof *shape);
    b->status = etd_check_tensor(&value.tensor, b->err);
    if (b->status == ETD_OK)
        etd_set_dense_strides(&value.tensor);
    return new_value(b, value);
}

static etd_value *give_buffer(etd_builder *b, etd_value *constant) {
    size_t bytes = etd_nbytes(&constant->tensor);
    constant->tensor.data = etd_module_buffer(b->graph->module, bytes);
    if (!constant->tensor.data)
        return etd_build_fail(b, ETD_E_MEMORY, "no memory within the limit for a constant of %zu bytes",
                              bytes);
    return constant;
}

etd_value *etd_new_constant(etd_builder *b, etd_dtype dtype, int rank, const int64_t *shape) {
    etd_value *constant = new_tensor(b, ETD_VALUE_CONSTANT, dtype, rank, shape);
    return constant ? give_buffer(b, constant) : NULL;
}

etd_value *etd_constant(etd_builder *b, etd_dtype dtype, int rank, const int64_t *shape, const void *data,
                        size_t size) {
    etd_value *constant = new_tensor(b, ETD_VALUE_CONSTANT, dtype, rank, shape);
    if (!constant)
        return NULL;
    size_t bytes = etd_nbytes(&constant->tensor);
    if (bytes > size || (bytes && !data))
        return etd_build_fail(b, ETD_E_PROGRAM, "a %s constant of shape %s needs %zu bytes, and has %zu",
                              etd_dtype_name(dtype), ETD_SHAPE(&constant->tensor), bytes, data ? size : 0);
    if (bytes && !((uintptr_t)data & (etd_dtype_size(dtype) - 1)))
        constant->tensor.data = (void *)data;
    else if (!give_buffer(b, constant))
        return NULL;
    else if (bytes)
        memcpy(constant->tensor.data, data, bytes);
    return constant;
}

etd_value *etd_number(etd_builder *b, double value) {
    etd_value *constant = etd_new_constant(b, ETD_FLOAT32, 0, NULL);
    if (constant)
        *(float *)constant->tensor.data = (float)value;
    return constant;
}

etd_value *etd_new_tensor(etd_builder *b, etd_dtype dtype, int rank, const int64_t *shape) {
    return new_tensor(b, 0, dtype, rank, shape);
}

etd_value *etd_new_scalar(etd_builder *b, etd_kind kind) {
    return new_value(b, (etd_value){kind, ETD_VALUE_DYNAMIC});
}

etd_value *etd_new_like(etd_builder *b, const etd_value *like) {
    if (!like)
        return etd_build_fail(b, ETD_E_PROGRAM, "a value is missing");
    if (like->kind == ETD_KIND_LIST || like->kind == ETD_KIND_STRING)
        return etd_build_fail(b, ETD_E_PROGRAM, "a list or a string stands where a tensor or a number must");
    if (!etd_is_tensor(like))
        return etd_new_scalar(b, like->kind);
    const etd_tensor *t = &like->tensor;
    return new_tensor(b, like->flags & ETD_VALUE_DYNAMIC, t->dtype, t->rank, t->shape);
}
