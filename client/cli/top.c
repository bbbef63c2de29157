/* Reading a classifier's output. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "verbs.h"

enum { DEFAULT_TOP = 5 };

typedef struct entry {
    size_t index;
    double score, probability;
    const char *label;
} entry;

/* Cuts `text` into lines. Blank ones at its end do not count. */
static etd_status assign_labels(char *text, const char *path, entry *classes, size_t count, etd_error *err) {
    if (!strncmp(text, "\xff\xfe", 2) || !strncmp(text, "\xfe\xff", 2))
        return etd_fail(err, ETD_E_INPUT, "%s is in UTF-16, and labels must be in UTF-8", path);
    text += strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
    size_t lines = 0;
    for (; text[strspn(text, " \t\r\n")]; lines++) {
        char *end = text + strcspn(text, "\r\n"),
             *next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != 0);
        *end = 0;
        if (lines < count)
            classes[lines].label = text;
        text = next;
    }
    if (lines != count)
        return etd_fail(err, ETD_E_INPUT, "the output has %zu classes, and %s has %zu labels", count, path,
                        lines);
    return ETD_OK;
}

/* A softmax, unless the program has applied one. */
static void set_probabilities(entry *classes, size_t count) {
    double lowest = INFINITY, highest = -INFINITY, sum = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        lowest = fmin(lowest, classes[i].score);
        highest = fmax(highest, classes[i].score);
        sum += classes[i].score;
    }
    for (size_t i = 0; i < count; i++)
        total += exp(classes[i].score - highest);
    for (size_t i = 0; i < count; i++)
        classes[i].probability =
            lowest >= 0 && fabs(sum - 1) < 0.01 ? classes[i].score : exp(classes[i].score - highest) / total;
}

static int best_first(const void *left, const void *right) {
    const entry *a = left, *b = right;
    double x = isnan(a->score) ? -INFINITY : a->score, y = isnan(b->score) ? -INFINITY : b->score;
    return x != y ? (x < y) - (x > y) : (a->index > b->index) - (a->index < b->index);
}

static int by_index(const void *left, const void *right) {
    const entry *a = left, *b = right;
    return (a->index > b->index) - (a->index < b->index);
}

static void report_row(const entry *classes, size_t shown, cJSON *list) {
    for (const entry *e = classes; e < classes + shown; e++) {
        if (!list) {
            printf("%5.1f%%  %5zu  %s\n", 100 * e->probability, e->index,
                   e->label ? make_printable((char *)e->label) : "");
            continue;
        }
        cJSON *item = json_append(list);
        cJSON_AddNumberToObject(item, "index", (double)e->index);
        cJSON_AddNumberToObject(item, "score", e->score);
        cJSON_AddNumberToObject(item, "probability", e->probability);
        if (e->label)
            cJSON_AddStringToObject(item, "label", e->label);
    }
}

etd_status report_top(const options *o, const etd_result *result, cJSON *report, etd_error *err) {
    const etd_arg *scores = result->outputs;
    if (!result->n_outputs || scores->type != ETD_ARG_TENSOR || !scores->rank || !etd_arg_bytes(scores))
        return etd_fail(err, ETD_E_INPUT, "--top needs a tensor of scores as the first output");
    int axis = scores->rank - 1;
    while (axis && scores->shape[axis] == 1)
        axis--;
    size_t count = (size_t)scores->shape[axis],
           rows = etd_arg_bytes(scores) / etd_dtype_bytes(scores->dtype) / count, size;
    entry *classes = calloc(count, sizeof *classes);
    uint8_t *labels = NULL;
    etd_status status = !classes    ? etd_no_memory(err)
                        : o->labels ? read_file(o->labels, &labels, &size, err)
                                    : ETD_OK;
    if (status == ETD_OK && labels)
        status = assign_labels((char *)labels, o->labels, classes, count, err);
    cJSON *all = report ? cJSON_AddArrayToObject(report, "top") : NULL;
    for (size_t row = 0; row < rows && status == ETD_OK; row++) {
        for (size_t i = 0; i < count; i++) {
            classes[i].index = i;
            classes[i].score = etd_element_as_double(scores->dtype, scores->data, row * count + i);
        }
        set_probabilities(classes, count);
        qsort(classes, count, sizeof *classes, best_first);
        cJSON *list = all ? cJSON_CreateArray() : NULL;
        if (all)
            cJSON_AddItemToArray(all, list);
        else if (rows > 1)
            printf("row %zu\n", row);
        report_row(classes, ETD_MIN(count, (size_t)(o->top ? o->top : DEFAULT_TOP)), list);
        qsort(classes, count, sizeof *classes, by_index);
    }
    free(labels);
    free(classes);
    return status;
}
