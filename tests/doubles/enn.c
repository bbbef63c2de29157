/* A double of Samsung's ENN library. It logs each call, and aborts on one that is out of order.
 *
 * It runs the payloads of tests/export/plugins.py: 32-bit words that give a mark, the counts of inputs,
 * outputs, elements and steps, then the steps (an operator's character and two registers), then each output's
 * register.
 *
 * A file "fault" beside the library, holding "FUNCTION CODE" or "FUNCTION hang", makes that function fail. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "enn/api.h"

#define ENN_EXPORT(name, parameters) __attribute__((visibility("default"))) name##_function name;
ENN_FUNCTIONS(ENN_EXPORT)

enum { MARK = 0x444e4e45, MOST = 16, INVALID = 3 };

typedef struct program {
    uint32_t mark, inputs, outputs, elements, steps, code[4 * MOST];
} program;

typedef struct model {
    enum { CLOSED, OPEN, ALLOCATED } stage;
    program program;
    enn_buffer storage[2 * MOST], *buffers[2 * MOST];
} model;

static bool initialised;
static model models[MOST];

static void require(bool holds, const char *what) {
    if (holds)
        return;
    (void)fprintf(stderr, "enn double: misuse: %s\n", what);
    abort();
}

/* Logs the call, and returns the code with which it is to fail. */
static int enter(const char *function) {
    (void)fprintf(stderr, "enn double: %s\n", function);
    Dl_info self = {0};
    require(dladdr(models, &self) && self.dli_fname, "the library has no path");
    char path[PATH_MAX], name[64] = "", action[16] = "";
    (void)snprintf(path, sizeof path, "%.*s/fault", (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
                   self.dli_fname);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    bool mine = fscanf(file, "%63s %15s", name, action) == 2 && !strcmp(name, function);
    (void)fclose(file);
    while (mine && !strcmp(action, "hang"))
        sleep(1);
    return mine ? (int)strtol(action, NULL, 10) : 0;
}

static model *model_at(uint64_t id, unsigned stage) {
    require(id >= 1 && id <= MOST && models[id - 1].stage == stage,
            "the model is not at the stage for this call");
    return &models[id - 1];
}

int EnnInitialize(void) {
    int code = enter(__func__);
    require(!initialised, "initialised twice");
    initialised = !code;
    return code;
}

int EnnOpenModelFromMemory(const char *payload, uint32_t size, uint64_t *id) {
    int code = enter(__func__);
    require(initialised, "not initialised");
    program p = {0};
    memcpy(&p, payload, size < sizeof p ? size : sizeof p);
    if (code || p.mark != MARK || p.inputs > MOST || p.outputs > MOST || p.steps > MOST)
        return code ? code : INVALID;
    size_t vacant = 0;
    while (vacant < MOST && models[vacant].stage != CLOSED)
        vacant++;
    *model_at(vacant + 1, CLOSED) = (model){OPEN, p};
    *id = vacant + 1;
    return 0;
}

int EnnAllocateAllBuffersWithSessionId(uint64_t id, enn_buffer ***buffers, enn_counts *counts, int session,
                                       bool commit) {
    int code = enter(__func__);
    model *m = model_at(id, OPEN);
    require(!session && commit, "buffers must be committed to session 0");
    if (code)
        return code;
    uint32_t bytes = m->program.elements * (uint32_t)sizeof(float);
    for (size_t i = 0; i < m->program.inputs + m->program.outputs; i++) {
        m->storage[i] = (enn_buffer){malloc(bytes), bytes};
        m->buffers[i] = &m->storage[i];
    }
    m->stage = ALLOCATED;
    *buffers = m->buffers;
    *counts = (enn_counts){m->program.inputs, m->program.outputs};
    return 0;
}

int EnnExecuteModel(uint64_t id) {
    int code = enter(__func__);
    const model *m = model_at(id, ALLOCATED);
    const program *p = &m->program;
    for (size_t at = 0; !code && at < p->elements; at++) {
        float registers[2 * MOST] = {0};
        const uint32_t *step = p->code;
        for (size_t i = 0; i < p->inputs; i++)
            registers[i] = ((const float *)m->storage[i].data)[at];
        for (size_t i = 0; i < p->steps; i++, step += 3) {
            float a = registers[step[1]], b = registers[step[2]];
            registers[p->inputs + i] = step[0] == '+' ? a + b : step[0] == '-' ? a - b : a * b;
        }
        for (size_t i = 0; i < p->outputs; i++)
            ((float *)m->storage[p->inputs + i].data)[at] = registers[step[i]];
    }
    return code;
}

int EnnReleaseBuffers(enn_buffer **buffers, int32_t count) {
    int code = enter(__func__);
    size_t owner = 0;
    while (owner < MOST && models[owner].buffers != buffers)
        owner++;
    model *m = model_at(owner + 1, ALLOCATED);
    require((uint32_t)count == m->program.inputs + m->program.outputs, "not all buffers are released");
    for (int32_t i = 0; i < count; i++)
        free(m->storage[i].data);
    m->stage = OPEN;
    return code;
}

int EnnCloseModel(uint64_t id) {
    int code = enter(__func__);
    model_at(id, OPEN)->stage = CLOSED;
    return code;
}

int EnnDeinitialize(void) {
    int code = enter(__func__);
    require(initialised, "not initialised");
    for (uint64_t id = 1; id <= MOST; id++)
        model_at(id, CLOSED);
    initialised = false;
    return code;
}
