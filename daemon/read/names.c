#include "read/names.h"

#include <stdlib.h>

static int by_text(const void *a, const void *b) {
    return strcmp(((const etd_name *)a)->text, ((const etd_name *)b)->text);
}

void etd_names_add(etd_builder *b, etd_names *names, etd_name name) {
    etd_name *larger = etd_build_extend(b, names->items, names->count, sizeof name);
    if (larger)
        (names->items = larger)[names->count++] = name;
}

void etd_names_sort(etd_builder *b, etd_names *names) {
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, by_text);
    for (size_t i = 1; i < names->count; i++)
        if (!by_text(&names->items[i - 1], &names->items[i]))
            etd_build_fail(b, ETD_E_PROGRAM, "two values are named '%.100s'", names->items[i].text);
}

etd_name *etd_names_find(etd_builder *b, const etd_names *names, const char *text) {
    etd_name key = {text}, *found = NULL;
    if (b->status == ETD_OK && names->count)
        found = bsearch(&key, names->items, names->count, sizeof key, by_text);
    return found ? found : etd_build_fail(b, ETD_E_PROGRAM, "no value is named '%.100s'", text);
}

etd_graph *etd_enter_body(etd_builder *b, const char *name, int depth) {
    if (depth > ETD_MAX_NESTING)
        etd_build_fail(b, ETD_E_LIMIT, "control flow nests more than %d deep", ETD_MAX_NESTING);
    etd_graph *body = b->status == ETD_OK ? etd_new_graph(b, b->graph->module, name) : NULL;
    if (body)
        b->graph = body;
    return body;
}

void etd_add_inputs_like(etd_builder *b, const etd_value *list) {
    for (size_t i = 0; list && i < list->list.count; i++)
        etd_add_input(b, etd_new_like(b, list->list.items[i]));
}

static etd_value *either(etd_builder *b, const etd_value *one, const etd_value *other) {
    if (!etd_is_tensor(one) && !etd_is_tensor(other))
        return etd_new_like(b, one);
    etd_tensor bound = one->tensor;
    if (one->kind != other->kind || bound.dtype != other->tensor.dtype || bound.rank != other->tensor.rank)
        return etd_build_fail(b, ETD_E_PROGRAM, "the branches of a cond differ in a result's dtype or rank");
    for (int axis = 0; axis < bound.rank; axis++)
        bound.shape[axis] = ETD_MAX(bound.shape[axis], other->tensor.shape[axis]);
    etd_value *result = etd_new_tensor(b, bound.dtype, bound.rank, bound.shape);
    if (!result)
        return NULL;
    if (etd_is_dynamic(one) || etd_is_dynamic(other) || !etd_same_shape(&one->tensor, &other->tensor))
        result->flags |= ETD_VALUE_DYNAMIC;
    else
        etd_value_info(result)->fixed = true;
    return result;
}

etd_value *etd_add_cond(etd_builder *b, etd_value *predicate, etd_value *inputs,
                        etd_graph *const branches[2]) {
    if (b->status != ETD_OK)
        return NULL;
    size_t count = branches[0]->n_outputs;
    if (count != branches[1]->n_outputs)
        return etd_build_fail(b, ETD_E_PROGRAM, "the branches of a cond give %zu and %zu results", count,
                              branches[1]->n_outputs);
    etd_value *args[] = {predicate, inputs}, **outs = etd_build_alloc(b, count, sizeof(etd_value *));
    for (size_t i = 0; outs && i < count; i++)
        outs[i] = either(b, branches[0]->outputs[i], branches[1]->outputs[i]);
    etd_node *node = etd_add_node(b, ETD_OP_COND, ETD_COUNT(args), args, count, outs);
    for (size_t i = 0; node && i < 2; i++)
        etd_node_info(node)->bodies[i] = branches[i];
    return etd_list(b, count, outs);
}
