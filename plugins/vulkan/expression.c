/* Pending arithmetic, and its translation into programs for pointwise.comp. */
#include "tensor.h"

enum { FIRST_NUMBER = POINTWISE_READS, FIRST_RESULT = FIRST_NUMBER + POINTWISE_NUMBERS, TOO_LONG = -1 };
enum { OPERANDS = POINTWISE_READS + 1, OUTPUT = POINTWISE_READS };

typedef struct program {
    const gpu_tensor *registers[FIRST_RESULT + POINTWISE_STEPS];
    int n_reads, n_numbers, n_steps;
    uint32_t steps[POINTWISE_STEPS];
    gpu_storage *table;
} program;

static int take_register(program *p, const gpu_tensor *x, int first, int *count, int limit) {
    if (*count == limit)
        return TOO_LONG;
    p->registers[first + *count] = x;
    return first + (*count)++;
}

static int add_step(program *p, const gpu_tensor *x, uint32_t step) {
    int result = take_register(p, x, FIRST_RESULT, &p->n_steps, POINTWISE_STEPS);
    if (result != TOO_LONG)
        p->steps[result - FIRST_RESULT] = step;
    return result;
}

/* Returns the register that holds `x`. */
static int translate(program *p, const gpu_tensor *x) {
    for (int i = 0; i < (int)ETD_COUNT(p->registers); i++)
        if (p->registers[i] == x)
            return i;
    if (x->form == GPU_NUMBER)
        return take_register(p, x, FIRST_NUMBER, &p->n_numbers, POINTWISE_NUMBERS);
    if (x->form != GPU_PENDING)
        return take_register(p, x, 0, &p->n_reads, POINTWISE_READS);
    uint32_t step = x->operation;
    for (int i = 0; i < 3 && x->operands[i]; i++) {
        int operand = translate(p, x->operands[i]);
        if (operand == TOO_LONG)
            return TOO_LONG;
        step |= (uint32_t)operand << 8 * (i + 1);
    }
    if (x->storage && p->table && p->table != x->storage)
        return TOO_LONG;
    p->table = x->storage ? x->storage : p->table;
    return add_step(p, x, step);
}

/* Stores operands, the smallest first, until what is left makes one program. */
static void fit(gpu_plan *plan, gpu_tensor *x, program *p) {
    for (*p = (program){0}; translate(p, x) == TOO_LONG; *p = (program){0}) {
        gpu_tensor *smallest = NULL;
        for (int i = 0; i < 3 && x->operands[i]; i++)
            if (x->operands[i]->form == GPU_PENDING &&
                (!smallest || etd_numel(&x->operands[i]->t) < etd_numel(&smallest->t)))
                smallest = x->operands[i];
        if (!smallest)
            gpu_abandon(plan, ETD_E_INTERNAL, "one step does not fit a program");
        gpu_store(plan, smallest);
    }
}

static gpu_tensor *pend(gpu_plan *plan, uint32_t operation, etd_dtype dtype, gpu_storage *table,
                        gpu_tensor *const operands[3]) {
    etd_tensor shape = {0};
    for (int i = 0; i < 3 && operands[i]; i++)
        shape.rank = ETD_MAX(shape.rank, operands[i]->t.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.shape[axis] = 1;
        for (int i = 0; i < 3 && operands[i]; i++) {
            int own = axis - shape.rank + operands[i]->t.rank;
            int64_t size = own < 0 ? 1 : operands[i]->t.shape[own];
            if (size != 1 && shape.shape[axis] != 1 && size != shape.shape[axis])
                gpu_abandon(plan, ETD_E_PROGRAM, "an operand of %s does not broadcast",
                            ETD_SHAPE(&operands[i]->t));
            shape.shape[axis] = size == 1 ? shape.shape[axis] : size;
        }
    }
    gpu_tensor *x = gpu_on(plan, table, dtype, &shape);
    x->form = GPU_PENDING;
    x->operation = operation;
    memcpy(x->operands, operands, sizeof x->operands);
    fit(plan, x, &(program){0});
    return x;
}

gpu_tensor *gpu_apply(gpu_plan *plan, uint32_t operation, gpu_tensor *a, gpu_tensor *b, gpu_tensor *c) {
    bool integers = operation >= DO_TO_WIDE && operation <= DO_CHECK_INDEX;
    etd_dtype dtype = operation == DO_SELECT ? b->t.dtype : integers ? ETD_INT32 : ETD_FLOAT32;
    return operation == DO_COPY ? a : pend(plan, operation, dtype, NULL, (gpu_tensor *[]){a, b, c});
}

gpu_tensor *gpu_fetch(gpu_plan *plan, const gpu_tensor *table, gpu_tensor *offsets) {
    return pend(plan, DO_FETCH, table->t.dtype, table->storage, (gpu_tensor *[]){offsets, NULL, NULL});
}

gpu_tensor *gpu_convert(gpu_plan *plan, gpu_tensor *x, etd_dtype dtype) {
    if (x->t.dtype == gpu_dtype_for(dtype))
        return x;
    if (x->form == GPU_NUMBER && !gpu_is_float(x))
        return gpu_expand(plan, gpu_float(plan, (int32_t)x->bits), &x->t);
    return gpu_unary(plan, gpu_is_float(x) ? DO_TO_INT : DO_TO_FLOAT, x);
}

/* Lists the target's axes, innermost first, without those of size 1 and with those that step as one merged.
 */
static uint32_t lay_out(gpu_plan *plan, const gpu_tensor *const operands[OPERANDS],
                        struct pointwise_parameters *p) {
    const etd_tensor *shape = &operands[OUTPUT]->t;
    uint32_t rank = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->shape[axis] == 1)
            continue;
        uint32_t strides[OPERANDS] = {0};
        bool merges = rank > 0;
        for (int k = 0; k < OPERANDS; k++) {
            int own = operands[k] ? axis - shape->rank + operands[k]->t.rank : -1;
            strides[k] =
                own < 0 || operands[k]->t.shape[own] == 1 ? 0 : (uint32_t)operands[k]->t.strides[own];
            merges = merges && strides[k] == p->strides[k * POINTWISE_RANK + rank - 1] * p->sizes[rank - 1];
        }
        if (merges) {
            p->sizes[rank - 1] *= (uint32_t)shape->shape[axis];
            continue;
        }
        if (rank == POINTWISE_RANK)
            gpu_abandon(plan, ETD_E_UNSUPPORTED, "a copy of %s has more than %d axes", ETD_SHAPE(shape),
                        POINTWISE_RANK);
        for (int k = 0; k < OPERANDS; k++)
            p->strides[k * POINTWISE_RANK + rank] = strides[k];
        p->sizes[rank++] = (uint32_t)shape->shape[axis];
    }
    p->sizes[0] = rank ? p->sizes[0] : 1;
    return ETD_MAX(rank, 1);
}

static uint32_t access_for(const gpu_tensor *x, const struct pointwise_parameters *p, int k) {
    const uint32_t *strides = &p->strides[k * POINTWISE_RANK];
    if (x->form == GPU_POSITION)
        return ACCESS_POSITION;
    if (!strides[0])
        return ACCESS_SAME;
    uint32_t ragged = p->sizes[0] | p->offsets[k];
    for (int axis = 1; axis < POINTWISE_RANK; axis++)
        ragged |= strides[axis];
    return strides[0] == 1 && ragged % 4 == 0 ? ACCESS_QUAD : ACCESS_STRIDED;
}

static uint32_t variant_for(const program *code) {
    uint32_t variant = code->n_steps > POINTWISE_SHORT_STEPS ? GPU_LONG : 0;
    for (int i = 0; i < code->n_steps; i++)
        if ((code->steps[i] & UINT8_MAX) >= DO_LEAKY_RELU && (code->steps[i] & UINT8_MAX) < FIRST_PLAIN_STEP)
            variant |= GPU_ELABORATE;
    return variant;
}

void gpu_assign(gpu_plan *plan, const gpu_tensor *target, gpu_tensor *x) {
    size_t count = (size_t)etd_numel(&target->t);
    if (!count)
        return;
    program code;
    fit(plan, x, &code);
    if (x->form != GPU_PENDING)
        add_step(&code, NULL, DO_COPY | (x->form == GPU_NUMBER ? FIRST_NUMBER << 8 : 0));
    const gpu_tensor *operands[OPERANDS] = {[OUTPUT] = target};
    memcpy(operands, code.registers, POINTWISE_READS * sizeof *operands);

    struct pointwise_parameters p = {0};
    uint32_t rank = lay_out(plan, operands, &p), access = 0;
    p.threads = (uint32_t)(count / p.sizes[0] * etd_divide_up(p.sizes[0], 4));
    gpu_dispatch dispatch = {
        .groups = gpu_groups_for(p.threads), .output = target->storage, GPU_PARAMETERS(p)};
    for (int k = 0; k < OPERANDS; k++) {
        if (!operands[k])
            continue;
        p.offsets[k] = (uint32_t)operands[k]->offset;
        access |= access_for(operands[k], &p, k) << 4 * k;
        dispatch.inputs[k] = operands[k]->storage;
    }
    dispatch.inputs[POINTWISE_TABLE] = code.table;
    for (int i = 0; i < code.n_numbers; i++)
        p.numbers[i] = code.registers[FIRST_NUMBER + i]->bits;
    dispatch.kernel =
        (gpu_kernel){GPU_POINTWISE, variant_for(&code), {GPU_LANES, rank, access, (uint32_t)code.n_steps}};
    memcpy(dispatch.kernel.constants + 4, code.steps, sizeof code.steps);
    gpu_add_dispatch(plan, &dispatch);
}

void gpu_store(gpu_plan *plan, gpu_tensor *x) {
    gpu_tensor *stored = gpu_new(plan, x->t.dtype, &x->t);
    gpu_assign(plan, stored, x);
    *x = *stored;
}
