/* The pass runner. A sweep offers each node to each of a stage's passes, until one takes it. The nodes that a
 * rewrite adds are offered next, so one sweep does most of a stage's work. */
#include "passes/optimise.h"

/* Real programs settle in three or four sweeps, and a few rewrites a node. The limits are for those made not
 * to. */
enum { MAX_SWEEPS = 24, REWRITES_PER_NODE = 32 };

static const struct {
    etd_stage stage;
    const etd_pass *pass;
} passes[ETD_PASS_COUNT] = {
#define ETD_PASS(stage, pass) {ETD_STAGE_##stage, &(pass)},
#include "passes/passes.def"
#undef ETD_PASS
};

const char *etd_pass_name(size_t index) {
    return passes[index].pass->name;
}

typedef struct sweep {
    etd_builder b;
    etd_rewrite rewrites[ETD_PASS_COUNT];
    etd_stage stage;
    etd_pass_counts *counts;
    size_t fuel; /* rewrites left */
} sweep;

/* A pass that is listed for several stages has one count. */
static void count_rewrite(sweep *s, const etd_pass *pass) {
    size_t first = 0;
    while (passes[first].pass != pass)
        first++;
    s->counts->by_pass[first]++;
}

/* An optimisation that does not fit, as where bounds disagree, is no reason to refuse a program. */
static bool is_fatal(const sweep *s) {
    return s->b.status == ETD_E_MEMORY || s->b.graph->module->n_nodes > ETD_MAX_NODES ||
           (s->b.status != ETD_OK && s->stage == ETD_STAGE_LOWER);
}

static void drop_attempt(sweep *s, etd_node *node) {
    while (s->b.first_added && etd_node_info(s->b.first_added)->graph &&
           etd_remove_if_dead(etd_node_info(node)->previous))
        ;
    s->b.first_added = NULL;
    s->b.status = ETD_OK;
}

static bool offer(sweep *s, etd_node *node) {
    for (size_t i = 0; i < ETD_PASS_COUNT; i++) {
        if (passes[i].stage != s->stage &&
            (passes[i].stage != ETD_STAGE_EVERY || s->stage == ETD_STAGE_LOWER))
            continue;
        s->b.before = node;
        s->b.origin = node->origin;
        bool changed = passes[i].pass->rewrite(&s->rewrites[i], node);
        if (is_fatal(s)) {
            s->b.status = etd_wrap(s->b.err, "%s", node->op);
            return false;
        }
        if (changed && s->b.status == ETD_OK) {
            count_rewrite(s, passes[i].pass);
            return true;
        }
        drop_attempt(s, node);
    }
    return false;
}

/* Returns whether anything changed. */
static bool run_sweep(sweep *s) {
    bool changed = false;
    for (etd_node *node = s->b.graph->first; node && s->b.status == ETD_OK;) {
        etd_node_record *record = etd_node_info(node);
        etd_refresh_args(node);
        etd_settle(node);
        s->b.first_added = NULL;
        bool rewritten = !etd_remove_if_dead(node) && !record->unreadable && s->fuel && offer(s, node);
        s->fuel -= rewritten;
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

static etd_status run_stage(etd_graph *graph, etd_stage which, const etd_pass_host *host,
                            etd_pass_counts *counts, etd_error *err) {
    sweep s = {{graph, .err = err}, .stage = which, .counts = counts};
    ETD_EACH_NODE (node, graph)
        s.fuel += REWRITES_PER_NODE * (1 + node->n_outs);
    bool changed = true;
    for (int round = 0; changed && round < MAX_SWEEPS && s.b.status == ETD_OK; round++) {
        for (size_t i = 0; i < ETD_PASS_COUNT; i++)
            s.rewrites[i] = (etd_rewrite){&s.b, host, NULL, which};
        changed = run_sweep(&s);
    }
    ETD_EACH_NODE (node, graph)
        etd_refresh_args(node);
    etd_refresh_outputs(graph);
    return s.b.status;
}

etd_status etd_optimise(etd_graph *graph, bool optimise, const etd_pass_host *host, etd_pass_counts *counts,
                        etd_error *err) {
    for (int which = ETD_STAGE_LOWER; which <= (optimise ? ETD_STAGE_FINISH : ETD_STAGE_LOWER); which++)
        ETD_TRY(run_stage(graph, (etd_stage)which, host, counts, err));
    ETD_EACH_NODE (node, graph)
        for (size_t i = 0; i < 2 && etd_node_info(node)->bodies[i]; i++)
            ETD_TRY(etd_optimise(etd_node_info(node)->bodies[i], optimise, host, counts, err));
    return ETD_OK;
}
