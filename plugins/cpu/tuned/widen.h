/* A stand-in for a node with float16 or bfloat16 tensors, in which all of them are float32. */
#ifndef ETD_CPU_TUNED_WIDEN_H
#define ETD_CPU_TUNED_WIDEN_H

#include "common/value.h"

typedef struct widened_node widened_node;

static inline bool is_half_tensor(const etd_value *v) {
    return etd_is_tensor(v) && (v->tensor.dtype == ETD_FLOAT16 || v->tensor.dtype == ETD_BFLOAT16);
}

/* Constants are widened here, once. NULL if there is no memory. */
widened_node *widened_create(const etd_node *original);
void widened_free(widened_node *w);
const etd_node *widened_view(const widened_node *w);
/* Frees the copy of a constant that the kernel has no more use for. */
void widened_drop(widened_node *w, size_t arg);
/* Takes over the original's shapes, and returns the bytes of scratch that the tensors need. */
size_t widened_reshape(widened_node *w);
/* Before and after each run. */
void widened_load(widened_node *w, const etd_host *host, void *scratch);
void widened_store(const widened_node *w, const etd_host *host);

#endif
