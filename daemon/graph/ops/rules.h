/* The shape rules that the table names, and what they share. */
#ifndef ETD_GRAPH_OPS_RULES_H
#define ETD_GRAPH_OPS_RULES_H

#include "graph/op.h"

/* Each row declares its own rule. */
#define ETD_OP(id, name, overloads, signature, rule, flags) etd_shape_rule rule;
#include "graph/ops/all.def"
#undef ETD_OP

static inline void etd_copy_shape(etd_tensor *to, const etd_tensor *from) {
    to->rank = from->rank;
    memmove(to->shape, from->shape, (size_t)from->rank * sizeof *to->shape);
}

/* Widens `shape` to what it and `other` broadcast to. */
etd_status etd_broadcast_with(etd_tensor *shape, const etd_tensor *other, etd_error *err);
/* Whether `t` broadcasts to `shape` and leaves it as it is. */
bool etd_broadcasts_to(const etd_tensor *t, const etd_tensor *shape);

#endif
