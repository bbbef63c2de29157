/* Views that cost nothing. A reshape, transpose, slice or broadcast becomes a pointer and strides into its
 * source, if the result is dense or all its readers take strides. */
#include "runtime/plan.h"
#include "runtime/strides.h"

/* What holds at the bounds need not hold below them. These rules go by structure alone. */
static bool holds_at_any_shape(const etd_node *node, bool *dense) {
    const etd_tensor *in = etd_arg_tensor(node, 0);
    etd_op op = etd_op_of(node);
    if (op == ETD_OP_PERMUTE_COPY)
        return etd_is_constant(node->args[1]);
    if (op != ETD_OP_SLICE_COPY_TENSOR && op != ETD_OP_SELECT_COPY_INT)
        return etd_op_has(node, ETD_VIEW);
    int64_t axis = etd_arg_int(node, 1) + (etd_arg_int(node, 1) < 0 ? in->rank : 0);
    if (!etd_is_constant(node->args[1]) || axis < 0 || axis >= in->rank)
        return false;
    *dense = etd_span(in, 0, (int)axis) == 1;
    if (op == ETD_OP_SELECT_COPY_INT)
        return *dense || axis < in->rank - 1;
    return etd_is_constant(node->args[4]) && etd_arg_int(node, 4) == 1;
}

bool etd_plan_alias(etd_node *node, etd_action *action) {
    bool dynamic = etd_has_dynamic_args(node);
    etd_tensor view;
    if (!etd_view_strides(node, !dynamic, &view, &action->offset))
        return false;
    const etd_layout *source = etd_is_constant(node->args[0]) ? NULL : etd_layout_of(node->args[0]);
    etd_layout *layout = etd_layout_of(node->outs[0]);
    bool dense = etd_is_dense(&view), shifting = dynamic || (source && source->shifting);
    if (shifting && !holds_at_any_shape(node, &dense))
        return false;
    if (shifting && source && source->strided)
        dense = false;
    if (!dense && (layout->needs_dense || (etd_last_size(&view) != 1 && view.strides[view.rank - 1] != 1)))
        return false;
    node->outs[0]->tensor = view;
    layout->strided = !dense;
    layout->shifting = shifting && !dense;
    layout->partial = !etd_op_has(node, ETD_VIEW) || !source || source->partial;
    return true;
}

etd_status etd_update_alias(etd_action *action, etd_error *err) {
    etd_tensor view, *out = etd_out_tensor(action->node, 0);
    bool strided = etd_layout_of(action->node->outs[0])->strided;
    if (!etd_view_strides(action->node, true, &view, &action->offset) || (!strided && !etd_is_dense(&view)) ||
        (etd_numel(&view) && etd_last_size(&view) != 1 && view.strides[view.rank - 1] != 1))
        return etd_fail(err, ETD_E_RANGE, "shape %s cannot be taken from %s as it lies in memory",
                        ETD_SHAPE(out), ETD_SHAPE(etd_arg_tensor(action->node, 0)));
    *out = view;
    return ETD_OK;
}
