#include "border.h"

etd_status gpu_check_fit(const etd_tensor *t, etd_error *err) {
    const int64_t *values = t->data;
    for (int64_t i = 0, count = t->dtype == ETD_INT64 ? etd_numel(t) : 0; i < count; i++)
        if (values[i] < INT32_MIN || values[i] > INT32_MAX)
            return etd_fail(err, ETD_E_RANGE, "%lld is out of range for the Vulkan device's 32-bit integers",
                            (long long)values[i]);
    return ETD_OK;
}

/* Each dtype that is not 32 bits wide: its type, the device's, and how to convert to that and back. */
#define CONVERSIONS(X)                                                         \
    X(ETD_BOOL, uint8_t, int32_t, !!, !!)                                      \
    X(ETD_UINT8, uint8_t, int32_t, , )                                         \
    X(ETD_INT8, int8_t, int32_t, , )                                           \
    X(ETD_INT16, int16_t, int32_t, , )                                         \
    X(ETD_INT64, int64_t, int32_t, , )                                         \
    X(ETD_FLOAT16, uint16_t, float, etd_half_to_float, etd_float_to_half)      \
    X(ETD_BFLOAT16, uint16_t, float, etd_bfloat_to_float, etd_float_to_bfloat) \
    X(ETD_FLOAT64, double, float, , )

etd_status gpu_to_words(const etd_tensor *t, void *words, etd_error *err) {
    size_t count = (size_t)etd_numel(t);
    ETD_TRY(gpu_check_fit(t, err));
    switch (t->dtype) {
#define WIDEN(dtype, host, device, there, back)                               \
    case dtype:                                                               \
        for (size_t i = 0; i < count; i++)                                    \
            ((device *)words)[i] = (device)there(((const host *)t->data)[i]); \
        break;
        CONVERSIONS(WIDEN)
    default:
        if (count)
            memcpy(words, t->data, count * sizeof(uint32_t));
    }
    return ETD_OK;
}

void gpu_from_words(const etd_tensor *t, const void *words, const uint32_t *offsets, size_t count) {
    size_t limit = (size_t)etd_numel(t);
    /* The device has checked the offsets, but host memory is not left to a driver's mercy. */
#define NARROW(dtype, host, device, there, back)                                                      \
    case dtype:                                                                                       \
        for (size_t i = 0; i < count; i++)                                                            \
            if (!offsets || offsets[i] < limit)                                                       \
                ((host *)t->data)[offsets ? offsets[i] : i] = (host)back(((const device *)words)[i]); \
        break;
    if (!offsets && count && etd_dtype_size(t->dtype) == sizeof(uint32_t)) {
        memcpy(t->data, words, count * sizeof(uint32_t));
        return;
    }
    switch (t->dtype) {
        CONVERSIONS(NARROW)
        NARROW(ETD_INT32, int32_t, int32_t, , )
        NARROW(ETD_FLOAT32, float, float, , )
    default:
        break;
    }
}
