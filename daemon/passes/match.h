/* What the floating-point passes share, for matching and for rebuilding. Matchers accept NULL.
 *
 * A dynamic tensor shows its bound here. Two axes with the same bound, above 1, that meet in one operator are
 * taken to be equal, as the exporter has proved; if a call breaks that, the new node's shape rule says so. */
#ifndef ETD_PASSES_MATCH_H
#define ETD_PASSES_MATCH_H

#include "etd_fused.h"
#include "passes/pass.h"

static inline etd_node *etd_producer(const etd_value *v) {
    return v ? etd_value_info(v)->producer : NULL;
}

static inline bool etd_is_f32(const etd_value *v) {
    return v && etd_is_tensor(v) && v->tensor.dtype == ETD_FLOAT32;
}

/* Of a dtype that the operators of etd_fused.h take. */
static inline bool etd_is_fusable(const etd_value *v) {
    return etd_is_f32(v) ||
           (v && etd_is_tensor(v) && (v->tensor.dtype == ETD_FLOAT16 || v->tensor.dtype == ETD_BFLOAT16));
}

/* A constant scalar, or a real constant tensor of one element. */
bool etd_match_number(const etd_value *v, double *number);
/* The same, equal to `wanted` as far as float32 tells. */
bool etd_is_number(const etd_value *v, double wanted);
bool etd_is_all_zeros(const etd_value *v);
/* A constant axis, made positive; or -1. */
int etd_match_axis(const etd_value *v, int rank);
/* Whether all the node's arguments from `first` on are constant. */
bool etd_constant_from(const etd_node *node, size_t first);

typedef enum etd_arithmetic { ETD_NOT_ARITHMETIC, ETD_ADD, ETD_SUB, ETD_MUL, ETD_DIV } etd_arithmetic;
/* What a node with a float32 result does with its first two arguments, tensors or scalars, and no alpha. */
etd_arithmetic etd_arithmetic_of(const etd_node *node);
/* If `v` is x times or over a number, multiplies `factor` by that and returns x. Otherwise NULL. */
etd_value *etd_match_scaled(const etd_value *v, double *factor);
/* If `v` is x plus a number, sets `term` and returns x. Otherwise NULL. */
etd_value *etd_match_shifted(const etd_value *v, double *term);
/* If `v` is that activation of x, returns x. */
etd_value *etd_match_activation(const etd_value *v, etd_activation kind);
/* What `v` is a reshape of; or `v`. */
etd_value *etd_under_views(etd_value *v);

typedef struct etd_axes {
    int rank;
    int64_t of[ETD_MAX_RANK];
} etd_axes;

/* If `v` is a permutation of x, sets `axes` and returns x. Otherwise NULL. */
etd_value *etd_match_permute(const etd_value *v, etd_axes *axes);
etd_axes etd_inverse(const etd_axes *axes);
/* `first`, and then `second`. */
etd_axes etd_compose(const etd_axes *first, const etd_axes *second);
/* Whether permuting `t` leaves its bytes in their order. */
bool etd_moves_nothing(const etd_tensor *t, const etd_axes *axes);

/* A declaration like `like`, for etd_emit_like(), with its axes permuted, or with another shape. */
etd_value *etd_like_permuted(etd_builder *b, const etd_value *like, const etd_axes *axes);
etd_value *etd_like_shaped(etd_builder *b, const etd_value *like, int rank, const int64_t *shape);
/* `x` under the shape of `like`. Where that is dynamic, all of its axes but the last are read from `outer`.
 */
etd_value *etd_reshape_like(etd_builder *b, etd_value *x, const etd_value *like, etd_value *outer);
etd_value *etd_activate(etd_builder *b, etd_value *x, etd_activation kind, double alpha, double beta);

/* A copy of the node's arguments, to change and to give to etd_emit_like(). NULL if the builder has failed.
 */
etd_value **etd_copy_args(etd_builder *b, const etd_node *node);
/* The node again, on these arguments, with a result like `like`, and with its own origin. */
etd_value *etd_rebuild(etd_builder *b, const etd_node *node, etd_value **args, const etd_value *like);

#endif
