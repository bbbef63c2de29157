/* What a program needs and cannot have here, gathered so that one message names all of it. */
#ifndef ETD_GRAPH_MISSING_H
#define ETD_GRAPH_MISSING_H

#include "common/arena.h"
#include "common/error.h"

typedef enum etd_missing_kind {
    ETD_MISSING_BACKEND,
    ETD_MISSING_OPERATOR,
    ETD_MISSING_DATA,
    ETD_MISSING_KINDS,
} etd_missing_kind;

enum { ETD_MISSING_KEPT = 64 }; /* of each kind; further ones are only counted */

/* Starts as {0}. */
typedef struct etd_missing {
    struct etd_missing_names {
        size_t count, further;
        const char *names[ETD_MISSING_KEPT], *reasons[ETD_MISSING_KEPT];
    } kinds[ETD_MISSING_KINDS];
} etd_missing;

/* `reason` may be NULL. A name counts once. */
void etd_missing_add(etd_missing *missing, etd_arena *arena, etd_missing_kind kind, const char *name,
                     const char *reason);
/* One kind's part of the message. Fails unless none of that kind is missing. */
etd_status etd_missing_check_kind(const etd_missing *missing, etd_missing_kind kind, etd_error *err);
etd_status etd_missing_check(const etd_missing *missing, etd_error *err);

#endif
