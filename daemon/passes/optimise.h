#ifndef ETD_PASSES_OPTIMISE_H
#define ETD_PASSES_OPTIMISE_H

#include "passes/pass.h"

enum {
#define ETD_PASS(stage, pass) ETD_INDEX_##stage##_##pass,
#include "passes/passes.def"
#undef ETD_PASS
    ETD_PASS_COUNT
};

typedef struct etd_pass_counts {
    size_t by_pass[ETD_PASS_COUNT];
} etd_pass_counts;

const char *etd_pass_name(size_t index);

/* Rewrites a graph and those nested in it. Without `optimise`, only as far as it must for it to run. */
etd_status etd_optimise(etd_graph *graph, bool optimise, const etd_pass_host *host, etd_pass_counts *counts,
                        etd_error *err);

#endif
