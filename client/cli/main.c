#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "progress.h"
#include "verbs.h"

enum { EXIT_USAGE = 2 };

typedef struct verb {
    const char *name;
    verb_id id;
    etd_status (*run)(session *s, etd_error *err);
    const char *arguments, *summary, *examples;
} verb;

static const verb verbs[] = {
    {"run", VERB_RUN, verb_run, "MODEL [INPUT...]", "call a method, and print or write its outputs",
     "  etctl run model.pte in.npy -o out\n"
     "  etctl run resnet18.pte cat.jpg --imagenet --top 5 --labels imagenet.txt\n"
     "  etctl run decoder.pte '[[1,9]]' '[0,1]' --then '[[4]]' '[2]' --save chat.state\n"},
    {"bench", VERB_BENCH, verb_bench, "MODEL [INPUT...]", "time calls, as a client sees them",
     "  etctl bench model.pte\n"
     "  etctl bench model.pte in.npy --clients 4 --json\n"},
    {"profile", VERB_PROFILE, verb_profile, "MODEL [INPUT...]", "show where a call's time goes",
     "  etctl profile model.pte --trace trace.json\n"},
    {"compare", VERB_COMPARE, verb_compare, "MODEL [INPUT...]",
     "check outputs against another backend's, or against files",
     "  etctl compare model.pte --backend vulkan --against cpu\n"
     "  etctl compare model.pte in.npy --expect answer.npy\n"},
    {"inspect", VERB_INSPECT, verb_inspect, "MODEL",
     "show signatures, memory, the plan and what the passes did",
     "  etctl inspect model.pte\n"
     "  etctl inspect model.pte --dot | dot -Tsvg >plan.svg\n"},
    {"backends", VERB_BACKENDS, verb_backends, "", "list the plugins, and why any is disabled",
     "  etctl backends\n"},
    {"status", VERB_STATUS, verb_status, "", "show the daemon's programs, clients, memory and latency",
     "  etctl status --json\n"},
    {"ops", VERB_OPS, verb_ops, "[TEXT]", "list the operators, or those whose names hold TEXT",
     "  etctl ops conv\n"},
};

static const char about_inputs[] =
    "\nA MODEL is a .pte file, or @NAME for one that the daemon's configuration names.\n"
    "An INPUT is a .npy, PNG or JPEG file; a raw file in the method's dtype (in.bin, or in.bin:1x3x64x64);\n"
    "a scalar (3, 0.5, true); a list ([1,2] or [[1,2],[3,4]]); or none.\n"
    "With no INPUT, bench, profile and compare make some up.\n";

static void print_overview(FILE *to) {
    fputs("Usage: etctl VERB [ARGUMENT...] [OPTION...]\nRun ExecuTorch programs in the etd daemon.\n\n", to);
    for (const verb *v = verbs; v < verbs + ETD_COUNT(verbs); v++)
        fprintf(to, "  %-8s %-17s %s\n", v->name, v->arguments, v->summary);
    fprintf(to, "%s\nExamples:\n%s\n'etctl VERB --help' lists a verb's options.\n", about_inputs,
            verbs[0].examples);
}

static void print_help(const verb *v) {
    printf("Usage: etctl %s %s%s[OPTION...]\n  %s\n%s\nOptions:\n", v->name, v->arguments,
           *v->arguments ? " " : "", v->summary, v->id & CALLING_VERBS ? about_inputs : "");
    options_print_help(v->id);
    printf("\nExamples:\n%s", v->examples);
}

static etd_status find_verb(const char *name, const verb **found, etd_error *err) {
    suggestion guess = {.word = name, .length = strlen(name)};
    for (const verb *v = verbs; v < verbs + ETD_COUNT(verbs); v++) {
        if (!strcmp(v->name, name)) {
            *found = v;
            return ETD_OK;
        }
        suggestion_offer(&guess, v->name);
    }
    return etd_fail(err, ETD_E_USAGE, "there is no verb '%s'%s", name, guess.text);
}

static etd_status perform(const verb *v, const options *o, etd_error *err) {
    session s = {.options = o};
    etd_status status = session_connect(&s, v->id != VERB_STATUS, err);
    if (status == ETD_OK && v->id & MODEL_VERBS) {
        etd_open_options how = session_open_options(&s);
        how.flags |= v->id == VERB_INSPECT ? ETD_OPEN_DESCRIBE_ONLY : 0;
        uint64_t start = etd_now_ns();
        status = session_open(&s, o->model, &how, &s.context, err);
        s.open_ns = etd_now_ns() - start;
    }
    if (status == ETD_OK)
        status = v->run(&s, err);
    session_end(&s);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    json_init();
    etd_error err = {0};
    options o = {0};
    const verb *v = NULL;
    bool help = !strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h");
    int result = EXIT_SUCCESS;
    if (!strcmp(argv[1], "--version"))
        printf("etctl %s\n", etd_version());
    else if (help && argc == 2)
        print_overview(stdout);
    else if (find_verb(argv[1 + help], &v, &err) != ETD_OK ||
             (!help && options_parse(v->id, argc - 2, argv + 2, &o, &err) != ETD_OK))
        result = EXIT_USAGE;
    else if (help || o.help)
        print_help(v);
    else if (perform(v, &o, &err) != ETD_OK)
        result = EXIT_FAILURE;
    if ((fflush(stdout) || ferror(stdout)) && result == EXIT_SUCCESS) {
        etd_error_set(&err, ETD_E_IO, "cannot write the output: %s", strerror(errno));
        result = EXIT_FAILURE;
    }
    if (result != EXIT_SUCCESS)
        fprintf(stderr, "etctl: %s\n", make_printable(err.text));
    if (result == EXIT_USAGE)
        fprintf(stderr, "Try 'etctl %s%s--help'.\n", v ? v->name : "", v ? " " : "");
    etd_arena_free(&o.arena);
    return result;
}
