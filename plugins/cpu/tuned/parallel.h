/* Sharing work among the host's threads. Work is measured in rough processor cycles. */
#ifndef ETD_CPU_TUNED_PARALLEL_H
#define ETD_CPU_TUNED_PARALLEL_H

#include "cpu/tuned/op.h"

enum {
    CYCLES_WORTH_A_THREAD = 4000,
    /* Long work is cut finer, so that a thread that is slow or late leaves some to the others. */
    CYCLES_WORTH_A_SPARE_TASK = 100000,
    MOST_TASKS_PER_THREAD = 8,
};

static inline int64_t tasks_worth(const etd_host *host, double cycles) {
    double threads = (double)host->threads;
    if (threads == 1 || cycles < 2 * CYCLES_WORTH_A_THREAD)
        return 1;
    if (cycles < threads * CYCLES_WORTH_A_THREAD)
        return (int64_t)(cycles / CYCLES_WORTH_A_THREAD);
    double each = ETD_MIN(1 + cycles / (threads * CYCLES_WORTH_A_SPARE_TASK), MOST_TASKS_PER_THREAD);
    return (int64_t)each * (int64_t)threads;
}

static inline void run_tasks(const etd_host *host, int64_t count, etd_task *task, void *context) {
    if (count == 1)
        task(context, 0, 0);
    else if (count > 1)
        host->parallel(host, (size_t)count, task, context);
}

typedef void range_task(const void *context, int64_t first, int64_t end, size_t thread);

typedef struct range_job {
    range_task *task;
    const void *context;
    int64_t items, parts;
} range_job;

static inline void run_range(void *context, size_t part, size_t thread) {
    const range_job *job = context;
    job->task(job->context, share_start(job->items, job->parts, (int64_t)part),
              share_start(job->items, job->parts, (int64_t)part + 1), thread);
}

/* Covers items 0 to count - 1 with ranges, none of them empty. */
static inline void run_ranges(const etd_host *host, int64_t count, double cycles_each, range_task *task,
                              const void *context) {
    int64_t parts = tasks_worth(host, (double)count * cycles_each);
    range_job job = {task, context, count, ETD_MIN(parts, count)};
    run_tasks(host, job.parts, run_range, &job);
}

#endif
