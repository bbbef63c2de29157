#include "proto/scratch.h"

#include <string.h>

#include "common/sizes.h"

void *etd_scratch_alloc(etd_scratch *scratch, size_t count, size_t size) {
    size_t bytes;
    if (!etd_size_mul(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = etd_round_up(bytes, 16);
    if (!etd_within(scratch->used, bytes + ETD_WIRE_SLACK, sizeof scratch->bytes))
        return etd_arena_alloc(&scratch->overflow, bytes + ETD_WIRE_SLACK, 1);
    void *memory = scratch->bytes + scratch->used;
    scratch->used += bytes;
    return memset(memory, 0, bytes);
}

void *etd_scratch_messages(etd_scratch *scratch, const ProtobufCMessageDescriptor *type, size_t count) {
    void **pointers = etd_scratch_alloc(scratch, count, sizeof *pointers);
    char *messages = etd_scratch_alloc(scratch, count, type->sizeof_message);
    if (!pointers || !messages)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        pointers[i] = messages + i * type->sizeof_message;
        protobuf_c_message_init(type, pointers[i]);
    }
    return pointers;
}

static void *allocate(void *scratch, size_t size) {
    return etd_scratch_alloc(scratch, size, 1);
}

static void keep(void *scratch, void *memory) {
    (void)scratch;
    (void)memory;
}

void *etd_scratch_unpack(etd_scratch *scratch, const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                         size_t size) {
    ProtobufCAllocator allocator = {allocate, keep, scratch};
    return protobuf_c_message_unpack(type, &allocator, size, bytes);
}

void etd_scratch_reset(etd_scratch *scratch) {
    scratch->used = 0;
    etd_arena_free(&scratch->overflow);
}
