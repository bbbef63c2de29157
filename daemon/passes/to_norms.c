/* A batch norm on fixed statistics -> a multiply and an add, which fold into what comes before them.
 * A layer norm over the last axis -> etd::layer_norm. Either only if nothing reads its statistics. */
#include <math.h>

#include "passes/match.h"

static double element_or(const etd_value *v, int64_t index, double otherwise) {
    return etd_is_none(v) ? otherwise : etd_element_as_double(v->tensor.dtype, v->tensor.data, (size_t)index);
}

static bool batch_norm(etd_builder *b, etd_node *node) {
    enum { INPUT, WEIGHT, BIAS, MEAN, VARIANCE, MOMENTUM, EPSILON };
    const etd_tensor *in = etd_arg_tensor(node, INPUT);
    etd_value *out = node->outs[0];
    if (in->rank < 2 || !etd_constant_from(node, WEIGHT))
        return false;
    int64_t shape[ETD_MAX_RANK] = {in->shape[1]};
    for (size_t arg = WEIGHT; arg <= VARIANCE; arg++)
        if (!etd_is_none(node->args[arg]) && etd_numel(etd_arg_tensor(node, arg)) != shape[0])
            return false;
    for (int axis = 1; axis < in->rank - 1; axis++)
        shape[axis] = 1;
    etd_value *scale = etd_new_constant(b, ETD_FLOAT32, in->rank - 1, shape),
              *shift = etd_new_constant(b, ETD_FLOAT32, in->rank - 1, shape);
    if (!scale || !shift)
        return false;
    for (int64_t c = 0; c < shape[0]; c++) {
        double factor = element_or(node->args[WEIGHT], c, 1) /
                        sqrt(element_or(node->args[VARIANCE], c, 1) + etd_arg_double(node, EPSILON));
        ((float *)scale->tensor.data)[c] = (float)factor;
        ((float *)shift->tensor.data)[c] =
            (float)(element_or(node->args[BIAS], c, 0) - element_or(node->args[MEAN], c, 0) * factor);
    }
    /* The product stays in float32, so that a narrower result is rounded once. */
    etd_value *wide = etd_new_like(b, out);
    if (wide)
        wide->tensor.dtype = ETD_FLOAT32;
    etd_value *scaled =
        ETD_EMIT_LIKE(b, ETD_OP_MUL_TENSOR, wide, etd_cast(b, node->args[INPUT], ETD_FLOAT32), scale);
    return etd_rewrite_to(node,
                          etd_cast(b, ETD_EMIT_LIKE(b, ETD_OP_ADD_TENSOR, wide, scaled, shift, etd_int(b, 1)),
                                   out->tensor.dtype));
}

static bool layer_norm(etd_builder *b, etd_node *node) {
    enum { INPUT, SHAPE, WEIGHT, BIAS, EPSILON };
    for (size_t arg = WEIGHT; arg <= BIAS; arg++)
        if (!etd_is_none(node->args[arg]) && !etd_is_fusable(node->args[arg]))
            return false;
    return etd_arg_count(node, SHAPE) == 1 &&
           etd_rewrite_to(node, ETD_EMIT_LIKE(b, ETD_OP_FUSED_LAYER_NORM, node->outs[0], node->args[INPUT],
                                              node->args[WEIGHT], node->args[BIAS], node->args[EPSILON]));
}

static bool rewrite(etd_rewrite *r, etd_node *node) {
    etd_op op = etd_op_of(node);
    if ((op != ETD_OP_NATIVE_BATCH_NORM_LEGIT_NO_TRAINING && op != ETD_OP_NATIVE_LAYER_NORM) ||
        !etd_is_fusable(node->args[0]) || !etd_is_fusable(node->outs[0]) || etd_uses(node->outs[1]) ||
        etd_uses(node->outs[2]))
        return false;
    return op == ETD_OP_NATIVE_LAYER_NORM ? layer_norm(r->b, node) : batch_norm(r->b, node);
}

const etd_pass etd_pass_to_norms = {"to-norms", rewrite};
