#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "progress.h"
#include "verbs.h"

typedef struct verdict {
    size_t wrong, count;
    double worst, relative; /* the largest difference; and the differences' RMS over the reference's */
    double atol, rtol;
    short_text mismatch; /* of dtype or shape; or empty */
} verdict;

static void measure(const options *o, const array *got, const array *want, verdict *v) {
    etd_dtype part = part_dtype(got->dtype), wanted_part = part_dtype(want->dtype);
    bool real = etd_dtype_is_float(part);
    size_t width = etd_dtype_size(part), finite = 0;
    v->count = array_count(got) * (etd_dtype_is_complex(got->dtype) ? 2 : 1);
    double signal = 0, noise = 0;
    for (size_t i = 0; i < v->count; i++) {
        double y = etd_element_as_double(wanted_part, want->data, i);
        signal += isfinite(y) ? y * y : 0;
        finite += isfinite(y) != 0;
    }
    v->rtol = o->rtol >= 0           ? o->rtol
              : !real                ? 0
              : part == ETD_BFLOAT16 ? 3e-2
              : part == ETD_FLOAT16  ? 5e-3
                                     : 1e-4;
    v->atol = o->atol >= 0 ? o->atol : finite ? v->rtol * sqrt(signal / (double)finite) : 0;
    for (size_t i = 0; i < v->count; i++) {
        double x = etd_element_as_double(part, got->data, i),
               y = etd_element_as_double(wanted_part, want->data, i);
        /* Doubles cannot tell all 64-bit integers apart. */
        if (real ? x == y || (isnan(x) && isnan(y))
                 : !memcmp((char *)got->data + i * width, (char *)want->data + i * width, width))
            continue;
        double difference = !real ? fmax(fabs(x - y), 1) : isfinite(x - y) ? fabs(x - y) : INFINITY;
        v->wrong += isinf(difference) || difference > v->atol + v->rtol * fabs(y);
        v->worst = fmax(v->worst, difference);
        noise += difference * difference;
    }
    v->relative = noise > 0 ? sqrt(noise / signal) : 0;
}

static bool judge(const options *o, size_t index, const array *got, const array *want, cJSON *list) {
    verdict v = {0};
    if (numpy_dtype(got->dtype) != numpy_dtype(want->dtype) || strcmp(SHAPE(got), SHAPE(want)) != 0)
        snprintf(v.mismatch.text, sizeof v.mismatch.text, "is %.12s%.180s, expected %.12s%.180s",
                 etd_dtype_name(got->dtype), SHAPE(got), etd_dtype_name(want->dtype), SHAPE(want));
    else
        measure(o, got, want, &v);
    bool agrees = !v.wrong && !v.mismatch.text[0];
    cJSON *item = json_append(list);
    cJSON_AddNumberToObject(item, "index", (double)index);
    cJSON_AddBoolToObject(item, "agrees", agrees);
    if (v.mismatch.text[0]) {
        cJSON_AddStringToObject(item, "mismatch", v.mismatch.text);
        if (!o->json)
            printf("out%zu: DIFFERS  %s\n", index, v.mismatch.text);
        return false;
    }
    cJSON_AddNumberToObject(item, "max_error", v.worst);
    cJSON_AddNumberToObject(item, "relative_rms_error", v.relative);
    cJSON_AddNumberToObject(item, "outside", (double)v.wrong);
    cJSON_AddNumberToObject(item, "count", (double)v.count);
    cJSON_AddNumberToObject(item, "atol", v.atol);
    cJSON_AddNumberToObject(item, "rtol", v.rtol);
    if (!o->json)
        printf(
            "out%zu: %s  max error %.3g, relative RMS error %.3g; %zu of %zu outside atol %.3g, rtol %.3g\n",
            index, agrees ? "agrees " : "DIFFERS", v.worst, v.relative, v.wrong, v.count, v.atol, v.rtol);
    return agrees;
}

static etd_status expected_path(const words *expect, size_t index, size_t n_outputs, char path[PATH_MAX],
                                etd_error *err) {
    struct stat about;
    if (expect->count == 1 && !stat(expect->items[0], &about) && S_ISDIR(about.st_mode)) {
        snprintf(path, PATH_MAX, "%s/out%zu.npy", expect->items[0], n_outputs);
        if (!access(path, F_OK))
            return etd_fail(err, ETD_E_INPUT, "the method has %zu outputs, so nothing answers to %s",
                            n_outputs, path);
        snprintf(path, PATH_MAX, "%s/out%zu.npy", expect->items[0], index);
    } else if (expect->count != n_outputs) {
        return etd_fail(err, ETD_E_INPUT, "the method has %zu outputs, and --expect names %zu", n_outputs,
                        expect->count);
    } else {
        snprintf(path, PATH_MAX, "%s", expect->items[index]);
    }
    return ETD_OK;
}

/* `reference` is NULL where files hold the expected outputs. */
static etd_status judge_all(const options *o, const etd_result *result, const etd_result *reference,
                            etd_arena *arena, cJSON *report, etd_error *err) {
    if (reference && reference->n_outputs != result->n_outputs)
        return etd_fail(err, ETD_E_INPUT, "one gives %zu outputs, and the other %zu", result->n_outputs,
                        reference->n_outputs);
    cJSON *list = cJSON_AddArrayToObject(report, "outputs");
    size_t differing = 0;
    for (size_t i = 0; i < result->n_outputs; i++) {
        array got, want;
        char path[PATH_MAX];
        if (!array_view(&result->outputs[i], arena, &got))
            continue;
        if (!reference) {
            ETD_TRY(expected_path(&o->expect, i, result->n_outputs, path, err));
            ETD_TRY(npy_load(path, &want, err));
        } else if (!array_view(&reference->outputs[i], arena, &want)) {
            return etd_fail(err, ETD_E_INPUT, "output %zu holds numbers on one side only", i);
        }
        differing += !judge(o, i, &got, &want, list);
        if (!reference)
            free(want.data);
    }
    cJSON_AddBoolToObject(report, "agree", !differing);
    if (o->json)
        ETD_TRY(json_print(report, err));
    return differing ? etd_fail(err, ETD_E_RANGE, "%zu of %zu outputs differ", differing, result->n_outputs)
                     : ETD_OK;
}

static etd_status run_once(const options *o, etd_context *context, call *c, const etd_result **result,
                           etd_error *err) {
    ETD_TRY(call_prepare(context, o, o->calls, true, c, err));
    progress_begin("running", 0);
    etd_status status = call_run(c, result, err);
    progress_end();
    return status;
}

static etd_status open_reference(const session *s, etd_context **context, etd_error *err) {
    const char *against = s->options->against;
    etd_open_options how = session_open_options(s);
    bool other_model = against && strpbrk(against, "./@");
    how.backend = other_model ? NULL : against ? against : "cpu";
    how.flags = against ? 0 : ETD_OPEN_NO_OPTIMISE;
    return session_open(s, other_model ? against : s->options->model, &how, context, err);
}

etd_status verb_compare(session *s, etd_error *err) {
    const options *o = s->options;
    call tested = {0}, trusted = {0};
    etd_context *other = NULL;
    const etd_result *result = NULL, *reference = NULL;
    cJSON *report = cJSON_CreateObject();
    etd_status status = run_once(o, s->context, &tested, &result, err);
    if (status == ETD_OK && !o->expect.count &&
        (open_reference(s, &other, err) != ETD_OK || run_once(o, other, &trusted, &reference, err) != ETD_OK))
        status = etd_wrap(err, "the reference");
    if (status == ETD_OK)
        status = judge_all(o, result, reference, &tested.arena, report, err);
    cJSON_Delete(report);
    call_free(&tested);
    call_free(&trusted);
    etd_close(other);
    return status;
}
