#include "runtime/execute.h"

#include "common/clock.h"
#include "common/pages.h"
#include "runtime/fence.h"

/* A map or a scan runs once per row, and no tensor has this many. */
#define MAX_ROUNDS ((int64_t)1 << 31)

static etd_status check_interruption(const etd_call *call, etd_error *err) {
    if (call->cancelled && atomic_load_explicit(call->cancelled, memory_order_relaxed))
        return etd_fail(err, ETD_E_CANCELLED, "the call was cancelled");
    if (call->deadline_ns && etd_now_ns() > call->deadline_ns)
        return etd_fail(err, ETD_E_DEADLINE, "the call passed its deadline");
    return ETD_OK;
}

static etd_status grow_scratch(etd_machine *machine, size_t bytes, etd_error *err) {
    if (bytes <= machine->scratch_bytes)
        return ETD_OK;
    if (bytes > machine->scratch_limit)
        return etd_fail(err, ETD_E_LIMIT, "it needs %zu bytes of scratch memory; the limit is %zu", bytes,
                        machine->scratch_limit);
    bytes += bytes / 2; /* Untouched pages are free, and later steps may want a little more. */
    void *larger = etd_pages_alloc(bytes);
    if (!larger)
        return etd_fail(err, ETD_E_MEMORY, "no memory for %zu bytes of scratch", bytes);
    etd_pages_free(machine->scratch, machine->scratch_bytes);
    machine->scratch = larger;
    machine->scratch_bytes = bytes;
    return ETD_OK;
}

static etd_status run_region(etd_execution *run, etd_step *step, etd_error *err) {
    const etd_plugin *table = &step->backend->table;
    if (etd_watch_is_stale(&step->watch)) {
        step->watch.seen = 0;
        step->scratch_bytes = 0;
        ETD_TRY(table->reshape(step->compiled, &step->scratch_bytes, err));
        ETD_TRY(grow_scratch(run->machine, step->scratch_bytes, err));
        step->watch.seen = run->machine->clock + 1;
    }
    etd_fence_scratch(run->machine, step);
    etd_status status = table->run(step->compiled, run->machine->scratch, err);
    etd_unpoison(run->machine->scratch, run->machine->scratch_bytes);
    /* An update refuses a bad index before it writes anything. */
    if (step->writes_carried && !run->depth && (status != ETD_E_RANGE || step->region.n_nodes > 1))
        run->wrote_state = true;
    return status;
}

static etd_status lend(etd_execution *run, etd_value *to, const etd_value *from, etd_error *err) {
    ETD_TRY(etd_assign(run->machine, to, from, err));
    if (etd_is_tensor(to))
        to->tensor.data = from->tensor.data;
    return ETD_OK;
}

static etd_status copy(etd_execution *run, etd_value *to, const etd_value *from, etd_error *err) {
    ETD_TRY(etd_assign(run->machine, to, from, err));
    if (etd_is_tensor(to) && to->tensor.data != from->tensor.data)
        memmove(to->tensor.data, from->tensor.data, etd_nbytes(&to->tensor));
    return ETD_OK;
}

etd_status etd_commit_carried(etd_execution *run, etd_plan *plan, etd_error *err) {
    const etd_graph *graph = plan->graph;
    for (size_t i = 0; i < graph->n_carried; i++) {
        const etd_value *out = graph->carried[i].out;
        plan->carried[i].value = *out;
        if (plan->carried[i].spare)
            plan->carried[i].value.tensor.data = memcpy(plan->arena + plan->carried[i].spare->offset,
                                                        out->tensor.data, etd_nbytes(&out->tensor));
    }
    for (size_t i = 0; i < graph->n_carried; i++) {
        ETD_TRY(copy(run, graph->carried[i].in, &plan->carried[i].value, err));
        run->wrote_state |= !run->depth;
    }
    return ETD_OK;
}

static bool is_true(const etd_value *condition) {
    if (!etd_is_tensor(condition))
        return etd_as_bool(condition);
    const etd_tensor *t = &condition->tensor;
    for (int64_t i = 0; i < etd_numel(t); i++)
        if (etd_element_as_double(t->dtype, t->data, (size_t)i) == 0)
            return false;
    return true;
}

static etd_status enter_body(etd_execution *run, const etd_node *node, const etd_graph *body,
                             etd_error *err) {
    for (size_t i = 0; i < body->n_inputs; i++)
        ETD_TRY(lend(run, body->inputs[i], node->args[1]->list.items[i], err));
    return ETD_OK;
}

static etd_status run_cond(etd_execution *run, const etd_step *step, etd_error *err) {
    const etd_node *node = step->region.nodes[0];
    etd_plan *branch = step->bodies[!is_true(node->args[0])];
    ETD_TRY(enter_body(run, node, branch->graph, err));
    ETD_TRY(etd_execute(run, branch, err));
    for (size_t i = 0; i < node->n_outs; i++)
        ETD_TRY(copy(run, node->outs[i], branch->graph->outputs[i], err));
    return ETD_OK;
}

/* What the loop carries lives in its results all along. */
static etd_status run_loop(etd_execution *run, const etd_step *step, etd_error *err) {
    const etd_node *node = step->region.nodes[0];
    const etd_graph *body = step->bodies[0]->graph;
    ETD_TRY(enter_body(run, node, body, err));
    for (size_t i = 0; i < node->n_outs; i++) {
        if (etd_is_tensor(node->outs[i]))
            body->carried[i].in->tensor.data = node->outs[i]->tensor.data;
        ETD_TRY(copy(run, body->carried[i].in, node->args[0]->list.items[i], err));
    }
    bool done = false;
    for (int64_t round = 0; !done; round++) {
        if (round == MAX_ROUNDS)
            return etd_fail(err, ETD_E_LIMIT, "it has not ended after %lld rounds", (long long)round);
        ETD_TRY(check_interruption(run->call, err));
        ETD_TRY(etd_execute(run, step->bodies[0], err));
        done = is_true(body->outputs[0]);
        ETD_TRY(etd_commit_carried(run, step->bodies[0], err));
    }
    for (size_t i = 0; i < node->n_outs; i++)
        ETD_TRY(etd_assign(run->machine, node->outs[i], body->carried[i].in, err));
    return ETD_OK;
}

static etd_status run_step(etd_execution *run, const etd_plan *plan, etd_step *step, etd_error *err) {
    ETD_TRY(check_interruption(run->call, err));
    for (const etd_placement *p = step->placements; p; p = p->next)
        p->value->tensor.data = (char *)p->base->tensor.data + p->offset;
    etd_status status;
    if (step->backend) {
        etd_fence_raise(plan, step);
        status = run_region(run, step, err);
        etd_fence_lower(plan);
    } else {
        run->depth++;
        status = step->bodies[1] ? run_cond(run, step, err) : run_loop(run, step, err);
        run->depth--;
    }
    if (status == ETD_OK)
        return ETD_OK;
    return etd_wrap(err, "%s", step->region.n_nodes > 1 ? step->backend->name : step->region.nodes[0]->op);
}

etd_status etd_execute(etd_execution *run, etd_plan *plan, etd_error *err) {
    etd_step_time *time = run->depth ? NULL : run->call->times;
    for (size_t at = 0; at < plan->n_actions; at++) {
        etd_action *action = &plan->actions[at];
        if (action->infers)
            ETD_TRY(etd_reinfer(run->machine, action, err));
        if (action->aliases)
            etd_out_tensor(action->node, 0)->data =
                (char *)action->node->args[0]->tensor.data + action->offset;
        if (!action->step)
            continue;
        uint64_t start = time ? etd_now_ns() : 0;
        ETD_TRY(run_step(run, plan, action->step, err));
        if (time) {
            uint64_t duration = etd_now_ns() - start;
            *time++ = (etd_step_time){start - run->started_ns, duration, etd_step_flops(action->step)};
        }
    }
    return ETD_OK;
}
