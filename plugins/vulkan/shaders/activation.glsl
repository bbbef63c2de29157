// Activations. Each bounds what it hands to exp(), so that no driver sees an overflow, and keeps a NaN.

vec4 keep_nan(vec4 y, vec4 x) {
    return mix(y, x, is_nan(x));
}

vec4 logistic(vec4 x) {
    vec4 y = 1.0 / (1.0 + exp(-clamp(x, -87.0, 87.0)));
    return mix(y, vec4(0), lessThan(x, vec4(-87.0)));
}

vec4 bounded_tanh(vec4 x) {
    vec4 square = x * x;
    vec4 series = x + x * square * (-1.0 / 3 + square * (2.0 / 15 - square * (17.0 / 315)));
    vec4 far = 1.0 - 2.0 / (1.0 + exp(2.0 * clamp(x, -10.0, 10.0)));
    return mix(far, series, lessThan(square, vec4(0.02)));
}

// erfc(|x|), by Abramowitz and Stegun's 7.1.26.
vec4 erf_tail(vec4 x) {
    vec4 z = min(abs(x), 9.0), t = 1.0 / (1.0 + 0.3275911 * z);
    vec4 sum = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return mix(sum * exp(-z * z), vec4(0), equal(z, vec4(9.0)));
}

vec4 normal_cdf(vec4 x) {
    vec4 tail = 0.5 * erf_tail(x * 0.70710678);
    return mix(1.0 - tail, tail, lessThan(x, vec4(0)));
}

vec4 activate(uint kind, vec4 x, vec4 alpha, vec4 beta) {
    vec4 near = clamp(x, -20.0, 20.0), ramp = clamp(x + 3.0, 0.0, 6.0) * (1.0 / 6);
    switch (kind) {
    case DO_CLAMP: x = keep_nan(min(max(x, alpha), beta), x); break;
    case DO_LEAKY_RELU: x = mix(x * alpha, x, greaterThan(x, vec4(0))); break;
    case DO_GELU: x = x * normal_cdf(x); break;
    case DO_GELU_TANH: x = x * logistic(1.5957691216 * near * (1.0 + 0.044715 * near * near)); break;
    case DO_SILU: x = x * logistic(x); break;
    case DO_SIGMOID: x = keep_nan(logistic(x), x); break;
    case DO_TANH: x = keep_nan(bounded_tanh(x), x); break;
    case DO_HARDSWISH: x = x * ramp; break;
    case DO_HARDSIGMOID: x = keep_nan(ramp, x); break;
    }
    return x;
}
