#include "graph/missing.h"

#include <stdio.h>
#include <string.h>

void etd_missing_add(etd_missing *missing, etd_arena *arena, etd_missing_kind kind, const char *name,
                     const char *reason) {
    struct etd_missing_names *list = &missing->kinds[kind];
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(list->names[i], name))
            return;
    const char *own_name =
        list->count < ETD_MISSING_KEPT ? etd_arena_string(arena, name, strlen(name)) : NULL;
    if (!own_name) {
        list->further++;
        return;
    }
    list->names[list->count] = own_name;
    list->reasons[list->count++] = reason ? etd_arena_string(arena, reason, strlen(reason)) : NULL;
}

etd_status etd_missing_check_kind(const etd_missing *missing, etd_missing_kind kind, etd_error *err) {
    /* The shares of an error's text. Data comes last and gets least: its names run to hundreds. */
    static const struct {
        const char *title;
        size_t room;
    } kinds[ETD_MISSING_KINDS] = {
        [ETD_MISSING_BACKEND] = {"missing backends", 600},
        [ETD_MISSING_OPERATOR] = {"missing operators", 900},
        [ETD_MISSING_DATA] = {"missing data (give the .ptd files that hold it, with --data)", 200},
    };
    const struct etd_missing_names *list = &missing->kinds[kind];
    if (!list->count && !list->further)
        return ETD_OK;
    char names[sizeof err->text] = "", rest[32] = "";
    size_t shown = 0, used = 0;
    for (; shown < list->count && used < kinds[kind].room; shown++) {
        const char *reason = list->reasons[shown];
        used +=
            (size_t)snprintf(names + used, sizeof names - used, "%s%.100s%s%.400s%s", shown ? ", " : "",
                             list->names[shown], reason ? " (" : "", reason ? reason : "", reason ? ")" : "");
    }
    if (shown < list->count + list->further)
        (void)snprintf(rest, sizeof rest, " and %zu more", list->count + list->further - shown);
    return etd_fail(err, ETD_E_UNSUPPORTED, "%s: %s%s", kinds[kind].title, names, rest);
}

etd_status etd_missing_check(const etd_missing *missing, etd_error *err) {
    etd_status status = ETD_OK;
    for (int kind = ETD_MISSING_KINDS - 1; kind >= 0; kind--) {
        etd_error part, later = status == ETD_OK ? (etd_error){0} : *err;
        if (etd_missing_check_kind(missing, (etd_missing_kind)kind, &part) != ETD_OK)
            status =
                etd_fail(err, ETD_E_UNSUPPORTED, "%s%s%s", part.text, *later.text ? "; " : "", later.text);
    }
    return status == ETD_OK ? ETD_OK : etd_wrap(err, "the program cannot run here");
}
