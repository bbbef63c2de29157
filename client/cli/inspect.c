#include <stdio.h>
#include <string.h>

#include "verbs.h"

static void print_values(const cJSON *method, const char *key, const char *title) {
    const cJSON *value;
    int index = 0;
    cJSON_ArrayForEach (value, json_at(method, key))
        printf("  %s %d: %s\n", title, index++, format_value(value).text);
}

static void print_passes(const cJSON *method) {
    const cJSON *pass;
    bool any = false;
    fputs("  passes:", stdout);
    cJSON_ArrayForEach (pass, json_at(method, "passes")) {
        if (json_number(pass, "rewrites") > 0) {
            printf("%s %s x%.0f", any ? "," : "", json_text(pass, "name"), json_number(pass, "rewrites"));
            any = true;
        }
    }
    puts(any ? "" : " nothing to rewrite");
}

static void print_backends(const cJSON *plan) {
    const cJSON *step;
    cJSON *counts = cJSON_CreateObject();
    cJSON_ArrayForEach (step, plan) {
        short_text name;
        const char *device = json_text(step, "device");
        snprintf(name.text, sizeof name.text, *device ? "%s (%s)" : "%s", json_text(step, "backend"), device);
        cJSON *count = json_at(counts, name.text);
        count = count ? count : cJSON_AddNumberToObject(counts, name.text, 0);
        if (count)
            count->valueint++;
    }
    cJSON_ArrayForEach (step, counts)
        printf("  %d step%s on %s\n", step->valueint, step->valueint == 1 ? "" : "s", step->string);
    cJSON_Delete(counts);
}

static void print_plan(const cJSON *plan) {
    const cJSON *step;
    const char *last_reason = "";
    int index = 0;
    cJSON_ArrayForEach (step, plan) {
        const cJSON *outputs = json_at(step, "outputs");
        printf("  %5d  %-8s %s", index++, json_text(step, "backend"), format_ops(step, " + ").text);
        if (outputs && outputs->child)
            printf(" -> %s%s", format_value(outputs->child).text, outputs->child->next ? ", ..." : "");
        const char *reason = json_text(step, "reason"), *origin = json_text(step, "origin");
        if (*reason && !strcmp(reason, last_reason))
            fputs("  (for the same reason)", stdout);
        else if (*reason)
            printf("\n%18s%s%s%s%s", "", *origin ? "left " : "", origin, *origin ? ": " : "",
                   last_reason = reason);
        putchar('\n');
    }
}

static void print_description(const cJSON *description) {
    const cJSON *memory = json_at(description, "memory"), *delegates = json_at(description, "delegates"),
                *item;
    printf("file       %s\n", format_bytes(json_number(memory, "file_bytes")).text);
    printf("memory     %s of weights, %s for a call, %s of state for each context\n",
           format_bytes(json_number(memory, "weight_bytes")).text,
           format_bytes(json_number(memory, "arena_bytes")).text,
           format_bytes(json_number(memory, "state_bytes")).text);
    fputs("delegates ", stdout);
    cJSON_ArrayForEach (item, delegates)
        printf(" %s", cJSON_IsString(item) ? item->valuestring : "?");
    puts(cJSON_GetArraySize(delegates) ? "" : " none");
    printf("runs here  %s\n", cJSON_IsTrue(json_at(description, "runnable")) ? "yes" : "no");
    cJSON_ArrayForEach (item, json_at(description, "problems"))
        printf("problem    %s\n", cJSON_IsString(item) ? item->valuestring : "?");
    cJSON_ArrayForEach (item, json_at(description, "methods")) {
        printf("\nmethod %s\n", json_text(item, "name"));
        print_values(item, "inputs", "input");
        print_values(item, "outputs", "output");
        printf("  memory for a call: %s\n", format_bytes(json_number(item, "arena_bytes")).text);
        print_passes(item);
        print_backends(json_at(item, "plan"));
        print_plan(json_at(item, "plan"));
    }
}

etd_status verb_inspect(session *s, etd_error *err) {
    const options *o = s->options;
    const etd_method_info *method;
    if (o->calls->method)
        ETD_TRY(find_method(s->context, o->calls->method, &method, err));
    cJSON *description;
    ETD_TRY(describe_program(s->context, o->calls->method, &description, err));
    etd_status status = ETD_OK;
    if (!o->json)
        make_all_printable(description);
    if (o->json)
        status = json_print(description, err);
    else if (o->dot)
        status = print_dot(description, err);
    else
        print_description(description);
    cJSON_Delete(description);
    return status;
}
