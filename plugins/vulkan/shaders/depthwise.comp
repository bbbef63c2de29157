// Depthwise convolution. A thread takes a quad of channels along a run of pixels, and reads each input once
// for every row of the kernel.
#version 450
#define PARAMETERS filter_parameters
#include "common.glsl"
#include "epilogue.glsl"

layout(constant_id = 4) const uint RUN = 4;
layout(constant_id = 5) const uint KERNEL_W = 3; // 0 if it is not specialized, and then RUN is 1
layout(constant_id = 6) const uint STRIDE_W = 1;

const uint SPAN = KERNEL_W == 0 ? 1 : (RUN - 1) * STRIDE_W + KERNEL_W;

vec4 pixel(uint line, uint x, uint quad) {
    return x < p.window.in_w ? first_quad((line + x) * p.quads + quad) : vec4(0);
}

void main() {
    uint image = thread_index();
    if (image >= p.threads)
        return;
    uint quad = take(image, p.quads), x = take(image, divide_up(p.window.out_w, RUN)) * RUN;
    uint y = take(image, p.window.out_h), left = x * p.window.stride_w - p.window.pad_left;
    vec4 sums[RUN], inputs[SPAN], bias = bias_at(quad);
    [[unroll]] for (uint i = 0; i < RUN; i++)
        sums[i] = bias;
    for (uint ky = 0; ky < p.window.kernel_h; ky++) {
        uint in_y = y * p.window.stride_h + ky * p.window.dilation_h - p.window.pad_top;
        if (in_y >= p.window.in_h)
            continue;
        uint line = (image * p.window.in_h + in_y) * p.window.in_w, taps = ky * p.window.kernel_w;
        if (KERNEL_W == 0) {
            for (uint kx = 0; kx < p.window.kernel_w; kx++)
                sums[0] += pixel(line, left + kx * p.window.dilation_w, quad) * second_quad((taps + kx) * p.quads + quad);
            continue;
        }
        [[unroll]] for (uint i = 0; i < SPAN; i++)
            inputs[i] = pixel(line, left + i, quad);
        [[unroll]] for (uint kx = 0; kx < KERNEL_W; kx++) {
            vec4 weight = second_quad((taps + kx) * p.quads + quad);
            [[unroll]] for (uint i = 0; i < RUN; i++)
                sums[i] = fma(inputs[i * STRIDE_W + kx], weight, sums[i]);
        }
    }
    [[unroll]] for (uint i = 0; i < RUN; i++)
        if (x + i < p.window.out_w)
            finish(((image * p.window.out_h + y) * p.window.out_w + x + i) * p.quads + quad, sums[i]);
}
