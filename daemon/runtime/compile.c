/* Handing a plan's regions to their plugins. */
#include "runtime/plan.h"

etd_status etd_plan_compile(etd_plan *plan, etd_error *err) {
    for (size_t at = 0; at < plan->n_actions; at++) {
        etd_step *step = plan->actions[at].step;
        if (!step)
            continue;
        for (size_t i = 0; i < ETD_COUNT(step->bodies) && step->bodies[i]; i++)
            ETD_TRY(etd_plan_compile(step->bodies[i], err));
        if (!step->backend)
            continue;
        if (step->backend->table.compile(step->backend->self, &step->region, &step->compiled, err) != ETD_OK)
            return etd_wrap(err, "%s on %s", step->region.nodes[0]->op, step->backend->name);
        step->is_compiled = true;
    }
    return ETD_OK;
}

void etd_plan_release(etd_plan *plan) {
    for (size_t at = 0; plan && at < plan->n_actions; at++) {
        etd_step *step = plan->actions[at].step;
        if (!step)
            continue;
        for (size_t i = 0; i < ETD_COUNT(step->bodies); i++)
            etd_plan_release(step->bodies[i]);
        if (step->is_compiled)
            step->backend->table.release(step->compiled);
    }
}
