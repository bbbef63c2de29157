#include "options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "text.h"

typedef enum flag_kind { SWITCH, TEXT, TEXTS, COUNT, REAL, SIZE, CHANNELS, THEN } flag_kind;

typedef struct flag {
    const char *name, *argument;
    unsigned verbs;
    flag_kind kind;
    bool per_call;
    size_t offset;
    const char *help; /* NULL for another spelling of the flag before it */
} flag;

#define GLOBAL(member) false, offsetof(options, member)
#define PER_CALL(member) true, offsetof(call_options, member)

/* clang-format off */
static const flag flags[] = {
    {"--method", "NAME", MODEL_VERBS, TEXT, PER_CALL(method), "the method; by default 'forward', or the only one"},
    {"-o", "DIR", VERB_RUN, TEXT, PER_CALL(output), "write DIR/out0.npy, DIR/out1.npy, ..."},
    {"--output", "DIR", VERB_RUN, TEXT, PER_CALL(output), NULL},
    {"--raw", NULL, VERB_RUN, SWITCH, GLOBAL(raw), "with -o, write the bare elements as out0.bin, ..."},
    {"--top", "K", VERB_RUN, COUNT, GLOBAL(top), "print the K best classes of the first output"},
    {"--labels", "FILE", VERB_RUN, TEXT, GLOBAL(labels), "the classes' names, one a line"},
    {"--then", NULL, VERB_RUN, THEN, GLOBAL(calls), "make a further call in the same context"},
    {"--reset", NULL, VERB_RUN, SWITCH, PER_CALL(reset), "reset the state before this call"},
    {"--restore", "FILE", VERB_RUN, TEXT, GLOBAL(restore), "start from saved state"},
    {"--save", "FILE", VERB_RUN, TEXT, GLOBAL(save), "save the state after the last call"},
    {"--runs", "N", VERB_BENCH | VERB_PROFILE, COUNT, GLOBAL(runs), "calls to time; by default, a second's worth"},
    {"--clients", "N", VERB_BENCH, COUNT, GLOBAL(clients), "call from N contexts at once, to measure throughput"},
    {"--steps", NULL, VERB_PROFILE, SWITCH, GLOBAL(steps), "list every step in order, not only the slowest"},
    {"--trace", "FILE", VERB_PROFILE, TEXT, GLOBAL(trace), "write a trace that Perfetto opens"},
    {"--against", "OTHER", VERB_COMPARE, TEXT, GLOBAL(against), "a backend or a .pte; by default, cpu with no optimising"},
    {"--expect", "PATH", VERB_COMPARE, TEXTS, GLOBAL(expect), "a .npy for the next output, or a folder of outN.npy"},
    {"--atol", "X", VERB_COMPARE, REAL, GLOBAL(atol), "absolute tolerance; by default rtol times the output's RMS"},
    {"--rtol", "X", VERB_COMPARE, REAL, GLOBAL(rtol), "relative tolerance; by default 1e-4, more for 16-bit floats"},
    {"--dot", NULL, VERB_INSPECT, SWITCH, GLOBAL(dot), "draw the plan, in Graphviz's language"},
    {"--imagenet", NULL, CALLING_VERBS, SWITCH, GLOBAL(image.imagenet), "prepare pictures as ImageNet models expect"},
    {"--resize", "SIZE", CALLING_VERBS, SIZE, GLOBAL(image.resize), "scale pictures to WxH, or their shorter side to N"},
    {"--crop", "SIZE", CALLING_VERBS, SIZE, GLOBAL(image.crop), "keep their central WxH or NxN; by default the input's size"},
    {"--bicubic", NULL, CALLING_VERBS, SWITCH, GLOBAL(image.bicubic), "scale them with a bicubic filter, not a bilinear one"},
    {"--mean", "R,G,B", CALLING_VERBS, CHANNELS, GLOBAL(image.mean), "subtract this from their values, which run from 0 to 1"},
    {"--std", "R,G,B", CALLING_VERBS, CHANNELS, GLOBAL(image.std), "then divide by this"},
    {"--timeout", "MS", CALLING_VERBS, COUNT, GLOBAL(timeout_ms), "fail a call that takes longer"},
    {"--data", "FILE", MODEL_VERBS, TEXTS, GLOBAL(data), "a .ptd file of weights; may be repeated"},
    {"--backend", "NAME", MODEL_VERBS, TEXT, GLOBAL(backend), "offer every node to this plugin first"},
    {"--strict", NULL, MODEL_VERBS, SWITCH, GLOBAL(strict), "fail if that plugin declines a delegated node"},
    {"--threads", "N", MODEL_VERBS, COUNT, GLOBAL(threads), "threads to compute with; by default all that etd may use"},
    {"--no-optimise", NULL, MODEL_VERBS, SWITCH, GLOBAL(no_optimise), "run only the passes that correctness needs"},
    {"--no-optimize", NULL, MODEL_VERBS, SWITCH, GLOBAL(no_optimise), NULL},
    {"--socket", "PATH", ALL_VERBS, TEXT, GLOBAL(socket), "the daemon's socket; by default $ETD_SOCKET, or the system's"},
    {"--private", NULL, ALL_VERBS, SWITCH, GLOBAL(private_daemon), "start a daemon for this command alone"},
    {"--json", NULL, ALL_VERBS, SWITCH, GLOBAL(json), "print one JSON object"},
    {"--help", NULL, ALL_VERBS, SWITCH, GLOBAL(help), "print this"},
    {"-h", NULL, ALL_VERBS, SWITCH, GLOBAL(help), NULL},
};
/* clang-format on */

enum { LARGEST_COUNT = 100000000 };

void options_print_help(verb_id verb) {
    for (const flag *f = flags; f < flags + ETD_COUNT(flags); f++)
        if (f->verbs & verb && f->help)
            printf("  %s %-*s %s\n", f->name, 16 - (int)strlen(f->name), f->argument ? f->argument : "",
                   f->help);
}

etd_status words_append(etd_arena *arena, words *list, const char *word, etd_error *err) {
    list->items = etd_arena_extend(arena, list->items, list->count, sizeof *list->items);
    if (!list->items)
        return etd_no_memory(err);
    list->items[list->count++] = word;
    return ETD_OK;
}

static bool parse_count(const char *text, long largest, int *count, char **end) {
    long number = strtol(text, end, 10);
    *count = (int)ETD_MIN(ETD_MAX(number, 0), largest);
    return number >= 1 && number <= largest;
}

static bool parse_size(const char *text, image_size *size) {
    char *end;
    *size = (image_size){0};
    return parse_count(text, LARGEST_IMAGE_SIDE, &size->width, &end) &&
           (*end != 'x' || parse_count(end + 1, LARGEST_IMAGE_SIDE, &size->height, &end)) && !*end;
}

static bool parse_channels(const char *text, double values[3]) {
    for (int i = 0; i < 3; i++) {
        char *end;
        values[i] = strtod(text, &end);
        if (end == text || !isfinite(values[i]) || (*end && *end != ','))
            return false;
        if (!*end && i == 0)
            values[1] = values[2] = values[0];
        if (!*end)
            return i != 1;
        text = end + 1;
    }
    return false;
}

static etd_status set_value(options *o, const flag *f, void *field, const char *value, etd_error *err) {
    char *end;
    const char *wanted = NULL;
    if (f->kind == TEXTS)
        return words_append(&o->arena, field, value, err);
    if (f->kind == TEXT) {
        if (*(const char **)field)
            return etd_fail(err, ETD_E_USAGE, "%s is given twice", f->name);
        *(const char **)field = value;
        wanted = *value ? NULL : f->argument;
    } else if (f->kind == COUNT) {
        wanted = parse_count(value, LARGEST_COUNT, field, &end) && !*end
                     ? NULL
                     : "a whole number from 1 to 100000000";
    } else if (f->kind == REAL) {
        double number = *(double *)field = strtod(value, &end);
        wanted = end != value && !*end && number >= 0 && isfinite(number) ? NULL : "a number, zero or above";
    } else if (f->kind == SIZE) {
        wanted = parse_size(value, field) ? NULL : "a size such as 256 or 640x480";
    } else {
        wanted = parse_channels(value, field) ? NULL : "one number, or three with commas between";
        *(field == o->image.mean ? &o->image.has_mean : &o->image.has_std) = true;
    }
    return wanted ? etd_fail(err, ETD_E_USAGE, "%s needs %s, not '%s'", f->name, wanted, value) : ETD_OK;
}

static etd_status find_flag(verb_id verb, const char *word, size_t length, const flag **found,
                            etd_error *err) {
    suggestion guess = {.word = word, .length = length};
    for (const flag *f = flags; f < flags + ETD_COUNT(flags); f++) {
        if (strlen(f->name) == length && !memcmp(f->name, word, length)) {
            *found = f;
            return f->verbs & verb ? ETD_OK
                                   : etd_fail(err, ETD_E_USAGE, "%s does not go with this verb", f->name);
        }
        if (f->verbs & verb)
            suggestion_offer(&guess, f->name);
    }
    return etd_fail(err, ETD_E_USAGE, "there is no option %.*s%s", (int)length, word, guess.text);
}

static bool is_flag(const char *word) {
    char *end;
    (void)strtod(word, &end);
    return word[0] == '-' && word[1] && *end;
}

static etd_status check(verb_id verb, options *o, etd_error *err) {
    if (verb & MODEL_VERBS && !o->model)
        return etd_fail(err, ETD_E_USAGE, "a MODEL is needed");
    if (verb & (VERB_BACKENDS | VERB_STATUS) && o->model)
        return etd_fail(err, ETD_E_USAGE, "'%s' is one word too many", o->model);
    if (!(verb & CALLING_VERBS) && o->calls[0].inputs.count)
        return etd_fail(err, ETD_E_USAGE, "'%s' is one word too many", o->calls[0].inputs.items[0]);
    if (o->against && o->expect.count)
        return etd_fail(err, ETD_E_USAGE, "give --against or --expect, not both");
    if (o->private_daemon && o->socket)
        return etd_fail(err, ETD_E_USAGE, "give --private or --socket, not both");
    if (o->dot && o->json)
        return etd_fail(err, ETD_E_USAGE, "give --dot or --json, not both");
    if (o->image.has_std && o->image.std[0] * o->image.std[1] * o->image.std[2] == 0)
        return etd_fail(err, ETD_E_USAGE, "--std cannot be zero");
    if (!o->image.crop.height)
        o->image.crop.height = o->image.crop.width;
    return ETD_OK;
}

etd_status options_parse(verb_id verb, int argc, char **argv, options *o, etd_error *err) {
    *o = (options){.atol = -1, .rtol = -1, .n_calls = 1};
    o->calls = ETD_NEW(&o->arena, call_options, (size_t)argc + 1);
    if (!o->calls)
        return etd_no_memory(err);
    bool flags_ended = false;
    for (int i = 0; i < argc; i++) {
        call_options *call = &o->calls[o->n_calls - 1];
        const char *word = argv[i];
        if (!flags_ended && !strcmp(word, "--")) {
            flags_ended = true;
        } else if (flags_ended || !is_flag(word)) {
            if (o->model)
                ETD_TRY(words_append(&o->arena, &call->inputs, word, err));
            else
                o->model = word;
        } else {
            const flag *f;
            const char *equals = strchr(word, '=');
            ETD_TRY(find_flag(verb, word, strcspn(word, "="), &f, err));
            void *field = (f->per_call ? (char *)call : (char *)o) + f->offset;
            if (f->argument ? !equals && i + 1 == argc : equals != NULL)
                return etd_fail(err, ETD_E_USAGE, "%s takes %s", f->name,
                                f->argument ? f->argument : "no value");
            if (f->kind == THEN)
                o->n_calls++;
            else if (f->kind == SWITCH)
                *(bool *)field = true;
            else
                ETD_TRY(set_value(o, f, field, equals ? equals + 1 : argv[++i], err));
        }
    }
    return o->help ? ETD_OK : check(verb, o, err);
}
