/* NumPy's .npy format: a magic string, a version, a Python dictionary as text, and the elements. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "array.h"
#include "common/sizes.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = 6, HEADER_ALIGNMENT = 64, LONGEST_HEADER = 10000 };

static const struct {
    const char *code;
    etd_dtype dtype;
} types[] = {
    {"b1", ETD_BOOL},      {"u1", ETD_UINT8},       {"u2", ETD_UINT16},  {"u4", ETD_UINT32},
    {"u8", ETD_UINT64},    {"i1", ETD_INT8},        {"i2", ETD_INT16},   {"i4", ETD_INT32},
    {"i8", ETD_INT64},     {"f2", ETD_FLOAT16},     {"f4", ETD_FLOAT32}, {"f8", ETD_FLOAT64},
    {"c8", ETD_COMPLEX64}, {"c16", ETD_COMPLEX128},
};

typedef struct layout {
    bool fortran_order, big_endian;
} layout;

bool npy_recognise(const uint8_t *bytes, size_t size) {
    return size >= MAGIC_SIZE && !memcmp(bytes, MAGIC, MAGIC_SIZE);
}

/* What follows "'key':", or "" if there is no such key. */
static const char *field(const char *header, const char *key) {
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static etd_status parse_dtype(const char *text, array *a, layout *form, etd_error *err) {
    if (*text == '[')
        return etd_fail(err, ETD_E_INPUT, "it holds records, and not plain numbers");
    form->big_endian = *text == '>';
    text += *text && strchr("<>|=", *text);
    size_t length = strcspn(text, "'\"");
    for (size_t i = 0; i < ETD_COUNT(types); i++) {
        if (strlen(types[i].code) == length && !memcmp(types[i].code, text, length)) {
            a->dtype = types[i].dtype;
            return ETD_OK;
        }
    }
    return etd_fail(err, ETD_E_INPUT, "its dtype '%.*s' is not one of PyTorch's", (int)ETD_MIN(length, 20),
                    text);
}

static etd_status parse_shape(const char *text, array *a, etd_error *err) {
    if (*text != '(')
        return etd_fail(err, ETD_E_INPUT, "its header has no shape");
    for (text += 1 + strspn(text + 1, " "); *text != ')'; text += strspn(text, "L, ")) {
        if (a->rank == ETD_MAX_RANK)
            return etd_fail(err, ETD_E_INPUT, "it has more than %d axes", ETD_MAX_RANK);
        if (*text < '0' || *text > '9')
            return etd_fail(err, ETD_E_INPUT, "its header's shape is malformed");
        char *end;
        a->shape[a->rank++] = strtoll(text, &end, 10);
        text = end;
    }
    return ETD_OK;
}

/* Leaves `start` at the first element. */
static etd_status parse_header(const uint8_t *bytes, size_t size, array *a, layout *form, size_t *start,
                               etd_error *err) {
    if (!npy_recognise(bytes, size))
        return etd_fail(
            err, ETD_E_INPUT,
            size >= 2 && !memcmp(bytes, "PK", 2)
                ? "it is a zip archive, such as numpy.savez or torch.save writes, and not a .npy file"
                : "it does not begin as a .npy file does");
    if (size < 12)
        return etd_fail(err, ETD_E_INPUT, "it ends inside its header");
    if (bytes[6] < 1 || bytes[6] > 3)
        return etd_fail(err, ETD_E_INPUT, "it is of .npy version %d, and only 1 to 3 are known", bytes[6]);
    size_t prefix = bytes[6] == 1 ? 10 : 12, length = 0;
    for (size_t i = prefix; i > 8; i--)
        length = length << 8 | bytes[i - 1];
    if (length > size - prefix)
        return etd_fail(err, ETD_E_INPUT, "it ends inside its header");
    if (length > LONGEST_HEADER)
        return etd_fail(err, ETD_E_INPUT, "its header is longer than %d bytes", LONGEST_HEADER);
    char header[LONGEST_HEADER + 1];
    memcpy(header, bytes + prefix, length);
    header[length] = 0;
    *start = prefix + length;
    form->fortran_order = !strncmp(field(header, "fortran_order"), "True", 4);
    ETD_TRY(parse_dtype(field(header, "descr"), a, form, err));
    return parse_shape(field(header, "shape"), a, err);
}

static void copy_from_fortran_order(array *a, const uint8_t *from) {
    size_t width = etd_dtype_size(a->dtype), count = array_count(a);
    for (size_t i = 0; i < count; i++) {
        size_t rest = i, to = 0;
        for (int axis = 0; axis < a->rank; axis++) {
            to = to * (size_t)a->shape[axis] + rest % (size_t)a->shape[axis];
            rest /= (size_t)a->shape[axis];
        }
        memcpy((uint8_t *)a->data + to * width, from + i * width, width);
    }
}

static void swap_bytes(uint8_t *data, size_t size, size_t width) {
    for (uint8_t *part = data; part < data + size; part += width) {
        for (size_t i = 0; i < width / 2; i++) {
            uint8_t low = part[i];
            part[i] = part[width - 1 - i];
            part[width - 1 - i] = low;
        }
    }
}

etd_status npy_parse(const uint8_t *bytes, size_t size, array *a, etd_error *err) {
    *a = (array){0};
    layout form;
    size_t start, needed;
    ETD_TRY(parse_header(bytes, size, a, &form, &start, err));
    if (!array_size(a, &needed))
        return etd_fail(err, ETD_E_INPUT, "its shape %s is too large", SHAPE(a));
    if (needed > size - start)
        return etd_fail(err, ETD_E_INPUT, "it is cut short: %s%s needs %zu bytes, and it has %zu",
                        etd_dtype_name(a->dtype), SHAPE(a), needed, size - start);
    ETD_TRY(array_allocate(a, err));
    if (form.fortran_order)
        copy_from_fortran_order(a, bytes + start);
    else
        memcpy(a->data, bytes + start, needed);
    if (form.big_endian)
        swap_bytes(a->data, needed, etd_dtype_size(part_dtype(a->dtype)));
    return ETD_OK;
}

etd_status npy_load(const char *path, array *a, etd_error *err) {
    uint8_t *bytes;
    size_t size;
    ETD_TRY(read_file(path, &bytes, &size, err));
    etd_status status = npy_parse(bytes, size, a, err);
    free(bytes);
    return status == ETD_OK ? ETD_OK : etd_wrap(err, "%s", path);
}

static void write_header(FILE *file, const array *a) {
    const char *code = "";
    for (size_t i = 0; i < ETD_COUNT(types); i++)
        code = types[i].dtype == a->dtype ? types[i].code : code;
    char text[64 + ETD_MAX_RANK * 22];
    int length = sprintf(text, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code);
    for (int axis = 0; axis < a->rank; axis++)
        length += sprintf(text + length, "%" PRId64 ",", a->shape[axis]);
    length += sprintf(text + length, ")}");
    int padded = (int)etd_round_up((size_t)length + 11, HEADER_ALIGNMENT) - 10;
    fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 255, padded >> 8, padded - 1, text);
}

etd_status npy_save(const char *path, const array *a, bool raw, etd_error *err) {
    array wide = {0};
    if (!raw && numpy_dtype(a->dtype) != a->dtype) {
        ETD_TRY(array_convert(a, numpy_dtype(a->dtype), &wide, err));
        a = &wide;
    }
    FILE *file = fopen(path, "wbe");
    bool written = file;
    if (file) {
        if (!raw)
            write_header(file, a);
        size_t count = array_count(a);
        written =
            (!count || fwrite(a->data, etd_dtype_size(a->dtype), count, file) == count) && !ferror(file);
        written = !fclose(file) && written;
    }
    etd_status status =
        written ? ETD_OK : etd_fail(err, ETD_E_IO, "cannot write %s: %s", path, strerror(errno));
    free(wide.data);
    return status;
}
