/* llama::custom_sdpa and its quantized form -> etd::attention; llama::fallback(x) -> x. */
#include <math.h>

#include "passes/pass.h"

enum {
    QUERY,
    KEY,
    VALUE,
    START,
    MASK,
    DROPOUT,
    CAUSAL,
    SCALE,
    ZERO_POINTS,
    SCALES,
    HEADS_FIRST = ZERO_POINTS + 6
};

static etd_value *dequantize(etd_builder *b, const etd_node *node, size_t operand) {
    etd_value *zero_points = node->args[ZERO_POINTS + 2 * operand],
              *scales = node->args[SCALES + 2 * operand];
    etd_value *x = etd_cast(b, node->args[operand], ETD_FLOAT32);
    if (!etd_is_none(zero_points))
        x = ETD_APPLY(b, ETD_OP_SUB_TENSOR, x, etd_cast(b, zero_points, ETD_FLOAT32), etd_int(b, 1));
    return etd_is_none(scales) ? x : ETD_APPLY(b, ETD_OP_MUL_TENSOR, x, etd_cast(b, scales, ETD_FLOAT32));
}

static etd_value *attention(etd_builder *b, const etd_node *node) {
    bool quantized = etd_op_of(node) == ETD_OP_LLAMA_CUSTOM_QUANTIZED_SDPA;
    bool heads_first = quantized && etd_arg_bool(node, HEADS_FIRST), masked = !etd_is_none(node->args[MASK]);
    etd_value *operands[VALUE + 1], *scale = node->args[SCALE];
    for (size_t i = 0; i < ETD_COUNT(operands); i++) {
        operands[i] = quantized ? dequantize(b, node, i) : node->args[i];
        if (heads_first)
            operands[i] = ETD_PERMUTE(b, operands[i], 0, 2, 1, 3);
    }
    if (etd_is_none(scale))
        scale = etd_double(b, 1 / sqrt((double)etd_last_size(etd_arg_tensor(node, QUERY))));
    etd_value *like = etd_new_like(b, node->outs[0]);
    if (like && heads_first) {
        like->tensor.shape[1] = etd_out_tensor(node, 0)->shape[2];
        like->tensor.shape[2] = etd_out_tensor(node, 0)->shape[1];
        etd_set_dense_strides(&like->tensor);
    }
    /* A mask covers the whole cache, which may be a ring, so the position says nothing. */
    etd_value *result =
        ETD_EMIT_LIKE(b, ETD_OP_FUSED_ATTENTION, like, operands[QUERY], operands[KEY], operands[VALUE],
                      node->args[MASK], scale, masked ? etd_none(b) : node->args[START],
                      etd_bool(b, !masked && etd_arg_bool(node, CAUSAL)), etd_bool(b, true));
    return heads_first ? ETD_PERMUTE(b, result, 0, 2, 1, 3) : result;
}

static bool lower_llama(etd_rewrite *r, etd_node *node) {
    etd_op op = etd_op_of(node);
    if (op == ETD_OP_LLAMA_FALLBACK)
        return etd_rewrite_to(node, etd_cast(r->b, node->args[0], etd_out_tensor(node, 0)->dtype));
    if (op == ETD_OP_LLAMA_CUSTOM_SDPA || op == ETD_OP_LLAMA_CUSTOM_QUANTIZED_SDPA)
        return etd_rewrite_to(node, attention(r->b, node));
    return false;
}

const etd_pass etd_pass_lower_llama = {.name = "lower-llama", .rewrite = lower_llama};
