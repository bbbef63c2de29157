/* etctl's command line. */
#ifndef ETCTL_OPTIONS_H
#define ETCTL_OPTIONS_H

#include "common/arena.h"
#include "image.h"

/* Bits, so that a flag can name the verbs that take it. */
typedef enum verb_id {
    VERB_RUN = 1,
    VERB_BENCH = 2,
    VERB_PROFILE = 4,
    VERB_COMPARE = 8,
    VERB_INSPECT = 16,
    VERB_BACKENDS = 32,
    VERB_STATUS = 64,
    VERB_OPS = 128,
} verb_id;

enum {
    CALLING_VERBS = VERB_RUN | VERB_BENCH | VERB_PROFILE | VERB_COMPARE,
    MODEL_VERBS = CALLING_VERBS | VERB_INSPECT,
    ALL_VERBS = 255,
};

typedef struct words {
    const char **items;
    size_t count;
} words;

etd_status words_append(etd_arena *arena, words *list, const char *word, etd_error *err);

/* What --then starts anew. */
typedef struct call_options {
    words inputs;
    const char *method, *output;
    bool reset;
} call_options;

typedef struct options {
    const char *model; /* the first word that is no flag */
    call_options *calls;
    size_t n_calls;
    const char *socket, *backend, *labels, *trace, *against, *save, *restore;
    words data, expect;
    bool help, json, private_daemon, strict, no_optimise, raw, dot, steps;
    int threads, runs, clients, top, timeout_ms; /* 0 where not given */
    double atol, rtol;                           /* negative where not given */
    image_options image;
    etd_arena arena;
} options;

/* Parses what follows the verb. Free `o->arena` afterwards, also when this fails. */
etd_status options_parse(verb_id verb, int argc, char **argv, options *o, etd_error *err);
void options_print_help(verb_id verb);

#endif
