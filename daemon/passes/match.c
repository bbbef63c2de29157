#include "passes/match.h"

#include <math.h>

bool etd_match_number(const etd_value *v, double *number) {
    if (!v || !etd_is_constant(v))
        return false;
    if (v->kind == ETD_KIND_INT || v->kind == ETD_KIND_DOUBLE)
        *number = etd_as_double(v);
    else if (etd_is_tensor(v) && etd_numel(&v->tensor) == 1 && !etd_dtype_is_complex(v->tensor.dtype))
        *number = etd_element_as_double(v->tensor.dtype, v->tensor.data, 0);
    else
        return false;
    return true;
}

bool etd_is_number(const etd_value *v, double wanted) {
    double number;
    return etd_match_number(v, &number) &&
           (number == wanted || (isfinite(wanted) && fabs(number - wanted) <= 0x1p-23 * fabs(wanted)));
}

bool etd_is_all_zeros(const etd_value *v) {
    if (!v || !etd_is_tensor(v) || !etd_is_constant(v))
        return false;
    const uint8_t *bytes = v->tensor.data;
    size_t count = etd_nbytes(&v->tensor);
    return !count || (!bytes[0] && !memcmp(bytes, bytes + 1, count - 1));
}

int etd_match_axis(const etd_value *v, int rank) {
    if (!etd_is_constant(v) || v->kind != ETD_KIND_INT || v->integer < -rank || v->integer >= rank)
        return -1;
    return (int)(v->integer < 0 ? v->integer + rank : v->integer);
}

bool etd_constant_from(const etd_node *node, size_t first) {
    for (size_t i = first; i < node->n_args; i++)
        if (!etd_is_constant(node->args[i]))
            return false;
    return true;
}

etd_arithmetic etd_arithmetic_of(const etd_node *node) {
    if (!node || node->n_outs != 1 || !etd_is_f32(node->outs[0]))
        return ETD_NOT_ARITHMETIC;
    switch (etd_op_of(node)) {
    case ETD_OP_ADD_TENSOR:
    case ETD_OP_ADD_SCALAR:
        return etd_is_number(node->args[2], 1) ? ETD_ADD : ETD_NOT_ARITHMETIC;
    case ETD_OP_SUB_TENSOR:
    case ETD_OP_SUB_SCALAR:
        return etd_is_number(node->args[2], 1) ? ETD_SUB : ETD_NOT_ARITHMETIC;
    case ETD_OP_MUL_TENSOR:
    case ETD_OP_MUL_SCALAR:
        return ETD_MUL;
    case ETD_OP_DIV_TENSOR:
    case ETD_OP_DIV_SCALAR:
        return ETD_DIV;
    default:
        return ETD_NOT_ARITHMETIC;
    }
}

/* The operand beside a number, if the result has its shape. */
static etd_value *beside_number(const etd_node *node, bool commutes, double *number) {
    for (size_t side = 0; side <= commutes; side++) {
        etd_value *x = node->args[side];
        if (etd_is_f32(x) && etd_same_shape(&x->tensor, etd_out_tensor(node, 0)) &&
            etd_match_number(node->args[1 - side], number))
            return x;
    }
    return NULL;
}

etd_value *etd_match_scaled(const etd_value *v, double *factor) {
    etd_arithmetic kind = etd_arithmetic_of(etd_producer(v));
    double number = 0;
    etd_value *x =
        kind == ETD_MUL || kind == ETD_DIV ? beside_number(etd_producer(v), kind == ETD_MUL, &number) : NULL;
    if (!x || !isnormal((float)number))
        return NULL;
    *factor *= kind == ETD_MUL ? number : 1 / number;
    return x;
}

etd_value *etd_match_shifted(const etd_value *v, double *term) {
    return etd_arithmetic_of(etd_producer(v)) == ETD_ADD ? beside_number(etd_producer(v), true, term) : NULL;
}

etd_value *etd_match_activation(const etd_value *v, etd_activation kind) {
    const etd_node *node = etd_made_by(v, ETD_OP_FUSED_ACTIVATION);
    return node && etd_arg_int(node, ETD_ACTIVATION_KIND) == kind ? node->args[ETD_ACTIVATION_INPUT] : NULL;
}

etd_value *etd_under_views(etd_value *v) {
    while (etd_producer(v) && etd_op_has(etd_producer(v), ETD_VIEW))
        v = etd_producer(v)->args[0];
    return v;
}

etd_value *etd_match_permute(const etd_value *v, etd_axes *axes) {
    const etd_node *node = etd_made_by(v, ETD_OP_PERMUTE_COPY);
    if (!node || etd_arg_count(node, 1) != (size_t)v->tensor.rank ||
        node->args[0]->tensor.rank != v->tensor.rank)
        return NULL;
    unsigned seen = 0;
    axes->rank = v->tensor.rank;
    for (int i = 0; i < axes->rank; i++) {
        int axis = etd_match_axis(node->args[1]->list.items[i], axes->rank);
        if (axis < 0 || seen & 1U << axis)
            return NULL;
        seen |= 1U << axis;
        axes->of[i] = axis;
    }
    return node->args[0];
}

etd_axes etd_inverse(const etd_axes *axes) {
    etd_axes inverse = {axes->rank};
    for (int i = 0; i < axes->rank; i++)
        inverse.of[axes->of[i]] = i;
    return inverse;
}

etd_axes etd_compose(const etd_axes *first, const etd_axes *second) {
    etd_axes both = {first->rank};
    for (int i = 0; i < both.rank; i++)
        both.of[i] = first->of[second->of[i]];
    return both;
}

bool etd_moves_nothing(const etd_tensor *t, const etd_axes *axes) {
    int64_t last = -1;
    for (int i = 0; i < axes->rank; i++) {
        if (t->shape[axes->of[i]] == 1)
            continue;
        if (axes->of[i] < last)
            return false;
        last = axes->of[i];
    }
    return true;
}

etd_value *etd_like_shaped(etd_builder *b, const etd_value *like, int rank, const int64_t *shape) {
    etd_value *declared = etd_new_tensor(b, like ? like->tensor.dtype : ETD_FLOAT32, rank, shape);
    if (!declared || !like)
        return NULL;
    declared->flags = like->flags & ETD_VALUE_DYNAMIC;
    etd_value_info(declared)->fixed = etd_value_info(like)->fixed;
    return declared;
}

etd_value *etd_like_permuted(etd_builder *b, const etd_value *like, const etd_axes *axes) {
    if (!like || like->tensor.rank != axes->rank)
        return etd_build_fail(b, ETD_E_PROGRAM, "a result does not have rank %d", axes->rank);
    int64_t shape[ETD_MAX_RANK];
    for (int i = 0; i < axes->rank; i++)
        shape[i] = like->tensor.shape[axes->of[i]];
    return etd_like_shaped(b, like, axes->rank, shape);
}

etd_value *etd_reshape_like(etd_builder *b, etd_value *x, const etd_value *like, etd_value *outer) {
    const etd_tensor *t = &like->tensor;
    if (!etd_is_dynamic(like))
        return etd_view(b, x, t->rank, t->shape);
    etd_value *sizes[ETD_MAX_RANK];
    for (int axis = 0; axis < t->rank; axis++)
        sizes[axis] = axis < t->rank - 1 ? etd_size_of(b, outer, axis) : etd_int(b, t->shape[axis]);
    return ETD_EMIT_LIKE(b, ETD_OP_VIEW_COPY, like, x, etd_list(b, (size_t)t->rank, sizes));
}

etd_value *etd_activate(etd_builder *b, etd_value *x, etd_activation kind, double alpha, double beta) {
    return ETD_APPLY(b, ETD_OP_FUSED_ACTIVATION, x, etd_int(b, kind), etd_double(b, alpha),
                     etd_double(b, beta));
}

etd_value **etd_copy_args(etd_builder *b, const etd_node *node) {
    etd_value **args = etd_build_alloc(b, node->n_args, sizeof(etd_value *));
    return args ? memcpy(args, node->args, node->n_args * sizeof(etd_value *)) : NULL;
}

etd_value *etd_rebuild(etd_builder *b, const etd_node *node, etd_value **args, const etd_value *like) {
    const char *origin = b->origin;
    b->origin = node->origin;
    etd_value *result = args ? etd_emit_like(b, etd_op_of(node), like, node->n_args, args) : NULL;
    b->origin = origin;
    return result;
}
