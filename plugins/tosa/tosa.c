/* The tosa plugin: TOSA's exact integer operators, as kernels for the cpu plugin's dispatch. */
#include "tosa/tosa.h"

const char cpu_plugin_name[] = "tosa";

const cpu_kernel *const cpu_tables[] = {tosa_product_kernels, tosa_elementwise_kernels, tosa_pool_kernels,
                                        tosa_resize_kernels, NULL};

const tosa_vectors *tosa_vectors_for(cpu_isa isa) {
    static const tosa_vectors *const sets[] = SIMD_TABLE(tosa_vectors);
    return sets[isa];
}

enum { LEAST_TASK_COST = 1 << 14, TASKS_PER_THREAD = 8 };

typedef struct shared_work {
    tosa_range *work;
    const void *context;
    size_t count, step;
} shared_work;

static void run_range(void *context, size_t task, size_t thread) {
    (void)thread;
    const shared_work *shared = context;
    size_t begin = task * shared->step;
    shared->work(shared->context, begin, ETD_MIN(begin + shared->step, shared->count));
}

void tosa_share(const etd_host *host, size_t count, size_t cost, tosa_range *work, const void *context) {
    size_t least = etd_divide_up(LEAST_TASK_COST, ETD_MAX(cost, 1));
    shared_work shared = {work, context, count, ETD_MAX(least, count / (host->threads * TASKS_PER_THREAD))};
    if (host->threads > 1 && count >= 2 * shared.step)
        host->parallel(host, etd_divide_up(count, shared.step), run_range, &shared);
    else if (count)
        work(context, 0, count);
}

etd_claim tosa_claim_if(bool fits, const etd_node *node, etd_error *why) {
    if (fits)
        return ETD_CLAIM_FAST;
    const etd_tensor *input = etd_arg_tensor(node, 0),
                     *second = node->n_args > 1 ? etd_arg_tensor(node, 1) : NULL;
    etd_error_set(why, ETD_E_UNSUPPORTED, "TOSA does not define it from %s%s%s to %s",
                  etd_dtype_name(input->dtype), second ? " and " : "",
                  second ? etd_dtype_name(second->dtype) : "",
                  etd_dtype_name(etd_out_tensor(node, 0)->dtype));
    return ETD_DECLINE;
}
