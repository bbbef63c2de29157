/* A compiled region. These are the plugin's entry points of the same names. */
#ifndef ETD_VULKAN_REGION_H
#define ETD_VULKAN_REGION_H

#include "etd_plugin.h"

etd_status gpu_compile(void *device, const etd_region *region, void **compiled, etd_error *err);
etd_status gpu_reshape_region(void *compiled, size_t *scratch_bytes, etd_error *err);
etd_status gpu_run(void *compiled, void *scratch, etd_error *err);
void gpu_release(void *compiled);

#endif
