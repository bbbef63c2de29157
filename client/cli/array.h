/* A tensor in etctl's own memory, and the files that hold one. */
#ifndef ETCTL_ARRAY_H
#define ETCTL_ARRAY_H

#include "common/dtype.h"
#include "common/error.h"

/* Row-major, in this machine's byte order. */
typedef struct array {
    etd_dtype dtype;
    int rank;
    int64_t shape[ETD_MAX_RANK];
    void *data;
} array;

#define SHAPE(a) (etd_format_shape((a)->rank, (a)->shape).text)

/* False if the size overflows or an axis is negative. Empty axes hide no overflow. */
bool array_size(const array *a, size_t *bytes);
/* For an array whose size has been checked. */
size_t array_count(const array *a);
/* Gives zeroed `data` to an array that has its dtype and shape. */
etd_status array_allocate(array *a, etd_error *err);
/* Stores a number in an element of any dtype. Integers are rounded, and saturate. */
void array_set(array *a, size_t index, double value);
/* A new array of another floating dtype, real or complex as `from` is. */
etd_status array_convert(const array *from, etd_dtype dtype, array *to, etd_error *err);
/* The dtype of one part of a complex number; any other dtype itself. */
etd_dtype part_dtype(etd_dtype dtype);
/* The nearest dtype that NumPy has: bfloat16 and complex32 are widened. */
etd_dtype numpy_dtype(etd_dtype dtype);

/* The whole of a file or pipe, followed by a NUL. The caller frees it. */
etd_status read_file(const char *path, uint8_t **bytes, size_t *size, etd_error *err);

bool npy_recognise(const uint8_t *bytes, size_t size);
/* Takes versions 1 to 3, either byte order, and C or Fortran order. The caller frees `a->data`. */
etd_status npy_parse(const uint8_t *bytes, size_t size, array *a, etd_error *err);
etd_status npy_load(const char *path, array *a, etd_error *err);
/* With `raw`, the elements alone, in their own dtype. */
etd_status npy_save(const char *path, const array *a, bool raw, etd_error *err);

#endif
