/* A loaded program and its states, as the runtime's files share them. */
#ifndef ETD_RUNTIME_LOADED_H
#define ETD_RUNTIME_LOADED_H

#include "passes/optimise.h"
#include "runtime/execute.h"

enum { ETD_IDENTITY_BYTES = 16 };

typedef struct etd_method {
    etd_signature signature;
    etd_plan *plan;
    etd_pass_counts rewrites;
    uint64_t last_call;
} etd_method;

struct etd_program {
    etd_plugins *plugins;
    etd_file *files;
    size_t n_files, file_bytes;
    size_t constant_bytes; /* what is still held of the files and of computed constants */
    etd_module module;
    etd_missing missing;
    const char **delegates;
    size_t n_delegates;
    bool compiled;

    etd_method *methods;
    void *arena; /* serves one method at a time */
    size_t arena_bytes;
    etd_machine machine;
    uint64_t calls; /* so far; they are numbered from 1 */

    size_t *state_offsets, state_bytes;
    uint8_t identity[ETD_IDENTITY_BYTES]; /* a hash of the files, if the program has state */
};

struct etd_state {
    etd_program *program;
    char *data; /* NULL until it is used */
    bool spoilt;
    uint64_t last_call; /* 0 after a reset, a restore or a failure */
};

/* state.c */
etd_status etd_lay_out_state(etd_program *program, etd_error *err);
etd_status etd_state_materialise(etd_state *state, etd_error *err);

/* constants.c. The first counts who reads each constant. After compiling, the second frees the rest. */
void etd_hold_constants(etd_program *program);
etd_status etd_release_constants(etd_program *program, etd_error *err);

#endif
