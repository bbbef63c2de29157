#include <string.h>

#include "common/dtype.h"
#include "internal.h"

const char *etd_version(void) {
    return ETD_VERSION;
}

const char *etd_status_text(etd_status status) {
    switch (status) {
#define STATUS_CASE(name, number, text) \
    case name:                          \
        return text;
        ETD_STATUS_CODES(STATUS_CASE)
    }
    return "an error of a later release";
}

const char *etd_dtype_text(etd_dtype dtype) {
    return etd_dtype_size(dtype) ? etd_dtype_name(dtype) : NULL;
}

size_t etd_dtype_bytes(etd_dtype dtype) {
    return etd_dtype_size(dtype);
}

bool etd_tensor_arg_bytes(const etd_arg *arg, size_t *bytes) {
    *bytes = etd_dtype_size(arg->dtype);
    if (!*bytes || arg->rank < 0 || arg->rank > ETD_MAX_RANK)
        return false;
    for (int axis = 0; axis < arg->rank; axis++)
        if (arg->shape[axis] < 0 || __builtin_mul_overflow(*bytes, arg->shape[axis], bytes))
            return false;
    return *bytes <= SIZE_MAX / 4;
}

size_t etd_arg_bytes(const etd_arg *arg) {
    size_t bytes;
    return arg && arg->type == ETD_ARG_TENSOR && etd_tensor_arg_bytes(arg, &bytes) ? bytes : 0;
}

etd_status etd_take_options(void *known, size_t size, const void *given, etd_error *err) {
    memset(known, 0, size);
    if (!given)
        return ETD_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size > 4096)
        return etd_fail(err, ETD_E_USAGE, "the options' struct_size is %zu: start from their _INIT macro",
                        given_size);
    for (size_t i = size; i < given_size; i++)
        if (((const char *)given)[i])
            return etd_fail(err, ETD_E_UNSUPPORTED, "an option is set that libetd %s does not have",
                            ETD_VERSION);
    memcpy(known, given, ETD_MIN(size, given_size));
    return ETD_OK;
}
