/* The floating-point convolutions, linear layers and matrix products. */
#include "etd_fused.h"
#include "weights.h"

enum {
    CONV_STRIDE = 3,
    CONV_PADDING,
    CONV_DILATION,
    CONV_TRANSPOSED,
    CONV_GROUPS = 8
}; /* of aten::convolution */

gpu_filter gpu_filter_of(const etd_value *weight, const int axes[4], int64_t groups, uint32_t mode) {
    const etd_tensor *t = &weight->tensor;
    gpu_filter f = {weight, .mode = mode};
    for (int i = 0; i < 4; i++) {
        f.sizes[GPU_OUT + i] = axes[i] < 0 ? 1 : t->shape[axes[i]];
        f.strides[GPU_OUT + i] = axes[i] < 0 ? 0 : etd_span(t, axes[i] + 1, t->rank);
    }
    int divided = mode == GEMM_TRANSPOSED_CONVOLUTION ? GPU_IN : GPU_OUT;
    f.sizes[GPU_GROUP] = groups;
    f.sizes[divided] /= groups;
    f.strides[GPU_GROUP] = f.sizes[divided] * f.strides[divided];
    return f;
}

static const etd_value *scale_of(const etd_node *node) {
    return etd_is_none(node->args[ETD_PRODUCT_SCALE]) ? NULL : node->args[ETD_PRODUCT_SCALE];
}

static gpu_epilogue epilogue_of(gpu_plan *plan, const etd_node *node) {
    gpu_tensor *bias = gpu_floats(plan, node, ETD_PRODUCT_BIAS);
    return (gpu_epilogue){bias, gpu_floats(plan, node, ETD_PRODUCT_RESIDUAL),
                          (uint32_t)etd_arg_int(node, ETD_PRODUCT_ACTIVATION),
                          (float)etd_arg_double(node, ETD_PRODUCT_ALPHA),
                          (float)etd_arg_double(node, ETD_PRODUCT_BETA)};
}

static void describe_linear(const etd_node *node, gpu_filter *f) {
    bool fused = node->n_args > ETD_LINEAR_WEIGHT_IS_IO,
         io = fused && etd_arg_bool(node, ETD_LINEAR_WEIGHT_IS_IO);
    *f = gpu_filter_of(node->args[ETD_PRODUCT_WEIGHT], (int[]){io, -1, -1, !io}, 1, GEMM_MATRIX);
    f->scales = fused ? scale_of(node) : NULL;
}

static gpu_tensor *linear(gpu_plan *plan, const etd_node *node, int fused) {
    gpu_filter f;
    describe_linear(node, &f);
    gpu_tensor *x = gpu_floats(plan, node, 0);
    if (fused)
        return gpu_linear(plan, x, &f, epilogue_of(plan, node));
    gpu_tensor *y = gpu_reshape(plan, gpu_linear(plan, x, &f, (gpu_epilogue){0}), etd_out_tensor(node, 0));
    return etd_arg_tensor(node, 2) ? gpu_binary(plan, DO_ADD, y, gpu_floats(plan, node, 2)) : y;
}

static bool is_fixed_at_one(const etd_value *list) {
    return etd_is_constant(list) && etd_as_int(list->list.items[0]) == 1 &&
           etd_as_int(list->list.items[1]) == 1;
}

static void describe_fused_convolution(const etd_node *node, gpu_filter *f) {
    int axes[4];
    for (size_t i = 0; i < 4; i++)
        axes[i] = (int)etd_arg_item(node, ETD_CONV_WEIGHT_AXES, i);
    bool transposed = node->n_args > ETD_CONV_OUTPUT_PADDING;
    *f = gpu_filter_of(node->args[ETD_PRODUCT_WEIGHT], axes, etd_arg_int(node, ETD_CONV_GROUPS),
                       transposed ? GEMM_TRANSPOSED_CONVOLUTION : GEMM_CONVOLUTION);
    f->scales = scale_of(node);
    if (!transposed && is_fixed_at_one(node->args[ETD_CONV_STRIDE]) &&
        is_fixed_at_one(node->args[ETD_CONV_DILATION]))
        memcpy(f->pixels, etd_out_tensor(node, 0)->shape, sizeof f->pixels);
}

static gpu_tensor *fused_convolution(gpu_plan *plan, const etd_node *node, int unused) {
    (void)unused;
    gpu_filter f;
    describe_fused_convolution(node, &f);
    gpu_tensor *x = gpu_floats(plan, node, ETD_PRODUCT_INPUT);
    struct window_parameters window = gpu_window(node, &x->t, ETD_CONV_STRIDE);
    window.dilation_h = etd_arg_item(node, ETD_CONV_DILATION, 0);
    window.dilation_w = etd_arg_item(node, ETD_CONV_DILATION, 1);
    return gpu_convolve(plan, x, &f, window, epilogue_of(plan, node));
}

static void describe_convolution(const etd_node *node, gpu_filter *f) {
    bool transposed = etd_arg_bool(node, CONV_TRANSPOSED), flat = etd_arg_tensor(node, 1)->rank == 3;
    *f = gpu_filter_of(node->args[1], (int[]){transposed, flat ? -1 : 2, flat ? 2 : 3, !transposed},
                       etd_arg_int(node, CONV_GROUPS),
                       transposed ? GEMM_TRANSPOSED_CONVOLUTION : GEMM_CONVOLUTION);
}

static gpu_tensor *convolution(gpu_plan *plan, const etd_node *node, int unused) {
    (void)unused;
    gpu_filter f;
    describe_convolution(node, &f);
    const etd_tensor *out = etd_out_tensor(node, 0);
    gpu_tensor *x = gpu_view_of(plan, gpu_floats(plan, node, 0));
    bool flat = out->rank == 3;
    if (flat)
        gpu_require(plan, etd_insert_axis(&x->t, 2, 1, 0, plan->err));
    struct window_parameters window = {
        x->t.shape[2],
        x->t.shape[3],
        flat ? 1 : out->shape[2],
        etd_last_size(out),
        .stride_h = etd_arg_per_axis(node, CONV_STRIDE, 0, 1),
        .stride_w = etd_arg_per_axis(node, CONV_STRIDE, 1, 1),
        .pad_top = flat ? 0 : etd_arg_per_axis(node, CONV_PADDING, 0, 0),
        .pad_left = etd_arg_per_axis(node, CONV_PADDING, 1, 0),
        .dilation_h = etd_arg_per_axis(node, CONV_DILATION, 0, 1),
        .dilation_w = etd_arg_per_axis(node, CONV_DILATION, 1, 1),
    };
    gpu_epilogue epilogue = {gpu_floats(plan, node, 2)};
    return gpu_move_axis(plan, gpu_convolve(plan, gpu_move_axis(plan, x, 1, 3), &f, window, epilogue), 3, 1);
}

static gpu_tensor *matmul(gpu_plan *plan, const etd_node *node, int first) {
    gpu_tensor *a = gpu_floats(plan, node, (size_t)first), *b = gpu_floats(plan, node, (size_t)first + 1);
    if (!first && node->n_args > ETD_MATMUL_TRANSPOSE_B && etd_arg_bool(node, ETD_MATMUL_TRANSPOSE_B))
        b = gpu_move_axis(plan, b, b->t.rank - 2, b->t.rank - 1);
    return gpu_matmul(plan, a, b, etd_out_tensor(node, 0));
}

static gpu_tensor *add_matmul(gpu_plan *plan, const etd_node *node, int first) {
    double beta = etd_arg_double(node, 3), alpha = etd_arg_double(node, 4);
    gpu_tensor *product = gpu_scaled(plan, matmul(plan, node, first), alpha);
    return beta == 0 ? product
                     : gpu_binary(plan, DO_ADD, product, gpu_scaled(plan, gpu_floats(plan, node, 0), beta));
}

static const char *check_product(const etd_node *node) {
    return etd_dtype_is_float(etd_out_tensor(node, 0)->dtype) ? NULL : "the shader takes only floats";
}

/* Weights are packed before any shape rule has seen a dynamic node, so what packing relies on is checked
 * here. */
static const char *check_weights(const etd_node *node, int rank, size_t groups_arg,
                                 void (*describe)(const etd_node *, gpu_filter *)) {
    const etd_value *weight = node->args[ETD_PRODUCT_WEIGHT];
    if (weight->tensor.rank != rank || !etd_dtype_is_float(weight->tensor.dtype))
        return "no shader takes such a weight";
    if (groups_arg && (!etd_is_constant(node->args[groups_arg]) || etd_arg_int(node, groups_arg) < 1))
        return "the groups are not fixed";
    gpu_filter f;
    describe(node, &f);
    if (f.sizes[GPU_GROUP] > etd_numel(&weight->tensor))
        return "the weight is empty, or smaller than its groups";
    if (f.scales && (!etd_is_constant(weight) || !etd_is_constant(f.scales) ||
                     etd_numel(&f.scales->tensor) != f.sizes[GPU_GROUP] * f.sizes[GPU_OUT]))
        return "the scale does not fit the weight";
    return check_product(node);
}

static const char *check_linear(const etd_node *node) {
    return check_weights(node, 2, 0, describe_linear);
}

static const char *check_fused_convolution(const etd_node *node) {
    uint32_t axes = 0;
    for (size_t i = 0; i < etd_arg_count(node, ETD_CONV_WEIGHT_AXES); i++) {
        int64_t axis = etd_arg_item(node, ETD_CONV_WEIGHT_AXES, i);
        axes |= axis >= 0 && axis < 4 ? 1U << axis : UINT32_MAX;
    }
    if (axes != 0xf || etd_arg_count(node, ETD_CONV_STRIDE) != 2 ||
        etd_arg_count(node, ETD_CONV_DILATION) != 2)
        return "its arguments are not those of a convolution";
    return check_weights(node, 4, ETD_CONV_GROUPS, describe_fused_convolution);
}

static const char *check_convolution(const etd_node *node) {
    int rank = etd_arg_tensor(node, 0)->rank;
    if ((rank != 3 && rank != 4) || !etd_is_constant(node->args[CONV_TRANSPOSED]))
        return "the shader takes only one or two dimensions";
    return check_weights(node, rank, CONV_GROUPS, describe_convolution);
}

const gpu_operator gpu_product_operators[] = {
    {"etd::conv2d", fused_convolution, 0, 0, check_fused_convolution, describe_fused_convolution},
    {"etd::conv_transpose2d", fused_convolution, 0, 0, check_fused_convolution, describe_fused_convolution},
    {"etd::linear", linear, true, 0, check_linear, describe_linear},
    {"etd::matmul", matmul, 0, 0, check_product},
    {"aten::convolution", convolution, 0, 0, check_convolution, describe_convolution},
    {"aten::linear", linear, false, 0, check_linear, describe_linear},
    {"aten::mm", matmul, 0, 0, check_product},
    {"aten::bmm", matmul, 0, 0, check_product},
    {"aten::addmm", add_matmul, 1, 0, check_product},
    {"aten::baddbmm", add_matmul, 1, 0, check_product},
    {0},
};
