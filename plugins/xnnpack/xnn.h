/* The xnnpack plugin: each node is one operator of XNNPACK's operator API. */
#ifndef ETD_XNNPACK_XNN_H
#define ETD_XNNPACK_XNN_H

#include <xnnpack.h>

#include "common/value.h"

/* XNNPACK is always given a NULL pool, and pool.c runs its loops on this host's threads. */
void xnn_use_threads_of(const etd_host *host);

typedef struct xnn_step {
    const struct xnn_kind *kind;
    const etd_node *node;
    const etd_host *host;
    xnn_operator_t op;
    int variant;                       /* the kind's own */
    size_t workspace_bytes, alignment; /* reshape() may set them */
} xnn_step;

/* For the kinds marked `floating`, `input` and `output` are float32, whatever the node's dtypes. */
typedef struct xnn_buffers {
    const void *input;
    void *output, *workspace;
} xnn_buffers;

typedef struct xnn_kind {
    const char *op;
    /* Why XNNPACK cannot compute the node; NULL if it can. */
    const char *(*objection)(const etd_node *node);
    enum xnn_status (*create)(xnn_step *step);
    enum xnn_status (*reshape)(xnn_step *step);
    enum xnn_status (*run)(const xnn_step *step, xnn_buffers buffers);
    /* XNNPACK's float16 operators also sum in float16, so such tensors are converted around its float32 ones.
     */
    bool floating;
} xnn_kind;

/* Each ends in a row with no `op`. */
extern const xnn_kind xnn_float_kinds[], xnn_quantized_kinds[];

/* Runs the operator, unless setting it up failed. */
static inline enum xnn_status xnn_run_after(enum xnn_status setup, const xnn_step *step) {
    return setup ? setup : xnn_run_operator(step->op, NULL);
}

static inline size_t xnn_input_size(const xnn_step *step, int axis) {
    return (size_t)etd_arg_tensor(step->node, 0)->shape[axis];
}

static inline size_t xnn_input_rows(const xnn_step *step) {
    const etd_tensor *input = etd_arg_tensor(step->node, 0);
    return (size_t)etd_span(input, 0, input->rank - 1);
}

/* XNNPACK's first arguments, from lists of the node: padding clockwise from the top, and pairs. */
#define XNN_ITEM(node, arg, item) ((uint32_t)etd_arg_item((node), (arg), (item)))
#define XNN_PADDING(node, arg) \
    XNN_ITEM(node, arg, 0), XNN_ITEM(node, arg, 3), XNN_ITEM(node, arg, 2), XNN_ITEM(node, arg, 1)
#define XNN_PAIR(node, arg) XNN_ITEM(node, arg, 0), XNN_ITEM(node, arg, 1)
#define XNN_IMAGE(step) xnn_input_size(step, 0), xnn_input_size(step, 1), xnn_input_size(step, 2)
#define XNN_CHANNELS(step) xnn_input_size(step, 3), xnn_input_size(step, 3), xnn_input_size(step, 3)

/* An objection to a pool whose window, at argument `kernel`, is followed by its stride and padding. */
const char *xnn_window_objection(const etd_node *node, size_t kernel);
/* Tells the host that arguments [first, end) have been packed. */
void xnn_release_constants(const xnn_step *step, size_t first, size_t end);

#endif
