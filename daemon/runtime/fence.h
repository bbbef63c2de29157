/* Under AddressSanitizer, the arena is one block in which a kernel could stray unseen. While a step runs,
 * these forbid all of it but that step's own tensors. In any other build they are nothing. */
#ifndef ETD_RUNTIME_FENCE_H
#define ETD_RUNTIME_FENCE_H

#include "runtime/plan.h"

#ifdef ETD_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>

static inline void etd_fence_admit(size_t count, etd_value *const *values) {
    for (size_t i = 0; i < count; i++) {
        const etd_tensor *t = &values[i]->tensor;
        int64_t extent = etd_numel(t) ? 1 : 0;
        for (int axis = 0; extent && axis < t->rank; axis++)
            extent += (t->shape[axis] - 1) * t->strides[axis];
        __asan_unpoison_memory_region(t->data, (size_t)extent * etd_dtype_size(t->dtype) + ETD_TENSOR_SLACK);
    }
}

static inline void etd_fence_raise(const etd_plan *plan, const etd_step *step) {
    __asan_poison_memory_region(plan->arena, plan->arena_bytes);
    etd_fence_admit(step->region.n_inputs, step->region.inputs);
    etd_fence_admit(step->region.n_outputs, step->region.outputs);
}

static inline void etd_fence_lower(const etd_plan *plan) {
    __asan_unpoison_memory_region(plan->arena, plan->arena_bytes);
}
#else
#define etd_fence_raise(plan, step) ((void)(plan), (void)(step))
#define etd_fence_lower(plan) ((void)(plan))
#endif

#endif
