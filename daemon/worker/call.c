/* One call, from the client's message to the runtime and back. */
#include "worker/worker.h"

static etd_status place_outputs(const etd_session *session, const Etd__Call *given,
                                const etd_signature *signature, etd_value *outputs, etd_error *err) {
    if (given->n_outputs > signature->n_outputs)
        return etd_fail(err, ETD_E_INPUT, "the call places %zu outputs, and the method has %zu",
                        given->n_outputs, signature->n_outputs);
    for (size_t i = 0; i < given->n_outputs; i++) {
        const etd_value *bound = &signature->outputs[i];
        const Etd__Place *place = given->outputs[i];
        if (!place->region)
            continue;
        if (!etd_is_tensor(bound) || (place->offset & (etd_dtype_size(bound->tensor.dtype) - 1)))
            return etd_fail(err, ETD_E_INPUT, "output %zu is no tensor, or its place is not aligned", i);
        outputs[i].kind = ETD_KIND_TENSOR;
        if (etd_session_locate(session, place, etd_nbytes(&bound->tensor), &outputs[i].tensor.data, err) !=
            ETD_OK)
            return etd_wrap(err, "output %zu", i);
    }
    return ETD_OK;
}

static etd_status write_steps(const etd_step_time *times, size_t count, etd_scratch *scratch,
                              Etd__Result *result, etd_error *err) {
    result->steps = etd_scratch_messages(scratch, &etd__step__descriptor, count);
    if (!result->steps)
        return etd_no_memory(err);
    result->n_steps = count;
    for (size_t i = 0; i < count; i++) {
        result->steps[i]->start_ns = times[i].start_ns;
        result->steps[i]->duration_ns = times[i].duration_ns;
        result->steps[i]->flops = times[i].flops;
    }
    return ETD_OK;
}

static etd_status run(etd_service *service, etd_session *session, const Etd__Call *given, etd_call *call,
                      Etd__Result *result, etd_error *err) {
    result->started_ns = etd_now_ns();
    uint64_t allowed = result->started_ns + session->tenant->call_ns;
    call->deadline_ns = given->deadline_ns ? ETD_MIN(given->deadline_ns, allowed) : allowed;
    call->cancelled = session->control ? &session->control->cancelled : NULL;
    etd_status status = etd_program_run(service->program, session->state, call, err);
    result->run_ns = etd_now_ns() - result->started_ns;
    if (status == ETD_E_DEADLINE && call->deadline_ns == allowed)
        return etd_wrap(err, "the quota of call time is %g s", (double)session->tenant->call_ns / 1e9);
    return status;
}

etd_status etd_session_call(etd_service *service, etd_session *session, const Etd__Call *given,
                            Etd__Result *result, etd_error *err) {
    if (given->method >= etd_program_method_count(service->program))
        return etd_fail(err, ETD_E_NOT_FOUND, "there is no method number %u", given->method);
    const etd_signature *signature = etd_program_method(service->program, given->method);
    etd_scratch *scratch = &service->scratch;
    etd_value *inputs;
    etd_call call = {.method = given->method};
    ETD_TRY(
        etd_values_from_wire(session, given->inputs, given->n_inputs, scratch, &inputs, &call.n_inputs, err));
    call.inputs = inputs;
    call.outputs = etd_scratch_alloc(scratch, signature->n_outputs, sizeof *call.outputs);
    call.times = given->profile ? etd_scratch_alloc(scratch, signature->n_steps, sizeof *call.times) : NULL;
    if (!call.outputs || (given->profile && !call.times))
        return etd_no_memory(err);
    ETD_TRY(place_outputs(session, given, signature, call.outputs, err));
    ETD_TRY(run(service, session, given, &call, result, err));
    if (call.times)
        ETD_TRY(write_steps(call.times, signature->n_steps, scratch, result, err));
    return etd_values_to_wire(call.outputs, signature->n_outputs, false, given->outputs, given->n_outputs,
                              scratch, &result->outputs, &result->n_outputs, err);
}
