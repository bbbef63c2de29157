/* One call of a method: its inputs checked and bound, and its outputs handed back. */
#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "runtime/loaded.h"

typedef struct value_text {
    char text[sizeof(etd_shape_text) + 64];
} value_text;

static value_text describe(const etd_value *v) {
    value_text said;
    if (etd_is_tensor(v))
        (void)snprintf(said.text, sizeof said.text, "a %s tensor of shape %s",
                       etd_dtype_name(v->tensor.dtype), ETD_SHAPE(&v->tensor));
    else if (v->kind == ETD_KIND_INT)
        (void)snprintf(said.text, sizeof said.text, "the integer %" PRId64, v->integer);
    else if (v->kind == ETD_KIND_DOUBLE)
        (void)snprintf(said.text, sizeof said.text, "the number %.17g", v->real);
    else if (v->kind == ETD_KIND_STRING)
        (void)snprintf(said.text, sizeof said.text, "the string '%.100s'", v->string);
    else
        (void)snprintf(said.text, sizeof said.text, "%s",
                       v->kind != ETD_KIND_BOOL ? "none"
                       : v->boolean             ? "true"
                                                : "false");
    return said;
}

static bool same_value(const etd_value *a, const etd_value *b) {
    if (a->kind == ETD_KIND_STRING)
        return !strcmp(a->string, b->string);
    return a->kind == ETD_KIND_INT ? a->integer == b->integer : etd_as_double(a) == etd_as_double(b);
}

static etd_status bind_scalar(etd_machine *machine, etd_value *input, const etd_value *want, etd_value given,
                              etd_error *err) {
    if (want->kind == ETD_KIND_DOUBLE && given.kind == ETD_KIND_INT)
        given = (etd_value){ETD_KIND_DOUBLE, .real = (double)given.integer};
    if (etd_is_constant(want) && (want->kind != given.kind || !same_value(want, &given)))
        return etd_fail(err, ETD_E_INPUT, "expected %s, which was fixed at export, got %s",
                        describe(want).text, describe(&given).text);
    if (want->kind != given.kind)
        return etd_fail(err, ETD_E_INPUT, "expected a value like %s, got %s", describe(want).text,
                        describe(&given).text);
    return etd_is_constant(want) ? ETD_OK : etd_assign(machine, input, &given, err);
}

static etd_status bind_input(etd_machine *machine, const etd_method *method, size_t index,
                             const etd_value *given, etd_error *err) {
    const etd_value *want = &method->signature.inputs[index];
    etd_value *input = method->plan->graph->inputs[index];
    if (!etd_is_tensor(want))
        return bind_scalar(machine, input, want, *given, err);
    if (!etd_is_tensor(given))
        return etd_fail(err, ETD_E_INPUT, "expected %s, got %s", describe(want).text, describe(given).text);
    if (etd_assign(machine, input, given, err) != ETD_OK)
        return err->code = ETD_E_INPUT;
    size_t bytes = etd_nbytes(&input->tensor);
    const uint8_t *from = given->tensor.data;
    uint8_t *to = input->tensor.data;
    if (!method->plan->input_copies[index])
        input->tensor.data = bytes ? given->tensor.data : method->plan->arena;
    else if (input->tensor.dtype == ETD_BOOL)
        for (size_t i = 0; i < bytes; i++)
            to[i] = from[i] != 0;
    else if (bytes)
        memcpy(to, from, bytes);
    return ETD_OK;
}

/* The exporter flattens a list of arguments, and so does this. */
static etd_status bind_inputs(etd_machine *machine, const etd_method *method, const etd_call *call,
                              etd_error *err) {
    size_t count = 0, expected = method->signature.n_inputs;
    for (size_t i = 0; i < call->n_inputs; i++)
        count += etd_leaf_count(&call->inputs[i]);
    if (count != expected)
        return etd_fail(err, ETD_E_INPUT, "expected %zu input%s, got %zu", expected, expected == 1 ? "" : "s",
                        count);
    for (size_t i = 0, index = 0; i < call->n_inputs; i++)
        for (size_t j = 0; j < etd_leaf_count(&call->inputs[i]); j++, index++)
            if (bind_input(machine, method, index, etd_leaf((etd_value *)&call->inputs[i], j), err) != ETD_OK)
                return etd_wrap(err, "input %zu", index);
    return ETD_OK;
}

static void *room_for(const etd_method *method, const etd_call *call, size_t output) {
    return etd_is_tensor(&method->signature.outputs[output]) ? call->outputs[output].tensor.data : NULL;
}

static void bind_memory(const etd_method *method, const etd_state *state, const etd_call *call) {
    const etd_plan *plan = method->plan;
    const etd_graph *graph = plan->graph;
    for (size_t i = 0; i < graph->n_carried; i++)
        graph->carried[i].in->tensor.data =
            state->data + state->program->state_offsets[graph->carried[i].slot];
    for (size_t i = 0; i < graph->n_outputs; i++) {
        const etd_storage *direct = plan->outputs[i].direct;
        void *room = room_for(method, call, i);
        if (direct)
            direct->owner->tensor.data = room ? room : plan->arena + direct->offset;
    }
}

/* Where a state's last call was also this method's, a device's copy of what it updates is still good. */
static void mark_kept(const etd_method *method, const etd_state *state) {
    const etd_graph *graph = method->plan->graph;
    for (size_t i = 0; i < graph->n_carried; i++) {
        const etd_carried *c = &graph->carried[i];
        const etd_node *update = etd_value_info(c->out)->producer;
        bool kept = state->last_call && state->last_call == method->last_call && update &&
                    etd_op_has(update, ETD_UPDATES_ARG0 | ETD_UPDATES_ARG1) &&
                    update->args[etd_op_has(update, ETD_UPDATES_ARG1)] == c->in;
        c->in->flags = (c->in->flags & ~(uint32_t)ETD_VALUE_KEPT) | (kept ? ETD_VALUE_KEPT : 0);
    }
}

static void hand_back(const etd_method *method, const etd_call *call) {
    const etd_plan *plan = method->plan;
    for (size_t i = 0; i < plan->graph->n_outputs; i++) {
        const etd_value *result = plan->graph->outputs[i];
        void *room = room_for(method, call, i);
        if (!room && plan->outputs[i].spare)
            room = plan->arena + plan->outputs[i].spare->offset;
        call->outputs[i] = *result;
        if (room && room != result->tensor.data)
            call->outputs[i].tensor.data = memmove(room, result->tensor.data, etd_nbytes(&result->tensor));
    }
}

static etd_status run_method(const etd_method *method, etd_state *state, etd_execution *run, etd_error *err) {
    ETD_TRY(bind_inputs(run->machine, method, run->call, err));
    ETD_TRY(etd_state_materialise(state, err));
    bind_memory(method, state, run->call);
    mark_kept(method, state);
    ETD_TRY(etd_execute(run, method->plan, err));
    hand_back(method, run->call);
    return etd_commit_carried(run, method->plan, err);
}

etd_status etd_program_run(etd_program *program, etd_state *state, const etd_call *call, etd_error *err) {
    if (!program->compiled)
        return etd_fail(err, ETD_E_USAGE, "the program was opened only to be described");
    if (call->method >= program->module.n_methods)
        return etd_fail(err, ETD_E_NOT_FOUND, "no method %zu: the program has %zu", call->method,
                        program->module.n_methods);
    etd_method *method = &program->methods[call->method];
    etd_execution run = {&program->machine, call, call->times ? etd_now_ns() : 0};
    etd_status status = run_method(method, state, &run, err);
    etd_pool_park(program->plugins->pool);
    method->last_call = ++program->calls;
    state->last_call = status == ETD_OK ? method->last_call : 0;
    if (status == ETD_OK)
        return ETD_OK;
    state->spoilt |= run.wrote_state;
    return etd_wrap(err, "method '%.100s'%s", method->signature.name,
                    run.wrote_state ? " (its state now needs a reset)" : "");
}
