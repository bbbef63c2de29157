#include "plan.h"

#include <stdlib.h>

enum { MAX_DISPATCHES = 1 << 17 };

static void *must_have(gpu_plan *plan, void *memory) {
    if (!memory)
        gpu_abandon(plan, ETD_E_MEMORY, "out of memory");
    return memory;
}

void *gpu_allocate(gpu_plan *plan, size_t count, size_t size) {
    return must_have(plan, etd_arena_alloc(&plan->arena, count, size));
}

#define APPEND(plan, items, count, item)                                                               \
    ((items) = must_have((plan), etd_arena_extend(&(plan)->arena, (items), (count), sizeof *(items))), \
     (items)[(count)++] = (item))

gpu_storage *gpu_temporary(gpu_plan *plan, size_t bytes) {
    if (bytes > plan->device->max_range)
        gpu_abandon(plan, ETD_E_LIMIT, "%zu bytes exceed the Vulkan device's buffer range of %zu", bytes,
                    plan->device->max_range);
    gpu_storage *storage = gpu_allocate(plan, 1, sizeof *storage);
    *storage = (gpu_storage){.bytes = etd_round_up(ETD_MAX(bytes, 1), 16), .first = SIZE_MAX};
    APPEND(plan, plan->temporaries, plan->n_temporaries, storage);
    return storage;
}

static void use(gpu_storage *storage, size_t when) {
    if (storage && !storage->buffer) {
        storage->first = ETD_MIN(storage->first, when);
        storage->last = ETD_MAX(storage->last, when);
    }
}

static uint32_t choose_variant(const gpu_device *device, const gpu_dispatch *dispatch) {
    bool texels = device->texels;
    for (int i = 0; i < TEXEL_COUNT; i++)
        texels = texels && (!dispatch->inputs[i] || dispatch->inputs[i]->bytes / 16 <=
                                                        device->properties.limits.maxTexelBufferElements);
    return ((texels ? GPU_WITH_TEXELS : 0) | (device->subgroup ? GPU_WITH_SUBGROUPS : 0)) &
           gpu_variants_of(dispatch->kernel.shader);
}

void gpu_add_dispatch(gpu_plan *plan, const gpu_dispatch *dispatch) {
    if (!dispatch->groups)
        return;
    if (plan->n_dispatches == MAX_DISPATCHES)
        gpu_abandon(plan, ETD_E_LIMIT, "a region needs more than %d dispatches", MAX_DISPATCHES);
    gpu_dispatch copy = *dispatch;
    if (copy.kernel.shader != GPU_POINTWISE)
        copy.kernel.variant = choose_variant(plan->device, dispatch);
    copy.parameter_bytes = etd_round_up(dispatch->parameter_bytes, 16);
    copy.parameters =
        memcpy(gpu_allocate(plan, 1, copy.parameter_bytes), dispatch->parameters, dispatch->parameter_bytes);
    copy.parameter_offset = plan->parameter_bytes;
    plan->parameter_bytes += etd_round_up(copy.parameter_bytes, plan->device->alignment);
    APPEND(plan, plan->dispatches, plan->n_dispatches, copy);
    use(copy.output, plan->n_dispatches);
    for (int i = 0; i < INPUT_COUNT; i++)
        use(copy.inputs[i], plan->n_dispatches);
}

static gpu_transfer *add_transfer(gpu_plan *plan, gpu_transfers *list, gpu_storage *storage, size_t bytes) {
    gpu_transfer *transfer = gpu_allocate(plan, 1, sizeof *transfer);
    *transfer = (gpu_transfer){storage, bytes, list->bytes};
    if (bytes)
        APPEND(plan, list->items, list->count, transfer);
    list->bytes += etd_round_up(bytes, 64);
    return transfer;
}

gpu_transfer *gpu_add_upload(gpu_plan *plan, gpu_storage *storage, size_t bytes) {
    use(storage, 0);
    return add_transfer(plan, &plan->uploads, storage, bytes);
}

gpu_transfer *gpu_add_download(gpu_plan *plan, gpu_storage *storage, size_t bytes) {
    use(storage, MAX_DISPATCHES + 1);
    return add_transfer(plan, &plan->downloads, storage, bytes);
}

static int by_first_use(const void *a, const void *b) {
    const gpu_storage *x = *(gpu_storage *const *)a, *y = *(gpu_storage *const *)b;
    return x->first != y->first ? (x->first > y->first) - (x->first < y->first)
                                : (x->offset > y->offset) - (x->offset < y->offset);
}

/* First fit. `live` is kept in order of offsets. */
size_t gpu_place_temporaries(gpu_plan *plan) {
    for (size_t i = 0; i < plan->n_temporaries; i++)
        plan->temporaries[i]->offset = i; /* so that ties always fall the same way */
    qsort(plan->temporaries, plan->n_temporaries, sizeof *plan->temporaries, by_first_use);
    gpu_storage **live = gpu_allocate(plan, plan->n_temporaries, sizeof *live);
    size_t n_live = 0, total = 0;
    for (size_t i = 0; i < plan->n_temporaries && plan->temporaries[i]->first != SIZE_MAX; i++) {
        gpu_storage *next = plan->temporaries[i];
        size_t kept = 0, place = 0;
        for (size_t j = 0; j < n_live; j++)
            if (live[j]->last >= next->first)
                live[kept++] = live[j];
        for (next->offset = 0; place < kept && next->offset + next->bytes > live[place]->offset; place++)
            next->offset = etd_round_up(live[place]->offset + live[place]->bytes, plan->device->alignment);
        memmove(live + place + 1, live + place, (kept - place) * sizeof *live);
        live[place] = next;
        n_live = kept + 1;
        total = ETD_MAX(total, next->offset + next->bytes);
        if (total > plan->device->max_allocation)
            break; /* allocating it will fail, and say so */
    }
    return total;
}
