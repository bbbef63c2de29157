/* The operator table. Each operator is one row in ops/, and everything else derives from the rows:
 *
 *   ETD_OP(ID, "functional name", "overloads in a .pte", "arguments -> results", shape rule, flags)
 *
 * - ID is the name in capitals, without "aten::" and leading underscores: "aten::add.Tensor" is ADD_TENSOR.
 * - A .pte names the out variant. The third column has its overloads, apart by spaces, where "default"
 *   stands for none; a word with "::" in it is a whole name. It is "" if no .pte calls the operator.
 * - The arguments are the out variant's without its outs, under ATen's names. Types are Tensor, int, float,
 *   bool, Scalar, str and any, with "?" for "or none" and "[]" for a list: "Tensor?[]", "int[]?".
 * - Results are Tensor, Scalar or any; the last may end in "..." for any number of them. */
#ifndef ETD_GRAPH_OP_H
#define ETD_GRAPH_OP_H

#include "common/value.h"

typedef enum etd_op {
#define ETD_OP(id, name, overloads, signature, rule, flags) ETD_OP_##id,
#include "graph/ops/all.def"
#undef ETD_OP
    ETD_OP_COUNT
} etd_op;

enum etd_op_flags {
    ETD_POINTWISE = 1,   /* each output element depends only on the broadcast arguments' at its place */
    ETD_VIEW = 2,        /* the first argument's bytes under another shape */
    ETD_RANDOM = 4,      /* never folded or merged */
    ETD_EFFECT = 8,      /* a check, kept although nothing reads its result */
    ETD_READS_DATA = 16, /* the rule reads tensors' data, so it runs in every call, once the data is there */
    ETD_SCALAR_OP = 32,  /* the rule is all of it: it sets the scalar results, kinds too. No kernel */
    ETD_UPDATES_ARG0 = 64, /* the result is that argument with a part changed, so it may be done in place */
    ETD_UPDATES_ARG1 = 128,
    ETD_EXACT = 256,     /* integer arithmetic defined to the bit, which no pass may rewrite */
    ETD_FOLD_LAST = 512, /* not folded into a constant before the FINISH stage: earlier passes look for it */
    ETD_WEIGHTED = 1024, /* plugins pack its constants for the channels of its input's and result's bounds */
};

/* Checks everything about the arguments that a kernel relies on, apart from dtypes and tensors' contents,
 * and sets each output's rank and shape. The arguments' kinds have been checked; their values are untrusted.
 * Outputs' dtypes are set beforehand. Afterwards the caller refuses negative and oversized shapes. */
typedef etd_status etd_shape_rule(const etd_node *node, etd_error *err);

typedef struct etd_op_info {
    const char *name, *overloads, *signature;
    etd_shape_rule *rule;
    unsigned flags;
} etd_op_info;

extern const etd_op_info etd_ops[ETD_OP_COUNT];

/* By functional name, or by a .pte's name and overload. ETD_OP_CUSTOM if there is none. */
etd_op etd_op_by_name(const char *name);
etd_op etd_op_by_overload(const char *name, const char *overload);

size_t etd_op_arg_count(etd_op op);
/* The position of the argument with that name, or -1. */
int etd_op_arg_index(etd_op op, const char *name);
/* Checks the number and kinds of a node's arguments and results. */
etd_status etd_op_check_signature(etd_op op, const etd_node *node, etd_error *err);

#endif
