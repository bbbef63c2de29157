/* Offsets in the arena: each storage, in the order of first use, takes the lowest gap that it fits. Low
 * offsets are reused soonest, so they tend to be in cache. */
#include <stdlib.h>

#include "runtime/plan.h"

enum { ALIGNMENT = 64 };
#define MAX_ARENA_BYTES (SIZE_MAX / 4)

static bool is_in_arena(const etd_storage *storage) {
    return storage->home == ETD_IN_ARENA && !storage->merged_into;
}

static int by_first_use(const void *left, const void *right) {
    const etd_storage *a = *(etd_storage *const *)left, *b = *(etd_storage *const *)right;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static size_t end_of(const etd_storage *storage) {
    return storage->offset + etd_round_up(storage->bytes, ALIGNMENT);
}

/* `live` is sorted by offset. Returns its new length. */
static size_t settle(etd_storage *storage, etd_storage **live, size_t count) {
    size_t kept = 0, index = 0;
    for (size_t i = 0; i < count; i++)
        if (live[i]->last >= storage->first)
            live[kept++] = live[i];
    for (storage->offset = 0; index < kept && end_of(storage) > live[index]->offset; index++)
        storage->offset = ETD_MAX(storage->offset, end_of(live[index]));
    memmove(live + index + 1, live + index, (kept - index) * sizeof(etd_storage *));
    live[index] = storage;
    return kept + 1;
}

etd_status etd_plan_offsets(etd_plan *plan, etd_error *err) {
    size_t count = 0;
    for (const etd_storage *storage = plan->storages; storage; storage = storage->next)
        count += is_in_arena(storage);
    etd_storage **order = calloc(2 * count + 1, sizeof(etd_storage *));
    if (!order)
        return etd_no_memory(err);
    size_t filled = 0, n_live = 0;
    for (etd_storage *storage = plan->storages; storage; storage = storage->next)
        if (is_in_arena(storage)) {
            storage->offset = filled; /* for now, a tie-break that makes the order certain */
            order[filled++] = storage;
        }
    qsort(order, filled, sizeof(etd_storage *), by_first_use);
    for (size_t i = 0; i < filled && plan->arena_bytes <= MAX_ARENA_BYTES; i++) {
        n_live = settle(order[i], order + count, n_live);
        plan->arena_bytes = ETD_MAX(plan->arena_bytes, end_of(order[i]));
    }
    free(order);
    if (plan->arena_bytes > MAX_ARENA_BYTES)
        return etd_fail(err, ETD_E_LIMIT, "its tensors need more memory than can be addressed");
    return ETD_OK;
}

void etd_plan_bind(etd_plan *plan, char *arena) {
    plan->arena = arena;
    for (etd_storage *storage = plan->storages; storage; storage = storage->next)
        if (is_in_arena(storage) && storage->owner)
            storage->owner->tensor.data = arena + storage->offset;
    for (size_t at = 0; at < plan->n_actions; at++) {
        const etd_step *step = plan->actions[at].step;
        for (size_t i = 0; step && i < ETD_COUNT(step->bodies) && step->bodies[i]; i++)
            etd_plan_bind(step->bodies[i], arena + step->body_arena->offset);
    }
}
