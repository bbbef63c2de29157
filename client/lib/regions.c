/* A context's shared memory. */
#include <stdlib.h>
#include <unistd.h>

#include "internal.h"

etd_status etd_context_share(etd_context *context, uint32_t id, size_t size, etd_mapping *mapping,
                             etd_error *err) {
    int fd;
    ETD_TRY(etd_mapping_create(size, mapping, &fd, err));
    Etd__Map map = ETD__MAP__INIT;
    map.region = id;
    Etd__Request request = ETD__REQUEST__INIT;
    request.map = &map;
    etd_status status = etd_context_send(context, &request, fd, err);
    close(fd);
    if (status != ETD_OK)
        etd_mapping_free(mapping);
    return status;
}

etd_status etd_client_region_create(etd_context *context, size_t size, etd_client_region **result,
                                    etd_error *err) {
    etd_client_region *region = size <= SIZE_MAX / 2 ? calloc(1, sizeof *region) : NULL;
    if (!region)
        return etd_no_memory(err);
    context->last_region += 1 + (context->last_region == UINT32_MAX);
    region->id = context->last_region;
    region->usable = size;
    etd_status status = etd_context_share(context, region->id, size + ETD_WIRE_SLACK, &region->mapping, err);
    if (status != ETD_OK) {
        free(region);
        return status;
    }
    region->next = context->regions;
    *result = context->regions = region;
    return ETD_OK;
}

void etd_client_region_free(etd_context *context, etd_client_region **handle) {
    etd_client_region *region = *handle;
    if (!region)
        return;
    *handle = NULL;
    for (etd_client_region **link = &context->regions; *link; link = &(*link)->next)
        if (*link == region) {
            *link = region->next;
            break;
        }
    if (context->channel.fd >= 0 && context->generation == etd_fork_generation()) {
        Etd__Map unmap = ETD__MAP__INIT;
        unmap.region = region->id;
        Etd__Request request = ETD__REQUEST__INIT;
        request.unmap = &unmap;
        (void)etd_context_send(context, &request, -1, NULL);
    }
    etd_mapping_free(&region->mapping);
    free(region);
}

static bool is_callers(const etd_context *context, const etd_client_region *region) {
    return region != context->input_stage && region != context->output_stage;
}

bool etd_context_locate(const etd_context *context, const void *data, size_t size, Etd__Place *place) {
    for (const etd_client_region *region = context->regions; region; region = region->next) {
        uintptr_t offset = (uintptr_t)data - (uintptr_t)region->mapping.bytes;
        if (is_callers(context, region) && etd_within(offset, size, region->usable)) {
            place->region = region->id;
            place->offset = offset;
            place->size = size;
            return true;
        }
    }
    return false;
}

etd_status etd_shared_alloc(etd_context *context, size_t bytes, void **memory, etd_error *err) {
    if (!context || !memory)
        return etd_fail(err, ETD_E_USAGE, "etd_shared_alloc() needs a context and a place for the address");
    *memory = NULL;
    /* It may be called while a call is in progress, to prepare the next. */
    if (!context->method || context->generation != etd_fork_generation())
        ETD_TRY(etd_context_check(context, err));
    etd_client_region *region;
    ETD_TRY(etd_client_region_create(context, bytes, &region, err));
    *memory = region->mapping.bytes;
    return ETD_OK;
}

void etd_shared_free(etd_context *context, void *memory) {
    for (etd_client_region *region = context ? context->regions : NULL; region; region = region->next)
        if (region->mapping.bytes == memory && is_callers(context, region)) {
            etd_client_region_free(context, &region);
            return;
        }
}
