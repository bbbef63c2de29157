/* Elements between the host's dtypes and the device's 32 bits. */
#ifndef ETD_VULKAN_BORDER_H
#define ETD_VULKAN_BORDER_H

#include "common/value.h"

/* Whether every element of a tensor with data can be held. Only int64 ones can fail. */
etd_status gpu_check_fit(const etd_tensor *t, etd_error *err);
etd_status gpu_to_words(const etd_tensor *t, void *words, etd_error *err);
/* Word i goes to element offsets[i], or with no offsets to element i. */
void gpu_from_words(const etd_tensor *t, const void *words, const uint32_t *offsets, size_t count);

#endif
