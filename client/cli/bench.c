#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/sizes.h"
#include "progress.h"
#include "verbs.h"

typedef struct caller {
    etd_context *own_context; /* NULL for the first, which uses the session's */
    call call;
    pthread_t thread;
    size_t runs;
    uint64_t *times;
    etd_status status;
    etd_error err;
} caller;

static void *make_calls(void *argument) {
    caller *c = argument;
    for (size_t i = 0; i < c->runs && c->status == ETD_OK; i++) {
        const etd_result *result;
        uint64_t start = etd_now_ns();
        c->status = call_run(&c->call, &result, &c->err);
        c->times[i] = etd_now_ns() - start;
        progress_step();
    }
    return NULL;
}

static etd_status call_together(caller *callers, size_t count, etd_error *err) {
    size_t started = 1;
    while (started < count && !pthread_create(&callers[started].thread, NULL, make_calls, &callers[started]))
        started++;
    make_calls(&callers[0]);
    for (size_t i = 1; i < started; i++)
        pthread_join(callers[i].thread, NULL);
    for (size_t i = 0; i < started; i++)
        if (callers[i].status != ETD_OK)
            return etd_fail(err, callers[i].status, "%s", callers[i].err.text);
    return started < count ? etd_fail(err, ETD_E_LIMIT, "only %zu threads could be started", started)
                           : ETD_OK;
}

static int ascending(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static double percentile_ms(const uint64_t *sorted, size_t count, size_t percent) {
    return (double)sorted[ETD_MAX(etd_divide_up(count * percent, 100), 1) - 1] / 1e6;
}

static etd_status report(const session *s, uint64_t *times, size_t clients, size_t runs, uint64_t wall_ns,
                         etd_error *err) {
    size_t count = clients * runs;
    qsort(times, count, sizeof *times, ascending);
    size_t lower = (count - 1) / 2, upper = count / 2;
    const struct {
        const char *key;
        double value;
    } figures[] = {
        {"open_ms", (double)s->open_ns / 1e6},
        {"median_ms", (double)(times[lower] + times[upper]) / 2e6},
        {"min_ms", percentile_ms(times, count, 0)},
        {"p90_ms", percentile_ms(times, count, 90)},
        {"p99_ms", percentile_ms(times, count, 99)},
        {"max_ms", percentile_ms(times, count, 100)},
        {"calls_per_second", (double)count * 1e9 / (double)wall_ns},
        {"clients", (double)clients},
        {"runs", (double)runs},
    };
    if (!s->options->json) {
        printf("open        %.4g ms\n"
               "call        median %.4g ms (min %.4g, p90 %.4g, p99 %.4g, max %.4g)\n"
               "throughput  %.1f calls a second, over %zu calls from %zu client%s\n",
               figures[0].value, figures[1].value, figures[2].value, figures[3].value, figures[4].value,
               figures[5].value, figures[6].value, count, clients, clients == 1 ? "" : "s");
        return ETD_OK;
    }
    cJSON *json = cJSON_CreateObject();
    for (size_t i = 0; i < ETD_COUNT(figures); i++)
        cJSON_AddNumberToObject(json, figures[i].key, figures[i].value);
    etd_status status = json_print(json, err);
    cJSON_Delete(json);
    return status;
}

static etd_status prepare(session *s, caller *c, bool first, etd_error *err) {
    etd_open_options how = session_open_options(s);
    if (!first)
        ETD_TRY(session_open(s, s->options->model, &how, &c->own_context, err));
    ETD_TRY(call_prepare(first ? s->context : c->own_context, s->options, s->options->calls, true, &c->call,
                         err));
    const etd_result *result;
    return first ? ETD_OK : call_run(&c->call, &result, err);
}

static etd_status measure(session *s, caller *callers, size_t clients, etd_error *err) {
    for (size_t i = 0; i < clients; i++)
        ETD_TRY(prepare(s, &callers[i], i == 0, err));
    size_t runs = (size_t)s->options->runs;
    ETD_TRY(call_warm_up(&callers[0].call, &runs, err));
    if (!s->options->runs)
        runs = ETD_MAX(runs / clients, 3);
    uint64_t *times = calloc(clients, runs * sizeof *times);
    if (!times)
        return etd_no_memory(err);
    for (size_t i = 0; i < clients; i++) {
        callers[i].runs = runs;
        callers[i].times = times + i * runs;
    }
    progress_begin("timing", clients * runs);
    uint64_t start = etd_now_ns();
    etd_status status = call_together(callers, clients, err);
    uint64_t wall_ns = etd_now_ns() - start;
    progress_end();
    if (status == ETD_OK)
        status = report(s, times, clients, runs, wall_ns, err);
    free(times);
    return status;
}

etd_status verb_bench(session *s, etd_error *err) {
    enum { MOST_CLIENTS = 1024 };
    size_t clients = (size_t)ETD_MAX(s->options->clients, 1);
    if (clients > MOST_CLIENTS)
        return etd_fail(err, ETD_E_LIMIT, "--clients is at most %d", MOST_CLIENTS);
    caller *callers = calloc(clients, sizeof *callers);
    if (!callers)
        return etd_no_memory(err);
    etd_status status = measure(s, callers, clients, err);
    for (size_t i = 0; i < clients; i++) {
        call_free(&callers[i].call);
        etd_close(callers[i].own_context);
    }
    free(callers);
    return status;
}
