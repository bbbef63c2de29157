/* protobuf-c is not instrumented, so libFuzzer cannot learn what it accepts. This changes one field of one
 * request, or repeats or drops a request, and keeps every length right. */
#include "common/arena.h"
#include "mutate.h"
#include "proto/scratch.h"

enum { HEADER = 4, MOST_FRAMES = 32, LONGEST_FIELD = 64 };

static etd_scratch scratch;

static void *take(size_t count, size_t size) {
    void *memory = etd_scratch_alloc(&scratch, count, size);
    if (!memory)
        abort();
    return memory;
}

static size_t member_size(const ProtobufCFieldDescriptor *field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
    case PROTOBUF_C_TYPE_STRING:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}

static ProtobufCBinaryData mutate_bytes(const void *old, size_t size) {
    ProtobufCBinaryData bytes = {ETD_MIN(size, LONGEST_FIELD), take(LONGEST_FIELD + 1, 1)};
    if (bytes.len)
        memcpy(bytes.data, old, bytes.len);
    bytes.len = LLVMFuzzerMutate(bytes.data, bytes.len, LONGEST_FIELD);
    bytes.data[bytes.len] = 0;
    return bytes;
}

/* An item of a repeated field, which may be new. NULL if one was dropped instead. */
static void *choose_item(unsigned *seed, char **items, size_t *count, size_t size) {
    size_t which = below(seed, *count + 1);
    if (which < *count && below(seed, 8))
        return *items + which * size;
    if (which < *count) {
        memmove(*items + which * size, *items + (which + 1) * size, (--*count - which) * size);
        return NULL;
    }
    char *longer = take(++*count, size);
    *items = which ? memcpy(longer, *items, which * size) : longer;
    return longer + which * size;
}

static bool is_set(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    static const char zeros[sizeof(ProtobufCBinaryData)];
    bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    return memcmp((const char *)message + field->offset, zeros,
                  repeated ? sizeof(void *) : member_size(field)) != 0;
}

static void mutate_message(unsigned *seed, ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (!type->n_fields)
        return;
    const ProtobufCFieldDescriptor *field;
    do
        field = &type->fields[below(seed, type->n_fields)];
    while (!is_set(message, field) && below(seed, 16));
    void *member = (char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED &&
        !(member = choose_item(seed, member, (size_t *)((char *)message + field->quantifier_offset),
                               member_size(field))))
        return;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        ProtobufCMessage **inner = member;
        const ProtobufCMessageDescriptor *inner_type = field->descriptor;
        if (!*inner)
            protobuf_c_message_init(inner_type, *inner = take(1, inner_type->sizeof_message));
        if (field->label != PROTOBUF_C_LABEL_REPEATED && !below(seed, 32))
            *inner = NULL;
        else
            mutate_message(seed, *inner);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        char **text = member;
        *text = (char *)mutate_bytes(*text, strlen(*text)).data;
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *bytes = member;
        *bytes = mutate_bytes(bytes->data, bytes->len);
    } else {
        mutate_integer(seed, member, member_size(field));
    }
}

static size_t unpack_frames(const uint8_t *data, size_t size, ProtobufCMessage **requests) {
    size_t count = 0;
    uint32_t length;
    for (size_t at = 1; at + HEADER <= size && count < MOST_FRAMES; at += HEADER + length) {
        memcpy(&length, data + at, HEADER);
        if (!etd_within(at + HEADER, length, size))
            break;
        requests[count] = etd_scratch_unpack(&scratch, &etd__request__descriptor, data + at + HEADER, length);
        count += requests[count] != NULL;
    }
    return count;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    etd_scratch_reset(&scratch);
    ProtobufCMessage *requests[MOST_FRAMES + 1];
    size_t count = unpack_frames(data, size, requests);
    if (!count || !below(&seed, 4))
        return LLVMFuzzerMutate(data, size, most);
    ProtobufCMessage *chosen = requests[below(&seed, count)];
    size_t place = below(&seed, count);
    switch (below(&seed, 8)) {
    case 0:
        memmove(requests + place + 1, requests + place, (count++ - place) * sizeof(void *));
        requests[place] = chosen;
        break;
    case 1:
        memmove(requests + place, requests + place + 1, (--count - place) * sizeof(void *));
        break;
    default:
        mutate_message(&seed, chosen);
    }
    size_t at = 1;
    for (size_t i = 0;
         i < count && etd_within(at + HEADER, protobuf_c_message_get_packed_size(requests[i]), most); i++) {
        uint32_t length = (uint32_t)protobuf_c_message_pack(requests[i], data + at + HEADER);
        memcpy(data + at, &length, HEADER);
        at += HEADER + length;
    }
    return at;
}
