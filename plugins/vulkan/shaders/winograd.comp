// The two transforms of Winograd's F(TILE x TILE, 3 x 3), between an image and [points, tiles, channels].
// A thread takes one quad of channels of one tile.
#version 450
#define PARAMETERS filter_parameters
#include "common.glsl"
#include "epilogue.glsl"

layout(constant_id = 4) const uint TILE = 4;
layout(constant_id = 5) const bool TO_IMAGE = false;

const uint SIDE = TILE + 2;

#define EACH(i, count) [[unroll]] for (uint i = 0; i < count; i++)

void to_points(inout vec4 v[6]) {
    if (TILE == 2) {
        v = vec4[](v[0] - v[2], v[1] + v[2], v[2] - v[1], v[1] - v[3], vec4(0), vec4(0));
        return;
    }
    vec4 a = v[4] - 4 * v[2], b = v[3] - 4 * v[1], c = v[4] - v[2], d = 2 * (v[3] - v[1]);
    v = vec4[](4 * v[0] - 5 * v[2] + v[4], a + b, a - b, c + d, c - d, 4 * v[1] - 5 * v[3] + v[5]);
}

void to_pixels(inout vec4 v[6]) {
    vec4 a = v[1] + v[2], b = v[1] - v[2], c = v[3] + v[4], d = v[3] - v[4];
    if (TILE == 2)
        v = vec4[](v[0] + a, b - v[3], vec4(0), vec4(0), vec4(0), vec4(0));
    else
        v = vec4[](v[0] + a + c, b + 2 * d, a + 4 * c, b + 8 * d + v[5], vec4(0), vec4(0));
}

void transform(inout vec4 v[6]) {
    if (TO_IMAGE)
        to_pixels(v);
    else
        to_points(v);
}

void main() {
    uint index = thread_index(), image = index;
    if (index >= p.threads)
        return;
    uint quad = take(image, p.quads), left = take(image, divide_up(p.window.out_w, TILE)) * TILE;
    uint top = take(image, divide_up(p.window.out_h, TILE)) * TILE;
    vec4 tile[6][6], line[6] = vec4[](vec4(0), vec4(0), vec4(0), vec4(0), vec4(0), vec4(0));
    EACH(i, SIDE) {
        EACH(j, SIDE) {
            uint y = top + i - p.window.pad_top, x = left + j - p.window.pad_left;
            bool inside = TO_IMAGE || (y < p.window.in_h && x < p.window.in_w);
            uint pixel = ((image * p.window.in_h + y) * p.window.in_w + x) * p.quads + quad;
            uint at = TO_IMAGE ? (i * SIDE + j) * p.threads + index : inside ? pixel : 0;
            line[j] = mix(vec4(0), first_quad(at), bvec4(inside));
        }
        transform(line);
        tile[i] = line;
    }
    vec4 bias = bias_at(quad);
    EACH(j, (TO_IMAGE ? TILE : SIDE)) {
        EACH(i, SIDE) line[i] = tile[i][j];
        transform(line);
        EACH(i, (TO_IMAGE ? TILE : SIDE)) {
            if (!TO_IMAGE)
                results[(i * SIDE + j) * p.threads + index] = line[i];
            else if (top + i < p.window.out_h && left + j < p.window.out_w)
                finish(((image * p.window.out_h + top + i) * p.window.out_w + left + j) * p.quads + quad, line[i] + bias);
        }
    }
}
