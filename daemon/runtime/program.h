/* A loaded program: all that a worker needs of the runtime. One thread at a time may call into a program. */
#ifndef ETD_RUNTIME_PROGRAM_H
#define ETD_RUNTIME_PROGRAM_H

#include <cjson/cJSON.h>
#include <stdatomic.h>

#include "runtime/file.h"
#include "runtime/plugins.h"

typedef struct etd_program etd_program;
typedef struct etd_state etd_state;

typedef struct etd_load_options {
    const char *backend; /* offered every node first; or NULL */
    bool strict, no_optimise;
    bool describe_only; /* succeed even if it cannot run here, and compile nothing */
} etd_load_options;

/* files[0] is the .pte and the rest are .ptd files. The program takes them over, also when it fails.
 * `plugins` must outlast it, and serves one program. */
etd_status etd_program_load(etd_file *files, size_t n_files, const etd_load_options *options,
                            etd_plugins *plugins, etd_program **result, etd_error *err);
void etd_program_free(etd_program *program);

/* Tensors show their bounds; ETD_VALUE_DYNAMIC marks those that may be smaller, and ETD_VALUE_CONSTANT a
 * scalar input that the exporter fixed. */
typedef struct etd_signature {
    const char *name;
    size_t n_inputs, n_outputs;
    const etd_value *inputs, *outputs;
    size_t n_steps; /* in its plan */
} etd_signature;

size_t etd_program_method_count(const etd_program *program);
const etd_signature *etd_program_method(const etd_program *program, size_t method);

/* Bytes that it holds or will hold when it runs, states aside; and those of one state. */
size_t etd_program_memory(const etd_program *program);
size_t etd_program_state_bytes(const etd_program *program);

/* The caller's to delete; NULL with no memory.
 * {runnable, problems: [text], delegates: [id], memory: {file_bytes, weight_bytes, arena_bytes, state_bytes},
 *  methods: [{name, inputs: [VALUE], outputs: [VALUE], arena_bytes, passes: [{name, rewrites}],
 *             plan: [{backend, device, ops: [name], origin?, reason?, flops, inputs: [id], outputs:
 * [VALUE]}]}]} VALUE is {id, kind, dtype?, shape?, dynamic?}. `reason` says why a step left its delegate's
 * plugin. */
cJSON *etd_program_describe(const etd_program *program);
/* [{name, signature, overloads}] from the operator table. */
cJSON *etd_describe_ops(void);

/* A context's mutable buffers, shared by the program's methods. Free it before the program. */
etd_status etd_state_create(etd_program *program, etd_state **state, etd_error *err);
void etd_state_free(etd_state *state);
void etd_state_reset(etd_state *state);
/* The saved form has a version, the program's identity and a checksum. A restore that fails changes nothing.
 */
size_t etd_state_saved_size(const etd_state *state);
etd_status etd_state_save(const etd_state *state, void *saved, etd_error *err);
etd_status etd_state_restore(etd_state *state, const void *saved, size_t size, etd_error *err);

typedef struct etd_step_time {
    uint64_t start_ns, duration_ns; /* from the call's start */
    double flops;                   /* at this call's shapes */
} etd_step_time;

typedef struct etd_call {
    size_t method;
    /* Checked against the signature here. Tensors need dtype, rank, shape and data, which is row-major,
     * aligned to its element, and followed by ETD_TENSOR_SLACK readable bytes. It may be memory that the
     * client can still write: what must hold still is copied. */
    const etd_value *inputs;
    size_t n_inputs;
    /* One for each of the signature's. A tensor's `data` may point to room for its bound, aligned and with
     * slack likewise, and gets the result; if NULL, it is set to memory that lasts until the next call. */
    etd_value *outputs;
    const atomic_bool *cancelled; /* looked at between steps; or NULL */
    uint64_t deadline_ns;         /* on CLOCK_MONOTONIC, likewise; or 0 */
    etd_step_time *times;         /* room for the signature's n_steps; or NULL */
} etd_call;

/* A call that fails after it began to write state leaves that state refusing calls until it is reset. */
etd_status etd_program_run(etd_program *program, etd_state *state, const etd_call *call, etd_error *err);

#endif
