/* Moves values between the NPU's feature maps and plain arrays. The decoder has checked every address. */
#include <string.h>

#include "step.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied in the NPU's byte order");

static inline uint8_t *element_at(const ethosu_map *map, uint8_t *const *memory, int32_t y, int32_t x,
                                  int32_t c) {
    int tile = x >= map->left_width;
    if (tile)
        x -= map->left_width;
    if (y >= map->top_height[tile]) {
        y -= map->top_height[tile];
        tile += 2;
    }
    int64_t offset = map->base[tile] + y * map->stride[AXIS_Y] + x * map->stride[AXIS_X] +
                     c / ETHOSU_BRICK * map->stride[AXIS_C] +
                     (int64_t)(c % ETHOSU_BRICK) * map->element_bytes;
    return memory[map->memory] + offset;
}

/* How many channels from `c`, which begins a brick, lie together. */
static inline int32_t run_length(const ethosu_map *map, int32_t c) {
    return map->in_bricks ? ETD_MIN(ETHOSU_BRICK, map->size[AXIS_C] - c) : map->size[AXIS_C] - c;
}

static inline int64_t load(const uint8_t *from, size_t bytes, bool is_signed) {
    uint64_t bits = 0;
    memcpy(&bits, from, bytes);
    return is_signed ? ethosu_signed(bits, 8 * (int)bytes) : (int64_t)bits;
}

/* Inlined for each width, so that the loops vectorise. */
static inline void load_run(const ethosu_map *map, const uint8_t *restrict from, size_t bytes, size_t count,
                            int32_t *restrict to) {
    uint32_t sign = map->is_signed ? 1U << (8 * bytes - 1) : 0;
    uint32_t offset = sign + (uint32_t)map->zero_point;
    for (size_t i = 0; i < count; i++)
        to[i] = (int32_t)(((uint32_t)load(from + i * bytes, bytes, false) ^ sign) - offset);
}

static inline void store_run(const int64_t *restrict from, size_t bytes, size_t count, uint8_t *restrict to) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * bytes, &from[i], bytes);
}

static inline void store(const ethosu_map *map, const int64_t *from, size_t count, uint8_t *to) {
    if (map->element_bytes == 1)
        store_run(from, 1, count, to);
    else if (map->element_bytes == 2)
        store_run(from, 2, count, to);
    else if (map->element_bytes == 4)
        store_run(from, 4, count, to);
    else
        store_run(from, 8, count, to);
}

void ethosu_load_pixels(const ethosu_map *map, uint8_t *const *memory, size_t first, size_t pixels,
                        int32_t *values) {
    if (map->is_scalar) {
        *values = (int32_t)((int64_t)map->scalar - map->zero_point);
        return;
    }
    for (size_t pixel = first; pixel < first + pixels; pixel++) {
        position p = position_of(map->size, pixel);
        for (int32_t c = 0; c < map->size[AXIS_C]; c += run_length(map, c)) {
            const uint8_t *from = element_at(map, memory, p.y, p.x, c);
            size_t count = (size_t)run_length(map, c);
            if (map->element_bytes == 1)
                load_run(map, from, 1, count, values);
            else if (map->element_bytes == 2)
                load_run(map, from, 2, count, values);
            else
                load_run(map, from, 4, count, values);
            values += count;
        }
    }
}

void ethosu_load_wide_pixels(const ethosu_map *map, uint8_t *const *memory, size_t first, size_t pixels,
                             int64_t *values) {
    for (size_t pixel = first; pixel < first + pixels; pixel++) {
        position p = position_of(map->size, pixel);
        for (int32_t c = 0; c < map->size[AXIS_C]; c++) {
            const uint8_t *from = element_at(map, memory, p.y, p.x, c);
            int64_t value = map->element_bytes == 4 ? load(from, 4, map->is_signed)
                                                    : load(from, map->element_bytes, map->is_signed);
            *values++ = ethosu_signed((uint64_t)value, 48) - map->zero_point; /* no accumulator is wider */
        }
    }
}

void ethosu_store_span(const step *s, const span *part) {
    const ethosu_kernel *k = s->kernel;
    const uint8_t *axes = k->output.axes;
    int reversed = k->output.reversed_axis;
    bool in_runs = axes[AXIS_C] == AXIS_C && reversed != AXIS_C;
    const int64_t *values = part->values;
    for (size_t pixel = part->first; pixel < part->first + part->pixels; pixel++) {
        position p = position_of(k->size, pixel);
        for (int32_t c = 0; c < k->size[AXIS_C];) {
            int32_t at[3] = {p.y, p.x, c};
            if (reversed >= 0)
                at[reversed] = k->size[reversed] - 1 - at[reversed];
            int32_t count = in_runs ? run_length(&k->ofm, c) : 1;
            store(&k->ofm, values, (size_t)count,
                  element_at(&k->ofm, s->memory, at[axes[0]], at[axes[1]], at[axes[2]]));
            values += count;
            c += count;
        }
    }
}
