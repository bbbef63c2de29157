/* conv(pad(x)) -> conv(x), if the pad adds zeros to height and width alone. */
#include "passes/match.h"

static bool fuse(etd_rewrite *r, etd_node *node) {
    if (etd_op_of(node) != ETD_OP_FUSED_CONV2D)
        return false;
    /* A signal's pad comes before the reshape that makes it an image of one row. */
    etd_value *input = node->args[ETD_PRODUCT_INPUT], *padded = etd_under_views(input);
    const etd_node *pad = etd_made_by(padded, ETD_OP_CONSTANT_PAD_ND);
    const int64_t *image = input->tensor.shape, *size = padded->tensor.shape;
    bool signal = padded->tensor.rank == 3 && !etd_is_dynamic(padded) && image[1] == 1 &&
                  image[2] == size[1] && image[3] == size[2];
    if (!pad || (padded != input && !signal) || !etd_constant_from(pad, 1) || etd_arg_double(pad, 2) != 0 ||
        etd_arg_count(node, ETD_CONV_PADDING) != 4)
        return false;
    /* The pad's list has two numbers an axis, from the last; the convolution's is top, left, bottom, right.
     */
    static const int sides[] = {-1, -1, 1, 3, 0, 2};
    int64_t padding[4];
    for (size_t i = 0; i < 4; i++)
        padding[i] = etd_arg_item(node, ETD_CONV_PADDING, i);
    for (size_t i = 0; i < etd_arg_count(pad, 1); i++) {
        int64_t amount = etd_arg_item(pad, 1, i);
        int side = i < ETD_COUNT(sides) - (signal ? 2 : 0) ? sides[i] : -1;
        if (amount && (amount < 0 || side < 0 || !etd_int_add(padding[side], amount, &padding[side])))
            return false;
    }
    etd_value **args = etd_copy_args(r->b, node), *x = pad->args[0];
    if (!args)
        return false;
    args[ETD_PRODUCT_INPUT] = signal ? ETD_APPLY(r->b, ETD_OP_UNSQUEEZE_COPY, x, etd_int(r->b, 1)) : x;
    args[ETD_CONV_PADDING] = etd_ints(r->b, 4, padding);
    return etd_rewrite_to(node, etd_rebuild(r->b, node, args, node->outs[0]));
}

const etd_pass etd_pass_fuse_padding = {"fuse-padding", fuse};
