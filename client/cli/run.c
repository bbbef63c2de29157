#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "progress.h"
#include "verbs.h"

enum { SHOWN_ELEMENTS = 8 };

static etd_status make_folders(const char *folder, etd_error *err) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/", folder) >= (int)sizeof path)
        return etd_fail(err, ETD_E_IO, "the output folder's name is too long");
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdir(path, 0777) && errno != EEXIST)
            return etd_fail(err, ETD_E_IO, "cannot make the folder %s: %s", path, strerror(errno));
        *slash = '/';
    }
    return ETD_OK;
}

/* In JSON, what is not a finite real number is a string. */
static short_text format_element(const array *a, size_t index, bool json) {
    short_text t;
    const char *quote = json ? "\"" : "";
    double number = etd_element_as_double(a->dtype, a->data, index);
    int digits = !json ? 6 : part_dtype(a->dtype) == ETD_FLOAT64 ? 17 : 9;
    if (etd_dtype_is_complex(a->dtype))
        snprintf(t.text, sizeof t.text, "%s%.*g%+.*gj%s", quote, digits, number, digits,
                 etd_element_as_double(part_dtype(a->dtype), a->data, 2 * index + 1), quote);
    else if (a->dtype == ETD_BOOL)
        snprintf(t.text, sizeof t.text, "%s", number != 0 ? "true" : "false");
    else if (a->dtype == ETD_INT64)
        snprintf(t.text, sizeof t.text, "%" PRId64, ((const int64_t *)a->data)[index]);
    else if (a->dtype == ETD_UINT64)
        snprintf(t.text, sizeof t.text, "%" PRIu64, ((const uint64_t *)a->data)[index]);
    else if (!isfinite(number))
        snprintf(t.text, sizeof t.text, "%s%s%s", quote,
                 isnan(number) ? "nan"
                 : number < 0  ? "-inf"
                               : "inf",
                 quote);
    else
        snprintf(t.text, sizeof t.text, "%.*g", etd_dtype_is_float(a->dtype) ? digits : 17, number);
    return t;
}

static void print_output(size_t index, const etd_arg *output, const array *a) {
    etd_arg exact = *output;
    exact.flags = 0;
    printf("out%zu: %s", index, format_type(&exact).text);
    size_t count = a ? array_count(a) : 0;
    for (size_t i = 0; i < count && i < SHOWN_ELEMENTS; i++)
        printf("%s%s", i ? ", " : " = ", format_element(a, i, false).text);
    if (output->type == ETD_ARG_STRING) {
        short_text t;
        snprintf(t.text, sizeof t.text, "%s", (const char *)output->data);
        printf(" = %s", make_printable(t.text));
    }
    puts(count > SHOWN_ELEMENTS ? ", ..." : "");
}

static void report_output(cJSON *report, const etd_arg *output, const array *a, const char *file) {
    cJSON_AddStringToObject(report, "kind", type_name(output->type));
    if (output->type == ETD_ARG_STRING)
        cJSON_AddStringToObject(report, "text", output->data);
    if (!a)
        return;
    cJSON_AddStringToObject(report, "dtype", etd_dtype_name(a->dtype));
    cJSON_AddRawToObject(report, "shape", SHAPE(a));
    if (file) {
        cJSON_AddStringToObject(report, "file", file);
        return;
    }
    cJSON *values = cJSON_AddArrayToObject(report, "values");
    for (size_t i = 0, count = array_count(a); i < count; i++)
        cJSON_AddItemToArray(values, cJSON_CreateRaw(format_element(a, i, true).text));
}

static etd_status deliver(const options *o, const char *folder, const etd_result *result, etd_arena *arena,
                          cJSON *report, etd_error *err) {
    bool top = o->top || o->labels;
    cJSON *outputs = report ? cJSON_AddArrayToObject(report, "outputs") : NULL;
    for (size_t i = 0; i < result->n_outputs; i++) {
        array a;
        char path[PATH_MAX + 32];
        bool numeric = array_view(&result->outputs[i], arena, &a), to_file = folder && numeric;
        if (to_file) {
            snprintf(path, sizeof path, "%s/out%zu.%s", folder, i, o->raw ? "bin" : "npy");
            ETD_TRY(npy_save(path, &a, o->raw, err));
        }
        if (report)
            report_output(json_append(outputs), &result->outputs[i], numeric ? &a : NULL,
                          to_file ? path : NULL);
        else if (!to_file && !top)
            print_output(i, &result->outputs[i], numeric ? &a : NULL);
    }
    return top ? report_top(o, result, report, err) : ETD_OK;
}

static etd_status make_call(session *s, const call_options *given, cJSON *report, etd_error *err) {
    call c;
    const etd_result *result = NULL;
    etd_status status = call_prepare(s->context, s->options, given, false, &c, err);
    if (status == ETD_OK && given->output)
        status = make_folders(given->output, err);
    if (status == ETD_OK && given->reset)
        status = etd_reset(s->context, err);
    if (status == ETD_OK) {
        progress_begin("running", 0);
        status = call_run(&c, &result, err);
        progress_end();
    }
    if (status == ETD_OK && report) {
        cJSON_AddStringToObject(report, "method", c.method->name);
        cJSON_AddNumberToObject(report, "total_ms", (double)result->total_ns / 1e6);
    }
    if (status == ETD_OK)
        status = deliver(s->options, given->output, result, &c.arena, report, err);
    call_free(&c);
    return status;
}

static etd_status restore_state(etd_context *context, const char *path, etd_error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return etd_fail(err, ETD_E_IO, "cannot read %s: %s", path, strerror(errno));
    etd_status status = etd_restore(context, fd, err);
    close(fd);
    return status == ETD_OK ? ETD_OK : etd_wrap(err, "%s", path);
}

/* A regular file is replaced only by a whole new one, since it may hold the only copy of the old state. */
static etd_status save_state(etd_context *context, const char *path, etd_error *err) {
    char partial[PATH_MAX + 8];
    snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    struct stat about;
    bool in_place = !lstat(path, &about) && !S_ISREG(about.st_mode);
    int fd = in_place ? open(path, O_WRONLY | O_TRUNC | O_CLOEXEC) : mkstemp(partial);
    if (fd < 0)
        return etd_fail(err, ETD_E_IO, "cannot write %s: %s", path, strerror(errno));
    etd_status status = etd_save(context, fd, err);
    if (status == ETD_OK && !in_place && (fsync(fd) || rename(partial, path)))
        status = etd_fail(err, ETD_E_IO, "%s", strerror(errno));
    close(fd);
    if (status != ETD_OK && !in_place)
        unlink(partial);
    return status == ETD_OK ? ETD_OK : etd_wrap(err, "saving to %s", path);
}

etd_status verb_run(session *s, etd_error *err) {
    const options *o = s->options;
    if (o->restore)
        ETD_TRY(restore_state(s->context, o->restore, err));
    cJSON *report = cJSON_CreateObject(), *calls = cJSON_AddArrayToObject(report, "calls");
    etd_status status = ETD_OK;
    for (size_t i = 0; i < o->n_calls && status == ETD_OK; i++) {
        if (o->n_calls > 1 && !o->json && !o->calls[i].output)
            printf("call %zu\n", i);
        status = make_call(s, &o->calls[i], o->json ? json_append(calls) : NULL, err);
        if (status != ETD_OK && o->n_calls > 1)
            status = etd_wrap(err, "call %zu", i);
    }
    if (status == ETD_OK && o->save)
        status = save_state(s->context, o->save, err);
    if (status == ETD_OK && o->json)
        status = json_print(report, err);
    cJSON_Delete(report);
    return status;
}
