/* A .pte through every reader and pass, and on to execution. After SEPARATOR comes a .ptd. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/clock.h"
#include "fuzz.h"
#include "runtime/program.h"

#define SEPARATOR "<<<ptd>>>"
enum { MEMORY_LIMIT = 16 << 20, CALL_LIMIT_NS = 500000000 };

static void check(etd_status status, const etd_error *err) {
    if (status != ETD_OK && !err->text[0])
        abort();
}

/* Inputs are the client's memory, so a program may ask for more than its own limit. */
static bool can_feed(const etd_signature *signature) {
    for (size_t i = 0; i < signature->n_inputs; i++)
        if (etd_is_tensor(&signature->inputs[i]) && etd_nbytes(&signature->inputs[i].tensor) > MEMORY_LIMIT)
            return false;
    return true;
}

/* Small inputs of the right kinds: zeros first, which are good indices, and then ones that may not be. */
static void call_method(etd_program *program, etd_state *state, size_t method, bool second) {
    const etd_signature *signature = etd_program_method(program, method);
    etd_value *inputs = calloc(signature->n_inputs + signature->n_outputs + 1, sizeof *inputs);
    if (!inputs)
        abort();
    for (size_t i = 0; i < signature->n_inputs; i++) {
        inputs[i] = signature->inputs[i];
        if (!etd_is_tensor(&inputs[i]))
            continue;
        etd_tensor *t = &inputs[i].tensor;
        for (int axis = 0; second && etd_is_dynamic(&inputs[i]) && axis < t->rank; axis++)
            t->shape[axis] -= t->shape[axis] > 8;
        size_t bytes = etd_nbytes(t) + ETD_TENSOR_SLACK;
        t->data = malloc(bytes);
        if (!t->data)
            abort();
        memset(t->data, second ? 0xc1 : 0, bytes);
    }
    etd_call call = {.method = method,
                     .inputs = inputs,
                     .n_inputs = signature->n_inputs,
                     .outputs = inputs + signature->n_inputs,
                     .deadline_ns = etd_now_ns() + CALL_LIMIT_NS};
    etd_error err = {0};
    check(etd_program_run(program, state, &call, &err), &err);
    for (size_t i = 0; i < signature->n_inputs; i++)
        if (etd_is_tensor(&inputs[i]))
            free(inputs[i].tensor.data);
    free(inputs);
}

static void exercise(etd_program *program) {
    cJSON_Delete(etd_program_describe(program));
    etd_state *state;
    etd_error err;
    if (etd_state_create(program, &state, &err) != ETD_OK)
        return;
    for (size_t method = 0; method < etd_program_method_count(program); method++) {
        if (!can_feed(etd_program_method(program, method)))
            continue;
        call_method(program, state, method, false);
        call_method(program, state, method, true);
        etd_state_reset(state);
    }
    etd_state_free(state);
}

/* Any change to the file draws again, so each way of running sees every kind of damage. */
static etd_load_options draw_options(const uint8_t *data, size_t size) {
    static const char *const instruction_sets[] = {"", "", "avx2", "c"};
    uint64_t draw = XXH3_64bits(data, size);
    if (setenv("ETD_ISA", instruction_sets[draw / 4 % 4], 1))
        abort();
    return (etd_load_options){.backend = draw % 4 == 0 ? "cpu" : NULL, .no_optimise = draw % 4 == 1};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const directories[] = {PLUGIN_DIRECTORY};
    static etd_plugin_options options = {directories, 1, .threads = 1, .memory_limit = MEMORY_LIMIT};
    /* Opening a Vulkan device takes as long as a hundred inputs do. */
    if (!options.settings)
        options.settings = cJSON_Parse("{\"vulkan\": {\"enabled\": false}}");
    /* Never freed: it keeps the plugins mapped, and libFuzzer's counters with them. */
    static etd_plugins *pinned;
    etd_plugins *plugins;
    etd_error err = {0};
    if ((!pinned && etd_plugins_load(&options, &pinned, &err) != ETD_OK) ||
        etd_plugins_load(&options, &plugins, &err) != ETD_OK)
        abort();

    const uint8_t *cut = memmem(data, size, SEPARATOR, strlen(SEPARATOR)),
                  *rest = cut ? cut + strlen(SEPARATOR) : NULL;
    etd_file files[2];
    if (etd_file_copy(data, cut ? (size_t)(cut - data) : size, &files[0], &err) != ETD_OK ||
        (cut && etd_file_copy(rest, size - (size_t)(rest - data), &files[1], &err) != ETD_OK))
        abort();
    etd_load_options loading = draw_options(data, size);
    etd_program *program;
    etd_status status = etd_program_load(files, cut ? 2 : 1, &loading, plugins, &program, &err);
    check(status, &err);
    if (status == ETD_OK) {
        exercise(program);
        etd_program_free(program);
    }
    etd_plugins_free(plugins);
    return 0;
}
