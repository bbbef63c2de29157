/* The compiled shaders. meson.build writes the table. */
#ifndef ETD_VULKAN_CODE_H
#define ETD_VULKAN_CODE_H

#include "device.h"

typedef struct gpu_code {
    const uint32_t *words;
    size_t size; /* in bytes; 0 for a variant that the shader does not have */
} gpu_code;

extern const gpu_code gpu_codes[GPU_SHADER_COUNT][GPU_VARIANTS];

#endif
