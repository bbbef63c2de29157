/* The pass runner. A sweep offers each node to each of a stage's passes, until one takes it. The nodes that a
 * rewrite adds are offered next, so one sweep does most of a stage's work. */
#include "passes/optimise.h"

typedef enum stage { LOWER, RECOGNISE, LAYOUT, QUANTIZE, FUSE, FINISH, EVERY } stage;

/* Real programs settle in three or four sweeps. The limit is for those made not to. */
enum { MAX_SWEEPS = 24 };

static const struct {
    stage stage;
    const etd_pass *pass;
} passes[ETD_PASS_COUNT] = {
#define ETD_PASS(stage, pass) {stage, &(pass)},
#include "passes/passes.def"
#undef ETD_PASS
};

const char *etd_pass_name(size_t index) {
    return passes[index].pass->name;
}

typedef struct sweep {
    etd_builder b;
    etd_rewrite rewrites[ETD_PASS_COUNT];
    stage stage;
    etd_pass_counts *counts;
} sweep;

static bool offer(sweep *s, etd_node *node) {
    for (size_t i = 0; i < ETD_PASS_COUNT; i++) {
        if (passes[i].stage != s->stage && (passes[i].stage != EVERY || s->stage == LOWER))
            continue;
        s->b.before = node;
        s->b.origin = node->origin;
        bool changed = passes[i].pass->rewrite(&s->rewrites[i], node);
        if (s->b.status != ETD_OK)
            s->b.status = etd_wrap(s->b.err, "%s, in pass %s", node->op, passes[i].pass->name);
        if (changed || s->b.status != ETD_OK) {
            s->counts->by_pass[i]++;
            return true;
        }
    }
    return false;
}

/* Returns whether anything changed. */
static bool run_sweep(sweep *s) {
    bool changed = false;
    for (etd_node *node = s->b.graph->first; node && s->b.status == ETD_OK;) {
        etd_node_record *record = etd_node_info(node);
        etd_refresh_args(node);
        s->b.first_added = NULL;
        bool rewritten = !etd_remove_if_dead(node) && !record->unreadable && offer(s, node);
        changed |= rewritten;
        if (rewritten)
            etd_remove_if_dead(node);
        /* A removed node still points to the one that followed it. */
        node = rewritten && s->b.first_added ? s->b.first_added : record->next;
        while (node && !etd_node_info(node)->graph)
            node = etd_node_info(node)->next;
    }
    return changed;
}

static etd_status run_stage(etd_graph *graph, stage which, const etd_pass_host *host, etd_pass_counts *counts,
                            etd_error *err) {
    sweep s = {{graph, .err = err}, .stage = which, .counts = counts};
    bool changed = true;
    for (int round = 0; changed && round < MAX_SWEEPS && s.b.status == ETD_OK; round++) {
        for (size_t i = 0; i < ETD_PASS_COUNT; i++)
            s.rewrites[i] = (etd_rewrite){&s.b, host, NULL, which == FINISH};
        changed = run_sweep(&s);
    }
    ETD_EACH_NODE (node, graph)
        etd_refresh_args(node);
    etd_refresh_outputs(graph);
    return s.b.status;
}

etd_status etd_optimise(etd_graph *graph, bool optimise, const etd_pass_host *host, etd_pass_counts *counts,
                        etd_error *err) {
    for (int which = LOWER; which <= (optimise ? FINISH : LOWER); which++)
        ETD_TRY(run_stage(graph, (stage)which, host, counts, err));
    ETD_EACH_NODE (node, graph)
        for (size_t i = 0; i < 2 && etd_node_info(node)->bodies[i]; i++)
            ETD_TRY(etd_optimise(etd_node_info(node)->bodies[i], optimise, host, counts, err));
    return ETD_OK;
}
