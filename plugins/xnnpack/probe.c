/* Compiles and links only against an XNNPACK with the operator API of 2024-11-08. Its functions have gained
 * and lost arguments since, so this is what meson and scripts/build-xnnpack ask of the system's. */
#include <xnnpack.h>

int main(void) {
    xnn_operator_t op;
    size_t size;
    return xnn_create_fully_connected_nc_qd8_f32_qb4w(32, 1, 32, 1, 32, 8, NULL, NULL, NULL, 0, 1, 0, NULL,
                                                      NULL, &op) ||
           xnn_reshape_convolution2d_nhwc_f32(op, 1, 1, 1, &size, &size, NULL, NULL, NULL) ||
           xnn_create_resize_bilinear2d_nhwc_f32(1, 1, 0, &op) ||
           xnn_create_binary_elementwise_nd(xnn_binary_add, xnn_datatype_fp32, NULL, NULL, NULL, 0, &op);
}
