#include "array.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/sizes.h"

#define LARGEST_FILE ((uint64_t)16 << 30)

bool array_size(const array *a, size_t *bytes) {
    int64_t size = (int64_t)etd_dtype_size(a->dtype);
    bool empty = false;
    for (int axis = 0; axis < a->rank; axis++) {
        empty |= a->shape[axis] == 0;
        if (a->shape[axis] < 0 || !etd_int_mul(size, ETD_MAX(a->shape[axis], 1), &size))
            return false;
    }
    return etd_size_mul((size_t)size, !empty, bytes) && (uint64_t)size <= SIZE_MAX / 2;
}

size_t array_count(const array *a) {
    size_t count = 1;
    for (int axis = 0; axis < a->rank; axis++)
        count *= (size_t)a->shape[axis];
    return count;
}

etd_status array_allocate(array *a, etd_error *err) {
    size_t bytes;
    if (!array_size(a, &bytes))
        return etd_fail(err, ETD_E_RANGE, "the shape %s is too large", SHAPE(a));
    a->data = calloc(bytes + 1, 1);
    return a->data ? ETD_OK : etd_no_memory(err);
}

etd_dtype part_dtype(etd_dtype dtype) {
    return dtype == ETD_COMPLEX32    ? ETD_FLOAT16
           : dtype == ETD_COMPLEX64  ? ETD_FLOAT32
           : dtype == ETD_COMPLEX128 ? ETD_FLOAT64
                                     : dtype;
}

etd_dtype numpy_dtype(etd_dtype dtype) {
    return dtype == ETD_BFLOAT16 ? ETD_FLOAT32 : dtype == ETD_COMPLEX32 ? ETD_COMPLEX64 : dtype;
}

static void store(etd_dtype dtype, void *data, size_t index, double value) {
#define INTEGER(name, type, low, high)                                      \
    case name:                                                              \
        ((type *)data)[index] = value >= (double)(high) ? (high)            \
                                : value > (double)(low) ? (type)rint(value) \
                                                        : (low);            \
        break;
    switch (dtype) {
        INTEGER(ETD_UINT8, uint8_t, 0, UINT8_MAX)
        INTEGER(ETD_UINT16, uint16_t, 0, UINT16_MAX)
        INTEGER(ETD_UINT32, uint32_t, 0, UINT32_MAX)
        INTEGER(ETD_UINT64, uint64_t, 0, UINT64_MAX)
        INTEGER(ETD_INT8, int8_t, INT8_MIN, INT8_MAX)
        INTEGER(ETD_INT16, int16_t, INT16_MIN, INT16_MAX)
        INTEGER(ETD_INT32, int32_t, INT32_MIN, INT32_MAX)
        INTEGER(ETD_INT64, int64_t, INT64_MIN, INT64_MAX)
    case ETD_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    case ETD_FLOAT16:
        ((uint16_t *)data)[index] = etd_float_to_half((float)value);
        break;
    case ETD_BFLOAT16:
        ((uint16_t *)data)[index] = etd_float_to_bfloat((float)value);
        break;
    case ETD_FLOAT32:
        ((float *)data)[index] = (float)value;
        break;
    default:
        ((double *)data)[index] = value;
    }
#undef INTEGER
}

void array_set(array *a, size_t index, double value) {
    bool complex = etd_dtype_is_complex(a->dtype);
    store(part_dtype(a->dtype), a->data, complex ? 2 * index : index, value);
    if (complex)
        store(part_dtype(a->dtype), a->data, 2 * index + 1, 0);
}

etd_status array_convert(const array *from, etd_dtype dtype, array *to, etd_error *err) {
    *to = *from;
    to->dtype = dtype;
    to->data = NULL;
    ETD_TRY(array_allocate(to, err));
    size_t parts = array_count(from) * (etd_dtype_is_complex(dtype) ? 2 : 1);
    for (size_t i = 0; i < parts; i++)
        store(part_dtype(dtype), to->data, i, etd_element_as_double(part_dtype(from->dtype), from->data, i));
    return ETD_OK;
}

etd_status read_file(const char *path, uint8_t **bytes, size_t *size, etd_error *err) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return etd_fail(err, ETD_E_IO, "cannot read %s: %s", path, strerror(errno));
    struct stat about;
    uint64_t room =
        !fstat(fileno(file), &about) && S_ISREG(about.st_mode) ? (uint64_t)about.st_size + 1 : 1 << 16;
    uint8_t *data = NULL;
    etd_status status = ETD_OK;
    for (*size = 0; status == ETD_OK && (!data || !feof(file)); room *= 2) {
        bool too_large = room > ETD_MIN(LARGEST_FILE, SIZE_MAX);
        uint8_t *larger = too_large ? NULL : realloc(data, (size_t)room);
        if (!larger) {
            status = too_large ? etd_fail(err, ETD_E_LIMIT, "%s is above the limit of 16 GiB", path)
                               : etd_no_memory(err);
            break;
        }
        data = larger;
        *size += fread(data + *size, 1, (size_t)room - *size, file);
        if (ferror(file))
            status = etd_fail(err, ETD_E_IO, "cannot read %s: %s", path, strerror(errno));
    }
    fclose(file);
    if (status != ETD_OK) {
        free(data);
        return status;
    }
    data[*size] = 0; /* the read that met the end left room */
    *bytes = data;
    return ETD_OK;
}
