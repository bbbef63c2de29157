/* Linear layers, convolutions and matrix products. */
#include "rig.h"

static double epilogue(const etd_node *node, const int64_t *at, double sum) {
    int rank = etd_out_tensor(node, 0)->rank;
    if (etd_arg_tensor(node, ETD_PRODUCT_SCALE))
        sum *= element(node->args[ETD_PRODUCT_SCALE], rank, at);
    for (size_t arg = ETD_PRODUCT_BIAS; arg <= ETD_PRODUCT_RESIDUAL; arg++)
        sum += etd_arg_tensor(node, arg) ? element(node->args[arg], rank, at) : 0;
    return activated((etd_activation)etd_arg_int(node, ETD_PRODUCT_ACTIVATION),
                     etd_arg_double(node, ETD_PRODUCT_ALPHA), etd_arg_double(node, ETD_PRODUCT_BETA), sum);
}

static double dot(const etd_tensor *a, int64_t i, const etd_tensor *b, int64_t j, int64_t step,
                  int64_t count) {
    double sum = 0;
    bool plain = a->dtype == ETD_FLOAT32 && b->dtype == ETD_FLOAT32;
    for (int64_t end = i + count; i < end; i++, j += step)
        sum += plain ? (double)((const float *)a->data)[i] * ((const float *)b->data)[j]
                     : etd_element_as_double(a->dtype, a->data, (size_t)i) *
                           etd_element_as_double(b->dtype, b->data, (size_t)j);
    return sum;
}

static double expect_linear(const etd_node *node, const int64_t *at) {
    const etd_tensor *in = etd_arg_tensor(node, 0), *w = etd_arg_tensor(node, 1);
    int io = etd_arg_bool(node, ETD_LINEAR_WEIGHT_IS_IO);
    int64_t row = 0;
    for (int axis = 0; axis < in->rank - 1; axis++)
        row += at[axis] * in->strides[axis];
    return epilogue(node, at,
                    dot(in, row, w, at[in->rank - 1] * w->strides[io], w->strides[!io], etd_last_size(in)));
}

/* The input under a tap; -1 if there is none. */
static int64_t source(const etd_node *node, size_t axis, int64_t output, int64_t tap) {
    int64_t stride = etd_arg_item(node, ETD_CONV_STRIDE, axis),
            pad = etd_arg_item(node, ETD_CONV_PADDING, axis);
    int64_t reach = tap * etd_arg_item(node, ETD_CONV_DILATION, axis), input = output * stride - pad + reach;
    if (node->n_args > ETD_CONV_OUTPUT_PADDING)
        input = (output + pad - reach) % stride ? -1 : (output + pad - reach) / stride;
    return input < etd_arg_tensor(node, 0)->shape[axis + 1] ? input : -1;
}

static double expect_conv(const etd_node *node, const int64_t *at) {
    const etd_tensor *in = etd_arg_tensor(node, 0), *w = etd_arg_tensor(node, 1);
    int64_t size[4], stride[4], groups = etd_arg_int(node, ETD_CONV_GROUPS);
    for (size_t i = 0; i < 4; i++) {
        int64_t axis = etd_arg_item(node, ETD_CONV_WEIGHT_AXES, i) & 3;
        size[i] = w->shape[axis];
        stride[i] = w->strides[axis];
    }
    int64_t outputs = etd_out_tensor(node, 0)->shape[3] / groups, inputs = in->shape[3] / groups;
    int64_t channel = at[3] / outputs * inputs;
    int64_t filter = node->n_args > ETD_CONV_OUTPUT_PADDING
                         ? at[3] % outputs * stride[0] + channel * stride[3]
                         : at[3] * stride[0];
    double sum = 0;
    for (int64_t i = 0; i < size[1]; i++) {
        for (int64_t j = 0; j < size[2]; j++) {
            int64_t y = source(node, 0, at[1], i), x = source(node, 1, at[2], j);
            if (y >= 0 && x >= 0)
                sum += dot(in, at[0] * in->strides[0] + y * in->strides[1] + x * in->strides[2] + channel, w,
                           filter + i * stride[1] + j * stride[2], stride[3], inputs);
        }
    }
    return epilogue(node, at, sum);
}

static unsigned maybe_half(void) {
    return one_in(12) ? HALF : 0;
}

static void add_epilogue(trial *t, int64_t outputs) {
    bool constant = etd_is_constant(t->args[ETD_PRODUCT_WEIGHT]);
    t->args[ETD_PRODUCT_SCALE] =
        constant && one_in(2) ? TENSOR(CONSTANT | maybe_half(), 1.5, outputs) : none();
    t->args[ETD_PRODUCT_BIAS] = one_in(3) ? none() : TENSOR(maybe_half(), 1, outputs);
    t->args[ETD_PRODUCT_RESIDUAL] = none();
    t->args[ETD_PRODUCT_ACTIVATION] = integer(between(0, one_in(2) ? ETD_ACT_CLAMP : ETD_ACT_COUNT - 1));
    t->args[ETD_PRODUCT_ALPHA] = real(-0.25);
    t->args[ETD_PRODUCT_BETA] = real(2);
    etd_value *residual = one_in(2) ? like_result(t, maybe_half()) : NULL;
    t->args[ETD_PRODUCT_RESIDUAL] = residual ? residual : none();
    t->shrunk = one_in(4);
}

static trial linear(void) {
    bool deep = one_in(8), io = one_in(2);
    int64_t inputs = deep ? between(700, 2100) : some(70), outputs = some(deep ? 70 : 200);
    int64_t shape[] = {some(2), some(one_in(8) && !deep ? 300 : 20), inputs};
    int rank = (int)between(1, 3);
    trial t = {ETD_OP_FUSED_LINEAR, expect_linear, 2e-6};
    t.args[0] = new_tensor(maybe_half(), 1, rank, shape + 3 - rank);
    t.args[1] = TENSOR((one_in(4) ? 0 : CONSTANT) | maybe_half(), 1 / sqrt((double)inputs + 1),
                       io ? inputs : outputs, io ? outputs : inputs);
    t.args[ETD_LINEAR_WEIGHT_IS_IO] = boolean(io);
    add_epilogue(&t, outputs);
    return t;
}

typedef struct layer {
    int64_t batch, height, width, groups, inputs, outputs; /* channels in a group */
    int64_t taps_y, taps_x, most_stride, most_dilation;
    bool transposed;
} layer;

static trial convolution(layer l) {
    static const int64_t orders[][4] = {{0, 2, 3, 1}, {0, 1, 2, 3}, {3, 1, 2, 0}, {1, 2, 3, 0}, {2, 3, 0, 1}};
    const int64_t *axes = orders[one_in(2) ? 0 : between(0, ROWS(orders) - 1)];
    int64_t shape[4];
    shape[axes[0]] = l.transposed ? l.outputs : l.outputs * l.groups;
    shape[axes[1]] = l.taps_y;
    shape[axes[2]] = l.taps_x;
    shape[axes[3]] = l.transposed ? l.inputs * l.groups : l.inputs;
    int64_t stride[2], dilation[2], padding[4], extra[2];
    for (int i = 0; i < 2; i++) {
        stride[i] = between(1, l.most_stride);
        dilation[i] = one_in(2) ? 1 : between(1, l.most_dilation);
        int64_t reach = ((i ? l.taps_x : l.taps_y) - 1) * dilation[i];
        padding[i] = one_in(2) ? reach / 2 : between(0, reach + 1);
        padding[i + 2] = one_in(2) ? padding[i] : between(0, reach + 1);
        extra[i] = between(0, stride[i] - 1);
    }
    trial t = {l.transposed ? ETD_OP_FUSED_CONV_TRANSPOSE2D : ETD_OP_FUSED_CONV2D, expect_conv, 2e-6};
    t.args[0] = TENSOR(maybe_half(), 1, l.batch, l.height, l.width, l.groups * l.inputs);
    t.args[1] = new_tensor((one_in(6) ? 0 : CONSTANT) | maybe_half(),
                           1 / sqrt((double)(l.inputs * l.taps_y * l.taps_x) + 1), 4, shape);
    t.args[ETD_CONV_WEIGHT_AXES] = integers(4, axes);
    t.args[ETD_CONV_STRIDE] = integers(2, stride);
    t.args[ETD_CONV_PADDING] = integers(4, padding);
    t.args[ETD_CONV_DILATION] = integers(2, dilation);
    t.args[ETD_CONV_GROUPS] = integer(l.groups);
    t.args[ETD_CONV_OUTPUT_PADDING] = integers(2, extra);
    add_epilogue(&t, l.groups * l.outputs);
    return t;
}

static layer any_layer(void) {
    layer l = {.most_stride = 3, .most_dilation = 4};
    l.batch = some(2), l.height = some(14), l.width = some(20);
    l.groups = one_in(3) ? between(2, 3) : 1;
    l.inputs = some(one_in(10) ? 220 : 12), l.outputs = some(36);
    l.taps_y = between(1, 4), l.taps_x = between(1, 5);
    return l;
}

static trial direct(void) {
    return convolution(any_layer());
}

static trial transposed(void) {
    layer l = any_layer();
    l.transposed = true;
    l.height /= 2, l.width /= 2;
    return convolution(l);
}

static trial depthwise(void) {
    layer l = any_layer();
    l.groups = between(2, 40), l.inputs = 1, l.outputs = one_in(4) ? between(2, 3) : 1;
    l.taps_x = between(1, 7) | one_in(2);
    return convolution(l);
}

/* Large enough for Winograd's forms to be the cheapest. */
static trial winograd(void) {
    static const int64_t filters[][2] = {{3, 3}, {3, 3}, {3, 3}, {3, 3}, {5, 5},
                                         {1, 3}, {3, 1}, {1, 5}, {1, 7}, {7, 1}};
    const int64_t *filter = filters[between(0, ROWS(filters) - 1)];
    layer l = {.groups = 1, .taps_y = filter[0], .taps_x = filter[1], .most_stride = 1, .most_dilation = 2};
    int64_t side = one_in(3) ? 48 : one_in(2) ? 16 : 6, channels = side > 16 ? 48 : side > 6 ? 110 : 200;
    l.batch = one_in(4) ? 2 : 1;
    l.height = between(side / 2, side), l.width = between(side / 2, side);
    l.inputs = between(channels / 2, channels), l.outputs = between(channels / 2, channels);
    trial t = convolution(l);
    t.tolerance = 1.5e-5;
    return t;
}

/* 6x6 tiles are kept for layers so large that the reference can afford only a sample. */
static trial large_winograd(void) {
    layer l = {.batch = 1, .groups = 1, .taps_y = 3, .taps_x = 3, .most_stride = 1, .most_dilation = 1};
    l.height = between(175, 185), l.width = between(175, 185);
    l.inputs = between(60, 70), l.outputs = between(60, 70);
    trial t = convolution(l);
    t.args[ETD_PRODUCT_WEIGHT]->flags = ETD_VALUE_CONSTANT;
    t.tolerance = 1.5e-5;
    t.skipped = 72;
    return t;
}

static double expect_matmul(const etd_node *node, const int64_t *at) {
    int rank = etd_out_tensor(node, 0)->rank, transposed_b = etd_arg_bool(node, ETD_MATMUL_TRANSPOSE_B);
    int64_t left[ETD_MAX_RANK], right[ETD_MAX_RANK];
    memcpy(left, at, sizeof left);
    memcpy(right, at, sizeof right);
    right[rank - 1 - transposed_b] = at[rank - 1];
    double sum = 0;
    for (int64_t k = 0; k < etd_last_size(etd_arg_tensor(node, 0)); k++) {
        left[rank - 1] = right[rank - 2 + transposed_b] = k;
        sum += element(node->args[0], rank, left) * element(node->args[1], rank, right);
    }
    return sum;
}

static trial matmul(void) {
    bool tall = one_in(10), deep = !tall && one_in(8), turned = one_in(2);
    int64_t batch = some(3), m = some(tall ? 500 : 20), k = some(deep ? 600 : 30),
            n = some(tall || deep ? 20 : 140);
    unsigned options = one_in(8) ? HALF : one_in(2) ? STRIDED : 0;
    trial t = {ETD_OP_FUSED_MATMUL, expect_matmul, 2e-6};
    t.args[0] = one_in(4) ? TENSOR(options, 1, m, k) : TENSOR(options, 1, 2, one_in(2) ? batch : 1, m, k);
    t.args[1] = TENSOR(options, 1, one_in(3) ? 1 : batch, turned ? n : k, turned ? k : n);
    t.args[2] = boolean(turned);
    return t;
}

static const struct {
    trial_maker *make;
    int count;
} kinds[] = {{linear, 150},  {direct, 250},       {transposed, 150}, {depthwise, 200},
             {winograd, 40}, {large_winograd, 1}, {matmul, 80}};

START_TEST(products_match_the_reference) {
    run_trials(kinds[_i].make, kinds[_i].count);
}
END_TEST

TCase *product_tests(void) {
    TCase *tests = tcase_create("products");
    tcase_add_loop_test(tests, products_match_the_reference, 0, ROWS(kinds));
    return tests;
}
