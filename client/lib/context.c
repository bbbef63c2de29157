/* A context's life, its methods, and its conversation with the worker. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

static etd_status read_signatures(etd_context *context, ProtobufCBinaryData packed, etd_error *err) {
    etd_scratch *scratch = &context->signatures;
    const Etd__Program *program =
        etd_scratch_unpack(scratch, &etd__program__descriptor, packed.data, packed.len);
    if (!program)
        return etd_fail(err, ETD_E_PROTOCOL, "cannot unpack the program's signatures");
    context->methods = etd_scratch_alloc(scratch, program->n_methods, sizeof *context->methods);
    if (!context->methods)
        return etd_no_memory(err);
    for (size_t i = 0; i < program->n_methods; i++) {
        const Etd__Method *given = program->methods[i];
        etd_method_info *method = &context->methods[i];
        etd_arg *inputs, *outputs;
        ETD_TRY(etd_decode_args(given->inputs, given->n_inputs, scratch, &inputs, &method->n_inputs, err));
        ETD_TRY(
            etd_decode_args(given->outputs, given->n_outputs, scratch, &outputs, &method->n_outputs, err));
        method->name = given->name;
        method->inputs = inputs;
        method->outputs = outputs;
    }
    context->n_methods = program->n_methods;
    context->saved_bytes = (size_t)ETD_MIN(program->saved_bytes, SIZE_MAX / 4);
    return ETD_OK;
}

etd_status etd_context_create(int fd, ProtobufCBinaryData program, etd_context **result, etd_error *err) {
    etd_context *context = calloc(1, sizeof *context);
    if (!context) {
        close(fd);
        return etd_no_memory(err);
    }
    context->channel.fd = fd;
    context->channel.limit = ETD_WIRE_REPLY;
    context->generation = etd_fork_generation();
    context->poll_fd = -1;
    context->timer_fd = -1;
    etd_status status = read_signatures(context, program, err);
    if (status == ETD_OK)
        status = etd_context_share(context, 0, sizeof(etd_control), &context->control, err);
    if (status == ETD_OK)
        *result = context;
    else
        etd_close(context);
    return status;
}

void etd_close(etd_context *context) {
    if (!context)
        return;
    if (context->method)
        etd_cancel(context);
    etd_channel_close(&context->channel);
    if (context->poll_fd >= 0) {
        close(context->poll_fd);
        close(context->timer_fd);
    }
    while (context->regions) {
        etd_client_region *region = context->regions;
        etd_client_region_free(context, &region);
    }
    etd_mapping_free(&context->control);
    etd_scratch_reset(&context->signatures);
    etd_scratch_reset(&context->request);
    etd_scratch_reset(&context->reply);
    free(context);
}

size_t etd_method_count(const etd_context *context) {
    return context ? context->n_methods : 0;
}

const etd_method_info *etd_method_at(const etd_context *context, size_t index) {
    return index < etd_method_count(context) ? &context->methods[index] : NULL;
}

etd_status etd_method_find(const etd_context *context, const char *name, const etd_method_info **method,
                           etd_error *err) {
    if (!context || !method)
        return etd_fail(err, ETD_E_USAGE, "etd_method_find() needs a context and a place for the method");
    if (!name)
        name = context->n_methods == 1 ? context->methods[0].name : "forward";
    for (size_t i = 0; i < context->n_methods; i++) {
        *method = &context->methods[i];
        if (!strcmp((*method)->name, name))
            return ETD_OK;
    }
    *method = NULL;
    char names[1024] = "none";
    for (size_t i = 0, used = 0; i < context->n_methods && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 context->methods[i].name);
    return etd_fail(err, ETD_E_NOT_FOUND, "there is no method '%s': the program has %s", name, names);
}

static etd_status report_gone(const etd_context *context, etd_error *err) {
    return etd_fail(err, context->gone.code, "%s", context->gone.text);
}

etd_status etd_context_check(const etd_context *context, etd_error *err) {
    if (!context)
        return etd_fail(err, ETD_E_USAGE, "the context is NULL");
    if (context->generation != etd_fork_generation())
        return etd_fail(err, ETD_E_USAGE,
                        "this context belongs to the parent process: open the program again");
    if (context->method)
        return etd_fail(err, ETD_E_USAGE, "a call is in progress on this context: end it with etd_finish()");
    return context->gone.code == ETD_OK ? ETD_OK : report_gone(context, err);
}

etd_status etd_context_send(etd_context *context, const Etd__Request *request, int fd, etd_error *err) {
    etd_status status = etd_channel_send(&context->channel, &request->base, &fd, fd >= 0, err);
    /* If the worker has gone, the wait for a reply finds out why. */
    return status == ETD_E_REOPEN ? ETD_OK : status;
}

etd_status etd_context_receive(etd_context *context, Etd__Reply **reply, etd_error *err) {
    etd_error *failure = &context->gone;
    etd_status status = etd_await_reply(&context->channel, &context->reply, reply, failure);
    if (status == ETD_OK)
        return ETD_OK;
    if (!*reply && status != ETD_E_REOPEN) {
        etd_error_prefix(failure, "the context is lost, so open the program again");
        failure->code = ETD_E_REOPEN;
    }
    status = report_gone(context, err);
    if (status != ETD_E_REOPEN)
        failure->code = ETD_OK;
    return status;
}

etd_status etd_context_ask(etd_context *context, const Etd__Request *request, Etd__Reply **reply,
                           etd_error *err) {
    ETD_TRY(etd_context_check(context, err));
    ETD_TRY(etd_context_send(context, request, -1, err));
    return etd_context_receive(context, reply, err);
}

etd_status etd_context_describe(etd_context *context, Etd__Describe__Topic topic, char **json,
                                etd_error *err) {
    Etd__Describe describe = ETD__DESCRIBE__INIT;
    describe.topic = topic;
    Etd__Request request = ETD__REQUEST__INIT;
    request.describe = &describe;
    Etd__Reply *reply;
    ETD_TRY(etd_context_ask(context, &request, &reply, err));
    return etd_copy_json(reply, json, err);
}

etd_status etd_inspect(etd_context *context, char **json, etd_error *err) {
    if (!json)
        return etd_fail(err, ETD_E_USAGE, "etd_inspect() needs a place for the text");
    *json = NULL;
    return etd_context_describe(context, ETD__DESCRIBE__TOPIC__PROGRAM, json, err);
}
