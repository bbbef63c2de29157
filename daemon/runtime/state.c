/* A context's mutable buffers, and their saved form. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/pages.h"
#include "runtime/loaded.h"

/* Version 1, little-endian: this header, then the buffers, each starting at a multiple of SLOT_ALIGNMENT, in
 * the order in which the program's methods first read them. */
enum { SAVED_VERSION = 1, SLOT_ALIGNMENT = 64 };
static const char saved_magic[8] = "etdstate";

typedef struct saved_header {
    char magic[sizeof saved_magic];
    uint32_t version, reserved;
    uint8_t identity[ETD_IDENTITY_BYTES];
    uint64_t bytes, checksum;
} saved_header;

static void identify(etd_program *program) {
    /* A sum, so that the order in which the data files were given does not matter. */
    uint64_t sum[2] = {0};
    for (size_t i = 0; i < program->n_files; i++) {
        XXH128_hash_t hash = XXH3_128bits(program->files[i].data, program->files[i].size);
        sum[0] += hash.low64;
        sum[1] += hash.high64;
    }
    memcpy(program->identity, sum, sizeof sum);
}

etd_status etd_lay_out_state(etd_program *program, etd_error *err) {
    etd_module *module = &program->module;
    if (!(program->state_offsets = ETD_NEW(&module->arena, size_t, module->n_states)))
        return etd_no_memory(err);
    for (size_t i = 0; i < module->n_states; i++) {
        program->state_offsets[i] = program->state_bytes;
        program->state_bytes += etd_round_up(module->states[i].bytes, SLOT_ALIGNMENT);
        if (program->state_bytes > program->plugins->memory_limit)
            return etd_fail(err, ETD_E_LIMIT, "its state needs at least %zu bytes; the limit is %zu",
                            program->state_bytes, program->plugins->memory_limit);
    }
    if (module->n_states)
        identify(program);
    return ETD_OK;
}

etd_status etd_state_create(etd_program *program, etd_state **state, etd_error *err) {
    if (!(*state = calloc(1, sizeof **state)))
        return etd_no_memory(err);
    (*state)->program = program;
    return ETD_OK;
}

void etd_state_reset(etd_state *state) {
    etd_pages_free(state->data, state->program->state_bytes);
    *state = (etd_state){state->program};
}

void etd_state_free(etd_state *state) {
    if (state)
        etd_state_reset(state);
    free(state);
}

static void write_initial(const etd_program *program, char *zeros) {
    for (size_t i = 0; i < program->module.n_states; i++)
        if (program->module.states[i].initial)
            memcpy(zeros + program->state_offsets[i], program->module.states[i].initial,
                   program->module.states[i].bytes);
}

static etd_status allocate(const etd_program *program, char **data, etd_error *err) {
    *data = etd_pages_alloc_sparse(program->state_bytes);
    return *data ? ETD_OK
                 : etd_fail(err, ETD_E_MEMORY, "no memory for %zu bytes of state", program->state_bytes);
}

static etd_status check_unspoilt(const etd_state *state, etd_error *err) {
    if (state->spoilt)
        return etd_fail(err, ETD_E_STATE, "an earlier call failed while it was writing the state: reset it");
    return ETD_OK;
}

etd_status etd_state_materialise(etd_state *state, etd_error *err) {
    ETD_TRY(check_unspoilt(state, err));
    if (state->data || !state->program->module.n_states)
        return ETD_OK;
    ETD_TRY(allocate(state->program, &state->data, err));
    write_initial(state->program, state->data);
    return ETD_OK;
}

size_t etd_state_saved_size(const etd_state *state) {
    return sizeof(saved_header) + state->program->state_bytes;
}

etd_status etd_state_save(const etd_state *state, void *saved, etd_error *err) {
    const etd_program *program = state->program;
    char *body = (char *)saved + sizeof(saved_header);
    ETD_TRY(check_unspoilt(state, err));
    if (state->data)
        memcpy(body, state->data, program->state_bytes);
    else
        write_initial(program, memset(body, 0, program->state_bytes));
    saved_header header = {.version = SAVED_VERSION,
                           .bytes = program->state_bytes,
                           .checksum = XXH3_64bits(body, program->state_bytes)};
    memcpy(header.magic, saved_magic, sizeof saved_magic);
    memcpy(header.identity, program->identity, sizeof header.identity);
    memcpy(saved, &header, sizeof header);
    return ETD_OK;
}

static etd_status read_header(const etd_program *program, const void *saved, size_t size,
                              saved_header *header, etd_error *err) {
    if (size >= sizeof *header)
        memcpy(header, saved, sizeof *header);
    if (size < sizeof *header || memcmp(header->magic, saved_magic, sizeof saved_magic) != 0)
        return etd_fail(err, ETD_E_INPUT,
                        "this is not saved state: it does not begin with a whole '%.8s' header", saved_magic);
    if (header->version != SAVED_VERSION || header->reserved)
        return etd_fail(err, ETD_E_INPUT, "the saved state is of version %u, expected %d", header->version,
                        SAVED_VERSION);
    if (memcmp(header->identity, program->identity, sizeof header->identity) != 0)
        return etd_fail(err, ETD_E_INPUT, "the state was saved from another program");
    if (header->bytes != program->state_bytes || size - sizeof *header != program->state_bytes)
        return etd_fail(err, ETD_E_INPUT,
                        "the saved state is truncated or damaged: expected %zu bytes, got %zu",
                        sizeof *header + program->state_bytes, size);
    return ETD_OK;
}

etd_status etd_state_restore(etd_state *state, const void *saved, size_t size, etd_error *err) {
    const etd_program *program = state->program;
    saved_header header;
    char *data;
    ETD_TRY(read_header(program, saved, size, &header, err));
    ETD_TRY(allocate(program, &data, err));
    memcpy(data, (const char *)saved + sizeof header, program->state_bytes);
    if (XXH3_64bits(data, program->state_bytes) != header.checksum) {
        etd_pages_free(data, program->state_bytes);
        return etd_fail(err, ETD_E_INPUT, "the saved state is damaged: its checksum is wrong");
    }
    etd_state_reset(state);
    state->data = data;
    return ETD_OK;
}
