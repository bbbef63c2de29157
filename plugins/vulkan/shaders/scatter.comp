// Stores or adds values at offsets that have already been checked.
#version 450
#define PARAMETERS scatter_parameters
#include "common.glsl"

layout(constant_id = 1) const uint MODE = SCATTER_STORE;

INPUT(0, uint, offsets);
INPUT(1, uint, values);
BUFFER(BINDING_OUTPUT, coherent, uint, target);

void main() {
    uint index = thread_index();
    if (index >= p.threads)
        return;
    uint at = offsets[index], value = values[index];
    if (MODE == SCATTER_STORE) {
        target[at] = value;
    } else if (MODE == SCATTER_INT_ADD) {
        atomicAdd(target[at], value);
    } else {
        uint seen = target[at], assumed;
        do {
            assumed = seen;
            seen = atomicCompSwap(target[at], assumed, floatBitsToUint(uintBitsToFloat(assumed) + uintBitsToFloat(value)));
        } while (seen != assumed);
    }
}
