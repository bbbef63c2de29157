// Runs a short program on strided operands, four elements of the innermost axis to a thread. The program is in
// specialization constants, so the driver's compiler leaves only the steps that it has.
#version 450
#define PARAMETERS pointwise_parameters
#include "common.glsl"
#include "arithmetic.glsl"

layout(constant_id = 1) const uint RANK = 1;
layout(constant_id = 2) const uint ACCESS = 0; // four bits for each operand
layout(constant_id = 3) const uint STEPS = 1;
// A byte each for the operation and its three registers.
#define DECLARE_STEP(k) layout(constant_id = 4 + k) const uint STEP_##k = 0;
#ifdef LONG
#define EACH_STEP(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#else
#define EACH_STEP(X) X(0) X(1)
#endif
EACH_STEP(DECLARE_STEP)

#define DECLARE_READ(k) INPUT(k, int, words_##k); INPUT(k, ivec4, quads_##k);
#define EACH_READ(X) X(0) X(1) X(2) X(3) X(4)
EACH_READ(DECLARE_READ)
INPUT(POINTWISE_TABLE, int, table);
OUTPUT(int, result_words);
OUTPUT(ivec4, result_quads);

#define ITEM(array, index) array[(index) / 4][(index) % 4]
#define ACCESS_OF(k) (ACCESS >> 4 * k & 15u)
#define PLACES(k) (start[k] + inner * ITEM(p.strides, k * POINTWISE_RANK))
#define GATHER(words, at) ivec4(words[at.x], words[at.y], words[at.z], words[at.w])

const uint FIRST_RESULT = POINTWISE_READS + POINTWISE_NUMBERS;

void main() {
    uint index = thread_index();
    if (index >= p.threads)
        return;
    uint width = p.sizes[0].x, first = 4 * (RANK == 1 ? index : take(index, divide_up(width, 4)));
    // Lanes past the end of a row repeat its last element.
    uvec4 inner = min(first + uvec4(0, 1, 2, 3), width - 1), at;
    uint start[POINTWISE_READS + 1];
    [[unroll]] for (uint k = 0; k <= POINTWISE_READS; k++)
        start[k] = ITEM(p.offsets, k);
    [[unroll]] for (uint axis = 1; axis < RANK; axis++) {
        uint coordinate = axis == RANK - 1 ? index : take(index, ITEM(p.sizes, axis));
        [[unroll]] for (uint k = 0; k <= POINTWISE_READS; k++)
            start[k] += coordinate * ITEM(p.strides, k * POINTWISE_RANK + axis);
    }

    ivec4 r[FIRST_RESULT + POINTWISE_STEPS];
#define READ(k)                                  \
    at = PLACES(k);                              \
    if (ACCESS_OF(k) == ACCESS_QUAD)             \
        r[k] = quads_##k[at.x / 4];              \
    else if (ACCESS_OF(k) == ACCESS_SAME)        \
        r[k] = ivec4(words_##k[at.x]);           \
    else if (ACCESS_OF(k) == ACCESS_STRIDED)     \
        r[k] = GATHER(words_##k, at);            \
    else                                         \
        r[k] = ivec4(at);
    EACH_READ(READ)
    [[unroll]] for (uint k = 0; k < POINTWISE_NUMBERS; k++)
        r[POINTWISE_READS + k] = ivec4(ITEM(p.numbers, k));

#define OPERAND(k, n) r[STEP_##k >> 8 * n & 255u]
#define RUN(k)                                                  \
    if (k < STEPS && (STEP_##k & 255u) == DO_FETCH)             \
        r[FIRST_RESULT + k] = GATHER(table, OPERAND(k, 1));     \
    else if (k < STEPS)                                         \
        r[FIRST_RESULT + k] = apply(STEP_##k & 255u, OPERAND(k, 1), OPERAND(k, 2), OPERAND(k, 3));
    EACH_STEP(RUN)

    ivec4 result = r[FIRST_RESULT + STEPS - 1];
    at = PLACES(POINTWISE_READS);
    if (ACCESS_OF(POINTWISE_READS) == ACCESS_QUAD)
        result_quads[at.x / 4] = result;
    else
        [[unroll]] for (uint lane = 0; lane < 4; lane++)
            result_words[at[lane]] = result[lane];
    if (fault_found != 0)
        report(fault_found, bad_index.x, bad_index.y);
}
