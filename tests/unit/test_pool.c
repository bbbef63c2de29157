#include <stdatomic.h>

#include "runtime/pool.h"
#include "unit.h"

enum { MOST_TASKS = 300, JOBS = 2000 };

typedef struct tally {
    size_t threads;
    atomic_int runs[MOST_TASKS], busy[ETD_MAX_THREADS];
    atomic_bool misnumbered;
} tally;

static void count_run(void *context, size_t task, size_t thread) {
    tally *t = context;
    if (thread >= t->threads || t->busy[thread]++)
        t->misnumbered = true;
    t->runs[task]++;
    t->busy[thread]--;
}

static const size_t thread_counts[] = {1, 2, 3, 16};

/* Each job's tally is gone when it returns, so a straggler from an earlier job would show. */
START_TEST(every_task_runs_once_before_the_job_returns) {
    etd_pool *pool = etd_pool_create(thread_counts[_i]);
    ck_assert_ptr_nonnull(pool);
    size_t faults = 0;
    for (size_t job = 0; job < JOBS; job++) {
        tally t = {thread_counts[_i]};
        size_t count = job * 7919 % (job % 3 ? 5 : MOST_TASKS);
        etd_pool_run(pool, count, count_run, &t);
        faults += t.misnumbered;
        for (size_t task = 0; task < MOST_TASKS; task++)
            faults += t.runs[task] != (task < count);
        if (job % 50 == 0)
            etd_pool_park(pool);
    }
    ck_assert_uint_eq(faults, 0);
    etd_pool_free(pool);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pool");
    TCase *cases = tcase_create("pool");
    tcase_set_timeout(cases, 120);
    tcase_add_loop_test(cases, every_task_runs_once_before_the_job_returns, 0, ROWS(thread_counts));
    suite_add_tcase(suite, cases);
    return suite;
}
