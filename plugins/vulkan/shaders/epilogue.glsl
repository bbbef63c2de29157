// How convolutions and matrix products end. Their own specialization constants start at 4.
#include "activation.glsl"

layout(constant_id = 1) const uint ACTIVATION = 0;
layout(constant_id = 2) const bool HAS_BIAS = false;
layout(constant_id = 3) const bool HAS_RESIDUAL = false;

INPUT(2, vec4, biases);
INPUT(3, vec4, residuals);
OUTPUT(vec4, results);

vec4 bias_at(uint quad) {
    return HAS_BIAS ? biases[quad] : vec4(0);
}

void finish(uint at, vec4 sum) {
    if (HAS_RESIDUAL)
        sum += residuals[at];
    results[at] = activate(ACTIVATION, sum, vec4(p.alpha), vec4(p.beta));
}
