/* Preloaded in front of the Vulkan loader. It logs submits and recordings, and fails a call while a
 * file of that call's name is in the directory ETD_VULKAN_FAULTS. */
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <vulkan/vulkan.h>
#pragma GCC visibility pop

#define REAL(name) ((PFN_##name)dlsym(dlopen("libvulkan.so.1", RTLD_NOW), #name))

static bool fails(const char *call) {
    char path[PATH_MAX];
    const char *directory = getenv("ETD_VULKAN_FAULTS");
    return directory && snprintf(path, sizeof path, "%s/%s", directory, call) < PATH_MAX &&
           !access(path, F_OK);
}

VkResult vkQueueSubmit(VkQueue queue, uint32_t submitCount, const VkSubmitInfo *pSubmits, VkFence fence) {
    fputs("vulkan: submit\n", stderr);
    return fails(__func__) ? VK_ERROR_DEVICE_LOST : REAL(vkQueueSubmit)(queue, submitCount, pSubmits, fence);
}

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *pAllocateInfo,
                          const VkAllocationCallbacks *pAllocator, VkDeviceMemory *pMemory) {
    return fails(__func__) ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                           : REAL(vkAllocateMemory)(device, pAllocateInfo, pAllocator, pMemory);
}

VkResult vkBeginCommandBuffer(VkCommandBuffer commandBuffer, const VkCommandBufferBeginInfo *pBeginInfo) {
    fputs("vulkan: record\n", stderr);
    return REAL(vkBeginCommandBuffer)(commandBuffer, pBeginInfo);
}
