/* Tensors while a plan is being made. They are lazy: a view costs nothing, and pointwise arithmetic piles up
 * into one dispatch, until something needs the elements in memory. */
#ifndef ETD_VULKAN_TENSOR_H
#define ETD_VULKAN_TENSOR_H

#include "common/views.h"
#include "plan.h"

typedef enum gpu_form {
    GPU_STORED,   /* a view of `storage` */
    GPU_NUMBER,   /* every element is `bits` */
    GPU_POSITION, /* every element is its own offset in the view */
    GPU_PENDING,  /* `operation` of the operands, which broadcast */
} gpu_form;

/* Its value never changes, but its form may. */
typedef struct gpu_tensor {
    union {
        etd_strided view;
        struct {
            etd_tensor t; /* the dtype is float32 or int32 */
            int64_t offset;
        };
    };
    gpu_form form;
    gpu_storage *storage; /* also the table of a pending DO_FETCH */
    uint32_t bits, operation;
    struct gpu_tensor *operands[3];
} gpu_tensor;

#define GPU_SHAPE(...) \
    (&(etd_tensor){.rank = (int)ETD_COUNT(((int64_t[]){__VA_ARGS__})), .shape = {__VA_ARGS__}})

static inline bool gpu_is_float(const gpu_tensor *x) {
    return x->t.dtype == ETD_FLOAT32;
}

static inline etd_dtype gpu_dtype_for(etd_dtype dtype) {
    return etd_dtype_is_float(dtype) ? ETD_FLOAT32 : ETD_INT32;
}

/* tensor.c. A `shape` is any tensor, of which only the rank and sizes count. */
gpu_tensor *gpu_on(gpu_plan *plan, gpu_storage *storage, etd_dtype dtype, const etd_tensor *shape);
gpu_tensor *gpu_new(gpu_plan *plan, etd_dtype dtype, const etd_tensor *shape);
gpu_tensor *gpu_float(gpu_plan *plan, double value);
gpu_tensor *gpu_int(gpu_plan *plan, int64_t value);
/* A new view of the same elements, for the caller to rearrange. */
gpu_tensor *gpu_view_of(gpu_plan *plan, gpu_tensor *x);
/* The offsets of a view's elements. */
gpu_tensor *gpu_positions(gpu_plan *plan, gpu_tensor *x);
/* Each element's coordinate along `axis`. Sizes along the other axes are 1. */
gpu_tensor *gpu_coordinates(gpu_plan *plan, const etd_tensor *shape, int axis);
gpu_tensor *gpu_reshape(gpu_plan *plan, gpu_tensor *x, const etd_tensor *shape);
gpu_tensor *gpu_expand(gpu_plan *plan, gpu_tensor *x, const etd_tensor *shape);
gpu_tensor *gpu_permute(gpu_plan *plan, gpu_tensor *x, const int *axes);
gpu_tensor *gpu_move_axis(gpu_plan *plan, gpu_tensor *x, int from, int to);
gpu_tensor *gpu_narrow(gpu_plan *plan, gpu_tensor *x, int axis, int64_t start, int64_t length);
/* With zeros after the end of `axis`, up to a multiple of four. */
gpu_tensor *gpu_pad_to_quads(gpu_plan *plan, gpu_tensor *x, int axis);
/* Row-major from the start of its storage. */
gpu_tensor *gpu_dense(gpu_plan *plan, gpu_tensor *x);
/* Stored, with a last axis of whole quads, padded if need be; the other strides are any whole quads. */
gpu_tensor *gpu_quads(gpu_plan *plan, gpu_tensor *x);
gpu_tensor *gpu_dense_quads(gpu_plan *plan, gpu_tensor *x);

/* expression.c. Operations are interface.h's, and take their operands' bits as they are. */
gpu_tensor *gpu_apply(gpu_plan *plan, uint32_t operation, gpu_tensor *a, gpu_tensor *b, gpu_tensor *c);
#define gpu_unary(plan, operation, a) gpu_apply((plan), (operation), (a), NULL, NULL)
#define gpu_binary(plan, operation, a, b) gpu_apply((plan), (operation), (a), (b), NULL)
/* The elements of `table`'s storage at `offsets`, which must lie within it. */
gpu_tensor *gpu_fetch(gpu_plan *plan, const gpu_tensor *table, gpu_tensor *offsets);
/* To float32 or int32. */
gpu_tensor *gpu_convert(gpu_plan *plan, gpu_tensor *x, etd_dtype dtype);
/* Writes `x`, broadcast, into a stored view. */
void gpu_assign(gpu_plan *plan, const gpu_tensor *target, gpu_tensor *x);
/* Computes `x` into new, dense storage, which it stands for from then on. */
void gpu_store(gpu_plan *plan, gpu_tensor *x);

#endif
