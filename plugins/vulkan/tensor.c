/* Making tensors, and viewing them. */
#include "tensor.h"

static gpu_tensor *copy_of(gpu_plan *plan, const gpu_tensor *x) {
    return memcpy(gpu_allocate(plan, 1, sizeof *x), x, sizeof *x);
}

static void set_shape(gpu_tensor *x, const etd_tensor *shape) {
    x->t.rank = shape->rank;
    memmove(x->t.shape, shape->shape, sizeof x->t.shape);
    etd_set_dense_strides(&x->t);
}

gpu_tensor *gpu_on(gpu_plan *plan, gpu_storage *storage, etd_dtype dtype, const etd_tensor *shape) {
    gpu_tensor *x = gpu_allocate(plan, 1, sizeof *x);
    x->t.dtype = gpu_dtype_for(dtype);
    x->storage = storage;
    set_shape(x, shape);
    return x;
}

gpu_tensor *gpu_new(gpu_plan *plan, etd_dtype dtype, const etd_tensor *shape) {
    size_t bytes = sizeof(uint32_t);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!etd_size_mul(bytes, (size_t)shape->shape[axis], &bytes))
            gpu_abandon(plan, ETD_E_LIMIT, "a tensor of %s is too large", ETD_SHAPE(shape));
    return gpu_on(plan, gpu_temporary(plan, bytes), dtype, shape);
}

static gpu_tensor *number(gpu_plan *plan, etd_dtype dtype, const void *bits) {
    gpu_tensor *x = gpu_on(plan, NULL, dtype, &(etd_tensor){0});
    x->form = GPU_NUMBER;
    memcpy(&x->bits, bits, sizeof x->bits);
    return x;
}

gpu_tensor *gpu_float(gpu_plan *plan, double value) {
    return number(plan, ETD_FLOAT32, &(float){(float)value});
}

gpu_tensor *gpu_int(gpu_plan *plan, int64_t value) {
    if (value < INT32_MIN || value > INT32_MAX)
        gpu_abandon(plan, ETD_E_RANGE, "%" PRId64 " does not fit the 32-bit integers of the Vulkan device",
                    value);
    return number(plan, ETD_INT32, &(int32_t){(int32_t)value});
}

gpu_tensor *gpu_view_of(gpu_plan *plan, gpu_tensor *x) {
    if (x->form == GPU_PENDING)
        gpu_store(plan, x);
    return copy_of(plan, x);
}

gpu_tensor *gpu_positions(gpu_plan *plan, gpu_tensor *x) {
    gpu_tensor *y = gpu_view_of(plan, x);
    y->form = GPU_POSITION;
    y->t.dtype = ETD_INT32;
    y->storage = NULL;
    return y;
}

gpu_tensor *gpu_coordinates(gpu_plan *plan, const etd_tensor *shape, int axis) {
    gpu_tensor *x = gpu_on(plan, NULL, ETD_INT32, shape);
    x->form = GPU_POSITION;
    for (int i = 0; i < shape->rank; i++) {
        x->t.shape[i] = i == axis ? shape->shape[i] : 1;
        x->t.strides[i] = i == axis;
    }
    return x;
}

/* Finds strides for `to` that reach the elements of `from` in order. Each run of axes of `from` that step as
 * one must be covered by whole axes of `to`. */
static bool restride(const etd_tensor *from, etd_tensor *to) {
    int source = from->rank;
    int64_t left = 1, stride = 0;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        while (left % to->shape[axis] && source > 0) {
            source--;
            if (from->shape[source] == 1)
                continue;
            if (left == 1)
                stride = from->strides[source];
            else if (from->strides[source] != stride * left)
                return false;
            left *= from->shape[source];
        }
        to->strides[axis] = stride;
        stride *= to->shape[axis];
        left /= to->shape[axis];
    }
    return true;
}

gpu_tensor *gpu_reshape(gpu_plan *plan, gpu_tensor *x, const etd_tensor *shape) {
    if (etd_same_shape(&x->t, shape))
        return x;
    gpu_tensor *y = gpu_view_of(plan, x);
    set_shape(y, shape);
    if (x->form == GPU_NUMBER || !etd_numel(shape) || restride(&x->t, &y->t))
        return y;
    gpu_store(plan, x);
    return gpu_on(plan, x->storage, x->t.dtype, shape);
}

gpu_tensor *gpu_expand(gpu_plan *plan, gpu_tensor *x, const etd_tensor *shape) {
    if (etd_same_shape(&x->t, shape))
        return x;
    gpu_tensor *y = gpu_view_of(plan, x);
    set_shape(y, shape);
    for (int axis = 0, own = x->t.rank - shape->rank; axis < shape->rank; axis++, own++)
        y->t.strides[axis] = own < 0 || x->t.shape[own] == 1 ? 0 : x->t.strides[own];
    return y;
}

gpu_tensor *gpu_permute(gpu_plan *plan, gpu_tensor *x, const int *axes) {
    gpu_tensor *y = gpu_view_of(plan, x);
    for (int axis = 0; axis < x->t.rank; axis++) {
        y->t.shape[axis] = x->t.shape[axes[axis]];
        y->t.strides[axis] = x->t.strides[axes[axis]];
    }
    return y;
}

gpu_tensor *gpu_move_axis(gpu_plan *plan, gpu_tensor *x, int from, int to) {
    if (from == to || !x->t.rank)
        return x;
    gpu_tensor *y = gpu_view_of(plan, x);
    etd_remove_axis(&y->t, from);
    gpu_require(plan, etd_insert_axis(&y->t, to, x->t.shape[from], x->t.strides[from], plan->err));
    return y;
}

gpu_tensor *gpu_narrow(gpu_plan *plan, gpu_tensor *x, int axis, int64_t start, int64_t length) {
    if (length == x->t.shape[axis])
        return x;
    gpu_tensor *y = gpu_view_of(plan, x);
    y->offset += start * y->t.strides[axis];
    y->t.shape[axis] = length;
    return y;
}

gpu_tensor *gpu_pad_to_quads(gpu_plan *plan, gpu_tensor *x, int axis) {
    int64_t size = x->t.shape[axis], extra = -size & 3;
    if (!extra)
        return x;
    etd_tensor shape = x->t;
    shape.shape[axis] += extra;
    gpu_tensor *y = gpu_new(plan, x->t.dtype, &shape);
    gpu_assign(plan, gpu_narrow(plan, y, axis, size, extra), gpu_int(plan, 0));
    gpu_assign(plan, gpu_narrow(plan, y, axis, 0, size), x);
    return y;
}

gpu_tensor *gpu_dense(gpu_plan *plan, gpu_tensor *x) {
    bool dense = x->form == GPU_STORED && !x->offset;
    for (int axis = 0; dense && axis < x->t.rank; axis++)
        dense = x->t.shape[axis] == 1 || x->t.strides[axis] == etd_span(&x->t, axis + 1, x->t.rank);
    if (dense)
        etd_set_dense_strides(&x->t);
    else
        gpu_store(plan, x);
    return x;
}

gpu_tensor *gpu_quads(gpu_plan *plan, gpu_tensor *x) {
    int last = x->t.rank - 1;
    x = gpu_pad_to_quads(plan, x, last);
    bool aligned = x->form == GPU_STORED && x->offset % 4 == 0 && x->t.strides[last] == 1;
    for (int axis = 0; aligned && axis < last; axis++)
        aligned = x->t.shape[axis] == 1 || x->t.strides[axis] % 4 == 0;
    return aligned ? x : gpu_dense(plan, x);
}

gpu_tensor *gpu_dense_quads(gpu_plan *plan, gpu_tensor *x) {
    return gpu_dense(plan, gpu_pad_to_quads(plan, x, x->t.rank - 1));
}
