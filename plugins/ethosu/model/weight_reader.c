/* The standard format codes each weight as an index, into a palette or else a magnitude and a sign, and
 * may code runs of zeros apart. Both kinds of number are Golomb-Rice coded, in chunks: a chunk holds the
 * unary quotients of some numbers, then the remainders of those in the chunk before. */
#include "weight_reader.h"

#include <string.h>

#include "common/sizes.h"

enum {
    RUNS_OFF = 6,
    END_OF_STREAM = 7,
    UNCOMPRESSED = 7,
    CHUNK = 12,
    FAST_HEADER_BITS = 256,
    FAST_PALETTE = 16
};

/* At most 24 bits, the lowest first. */
static uint32_t take_bits(weight_reader *r, uint32_t count) {
    uint64_t byte = r->position / 8;
    uint64_t word = 0;
    if (byte + 4 <= r->bytes.size)
        word = ethosu_read(r->bytes.data + byte, 4);
    else if (r->position + count <= 8 * (uint64_t)r->bytes.size)
        word = ethosu_read(r->bytes.data + byte, (int)(r->bytes.size - byte));
    else
        r->failed = true;
    word >>= r->position % 8;
    r->position += count;
    return (uint32_t)word & ((1U << count) - 1);
}

static int16_t from_sign_and_magnitude(uint32_t code) {
    int magnitude = (int)(code >> 1);
    return (int16_t)(code & 1 ? -magnitude : magnitude);
}

/* One of a slice's two sequences of numbers. */
typedef struct sequence {
    uint32_t remainder_bits;
    size_t count, started, finished; /* numbers in all, with their quotient read, with their remainder read */
    uint32_t carry;                  /* a quotient that goes on in the next chunk */
    uint32_t quotients[2 * CHUNK];
} sequence;

static void end_quotient(sequence *s) {
    s->quotients[s->started++ % ETD_COUNT(s->quotients)] = s->carry;
    s->carry = 0;
}

static uint32_t finish_number(weight_reader *r, sequence *s) {
    uint32_t quotient = s->quotients[s->finished++ % ETD_COUNT(s->quotients)];
    return quotient << s->remainder_bits | take_bits(r, s->remainder_bits);
}

static void read_run_quotients(weight_reader *r, sequence *runs) {
    uint32_t length = runs->remainder_bits < 3 ? CHUNK : 8;
    uint32_t unary = take_bits(r, length);
    for (uint32_t i = 0; i < length; i++) {
        if (unary >> i & 1)
            runs->carry++;
        else
            end_quotient(runs);
    }
}

/* Each symbol adds 0, 1 or 2 to a quotient: one bit in `first`, and a second bit if that is set. */
static void read_index_quotients(weight_reader *r, sequence *indices, uint32_t first, int symbols,
                                 bool truncated) {
    uint32_t second = take_bits(r, (uint32_t)__builtin_popcount(first));
    for (int i = 0; i < symbols && indices->started < indices->count; i++) {
        uint32_t present = first >> i & 1;
        uint32_t symbol = present + (second & present);
        second >>= present;
        indices->carry += symbol;
        if (symbol < 2 || truncated)
            end_quotient(indices);
    }
}

static void read_palette(weight_reader *r) {
    r->direct_offset = take_bits(r, 5);
    r->palette_size = take_bits(r, 5);
    r->palette_size += r->palette_size != 0;
    r->palette_bits = take_bits(r, 3) + 2;
    for (uint32_t i = 0; i < r->palette_size; i++)
        r->palette[i] = from_sign_and_magnitude(take_bits(r, r->palette_bits));
}

static int16_t weight_of(weight_reader *r, uint32_t index) {
    if (index < r->palette_size)
        return r->palette[index];
    uint32_t code = index - r->palette_size + r->direct_offset;
    r->failed |= code > 511;
    return from_sign_and_magnitude(code & 511);
}

static uint32_t index_width(const weight_reader *r) {
    return r->palette_size ? 32 - (uint32_t)__builtin_clz(r->palette_size - 1) : r->palette_bits;
}

static void read_slice(weight_reader *r) {
    uint32_t run_bits = take_bits(r, 3);
    while (run_bits == END_OF_STREAM && !r->failed) { /* another stream may follow */
        r->position = (r->position + 7) / 8 * 8;
        run_bits = take_bits(r, 3);
    }
    sequence indices = {.count = take_bits(r, 15) + 1};
    indices.remainder_bits = take_bits(r, 3);
    bool truncated = take_bits(r, 1);
    bool new_palette = take_bits(r, 1);
    if (new_palette)
        read_palette(r);
    bool plain = indices.remainder_bits == UNCOMPRESSED;
    bool has_runs = run_bits != RUNS_OFF;
    r->failed |= (has_runs && run_bits > 3) || indices.remainder_bits == 6 || !r->palette_bits;
    if (plain)
        indices.remainder_bits = index_width(r);
    int symbols = plain && indices.remainder_bits > 5 ? 8 : CHUNK;
    /* A run follows each value, and with a new palette one comes first too. */
    sequence runs = {.remainder_bits = run_bits, .count = has_runs ? indices.count + new_palette : 0};
    uint32_t *zeros = r->zeros + !new_palette;
    memset(r->zeros, 0, (indices.count + 1) * sizeof *r->zeros);

    while ((indices.finished < indices.count || runs.finished < runs.count) && !r->failed) {
        size_t indices_due = indices.started;
        size_t runs_due = ETD_MIN(runs.started, runs.count);
        /* Neither sequence may get far ahead of the other. */
        bool more_indices =
            indices.started < indices.count && (!has_runs || indices.started < runs.started + 8);
        bool more_runs = runs.started < runs.count && indices.started >= runs.started;
        uint32_t first = more_indices && !plain ? take_bits(r, CHUNK) : 0;
        if (more_runs)
            read_run_quotients(r, &runs);
        if (more_indices)
            read_index_quotients(r, &indices, first, symbols, truncated);
        for (size_t i = indices.finished; i < indices_due; i++)
            r->values[i] = weight_of(r, finish_number(r, &indices));
        for (size_t i = runs.finished; i < runs_due; i++)
            zeros[i] = finish_number(r, &runs);
    }
    r->count = indices.count;
    r->next = 0;
    r->zeros_left = r->zeros[0];
}

static int16_t next_standard(weight_reader *r) {
    if (!r->zeros_left && r->next == r->count && !r->failed)
        read_slice(r);
    if (r->failed)
        return 0;
    if (r->zeros_left) {
        r->zeros_left--;
        return 0;
    }
    r->zeros_left = r->zeros[r->next + 1];
    return r->values[r->next++];
}

static int16_t next_fast(weight_reader *r) {
    if (!r->left_in_block) {
        r->position += (r->cores - 1) * r->block * (size_t)r->fast_bits;
        r->left_in_block = r->block;
    }
    r->left_in_block--;
    uint32_t code = take_bits(r, (uint32_t)r->fast_bits);
    return (int16_t)(r->fast_bits == 8 ? ethosu_signed(code, 8) - r->fast_offset : r->palette[code]);
}

void weight_reader_start(weight_reader *r, ethosu_bytes bytes) {
    r->bytes = bytes;
    r->position = 0;
    r->failed = false;
    r->count = r->next = 0;
    r->zeros_left = r->palette_size = r->palette_bits = 0;
    r->fast_bits = 0;
}

void weight_reader_start_fast(weight_reader *r, ethosu_bytes bytes, size_t block, size_t core, size_t cores) {
    weight_reader_start(r, bytes);
    bool raw = take_bits(r, 1);
    int palette_bits = take_bits(r, 1) ? 2 : 4;
    r->fast_bits = raw ? 8 : palette_bits;
    r->position = FAST_HEADER_BITS - FAST_PALETTE * 9 - 8;
    r->fast_offset = (int)ethosu_signed(take_bits(r, 8), 8);
    for (int i = 0; i < FAST_PALETTE; i++)
        r->palette[i] = from_sign_and_magnitude(take_bits(r, 9));
    r->position += core * block * (size_t)r->fast_bits;
    r->block = r->left_in_block = block;
    r->cores = cores;
}

void weight_reader_take(weight_reader *r, int count, int kept, int16_t *to) {
    for (int i = 0; i < count; i++) {
        int16_t weight = (int16_t)(r->fast_bits ? next_fast(r) : next_standard(r));
        if (i < kept)
            to[i] = weight;
    }
}
