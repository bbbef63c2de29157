/* Decompresses one core's stream of weights. */
#ifndef ETHOSU_WEIGHT_READER_H
#define ETHOSU_WEIGHT_READER_H

#include "../stream.h"

enum { MAX_SLICE = 1 << 15, MAX_PALETTE = 32 };

/* Large: keep it off the stack. */
typedef struct weight_reader {
    ethosu_bytes bytes;
    uint64_t position; /* in bits */
    bool failed;       /* the stream was malformed or has run out, and now gives zeros */

    /* The standard format is a row of slices. Here is the current one: values, and zeros before each. */
    size_t count, next;
    uint32_t zeros_left;
    int16_t values[MAX_SLICE];
    uint32_t zeros[MAX_SLICE + 1];
    uint32_t palette_size, palette_bits, direct_offset;
    int16_t palette[MAX_PALETTE];

    /* The fast format has fields of one width. All cores share the stream, and take turns by blocks. */
    int fast_bits, fast_offset;
    size_t block, cores, left_in_block;
} weight_reader;

void weight_reader_start(weight_reader *r, ethosu_bytes bytes);
void weight_reader_start_fast(weight_reader *r, ethosu_bytes bytes, size_t block, size_t core, size_t cores);
/* Reads `count` weights, and stores the first `kept` of them in `to`. */
void weight_reader_take(weight_reader *r, int count, int kept, int16_t *to);

#endif
